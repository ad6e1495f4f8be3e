package txn

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"slices"

	"github.com/shardgene/shardgene/shard/internal/deadlock"
	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/pool"
	"github.com/shardgene/shardgene/shard/internal/route"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

func (t *Tx) isolation() sql.IsolationLevel {
	if t.opts == nil {
		return sql.LevelDefault
	}
	return t.opts.Isolation
}

// serializable reports whether every read locks its rows.
func (t *Tx) serializable() bool { return t.isolation() == sql.LevelSerializable }

// TakesLocks reports whether the statement may lock rows in this transaction.
func (t *Tx) TakesLocks(r *route.Route) bool { return r.Writes() || r.Plan.Calls || t.serializable() }

func (t *Tx) noteLockLocked(p *participant) {
	t.locks++
	p.lockedAt = t.locks
}

// MayDeadlock reports whether a statement for one database could wait for a lock there, while the transaction holds
// something in another that others may wait for. It must then go through Send.
func (t *Tx) MayDeadlock(r *route.Route) bool {
	return t.TakesLocks(r) && t.heldOutside(r.Target().DB) != nil
}

// TagByHand returns what must precede a statement that the caller prepares itself, for the deadlock detectors to see it.
func (t *Tx) TagByHand(r *route.Route) string {
	if t.deadlocks == nil || !t.ledger.Atomic || !t.TakesLocks(r) {
		return ""
	}
	return deadlock.TagByHand(slices.DeleteFunc(slices.Clone(t.view.InUse()), r.Base.DB.SameAs))
}

// heldOutside lists the transaction's locks in other databases, and its connections of limited pools.
func (t *Tx) heldOutside(db *pool.Database) (held []deadlock.Held) {
	t.mu.Lock()
	defer t.mu.Unlock()
	own := t.ledger.serving(db)
	for _, p := range t.ledger.participants {
		if locks := p.holdsLocks || t.serializable(); p != own && !p.yieldsTo(own) && t.deadlocks != nil && (locks || p.DB.Limited()) {
			held = append(held, deadlock.Held{DB: p.DB, Locks: locks, Exec: func(statement string) { t.execIfIdle(p, statement) }})
		}
	}
	return held
}

// execIfIdle runs a statement for the deadlock detector, unless the connection is in use or has rows open.
func (t *Tx) execIfIdle(p *participant, statement string) {
	if p.unseen.Load() || !p.busy.TryLock() {
		return
	}
	defer p.busy.Unlock()
	if !t.mu.TryLock() { // a Rollback holds it until the waiting statement has ended
		return
	}
	defer t.mu.Unlock()
	if p.rows != nil {
		if _, closed := p.rows.Columns(); closed == nil {
			return
		}
	}
	_, _ = p.forOwnQuery().ExecContext(context.Background(), statement) // the detector can do without it
}

// locking wraps statements that lock rows in a database that the transaction has joined.
func (t *Tx) locking(ctx context.Context, db *pool.Database, statements func(dialect.Conn) error) func(dialect.Conn) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	p := t.ledger.serving(db)
	p.holdsLocks = true
	t.noteLockLocked(p)
	return func(conn dialect.Conn) error { return t.Watch(ctx, p.Target, conn, statements) }
}

// Watch runs statements that may wait for a lock in the target, on any connection to it. If they close a cycle with the
// transaction's locks elsewhere, they may be ended with ErrDeadlock, and the transaction with them.
func (t *Tx) Watch(ctx context.Context, in pool.Target, conn dialect.Conn, statements func(dialect.Conn) error) error {
	held := t.heldOutside(in.DB)
	if held == nil {
		return statements(conn)
	}
	killed, err := t.deadlocks.Watch(conn, deadlock.Wait{Of: t.waiter(), In: in.DB, Held: held, Patient: t.Patient(ctx)}, statements)
	if !killed {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.ended = cmp.Or(t.ended,
		fmt.Errorf("%w: %w: a statement on %q has waited for a transaction that waits for this one in another database; "+
			"nothing of it is committed, so retry it from its start", fault.ErrDeadlock, fault.ErrRolledBack, in.Name))
	return t.ended
}

// TryLocks lets a statement give up the locks that it is about to take. release does that in each database that the
// transaction had not read or locked before, where InnoDB undoes all and not just the changes. Call end afterwards.
func (t *Tx) TryLocks(ctx context.Context) (release func() error, end func(), err error) {
	mark := savepoint{plan: &sqlplan.Plan{SQL: "SAVEPOINT shardgene_locks"}}
	t.mu.Lock()
	defer t.mu.Unlock()
	kept := slices.DeleteFunc(slices.Clone(t.ledger.participants), func(p *participant) bool { return !p.holdsLocks && !p.taken })
	onOthers := func(statement string) error {
		for _, p := range t.ledger.participants {
			if slices.Contains(kept, p) || p.modified {
				continue
			}
			if _, err := p.forOwnQuery().ExecContext(ctx, statement); err != nil {
				p.note(err)
				return fault.OnShard(p.Name, err)
			}
		}
		return nil
	}
	t.ledger.savepoints = append(t.ledger.savepoints, mark) // a participant that joins later sets it too
	release = func() error {
		t.mu.Lock()
		defer t.mu.Unlock()
		return onOthers("ROLLBACK TO " + mark.plan.SQL)
	}
	end = func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.ledger.savepoints = slices.DeleteFunc(t.ledger.savepoints, func(s savepoint) bool { return s.plan == mark.plan })
	}
	return release, end, onOthers(mark.plan.SQL)
}

// HasChanged reports whether the transaction may have changed rows in the database.
func (t *Tx) HasChanged(db *pool.Database) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	p := t.ledger.serving(db)
	return p != nil && (p.modified || p.called)
}
