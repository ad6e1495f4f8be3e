package sqlplan

import "sort"

// Form is the outermost operation of an expression, as far as it is certain.
type Form int

// The forms.
const (
	// Atom is any other expression.
	Atom Form = iota
	AnyOf
	AllOf
	// Sum adds or subtracts its operands, or negates its only one.
	Sum
	Product
	// Choice is a CASE or an IF, whose value is that of one of its operands.
	Choice
)

// Formula is an expression that is taken apart by one level.
type Formula struct {
	Form     Form
	Operands []Span
	// Conditions are those of a Choice. Others has a Product's divisors, and the values that a CASE compares.
	Conditions, Others []Span
}

func (o *Outline) partOf(span Span) part {
	from := sort.Search(len(o.tokens), func(i int) bool { return o.tokens[i].Start >= span.Start })
	return part{from, sort.Search(len(o.tokens), func(i int) bool { return o.tokens[i].Start >= span.End })}
}

// TermsOf splits a condition at each AND.
func (o *Outline) TermsOf(span Span) []Term { return o.parser.terms(o.partOf(span)) }

// FormulaOf takes an expression apart.
func (o *Outline) FormulaOf(span Span) Formula {
	p := o.parser
	r := p.unwrap(o.partOf(span))
	spans := func(parts []part) (all []Span) {
		for _, r := range parts {
			all = append(all, p.span(p.unwrap(r)))
		}
		return all
	}
	switch {
	case r.empty():
	case p.starts(r, "CASE") && p.endOfCase(r) == r.to:
		return p.choice(r)
	case p.isCall(r, "IF", "IIF"):
		if arguments := spans(p.split(p.inside(r.from+1), ",")); len(arguments) == 3 {
			return Formula{Form: Choice, Conditions: arguments[:1], Operands: arguments[1:]}
		}
	case !p.has(r, "OR", "AND"):
		return p.arithmetic(r)
	case p.has(r, "CASE", "XOR", ":=", "||", ","):
	case p.has(r, "OR"):
		return Formula{Form: AnyOf, Operands: spans(p.split(r, "OR"))}
	default:
		if terms, ok := p.splitAnd(r); ok && len(terms) > 1 {
			return Formula{Form: AllOf, Operands: spans(terms)}
		}
	}
	return Formula{}
}

// endOfCase returns the token after the END of the CASE that starts r, or -1. A column that is called "end" follows no operand.
func (p *parser) endOfCase(r part) int {
	for i, open := r.from, 0; i < r.to; i = p.after(i) {
		afterOperand := p.is(i-1, ")") || (p.at(i-1).kind != symbol && !precedesOperand(p.at(i-1).sym))
		switch {
		case p.is(i, "CASE"):
			open++
		case p.is(i, "END") && afterOperand:
			if open--; open == 0 {
				return i + 1
			}
		}
	}
	return -1
}

func (p *parser) choice(r part) Formula {
	f := Formula{Form: Choice}
	list, start := &f.Others, r.from+1
	for i := start; i < r.to; i = p.after(i) {
		if p.is(i, "CASE") {
			if i = p.endOfCase(part{i, r.to}) - 1; i < 0 {
				return Formula{}
			}
			continue
		}
		if !p.is(i, "WHEN", "THEN", "ELSE") && i < r.to-1 {
			continue
		}
		if start < i {
			*list = append(*list, p.span(p.unwrap(part{start, i})))
		}
		switch start = i + 1; {
		case !p.is(i, "WHEN"):
			list = &f.Operands
		case p.is(r.from+1, "WHEN"):
			list = &f.Conditions
		default:
			list = &f.Others
		}
	}
	return f
}

// arithmetic reads operands that nothing but +, -, * and / join.
func (p *parser) arithmetic(r part) Formula {
	var terms, factors, divisors []Span
	start, signed := r.from, p.starts(r, "+", "-")
	for at := r.from; ; {
		end := p.endOfOperand(p.drop(part{at, r.to}, "+", "-"))
		if end < 0 || (end < r.to && !p.is(end, "+", "-", "*", "/")) {
			return Formula{}
		}
		if operand := p.span(p.unwrap(part{at, end})); at > r.from && p.is(at-1, "/") {
			divisors = append(divisors, operand)
		} else {
			factors = append(factors, operand)
		}
		if at = end + 1; end == r.to || p.is(end, "+", "-") {
			terms, start = append(terms, p.span(p.unwrap(part{start, end}))), at
		}
		if end == r.to {
			break
		}
	}
	switch {
	case len(terms) > 1:
		return Formula{Form: Sum, Operands: terms}
	case len(factors)+len(divisors) > 1:
		return Formula{Form: Product, Operands: factors, Others: divisors}
	case signed:
		return Formula{Form: Sum, Operands: []Span{p.span(p.unwrap(p.drop(r, "+", "-")))}}
	}
	return Formula{}
}

// endOfOperand returns the token after the name, value, call, CASE or parentheses that start r, or -1.
func (p *parser) endOfOperand(r part) int {
	switch t := p.at(r.from); {
	case r.empty():
	case t.sym == "CASE":
		return p.endOfCase(r)
	case t.sym == "(":
		return p.after(r.from)
	case t.kind == symbol || precedesOperand(t.sym):
	case r.size() > 1 && p.is(r.from+1, "("):
		return p.after(r.from + 1)
	case r.size() > 2 && p.is(r.from+1, "."):
		return r.from + 3
	default:
		return r.from + 1
	}
	return -1
}

// Tested returns the columns of which a condition is not true if they are NULL. It may list too few.
func (o *Outline) Tested(term Term) []Span {
	p := o.parser
	r := p.unwrap(o.partOf(term.Span))
	at := p.find(r, "NOT", "LIKE", "BETWEEN", "REGEXP", "RLIKE", "IS")
	rest := p.drop(part{at, r.to}, "NOT")
	switch {
	case term.Op == "IN":
		return []Span{term.Left}
	case term.Op != "":
		return []Span{term.Left, term.Right}
	case rest.size() == 3 && p.starts(rest, "IS") && p.is(at+1, "NOT") && p.is(at+2, "NULL"),
		p.starts(rest, "LIKE", "BETWEEN", "REGEXP", "RLIKE") && len(p.split(rest, "AND")) <= 1+rank(p.starts(rest, "BETWEEN")) &&
			!p.has(rest, "OR", "XOR", "||", "IS", "ISNULL", "NOTNULL", "<=>", "IN", "ALL", "NOT"):
		return []Span{p.span(p.unwrap(part{r.from, at}))}
	}
	return nil
}
