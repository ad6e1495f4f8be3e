package sqlplan

import (
	"slices"
	"strconv"
	"strings"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/table"
)

// In a read over several shards, rows that tie in ORDER BY, or have no ORDER BY, could come in a different
// order for each page. So each LIMIT gets extra sort keys that make its order deterministic: the primary keys
// of its tables, or else the grouped or selected columns.

// compound is a UNION, INTERSECT or EXCEPT.
type compound struct {
	text part
	// first is the branch that names the columns. alone is true for a single query in parentheses, which is
	// combined with nothing.
	first *block
	alone bool
}

// Settle also adds the keys of the statement's unsharded tables as tie-breakers, and returns the new plan.
// homeKey returns a table's key columns.
func (c *Cache) Settle(plan *Plan, homeKey func(table string) []string) *Plan {
	p := c.analyzer.parse(plan.SQL)
	p.homeKey = homeKey
	if more := p.settleTies(); more != nil {
		return c.Plan(plan.restate(more, nil).SQL)
	}
	return plan
}

func (p *parser) settleTies() (added []replacement) {
	pages, settled := []*block(nil), map[*block]bool{}
	for _, b := range p.blocks {
		// SKIP LOCKED is used for job queues. A sort would make one worker lock all the rows.
		if b.has("LIMIT") && b.refs != nil && !b.branch && p.useOf(b) != AnyRow &&
			!p.isSelectedValue(b.text) && !p.has(b.clauses["FOR"], "SKIP") {
			pages = append(pages, b)
			if p.mayPassOnOrder(b) {
				pages = append(pages, slices.DeleteFunc(slices.Clone(p.blocks), func(inner *block) bool { return !inner.has("ORDER") })...)
			}
		}
	}
	for _, c := range p.compounds {
		switch {
		case c.first == nil || !p.has(c.text, "LIMIT") || p.isSelectedValue(c.text):
		case p.has(c.text, "ORDER"):
			added = append(added, p.sortAlsoBy(c.text, p.compoundKeys(c.first))...)
		case c.alone && !c.first.branch:
			pages = append(pages, c.first)
		} // any other compound is finished from all its rows, whose order is the same for each page
	}
	for _, b := range pages {
		if sorted := p.sortedSource(b); sorted != nil {
			b = sorted
		}
		if !settled[b] && !b.branch && !p.mayPassOnOrder(b) {
			settled[b], added = true, append(added, p.sortAlsoBy(b.text, p.tieBreakers(b))...)
		}
	}
	return added
}

// inheritsOrder reports whether the block returns its rows in the order in which it reads them.
func (b *block) inheritsOrder() bool { return !b.has("ORDER") && !b.groupsRows() && !b.distinct }

// mayPassOnOrder reports whether a block may inherit the order of a subquery that cannot be inspected,
// because it has a column list.
func (p *parser) mayPassOnOrder(b *block) bool {
	return b.inheritsOrder() && len(b.refs) == 1 && b.refs[0].renamed != nil && p.anywhere("ORDER")
}

// sortedSource returns the subquery whose order a block inherits, or nil. For a compound it returns the first block.
func (p *parser) sortedSource(b *block) *block {
	for b.inheritsOrder() && len(b.refs) > 0 && b.refs[0].source != nil && p.spend() {
		if len(b.refs) > 1 && !b.refs[0].source.has("LIMIT") {
			return nil // in a join, MySQL drops an order that has no LIMIT
		}
		b = b.refs[0].source
		if b.has("ORDER") || slices.ContainsFunc(p.compounds, func(c compound) bool { return c.first == b && p.has(c.text, "ORDER") }) {
			return b
		}
	}
	return nil
}

// compoundKeys returns the tie-breakers of a compound. It names the columns behind a *
// only if no name can be ambiguous.
func (p *parser) compoundKeys(first *block) []string {
	keys := positionsOf(first)
	var behind []*ref
	for _, it := range first.items {
		behind = append(behind, p.covered(first, it)...)
	}
	if len(behind) != 1 {
		return keys
	}
	for _, name := range p.keyOf(behind[0]) {
		if !slices.ContainsFunc(first.items, func(it item) bool { return it.name == dialect.Fold(name) }) {
			keys = append(keys, dialect.Quote(name))
		}
	}
	for _, it := range first.items {
		if it.aliased && behind[0].table != nil && behind[0].columns[it.name] == nil {
			keys = append(keys, dialect.Quote(it.name))
		}
	}
	return keys
}

