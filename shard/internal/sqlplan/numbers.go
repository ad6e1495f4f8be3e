package sqlplan

import (
	"slices"
	"strings"

	"github.com/shardgene/shardgene/shard/internal/table"
)

// MySQL compares text with an integer as floats, which have too few digits for an order number, and it reads
// a formatted number as 0. SQLite compares both as text. So a statement that compares a text column of
// numbers with an integer is rewritten.

// numberTest is a comparison in which at least one operand is such a column.
type numberTest struct {
	columns []textColumn
	values  []operandValue
	// integer is true if an operand is certainly numeric, but is no literal or placeholder. other is true if
	// an operand is of unknown type.
	integer, other bool
	// equality is true for =, <>, IN and the like. whole is the whole comparison, if it
	// is a plain = or IN on one column.
	equality bool
	whole    Span
}

type textColumn struct {
	Span
	*table.Column
}

type operandValue struct {
	Span
	Value
}

// Spelling is what CompareAsNumbers needs to know of arguments and formats.
type Spelling interface {
	// Integer returns the digits of a value that is an integer, and reports whether it is NULL.
	Integer(v Value) (digits string, null bool)
	// Texts lists the ways in which the column may hold a number, decimal first. Formatted reports whether
	// there can be several.
	Texts(column *table.Column, digits string) []string
	Formatted(column *table.Column) bool
	// NumberSQL returns SQL that converts an expression with the column's text to its number.
	NumberSQL(column *table.Column, expression string) string
}

// ComparesNumberText reports whether CompareAsNumbers may change the statement.
func (p *Plan) ComparesNumberText() bool { return p.numberTests != nil }

// CompareAsNumbers rewrites the comparisons of such columns with integers. The SQL is empty if
// there are none. If one comparison has both an integer and text, its meaning is ambiguous, and its
// column is returned as mixed.
func (p *Plan) CompareAsNumbers(args []any, s Spelling) (_ Statement, mixed *table.Column) {
	var replacements []replacement
	for _, test := range p.numberTests {
		integer, text := test.kinds(s)
		column := test.columns[0]
		byText := test.equality && len(test.columns) == 1 && !test.integer && !test.other
		switch {
		case !integer:
		case byText && !s.Formatted(column.Column):
			for _, v := range test.values {
				replacements = append(replacements, replacement{v.Span, p.spell(column.Column, []operandValue{v}, args, s)})
			}
		case byText && !test.whole.Empty(): // as an IN list, it can still be routed and use an index
			list := p.spell(column.Column, test.values, args, s)
			replacements = append(replacements,
				replacement{test.whole, Statement{" " + p.Text(column.Span) + " IN (" + list.SQL + ") ", list.Args}})
		case text:
			return Statement{}, column.Column
		default:
			for _, c := range test.columns {
				replacements = append(replacements, replace(c.Span, " "+s.NumberSQL(c.Column, p.Text(c.Span))+" "))
			}
		}
	}
	if replacements == nil {
		return Statement{}, nil
	}
	// An operand can be part of two comparisons, as in a = b = c. Keep only the first replacement.
	slices.SortStableFunc(replacements, func(a, b replacement) int { return a.Start - b.Start })
	end := 0
	replacements = slices.DeleteFunc(replacements, func(r replacement) (overlaps bool) {
		if overlaps = r.Start < end; !overlaps {
			end = r.End
		}
		return overlaps
	})
	return p.restate(replacements, append([]any{}, args...)), nil
}

func (t *numberTest) kinds(s Spelling) (integer, text bool) {
	integer = t.integer
	for _, v := range t.values {
		for i := range v.More + 1 {
			digits, null := s.Integer(v.member(i))
			integer, text = integer || digits != "", text || (digits == "" && !null)
		}
	}
	return integer, text
}

// spell returns the values as a list, with each integer replaced by every text that the column may store for it.
func (p *Plan) spell(column *table.Column, values []operandValue, args []any, s Spelling) (list Statement) {
	var items []string
	for _, v := range values {
		for i := range v.More + 1 {
			digits, _ := s.Integer(v.member(i))
			switch {
			case digits != "":
				for _, text := range s.Texts(column, digits) {
					if v.Kind == Param {
						items, list.Args = append(items, "?"), append(list.Args, text)
					} else { // a literal, so that GROUP BY still matches the selected expression
						items = append(items, "'"+text+"'")
					}
				}
			case v.Kind == Param:
				items, list.Args = append(items, "?"), append(list.Args, args[v.Arg+i])
			default:
				items = append(items, p.Text(v.Span))
			}
		}
	}
	list.SQL = strings.Join(items, ",")
	return list
}

// noteNumberTests finds the comparisons that CompareAsNumbers may rewrite.
func (p *parser) noteNumberTests() {
	if !p.hasColumn((*table.Column).HoldsNumberText) {
		return
	}
	for _, b := range p.blocks {
		p.eachComparison(b, func(c comparison) {
			width := len(p.tuple(c.operands[0]))
			if width == 0 {
				p.noteNumberTest(b, c)
			}
			for i := range width {
				members := comparison{equality: c.equality}
				for _, operand := range c.operands {
					if tuple := p.tuple(operand); len(tuple) == width {
						members.operands = append(members.operands, tuple[i])
					}
				}
				p.noteNumberTest(b, members)
			}
		})
	}
}

func (p *parser) noteNumberTest(b *block, c comparison) {
	test := numberTest{equality: c.equality, whole: p.span(c.plain)}
	for _, operand := range c.operands {
		operand = p.unwrap(operand)
		v, column := p.value(operand), p.origin(b, operand)
		switch {
		case v.Kind != Unknown:
			test.values = append(test.values, operandValue{p.span(operand), v})
		case column != nil && column.HoldsNumberText() && p.textOf(operand) != "":
			test.columns = append(test.columns, textColumn{p.span(operand), column})
		case column != nil && !column.Text && column.Role != table.Plain, p.isArithmetic(operand):
			test.integer = true
		default:
			test.other = true
		}
	}
	if test.columns != nil &&
		(test.integer || slices.ContainsFunc(test.values, func(v operandValue) bool { return v.Kind == Param || v.Kind == Integer })) {
		p.plan.numberTests = append(p.plan.numberTests, test)
	}
}
