package gateway_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-mysql-org/go-mysql/client"
	protocol "github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-sql-driver/mysql"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardgene/shardgene/internal/testserver"
	"github.com/shardgene/shardgene/internal/testshop"
	"github.com/shardgene/shardgene/shard/gateway"
)

var sharedMySQL testserver.SharedMySQL

func TestMain(m *testing.M) {
	_ = mysql.SetLogger(&mysql.NopLogger{})
	code := m.Run()
	sharedMySQL.Stop()
	os.Exit(code)
}

const password = "s3cret 密"

// served is a stocked shop behind a gateway, whose users are bi and other.
type served struct {
	*testshop.Shop
	gateway *gateway.Gateway
	address string
	// stop ends Serve, and waits for it.
	stop func()
}

// serve adds keys to the config's gateway. adjust may be nil.
func serve(t *testing.T, keys string, adjust func(*gateway.Gateway)) *served {
	t.Parallel()
	shop := testshop.Open(t, sharedMySQL.Get(t), fmt.Sprintf("gateway: {users: {bi: %q, other: %[1]q}, %s}", password, keys))
	return serveShop(t, shop.Stock(t), adjust)
}

func serveShop(t *testing.T, shop *testshop.Shop, adjust func(*gateway.Gateway)) *served {
	g, err := gateway.Open(t.Context(), shop.File(t), slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	if adjust != nil {
		adjust(g)
	}
	listener, err := g.Listen("127.0.0.1:0")
	require.NoError(t, err)
	ctx, cancel := context.WithCancel(context.Background())
	var serving sync.WaitGroup
	serving.Go(func() { assert.NoError(t, g.Serve(ctx, listener)) })
	s := &served{shop, g, listener.Addr().String(), func() { cancel(); serving.Wait() }}
	t.Cleanup(func() {
		s.stop()
		require.NoError(t, g.Close())
	})
	return s
}

func open(t *testing.T, dsn string) *sql.DB {
	db, err := sql.Open("mysql", dsn)
	require.NoError(t, err)
	t.Cleanup(func() { _ = db.Close() })
	return db
}

func (s *served) open(t *testing.T, account, rest string) *sql.DB {
	return open(t, fmt.Sprintf("%s@tcp(%s)/%s", account, s.address, rest))
}

func connOf(t *testing.T, db *sql.DB) *sql.Conn {
	conn, err := db.Conn(t.Context())
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func (s *served) conn(t *testing.T) *sql.Conn { return connOf(t, s.open(t, "bi:"+password, "")) }

func run(t *testing.T, conn *sql.Conn, statements ...string) {
	t.Helper()
	for _, statement := range statements {
		_, err := conn.ExecContext(t.Context(), statement)
		require.NoError(t, err, statement)
	}
}

func numberOf(err error) uint16 {
	if failure, ok := errors.AsType[*mysql.MySQLError](err); ok {
		return failure.Number
	}
	return 0
}

func requireError(t *testing.T, number uint16, db testshop.Queryer, query string, args ...any) {
	t.Helper()
	_, err := testshop.Read(t.Context(), db, query, args...)
	require.Equal(t, number, numberOf(err), "%s: %v", query, err)
}

func eventually(t *testing.T, condition func() bool) {
	t.Helper()
	require.Eventually(t, condition, 30*time.Second, 10*time.Millisecond)
}

func TestEachTypeArrivesAsFromOneDatabase(t *testing.T) {
	s := serve(t, "", nil)
	const columns = "ADD a tinyint unsigned, ADD b smallint, ADD c mediumint, ADD d int(5) zerofill, ADD e bigint unsigned, ADD f float, " +
		"ADD g double, ADD h double(8,2), ADD i decimal(20,6) unsigned, ADD j bit(9), ADD k year, ADD l date, ADD m time(3), " +
		"ADD n timestamp(6) NULL, ADD o char(3), ADD p binary(2), ADD q varbinary(9), ADD r blob, ADD s mediumtext, ADD t enum('z','a'), " +
		"ADD u set('x','y'), ADD v json, ADD w datetime"
	for i := range 4 {
		_, err := open(t, s.ShardDSNs[i%2]).Exec(fmt.Sprintf("ALTER TABLE orders_%d %s", i, columns))
		require.NoError(t, err)
	}
	_, err := s.Plain.Exec("ALTER TABLE orders " + columns)
	require.NoError(t, err)
	s.Both(t, "UPDATE IGNORE orders SET a = 255, b = -3, c = -8388608, d = 42, e = 18446744073709551615, "+
		"f = 1.5, g = 1e-20 * cents, h = 2.5, "+
		"i = 1.000001, j = 257, k = 2026, l = '0000-00-00', m = '-838:59:58.5', n = '2026-03-08 02:30:00.000001', o = '茶', p = x'ff00', "+
		`q = x'80', r = x'00', s = '😀', t = 'a', u = 'x,y', v = '{"a": 1.50}', w = '0001-01-01' WHERE paid`)
	ours, err := client.Connect(s.address, "bi", password, "")
	require.NoError(t, err)
	defer ours.Close()
	plain, err := client.Connect(sharedMySQL.Get(t).Addr, "root", "", testshop.NameOf(s.PlainDSN))
	require.NoError(t, err)
	defer plain.Close()
	describe := func(conn *client.Conn, query string, args ...any) (all []string) {
		result, err := conn.Execute(query, args...)
		require.NoError(t, err, query)
		for _, f := range result.Fields {
			const shown = protocol.UNSIGNED_FLAG | protocol.ZEROFILL_FLAG | protocol.ENUM_FLAG | protocol.SET_FLAG | protocol.PRI_KEY_FLAG |
				protocol.UNIQUE_KEY_FLAG | protocol.NOT_NULL_FLAG
			all = append(all, fmt.Sprintf("%s %s.%s type %d, binary %t, length %d, decimals %d, flags %b",
				f.Name, f.OrgTable, f.OrgName, f.Type, f.Charset == 63, f.ColumnLength, f.Decimal, f.Flag&shown))
		}
		for _, row := range result.Values {
			for _, cell := range row {
				all = append(all, cell.String())
			}
		}
		return all
	}
	for _, query := range []string{"SELECT * FROM orders WHERE user_id IN (1, 2) AND cents < %s ORDER BY order_no",
		"SELECT o.paid AS flag, name, price FROM orders o JOIN users ON id = user_id WHERE cents < %s ORDER BY order_no"} {
		text, prepared := fmt.Sprintf(query, "900"), fmt.Sprintf(query, "?")
		require.Equal(t, describe(plain, text), describe(ours, text), text)
		require.Equal(t, describe(plain, prepared, 900), describe(ours, prepared, 900), prepared)
	}
	statement, err := ours.Prepare("SELECT order_no, cents FROM orders WHERE status = ? ORDER BY 1 LIMIT ?")
	require.NoError(t, err)
	require.Equal(t, []int{2, 2}, []int{statement.ParamNum(), statement.ColumnNum()})
}

func TestItLooksLikeOneDatabase(t *testing.T) {
	s := serve(t, "", nil)
	conn, plain := s.conn(t), connOf(t, open(t, strings.Replace(s.PlainDSN, "parseTime=true", "", 1)))
	for _, query := range []string{"SHOW TABLES", "SHOW FULL COLUMNS FROM `$db`.orders LIKE 'p%'", "DESCRIBE users",
		"SHOW DATABASES LIKE '$db'",
		"SELECT DATABASE(), cents FROM $db.orders ORDER BY cents DESC LIMIT 1", "SHOW WARNINGS", "SHOW VARIABLES LIKE 'sql_mode'",
		"SELECT TABLE_NAME, COUNT(*) FROM information_schema.COLUMNS WHERE TABLE_SCHEMA = '$db' GROUP BY 1 ORDER BY 1",
		`SELECT /*!40001 SQL_NO_CACHE */ COUNT(*) FROM orders JOIN users ON id = user_id WHERE name IN ('O\'Neil', 'a\', \'b')`,
		"WITH mysql (a, b) AS (SELECT user_id, created_at FROM orders) SELECT mysql.a, EXTRACT(YEAR FROM mysql.b) FROM mysql ORDER BY 1",
	} {
		s.RequireSame(t, plain, conn, query)
	}
	s.RequireSame(t, plain, conn, "SELECT COUNT(*) FROM orders WHERE created_at < ? AND price > ? AND note <> ? AND ref <> ?",
		time.Date(2026, 6, 20, 0, 0, 0, 0, time.UTC), 300.5, []byte("x"), "r7")
	name := testshop.NameOf(s.HomeDSN)
	require.Equal(t, []string{name}, testshop.Rows(t, conn, "SHOW DATABASES"))
	require.Equal(t, []string{name}, testshop.Rows(t, conn, "SELECT DISTINCT TABLE_SCHEMA FROM information_schema.TABLES"))
	require.Equal(t, []string{"bi@127.0.0.1|bi@%"}, testshop.Rows(t, conn, "SELECT USER(), CURRENT_USER"))
	requireError(t, 1054, conn, "SELECT nothing FROM orders")
	requireError(t, 1146, conn, "SELECT 1 FROM nothing WHERE 1 = ?", 1)
	requireError(t, 1235, conn, "SELECT SUM(cents / user_id) FROM orders")

	run(t, conn, "SET NAMES gbk")
	require.Equal(t, []string{"\xd5\xc5\xc8\xfd|?"},
		testshop.Rows(t, conn, "SELECT DISTINCT name, _utf8mb4 x'f09f9880' FROM users WHERE name = '\xd5\xc5\xc8\xfd'"))
}

func TestASnapshotIsTakenOnlyIfAskedFor(t *testing.T) {
	s := serve(t, "", nil)
	const sum = "SELECT SUM(cents) FROM orders"
	for begin, sees := range map[string]bool{"SET autocommit = 0": true, "BEGIN": true, "START TRANSACTION WITH CONSISTENT SNAPSHOT": false,
		"SET SESSION TRANSACTION ISOLATION LEVEL SERIALIZABLE;BEGIN": false} {
		conn := s.conn(t)
		run(t, conn, strings.Split(begin, ";")...)
		before := testshop.Rows(t, conn, sum)
		require.Equal(t, sees, s.gateway.Stats().Running == 0, begin)
		s.Both(t, "UPDATE orders SET cents = cents + 1")
		require.Equal(t, sees, before[0] != testshop.Rows(t, conn, sum)[0], begin)
		run(t, conn, "COMMIT")
		s.RequireSame(t, s.Plain, conn, sum)
	}
}

func TestTwoHundredClientsGetTheirOwnAnswers(t *testing.T) {
	s := serve(t, "", nil)
	db := s.open(t, "bi:"+password, "")
	conns := make([]*sql.Conn, 200)
	for i := range conns {
		conns[i] = connOf(t, db)
	}
	var all sync.WaitGroup
	for i, conn := range conns {
		all.Go(func() {
			_, err := conn.ExecContext(t.Context(), fmt.Sprintf("SET @own = %d, time_zone = '+0%d:00'", i, i%2))
			assert.NoError(t, err)
			got, err := testshop.Read(t.Context(), conn, "SELECT @own, HOUR(FROM_UNIXTIME(paid)) AS h, SUM(cents) FROM orders GROUP BY h")
			assert.NoError(t, err)
			assert.Equal(t, []string{"@own|h|SUM(cents)", fmt.Sprintf("%d|%d|27600", i, i%2)}, got)
			got, err = testshop.Read(t.Context(), conn, "SELECT cents FROM orders WHERE ref = ?", fmt.Sprint("r", i%24))
			assert.NoError(t, err)
			assert.Equal(t, []string{"cents", fmt.Sprint(i % 24 * 100)}, got)
		})
	}
	all.Wait()
	require.Equal(t, 200, s.gateway.Stats().Connections)
}

func TestReadsGoToReplicas(t *testing.T) {
	t.Parallel()
	var shared testserver.SharedReplicated
	t.Cleanup(shared.Stop)
	servers := shared.Get(t)
	shop := testshop.Open(t, servers.Primary, fmt.Sprintf("gateway: {users: {bi: %q}}\n", password)).Stock(t)
	text, err := os.ReadFile(shop.Path)
	require.NoError(t, err)
	with := fmt.Sprintf("suffix: _1, replicas: %q}", strings.Replace(shop.ShardDSNs[1], servers.Primary.Addr, servers.Replicas[0].Addr, 1))
	require.NoError(t, os.WriteFile(shop.Path, []byte(strings.NewReplacer("suffix: _1}", with, "suffix: _3}",
		strings.Replace(with, "_1", "_3", 1)).Replace(string(text))), 0o600))
	servers.CatchUp(t)
	s := serveShop(t, shop, nil)
	conn := s.conn(t)
	eventually(t, func() bool {
		s.RequireSame(t, s.Plain, conn, "SELECT cents FROM orders WHERE user_id = 1 ORDER BY 1")
		return s.gateway.Cluster().Stats().Replicas[0].Reads > 0
	})
}

func TestTheLibraryLinksNoneOfTheGatewaysDependencies(t *testing.T) {
	t.Parallel()
	listed, err := exec.CommandContext(t.Context(), "go", "list", "-f", "{{.ImportPath}} {{.Deps}}", "../...", "../../orderno/...").Output()
	require.NoError(t, err)
	for line := range strings.Lines(string(listed)) {
		name, dependencies, _ := strings.Cut(line, " ")
		links := strings.Contains(dependencies, "go-mysql-org") || strings.Contains(dependencies, "pingcap") ||
			strings.Contains(dependencies, "/zap")
		require.Equal(t, strings.HasSuffix(name, "/gateway"), links, name)
	}
}
