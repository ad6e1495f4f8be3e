package route

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/placement"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
	"github.com/shardgene/shardgene/shard/internal/table"
)

// An old number's bits mean nothing, so the Resolver is asked for its row's gene.
// From there on it counts as a number of that gene, and all rules for numbers hold for it.

// OldNumber is an old number in a column of a table.
type OldNumber struct{ Table, Column, Number string }

// resolve looks up the old numbers without which the statement has no key.
func (r *routing) resolve(ctx context.Context, pinned bool) (err error) {
	// Only a change of a gene column needs the very gene. Anything else needs just the shard.
	exact := len(r.Plan.Assignments) > 0
	if r.caller.Resolver == nil || (pinned && !exact) {
		return nil
	}
	if !slices.ContainsFunc(r.Plan.Groups, r.needsLookup) {
		return nil
	}
	numbers := map[*table.Column][]string{}
	r.eachSought(func(column *table.Column, v sqlplan.Value) {
		if column.Role != table.Plain {
			numbers[column] = append(numbers[column], placement.ScalarIn(column, v, r.Args).String())
		}
	})
	if len(numbers) == 0 {
		return nil
	}
	r.Resolved, err = r.caller.Resolver.Resolve(ctx, r.Plan, numbers, exact)
	return err
}

// claims are the old numbers that a statement stores, by their column and the gene of the rows that they go into.
type claims map[claim][]string

type claim struct {
	column *table.Column
	gene   int
}

func (c *claims) add(column *table.Column, gene int, number placement.Scalar) {
	if *c == nil {
		*c = claims{}
	}
	(*c)[claim{column, gene}] = append((*c)[claim{column, gene}], number.String())
}

func (c *claims) addRow(s *placement.Schema, table *table.Table, gene int, values []placement.Scalar) {
	for i, column := range table.Carriers {
		if column.MayBeOld && s.MatchedGene(column, values[i]) == sqlplan.OldGene {
			c.add(column, gene, values[i])
		}
	}
}

// checkClaims refuses an old number that another gene's row has. No shard's
// unique index would notice that, and a child would be parted from its parent.
func (r *routing) checkClaims(ctx context.Context, all claims, sentinel error) error {
	if len(all) == 0 {
		return nil
	}
	stored := map[OldNumber]int{}
	for c, numbers := range all {
		var holders sqlplan.Genes
		if c.column.Role != table.Number || !r.caller.FreshNumbers {
			var err error
			if holders, err = r.caller.Resolver.Holders(ctx, r.Plan, c.column, numbers, c.gene); err != nil {
				return err
			}
		}
		for _, number := range numbers {
			key := OldNumber{c.column.Table, c.column.Name, number}
			if gene, twice := stored[key]; twice {
				holders.Add(gene)
			}
			stored[key] = c.gene
		}
		if !holders.Within(c.gene) {
			return c.refusal(sentinel)
		}
	}
	maps.Copy(stored, r.Stores)
	r.Stores = stored
	return nil
}

func (c claim) refusal(sentinel error) error {
	remedy := "give the row the same key as its parent"
	if c.column.Role == table.Number {
		remedy = "leave the number zero for Create to fill in, and keep a row with its owner"
	}
	return fault.Refuse(sentinel, c.column.Table, fmt.Sprintf("an old number in %s belongs to a row of another gene than %d", c.column.Name, c.gene), remedy)
}

// noteOwnNumber finds a number that the application has made itself. An upsert may be saving an
// old row again, and one with the row's gene may be the generator's, from before the boundary.
func (r *routing) noteOwnNumber(gene int, values []placement.Scalar) {
	for i, column := range r.Plan.Insert.Table.Carriers {
		hasGene := values[i].Kind == sqlplan.Integer && r.schema.Layout.Gene(orderno.ID(values[i].N)) == gene
		if column.Role == table.Number && !hasGene && r.Plan.Insert.Upsert.Empty() {
			r.OwnNumber = column
		}
	}
}
