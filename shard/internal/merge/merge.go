// Package merge combines the results of several shards into the one that a
// single database would return.
//
// Each shard is sent the statement with hidden columns, which hold its sort keys, and with a LIMIT
// that covers the whole page. The parts are sorted or added up here, the page is cut out, and the hidden columns are dropped.
//
// The invariant: a value is compared here only if Go is sure to order it as the database does. That excludes
// text in a collation. Each error says why a result would not be exact. After [ErrUnsortable] a database can
// still do the sorting; any other error becomes a refusal.
package merge

import (
	"database/sql"
	"database/sql/driver"
	"errors"
	"math"
	"math/big"
	"slices"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/rows"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// Combine merges at least one part, each read with sqlplan's RenderMerge.
func Combine(d *dialect.Dialect, plan *sqlplan.Merge, page Page, parts []rows.Result) (rows.Result, error) {
	cursors := make([]rows.Cursor, len(parts))
	for i, part := range parts {
		cursors[i] = part.Cursor()
	}
	err := Align(cursors)
	if err != nil {
		return rows.Result{}, err
	}
	columns := cursors[0].Columns()
	m := merger{dialect: d, plan: plan, parts: parts, visible: len(columns) - plan.Hidden()}
	var fetched [][]driver.Value
	if plan.Aggregates != nil {
		fetched, err = m.aggregated()
	} else {
		fetched, err = m.sorted(cursors)
	}
	if err != nil {
		return rows.Result{}, err
	}
	return rows.Result{Columns: columns[:m.visible], Rows: page.Cut(fetched)}, nil
}

// Concatenate returns the rows of at least one part, one part after another.
func Concatenate(parts []rows.Result) (rows.Result, error) {
	return Combine(nil, &sqlplan.Merge{}, Page{Limit: math.MaxInt64}, parts)
}

type merger struct {
	dialect *dialect.Dialect
	plan    *sqlplan.Merge
	parts   []rows.Result
	visible int
}

type keyedRow struct {
	keys []sortable
	row  []driver.Value
}

func (m merger) compareRows(a, b keyedRow) int {
	for i, key := range m.plan.Order {
		if order := compare(a.keys[i], b.keys[i], key); order != 0 {
			return order
		}
	}
	return 0
}

// sorted returns all rows in order. Equal rows stay in the order of the shards, as all do without an ORDER BY.
func (m merger) sorted(cursors []rows.Cursor) ([][]driver.Value, error) {
	var all []keyedRow
	for _, c := range cursors {
		h, err := m.headOf(c)
		for err == nil && h.row != nil {
			all = append(all, keyedRow{slices.Clone(h.keys), h.row})
			err = m.advance(h, unchanged)
		}
		if err != nil {
			return nil, err
		}
	}
	slices.SortStableFunc(all, m.compareRows)
	rows := make([][]driver.Value, len(all))
	for i, r := range all {
		rows[i] = r.row
	}
	return rows, nil
}

func (m merger) aggregated() ([][]driver.Value, error) {
	for _, part := range m.parts {
		if len(part.Rows) != 1 || m.visible != len(m.plan.Aggregates) {
			return nil, errors.New("a shard's aggregates are not one row")
		}
	}
	row := make([]driver.Value, m.visible)
	for i, aggregate := range m.plan.Aggregates {
		var err error
		if aggregate.Additive {
			row[i], err = m.sum(i)
		} else {
			row[i], err = m.extreme(i, aggregate.Key)
		}
		if err != nil {
			return nil, err
		}
	}
	return [][]driver.Value{row}, nil
}

func (m merger) sum(column int) (total driver.Value, err error) {
	for _, part := range m.parts {
		if total, err = add(total, part.Rows[0][column]); err != nil {
			return nil, err
		}
	}
	return total, nil
}

// extreme combines a MIN or MAX. It compares the hidden column, since the visible one may
// have a default instead of NULL.
func (m merger) extreme(column int, key sqlplan.SortKey) (driver.Value, error) {
	winner := m.parts[0].Rows[0][column]
	var best sortable
	var repeated []sortable
	for _, part := range m.parts {
		columns, hidden := part.Columns[m.visible:], part.Rows[0][m.visible:]
		read, err := keyReader(m.dialect, columns, key)
		if err != nil {
			return nil, err
		}
		candidate, err := read(hidden)
		if err != nil {
			return nil, err
		}
		if candidate.class != null && (best.class == null || compare(candidate, best, key) < 0) {
			best, winner = candidate, part.Rows[0][column]
		}
		if m.nearRepeatedHour(columns, hidden, key) {
			repeated = append(repeated, candidate)
		}
	}
	isBest := func(candidate sortable) bool { return compare(candidate, best, key) == 0 }
	if len(repeated) > 1 && slices.ContainsFunc(repeated, isBest) {
		return nil, errors.New("its times fall in the hour that the clocks repeat, " +
			"where MIN and MAX depend on MySQL's choice of index; use ORDER BY with LIMIT 1")
	}
	return winner, nil
}

// nearRepeatedHour reports whether a TIMESTAMP is within an hour of the end of daylight saving time.
func (m merger) nearRepeatedHour(columns []*sql.ColumnType, hidden []driver.Value, key sqlplan.SortKey) bool {
	if !key.Timed || m.dialect.Order(columns[key.Hidden].DatabaseTypeName()) != dialect.ByInstant {
		return false
	}
	earlier, _ := readNumber(hidden[key.Hidden+3]) // a value that is not a number counts as NULL
	later, _ := readNumber(hidden[key.Hidden+4])
	twoHours := big.NewRat(7200, 1)
	return earlier.class == number && later.class == number && new(big.Rat).Sub(later.rat(), earlier.rat()).Cmp(twoHours) > 0
}
