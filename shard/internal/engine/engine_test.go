package engine_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardgene/shardgene/shard/internal/catalog"
	"github.com/shardgene/shardgene/shard/internal/engine"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/fixture"
	"github.com/shardgene/shardgene/shard/internal/route"
	"github.com/shardgene/shardgene/shard/internal/send"
	"github.com/shardgene/shardgene/shard/internal/txn"
)

const insertTwo = "INSERT INTO orders (user_id, order_no, cents) VALUES (1, ?, 10), (2, ?, 20)"

func sum(t *testing.T, c *fixture.Cluster, s *send.Session) (cents int) {
	t.Helper()
	out, err := c.Run(route.Hints{Scatter: true}.In(t.Context()), s,
		engine.Call{SQL: "SELECT COALESCE(SUM(cents), 0) FROM orders", Want: send.ARow})
	require.NoError(t, err)
	require.NoError(t, out.Row.Scan(&cents))
	return cents
}

func TestAWriteToSeveralShardsIsAllOrNothingUntilItsCommit(t *testing.T) {
	c, ctx := fixture.MigratedCluster(t, false), route.Hints{NonAtomic: true}.In(t.Context())
	out, err := c.Run(ctx, c.Session(),
		engine.Call{SQL: insertTwo, Args: []any{fixture.Number(1, 1), fixture.Number(1, 2)}, Want: send.AResult})
	require.NoError(t, err)
	require.Equal(t, send.Affected(2), out.Result)

	_, err = c.Run(ctx, c.Session(), engine.Call{SQL: insertTwo, Args: []any{fixture.Number(2, 1), fixture.Number(1, 2)}, Want: send.AResult})
	var failed *fault.DatabaseError
	require.ErrorAs(t, err, &failed)
	require.Equal(t, "db0", failed.Shard)
	require.Equal(t, 30, sum(t, c, c.Session()))
	require.Equal(t, []string{"several db1[1] db0[2]", "several db1[1] db0[2]"}, c.Routes[:2])
}

func TestARefusalDoomsItsTransaction(t *testing.T) {
	c := fixture.MigratedCluster(t, false)
	s := c.Session()
	c.Begin(t.Context(), nil, s, new(txn.Tx))
	_, err := c.Run(t.Context(), s, engine.Call{SQL: "INSERT INTO orders (user_id, order_no, cents) VALUES (1, ?, 10)",
		Args: []any{fixture.Number(1, 1)}, Want: send.AResult})
	require.NoError(t, err)
	require.Equal(t, 10, sum(t, c, s))
	_, err = c.Run(t.Context(), s, engine.Call{SQL: "DELETE FROM orders WHERE user_id = 2", Want: send.AResult})
	require.ErrorIs(t, err, fault.ErrCrossShardWrite)
	require.Equal(t, "refused", c.Routes[2])
	require.ErrorIs(t, s.Tx.Commit(), fault.ErrCrossShardWrite)
	require.Zero(t, sum(t, c, c.Session()))
}

func TestARefusedStatementIsRecordedAsGoingNowhere(t *testing.T) {
	c := fixture.MigratedCluster(t, false)
	for _, query := range []string{"SELECT * FROM orders", "DELETE FROM orders WHERE user_id IN (1, 2)"} {
		record, _, err := c.Explain(t.Context(), c.Session(), c.Schema.Plans().Plan(query), nil)
		require.True(t, fault.IsRefusal(err), query)
		require.Equal(t, "refused", record.String())
		require.Empty(t, record.Names())
	}
}

func TestTheRowsOfAllShardsCountTowardsOneLimit(t *testing.T) {
	c := fixture.MigratedCluster(t, false)
	for n := range c.MaxMergeRows + 1 {
		c.OnShard(t, n%2, fmt.Sprintf("INSERT INTO orders_%d (user_id, order_no) VALUES (?, ?)", n%2),
			n%2, fixture.Number(int64(n+1), int64(n%2)))
	}
	_, err := c.Run(t.Context(), c.Session(), engine.Call{SQL: "SELECT * FROM orders WHERE user_id IN (0, 1)", Want: send.Rows})
	require.ErrorIs(t, err, fault.ErrTooManyRows)
}

func TestAStatementThatKeepsMeetingTheFenceIsGivenUp(t *testing.T) {
	c := fixture.MigratedCluster(t, false)
	c.OnShard(t, 1, "CREATE TRIGGER fence BEFORE INSERT ON orders_1 BEGIN SELECT RAISE(ABORT, '"+catalog.FenceMessage+" gene 1'); END")
	_, err := c.Run(t.Context(), c.Session(),
		engine.Call{SQL: "INSERT INTO orders (user_id, order_no) VALUES (1, ?)", Args: []any{fixture.Number(1, 1)}, Want: send.AResult})
	require.ErrorIs(t, err, fault.ErrMoved)
	require.Len(t, c.Routes, 1, "the observer hears of it once")
}
