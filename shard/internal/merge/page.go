package merge

import (
	"cmp"
	"database/sql/driver"
	"errors"
	"math"
	"strconv"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/placement"
	"github.com/shardgene/shardgene/shard/internal/rows"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// Page is a statement's OFFSET and LIMIT.
type Page struct{ Offset, Limit int64 }

// PageOf evaluates a plan's LIMIT and OFFSET with the statement's arguments.
func PageOf(d *dialect.Dialect, rowCount, skipped sqlplan.Value, args []any) (Page, error) {
	limit, limitErr := count(d, rowCount, args, math.MaxInt64)
	offset, offsetErr := count(d, skipped, args, 0)
	return Page{Offset: offset, Limit: limit}, cmp.Or(limitErr, offsetErr)
}

// PerShard returns the LIMIT for each shard. Any one shard may hold the whole page and all rows before it.
func (p Page) PerShard(plan *sqlplan.Merge) int64 {
	if plan.Aggregates != nil {
		return 1
	}
	return p.End()
}

// End counts the rows up to the page's last.
func (p Page) End() int64 { return p.Offset + min(p.Limit, math.MaxInt64-p.Offset) }

// Cut returns the page's part of all rows.
func (p Page) Cut(rows [][]driver.Value) [][]driver.Value {
	rows = rows[min(p.Offset, int64(len(rows))):]
	return rows[:min(p.Limit, int64(len(rows)))]
}

// Of is Cut for a cursor. It reads the rows before the page, and drops them.
func (p Page) Of(c rows.Cursor) rows.Cursor { return &pagedCursor{c, p} }

type pagedCursor struct {
	rows.Cursor
	left Page
}

func (c *pagedCursor) Next() ([]driver.Value, error) {
	for c.left.Limit > 0 {
		row, err := c.Cursor.Next()
		if row == nil || c.left.Offset == 0 {
			c.left.Limit--
			return row, err
		}
		c.left.Offset--
	}
	return nil, nil
}

func count(d *dialect.Dialect, v sqlplan.Value, args []any, absent int64) (int64, error) {
	s := placement.Scalar{Kind: v.Kind}
	switch v.Kind {
	case sqlplan.Null:
		return absent, nil
	case sqlplan.Param:
		s = placement.ScalarOf(args[v.Arg])
	case sqlplan.Integer:
		s.N, _ = strconv.ParseInt(v.Text, 10, 64) // saturates, since MySQL spells "no limit" as the largest uint64
	}
	switch {
	case s.Kind == sqlplan.Integer && s.N >= 0:
		return s.N, nil
	case s.Kind == sqlplan.Integer && d.NegativeLimit:
		return absent, nil
	}
	return 0, errors.New("its LIMIT or OFFSET is not an integer of 0 or more")
}
