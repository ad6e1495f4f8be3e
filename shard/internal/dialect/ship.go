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

// To ship rows is to read them from one database, and present them to another as a table with the same types.

// MaxShipped bounds the bytes of one statement's shipped rows. MySQL needs about 30 times that to hold them.
const MaxShipped = 16 << 20

// ErrUnshippable marks a value or a type that shipping would change.
var ErrUnshippable = errors.New("cannot be carried between databases")

// Kind is the family of a type, as far as shipping and planning need to know.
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

// Numeric reports whether values of the type are compared as numbers.
func (t Type) Numeric() bool { return t.Kind == Integer || t.Kind == Decimal || t.Kind == Float }

// Padded reports whether the type is ZEROFILL. Shipping loses the leading zeros.
func (t Type) Padded() bool { return t.Numeric() && strings.HasSuffix(t.Declared, " zerofill") }

// Unitable reports whether values of the type come out of a UNION as they went in.
func (t Type) Unitable() bool { return !t.Padded() && t.Kind != Unshippable }

// Field is a column with its type.
type Field struct {
	Name string
	Type
	// Invisible keeps it out of SELECT *, and Unlisted out of an INSERT without a column list.
	Invisible, Unlisted bool
	// Primary marks a column of the primary key.
	Primary  bool
	Nullable bool
}

// Definition is a table's columns.
type Definition struct {
	Fields   []Field
	Checksum uint64
}

// Settings says which settings of a connection a checksum covers.
type Settings int

// The choices. A statement with the GroupingHint cannot see its connection's own sql_mode.
const (
	NoSettings Settings = iota
	AllButMode
	AllSettings
)

// Bulky reports whether its values can be too long to sort by.
func (t Type) Bulky() bool {
	return t.Kind == JSON || t.Kind == Unshippable || strings.HasSuffix(t.name, "text") || strings.HasSuffix(t.name, "blob")
}

// Shipment is rows that were read with Carrier.
type Shipment struct {
	Fields []Field
	Rows   [][]driver.Value
	// UnixTimes maps the name of an Instant field to the name of an extra column with its UNIX_TIMESTAMP. The
	// field itself arrives as a local time, which is ambiguous for an hour when daylight saving time ends.
	UnixTimes map[string]string
	// Stored is true if the values may be stored. One that would not come back exactly then fails with ErrUnshippable.
	Stored bool
	// Check, unless empty, is a condition from Unchanged that comes with the rows.
	Check string
}

// Size estimates a row's size in bytes when it is shipped.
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

// PacketSize returns an upper bound on a statement's size on the wire, whether the driver binds its arguments
// or interpolates them.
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

// Loaded is a Shipment that a connection can query.
type Loaded struct {
	// SQL is a subquery that yields the rows, and Args are its arguments.
	SQL  string
	Args []any
	// Drop, unless empty, is the statement that frees the rows.
	Drop string
}

// Session holds the settings of a connection that affect the value of an expression.
type Session struct {
	// Problem says why it cannot take part in shipping.
	Problem string
	// Settings must agree between the databases of one statement.
	Settings []Setting
	// Setup is equal for two sessions if they are on one server, and have the same
	// settings that could change a shipped value.
	Setup string
	// MaxPacket is the most bytes that a statement may have with its arguments, or 0 for any number.
	MaxPacket int
	// GroupingHint turns off ONLY_FULL_GROUP_BY. A shipped table has no keys, so MySQL cannot see its
	// functional dependencies.
	GroupingHint string
	// ExactShifts is true if a quotient shows at least four more decimals than its dividend.
	ExactShifts bool
	// GarblesRollups is true if a DISTINCT aggregate or a GROUP_CONCAT of a ROLLUP's own key may be wrong.
	// MySQL 8.0.30 has that bug, and 8.4 does not.
	GarblesRollups bool
	// Unicode is true if an argument may have any character.
	Unicode bool
	// Checksums has the one for each choice of Settings.
	Checksums [AllSettings + 1]uint64
}

