package txn

import (
	"context"
	"database/sql/driver"
	"slices"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/pool"
	"github.com/shardgene/shardgene/shard/internal/route"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
	"github.com/shardgene/shardgene/shard/internal/table"
)

// This is what look-up indexes need of a transaction.

// Undoable sets a savepoint in each of the route's databases. end rolls back to them, or else keeps what was done since.
func (t *Tx) Undoable(ctx context.Context, r *route.Route) (end func(undo bool) error, err error) {
	const savepoint = "SAVEPOINT shardgene_statement"
	var marked []*pool.Database
	send := func(db *pool.Database, statement string) error {
		return t.Ask(db, func(conn dialect.Conn) error {
			_, err := conn.ExecContext(ctx, statement)
			return err
		})
	}
	for _, l := range route.InShardOrder(r.Legs) {
		if _, err := t.Join(ctx, l.Shard.Target()); err != nil {
			return nil, err
		}
		if db := t.joined(l.Shard.DB).DB; !slices.Contains(marked, db) {
			if err := send(db, savepoint); err != nil {
				return nil, err
			}
			marked = append(marked, db)
		}
	}
	return func(undo bool) (err error) {
		for i := 0; i < len(marked) && err == nil; i++ {
			if undo {
				err = send(marked[i], "ROLLBACK TO "+savepoint)
			}
			// A server lets the next one replace it, which saves a round trip.
			if err == nil && !t.view.Dialect.Networked {
				err = send(marked[i], "RELEASE "+savepoint)
			}
		}
		return err
	}, nil
}

// HoldsLocks tells that the transaction has written or locked rows in the database.
func (t *Tx) HoldsLocks(db *pool.Database) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	p := t.ledger.serving(db)
	return p != nil && (p.holdsLocks || p.hasEntries || t.serializable())
}

// NoteEntries has a database that the transaction has joined commit before all others.
func (t *Tx) NoteEntries(db *pool.Database) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.ledger.serving(db).hasEntries = true
}

// NoteToken records that entries with the token stand for rows of this transaction.
func (t *Tx) NoteToken(token int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.ledger.tokens = append(t.ledger.tokens, token)
}

// HasToken tells that NoteToken was called for it.
func (t *Tx) HasToken(token int64) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Contains(t.ledger.tokens, token)
}

// Patient tells that the statement or the transaction waits for locks as long as a server does.
func (t *Tx) Patient(ctx context.Context) bool {
	return route.HintsOf(ctx).Patient || route.HintsOf(t.ctx).Patient
}

// ValueLock is a lock or a write that has found its rows by values of a look-up column. It has reached only the Genes.
type ValueLock struct {
	Column *table.Column
	Values []driver.Value
	Genes  sqlplan.Genes
}

// NoteValueLock keeps one until the transaction ends.
func (t *Tx) NoteValueLock(lock *ValueLock) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.ledger.valueLocks = append(t.ledger.valueLocks, lock)
}

// ValueLocks returns those by a column.
func (t *Tx) ValueLocks(column *table.Column) []*ValueLock {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(t.ledger.valueLocks), func(lock *ValueLock) bool { return lock.Column != column })
}
