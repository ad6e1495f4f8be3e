package txn

import (
	"context"
	"fmt"
	"time"

	"github.com/shardgene/shardgene/shard/internal/fault"
)

// Drivers take no context for a commit, a rollback or closing rows, so those would wait forever on a hung
// server. If the context has a deadline, each runs in its own goroutine, which is abandoned at the deadline.

func (t *Tx) hasDeadline() bool {
	_, ok := t.ctx.Deadline()
	return ok
}

// start begins a step. wait returns when it has ended, or at the deadline.
func (t *Tx) start(step func() error) (wait func() (ended bool, err error)) {
	outcome := make(chan error, 1)
	go func() { outcome <- step() }()
	return func() (bool, error) {
		deadline, _ := t.ctx.Deadline()
		select {
		case err := <-outcome:
			return true, err
		case <-time.After(time.Until(deadline)):
			return false, nil
		}
	}
}

func (t *Tx) withinDeadline(step func() error) (ended bool, err error) {
	if !t.hasDeadline() {
		return true, step()
	}
	return t.start(step)()
}

func (t *Tx) commit(p *participant) error {
	if !t.hasDeadline() {
		return p.tx.Commit()
	}
	if ended, err := t.start(p.tx.Commit)(); ended {
		return err
	}
	return fault.Unavailable(p.Name, fmt.Errorf("its COMMIT was not answered: %w", context.DeadlineExceeded))
}

// closeRows closes the participant's open rows, whose Err then has any error. A timeout ends the transaction.
func (t *Tx) closeRows(p *participant) {
	if ended, _ := t.withinDeadline(p.rows.Close); !ended {
		p.rows, t.ended = nil, context.DeadlineExceeded // Err would wait for that Close
	}
}
