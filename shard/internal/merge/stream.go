package merge

import (
	"container/heap"
	"database/sql"
	"database/sql/driver"
	"slices"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/rows"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// parts is what the cursors over several shards have in common.
type parts struct {
	cursors []rows.Cursor
	hidden  int
}

func (p parts) Close() { rows.CloseAll(p.cursors) }

func (p parts) Columns() []*sql.ColumnType {
	columns := p.cursors[0].Columns()
	return columns[:len(columns)-p.hidden]
}

// Stream is Combine for a plan without aggregates, in constant memory. An error in a later row is wrapped by
// refuse. Closing the result closes the cursors; if Stream fails, the caller must close them.
func Stream(d *dialect.Dialect, plan *sqlplan.Merge, cursors []rows.Cursor, refuse func(error) error) (rows.Cursor, error) {
	all := parts{cursors, plan.Hidden()}
	if len(plan.Order) == 0 {
		return &inTurn{parts: all}, nil
	}
	m, err := interleave(d, plan, cursors)
	if err != nil {
		return nil, err
	}
	m.refuse = refuse
	return m, nil
}

func interleave(d *dialect.Dialect, plan *sqlplan.Merge, cursors []rows.Cursor) (*interleaved, error) {
	all := parts{cursors, plan.Hidden()}
	m := &interleaved{
		parts: all, merger: merger{dialect: d, plan: plan, visible: len(all.Columns())},
		refuse: func(err error) error { return err },
	}
	for i, c := range cursors {
		h := &head{part: i, cursor: c, spare: make([]sortable, len(plan.Order))}
		for _, key := range plan.Order {
			read, err := keyReader(d, c.Columns()[m.visible:], key)
			if err != nil {
				return nil, err
			}
			h.readers = append(h.readers, read)
		}
		if err := m.advance(h); err != nil {
			return nil, err
		}
		if h.row != nil {
			heap.Push(m, h)
		}
	}
	return m, nil
}

type inTurn struct {
	parts
	at int
}

func (c *inTurn) Next() ([]driver.Value, error) {
	for ; c.at < len(c.cursors); c.at++ {
		if row, err := c.cursors[c.at].Next(); row != nil || err != nil {
			return row, err
		}
		c.cursors[c.at].Close()
	}
	return nil, nil
}

// interleaved is a heap of each shard's next row.
type interleaved struct {
	parts
	merger
	heads  []*head
	refuse func(error) error
}

type head struct {
	keyedRow
	part    int
	cursor  rows.Cursor
	readers []func([]driver.Value) (sortable, error)
	spare   []sortable
}

func (m *interleaved) Len() int { return len(m.heads) }
func (m *interleaved) Less(i, j int) bool {
	return m.compareRows(m.heads[i].keyedRow, m.heads[j].keyedRow) < 0
}
func (m *interleaved) Swap(i, j int) { m.heads[i], m.heads[j] = m.heads[j], m.heads[i] }
func (m *interleaved) Push(h any)    { m.heads = append(m.heads, h.(*head)) }

func (m *interleaved) Pop() any {
	m.heads = m.heads[:len(m.heads)-1]
	return nil
}

func (m *interleaved) advance(h *head) (err error) {
	before := h.keyedRow
	if h.row, err = h.cursor.Next(); h.row == nil {
		h.cursor.Close()
		return err
	}
	h.keys, h.spare = h.spare, before.keys
	if h.spare == nil {
		h.spare = slices.Clone(h.keys)
	}
	for i, read := range h.readers {
		if h.keys[i], err = read(h.row[m.visible:]); err != nil {
			return m.refuse(err)
		}
	}
	if before.row != nil && m.compareRows(before, h.keyedRow) > 0 {
		return m.refuse(errOtherRule)
	}
	return nil
}

func (m *interleaved) Next() ([]driver.Value, error) {
	if len(m.heads) == 0 {
		return nil, nil
	}
	h := m.heads[0]
	row := h.row
	if err := m.advance(h); err != nil {
		return nil, err
	}
	if h.row == nil {
		heap.Pop(m)
	} else {
		heap.Fix(m, 0)
	}
	return row, nil
}

// ByBatches merges sorted cursors whose rows only a database can compare. It holds about size rows at a time.
// order must return the indexes of those rows in sorted order, and be stable.
func ByBatches(cursors []rows.Cursor, hidden, size int, order func([][]driver.Value) ([]int, error)) rows.Cursor {
	return &batched{
		parts: parts{cursors, hidden}, each: max(size/len(cursors), 2),
		order: order, waiting: make([][][]driver.Value, len(cursors)),
	}
}

type batched struct {
	parts
	each  int
	order func([][]driver.Value) ([]int, error)
	// waiting holds the rows read from each cursor. ready holds the rows that can be returned, in order.
	waiting [][][]driver.Value
	ready   [][]driver.Value
}

func (b *batched) Next() ([]driver.Value, error) {
	if len(b.ready) == 0 {
		if err := b.advance(); err != nil || len(b.ready) == 0 {
			return nil, err
		}
	}
	row := b.ready[0]
	b.ready = b.ready[1:]
	return row, nil
}

// advance sorts the next rows of all cursors. Rows are ready up to the last buffered row of any cursor that has more.
func (b *batched) advance() error {
	var rows [][]driver.Value
	var owners []int
	ended := make([]bool, len(b.cursors))
	for i, c := range b.cursors {
		for len(b.waiting[i]) < b.each && !ended[i] {
			row, err := c.Next()
			if err != nil {
				return err
			}
			if ended[i] = row == nil; !ended[i] {
				b.waiting[i] = append(b.waiting[i], row)
			}
		}
		rows, owners = append(rows, b.waiting[i]...), append(owners, slices.Repeat([]int{i}, len(b.waiting[i]))...)
	}
	if len(rows) == 0 {
		return nil
	}
	positions, err := b.order(rows)
	for _, at := range positions {
		i := owners[at]
		b.ready, b.waiting[i] = append(b.ready, b.waiting[i][0]), b.waiting[i][1:]
		if len(b.waiting[i]) == 0 && !ended[i] {
			break
		}
	}
	return err
}
