// Package lookup gets from a value that carries no gene to the genes of the rows that have it.
//
// Such values are those of look-up columns, and old numbers: order numbers and ids from before the shop had
// genes. A row with an old number lies where its key says, so a look-up finds that key. A source is a place where
// it looks: what the transaction has stored, the application's own function, and at last an index or all shards.
//
// The invariant: a value counts as absent only if a complete index lacks it, or the shards have answered for every gene.
// The rest of the plugin knows this package only as a route.Resolver and a route.Finder.
package lookup

import (
	"context"
	"fmt"

	"github.com/shardgene/shardgene/shard/internal/exec"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/index"
	"github.com/shardgene/shardgene/shard/internal/placement"
	"github.com/shardgene/shardgene/shard/internal/route"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
	"github.com/shardgene/shardgene/shard/internal/table"
)

// FindFunc is shard.Config.FindOld.
type FindFunc = func(ctx context.Context, table, column string, numbers []string) (keys map[string]string, err error)

// Resolver is a route.Resolver for one session.
type Resolver struct {
	schema  *placement.Schema
	owners  route.Owners
	sources []source
	// inside is asked before a number is refused, if there is a transaction. It sees what that has deleted.
	inside []source
}

// OnShards returns the resolver of a cluster's session. find may be nil.
func OnShards(x *index.Indexes, s *exec.Session, find FindFunc) *Resolver {
	r := &Resolver{schema: x.Schema, owners: s.Owners, sources: []source{application(find), indexOrShards(x, s, false)}}
	if s.Tx != nil {
		r.sources = append([]source{transaction(s.Tx)}, r.sources...)
		r.inside = []source{application(find), indexOrShards(x, s, true)}
	}
	return r
}

// Through returns a resolver whose only source is find.
func Through(s *placement.Schema, owners route.Owners, find FindFunc) *Resolver {
	return &Resolver{schema: s, owners: owners, sources: []source{application(find)}}
}

// Resolve implements route.Resolver.
func (r *Resolver) Resolve(ctx context.Context, plan *sqlplan.Plan, numbers map[*table.Column][]string, exact bool) (map[*table.Column]sqlplan.Genes, error) {
	var everything sqlplan.Genes
	var undivided bool
	if !exact {
		everything, undivided = allOnOneShard(ctx, r.schema, r.owners)
	}
	resolved := map[*table.Column]sqlplan.Genes{}
	for column, sought := range numbers {
		genes, err := everything, error(nil)
		columns := r.columnsFor(column)
		if column.Lookup && !writes(plan) {
			columns = columns[len(columns)-1:]
		}
		if !undivided {
			genes, err = r.find(ctx, r.sources, &search{plan: plan, approximate: !exact}, sought, columns...)
		}
		if err != nil {
			return nil, err
		}
		resolved[column] = genes
	}
	return resolved, nil
}

// allOnOneShard returns all genes, if one shard owns them and none is moving. No look-up is needed then.
func allOnOneShard(ctx context.Context, s *placement.Schema, owners route.Owners) (all sqlplan.Genes, ok bool) {
	_, ownership, err := owners.Owner(ctx, 0)
	if err != nil || len(ownership.Marked) > 0 {
		return all, false
	}
	all.Unite(ownership.Owned)
	return all, all.Len() == s.Layout.Capacity().Genes
}

// columnsFor lists where a column's number is looked for. A parent goes first by the parent's own row, which also covers the children that it has yet to get.
func (r *Resolver) columnsFor(column *table.Column) []*table.Column {
	if column.Role == table.Parent && column.Origin.Known() {
		return []*table.Column{r.schema.Named(column.Origin.Table).Column(column.Origin.Column), column}
	}
	return []*table.Column{column}
}

// Holders implements route.Resolver.
func (r *Resolver) Holders(ctx context.Context, plan *sqlplan.Plan, column *table.Column, numbers []string, gene int) (sqlplan.Genes, error) {
	holders, err := r.holders(ctx, r.sources, plan, column, numbers)
	if err == nil && !holders.Within(gene) && r.inside != nil {
		return r.holders(ctx, r.inside, plan, column, numbers)
	}
	return holders, err
}

func (r *Resolver) holders(ctx context.Context, sources []source, plan *sqlplan.Plan, column *table.Column, numbers []string) (sqlplan.Genes, error) {
	found, err := r.find(ctx, sources, &search{plan: plan}, numbers, r.columnsFor(column)...)
	if err != nil || (plan.Insert == nil && !found.Within(sqlplan.NoGene)) {
		return found, err
	}
	// A new row's children may be there before it.
	for _, t := range r.schema.Tables() {
		for _, child := range t.Carriers {
			if child.Role != table.Parent || column.Role != table.Number || child.Origin != column.Origin {
				continue
			}
			children, err := r.find(ctx, sources, &search{plan: plan}, numbers, child)
			if err != nil {
				return found, err
			}
			found.Unite(children)
		}
	}
	return found, nil
}

// find looks for each number in the first of the columns that has it.
func (r *Resolver) find(ctx context.Context, sources []source, s *search, numbers []string, columns ...*table.Column) (sqlplan.Genes, error) {
	s.rules, s.missing = &r.schema.Rules, map[string]bool{}
	for _, number := range numbers {
		s.missing[number] = true
	}
	for n, column := range columns {
		s.table, s.column, s.last = r.schema.Named(column.Table), column, n == len(columns)-1
		for i := 0; i < len(sources) && len(s.missing) > 0; i++ {
			if err := sources[i](ctx, s); err != nil {
				return s.genes, err
			}
		}
	}
	return s.genes, nil
}

// search is a look-up under way.
type search struct {
	rules *placement.Rules
	// plan is the statement that it serves.
	plan   *sqlplan.Plan
	table  *table.Table
	column *table.Column
	// approximate allows genes that have no such row. last tells that no further column is looked at.
	approximate, last bool
	// missing holds the numbers that are not yet found, and genes those of the others.
	missing map[string]bool
	genes   sqlplan.Genes
}

func (s *search) foundGene(number string, gene int) {
	s.genes.Add(gene)
	delete(s.missing, number)
}

func (s *search) foundKey(number, key string) error {
	gene, err := s.rules.Layout.StringKeyGene(key)
	if err != nil {
		return fault.Refuse(fault.ErrNoShardKey, s.table.Name, fmt.Sprintf("a row with an old %s has no valid key", s.column.Name), "fill it in; shardgene doctor lists such rows")
	}
	s.foundGene(number, gene)
	return nil
}
