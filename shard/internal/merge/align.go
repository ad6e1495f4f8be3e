package merge

import (
	"database/sql"
	"database/sql/driver"
	"errors"
	"slices"

	"github.com/shardgene/shardgene/shard/internal/rows"
)

// While a migration goes from shard to shard, SELECT * returns different columns on each. The merged result
// then has the columns of all shards. A row has NULL for a column that its shard lacks, so a struct gets the
// same values as from that shard alone.

// label identifies a result column. A join can repeat a name, so repeat counts the earlier columns of that name.
type label struct {
	name   string
	repeat int
}

// layout is the union of the columns of all parts.
type layout struct {
	labels  []label
	columns []*sql.ColumnType
}

func labelsOf(columns []*sql.ColumnType) (labels []label, counts map[string]int) {
	counts = map[string]int{}
	for _, c := range columns {
		labels = append(labels, label{c.Name(), counts[c.Name()]})
		counts[c.Name()]++
	}
	return labels, counts
}

// layoutOf returns the union of the parts' columns, or nil if all parts have the same columns.
func layoutOf(parts [][]*sql.ColumnType) (*layout, error) {
	sameName := func(a, b *sql.ColumnType) bool { return a.Name() == b.Name() }
	if !slices.ContainsFunc(parts, func(part []*sql.ColumnType) bool { return !slices.EqualFunc(parts[0], part, sameName) }) {
		return nil, nil
	}
	l, known := &layout{}, map[string]int{}
	for _, columns := range parts {
		labels, counts := labelsOf(columns)
		next := 0
		for i, own := range labels {
			if n := known[own.name]; n != 0 && n != counts[own.name] {
				return nil, errors.New("only some shards have a column that is named like another in the result")
			}
			known[own.name] = counts[own.name]
			// A new column follows the one before it, so the hidden ones stay last.
			at := slices.Index(l.labels, own)
			if at < 0 {
				at, l.labels, l.columns = next, slices.Insert(l.labels, next, own), slices.Insert(l.columns, next, columns[i])
			}
			next = at + 1
		}
	}
	if !slices.ContainsFunc(parts, func(part []*sql.ColumnType) bool { return len(part) == len(l.labels) }) {
		return nil, errors.New("no shard has all the columns, as while one is being renamed")
	}
	return l, nil
}

// fit returns a part's column types in the layout's order, and a function that rearranges its rows to match.
func (l *layout) fit(own []*sql.ColumnType) ([]*sql.ColumnType, func([]driver.Value) []driver.Value) {
	labels, _ := labelsOf(own)
	columns, places := slices.Clone(l.columns), make([]int, len(own))
	for i := range own {
		places[i] = slices.Index(l.labels, labels[i])
		columns[places[i]] = own[i]
	}
	return columns, func(row []driver.Value) []driver.Value {
		fitted := make([]driver.Value, len(columns))
		for i, at := range places {
			fitted[at] = row[i]
		}
		return fitted
	}
}

func alignResults(parts []rows.Result) error {
	columns := make([][]*sql.ColumnType, len(parts))
	for i, part := range parts {
		columns[i] = part.Columns
	}
	l, err := layoutOf(columns)
	for i := 0; i < len(parts) && l != nil; i++ {
		fitted, fit := l.fit(columns[i])
		parts[i].Columns = fitted
		for n, row := range parts[i].Rows {
			parts[i].Rows[n] = fit(row)
		}
	}
	return err
}

// Align gives all cursors the same columns, by replacing them if need be.
func Align(cursors []rows.Cursor) error {
	columns := make([][]*sql.ColumnType, len(cursors))
	for i, c := range cursors {
		columns[i] = c.Columns()
	}
	l, err := layoutOf(columns)
	for i := 0; i < len(cursors) && l != nil; i++ {
		fitted, fit := l.fit(columns[i])
		cursors[i] = &aligned{cursors[i], fitted, fit}
	}
	return err
}

type aligned struct {
	rows.Cursor
	columns []*sql.ColumnType
	fit     func([]driver.Value) []driver.Value
}

func (a *aligned) Columns() []*sql.ColumnType { return a.columns }

func (a *aligned) Next() ([]driver.Value, error) {
	row, err := a.Cursor.Next()
	if row == nil {
		return nil, err
	}
	return a.fit(row), nil
}
