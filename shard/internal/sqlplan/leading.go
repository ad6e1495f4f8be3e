package sqlplan

import "slices"

// No index can serve a sort by columns of two tables, such as an order's number and then its item's id, so
// MySQL would join all rows to sort them. To avoid that, a shard first sorts by the leading table's keys
// alone, takes the page's values of the last such key, and joins only the rows that have those values.

// mostRepeated limits the placeholders of such a statement, since its conditions are written twice.
const mostRepeated = 10_000

// leadingRows holds the clauses that are written twice. Without a WHERE, where is the empty span at the end of from.
type leadingRows struct{ from, where Span }

// Leads reports whether RenderMerge looks for the leading rows first. m may be nil.
func (m *Merge) Leads() bool { return m != nil && m.leading != nil }

// planLeadingRows returns nil unless the merge's sort keys all belong to one table, end in a gene column, and
// are followed by a key of another table.
func (p *parser) planLeadingRows(m *Merge, b *block) *leadingRows {
	varies := func(t token) bool {
		return slices.Contains(volatileFunctions(), t.sym) || t.kind == variable
	}
	entries := p.split(b.clauses["ORDER"], ",")
	if !p.Dialect.Networked || len(b.refs) < 2 || !b.has("LIMIT") ||
		len(m.Order) == 0 || len(m.Order) == len(entries) || p.plan.Unsplittable != "" ||
		b.groupsRows() || b.distinct || b.has("HAVING") || p.plan.Locks || p.plan.args > mostRepeated || slices.ContainsFunc(p.tokens, varies) {
		return nil
	}
	var tables []*ref
	for _, entry := range entries[:len(m.Order)+1] {
		tables = append(tables, p.sortColumn(b, entry).ref)
	}
	if tables = slices.Compact(tables); len(tables) != 2 || tables[0] == nil || tables[1] == nil || m.Order[len(m.Order)-1].Column == nil {
		return nil
	}
	l := &leadingRows{from: p.span(b.clauses["FROM"])}
	if l.where = (Span{l.from.End, l.from.End}); b.has("WHERE") {
		l.where = p.span(b.clauses["WHERE"])
	}
	return l
}

// render writes the statement from its FROM to the end of its WHERE, and returns the offset at which copying
// continues. If l is nil, it writes nothing.
func (l *leadingRows) render(b *builder, m *Merge, limit int64) (next int) {
	if l == nil {
		return m.hiddenAt
	}
	key := func(k SortKey) { b.copy(m.hidden[k.Hidden].expr.Start, m.hidden[k.Hidden].expr.End) }
	last := m.Order[len(m.Order)-1]
	b.copy(m.hiddenAt, l.from.End)
	b.sql.WriteString(" WHERE ")
	if !l.where.Empty() {
		b.sql.WriteString("(")
		b.copy(l.where.Start, l.where.End)
		b.sql.WriteString(") AND ")
	}
	key(last)
	b.sql.WriteString(" IN (SELECT * FROM (SELECT ")
	key(last)
	b.sql.WriteString(" AS shardgene_key FROM ")
	b.copy(l.from.Start, l.where.End)
	for i, k := range m.Order {
		b.sql.WriteString([]string{" ORDER BY ", ", "}[min(i, 1)])
		if key(k); k.Descending {
			b.sql.WriteString(" DESC")
		}
	}
	b.sql.WriteString(" LIMIT ?) AS shardgene_leading) ")
	b.args = append(b.args, limit)
	return l.where.End
}
