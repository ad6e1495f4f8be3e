package shardsql_test

import (
	"context"
	"database/sql"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardgene/shardgene/internal/testshop"
	"github.com/shardgene/shardgene/shard"
	"github.com/shardgene/shardgene/shard/config"
)

// play runs steps on two sessions of each side. A step that begins with "b: " is the second session's.
func play(t *testing.T, s *testshop.Shop, steps ...string) {
	t.Helper()
	plain, ours := []*sql.Conn{connOf(t, s.Plain), connOf(t, s.Plain)}, []*sql.Conn{connOf(t, s.SQL), connOf(t, s.SQL)}
	for _, step := range steps {
		step, second := strings.CutPrefix(step, "b: ")
		who := map[bool]int{true: 1}[second]
		if strings.HasPrefix(strings.TrimLeft(step, "("), "SELECT") || strings.HasPrefix(step, "SHOW") {
			s.RequireSame(t, plain[who], ours[who], step)
		} else {
			run(t, plain[who], strings.ReplaceAll(step, "$db", testshop.NameOf(s.PlainDSN)))
			run(t, ours[who], strings.ReplaceAll(step, "$db", testshop.NameOf(s.HomeDSN)))
		}
	}
}

func TestATransactionLeavesNothingForAnotherSession(t *testing.T) {
	play(t, onMySQL(t).Stock(t),
		"BEGIN", "SET @id = 1", "SELECT @n := 5", "SELECT @id := @id + 1", "SELECT @id, @n", "COMMIT",
		"b: BEGIN", "b: DELETE FROM users WHERE id IN (@id, @n)", "b: SELECT @n := CONCAT(@n, '!')", "b: COMMIT",
		"BEGIN", "CREATE TEMPORARY TABLE users (id bigint, name text)", "COMMIT", "b: INSERT INTO users VALUES (77, 'kept')",
		"b: SET @sql = 'DELETE FROM users WHERE id = ?', @id = 3", "b: BEGIN", "b: PREPARE s FROM @sql", "b: EXECUTE s USING @id", "b: COMMIT",
		"b: BEGIN", "b: LOCK TABLES users WRITE", "b: COMMIT", "b: UNLOCK TABLES", "CREATE TABLE later (a int)",
		"b: SELECT id FROM users ORDER BY id")
}

func TestTheLastInsertIDIsTheLastThatWasGenerated(t *testing.T) {
	s := onMySQL(t).Stock(t)
	const last = "SELECT LAST_INSERT_ID()"
	play(t, s, "INSERT INTO users (name) VALUES ('9')", last, "INSERT INTO users (id, name) VALUES (900, 'a')", last,
		"INSERT INTO users VALUES (NULL, 'b')", "INSERT INTO users SET name = 'c', id = 950", last,
		"INSERT INTO users (id, name) VALUES (900, 'x') ON DUPLICATE KEY UPDATE name = 'x'", last,
		fmt.Sprintf("INSERT INTO orders (order_no, user_id) VALUES (%d, 1)", testshop.Number(1, 99)), last,
		"INSERT INTO orders (user_id, ref) VALUES (1, 'r0') ON DUPLICATE KEY UPDATE cents = 1", last,
		"INSERT INTO $db.orders (user_id) VALUES (901)", "SELECT COUNT(*) FROM orders WHERE order_no = LAST_INSERT_ID()")

	conn := connOf(t, s.SQL)
	run(t, conn, "CREATE PROCEDURE nothing() BEGIN END", "BEGIN")
	for _, query := range []string{"SELECT FOUND_ROWS()", last} { // their connection has another session's
		_, err := testshop.Read(t.Context(), conn, query)
		require.ErrorIs(t, err, shard.ErrUnsupported, query)
		run(t, conn, "CALL nothing()")
	}
}

