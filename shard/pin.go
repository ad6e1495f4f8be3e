package shard

import (
	"context"
	"fmt"
	"slices"

	"github.com/shardgene/shardgene/shard/internal/catalog"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// pin is a shard that the caller has chosen.
type pin struct {
	slot *slot
	// genes, unless nil, are the only ones that the caller wants there.
	genes []int
	// sought are the ones that the caller counts on finding there.
	sought []int
}

// pin returns the zero value if the caller has chosen none.
func (c *conn) pin(ctx context.Context) (p pin, err error) {
	if c.direct.slot != nil {
		return c.direct, nil
	}
	if h := hintsOf(ctx); h.pinned {
		p.genes, p.sought = h.genes, h.genes
		p.slot, err = c.cluster.slotNamed(h.shard)
	}
	return p, err
}

// routePinned gives the statement the rows that the shard owns, and refuses
// to pass off a gene that has left as one without rows.
func (c *conn) routePinned(ctx context.Context, r *route, p pin) error {
	w, err := c.pinnedWord(ctx, p)
	if err != nil {
		return err
	}
	var named sqlplan.Genes
	for _, group := range r.plan.Groups {
		named.Unite(r.genes(c.cluster, group.Cond))
	}
	l := leg{slot: p.slot, word: w}
	for gene, g := range w.genes {
		owned, wanted := g.Owner == p.slot.name, p.genes == nil || slices.Contains(p.genes, gene)
		switch {
		case owned && wanted:
			l.genes.Add(gene)
		case owned:
			l.narrow = true
		case g.Gave && wanted && (named.Has(gene) || (named.Any && slices.Contains(p.sought, gene))):
			return geneLeft(r, gene, p.slot)
		}
	}
	r.slots, r.legs, r.unkeyed = p.slot.alone, []leg{l}, true
	return nil
}

func geneLeft(r *route, gene int, s *slot) error {
	return moved(fmt.Sprintf("table %q: gene %d has left shard %q, so look its shard up again", r.table(), gene, s.name))
}

// pinnedWord returns a word that knows of every gene that has arrived.
func (c *conn) pinnedWord(ctx context.Context, p pin) (*word, error) {
	w, err := c.currentWord(ctx, p.slot)
	if err != nil {
		return nil, err
	}
	outdated := slices.ContainsFunc(p.sought, func(gene int) bool { return w.owner(gene) != p.slot.name })
	var asked string
	for _, gene := range w.marked {
		if g := w.genes[gene]; p.genes == nil && g.State == catalog.Incoming && g.Move != asked {
			// This finishes a hand-over that the shard has not heard of. A source that is down does not stop the statement.
			_, _ = c.cluster.confirmedOwner(ctx, gene)
			outdated, asked = true, g.Move
		}
	}
	if outdated {
		return c.cluster.refresh(ctx, p.slot)
	}
	return w, nil
}
