// Package guard keeps statements right while genes move between shards.
//
// A route goes by an Ownership, a reading of a shard's catalog that may be some seconds old. Before a
// mover copies a gene, it marks the gene in both shards' catalogs and waits until every older reading
// has expired. Triggers on both shards, the fence, then refuse to change a row of a gene that the
// shard does not own. So each leg of a route is right in one of two ways:
//
//  1. Unguarded, which costs nothing: its Ownership shows no mark on any of the leg's genes,
//     and has still not expired after the read, or before the commit.
//  2. Guarded, which costs a query: it asks the shard whether it owns the genes: after a read,
//     or under a lock before a write.
//
// Either way, where the shard may hold copies of another shard's rows, the leg is restricted: its SQL selects only its own genes.
//
// If neither holds, the statement has had no effect. The guard then returns [ErrStale], and the
// caller routes it again. Every statement on a shard is sent through [Guard.Run] or [Guard.Search].
package guard

import (
	"context"
	"errors"
	"slices"

	"github.com/shardgene/shardgene/shard/internal/catalog"
	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/placement"
	"github.com/shardgene/shardgene/shard/internal/route"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
	"github.com/shardgene/shardgene/shard/internal/table"
)

// ErrStale tells that a statement went by an outdated Ownership, and had no effect.
var ErrStale = errors.New("shard: outdated route")

// MetFence tells that a trigger has refused a row. The database has undone that statement, but only on its own shard.
func MetFence(err error) bool {
	return dialect.Signalled(err, catalog.FenceMessage)
}

// Outdated tells that a statement went to a shard that one of its genes has left.
func Outdated(r *route.Route, err error) bool {
	return err != nil && len(r.Legs) > 0 && (errors.Is(err, ErrStale) || MetFence(err))
}

// Connections are those that a statement is sent on.
type Connections interface {
	// Owns asks the leg's shard whether it owns the leg's genes. With lock, they stay there until the transaction ends.
	Owns(ctx context.Context, l *route.Leg, lock bool) (bool, error)
	// Predates tells that the connection's snapshot may be older than the leg's Ownership.
	Predates(l *route.Leg) bool
	InTransaction() bool
}

// Guard guards the statements on one set of tables.
type Guard struct{ Schema *placement.Schema }

// idle tells that there is nothing to guard: without a fence no gene moves, and an Empty route rests on no Ownership.
func (g Guard) idle(r *route.Route) bool {
	return !g.Schema.Dialect.Fence || len(r.Legs) == 0 || r.Kind == route.Empty
}

// Prepare decides which legs are guarded, and restricts their SQL to their own genes. With all, every leg is.
func (g Guard) Prepare(r *route.Route, on Connections, all bool) error {
	if r.Kind == route.Empty && r.Unkeyed() {
		return g.restrict(r, &r.Legs[0])
	}
	if g.idle(r) {
		return nil
	}
	for i := range r.Legs {
		l := &r.Legs[i]
		own, foreign := marksOf(r, l)
		l.Guarded = l.Guarded || all || own || on.Predates(l)
		// An INSERT brings only its own rows, and the conditions of a Single route select no others.
		if (l.Guarded || l.Narrow || foreign) && r.Plan.Insert == nil && (r.Kind != route.Single || r.Unkeyed()) {
			if err := g.restrict(r, l); err != nil {
				return err
			}
		}
	}
	return nil
}

// marksOf tells whether one of the leg's own genes is in a move, and whether its shard holds rows of another shard's gene that the statement selects.
func marksOf(r *route.Route, l *route.Leg) (own, foreign bool) {
	for _, gene := range l.Ownership.Marked {
		if l.Genes.Has(gene) {
			own = true
		} else if !foreign {
			foreign = r.Unkeyed() || slices.ContainsFunc(r.Legs, func(other route.Leg) bool { return other.Genes.Has(gene) })
		}
	}
	return own, foreign
}

