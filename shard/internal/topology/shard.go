package topology

import (
	"context"
	"slices"
	"sync/atomic"

	"gorm.io/gorm"

	"github.com/shardgene/shardgene/shard/internal/catalog"
	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
	"github.com/shardgene/shardgene/shard/internal/table"
)

// Shard is a shard at run time.
type Shard struct {
	Name, Suffix string
	DB           *Database
	// Dialector is the shard's own, whose options shape its DDL.
	Dialector gorm.Dialector
	// Index is its place in the config.
	Index int
	// Statements and Errors count what was routed to it, and how much of that failed.
	Statements, Errors atomic.Int64
	Inspection         Inspection

	ownership atomic.Pointer[Ownership]
	// problem is why the last refresh has failed, or nil.
	problem atomic.Pointer[error]
}

// Inspection is what the Inspector has found of a shard's stored tables.
type Inspection struct {
	// Complete is set once the shard has genes and all tables, and has passed the checks with those.
	// Until then, Progress is what it had the last time. It is nil before the first.
	Complete atomic.Bool
	Progress atomic.Pointer[Progress]
	// Keys holds each table's key, look-up columns and numbers that are text, as the shard stores them.
	Keys atomic.Pointer[map[*table.Column]*dialect.Column]
	// Unique holds each table's unique keys, and Stamps the ways in which the tables read the clock.
	Unique atomic.Pointer[map[*table.Table][]dialect.UniqueIndex]
	Stamps atomic.Pointer[[]Stamp]
}

// Progress is how far a shard has been filled.
type Progress struct {
	Tables   int
	HasGenes bool
}

// Repeat has the next refresh inspect the tables again.
func (i *Inspection) Repeat() {
	i.Progress.Store(nil)
	i.Complete.Store(false)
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

// Up tells that the last refresh succeeded.
func (s *Shard) Up() bool { return s.Ownership() != nil && s.problem.Load() == nil }

// Problem returns why the last refresh has failed, or nil.
func (s *Shard) Problem() error {
	if problem := s.problem.Load(); problem != nil {
		return *problem
	}
	return nil
}

// Owns asks the shard's catalog whether it owns all the genes now. With lock, none can be handed over until conn's transaction ends.
func (s *Shard) Owns(ctx context.Context, conn dialect.Conn, genes sqlplan.Genes, lock bool) (bool, error) {
	return catalog.DB{Conn: conn}.Owns(ctx, s.Name, slices.Collect(genes.All()), lock)
}

// Publish makes o the shard's Ownership.
func (s *Shard) Publish(o *Ownership) {
	if old := s.Ownership(); old.Registered() && old.Version == o.Version {
		o.Since = old.Since
	}
	s.ownership.Store(o)
	s.problem.Store(nil)
}

// fail keeps the Ownership of a shard that merely does not answer, since that holds until it expires.
func (s *Shard) fail(err error) {
	err = s.unanswered(err)
	s.problem.Store(&err)
	if fault.Permanent(err) {
		s.ownership.Store(nil)
	}
}

func (s *Shard) unanswered(err error) error {
	if err == nil || fault.Permanent(err) {
		return err
	}
	return fault.Unavailable(s.Name, err)
}

// latest returns the outcome of the last refresh.
func (s *Shard) latest() (*Ownership, error) {
	for {
		if err := s.Problem(); err != nil {
			return nil, err
		}
		// It is nil only if a refresh has failed between the two loads.
		if o := s.Ownership(); o != nil {
			return o, nil
		}
	}
}

// UniqueKeys returns those that a table had on the first shard that was seen to have it, or nil.
func (t *Topology) UniqueKeys(table *table.Table) []dialect.UniqueIndex {
	for _, s := range t.Shards {
		if all := s.Inspection.Unique.Load(); all != nil && (*all)[table] != nil {
			return (*all)[table]
		}
	}
	return nil
}
