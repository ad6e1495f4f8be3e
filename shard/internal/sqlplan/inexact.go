package sqlplan

import (
	"slices"
	"strings"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/table"
)

// This file finds the MySQL expressions whose result would change if each shard computed its own part.

// noteMatch records a full-text search that is used only as a filter.
func (p *parser) noteMatch(term part) {
	term = p.drop(term, "NOT")
	if p.starts(term, "MATCH") {
		if against := p.find(term, "AGAINST"); p.wrapped(part{against, term.to}.skip(1)) {
			p.filters[against] = true
		}
	}
}

// checkRelevance refuses to split a statement that uses the score of a full-text
// search. The score depends on how rare a word is among one shard's rows.
func (p *parser) checkRelevance(top *block) {
	for i := range p.tokens {
		if !p.is(i, "AGAINST") || !p.is(i+1, "(") {
			continue
		}
		// Without ORDER BY, MySQL returns the best matches first.
		ranked := !p.has(p.inside(i+1), "BOOLEAN") && p.plan.Kind == Read && top != nil && !top.has("ORDER") && !top.groupsRows()
		if !p.filters[i] || ranked || p.has(p.inside(i+1), "EXPANSION") {
			p.indivisible("the relevance of MATCH depends on each shard's rows; use it as a plain condition, with an ORDER BY of your own")
		}
	}
}

// hidesDigits reports whether an expression may hold a quotient. MySQL keeps more digits of a quotient than
// it shows, and SUM includes them, so the shards' sums do not add up to the sum on one database. If
// sparingShifts is set, a division that only moves the decimal point, such as x / 100, does not count.
func (p *parser) hidesDigits(r part, sparingShifts bool) bool {
	for i := r.from; i < r.to; i++ {
		switch t := p.tokens[i]; {
		case p.is(i, "ROUND", "TRUNCATE", "FLOOR", "CEIL", "CEILING", "CAST", "COUNT") && p.is(i+1, "("):
			i = p.tokens[i+1].link
		case t.sym == "/" && sparingShifts && p.shiftsPoint(i+1):
		case t.sym == "/", t.sym == "AVG" && p.is(i+1, "("):
			return true
		case t.isName() && (p.quotients[dialect.Fold(t.text)] || strings.Contains(t.text, "/")):
			return true
		}
	}
	return false
}

func (p *parser) shiftsPoint(divisor int) bool {
	t := p.at(divisor)
	whole, fraction, _ := strings.Cut(p.plan.Text(t.Span), ".")
	return slices.Contains([]string{"10", "100", "1000", "10000"}, whole) && strings.Trim(fraction, "0") == "" && !p.is(divisor+1, "^")
}

// noteQuotients records the columns of a derived table that may hold a quotient. A grouped derived table is
// materialized, which rounds them, so it has none.
func (p *parser) noteQuotients(derived *block) {
	for _, it := range derived.items {
		if it.aliased && !derived.groupsRows() && p.hidesDigits(it.expr, false) {
			p.quotients[it.name] = true
		}
	}
}

// mayBeTemporal reports whether a sort key could be a date or a time, as far as the model shows.
func (p *parser) mayBeTemporal(expr part, c *table.Column) bool {
	if c != nil {
		return c.Role == table.Plain && !c.Numeric
	}
	return !p.isCall(expr, "COUNT", "SUM", "AVG")
}

func isIntervalUnit(t token) bool {
	first, _, _ := strings.Cut(t.sym, "_") // as in DAY_HOUR
	return slices.Contains([]string{"MICROSECOND", "SECOND", "MINUTE", "HOUR", "DAY", "WEEK", "MONTH", "QUARTER", "YEAR"}, first)
}
