package txn

import (
	"cmp"
	"context"
	"crypto/rand"
	"slices"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/pool"
	"github.com/shardgene/shardgene/shard/internal/route"
	"github.com/shardgene/shardgene/shard/internal/xa"
)

// Writes that lock their databases in one order cannot deadlock. A write to all at once keeps that promise if it can give
// up the later databases while it waits in an earlier one. It can in those where the transaction has done nothing else.

// Together is how a write may go to its databases at once.
type Together int

// The ways.
const (
	Never Together = iota
	// Yielding needs a Yield of the later databases whenever it waits.
	Yielding
	// Freely is for a write that cannot make the order of the transaction's locks any worse.
	Freely
)

// WriteTogether readies the databases, which are joined and in the order of their locks, for a write to all at once. Unless
// it returns Never, end must follow. locked is true if the write's rows are locked already.
func (t *Tx) WriteTogether(r *route.Route, dbs []*pool.Database, locked bool) (how Together, end func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	all := make([]*participant, len(dbs))
	for i, db := range dbs {
		all[i] = t.ledger.serving(db)
	}
	switch {
	case !r.Guarded() && t.ledger.pinned == nil && !slices.ContainsFunc(all[1:], (*participant).hasWorked):
		how = Yielding
	case locked || (r.Plan.OnlyValues && !slices.ContainsFunc(all, func(p *participant) bool { return !p.modified })):
		how = Freely
	default:
		return Never, nil
	}
	t.waiterID = cmp.Or(t.waiterID, rand.Text()[:12])
	for i, p := range all {
		if p.holdsLocks = true; how == Yielding {
			p.turn = i + 1
		}
	}
	return how, func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		for _, p := range all {
			p.turn = 0
		}
	}
}

// hasWorked reports whether a rollback would lose a change, a lock or a snapshot.
func (p *participant) hasWorked() bool {
	return p.taken || p.holdsLocks || p.modified || p.called || p.hasEntries || p.committedEarly || p.unseen.Load()
}

// yieldsTo accepts nil.
func (p *participant) yieldsTo(other *participant) bool {
	return other != nil && other.turn > 0 && p.turn > other.turn
}

func (t *Tx) waiter() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.waiterID
}

// Yield undoes a Yielding write in one database, and releases its locks. The participant begins anew.
func (t *Tx) Yield(ctx context.Context, db *pool.Database) error {
	t.mu.Lock()
	p, savepoints := t.ledger.serving(db), slices.Clone(t.ledger.savepoints)
	t.mu.Unlock()
	err := t.Ask(db, func(conn dialect.Conn) (err error) {
		if branch, ok := p.tx.(*xa.Branch); ok {
			err = branch.Restart(ctx, t.opts)
		} else {
			_, err = conn.ExecContext(ctx, "ROLLBACK AND CHAIN")
		}
		for i := 0; i < len(savepoints) && err == nil; i++ {
			_, err = conn.ExecContext(ctx, savepoints[i].plan.SQL)
		}
		if p.undoable && err == nil {
			_, err = conn.ExecContext(ctx, statementSavepoint)
		}
		return err
	})
	if err != nil {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.ended = cmp.Or(t.ended, rolledBack(p, err)) // it may be in no transaction now
	}
	return err
}
