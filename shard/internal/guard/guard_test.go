package guard_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardgene/shardgene/shard/internal/catalog"
	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/fixture"
	"github.com/shardgene/shardgene/shard/internal/guard"
	"github.com/shardgene/shardgene/shard/internal/route"
	"github.com/shardgene/shardgene/shard/internal/topology"
	"github.com/shardgene/shardgene/shard/internal/txn"
)

// shard is a guard.Connections that writes down what it is asked.
type shard struct {
	owns, inTransaction, oldSnapshot bool
	steps                            []string
}

func (s *shard) Owns(_ context.Context, _ *route.Leg, lock bool) (bool, error) {
	s.steps = append(s.steps, map[bool]string{false: "ask", true: "lock"}[lock])
	return s.owns, nil
}

func (s *shard) Predates(*route.Leg) bool { return s.oldSnapshot }
func (s *shard) InTransaction() bool      { return s.inTransaction }

// ownership is the state of db1's Ownership when a statement is routed.
type ownership func() *topology.Ownership

func steady() *topology.Ownership  { return fixture.Ownership(1, time.Hour, nil) }
func expired() *topology.Ownership { return fixture.Ownership(1, 0, nil) }

// moving has gene 5 on its way out.
func moving() *topology.Ownership {
	return fixture.Ownership(1, time.Hour, map[int]catalog.Gene{5: {Owner: "db1", State: catalog.Copying, Version: 1}})
}

// unpruned still has the rows of gene 2, which it has given away.
func unpruned() *topology.Ownership {
	return fixture.Ownership(1, time.Hour, map[int]catalog.Gene{2: {Owner: "db2", State: catalog.Gone, Version: 2}})
}

func prepared(t *testing.T, d *dialect.Dialect, o ownership, on *shard, query string) (guard.Guard, *route.Route) {
	shards := fixture.NewShards(fixture.Schema(t, d, false))
	shards.All[1].Publish(o())
	g, r := guard.Guard{Schema: shards.Schema}, shards.Route(t, query)
	r, err := g.Prepare(r, on, false)
	require.NoError(t, err)
	return g, r
}

// send does what package send does, for a statement that changes that many rows.
func (s *shard) send(ctx context.Context, g guard.Guard, r *route.Route, changed int64) error {
	if err := g.Before(ctx, r, s); err != nil {
		return err
	}
	s.steps = append(s.steps, "send")
	return g.After(ctx, r, s, changed)
}

const (
	read  = "SELECT * FROM orders WHERE user_id = 5"
	write = "UPDATE orders SET cents = 1 WHERE user_id = 5"
)

func TestWhatIsCheckedAroundAStatement(t *testing.T) {
	for name, c := range map[string]struct {
		ownership ownership
		on        shard
		query     string
		changed   int64
		steps     string
		want      error
	}{
		"a steady read costs nothing":         {steady, shard{}, read, -1, "send", nil},
		"a steady write costs nothing":        {steady, shard{}, write, 1, "send", nil},
		"another gene's move costs nothing":   {moving, shard{}, "SELECT * FROM orders WHERE user_id = 1", -1, "send", nil},
		"a read that outlasts its ownership":  {expired, shard{}, read, -1, "send", guard.ErrStale},
		"a moving gene is confirmed after":    {moving, shard{owns: true}, read, -1, "send ask", nil},
		"a gene that left during the read":    {moving, shard{}, read, -1, "send ask", guard.ErrStale},
		"a scatter confirms the moving shard": {moving, shard{owns: true}, "SELECT * FROM orders", -1, "send ask", nil},
		"old rows need no question":           {unpruned, shard{}, "SELECT * FROM orders", -1, "send", nil},
		"an old snapshot is confirmed":        {steady, shard{inTransaction: true, oldSnapshot: true}, read, -1, "send ask", guard.ErrStale},
		"a write locks the gene first":        {moving, shard{owns: true, inTransaction: true}, write, 1, "lock send", nil},
		"so does a locking read":              {moving, shard{owns: true, inTransaction: true}, read + " FOR UPDATE", -1, "lock send", nil},
		"no write is sent for a lost gene":    {moving, shard{inTransaction: true}, write, 1, "lock", guard.ErrStale},
		"a late write that found no row":      {expired, shard{}, write, 0, "send", guard.ErrStale},
		"a late write that passed the fence":  {expired, shard{}, write, 1, "send", nil},
		"a late write that may be half done":  {expired, shard{}, "DELETE FROM orders WHERE user_id IN (1, 5)", 1, "send ask", fault.ErrCatalog},
	} {
		g, r := prepared(t, dialect.MySQL(), c.ownership, &c.on, c.query)
		err := c.on.send(t.Context(), g, r, c.changed)
		require.ErrorIs(t, err, c.want, name)
		require.Equal(t, c.steps, strings.Join(c.on.steps, " "), name)
	}
}

func TestALegThatCouldMeetCopiesSeesOnlyItsOwnGenes(t *testing.T) {
	for _, o := range []ownership{moving, unpruned} {
		_, r := prepared(t, dialect.MySQL(), o, &shard{}, "SELECT * FROM orders")
		require.Equal(t, "SELECT * FROM orders", r.StatementOf(&r.Legs[0]).SQL)
		require.Contains(t, r.StatementOf(&r.Legs[1]).SQL, "% 16) IN (1,5,9,13)")
	}
}

func TestUnguardedWritesAreCheckedAtTheCommitIfTheirOwnershipHasExpired(t *testing.T) {
	for _, c := range []struct {
		ownership ownership
		on        shard
		steps     []string
		want      error
	}{
		{steady, shard{}, nil, nil},
		{expired, shard{owns: true}, []string{"lock"}, nil},
		{expired, shard{}, []string{"lock"}, fault.ErrMoved},
	} {
		var writes txn.Writes
		_, r := prepared(t, dialect.MySQL(), c.ownership, &c.on, write)
		writes.Note(r)
		writes.Note(r)
		require.ErrorIs(t, writes.Check(func(l *route.Leg) (bool, error) { return c.on.Owns(t.Context(), l, true) }), c.want)
		require.Equal(t, c.steps, c.on.steps)
	}
}

func TestALookUpThatFindsNothingCountsOnlyOnTheOwner(t *testing.T) {
	on := &shard{}
	g, r := prepared(t, dialect.MySQL(), moving, on, "SELECT * FROM orders")
	require.NoError(t, g.AfterSearch(t.Context(), &r.Legs[0], on, false))
	require.ErrorIs(t, g.AfterSearch(t.Context(), &r.Legs[1], on, false), guard.ErrStale)
}

func TestWithoutAFenceThereIsNothingToGuard(t *testing.T) {
	on := &shard{}
	g, r := prepared(t, dialect.SQLite(), expired, on, read)
	require.NoError(t, on.send(t.Context(), g, r, -1))
	require.Equal(t, []string{"send"}, on.steps)
}
