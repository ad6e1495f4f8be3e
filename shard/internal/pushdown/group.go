package pushdown

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// If a SELECT needs only groups, the shards group their rows first. Each shard's group lies within
// one of the caller's groups. It carries the columns of any one of its rows, from which the finish
// computes the caller's GROUP BY again.

// average is an AVG that the finish computes from this sum.
type average struct {
	sqlplan.Span
	sum *column
}

// group makes the shards group the fetch's rows. It returns false if the SELECT needs the individual rows.
func (p *planner) group(f *fetch) bool {
	s := f.of
	keys, ok := p.groupKeys(s)
	if !ok || s.Natural || !canExpandStars(s) || p.strayAggregate || slices.ContainsFunc(s.Aggregates, isIndivisible) {
		return false
	}
	// The finish evaluates these once for each shard's group, so they must be constant within such a group.
	constant := p.untaken(f)
	if s.Groups() || s.Distinct {
		for _, call := range s.Aggregates {
			if call.Distinct && !p.Volatile(call.Span) {
				keys = append(keys, call.Arguments...)
			} else if !p.canPush(f, call) && p.Volatile(call.Span) {
				return false
			}
		}
	} else {
		constant, keys = append(constant, keys...), nil // another collation may compare them
	}
	if slices.ContainsFunc(slices.Concat(keys, constant), p.Volatile) {
		return false
	}
	for _, key := range keys {
		if p.canGroupBy(f, key) {
			f.addGroupKey(p.original(key), p.keyAgain(key))
		} else {
			constant = append(constant, key)
		}
	}
	for _, span := range constant {
		p.keepConstant(f, span)
	}
	f.grouped = true
	weight := p.weight(f)
	for _, call := range s.Aggregates {
		if p.canPush(f, call) {
			p.pushAggregate(f, call)
		} else if !call.Distinct {
			p.weighAggregate(f, call, weight)
		}
	}
	return true
}

// keepConstant makes the groups so fine that an expression has one value in each. Of a condition on the fetch's own
// columns only the outcome matters.
func (p *planner) keepConstant(f *fetch, span sqlplan.Span) {
	formula := p.FormulaOf(span)
	if formula.Form == sqlplan.Atom {
		for _, c := range p.mentioned(f, p.withAliases(f.of, []sqlplan.Span{span})...) {
			for _, format := range p.dialect.Identical(c.Type) {
				f.addGroupKey(fill(format, c.expr), fill(p.dialect.Sample, fill(format, c.expr)))
			}
		}
		return
	}
	if formula.Form == sqlplan.AnyOf || formula.Form == sqlplan.AllOf {
		formula.Conditions, formula.Operands = formula.Operands, nil
	}
	p.keepOutcomes(f, formula.Conditions)
	for _, operand := range slices.Concat(formula.Operands, formula.Others) {
		p.keepConstant(f, operand)
	}
}

func (p *planner) keepOutcomes(f *fetch, conditions []sqlplan.Span) {
	for _, condition := range conditions {
		if p.isOwn(f, condition) {
			outcome := fill("(NOT (%s))", p.original(condition))
			f.addGroupKey(outcome, fill(p.dialect.Sample, outcome))
		} else {
			p.keepConstant(f, condition)
		}
	}
}

// isOwn reports whether an expression is a plain function of the fetch's columns, which no outer join fills with NULLs.
func (p *planner) isOwn(f *fetch, span sqlplan.Span) bool {
	return !f.first().Nullable && !p.over(span) && p.over(span, f.sources...) && !p.Has(span, "SELECT", "MATCH") &&
		!slices.ContainsFunc(f.of.Aggregates, func(call sqlplan.Call) bool { return span.Contains(call.Span) })
}

// keyAgain returns the selected form of a key, which is equal only for rows of one group.
func (p *planner) keyAgain(key sqlplan.Span) text {
	if _, field := p.columnAt(key); field != nil {
		return fill(p.dialect.Sample, fill(p.dialect.Identical(field.Type)[0], p.original(key)))
	}
	return fill(p.dialect.Sample, p.original(key))
}

