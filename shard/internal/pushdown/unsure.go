package pushdown

import (
	"slices"
	"strings"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// A write that reads first sees every row as it was before, and every value apart from its column. This file refuses the
// statements for which one database would not.

func (p *planner) checkReadingFirst() error {
	switch {
	case p.Plan.SkipsLocks:
		return p.refuse("it skips locks of rows that only a later step would choose", "lock the rows first, and then write them by their numbers")
	case p.Has(p.Write.Returning, "SELECT"):
		return p.refuse("its RETURNING has a subquery", "read that afterwards")
	}
	for i, set := range p.Write.Sets {
		for j, other := range p.Write.Sets {
			if p.mayReadAssigned(set, other, j < i) && i != j {
				return p.refuse("the value of "+p.quote(set.Column)+" reads "+p.quote(other.Column)+", which it also sets",
					"set that column last, or in a statement of its own")
			}
		}
	}
	return p.checkListed()
}

// mayReadAssigned reports whether MySQL could give one assignment the value that another has just set, and a step could not.
// In a join, that depends on MySQL's plan.
func (p *planner) mayReadAssigned(set, other sqlplan.Set, isEarlier bool) bool {
	own, _ := p.assigned(set)
	target, field := p.assigned(other)
	joins := len(p.Top.Sources) > 1
	if !p.dialect.AssignsInTurn || field == nil || (!isEarlier && own == target) || (!joins && !p.Has(set.Value, "SELECT")) {
		return false
	}
	return slices.ContainsFunc(p.NamesIn(set.Value), func(name sqlplan.Name) bool {
		return strings.EqualFold(name.Column, field.Name) && p.mayMean(name, target)
	})
}

// assigned returns the column that an assignment sets, or nil and nil.
func (p *planner) assigned(set sqlplan.Set) (*sqlplan.Source, *dialect.Field) {
	for _, name := range p.NamesIn(set.Column) {
		for _, target := range p.Write.Targets {
			if field := p.field(target, name.Column); field != nil && p.owns(target, name) {
				return target, field
			}
		}
	}
	return nil, nil
}

// checkListed refuses to store an ENUM or a SET in a numeric column. One database stores its position, and a step its text.
func (p *planner) checkListed() error {
	into := map[sqlplan.Span]*dialect.Field{}
	for _, set := range p.Write.Sets {
		_, into[set.Value] = p.assigned(set)
	}
	if !p.Write.Query.Empty() && p.Top != nil && !slices.ContainsFunc(p.Top.Items, isStar) {
		for i, field := range p.insertedFields() {
			if i < len(p.Top.Items) {
				into[p.Top.Items[i].Span] = &field
			}
		}
	}
	for value, field := range into {
		if _, from := p.columnAt(value); from != nil && field != nil && from.Kind == dialect.Listed && field.Numeric() {
			return p.refuse("it stores "+p.quote(value)+", an ENUM or a SET, as a number", "write "+from.Name+" + 0 for its position")
		}
	}
	return nil
}
