package dialect

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/shardgene/shardgene/shard/internal/carry"
)

// This file reads the session settings and the column types for shipping. mysql_load.go does the shipping.

func (mysql) Session(ctx context.Context, conn Conn) (s Session, err error) {
	var server Server
	var zone, zoneEffect string
	names := []string{"sql_mode", "collation_connection", "div_precision_increment", "lc_time_names", "default_week_format"}
	values := make([]string, len(names))
	var winter, summer any // time.Time values, if the DSN has parseTime
	err = One(ctx, conn, "SELECT CAST('2025-01-20' AS DATETIME), CAST('2025-07-20' AS DATETIME), VERSION(), @@max_allowed_packet, "+
		"CONCAT_WS(' ', @@hostname, @@port, @@explicit_defaults_for_timestamp, @@character_set_client, @@character_set_results), @@time_zone, "+
		// Winter and summer of 2010, 2024 and 2030.
		"CONCAT(FROM_UNIXTIME(1263000000), FROM_UNIXTIME(1279000000), FROM_UNIXTIME(1705000000), "+
		"FROM_UNIXTIME(1721000000), FROM_UNIXTIME(1894000000), FROM_UNIXTIME(1910000000)), "+
		"@@"+strings.Join(names, ", @@")+", "+settingsChecksum+", "+modeChecksum+NoLimit,
		&winter, &summer, &server.Version, &s.MaxPacket, &s.Setup, &zone, &zoneEffect,
		&values[0], &values[1], &values[2], &values[3], &values[4], &s.Checksums[AllButMode], &s.Checksums[AllSettings])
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
	digits, _ := strconv.Atoi(values[2])
	s.GroupingHint = "SET_VAR(sql_mode = '" + strings.Join(modes, ",") + "')"
	s.Unicode = strings.HasSuffix(s.Setup, "utf8mb4 utf8mb4") && strings.HasPrefix(values[1], "utf8mb4")
	s.Setup = fmt.Sprint(s.Setup, " ", server.Version, s.Settings)
	s.ExactShifts, s.GarblesRollups = digits >= 4, !server.AtLeast(8, 4, 0)
	return s, err
}

// These are the SQL for Definition.Checksum, for one column, and for Session.Checksums.
const (
	// Not a CRC, in whose XOR the same change of two tables would cancel out.
	columnChecksum = "CAST(CONV(LEFT(SHA2(CONCAT_WS(' ', table_name, ordinal_position, column_name, column_type, collation_name, " +
		"is_nullable, column_key, extra), 256), 15), 16, 10) AS UNSIGNED)"
	settingsChecksum = "CRC32(CONCAT_WS(' ', VERSION(), @@max_allowed_packet, @@explicit_defaults_for_timestamp, @@character_set_client, " +
		"@@character_set_results, @@time_zone, FROM_UNIXTIME(1721000000), @@GLOBAL.sql_mode, @@collation_connection, " +
		"@@div_precision_increment, @@lc_time_names, @@default_week_format))"
	modeChecksum = settingsChecksum + " ^ CRC32(@@sql_mode)"
)

// columnsOf returns the end of a query for the tables' columns. It has no placeholders, which may cost a round trip.
func columnsOf(tables []string) string {
	names := make([]string, len(tables))
	for i, name := range tables {
		if names[i] = "'" + name + "'"; strings.ContainsFunc(name, func(r rune) bool { return r < '0' || r > 'z' || r == '\\' || r == '?' }) {
			names[i] = carry.Literal(name)
		}
	}
	return " FROM information_schema.columns" + inDatabase + " AND table_name IN (" + strings.Join(names, ",") + ")"
}

func (mysql) Definitions(ctx context.Context, conn Conn, tables []string) ([]Definition, error) {
	all := make([]Definition, len(tables))
	if len(tables) == 0 {
		return all, nil
	}
	var f Field
	var table, name, collation string
	var folds bool
	var checksum uint64
	err := Each(ctx, conn, "SELECT table_name, @@lower_case_table_names > 0, column_name, data_type, column_type, "+
		"COALESCE(collation_name, ''), "+
		"extra LIKE '%INVISIBLE%', column_key = 'PRI', is_nullable = 'YES', "+columnChecksum+columnsOf(tables)+
		" ORDER BY ordinal_position"+NoLimit,
		nil, []any{&table, &folds, &f.Name, &name, &f.Declared, &collation, &f.Invisible, &f.Primary, &f.Nullable, &checksum}, func() error {
			f.Type, f.Unlisted = mysqlType(name, f.Declared, collation), f.Invisible
			for i := range tables {
				if tables[i] == table || (folds && strings.EqualFold(tables[i], table)) {
					all[i].Fields, all[i].Checksum, checksum = append(all[i].Fields, f), all[i].Checksum^checksum, 0
				}
			}
			return nil
		})
	return all, err
}

// Unchanged fails with an overflow. The server evaluates a constant condition while it plans the statement, and by then
// holds the locks that keep DDL out.
func (mysql) Unchanged(tables []string, settings Settings, checksum uint64) string {
	actual := [...]string{NoSettings: "0", AllButMode: settingsChecksum, AllSettings: modeChecksum}[settings]
	if len(tables) > 0 {
		actual += " ^ (SELECT BIT_XOR(" + columnChecksum + ")" + columnsOf(tables) + ")"
	}
	return fmt.Sprintf("EXP(1000 * (%s <> %d))", actual, checksum)
}

func mysqlType(name, declared, collation string) Type {
	t := Type{Kind: Unshippable, Declared: declared, name: name}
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
		t.Declared, t.charset = t.Declared+" CHARACTER SET "+charset+" COLLATE "+collation, charset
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
		return mysqlType("binary", "binary(0)", "")
	case t.Kind == Text, t.Kind == Listed:
		return mysqlType("longtext", "longtext", string(collation))
	case t.Kind == Bytes:
		return mysqlType("longblob", "longblob", "")
	case t.Kind == Decimal, t.Kind == Float && scale <= 30:
		return mysqlType(name, fmt.Sprintf("%s(65, %d)", name, scale), "")
	case t.Kind == Bits:
		return mysqlType(name, "bit(64)", "")
	case t.Kind == Instant, t.Kind == Calendar && name != "date":
		return mysqlType(name, fmt.Sprintf("%s(%d)", name, scale), "")
	case unsigned:
		return mysqlType(name, name+" unsigned", "")
	default:
		return t
	}
}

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
