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

// Combine merges at least one part, each read with its hidden columns.
func Combine(d *dialect.Dialect, plan *sqlplan.Merge, page Page, parts []rows.Result) (rows.Result, error) {
	if err := alignResults(parts); err != nil {
		return rows.Result{}, err
	}
	columns := parts[0].Columns
	m := merger{dialect: d, plan: plan, parts: parts, visible: len(columns) - plan.Hidden()}
	combine := m.sorted
	if plan.Aggregates != nil {
		combine = m.aggregated
	} else if len(plan.Order) == 0 {
		combine = m.concatenated
	}
	fetched, err := combine()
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

func (m *merger) compareRows(a, b keyedRow) int {
	for i := range m.plan.Order {
		if order := compare(&a.keys[i], &b.keys[i], m.plan.Order[i].Descending); order != 0 {
			return order
		}
	}
	return 0
}

func (m *merger) rowCount() (n int) {
	for _, part := range m.parts {
		n += len(part.Rows)
	}
	return n
}

func (m *merger) concatenated() ([][]driver.Value, error) {
	rows := make([][]driver.Value, 0, m.rowCount())
	for _, part := range m.parts {
		rows = append(rows, part.Rows...)
	}
	return rows, nil
}

func (m *merger) sorted() ([][]driver.Value, error) {
	all := make([]keyedRow, 0, m.rowCount())
	keys := make([]sortable, cap(all)*len(m.plan.Order))
	for _, part := range m.parts {
		start := len(all)
		for _, row := range part.Rows {
			all = append(all, keyedRow{keys: keys[len(all)*len(m.plan.Order):], row: row})
		}
		for i, key := range m.plan.Order {
			read, err := keyReader(m.dialect, part.Columns[m.visible:], key)
			if err != nil {
				return nil, err
			}
			for _, r := range all[start:] {
				if r.keys[i], err = read(r.row[m.visible:]); err != nil {
					return nil, err
				}
			}
		}
		if !slices.IsSortedFunc(all[start:], m.compareRows) {
			return nil, errOtherRule
		}
	}
	slices.SortStableFunc(all, m.compareRows)
	rows := make([][]driver.Value, len(all))
	for i, r := range all {
		rows[i] = r.row
	}
	return rows, nil
}

func (m *merger) aggregated() ([][]driver.Value, error) {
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
			row[i], err = m.extreme(i, aggregate)
		}
		if err != nil {
			return nil, err
		}
	}
	return [][]driver.Value{row}, nil
}

func (m *merger) sum(column int) (driver.Value, error) {
	var total driver.Value
	for _, part := range m.parts {
		var err error
		if total, err = add(total, part.Rows[0][column]); err != nil {
			return nil, err
		}
	}
	return total, nil
}

// extreme combines a MIN or MAX. It compares the hidden column, since the visible one may
// have a default instead of NULL.
func (m *merger) extreme(column int, aggregate sqlplan.Aggregate) (driver.Value, error) {
	winner := m.parts[0].Rows[0][column]
	var best sortable
	var repeated []sortable
	for _, part := range m.parts {
		read, err := keyReader(m.dialect, part.Columns[m.visible:], aggregate.Key)
		if err != nil {
			return nil, err
		}
		candidate, err := read(part.Rows[0][m.visible:])
		if err != nil {
			return nil, err
		}
		if candidate.class != null && (best.class == null || compare(&candidate, &best, aggregate.Key.Descending) < 0) {
			best, winner = candidate, part.Rows[0][column]
		}
		if m.nearRepeatedHour(part.Columns[m.visible:], part.Rows[0][m.visible:], aggregate.Key) {
			repeated = append(repeated, candidate)
		}
	}
	isBest := func(candidate sortable) bool { return compare(&candidate, &best, false) == 0 }
	if len(repeated) > 1 && slices.ContainsFunc(repeated, isBest) {
		return nil, errors.New("its times fall in the hour that the clocks repeat, " +
			"where MIN and MAX depend on MySQL's choice of index; use ORDER BY with LIMIT 1")
	}
	return winner, nil
}

// nearRepeatedHour reports whether a TIMESTAMP is within an hour of the end of daylight saving time.
func (m *merger) nearRepeatedHour(columns []*sql.ColumnType, hidden []driver.Value, key sqlplan.SortKey) bool {
	if !key.Timed || m.dialect.Order(columns[key.Hidden].DatabaseTypeName()) != dialect.ByInstant {
		return false
	}
	earlier, _ := readNumber(hidden[key.Hidden+3]) // a value that is not a number counts as NULL
	later, _ := readNumber(hidden[key.Hidden+4])
	twoHours := big.NewRat(7200, 1)
	return earlier.class == number && later.class == number && new(big.Rat).Sub(later.rat(), earlier.rat()).Cmp(twoHours) > 0
}
