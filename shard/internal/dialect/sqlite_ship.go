package dialect

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// SQLite gets a shipment as a temporary table, since type affinity and the driver's parsing of times both
// need a declared type.

var collateClause = regexp.MustCompile(`(?i)\bCOLLATE\W+(\w+)`)

func (sqlite) Session(context.Context, Conn) (Session, error) { return Session{ExactShifts: true}, nil }

func (s sqlite) Definitions(ctx context.Context, conn Conn, tables []string) (all []Definition, err error) {
	all = make([]Definition, len(tables))
	for i := 0; i < len(tables) && err == nil; i++ {
		all[i].Fields, err = s.fields(ctx, conn, tables[i])
	}
	return all, err
}

func (sqlite) Unchanged([]string, Settings, uint64) string { return "" }

func (sqlite) fields(ctx context.Context, conn Conn, table string) ([]Field, error) {
	var definition string
	fields, err := all(ctx, conn,
		`SELECT name, type, hidden = 1, hidden > 0, pk > 0, COALESCE((SELECT sql FROM sqlite_master WHERE name = ? COLLATE NOCASE), '')
		FROM pragma_table_xinfo(?)`, []any{table, table}, func(f *Field) []any {
			return []any{&f.Name, &f.Declared, &f.Invisible, &f.Unlisted, &f.Primary, &definition}
		})
	collations := collateClause.FindAllStringSubmatch(definition, -1)
	custom := slices.ContainsFunc(collations, func(found []string) bool { return !includes([]string{"BINARY", "NOCASE", "RTRIM"}, found[1]) })
	for i := 0; i < len(fields) && err == nil; i++ {
		f := &fields[i]
		switch declared := strings.ToLower(f.Declared); {
		case strings.Contains(declared, "int"):
			f.Kind = Integer
		case realType.MatchString(declared), strings.HasPrefix(declared, "decimal"), strings.HasPrefix(declared, "numeric"):
			f.Kind = Float
		case custom:
			f.Kind, f.Declared = Unshippable, f.Declared+", in a table with a collation of your own,"
		case len(collations) > 0:
			// SQLite does not show a column's collation, but a compound query takes on that of its first part.
			var distinct int
			err = One(ctx, conn, fmt.Sprintf("SELECT COUNT(*) FROM (SELECT %s FROM %s WHERE FALSE UNION VALUES ('a'), ('A'), ('b'), ('B'), ('a '))",
				Quote(f.Name), Quote(table)), &distinct)
			f.Declared += map[int]string{3: " COLLATE NOCASE", 4: " COLLATE RTRIM"}[distinct]
		}
	}
	return fields, err
}

func (sqlite) TypeProbe(bool) []string { return []string{"%s"} }

func (sqlite) ProbedType(columns []*sql.ColumnType, _ []driver.Value) Type {
	return Type{Declared: columns[0].DatabaseTypeName()}
}

// Carrier hides the declared type, so that the driver does not parse text as a time.
func (sqlite) Carrier(Type, bool) string { return "+(%s)" }

func (sqlite) Identical(Type) []string { return []string{"%s COLLATE BINARY", "typeof(%s)"} }

func (sqlite) ForColumn(Type) []string { return []string{"+(%s)"} }

func (sqlite) CheckStoring(Type, *sql.ColumnType, bool, bool) string { return "" }

func (sqlite) ToColumn(_ Type, _ Session, _ []*sql.ColumnType, read []driver.Value) (string, []any, error) {
	if raw, ok := read[0].([]byte); ok && len(raw) == 0 {
		return "x''", nil, nil // a driver may bind it as NULL
	}
	return "?", []any{read[0]}, nil
}

// Prove has nothing to test, since values are bound exactly as they were read.
func (sqlite) Prove(context.Context, Conn) (string, error) { return "", nil }

func (sqlite) Number(v driver.Value) (string, driver.Value, bool) {
	switch v.(type) {
	case nil, int64, float64:
		return "?", v, true
	}
	return "", nil, false
}

func (sqlite) Load(ctx context.Context, conn Conn, name string, s Shipment) (Loaded, error) {
	table := "temp." + Quote(name)
	var items, columns []string
	for i, f := range s.Fields {
		items, columns = append(items, fmt.Sprintf("c%d AS %s", i, Quote(f.Name))), append(columns, fmt.Sprintf("c%d %s", i, f.Declared))
	}
	loaded := Loaded{SQL: fmt.Sprintf("(SELECT %s FROM %s)", strings.Join(items, ", "), table), Drop: "DROP TABLE IF EXISTS " + table}
	// WITHOUT ROWID keeps last_insert_rowid() unchanged.
	_, err := conn.ExecContext(ctx,
		fmt.Sprintf("CREATE TABLE %s (n INTEGER PRIMARY KEY, %s) WITHOUT ROWID", table, strings.Join(columns, ", ")))
	const argsPerInsert = 250 // drivers take quadratic time to bind more
	n := 0
	for batch := range slices.Chunk(s.Rows, argsPerInsert/(len(columns)+1)+1) {
		if err != nil {
			break
		}
		var args []any
		for _, row := range batch {
			args, n = append(args, n), n+1
			for _, v := range row[:len(columns)] {
				args = append(args, v)
			}
		}
		row := ",(?" + strings.Repeat(",?", len(columns)) + ")"
		_, err = conn.ExecContext(ctx, "INSERT INTO "+table+" VALUES "+strings.Repeat(row, len(batch))[1:], args...)
	}
	return loaded, err
}