// regroup returns the further items with which one database can combine the groups of its shards, and the query for that.
func (p *planner) regroup(f *fetch) (keys []text, _ *sqlplan.Regroup) {
	if !f.grouped || !p.Unites {
		return nil, nil
	}
	var items, by []string
	for i, c := range f.columns {
		name, item := valueName(i), c.function+"(%s)"
		switch {
		case c.function == "SUM" && c.Kind == dialect.Integer:
			item = fmt.Sprintf(p.dialect.AsCount, item)
		case c.function == "SUM" && c.Numeric():
		case c.aggregate && (c.Numeric() || c.Kind == dialect.Instant):
		case c.aggregate: // as they are carried, these values do not sort
			item, by = "%s", append(by, "shardgene_groups."+name)
		default:
			item = p.dialect.Sample
		}
		items = append(items, fmt.Sprintf(item+" AS %[1]s", name))
	}
	for i, key := range f.selectedKeys {
		name := "shardgene_key" + strconv.Itoa(i)
		keys, items, by = append(keys, fill("%s AS "+name, key)), append(items, "NULL AS "+name), append(by, "shardgene_groups."+name)
	}
	rest := "HAVING COUNT(*) > 0"
	if by != nil {
		rest = "GROUP BY " + strings.Join(by, ", ")
	}
	return keys, &sqlplan.Regroup{Items: strings.Join(items, ", "), Rest: rest}
}

func (f *fetch) addGroupKey(key, selected text) {
	if len(key.Args) > 0 || !slices.ContainsFunc(f.groupBy, func(other text) bool { return other.SQL == key.SQL }) {
		f.groupBy, f.selectedKeys = append(f.groupBy, key), append(f.selectedKeys, selected)
	}
}

// groupKeys returns the expressions by which the SELECT groups or deduplicates rows. ok
// is false if every row matters.
func (p *planner) groupKeys(s *sqlplan.Select) (keys []sqlplan.Span, ok bool) {
	if !s.Groups() {
		for _, it := range s.Items {
			if !itemsUnused(s) {
				keys = append(keys, it.Span)
			}
		}
		return keys, !s.Windowed && !s.Having && (s.Distinct || (s.Use != sqlplan.AllRows && s.Limit.Empty()))
	}
	for _, key := range s.GroupBy {
		it, name := atPosition(s, key.Position), p.NameAt(key.Span)
		if name != nil {
			it = aliased(s, *name)
		}
		switch {
		case it == nil && key.Position != 0:
			return nil, false
		case it == nil:
			keys = append(keys, key.Span)
		case name != nil && p.owners(*name) != nil:
			// The name is both a column and an alias, and the database decides which is meant.
			if slices.ContainsFunc(s.Aggregates, func(call sqlplan.Call) bool { return it.Contains(call.Span) }) {
				return nil, false
			}
			keys = append(keys, key.Span, it.Span)
		default:
			keys = append(keys, it.Span)
		}
	}
	return keys, true
}

// untaken returns the SELECT's conditions that are left to the finish.
func (p *planner) untaken(f *fetch) (spans []sqlplan.Span) {
	for i, source := range f.of.Sources {
		if source.Using != nil && (!f.has(source) || source == f.first()) {
			spans = append(spans, source.Join)
		}
		if i > 0 && source.Table == nil && source.Home == "" {
			spans = append(spans, source.Span) // a table function may read the tables before it
		}
	}
	for _, term := range conditions(f.of) {
		if !f.taken[term.Span] {
			spans = append(spans, term.Span)
		}
	}
	return spans
}

// withAliases adds the items that the spans may refer to by their aliases.
func (p *planner) withAliases(s *sqlplan.Select, spans []sqlplan.Span) []sqlplan.Span {
	for i := 0; i < len(spans); i++ {
		for _, name := range p.NamesIn(spans[i]) {
			owners := p.owners(name)
			if it := aliased(s, name); it != nil && !name.Doubtful &&
				(owners == nil || !s.Contains(owners[0].Span)) && !slices.Contains(spans, it.Span) {
				spans = append(spans, it.Span)
			}
		}
	}
	return spans
}

func (p *planner) canGroupBy(f *fetch, key sqlplan.Span) bool {
	star := slices.ContainsFunc(f.of.Items, func(it sqlplan.Item) bool { return it.Star && it.Span == key })
	isConstant := p.over(key) // as a key, a number would be a position
	return !star && !isConstant && p.canEvaluate(f, key)
}

// isIndivisible reports whether an aggregate needs the rows themselves.
func isIndivisible(call sqlplan.Call) bool {
	divisible := []string{"COUNT", "SUM", "TOTAL", "AVG", "MIN", "MAX"}
	if call.Distinct {
		return call.Filtered || (!slices.Contains(divisible, call.Function) && call.Function != "GROUP_CONCAT")
	}
	return call.Filtered || !slices.Contains(divisible, call.Function) ||
		len(call.Arguments) > 1 || (len(call.Arguments) == 0 && call.Function != "COUNT")
}

