package shard

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/shardgene/shardgene/shard/internal/catalog"
	"github.com/shardgene/shardgene/shard/internal/dialect"
)

// currentWord returns a shard's unexpired word, and asks for it if there is none.
func (c *conn) currentWord(ctx context.Context, s *slot) (*word, error) {
	if w := s.word.Load(); w.fresh() && w.registered {
		return w, nil
	}
	if c.tx != nil {
		if p := c.tx.joined(s.db); p != nil {
			// The pool may have no other connection. What a snapshot says is not shared.
			var w *word
			err := c.tx.ask(p, func(on dialect.Conn) (err error) {
				w, err = c.cluster.readWord(ctx, s, on, false)
				return err
			})
			return w, err
		}
	}
	return c.cluster.refresh(ctx, s)
}

// owner returns the shard that says of itself that it owns the gene, and that word.
func (c *conn) owner(ctx context.Context, gene int) (*slot, *word, error) {
	last := &c.cluster.lastOwner[gene]
	s := last.Load()
	if w := s.word.Load(); w.owner(gene) == s.name && w.likelyFresh() {
		return s, w, nil
	}
	name := c.cluster.presumedOwner(gene)
	if name == "" {
		name = s.name
	}
	// Follow what the shards say. One that is pointed to is asked afresh, since it may have just got the gene.
	var pointer catalog.Gene
	for hop, deadline := 0, time.Now().Add(c.cluster.cfg.ConnectTimeout); time.Now().Before(deadline); hop++ {
		s, err := c.cluster.slotNamed(name)
		if err != nil {
			return nil, nil, fmt.Errorf("the catalog gives gene %d to another shard: %w", gene, err)
		}
		var w *word
		if hop == 0 {
			w, err = c.currentWord(ctx, s)
		} else {
			w, err = c.cluster.follow(ctx, s, gene, pointer)
		}
		if err != nil {
			return nil, nil, err
		}
		if name = w.owner(gene); name == s.name {
			last.Store(s)
			return s, w, nil
		}
		if name == "" {
			return nil, nil, fmt.Errorf("%w: shard %q has no record of gene %d; run cluster.AutoMigrate or MigrateCatalog once with every shard up, or check the shard's DSN",
				ErrCatalog, s.name, gene)
		}
		if pointer = w.genes[gene]; hop > len(c.cluster.slots) {
			time.Sleep(10 * time.Millisecond) // between two owners
		}
	}
	return nil, nil, fmt.Errorf("%w: no shard says that it owns gene %d; see shardgene move status, and run the move again", ErrCatalog, gene)
}

// follow asks the shard that another has pointed to. It finishes a hand-over
// whose mover has not yet told the target, so that a dead mover stops no orders.
func (c *Cluster) follow(ctx context.Context, s *slot, gene int, pointer catalog.Gene) (*word, error) {
	w, err := c.refresh(ctx, s)
	if err != nil || !w.registered || pointer.State != catalog.Gone || w.genes[gene].State != catalog.Incoming || w.genes[gene].Move != pointer.Move {
		return w, err
	}
	bounded, cancel := context.WithTimeout(ctx, c.cfg.ConnectTimeout)
	defer cancel()
	_ = c.catalogOn(s.db.pool).Activate(bounded, s.name, pointer.Move) // an account that only reads waits for another
	return c.refresh(ctx, s)
}

// confirmedOwner is owner for a caller who will not be checked afterwards.
func (c *Cluster) confirmedOwner(ctx context.Context, gene int) (*slot, error) {
	via := &conn{cluster: c}
	s, w, err := via.owner(ctx, gene)
	if err == nil && (w.genes[gene].State != catalog.Steady || !w.fresh()) {
		if _, err = c.refresh(ctx, s); err == nil {
			s, _, err = via.owner(ctx, gene)
		}
	}
	return s, err
}

// presumedOwner prefers a shard's claim for itself, then the word of one that gave the gene away, to what others say.
func (c *Cluster) presumedOwner(gene int) (name string) {
	for _, s := range c.slots {
		switch w := s.word.Load(); {
		case w.owner(gene) == s.name:
			return s.name
		case w.owner(gene) != "" && (name == "" || w.genes[gene].Gave):
			name = w.owner(gene)
		}
	}
	return name
}

// anySlot returns a shard for a statement that no row can match: one whose database
// the transaction has written or joined, or else one that was last seen alive.
func (c *conn) anySlot(ctx context.Context) (*slot, error) {
	var best, joined *slot
	var latest time.Time
	for _, s := range c.cluster.slots {
		w := s.word.Load()
		if !w.names(s.name) {
			continue
		}
		if c.tx != nil && c.tx.joined(s.db) != nil && (joined == nil || c.tx.wrote(s.db)) {
			joined = s
		}
		if !s.counts.down.Load() && w.expires.After(latest) {
			best, latest = s, w.expires
		}
	}
	if best = cmp.Or(joined, best); best != nil {
		return best, nil
	}
	s, _, err := c.owner(ctx, 0)
	return s, err
}
