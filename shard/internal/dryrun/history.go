package dryrun

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"gorm.io/gorm"

	"github.com/shardgene/shardgene/shard/internal/callsite"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/pool"
	"github.com/shardgene/shardgene/shard/internal/route"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
	"github.com/shardgene/shardgene/shard/internal/topology"
	"github.com/shardgene/shardgene/shard/internal/txn"
)

const watchedTransactions = 4096

// history is what a transaction has done so far. Its ledger applies the same rules as in a Cluster.
type history struct {
	mu         sync.Mutex
	ledger     txn.Ledger
	firstWrite callsite.Site
	// guessed is the gene's shard that someShard is assumed to be.
	guessed *topology.Shard
	refused bool
}

func (r *Reporter) historyOf(tx gorm.ConnPool) *history {
	h, ok := r.transactions.Get(tx)
	if !ok {
		h = &history{ledger: txn.Ledger{Atomic: r.cfg.AtomicCommit}}
		if earlier, raced, _ := r.transactions.PeekOrAdd(tx, h); raced {
			return earlier
		}
	}
	return h
}

// add records a statement, and returns the refusal that a Cluster would give. A refusal would end the
// transaction, so later statements are checked each on its own.
func (h *history) add(ctx context.Context, r *route.Route) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch {
	case h.refused:
		return txn.AdmitAlone(ctx, r, true, h.ledger.Atomic)
	case r.Plan.Kind >= sqlplan.Savepoint:
		h.ledger.ApplySavepoint(r.Plan)
		return nil
	}
	r = h.guessShard(r)
	nonAtomic, wroteBefore := route.HintsOf(ctx).NonAtomic, h.ledger.LastWrite().DB != nil
	r, err := h.ledger.Admit(r, nonAtomic)
	if err != nil {
		h.refused = true
		refusal, ok := errors.AsType[*fault.RefusalError](err)
		if ok && wroteBefore && errors.Is(err, fault.ErrCrossShardWrite) {
			refusal.Cause += fmt.Sprintf(", the first at %s:%d", h.firstWrite.File, h.firstWrite.Line)
		}
		return err
	}
	if r.Writes() && !wroteBefore {
		h.firstWrite = callsite.OfStatement()
	}
	h.ledger.Enter(r)
	return h.ledger.Record(r, txn.Unseen(), nonAtomic)
}

// guessShard avoids false findings: it assumes that a row which was not found is on the same shard as the gene
// that the transaction writes before or after it.
func (h *history) guessShard(r *route.Route) *route.Route {
	if len(r.Legs) == 0 {
		return r
	}
	to, written := route.Destination{Kind: r.Kind, Base: r.Base}, h.ledger.LastWrite()
	first := r.Legs[0].Shard
	switch {
	case r.Kind == route.Empty && r.Writes():
		to = route.Destination{Kind: route.Single, Base: r.Base}
		if written.DB != nil && written.Name != pool.HomeName {
			first = &topology.Shard{Name: written.Name, DB: written.DB}
		}
	case written.Name == someShard && r.Writes():
		h.guessed = &topology.Shard{Name: first.Name, DB: written.DB}
	}
	for i, l := range r.Legs {
		shard := l.Shard
		if i == 0 {
			shard = first
		}
		if h.guessed != nil && shard.Name == h.guessed.Name {
			shard = h.guessed
		}
		to.Legs = append(to.Legs, route.Leg{Shard: shard})
	}
	return r.To(to)
}
