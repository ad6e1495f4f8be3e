package dialect

import (
	"bytes"
	"cmp"
	"context"
	"database/sql/driver"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/shardgene/shardgene/shard/internal/carry"
)

// MySQL gets a shipment as one JSON argument, which JSON_TABLE gives its types. That
// needs no privilege, and writes nothing.

// unreadable is what a Carrier returns for text that it cannot read exactly. It is not
// valid UTF-8, so Load rejects it.
const unreadable = "x'ff'"

func (mysql) Carrier(t Type, aggregate bool) string {
	read := carry.Read(t.name, "%s")
	switch {
	case t.Kind == JSON && aggregate: // an aggregate is not allowed in the subquery that lists the types
		return asUTF8("CONCAT('|', %s)", "")
	case t.Kind == JSON:
		return asUTF8("CONCAT("+read[1]+", '|', %s)", "")
	case t.Kind == Text:
		return asUTF8("%s", t.charset)
	}
	return read[0]
}

// asUTF8 reads text whatever the connection's character set is.
func asUTF8(text, charset string) string {
	converted := "CONVERT(" + text + " USING utf8mb4)"
	read := "CAST(" + converted + " AS BINARY)"
	if charset != "" && !strings.HasPrefix(charset, "utf") {
		// Some bytes of such a character set have no character in Unicode, or share one.
		read = fmt.Sprintf("IF(CAST(CONVERT(%s USING %s) AS BINARY) = CAST(%s AS BINARY), %s, NULL)", converted, charset, text, read)
	}
	// A function gives NULL for a result that is longer than max_allowed_packet.
	return "COALESCE(" + read + ", IF((%s) IS NULL, NULL, " + unreadable + "))"
}

func (m mysql) Identical(t Type) []string { return []string{m.Carrier(t, true)} }

// loader writes one shipment.
type loader struct {
	Shipment
	// recipes holds, for each JSON field, the SQL expressions that rebuild its documents.
	// Each row refers to one by its index.
	recipes []recipes
}

type recipes struct {
	sql     []string
	indexOf map[string]int
}

func (mysql) Load(_ context.Context, _ Conn, _ string, s Shipment) (Loaded, error) {
	l := loader{Shipment: s, recipes: make([]recipes, len(s.Fields))}
	rows, err := l.encodeRows()
	var items, columns []string
	for i, f := range s.Fields {
		value, declared := l.decoder(i)
		items = append(items, value+" AS "+Quote(f.Name))
		if name := s.UnixTimes[f.Name]; name != "" {
			items = append(items, cell(i, 0)+" AS "+Quote(name))
		}
		for part, typ := range declared {
			// The path [0] also matches a scalar. Without ERROR ON ERROR, a value that
			// does not fit would become NULL.
			columns = append(columns, fmt.Sprintf("%s %s PATH '$[%d][%d]' ERROR ON ERROR", cell(i, part), typ, i, part))
		}
	}
	// The LIMIT makes MySQL materialize the subquery. Otherwise joins are slow, and GROUP
	// BY mistakes an alias for a column.
	query := fmt.Sprintf("(SELECT %s FROM JSON_TABLE(?, '$[*]' COLUMNS (%s)) AS shipped WHERE %s%s)",
		strings.Join(items, ", "), strings.Join(columns, ", "), cmp.Or(s.Check, "TRUE"), NoLimit)
	return Loaded{SQL: query, Args: []any{rows}}, err
}

// cell names JSON_TABLE's column for one part of a field's value. Most values have only one.
func cell(field, part int) string { return fmt.Sprintf("c%d_%d", field, part) }

// repeatedHour marks the overflow with which a Stored shipment fails.
const repeatedHour = "shardgene_repeated_hour"

// decoder returns the expression for a field's value, and the types of its cells.
func (l *loader) decoder(i int) (value string, cells []string) {
	f, first := l.Fields[i], cell(i, 0)
	var size int
	_, length, _ := strings.Cut(f.Declared, "(")
	_, _ = fmt.Sscanf(length, "%d", &size) // it stays 0 if the type states none
	switch f.Kind {
	case Bytes:
		// Not UNHEX, which on 8.0.22 makes every LONGTEXT empty.
		text := "LONGTEXT"
		if strings.HasSuffix(f.name, "binary") && size < 8000 {
			text = fmt.Sprintf("VARCHAR(%d)", base64.StdEncoding.EncodedLen(size))
		}
		return "FROM_BASE64(" + first + ")", []string{text + " CHARACTER SET ascii"}
	case Bits:
		// JSON_TABLE mixes up the bits that do not fill a byte. The value's bytes are the same.
		return first, []string{fmt.Sprintf("BIT(%d)", (size+7)/8*8)}
	case Instant:
		// Not TIMESTAMP, which cannot be NULL while explicit_defaults_for_timestamp is off.
		unix := "BIGINT"
		if size > 0 {
			unix = fmt.Sprintf("DECIMAL(%d, %d)", 12+size, size)
		}
		local := fmt.Sprintf("IF(%s = 0, %s, FROM_UNIXTIME(%[1]s))", first, cell(i, 1))
		if l.Stored { // in an hour that the clocks repeat, the local time may stand for another moment
			local = fmt.Sprintf("IF(EXP(LENGTH('%s') * 1000 * (%s <> UNIX_TIMESTAMP(FROM_UNIXTIME(%[2]s)))), %s, NULL)", repeatedHour, first, local)
		}
		return local, []string{unix, fmt.Sprintf("DATETIME(%d)", size)}
	case JSON:
		return choose(cell(i, 1), 0, append([]string{parsedCell(i)}, l.recipes[i].sql...)),
			[]string{"LONGTEXT CHARACTER SET utf8mb4", "INT", "JSON"}
	}
	return first, []string{f.Declared}
}

