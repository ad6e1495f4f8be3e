package shard

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/shardgene/shardgene/shard/internal/catalog"
	"github.com/shardgene/shardgene/shard/internal/dialect"
)

// word is what a shard's own database said. No statement goes to a shard without it.
type word struct {
	// trust is how long it holds, counted from before the question was sent.
	trust   time.Duration
	expires time.Time
	// registered is false until the shard has a finished entry.
	registered bool
	genes      []catalog.Gene
	// marked lists the genes that are part of a move.
	marked []int
	// version changes with any gene's record. since is the cluster's count of answers when it first heard of it.
	version, since int64
}

// fresh asks both clocks, since the monotonic one stands still while a machine is suspended.
func (w *word) fresh() bool {
	now := time.Now()
	return w != nil && now.Before(w.expires) && now.UnixNano() < w.expires.UnixNano()
}

// likelyFresh costs half as much, and is enough where fresh is asked afterwards.
func (w *word) likelyFresh() bool { return w != nil && time.Until(w.expires) > 0 }

func (w *word) owner(gene int) string {
	if w == nil || w.genes == nil {
		return ""
	}
	return w.genes[gene].Owner
}

// names tells that the word gives some gene to the shard.
func (w *word) names(shard string) bool {
	return w != nil && slices.ContainsFunc(w.genes, func(g catalog.Gene) bool { return g.Owner == shard })
}

// moving tells that a mover has yet to hand a gene over to the shard, or from it.
func (w *word) moving() bool {
	return w != nil && slices.ContainsFunc(w.marked, func(gene int) bool { return w.genes[gene].State != catalog.Gone })
}

func (c *Cluster) catalogOn(conn dialect.Conn) catalog.DB {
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
	w, err := c.readWord(ctx, s, s.db.pool, true)
	switch {
	case err == nil:
		s.publish(w)
	case definite(err):
		s.word.Store(nil)
	}
	if ctx.Err() == nil {
		s.counts.down.Store(err != nil)
	}
	return w, err
}

// publish never lets a slow answer replace one to a later question.
func (s *slot) publish(w *word) {
	for heard := w.since; ; {
		old := s.word.Load()
		if w.since = heard; old != nil && old.registered && old.version == w.version {
			w.since = old.since
		}
		if (old != nil && old.expires.Add(-old.trust).After(w.expires.Add(-w.trust))) || s.word.CompareAndSwap(old, w) {
			return
		}
	}
}

// readWord may also complete the catalog, unless conn is a transaction of the application's.
func (c *Cluster) readWord(ctx context.Context, s *slot, conn dialect.Conn, mayWrite bool) (*word, error) {
	bounded, cancel := context.WithTimeout(ctx, c.cfg.ConnectTimeout)
	defer cancel()
	w, asked := &word{trust: catalog.DefaultTrust}, time.Now()
	err := c.fillWord(bounded, s, c.catalogOn(conn), w, mayWrite)
	w.expires, w.since = asked.Add(w.trust), c.answers.Add(1)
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

func (c *Cluster) fillWord(ctx context.Context, s *slot, db catalog.DB, w *word, mayWrite bool) error {
	if err := c.checkServer(ctx, s, db.Conn); err != nil {
		return err
	}
	if err := c.identify(ctx, s, db); err != nil {
		return err
	}
	entries, err := db.Entries(ctx)
	if err != nil && !errors.Is(err, catalog.ErrMissing) {
		return err
	}
	var own catalog.Entry
	for _, e := range entries {
		if err := c.checkEntry(s, e); err != nil {
			return err
		}
		if e.Name == s.name && e.Ready {
			own, w.registered, w.trust = e, true, time.Duration(e.TrustMilli)*time.Millisecond
		}
	}
	if !w.registered {
		return nil
	}
	if w.genes, err = db.Genes(ctx, s.name, len(c.lastOwner)); err != nil {
		return err
	}
	for gene, g := range w.genes {
		if w.version += g.Version; g.State != catalog.Steady {
			w.marked = append(w.marked, gene)
		}
	}
	return c.inspect(ctx, s, db, own, mayWrite)
}

// checkServer refuses a server that cannot hold a shard. It asks each only once.
func (c *Cluster) checkServer(ctx context.Context, s *slot, conn dialect.Conn) error {
	if s.db.server.Load() != nil {
		return nil
	}
	server, err := c.dialect.Server(ctx, conn)
	switch {
	case err != nil:
		return err
	case server.Problem != "":
		return fmt.Errorf("%w: shard %q: %s", ErrInvalidConfig, s.name, server.Problem)
	}
	s.db.server.Store(&server)
	return nil
}

// identify learns which pools reach one database, so that they share a transaction.
func (c *Cluster) identify(ctx context.Context, s *slot, db catalog.DB) error {
	identity, err := c.dialect.Identity(ctx, db.Conn)
	if err != nil {
		return err
	}
	s.db.identity.Store(&identity)
	for _, other := range c.slots {
		sameNames := other.suffix == s.suffix || (s.db.server.Load().FoldsNames && strings.EqualFold(other.suffix, s.suffix))
		if other != s && sameNames && other.db.sameAs(s.db) {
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
	pool := c.home.pool
	if c.home.sqlDB != nil {
		pool = c.home.sqlDB // under any wrapper that counts or logs the application's queries
	}
	if identity, err := c.dialect.Identity(ctx, pool); err == nil {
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
