package topology

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/shardgene/shardgene/shard/internal/background"
	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/pool"
)

// Held is the connections that a transaction holds.
type Held interface {
	// Databases lists those in which the transaction has a connection.
	Databases() []*pool.Database
	// Uses reports whether the transaction has a connection to the database, and whether it has written there.
	Uses(db *pool.Database) (joined, wrote bool)
	// Read runs queries on the transaction's connection to the database.
	Read(db *pool.Database, queries func(dialect.Conn) error) error
}

// View is the topology for one caller. Held is nil outside a transaction.
type View struct {
	*Topology
	Held Held
	// If began is not zero, any refresh since that time is recent enough.
	began time.Time
}

// AskingOnce returns a view for a loop over all genes. It waits only once for a database that hangs, however
// many shards are in it.
func (v View) AskingOnce() *View {
	v.began = time.Now()
	return &v
}

func (v *View) since() time.Time { return cmp.Or(v.began, time.Now()) }

func (v *View) uses(db *pool.Database) (joined, wrote bool) {
	if v.Held == nil {
		return false, false
	}
	return v.Held.Uses(db)
}

// current returns a shard's unexpired Ownership, and waits for a refresh if there is none.
func (v *View) current(ctx context.Context, s *Shard) (*Ownership, error) {
	if o := s.Ownership(); o.Fresh() && o.Registered() {
		return o, nil
	}
	return v.ask(ctx, s, func(ctx context.Context) (*Ownership, error) {
		if _, err := v.await(ctx, s, v.since()); err != nil {
			return nil, err
		}
		return s.latest()
	})
}

// Reread is Topology.Refresh for a caller who may hold connections.
func (v *View) Reread(ctx context.Context, s *Shard, since time.Time) (*Ownership, error) {
	return v.ask(ctx, s, func(ctx context.Context) (*Ownership, error) { return v.Refresh(ctx, s, since) })
}

// ask waits for a refresh, unless that could need the very connection that the caller holds.
func (v *View) ask(ctx context.Context, s *Shard, wait func(context.Context) (*Ownership, error)) (o *Ownership, err error) {
	joined, _ := v.uses(s.DB)
	switch {
	case v.Held == nil || s.DB.ReadsCatalogApart():
		return wait(ctx)
	case !joined || !s.DB.Full():
		err = v.Holding(ctx, s.Target(), func(ctx context.Context) (err error) {
			o, err = wait(ctx)
			return err
		})
		// The pool may have filled up meanwhile, with callers who wait for this transaction.
		if !joined || !errors.Is(err, fault.ErrUnavailable) {
			return o, err
		}
	}
	// The transaction's snapshot may be stale, so this Ownership is not published.
	err = v.Held.Read(s.DB, func(conn dialect.Conn) error {
		r, err := v.read(ctx, s.site, conn, true)
		if err == nil {
			o, err = r.ownership(ctx, s, false)
		}
		return err
	})
	if err != nil && ctx.Err() != nil {
		return nil, fault.OnShard(s.Name, ctx.Err())
	}
	return o, s.unanswered(err)
}

// Holding runs work that needs one of the target's connections, under WatchWait if the caller holds any.
func (v *View) Holding(ctx context.Context, to pool.Target, work func(context.Context) error) error {
	var held []*pool.Database
	if v.Held != nil {
		held = v.Held.Databases()
	}
	if len(held) == 0 {
		return work(ctx)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stop := v.WatchWait(to, held, nil, cancel)
	err := work(ctx)
	if stuck := stop(); err != nil {
		return cmp.Or(stuck, err)
	}
	return nil
}

// ErrNoSpare means that a read needs a second connection to a database, and the application's pool has none.
var ErrNoSpare = errors.New("its pool has no second connection for a transaction; raise the pool's limit")

// Beside runs reads outside the caller's transaction, on a connection that it cannot be waiting for. With opts, they get
// a transaction of their own.
func (v *View) Beside(ctx context.Context, to pool.Target, opts *sql.TxOptions, reads func(context.Context, dialect.Conn) error) error {
	db := to.DB
	_, hasOwnPool := pool.ProfileOf(ctx)
	if db.Limited() && !hasOwnPool {
		db = v.Side(db)
	}
	run := func(ctx context.Context) error {
		read := func(conn dialect.Conn) error { return reads(ctx, conn) }
		if opts != nil {
			return db.WithTx(ctx, opts, read)
		}
		return db.WithConn(ctx, read)
	}
	switch joined, _ := v.uses(to.DB); {
	case db != to.DB || !db.Limited() || hasOwnPool:
		return run(ctx)
	case joined && db.Full():
		return fault.Unavailable(to.Name, ErrNoSpare)
	}
	return v.Holding(ctx, to, run)
}

// looksPerTimeout is how often WatchWait looks at the pool's queue.
const looksPerTimeout = 5

// WatchWait detects a pool deadlock for a transaction that holds connections and needs one more, to the
// target. It calls giveUp once the target's pool has served nobody for Timeout. If that pool is full, it does so only
// if its users may be waiting for this transaction: a held pool is full too, or tied says so. stop ends the watch, and
// returns an error if giveUp was called.
func (t *Topology) WatchWait(to pool.Target, held []*pool.Database, tied func(*pool.Database) bool, giveUp func()) (stop func() error) {
	watching, stopWatching := context.WithCancel(context.Background())
	outcome := make(chan error, 1)
	go func() {
		defer close(outcome)
		// Both count looks in a row at which nobody was served. At the idle ones the pool also had room.
		served, stalled, idle := to.DB.Served(), 0, 0
		for background.Pause(watching, t.Timeout/looksPerTimeout) == nil {
			stalled, idle = stalled+1, idle+1
			if now := to.DB.Served(); now != served {
				served, stalled, idle = now, 0, 0
			}
			full := to.DB.Full()
			if full {
				idle = 0
			}
			mayBeAwaited := func() bool { return slices.ContainsFunc(held, (*pool.Database).Full) || (tied != nil && tied(to.DB)) }
			if idle >= looksPerTimeout || (full && stalled >= looksPerTimeout && mayBeAwaited()) {
				giveUp()
				outcome <- fault.Unavailable(to.Name, fmt.Errorf(
					"no connection within %v for a transaction that holds another; retry it, or raise Pool.MaxOpen", t.Timeout))
				return
			}
		}
	}()
	return func() error {
		stopWatching()
		return <-outcome
	}
}
