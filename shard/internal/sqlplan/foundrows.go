package sqlplan

import (
	"fmt"
	"slices"
)

// SQL_CALC_FOUND_ROWS leaves a count on its connection, which FOUND_ROWS() reads. For a statement that spans
// databases, a separate query counts the rows instead.

// noteFoundRows finds SQL_CALC_FOUND_ROWS and FOUND_ROWS().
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

// CountOf returns a query that counts the rows that a read would return without its LIMIT.
func (c *Cache) CountOf(plan *Plan, args []any) Statement {
	p := c.analyzer.parse(plan.SQL)
	all := part{0, len(p.tokens)}
	replacements := []replacement{insertAt(0, "SELECT COUNT(*) FROM ("),
		replace(Span{p.at(p.find(all, "ORDER", "LIMIT", "FOR", "LOCK") - 1).End, len(plan.SQL)}, ") AS counted")}
	// Select 1 instead: a subquery may not have two columns of the same name, which a * over a join can give.
	if b := p.top; b != nil && !b.distinct && !b.groupsRows() && !b.has("HAVING") {
		replacements = append(replacements, replace(p.span(part{b.items[0].expr.from, b.clauses["FROM"].from - 1}), " 1 "))
	}
	p.plan.unnamed = nil
	return p.plan.restate(replacements, slices.Clip(args))
}

// WithFoundRows returns the statement with each FOUND_ROWS() replaced by count.
func (p *Plan) WithFoundRows(count int64) string {
	var replacements []replacement
	for _, call := range p.foundRows {
		replacements = append(replacements, replace(call, fmt.Sprintf(" (%d + 0) ", count)))
	}
	return p.restate(replacements, nil).SQL
}