func parsedCell(field int) string { return "CAST(" + cell(field, 0) + " AS JSON)" }

// choose returns nested IFs that pick an expression by its number, as a binary search. The first has the
// number from, and NULL picks it too.
func choose(number string, from int, among []string) string {
	if len(among) == 1 {
		return among[0]
	}
	half := len(among) / 2
	return fmt.Sprintf("IF(%s >= %d, %s, %s)", number, from+half, choose(number, from+half, among[half:]), choose(number, from, among[:half]))
}

// encodeRows writes an array of arrays in ASCII, which every connection passes unchanged.
func (l *loader) encodeRows() (_ string, err error) {
	out := []byte{'['}
	for n, row := range l.Rows {
		if n > 0 {
			out = append(out, ',')
		}
		separator := byte('[')
		for i, f := range l.Fields {
			if out, err = l.appendValue(append(out, separator), i, row[i]); err != nil {
				return "", fmt.Errorf("a value of %s %w, since %w", f.Name, ErrUnshippable, err)
			}
			separator = ','
		}
		out = append(out, ']')
	}
	return string(append(out, ']')), nil
}

func (l *loader) appendValue(out []byte, field int, v driver.Value) ([]byte, error) {
	kind := l.Fields[field].Kind
	text, quoted := asText(v)
	switch {
	case v == nil:
		return append(out, "null"...), nil
	case text == nil:
		return nil, fmt.Errorf("the driver has given it as a %T", v)
	case kind == Instant && carry.IsZeroTimestamp(string(text)):
		return append(out, `[0,"0000-00-00"]`...), nil
	case !quoted || kind == Bits || kind == Listed:
		return append(out, text...), nil
	case kind == Bytes:
		return append(base64.StdEncoding.AppendEncode(append(out, '"'), text), '"'), nil
	case !utf8.Valid(text) || (kind == JSON && bytes.HasSuffix(text, []byte("|"))): // past max_allowed_packet, JSON text comes back empty
		return nil, errors.New("it is not valid in its character set, or is longer than max_allowed_packet")
	case kind == JSON:
		return l.appendDocument(out, field, text)
	}
	return appendString(out, string(text)), nil // a DECIMAL too, which as a number would lose digits
}

// asText returns a number's digits, or bytes as they are, and nil for any other value. Only an integer needs no quotes.
func asText(v driver.Value) (text []byte, quoted bool) {
	switch v := v.(type) {
	case bool:
		return []byte{map[bool]byte{false: '0', true: '1'}[v]}, false
	case int64:
		return strconv.AppendInt(nil, v, 10), false
	case uint64:
		return strconv.AppendUint(nil, v, 10), false
	case float64:
		return strconv.AppendFloat(nil, v, 'g', -1, 64), true // as a JSON number it could get another last digit
	case []byte:
		if v == nil {
			v = []byte{}
		}
		return v, true
	}
	return nil, false
}

// appendDocument writes the text alone, or else [text, recipe, [the patches' texts]].
func (l *loader) appendDocument(out []byte, field int, read []byte) (_ []byte, err error) {
	types, text, _ := bytes.Cut(read, []byte("|"))
	d := carry.Document{Text: text}
	if len(types) > 0 {
		d, err = carry.ParseDocument(text, types)
	}
	if len(d.Patches) == 0 {
		return appendString(out, string(d.Text)), err
	}
	recipe := d.SQL(parsedCell(field), func(i int) string { return fmt.Sprintf("%s->>'$[%d]'", cell(field, 2), i) })
	out = fmt.Appendf(appendString(append(out, '['), string(d.Text)), ",%d", l.recipes[field].index(recipe))
	separator := ",["
	for _, patch := range d.Patches {
		out, separator = appendString(append(out, separator...), patch.Text), ","
	}
	return append(out, "]]"...), nil
}

// index returns a recipe's number, counting from 1. It adds the recipe if it is new.
func (r *recipes) index(sql string) int {
	if r.indexOf == nil {
		r.indexOf = map[string]int{}
	}
	if r.indexOf[sql] == 0 {
		r.sql = append(r.sql, sql)
		r.indexOf[sql] = len(r.sql)
	}
	return r.indexOf[sql]
}

func appendString(out []byte, text string) []byte {
	out = append(out, '"')
	for _, r := range text {
		switch {
		case r == '"' || r == '\\':
			out = append(out, '\\', byte(r))
		case r >= ' ' && r <= '~':
			out = append(out, byte(r))
		default:
			for _, unit := range utf16.AppendRune(nil, r) {
				out = hex.AppendEncode(append(out, `\u`...), []byte{byte(unit >> 8), byte(unit)})
			}
		}
	}
	return append(out, '"')
}
