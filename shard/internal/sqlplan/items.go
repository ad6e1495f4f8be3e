package sqlplan

import (
	"slices"
	"strconv"
	"strings"

	"github.com/shardgene/shardgene/shard/internal/dialect"
)

// item is one entry of a select list.
type item struct {
	// entry includes the alias, and expr does not.
	entry, expr part
	// name is the result column's lower-case name, if it is a plain column or has an alias.
	name    string
	aliased bool
	star    bool
}

func (p *parser) item(r part) item {
	last, before := p.at(r.to-1), p.at(r.to-2)
	if _, name, ok := p.columnName(r); ok {
		return item{expr: r, name: name}
	}
	switch {
	case !r.empty() && last.sym == "*":
		return item{expr: r, star: true}
	case r.size() > 2 && before.sym == "AS":
		return item{expr: part{r.from, r.to - 2}, name: dialect.Fold(last.text), aliased: true}
	case p.endsInAlias(r):
		return item{expr: part{r.from, r.to - 1}, name: dialect.Fold(last.text), aliased: true}
	}
	return item{expr: r}
}

// endsInAlias reports whether the last token of r is an alias without AS, and not part of the expression.
func (p *parser) endsInAlias(r part) bool {
	last, before := p.at(r.to-1), p.at(r.to-2)
	switch {
	case r.size() < 2 || last.kind == symbol || last.kind == integerLiteral || last.text == "":
		return false
	case before.kind == symbol && before.sym != ")":
		return false
	case p.is(r.to-1, "END", "NULL", "TRUE", "FALSE", "ISNULL", "NOTNULL"):
		return false
	case p.is(r.to-2, "AND", "OR", "XOR", "NOT", "IS", "IN", "LIKE", "REGEXP",
		"RLIKE", "GLOB", "MATCH", "DIV", "MOD", "BINARY", "COLLATE", "ESCAPE", "OVER"):
		return false
	case before.kind == word && dialect.Fold(before.text) == "from": // IS DISTINCT FROM
		return false
	case last.kind == stringLiteral:
		// DATE '2026-01-01', x'ff', _utf8mb4'a' and 'a' 'b' are each one value.
		return before.kind != stringLiteral && !p.is(r.to-2, "DATE", "TIME", "TIMESTAMP", "X", "B", "N") && !strings.HasPrefix(before.sym, "_")
	}
	return !isIntervalUnit(last) || !p.leavesIntervalOpen(part{r.from, r.to - 1})
}

// leavesIntervalOpen reports whether r ends in "INTERVAL amount", without the unit.
func (p *parser) leavesIntervalOpen(r part) (open bool) {
	for i := r.from; i < r.to; i = p.after(i) {
		afterOperand := !p.is(i-1, "INTERVAL") && (p.at(i-1).kind != symbol || p.is(i-1, ")"))
		switch {
		case p.is(i, "INTERVAL"):
			open = true
		case isIntervalUnit(p.tokens[i]) && afterOperand:
			open = false
		}
	}
	return open
}

// position returns n for an entry such as the 2 in ORDER BY 2 or GROUP BY 2. It returns 0 for any other entry.
func (p *parser) position(entry part) int {
	v := p.value(entry)
	if v.Kind != Integer {
		return 0
	}
	n, _ := strconv.Atoi(v.Text)
	return n
}

// selected returns the select list's expression that an entry of ORDER BY or GROUP BY stands for, or else the entry.
func (p *parser) selected(b *block, entry part) part {
	qualifier, name, _ := p.columnName(entry)
	position := p.position(entry)
	for i, it := range b.items {
		if it.star {
			position = 0
		}
		if position == i+1 || (it.aliased && qualifier == "" && it.name == name) {
			return it.expr
		}
	}
	return entry
}

// sortColumn returns the column that an entry of ORDER BY or GROUP BY stands for.
func (p *parser) sortColumn(b *block, entry part) column {
	entry.to = p.find(entry, "ASC", "DESC")
	return p.resolve(b.scope(), p.selected(b, entry))
}

// firstStar returns the index of the first * in the select list, or -1.
func (b *block) firstStar() int {
	return slices.IndexFunc(b.items, func(it item) bool { return it.star })
}
