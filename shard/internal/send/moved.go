package send

import (
	"context"
	"errors"
	"time"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/guard"
	"github.com/shardgene/shardgene/shard/internal/route"
	"github.com/shardgene/shardgene/shard/internal/topology"
	"github.com/shardgene/shardgene/shard/internal/txn"
)

// View returns the topology as a caller sees it: through its transaction, unless tx is nil.
func (e *Sender) View(tx *txn.Tx) *topology.View {
	if tx != nil {
		return tx.Owners()
	}
	return &topology.View{Topology: e.Topology}
}

// Refresh reads the catalogs of the route's shards again. It ignores a failure, since the next attempt may not
// need that shard.
func (e *Sender) Refresh(ctx context.Context, tx *txn.Tx, r *route.Destination) {
	view, since := e.View(tx), time.Now()
	for i := range r.Legs {
		_, _ = view.Reread(ctx, r.Legs[i].Shard, since)
	}
}

// StaleIfMoved handles a statement that failed on a dead shard. If it had no effect and the shard had already
// handed its genes over, it returns guard.ErrStale, so that the statement is routed again. Otherwise it returns
// err.
func (e *Sender) StaleIfMoved(ctx context.Context, s *Session, r *route.Route, err error) error {
	dead := dialect.Unreachable(err) || errors.Is(err, fault.ErrUnavailable)
	if !dead || !r.Guarded() {
		return err
	}
	named, isNamed := errors.AsType[*fault.DatabaseError](err)
	for i := range r.Legs {
		l := &r.Legs[i]
		// Outside a transaction only a read is guarded. Inside, nothing is sent until every leg has joined.
		harmless := !r.Plan.Calls
		if s.Tx != nil {
			joined, _ := s.Tx.Uses(l.Shard.DB)
			harmless = !joined
		}
		if harmless && (!isNamed || named.Shard == l.Shard.Name || named.Shard == l.Shard.DB.Name) &&
			e.View(s.Tx).HandedOver(ctx, l.Ownership, l.Genes) {
			if s.Tx != nil {
				s.Tx.DoWithout(l.Shard.DB)
			}
			return guard.ErrStale
		}
	}
	return err
}
