package shard

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// An old number's bits mean nothing. Its row lies where its key says, so a
// statement that names it first finds that key; see find.go. From there on the
// number counts as one of that gene, and all rules for numbers hold for it.

func (c *Config) hasOld() bool { return c.OldBelow > 0 || c.IsOld != nil }

func (c *Cluster) isOld(id orderno.ID) bool {
	return id < c.cfg.OldBelow || (c.cfg.IsOld != nil && c.cfg.IsOld(id))
}

// locate finds the genes of the old numbers without which a statement has no key.
func (c *conn) locate(ctx context.Context, r *route, pinned bool) error {
	cluster := c.cluster
	geneOf := func(column *sqlplan.Column, v sqlplan.Value) int {
		return cluster.matchedGene(column, scalarIn(column, v, r.args))
	}
	none := func(*sqlplan.Column) sqlplan.Genes { return sqlplan.Genes{} }
	// Only a change of a gene column needs the very gene. Anything else needs just the shard.
	needsGene := len(r.plan.Assignments) > 0
	if (pinned && !needsGene) || !slices.ContainsFunc(r.plan.Groups, func(g sqlplan.Group) bool {
		return r.genes(cluster, g.Cond).Any && !g.Cond.Genes(geneOf, none).Any
	}) {
		return nil
	}
	numbers := map[*sqlplan.Column][]string{}
	for _, group := range r.plan.Groups {
		group.Cond.Genes(func(column *sqlplan.Column, v sqlplan.Value) int {
			if geneOf(column, v) == sqlplan.OldGene {
				numbers[column] = append(numbers[column], scalarIn(column, v, r.args).String())
			}
			return sqlplan.NoGene
		}, none)
	}
	r.found = map[*sqlplan.Column]sqlplan.Genes{}
	if !needsGene {
		if everything, ok := c.undivided(ctx); ok {
			for column := range numbers {
				r.found[column] = everything
			}
			return nil
		}
	}
	for column, old := range numbers {
		genes, err := c.find(ctx, r.plan, column, old)
		if err != nil {
			return err
		}
		r.found[column] = genes
	}
	return nil
}

// undivided returns all genes, if one shard owns them and none is moving.
func (c *conn) undivided(ctx context.Context) (all sqlplan.Genes, ok bool) {
	s, w, err := c.owner(ctx, 0)
	if err != nil || len(w.marked) > 0 {
		return all, false
	}
	for gene, g := range w.genes {
		if g.Owner != s.name {
			return sqlplan.Genes{}, false
		}
		all.Add(gene)
	}
	return all, true
}

// oldNumber is an old number in a column of a table.
type oldNumber struct{ table, column, number string }

// oldUses are the old numbers that a statement stores, with the gene of the rows that they go into.
type oldUses map[oldUse][]string

type oldUse struct {
	column *sqlplan.Column
	gene   int
}

func (u *oldUses) add(column *sqlplan.Column, gene int, s scalar) {
	if *u == nil {
		*u = oldUses{}
	}
	(*u)[oldUse{column, gene}] = append((*u)[oldUse{column, gene}], s.String())
}

// checkOldUses refuses an old number that another gene's row has. No shard's
// unique index would notice that, and a child would be parted from its parent.
func (c *conn) checkOldUses(ctx context.Context, r *route, uses oldUses, sentinel error) error {
	if len(uses) == 0 {
		return nil
	}
	stored := map[oldNumber]int{}
	for use, numbers := range uses {
		column := use.column
		found, err := c.findHolders(ctx, r.plan, column, numbers)
		if err == nil && !found.Within(use.gene) && c.tx != nil {
			own := *c
			own.inTransaction = true
			found, err = own.findHolders(ctx, r.plan, column, numbers)
		}
		if err != nil {
			return err
		}
		for _, number := range numbers {
			key := oldNumber{column.Table, column.Name, number}
			if gene, twice := stored[key]; twice {
				found.Add(gene)
			}
			stored[key] = use.gene
		}
		if !found.Within(use.gene) {
			remedy := "give the row the same key as its parent"
			if column.Role == sqlplan.Number {
				remedy = "leave the number zero for Create to fill in, and keep a row with its owner"
			}
			return refuse(sentinel, column.Table, fmt.Sprintf("an old number in %s belongs to a row of another gene than %d", column.Name, use.gene), remedy)
		}
	}
	if r.stores == nil {
		r.stores = map[oldNumber]int{}
	}
	maps.Copy(r.stores, stored)
	return nil
}

// findHolders is find for numbers that are being stored. A new row's children may be there before it.
func (c *conn) findHolders(ctx context.Context, plan *sqlplan.Plan, column *sqlplan.Column, numbers []string) (found sqlplan.Genes, err error) {
	if column.Role == sqlplan.Number && c.freshNumbers {
		return found, nil
	}
	if found, err = c.find(ctx, plan, column, numbers); err != nil || (plan.Insert == nil && !found.Within(sqlplan.NoGene)) {
		return found, err
	}
	for _, t := range c.cluster.inOrder {
		for _, child := range t.Carriers {
			if child.Role == sqlplan.Parent && child.Origin == column {
				children, err := c.findIn(ctx, plan, numbers, child)
				if err != nil {
					return found, err
				}
				found.Unite(children)
			}
		}
	}
	return found, nil
}
