package rows

import (
	"database/sql"
	"database/sql/driver"

	"github.com/shardgene/shardgene/shard/internal/dialect"
)

// bytesKept is how many bytes of a result Keep holds in memory.
const bytesKept = 4 << 20

// Keep reads rows to their end and closes them. The first rows stay in memory, and the rest go to a temporary file.
func Keep(rows *sql.Rows) (Cursor, error) {
	c, err := CursorOf(rows)
	if err != nil {
		return nil, err
	}
	defer c.Close()
	head := Result{Columns: c.Columns()}
	for size := 0; size < bytesKept; {
		row, err := c.Next()
		if err != nil {
			return nil, err
		}
		if row == nil {
			return head.Cursor(), nil
		}
		head.Rows, size = append(head.Rows, row), size+dialect.Size(row)
	}
	var spool Spool
	defer spool.Close()
	rest, err := spool.Drain(c)
	if err != nil {
		return nil, err
	}
	return &kept{rest, head.Cursor()}, nil
}

type kept struct {
	Cursor
	head Cursor
}

func (k *kept) Next() ([]driver.Value, error) {
	if row, _ := k.head.Next(); row != nil {
		return row, nil
	}
	return k.Cursor.Next()
}
