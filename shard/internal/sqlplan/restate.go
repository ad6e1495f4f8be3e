package sqlplan

import (
	"cmp"
	"slices"
	"strings"

	"github.com/shardgene/shardgene/shard/internal/dialect"
)

// To restate a statement is to rewrite it with some parts replaced. The new text is then planned like any other.

// replacement is new SQL for a span. An empty span makes it an insertion.
type replacement struct {
	Span
	Statement
}

func replace(span Span, sql string) replacement { return replacement{span, Statement{SQL: sql}} }

func insertAt(at int, sql string) replacement { return replace(Span{at, at}, sql) }

// noteUnnamed records the selected expressions whose columns are named after their text.
func (p *parser) noteUnnamed() {
	for _, b := range p.blocks {
		if b.outer != nil {
			continue
		}
		outermost := p.beforeParentheses(b.text.from) < 0
		for _, it := range b.items {
			span := p.span(it.expr)
			isColumn := it.expr.size() == 5 && p.is(it.expr.from+1, ".") && p.is(it.expr.from+3, ".") // database.table.column
			_, isClock, _ := p.Dialect.ClockFunction(p.at(it.expr.from).sym)
			isString := it.expr.size() == 1 && p.plan.SQL[span.Start] == '\'' // its column is named after its value
			if (it.name == "" || (isClock && it.expr.size() == 1)) && !it.aliased && !it.star &&
				!isColumn && !isString && (outermost || span.End-span.Start <= LongestInnerName) {
				p.plan.unnamed = append(p.plan.unnamed, rename{Span: span, name: p.Dialect.NameOf(p.plan.Text(span)), label: true})
			}
		}
	}
}

// restate applies replacements that do not overlap. A result column keeps its name although its text changes.
// args may be nil if no placeholder is added or removed.
func (p *Plan) restate(replacements []replacement, args []any) Statement {
	byStart := func(a, b replacement) int { return cmp.Or(a.Start-b.Start, a.End-b.End) }
	replacements = slices.Clone(replacements)
	slices.SortStableFunc(replacements, byStart)
	changes := replacements
	for _, it := range p.unnamed {
		i, _ := slices.BinarySearchFunc(changes, it.Start, func(r replacement, at int) int { return r.Start - at })
		if i < len(changes) && changes[i].Start < it.End {
			replacements = append(slices.Clip(replacements), insertAt(it.End, " AS "+dialect.Quote(it.name)+" "))
		}
	}
	slices.SortStableFunc(replacements, byStart)
	return p.splice(replacements, args)
}

// splice applies replacements that are sorted and do not overlap.
func (p *Plan) splice(replacements []replacement, args []any) Statement {
	var sql strings.Builder
	var all []any
	done := 0
	for _, r := range append(replacements, insertAt(len(p.SQL), "")) {
		sql.WriteString(p.SQL[done:r.Start])
		sql.WriteString(r.SQL)
		if args != nil {
			all = append(append(all, args[p.argsBefore(done):p.argsBefore(r.Start)]...), r.Args...)
		}
		done = r.End
	}
	return Statement{sql.String(), all}
}

// planAcross writes Plan.Across.
func (p *parser) planAcross() {
	replacements := slices.Concat(p.across, p.settleTies())
	if replacements != nil {
		p.plan.Across = p.plan.restate(replacements, nil).SQL
	}
}

// doubleQuotes makes Plan.Across write each \' within a string as two quotes, which mean the same under any sql_mode.
func (p *parser) doubleQuotes(backslashes []int) {
	for _, at := range backslashes {
		p.across = append(p.across, replace(Span{at, at + 1}, "'"))
	}
}

// noteDatabases finds each database's name before a sharded table's, as in shop.orders and shop.orders.amount.
func (p *parser) noteDatabases() {
	for i := 2; i < len(p.tokens); i++ {
		if p.is(i-1, ".") && p.tokens[i-2].isName() && p.shardedAt(i) != nil && (p.named[i] || p.is(i+1, ".")) {
			p.plan.databases = append(p.plan.databases, rename{Span: Span{p.tokens[i-2].Start, p.tokens[i].Start}, name: p.tokens[i-2].text})
		}
	}
}

// NamesDatabase reports whether a sharded table is qualified by a database name.
func (p *Plan) NamesDatabase() bool { return p.databases != nil }

// WithoutDatabase returns the statement without those database names. ok is false unless isHome accepts all of them.
func (p *Plan) WithoutDatabase(isHome func(name string) bool) (sql string, ok bool) {
	var replacements []replacement
	for _, database := range p.databases {
		if !isHome(database.name) {
			return "", false
		}
		replacements = append(replacements, replace(database.Span, " "))
	}
	return p.restate(replacements, nil).SQL, true
}
