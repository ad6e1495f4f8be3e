package shard

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/shardgene/shardgene/shard/internal/catalog"
)

// survey asks all shards, and completes the catalog where the config may. It
// fails only on a contradiction: a shard that is down is asked again later.
func (c *Cluster) survey(ctx context.Context) error {
	c.identifyHome(ctx)
	errs := c.refreshAll(ctx)
	if i := slices.IndexFunc(errs, definite); i >= 0 {
		return errs[i]
	}
	if err := c.checkOwnersAreRegistered(ctx); err != nil {
		return err
	}
	if err := c.register(ctx, errors.Join(errs...) == nil); definite(err) {
		return err
	}
	return nil
}

func (c *Cluster) refreshAll(ctx context.Context) []error {
	return c.onEach(func(s *slot) error {
		_, err := c.refresh(ctx, s)
		return err
	})
}

// unregistered lists the shards that answered and have no finished entry.
func (c *Cluster) unregistered() []*slot {
	return slices.DeleteFunc(slices.Clone(c.slots), func(s *slot) bool {
		w := s.word.Load()
		return w == nil || w.registered
	})
}

func (c *Cluster) namedAsOwner(s *slot) bool {
	return slices.ContainsFunc(c.slots, func(other *slot) bool {
		return other.word.Load().names(s.name)
	})
}

// checkOwnersAreRegistered refuses an empty database in the place of one that holds rows.
func (c *Cluster) checkOwnersAreRegistered(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, c.cfg.ConnectTimeout)
	defer cancel()
	for _, s := range c.unregistered() {
		if !c.namedAsOwner(s) {
			continue
		}
		entries, err := c.catalogOn(s.db.pool).Entries(ctx)
		if (err == nil || errors.Is(err, catalog.ErrMissing)) &&
			!slices.ContainsFunc(entries, func(e catalog.Entry) bool { return e.Name == s.name && e.Seed == *c.seed.Load() }) {
			return mismatch(s, "the other shards say that it owns genes, but its database has no record of that; check its DSN, or restore it")
		}
	}
	return nil
}

// register seeds a new cluster, finishes an interrupted seeding, or enters a shard that was listed later.
func (c *Cluster) register(ctx context.Context, allUp bool) error {
	missing := c.unregistered()
	if len(missing) == 0 {
		return nil
	}
	if err := c.enter(ctx, missing, allUp); err != nil {
		if conflict, ok := errors.AsType[*catalog.ConflictError](err); ok {
			return fmt.Errorf("%w: %w; start every instance with one config, or empty the shardgene_ tables if no row was ever stored", ErrCatalog, conflict)
		}
		return err
	}
	var errs []error
	for _, s := range missing {
		_, err := c.refresh(ctx, s)
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

func (c *Cluster) enter(ctx context.Context, missing []*slot, allUp bool) error {
	ctx, cancel := context.WithTimeout(ctx, c.cfg.ConnectTimeout*time.Duration(len(c.slots)))
	defer cancel()
	seed, layout := c.seed.Load(), c.cfg.Layout.String()
	if seed == nil {
		if !allUp {
			return nil
		}
		if err := c.checkExisting(ctx); err != nil {
			return err
		}
		members := make([]catalog.Member, len(c.slots))
		for i, s := range c.slots {
			members[i] = catalog.Member{Name: s.name, Suffix: s.suffix, DB: c.catalogOn(s.db.pool)}
		}
		return catalog.Seed(ctx, members, layout, c.firstOwners)
	}
	var errs []error
	var trust time.Duration // as the others have it
	for _, s := range c.slots {
		if w := s.word.Load(); w != nil && w.registered {
			trust = w.trust
		}
	}
	for _, s := range missing {
		db := c.catalogOn(s.db.pool)
		if allUp && !c.namedAsOwner(s) {
			errs = append(errs, db.AddEntry(ctx, catalog.Entry{Name: s.name, Seed: *seed, Layout: layout, Suffix: s.suffix, TrustMilli: trust.Milliseconds()}))
		}
		errs = append(errs, db.MarkReady(ctx, s.name, *seed))
	}
	return errors.Join(errs...)
}

// startRefreshers renews each word on a goroutine of its own, so that a shard that hangs delays no other.
func (c *Cluster) startRefreshers() {
	ctx, stop := context.WithCancel(context.Background())
	c.stop = stop
	// A word is renewed three times as often as it expires.
	every := func(s *slot, work func()) {
		c.refreshers.Go(func() {
			for {
				trust := catalog.DefaultTrust
				if w := s.word.Load(); w != nil {
					trust = max(w.trust, 3*time.Millisecond)
				}
				select {
				case <-ctx.Done():
					return
				case <-time.After(trust / 3):
					work()
				}
			}
		})
	}
	for _, s := range c.slots {
		every(s, func() { _, _ = c.refresh(ctx, s) }) // statements report what is wrong
	}
	every(&slot{}, func() {
		c.identifyHome(ctx)
		_ = c.register(ctx, !slices.ContainsFunc(c.slots, func(s *slot) bool { return s.counts.down.Load() }))
	})
}
