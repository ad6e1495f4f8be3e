package gateway_test

import (
	"net"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardgene/shardgene/internal/testserver"
	"github.com/shardgene/shardgene/internal/testshop"
)

// requireSameOutput runs a client against the one database and against the gateway. Its arguments may have $host, $port, $user,
// $password and $db.
func (s *served) requireSameOutput(t *testing.T, input, program string, args ...string) string {
	outputOn := func(address, user, password, database string) string {
		host, port, _ := net.SplitHostPort(address)
		filled := strings.NewReplacer("$host", host, "$port", port, "$user", user, "$password", password, "$db", database)
		cmd := testserver.Command(program, strings.Split(filled.Replace(strings.Join(args, "\n")), "\n")...)
		var errs strings.Builder
		cmd.Stdin, cmd.Stderr, cmd.Env = strings.NewReader(input), &errs, append(os.Environ(), "LC_ALL=C.UTF-8")
		output, err := cmd.Output()
		require.NoError(t, err, "%s%s", output, &errs)
		return strings.ReplaceAll(string(output), database, "shop")
	}
	got := outputOn(s.address, "bi", password, testshop.NameOf(s.HomeDSN))
	require.Equal(t, outputOn(sharedMySQL.Get(t).Addr, "root", "", testshop.NameOf(s.PlainDSN)), got)
	return got
}

func TestTheMySQLClient(t *testing.T) {
	testserver.NeedClients(t)
	got := serve(t, "", nil).requireSameOutput(t, `SHOW TABLES; DESCRIBE users; SET @user = 2;
		SELECT * FROM orders WHERE user_id = @user ORDER BY order_no;
		SELECT name, COUNT(*), AVG(price) FROM orders JOIN users ON id = user_id GROUP BY name ORDER BY name\G`,
		"mysql", "--no-defaults", "-h$host", "-P$port", "-u$user", "--password=$password", "--vertical", "--auto-rehash", "$db")
	require.Contains(t, got, "张三")
}

func TestAJDBCDriversMetadata(t *testing.T) {
	jar := testserver.NeedJDBC(t)
	got := serve(t, "", nil).requireSameOutput(t, "", "java", "-XX:TieredStopAtLevel=1", "-cp", jar, "testdata/Metadata.java",
		"jdbc:mariadb://$host:$port/$db?useServerPrepStmts=true", "$user", "$password")
	require.Contains(t, got, "paid BIT java.lang.Boolean")
}

func TestPyMySQL(t *testing.T) {
	python := testserver.NeedPyMySQL(t)
	got := serve(t, "", nil).requireSameOutput(t, "", python, "testdata/report.py", "$host", "$port", "$user", "$password", "$db")
	require.Contains(t, got, "datetime.datetime(2026, 6, 1, 10, 0, 0, 125000)")
}
