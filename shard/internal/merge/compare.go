package merge

import (
	"bytes"
	"cmp"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"math"
	"math/big"
	"strings"
	"time"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
	"github.com/shardgene/shardgene/shard/internal/table"
)

// class orders values of different types as SQLite does. In MySQL, the non-NULL values of
// a column all have one class.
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
	class class
	// A number is integer + fraction / fractionUnit, both with its sign. One that does not fit them is in exact.
	integer, fraction int64
	exact             *big.Rat
	bytes             string
}

const (
	// mostDigits is how many digits always fit an int64.
	mostDigits   = 18
	fractionUnit = 1e18
)

func (s *sortable) rat() *big.Rat {
	if s.exact != nil {
		return s.exact
	}
	r := big.NewRat(s.fraction, fractionUnit)
	return r.Add(r, big.NewRat(s.integer, 1))
}

func compare(a, b *sortable, descending bool) int {
	if descending {
		a, b = b, a
	}
	switch {
	case a.class != b.class:
		return cmp.Compare(a.class, b.class)
	case a.exact != nil || b.exact != nil:
		return a.rat().Cmp(b.rat())
	case a.integer != b.integer:
		return cmp.Compare(a.integer, b.integer)
	case a.class == number:
		return cmp.Compare(a.fraction, b.fraction)
	}
	return strings.Compare(a.bytes, b.bytes)
}

// ErrUnsortable marks values that Go cannot be sure to order as the database does.
var ErrUnsortable = errors.New("only the database can sort them")

var (
	errText      = fmt.Errorf("text and ENUM values go by a collation, so %w", ErrUnsortable)
	errOtherRule = fmt.Errorf("these values came in an order of the database's own, so %w", ErrUnsortable)
)

type readFunc func(driver.Value) (sortable, error)

// keyReader returns the function that reads a sort key from a row's hidden columns.
func keyReader(d *dialect.Dialect, hidden []*sql.ColumnType, key sqlplan.SortKey) (func(hidden []driver.Value) (sortable, error), error) {
	at, typeName := key.Hidden, hidden[key.Hidden].DatabaseTypeName()
	var read readFunc
	switch order := d.Order(typeName); {
	case order == dialect.ByNumber:
		read = readNumber
	case order == dialect.ByBytes:
		read = readPlain
	case order == dialect.ByDuration:
		read = readDuration
	case order == dialect.ByInstant && key.Timed:
		at, read = at+1, readNumber
	case order == dialect.ByCalendar && key.Timed:
		at, read = at+2, readNumber
	case order == dialect.ByValue:
		read = valueReader(textReader(d, key.Column))
	case order == dialect.ByCollation:
		read = textReader(d, key.Column)
	default:
		return nil, fmt.Errorf("%s values do not arrive exactly, so %w", typeName, ErrUnsortable)
	}
	if read == nil {
		return nil, errText
	}
	return func(row []driver.Value) (sortable, error) { return read(row[at]) }, nil
}

// textReader returns the reader for text that sorts like its bytes: order numbers, hashed keys and SQLite's
// times. For other text it returns nil.
func textReader(d *dialect.Dialect, column *table.Column) readFunc {
	switch {
	case column == nil:
		return nil
	case column.Role == table.Number || column.Role == table.Parent:
		return readNumberText
	case column.Role != table.Plain || (d.TimesAreText && column.Temporal):
		return readPlain
	}
	return nil
}

// valueReader returns a reader for values of any type. It fails on text if readText is nil.
func valueReader(readText readFunc) readFunc {
	if readText != nil {
		return readText
	}
	return func(v driver.Value) (sortable, error) {
		if _, isText := v.(string); isText {
			return sortable{}, errText
		}
		return readPlain(v)
	}
}

// readNumberText accepts digits and capitals, which collations sort as their bytes. An old or a formatted
// number may have other characters.
func readNumberText(v driver.Value) (sortable, error) {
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
		if v <= math.MaxInt64 {
			return sortable{class: number, integer: int64(v)}, nil
		}
		exact = new(big.Rat).SetUint64(v)
	case float64:
		if math.IsInf(v, 0) {
			return sortable{class: number + class(math.Copysign(1, v))}, nil
		}
		exact = new(big.Rat).SetFloat64(v)
	case []byte:
		if s, fits := readShortDecimal(v); fits {
			return s, nil
		}
		exact, _ = new(big.Rat).SetString(string(v))
	}
	if exact == nil {
		return sortable{}, fmt.Errorf("the driver returned a %T that is not a number", v)
	}
	return sortable{class: number, exact: exact}, nil
}

// readShortDecimal reads a number such as -12.5 without allocating. Each time that is sorted arrives in that form.
func readShortDecimal(text []byte) (s sortable, fits bool) {
	text, negative := bytes.CutPrefix(text, []byte("-"))
	whole, part, _ := bytes.Cut(text, []byte("."))
	if len(whole) == 0 || len(whole) > mostDigits || len(part) > mostDigits {
		return s, false
	}
	integer, wholeIsDigits := valueOfDigits(whole)
	fraction, partIsDigits := valueOfDigits(part)
	fraction *= int64(math.Pow10(mostDigits - len(part)))
	if negative {
		integer, fraction = -integer, -fraction
	}
	return sortable{class: number, integer: integer, fraction: fraction}, wholeIsDigits && partIsDigits
}

func valueOfDigits(digits []byte) (n int64, ok bool) {
	for _, c := range digits {
		if c < '0' || c > '9' {
			return 0, false
		}
		n = n*10 + int64(c-'0')
	}
	return n, true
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
