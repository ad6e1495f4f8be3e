package dialect

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"encoding/hex"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf16"
	"unicode/utf8"
)

// MySQL gets a shipment as one JSON argument, which JSON_TABLE gives its types. That needs no privilege, and writes nothing.

func (mysql) Session(ctx context.Context, conn Conn) (s Session, err error) {
	var server Server
	var now, zone, zoneEffect string
	names := []string{"sql_mode", "collation_connection", "div_precision_increment", "lc_time_names", "default_week_format"}
	values := make([]string, len(names))
	var winter, summer any // times, if the DSN has parseTime
	err = One(ctx, conn, "SELECT CAST('2025-01-20' AS DATETIME), CAST('2025-07-20' AS DATETIME), VERSION(), @@timestamp, @@time_zone, "+
		// Winter and summer of 2010, 2024 and 2030.
		"CONCAT(FROM_UNIXTIME(1263000000), FROM_UNIXTIME(1279000000), FROM_UNIXTIME(1705000000), FROM_UNIXTIME(1721000000), FROM_UNIXTIME(1894000000), FROM_UNIXTIME(1910000000)), @@"+
		strings.Join(names, ", @@")+NoLimit, &winter, &summer, &server.Version, &now, &zone, &zoneEffect, &values[0], &values[1], &values[2], &values[3], &values[4])
	if strings.Contains(server.Version, "MariaDB") || !server.AtLeast(8, 0, 22) {
		s.Problem = fmt.Sprintf("its server is %s, and that needs MySQL 8.0.22 or later", server.Version)
	}
	january, _ := winter.(time.Time)
	july, _ := summer.(time.Time)
	offsets := january.Format("-07:00") + " in January and " + july.Format("-07:00") + " in July"
	s.Settings = []Setting{{"time_zone", zone, zoneEffect}, {"the DSN's loc", offsets, offsets}}
	for i, name := range names {
		s.Settings = append(s.Settings, Setting{name, values[i], values[i]})
	}
	modes := slices.DeleteFunc(strings.Split(values[0], ","), func(mode string) bool { return mode == "ONLY_FULL_GROUP_BY" || mode == "ANSI" })
	seconds, _ := strconv.ParseFloat(now, 64)
	digits, _ := strconv.Atoi(values[2])
	s.GroupingHint, s.ClockHint = "SET_VAR(sql_mode = '"+strings.Join(modes, ",")+"')", fmt.Sprintf("SET_VAR(timestamp = %.6f)", seconds)
	s.ExactShifts = digits >= 4
	return s, err
}

func (mysql) Fields(ctx context.Context, conn Conn, table string) (fields []Field, err error) {
	var f Field
	var name, collation string
	err = Each(ctx, conn, `SELECT column_name, data_type, column_type, COALESCE(collation_name, ''), extra LIKE '%INVISIBLE%'
		FROM information_schema.columns`+ofTable+" ORDER BY ordinal_position"+NoLimit, []any{table},
		[]any{&f.Name, &name, &f.Declared, &collation, &f.Invisible}, func() error {
			f.Type, f.Unlisted = mysqlType(name, f.Declared, collation), f.Invisible
			fields = append(fields, f)
			return nil
		})
	return fields, err
}

func mysqlType(name, declared, collation string) Type {
	t := Type{Kind: Unshippable, Declared: declared}
	switch name {
	case "tinyint", "smallint", "mediumint", "int", "bigint":
		t.Kind = Integer
	case "year":
		t.Kind = Other
	case "decimal":
		t.Kind = Decimal
	case "float", "double":
		t.Kind = Float
	case "char", "varchar", "tinytext", "text", "mediumtext", "longtext":
		t.Kind = Text
	case "enum", "set":
		t.Kind = Listed
	case "binary", "varbinary", "tinyblob", "blob", "mediumblob", "longblob":
		t.Kind = Bytes
	case "bit":
		t.Kind = Bits
	case "json":
		t.Kind = JSON
	case "date", "datetime", "time":
		t.Kind = Calendar
	case "timestamp":
		t.Kind = Instant
	}
	if charset, _, _ := strings.Cut(collation, "_"); collation != "" && (t.Kind == Text || t.Kind == Listed) {
		t.Declared += " CHARACTER SET " + charset + " COLLATE " + collation
	}
	return t
}

func (mysql) TypeProbe(aggregate bool) []string {
	if aggregate {
		return []string{"%s", "COLLATION(%s)"}
	}
	return []string{"MAX(%s)", "COLLATION(MAX(%s))"}
}

func (mysql) ProbedType(columns []*sql.ColumnType, row []driver.Value) Type {
	name, unsigned := strings.CutPrefix(strings.ToLower(columns[0].DatabaseTypeName()), "unsigned ")
	_, scale, _ := columns[0].DecimalSize()
	collation, _ := row[1].([]byte)
	switch t := mysqlType(name, name, string(collation)); {
	case name == "null":
		return Type{Bytes, "binary(0)"}
	case t.Kind == Text, t.Kind == Listed:
		return mysqlType("longtext", "longtext", string(collation))
	case t.Kind == Bytes:
		return Type{Bytes, "longblob"}
	case t.Kind == Decimal, t.Kind == Float && scale <= 30:
		return Type{t.Kind, fmt.Sprintf("%s(65, %d)", name, scale)}
	case t.Kind == Bits:
		return Type{Bits, "bit(64)"}
	case t.Kind == Instant, t.Kind == Calendar && name != "date":
		return Type{t.Kind, fmt.Sprintf("%s(%d)", name, scale)}
	case unsigned:
		return Type{t.Kind, name + " unsigned"}
	default:
		return t
	}
}

