package sqlplan

import (
	"slices"
	"strings"

	"github.com/shardgene/shardgene/shard/internal/table"
)

// Outline is the structure of a statement, which package pushdown uses to split it into
// steps. Expressions are not parsed.
type Outline struct {
	// Selects holds each SELECT, and the UPDATE or DELETE, in the order of the text.
	Selects []*Select
	// Sources holds the sources of all Selects.
	Sources []*Source
	// Top is the outermost Select, or nil if the statement combines queries.
	Top *Select
	// Names holds every word that may name a column, in the order of the text.
	Names []Name
	// HintAt is where an optimizer hint for the whole statement goes.
	HintAt int
	// Target is the table of an INSERT. If the INSERT has no column list, ColumnsAt is
	// the offset for one; otherwise it is 0.
	Target    *table.Table
	ColumnsAt int
	// Write is zero for a read.
	Write Writing
	// With holds each WITH clause.
	With []Span

	tokens tokens
	parser *parser
}

// Use is how much of a SELECT's result matters to the query around it.
type Use int

// The uses.
const (
	AllRows Use = iota
	// DistinctRows applies under IN or UNION, where duplicates do not matter. AnyRow applies under EXISTS.
	DistinctRows
	AnyRow
)

// Select is one SELECT. The ORDER BY and LIMIT after a UNION do not belong to its last branch.
type Select struct {
	Span
	// Outer is the enclosing Select, whose columns are visible here too.
	Outer   *Select
	Use     Use
	Items   []Item
	Sources []*Source
	// From, Where, Limit and Lock include their keywords. Without a WHERE, Where is the
	// empty span where one would go.
	From, Where, Limit, Lock Span
	// Terms are the parts of Where that AND joins.
	Terms            []Term
	GroupBy, OrderBy []SortTerm
	RowCount, Offset Value
	Aggregates       []Call
	// Scalars are the subqueries that yield one value, and each EXISTS with its subquery.
	Scalars []Span
	// Instants are the places where a TIMESTAMP column would be used as a point in time.
	Instants []Instant

	Distinct, Rollup, Having, Windowed bool
	// Natural is true for a NATURAL join. Reversed is true for a RIGHT or FULL join, or joins in parentheses.
	// In either case, the shards do not join the tables.
	Natural, Reversed bool
	// Compared is true for a subquery of IN, ANY or ALL that has a single source.
	Compared bool
}

// Groups reports whether the SELECT has a GROUP BY or an aggregate.
func (s *Select) Groups() bool { return len(s.GroupBy) > 0 || len(s.Aggregates) > 0 }

// Item is an entry of a select list.
type Item struct {
	// Span does not include the alias, and Entry does.
	Span
	Entry Span
	// Name is the lower-case alias, or the column's name if the item is a plain column.
	Name          string
	Aliased, Star bool
	// Qualifier is what stands before ".*".
	Qualifier string
}

// Source is an entry of a FROM clause.
type Source struct {
	// Span covers the name, alias and hints. Join covers the ON or USING clause, with its keyword.
	Span
	Join   Span
	Select *Select
	Alias  string
	// Table is set for a sharded table, and Home names an unsharded one. Anything else, such as a subquery, has neither.
	Table *table.Table
	Home  string
	// Left is true for the table after LEFT JOIN. Nullable is true for any table that an
	// outer join may fill with NULLs.
	Left, Nullable bool
	On             []Term
	Using          []string
	// SettledAfter is the number of leading ORDER BY keys that identify a row of this source, or -1 if all
	// keys together do not.
	SettledAfter int
	// DeterminedBy is an earlier source whose rows each join at most one row of this source. It may be nil.
	DeterminedBy *Source
	// Query is set for a subquery or a WITH table: its text, with the parentheses. Inner is that query if it is a single SELECT.
	// Renamed holds any column list.
	Query   Span
	Inner   *Select
	Renamed []string
	// Local is true for a subquery that each shard can answer for its own genes.
	Local bool

	group *group
}

// TiedTo reports whether the two sources have the same gene in every joined row.
func (s *Source) TiedTo(other *Source) bool { return s.group != nil && s.group == other.group }

// Term is a condition. If it is one comparison or one IN, Op is that operator.
type Term struct {
	Span
	Op          string
	Left, Right Span
}

// SortTerm is an entry of ORDER BY or GROUP BY.
type SortTerm struct {
	Span
	// Direction is what follows it, such as " DESC".
	Direction string
	// Position is set if it is a number.
	Position int
}

// Call is a call of an aggregate function without OVER.
type Call struct {
	Span
	// Function is in upper case.
	Function           string
	Arguments          []Span
	Distinct, Filtered bool
	// Quotient is true if an argument has a division that is not rounded. ShiftsPoint is true if all its
	// divisors are 10, 100, 1000 or 10000.
	Quotient, ShiftsPoint bool
}

