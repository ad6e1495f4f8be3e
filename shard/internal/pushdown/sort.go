package pushdown

import (
	"database/sql/driver"
	"slices"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/merge"
	"github.com/shardgene/shardgene/shard/internal/rows"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// sorter runs a read that the shards can answer except for its order, such as one sorted by text.
// Only the sort keys are shipped. The finish returns the rows' positions, and the rows themselves
// stay in this process.
type sorter struct {
	*planner
	fetch *fetch
	keys  []sqlplan.SortTerm
	page  merge.Page
	// rejoin holds the conditions that join the fetch's sources again.
	rejoin []text
}

func (p *planner) asSort() (*sorter, bool) {
	s := p.Top
	if p.Plan.Merge == nil || p.Plan.HomeTable != "" || slices.ContainsFunc(s.Sources, isUnsharded) {
		return nil, false
	}
	f := &fetch{of: s, sources: s.Sources}
	page, err := p.pageOf(s)
	if err != nil || s.Natural {
		return nil, false
	}
	keys, ok := p.sortKeys(f)
	return &sorter{planner: p, fetch: f, keys: keys, page: page}, ok && len(keys) > 0 && !slices.ContainsFunc(keys, p.needsMoreThanColumns)
}

func (p *planner) needsMoreThanColumns(key sqlplan.SortTerm) bool {
	return p.Has(key.Span, "SELECT") ||
		slices.ContainsFunc(p.NamesIn(key.Span), func(name sqlplan.Name) bool { return len(p.owners(name)) > 1 })
}

// step returns the caller's statement with the columns of its sort keys added, for at most limit rows.
func (s *sorter) step(limit int64) (Step, error) {
	var spans []sqlplan.Span
	for _, key := range s.keys {
		spans = append(spans, key.Span)
	}
	if err := s.completeColumns(s.fetch, spans...); err != nil {
		return Step{}, err
	}
	s.fetches, s.rejoin = []*fetch{s.fetch}, s.numberRows(s.fetch)
	top := s.Top
	s.replaceInstants(top)
	for _, key := range s.keys {
		if name, ok := s.unixTime(key.Span); ok {
			s.replace(key.Span, sql(name))
		}
	}
	end := sqlplan.Span{Start: top.From.Start, End: top.End}
	for _, cut := range []sqlplan.Span{top.Lock, top.Limit} {
		if !cut.Empty() {
			end.End = cut.Start
		}
	}
	query := fill("%s, %s %s LIMIT %s %s", s.original(sqlplan.Span{Start: top.Start, End: top.From.Start}), join(", ", s.carriers(s.fetch)...),
		s.original(end), placeholders(min(limit, s.page.End())), s.original(top.Lock))
	return Step{Statement: query, Mode: Apart, Typed: true}, nil
}

// order returns the rows' indexes in sorted order. The sort is stable.
func (s *sorter) order(rows [][]driver.Value) ([]int, error) {
	f := s.fetch
	f.rows = make([][]driver.Value, len(rows))
	for i, row := range rows {
		f.rows[i] = row[len(row)-len(f.columns):]
	}
	result, err := s.finish(func(w *writer) {
		var tables []text
		for _, source := range f.sources {
			tables = append(tables, join(" AS ", w.loaded[source], sql(dialect.Quote(source.Alias))))
		}
		var order []text
		for _, key := range s.keys {
			order = append(order, join("", w.edited(key.Span), sql(key.Direction)))
		}
		position := sql(f.rowNames[0])
		w.add(fill("SELECT %s FROM %s", position, join(", ", tables...)), clause("WHERE", " AND ", s.rejoin),
			clause("ORDER BY", ", ", append(order, position)), sql(dialect.NoLimit))
	})
	positions := make([]int, len(result.Rows))
	for i, row := range result.Rows {
		n, _ := dialect.AsInteger(row[0])
		positions[i] = int(n)
	}
	return positions, err
}

func (s *sorter) read() (rows.Result, error) {
	step, err := s.step(int64(s.MaxRows) + 1)
	if err != nil {
		return rows.Result{}, err
	}
	all, err := s.Databases.Read(step)
	if err != nil {
		return rows.Result{}, err
	}
	positions, err := s.order(all.Rows)
	sorted := rows.Result{Columns: all.Columns[:max(len(all.Columns)-len(s.fetch.columns), 0)]}
	for _, at := range positions {
		sorted.Rows = append(sorted.Rows, all.Rows[at])
	}
	sorted.Rows = s.page.Cut(sorted.Rows)
	return sorted, err
}
