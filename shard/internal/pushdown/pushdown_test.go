package pushdown_test

import (
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fixture"
	"github.com/shardgene/shardgene/shard/internal/pushdown"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// These tests check which parts are pushed to the shards. Package internal/suites/reports compares the results
// with those of one database.

func sketch(t *testing.T, query string, args ...any) (steps []sqlplan.Statement) {
	s := fixture.Schema(t, dialect.MySQL(), false)
	add := func(stmt sqlplan.Statement, _ bool) {
		stmt.SQL = strings.Join(strings.Fields(regexp.MustCompile("`| AS shardgene_value.|shardgene").ReplaceAllString(stmt.SQL, "")), " ")
		steps = append(steps, stmt)
	}
	job := pushdown.Job{Schema: s, Plan: s.Plans().Plan(query), Args: args, Scatters: true, MaxRows: 999}
	require.NoError(t, pushdown.Sketch(job, func(step pushdown.Step) error { add(step.Statement, false); return nil }, add))
	return steps
}

func TestShardsReduceTheirRows(t *testing.T) {
	for query, want := range map[string][]string{
		"SELECT cents % 2 AS k, AVG(cents) a FROM orders WHERE cents > 1 GROUP BY k HAVING a > 5": {
			"SELECT ANY_VALUE(orders.cents), SUM(cents), COUNT(cents) FROM orders WHERE (cents > 1) GROUP BY cents % 2 LIMIT ?",
			"SELECT cents % 2 AS k, (SUM(_1) / SUM(_2)) a FROM fetched_1 AS orders WHERE TRUE GROUP BY k HAVING a > 5",
		},
		"SELECT COUNT(DISTINCT cents) n FROM orders": {
			"SELECT ANY_VALUE(orders.cents) FROM orders GROUP BY cents LIMIT ?",
			"SELECT COUNT(DISTINCT cents) n FROM fetched_1 AS orders",
		},
		"SELECT RANK() OVER (ORDER BY cents) FROM orders": {
			"SELECT orders.cents FROM orders LIMIT ?",
			"SELECT RANK() OVER (ORDER BY cents) FROM fetched_1 AS orders",
		},
		"SELECT u.name FROM orders o LEFT JOIN users u ON u.id = o.user_id ORDER BY o.cents DESC LIMIT 5": {
			"SELECT o.order_no, o.user_id, o.cents FROM orders o ORDER BY o.cents DESC, o.order_no DESC LIMIT ?",
			"SELECT u.name FROM fetched_1 AS o LEFT JOIN users u ON u.id = o.user_id ORDER BY o.cents DESC, o.order_no DESC, u.id DESC LIMIT 5",
		},
	} {
		var got []string
		for _, step := range sketch(t, query) {
			got = append(got, step.SQL)
		}
		require.Equal(t, want, got)
	}
}

func TestAFetchAsksForThePageOrOneRowPastTheLimit(t *testing.T) {
	const join = "SELECT u.name FROM orders o LEFT JOIN users u ON u.id = o.user_id ORDER BY "
	require.Equal(t, []any{int64(5), int64(20)}, sketch(t, join+"o.cents LIMIT ? OFFSET ?", 5, 20)[0].Args)
	several := strings.Replace(join, "u.id", "u.level", 1)
	require.Equal(t, []any{int64(25)}, sketch(t, several+"o.cents, o.order_no LIMIT ? OFFSET ?", 5, 20)[0].Args)
	require.Equal(t, []any{int64(1000)}, sketch(t, join+"u.name LIMIT 5")[0].Args)
}

func TestArgumentsFollowTheirPlaceholders(t *testing.T) {
	steps := sketch(t, "SELECT ?, SUM(cents * ?) s FROM orders WHERE cents > ? HAVING s > ?", "a", "b", "c", "d")
	require.Equal(t, []any{"b", "c", int64(1000)}, steps[0].Args)
	require.Equal(t, []any{"a", "d"}, steps[1].Args)
}
