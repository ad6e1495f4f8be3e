package shardsql_test

import (
	"database/sql"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/go-sql-driver/mysql"
	"github.com/stretchr/testify/require"

	"github.com/shardgene/shardgene/internal/testserver"
	"github.com/shardgene/shardgene/internal/testshop"
	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard"
	"github.com/shardgene/shardgene/shard/shardsql"
)

var sharedMySQL testserver.SharedMySQL

func TestMain(m *testing.M) {
	code := m.Run()
	sharedMySQL.Stop()
	os.Exit(code)
}

func onMySQL(t *testing.T) *testshop.Shop {
	t.Parallel()
	return testshop.Open(t, sharedMySQL.Get(t), "")
}

func eachEngine(t *testing.T, test func(t *testing.T, s *testshop.Shop, isMySQL bool)) {
	t.Parallel()
	t.Run("sqlite", func(t *testing.T) { test(t, testshop.Open(t, nil, ""), false) })
	t.Run("mysql", func(t *testing.T) { test(t, onMySQL(t), true) })
}

// insert returns the last insert id.
func insert(t *testing.T, db *sql.DB, query string, args ...any) int64 {
	t.Helper()
	result, err := db.ExecContext(t.Context(), query, args...)
	require.NoError(t, err, query)
	id, err := result.LastInsertId()
	require.NoError(t, err, query)
	return id
}

func TestAnInsertGetsItsNumber(t *testing.T) {
	eachEngine(t, func(t *testing.T, s *testshop.Shop, isMySQL bool) {
		forms := map[string][]any{
			"INSERT INTO orders (user_id, cents) VALUES (?, 7)":                            {37},
			"INSERT INTO `orders` (`cents`, `order_no`, `user_id`) VALUES (?, ?, ?)":       {7, 0, 37},
			"INSERT INTO orders (order_no, user_id, cents) VALUES (?, 37, ?);":             {nil, 7},
			"INSERT INTO orders (order_no, user_id, cents) VALUES (NULL, 37, 7) -- a note": nil,
			"INSERT INTO orders (order_no, user_id, cents) VALUES (0, '37', 3 + 4)":        nil,
			"INSERT INTO orders (order_no, user_id, cents) VALUES (DEFAULT, 37, 7)":        nil,
			"INSERT INTO orders VALUES (NULL, 37, NULL, 'new', 0, 7, NULL, NULL, NULL)":    nil,
			"REPLACE INTO orders (user_id, cents) VALUES (37, 7)":                          nil,
			"INSERT INTO orders (user_id, cents) SELECT id + 36, 7 FROM users":             nil,
			"INSERT INTO orders (user_id, cents) VALUES ((SELECT id + 36 FROM users), 7)":  nil,
			"INSERT INTO orders (user_id, cents) VALUES (37, (SELECT id + 6 FROM users))":  nil,
		}
		if isMySQL {
			forms["INSERT orders SET user_id = ?, cents = ?"] = []any{37, 7}
			forms["INSERT IGNORE INTO orders (user_id, cents) VALUE (37, 7)"] = nil
		}
		require.EqualValues(t, 1, insert(t, s.SQL, "INSERT INTO users (name) VALUES ('a')"))
		for query, args := range forms {
			number := insert(t, s.SQL, query, args...)
			require.Equal(t, []string{"37|7"}, testshop.Rows(t, s.SQL, "SELECT user_id, cents FROM orders WHERE order_no = ?", number), query)
			item := insert(t, s.SQL, "INSERT INTO items (order_no) VALUES (?)", number)
			require.Equal(t, []string{fmt.Sprint(number)}, testshop.Rows(t, s.SQL, "SELECT order_no FROM items WHERE id = ?", item))
		}
		require.Len(t, testshop.Rows(t, s.SQL, "SELECT 1 FROM orders WHERE user_id = 37"), len(forms))
		own := testshop.Number(37, 1)
		require.Equal(t, own, insert(t, s.SQL, "INSERT INTO orders (order_no, user_id) VALUES (?, 37)", own))
		_, err := s.SQL.Exec("INSERT INTO orders (cents) VALUES (7)")
		require.ErrorIs(t, err, shard.ErrNoShardKey)
	})
}

