package route

import (
	"context"
	"slices"

	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
	"github.com/shardgene/shardgene/shard/internal/topology"
)

// chosenShard returns the shard that the caller has chosen, or nil.
func (r *Request) chosenShard(ctx context.Context) (*Pin, error) {
	if r.caller.Direct != nil {
		return r.caller.Direct, nil
	}
	h := HintsOf(ctx)
	if !h.Pinned {
		return nil, nil
	}
	s, err := r.caller.Owners.Named(h.Shard)
	return &Pin{Shard: s, Only: h.Genes, Sought: h.Genes}, err
}

// pinned routes the statement to the chosen shard, limited to the genes that it owns. It fails if a gene that
// the caller wants has left the shard, since its rows would seem to be gone.
func (r *Request) pinned(ctx context.Context, pin *Pin) error {
	ownership, err := r.caller.Owners.Pinned(ctx, pin.Shard, pin.Sought, pin.Only == nil)
	if err != nil {
		return err
	}
	var named sqlplan.Genes
	for _, group := range r.Plan.Groups {
		named.Unite(r.genes(group.Cond))
	}
	l := Leg{Shard: pin.Shard, Ownership: ownership}
	for gene, g := range ownership.Genes {
		owned, wanted := g.Owner == pin.Shard.Name, pin.Only == nil || slices.Contains(pin.Only, gene)
		switch {
		case owned && wanted:
			l.Genes.Add(gene)
		case owned:
			l.Narrow = true
		case g.Gave && wanted && (named.Has(gene) || (named.Any && slices.Contains(pin.Sought, gene))):
			return r.geneLeft(gene, pin.Shard)
		}
	}
	r.Kind, r.Legs = Pinned, append(r.Legs, l)
	return nil
}

func (r *Request) geneLeft(gene int, s *topology.Shard) error {
	return fault.Moved("table %q: gene %d has left shard %q, so look its shard up again", r.Table(), gene, s.Name)
}
