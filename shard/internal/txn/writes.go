package txn

import (
	"context"
	"slices"

	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/route"
)

// Writes holds a transaction's unguarded writes, which are unchecked until its commit. It must not be copied
// once it is used.
type Writes struct {
	unchecked []route.Leg
	// first is inline storage for the usual transaction on one shard.
	first [1]route.Leg
}

// Note adds the unguarded legs of a write or a locking read that was sent.
func (w *Writes) Note(r *route.Route) {
	if r.Kind == route.Empty {
		return
	}
	if w.unchecked == nil {
		w.unchecked = w.first[:0]
	}
	for i := range r.Legs {
		l := &r.Legs[i]
		if l.Guarded {
			continue
		}
		if at := slices.IndexFunc(w.unchecked, func(other route.Leg) bool { return other.Shard == l.Shard }); at >= 0 {
			w.unchecked[at].Genes.Unite(l.Genes)
		} else {
			w.unchecked = append(w.unchecked, route.Leg{Shard: l.Shard, Ownership: l.Ownership, Genes: l.Genes})
		}
	}
}

// Check fails with fault.ErrMoved if a written gene has since left its shard. owns asks a leg's shard whether
// it owns the genes, and locks them there.
func (w *Writes) Check(owns func(*route.Leg) (bool, error)) error {
	for i := range w.unchecked {
		l := &w.unchecked[i]
		if l.StillValid() {
			continue
		}
		switch still, err := owns(l); {
		case err != nil:
			return fault.OnShard(l.Shard.Name, err)
		case !still:
			return fault.Moved("a gene left shard %q while the transaction was open", l.Shard.Name)
		}
	}
	return nil
}

func (t *Tx) checkWritesLocked(ctx context.Context) error {
	return t.uncheckedWrites.Check(func(l *route.Leg) (bool, error) {
		return l.Shard.Owns(ctx, t.ledger.serving(l.Shard.DB).forOwnQuery(), l.Genes, true)
	})
}
