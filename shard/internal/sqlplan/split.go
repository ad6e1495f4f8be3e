package sqlplan

import (
	"slices"
	"strconv"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/table"
)

// Merge says how to combine the rows of several shards into the result that one database would return.
type Merge struct {
	Order []SortKey
	// Aggregates is set when the result is one row, and is parallel to its columns.
	Aggregates []Aggregate
	// Limit and Offset are of kind Null when the statement has none.
	Limit, Offset Value

	// Identity holds the indexes in Order of some keys whose values select one row of the result. It is nil if there are
	// none, or if the rows have little more than their keys.
	Identity []int

	hidden  []hiddenColumn
	leading bool
}

// hiddenColumn is an expression of the statement, with text around it, that is added to the select list.
type hiddenColumn struct {
	before string
	expr   Span
	after  string
}

// Hidden returns the number of columns that RenderRead adds.
func (m *Merge) Hidden() int { return len(m.hidden) }

// SortsText reports whether, according to the models, a sort key is text in a collation,
// which only a database can sort.
func (m *Merge) SortsText() bool {
	isText := func(key SortKey) bool {
		return key.Column != nil && (key.Column.Text || key.Column.Listed) && key.Column.Role == table.Plain
	}
	return slices.ContainsFunc(m.Order, isText) || slices.ContainsFunc(m.Aggregates, func(a Aggregate) bool { return isText(a.Key) })
}

// SortKey is one ORDER BY entry, or the argument of MIN or MAX.
type SortKey struct {
	Descending bool
	// Column is nil for an expression.
	Column *table.Column
	// Hidden is the index of the hidden column that holds its value.
	Hidden int
	// Timed is true if two more hidden columns follow: the value as Unix time, and as the number
	// YYYYMMDDhhmmss. They are needed because daylight saving time repeats or skips an hour of local time.
	Timed bool

	ref *ref
}

// Aggregate says how one result column is combined: it is added up, or taken from the shard that
// comes first by Key. Here a Timed Key has two further hidden columns: the Unix times of the local
// time one hour earlier and one hour later.
type Aggregate struct {
	Additive bool
	Key      SortKey
}

// planSplit decides whether the statement may run shard by shard.
func (p *parser) planSplit(top *block) {
	if p.plan.Insert != nil {
		if len(p.plan.Groups) > 0 {
			p.unsplittable("it inserts the result of a subquery")
		}
		return
	}
	p.checkRelevance(top)
	p.plan.PagesByShardID = p.plan.Kind == Read && top != nil && p.pagesByShardID(top)
	switch {
	case top == nil:
		p.unsplittable("it combines queries")
	case len(p.plan.Groups) != 1:
		p.plan.Limited = p.plan.Kind == Write && p.plan.Unsplittable == "" && p.picksByLimitedSubquery(top)
		p.unsplittable("it has a subquery or a table that is not tied to the others by gene columns")
	case top.whole() == nil:
		p.unsplittable("it reads a sharded table in a subquery, or beside rows that have no gene")
	case top.windowed:
		p.unsplittable("it has a window function")
	case p.plan.Kind == Read:
		p.planMerge(top)
	case top.distinct && !p.selectsGene(top):
		p.unsplittable("DISTINCT spans shards, since no selected column carries the gene")
	case top.has("LIMIT"):
		p.plan.Limited = p.plan.Unsplittable == "" && len(top.refs) == 1 && !top.refs[0].derived && !top.groupsRows() && !top.distinct &&
			(p.Dialect.UpdateLimit || p.plan.Copies != nil)
		p.unsplittable("a LIMIT on this write cannot be shared among shards")
	}
}

func (p *parser) pagesByShardID(b *block) bool {
	if !b.has("LIMIT") || len(p.sortTerms(b.clauses["ORDER"])) != 1 {
		return false
	}
	c := p.sortColumn(b, b.clauses["ORDER"])
	return c.Column != nil && c.PerShardID()
}

// picksByLimitedSubquery detects "WHERE x IN (SELECT ... LIMIT n)", which limits a write on a database
// without UPDATE ... LIMIT.
func (p *parser) picksByLimitedSubquery(top *block) bool {
	return !p.Dialect.UpdateLimit && len(top.refs) == 1 && len(p.blocks) == 2 &&
		p.blocks[0].has("LIMIT") && p.useOf(p.blocks[0]) == DistinctRows
}

func (p *parser) planMerge(b *block) {
	m := &Merge{}
	if m.Limit, m.Offset = p.page(b); m.Limit.Kind == Unknown {
		p.unsplittable("its LIMIT is an expression")
	}
	switch {
	case b.has("GROUP") && !p.groupsWithinGenes(b):
		p.unsplittable("its groups span shards, since GROUP BY has no gene column that is never NULL")
	case b.aggregated && !b.has("GROUP"):
		p.planAggregates(m, b)
	case b.distinct && !p.selectsGene(b):
		p.unsplittable("DISTINCT spans shards, since no selected column carries the gene")
	case b.has("ORDER"):
		p.planOrder(m, b)
		if m.leading = p.hasLeadingRows(m, b); !m.leading {
			m.Identity = p.identityOf(m, b)
		}
	case p.sortedSource(b) != nil:
		p.unsplittable("its order is that of a subquery")
	}
	if p.plan.outer == nil {
		p.unsplittable("its select list is not understood")
	}
	if p.plan.Unsplittable == "" {
		p.plan.Merge = m
	}
}

