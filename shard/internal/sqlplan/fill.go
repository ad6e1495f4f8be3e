package sqlplan

import (
	"slices"
	"strings"

	"github.com/shardgene/shardgene/shard/internal/dialect"
)

// Filled returns an INSERT of values in which some gene columns have others. values[n][i], unless it is nil, is the value of
// the table's carrier i in row n. A column that the statement leaves out needs one in all rows or in none. more is added to an upsert.
func (p *Plan) Filled(args []any, values [][]any, more string) Statement {
	in := p.Insert
	var sql strings.Builder
	all := make([]any, 0, len(args)+len(values))
	add := func(span Span) {
		sql.WriteString(p.Text(span))
		all = append(all, args[p.argsBefore(span.Start):p.argsBefore(span.End)]...)
	}
	var added, listed []int
	for i, cell := range in.Runs[0].cells {
		if !cell.Empty() {
			listed = append(listed, i)
		} else if values[0][i] != nil {
			added = append(added, i)
		}
	}
	slices.SortFunc(listed, func(a, b int) int { return in.Runs[0].cells[a].Start - in.Runs[0].cells[b].Start })
	nameOf := func(i int) string { return ", " + dialect.Quote(in.Table.Carriers[i].Name) }

	add(Span{0, in.columnsEnd})
	for i := 0; i < len(added) && in.columnsEnd > 0; i++ {
		sql.WriteString(nameOf(added[i]))
	}
	add(Span{in.columnsEnd, in.Runs[0].Span.Start})
	n := 0
	for _, run := range in.Runs {
		for row := range run.Rows {
			if n > 0 {
				sql.WriteByte(',')
			}
			// Each row of a run has the first one's text, and its own arguments.
			first, done, end := p.argsBefore(run.Span.Start), run.Span.Start, run.Span.End
			addOfRow := func(span Span) {
				sql.WriteString(p.Text(span))
				own := args[first+row*run.Args:][:run.Args]
				all = append(all, own[min(p.argsBefore(span.Start)-first, run.Args):min(p.argsBefore(span.End)-first, run.Args)]...)
			}
			for _, i := range listed {
				if value := values[n][i]; value != nil {
					addOfRow(Span{done, run.cells[i].Start})
					sql.WriteString("?")
					all, done = append(all, value), run.cells[i].End
				}
			}
			if in.columnsEnd > 0 {
				end-- // before the parenthesis
			}
			addOfRow(Span{done, end})
			for _, i := range added {
				if all = append(all, values[n][i]); in.columnsEnd > 0 {
					sql.WriteString(", ?")
				} else {
					sql.WriteString(nameOf(i) + " = ?")
				}
			}
			sql.WriteString(p.Text(Span{end, run.Span.End}))
			n++
		}
	}
	rest := in.Runs[len(in.Runs)-1].End
	add(Span{rest, max(rest, in.Upsert.End)})
	sql.WriteString(more)
	add(Span{max(rest, in.Upsert.End), len(p.SQL)})
	return Statement{sql.String(), all}
}
