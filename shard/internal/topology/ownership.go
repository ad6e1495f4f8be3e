package topology

import (
	"slices"
	"time"

	"github.com/shardgene/shardgene/shard/internal/catalog"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// Ownership is one reading of a shard's catalog. It does not change once it is published. Its own methods accept nil.
type Ownership struct {
	catalog.Record
	// Owned holds the shard's genes, and Marked lists those that are part of a move.
	Owned   sqlplan.Genes
	Marked  []int
	Trust   time.Duration
	Expires time.Time
	// Version changes with any gene's record. Since is the RefreshSeq at which this Version was first read.
	Version, Since int64

	from *catalog.Snapshot
}

// NewOwnership returns the Ownership of a reading that began at asked.
func NewOwnership(record catalog.Record, asked time.Time) *Ownership {
	o := &Ownership{Record: record, Trust: catalog.DefaultTrust}
	if record.Ready {
		o.Trust = time.Duration(record.TrustMilli) * time.Millisecond
	}
	o.Expires = asked.Add(o.Trust)
	for gene, g := range record.Genes {
		o.Version += g.Version
		if g.Owner == record.Name {
			o.Owned.Add(gene)
		}
		if g.State != catalog.Steady {
			o.Marked = append(o.Marked, gene)
		}
	}
	slices.Sort(o.Marked)
	return o
}

// renewed returns the Ownership of a later reading that has found no change.
func (o *Ownership) renewed(asked time.Time) *Ownership {
	later := *o
	later.Expires = asked.Add(o.Trust)
	return &later
}

// Registered tells that the shard's set-up is finished.
func (o *Ownership) Registered() bool { return o != nil && o.Ready }

// Fresh tells that it has not expired. It asks both clocks, since the monotonic one stands still while a machine is suspended.
func (o *Ownership) Fresh() bool {
	now := time.Now()
	return o != nil && now.Before(o.Expires) && now.UnixNano() < o.Expires.UnixNano()
}

// likelyFresh costs half as much as Fresh. It is enough for routing, since the guard asks Fresh afterwards.
func (o *Ownership) likelyFresh() bool { return o != nil && time.Until(o.Expires) > 0 }

// Claims tells that the shard says that it owns the gene.
func (o *Ownership) Claims(gene int) bool { return o != nil && o.Owned.Has(gene) }

func (o *Ownership) claimsAny() bool { return o != nil && o.Owned.Len() > 0 }

// ClaimsAll is Claims for each of the genes.
func (o *Ownership) ClaimsAll(genes sqlplan.Genes) bool {
	for gene := range genes.All() {
		if !o.Claims(gene) {
			return false
		}
	}
	return true
}

// Claimed lists the shard's genes.
func (o *Ownership) Claimed() []int {
	if o == nil {
		return nil
	}
	return slices.Collect(o.Owned.All())
}

// Moving tells that a mover has yet to hand a gene over to the shard, or from it.
func (o *Ownership) Moving() bool {
	return o != nil && slices.ContainsFunc(o.Marked, func(gene int) bool { return o.Genes[gene].State != catalog.Gone })
}