func isExtreme(call sqlplan.Call) bool { return call.Function == "MIN" || call.Function == "MAX" }

// canPush reports whether each shard can compute its partial result of an aggregate.
func (p *planner) canPush(f *fetch, call sqlplan.Call) bool {
	if call.Distinct || len(call.Arguments) == 0 {
		return !call.Distinct && !f.first().Nullable
	}
	argument := call.Arguments[0]
	if owner, _ := p.columnAt(argument); f.has(owner) {
		return true
	}
	// Without a probe, the collation of such an expression is not known.
	collated := isExtreme(call) && !p.dialect.TypedResults && (p.Has(argument, "COLLATE", "CAST") || p.original(argument).SQL[0] == '+')
	// The NULL row of an outer join has no partial result, although an expression may have a value for it.
	return !f.first().Nullable && !collated && p.canEvaluate(f, argument)
}

func (p *planner) pushAggregate(f *fetch, call sqlplan.Call) {
	var t *dialect.Type
	if !p.dialect.TypedResults {
		t = &dialect.Type{}
	}
	function := "SUM"
	if isExtreme(call) {
		function = call.Function
	}
	share := func(expr text, t *dialect.Type) text { return sql(p.compute(f, expr, t, function)) }
	var combined text
	switch call.Function {
	case "COUNT":
		combined = fill(p.dialect.AsCount, fill("SUM(%s)", share(p.original(call.Span), new(countType()))))
	case "AVG":
		argument, add := p.original(call.Arguments[0]), p.dialect.AverageSum
		sum := share(fill(add+"(%s)", argument), t)
		p.averages = append(p.averages, average{call.Span, f.columns[len(f.columns)-1]})
		combined = fill("("+add+"(%s) / SUM(%s))", sum, share(fill("COUNT(%s)", argument), new(countType())))
	default:
		if _, field := p.columnAt(call.Arguments[0]); field != nil && isExtreme(call) {
			t = &field.Type
		}
		combined = fill(call.Function+"(%s)", share(p.original(call.Span), t))
	}
	p.push(call.Span, combined.SQL)
}

// checkAggregates refuses the aggregates whose result on a single MySQL server is unreliable, or depends on
// the index that it chooses.
func (p *planner) checkAggregates(s *sqlplan.Select) error {
	for _, call := range s.Aggregates {
		adds := call.Function == "SUM" || call.Function == "AVG"
		if exact := call.ShiftsPoint && p.shard.ExactShifts; adds && call.Quotient && !exact {
			return p.refuse(p.quote(call.Span)+" adds quotients, of which MySQL keeps more or fewer digits as it sees fit",
				"ROUND each quotient, or divide the sum")
		}
		if s.Rollup && p.finisher().GarblesRollups && (call.Distinct || call.Function == "GROUP_CONCAT") && p.hasGroupKey(s, call.Span) {
			return p.refuse(p.quote(call.Span)+" has a key of its ROLLUP, for which MySQL before 8.4 can give any value",
				"upgrade the server, or compute it in a statement without ROLLUP")
		}
		if !isExtreme(call) || len(call.Arguments) == 0 {
			continue
		}
		if _, field := p.columnAt(call.Arguments[0]); field != nil && field.Kind == dialect.Listed {
			return p.refuse(p.quote(call.Span)+" of an ENUM or a SET goes by text or by position, as MySQL sees fit",
				"write CAST(x AS CHAR) or x + 0 for the column")
		}
	}
	return nil
}

// hasGroupKey reports whether a span contains one of the SELECT's GROUP BY keys.
func (p *planner) hasGroupKey(s *sqlplan.Select, span sqlplan.Span) bool {
	plain := func(s sqlplan.Span) string {
		return strings.Join(strings.Fields(dialect.Fold(p.Plan.Text(s))), "")
	}
	return slices.ContainsFunc(s.GroupBy, func(key sqlplan.SortTerm) bool {
		expression, _ := p.sortedBy(s, key)
		if column := p.NameAt(expression); column != nil {
			return slices.ContainsFunc(p.NamesIn(span), func(name sqlplan.Name) bool { return name.Column == column.Column })
		}
		return strings.Contains(plain(span), plain(expression))
	})
}
