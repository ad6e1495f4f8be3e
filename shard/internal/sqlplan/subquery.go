package sqlplan

import (
	"maps"
	"slices"

	"github.com/shardgene/shardgene/shard/internal/table"
)

// exists applies the condition of a correlated EXISTS subquery to the outer row.
func (p *parser) exists(s scope, sub *block) *Cond {
	g := sub.whole()
	if g == nil || g.cond == nil || sub.aggregated || sub.has("HAVING") || !slices.Contains(s.refs, g.leader.ref) {
		return nil
	}
	return &Cond{op: opAll, column: column{ref: g.leader.ref}, operands: []*Cond{g.cond}}
}

// inSubquery reads "x [NOT] IN (SELECT y ...)", where only rows of x's gene can match.
func (p *parser) inSubquery(s scope, left part, sub *block) *Cond {
	negated := !left.empty() && p.is(left.to-1, "NOT")
	if negated {
		left.to--
	}
	x := p.resolve(s, left)
	if p.needsOnlyGeneOf(x, negated, sub) {
		sub.whole().adopted = true
	}
	if negated {
		return nil
	}
	return p.drawnFrom(x, sub)
}

// needsOnlyGeneOf reports whether "x [NOT] IN (sub)" has the same result if sub sees only the rows of x's gene.
func (p *parser) needsOnlyGeneOf(x column, negated bool, sub *block) bool {
	if sub.whole() == nil || len(sub.items) != 1 || sub.has("LIMIT") || sub.windowed {
		return false
	}
	y := p.resolve(sub.scope(), sub.items[0].expr)
	if key := p.groupKey(sub); !x.ties(y) || y.outer || (sub.groupsRows() && !key.solid() && key != y) {
		return false
	}
	// A NULL on any shard changes what NOT IN returns.
	return !negated || (x.solid() && y.solid())
}

// drawnFrom returns the condition on x if x equals a value of the subquery: x has the gene of the row that
// the value comes from.
func (p *parser) drawnFrom(x column, sub *block) *Cond {
	if sub == nil || len(sub.items) != 1 || x.outer {
		return nil
	}
	y := p.pickedColumn(sub, sub.items[0])
	if !x.ties(y) || y.outer || y.ref.group.cond == nil {
		return nil
	}
	return &Cond{op: opAll, column: x, operands: []*Cond{y.ref.group.cond}}
}

// pickedColumn returns the column that an item's value comes from: the item itself, or
// the argument of its MIN or MAX.
func (p *parser) pickedColumn(b *block, it item) column {
	r := p.unwrap(it.expr)
	if p.isCall(r, "MIN", "MAX") {
		r = r.skip(1)
	}
	return p.resolve(b.scope(), r)
}

// adoptDerived treats a subquery in FROM as a sharded table. If each of its rows comes from rows of one gene,
// the enclosing block also takes over its routing. That never happens for a shared subquery (a WITH table),
// which other blocks may read too.
func (p *parser) adoptDerived(r *ref, sub *block, shared bool) {
	g := sub.whole()
	if g == nil || g.adopted {
		return
	}
	key := p.groupKey(sub)
	mixesGenes := sub.groupsRows() && key.Column == nil
	r.selfRouted = shared || mixesGenes || sub.has("LIMIT") || sub.windowed || (sub.distinct && !p.selectsGene(sub))
	// The group of rows whose key is NULL spans shards. A condition on the key itself excludes that group.
	keyOnly := sub.groupsRows() && !key.solid()
	switch {
	case r.selfRouted && g.cond == nil:
		return
	case r.selfRouted:
		p.unsplittable("a subquery in FROM limits, ranks or groups the rows of several shards")
	case keyOnly:
		p.unsplittable("a subquery groups by a column that may be NULL")
	}
	r.derived = true
	g.adopted, r.table, r.inner, r.columns = !r.selfRouted, g.table, g.cond, map[string]*table.Column{}
	p.exportColumns(r, sub, func(c column) bool {
		if mixesGenes {
			return c.carriesGene() && len(r.columns) == 0 // a second column could come from a row of another gene
		}
		return !keyOnly || c == key
	})
}

func (p *parser) exportColumns(r *ref, sub *block, wanted func(column) bool) {
	seen := map[string]bool{}
	export := func(name string, c column) {
		if !seen[name] && c.Column != nil && !c.outer && wanted(c) {
			exported := *c.Column
			exported.NotNull = c.NotNull && !c.ref.nullable && !r.selfRouted
			r.columns[name] = &exported
		}
		seen[name] = true
	}
	for _, it := range sub.items {
		switch {
		case it.star:
			if from := p.starRef(sub, it); from != nil {
				for _, name := range slices.Sorted(maps.Keys(from.columns)) {
					export(name, column{Column: from.columns[name], ref: from})
				}
			}
			return // columns that the model lacks could hide any later name
		case r.selfRouted:
			export(it.name, p.pickedColumn(sub, it))
		default:
			export(it.name, p.resolve(sub.scope(), it.expr))
		}
	}
}