// isSelectedValue reports whether a query lies within a select list. It then gives one value, and no page.
func (p *parser) isSelectedValue(query part) bool {
	return slices.ContainsFunc(p.blocks, func(b *block) bool {
		return len(b.items) > 0 && b.items[0].expr.from <= query.from && query.to <= b.items[len(b.items)-1].expr.to
	})
}

// sortAlsoBy adds the keys that a query's ORDER BY lacks. They get the direction of its last key, so that an
// index can still serve the sort.
func (p *parser) sortAlsoBy(query part, keys []string) []replacement {
	end := p.find(query, "LIMIT", "FOR", "LOCK")
	order, start, direction := part{p.find(query, "ORDER"), end}, " ORDER BY ", ""
	known := map[string]bool{}
	for _, term := range p.sortTerms(order.skip(2)) {
		known[p.plan.Text(term.Span)], start, direction = true, ", ", ""
		if strings.HasPrefix(term.Direction, " DESC") {
			direction = " DESC"
		}
	}
	if keys = slices.DeleteFunc(keys, func(key string) bool { return known[key] }); len(keys) == 0 {
		return nil
	}
	return []replacement{insertAt(p.at(end-1).End, start+strings.Join(keys, direction+", ")+direction+" ")}
}

func (p *parser) tieBreakers(b *block) (keys []string) {
	atHome := func(r *ref) bool { return r.home != "" }
	varies := func(it item) bool { return p.value(it.expr).Kind == Unknown }
	switch {
	case !slices.ContainsFunc(b.refs, func(r *ref) bool { return !atHome(r) }),
		b.items != nil && !slices.ContainsFunc(b.items, varies) && p.plan.Kind == Read:
		return nil // all its tables are at home, or all its rows are equal
	case !b.has("ORDER") && (b.windowed || p.has(b.clauses["GROUP"], "ROLLUP")):
		return nil // the last step sorts these rows anyway
	case b.distinct:
		return p.selectedKeys(b)
	case b.has("GROUP"):
		return p.groupedKeys(b)
	case b.aggregated:
		return nil
	}
	// The tables that the shards can join come first, so that their keys can be sorted there.
	refs := slices.Clone(b.refs)
	first := refs[max(slices.IndexFunc(refs, func(r *ref) bool { return r.group != nil }), 0)]
	slices.SortStableFunc(refs, func(x, y *ref) int { return rank(y.group == first.group) - rank(x.group == first.group) })
	for _, r := range refs {
		if r.determinedBy != nil || p.settledAfter(b, r) >= 0 {
			continue
		}
		names := p.keyOf(r)
		if names == nil && r.home == "" {
			return append(keys, p.selectedKeys(b)...)
		}
		for i, key := range quoted(r.alias, names) {
			// Sort by the bytes, which Go can merge, unlike text in a collation.
			if c := r.columns[dialect.Fold(names[i])]; r.derived && c != nil && c.Role == table.Plain && (c.Text || c.Listed || !c.Sortable) {
				key = "CAST(" + key + " AS " + p.Dialect.BytesType + ")"
			}
			keys = append(keys, key)
		}
	}
	return keys
}

func rank(first bool) int {
	if first {
		return 1
	}
	return 0
}

func quoted(alias string, names []string) (keys []string) {
	if alias != "" {
		alias = dialect.Quote(alias) + "."
	}
	for _, name := range names {
		keys = append(keys, alias+dialect.Quote(name))
	}
	return keys
}

// settledAfter returns the number of leading sort keys that identify a row of a sharded table, or -1 if all
// keys together do not.
func (p *parser) settledAfter(b *block, r *ref) int {
	if r.table == nil || r.derived || !b.has("ORDER") {
		return -1
	}
	missing := rowKey(r.table)
	for i, entry := range p.split(b.clauses["ORDER"], ",") {
		c := p.sortColumn(b, entry)
		if c.ref != r || c.Column == nil {
			continue
		}
		missing = slices.DeleteFunc(missing, func(own *table.Column) bool { return own == c.Column })
		if len(missing) == 0 || (c.UniqueAlone && c.NotNull && c.carriesGene()) {
			return i + 1
		}
	}
	return -1
}

// rowKey returns the columns that identify a row across all shards. Without a primary
// key, it returns all sortable columns.
func rowKey(t *table.Table) []*table.Column {
	key := slices.DeleteFunc(slices.Clone(t.InOrder), func(c *table.Column) bool { return !c.Primary })
	if len(key) == 0 {
		return slices.Concat(t.Carriers,
			slices.DeleteFunc(slices.Clone(t.InOrder), func(c *table.Column) bool { return c.Role != table.Plain || !c.Sortable }))
	}
	if !slices.ContainsFunc(key, func(c *table.Column) bool { return c.Role != table.Plain }) {
		key = append(key, t.Carriers[0])
	}
	return key
}

