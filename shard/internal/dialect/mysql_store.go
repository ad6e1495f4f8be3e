package dialect

import (
	"bytes"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/shardgene/shardgene/shard/internal/carry"
)

// A write across databases reads a value in one, and stores it in a column of another. The value travels in the form to which
// that column would convert it, so that no driver, time zone or character set can change it.

func storesNumbers(t Type) bool { return t.Numeric() || t.Kind == Bits || t.name == "year" }

// onlyType selects NULL with the type of an expression.
const onlyType = "IF(FALSE, %s, NULL)"

// ForColumn begins with a column that has the value's own type.
func (m mysql) ForColumn(t Type) []string {
	switch {
	case storesNumbers(t):
		return []string{"%s", unrounded}
	case t.Kind == Bytes || t.Kind == Unshippable:
		return []string{onlyType, "CAST(%s AS BINARY)"}
	case t.Kind == JSON:
		return []string{onlyType, m.Carrier(t, false)}
	case t.Kind == Instant:
		return []string{onlyType, asUTF8("%s", ""), "UNIX_TIMESTAMP(%s)"}
	}
	return []string{onlyType, asUTF8("%s", "")}
}

func typeOf(column *sql.ColumnType) Type {
	return mysqlType(strings.TrimPrefix(strings.ToLower(column.DatabaseTypeName()), "unsigned "), "", "")
}

var scaleOfDecimal = regexp.MustCompile(`^decimal\(\d+,(\d+)\)`)

func (mysql) CheckStoring(t Type, column *sql.ColumnType, exact, divides bool) string {
	from := typeOf(column)
	isTime := func(t Type) bool { return t.Kind == Calendar || t.Kind == Instant }
	_, scale, _ := column.DecimalSize()
	room := 0
	if found := scaleOfDecimal.FindStringSubmatch(t.Declared); found != nil {
		room, _ = strconv.Atoi(found[1])
	}
	isExact := func(t Type) bool { return t.Kind == Integer || t.Kind == Decimal }
	keeps := (isExact(t) && isExact(from) && int(scale) <= room) || (from.name == t.name && (t.name == "date" || t.name == "double"))
	switch {
	case from.name == "null":
	// These conversions do not go by way of the value's text.
	case storesNumbers(t) && (isTime(from) || from.Kind == JSON || from.Kind == Bytes), t.Kind == Listed && storesNumbers(from),
		isTime(t) && isTime(from) && (t.name == "time") != (from.name == "time"):
		return fmt.Sprintf("a %s in a column of the type %s", from.name, t.name)
	case t.Kind == Text && from.Kind == Decimal && divides:
		return "what may be a quotient as text, where it would get more digits"
	case exact && !keeps:
		return fmt.Sprintf("a %s in a column of the type %s, and its upsert computes with that value", from.name, t.name)
	}
	return ""
}

func (m mysql) ToColumn(t Type, session Session, columns []*sql.ColumnType, read []driver.Value) (string, []any, error) {
	if !storesNumbers(t) {
		read = read[1:]
	}
	text, _ := asText(read[0])
	switch {
	case read[0] == nil:
		return "NULL", nil, nil
	case storesNumbers(t):
		// Text stays text, so that the column refuses it if it is no number.
		if typeOf(columns[0]).Kind == Text {
			return "?", []any{string(text)}, nil
		}
		if sql, arg, ok := m.Number(read[1]); ok {
			return sql, []any{arg}, nil
		}
		return "", nil, ErrUnshippable
	case t.Kind == Bytes || t.Kind == Unshippable:
		if t.Bulky() && !session.Unicode {
			return fmt.Sprintf("x'%x'", text), nil, nil
		}
		return "?", []any{text}, nil
	case !utf8.Valid(text):
		return "", nil, fmt.Errorf("%w, since it is not valid text, or is longer than max_allowed_packet", ErrUnshippable)
	case t.Kind == JSON:
		return storedDocument(text, session)
	case t.Kind == Instant:
		if unix, _ := asText(read[1]); unix != nil && !carry.IsZeroTimestamp(string(unix)) {
			literal, err := carry.TimestampLiteral(string(unix))
			return literal, nil, err
		}
	}
	sql, args := storedText(text, session)
	return sql, args, nil
}

func storedText(text []byte, session Session) (string, []any) {
	if session.Unicode || !bytes.ContainsFunc(text, func(r rune) bool { return r >= utf8.RuneSelf }) {
		return "?", []any{string(text)}
	}
	return carry.Literal(string(text)), nil
}

func storedDocument(read []byte, session Session) (string, []any, error) {
	types, text, _ := bytes.Cut(read, []byte("|"))
	d, err := carry.ParseDocument(text, types)
	if err != nil {
		return "", nil, errors.Join(ErrUnshippable, err)
	}
	parsed, args := storedText(d.Text, session)
	return d.SQL("CAST("+parsed+" AS JSON)", func(i int) string { return carry.Literal(d.Patches[i].Text) }), args, nil
}
