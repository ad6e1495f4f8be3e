package dialect

import (
	"bytes"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/shardgene/shardgene/shard/internal/carry"
)

// A write across databases reads a value in one, and stores it in a column of another. The value travels in the form to which
// that column would convert it, so that no driver, time zone or character set can change it.

func storesNumbers(t Type) bool { return t.Numeric() || t.Kind == Bits || t.name == "year" }

func (m mysql) ForColumn(t Type) []string {
	switch {
	case storesNumbers(t):
		return []string{"%s", unrounded}
	case t.Kind == Bytes || t.Kind == Unshippable:
		return []string{"CAST(%s AS BINARY)"}
	case t.Kind == JSON:
		return []string{m.Carrier(t, false)}
	case t.Kind == Instant:
		return []string{asUTF8("%s", ""), "UNIX_TIMESTAMP(%s)"}
	}
	return []string{asUTF8("%s", "")}
}

func (m mysql) ToColumn(t Type, session Session, columns []*sql.ColumnType, read []driver.Value) (string, []any, error) {
	text, _ := asText(read[0])
	switch {
	case read[0] == nil:
		return "NULL", nil, nil
	case storesNumbers(t):
		// Text stays text, so that the column refuses it if it is no number.
		if from := mysqlType(strings.ToLower(columns[0].DatabaseTypeName()), "", "").Kind; from == Text {
			return "?", []any{string(text)}, nil
		} else if from == Bytes {
			return "?", []any{text}, nil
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
