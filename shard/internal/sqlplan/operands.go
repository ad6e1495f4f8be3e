package sqlplan

import (
	"slices"

	"github.com/shardgene/shardgene/shard/internal/table"
)

// This file finds a block's comparisons, in any clause, and the stored column behind each operand.

// comparison is a set of operands that are compared with each other.
type comparison struct {
	operands []part
	// equality is true if only equality is tested, and not order. plain is the whole comparison, if it is an
	// = or an IN without NOT.
	equality bool
	plain    part
}

// eachOwnToken visits the block's tokens, except those of its subqueries.
func (p *parser) eachOwnToken(b *block, visit func(i int)) {
	for i := b.text.from; i < b.text.to; i++ {
		visit(i)
		if _, isSubquery := p.subqueries[i]; isSubquery || p.opensQuery(i) || p.derived[i] {
			i = p.tokens[i].link
		}
	}
}

func (p *parser) eachComparison(b *block, visit func(comparison)) {
	assigns := map[int]bool{}
	for _, assignment := range p.split(b.clauses["SET"], ",") {
		assigns[p.find(assignment, "=", ":=")] = b.has("SET")
	}
	var cases []comparison // the open CASEs; a CASE WHEN has no operands
	p.eachOwnToken(b, func(i int) {
		switch sym := p.tokens[i].sym; {
		case sym == "CASE" && p.is(i+1, "WHEN"):
			cases = append(cases, comparison{})
		case sym == "CASE":
			cases = append(cases, comparison{operands: []part{p.operandFrom(i + 1)}, equality: true})
		case sym == "WHEN" && len(cases) > 0 && cases[len(cases)-1].operands != nil:
			last := &cases[len(cases)-1]
			last.operands = append(last.operands, p.operandFrom(i+1))
		case sym == "END" && len(cases) > 0:
			if last := cases[len(cases)-1]; last.operands != nil {
				visit(last)
			}
			cases = cases[:len(cases)-1]
		case sym == "FIELD" && p.is(i+1, "("):
			visit(comparison{operands: p.split(p.inside(i+1), ","), equality: true})
		case !assigns[i]:
			if c, ok := p.comparisonAt(i); ok {
				visit(c)
			}
		}
	})
}

func (p *parser) comparisonAt(i int) (c comparison, ok bool) {
	if !p.is(i, "=", "==", "<=>", "<>", "!=", "<", "<=", ">", ">=", "IN", "BETWEEN") {
		return c, false
	}
	end := i
	if p.is(i-1, "NOT") {
		end--
	}
	left, right := p.operandUntil(end), p.operandFrom(i+1)
	c.operands, c.equality = []part{left, right}, !p.is(i, "<", "<=", ">", ">=", "BETWEEN")
	switch {
	case p.is(i, "BETWEEN") && p.is(right.to, "AND"):
		c.operands = append(c.operands, p.operandFrom(right.to+1))
	case p.is(i, "IN") && p.is(i+1, "(") && !p.opensQuery(i+1):
		c.operands, right.to = append(c.operands[:1], p.split(p.inside(i+1), ",")...), p.after(i+1)
	}
	if p.is(i, "=", "==", "IN") && end == i && (!p.is(i, "IN") || p.value(left).Kind == Unknown) {
		c.plain = part{left.from, right.to}
	}
	return c, !left.empty() && !right.empty()
}

func (p *parser) bindsTighter(i int) bool {
	return p.is(i, "+", "-", "*", "/", "%", "DIV", "MOD", "&", "|", "^", "<<", ">>", "~", "!", ".", "->", "->>", "COLLATE", "BINARY") ||
		(p.is(i, "||") && !p.Dialect.PipesMeanOr)
}

// furthestOperand limits the search for an operand, to keep the time linear. A longer operand is cut short,
// and is never taken for a plain column or value.
const furthestOperand = 64

func (p *parser) startsOperand(i int) bool {
	t := p.at(i)
	return t.sym == "(" || (t.kind != symbol && !precedesOperand(t.sym) && t.sym != "SET" && t.sym != "END")
}

// operandFrom returns the operand of a comparison that begins at token i.
func (p *parser) operandFrom(i int) part {
	r := part{i, i}
	for range furthestOperand {
		for p.bindsTighter(r.to) {
			r.to++
		}
		if !p.startsOperand(r.to) {
			break
		}
		if p.at(r.to).isName() && p.is(r.to+1, "(") {
			r.to++
		}
		if r.to = p.after(r.to); !p.bindsTighter(r.to) {
			break
		}
	}
	return r
}

// operandUntil returns the operand of a comparison that ends before token i.
func (p *parser) operandUntil(i int) part {
	r := part{i, i}
	for range furthestOperand {
		switch {
		case p.is(r.from-1, ")"):
			if r.from = p.tokens[r.from-1].link; p.at(r.from-1).isName() && p.startsOperand(r.from-1) {
				r.from--
			}
		case p.startsOperand(r.from-1) && !p.is(r.from-1, "("):
			r.from--
		default:
			return r
		}
		if !p.bindsTighter(r.from - 1) {
			break
		}
		for p.bindsTighter(r.from - 1) {
			r.from--
		}
	}
	return r
}

func (p *parser) isArithmetic(r part) bool {
	return r.size() > 2 && p.has(r.skip(1), "+", "-", "*", "/", "%", "DIV", "MOD", "&", "|", "<<", ">>") && !p.has(r, "||", "INTERVAL", "CASE")
}

// spend counts one step of a walk through subqueries, and reports whether the budget allows it. WITH clauses
// could otherwise make the walk exponential.
func (p *parser) spend() bool {
	p.spent++
	return p.spent < 1000+4*len(p.tokens)
}

// origin returns the sharded table's column whose value an expression has: directly, through MIN or MAX, or
// through subqueries. It returns nil if there is none.
func (p *parser) origin(b *block, r part) *table.Column {
	r = p.unwrap(r)
	if p.isCall(r, "MIN", "MAX", "ANY", "ALL", "SOME") {
		r = p.unwrap(r.skip(1))
	}
	if sub := p.subqueries[r.from]; sub != nil && p.wrapped(r) && len(sub.items) == 1 {
		return p.origin(sub, sub.items[0].expr)
	}
	qualifier, name, ok := p.columnName(r)
	if !ok {
		return nil
	}
	if c := p.resolve(b.scope(), r); c.Column != nil {
		return c.Column
	}
	return p.originAmong(slices.DeleteFunc(slices.Clone(b.refs), func(ref *ref) bool {
		return qualifier != "" && !p.sameAlias(ref.alias, qualifier)
	}), name)
}

func (p *parser) originAmong(refs []*ref, name string) *table.Column {
	for _, r := range refs {
		if c := r.columns[name]; c != nil {
			return c
		}
		for i := 0; r.source != nil && i < len(r.source.items) && p.spend(); i++ {
			it := r.source.items[i]
			if it.name == name {
				return p.origin(r.source, it.expr)
			}
			if c := p.originAmong(p.covered(r.source, it), name); c != nil {
				return c
			}
		}
	}
	return nil
}
