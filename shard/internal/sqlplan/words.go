package sqlplan

import (
	"fmt"
	"slices"
	"strings"

	"github.com/shardgene/shardgene/shard/internal/dialect"
)

// Words is the tokens of one statement, for callers that answer or rewrite it before it is routed.
type Words []Word

// WordsOf reads a statement as the planner does. A long list of placeholders is one word.
func WordsOf(syntax dialect.Syntax, sql string) (Words, error) {
	l, err := lex(syntax, sql)
	if err != nil {
		return nil, err
	}
	words, depth := make(Words, len(l.tokens)), 0
	for i, t := range l.tokens {
		if t.sym == ")" {
			depth--
		}
		words[i] = Word{Span: t.Span, Sym: t.sym, Depth: depth}
		switch {
		case t.sym == "(":
			depth++
		case t.isName() || sql[t.Start] == '"':
			words[i].Name = t.text
		case t.kind == variable:
			words[i].Variable = dialect.Fold(sql[t.Start:t.End])
			if next := l.tokens.at(i + 1); t.End-t.Start == 1 && next.Start == t.End {
				words[i].Variable, words[i].End = "@"+dialect.Fold(next.text), next.End
			}
		}
	}
	// A quoted name has become part of its variable.
	return slices.CompactFunc(words, func(a, b Word) bool { return a.End == b.End }), nil
}

// At returns an empty word if i is out of range.
func (ws Words) At(i int) Word {
	if i < 0 || i >= len(ws) {
		return Word{}
	}
	return ws[i]
}

// Is reports whether word i is one of the keywords or operators.
func (ws Words) Is(i int, syms ...string) bool { return slices.Contains(syms, ws.At(i).Sym) }

// Find returns the first word outside parentheses that is one of syms, or else len(ws).
func (ws Words) Find(syms ...string) int {
	for i, w := range ws {
		if w.Depth == 0 && slices.Contains(syms, w.Sym) {
			return i
		}
	}
	return len(ws)
}

// Has reports whether Find finds one.
func (ws Words) Has(syms ...string) bool { return ws.Find(syms...) < len(ws) }

// Drop removes any of syms from the start.
func (ws Words) Drop(syms ...string) Words {
	for len(ws) > 0 && ws.Is(0, syms...) {
		ws = ws[1:]
	}
	return ws
}

// List divides the words at their outermost commas.
func (ws Words) List() (items []Words) {
	for end := ws.Find(","); end < len(ws); end = ws.Find(",") {
		items, ws = append(items, ws[:end]), ws[end+1:]
	}
	return append(items, ws)
}

// Span covers all the words.
func (ws Words) Span() Span { return Span{ws.At(0).Start, ws.At(len(ws) - 1).End} }

// BeginsLock reports whether word i begins a locking clause, such as FOR UPDATE.
func (ws Words) BeginsLock(i int) bool {
	return (ws.Is(i, "FOR") && ws.Is(i+1, "UPDATE", "SHARE")) || (ws.Is(i, "LOCK") && ws.Is(i+1, "IN"))
}

// Tables returns the index of each word at which a read may begin the name of a table. It may list too many, but misses none.
func (ws Words) Tables() (starts []int) {
	type level struct{ selects, lists bool }
	levels, expected := []level{{}}, false
	for i, w := range ws {
		in, isTable := &levels[len(levels)-1], expected
		switch expected = false; {
		case w.Sym == "(":
			levels, expected = append(levels, level{lists: isTable}), isTable
		case w.Sym == ")":
			levels = levels[:len(levels)-1]
		case w.Sym == "SELECT":
			in.selects, in.lists = true, false
		case w.Sym == "TABLE", w.Sym == "JOIN", w.Sym == "FROM" && in.selects:
			in.lists, expected = true, true
		case w.Sym == ",", w.Sym == "STRAIGHT_JOIN":
			expected = in.lists
		case w.Sym == "WHERE", w.Sym == "HAVING", w.Sym == "LIMIT", w.Sym == "BY" && ws.Is(i-1, "GROUP", "ORDER") && !ws.Is(i-2, "FOR"):
			in.lists = false
		case isTable:
			starts = append(starts, i)
		}
	}
	return starts
}

// HasAlias reports whether one follows the name of a table.
func (ws Words) HasAlias(table int) bool {
	return ws.At(table+1).Name != "" && !ws.Is(table+1, "WHERE", "GROUP", "HAVING", "ORDER", "LIMIT", "WINDOW", "UNION", "EXCEPT",
		"INTERSECT", "JOIN", "INNER", "CROSS", "LEFT", "RIGHT", "NATURAL", "STRAIGHT_JOIN", "ON", "USING", "FOR", "LOCK", "INTO")
}