// Outline returns the structure of a planned statement.
func (c *Cache) Outline(plan *Plan) *Outline {
	p := c.analyzer.parse(plan.SQL)
	o := &Outline{tokens: p.tokens, parser: p, Target: p.target, ColumnsAt: p.columnsAt}
	slices.SortFunc(p.blocks, func(a, b *block) int { return a.text.from - b.text.from })
	selects := map[*block]*Select{}
	for _, b := range p.blocks {
		selects[b] = p.outlineOf(b, selects[b.outer])
		o.Selects, o.Sources = append(o.Selects, selects[b]), append(o.Sources, selects[b].Sources...)
	}
	for _, b := range p.blocks {
		for i, r := range b.refs {
			selects[b].Sources[i].Inner = selects[r.body]
		}
	}
	for _, clause := range p.withs {
		o.With = append(o.With, p.span(clause))
	}
	o.Write = p.writing(selects[p.top])
	o.Top, o.Names = selects[p.top], p.names(o.Selects)
	first := p.find(part{0, len(p.tokens)}, "SELECT")
	if !p.is(0, "WITH") || first == len(p.tokens) {
		first = slices.IndexFunc(p.tokens, func(t token) bool { return t.sym == "SELECT" })
	}
	o.HintAt = p.at(first).End
	return o
}

func (p *parser) outlineOf(b *block, outer *Select) *Select {
	s := &Select{
		Span: p.span(b.text), Outer: outer, Use: p.useOf(b), Terms: p.terms(b.clauses["WHERE"]),
		From: p.clause(b, "FROM"), Where: p.clause(b, "WHERE"), Lock: p.clause(b, "FOR"),
		Distinct: b.distinct, Having: b.has("HAVING"), Windowed: b.windowed, Natural: b.natural,
		RowCount: Value{Kind: Null}, Offset: Value{Kind: Null},
	}
	if !b.has("FOR") {
		s.Lock = p.clause(b, "LOCK")
	}
	if !b.has("WHERE") {
		s.Where = p.placeForWhere(b)
	}
	for _, it := range b.items {
		item := Item{Span: p.span(it.expr), Entry: p.span(it.entry), Name: it.name, Aliased: it.aliased, Star: it.star}
		if it.star && it.expr.size() > 2 {
			item.Qualifier = p.at(it.expr.to - 3).text
		}
		s.Items = append(s.Items, item)
	}
	for _, r := range b.refs {
		source := p.sourceOf(r, s)
		if source.SettledAfter = p.settledAfter(b, r); r.determinedBy != nil {
			source.DeterminedBy = s.Sources[slices.Index(b.refs, r.determinedBy)]
		}
		s.Sources, s.Reversed = append(s.Sources, source), s.Reversed || r.join == outerJoin || r.nest != nil
	}
	for _, n := range b.nests {
		if first := s.Sources[slices.Index(b.refs, n.refs[0])]; n.left {
			first.On = append(first.On, p.terms(n.on)...)
		} else {
			s.Terms = append(s.Terms, p.terms(n.on)...)
		}
	}
	s.Compared = len(s.Sources) == 1 && p.is(p.beforeParentheses(b.text.from), "IN", "ANY", "SOME", "ALL")
	s.Rollup, s.GroupBy = p.has(b.clauses["GROUP"], "ROLLUP"), p.sortTerms(p.groupKeys(b))
	if !b.branch {
		s.OrderBy, s.Limit = p.sortTerms(b.clauses["ORDER"]), p.clause(b, "LIMIT")
		s.RowCount, s.Offset = p.page(b)
	}
	p.noteCalls(s, b)
	return s
}

// clause returns the span of a clause whose keyword is one word.
func (p *parser) clause(b *block, keyword string) Span {
	body, ok := b.clauses[keyword]
	if !ok {
		return Span{}
	}
	return p.span(part{body.from - 1, body.to})
}

// beforeParentheses returns the token before the parentheses that open around token i, or -1.
func (p *parser) beforeParentheses(i int) int {
	for depth := 0; i >= 0 && depth >= 0; {
		if i--; p.is(i, ")") {
			depth++
		} else if p.is(i, "(") {
			depth--
		}
	}
	for p.is(i, "(") {
		i--
	}
	return i
}

func (p *parser) useOf(b *block) Use {
	switch {
	case b.branch && b.inUnionDistinct:
		return DistinctRows
	case b.branch || !p.is(b.text.from-1, "("):
	case p.is(b.text.from-2, "EXISTS"):
		return AnyRow
	case p.is(b.text.from-2, "IN", "ANY", "SOME"):
		return DistinctRows
	}
	return AllRows
}

