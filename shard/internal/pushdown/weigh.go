package pushdown

import (
	"slices"
	"strings"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// The shards cannot compute an aggregate that also reads another table, as SUM(cents * shops.rate) does. But the rate
// is the same for all rows of a shard's group. So the finish can take the group's total, SUM(cents) * rate, for each of its rows.

// weight returns a function for the number of rows that a fetched row stands for. It adds
// that column when it is first needed.
func (p *planner) weight(f *fetch) func() text {
	var name string
	return func() text {
		if name == "" {
			name = p.compute(f, sql("COUNT(*)"), new(countType()), "SUM")
		}
		return fill(p.dialect.AsWeight, sql("COALESCE("+name+", 1)"))
	}
}

// weighAggregate rewrites an aggregate to count each fetched row as many times as the rows that it stands
// for. MIN and MAX need no change.
func (p *planner) weighAggregate(f *fetch, call sqlplan.Call, weight func() text) {
	totals := len(call.Arguments) > 0 && !isExtreme(call) && p.hasOwnSum(f, call.Arguments[0])
	if totals {
		p.total(f, call.Arguments[0], weight)
	} else if len(call.Arguments) > 0 {
		p.keepConstant(f, call.Arguments[0])
	}
	if isExtreme(call) {
		return
	}
	n := weight()
	p.edit(call.Span, func(w *writer) {
		argument := sql("1")
		if len(call.Arguments) > 0 {
			argument = w.edited(call.Arguments[0])
		}
		count, product := fill("SUM(CASE WHEN (%s) IS NOT NULL THEN %s END)", argument, n), fill("((%s) * %s)", argument, n)
		if totals {
			product = fill("(%s)", argument)
		}
		switch call.Function {
		case "COUNT":
			w.add(sql(" "), fill(p.dialect.AsCount, count))
		case "AVG":
			w.add(fill("("+p.dialect.AverageSum+"%s / %s)", product, count))
		default:
			w.add(sql(" "+call.Function), product)
		}
	})
}

// isAddable reports whether the shards can add up an expression.
func (p *planner) isAddable(f *fetch, span sqlplan.Span) bool {
	return p.isOwn(f, span) && !slices.ContainsFunc(p.NamesIn(span), func(name sqlplan.Name) bool {
		_, field := p.columnAt(name.Span)
		return !name.Doubtful && (field == nil || !field.Numeric())
	})
}

// linear takes an expression apart if its total follows from those of its operands. Otherwise it returns an Atom.
func (p *planner) linear(span sqlplan.Span) sqlplan.Formula {
	switch formula := p.FormulaOf(span); formula.Form {
	case sqlplan.Sum, sqlplan.Choice:
		return formula
	case sqlplan.Product:
		// Where results have types, checkAggregates has left only exact divisions.
		if formula.Others == nil || p.dialect.TypedResults {
			return formula
		}
	default:
	}
	return sqlplan.Formula{}
}

func (p *planner) hasOwnSum(f *fetch, span sqlplan.Span) bool {
	return p.isAddable(f, span) ||
		slices.ContainsFunc(p.linear(span).Operands, func(operand sqlplan.Span) bool { return p.hasOwnSum(f, operand) })
}

// total edits an expression, so that it gives the sum of its values for the rows of a group. It is NULL for all of them or for none.
func (p *planner) total(f *fetch, span sqlplan.Span, weight func() text) {
	formula := p.linear(span)
	switch {
	case p.isAddable(f, span):
		p.pushSum(f, []sqlplan.Span{span})
		return
	case strings.EqualFold(p.Plan.Text(span), "NULL"): // a product would make it a float
		return
	case !p.hasOwnSum(f, span):
		p.keepConstant(f, span)
		n := weight()
		p.edit(span, func(w *writer) { w.add(fill("((%s) * %s)", w.edited(span), n)) })
		return
	case formula.Form == sqlplan.Product:
		formula.Others = append(formula.Others, p.totalOfProduct(f, formula.Operands, weight)...)
	default:
		for _, operand := range formula.Operands {
			p.total(f, operand, weight)
		}
	}
	p.keepOutcomes(f, formula.Conditions)
	for _, other := range formula.Others {
		p.keepConstant(f, other)
	}
}

// totalOfProduct takes the total of the fetch's own factors, or else of one other. It returns those that are left.
func (p *planner) totalOfProduct(f *fetch, factors []sqlplan.Span, weight func() text) (left []sqlplan.Span) {
	var own []sqlplan.Span
	for _, factor := range factors {
		if p.isAddable(f, factor) {
			own = append(own, factor)
		} else {
			left = append(left, factor)
		}
	}
	if own != nil {
		p.pushSum(f, own)
		return left
	}
	at := slices.IndexFunc(left, func(factor sqlplan.Span) bool { return p.hasOwnSum(f, factor) })
	p.total(f, left[at], weight)
	return slices.Delete(left, at, at+1)
}

// pushSum has the shards add up the product of the factors. That sum replaces the first, and 1 each other.
func (p *planner) pushSum(f *fetch, factors []sqlplan.Span) {
	parts := make([]text, len(factors))
	for i, factor := range factors {
		parts[i] = fill("(%s)", p.original(factor))
	}
	product := join(" * ", parts...)
	isNull := fill("(%s IS NULL)", product)
	f.addGroupKey(isNull, fill(p.dialect.Sample, isNull))
	var t *dialect.Type
	if !p.dialect.TypedResults {
		t = &dialect.Type{}
	}
	p.push(factors[0], p.compute(f, fill("SUM(%s)", product), t, "SUM"))
	for _, factor := range factors[1:] {
		p.push(factor, "1")
	}
}
