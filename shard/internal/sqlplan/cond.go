package sqlplan

import "slices"

type condOp int

const (
	opIn condOp = iota
	opAnd
	opOr
	// opAll holds when the gene of column.ref satisfies the only operand, which is a condition on a subquery's rows.
	opAll
	// opTie says that two columns have the same gene. It narrows nothing by itself.
	opTie
)

// Cond is a condition on a row's gene. A nil Cond allows any gene.
type Cond struct {
	op       condOp
	operands []*Cond
	column   column
	other    column
	values   []Value
	// list is set if values are to be divided among the shards.
	list *List
}

func combine(op condOp, operands []*Cond) *Cond {
	if op == opOr && slices.Contains(operands, nil) {
		return nil
	}
	operands = slices.DeleteFunc(operands, func(c *Cond) bool { return c == nil })
	switch len(operands) {
	case 0:
		return nil
	case 1:
		return operands[0]
	}
	return &Cond{op: op, operands: operands}
}

// conjuncts lists the conditions that hold whenever c does.
func (c *Cond) conjuncts(list []*Cond) []*Cond {
	if c == nil {
		return list
	}
	if c.op != opAnd {
		return append(list, c)
	}
	for _, operand := range c.operands {
		list = operand.conjuncts(list)
	}
	return list
}

// about returns the part of c that restricts the genes of g.
func (c *Cond) about(g *group) *Cond {
	switch {
	case c == nil || c.op == opTie:
		return nil
	case c.op == opAnd || c.op == opOr:
		operands := make([]*Cond, len(c.operands))
		for i, operand := range c.operands {
			operands[i] = operand.about(g)
		}
		return combine(c.op, operands)
	case c.column.ref.group != g:
		return nil
	case c.op == opAll:
		return c.operands[0]
	}
	return c
}

// condition reads a boolean expression: OR unites sets of genes, and AND intersects them. An operator of
// similar or lower precedence, such as XOR, makes its whole nesting level prove nothing.
func (p *parser) condition(s scope, r part) *Cond {
	r = p.unwrap(r)
	cases := p.caseSpan(r)
	if r.empty() || p.outsideCase(r, "XOR", ":=", ",") || (p.Dialect.PipesMeanOr && p.outsideCase(r, "||")) || p.outsideCase(cases, "OR") {
		return nil
	}
	var alternatives []*Cond
	for _, alternative := range p.splitAround(r, cases, "OR") {
		parts, ok := p.splitAnd(alternative)
		if !ok {
			return nil
		}
		terms := make([]*Cond, len(parts))
		for i, term := range parts {
			if p.wrapped(term) && !p.opensQuery(term.from) && term != r {
				terms[i] = p.condition(s, term)
			} else {
				terms[i] = p.term(s, term)
			}
		}
		alternatives = append(alternatives, combine(opAnd, terms))
	}
	return combine(opOr, alternatives)
}

// splitAnd divides at each AND that belongs to no BETWEEN and no CASE.
func (p *parser) splitAnd(r part) (terms []part, ok bool) {
	cases := p.caseSpan(r)
	start, betweens := r.from, 0
	for i := r.from; i < r.to; i = p.after(i) {
		switch p.tokens[i].sym {
		case "CASE":
			if i >= cases.to {
				return nil, false
			}
			if p.outsideCase(cases, "BETWEEN") || betweens > 0 {
				return terms, true // which AND ends the BETWEEN is not certain
			}
			i = cases.to - 1
		case "BETWEEN":
			betweens++
		case "AND":
			if betweens > 0 {
				betweens--
			} else {
				terms, start = append(terms, part{start, i}), i+1
			}
		}
	}
	return append(terms, part{start, r.to}), betweens == 0
}

// term reads one comparison. Only a whole term of a known shape proves anything.
func (p *parser) term(s scope, r part) *Cond {
	p.noteMatch(r)
	if p.isCall(r, "EXISTS") {
		return p.exists(s, p.subqueries[r.from+1])
	}
	op := p.find(r, "=", "==", "IN")
	left, right := part{r.from, op}, part{op, r.to}.skip(1)
	switch {
	case op == r.to:
		return nil
	case !p.is(op, "IN"):
		return p.equality(s, left, right)
	case !p.wrapped(right):
		return nil
	case p.opensQuery(right.from):
		return p.inSubquery(s, left, p.subqueries[right.from])
	}
	rows := p.split(p.inside(right.from), ",")
	if columns := p.tuple(left); columns != nil {
		return p.tupleIn(s, columns, rows)
	}
	return p.withList(p.oneOf(p.resolve(s, left), rows), rows)
}

// equality reads "left = right". Two tuples are equal if all their members are.
func (p *parser) equality(s scope, left, right part) *Cond {
	if lefts, rights := p.tuple(left), p.tuple(right); lefts != nil && len(lefts) == len(rights) {
		terms := make([]*Cond, len(lefts))
		for i := range lefts {
			terms[i] = p.equality(s, lefts[i], rights[i])
		}
		return combine(opAnd, terms)
	}
	a, b := p.resolve(s, left), p.resolve(s, right)
	if a.ties(b) {
		return &Cond{op: opTie, column: a, other: b}
	}
	if !a.leadsToGene() {
		a, right = b, left
	}
	if right = p.unwrap(right); p.wrapped(right) {
		return p.drawnFrom(a, p.subqueries[right.from])
	}
	return p.oneOf(a, []part{right})
}

func (p *parser) tupleIn(s scope, columns, rows []part) *Cond {
	cells := make([][]part, len(columns))
	for _, row := range rows {
		values := p.tuple(row)
		if len(values) != len(columns) {
			return nil
		}
		for i, value := range values {
			cells[i] = append(cells[i], value)
		}
	}
	terms := make([]*Cond, len(columns))
	for i, name := range columns {
		terms[i] = p.withList(p.oneOf(p.resolve(s, name), cells[i]), rows)
	}
	return combine(opAnd, terms)
}

func (p *parser) oneOf(c column, candidates []part) *Cond {
	if !c.leadsToGene() {
		return nil
	}
	values := make([]Value, len(candidates))
	for i, candidate := range candidates {
		values[i] = p.value(candidate)
		if values[i].Kind == Unknown {
			return nil
		}
	}
	for _, v := range values {
		if v.Kind == Param && c.carriesGene() {
			p.plan.Comparisons = append(p.plan.Comparisons, Comparison{Column: c.Column, Arg: v.Arg, More: v.More})
		}
	}
	if c.outer {
		return nil
	}
	return &Cond{op: opIn, column: c, values: values}
}
