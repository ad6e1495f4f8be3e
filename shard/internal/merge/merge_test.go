package merge_test

import (
	"database/sql/driver"
	"fmt"
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fixture"
	"github.com/shardgene/shardgene/shard/internal/merge"
	"github.com/shardgene/shardgene/shard/internal/rows"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// merged runs a query on one database for each list of rows, and combines the results.
func merged(t *testing.T, query string, shards ...string) (string, error) {
	t.Helper()
	d := dialect.SQLite()
	plan := fixture.Schema(t, d, false).Plans().Plan(query)
	require.NotNil(t, plan.Merge, plan.Unsplittable)
	page, err := merge.PageOf(d, plan.Merge.Limit, plan.Merge.Offset, nil)
	require.NoError(t, err)
	var parts []rows.Result
	for _, values := range shards {
		db := fixture.SQLite(t)
		require.NoError(t, db.Exec("CREATE TABLE orders (order_no, user_id, cents); INSERT INTO orders (order_no, cents) VALUES "+values).Error)
		stmt := plan.RenderRead(sqlplan.Share{}, sqlplan.Variant{Paged: true, Limit: page.PerShard(plan.Merge), Hidden: true})
		fetched, err := db.ConnPool.QueryContext(t.Context(), stmt.SQL, stmt.Args...)
		require.NoError(t, err)
		part, err := rows.Read(fetched, func([]driver.Value) error { return nil })
		require.NoError(t, err)
		parts = append(parts, part)
	}
	result, err := merge.Combine(d, plan.Merge, page, parts)
	if err != nil {
		return "", err
	}
	rows := make([][]driver.Value, len(result.Rows))
	for i, row := range result.Rows {
		rows[i] = row[:len(result.Columns)]
	}
	return fmt.Sprint(rows), nil
}

func TestPartsBecomeOneResult(t *testing.T) {
	for query, want := range map[string]string{
		"SELECT order_no FROM orders ORDER BY cents":                           "[[3] [1] [4] [2] [5]]",
		"SELECT order_no FROM orders ORDER BY cents DESC LIMIT 2 OFFSET 1":     "[[2] [4]]",
		"SELECT order_no FROM orders ORDER BY order_no LIMIT 3 OFFSET 9":       "[]",
		"SELECT COUNT(*), COUNT(cents), SUM(order_no), MIN(cents) FROM orders": "[[5 4 15 -7]]",
		"SELECT SUM(cents), MAX(cents) FROM orders WHERE order_no = 3":         "[[<nil> <nil>]]",
		"SELECT COALESCE(MAX(cents), 0) FROM orders WHERE cents < 0":           "[[-7]]",
	} {
		got, err := merged(t, query, "(1, -7), (2, 9007199254740992)", "(3, NULL), (4, 2.5), (5, 9007199254740993)")
		require.NoError(t, err, query)
		require.Equal(t, want, got, query)
	}
}

func TestWhatWouldNotBeExactIsAnError(t *testing.T) {
	_, err := merged(t, "SELECT order_no FROM orders ORDER BY cents", "(1, 'a')", "(2, 'B')")
	require.ErrorContains(t, err, "collation")
	_, err = merged(t, "SELECT SUM(cents) FROM orders", "(1, 9223372036854775807)", "(2, 1)")
	require.ErrorContains(t, err, "overflows")
}

func TestAPageNeverOverflowsOrTurnsNegative(t *testing.T) {
	plan := fixture.Schema(t, dialect.MySQL(), false).Plans().Plan("SELECT * FROM orders LIMIT ? OFFSET ?").Merge
	page, err := merge.PageOf(dialect.MySQL(), plan.Limit, plan.Offset, []any{math.MaxInt64, 5})
	require.NoError(t, err)
	require.EqualValues(t, math.MaxInt64, page.PerShard(plan))
	_, err = merge.PageOf(dialect.MySQL(), plan.Limit, plan.Offset, []any{-1, 0})
	require.ErrorContains(t, err, "0 or more")
	page, err = merge.PageOf(dialect.SQLite(), plan.Limit, plan.Offset, []any{-1, 0})
	require.NoError(t, err)
	require.EqualValues(t, math.MaxInt64, page.Limit)
}
