package pushdown

import (
	"fmt"
	"slices"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// This file chooses the columns of a fetch.

// mentioned returns the stored columns of the fetch that the finish may read within the spans.
func (p *planner) mentioned(f *fetch, spans ...sqlplan.Span) (columns []*column) {
	for i, source := range f.sources {
		wanted := map[*dialect.Field]bool{}
		for _, span := range spans {
			for _, name := range p.NamesIn(span) {
				merged := i > 0 && name.Qualifier == "" && slices.Contains(source.Using, name.Column)
				if !p.gone[name.Start] && !merged && p.mayMean(name, source) {
					wanted[p.field(source, name.Column)] = true
				}
			}
		}
		all := f.of.Natural || slices.ContainsFunc(f.of.Items, func(it sqlplan.Item) bool {
			return p.covers(it, source) && !itemsUnused(f.of) &&
				slices.ContainsFunc(spans, func(span sqlplan.Span) bool { return span.Contains(it.Span) })
		})
		fields := p.fields(source)
		for i, field := range fields {
			if wanted[&fields[i]] || (all && !field.Invisible) {
				columns = append(columns, &column{Field: field, owner: source, expr: columnOf(source, field.Name), stored: true, typed: true})
			}
		}
	}
	return columns
}

// compute adds a column that the shards compute, and returns its name. If t is nil, probeTypes finds the type later.
// function is empty unless it is an aggregate.
func (p *planner) compute(f *fetch, expr text, t *dialect.Type, function string) string {
	c := &column{Field: dialect.Field{Name: p.hiddenName()}, owner: f.first(), expr: expr, typed: t != nil,
		aggregate: function != "", function: function}
	if t != nil {
		c.Type = *t
	}
	f.columns = append(f.columns, c)
	return c.Name
}

// computeSubqueries pushes the scalar subqueries that are tied to the fetch's rows, such
// as each order's count of items.
func (p *planner) computeSubqueries(f *fetch) {
	if f.first().Nullable || f.of.Rollup || !canExpandStars(f.of) {
		return
	}
	for _, span := range f.of.Scalars {
		if !p.isPushed(span) && !p.over(span) && !p.Volatile(span) && p.canEvaluate(f, span) {
			p.push(span, p.compute(f, p.original(span), nil, ""))
		}
	}
}

// completeColumns adds the stored columns that the finish reads within the spans, and
// learns the types of the computed ones.
func (p *planner) completeColumns(f *fetch, spans ...sqlplan.Span) error {
	f.columns = append(p.mentioned(f, spans...), f.columns...)
	if len(f.columns) == 0 {
		p.compute(f, sql("1"), new(countType()), "")
	}
	if err := p.probeTypes(f); err != nil {
		return err
	}
	for _, c := range f.columns {
		if c.Kind == dialect.Unshippable {
			return p.refuse(fmt.Sprintf("%.60s has the type %s which %v", c.expr.SQL, c.Declared+",", dialect.ErrUnshippable), "leave it out")
		}
		if c.stored && c.Padded() && p.inFormula(c, spans) {
			return p.refuse(fmt.Sprintf("a formula uses %.60s, whose ZEROFILL %v", c.expr.SQL, dialect.ErrUnshippable),
				"select, compare or sort the column as it is")
		}
	}
	return nil
}

// inFormula reports whether the finish uses a stored column for more than selecting, comparing, sorting or grouping.
func (p *planner) inFormula(c *column, spans []sqlplan.Span) bool {
	var plain []sqlplan.Span
	for _, s := range p.Selects {
		for _, it := range s.Items {
			plain = append(plain, it.Span)
		}
		for _, key := range slices.Concat(s.GroupBy, s.OrderBy) {
			plain = append(plain, key.Span)
		}
		for _, term := range conditions(s) {
			plain = append(plain, term.Left, term.Right)
		}
	}
	return slices.ContainsFunc(spans, func(span sqlplan.Span) bool {
		return slices.ContainsFunc(p.NamesIn(span), func(name sqlplan.Name) bool {
			return name.Column == dialect.Fold(c.Name) && !p.gone[name.Start] && p.mayMean(name, c.owner) && !slices.Contains(plain, name.Span)
		})
	})
}

func (p *planner) probeTypes(f *fetch) error {
	untyped := slices.DeleteFunc(slices.Clone(f.columns), func(c *column) bool { return c.typed })
	if len(untyped) == 0 {
		return nil
	}
	items := []text{sql("COUNT(*)")} // so that there is a row
	for _, c := range untyped {
		for _, format := range p.dialect.TypeProbe(c.aggregate) {
			items = append(items, fill(format, c.expr))
		}
	}
	result, err := p.probe(f, items)
	if err != nil || len(result.Rows) == 0 {
		return err
	}
	width := (len(items) - 1) / len(untyped)
	for i, c := range untyped {
		c.Type = p.dialect.ProbedType(result.Columns[1+i*width:], result.Rows[0][1+i*width:])
	}
	return nil
}

// canExpandStars reports whether each * can be written as a list of columns. Only then may a fetched table
// have hidden columns.
func canExpandStars(s *sqlplan.Select) bool {
	bare := slices.ContainsFunc(s.Items, func(it sqlplan.Item) bool { return it.Star && it.Qualifier == "" })
	return !bare ||
		!(s.Natural || slices.ContainsFunc(s.Sources, func(source *sqlplan.Source) bool { return source.Using != nil || source.Alias == "" }))
}

// itemsUnused reports whether the select list does not matter, as in EXISTS (SELECT * ...).
func itemsUnused(s *sqlplan.Select) bool {
	return s.Use == sqlplan.AnyRow && !s.Distinct && s.GroupBy == nil && s.OrderBy == nil && !s.Having
}

// expandStars replaces each * by a list of columns, so that it does not include the hidden ones.
func (p *planner) expandStars(s *sqlplan.Select) {
	for _, it := range s.Items {
		switch {
		case !it.Star:
		case itemsUnused(s):
			p.replace(it.Span, sql(" 1 "))
		case canExpandStars(s):
			p.replace(it.Span, fill(" %s ", join(", ", p.starColumns(s, it)...)))
		}
	}
}

func (p *planner) starColumns(s *sqlplan.Select, it sqlplan.Item) (columns []text) {
	for _, source := range s.Sources {
		if p.covers(it, source) && source.Table == nil {
			columns = append(columns, sql(dialect.Quote(source.Alias)+".*"))
		} else if p.covers(it, source) {
			for _, field := range p.visible(source) {
				columns = append(columns, columnOf(source, field.Name))
			}
		}
	}
	if columns == nil {
		return []text{p.original(it.Span)} // so that the database reports the error
	}
	return columns
}

func (p *planner) visible(source *sqlplan.Source) []dialect.Field {
	return slices.DeleteFunc(slices.Clone(p.fields(source)), func(f dialect.Field) bool { return f.Invisible })
}

// keepNames adds an alias to each edited expression, so that its result column keeps the original text as its name.
func (p *planner) keepNames() {
	changed := slices.Clone(p.edits)
	for _, s := range p.Selects {
		for _, it := range s.Items {
			name := p.dialect.NameOf(p.original(it.Span).SQL)
			if it.Name != "" || it.Aliased || it.Star || slices.Contains(p.renamed, s) || (s != p.Top && len(name) > sqlplan.LongestInnerName) {
				continue
			}
			if slices.ContainsFunc(changed, func(e edit) bool { return it.Contains(e.Span) }) {
				p.edit(it.Span, func(w *writer) { w.add(w.edited(it.Span), sql(" AS "+dialect.Quote(name)+" ")) })
			}
		}
	}
}
