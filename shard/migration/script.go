package migration

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
	"github.com/shardgene/shardgene/shard/internal/table"
)

const (
	longestName   = 191
	largestScript = 4 << 20
)

// script is a parsed Script.
type script struct {
	Script
	statements []*statement
	// problem, if set, is why the script cannot run. appliedBy names another tool that has applied it.
	problem   error
	appliedBy string
	// hasUndoPart is true if a down part was removed from its text.
	hasUndoPart bool
}

// statement is a statement of a script, other than a SET or a BEGIN and the like.
type statement struct {
	script string
	// number counts a script's statements from 1, without its settings.
	number, line int
	// text is the whole script. The offsets in words refer to it.
	text  string
	words []sqlplan.Word
	// settings are the SET statements before it.
	settings []string
	// tableAt is the index in words of the table's name, or -1 if there is no single table. table is nil if the
	// statement runs at home.
	tableAt int
	table   *table.Declared
	// traceless is true if no table's definition shows whether the statement has run.
	traceless bool
	// problem, if set, is why the statement cannot run.
	problem error
}

func refuse(script string, line int, cause, remedy string) error {
	if line > 0 {
		script = fmt.Sprintf("%s:%d", script, line)
	}
	return fmt.Errorf("%w: %s: %s; %s", ErrRefused, script, cause, remedy)
}

func (s *statement) refuse(cause, remedy string) error {
	return refuse(s.script, s.line, cause, remedy)
}

// is reports whether the words from i on are the keywords, in that order.
func (s *statement) is(i int, keywords ...string) bool {
	return i >= 0 && i+len(keywords) <= len(s.words) &&
		slices.EqualFunc(s.words[i:i+len(keywords)], keywords, func(w sqlplan.Word, keyword string) bool { return w.Sym == keyword })
}

func (s *statement) source(from, to int) string { return s.text[s.words[from].Start:s.words[to].End] }

func (s *statement) sql() string { return s.source(0, len(s.words)-1) }

// isAny reports whether word i is one of the keywords.
func (s *statement) isAny(i int, keywords ...string) bool {
	return i >= 0 && i < len(s.words) && slices.Contains(keywords, s.words[i].Sym)
}

func (s *statement) startsWith(keywords ...string) bool { return s.isAny(0, keywords...) }

// find returns the index of the first word that is the keyword or symbol, or -1.
func (s *statement) find(sym string) int { return slices.IndexFunc(s.words, keyword(sym)) }

// keyword returns a test for a word that is one of the keywords or symbols.
func keyword(keywords ...string) func(sqlplan.Word) bool {
	return func(w sqlplan.Word) bool { return slices.Contains(keywords, w.Sym) }
}

// identifier returns a test for a word that is one of the names, in any case.
func identifier(names ...string) func(sqlplan.Word) bool {
	return func(w sqlplan.Word) bool {
		return slices.ContainsFunc(names, func(name string) bool { return strings.EqualFold(name, w.Name) })
	}
}

// tableName returns the statement's table, or "" if it has no single one.
func (s *statement) tableName() string {
	if s.tableAt < 0 {
		return ""
	}
	return s.words[s.tableAt].Name
}

// checksum hashes the statement's words, so comments and white space do not affect it.
func (s *statement) checksum() string {
	sum := sha256.New()
	for i := range s.words {
		fmt.Fprintf(sum, "%q", s.source(i, i))
	}
	for _, setting := range s.settings {
		if isRepeatable(s.script) && strings.Contains(setting, "@") { // a variable's new value is a change too
			fmt.Fprintf(sum, "%q", setting)
		}
	}
	return fmt.Sprintf("%x", sum.Sum(nil))
}

// readAll returns the scripts in the order in which they run.
func (r *run) readAll(given []Script) (scripts []*script, err error) {
	for i, s := range given {
		switch {
		case s.Name == "" || len(s.Name) > longestName || !utf8.ValidString(s.Name) || strings.HasPrefix(s.Name, "/"):
			return nil, refuse(fmt.Sprintf("%.40q", s.Name), 0,
				fmt.Sprintf("a script's name must be 1 to %d bytes of UTF-8, and not begin with /", longestName), "rename it")
		case slices.IndexFunc(given, func(other Script) bool { return other.Name == s.Name }) < i:
			return nil, refuse(s.Name, 0, "two scripts have that name, by which the journal tells them apart", "rename the one that has not run yet")
		}
	}
	given, err = inOrder(given)
	for _, s := range given {
		scripts = append(scripts, r.read(s))
	}
	return scripts, err
}

