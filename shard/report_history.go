package shard

import (
	"context"
	"fmt"
	"sync"

	"gorm.io/gorm"

	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

const (
	watchedTransactions = 4096
	// someShard stands for the gene of a row that could not be found.
	someShard = "a shard"
)

// history is what a transaction has done so far.
type history struct {
	mu sync.Mutex
	// writer is home, a gene or someShard, first written at that place.
	writer string
	at     callSite
	// session tells that it has a statement such as SET, and sharded that it has one on a sharded table.
	session, sharded bool
	reported         bool
}

func (r *Reporter) historyOf(tx gorm.ConnPool) *history {
	h, ok := r.transactions.Get(tx)
	if !ok {
		h = &history{}
		if earlier, raced, _ := r.transactions.PeekOrAdd(tx, h); raced {
			return earlier
		}
	}
	return h
}

// add returns the first refusal that the transaction would meet.
func (h *history) add(ctx context.Context, r *route) (err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.reported {
		return nil
	}
	defer func() { h.reported = err != nil }()
	h.session, h.sharded = h.session || r.plan.Kind == sqlplan.Session, h.sharded || r.plan.Table != nil
	if h.session && h.sharded {
		return sessionInTransaction(r)
	}
	if r.plan.Kind != sqlplan.Write && !r.plan.Locks {
		return nil
	}
	targets := r.public().Shards
	if r.vacuous {
		targets = []string{someShard}
	}
	for _, to := range targets {
		switch {
		case h.writer == "":
			h.writer, h.at = to, statementSite()
		case h.writer == someShard && to != Home:
			h.writer = to
		case h.writer != to && (to != someShard || h.writer == Home) && !hintsOf(ctx).nonAtomic:
			refusal := crossShardWrite(r, h.writer, to)
			refusal.Cause += fmt.Sprintf(", the first at %s:%d", h.at.file, h.at.line)
			return refusal
		}
	}
	return nil
}