func (p *parser) groupsWithinGenes(b *block) bool {
	key := p.groupKey(b)
	return key.solid() || slices.ContainsFunc(b.terms, func(t *Cond) bool { return t.op == opIn && t.column == key })
}

// page returns a block's LIMIT and OFFSET. A missing one is Null. Both are Unknown if either is an expression.
func (p *parser) page(b *block) (limit, offset Value) {
	values := [2]Value{{Kind: Null}, {Kind: Null}}
	if !b.has("LIMIT") {
		return values[0], values[1]
	}
	parts := p.split(b.clauses["LIMIT"], ",", "OFFSET")
	if p.has(b.clauses["LIMIT"], ",") {
		slices.Reverse(parts)
	}
	for i, r := range parts {
		v := p.value(r)
		if i >= len(values) || (v.Kind != Param && v.Kind != Integer) {
			return Value{}, Value{}
		}
		values[i] = v
	}
	return values[0], values[1]
}

func (p *parser) planOrder(m *Merge, b *block) {
	// Keys that are not in the select list would change what DISTINCT compares.
	inStar := func(c column) bool {
		return slices.ContainsFunc(b.items, func(it item) bool {
			return slices.Contains(p.covered(b, it), c.ref) && (it.expr.size() > 1 || len(b.refs) == 1)
		})
	}
	aliases, byName, byColumn := b.aliases(), map[string]part{}, map[column]bool{}
	for _, it := range b.items {
		if span := p.span(it.expr); it.name == "" && !it.star { // its name is its text, which ORDER BY may quote
			it.name = dialect.Fold(p.Dialect.NameOf(p.plan.Text(span)))
			aliases[it.name] = aliases[it.name] || (byName[it.name].empty() && it.expr.size() > 1)
			if !byName[it.name].empty() {
				continue
			}
		}
		if earlier, ok := byName[it.name]; ok && aliases[it.name] && earlier != it.expr {
			p.unsplittable("two selected columns have one name")
		} else if !ok && it.name != "" {
			byName[it.name] = it.expr
		}
		byColumn[p.resolve(b.scope(), it.expr)] = true
	}
	firstStar := b.firstStar()
	size := 0
	for _, expr := range p.split(b.clauses["ORDER"], ",") {
		key := SortKey{Descending: p.is(expr.to-1, "DESC")}
		if p.is(expr.to-1, "ASC", "DESC") {
			expr.to--
		}
		qualifier, name, plain := p.columnName(expr)
		selected, named := byName[name]
		switch v := p.value(expr); {
		case v.Kind == Integer:
			n, _ := strconv.Atoi(v.Text)
			if n < 1 || n > len(b.items) || (firstStar >= 0 && n > firstStar) {
				p.unsplittable("ORDER BY counts columns past a *")
				return
			}
			expr, named = b.items[n-1].expr, true
		case v.Kind == Param:
			p.unsplittable("ORDER BY is a placeholder")
		case plain && qualifier == "" && named:
			if firstStar >= 0 && aliases[name] && b.scope().unqualified(name).Column != nil {
				p.unsplittable("ORDER BY names both an alias and a column")
			}
			expr = selected
		case v.Kind != Null && !p.hasOperand(expr):
			p.unsplittable("ORDER BY has a constant, which may be a position")
		default:
			named = false
			p.checkSortExpression(expr, aliases)
		}
		c := p.resolve(b.scope(), expr)
		if b.distinct && !named && (c.Column == nil || (!inStar(c) && !byColumn[c])) {
			p.unsplittable("DISTINCT is ordered by something that is not selected")
		}
		key.Column, key.ref = c.Column, c.ref
		m.Order = append(m.Order, p.hide(m, b, key, expr))
		size += p.span(expr).End - p.span(expr).Start
		if c.solid() && !c.outer {
			break // rows that tie so far come from one shard, which has sorted them by the remaining keys
		}
	}
	if size > 4*len(p.plan.SQL) {
		p.unsplittable("ORDER BY repeats a long expression")
	}
}

