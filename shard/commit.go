package shard

import (
	"cmp"
	"database/sql"
	"errors"
	"slices"
)

func (t *transaction) Commit() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.done {
		return sql.ErrTxDone
	}
	t.done = true
	// Whatever is not committed below, readers included, is rolled back.
	defer t.rollBackLocked() //nolint:errcheck // the outcome is decided by then
	if err := cmp.Or(t.doomed, t.ctx.Err()); err != nil {
		return err
	}
	if err := t.checkReliedLocked(); err != nil {
		return err
	}
	// A lone database commits even if it was only read, since a SELECT can call a routine that writes.
	order, shards := t.participants, [][]string(nil)
	if len(order) > 1 {
		order, shards = t.writersLocked()
	}
	for i, p := range order {
		err := p.tx.Commit()
		switch {
		case err == nil:
			p.committed = true
		case len(order) > 1:
			return &PartialCommitError{
				Committed: slices.Concat(shards[:i]...), Failed: shards[i], RolledBack: slices.Concat(shards[i+1:]...),
				Err: onShard(p.name, err),
			}
		case connectionLost(err) && p.db != t.cluster.home:
			return onShard(p.name, err)
		default:
			return err
		}
	}
	return nil
}

// writersLocked returns the databases that were written, each with the shards written in it.
func (t *transaction) writersLocked() (order []*participant, shards [][]string) {
	for _, w := range t.writers {
		p := t.joinedLocked(w.db)
		if p == nil {
			continue
		}
		i := slices.Index(order, p)
		if i < 0 {
			i, order, shards = len(order), append(order, p), append(shards, nil)
		}
		shards[i] = append(shards[i], w.name)
	}
	return order, shards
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
			if err := p.tx.Rollback(); err != nil && !errors.Is(err, sql.ErrTxDone) && !connectionLost(err) {
				errs = append(errs, err)
			}
		}
		p.release()
	}
	return errors.Join(errs...)
}
