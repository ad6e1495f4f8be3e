// Package facade shows a cluster's schema as that of one database: home's, with the sharded tables under their own names and
// without shardgene's.
//
// A statement that reads a table of information_schema runs at home, with that table replaced by home's rows and one shard's.
// A statement that describes one sharded table, such as SHOW COLUMNS, runs on that shard.
package facade

import (
	"context"
	"database/sql/driver"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/shardgene/shardgene/shard/internal/carry"
	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/rows"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
	"github.com/shardgene/shardgene/shard/internal/table"
	"github.com/shardgene/shardgene/shard/internal/topology"
)

// Facade serves one statement.
type Facade struct {
	*topology.Topology
	// Tables names the sharded tables, and Database is home's name.
	Tables   []string
	Database string
	// Confined hides the server's other databases too.
	Confined bool
	// Shard is the one that is asked, through Read.
	Shard func(context.Context) (*topology.Shard, error)
	Read  func(context.Context, *topology.Shard, sqlplan.Statement) (rows.Result, error)
}

// InformationSchema is the name of MySQL's.
const InformationSchema = "information_schema"

// counters is the only table of ours whose name does not say so.
const counters = "id_segment"

// IsOurs reports whether a table is one of shardgene's own.
func IsOurs(table string) bool {
	return strings.HasPrefix(strings.TrimPrefix(dialect.Fold(table), "_"), "shardgene_") || dialect.Fold(table) == counters
}

// view says by which columns a table of information_schema names a database and a table. Each may be empty.
type view struct{ database, table string }

// viewOf returns false for a table that describes the server, its accounts or its sessions.
func viewOf(name string) (_ view, shown bool) {
	switch dialect.Fold(name) {
	case "tables", "columns", "statistics", "key_column_usage", "table_constraints", "partitions", "views", "table_privileges",
		"column_privileges", "st_geometry_columns":
		return view{"TABLE_SCHEMA", "TABLE_NAME"}, true
	case "referential_constraints":
		return view{"CONSTRAINT_SCHEMA", "TABLE_NAME"}, true
	case "triggers":
		return view{"EVENT_OBJECT_SCHEMA", "EVENT_OBJECT_TABLE"}, true
	case "check_constraints":
		return view{database: "CONSTRAINT_SCHEMA"}, true
	case "schemata":
		return view{database: "SCHEMA_NAME"}, true
	case "routines":
		return view{database: "ROUTINE_SCHEMA"}, true
	case "parameters":
		return view{database: "SPECIFIC_SCHEMA"}, true
	case "events":
		return view{database: "EVENT_SCHEMA"}, true
	case "character_sets", "collations", "collation_character_set_applicability", "engines", "keywords":
		return view{}, true
	}
	return view{}, false
}

// Shows reports whether a confined session may read that table of information_schema.
func Shows(name string) bool {
	_, shown := viewOf(name)
	return shown
}

// Edits returns those that make a read see one database in information_schema, or in SQLite's sqlite_master.
func (f *Facade) Edits(ctx context.Context, ws sqlplan.Words) (edits []sqlplan.Edit, _ error) {
	starts := ws.Tables()
	for i, w := range ws {
		name, last := dialect.Fold(w.Name), i
		var v view
		switch isTable := slices.Contains(starts, i); {
		case f.Dialect.Networked && name == InformationSchema && ws.Is(i+1, ".") && ws.Is(i+3, "."):
			if v, _ := viewOf(ws.At(i + 2).Name); f.changes(v) { // a column's qualifier
				edits = append(edits, sqlplan.Edit{Span: sqlplan.Span{Start: w.Start, End: ws[i+2].Start}})
			}
			continue
		case f.Dialect.Networked && name == InformationSchema && isTable && ws.Is(i+1, "."):
			last = i + 2
			v, _ = viewOf(ws.At(last).Name)
		case !f.Dialect.Networked && isTable && (name == "sqlite_master" || name == "sqlite_schema"):
			v = view{table: "tbl_name"}
		}
		if !f.changes(v) {
			continue
		}
		stored := dialect.Quote(ws[last].Name)
		if last > i {
			stored = InformationSchema + "." + stored
		}
		combined, err := f.combine(ctx, stored, v)
		if err != nil {
			return nil, err
		}
		if !ws.HasAlias(last) {
			combined.SQL += " AS " + dialect.Quote(ws[last].Name) + " "
		}
		edits = append(edits, sqlplan.Edit{Span: sqlplan.Span{Start: w.Start, End: ws[last].End}, Statement: combined})
	}
	if edits != nil && f.Dialect.Networked {
		edits = append(edits, inCapitals(ws, starts)...)
	}
	return edits, nil
}

// inCapitals names the selected columns of information_schema as MySQL 8 does. A subquery's would be named as they are typed.
func inCapitals(ws sqlplan.Words, tables []int) (edits []sqlplan.Edit) {
	if slices.ContainsFunc(tables, func(at int) bool { return dialect.Fold(ws[at].Name) != InformationSchema || ws[at].Depth > 0 }) {
		return nil
	}
	for i, w := range ws[:ws.Find("FROM")] {
		if w.Depth == 0 && w.Name != "" && ws.Is(i-1, "SELECT", "DISTINCT", ",", ".") && ws.Is(i+1, ",", "FROM") &&
			!ws.Is(i, "NULL", "TRUE", "FALSE") {
			edits = append(edits, sqlplan.Edit{Span: sqlplan.Span{Start: w.End, End: w.End},
				Statement: sqlplan.Statement{SQL: " AS " + dialect.Quote(dialect.Upper(w.Name)) + " "}})
		}
	}
	return edits
}

