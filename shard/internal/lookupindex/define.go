package lookupindex

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/shardgene/shardgene/shard/internal/catalog"
	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/pool"
	"github.com/shardgene/shardgene/shard/internal/table"
	"github.com/shardgene/shardgene/shard/internal/topology"
)

// Column is a column of a sharded table that has a look-up index, or is to get one.
type Column struct {
	*Indexes
	Table *table.Table
	Name  string
}

// records is what all shards say of one index.
type records struct {
	// Lookup is the record with the most advanced state. Its State is empty if no shard has a record.
	catalog.Lookup
	// everywhere is true if all shards have it in that state.
	everywhere bool
	// lowest is the lowest OldBelow of any record.
	lowest int64
}

// shards lists the shards that are set up.
func (x *Indexes) shards() []*topology.Shard {
	return slices.DeleteFunc(slices.Clone(x.Topology.Shards), func(s *topology.Shard) bool { return !s.Ownership().Registered() })
}

// owners lists the shards that own genes.
func (x *Indexes) owners() []*topology.Shard {
	return slices.DeleteFunc(x.shards(), func(s *topology.Shard) bool { return len(s.Ownership().Claimed()) == 0 })
}

// records reads every shard's catalog.
func (c Column) records(ctx context.Context) (all records, err error) {
	_ = c.Topology.History.Check(ctx, c.Topology.Member(c.Topology.Home)) // if home is down, its statements say so
	if err := errors.Join(append(c.Topology.RefreshAll(ctx), c.Topology.HomeProblem())...); err != nil {
		return all, err
	}
	if _, errs := c.Topology.SortByOwner(ctx, c.Topology.AllGenes()); errs != nil {
		return all, errors.Join(errs...)
	}
	all.lowest = math.MaxInt64
	order, seen := []string{"", catalog.Building, catalog.Ready, catalog.Dropping}, map[string]bool{}
	for _, s := range c.shards() {
		var own catalog.Lookup
		if o := s.Ownership(); o != nil && o.Lookup(c.Table.Name, c.Name) != nil {
			own = *o.Lookup(c.Table.Name, c.Name)
			all.lowest = min(all.lowest, own.OldBelow)
		}
		if seen[own.State] = true; slices.Index(order, own.State) > slices.Index(order, all.State) {
			all.Lookup = own
		}
	}
	all.everywhere = len(seen) == 1
	return all, nil
}

// Record returns the index's record. Its State is empty if there is none.
func (c Column) Record(ctx context.Context) (catalog.Lookup, error) {
	all, err := c.records(ctx)
	return all.Lookup, err
}

// define derives the index's record from the stored column. It fails if that contradicts the existing record.
func (c Column) define(ctx context.Context, recorded catalog.Lookup) (catalog.Lookup, error) {
	record, first := recorded, "its look-up index"
	for _, s := range c.owners() {
		found, err := c.stored(ctx, s)
		switch {
		case err != nil:
			return record, err
		case found.Problem != "":
			return record, unindexable(c.Table, s.Name, c.Name, found.Problem)
		case !found.Leads:
			return record, c.Table.Invalid(fmt.Sprintf("on shard %q no index begins with the look-up column %s", s.Name, c.Name),
				`add one, as with gorm:"index"`)
		case record.State == "":
			record = catalog.Lookup{
				Table: c.Table.Name, Column: c.Name, Type: found.Type, Unique: found.Unique, State: catalog.Building,
				OldBelow: c.Schema.IndexedBelow(c.Table.Lookup(c.Name)),
			}
			first = fmt.Sprintf("shard %q", s.Name)
		case record.Type != found.Type || record.Unique != found.Unique:
			return record, c.Table.Invalid(fmt.Sprintf("on shard %q the column %s is %s, but %s has it as %s",
				s.Name, c.Name, kind(found.Type, found.Unique), first, kind(record.Type, record.Unique)),
				"make it the same on all shards, then drop its look-up index and build it again")
		}
	}
	return record, nil
}

func unindexable(t *table.Table, shard, column, problem string) error {
	return t.Invalid(fmt.Sprintf("on shard %q the look-up column %s %s", shard, column, problem),
		`correct it, as with gorm:"size:191;index", or remove it from Lookups`)
}

func (c Column) stored(ctx context.Context, s *topology.Shard) (dialect.Indexable, error) {
	found, err := c.Schema.Dialect.Indexable(ctx, s.DB.Pool, c.Table.Name+s.Suffix, c.Name)
	return found, fault.OnShard(s.Name, err)
}

func kind(typ string, unique bool) string {
	if unique {
		return "unique " + typ
	}
	return typ
}

// onCatalogs applies a change to each database's catalog, and then refreshes this instance's copies.
func (x *Indexes) onCatalogs(ctx context.Context, change func(*topology.Shard, catalog.DB) error) error {
	done := map[*pool.Database]bool{}
	for _, s := range x.shards() {
		if done[s.DB] {
			continue
		}
		if err := change(s, x.Topology.Catalog(s.DB.Pool)); err != nil {
			return fault.OnShard(s.Name, err)
		}
		done[s.DB] = true
	}
	return errors.Join(x.Topology.RefreshAll(ctx)...)
}
