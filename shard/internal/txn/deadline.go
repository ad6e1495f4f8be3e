package txn

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/pool"
)

// Drivers take no context for a commit, a rollback or closing rows, so those would wait forever on a hung
// server. Each runs in its own goroutine, which is abandoned at the context's deadline, or when its database hangs.

// mayGiveUp accepts a nil database.
func (t *Tx) mayGiveUp(db *pool.Database) bool {
	_, hasDeadline := t.ctx.Deadline()
	return hasDeadline || db.NeedsWatching()
}

// start begins a step. wait returns when it has ended, or with the reason for giving up.
func (t *Tx) start(db *pool.Database, step func() error) (wait func() (ended bool, err error)) {
	outcome, awake := make(chan error, 1), db.Awake()
	go func() { outcome <- step() }()
	return func() (bool, error) {
		var late <-chan time.Time
		if deadline, ok := t.ctx.Deadline(); ok {
			late = time.After(time.Until(deadline))
		}
		select {
		case err := <-outcome:
			return true, err
		case <-late:
		case <-awake.Done():
		}
		return false, cmp.Or(context.Cause(awake), context.DeadlineExceeded)
	}
}

func (t *Tx) await(db *pool.Database, step func() error) (ended bool, err error) {
	if !t.mayGiveUp(db) {
		return true, step()
	}
	return t.start(db, step)()
}

func (t *Tx) commit(p *participant) error {
	ended, err := t.await(p.DB, p.tx.Commit)
	if !ended {
		return fault.Unavailable(p.Name, fmt.Errorf("its COMMIT was not answered: %w", err))
	}
	return err
}

// closeRows closes the participant's open rows, whose Err then has any error. Giving up ends the transaction.
func (t *Tx) closeRows(p *participant) {
	if ended, err := t.await(p.DB, p.rows.Close); !ended {
		p.rows, t.ended = nil, err // Err would wait for that Close
	}
}
