package rows

import (
	"database/sql"
	"database/sql/driver"
)

// Cursor yields a result's rows one by one.
type Cursor interface {
	Columns() []*sql.ColumnType
	// Next returns a nil row at the end, and on an error. The caller may keep a row. It
	// may have more values than Columns.
	Next() ([]driver.Value, error)
	// Close may be called more than once.
	Close()
}

// Repeatable is a cursor whose rows are kept until it is closed.
type Repeatable interface {
	Cursor
	// Again returns another cursor, which begins at the first row.
	Again() Cursor
}

// Cursor returns a cursor over the result.
func (r Result) Cursor() Repeatable { return &resultCursor{r, r} }

type resultCursor struct{ whole, left Result }

func (c *resultCursor) Again() Cursor              { return c.whole.Cursor() }
func (c *resultCursor) Columns() []*sql.ColumnType { return c.left.Columns }
func (c *resultCursor) Close()                     {}

func (c *resultCursor) Next() ([]driver.Value, error) {
	if len(c.left.Rows) == 0 {
		return nil, nil
	}
	row := c.left.Rows[0]
	c.left.Rows = c.left.Rows[1:]
	return row, nil
}

// CursorOf returns a cursor over open rows, and takes over closing them.
func CursorOf(open *sql.Rows) (Cursor, error) {
	columns, err := open.ColumnTypes()
	if err != nil {
		_ = open.Close()
		return nil, err
	}
	c := &rowsCursor{open: open, columns: columns, cells: make([]cell, len(columns)), targets: make([]any, len(columns)), blockRows: 1}
	for i := range c.cells {
		c.cells[i].of, c.targets[i] = c, &c.cells[i]
	}
	return c, nil
}

// rowsCursor allocates rows and their bytes in blocks, to reduce garbage collection. The first blocks are for one row, since
// most results have no more.
type rowsCursor struct {
	open    *sql.Rows
	columns []*sql.ColumnType
	cells   []cell
	targets []any
	block   []driver.Value
	bytes   []byte
	// blockRows is the number of rows that the next block is for.
	blockRows int
}

const (
	rowsPerBlock = 16
	bytesPerRow  = 64
)

type cell struct {
	value driver.Value
	of    *rowsCursor
}

func (c *cell) Scan(v any) error {
	if raw, ok := v.([]byte); ok && raw != nil {
		if c.of.bytes == nil || len(raw) > cap(c.of.bytes) {
			c.of.bytes = make([]byte, 0, max(len(raw), bytesPerRow*c.of.blockRows))
		}
		own := c.of.bytes[:len(raw):len(raw)]
		copy(own, raw)
		v, c.of.bytes = own, c.of.bytes[len(raw):len(raw)]
	}
	c.value = v
	return nil
}

func (c *rowsCursor) Columns() []*sql.ColumnType { return c.columns }
func (c *rowsCursor) Close()                     { _ = c.open.Close() }

func (c *rowsCursor) Next() ([]driver.Value, error) {
	if !c.open.Next() {
		return nil, c.open.Err()
	}
	if err := c.open.Scan(c.targets...); err != nil {
		return nil, err
	}
	if len(c.block) == 0 {
		c.block, c.blockRows = make([]driver.Value, len(c.cells)*c.blockRows), rowsPerBlock
	}
	row := c.block[:len(c.cells):len(c.cells)]
	c.block = c.block[len(c.cells):]
	for i := range row {
		row[i] = c.cells[i].value
	}
	return row, nil
}

// CloseAll closes each cursor that is not nil.
func CloseAll[C Cursor](cursors []C) {
	for _, c := range cursors {
		if Cursor(c) != nil {
			c.Close()
		}
	}
}