// keyOf names the columns that identify a row of the reference. It returns nil if they are not known.
func (p *parser) keyOf(r *ref) (names []string) {
	switch {
	case r.source != nil:
		return p.resultKey(r.source)
	case r.table != nil:
		for _, c := range rowKey(r.table) {
			names = append(names, c.Name)
		}
	case r.home != "" && p.homeKey != nil:
		return p.homeKey(r.home)
	default:
		return r.renamed
	}
	return names
}

// resultKey is keyOf for a query's result: its named columns, and the keys
// behind each *. Gene columns come first, since those can be merged.
func (p *parser) resultKey(b *block) (names []string) {
	if !p.spend() {
		return nil
	}
	items := slices.Clone(b.items)
	carries := func(it item) int { return rank(it.star || p.resolve(b.scope(), it.expr).carriesGene()) }
	slices.SortStableFunc(items, func(x, y item) int { return carries(y) - carries(x) })
	for _, it := range items {
		if it.name != "" {
			names = append(names, it.name)
		} else if text := p.textOf(it.expr); !it.star && !it.aliased && it.expr.size() > 1 &&
			text != "" && len(text) <= LongestInnerName && !strings.ContainsAny(text, "/-#\n") {
			names = append(names, p.Dialect.NameOf(text))
		}
		for _, r := range p.covered(b, it) {
			names = append(names, p.keyOf(r)...)
		}
	}
	return names
}

// covered returns the references that an item stands for, if it is a *.
func (p *parser) covered(b *block, it item) []*ref {
	if !it.star {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(b.refs), func(r *ref) bool {
		return it.expr.size() > 1 && !p.sameAlias(r.alias, p.at(it.expr.to-3).text)
	})
}

// positionsOf returns the positions "1", "2", ... of the selected columns, up to the first *.
func positionsOf(b *block) (keys []string) {
	for i := 0; i < len(b.items) && !b.items[i].star; i++ {
		keys = append(keys, strconv.Itoa(i+1))
	}
	return keys
}

// selectedKeys returns the selected columns as sort keys. Rows that still tie are equal,
// so their order does not matter.
func (p *parser) selectedKeys(b *block) []string {
	keys := positionsOf(b)
	rest := b.items[len(keys):]
	if i := slices.IndexFunc(b.items[:len(keys)], func(it item) bool { return p.resolve(b.scope(), it.expr).solid() }); i > 0 {
		keys[0], keys[i] = keys[i], keys[0] // a merge needs no key after a gene column
	}
	for _, it := range rest {
		for _, r := range p.covered(b, it) {
			for _, name := range p.keyOf(r) {
				// A bare * has a column of USING only once, from either table.
				if _, shared := b.sharedNames[dialect.Fold(name)]; it.expr.size() == 1 && (shared || b.natural) {
					keys = append(keys, dialect.Quote(name))
				} else {
					keys = append(keys, quoted(r.alias, []string{name})...)
				}
			}
		}
		_, _, isColumn := p.columnName(it.expr)
		switch text := p.textOf(it.expr); {
		case isColumn && text != "":
			keys = append(keys, text)
		case it.aliased && b.scope().unqualified(it.name).Column == nil: // otherwise a * may have that name too
			keys = append(keys, dialect.Quote(it.name))
		}
	}
	return keys
}

// groupedKeys repeats the keys of GROUP BY.
func (p *parser) groupedKeys(b *block) (keys []string) {
	for _, entry := range p.split(p.groupKeys(b), ",") {
		end := p.find(entry, "ASC", "DESC")
		text := p.textOf(part{entry.from, end})
		if text == "" {
			return append(keys, p.selectedKeys(b)...)
		}
		if p.is(end, "DESC") && end < entry.to && !b.has("ORDER") { // MySQL 5.7 sorts by GROUP BY ... DESC
			text += " DESC"
		}
		if keys = append(keys, text); p.sortColumn(b, entry).solid() && b.has("ORDER") {
			keys[0], keys[len(keys)-1] = text, keys[0] // as in selectedKeys
		}
	}
	return keys
}

// textOf returns an expression's text, for writing it a second time. It is empty if the expression has a
// placeholder, a subquery or a backslash.
func (p *parser) textOf(r part) string {
	if text := p.plan.Text(p.span(r)); !strings.ContainsAny(text, `?\`) && !p.tokens[r.from:r.to].anywhere("SELECT") {
		return text
	}
	return ""
}
