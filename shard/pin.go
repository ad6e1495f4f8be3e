package shard

import (
	"context"
	"fmt"
	"slices"

	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// pin is a shard that the caller has chosen.
type pin struct {
	slot *slot
	// genes, unless nil, are the ones that the caller counts on finding there.
	genes []int
}

// pin returns the zero value if the caller has chosen none.
func (c *conn) pin(ctx context.Context) (p pin, err error) {
	if c.direct.slot != nil {
		return c.direct, nil
	}
	if h := hintsOf(ctx); h.pinned {
		p.genes = h.genes
		p.slot, err = c.cluster.slotNamed(h.shard)
	}
	return p, err
}

// routePinned gives the statement the rows that the shard owns, and refuses
// to pass off a gene that has left as one without rows.
func (c *conn) routePinned(ctx context.Context, r *route, p pin) error {
	w, err := c.currentWord(ctx, p.slot)
	if err == nil && slices.ContainsFunc(p.genes, func(gene int) bool { return w.owner(gene) != p.slot.name }) {
		w, err = c.cluster.refresh(ctx, p.slot)
	}
	if err != nil {
		return err
	}
	var named sqlplan.Genes
	for _, group := range r.plan.Groups {
		named.Unite(c.cluster.genes(group.Cond, r.args, sqlplan.AnyGene))
	}
	l := leg{slot: p.slot, word: w}
	for gene, g := range w.genes {
		owned, wanted := g.Owner == p.slot.name, p.genes == nil || slices.Contains(p.genes, gene)
		switch {
		case owned && wanted:
			l.genes.Add(gene)
		case owned:
			l.narrow = true
		case g.Gave && (named.Has(gene) || (named.Any && p.genes != nil && wanted)):
			return moved(fmt.Sprintf("table %q: gene %d has left shard %q, so look its shard up again", r.table(), gene, p.slot.name))
		}
	}
	r.slots, r.legs, r.unkeyed = p.slot.alone, []leg{l}, true
	return nil
}
