package txn

import (
	"context"
	"database/sql"
	"errors"
	"slices"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/pool"
	"github.com/shardgene/shardgene/shard/internal/route"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
	"github.com/shardgene/shardgene/shard/internal/topology"
)

// On one database, whoever gets a lock sees all that its last holder has written. Here that holder's part in another
// database may not have committed yet. So a read that takes no locks itself first waits for such parts.

// BeforeSending readies the route's databases for an admitted statement.
func (t *Tx) BeforeSending(ctx context.Context, r *route.Route) error {
	plain := r.Plan.ReadsSnapshot() && !t.serializable() && !r.Probe
	if plain {
		if err := t.enterMoment(ctx, r); err != nil {
			t.Doom(err)
			return err
		}
	}
	if plain && len(r.Legs) > 1 {
		if err := t.JoinAll(ctx, slices.Collect(r.Targets())); err != nil {
			return err
		}
	}
	for to := range r.Targets() {
		// Below REPEATABLE READ, a write also reads without waiting for the rows' writers.
		loose := t.coordinator != nil && r.Plan.Kind == sqlplan.Write && !r.Plan.OnlyValues && !t.Repeatable(to.DB)
		settles := (plain || loose || (r.Plan.SkipsLocks && !r.Settled)) && t.unsettled(to.DB)
		if !plain && !settles {
			continue
		}
		_, err := t.Join(ctx, to)
		if err == nil && settles {
			err = t.Ask(to.DB, func(conn dialect.Conn) error { return t.Settle(ctx, to.DB, conn) })
		}
		if err != nil && (len(r.Legs) > 1 || settles) {
			err = fault.OnShard(to.Name, err)
		}
		if err != nil {
			return err
		}
		t.noteRead(to.DB, plain)
	}
	return nil
}

// Read is Ask for queries that read a table without locks, and so fix the database's snapshot.
func (t *Tx) Read(db *pool.Database, queries func(dialect.Conn) error) error {
	t.mu.Lock()
	t.ledger.serving(db).taken = true
	t.mu.Unlock()
	return t.Ask(db, queries)
}

// Inquire runs queries that need nothing of the transaction. It runs them beside it if it can: a snapshot that was fixed
// now would lack what the holders of its later locks are writing.
func (t *Tx) Inquire(ctx context.Context, to pool.Target, queries func(context.Context, dialect.Conn) error) error {
	if t.view.Dialect.RowLocks && !t.ChangedSettings() {
		if err := t.view.Beside(ctx, to, nil, queries); !errors.Is(err, topology.ErrNoSpare) {
			return err
		}
	}
	if _, err := t.Join(ctx, to); err != nil {
		return err
	}
	return t.Read(to.DB, func(conn dialect.Conn) error { return queries(ctx, conn) })
}

func (t *Tx) noteRead(db *pool.Database, plain bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	p := t.ledger.serving(db)
	p.taken, p.read = p.taken || plain, p.read || plain
}

// Repeatable reports whether the transaction is known to read one snapshot of the database.
func (t *Tx) Repeatable(db *pool.Database) bool {
	if t.isolation() == sql.LevelDefault {
		return t.coordinator != nil && t.coordinator.Site(db).Repeatable() && !t.view.SetsIsolation()
	}
	return t.isolation() >= sql.LevelRepeatableRead
}

func (t *Tx) unsettled(db *pool.Database) bool {
	unsettled, _, _ := t.locksSinceSettling(db)
	return unsettled
}

// locksSinceSettling reports whether the transaction has taken locks in other databases since it last settled this one,
// and whether only at home. now is the value for settledAt.
func (t *Tx) locksSinceSettling(db *pool.Database) (some, onlyHome bool, now int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	own, since := t.ledger.serving(db), 0
	if own != nil {
		since = own.settledAt
	}
	onlyHome = true
	for _, p := range t.ledger.participants {
		if p != own && p.lockedAt > since {
			some, onlyHome = true, onlyHome && p.DB.SameAs(t.view.Home)
		}
	}
	return some && t.coordinator.On(), onlyHome, t.locks
}

// Settle waits until the database shows all that the earlier holders of the transaction's locks have written. conn may
// be any connection to it. It accepts a nil transaction.
func (t *Tx) Settle(ctx context.Context, db *pool.Database, conn dialect.Conn) error {
	if t == nil {
		return nil
	}
	unsettled, onlyHome, now := t.locksSinceSettling(db)
	if !unsettled {
		return nil
	}
	if err := t.coordinator.Settle(ctx, db, conn, onlyHome); err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if p := t.ledger.serving(db); p != nil {
		p.settledAt = now
	}
	return nil
}
