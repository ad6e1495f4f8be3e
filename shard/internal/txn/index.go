package txn

import (
	"context"
	"database/sql/driver"
	"slices"

	"github.com/shardgene/shardgene/shard/internal/pool"
	"github.com/shardgene/shardgene/shard/internal/route"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
	"github.com/shardgene/shardgene/shard/internal/table"
)

// This file has what look-up indexes need from a transaction.

const statementSavepoint = "SAVEPOINT shardgene_statement"

// Undoable sets a savepoint in each of the route's databases. end(true) rolls back to them, and end(false)
// keeps the changes.
func (t *Tx) Undoable(ctx context.Context, r *route.Route) (end func(undo bool) error, err error) {
	var marked []*pool.Database
	for _, l := range route.InShardOrder(r.Legs) {
		if _, err := t.Join(ctx, l.Shard.Target()); err != nil {
			return nil, err
		}
		if db := t.joined(l.Shard.DB).DB; !slices.Contains(marked, db) {
			if err := t.Exec(ctx, db, statementSavepoint); err != nil {
				return nil, err
			}
			marked, t.joined(db).undoable = append(marked, db), true
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	writes, hadTokens := len(t.ledger.writes), t.ledger.tokens != nil
	return func(undo bool) (err error) {
		if undo {
			t.mu.Lock()
			t.ledger.rollBackTo(savepoint{writes: min(writes, len(t.ledger.writes)), stored: t.ledger.stored, hadTokens: hadTokens})
			t.mu.Unlock()
		}
		for i := 0; i < len(marked) && err == nil; i++ {
			if undo {
				err = t.Exec(ctx, marked[i], "ROLLBACK TO "+statementSavepoint)
			}
			// On MySQL the next SAVEPOINT replaces this one, so skipping RELEASE saves a round trip.
			if err == nil && !t.view.Dialect.Networked {
				err = t.Exec(ctx, marked[i], "RELEASE "+statementSavepoint)
			}
		}
		return err
	}, nil
}

// HoldsLocks reports whether the transaction has written or locked rows in the database.
func (t *Tx) HoldsLocks(db *pool.Database) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	p := t.ledger.serving(db)
	return p != nil && (p.holdsLocks || p.hasEntries || t.serializable())
}

// NoteEntries records that look-up entries were written in a joined database, which must then commit before
// all others.
func (t *Tx) NoteEntries(db *pool.Database) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.ledger.serving(db).hasEntries = true
}

// NoteToken records that the look-up entries with this token belong to rows of this transaction.
func (t *Tx) NoteToken(token int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.ledger.tokens = append(t.ledger.tokens, token)
}

// HasToken reports whether NoteToken was called for it.
func (t *Tx) HasToken(token int64) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Contains(t.ledger.tokens, token)
}

// Patient reports whether the statement or the transaction has the Patient hint.
func (t *Tx) Patient(ctx context.Context) bool {
	return route.HintsOf(ctx).Patient || route.HintsOf(t.ctx).Patient
}

// ValueLock is a locking read or a write that found its rows by values of a look-up column. Its locks cover
// only Genes.
type ValueLock struct {
	Column *table.Column
	Values []driver.Value
	Genes  sqlplan.Genes
}

// NoteValueLock remembers the lock until the transaction ends.
func (t *Tx) NoteValueLock(lock *ValueLock) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.ledger.valueLocks = append(t.ledger.valueLocks, lock)
}

// ValueLocks returns the transaction's ValueLocks on a column.
func (t *Tx) ValueLocks(column *table.Column) []*ValueLock {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(t.ledger.valueLocks), func(lock *ValueLock) bool { return lock.Column != column })
}
