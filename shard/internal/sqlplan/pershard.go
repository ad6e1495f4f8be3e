package sqlplan

import (
	"slices"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/table"
)

// The values of a PerShardID repeat on other shards. This file finds the statements that would therefore
// confuse the rows of two owners.

// noteShardIDs sets the plan's NamesShardID, PicksByShardID and GroupsByShardID.
func (p *parser) noteShardIDs() {
	if !p.hasColumn(func(c *table.Column) bool { return c.PerShardID() }) {
		return
	}
	p.plan.NamesShardID = p.namesShardID()
	for _, b := range p.blocks {
		p.eachComparison(b, func(c comparison) { p.plan.PicksByShardID = p.plan.PicksByShardID || p.picksByShardID(b, c) })
		for _, keys := range p.groupings(b) {
			p.plan.GroupsByShardID = p.plan.GroupsByShardID || p.onlyShardID(b, keys)
		}
	}
}

// joinsAcross reports whether a join may pair rows of different genes. If all tables are tied, it stays
// within one gene, where the id is unique.
func (p *parser) joinsAcross() bool { return len(p.plan.Groups) > 1 || p.plan.HomeTable != "" }

func (p *parser) picksByShardID(b *block, c comparison) bool {
	isID := func(operand part) bool {
		if members := p.tuple(operand); members != nil {
			return p.onlyShardID(b, members)
		}
		return p.onlyShardID(b, []part{operand})
	}
	if c.plain.empty() || !slices.ContainsFunc(c.operands, isID) {
		return false
	}
	return p.joinsAcross() || slices.ContainsFunc(c.operands, func(operand part) bool { return p.origin(b, operand) == nil })
}

// onlyShardID reports whether the keys include a PerShardID, but no gene column that would distinguish its owners.
func (p *parser) onlyShardID(b *block, keys []part) (found bool) {
	for _, key := range keys {
		c := p.origin(b, key)
		if c != nil && c.Role != table.Plain {
			return false
		}
		found = found || (c != nil && c.PerShardID() && !p.starts(key, "MIN", "MAX"))
	}
	return found
}

// groupings returns each list of expressions by which the block groups rows: those of
// GROUP BY, DISTINCT and PARTITION BY.
func (p *parser) groupings(b *block) (all [][]part) {
	var groupBy, selected []part
	for _, key := range p.split(p.groupKeys(b), ",") {
		groupBy = append(groupBy, p.selected(b, key))
	}
	for _, it := range b.items {
		selected = append(selected, it.expr)
	}
	if (b.distinct || b.inUnionDistinct) && p.useOf(b) != AnyRow && b.firstStar() < 0 {
		all = append(all, selected)
	}
	if b.outer != nil && b.whole() != nil && b.whole().adopted {
		return nil // it sees only the rows of one gene at a time
	}
	p.eachOwnToken(b, func(i int) {
		switch {
		case p.is(i, "DISTINCT") && p.is(i-1, "(") && p.aggregateAt(i-2):
			list := p.inside(i - 1).skip(1)
			list.to = p.find(list, "ORDER", "SEPARATOR")
			all = append(all, slices.Concat(groupBy, p.split(list, ",")))
		case p.is(i, "PARTITION") && p.is(i+1, "BY") && p.is(i-1, "("):
			list := p.inside(i - 1).skip(2)
			list.to = p.find(list, "ORDER", "ROWS", "RANGE")
			all = append(all, p.split(list, ","))
		}
	})
	return append(all, groupBy)
}

// namesShardID reports whether a WHERE or a join condition names a PerShardID. It compares only names.
func (p *parser) namesShardID() bool {
	aliases := map[string][]string{} // by column name, the tables that have such a column
	for _, b := range p.blocks {
		for _, ref := range b.refs {
			for name, column := range ref.columns {
				if column != nil && column.PerShardID() {
					aliases[name] = append(aliases[name], dialect.Fold(ref.alias))
				}
			}
		}
	}
	inCondition := []bool{false} // for each open parenthesis
	for i := 0; i < len(p.tokens) && len(aliases) > 0; i++ {
		last := len(inCondition) - 1
		switch owners := aliases[p.folded(i)]; {
		case p.is(i, "("):
			inCondition = append(inCondition, inCondition[last])
		case p.is(i, ")"):
			inCondition = inCondition[:max(last, 1)]
		case p.is(i, "WHERE"):
			inCondition[last] = true
		case p.is(i, "ON", "USING"):
			inCondition[last] = p.joinsAcross()
		case p.is(i, "GROUP", "ORDER", "SET", "UNION", "RETURNING"):
			inCondition[last] = false
		case inCondition[last] && p.at(i).isName() && owners != nil && (!p.is(i-1, ".") || slices.Contains(owners, p.folded(i-2))):
			return true
		}
	}
	return false
}
