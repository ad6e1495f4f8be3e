package txn

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fault"
)

// checkOpenLocked checks, after a failed statement, whether a server has ended the transaction. That server
// would autocommit each further statement.
func (t *Tx) checkOpenLocked(ctx context.Context) error {
	for _, p := range t.ledger.participants {
		p.replaceRows(p.rows)
		if p.failure == nil || t.ended != nil {
			continue
		}
		if err := ctx.Err(); err != nil {
			return err // the next statement will check
		}
		if d := t.view.Dialect; d.EndsTransaction(p.failure) || errors.Is(p.failure, fault.ErrUnavailable) ||
			(!p.committedEarly && !d.InTransaction(ctx, p.forOwnQuery())) {
			t.ended = cmp.Or(t.ctx.Err(), rolledBack(p, p.failure))
		}
		p.failure, p.rows = nil, nil
	}
	return t.ended
}

func rolledBack(p *participant, cause error) error {
	return fmt.Errorf("%w: %w; nothing of it is committed, so retry it from its start", fault.ErrRolledBack, fault.OnShard(p.Name, cause))
}

// Commit commits every database that the transaction has used, since even a SELECT can write through a routine.
func (t *Tx) Commit() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.done {
		return sql.ErrTxDone
	}
	t.done = true
	defer t.rollBackLocked() //nolint:errcheck // the outcome is decided by then
	for _, p := range t.ledger.participants {
		if p.rows != nil {
			t.closeRows(p)
		}
		p.restartClock(true) // another goroutine's statement may be under way
		if p.unseen.Load() {
			p.note(errors.New("a statement that was prepared by hand has failed"))
		}
	}
	if err := cmp.Or(t.checkOpenLocked(t.ctx), t.doomed, t.ctx.Err()); err != nil {
		return err
	}
	if err := t.checkWritesLocked(t.ctx); err != nil {
		return err
	}
	// A COMMIT that is sent to a hung server has no known outcome.
	for _, p := range t.ledger.participants {
		if hang := context.Cause(p.DB.Awake()); hang != nil && !p.unused {
			return rolledBack(p, hang)
		}
	}
	if t.ledger.Atomic && len(t.ledger.participants) > 1 {
		return t.commitAtomically()
	}
	return t.commitInOrder(t.commitOrder())
}

func (t *Tx) commitInOrder(order []*participant) error {
	for i, p := range order {
		if err := t.commit(p); err != nil {
			return t.commitError(order, i, err)
		}
		p.committed = true
	}
	return nil
}

// commitOrder puts the databases that were only read first: if one of those has lost its connection, no write
// is committed yet. Writers follow in the order of their first write.
func (t *Tx) commitOrder() []*participant {
	if len(t.ledger.participants) < 2 {
		return t.ledger.participants
	}
	rank := func(p *participant) int {
		first := slices.IndexFunc(t.ledger.writes, func(w write) bool { return w.on == p })
		if p.hasEntries || (first < 0 && !p.called) {
			return -2
		}
		return first
	}
	return slices.SortedStableFunc(slices.Values(t.ledger.used()), func(a, b *participant) int { return rank(a) - rank(b) })
}

// commitError returns the error for a failed commit of order[at]. It says which shards have committed, if any.
func (t *Tx) commitError(order []*participant, at int, err error) error {
	changed := func(participants ...*participant) (shards []string) {
		for _, p := range participants {
			written := t.ledger.written(p)
			if written == nil && p.called {
				written = []string{p.Name}
			}
			shards = append(shards, written...)
		}
		return shards
	}
	p := order[at]
	partial := &fault.PartialCommitError{
		Committed: changed(order[:at]...), Failed: changed(p), RolledBack: changed(order[at+1:]...), Err: fault.OnShard(p.Name, err),
	}
	switch wrote := t.ledger.written(p) != nil; {
	case partial.Committed != nil || (wrote && partial.RolledBack != nil):
		return partial
	case !wrote && len(order) > 1:
		return rolledBack(p, err)
	case dialect.Unreachable(err):
		return partial.Err
	}
	return err
}

// Rollback rolls back every participant.
func (t *Tx) Rollback() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.done {
		return sql.ErrTxDone
	}
	t.done = true
	return t.rollBackLocked()
}

// rollBackLocked rolls back the participants that have not committed. It returns no error for one that is
// already gone, since GORM would report that instead of the error that caused the rollback.
func (t *Tx) rollBackLocked() error {
	var errs []error
	var waits []func() (bool, error)
	for _, p := range t.ledger.participants {
		switch {
		case p.committed:
			p.release()
		case t.mayGiveUp(p.DB) || (len(t.ledger.participants) > 1 && t.view.Dialect.Networked):
			// Roll back concurrently, so that a hung server does not delay releasing the others' locks.
			waits = append(waits, t.start(p.DB, p.rollBack))
		default:
			errs = append(errs, p.rollBack())
		}
	}
	for _, wait := range waits {
		if ended, err := wait(); ended {
			errs = append(errs, err)
		}
	}
	for _, p := range t.ledger.participants {
		p.rows = nil // their context may hold the transaction, and lives as long as they do
	}
	return errors.Join(errs...)
}

func (p *participant) rollBack() error {
	defer p.release()
	p.restartClock(true)
	if err := p.tx.Rollback(); !errors.Is(err, sql.ErrTxDone) && !dialect.Unreachable(err) {
		return err
	}
	return nil
}
