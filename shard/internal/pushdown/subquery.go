package pushdown

import (
	"slices"
	"strings"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
	"github.com/shardgene/shardgene/shard/internal/table"
)

// A subquery in FROM that each shard can answer for its own genes, such as each buyer's count of orders, is planned as if it
// were a sharded table. The shards can then group its rows again.

func (p *planner) adoptSubqueries() error {
	for _, source := range p.Sources {
		s, inner := source.Select, source.Inner
		if !source.Local || !reduces(s) || (s.Outer != nil && !p.over(source.Span)) || p.isPushed(source.Span) || source.Alias == "" ||
			inner.OrderBy != nil ||
			p.Volatile(source.Span) || slices.ContainsFunc(inner.Sources, isUnsharded) || !canExpandStars(inner) || !canExpandStars(s) ||
			!p.splits(fill("SELECT 1 FROM %s", p.original(source.Span))) {
			continue
		}
		f := &fetch{of: s, sources: []*sqlplan.Source{source}}
		if f.columns = p.columnsOf(source); f.columns == nil {
			continue
		}
		if err := p.probeTypes(f); err != nil {
			return err
		}
		p.relied = append(p.relied, p.mentioned(&fetch{of: inner, sources: inner.Sources}, inner.Span)...)
		source.Table = &table.Table{Name: p.hiddenName()}
		for _, c := range f.columns {
			p.shard.Tables[source.Table.Name] = append(p.shard.Tables[source.Table.Name], dialect.Field{Name: c.Name, Type: c.Type})
		}
		p.pushed = append(p.pushed, inner.Span)
	}
	return nil
}

// columnsOf returns the columns of a subquery, or nil if one of them would not be the same after it is shipped.
func (p *planner) columnsOf(source *sqlplan.Source) (columns []*column) {
	inner := source.Inner
	add := func(name string, field *dialect.Field) {
		c := &column{Field: dialect.Field{Name: name}, owner: source, expr: columnOf(source, name), typed: field != nil}
		if columns = append(columns, c); field != nil {
			c.Type = field.Type
		}
	}
	for _, it := range inner.Items {
		names := p.NamesIn(it.Entry)
		_, field := p.columnAt(it.Span)
		switch {
		case it.Star:
			for _, behind := range inner.Sources {
				for _, field := range p.visible(behind) {
					if p.covers(it, behind) {
						add(field.Name, &field)
					}
				}
			}
		case it.Name == "" || len(names) == 0 || names[len(names)-1].Column != it.Name:
			return nil
		case field == nil && (p.Has(it.Span, "SELECT", "COLLATE", "CAST", "MIN", "MAX") && !p.dialect.TypedResults ||
			p.Plan.Text(it.Span)[0] == '+'):
			return nil // without a probe, its collation is not known
		case p.Has(it.Span, "/", "SELECT") && !inner.Groups():
			return nil // it may have more digits than it shows
		default:
			add(names[len(names)-1].Written, field)
		}
	}
	for i, c := range columns {
		if slices.ContainsFunc(columns[:i], func(earlier *column) bool { return strings.EqualFold(earlier.Name, c.Name) }) {
			return nil
		}
	}
	return columns
}
