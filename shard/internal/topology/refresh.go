package topology

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/shardgene/shardgene/shard/internal/catalog"
	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fault"
)

// refresh is one reading of a database's catalog, for all its shards and for all who wait.
// A database has one under way at most. It outlives any caller who gives up on it.
type refresh struct {
	began time.Time
	done  chan struct{}
	// err is set if the database has not answered.
	err error
}

// refreshSince returns a refresh that has begun since that time, or else the one under way, or else begins one.
func (t *Topology) refreshSince(db *Database, since time.Time) (*refresh, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.Closed() {
		return nil, fault.ErrClosed
	}
	if r := db.lastRefresh; r != nil && (db.refreshing || !r.began.Before(since)) {
		return r, nil
	}
	r := &refresh{began: time.Now(), done: make(chan struct{})}
	if db.readWhole {
		db.snapshot.Store(nil)
	}
	db.lastRefresh, db.refreshing, db.readWhole = r, true, false
	t.workers.Go(func() {
		r.err = t.refreshDatabase(db)
		t.mu.Lock()
		db.refreshing = false
		t.mu.Unlock()
		close(r.done)
	})
	return r, nil
}

// await waits for refreshSince.
func (t *Topology) await(ctx context.Context, s *Shard, since time.Time) (*refresh, error) {
	r, err := t.refreshSince(s.DB, since)
	if err != nil {
		return nil, err
	}
	select {
	case <-r.done:
		return r, nil
	case <-ctx.Done():
		return nil, fault.OnShard(s.Name, ctx.Err())
	}
}

// Refresh returns the shard's Ownership, from a reading that has begun since that time.
func (t *Topology) Refresh(ctx context.Context, s *Shard, since time.Time) (*Ownership, error) {
	for {
		r, err := t.await(ctx, s, since)
		if err != nil {
			return nil, err
		}
		if r.err != nil || !r.began.Before(since) {
			return s.latest()
		}
	}
}

// RefreshAll reads all catalogs at once, and returns the shards' errors in their order.
// It reads them whole, and so also finds a gene that was changed by hand without a new version.
func (t *Topology) RefreshAll(ctx context.Context) []error {
	t.mu.Lock()
	for _, db := range t.databases {
		db.readWhole = true
	}
	since := time.Now()
	t.mu.Unlock()
	for _, db := range t.databases {
		_, _ = t.refreshSince(db, since) // Refresh returns the error
	}
	errs := make([]error, len(t.Shards))
	for i, s := range t.Shards {
		_, errs[i] = t.Refresh(ctx, s, since)
	}
	return errs
}

// KeepFresh refreshes each database in the background until Close. Each has a goroutine of its own, so that one that hangs delays no other.
func (t *Topology) KeepFresh() {
	t.running.Store(true)
	repeat := func(trust func() time.Duration, work func()) {
		t.workers.Go(func() {
			for pause(t.life, trust()/3) == nil {
				work()
			}
		})
	}
	for _, db := range t.databases {
		repeat(db.trust, func() { _, _ = t.await(t.life, db.shards[0], time.Now()) }) // statements report what is wrong
	}
	repeat(func() time.Duration { return catalog.DefaultTrust }, func() {
		t.identifyHome(t.life)
		_ = t.Register(t.life, !slices.ContainsFunc(t.Shards, func(s *Shard) bool { return s.problem.Load() != nil }))
	})
}

// Running tells that the instance has started, since it keeps its readings fresh.
func (t *Topology) Running() bool { return t.running.Load() }

func pause(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return ctx.Err()
}

// trust returns the shortest trust period among the database's shards.
func (d *Database) trust() time.Duration {
	var periods []time.Duration
	for _, s := range d.shards {
		if o := s.Ownership(); o != nil {
			periods = append(periods, o.Trust)
		}
	}
	if periods == nil {
		return catalog.DefaultTrust
	}
	return max(slices.Min(periods), 3*time.Millisecond)
}

// refreshDatabase publishes each shard's Ownership, or what keeps it from having one.
func (t *Topology) refreshDatabase(db *Database) error {
	conn, apart := db.OwnConn(), db.control != nil
	for {
		err := t.publishAll(db, conn)
		if apart {
			db.controlRefused.Store(dialect.TooManyConnections(err))
		}
		switch {
		case err == nil:
			return nil
		case apart && dialect.TooManyConnections(err):
			conn, apart = db.Pool, false // the connections that it has already may be all that there are
			continue
		case db.control == nil && errors.Is(err, context.DeadlineExceeded) && db.Full():
			continue // it was in the queue for a connection, and a queue is no outage
		}
		for _, s := range db.shards {
			s.fail(err)
		}
		return err
	}
}

func (t *Topology) publishAll(db *Database, conn dialect.Conn) error {
	r, err := t.read(t.life, db, conn)
	if err != nil {
		return err
	}
	if db.snapshot.Swap(r.snapshot) != r.snapshot {
		bounded, cancel := context.WithTimeout(t.life, t.Timeout)
		_ = t.Catalog(conn).Mend(bounded, r.snapshot) // an account that only reads goes by the records all the same
		cancel()
	}
	for _, s := range db.shards {
		o, err := r.ownership(t.life, s, true)
		switch {
		case err == nil:
			s.Publish(o)
			t.noteClaims(s, o)
		case fault.Permanent(err):
			s.fail(err)
		default:
			return err
		}
	}
	return nil
}

// Every repeats work in the background until Close.
func (t *Topology) Every(period time.Duration, work func(context.Context)) {
	t.workers.Go(func() {
		for pause(t.life, period) == nil {
			work(t.life)
		}
	})
}
