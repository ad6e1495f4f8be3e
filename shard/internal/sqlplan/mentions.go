package sqlplan

import (
	"regexp"
	"slices"
	"strings"

	"github.com/shardgene/shardgene/shard/internal/dialect"
)

// Mentions is what a piece of SQL, such as the body of a view or a routine, may refer to. It may list too much.
type Mentions struct {
	// First is the first word, in upper case.
	First string
	// Names holds each lower-case name that may be a table, a view or a routine. Each is listed twice: alone,
	// and as "database.name", where the database may be empty.
	Names []string
	// Verbs lists which of INSERT, UPDATE and DELETE the SQL may do, and PREPARE if it runs SQL from a string.
	Verbs []string
}

// Does reports whether Verbs has any of the given verbs.
func (m Mentions) Does(verbs ...string) bool {
	return slices.ContainsFunc(verbs, func(verb string) bool { return slices.Contains(m.Verbs, verb) })
}

const (
	commentText = `--(?:[ \t\r][^\n]*)?(?:\n|$)|/\*!\d*|/\*(?s:.*?)\*/|`
	namesText   = "`(?:[^`]|``)*`" + `|"(?:[^"]|"")*"|\d+\.\B|[\w$\x{80}-\x{10FFFF}]+|[(),.;*]`
)

// The lexer rejects much that a routine may contain, such as labels and several
// statements. These patterns accept anything.
var (
	// Whether a backslash escapes a quote depends on sql_mode, so MySQL's text is read both ways.
	mysqlReadings = []*regexp.Regexp{
		regexp.MustCompile(commentText + `#[^\n]*|'(?:[^'\\]|\\(?s:.))*'|"(?:[^"\\]|\\(?s:.))*"|` + namesText),
		regexp.MustCompile(commentText + `#[^\n]*|'[^']*'|` + namesText),
	}
	sqliteReadings = []*regexp.Regexp{regexp.MustCompile(`--[^\n]*|` + commentText + `'[^']*'|\[[^\]]*\]|` + namesText)}
)

// Mentioned scans SQL of any kind for names and verbs. backslashes is dialect.Syntax.Backslashes.
func Mentioned(sql string, backslashes bool) (m Mentions) {
	readings := sqliteReadings
	if backslashes {
		readings = mysqlReadings
	}
	if !strings.Contains(sql, `\`) {
		readings = readings[:1]
	}
	for _, reading := range readings {
		m.add(slices.DeleteFunc(reading.FindAllString(sql, -1), func(word string) bool { return strings.ContainsAny(word[:1], "-/#") }),
			!backslashes)
	}
	slices.Sort(m.Names)
	slices.Sort(m.Verbs)
	m.Names, m.Verbs = slices.Compact(m.Names), slices.Compact(m.Verbs)
	return m
}

// add records what the words mention. inTable is true for SQLite, where a table may follow IN. In MySQL a
// routine's parameter does.
func (m *Mentions) add(words []string, inTable bool) {
	at := func(i int) string {
		if i < 0 || i >= len(words) {
			return ""
		}
		return strings.ToUpper(words[i])
	}
	nameAt := func(i int) string { return dialect.Fold(strings.Trim(words[i], "`\"'[]")) }
	m.First = at(0)
	// clauses holds the current clause for each open parenthesis.
	clauses := []clause{ofValues}
	for i := range words {
		top, word, before := len(clauses)-1, at(i), at(i-1)
		if before == "." {
			word, before = "name", at(i-3) // after a dot even a keyword is a name
		}
		switch word {
		case "(":
			inner := ofValues // as in a list of columns
			if slices.Contains([]string{"FROM", "JOIN", "STRAIGHT_JOIN", "UPDATE", "IGNORE", "LOW_PRIORITY", "USING", ",", "("}, before) {
				inner = clauses[top]
			}
			clauses = append(clauses, inner)
		case ")":
			clauses = clauses[:max(top, 1)]
		case ".", "INTO": // INSERT has begun a list of tables already, and SELECT writes into variables
		case ",", "ON":
			// A join's condition lasts until the next comma or JOIN.
			if clauses[top] != ofValues {
				clauses[top] = map[string]clause{",": ofTables, "ON": ofCondition}[word]
			}
		case "SELECT", "WHERE", "SET", "VALUES", "HAVING", ";":
			clauses[top] = ofValues
		case "BY":
			if at(i-2) != "FOR" { // as in the hint USE INDEX FOR ORDER BY
				clauses[top] = ofValues
			}
		case "FROM", "JOIN", "STRAIGHT_JOIN", "TABLE", "TRUNCATE", "HANDLER", "CALL":
			clauses[top] = ofTables
		case "INSERT", "UPDATE", "DELETE", "REPLACE", "LOAD", "PREPARE":
			if isFunction := at(i+1) == "(" && word != "UPDATE"; isFunction || before == "FOR" {
				continue
			}
			if m.Verbs, clauses[top] = append(m.Verbs, verbsOf(word)...), ofTables; before == "KEY" {
				clauses[top] = ofValues
			}
		default:
			if isTable := (clauses[top] == ofTables && before != "AS") ||
				(inTable && before == "IN"); at(i+1) == "." || (!isTable && at(i+1) != "(") {
				continue
			}
			var database string
			if at(i-1) == "." && i > 1 {
				database = nameAt(i - 2)
			}
			m.Names = append(m.Names, nameAt(i), database+"."+nameAt(i))
		}
	}
}

// clause is the kind of list that the scanner is in.
type clause int

const (
	ofValues clause = iota
	ofTables
	ofCondition
)

func verbsOf(word string) []string {
	if word == "REPLACE" || word == "LOAD" {
		return []string{"INSERT", "DELETE"}
	}
	return []string{word}
}

// Qualified yields the database and the name of each mention.
func (m Mentions) Qualified(yield func(database, name string) bool) {
	for _, name := range m.Names {
		if dot := strings.LastIndexByte(name, '.'); dot >= 0 && !yield(name[:dot], name[dot+1:]) {
			return
		}
	}
}
