package migration

import (
	"strings"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// on returns the statement for a shard with the suffix, whose table has that definition now.
// Besides the tables, the names that must be unique in a whole database get the suffix, as they do from AutoMigrate.
func (s *statement) on(d *dialect.Dialect, suffix, definition string) string {
	last := len(s.words) - 1
	if s.is(0, "TRUNCATE") && s.table != nil && !d.Networked {
		return "DELETE FROM " + dialect.Quote(s.tableName()+suffix) // SQLite's form of it
	}
	if d.GlobalIndexNames && s.is(0, "DROP", "INDEX") {
		last = s.tableAt - 2 // such a database takes no ON
	}
	var sql strings.Builder
	copied := s.words[0].Start
	for i, word := range s.words[:last+1] {
		if name := s.storedName(d, i, suffix, definition); name != word.Name {
			sql.WriteString(s.text[copied:word.Start] + dialect.Quote(name))
			copied = word.End
		}
	}
	return sql.String() + s.text[copied:s.words[last].End]
}

func (s *statement) storedName(d *dialect.Dialect, i int, suffix, definition string) string {
	name := s.words[i].Name
	var global bool
	switch {
	case name == "" || suffix == "":
		return name
	case s.namesTable(i):
		return name + suffix
	case s.traceless:
	case !d.GlobalIndexNames && s.namesExistingIndex(i):
		// The server names a foreign key's index after that.
		if !hasName(d, definition, name) && hasName(d, definition, name+suffix) {
			return name + suffix
		}
	case s.isOnIndex():
		global = d.GlobalIndexNames && i == s.tableAt-2
	case d.GlobalConstraintNames:
		global = s.namesConstraint(i)
	}
	if !global {
		return name
	}
	if s.is(0, "CREATE", "TABLE") || s.is(i-2, "ADD", "CONSTRAINT") {
		return name + suffix
	}
	// One that exists may be from before the shard had the cluster, or have a name that the server made from the table's.
	table := s.words[s.tableAt].Name
	for _, stored := range []string{name + suffix, name, strings.Replace(name, table, table+suffix, 1)} {
		if hasName(d, definition, stored) {
			return stored
		}
	}
	return name + suffix
}

func (s *statement) namesExistingIndex(i int) bool {
	return (s.is(i-2, "DROP") || s.is(i-2, "RENAME") || s.is(i-2, "ALTER")) && (s.is(i-1, "INDEX") || s.is(i-1, "KEY"))
}

// namesConstraint tells that the word names a foreign key or a check. A unique key's name is that of its index.
func (s *statement) namesConstraint(i int) bool {
	for _, before := range [][]string{{"DROP", "FOREIGN", "KEY"}, {"DROP", "CHECK"},
		{"DROP", "CONSTRAINT"}, {"ALTER", "CHECK"}, {"ALTER", "CONSTRAINT"}} {
		if s.is(i-len(before), before...) {
			return true
		}
	}
	return s.is(i-1, "CONSTRAINT") && (s.is(i+1, "FOREIGN") || s.is(i+1, "CHECK"))
}

// hasName tells that a table's definition gives the name to an index or a constraint.
func hasName(d *dialect.Dialect, definition, name string) bool {
	syntax := d.Syntax
	syntax.DoubleQuotedStrings = false
	// The marks of executable comments are taken off, and what is in them is read too.
	statements, _, _ := sqlplan.Split(syntax, strings.NewReplacer("/*!", " ", "*/", " ").Replace(definition))
	for _, words := range statements {
		for i := 1; i < len(words); i++ {
			if before := words[i-1].Sym; strings.EqualFold(words[i].Name, name) && (before == "CONSTRAINT" || before == "KEY" || before == "INDEX") {
				return true
			}
		}
	}
	return false
}
