package topology

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/shardgene/shardgene/shard/internal/catalog"
	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fault"
)

// Refresh reads a shard's catalog, and publishes its Ownership.
func (t *Topology) Refresh(ctx context.Context, s *Shard) (*Ownership, error) {
	o, err := t.read(ctx, s, s.DB.Pool, true)
	switch {
	case err == nil:
		s.Publish(o)
	case fault.Permanent(err):
		s.ownership.Store(nil)
	}
	if ctx.Err() == nil {
		s.down.Store(err != nil)
	}
	return o, err
}

// RefreshAll refreshes all shards at once, and returns their errors in the shards' order.
func (t *Topology) RefreshAll(ctx context.Context) []error {
	errs := make([]error, len(t.Shards))
	var wg sync.WaitGroup
	for i, s := range t.Shards {
		wg.Go(func() { _, errs[i] = t.Refresh(ctx, s) })
	}
	wg.Wait()
	return errs
}

// KeepFresh refreshes each shard in the background until Close. Each has a goroutine of its own, so that one that hangs delays no other.
func (t *Topology) KeepFresh() {
	ctx, stop := context.WithCancel(context.Background())
	t.stop = stop
	repeat := func(trust func() time.Duration, work func()) {
		t.refreshers.Go(func() {
			for {
				select {
				case <-ctx.Done():
					return
				case <-time.After(trust() / 3):
					work()
				}
			}
		})
	}
	for _, s := range t.Shards {
		repeat(s.trust, func() { _, _ = t.Refresh(ctx, s) }) // statements report what is wrong
	}
	repeat(func() time.Duration { return catalog.DefaultTrust }, func() {
		t.identifyHome(ctx)
		_ = t.Register(ctx, !slices.ContainsFunc(t.Shards, func(s *Shard) bool { return s.down.Load() }))
	})
}

func (s *Shard) trust() time.Duration {
	if o := s.Ownership(); o != nil {
		return max(o.Trust, 3*time.Millisecond)
	}
	return catalog.DefaultTrust
}

// read returns a shard's Ownership as conn sees it. It may complete the catalog, unless conn is a transaction of the application's.
func (t *Topology) read(ctx context.Context, s *Shard, conn dialect.Conn, mayWrite bool) (*Ownership, error) {
	bounded, cancel := context.WithTimeout(ctx, t.Timeout)
	defer cancel()
	asked := time.Now()
	record, err := t.load(bounded, s, conn, mayWrite)
	switch {
	case fault.Permanent(err):
		return nil, err
	case err != nil && ctx.Err() != nil:
		return nil, fault.OnShard(s.Name, ctx.Err())
	case err != nil:
		return nil, &fault.Database{Shard: s.Name, Err: err, Unavailable: true}
	}
	trust := catalog.DefaultTrust
	if record.Ready {
		trust = time.Duration(record.TrustMilli) * time.Millisecond
	}
	o := NewOwnership(record.Genes, asked, trust)
	o.Since = t.refreshSeq.Add(1)
	return o, nil
}

// load holds the shard's server, catalog and tables against the config.
func (t *Topology) load(ctx context.Context, s *Shard, conn dialect.Conn, mayWrite bool) (record catalog.Record, err error) {
	if err := t.checkServer(ctx, s, conn); err != nil {
		return record, err
	}
	if err := t.identify(ctx, s, conn); err != nil {
		return record, err
	}
	record, err = t.Catalog(conn).Load(ctx, catalog.Expected{Name: s.Name, Suffix: s.Suffix, Layout: t.Layout})
	if mismatch, ok := errors.AsType[*catalog.Mismatch](err); ok {
		return record, fault.Mismatch(s.Name, "%v", mismatch)
	}
	if err != nil || !record.Ready {
		return record, err
	}
	if !t.cluster.Includes(record.Entry) {
		return record, fault.Mismatch(s.Name, "its database and another shard's belong to different clusters; check the DSNs")
	}
	return record, t.inspector.Inspect(ctx, s, t.Catalog(conn), record.Entry, mayWrite)
}

// checkServer refuses a server that cannot hold a shard. It asks each only once.
func (t *Topology) checkServer(ctx context.Context, s *Shard, conn dialect.Conn) error {
	if s.DB.Server() != nil {
		return nil
	}
	server, err := t.Dialect.Server(ctx, conn)
	switch {
	case err != nil:
		return err
	case server.Problem != "":
		return fmt.Errorf("%w: shard %q: %s", fault.ErrInvalidConfig, s.Name, server.Problem)
	}
	s.DB.server.Store(&server)
	return nil
}

// identify learns which pools reach one database, so that they share a transaction.
func (t *Topology) identify(ctx context.Context, s *Shard, conn dialect.Conn) error {
	identity, err := t.Dialect.Identity(ctx, conn)
	if err != nil {
		return err
	}
	s.DB.identity.Store(&identity)
	for _, other := range t.Shards {
		sameNames := other.Suffix == s.Suffix || (s.DB.Server().FoldsNames && strings.EqualFold(other.Suffix, s.Suffix))
		if other != s && sameNames && other.DB.SameAs(s.DB) {
			return fmt.Errorf("%w: the shards %q and %q are the same tables in the same database; correct a DSN, or give them different suffixes",
				fault.ErrInvalidConfig, min(s.Name, other.Name), max(s.Name, other.Name))
		}
	}
	return nil
}

// identifyHome leaves the identity as it was on failure. Home then at worst
// counts as a database of its own, which refuses more and risks nothing.
func (t *Topology) identifyHome(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, t.Timeout)
	defer cancel()
	pool := t.Home.Pool
	if t.Home.SQL != nil {
		pool = t.Home.SQL // under any wrapper that counts or logs the application's queries
	}
	if identity, err := t.Dialect.Identity(ctx, pool); err == nil {
		t.Home.identity.Store(&identity)
	}
}
