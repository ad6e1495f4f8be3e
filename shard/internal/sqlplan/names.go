package sqlplan

import (
	"slices"
	"sort"

	"github.com/shardgene/shardgene/shard/internal/dialect"
)

// Name is a place where a statement may name a column.
type Name struct {
	// Span includes the Qualifier. Column is Written in lower case.
	Span
	Qualifier, Column, Written string
	// Doubtful is true if the word is more likely a keyword, an alias or a string.
	Doubtful bool
	// In is the innermost Select around it, if any.
	In *Select
}

// Contains reports whether other lies within s.
func (s Span) Contains(other Span) bool { return s.Start <= other.Start && other.End <= s.End }

// Empty reports whether the span has no text.
func (s Span) Empty() bool { return s.Start == s.End }

// names finds the words that may be columns, by their position: a column is an operand, and two operands
// never follow each other.
func (p *parser) names(selects []*Select) (names []Name) {
	var around []*Select
	afterOperand := false
	for i, t := range p.tokens {
		for len(around) > 0 && around[len(around)-1].End <= t.Start {
			around = around[:len(around)-1]
		}
		if len(selects) > 0 && selects[0].Start <= t.Start {
			around, selects = append(around, selects[0]), selects[1:]
		}
		keyword := t.kind == word && precedesOperand(t.sym)
		if (t.isName() || (t.kind == opaque && t.text != "")) && !p.named[i] && !p.is(i+1, ".", "(") {
			name := Name{Span: t.Span, Column: dialect.Fold(t.text), Written: t.text, Doubtful: keyword || afterOperand || p.isNoColumn(i)}
			if p.is(i-1, ".") {
				name.Start, name.Qualifier = p.at(i-2).Start, p.at(i-2).text
			}
			if len(around) > 0 {
				name.In = around[len(around)-1]
			}
			names = append(names, name)
		}
		afterOperand = t.sym == ")" || (t.kind != symbol && !keyword)
	}
	return names
}

func precedesOperand(sym string) bool {
	switch sym {
	case "SELECT", "DISTINCT", "ALL", "FROM", "JOIN", "ON", "WHERE", "GROUP", "HAVING", "ORDER", "BY", "LIMIT", "UNION", "AS",
		"AND", "OR", "XOR", "NOT", "IS", "IN", "LIKE", "REGEXP", "RLIKE", "BETWEEN",
		"DIV", "MOD", "BINARY", "INTERVAL", "CASE", "WHEN", "THEN", "ELSE":
		return true
	}
	return false
}

// isNoColumn reports whether a word in an operand's position is probably no column, such as NULL or CURRENT_DATE.
func (p *parser) isNoColumn(i int) bool {
	switch t := p.tokens[i]; {
	case t.kind == opaque, p.is(i-1, "AS"):
		return true
	case t.kind != word:
		return false
	}
	return p.at(i+1).kind == stringLiteral || p.is(i, "NULL", "TRUE", "FALSE") ||
		(p.is(i-1, "IN") && p.is(i, "BOOLEAN", "NATURAL")) || slices.Contains(clockWords(), p.at(i).sym) ||
		(p.is(i-1, "(") && p.is(i-2, "EXTRACT", "TIMESTAMPDIFF", "TIMESTAMPADD", "GET_FORMAT"))
}

func clockWords() []string {
	return []string{"CURRENT_DATE", "CURRENT_TIME", "CURRENT_TIMESTAMP",
		"LOCALTIME", "LOCALTIMESTAMP", "UTC_DATE", "UTC_TIME", "UTC_TIMESTAMP"}
}

// NamesIn returns the Names within a span.
func (o *Outline) NamesIn(span Span) []Name {
	from := sort.Search(len(o.Names), func(i int) bool { return o.Names[i].Start >= span.Start })
	to := sort.Search(len(o.Names), func(i int) bool { return o.Names[i].Start >= span.End })
	return o.Names[from:to]
}

// NameAt returns the Name that is the whole span, or nil.
func (o *Outline) NameAt(span Span) *Name {
	if names := o.NamesIn(span); len(names) == 1 && names[0].Span == span && !names[0].Doubtful {
		return &names[0]
	}
	return nil
}

func (o *Outline) holds(span Span, wanted func(i int) bool) bool {
	i := sort.Search(len(o.tokens), func(i int) bool { return o.tokens[i].Start >= span.Start })
	for ; i < len(o.tokens) && o.tokens[i].Start < span.End; i++ {
		if wanted(i) {
			return true
		}
	}
	return false
}

// Has reports whether one of the keywords or operators, in upper case, is within the span.
func (o *Outline) Has(span Span, syms ...string) bool {
	return o.holds(span, func(i int) bool { return o.tokens.is(i, syms...) })
}

// Calls reports whether the span calls one of the functions.
func (o *Outline) Calls(span Span, functions ...string) bool {
	return o.holds(span, func(i int) bool { return o.tokens.is(i, functions...) && o.tokens.is(i+1, "(") })
}

// Volatile reports whether the span calls a function such as RAND(), whose value may change with each call.
func (o *Outline) Volatile(span Span) bool {
	return o.Calls(span, volatileFunctions()...)
}

// volatileFunctions lists the functions whose value may change with each call.
func volatileFunctions() []string {
	return []string{"RAND", "RANDOM", "RANDOMBLOB", "RANDOM_BYTES", "UUID", "UUID_SHORT", "SYSDATE"}
}

// Instant is a place where a TIMESTAMP is used as a point in time, and not as a local time.
type Instant struct {
	// Span is a call of UNIX_TIMESTAMP, a sort key of a window or an aggregate, or "x AT
	// TIME ZONE ..." within a CAST.
	Span
	Column Span
	// InUTC is true for AT TIME ZONE.
	InUTC bool
}

func (p *parser) noteInstant(s *Select, b *block, i int) {
	having := b.clauses["HAVING"]
	switch {
	case i >= having.from && i < having.to: // HAVING sees only the selected columns
	case p.is(i, "UNIX_TIMESTAMP") && p.is(i+1, "("):
		s.Instants = append(s.Instants, Instant{Span: p.span(part{i, p.after(i + 1)}), Column: p.span(p.unwrap(p.inside(i + 1)))})
	case p.is(i, "CAST") && p.is(i+1, "(") && p.has(p.inside(i+1), "ZONE"):
		r := p.inside(i + 1)
		s.Instants = append(s.Instants,
			Instant{Span: p.span(part{r.from, p.find(r, "AS")}), Column: p.span(part{r.from, p.find(r, "AT")}), InUTC: true})
	case p.is(i, "(") && !p.opensQuery(i) && !p.derived[i] && !p.has(p.inside(i), "RANGE", "UNION", "INTERSECT", "EXCEPT", "SELECT"):
		keys := p.inside(i)
		keys = part{p.find(keys, "ORDER"), p.find(keys, "ROWS", "SEPARATOR")}.skip(2)
		for _, key := range p.sortTerms(keys) {
			s.Instants = append(s.Instants, Instant{Span: key.Span, Column: key.Span})
		}
	}
}