func (g Guard) restrict(r *route.Route, l *route.Leg) error {
	sql, ok := r.Plan.Restrict(func(t *table.Table, alias string) string {
		gene := g.Schema.GeneSQL(t, dialect.Quote(alias)+".")
		return catalog.OneOf(gene, slices.Collect(l.Genes.All()))
	})
	l.Restricted = g.Schema.Plans().Plan(sql)
	if !ok || l.Restricted.Problem != "" || (l.Restricted.Merge == nil) != (r.Plan.Merge == nil) {
		if o := l.Shard.Ownership(); r.Kind == route.Empty && !r.Writes() && o != nil && len(o.Marked) == 0 {
			l.Restricted = nil // the shard has no row but its own
			return nil
		}
		return fault.Refuse(fault.ErrUnsupported, r.Table(), "the shard holds rows of a gene that is moving, and this statement cannot be kept from them",
			"tie its outer joins by gene columns, or run it after the move is pruned")
	}
	return nil
}

// Run sends a prepared route's statement, with the checks that it needs before and after. send returns how many rows
// it has changed, or -1 if it returned rows. Those may be open, if on can ask without their connection.
//
// A write that is guarded, or has several legs, must be in a transaction, and its Writes checked before the commit.
func (g Guard) Run(ctx context.Context, r *route.Route, on Connections, send func() (changed int64, err error)) error {
	if g.idle(r) {
		_, err := send()
		return err
	}
	locked := r.Writes() && on.InTransaction()
	for i := range r.Legs {
		if l := &r.Legs[i]; locked && l.Guarded {
			if err := confirm(ctx, on, l, true); err != nil {
				return err
			}
		}
	}
	changed, err := send()
	switch {
	case err != nil:
		return err
	case r.Plan.Kind != sqlplan.Write:
		return afterRead(ctx, r, on, locked)
	case len(r.Legs) == 1 && changed >= 0:
		return afterWrite(ctx, r, on, changed)
	}
	return nil
}

func afterRead(ctx context.Context, r *route.Route, on Connections, locked bool) error {
	for i := range r.Legs {
		switch l := &r.Legs[i]; {
		case !l.Guarded && !stillValid(l):
			return ErrStale
		case l.Guarded && !locked:
			if err := confirm(ctx, on, l, false); err != nil {
				return err
			}
		}
	}
	return nil
}

// afterWrite checks a write to one shard. The fence fires for each row that is there,
// so it says nothing of the rows that only the gene's new shard has.
func afterWrite(ctx context.Context, r *route.Route, on Connections, changed int64) error {
	l := &r.Legs[0]
	switch {
	case changed > 0 && on.InTransaction():
		return nil // the commit checks
	case l.Guarded || stillValid(l):
		return nil
	case changed == 0:
		return ErrStale
	case r.Plan.Insert != nil || len(slices.Collect(l.Genes.All())) == 1:
		return nil // the fence let it through
	}
	err := confirm(ctx, on, l, false)
	if errors.Is(err, ErrStale) {
		return fault.Mismatch(l.Shard.Name,
			"a gene moved while a write outside any transaction was under way, so it changed %d rows and may have missed others; check before you repeat it", changed)
	}
	return err
}

// Search is Run for one leg of a look-up. A row that is found tells its key, whichever shard's copy it is,
// so the SQL is not restricted. But finding none means something only if the shard owns its genes.
func (g Guard) Search(ctx context.Context, l *route.Leg, on Connections, lock bool, send func() error) error {
	if err := send(); err != nil || !g.Schema.Dialect.Fence {
		return err
	}
	if l.Guarded || len(l.Ownership.Marked) > 0 || on.Predates(l) || !stillValid(l) {
		return confirm(ctx, on, l, lock)
	}
	return nil
}

// stillValid tells that the leg's Ownership, or a later one that says the same, has not expired.
func stillValid(l *route.Leg) bool {
	if l.Ownership.Fresh() {
		return true
	}
	latest := l.Shard.Ownership()
	return latest.Fresh() && latest.Version == l.Ownership.Version
}

func confirm(ctx context.Context, on Connections, l *route.Leg, lock bool) error {
	owns, err := on.Owns(ctx, l, lock)
	if err == nil && !owns {
		return ErrStale
	}
	return fault.OnShard(l.Shard.Name, err)
}
