package sqlplan

import (
	"slices"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/table"
)

// group is a set of table references in one block that have the same gene in every joined row. Such a join is
// the union of the joins within each shard.
type group struct {
	table *table.Table
	cond  *Cond
	// leader is a column of an enclosing block whose gene the group shares.
	leader column
	// adopted is true if another block's routing covers this group.
	adopted bool
}

func (b *block) unite(x, y *ref) {
	from, into := y.group, x.group
	for _, r := range b.refs {
		if r.group == from {
			r.group = into
		}
	}
}

// whole returns the group that holds all of the block's references, if there is one.
func (b *block) whole() *group {
	if b == nil || len(b.refs) == 0 || slices.ContainsFunc(b.refs, func(r *ref) bool { return r.group != b.refs[0].group }) {
		return nil
	}
	return b.refs[0].group
}

// formGroups ties a block's references together and works out each group's condition.
func (p *parser) formGroups(b *block) {
	b.sharedNames = map[string]bool{}
	for _, r := range b.refs {
		if r.table != nil {
			r.group = &group{table: r.table}
		}
		for _, name := range r.using {
			b.sharedNames[name] = false
		}
	}
	// The ON clause of an untied LEFT JOIN restricts only the joined table.
	own := map[*ref]*Cond{}
	reversed := slices.ContainsFunc(b.refs, func(r *ref) bool { return r.join == outerJoin })
	for i, r := range b.refs {
		terms := p.joinTerms(b, i, reversed)
		r.noteDetermined(terms, reversed)
		switch {
		case r.inOuterNest():
			b.tieOnce(terms, r)
		case !reversed && r.join == innerJoin:
			b.terms = append(b.terms, terms...)
		case reversed && len(b.refs) > 2:
		case !b.tieOnce(terms, r) && !reversed && r.group != nil:
			own[r] = combine(opAnd, terms).about(r.group)
		}
	}
	p.joinNests(b, reversed)
	b.terms = p.condition(b.scope(), b.clauses["WHERE"]).conjuncts(b.terms)
	for _, t := range b.terms {
		if t.isLocalTie() {
			b.unite(t.column.ref, t.other.ref)
		}
	}
	all := combine(opAnd, slices.Clone(b.terms))
	for _, r := range b.refs {
		if reversed && !slices.ContainsFunc(b.refs, func(other *ref) bool { return other != r && other.group == r.group }) {
			own[r] = r.inner // an untied derived table needs only its own rows, whatever the join is
		}
		if r.group != nil && !slices.Contains(p.groups, r.group) {
			r.group.cond = all.about(r.group)
			r.group.adopted = !slices.ContainsFunc(b.refs, func(other *ref) bool { return other.group == r.group && !other.selfRouted })
			p.groups = append(p.groups, r.group)
		}
		if own[r] != nil {
			r.group.cond = combine(opAnd, []*Cond{r.group.cond, own[r]})
		}
	}
	b.followOuter()
}

// joinTerms returns the conditions that hold when the reference at index i has a matching row.
func (p *parser) joinTerms(b *block, i int, reversed bool) []*Cond {
	r := b.refs[i]
	terms := p.condition(scope{b, b.refs[r.scope : i+1]}, r.on).conjuncts(nil)
	if r.inner != nil {
		terms = append(terms, &Cond{op: opAll, column: column{ref: r}, operands: []*Cond{r.inner}})
	}
	for _, name := range r.using {
		// The name stands for the first table's column; a later one may have been NULL-extended.
		first := b.refs[r.scope]
		x, y := column{Column: first.columns[name], ref: first}, column{Column: r.columns[name], ref: r}
		b.sharedNames[name] = x.ties(y) && !reversed && r.scope == 0
		if x.ties(y) {
			terms = append(terms, &Cond{op: opTie, column: x, other: y})
		}
	}
	return terms
}

