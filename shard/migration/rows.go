package migration

import (
	"fmt"
	"slices"
	"strings"
)

// This file checks the statements that change no table's definition: those on rows, views and routines.

// findChangedTable returns the index of the table's name in a TRUNCATE, or in an UPDATE or DELETE of one table.
// It returns -1 for any other statement.
func (s *statement) findChangedTable() (at int) {
	switch {
	case s.is(0, "TRUNCATE") && (len(s.words) == 2 || (len(s.words) == 3 && s.is(1, "TABLE"))):
		return len(s.words) - 1
	case s.is(0, "UPDATE", "IGNORE"), s.is(0, "DELETE", "FROM"):
		at = 2
	case s.is(0, "UPDATE"):
		at = 1
	default:
		return -1
	}
	end := at + 1 // of the table's name and its alias
	if s.is(end, "AS") {
		end++
	}
	if end < len(s.words) && s.words[end].Name != "" && !s.isAny(end, "SET", "WHERE") {
		end++
	}
	if end == len(s.words) || s.isAny(end, "SET", "WHERE") {
		return at
	}
	return -1
}

// checkOther checks a statement that is not DDL on one table. It must run only at home, or else each shard must
// be able to run it on its own rows.
func (r *run) checkOther(s *statement) error {
	s.traceless = true
	if err := s.checkNeedsNoSession(); err != nil {
		return err
	}
	if at := s.findChangedTable(); at >= 0 && r.sharded(s.words[at].Name) != nil {
		s.tableAt, s.table = at, r.sharded(s.words[at].Name)
		return s.checkChangesOwnRows()
	}
	changesRows := s.startsWith("INSERT", "REPLACE", "UPDATE", "DELETE", "SELECT", "WITH")
	defines := s.startsWith("CREATE", "ALTER", "DROP", "RENAME", "TRUNCATE", "ANALYZE", "OPTIMIZE") &&
		!s.isAny(1, "DATABASE", "SCHEMA", "TEMPORARY", "TEMP", "USER")
	switch {
	case (!changesRows && !defines) || len(s.words) < 2 || (s.is(1, "TABLE") && len(s.words) == 2) || s.is(0, "DROP", "INDEX"):
		return s.refuse(fmt.Sprintf("%.40q is not a statement that changes a table, a view, a routine or rows", s.sql()),
			"leave it out, and write DROP INDEX name ON table")
	case changesRows && r.cluster.Schema.Plans().Plan(s.sql()).Table == nil,
		s.queryOfView() != "" && r.cluster.Schema.Plans().Plan(s.queryOfView()).Table == nil:
		return nil
	}
	for _, word := range s.words {
		if r.sharded(word.Name) != nil || r.isSuffixed(word.Name) {
			return s.refuse(fmt.Sprintf("it uses the sharded table %s, and is not a change of that table alone", word.Name),
				"give each table a statement of its own, and add or copy rows through the application")
		}
	}
	return nil
}

// queryOfView returns the query of a CREATE VIEW, or "" for any other statement. Only that part is checked,
// since one of the view's columns may have the same name as a sharded table.
func (s *statement) queryOfView() string {
	view := s.find("VIEW")
	as := s.find("AS")
	if !s.is(0, "CREATE") || s.definesRoutine() || view < 0 || as < view || as+1 == len(s.words) {
		return ""
	}
	return s.source(as+1, len(s.words)-1)
}

// checkNeedsNoSession refuses a statement that uses session state from another, such as LAST_INSERT_ID(). Each
// step runs on a connection of its own.
func (s *statement) checkNeedsNoSession() error {
	computed := slices.ContainsFunc(s.settings, func(setting string) bool { return strings.Contains(setting, "(") })
	for i := 0; i < len(s.words) && !s.definesRoutine(); i++ {
		variable := strings.HasPrefix(s.source(i, i), "@") && !s.startsWith("CREATE", "ALTER")
		if s.isAny(i, "LAST_INSERT_ID", "LAST_INSERT_ROWID", "ROW_COUNT", ":=") ||
			(variable && (computed || s.is(i-1, "INTO"))) {
			return s.refuse("it passes a value from one statement to another, and each runs on a connection of its own",
				"write the value, or a subquery, in its place")
		}
	}
	return nil
}

func (s *statement) checkChangesOwnRows() error {
	isGuarded := identifier(slices.Concat(s.table.GeneColumns(), s.table.Lookups)...)
	assigns := s.is(0, "UPDATE")
	for i, word := range s.words {
		assigns = assigns && (word.Sym != "WHERE" || word.Depth > 0)
		switch {
		case word.Sym == "SELECT" || word.Sym == "LIMIT" || (word.Sym == "TABLE" && i > 1) || (word.Sym == "FROM" && i > 1 && word.Depth == 0):
			return s.refuse("it has a subquery, a join or a LIMIT, which each shard would take for its own rows", "run it through the application")
		case assigns && isGuarded(word) && s.is(i+1, "=") && s.isAny(i-1, "SET", ",", ".") && word.Depth == 0,
			assigns && word.Sym == "(" && word.Depth == 0 && s.isAny(i-1, "SET", ","):
			return s.refuse("it may set a column by which rows are found", "run it through the application")
		}
	}
	return nil
}

// mayLeaveNoTrace reports whether the statement can run without changing its table's definition, and yet must
// not run twice. Examples are an UPDATE, and an ALTER that swaps two columns' names.
func (s *statement) mayLeaveNoTrace() bool {
	return s.traceless || (s.is(0, "ALTER") && len(s.clauses()) > 1 && slices.ContainsFunc(s.words, keyword("RENAME", "CHANGE", "DROP")))
}

// checkKeepsRows refuses to drop or empty a table if another statement of the script, which copies or recreates
// that table, is skipped. Naming the statement in Skip or Redo overrides that.
func (r *run) checkKeepsRows(script *script, s *statement) error {
	table := s.tableName()
	if at := s.findChangedTable(); at >= 0 && at < len(s.words) {
		table = s.words[at].Name
	}
	if (!s.is(0, "DROP", "TABLE") && !s.startsWith("DELETE", "TRUNCATE")) || table == "" || r.inSkip(s.name()) || r.inRedo(s.name()) {
		return nil
	}
	for _, other := range script.statements {
		copies := other.startsWith("INSERT", "REPLACE", "RENAME") || other.is(0, "CREATE", "TABLE") ||
			(other.is(0, "ALTER") && other.is(other.tableAt+1, "RENAME"))
		if copies && r.skipsAny(other) && slices.ContainsFunc(other.words, identifier(table)) {
			return s.refuse(fmt.Sprintf("it removes the rows of %s, and line %d, which uses that table, is skipped", table, other.line),
				fmt.Sprintf("skip this statement too, or add --redo %s if those rows are safe", s.name()))
		}
	}
	return nil
}
