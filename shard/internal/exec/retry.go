package exec

import (
	"context"
	"errors"
	"time"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/route"
	"github.com/shardgene/shardgene/shard/internal/topology"
	"github.com/shardgene/shardgene/shard/internal/txn"
)

// view returns the topology for a caller. tx may be nil.
func (e *Executor) view(tx *txn.Tx) *topology.View {
	if tx != nil {
		return tx.Owners()
	}
	return &topology.View{Topology: e.Topology}
}

// refresh reads the catalogs of the route's shards again. One that does not answer is left to the next attempt, which may not need it.
func (e *Executor) refresh(ctx context.Context, tx *txn.Tx, r *route.Route) {
	view, since := e.view(tx), time.Now()
	for i := range r.Legs {
		_, _ = view.Reread(ctx, r.Legs[i].Shard, since)
	}
}

// leftDeadShard tells that a statement has failed on a shard whose genes were handed over before it died, and has had no effect.
func (e *Executor) leftDeadShard(ctx context.Context, s *Session, r *route.Route, err error) bool {
	dead := dialect.Unreachable(err) || errors.Is(err, fault.ErrUnavailable)
	if !dead || !r.Guarded() {
		return false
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
		if harmless && (!isNamed || named.Shard == l.Shard.Name) && e.view(s.Tx).HandedOver(ctx, l.Ownership, l.Genes) {
			if s.Tx != nil {
				s.Tx.DoWithout(l.Shard.DB)
			}
			return true
		}
	}
	return false
}