// noteDetermined sets determinedBy if r is joined on one of its unique gene columns.
func (r *ref) noteDetermined(terms []*Cond, reversed bool) {
	for _, t := range terms {
		for _, sides := range [...][2]column{{t.column, t.other}, {t.other, t.column}} {
			own, other := sides[0], sides[1]
			if t.op == opTie && !reversed && own.ref == r && own.UniqueAlone && !r.derived && other.ref != r && !other.outer {
				r.determinedBy = other.ref
			}
		}
	}
}

// isDeterminedBy reports whether each row of other is joined to at most one row of r.
func (r *ref) isDeterminedBy(other *ref) bool {
	for steps := 0; r != nil && r != other && steps < MaxTables; steps++ {
		r = r.determinedBy
	}
	return r == other
}

// isLocalTie reports whether c ties two tables of its own block.
func (c *Cond) isLocalTie() bool { return c.op == opTie && !c.column.outer && !c.other.outer }

// tieOnce ties an outer-joined table, or nest of tables, to at most one earlier table. A second tie would
// also tie the two earlier tables to each other, which is wrong for a row without a match.
func (b *block) tieOnce(terms []*Cond, joined ...*ref) bool {
	for _, t := range terms {
		if t.isLocalTie() && slices.Contains(joined, t.column.ref) != slices.Contains(joined, t.other.ref) {
			b.unite(t.column.ref, t.other.ref)
			return true
		}
	}
	return false
}

// followOuter finds the groups of a correlated subquery that have the same gene as the outer row.
func (b *block) followOuter() {
	for _, t := range b.terms {
		if t.op != opTie || t.column.outer == t.other.outer {
			continue
		}
		inner, outer := t.column, t.other
		if inner.outer {
			inner, outer = outer, inner
		}
		inner.ref.group.leader, inner.ref.group.adopted = outer, true
	}
}

func (b *block) groupsRows() bool { return b.aggregated || b.has("GROUP") }

// groupKeys returns the list of GROUP BY, without any ROLLUP.
func (p *parser) groupKeys(b *block) part {
	keys := b.clauses["GROUP"]
	if keys.to = p.find(keys, "WITH"); p.isCall(keys, "ROLLUP") {
		return p.inside(keys.from + 1)
	}
	return keys
}

// groupKey returns the GROUP BY column that best keeps each group within one gene.
func (p *parser) groupKey(b *block) column {
	var best column
	if !b.has("GROUP") || p.has(b.clauses["GROUP"], "ROLLUP", "CUBE") {
		return best
	}
	aliases := b.aliases()
	for _, key := range p.split(b.clauses["GROUP"], ",") {
		qualifier, name, _ := p.columnName(key)
		c := p.resolve(b.scope(), p.selected(b, key))
		// GROUP BY prefers a column to an alias, so a name that is both must mean the same either way.
		named := p.resolve(b.scope(), key)
		if c.carriesGene() && !c.outer && !c.MayBeZero && (qualifier != "" || !aliases[name] || named == c) && !best.solid() {
			best = c
		}
	}
	return best
}

func (b *block) aliases() map[string]bool {
	names := map[string]bool{}
	for _, it := range b.items {
		if it.aliased {
			names[it.name] = true
		}
	}
	return names
}

// selectsGene reports whether the select list has a gene column that is always set, so that rows of different
// genes cannot be equal.
func (p *parser) selectsGene(b *block) bool {
	return slices.ContainsFunc(b.items, func(it item) bool {
		if r := p.starRef(b, it); r != nil {
			return slices.ContainsFunc(r.table.Carriers, func(c *table.Column) bool {
				return column{Column: r.columns[dialect.Fold(c.Name)], ref: r}.solid()
			})
		}
		c := p.resolve(b.scope(), it.expr)
		return c.solid() && !c.outer
	})
}

// starRef returns the one reference that * or name.* stands for.
func (p *parser) starRef(b *block, it item) *ref {
	for _, r := range b.refs {
		alone := it.expr.size() == 1 && len(b.refs) == 1
		if it.star && r.table != nil && (alone || (it.expr.size() == 3 && p.sameAlias(r.alias, p.at(it.expr.from).text))) {
			return r
		}
	}
	return nil
}
