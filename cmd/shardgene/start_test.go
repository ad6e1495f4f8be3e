package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardgene/shardgene/internal/testserver"
	"github.com/shardgene/shardgene/shard"
)

// follow runs a page's blocks of shell commands from the given one on, with this test binary as shardgene.
// A block of Go or SQL whose first line is a comment with a file's name is saved under that name. before has commands to run first.
func follow(t *testing.T, page, from string, replace *strings.Replacer, before ...string) string {
	t.Helper()
	clone, err := filepath.Abs("../..")
	require.NoError(t, err)
	text, err := os.ReadFile(filepath.Join(clone, page))
	require.NoError(t, err)
	self, err := os.Executable()
	require.NoError(t, err)
	// The modules of this one are in the cache, so tidying needs no network. -e passes over those that only others' tests need.
	script := fmt.Sprintf("shardgene() { %s=1 %q \"$@\"; }\ngo() { if [ \"$2\" = tidy ]; "+
		"then cp %q/go.sum . && command go mod tidy -e; else command go \"$@\"; fi; }\n", asCommand, self, clone)
	script += strings.Join(before, "\n") + "\n"
	_, rest, _ := strings.Cut(string(text), from)
	for _, block := range regexp.MustCompile("(?s)```(\\w+)\n(.*?)```").FindAllStringSubmatch(rest, -1) {
		body := strings.ReplaceAll(replace.Replace(block[2]), "/path/to/clone", clone)
		if name := regexp.MustCompile(`^(?://|--) (\S+)\n`).FindStringSubmatch(body); name != nil {
			script += "cat > " + name[1] + " <<'END'\n" + body + "END\n"
		} else if block[1] == "sh" {
			script += body
		}
	}
	cmd := exec.CommandContext(t.Context(), "bash", "-euo", "pipefail", "-c", script)
	cmd.Dir, cmd.Env = t.TempDir(), append(os.Environ(), "SHARDGENE_CONFIG=", "GOPROXY=off", "GONOSUMDB=*", "GOWORK=off")
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", output)
	return string(output)
}

func TestTheREADMEsProgramRunsInANewModule(t *testing.T) {
	if testing.Short() {
		t.Skip("-short builds no program")
	}
	require.Contains(t, follow(t, "README.md", "not published yet", strings.NewReplacer()), "user 37 on db1")
}

func TestThePageFromNothingToTwoMySQLShardsWorks(t *testing.T) {
	server := testserver.StartMySQL(t)
	server.Exec(t, "CREATE USER shop IDENTIFIED BY 'se:cr/et #'", "GRANT ALL ON *.* TO shop")
	output := follow(t, "docs/start/mysql.md", "## Create the databases",
		strings.NewReplacer("127.0.0.1:3306", server.Addr, "root@", "shop@", "=secret", "='se:cr/et #'"))
	for _, want := range []string{"shop, shop_0, shop_1", "failures: 0", "user 37 on db1", "orders on db1"} {
		require.Contains(t, output, want)
	}
	require.NotContains(t, output, "se:cr")
	require.Equal(t, "37", server.Value(t, "SELECT user_id FROM shop_1.orders"))
}

func TestMySQLFromAFirstTryInTheWrongOrder(t *testing.T) {
	server := testserver.StartMySQL(t)
	server.Exec(t, "CREATE USER shop IDENTIFIED BY 'hunter2'", "GRANT ALL ON *.* TO shop", "CREATE DATABASE taken_1")
	inEmptyFolder(t)
	t.Setenv(passwordVariable, "")
	fails := func(args, want string) {
		t.Helper()
		_, stderr := shardgene(t, 1, "", args)
		require.Contains(t, stderr, want)
		require.NotRegexp(t, "hunter|unreachable", stderr)
	}
	for dsn, want := range map[string]string{
		"shop:hunter2@tcp(ADDRESS)/taken": "overwrites nothing",
		"shop:hunter3@tcp(ADDRESS)/shop":  "Access denied", "shop:hunter2@tcp(ADDRESS)/a`b": "letters",
		"mysql://shop:hunter2@ADDRESS/shop": "write the DSN as", "shop:hunter2@tcp(ADDRESS)/shop?strict=1": "write the DSN as",
	} {
		fails("init --mysql "+strings.Replace(dsn, "ADDRESS", server.Addr, 1), want)
		require.NoFileExists(t, defaultConfig)
	}
	require.Equal(t, "1", server.Value(t, "SELECT COUNT(*) FROM information_schema.schemata WHERE schema_name LIKE 'taken%'"))

	shardgene(t, 0, "", "init --mysql shop:hunter2@tcp("+server.Addr+")/")
	text, err := os.ReadFile(defaultConfig)
	require.NoError(t, err)
	require.NotContains(t, string(text), "hunter2")
	t.Setenv(passwordVariable, "hunter2")
	require.NoError(t, os.WriteFile("1.sql", []byte("CREATE TABLE orders (order_no BIGINT, user_id BIGINT)"), 0o600))
	rewriteConfig(t, "store.yaml", "tables:", "stores: {sql: \"shop:${DB_PASSWORD}@tcp("+server.Addr+")/shop\"}\ntables:")
	for _, args := range []string{"next 37", "next -c store.yaml 37"} {
		fails(args, "shardgene migrate")
	}
	for name, change := range map[string][2]string{"home": {`/shop"`, `/absent"`}, "shard": {"/shop_1", "/absent"}} {
		rewriteConfig(t, name+".yaml", change[:]...)
		fails("migrate -c "+name+".yaml", "CREATE DATABASE")
		fails("migrate -c "+name+".yaml 1.sql", "CREATE DATABASE")
	}
	shardgene(t, 0, "", "migrate 1.sql")
	require.Len(t, results[issued](t, 0, "", "next 37"), 1)

	ranges := results[shard.MachineRange](t, 0, "", "machines list")
	require.Equal(t,
		[]shard.MachineRange{{First: 32, Last: 62, Store: ranges[0].Store}, {First: 63, Last: 63, Store: ranges[0].Store}}, ranges)
	fails("machines release nobody", "machines list")
}

func TestTheDoctorReportsWhatStopsAStart(t *testing.T) {
	inStarter(t)
	require.NoError(t, connect(t, 1).
		Exec("CREATE UNIQUE INDEX by_hand ON orders (status) WHERE FALSE; CREATE TRIGGER audit AFTER INSERT ON items BEGIN SELECT 1; END").Error)
	rewriteConfig(t, "home.yaml", "data/home.db", "data/db0.db")
	require.NoError(t, connect(t, 0).Exec("CREATE VIEW sales AS SELECT * FROM orders").Error)
	found := troubles(t, 1, "--quick -c home.yaml")
	for _, want := range []string{
		`failure schema db1: orders: on shard "db1" its unique index "by_hand"`,
		`failure schema db1: items: it has the triggers ["audit"]`, `warning views home: orders: the view "sales"`,
	} {
		require.Contains(t, found, want)
	}
	require.NoError(t, connect(t, -1).Exec("CREATE TABLE orders AS SELECT 1").Error)
	rewriteConfig(t, "home.yaml", "data/home.db", "data/store.db")
	require.Contains(t, troubles(t, 1, "--quick -c home.yaml"), "failure placement home: orders: it has rows at home")
}
