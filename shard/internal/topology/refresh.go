package topology

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/shardgene/shardgene/shard/internal/background"
	"github.com/shardgene/shardgene/shard/internal/catalog"
	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/pool"
)

// refresh is one read of a database's catalog, shared by all its shards and all waiting callers. At most one
// runs per database. It continues if a caller gives up.
type refresh struct {
	began time.Time
	done  chan struct{}
	// err is set if the database has not answered.
	err error
}

// refreshSince returns the refresh in progress, or the last one if it began at or after since. Otherwise it
// starts a new one.
func (t *Topology) refreshSince(db *site, since time.Time) (*refresh, error) {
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
	t.Jobs.Go(func(ctx context.Context) {
		r.err = t.refreshDatabase(ctx, db)
		t.mu.Lock()
		db.refreshing = false
		t.mu.Unlock()
		close(r.done)
	})
	return r, nil
}

// await waits for the refresh that refreshSince returns.
func (t *Topology) await(ctx context.Context, s *Shard, since time.Time) (*refresh, error) {
	r, err := t.refreshSince(s.site, since)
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

// Refresh returns the shard's Ownership, from a read that began at or after since.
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

// RefreshAll reads all catalogs concurrently, and returns one error per shard, in the shards' order. It reads
// them in full, so it also notices a gene that was edited by hand without a new version.
func (t *Topology) RefreshAll(ctx context.Context) []error {
	t.mu.Lock()
	for _, db := range t.sites {
		db.readWhole = true
	}
	since := time.Now()
	t.mu.Unlock()
	for _, db := range t.sites {
		_, _ = t.refreshSince(db, since) // Refresh returns the error
	}
	errs := make([]error, len(t.Shards))
	for i, s := range t.Shards {
		_, errs[i] = t.Refresh(ctx, s, since)
	}
	return errs
}

// KeepFresh refreshes each database in the background until Close. Each has a goroutine of its own, so that
// one that hangs delays no other.
func (t *Topology) KeepFresh() {
	t.running.Store(true)
	for _, db := range t.sites {
		t.Jobs.Go(func(ctx context.Context) {
			for background.Pause(ctx, db.trust()/3) == nil {
				_, err := t.await(ctx, db.shards[0], time.Now())
				for _, s := range db.shards {
					err = cmp.Or(err, s.Problem())
				}
				t.Jobs.Note(background.Job{Name: "read the catalog", Database: db.Name}, err)
			}
		})
	}
	const period = catalog.DefaultTrust / 3
	t.Jobs.Every(period, background.Job{Name: "reach home", Database: pool.HomeName}, t.identifyHome)
	t.Jobs.Every(period, background.Job{Name: "register new shards"}, func(ctx context.Context) error {
		return t.Register(ctx, !slices.ContainsFunc(t.Shards, func(s *Shard) bool { return s.Problem() != nil }))
	})
}

// Running reports whether start-up is over, that is, whether KeepFresh was called.
func (t *Topology) Running() bool { return t.running.Load() }

// trust returns the shortest trust period among the database's shards.
func (d *site) trust() time.Duration {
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

// refreshDatabase publishes each shard's Ownership, or the error that prevented it.
func (t *Topology) refreshDatabase(ctx context.Context, db *site) error {
	err := db.WithOwnConn(func(conn dialect.Conn) error { return t.publishAll(ctx, db, conn) })
	for i := 0; i < len(db.shards) && err != nil; i++ {
		db.shards[i].fail(err)
	}
	if err != nil && t.Member(db.Database).Problem() != nil {
		db.forget()
	}
	return err
}

// forget drops all that is known of a database, which may be another one by now.
func (d *site) forget() {
	d.snapshot.Store(nil)
	for _, s := range d.shards {
		s.ownership.Store(nil)
		s.InspectAgain()
	}
}

func (t *Topology) publishAll(ctx context.Context, db *site, conn dialect.Conn) error {
	r, err := t.read(ctx, db, conn, false)
	if err != nil {
		return err
	}
	if db.snapshot.Swap(r.snapshot) != r.snapshot {
		bounded, cancel := context.WithTimeout(ctx, t.Timeout)
		// A read-only account cannot repair it, but still uses the records.
		t.Jobs.Note(background.Job{Name: "repair the catalog's format", Database: db.Name}, t.Catalog(conn).Mend(bounded, r.snapshot))
		cancel()
	}
	for _, s := range db.shards {
		o, err := r.ownership(ctx, s, true)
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
