package migration

import (
	"crypto/sha256"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/shardgene/shardgene/shard/config"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

const (
	longestName   = 191
	largestScript = 4 << 20
)

// undoing matches the marks with which goose, sql-migrate and dbmate begin the statements that undo a migration.
var undoing = regexp.MustCompile(`(?im)^\s*--\s*(\+goose|\+migrate|migrate:)\s*down\b`)

// undoingName matches the names that golang-migrate, Flyway and the like give a whole file of those.
var undoingName = regexp.MustCompile(`(?i)(^|[._-])(down|undo|rollback)\.sql$|^U\d[\d._]*__`)

// statement is one of a script's that changes a table.
type statement struct {
	script string
	// number counts a script's statements from 1, without its settings.
	number, line int
	// text is the whole script's, into which words point.
	text  string
	words []sqlplan.Word
	// settings are the SET statements before it.
	settings []string
	// tableAt is the word that names its table. table is nil if that is at home.
	tableAt int
	table   *config.Table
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

// is tells that the words from i on are the keywords.
func (s *statement) is(i int, keywords ...string) bool {
	return i >= 0 && i+len(keywords) <= len(s.words) &&
		slices.EqualFunc(s.words[i:i+len(keywords)], keywords, func(w sqlplan.Word, keyword string) bool { return w.Sym == keyword })
}

func (s *statement) source(from, to int) string { return s.text[s.words[from].Start:s.words[to].End] }

// checksum ignores comments and layout.
func (s *statement) checksum() string {
	sum := sha256.New()
	for i := range s.words {
		fmt.Fprintf(sum, "%q", s.source(i, i))
	}
	return fmt.Sprintf("%x", sum.Sum(nil))
}

func (r *run) read(scripts []Script) (all []*statement, err error) {
	for i, script := range scripts {
		switch {
		case script.Name == "" || len(script.Name) > longestName || !utf8.ValidString(script.Name):
			return nil, refuse(fmt.Sprintf("%.40q", script.Name), 0, fmt.Sprintf("a script's name must be 1 to %d bytes of UTF-8", longestName), "rename it")
		case slices.IndexFunc(scripts, func(other Script) bool { return other.Name == script.Name }) < i:
			return nil, refuse(script.Name, 0, "two scripts have that name, by which the journal tells them apart", "rename the one that has not run yet")
		case undoingName.MatchString(script.Name):
			return nil, refuse(script.Name, 0, "by its name it undoes another script", "leave it out, or rename it if it is to run")
		case len(script.SQL) > largestScript:
			return nil, refuse(script.Name, 0, fmt.Sprintf("it is larger than %d MiB", largestScript>>20), "leave out any rows, or divide it")
		}
		statements, err := r.readScript(script.Name, strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(strings.TrimPrefix(script.SQL, "\ufeff")))
		if err != nil {
			return nil, err
		}
		all = append(all, statements...)
	}
	return all, nil
}

func (r *run) readScript(name, text string) (all []*statement, err error) {
	line, counted := 1, 0
	lineAt := func(offset int) int {
		line, counted = line+strings.Count(text[counted:offset], "\n"), offset
		return line
	}
	if at := strings.IndexFunc(text, func(c rune) bool { return c == utf8.RuneError || c == 0 }); at >= 0 {
		return nil, refuse(name, lineAt(at), "it is not UTF-8", "save it as that")
	}
	if at := undoing.FindStringIndex(text); at != nil {
		return nil, refuse(name, lineAt(at[1]), "what follows would undo the script", "remove that part")
	}
	split, at, err := sqlplan.Split(r.dialect.Syntax, text)
	if err != nil {
		return nil, refuse(name, lineAt(at), "it has "+err.Error(), "write plain statements, each ended by a semicolon")
	}
	var settings []string
	for _, words := range split {
		s := &statement{script: name, number: len(all) + 1, line: lineAt(words[0].Start), text: text, words: words, settings: settings}
		if s.isSetting() {
			settings = append(slices.Clip(settings), s.source(0, len(words)-1))
			continue
		}
		if err := r.check(s); err != nil {
			return nil, err
		}
		all = append(all, s)
	}
	if all == nil {
		return nil, refuse(name, 0, "it changes no table", "give it an ALTER TABLE or the like, or leave it out")
	}
	return all, nil
}

// isSetting knows the statements that change only their connection, and so can run again before each step.
func (s *statement) isSetting() bool {
	lasts := func(i int) bool {
		text := sqlplan.Fold(s.source(i, i))
		return strings.Contains(text, "global") || strings.Contains(text, "persist") || text == "password" || text == "select"
	}
	for i := range s.words {
		if lasts(i) {
			return false
		}
	}
	return s.is(0, "SET")
}