func (mysql) Carrier(t Type) string {
	switch t.Kind {
	case Float:
		return "CAST(%s AS DOUBLE)" // a FLOAT is shown with six digits
	case Text, Listed, JSON:
		return "CAST(CONVERT(%s USING utf8mb4) AS BINARY)" // whatever the connection's character set is
	case Bits:
		return "CAST(%s AS UNSIGNED)"
	case Calendar:
		return "CAST(%s AS CHAR)" // the driver would pass it through a zone
	case Instant:
		// Local time repeats in autumn, and AT TIME ZONE drops the fraction of a second.
		return "CONCAT(TIMESTAMP '1970-01-01 00:00:00' + INTERVAL UNIX_TIMESTAMP(%s) SECOND, '+00:00')"
	}
	return "%s"
}

func (m mysql) Identical(t Type) []string { return []string{m.Carrier(t)} }

func (mysql) Number(v driver.Value) (string, driver.Value, bool) {
	switch v := v.(type) {
	case nil, float64:
		return "?", v, true
	case []byte:
		if n, err := strconv.ParseInt(strings.TrimSuffix(strings.TrimRight(string(v), "0"), "."), 10, 64); err == nil && slices.Contains(v, '.') {
			return "?", n, true
		}
		return "CAST(? AS DECIMAL(65, 30))", string(v), true
	}
	return "", nil, false
}

func (mysql) Load(_ context.Context, _ Conn, _ string, s Shipment) (Loaded, error) {
	var items, columns []string
	for i, f := range s.Fields {
		value, declared := "c"+strconv.Itoa(i), f.Declared
		column := value
		switch f.Kind {
		case Bytes:
			value, declared = "UNHEX("+value+")", "LONGTEXT CHARACTER SET ascii"
			var length int
			if _, err := fmt.Sscanf(strings.TrimPrefix(f.Declared, "var"), "binary(%d)", &length); err == nil && length < 8000 {
				declared = fmt.Sprintf("VARCHAR(%d) CHARACTER SET ascii", 2*length)
			}
		case Bits:
			// JSON_TABLE mixes up the bits that do not fill a byte. The value's bytes are the same.
			var width int
			_, _ = fmt.Sscanf(f.Declared, "bit(%d)", &width) // MySQL always states it
			declared = fmt.Sprintf("BIT(%d)", (width+7)/8*8)
		case JSON:
			value, declared = "CAST("+value+" AS JSON)", "LONGTEXT CHARACTER SET utf8mb4"
		}
		items = append(items, value+" AS "+Quote(f.Name))
		// By default a value that does not fit would become NULL.
		columns = append(columns, fmt.Sprintf("%s %s PATH '$[%d]' ERROR ON ERROR", column, declared, i))
	}
	rows, err := encodeRows(s)
	// The LIMIT has it stored before it is read. Otherwise joins are slow, and GROUP BY takes an alias for a column.
	query := fmt.Sprintf("(SELECT %s FROM JSON_TABLE(?, '$[*]' COLUMNS (%s)) AS shipped%s)", strings.Join(items, ", "), strings.Join(columns, ", "), NoLimit)
	return Loaded{SQL: query, Args: []any{rows}}, err
}

// encodeRows writes an array of arrays in ASCII, which every connection passes unchanged.
func encodeRows(s Shipment) (string, error) {
	out := []byte{'['}
	for n, row := range s.Rows {
		if n > 0 {
			out = append(out, ',')
		}
		separator := byte('[')
		for i, f := range s.Fields {
			var ok bool
			if out, ok = appendValue(append(out, separator), f.Kind, row[i]); !ok {
				return "", fmt.Errorf("a value of %s, such as a zero date or text that is not valid, %w", f.Name, ErrUnshippable)
			}
			separator = ','
		}
		out = append(out, ']')
	}
	return string(append(out, ']')), nil
}

func appendValue(out []byte, kind Kind, v driver.Value) (_ []byte, ok bool) {
	switch v := v.(type) {
	case nil:
		return append(out, "null"...), true
	case bool:
		return append(out, map[bool]byte{false: '0', true: '1'}[v]), true
	case int64:
		return strconv.AppendInt(out, v, 10), true
	case uint64:
		return strconv.AppendUint(out, v, 10), true
	case float64:
		return append(strconv.AppendFloat(append(out, '"'), v, 'g', -1, 64), '"'), true
	case []byte:
		switch kind {
		case Bits:
			return append(out, v...), true
		case Bytes:
			return append(hex.AppendEncode(append(out, '"'), v), '"'), true
		}
		return appendString(out, string(v)), utf8.Valid(v) // a DECIMAL too, which as a number would lose digits
	}
	return out, false
}

func appendString(out []byte, text string) []byte {
	out = append(out, '"')
	for _, r := range text {
		if r >= ' ' && r <= '~' && r != '"' && r != '\\' {
			out = append(out, byte(r))
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			out = hex.AppendEncode(append(out, `\u`...), []byte{byte(unit >> 8), byte(unit)})
		}
	}
	return append(out, '"')
}
