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
func layoutOf(parts []rows.Cursor) (*layout, error) {
	sameName := func(a, b *sql.ColumnType) bool { return a.Name() == b.Name() }
	differs := func(part rows.Cursor) bool { return !slices.EqualFunc(parts[0].Columns(), part.Columns(), sameName) }
	if !slices.ContainsFunc(parts, differs) {
		return nil, nil
	}
	l, known := &layout{}, map[string]int{}
	for _, part := range parts {
		columns := part.Columns()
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
	if !slices.ContainsFunc(parts, func(part rows.Cursor) bool { return len(part.Columns()) == len(l.labels) }) {
		return nil, errors.New("no shard has all the columns, as while one is being renamed")
	}
	return l, nil
}

// fit returns a cursor over a part's rows, with the columns in the layout's order.
func (l *layout) fit(part rows.Cursor) rows.Cursor {
	own := part.Columns()
	labels, _ := labelsOf(own)
	columns, places := slices.Clone(l.columns), make([]int, len(own))
	for i := range own {
		places[i] = slices.Index(l.labels, labels[i])
		columns[places[i]] = own[i]
	}
	return &aligned{part, columns, places}
}

// Align gives all cursors the same columns, by replacing them if need be.
func Align(cursors []rows.Cursor) error {
	l, err := layoutOf(cursors)
	if l != nil {
		for i, c := range cursors {
			cursors[i] = l.fit(c)
		}
	}
	return err
}

type aligned struct {
	rows.Cursor
	columns []*sql.ColumnType
	// places has the index in columns of each of the part's own.
	places []int
}

func (a *aligned) Columns() []*sql.ColumnType { return a.columns }

func (a *aligned) Next() ([]driver.Value, error) {
	row, err := a.Cursor.Next()
	if row == nil {
		return nil, err
	}
	fitted := make([]driver.Value, len(a.columns))
	for i, at := range a.places {
		fitted[at] = row[i]
	}
	return fitted, nil
}