// identityOf returns Merge.Identity.
func (p *parser) identityOf(m *Merge, b *block) (keys []int) {
	if len(m.Order) == 0 || b.groupsRows() || b.distinct || b.has("HAVING") || (b.firstStar() < 0 && len(b.items) <= len(m.Order)+1) {
		return nil
	}
	last := m.Order[len(m.Order)-1]
	if last.ref == nil || !slices.Contains(b.refs, last.ref) || last.ref.derived || !(column{Column: last.Column, ref: last.ref}).solid() ||
		slices.ContainsFunc(b.refs, func(r *ref) bool { return !r.isDeterminedBy(last.ref) }) {
		return nil
	}
	if last.Column.UniqueAlone {
		return []int{len(m.Order) - 1}
	}
	for _, c := range rowKey(last.ref.table) {
		at := slices.IndexFunc(m.Order, func(key SortKey) bool { return key.Column == c && key.ref == last.ref })
		if at < 0 || (!c.Primary && c.Role == table.Plain) {
			return nil
		}
		if !m.Order[at].Timed { // a local time can mean two moments
			keys = append(keys, at)
		}
	}
	return keys
}

// hasOperand reports whether an expression has more than numbers and operators.
func (p *parser) hasOperand(r part) bool {
	return slices.ContainsFunc(p.tokens[r.from:r.to], func(t token) bool {
		return t.kind != symbol && t.kind != integerLiteral && t.sym != "TRUE" && t.sym != "FALSE"
	})
}

// hide adds the hidden columns that a sort key needs, and returns the key with their index set.
func (p *parser) hide(m *Merge, b *block, key SortKey, expr part) SortKey {
	span := p.span(expr)
	key.Hidden, key.Timed = len(m.hidden), p.Dialect.TimeZones && p.mayBeTemporal(expr, key.Column)
	if p.Dialect.TimesAreText {
		// The driver then returns the stored text, which is what SQLite sorts by.
		m.hidden = append(m.hidden, hiddenColumn{"+(", span, ")"})
		return key
	}
	m.hidden = append(m.hidden, hiddenColumn{"(", span, ")"})
	if key.Timed {
		open := "("
		if b.has("GROUP") {
			open = "ANY_VALUE(" // MySQL does not see that a function of a grouped expression is grouped too
		}
		m.hidden = append(m.hidden, hiddenColumn{open + "UNIX_TIMESTAMP(", span, "))"}, hiddenColumn{open + "(", span, ") + 0)"})
	}
	return key
}

// checkSortExpression marks the statement unsplittable if a sort key would mean something else in the select list.
func (p *parser) checkSortExpression(r part, aliases map[string]bool) {
	if r.empty() {
		p.unsplittable("ORDER BY is incomplete")
	}
	for i := r.from; i < r.to; i++ {
		switch t := p.tokens[i]; {
		case p.is(i, "RAND", "RANDOM", "UUID", "NULLS", "COLLATE"):
			p.unsplittable("ORDER BY uses " + t.sym)
		case aliases[dialect.Fold(t.text)] && t.kind != stringLiteral && !p.is(i-1, ".") && !p.is(i+1, "(", "."):
			p.unsplittable("ORDER BY computes with an alias")
		}
	}
}

func (p *parser) planAggregates(m *Merge, b *block) {
	if b.has("HAVING") {
		p.unsplittable("HAVING would judge each shard's share alone")
	}
	for _, it := range b.items {
		call, fallback := p.unwrap(it.expr), Value{Kind: Null}
		if p.isCall(call, "COALESCE", "IFNULL") {
			if args := p.split(p.inside(call.from+1), ","); len(args) == 2 {
				call, fallback = p.unwrap(args[0]), p.value(args[1])
			}
		}
		if !p.isCall(call, "COUNT", "SUM", "MIN", "MAX") || !p.aggregateAt(call.from) {
			p.unsplittable("only COUNT, SUM, MIN and MAX, each as a column of its own, can be combined")
			return
		}
		argument := p.inside(call.from + 1)
		c := p.resolve(b.scope(), p.drop(argument, "DISTINCT", "ALL"))
		aggregate := Aggregate{Additive: p.starts(call, "COUNT", "SUM")}
		switch {
		case !aggregate.Additive:
			aggregate.Key = p.hide(m, b, SortKey{Descending: p.starts(call, "MAX"), Column: c.Column}, call)
			if aggregate.Key.Timed {
				m.hidden = append(m.hidden,
					hiddenColumn{"UNIX_TIMESTAMP(", p.span(call), " - INTERVAL 1 HOUR)"},
					hiddenColumn{"UNIX_TIMESTAMP(", p.span(call), " + INTERVAL 1 HOUR)"})
			}
		case p.starts(argument, "DISTINCT") && (!c.carriesGene() || c.MayBeZero):
			p.unsplittable("DISTINCT spans shards, since its column does not carry the gene")
		case p.Dialect.HiddenDigits && p.starts(call, "SUM") && p.hidesDigits(argument, false):
			p.unsplittable("each shard would round its own sum of quotients")
		case fallback.Kind != Null && fallback != Value{Kind: Integer, Text: "0"}:
			p.unsplittable("a sum's default is not a literal 0")
		}
		m.Aggregates = append(m.Aggregates, aggregate)
	}
}
