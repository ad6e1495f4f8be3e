package merge

import (
	"cmp"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"math"
	"math/big"
	"strings"
	"time"

	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// class orders values of different kinds as SQLite does. A MySQL column has only one.
type class int

const (
	null class = iota
	negativeInfinity
	number
	positiveInfinity
	text
	blob
)

// sortable is a value in a form that Go compares as the database does.
type sortable struct {
	class   class
	integer int64
	exact   *big.Rat // set for a number that is not an int64
	bytes   string
}

func (s sortable) rat() *big.Rat {
	if s.exact != nil {
		return s.exact
	}
	return big.NewRat(s.integer, 1)
}

func compare(a, b sortable, key sqlplan.SortKey) int {
	if key.Descending {
		a, b = b, a
	}
	if a.class == b.class && (a.exact != nil || b.exact != nil) {
		return a.rat().Cmp(b.rat())
	}
	return cmp.Or(cmp.Compare(a.class, b.class), cmp.Compare(a.integer, b.integer), cmp.Compare(a.bytes, b.bytes))
}

var errText = errors.New("text and ENUM values sort by a collation that only the database knows")

// keyReader returns the function that reads a sort key from a row's hidden columns.
func keyReader(dialect sqlplan.Dialect, hidden []*sql.ColumnType, key sqlplan.SortKey) (func(hidden []driver.Value) (sortable, error), error) {
	at := key.Hidden
	if key.Timed {
		switch hidden[at].DatabaseTypeName() {
		case "TIMESTAMP":
			at++
		case "DATE", "DATETIME":
			at += 2
		}
	}
	read, err := reader(dialect, hidden[at], key)
	return func(row []driver.Value) (sortable, error) { return read(row[at]) }, err
}

// reader chooses how a column's values are made sortable.
func reader(dialect sqlplan.Dialect, column *sql.ColumnType, key sqlplan.SortKey) (func(driver.Value) (sortable, error), error) {
	// Order numbers and hashed keys sort as their bytes, and so do SQLite's times.
	bytewise := key.Column != nil && (key.Column.Role != sqlplan.Plain || (dialect == sqlplan.SQLite && key.Column.Temporal))
	readBytes := readPlain
	if bytewise && key.Column.MayBeOld {
		readBytes = readOldNumber
	}
	if dialect == sqlplan.SQLite {
		return func(v driver.Value) (sortable, error) {
			if _, isText := v.(string); isText && !bytewise {
				return sortable{}, errText
			}
			return readBytes(v)
		}, nil
	}
	switch name := strings.TrimPrefix(column.DatabaseTypeName(), "UNSIGNED "); name {
	case "TINYINT", "SMALLINT", "MEDIUMINT", "INT", "BIGINT", "YEAR", "DECIMAL", "DOUBLE", "NULL":
		return readNumber, nil
	case "BINARY", "VARBINARY", "BIT":
		return readPlain, nil
	case "TIME":
		return readDuration, nil
	case "CHAR", "VARCHAR", "TEXT", "TINYTEXT", "MEDIUMTEXT", "LONGTEXT", "ENUM", "SET":
		if bytewise {
			return readBytes, nil
		}
		return nil, errText
	default:
		return nil, fmt.Errorf("%s values cannot be sorted exactly outside the database", name)
	}
}

// readOldNumber accepts digits and capitals, which collations sort as their bytes.
func readOldNumber(v driver.Value) (sortable, error) {
	s, err := readPlain(v)
	if strings.ContainsFunc(s.bytes, func(r rune) bool { return (r < '0' || r > '9') && (r < 'A' || r > 'Z') }) {
		return sortable{}, errText
	}
	return s, err
}

func readPlain(v driver.Value) (sortable, error) {
	switch v := v.(type) {
	case string:
		return sortable{class: text, bytes: v}, nil
	case []byte:
		return sortable{class: blob, bytes: string(v)}, nil
	}
	return readNumber(v)
}

func readNumber(v driver.Value) (sortable, error) {
	var exact *big.Rat
	switch v := v.(type) {
	case nil:
		return sortable{}, nil
	case int64:
		return sortable{class: number, integer: v}, nil
	case uint64:
		exact = new(big.Rat).SetUint64(v)
	case float64:
		if math.IsInf(v, 0) {
			return sortable{class: number + class(math.Copysign(1, v))}, nil
		}
		exact = new(big.Rat).SetFloat64(v)
	case []byte:
		exact, _ = new(big.Rat).SetString(string(v))
	}
	if exact == nil {
		return sortable{}, fmt.Errorf("the driver returned a %T that is not a number", v)
	}
	return sortable{class: number, exact: exact}, nil
}

// readDuration reads MySQL's TIME, such as -838:59:59.5.
func readDuration(v driver.Value) (sortable, error) {
	raw, ok := v.([]byte)
	if !ok {
		return readNumber(v)
	}
	d, err := time.ParseDuration(strings.Replace(strings.Replace(string(raw), ":", "h", 1), ":", "m", 1) + "s")
	return sortable{class: number, integer: int64(d)}, err
}
