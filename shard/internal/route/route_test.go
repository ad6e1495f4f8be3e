package route_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/fixture"
	"github.com/shardgene/shardgene/shard/internal/route"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

func TestEachKindOfRoute(t *testing.T) {
	shards := fixture.NewShards(fixture.Schema(t, dialect.MySQL(), false))
	scatter, pinned := route.Hints{Scatter: true}, route.Hints{Pinned: true, Shard: "db2"}
	for _, c := range []struct {
		hints       route.Hints
		query, want string
		args        []any
	}{
		{query: "SELECT * FROM users", want: "unsharded home"},
		{query: "SELECT * FROM orders WHERE user_id = ?", args: []any{37}, want: "single db1[5]"},
		{query: "SELECT * FROM orders WHERE order_no = ?", args: []any{fixture.Number(1, 5)}, want: "single db1[5]"},
		{query: "SELECT * FROM orders WHERE user_id IN (2, 5, 1)", want: "several db1[1 5] db2[2]"},
		{query: "SELECT * FROM orders WHERE user_id = 1 AND user_id = 2", want: "empty db0[]"},
		{hints: scatter, query: "SELECT * FROM orders", want: "scatter db0[0 4 8 12] db1[1 5 9 13] db2[2 6 10 14] db3[3 7 11 15]"},
		{hints: scatter, query: "SELECT * FROM orders WHERE user_id = 3", want: "single db3[3]"},
		{hints: pinned, query: "SELECT * FROM orders WHERE user_id = 3", want: "pinned db2[2 6 10 14]"},
		{query: "INSERT INTO orders (user_id, order_no) VALUES (1, ?)", args: []any{fixture.Number(1, 1)}, want: "single db1[1]"},
		{query: "INSERT INTO orders (user_id, order_no) VALUES (2, ?), (1, ?)",
			args: []any{fixture.Number(1, 2), fixture.Number(1, 1)}, want: "several db2[2] db1[1]"},
	} {
		r, err := shards.Compute(c.hints.In(t.Context()), c.query, c.args...)
		require.NoError(t, err, c.query)
		require.Equal(t, c.want, r.String(), c.query)
	}
}

func TestARefusedRouteGoesNowhere(t *testing.T) {
	shards := fixture.NewShards(fixture.Schema(t, dialect.MySQL(), false))
	for query, want := range map[string]error{
		"SELECT * FROM orders WHERE user_id = 1 OR cents = 2":                       fault.ErrNoShardKey,
		"SELECT 1 FROM orders, users WHERE user_id = 1 FOR UPDATE":                  fault.ErrCrossShardJoin,
		"SELECT * FROM orders o, items i WHERE o.user_id = 1":                       fault.ErrCrossShardJoin,
		"UPDATE orders SET user_id = 2 WHERE user_id = 1":                           fault.ErrKeyChange,
		"INSERT INTO orders (user_id, order_no) VALUES (1, 8192)":                   fault.ErrGeneMismatch,
		"SELECT * FROM orders WHERE user_id = ?":                                    fault.ErrUnsupported,
		"SELECT * FROM orders WHERE user_id = 1; DELETE FROM orders WHERE cents= 0": fault.ErrUnsupported,
	} {
		r, err := shards.Compute(t.Context(), query)
		require.ErrorIs(t, err, want, query)
		require.Nil(t, r)
	}
}

func TestEachShardGetsOnlyItsRowsOfAnInsert(t *testing.T) {
	shards := fixture.NewShards(fixture.Schema(t, dialect.MySQL(), false))
	shards.All[1].Suffix = "_1"
	one, two, five := fixture.Number(1, 1), fixture.Number(1, 2), fixture.Number(1, 5)
	r := shards.Route(t, "INSERT INTO orders (user_id, order_no) VALUES (?,?),(?,?),(?,?)", 1, one, 2, two, 5, five)
	require.Equal(t, []any{1, one, 5, five}, r.StatementOf(&r.Legs[0]).Args)
	require.Contains(t, r.StatementOf(&r.Legs[0]).SQL, "orders_1")
	require.Equal(t, []any{2, two}, r.StatementOf(&r.Legs[1]).Args)
}

func TestEachShardGetsOnlyItsPartOfALongList(t *testing.T) {
	shards := fixture.NewShards(fixture.Schema(t, dialect.MySQL(), false))
	args, literals, tuples := []any{"before"}, "", ""
	for user := range 40 {
		args, literals, tuples = append(args, user), literals+fmt.Sprint(", ", user), tuples+fmt.Sprintf(",(7, %d)", user)
	}
	r := shards.Route(t, "DELETE FROM orders WHERE cents = ? AND user_id IN (?"+
		strings.Repeat(",?", 40)+") AND cents = ?", append(args, nil, "after")...)
	require.Equal(t, sqlplan.Statement{
		SQL:  "DELETE FROM orders WHERE cents = ? AND user_id IN (?,?,?,?,?,?,?,?,?,?,?) AND cents = ?",
		Args: []any{"before", 1, 5, 9, 13, 17, 21, 25, 29, 33, 37, nil, "after"},
	}, r.StatementOf(&r.Legs[1]))
	r = shards.Route(t, "DELETE FROM orders WHERE user_id IN ("+literals[2:]+") AND user_id IN (1, 2)")
	require.Equal(t, "DELETE FROM orders WHERE user_id IN (2,18,34) AND user_id IN (2)", r.StatementOf(&r.Legs[1]).SQL)
	r = shards.Route(t, "DELETE FROM orders WHERE (cents, user_id) IN ("+tuples[1:]+") AND user_id IN (1, 2)")
	require.Equal(t, "DELETE FROM orders WHERE (cents, user_id) IN ((7, 2),(7, 18),(7, 34)) AND user_id IN (2)",
		r.StatementOf(&r.Legs[1]).SQL)
}

func TestAnOldNumberHasTheGeneThatTheResolverFinds(t *testing.T) {
	shards := fixture.NewShards(fixture.Schema(t, dialect.MySQL(), true))
	shards.FindOld = func(context.Context, string, string, []string) (map[string]string, error) {
		return map[string]string{"5": "7"}, nil
	}
	require.Equal(t, "single db3[7]", shards.Route(t, "SELECT * FROM orders WHERE order_no = 5").String())
	require.Equal(t, "single db3[7]", shards.Route(t, "INSERT INTO orders (user_id, order_no) VALUES (7, 5)").String())
	_, err := shards.Compute(t.Context(), "INSERT INTO orders (user_id, order_no) VALUES (8, 5)")
	require.ErrorIs(t, err, fault.ErrGeneMismatch)
}
