package shard

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/shardgene/shardgene/shard/internal/catalog"
	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// A mover marks a gene on both shards and outwaits every word from before the
// mark. So a statement is right in one of two ways:
//
//  1. Unguarded: its shard's word shows none of its genes marked, and that word
//     still holds after the read, or before the commit.
//  2. Guarded: it touches only the genes that were routed to the shard, and asks
//     the shard whether it owns them: after a read, or under a lock before a write.
//
// Otherwise it has done nothing, and is routed again.

// errStale tells that a statement went by an outdated word, and had no effect.
var errStale = errors.New("shard: outdated route")

// leg is a route's part on one shard.
type leg struct {
	slot  *slot
	word  *word
	genes sqlplan.Genes
	// narrow tells that the shard owns other genes than the caller wants.
	narrow  bool
	guarded bool
	// plan is the route's, or a copy that is limited to the leg's genes.
	plan *sqlplan.Plan
}

func (r *route) leg(s *slot) *leg {
	for i := range r.legs {
		if r.legs[i].slot == s {
			return &r.legs[i]
		}
	}
	return nil
}

// guard decides how each leg is kept right. careful guards them all.
func (c *conn) guard(r *route, careful bool) error {
	if !c.cluster.dialect.Fence {
		return nil // genes move only on MySQL
	}
	for i := range r.legs {
		l := &r.legs[i]
		l.guarded = l.guarded || careful || c.predates(l) || slices.ContainsFunc(l.word.marked, func(gene int) bool {
			return r.unkeyed || slices.ContainsFunc(r.legs, func(other leg) bool { return other.genes.Has(gene) })
		})
		if (!l.guarded && !l.narrow) || r.plan.Insert != nil || (len(r.legs) == 1 && !r.unkeyed) {
			continue
		}
		sql, ok := r.plan.Restrict(func(t *sqlplan.Table, alias string) string {
			return catalog.OneOf(c.cluster.geneSQL(t, alias), slices.Collect(l.genes.All()))
		})
		if l.plan = c.cluster.plan(sql); !ok || l.plan.Problem != "" || (l.plan.Merge == nil) != (r.plan.Merge == nil) {
			return refuse(ErrUnsupported, r.table(), "the shard holds rows of a gene that is moving, and this statement cannot be kept from them",
				"tie its outer joins by gene columns, or run it after the move is pruned")
		}
	}
	return nil
}

// predates tells that the transaction's snapshot may be older than the shard's word.
func (c *conn) predates(l *leg) bool {
	if c.tx == nil {
		return false
	}
	p := c.tx.joined(l.slot.db)
	return p != nil && l.word.since > p.began
}

func (c *Cluster) geneSQL(t *sqlplan.Table, alias string) string {
	var key string
	var numbers []string
	for _, column := range t.Carriers {
		if column.Role == sqlplan.Key {
			key = column.Name
		} else {
			numbers = append(numbers, column.Name)
		}
	}
	return catalog.GeneSQL(c.cfg.Layout, dialect.Quote(alias)+".", key, numbers)
}

func (r *route) guarded() bool {
	return slices.ContainsFunc(r.legs, func(l leg) bool { return l.guarded })
}

// holds tells that nothing has changed on the leg's shard since its word was given.
func (c *Cluster) holds(l *leg) bool {
	if !c.dialect.Fence || l.word.fresh() {
		return true
	}
	latest := l.slot.word.Load()
	return latest.fresh() && latest.version == l.word.version
}

// confirm asks the leg's shard whether it owns the leg's genes.
func (c *conn) confirm(ctx context.Context, l *leg, lock bool) error {
	if c.tx == nil {
		return c.cluster.confirmOn(ctx, l.slot.db.pool, l, lock)
	}
	p, err := c.tx.join(ctx, l.slot.target())
	if err != nil {
		return err
	}
	return c.tx.ask(p, func(on dialect.Conn) error { return c.cluster.confirmOn(ctx, on, l, lock) })
}

func (c *Cluster) confirmOn(ctx context.Context, pool dialect.Conn, l *leg, lock bool) error {
	owns, err := c.catalogOn(pool).Owns(ctx, l.slot.name, slices.Collect(l.genes.All()), lock)
	if err == nil && !owns {
		return errStale
	}
	return onShard(l.slot.name, err)
}

// beforeWrite keeps the genes of a guarded write or locking read where they are.
func (c *conn) beforeWrite(ctx context.Context, r *route) error {
	for i := range r.legs {
		if l := &r.legs[i]; l.guarded {
			if err := c.confirm(ctx, l, true); err != nil {
				return err
			}
		}
	}
	return nil
}

// afterRead needs a guarded read's rows to be closed.
func (c *conn) afterRead(ctx context.Context, r *route) error {
	for i := range r.legs {
		if l := &r.legs[i]; l.guarded {
			if err := c.confirm(ctx, l, false); err != nil {
				return err
			}
		} else if !c.cluster.holds(l) {
			return errStale
		}
	}
	return nil
}

// afterWrite checks an unguarded write to one shard. Triggers fire per row, so
// rows that only another shard has would be missed without an error.
func (c *conn) afterWrite(ctx context.Context, l *leg, plan *sqlplan.Plan, changed int64) error {
	switch {
	case c.tx != nil && changed > 0:
		return nil // the commit checks
	case l.guarded || c.cluster.holds(l):
		return nil
	case changed == 0:
		return errStale
	case plan.Insert != nil || len(slices.Collect(l.genes.All())) == 1:
		return nil // the fence let it through
	}
	err := c.confirm(ctx, l, false)
	if errors.Is(err, errStale) {
		return mismatch(l.slot, "a gene moved while a write outside any transaction was under way, so it changed %d rows and may have missed others; check before you repeat it", changed)
	}
	return err
}

func metFence(err error) bool {
	return err != nil && strings.Contains(err.Error(), catalog.FenceMessage)
}

func moved(what string) error {
	return fmt.Errorf("%w: %s; it has written nothing, so it is safe to retry", ErrMoved, what)
}

// relyLocked notes the parts of a write that went by a word alone, for the commit to check.
func (t *transaction) relyLocked(r *route) {
	for _, l := range r.legs {
		if l.guarded || !t.cluster.dialect.Fence {
			continue
		}
		if i := slices.IndexFunc(t.relied, func(other leg) bool { return other.slot == l.slot }); i >= 0 {
			t.relied[i].genes.Unite(l.genes)
		} else {
			t.relied = append(t.relied, l)
		}
	}
}

// checkReliedLocked fails if a gene has moved from under such a write.
func (t *transaction) checkReliedLocked() error {
	for i := range t.relied {
		l := &t.relied[i]
		p := t.serving(l.slot.db)
		if p == nil || t.cluster.holds(l) {
			continue
		}
		if err := t.cluster.confirmOn(t.ctx, p.aside(), l, true); errors.Is(err, errStale) {
			return moved(fmt.Sprintf("a gene left shard %q while the transaction was open", l.slot.name))
		} else if err != nil {
			return err
		}
	}
	return nil
}
