package shard

import (
	"context"
	"fmt"
	"slices"
	"time"
)

// currentWord returns a shard's unexpired word, and asks for it if there is none.
func (c *conn) currentWord(ctx context.Context, s *slot) (*word, error) {
	if w := s.word.Load(); w != nil && w.registered && time.Until(w.expires) > 0 {
		return w, nil
	}
	if c.tx != nil {
		if p := c.tx.joined(s.db); p != nil {
			// The pool may have no other connection. What a snapshot says is not shared.
			return c.cluster.readWord(ctx, s, p.tx)
		}
	}
	return c.cluster.refresh(ctx, s)
}

// owner returns the shard that says of itself that it owns the gene.
func (c *conn) owner(ctx context.Context, gene int) (*slot, error) {
	last := &c.cluster.lastOwner[gene]
	s := last.Load()
	if w := s.word.Load(); w.owner(gene) == s.name && time.Until(w.expires) > 0 {
		return s, nil
	}
	name := c.cluster.presumedOwner(gene)
	if name == "" {
		name = s.name
	}
	// Follow what the shards say, each of which may know of a later owner.
	for range c.cluster.slots {
		s, err := c.cluster.slotNamed(name)
		if err != nil {
			return nil, fmt.Errorf("the catalog gives gene %d to another shard: %w", gene, err)
		}
		w, err := c.currentWord(ctx, s)
		if err != nil {
			return nil, err
		}
		if name = w.owner(gene); name == s.name {
			last.Store(s)
			return s, nil
		}
		if name == "" {
			return nil, fmt.Errorf("%w: shard %q has no record of gene %d; run cluster.AutoMigrate once with every shard up, or check the shard's DSN",
				ErrCatalog, s.name, gene)
		}
	}
	return nil, fmt.Errorf("%w: no shard says that it owns gene %d; compare their shardgene_genes tables", ErrCatalog, gene)
}

// presumedOwner prefers a shard's claim for itself to what others say.
func (c *Cluster) presumedOwner(gene int) (name string) {
	for _, s := range c.slots {
		switch owner := s.word.Load().owner(gene); owner {
		case s.name:
			return owner
		case "":
		default:
			name = owner
		}
	}
	return name
}

// anySlot returns a shard for a statement that no row can match: one that the
// transaction has joined, or else one that was last seen alive.
func (c *conn) anySlot(ctx context.Context) (*slot, error) {
	var best *slot
	var latest time.Time
	for _, s := range c.cluster.slots {
		w := s.word.Load()
		if w == nil || !slices.Contains(w.owners, s.name) {
			continue
		}
		if c.tx != nil && c.tx.joined(s.db) != nil {
			return s, nil
		}
		if !s.counts.down.Load() && w.expires.After(latest) {
			best, latest = s, w.expires
		}
	}
	if best != nil {
		return best, nil
	}
	return c.owner(ctx, 0)
}
