package shardsql_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardgene/shardgene/internal/testshop"
	"github.com/shardgene/shardgene/shard"
	"github.com/shardgene/shardgene/shard/shardsql"
)

type execer interface {
	ExecContext(context.Context, string, ...any) (sql.Result, error)
}

func run(t *testing.T, db execer, statements ...string) {
	t.Helper()
	for _, statement := range statements {
		_, err := db.ExecContext(shard.Scatter(t.Context()), statement)
		require.NoError(t, err, statement)
	}
}

func connOf(t *testing.T, db *sql.DB) *sql.Conn {
	conn, err := db.Conn(t.Context())
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func TestATransactionIsAtomicAndKeepsItsHints(t *testing.T) {
	s := onMySQL(t).Stock(t)
	const total = "SELECT SUM(cents), (SELECT MIN(name) FROM users) FROM orders"
	before := testshop.Rows(t, s.SQL, total)
	for _, end := range []string{"rollback", "refusal", "commit"} {
		tx, err := s.SQL.BeginTx(shard.Scatter(t.Context()), nil)
		require.NoError(t, err)
		prepared, err := tx.Prepare("UPDATE orders SET cents = cents + ? WHERE status = 'paid'")
		require.NoError(t, err)
		_, err = prepared.Exec(1)
		require.NoError(t, errors.Join(err, prepared.Close()))
		run(t, tx, "UPDATE users SET name = 'A'", "SAVEPOINT a", "DELETE FROM orders", "ROLLBACK TO a")
		switch end {
		case "rollback":
			require.NoError(t, tx.Rollback())
		case "refusal":
			_, err = tx.Exec("USE mysql")
			require.ErrorIs(t, err, shard.ErrUnsupported)
			require.ErrorIs(t, tx.Commit(), shard.ErrUnsupported)
		default:
			require.NoError(t, tx.Commit())
			before = []string{"27608|A"}
		}
		require.Equal(t, before, testshop.Rows(t, s.SQL, total), end)
	}
	_, err := s.SQL.Exec("DELETE FROM orders")
	require.ErrorIs(t, err, shard.ErrNoShardKey)
}

func TestASessionRemembersWhatAConnectionWould(t *testing.T) {
	s := onMySQL(t).Stock(t)
	plain, ours := connOf(t, s.Plain), connOf(t, s.SQL)
	for _, step := range []string{
		"SET @user = 3, @`a b` := CONCAT('x', 1), @rate = 1.10, @top = (SELECT MAX(cents) FROM orders), @none = NULL",
		"SELECT @user, @`a b` AS ab, CAST(@rate * cents AS DECIMAL(9, 3)), @top, @none, @unset " +
			"FROM orders WHERE user_id = @user ORDER BY order_no",
		"SELECT @n := @n + 1 FROM users, (SELECT @n := 0) AS r", "SELECT @n := @n + 1 FROM users, (SELECT @n := 0) AS r",
		"SET time_zone = '+08:00', SESSION div_precision_increment = 2, NAMES utf8mb4",
		"SELECT FROM_UNIXTIME(cents), cents / 7, @@time_zone FROM orders ORDER BY order_no LIMIT 5",
		"SELECT HOUR(FROM_UNIXTIME(cents)) AS h, AVG(cents) FROM orders JOIN users ON id = user_id GROUP BY h",
		"SET sql_mode = 'ANSI_QUOTES'", `SELECT "cents" FROM "orders" WHERE "user_id" = 1 ORDER BY 1`, "SET sql_mode = DEFAULT",
		`SELECT /*!40001 SQL_NO_CACHE */ cents, 'a\', \'b' AS said FROM orders WHERE note <> 'a\', b\'' ORDER BY 1`,
		"SET sql_select_limit = 2", "SELECT cents FROM orders ORDER BY cents", "SELECT id FROM users ORDER BY id LIMIT 3",
		"SET sql_select_limit = DEFAULT",
		"UPDATE orders SET cents = 1 WHERE status = 'paid'", "SELECT ROW_COUNT()",
		"INSERT INTO users (name) VALUES ('new')", "INSERT INTO orders (user_id) VALUES (LAST_INSERT_ID())",
		"INSERT INTO items (order_no, sku) VALUES (LAST_INSERT_ID(), 'tea')", "SELECT user_id, sku FROM orders JOIN items USING (order_no)",
		"BEGIN", "DELETE FROM orders", "ROLLBACK", "SELECT COUNT(*) FROM orders",
		"SET autocommit = 0", "DELETE FROM orders WHERE cents > 500", "SELECT @@autocommit, COUNT(*) FROM orders", "ROLLBACK",
		"DELETE FROM orders WHERE cents > 900", "SET autocommit = 1", "ROLLBACK", "SELECT COUNT(*) FROM orders",
		"SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED", "SELECT @@transaction_isolation",
	} {
		if strings.HasPrefix(step, "SELECT") {
			s.RequireSame(t, plain, ours, step)
		} else {
			run(t, plain, step)
			run(t, ours, step)
		}
	}
	for _, query := range []string{"SELECT @n", "SELECT @user := @user + 1", "SHOW WARNINGS", "LOCK TABLES users READ", "SET timestamp = 1",
		"SET NAMES gbk", "XA START 'a'"} {
		_, err := ours.ExecContext(t.Context(), query)
		require.ErrorIs(t, err, shard.ErrUnsupported, query)
	}
	_, err := ours.ExecContext(t.Context(), "SET time_zone = 'nowhere'")
	require.ErrorContains(t, err, "Error 1298")

	run(t, ours, "BEGIN", "SET time_zone = '+01:00'")
	require.Equal(t, []string{"1"}, testshop.Rows(t, ours, "SELECT HOUR(FROM_UNIXTIME(0)) FROM orders WHERE user_id = 1 LIMIT 1"))
	run(t, ours, "SET time_zone = '+02:00'")
	_, err = ours.ExecContext(t.Context(), "UPDATE users SET name = NOW()")
	require.ErrorContains(t, err, "a setting has changed")
}

func TestNoSessionSeesAnothersState(t *testing.T) {
	s := onMySQL(t).Stock(t)
	var all sync.WaitGroup
	for hour := range 6 {
		conn := connOf(t, s.SQL)
		run(t, conn, fmt.Sprintf("SET time_zone = '+%02d:00', @own = %[1]d", hour))
		all.Go(func() {
			for range 10 {
				got, err := testshop.Read(t.Context(), conn, "SELECT HOUR(FROM_UNIXTIME(paid)) AS h, @own, COUNT(*) FROM orders GROUP BY h")
				assert.NoError(t, err)
				assert.Equal(t, []string{"h|@own|COUNT(*)", fmt.Sprint(hour, "|", hour, "|24")}, got)
			}
		})
	}
	all.Wait()
	var zones []string
	require.NoError(t, s.DB.Raw("SELECT @@time_zone FROM orders WHERE user_id = 1 LIMIT 1").Scan(&zones).Error)
	require.Equal(t, testshop.Rows(t, s.Plain, "SELECT @@time_zone"), zones)

	other := shardsql.OpenDB(s.Cluster)
	a, b := connOf(t, other), connOf(t, s.SQL)
	const lock = "SELECT GET_LOCK(CONCAT(DATABASE(), 'job'), ?)"
	require.Equal(t, []string{"1", "0", "1"}, slices.Concat(testshop.Rows(t, a, lock, 0), testshop.Rows(t, b, lock, 0),
		testshop.Rows(t, a, lock, 0)))
	require.NoError(t, errors.Join(a.Close(), other.Close()))
	require.Equal(t, []string{"1"}, testshop.Rows(t, b, lock, 10))
}

func TestTheSchemaIsThatOfOneDatabase(t *testing.T) {
	eachEngine(t, func(t *testing.T, s *testshop.Shop, isMySQL bool) {
		queries := []string{"SELECT name FROM sqlite_master WHERE type = 'table' ORDER BY 1", "PRAGMA table_info(`orders`)",
			"SELECT name, type FROM pragma_table_info('items')", "SELECT m.sql FROM sqlite_master m WHERE m.tbl_name = 'items'"}
		if isMySQL {
			queries = []string{"SHOW TABLES", "SHOW FULL TABLES FROM `$db` LIKE 'o%'", "SHOW FULL TABLES WHERE Table_type = 'BASE TABLE'",
				"SHOW COLUMNS FROM orders FROM $db LIKE 'p%'", "DESCRIBE $db.orders cents", "DESC users", "SHOW KEYS IN items",
				"SELECT COUNT(*) FROM $db.orders",
				"SELECT table_name, engine FROM information_schema.tables WHERE table_schema = '$db' ORDER BY tables.table_name",
				"SELECT c.TABLE_SCHEMA, c.TABLE_NAME, COLUMN_NAME, ORDINAL_POSITION, COLUMN_DEFAULT, COLUMN_TYPE, k.CONSTRAINT_NAME " +
					"FROM `INFORMATION_SCHEMA`.`COLUMNS` c LEFT JOIN information_schema.KEY_COLUMN_USAGE AS k " +
					"USING (TABLE_SCHEMA, TABLE_NAME, COLUMN_NAME, ORDINAL_POSITION) WHERE TABLE_SCHEMA = DATABASE() ORDER BY 2, 4",
				"SELECT COUNT(*) FROM information_schema.tables WHERE information_schema.tables.table_schema = 'mysql'"}
			require.Contains(t, testshop.Rows(t, s.SQL, "SHOW CREATE TABLE items")[0], "items|CREATE TABLE `items` (")
			require.Len(t, testshop.Rows(t, s.SQL, "SHOW TABLE STATUS"), 3)
		}
		for _, query := range queries {
			s.RequireSame(t, s.Plain, s.SQL, query)
		}
	})
}

func TestAProcedureGivesAllItsResults(t *testing.T) {
	s := onMySQL(t)
	run(t, s.SQL, "CREATE PROCEDURE both_() BEGIN SELECT 1; SELECT 2 UNION SELECT 3; END")
	rows, err := s.SQL.Query("CALL both_()")
	require.NoError(t, err)
	defer rows.Close()
	var got []int
	for more := true; more; more = rows.NextResultSet() {
		for got = append(got, 0); rows.Next(); {
			got = append(got, 0)
			require.NoError(t, rows.Scan(&got[len(got)-1]))
		}
	}
	require.NoError(t, rows.Err())
	require.Equal(t, []int{0, 1, 0, 2, 3}, got)
}

// badOnce is an argument that fails as a lost connection does.
type badOnce struct{ calls *atomic.Int64 }

func (b badOnce) Value() (driver.Value, error) {
	b.calls.Add(1)
	return nil, driver.ErrBadConn
}

func TestDatabaseSQLNeverRepeatsAStatement(t *testing.T) {
	t.Parallel()
	s := testshop.Open(t, nil, "")
	arg := badOnce{new(atomic.Int64)}
	require.ErrorIs(t, s.DB.Exec("SELECT ?", arg).Error, driver.ErrBadConn)
	byTheEngine := arg.calls.Swap(0)
	_, err := s.SQL.Exec("SELECT ?", arg)
	require.ErrorContains(t, err, "bad connection")
	require.LessOrEqual(t, arg.calls.Load(), byTheEngine)
}

func TestAClusterThatCannotServeIsAnError(t *testing.T) {
	t.Parallel()
	require.ErrorIs(t, shardsql.OpenDB(nil).Ping(), shard.ErrInvalidConfig)
	s := testshop.Open(t, nil, "")
	cfg, err := s.File(t).ClusterConfig(nil)
	require.NoError(t, err)
	cluster, err := shard.New(cfg)
	require.NoError(t, err)
	require.ErrorContains(t, shardsql.OpenDB(cluster).Ping(), "db.Use")
	require.NoError(t, cluster.Close())
	require.ErrorIs(t, shardsql.OpenDB(cluster).Ping(), shard.ErrClosed)
}

func TestATriggerSeesTheSessionsVariables(t *testing.T) {
	s := onMySQL(t).Stock(t)
	const trigger = "CREATE TRIGGER audit%[1]s BEFORE UPDATE ON %[2]s%[1]s FOR EACH ROW SET NEW.%[3]s = COALESCE(@%[4]s, 'nobody')"
	for i := range 4 {
		db, err := sql.Open("mysql", s.ShardDSNs[i%2])
		require.NoError(t, err)
		run(t, db, fmt.Sprintf(trigger, fmt.Sprint("_", i), "orders", "note", "Clerk"))
		require.NoError(t, db.Close())
	}
	ours, other := connOf(t, s.SQL), connOf(t, s.SQL)
	run(t, ours, "SET @editor = 'early'", fmt.Sprintf(trigger, "", "users", "name", "editor"))
	run(t, ours, "SET @clerk = '张三😀', @editor = 'Ann'", "UPDATE orders SET cents = 1 WHERE user_id IN (1, 2)",
		"UPDATE users SET name = '' WHERE id = 1")
	run(t, other, "UPDATE orders SET cents = 1 WHERE user_id = 3", "UPDATE users SET name = '' WHERE id = 2")
	run(t, ours, "BEGIN", "UPDATE users SET name = '' WHERE id = 3", "SET @editor = 'Bo'", "UPDATE users SET name = '' WHERE id = 4", "COMMIT",
		"UPDATE users SET name = '' WHERE id = 5")
	require.Equal(t, []string{"Ann", "nobody", "Ann", "Bo", "Bo"}, testshop.Rows(t, s.SQL, "SELECT name FROM users WHERE id < 6 ORDER BY id"))
	require.Equal(t, []string{"1|张三😀", "2|张三😀", "3|nobody"},
		testshop.Rows(t, s.SQL, "SELECT DISTINCT user_id, note FROM orders WHERE user_id < 4 ORDER BY 1"))

	run(t, ours, "BEGIN", "UPDATE orders SET cents = 2 WHERE user_id = 1")
	_, err := ours.ExecContext(t.Context(), "SET @clerk = 'late'") // the shard's connection has the former value
	require.ErrorIs(t, err, shard.ErrUnsupported)
}