// read parses a script. A refusal is stored as the script's or a statement's problem, since it matters only if
// they have yet to run.
func (r *run) read(given Script) *script {
	s := &script{Script: given}
	switch {
	case len(s.SQL) > largestScript:
		s.problem = refuse(s.Name, 0, fmt.Sprintf("it is larger than %d MiB", largestScript>>20), "leave out any rows, or divide it")
	case strings.HasSuffix(s.Name, ".go"):
		s.problem = refuse(s.Name, 0, "it is Go code", "do its work through the application, and add --skip "+s.Name)
	default:
		s.problem = r.readStatements(s)
	}
	return s
}

func (r *run) readStatements(script *script) error {
	text := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(strings.TrimPrefix(script.SQL, "\ufeff"))
	line, counted := 1, 0
	lineAt := func(offset int) int {
		line, counted = line+strings.Count(text[counted:offset], "\n"), offset
		return line
	}
	if at := strings.IndexFunc(text, func(c rune) bool { return c == utf8.RuneError || c == 0 }); at >= 0 {
		return refuse(script.Name, lineAt(at), "it is not UTF-8", "save it as that")
	}
	text, undoes, doubts := withoutUndoParts(text)
	if doubts != nil && slices.ContainsFunc(tools(), func(t otherTool) bool { return t.owns(script.Script) }) {
		doubts = nil // its tool would run it whole
	}
	text, delimited := withSemicolons(text)
	text, script.hasUndoPart = sqlplan.Unwrap(r.dialect.Syntax, text), undoes
	split, at, err := sqlplan.Split(r.dialect.Syntax, text)
	if err != nil {
		return refuse(script.Name, lineAt(at), "it has "+err.Error(), "write plain statements, each ended by a semicolon")
	}
	var settings []string
	for len(split) > 0 {
		n := extent(split, delimited)
		s := &statement{script: script.Name, number: len(script.statements) + 1,
			line: lineAt(split[0][0].Start), text: text, words: slices.Concat(split[:n]...), settings: settings}
		if split = split[n:]; n == 0 {
			script.statements = nil
			return s.refuse("its routine has no END", "end it, or put DELIMITER lines around it")
		}
		switch {
		case s.isNeedless():
		case s.isSetting():
			settings = append(slices.Clip(settings), s.sql())
		default:
			s.problem = cmp.Or(r.check(s), script.checkIsMeant(s, doubts))
			script.statements = append(script.statements, s)
		}
	}
	switch {
	case script.statements != nil:
	case undoes && !hasUpMark(script.SQL):
		return refuse(script.Name, 0, "all of it follows a mark that begins its undoing", "leave it out, or reword that comment if it is to run")
	case versionOf(script.Name) == nil:
		return refuse(script.Name, 0, "it changes no table", "give it an ALTER TABLE or the like, or leave it out")
	}
	return nil
}

// checkIsMeant refuses a statement that has a Flyway placeholder, or that may be in a down part. doubts are the
// lines that may begin such a part.
func (script *script) checkIsMeant(s *statement, doubts []int) error {
	if at := strings.Index(s.sql(), "${"); at >= 0 && flyway.MatchString(script.Name) {
		return s.refuse(fmt.Sprintf("it has a placeholder of Flyway's, at %.20q", s.sql()[at:]), "write the value in its place")
	}
	for _, line := range doubts {
		if script.statements != nil && script.statements[0].line < line && line < s.line {
			return s.refuse(fmt.Sprintf("the comment in line %d may begin a part that undoes the script", line),
				"write -- Down there if it does, and otherwise reword it")
		}
	}
	return nil
}

// isNeedless reports whether the statement is dropped: BEGIN, COMMIT, LOCK and the like, and some SETs of
// mysqldump. Those would keep the tables from the replicas, or set the GTIDs of the server that was dumped.
func (s *statement) isNeedless() bool {
	text := dialect.Fold(s.sql())
	ofDump := s.is(0, "SET") && strings.Contains(s.text, "@OLD_SQL_MODE=@@SQL_MODE") &&
		slices.ContainsFunc([]string{"log_bin", "gtid_purged", "character_set_client"},
			func(name string) bool { return strings.Contains(text, name) })
	return ofDump || s.startsWith("BEGIN", "COMMIT", "LOCK", "UNLOCK") || s.is(0, "START", "TRANSACTION")
}

// isSetting reports whether the statement changes only its own connection, and so can be repeated before each step.
func (s *statement) isSetting() bool {
	for i := range s.words {
		text := dialect.Fold(s.source(i, i))
		if strings.Contains(text, "global") || strings.Contains(text, "persist") || text == "password" || text == "select" {
			return false
		}
	}
	return s.startsWith("SET", "PRAGMA")
}
