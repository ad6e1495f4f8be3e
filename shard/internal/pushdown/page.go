package pushdown

import (
	"slices"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/merge"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// If a SELECT has a LIMIT and sorts by one fetch's columns, that fetch needs only its first rows.

// growth multiplies a fetch's limit each time that its rows have not filled the page.
const growth = 4

// page limits the fetch to its first rows. It returns false if the SELECT may need all of them.
func (p *planner) page(f *fetch) bool {
	s := f.of
	keys, ok := p.sortKeys(f)
	page, err := p.pageOf(s)
	if s.Use == sqlplan.AnyRow && s.Limit.Empty() {
		page.Limit = 1
	} else if s.Limit.Empty() {
		return false
	}
	if !ok || err != nil || (!p.keepsRows(f) && (s != p.Top || p.Plan.Kind != sqlplan.Read)) {
		return false
	}
	f.orderBy, f.limit, f.grows = p.orderBy(keys), max(page.End(), 1), !p.keepsRows(f)
	return true
}

// skipOnShards leaves the statement's OFFSET to its fetch, if each fetched row gives exactly one row of the result.
func (p *planner) skipOnShards(f *fetch) bool {
	page, _ := p.pageOf(f.of) // page has checked the LIMIT already
	multiplies := func(source *sqlplan.Source) bool { return !f.has(source) && !p.joinsOneRow(source) }
	if f.limit == 0 || f.grows || page.Offset == 0 || f.of.Reversed || slices.ContainsFunc(f.of.Sources, multiplies) {
		return false
	}
	f.offset, f.limit = page.Offset, max(page.Limit, 1)
	p.replace(f.of.Limit, fill(" LIMIT %s ", placeholders(page.Limit)))
	return true
}

// joinsOneRow reports whether a table at home is joined by its whole primary key, which is of integers.
func (p *planner) joinsOneRow(source *sqlplan.Source) bool {
	key := slices.DeleteFunc(slices.Clone(p.fields(source)), func(f dialect.Field) bool { return !f.Primary })
	return len(key) > 0 && !slices.ContainsFunc(key, func(part dialect.Field) bool {
		return part.Kind != dialect.Integer || !slices.ContainsFunc(source.On, func(term sqlplan.Term) bool {
			a, x := p.columnAt(term.Left)
			b, y := p.columnAt(term.Right)
			if b == source {
				a, x, b, y = b, y, a, x
			}
			return term.Op == "=" && a == source && *x == part && b != nil && b != source && y.Kind == dialect.Integer
		})
	})
}

func (p *planner) pageOf(s *sqlplan.Select) (merge.Page, error) {
	return merge.PageOf(p.dialect, s.RowCount, s.Offset, p.Args)
}

// keepsRows reports whether each fetched row gives at least one row of the SELECT.
func (p *planner) keepsRows(f *fetch) bool {
	drops := func(source *sqlplan.Source) bool { return !f.has(source) && !source.Left }
	return !slices.ContainsFunc(f.of.Sources, drops) &&
		!slices.ContainsFunc(filters(f.of), func(term sqlplan.Term) bool { return !f.taken[term.Span] })
}

// sortKeys returns the SELECT's ORDER BY as expressions on the fetch's columns. ok is false if the order
// needs other columns, or if a result row depends on more than one fetched row.
func (p *planner) sortKeys(f *fetch) (keys []sqlplan.SortTerm, ok bool) {
	s := f.of
	if s.Groups() || s.Distinct || s.Windowed || s.Having || f.first().Nullable || p.strayAggregate {
		return nil, false
	}
	for _, key := range s.OrderBy[:decisiveKeys(f)] {
		if key.Span, ok = p.sortedBy(s, key); !ok || p.Volatile(key.Span) || !p.canEvaluate(f, key.Span) {
			return nil, false
		}
		if !p.over(key.Span) { // a constant sorts nothing, and a number would be a position
			keys = append(keys, key)
		} else if p.Has(key.Span, "COLLATE", "-", "TRUE") && key.Position == 0 {
			return nil, false // the database may take it for a position all the same
		}
	}
	return keys, true
}

// decisiveKeys counts the leading ORDER BY keys that identify a fetched row. Later keys only sort the rows
// that are joined to it.
func decisiveKeys(f *fetch) (n int) {
	for _, source := range f.sources {
		switch {
		case f.has(source.DeterminedBy):
		case source.SettledAfter < 0:
			return len(f.of.OrderBy)
		default:
			n = max(n, source.SettledAfter)
		}
	}
	return min(n, len(f.of.OrderBy))
}

// sortedBy returns the expression that an ORDER BY entry stands for. In ORDER BY, a selected name takes
// precedence over a column.
func (p *planner) sortedBy(s *sqlplan.Select, key sqlplan.SortTerm) (sqlplan.Span, bool) {
	if key.Position != 0 {
		if it := atPosition(s, key.Position); it != nil {
			return it.Span, true
		}
		return key.Span, false
	}
	hasStar := slices.ContainsFunc(s.Items, isStar)
	if name := p.NameAt(key.Span); name != nil && name.Qualifier == "" {
		named := slices.DeleteFunc(slices.Clone(s.Items), func(it sqlplan.Item) bool { return it.Name != name.Column })
		if len(named) > 0 {
			ambiguous := hasStar && named[0].Aliased && p.owners(*name) != nil
			return named[0].Span, len(named) == 1 && !ambiguous
		}
	}
	// A placeholder may be sent as a literal, and so become a position.
	return key.Span, p.original(key.Span).SQL != "?" &&
		!slices.ContainsFunc(p.NamesIn(key.Span), func(name sqlplan.Name) bool { return aliased(s, name) != nil })
}

func (p *planner) orderBy(keys []sqlplan.SortTerm) (order []text) {
	for _, key := range keys {
		order = append(order, join("", p.original(key.Span), sql(key.Direction)))
	}
	return order
}
