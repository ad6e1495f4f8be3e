package facade

import (
	"context"
	"slices"
	"strings"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/rows"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// Show is a statement that lists tables or databases, or describes one table.
type Show struct {
	// Lists is TABLES, STATUS or DATABASES. It is empty if Table is set.
	Lists string
	// Database is empty if the statement names none.
	Database, Table string

	full bool
	// subject is where it names the table with its database. rest is what follows.
	subject sqlplan.Span
	rest    sqlplan.Words
}

// ShowOf reads such a statement: SHOW, DESCRIBE, or one of SQLite's pragmas.
func ShowOf(d *dialect.Dialect, sql string, ws sqlplan.Words) (s Show, ok bool) {
	// SQLite has each pragma as a function too.
	pragma := slices.IndexFunc(ws, func(w sqlplan.Word) bool {
		return !d.Networked && slices.Contains([]string{"table_info", "table_xinfo", "index_list", "foreign_key_list"},
			strings.TrimPrefix(dialect.Fold(w.Name), "pragma_"))
	})
	if (pragma == 1 && ws.Is(0, "PRAGMA")) || (pragma > 0 && strings.HasPrefix(dialect.Fold(ws[pragma].Name), "pragma_")) {
		name := ws.At(pragma + 2).Span
		return Show{Table: strings.Trim(sql[name.Start:name.End], "'\"`[]"), subject: name}, !name.Empty()
	}
	if ws.Is(0, "DESCRIBE", "DESC", "EXPLAIN") && !Explains(ws) {
		return s, s.readTable(ws[1:])
	}
	if !ws.Is(0, "SHOW") {
		return s, false
	}
	s.full = ws.Is(1, "FULL")
	switch ws = ws[1:].Drop("EXTENDED", "FULL"); {
	case ws.Is(0, "COLUMNS", "FIELDS", "INDEX", "INDEXES", "KEYS") && ws.Is(1, "FROM", "IN"), ws.Is(0, "CREATE") && ws.Is(1, "TABLE", "VIEW"):
		return s, s.readTable(ws[2:])
	case ws.Is(0, "TABLES"):
		s.Lists, s.rest = "TABLES", ws[1:]
	case ws.Is(0, "TABLE") && ws.Is(1, "STATUS"):
		s.Lists, s.rest = "STATUS", ws[2:]
	case ws.Is(0, "DATABASES", "SCHEMAS"):
		s.Lists, s.rest = "DATABASES", ws[1:]
	default:
		return s, false
	}
	s.readDatabase()
	return s, len(s.rest) == 0 || (s.rest.Is(0, "LIKE") && len(s.rest) == 2) || s.rest.Is(0, "WHERE")
}

// Explains reports whether the statement is an EXPLAIN of a SELECT.
func Explains(ws sqlplan.Words) bool {
	rest := ws[min(1, len(ws)):].Drop("ANALYZE", "EXTENDED", "QUERY", "PLAN")
	if rest.Is(0, "FORMAT") && len(rest) > 3 {
		rest = rest[3:]
	}
	return ws.Is(0, "DESCRIBE", "DESC", "EXPLAIN") && rest.Is(0, "SELECT", "WITH", "(", "TABLE")
}

func (s *Show) readTable(ws sqlplan.Words) bool {
	last := 0
	if ws.Is(1, ".") {
		s.Database, last = ws[0].Name, 2
	}
	if s.Table = ws.At(last).Name; s.Table == "" || (last > 0 && s.Database == "") {
		return false
	}
	s.subject, s.rest = ws[:last+1].Span(), ws[last+1:]
	if len(s.rest) > 1 && s.rest.Is(0, "FROM", "IN") {
		s.subject.End = s.rest[1].End
	}
	s.readDatabase()
	// DESCRIBE may name a column.
	return len(s.rest) < 2 || s.rest.Is(0, "LIKE", "WHERE")
}

func (s *Show) readDatabase() {
	if s.rest.Is(0, "FROM", "IN") && s.rest.At(1).Name != "" {
		s.Database, s.rest = s.rest[1].Name, s.rest[2:]
	}
}

// IsHome reports whether a database's name is home's.
func (f *Facade) IsHome(database string) bool {
	return database == "" || database == f.Database || f.Home.IsCalled(f.Dialect, database)
}

// Describe answers a Show of a sharded table. It returns false for any other.
func (f *Facade) Describe(ctx context.Context, s Show, stmt sqlplan.Statement) (_ rows.Result, answered bool, _ error) {
	at := slices.IndexFunc(f.Tables, func(name string) bool { return strings.EqualFold(name, s.Table) })
	if at < 0 || !f.IsHome(s.Database) {
		return rows.Result{}, false, nil
	}
	shard, err := f.Shard(ctx)
	if err != nil {
		return rows.Result{}, true, err
	}
	name := dialect.Quote(f.Tables[at] + shard.Suffix)
	if stmt.SQL[s.subject.Start] == '\'' {
		name = "'" + f.Tables[at] + shard.Suffix + "'"
	}
	stmt.SQL = stmt.SQL[:s.subject.Start] + " " + name + " " + stmt.SQL[s.subject.End:]
	found, err := f.Read(ctx, shard, f.OnSQLite(s, stmt, name))
	found.Rows = slices.DeleteFunc(found.Rows, isOfGeneColumn)
	for _, row := range found.Rows {
		for i, column := range found.Columns {
			row[i] = f.asOneDatabase(column.Name(), row[i], shard)
		}
	}
	return found, true, err
}

// OnSQLite turns a DESCRIBE of the table with that quoted name into its pragma, if the databases are SQLite.
func (f *Facade) OnSQLite(s Show, stmt sqlplan.Statement, name string) sqlplan.Statement {
	if before := dialect.Upper(stmt.SQL[:s.subject.Start]); f.Dialect.Networked ||
		(!strings.Contains(before, "DESC") && !strings.Contains(before, "COLUMNS")) {
		return stmt
	}
	return sqlplan.Statement{SQL: "PRAGMA table_info(" + name + ")"}
}

const statusColumns = "TABLE_NAME AS `Name`, ENGINE AS `Engine`, VERSION AS `Version`, ROW_FORMAT AS `Row_format`, TABLE_ROWS AS `Rows`, " +
	"AVG_ROW_LENGTH AS `Avg_row_length`, DATA_LENGTH AS `Data_length`, MAX_DATA_LENGTH AS `Max_data_length`, " +
	"INDEX_LENGTH AS `Index_length`, DATA_FREE AS `Data_free`, AUTO_INCREMENT AS `Auto_increment`, CREATE_TIME AS `Create_time`, " +
	"UPDATE_TIME AS `Update_time`, CHECK_TIME AS `Check_time`, TABLE_COLLATION AS `Collation`, CHECKSUM AS `Checksum`, " +
	"CREATE_OPTIONS AS `Create_options`, TABLE_COMMENT AS `Comment`"

// AsSelect returns the read of information_schema that gives a list. It returns false if the server's own answer is right.
func (f *Facade) AsSelect(s Show, stmt sqlplan.Statement) (_ sqlplan.Statement, changed bool) {
	if s.Lists == "" || !f.IsHome(s.Database) || (s.Lists == "DATABASES" && !f.Confined) {
		return stmt, false
	}
	first, filter := map[string]string{"TABLES": "Tables_in_" + f.Database, "STATUS": "Name", "DATABASES": "Database"}[s.Lists], ""
	if len(s.rest) > 1 {
		filter = stmt.SQL[s.rest[1].Start:s.rest.Span().End]
	}
	if s.rest.Is(0, "LIKE") {
		if s.Lists != "STATUS" {
			first += " (" + strings.Trim(filter, `'"`) + ")"
		}
		filter = dialect.Quote(first) + " LIKE " + filter
	}
	const tables = " FROM " + InformationSchema + ".TABLES WHERE TABLE_SCHEMA = DATABASE()"
	list := "TABLE_NAME AS " + dialect.Quote(first) + tables
	switch {
	case !f.Dialect.Networked:
		list = "name AS " + dialect.Quote(first) + " FROM sqlite_master WHERE type IN ('table', 'view') AND name NOT LIKE 'sqlite%'"
	case s.Lists == "DATABASES":
		list = "SCHEMA_NAME AS " + dialect.Quote(first) + " FROM " + InformationSchema + ".SCHEMATA"
	case s.Lists == "STATUS":
		list = statusColumns + tables
	case s.full:
		list = "TABLE_NAME AS " + dialect.Quote(first) + ", TABLE_TYPE AS `Table_type`" + tables
	}
	if filter != "" {
		filter = " WHERE " + filter
	}
	return sqlplan.Statement{SQL: "SELECT * FROM (SELECT " + list + ") AS shown" + filter + " ORDER BY 1", Args: stmt.Args}, true
}