// Aggregation holds the SQL for splitting aggregates among shards. Except for AverageSum
// and Never, each is a format with one %s.
type Aggregation struct {
	// Sample is any one row's value in a group.
	Sample string
	// AsCount gives a sum of counts the type of a count, and AsWeight gives a count a type that cannot
	// overflow in a product.
	AsCount, AsWeight string
	// AverageSum is the function that adds values as AVG does.
	AverageSum string
	// Unrounded shows all the digits of a number.
	Unrounded string
	// Never is a condition that no row meets, but that changes no column's type and no error.
	Never string
}

// shipper is the part of an engine that ships rows.
type shipper interface {
	Session(ctx context.Context, conn Conn) (Session, error)
	// Definitions describes the tables, in their order. One that does not exist has no fields.
	Definitions(ctx context.Context, conn Conn, tables []string) ([]Definition, error)
	// Unchanged returns a condition that is true while the tables have the checksum, and otherwise fails its statement.
	// That is the XOR of each Definition's, and of the Session's for the settings. It is empty unless the dialect is Networked.
	Unchanged(tables []string, settings Settings, checksum uint64) string
	// TypeProbe returns a select list from whose result ProbedType finds an expression's
	// type. Each %s stands for the expression.
	TypeProbe(aggregate bool) []string
	ProbedType(columns []*sql.ColumnType, row []driver.Value) Type
	// Carrier returns the format of an expression that reads a value without loss.
	Carrier(t Type, aggregate bool) string
	// Identical returns the formats of expressions that are all equal only for exactly the same value.
	Identical(t Type) []string
	// Load makes a shipment available to queries on the connection. name must be unused on that connection.
	Load(ctx context.Context, conn Conn, name string, s Shipment) (Loaded, error)
	// Prove ships a sample of each type to the connection, and reads it back. It returns the first type that
	// has changed, if any.
	Prove(ctx context.Context, conn Conn) (changed string, err error)
	// ForColumn returns the formats of a select list that reads a value for a column of the type. From that list's result,
	// ToColumn makes the SQL that stores the same as the value itself would. session is that of the shards.
	ForColumn(t Type) []string
	ToColumn(t Type, session Session, columns []*sql.ColumnType, read []driver.Value) (sql string, args []any, err error)
	// CheckStoring describes a value that ToColumn would store differently, by the first column of that list. It returns "" for any
	// other. exact demands that the column converts nothing. divides is true if the statement has a division.
	CheckStoring(t Type, column *sql.ColumnType, exact, divides bool) (problem string)
	// Number returns SQL and an argument for a number that was read with Unrounded. ok is false for any other value.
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

// IsDouble reports whether a result's column holds floats.
func IsDouble(t *sql.ColumnType) bool { return t.DatabaseTypeName() == "DOUBLE" }

// SameValues reports whether the finish's column b has the same kind of values as a, ignoring length and
// nullability. A TIMESTAMP is shipped as a DATETIME.
func SameValues(a, b *sql.ColumnType) bool {
	x, y := a.DatabaseTypeName(), b.DatabaseTypeName()
	kind := mysqlType(strings.ToLower(x), "", "").Kind
	return x == y || (x == "TIMESTAMP" && y == "DATETIME") ||
		((kind == Text || kind == Bytes) && kind == mysqlType(strings.ToLower(y), "", "").Kind)
}

// AsArgument converts a value that was read to an argument that matches it. MySQL's driver returns text as bytes.
func (d *Dialect) AsArgument(t *sql.ColumnType, v driver.Value) driver.Value {
	if raw, ok := v.([]byte); ok && d.TypedResults && t.ScanType() != reflect.TypeFor[[]byte]() {
		return string(raw)
	}
	return v
}

// MatchesByValue reports whether a column of one type equals a column of the other just if it equals that one's value, passed
// as an argument.
func MatchesByValue(a, b Type) bool {
	_, x, _ := strings.Cut(a.Declared, " COLLATE ")
	_, y, _ := strings.Cut(b.Declared, " COLLATE ")
	return a.Kind == b.Kind && (a.Kind == Integer || (a.Kind == Text && x == y))
}

// NameOf returns the result column's name for a selected expression without an alias.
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
