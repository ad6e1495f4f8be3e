package sqlplan

import (
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/shardgene/shardgene/shard/internal/dialect"
)

// Word is a token of a script, for callers that parse other statements, such as DDL, themselves.
type Word struct {
	Span
	// Name is the unquoted text, if the token can be a name. Sym is an operator, or a possible keyword in upper case.
	Name, Sym string
	// Variable is the lower-case name of a variable, with its "@" or "@@". Only WordsOf sets it.
	Variable string
	// Depth counts the parentheses around it.
	Depth int
}

// Split divides a script at its semicolons, and drops the comments. On an error, at is the error's offset.
func Split(syntax dialect.Syntax, script string) (statements [][]Word, at int, err error) {
	l := &lexer{syntax: syntax, sql: script, escapes: syntax.Backslashes}
	var words []Word
	for l.at < len(script) {
		seen, depth := len(l.tokens), len(l.open)
		if err := l.stepInScript(); err != nil {
			return nil, l.at, err
		}
		switch t := l.tokens.at(seen); {
		case l.args > 0:
			return nil, l.at, errors.New("a placeholder")
		case len(l.tokens) == seen:
		case t.sym == ";" && depth == 0 && words != nil:
			statements, words = append(statements, words), nil
		case t.sym != ";" || depth > 0:
			word := Word{Span: t.Span, Sym: t.sym, Depth: min(depth, len(l.open))}
			if t.isName() {
				word.Name = t.text
			}
			words = append(words, word)
		}
	}
	if len(l.open) > 0 {
		return nil, l.tokens[l.open[0]].Start, errors.New("an unclosed parenthesis")
	}
	if words != nil {
		statements = append(statements, words)
	}
	return statements, 0, nil
}

// stepInScript is like step, but also skips the colon of a routine's label.
func (l *lexer) stepInScript() error {
	if l.syntax.Variables && l.peek(0) == ':' && l.peek(1) != '=' {
		l.at++
		return nil
	}
	return l.step()
}

// executable matches the start of a comment that MySQL or MariaDB runs, with its version.
var executable = regexp.MustCompile(`^/\*M?!(\d*)`)

// Unwrap replaces the markers of each executable comment, such as mysqldump's /*!50003 ... */, with spaces,
// so that Split reads the contents. A comment that no MySQL would run is blanked entirely.
func Unwrap(syntax dialect.Syntax, script string) string {
	l, out := &lexer{syntax: syntax, sql: script, escapes: syntax.Backslashes}, []byte(script)
	blank := func(length int) {
		for range length {
			if out[l.at] != '\n' {
				out[l.at] = ' '
			}
			l.at++
		}
	}
	for within := false; l.at < len(script); {
		rest := script[l.at:]
		switch mark := executable.FindStringSubmatch(rest[:min(len(rest), 12)]); {
		case mark != nil && (mark[0][2] == 'M' || len(mark[1]) > 5) && strings.Contains(rest, "*/"):
			blank(strings.Index(rest, "*/") + 2)
		case mark != nil:
			within = true
			blank(len(mark[0]))
		case within && strings.HasPrefix(rest, "*/"):
			within = false
			blank(2)
		case l.stepInScript() != nil:
			return string(out) // Split reports it
		}
	}
	return string(out)
}

// WithHint adds an optimizer hint to the query's outermost SELECT.
func WithHint(syntax dialect.Syntax, query, hint string) string {
	statements, _, _ := Split(syntax, strings.ReplaceAll(query, "?", "0"))
	words := slices.DeleteFunc(slices.Concat(statements...), func(w Word) bool { return w.Sym != "SELECT" })
	if len(words) == 0 {
		return query
	}
	at := words[max(slices.IndexFunc(words, func(w Word) bool { return w.Depth == 0 }), 0)].End
	rest, hasHints := strings.CutPrefix(strings.TrimLeft(query[at:], " \t\r\n"), "/*+")
	if !hasHints { // the server reads only the first hint comment
		rest = "*/ " + rest
	}
	return query[:at] + " /*+ " + hint + " " + rest
}
