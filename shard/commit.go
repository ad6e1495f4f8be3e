package shard

import (
	"cmp"
	"database/sql"
	"errors"
	"fmt"
	"slices"

	"github.com/shardgene/shardgene/shard/internal/dialect"
)

// settleLocked learns whether a server has ended the transaction, after a statement that failed.
func (t *transaction) settleLocked() error {
	for _, p := range t.participants {
		if p.rows != nil {
			p.note(p.rows.Err()) // a lock is waited for while the rows are read
		}
		if p.failure == nil || t.ended != nil {
			continue
		}
		if kind := t.cluster.dialect; kind.EndsTransaction(p.failure) || (!p.committedEarly && !kind.InTransaction(t.ctx, p.aside())) {
			t.ended = cmp.Or(t.ctx.Err(), rolledBack(p, p.failure))
		}
		p.failure, p.rows = nil, nil
	}
	return t.ended
}

func rolledBack(p *participant, cause error) error {
	return fmt.Errorf("%w: %w; nothing of it is committed, so retry it from its start", ErrRolledBack, onShard(p.name, cause))
}

// Commit commits every database that the transaction has used, since even a SELECT can write through a routine.
func (t *transaction) Commit() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.done {
		return sql.ErrTxDone
	}
	t.done = true
	defer t.rollBackLocked() //nolint:errcheck // the outcome is decided by then
	for _, p := range t.participants {
		if p.rows != nil {
			_ = p.rows.Close() // its error shows in Err
		}
		if p.unseen {
			p.note(errors.New("a statement that was prepared by hand has failed"))
		}
	}
	if err := cmp.Or(t.settleLocked(), t.doomed, t.ctx.Err()); err != nil {
		return err
	}
	if err := t.checkReliedLocked(); err != nil {
		return err
	}
	order := t.commitOrder()
	for i, p := range order {
		if err := p.tx.Commit(); err != nil {
			return t.commitError(order, i, err)
		}
		p.committed = true
	}
	return nil
}

// commitOrder puts the databases that were only read first: if one of those has
// lost its connection, no write is committed yet. Writers go by their first write.
func (t *transaction) commitOrder() []*participant {
	if len(t.participants) < 2 {
		return t.participants
	}
	rank := func(p *participant) int {
		first := slices.IndexFunc(t.writes, func(w write) bool { return w.on == p })
		if first < 0 && !p.called {
			return -2
		}
		return first
	}
	return slices.SortedStableFunc(slices.Values(t.participants), func(a, b *participant) int { return rank(a) - rank(b) })
}

// commitError tells what the failure of order[at] has left behind.
func (t *transaction) commitError(order []*participant, at int, err error) error {
	changed := func(participants ...*participant) (shards []string) {
		for _, p := range participants {
			written := t.written(p)
			if written == nil && p.called {
				written = []string{p.name}
			}
			shards = append(shards, written...)
		}
		return shards
	}
	p := order[at]
	partial := &PartialCommitError{Committed: changed(order[:at]...), Failed: changed(p), RolledBack: changed(order[at+1:]...), Err: onShard(p.name, err)}
	switch wrote := t.written(p) != nil; {
	case partial.Committed != nil || (wrote && partial.RolledBack != nil):
		return partial
	case !wrote && len(order) > 1:
		return rolledBack(p, err)
	case dialect.Unreachable(err) && p.db != t.cluster.home:
		return partial.Err
	}
	return err
}

func (t *transaction) Rollback() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.done {
		return sql.ErrTxDone
	}
	t.done = true
	return t.rollBackLocked()
}

// rollBackLocked reports no error for a transaction that is gone anyway, since
// GORM would put it in place of the error that caused the rollback.
func (t *transaction) rollBackLocked() error {
	var errs []error
	for _, p := range t.participants {
		if !p.committed {
			if err := p.tx.Rollback(); err != nil && !errors.Is(err, sql.ErrTxDone) && !dialect.Unreachable(err) {
				errs = append(errs, err)
			}
		}
		p.release()
	}
	return errors.Join(errs...)
}
