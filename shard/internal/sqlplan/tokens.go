package sqlplan

import (
	"slices"

	"github.com/shardgene/shardgene/shard/internal/dialect"
)

// part is a range of tokens whose parentheses are balanced.
type part struct{ from, to int }

func (r part) empty() bool { return r.from >= r.to }
func (r part) size() int   { return r.to - r.from }

func (r part) skip(n int) part { return part{min(r.from+n, r.to), r.to} }

type tokens []token

// at returns token i, or an empty token if i is out of range.
func (ts tokens) at(i int) token {
	if i < 0 || i >= len(ts) {
		return token{}
	}
	return ts[i]
}

func (ts tokens) is(i int, syms ...string) bool { return slices.Contains(syms, ts.at(i).sym) }

func (ts tokens) starts(r part, syms ...string) bool { return !r.empty() && ts.is(r.from, syms...) }

// folded returns the text of token i in lower case.
func (ts tokens) folded(i int) string { return dialect.Fold(ts.at(i).text) }

// anywhere reports whether any token is sym, at any nesting level.
func (ts tokens) anywhere(sym string) bool {
	return slices.ContainsFunc(ts, func(t token) bool { return t.sym == sym })
}

// after returns the next index at the same nesting level.
func (ts tokens) after(i int) int {
	if ts[i].sym == "(" {
		return ts[i].link + 1
	}
	return i + 1
}

// inside returns what lies between the parenthesis at i and its partner.
func (ts tokens) inside(i int) part { return part{i + 1, ts[i].link} }

// find returns the first of syms at r's own nesting level, or r.to.
func (ts tokens) find(r part, syms ...string) int {
	for i := r.from; i < r.to; i = ts.after(i) {
		if ts.is(i, syms...) {
			return i
		}
	}
	return r.to
}

func (ts tokens) has(r part, syms ...string) bool { return ts.find(r, syms...) < r.to }

func (ts tokens) split(r part, separators ...string) []part {
	var parts []part
	for {
		end := ts.find(r, separators...)
		parts = append(parts, part{r.from, end})
		if end == r.to {
			return parts
		}
		r.from = end + 1
	}
}

// drop removes any of syms from the start of r.
func (ts tokens) drop(r part, syms ...string) part {
	for ts.starts(r, syms...) {
		r.from++
	}
	return r
}

func (ts tokens) wrapped(r part) bool { return ts.starts(r, "(") && ts[r.from].link == r.to-1 }

// isCall reports whether all of r is one of syms followed by parentheses, as in MAX(x).
func (ts tokens) isCall(r part, syms ...string) bool {
	return ts.starts(r, syms...) && ts.wrapped(r.skip(1))
}

// sides splits an assignment at its = or :=.
func (ts tokens) sides(assignment part) (left, value part) {
	equals := ts.find(assignment, "=", ":=")
	return part{assignment.from, equals}, part{equals, assignment.to}.skip(1)
}

func (ts tokens) opensQuery(i int) bool { return ts.is(i, "(") && ts.is(i+1, "SELECT", "WITH") }

// unwrap removes redundant parentheses, but not those of a subquery.
func (ts tokens) unwrap(r part) part {
	for ts.wrapped(r) && !ts.opensQuery(r.from) {
		r = ts.inside(r.from)
	}
	return r
}

// tuple returns the members of (a, b) or ROW(a, b), and nil for anything else.
func (ts tokens) tuple(r part) []part {
	r = ts.drop(r, "ROW")
	if !ts.wrapped(r) {
		return nil
	}
	r = ts.unwrap(r)
	if !ts.has(r, ",") || ts.has(r, "UNION", "INTERSECT", "EXCEPT", "ORDER", "LIMIT") || ts.starts(r, "VALUES") {
		return nil
	}
	return ts.split(r, ",")
}

func (ts tokens) span(r part) Span {
	if r.empty() {
		return Span{}
	}
	return Span{ts[r.from].Start, ts[r.to-1].End}
}

// columnName reads name or qualifier.name.
func (ts tokens) columnName(r part) (qualifier, name string, ok bool) {
	r = ts.unwrap(r)
	switch {
	case r.size() == 1 && ts[r.from].isName():
		return "", dialect.Fold(ts[r.from].text), true
	case r.size() == 3 && ts[r.from].isName() && ts[r.from].text != "" && ts.is(r.from+1, ".") && ts[r.from+2].isName():
		return ts[r.from].text, dialect.Fold(ts[r.from+2].text), true
	}
	return "", "", false
}

func (ts tokens) value(r part) Value {
	for r = ts.unwrap(r); ts.starts(r, "+"); {
		r = ts.unwrap(r.skip(1))
	}
	if r.size() == 2 && ts.is(r.from, "-") && ts[r.from+1].kind == integerLiteral {
		return Value{Kind: Integer, Text: "-" + ts[r.from+1].text}
	}
	if r.size() != 1 {
		return Value{}
	}
	switch t := ts[r.from]; {
	case t.kind == placeholder:
		return Value{Kind: Param, Arg: t.link, More: t.repeats}
	case t.kind == integerLiteral:
		return Value{Kind: Integer, Text: t.text}
	case t.kind == stringLiteral:
		return Value{Kind: String, Text: t.text}
	case t.sym == "NULL":
		return Value{Kind: Null}
	}
	return Value{}
}
