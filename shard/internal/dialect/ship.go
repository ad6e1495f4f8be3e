package dialect

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"math"
	"reflect"
	"strings"
)

// To ship rows is to read them from one database, and show them to another as a table with the same types.

// MaxShipped bounds the bytes of one statement's shipped rows. MySQL needs about 30 times that to hold them.
const MaxShipped = 16 << 20

// ErrUnshippable marks a value or a type that would not arrive as it left.
var ErrUnshippable = errors.New("cannot be carried between databases")

// Kind is what a type is, as far as shipping and planning care.
type Kind int

// The kinds. Other is shipped as the driver gives it.
const (
	Other Kind = iota
	Integer
	Decimal
	Float
	Text
	// Listed is ENUM and SET.
	Listed
	Bytes
	Bits
	JSON
	Calendar
	Instant
	Unshippable
)

// Type is the type of a column or an expression.
type Type struct {
	Kind Kind
	// Declared is as in CREATE TABLE, with any collation.
	Declared string
	// name is MySQL's data type, such as "varchar". charset is set for text.
	name, charset string
}

// Numeric tells that it is compared as a number.
func (t Type) Numeric() bool { return t.Kind == Integer || t.Kind == Decimal || t.Kind == Float }

// Padded tells that a number has leading zeros as text, which it loses on the way.
func (t Type) Padded() bool { return t.Numeric() && strings.HasSuffix(t.Declared, " zerofill") }

// Field is a column with its type.
type Field struct {
	Name string
	Type
	// Invisible keeps it out of SELECT *, and Unlisted out of an INSERT without a column list.
	Invisible, Unlisted bool
	// Primary marks a column of the primary key.
	Primary bool
}

// Bulky reports whether its values can be too long to sort by.
func (t Type) Bulky() bool {
	return t.Kind == JSON || t.Kind == Unshippable || strings.HasSuffix(t.name, "text") || strings.HasSuffix(t.name, "blob")
}

// Shipment is rows that were read with Carrier.
type Shipment struct {
	Fields []Field
	Rows   [][]driver.Value
	// UnixTimes names a further column for some of the fields of the kind Instant, by the field's name.
	// It holds the field's UNIX_TIMESTAMP. The field itself arrives as a local time, which repeats an hour in autumn.
	UnixTimes map[string]string
}

// Size is about the bytes that a row takes on its way.
func Size(row []driver.Value) (n int) {
	for _, v := range row {
		switch v := v.(type) {
		case []byte:
			n += len(v) + 3
		case string:
			n += len(v) + 3
		default:
			n += 8
		}
	}
	return n
}

// PacketSize is the most bytes that a statement takes on its way, whether the driver binds its arguments or writes them into it.
func PacketSize(query string, args []any) int {
	n := 64 + len(query)
	for _, arg := range args {
		switch v := arg.(type) {
		case string:
			n += len(v) + 12 + strings.Count(v, `"`) + strings.Count(v, `\`) + strings.Count(v, "'")
		case []byte:
			n += 2*len(v) + 12
		default:
			n += 32
		}
	}
	return n
}

// Loaded is a Shipment on a connection.
type Loaded struct {
	// SQL is a subquery that yields it, with Args.
	SQL  string
	Args []any
	// Drop is the statement that frees it, if it needs one.
	Drop string
}

// Session is what a connection's expressions depend on.
type Session struct {
	// Problem says why it cannot take part in shipping.
	Problem string
	// Settings must agree between the databases of one statement.
	Settings []Setting
	// Setup is equal for two sessions if they are on one server, and have the same settings that could change a shipped value.
	Setup string
	// MaxPacket is the most bytes that a statement may have with its arguments, or 0 for any number.
	MaxPacket int
	// GroupingHint allows columns that are not grouped, which a shipped table has no keys to justify.
	GroupingHint string
	// ExactShifts tells that a quotient shows at least four more decimals than its dividend.
	ExactShifts bool
	// GarblesRollups reports that a DISTINCT aggregate or a GROUP_CONCAT of a ROLLUP's
	// own key may be wrong. MySQL 8.0.30 shows that, and 8.4 does not.
	GarblesRollups bool
}

// Aggregation holds the forms in which aggregates are divided. Each is a format with one %s.
type Aggregation struct {
	// Sample is any one row's value in a group.
	Sample string
	// AsCount gives a sum of counts the type of a count, and AsWeight gives a count a type that cannot overflow in a product.
	AsCount, AsWeight string
	// AverageSum is the function by which AVG adds.
	AverageSum string
	// Unrounded shows all the digits of a number.
	Unrounded string
	// Never is a condition that no row meets, but that changes no column's type and no error.
	Never string
}

// shipper is the part of an engine that ships rows.
type shipper interface {
	Session(ctx context.Context, conn Conn) (Session, error)
	// Fields describes a table. It returns nothing if the table does not exist.
	Fields(ctx context.Context, conn Conn, table string) ([]Field, error)
	// TypeProbe returns the select list from whose one row ProbedType learns an expression's type. It has a %s for each use of the expression.
	TypeProbe(aggregate bool) []string
	ProbedType(columns []*sql.ColumnType, row []driver.Value) Type
	// Carrier is the format of the expression that reads a value without loss. Those of Identical are equal only for the very same value.
	Carrier(t Type, aggregate bool) string
	Identical(t Type) []string
	// Load shows a shipment to the connection. name is one that nothing else there has.
	Load(ctx context.Context, conn Conn, name string, s Shipment) (Loaded, error)
	// Prove ships a sample of each type to the connection, and reads it back. It returns the first type that has changed, if any.
	Prove(ctx context.Context, conn Conn) (changed string, err error)
	// Number returns an expression for a number that Unrounded has read. It fails for any other value.
	Number(v driver.Value) (sql string, arg driver.Value, ok bool)
}

// AsInteger returns a value that the driver has given as an integer, if it fits an int64.
func AsInteger(v driver.Value) (int64, bool) {
	if n, unsigned := v.(uint64); unsigned && n <= math.MaxInt64 {
		return int64(n), true
	}
	n, ok := v.(int64)
	return n, ok
}

// IsDouble tells that a result's column holds floats.
func IsDouble(t *sql.ColumnType) bool { return t.DatabaseTypeName() == "DOUBLE" }

// SameValues reports whether the column b of a finish has the values of a,
// whatever their lengths and NULLs. A TIMESTAMP is shipped as a DATETIME.
func SameValues(a, b *sql.ColumnType) bool {
	x, y := a.DatabaseTypeName(), b.DatabaseTypeName()
	kind := mysqlType(strings.ToLower(x), "", "").Kind
	return x == y || (x == "TIMESTAMP" && y == "DATETIME") ||
		((kind == Text || kind == Bytes) && kind == mysqlType(strings.ToLower(y), "", "").Kind)
}

// AsArgument returns a value that was read as the argument that finds it again. MySQL's driver gives text as bytes.
func (d *Dialect) AsArgument(t *sql.ColumnType, v driver.Value) driver.Value {
	if raw, ok := v.([]byte); ok && d.TypedResults && t.ScanType() != reflect.TypeFor[[]byte]() {
		return string(raw)
	}
	return v
}

// NameOf returns the name of the column that a selected expression without an alias gives.
func (d *Dialect) NameOf(expression string) string {
	if !d.CutsNames {
		return expression
	}
	name := []rune(expression)
	for i, r := range name {
		if r > 0xFFFF {
			name[i] = '?'
		}
	}
	whole := string(name)
	return strings.ToValidUTF8(whole[:min(len(whole), 255)], "")
}