func TestABatchThatNeedsIDsIsRefusedUnlessTheyAreCollected(t *testing.T) {
	eachEngine(t, func(t *testing.T, s *testshop.Shop, isMySQL bool) {
		batch := "INSERT INTO orders (user_id, order_no, cents) VALUES (?,?,?)" + strings.Repeat(",(?,?,?)", 2) + ", (2, NULL, 40)"
		own := testshop.Number(1, 1)
		args := []any{3, nil, 10, 1, own, 20, 4, 0, 30}
		spans := shard.NonAtomicWrites(t.Context())
		_, err := s.SQL.ExecContext(spans, batch, args...)
		require.ErrorIs(t, err, shard.ErrUnsupported)
		require.ErrorContains(t, err, "CollectIDs")
		require.Empty(t, testshop.Rows(t, s.SQL, "SELECT 1 FROM orders"))

		ctx, ids := shardsql.CollectIDs(spans)
		result, err := s.SQL.ExecContext(ctx, batch, args...)
		require.NoError(t, err)
		_, err = result.LastInsertId()
		require.ErrorIs(t, err, shard.ErrUnsupported)
		require.Len(t, ids(), 4)
		require.Equal(t, orderno.ID(own), ids()[1])
		for i, id := range ids() {
			require.Equal(t, []string{fmt.Sprint(10 * (i + 1))}, testshop.Rows(t, s.SQL, "SELECT cents FROM orders WHERE order_no = ?", id))
		}
		_, err = s.SQL.ExecContext(ctx, batch, args...)
		require.Error(t, err, "a duplicate key")
		require.Len(t, ids(), 4)

		if !isMySQL {
			returned, err := testshop.Read(spans, s.SQL, "INSERT INTO orders (user_id, cents) VALUES (5, 1), (6, 2) RETURNING order_no, cents")
			require.NoError(t, err)
			require.Equal(t, testshop.Rows(t, s.SQL, "SELECT order_no, cents FROM orders WHERE user_id IN (5, 6) ORDER BY cents"), returned[1:])
		}
	})
}

func TestAnUpsertReportsTheStoredRow(t *testing.T) {
	s := onMySQL(t)
	const values = "INSERT INTO orders (user_id, ref, cents) VALUES (?, 'a', ?) "
	stored := insert(t, s.SQL, values+"ON DUPLICATE KEY UPDATE cents = VALUES(cents)", 1, 0)
	require.Equal(t, []string{fmt.Sprint(stored)}, testshop.Rows(t, s.SQL, "SELECT order_no FROM orders WHERE ref = 'a'"))
	for i, upsert := range []string{"ON DUPLICATE KEY UPDATE cents = VALUES(cents)", "AS new ON DUPLICATE KEY UPDATE cents = new.cents",
		"ON DUPLICATE KEY UPDATE cents = VALUES(cents), `order_no` = LAST_INSERT_ID(`orders`.`order_no`)"} {
		for _, user := range []int{1, 1, 5, 2} { // changed, unchanged, another owner's on that shard, and on another
			require.Equal(t, stored, insert(t, s.SQL, values+upsert, user, 10*i+user), "%s for %d", upsert, user)
			require.Equal(t, []string{fmt.Sprint(stored, "|", 10*i+user)}, testshop.Rows(t, s.SQL, "SELECT order_no, cents FROM orders"))
		}
	}
	for _, user := range []int{1, 2} {
		require.Zero(t, insert(t, s.SQL, "INSERT IGNORE INTO orders (user_id, ref) VALUES (?, 'a')", user))
		_, err := s.SQL.Exec(values, user, 1)
		duplicate, ok := errors.AsType[*mysql.MySQLError](err)
		require.True(t, ok && duplicate.Number == 1062, err)
	}
}