// Edit is new SQL for a span. Its arguments replace those of the span.
type Edit = replacement

// Rewrite applies edits that do not overlap. The result's columns keep their names. There must be an argument for each placeholder.
func (c *Cache) Rewrite(s Statement, edits []Edit) Statement {
	if len(edits) == 0 {
		return s
	}
	p := c.analyzer.parse(s.SQL)
	if p.plan.unnamed == nil {
		p.noteUnnamed()
	}
	return p.plan.restate(edits, append([]any{}, s.Args...))
}

// Part returns a span of the plan's text, with its arguments.
func (p *Plan) Part(span Span, args []any) Statement {
	return Statement{p.Text(span), slices.Clone(args[p.argsBefore(span.Start):p.argsBefore(span.End)])}
}

// Quoting is the part of sql_mode that decides where a string ends.
type Quoting struct {
	NoEscapes, ANSI bool
	// version is the server's, as a comment such as /*!80019 … */ has it.
	version string
}

// QuotingOf reads an sql_mode and a server's version.
func QuotingOf(mode, version string) Quoting {
	var major, minor, patch int
	_, _ = fmt.Sscanf(version, "%d.%d.%d", &major, &minor, &patch) // SQLite has none
	return Quoting{strings.Contains(mode, "NO_BACKSLASH_ESCAPES"), strings.Contains(mode, "ANSI_QUOTES"),
		fmt.Sprintf("%d%02d%02d", min(major, 9), minor, patch)}
}

// Piece returns the length of the string, quoted name, comment or other byte that text begins with. closed is false if the text
// ends within it.
func (q Quoting) Piece(syntax dialect.Syntax, text string) (length int, comment, closed bool) {
	through := func(end string, from int) (int, bool, bool) {
		if at := strings.Index(text[from:], end); at >= 0 {
			return from + at + len(end), true, true
		}
		return len(text), true, end == "\n"
	}
	switch quote := text[0]; {
	case strings.HasPrefix(text, "/*"):
		return through("*/", 2)
	case quote == '#' && syntax.HashComments, strings.HasPrefix(text, "--") && (!syntax.SpaceAfterDashes || len(text) == 2 || text[2] <= ' '):
		return through("\n", 1)
	case quote == '\'' || quote == '"' || quote == '`':
		escapes := syntax.Backslashes && !q.NoEscapes && (quote == '\'' || (quote == '"' && !q.ANSI))
		for n := 1; n < len(text); n++ {
			switch {
			case text[n] == '\\' && escapes, text[n] == quote && n+1 < len(text) && text[n+1] == quote:
				n++
			case text[n] == quote:
				return n + 1, false, true
			}
		}
		return len(text), false, false
	}
	return 1, false, true
}

// isLater reports whether a piece is a comment that only a later MySQL runs.
func (q Quoting) isLater(piece string) bool {
	return strings.HasPrefix(piece, "/*!") && len(piece) > 8 && strings.Trim(piece[3:8], "0123456789") == "" && piece[3:8] > q.version
}

// Plainly rewrites MySQL's text so that it means the same under any sql_mode, as far as it can. It also unwraps the comments
// that MySQL runs.
func (q Quoting) Plainly(syntax dialect.Syntax, sql string) string {
	var out strings.Builder
	single, double := strings.NewReplacer(`\\`, `\\`, `\'`, `''`), strings.NewReplacer(`\\`, `\\`, `\"`, `"`, `""`, `"`, `\'`, `''`, `'`, `''`)
	if q.NoEscapes {
		single, double = strings.NewReplacer(), strings.NewReplacer(`""`, `"`, `'`, `''`)
	}
	for sql != "" {
		length, _, closed := q.Piece(syntax, sql)
		switch piece := sql[:length]; {
		case closed && q.isLater(piece):
			out.WriteByte(' ')
		case closed && piece[0] == '\'':
			out.WriteString("'" + single.Replace(piece[1:length-1]) + "'")
		case closed && piece[0] == '"' && q.ANSI:
			out.WriteString(dialect.Quote(strings.ReplaceAll(piece[1:length-1], `""`, `"`)))
		case closed && piece[0] == '"':
			out.WriteString(" '" + double.Replace(piece[1:length-1]) + "' ") // the spaces keep it from joining a neighbour, as in x'41'
		default:
			out.WriteString(piece)
		}
		sql = sql[length:]
	}
	syntax.Backslashes = !q.NoEscapes
	return Unwrap(syntax, out.String())
}