func (p *parser) sourceOf(r *ref, s *Select) *Source {
	source := &Source{
		Span: p.span(r.text), Join: p.span(r.condition), Select: s, Alias: r.alias, Home: r.home,
		Left: r.join == leftJoin, Nullable: r.nullable, On: p.terms(r.on), Using: r.using, group: r.group,
		Query: p.span(r.query), Renamed: r.renamed, Local: r.derived && !r.selfRouted,
	}
	if !r.derived {
		source.Table = r.table
	}
	return source
}

// terms splits a condition at each AND that is certain to be the outermost operator.
func (p *parser) terms(r part) (terms []Term) {
	if r = p.unwrap(r); r.empty() {
		return nil
	}
	parts, ok := p.splitAnd(r)
	if !ok || len(parts) < 2 || parts[len(parts)-1].to != r.to ||
		p.outsideCase(r, "OR", "XOR", ":=") || (p.Dialect.PipesMeanOr && p.outsideCase(r, "||")) {
		return []Term{p.comparison(r)}
	}
	for _, term := range parts {
		terms = append(terms, p.terms(term)...)
	}
	return terms
}

func (p *parser) comparison(r part) Term {
	operators := []string{"=", "==", "<", "<=", ">", ">=", "<>", "!=", "IN"}
	at := p.find(r, operators...)
	left, right := part{r.from, at}, part{at, r.to}.skip(1)
	if left.empty() || right.empty() || p.has(right, operators...) ||
		p.has(r, "AND", "OR", "XOR", "||", "NOT", "IS", "ISNULL", "NOTNULL", "BETWEEN",
			"LIKE", "REGEXP", "RLIKE", "GLOB", "MATCH", "MEMBER", "SOUNDS", "CASE", "COLLATE", "<=>", "ANY", "SOME", "ALL") ||
		(p.is(at, "IN") && !p.wrapped(right)) {
		return Term{Span: p.span(r)}
	}
	return Term{Span: p.span(r), Op: strings.Replace(p.at(at).sym, "==", "=", 1), Left: p.span(p.unwrap(left)), Right: p.span(right)}
}

func (p *parser) sortTerms(r part) (terms []SortTerm) {
	if r.empty() {
		return nil
	}
	for _, entry := range p.split(r, ",") {
		var term SortTerm
		if p.is(entry.to-2, "NULLS") {
			term.Direction, entry.to = " NULLS "+p.at(entry.to-1).sym, entry.to-2
		}
		if p.is(entry.to-1, "ASC", "DESC") {
			term.Direction, entry.to = " "+p.at(entry.to-1).sym+term.Direction, entry.to-1
		}
		term.Span, term.Position = p.span(p.unwrap(entry)), p.position(entry)
		terms = append(terms, term)
	}
	return terms
}

// noteCalls finds the block's own aggregates and scalar subqueries.
func (p *parser) noteCalls(s *Select, b *block) {
	p.eachOwnToken(b, func(i int) {
		p.noteInstant(s, b, i)
		sub, isSubquery := p.subqueries[i]
		switch {
		case isSubquery && p.is(i-1, "EXISTS"):
			s.Scalars = append(s.Scalars, p.span(part{i - 1, p.after(i)}))
		case sub != nil && len(sub.items) == 1 && !sub.items[0].star && !p.is(i-1, "IN", "ANY", "SOME", "ALL"):
			s.Scalars = append(s.Scalars, p.span(part{i, p.after(i)}))
		case p.aggregateAt(i):
			end := p.after(i + 1)
			filtered := p.is(end, "FILTER") && p.is(end+1, "(")
			if filtered {
				end = p.after(end + 1)
			}
			if !p.is(end, "OVER") {
				s.Aggregates = append(s.Aggregates, p.call(part{i, end}, filtered))
			}
		}
	})
}

func (p *parser) call(r part, filtered bool) Call {
	inside := p.inside(r.from + 1)
	c := Call{Span: p.span(r), Function: strings.ToUpper(p.at(r.from).text), Distinct: p.starts(inside, "DISTINCT"), Filtered: filtered}
	inside = p.drop(inside, "DISTINCT", "ALL")
	if !inside.empty() && !p.starts(inside, "*") {
		inside.to = p.find(inside, "ORDER", "SEPARATOR")
		for _, argument := range p.split(inside, ",") {
			c.Arguments = append(c.Arguments, p.span(p.unwrap(argument)))
		}
	}
	c.Quotient = p.Dialect.HiddenDigits && p.hidesDigits(inside, false)
	c.ShiftsPoint = c.Quotient && !p.hidesDigits(inside, true)
	return c
}

// Excerpt returns a part of the statement with the arguments of its placeholders.
func (p *Plan) Excerpt(span Span, args []any) Statement {
	return Statement{p.Text(span), args[p.argsBefore(span.Start):p.argsBefore(span.End)]}
}
