package migration

import (
	"strings"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// on returns the statement's SQL for a shard with the suffix. definition is the table's current one there.
// Tables get the suffix, and so do names that must be unique in a whole database, as with AutoMigrate.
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
		// MySQL names a foreign key's index after the key, so the index may have the suffix too.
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
	// An existing name may date from before the database was a shard, or the server may have derived it from the
	// table's name.
	table := s.words[s.tableAt].Name
	for _, stored := range []string{name + suffix, name, strings.Replace(name, table, table+suffix, 1)} {
		if hasName(d, definition, stored) {
			return stored
		}
	}
	return name + suffix
}

func (s *statement) namesExistingIndex(i int) bool {
	return s.isAny(i-2, "DROP", "RENAME", "ALTER") && s.isAny(i-1, "INDEX", "KEY")
}

// namesConstraint reports whether word i names a foreign key or a check. A unique key counts as an index instead.
func (s *statement) namesConstraint(i int) bool {
	existing := s.is(i-3, "DROP", "FOREIGN", "KEY") || (s.isAny(i-2, "DROP", "ALTER") && s.isAny(i-1, "CHECK", "CONSTRAINT"))
	return existing || (s.is(i-1, "CONSTRAINT") && s.isAny(i+1, "FOREIGN", "CHECK"))
}

// hasName reports whether a table's definition has an index or a constraint of that name.
func hasName(d *dialect.Dialect, definition, name string) bool {
	syntax := d.Syntax
	syntax.DoubleQuotedStrings = false
	// Remove the marks of /*! executable comments */, so that their contents are read too.
	statements, _, _ := sqlplan.Split(syntax, strings.NewReplacer("/*!", " ", "*/", " ").Replace(definition))
	for _, words := range statements {
		isKind := keyword("CONSTRAINT", "KEY", "INDEX")
		for i := 1; i < len(words); i++ {
			if isKind(words[i-1]) && strings.EqualFold(words[i].Name, name) {
				return true
			}
		}
	}
	return false
}
