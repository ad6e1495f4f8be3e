package shard

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/shardgene/shardgene/shard/internal/catalog"
)

// catalogTrust is how long a shard's word holds. It is renewed three times as often.
const catalogTrust = 15 * time.Second

// word is what a shard's own database said. No statement goes to a shard without it.
type word struct {
	// expires counts from before the question was sent.
	expires time.Time
	// registered is false until the shard has a finished entry.
	registered bool
	owners     []string
}

func (w *word) owner(gene int) string {
	if w == nil || w.owners == nil {
		return ""
	}
	return w.owners[gene]
}

func (c *Cluster) catalogOn(conn catalog.Conn) catalog.DB {
	return catalog.DB{Conn: conn, Dialect: c.dialect}
}

func mismatch(s *slot, format string, args ...any) error {
	return fmt.Errorf("%w: shard %q: %s", ErrCatalog, s.name, fmt.Sprintf(format, args...))
}

// definite tells a database that contradicts the config from one that does not answer.
func definite(err error) bool {
	return errors.Is(err, ErrCatalog) || errors.Is(err, ErrInvalidTable) || errors.Is(err, ErrInvalidConfig)
}

// refresh asks a shard for its word and publishes it.
func (c *Cluster) refresh(ctx context.Context, s *slot) (*word, error) {
	w, err := c.readWord(ctx, s, s.db.pool)
	switch {
	case err == nil:
		s.word.Store(w)
	case definite(err):
		s.word.Store(nil)
	}
	if ctx.Err() == nil {
		s.counts.down.Store(err != nil)
	}
	return w, err
}

func (c *Cluster) readWord(ctx context.Context, s *slot, conn catalog.Conn) (*word, error) {
	bounded, cancel := context.WithTimeout(ctx, c.cfg.ConnectTimeout)
	defer cancel()
	w := &word{expires: time.Now().Add(c.trust)}
	err := c.fillWord(bounded, s, c.catalogOn(conn), w)
	switch {
	case err == nil:
		return w, nil
	case definite(err):
		return nil, err
	case ctx.Err() != nil:
		return nil, onShard(s.name, ctx.Err())
	}
	return nil, &DatabaseError{Shard: s.name, Err: err, unavailable: true}
}

func (c *Cluster) fillWord(ctx context.Context, s *slot, db catalog.DB, w *word) error {
	if err := c.identify(ctx, s, db); err != nil {
		return err
	}
	entries, err := db.Entries(ctx)
	if err != nil && !errors.Is(err, catalog.ErrMissing) {
		return err
	}
	for _, e := range entries {
		if err := c.checkEntry(s, e); err != nil {
			return err
		}
		w.registered = w.registered || (e.Name == s.name && e.Ready)
	}
	if !w.registered {
		return nil
	}
	if w.owners, err = db.Owners(ctx, s.name, len(c.lastOwner)); err != nil {
		return err
	}
	return c.inspect(ctx, s, db)
}

// identify learns which pools reach one database, so that they share a transaction.
func (c *Cluster) identify(ctx context.Context, s *slot, db catalog.DB) error {
	identity, err := db.Identity(ctx)
	if err != nil {
		return err
	}
	s.db.identity.Store(&identity)
	for _, other := range c.slots {
		if other != s && other.suffix == s.suffix && other.db.sameAs(s.db) {
			return fmt.Errorf("%w: the shards %q and %q are the same tables in the same database; correct a DSN, or give them different suffixes",
				ErrInvalidConfig, min(s.name, other.name), max(s.name, other.name))
		}
	}
	return nil
}

// identifyHome leaves the identity as it was on failure. Home then at worst
// counts as a database of its own, which refuses more and risks nothing.
func (c *Cluster) identifyHome(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, c.cfg.ConnectTimeout)
	defer cancel()
	if identity, err := c.catalogOn(c.home.pool).Identity(ctx); err == nil {
		c.home.identity.Store(&identity)
	}
}

// checkEntry holds an entry in the shard's database, its own or a neighbour's, against the config.
func (c *Cluster) checkEntry(s *slot, e catalog.Entry) error {
	if problem, remedy := e.Contradicts(s.name, s.suffix, c.cfg.Layout.String()); problem != "" {
		return mismatch(s, "%s; %s", problem, remedy)
	}
	if e.Name == s.name && e.Ready && !c.seed.CompareAndSwap(nil, &e.Seed) && *c.seed.Load() != e.Seed {
		return mismatch(s, "its database and another shard's belong to different clusters; check the DSNs")
	}
	return nil
}
