package dialect

import (
	"context"
	"database/sql"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// Stored is a table as the database has it.
type Stored struct {
	Columns []Column
	Unique  []UniqueIndex
	// Primary names the columns of the primary key.
	Primary []string
	// RowID is SQLite's INTEGER PRIMARY KEY, which numbers itself and is not listed in Unique.
	RowID string
	// Engine is set only for a storage engine without transactions.
	Engine      string
	ForeignKeys []ForeignKey
	// Triggers maps each trigger's name to its event, such as "AFTER INSERT". An account without the TRIGGER
	// privilege sees none.
	Triggers map[string]string
}

// Column returns the column of that name, or nil.
func (s *Stored) Column(name string) *Column {
	for i := range s.Columns {
		if strings.EqualFold(s.Columns[i].Name, name) {
			return &s.Columns[i]
		}
	}
	return nil
}

func (s *Stored) markUnique() *Stored {
	for i, column := range s.Columns {
		s.Columns[i].UniqueAlone = slices.ContainsFunc(s.Unique, func(index UniqueIndex) bool { return index.IsOn(column.Name) })
	}
	if i := slices.IndexFunc(s.Unique, func(index UniqueIndex) bool { return index.Name == "PRIMARY" }); i >= 0 {
		s.Primary = s.Unique[i].Columns
	}
	return s
}

// Program is SQL that is stored in a database.
type Program struct {
	// Kind is "view", "procedure", "function", "trigger" or "event".
	Kind string
	// Database is empty for the connection's own.
	Database, Name string
	// Table and Verb say when a trigger runs. Verb is INSERT, UPDATE or DELETE.
	Table, Verb string
	// SQL is empty if the account may not read it. On MySQL, its strings have lost their escapes; see Source.
	SQL string
}

// surveyor is the part of an engine that describes many objects at once.
type surveyor interface {
	// Source returns a program's SQL with its strings properly escaped. It may cost a query.
	Source(ctx context.Context, conn Conn, p Program) (string, error)
	// Survey describes the tables that exist, keyed by the given names. On MySQL it takes a fixed number of queries.
	Survey(ctx context.Context, conn Conn, tables []string) (map[string]*Stored, error)
	// Programs returns the views, routines and triggers of all databases on the server, except the mover's triggers.
	Programs(ctx context.Context, conn Conn) ([]Program, error)
	// Events returns the database's scheduled programs that are enabled.
	Events(ctx context.Context, conn Conn) ([]Program, error)
}

const inDatabase = " WHERE table_schema = DATABASE()"

func (m mysql) Survey(ctx context.Context, conn Conn, tables []string) (map[string]*Stored, error) {
	var foldsNames bool
	if err := One(ctx, conn, "SELECT @@lower_case_table_names > 0", &foldsNames); err != nil {
		return nil, err
	}
	asStored := func(name string) string {
		if foldsNames {
			return strings.ToLower(name)
		}
		return name
	}
	wanted := map[string]*Stored{}
	for _, name := range tables {
		wanted[asStored(name)] = &Stored{Triggers: map[string]string{}}
	}
	var table, name, detail string
	var column Column
	for _, part := range []struct {
		query string
		dest  []any
		note  func(*Stored)
	}{
		{"SELECT table_name, " + columnFacts + inDatabase + " ORDER BY ordinal_position", column.facts(), func(s *Stored) {
			column.Largest = largestInteger(column)
			s.Columns = append(s.Columns, column)
		}},
		{"SELECT table_name, " + uniqueFacts + inDatabase + " AND NOT non_unique ORDER BY index_name, seq_in_index",
			[]any{&name, &detail}, func(s *Stored) {
				s.Unique = withIndexColumn(s.Unique, name, detail)
			}},
		{"SELECT table_name, engine FROM information_schema.tables" + inDatabase + " AND engine <> 'InnoDB' " +
			"AND engine NOT IN (SELECT engine FROM information_schema.engines WHERE transactions = 'YES')", []any{&name}, func(s *Stored) {
			s.Engine = name
		}},
		{"SELECT event_object_table, trigger_name, CONCAT(action_timing, ' ', event_manipulation) " +
			"FROM information_schema.triggers WHERE trigger_schema = DATABASE()",
			[]any{&name, &detail}, func(s *Stored) { s.Triggers[name] = detail }},
	} {
		if err := Each(ctx, conn, part.query+NoLimit, nil, append([]any{&table}, part.dest...), func() error {
			if s := wanted[asStored(table)]; s != nil {
				part.note(s)
			}
			return nil
		}); err != nil {
			return nil, err
		}
	}
	keys, err := m.ForeignKeys(ctx, conn)
	for _, key := range keys {
		for _, end := range []string{key.Table, key.Referenced} {
			if s := wanted[asStored(end)]; s != nil {
				s.ForeignKeys = append(s.ForeignKeys, key)
			}
		}
	}
	found := map[string]*Stored{}
	for _, name := range tables {
		if s := wanted[asStored(name)]; len(s.Columns) > 0 {
			found[name] = s.markUnique()
		}
	}
	return found, err
}

func (mysql) Programs(ctx context.Context, conn Conn) (programs []Program, err error) {
	other := func(column string) string { return fmt.Sprintf("IF(%s = DATABASE(), '', %[1]s)", column) }
	const notSystem = " NOT IN ('sys', 'mysql', 'information_schema', 'performance_schema')"
	for _, query := range []string{
		"SELECT 'view', " + other("table_schema") +
			", table_name, '', '', COALESCE(view_definition, '') FROM information_schema.views WHERE table_schema" + notSystem,
		"SELECT LOWER(routine_type), " + other("routine_schema") +
			", routine_name, '', '', COALESCE(routine_definition, '') FROM information_schema.routines WHERE routine_schema" + notSystem,
		// The mover's triggers are left out, since a server can have thousands.
		"SELECT 'trigger', " + other("trigger_schema") +
			", trigger_name, event_object_table, event_manipulation, action_statement FROM information_schema.triggers " +
			"WHERE trigger_name NOT LIKE 'shardgene%' AND trigger_schema" + notSystem,
	} {
		more, err := all(ctx, conn, query+NoLimit, nil, func(p *Program) []any {
			return []any{&p.Kind, &p.Database, &p.Name, &p.Table, &p.Verb, &p.SQL}
		})
		if err != nil && !NoSuchTable(err) { // a server without the system's tables has no routines
			return nil, err
		}
		programs = append(programs, more...)
	}
	return programs, nil
}

// eachRow matches the head of MySQL's CREATE TRIGGER, so that its INSERT, UPDATE or
// DELETE is not taken for part of the body.
var eachRow = regexp.MustCompile(`(?is)^.*?\bFOR\s+EACH\s+ROW\b`)

// Source uses SHOW CREATE, since information_schema does not escape a quote within a string.
func (mysql) Source(ctx context.Context, conn Conn, p Program) (string, error) {
	if p.Kind == "view" || !strings.ContainsAny(p.SQL, `'"`) {
		return p.SQL, nil
	}
	name, columns, at := Quote(p.Name), 6, 2
	if p.Database != "" {
		name = Quote(p.Database) + "." + name
	}
	switch p.Kind {
	case "trigger":
		columns = 7
	case "event":
		columns, at = 7, 3
	}
	values, dest := make([]sql.NullString, columns), make([]any, columns)
	for i := range values {
		dest[i] = &values[i]
	}
	err := One(ctx, conn, "SHOW CREATE "+p.Kind+" "+name, dest...)
	if p.Kind == "trigger" {
		return eachRow.ReplaceAllString(values[at].String, ""), err
	}
	return values[at].String, err
}

func (sqlite) Source(_ context.Context, _ Conn, p Program) (string, error) { return p.SQL, nil }

func (m mysql) Events(ctx context.Context, conn Conn) ([]Program, error) {
	events, err := all(ctx, conn, "SELECT 'event', event_name, event_definition FROM information_schema.events "+
		"WHERE event_schema = DATABASE() AND status = 'ENABLED'"+NoLimit,
		nil, func(p *Program) []any { return []any{&p.Kind, &p.Name, &p.SQL} })
	for i := 0; i < len(events) && err == nil; i++ {
		events[i].SQL, err = m.Source(ctx, conn, events[i])
	}
	return events, err
}

func (sqlite) Events(context.Context, Conn) ([]Program, error) { return nil, nil }

func (s sqlite) Survey(ctx context.Context, conn Conn, tables []string) (map[string]*Stored, error) {
	programs, err := s.Programs(ctx, conn)
	found := map[string]*Stored{}
	for i := 0; i < len(tables) && err == nil; i++ {
		stored := &Stored{Triggers: map[string]string{}}
		if stored.Columns, err = s.Columns(ctx, conn, tables[i]); len(stored.Columns) == 0 {
			continue
		}
		for _, p := range programs {
			if p.Kind == "trigger" && strings.EqualFold(p.Table, tables[i]) {
				stored.Triggers[p.Name] = p.Verb
			}
		}
		stored.Unique, err = s.uniqueIndexes(ctx, conn, tables[i])
		found[tables[i]] = stored.markUnique()
		if err == nil && stored.Primary == nil {
			stored.Primary, err = texts(ctx, conn, "SELECT name FROM pragma_table_info(?) WHERE pk", tables[i])
			stored.RowID = strings.Join(stored.Primary, "")
		}
	}
	return found, err
}

// triggerHead splits SQLite's CREATE TRIGGER into the verb and the rest.
var triggerHead = regexp.MustCompile(`(?is)\s(INSERT|UPDATE|DELETE)\s(.*)`)

func (sqlite) Programs(ctx context.Context, conn Conn) ([]Program, error) {
	programs, err := all(ctx, conn,
		"SELECT type, name, IIF(type = 'trigger', tbl_name, ''), sql FROM sqlite_master WHERE type IN ('view', 'trigger')", nil,
		func(p *Program) []any { return []any{&p.Kind, &p.Name, &p.Table, &p.SQL} })
	for i, p := range programs {
		if head := triggerHead.FindStringSubmatch(p.SQL); head != nil && p.Kind == "trigger" {
			programs[i].Verb, programs[i].SQL = strings.ToUpper(head[1]), head[2]
		}
	}
	return programs, err
}