func (f *Facade) changes(v view) bool { return v.table != "" || (v.database != "" && f.Confined) }

// combine returns a subquery with the rows of a stored table.
func (f *Facade) combine(ctx context.Context, stored string, v view) (out sqlplan.Statement, _ error) {
	here := "1"
	if v.database != "" {
		here = v.database + " = DATABASE()"
	}
	if v.table == "" {
		return sqlplan.Statement{SQL: "(SELECT * FROM " + stored + " WHERE " + here + ")"}, nil
	}
	shard, err := f.Shard(ctx)
	if err != nil {
		return out, err
	}
	var ask sqlplan.Statement
	ask.SQL = "SELECT * FROM " + stored + " WHERE " + here + " AND " + v.table + " IN (" + f.names(&ask, shard.Suffix) + ")"
	found, err := f.Read(ctx, shard, ask)
	if err != nil {
		return out, err
	}
	columns := make([]string, len(found.Columns))
	for i, c := range found.Columns {
		columns[i] = dialect.Quote(c.Name())
	}
	hidden := fmt.Sprintf("%[1]s LIKE 'shardgene|_%%' ESCAPE '|' OR %[1]s LIKE '|_shardgene|_%%' ESCAPE '|' OR %[1]s IN ('%s', %s",
		v.table, counters, f.names(&out, ""))
	for _, s := range f.Shards {
		if s.DB.SameAs(f.Home) {
			hidden += ", " + f.names(&out, s.Suffix)
		}
	}
	shown := "NOT (" + here + " AND (" + hidden + ")))"
	if f.Confined {
		shown = here + " AND NOT (" + hidden + "))"
	}
	var text strings.Builder
	fmt.Fprintf(&text, "(SELECT %s FROM %s WHERE %s", strings.Join(columns, ", "), stored, shown)
	for _, row := range slices.DeleteFunc(found.Rows, isOfGeneColumn) {
		for i, c := range found.Columns {
			text.WriteString([]string{" UNION ALL SELECT ", ", "}[min(i, 1)])
			literal := f.literal(&out, f.asOneDatabase(c.Name(), row[i], shard))
			if kind := c.DatabaseTypeName(); kind == "TIMESTAMP" || kind == "DATETIME" {
				literal = "CAST(" + literal + " AS DATETIME)"
			}
			text.WriteString(literal)
		}
	}
	out.SQL = text.String() + ")"
	return out, nil
}

func isOfGeneColumn(row []driver.Value) bool {
	return slices.ContainsFunc(row, func(v driver.Value) bool { text, _ := v.([]byte); return string(text) == table.GeneColumn })
}

// names lists the sharded tables with a suffix.
func (f *Facade) names(in *sqlplan.Statement, suffix string) string {
	list := make([]string, len(f.Tables))
	for i, name := range f.Tables {
		list[i] = f.literal(in, name+suffix)
	}
	return strings.Join(list, ", ")
}

// literal returns the SQL for a value. MySQL takes too few placeholders for a large schema, and gives them no type in a UNION.
func (f *Facade) literal(in *sqlplan.Statement, value driver.Value) string {
	if !f.Dialect.Networked {
		in.Args = append(in.Args, value)
		return "?"
	}
	switch v := value.(type) {
	case nil:
		return "NULL"
	case int64, uint64:
		return fmt.Sprint(v)
	case time.Time:
		return v.Format("'2006-01-02 15:04:05'")
	}
	return carry.SystemLiteral(fmt.Sprintf("%s", value))
}

// asOneDatabase returns a value of a shard's description as one database would have it.
func (f *Facade) asOneDatabase(column string, value driver.Value, shard *topology.Shard) driver.Value {
	if value == nil {
		return nil
	}
	column, text := dialect.Upper(column), fmt.Sprintf("%s", value)
	var changed string
	switch count, _ := dialect.AsInteger(value); {
	case column == "AUTO_INCREMENT":
		return nil
	case column == "TABLE_ROWS", column == "DATA_LENGTH", column == "INDEX_LENGTH":
		return count * int64(len(f.Shards)) // they are estimates anyway
	case strings.HasSuffix(column, "_SCHEMA"):
		changed = f.Database
	case slices.Contains([]string{"TABLE", "TABLE_NAME", "REFERENCED_TABLE_NAME", "EVENT_OBJECT_TABLE", "TBL_NAME", "NAME", "CONSTRAINT_NAME",
		"CREATE TABLE", "SQL"}, column):
		changed = f.withoutSuffix(text, shard.Suffix)
	default:
		return value
	}
	if _, isBytes := value.([]byte); isBytes {
		return []byte(changed)
	}
	return changed
}

func (f *Facade) withoutSuffix(text, suffix string) string {
	for _, name := range f.Tables {
		text = strings.ReplaceAll(text, name+suffix, name)
	}
	return text
}
