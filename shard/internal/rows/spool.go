package rows

import (
	"bufio"
	"database/sql"
	"database/sql/driver"
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"sync/atomic"
	"time"
)

// Spool keeps the rows of cursors in one temporary file, to free their connections. The zero value is ready
// to use. The file is removed when the Spool and all its cursors are closed.
type Spool struct {
	file *os.File
	size int64
	// cursors counts the open cursors. Closing the Spool subtracts one more, so -1 means that all is closed.
	cursors atomic.Int64
	// zones holds the time zones seen so far. A time is written with the index of its zone.
	zones []*time.Location
}

// Drain reads a cursor to its end and closes it. It returns a cursor over the same rows. Calls must not overlap.
func (s *Spool) Drain(c Cursor) (_ Repeatable, err error) {
	defer c.Close()
	if s.file == nil {
		if s.file, err = os.CreateTemp("", "shardgene-rows-"); err != nil {
			return nil, spoolError(err)
		}
		_ = os.Remove(s.file.Name()) // where the OS allows this, not even a crash leaves the file behind
	}
	start, rows, out := s.size, int64(0), make([]byte, 0, 64<<10)
	for ended := false; !ended; rows++ {
		row, err := c.Next()
		if err != nil {
			return nil, err
		}
		ended = row == nil
		for i := 0; i < len(c.Columns()) && !ended; i++ {
			if out, err = s.appendValue(out, row[i]); err != nil {
				return nil, err
			}
		}
		if ended || len(out) >= 32<<10 {
			if _, err := s.file.WriteAt(out, s.size); err != nil {
				return nil, spoolError(err)
			}
			s.size, out = s.size+int64(len(out)), out[:0]
		}
	}
	return s.open(c.Columns(), start, s.size-start, rows-1), nil
}

func (s *Spool) open(columns []*sql.ColumnType, start, size, rows int64) Repeatable {
	s.cursors.Add(1)
	return &spooled{spool: s, columns: columns, start: start, size: size, rows: rows, left: rows,
		in: bufio.NewReader(io.NewSectionReader(s.file, start, size))}
}

func spoolError(err error) error {
	return fmt.Errorf("shard: keeping streamed rows in a temporary file: %w; make room, or point TMPDIR to a directory that has it", err)
}

// Close says that no more cursors will be drained.
func (s *Spool) Close() {
	if s.cursors.Add(-1) < 0 && s.file != nil {
		_ = s.file.Close()
		_ = os.Remove(s.file.Name())
	}
}

// Each value is written as a tag and a number. For text and bytes the number is the length, and the data
// follows. A time has two more numbers: its nanoseconds and its zone.
const (
	tagNull byte = iota
	tagNoBytes
	tagBool
	tagInt
	tagUint
	tagFloat32
	tagFloat64
	tagString
	tagBytes
	tagTime
)

func (s *Spool) appendValue(out []byte, v driver.Value) ([]byte, error) {
	head := func(tag byte, n uint64) []byte { return binary.AppendUvarint(append(out, tag), n) }
	switch v := v.(type) {
	case nil:
		return head(tagNull, 0), nil
	case bool:
		if v {
			return head(tagBool, 1), nil
		}
		return head(tagBool, 0), nil
	case int64:
		return head(tagInt, uint64(v)), nil
	case uint64:
		return head(tagUint, v), nil
	case float32:
		return head(tagFloat32, uint64(math.Float32bits(v))), nil
	case float64:
		return head(tagFloat64, math.Float64bits(v)), nil
	case string:
		return append(head(tagString, uint64(len(v))), v...), nil
	case []byte:
		if v == nil {
			return head(tagNoBytes, 0), nil
		}
		return append(head(tagBytes, uint64(len(v))), v...), nil
	case time.Time:
		return binary.AppendUvarint(binary.AppendUvarint(head(tagTime, uint64(v.Unix())), uint64(v.Nanosecond())), uint64(s.zoneOf(v))), nil
	}
	return nil, fmt.Errorf("shard: the driver returned a %T, which cannot be kept in a file; read it without shard.Stream", v)
}

// zoneOf returns the index of t's zone in s.zones. It also compares names and offsets, since a driver may
// allocate a new zone for each value.
func (s *Spool) zoneOf(t time.Time) int {
	at := slices.IndexFunc(s.zones, func(zone *time.Location) bool {
		if zone == t.Location() {
			return true
		}
		_, own := t.Zone()
		_, known := t.In(zone).Zone()
		return own == known && zone.String() == t.Location().String()
	})
	if at < 0 {
		at, s.zones = len(s.zones), append(s.zones, t.Location())
	}
	return at
}

type spooled struct {
	spool   *Spool
	columns []*sql.ColumnType
	in      *bufio.Reader
	// start and size are its part of the file.
	start, size, rows, left int64
	closed                  bool
	err                     error
}

// Again implements Repeatable.
func (c *spooled) Again() Cursor { return c.spool.open(c.columns, c.start, c.size, c.rows) }

func (c *spooled) Columns() []*sql.ColumnType { return c.columns }

func (c *spooled) Close() {
	if !c.closed {
		c.closed = true
		c.spool.Close()
	}
}

func (c *spooled) Next() ([]driver.Value, error) {
	if c.left == 0 {
		return nil, nil
	}
	c.left--
	row := make([]driver.Value, len(c.columns))
	for i := range row {
		row[i] = c.value()
	}
	if c.err != nil {
		return nil, spoolError(c.err)
	}
	return row, nil
}

// number reads the next number. An error is kept in c.err, and later calls return 0.
func (c *spooled) number() (n uint64) {
	if c.err == nil {
		n, c.err = binary.ReadUvarint(c.in)
	}
	return n
}

func (c *spooled) bytes(length uint64) []byte {
	raw := make([]byte, length)
	if c.err == nil {
		_, c.err = io.ReadFull(c.in, raw)
	}
	return raw
}

func (c *spooled) value() driver.Value {
	switch tag, n := byte(c.number()), c.number(); tag {
	case tagNoBytes:
		return []byte(nil)
	case tagBool:
		return n == 1
	case tagInt:
		return int64(n)
	case tagUint:
		return n
	case tagFloat32:
		return math.Float32frombits(uint32(n))
	case tagFloat64:
		return math.Float64frombits(n)
	case tagString:
		return string(c.bytes(n))
	case tagBytes:
		return c.bytes(n)
	case tagTime:
		return time.Unix(int64(n), int64(c.number())).In(c.spool.zones[c.number()])
	}
	return nil
}
