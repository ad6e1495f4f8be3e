package topology

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/shardgene/shardgene/shard/internal/catalog"
	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// Shard is a shard at run time.
type Shard struct {
	Name, Suffix string
	DB           *Database
	// Index is its place in the config.
	Index int
	// Statements and Errors count what was routed to it, and how much of that failed.
	Statements, Errors atomic.Int64
	// Inspected is set once all its tables exist, and have been held against the config.
	Inspected atomic.Bool
	// Keys holds each table's key as the shard stores it.
	Keys atomic.Pointer[map[*sqlplan.Column]*dialect.Column]

	ownership atomic.Pointer[Ownership]
	down      atomic.Bool
}

// Target is a database, under the name of the shard that is wanted in it.
type Target struct {
	Name string
	DB   *Database
}

// Target returns the shard's database under the shard's name.
func (s *Shard) Target() Target { return Target{s.Name, s.DB} }

// Ownership returns the latest reading of its catalog. It may be expired, or nil.
func (s *Shard) Ownership() *Ownership { return s.ownership.Load() }

// Up tells that the last reading succeeded.
func (s *Shard) Up() bool { return s.Ownership() != nil && !s.down.Load() }

// Owns asks the shard's catalog whether it owns all the genes now. With lock, none can be handed over until conn's transaction ends.
func (s *Shard) Owns(ctx context.Context, conn dialect.Conn, genes sqlplan.Genes, lock bool) (bool, error) {
	return catalog.DB{Conn: conn}.Owns(ctx, s.Name, slices.Collect(genes.All()), lock)
}

// Publish makes o the shard's Ownership, unless a reading that began later has come back first.
func (s *Shard) Publish(o *Ownership) {
	own := o.Since
	for {
		old := s.ownership.Load()
		o.Since = own
		if old.Registered() && old.Version == o.Version {
			o.Since = old.Since
		}
		if (old != nil && old.asked().After(o.asked())) || s.ownership.CompareAndSwap(old, o) {
			return
		}
	}
}

// Ownership is one reading of a shard's catalog. It does not change once it is published. Its methods accept nil.
type Ownership struct {
	// Genes is the shard's view of each gene. It is nil until the shard's set-up is finished.
	Genes []catalog.Gene
	// Marked lists the genes that are part of a move.
	Marked  []int
	Trust   time.Duration
	Expires time.Time
	// Version changes with any gene's record. Since is the RefreshSeq at which this Version was first read.
	Version, Since int64
}

// NewOwnership returns the Ownership of a reading that began at asked.
func NewOwnership(genes []catalog.Gene, asked time.Time, trust time.Duration) *Ownership {
	o := &Ownership{Genes: genes, Trust: trust, Expires: asked.Add(trust)}
	for gene, g := range genes {
		o.Version += g.Version
		if g.State != catalog.Steady {
			o.Marked = append(o.Marked, gene)
		}
	}
	return o
}

func (o *Ownership) asked() time.Time { return o.Expires.Add(-o.Trust) }

// Registered tells that the shard's set-up is finished.
func (o *Ownership) Registered() bool { return o != nil && o.Genes != nil }

// Fresh tells that it has not expired. It asks both clocks, since the monotonic one stands still while a machine is suspended.
func (o *Ownership) Fresh() bool {
	now := time.Now()
	return o != nil && now.Before(o.Expires) && now.UnixNano() < o.Expires.UnixNano()
}

// likelyFresh costs half as much as Fresh. It is enough for routing, since the guard asks Fresh afterwards.
func (o *Ownership) likelyFresh() bool { return o != nil && time.Until(o.Expires) > 0 }

// Owner returns the name of the gene's shard, or nothing if that is not recorded.
func (o *Ownership) Owner(gene int) string {
	if !o.Registered() {
		return ""
	}
	return o.Genes[gene].Owner
}

// GenesOf lists the genes whose owner is that shard.
func (o *Ownership) GenesOf(shard string) (genes []int) {
	for gene := 0; o != nil && gene < len(o.Genes); gene++ {
		if o.Genes[gene].Owner == shard {
			genes = append(genes, gene)
		}
	}
	return genes
}

// givesGenesTo tells that some gene's owner is that shard.
func (o *Ownership) givesGenesTo(shard string) bool {
	return o != nil && slices.ContainsFunc(o.Genes, func(g catalog.Gene) bool { return g.Owner == shard })
}

// Moving tells that a mover has yet to hand a gene over to the shard, or from it.
func (o *Ownership) Moving() bool {
	return o != nil && slices.ContainsFunc(o.Marked, func(gene int) bool { return o.Genes[gene].State != catalog.Gone })
}
