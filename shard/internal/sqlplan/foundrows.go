package sqlplan

import (
	"fmt"
	"slices"
)

// SQL_CALC_FOUND_ROWS leaves a count on its connection, which FOUND_ROWS() reads. Across databases a query of its own counts the rows.

// noteFoundRows finds both of them.
func (p *parser) noteFoundRows() {
	for i, t := range p.tokens {
		switch {
		case t.sym == "SQL_CALC_FOUND_ROWS":
			p.plan.CountsRows, p.across = true, append(p.across, replace(t.Span, ""))
		case t.sym == "FOUND_ROWS" && p.is(i+1, "(") && p.is(i+2, ")"):
			p.plan.foundRows = append(p.plan.foundRows, p.span(part{i, i + 3}))
		}
	}
}

// CountOf returns the query for the number of rows that a read has without its LIMIT.
func (c *Cache) CountOf(plan *Plan, args []any) Statement {
	p := c.analyzer.parse(plan.SQL)
	all := part{0, len(p.tokens)}
	replacements := []replacement{insertAt(0, "SELECT COUNT(*) FROM ("),
		replace(Span{p.at(p.find(all, "ORDER", "LIMIT", "FOR", "LOCK") - 1).End, len(plan.SQL)}, ") AS counted")}
	// A subquery may not have two columns of one name, as a * over a join has.
	if b := p.top; b != nil && !b.distinct && !b.groupsRows() && !b.has("HAVING") {
		replacements = append(replacements, replace(p.span(part{b.items[0].expr.from, b.clauses["FROM"].from - 1}), " 1 "))
	}
	p.plan.unnamed = nil
	return p.plan.restate(replacements, slices.Clip(args))
}

// WithFoundRows returns the statement with a count in the place of each FOUND_ROWS().
func (p *Plan) WithFoundRows(count int64) string {
	var replacements []replacement
	for _, call := range p.foundRows {
		replacements = append(replacements, replace(call, fmt.Sprintf(" (%d + 0) ", count)))
	}
	return p.restate(replacements, nil).SQL
}
