package route

import (
	"context"
	"database/sql/driver"
	"slices"

	"github.com/shardgene/shardgene/shard/internal/placement"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
	"github.com/shardgene/shardgene/shard/internal/table"
)

func noGenes(*table.Column) sqlplan.Genes { return sqlplan.Genes{} }

// needsLookup tells that the group has no key yet, and would have one if its values were looked up.
func (r *routing) needsLookup(g sqlplan.Group) bool {
	return r.genes(g.Cond).Any && !g.Cond.Genes(r.geneOf, noGenes).Any
}

// eachSought visits the values in the statement's conditions that could be looked up.
func (r *routing) eachSought(visit func(*table.Column, sqlplan.Value)) {
	for _, group := range r.Plan.Groups {
		group.Cond.Genes(func(column *table.Column, v sqlplan.Value) int {
			if r.geneOf(column, v) == sqlplan.OldGene {
				visit(column, v)
			}
			return sqlplan.NoGene
		}, noGenes)
	}
}

// find looks up the values of look-up columns without which the statement has no key.
func (r *routing) find(ctx context.Context, pinned bool) error {
	step := r.caller.Step
	if r.caller.Finder == nil || pinned || (step != nil && step.Within != nil) || !slices.ContainsFunc(r.Plan.Groups, r.needsLookup) {
		return nil
	}
	values := map[*table.Column][]driver.Value{}
	r.eachSought(func(column *table.Column, v sqlplan.Value) {
		if arg, ok := placement.ArgumentOf(v, r.Args); ok && column.Role == table.Plain {
			values[column] = append(values[column], arg)
		}
	})
	r.found, r.loose = map[*table.Column]sqlplan.Genes{}, true
	for column, sought := range values {
		genes, err := r.caller.Finder.Find(ctx, r.Plan, column, sought)
		if err != nil {
			return err
		}
		if genes.Any {
			genes, r.confined = r.allGenes(), true // a Scatter that needs no hint, and whose steps need none
		}
		r.found[column] = genes
	}
	return nil
}
