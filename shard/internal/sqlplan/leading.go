package sqlplan

import "slices"

// No index can serve a sort by columns of two tables, such as an order's number and then its item's id, so
// MySQL would join all rows to sort them. To avoid that, a shard first sorts by the leading table's keys
// alone, takes the page's values of the last such key, and joins only the rows that have those values.

// mostRepeated limits the placeholders of such a statement, since its conditions are written twice.
const mostRepeated = 10_000

// Leads reports whether RenderRead looks for the leading rows first. m may be nil.
func (m *Merge) Leads() bool { return m != nil && m.leading }

// hasLeadingRows reports whether the merge's sort keys all belong to one table, end in a gene column, and
// are followed by a key of another table.
func (p *parser) hasLeadingRows(m *Merge, b *block) bool {
	varies := func(t token) bool {
		return slices.Contains(volatileFunctions(), t.sym) || t.kind == variable
	}
	entries := p.split(b.clauses["ORDER"], ",")
	if !p.Dialect.Networked || len(b.refs) < 2 || !b.has("LIMIT") ||
		len(m.Order) == 0 || len(m.Order) == len(entries) || p.plan.Unsplittable != "" ||
		b.groupsRows() || b.distinct || b.has("HAVING") || p.plan.Locks || p.plan.args > mostRepeated || slices.ContainsFunc(p.tokens, varies) {
		return false
	}
	var tables []*ref
	for _, entry := range entries[:len(m.Order)+1] {
		tables = append(tables, p.sortColumn(b, entry).ref)
	}
	tables = slices.Compact(tables)
	return len(tables) == 2 && tables[0] != nil && tables[1] != nil && m.Order[len(m.Order)-1].Column != nil
}

// amongLeading writes the condition that selects the rows of the first values.
func (b *builder) amongLeading(limit int64) {
	m, top := b.plan.Merge, b.plan.outer
	last := m.Order[len(m.Order)-1]
	b.copyKey(last)
	b.sql.WriteString(" IN (SELECT * FROM (SELECT ")
	b.copyKey(last)
	b.sql.WriteString(" AS shardgene_key ")
	b.copy(top.items.End, top.where.End)
	for i, k := range m.Order {
		b.sql.WriteString([]string{" ORDER BY ", ", "}[min(i, 1)])
		if b.copyKey(k); k.Descending {
			b.sql.WriteString(" DESC")
		}
	}
	b.sql.WriteString(" LIMIT ?) AS shardgene_leading)")
	b.args = append(b.args, limit)
}
