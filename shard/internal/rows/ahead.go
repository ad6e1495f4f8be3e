package rows

import (
	"database/sql/driver"

	"github.com/shardgene/shardgene/shard/internal/dialect"
)

// A batch of rows that are read ahead ends at either limit.
const (
	rowsAhead  = 512
	bytesAhead = 64 << 10
)

// Ahead prefetches the cursor's rows on another goroutine. Close waits for a read in progress, so cancel the
// cursor's context first.
func Ahead(c Cursor) Cursor {
	a := &ahead{Cursor: c, batches: make(chan batch, 1), closed: make(chan struct{})}
	go func() {
		defer close(a.batches)
		for more := true; more; {
			var b batch
			b, more = readBatch(c)
			select {
			case a.batches <- b:
			case <-a.closed:
				return
			}
		}
	}()
	return a
}

type batch struct {
	rows [][]driver.Value
	// err is returned after the rows.
	err error
}

func readBatch(c Cursor) (b batch, more bool) {
	b.rows = make([][]driver.Value, 0, rowsAhead)
	for size := 0; len(b.rows) < rowsAhead && size < bytesAhead; {
		var row []driver.Value
		if row, b.err = c.Next(); row == nil {
			return b, false
		}
		b.rows, size = append(b.rows, row), size+dialect.Size(row)
	}
	return b, true
}

type ahead struct {
	Cursor
	batches chan batch
	current batch
	closed  chan struct{}
}

func (a *ahead) Next() ([]driver.Value, error) {
	for open := true; len(a.current.rows) == 0; a.current, open = <-a.batches {
		if !open || a.current.err != nil {
			return nil, a.current.err
		}
	}
	row := a.current.rows[0]
	a.current.rows = a.current.rows[1:]
	return row, nil
}

func (a *ahead) Close() {
	select {
	case <-a.closed:
		return
	default:
	}
	close(a.closed)
	for range a.batches { //nolint:revive // until the goroutine has ended
	}
	a.Cursor.Close()
}