func TestVariablesAndSettingsMeanWhatTheyDoOnOneDatabase(t *testing.T) {
	play(t, onMySQL(t).Stock(t),
		"SET @c = 'x', @i = 2, @bin = 'a' COLLATE utf8mb4_bin, @big = 18446744073709551615, @odd = 'a''?'",
		"CREATE TABLE backup AS SELECT * FROM users WHERE id <> @i", "SELECT COUNT(*), @bin = 'A', @big - 1, @odd FROM backup",
		"SHOW COLUMNS FROM users WHERE Field <> @c", "SELECT paid * @i AS p, COUNT(*) FROM orders GROUP BY paid * @i ORDER BY p",
		"SET NAMES utf8mb4 COLLATE utf8mb4_bin", "SELECT 'a' = 'A'", "SET NAMES utf8mb4", "SELECT 'a' = 'A'",
		"SELECT cents /*!99999 + 1 */ /*!50000 + 2 */ AS c FROM orders WHERE ref = 'r1'",
		"SELECT 1 AS pragma_table_info, orders FROM (SELECT 1 AS orders) x",
		"BEGIN", "SELECT SQL_CALC_FOUND_ROWS id FROM users LIMIT 1", "SET @n = 1", "SELECT @n", "COMMIT", "SELECT ROW_COUNT()",
		"SET sql_select_limit = 2", "(SELECT id FROM users ORDER BY id LIMIT 4)", "SELECT INSERT(name, 1, 1, 'a') FROM users ORDER BY id",
		"CREATE FUNCTION bump() RETURNS int DETERMINISTIC BEGIN DELETE FROM backup; RETURN 1; END",
		"SET autocommit = 0", "SELECT bump()", "ROLLBACK", "SELECT COUNT(*) FROM backup", "SET autocommit = 1")
}

func TestANamedLockHoldsAConnectionOnlyWhileItIsHeld(t *testing.T) {
	s := onMySQL(t).Stock(t)
	const lock, release = "SELECT GET_LOCK(DATABASE(), ?)", "SELECT RELEASE_LOCK(DATABASE())"
	holder := connOf(t, s.SQL)
	require.Equal(t, []string{"1"}, testshop.Rows(t, holder, lock, 0))
	brief, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	_, err := testshop.Read(brief, s.SQL, lock, 60)
	require.ErrorIs(t, err, context.DeadlineExceeded)
	require.Equal(t, []string{"0"}, testshop.Rows(t, s.SQL, lock, 0))
	require.Equal(t, []string{"1"}, testshop.Rows(t, holder, release))

	holders := map[string]bool{}
	for range 10 {
		conn := connOf(t, s.SQL)
		require.Equal(t, []string{"1"}, testshop.Rows(t, conn, lock, 60))
		holders[testshop.Rows(t, s.Plain, "SELECT IS_USED_LOCK(?)", testshop.NameOf(s.HomeDSN))[0]] = true
		require.Equal(t, []string{"1"}, testshop.Rows(t, conn, release))
	}
	require.Less(t, len(holders), 4)

	run(t, holder, "BEGIN")
	_, err = holder.ExecContext(t.Context(), "UPDATE users SET name = '' WHERE IS_FREE_LOCK('a')") // it would leave the transaction
	require.ErrorIs(t, err, shard.ErrUnsupported)
}

func TestASessionWhoseTransactionWasCutOffIsNotUsedAgain(t *testing.T) {
	s := onMySQL(t).Stock(t)
	conn := connOf(t, s.SQL)
	run(t, conn, "BEGIN", "UPDATE users SET name = 'lost' WHERE id = 1")
	brief, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	_, err := conn.ExecContext(brief, "SELECT SLEEP(1)")
	require.Error(t, err)
	_ = conn.Close()
	require.Equal(t, []string{"O'Neil"}, testshop.Rows(t, s.SQL, "SELECT name FROM users WHERE id = 1"))
}

func TestASettingReachesTheShardsWithinTheirPoolsLimits(t *testing.T) {
	s := onMySQL(t).Stock(t)
	text, err := os.ReadFile(s.Path)
	require.NoError(t, err)
	changed := strings.NewReplacer(s.HomeDSN, s.HomeDSN+"&time_zone=%27%2B08:00%27", "suffix:", "pool: {max_open: 2}, suffix:")
	require.NoError(t, os.WriteFile(s.Path, []byte(changed.Replace(string(text))), 0o600))
	app, err := s.File(t).Open(t.Context(), config.Options{})
	require.NoError(t, err)
	defer app.Close()
	var all sync.WaitGroup
	var used sync.Map
	for range 10 {
		conn := connOf(t, app.SQL)
		run(t, conn, "SET time_zone = '+08:00'")
		all.Go(func() {
			var hour, id int
			assert.NoError(t, conn.QueryRowContext(t.Context(),
				"SELECT HOUR(FROM_UNIXTIME(SLEEP(0.05))), CONNECTION_ID() FROM orders WHERE user_id = 1 LIMIT 1").Scan(&hour, &id))
			assert.Equal(t, 8, hour)
			used.Store(id, true)
		})
	}
	all.Wait()
	connections := 0
	used.Range(func(any, any) bool { connections++; return true })
	require.LessOrEqual(t, connections, 2)
}
