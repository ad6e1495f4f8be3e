package sqlplan

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/shardgene/shardgene/shard/internal/dialect"
)

type tokenKind uint8

const (
	symbol     tokenKind = iota // punctuation or an operator
	word                        // a keyword or a bare name
	quotedName                  // a name for certain
	stringLiteral
	integerLiteral
	placeholder
	variable
	opaque // any other value
)

type token struct {
	kind tokenKind
	Span
	// text is the token without its quotes.
	text string
	// sym is an operator, or a possible keyword in upper case. It is empty otherwise.
	sym string
	// link is the index of the matching parenthesis, or of a placeholder's argument.
	link int
	// repeats counts the further placeholders of a folded list, or on a "(" the further folded rows. The Span
	// of that placeholder, or of the matching ")", extends to the end of the run.
	repeats int
}

func (t token) isName() bool { return t.kind == word || t.kind == quotedName }

func isDigit(c byte) bool { return c-'0' < 10 }

func isNameByte(c byte) bool {
	return (c|0x20)-'a' < 26 || isDigit(c) || c == '_' || c == '$' || c >= 0x80
}

var (
	otherNumber = regexp.MustCompile(`^((\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|0x[0-9a-fA-F]+|0b[01]+)$`)
	exponent    = regexp.MustCompile(`^\d+[eE][-+]?\d`)
)

type lexer struct {
	syntax dialect.Syntax
	sql    string
	at     int
	tokens tokens
	open   []int
	params []param
	// args counts the placeholders so far, and lastRowEnd is the token after the latest row of an INSERT.
	args, lastRowEnd int
	// escapes lets a backslash escape the next character of a string. backslashedQuote is true if a backslash
	// came before a quote.
	escapes, backslashedQuote bool
	// escapedQuotes holds the offset of each backslash that has escaped a quote.
	escapedQuotes []int
}

// These are syntax errors on the server too.
var (
	errUnclosedQuote = errors.New("an unclosed quote")
	errStrayEscape   = errors.New("a backslash outside a string")
)

// lex tokenizes a statement. Whether \' ends a string depends on the connection's sql_mode, which is not
// known here. So a statement with \' is accepted only if one of the two readings is a syntax error.
func lex(syntax dialect.Syntax, sql string) (*lexer, error) {
	escaped := &lexer{syntax: syntax, sql: sql, escapes: syntax.Backslashes}
	err := escaped.run()
	if !escaped.backslashedQuote {
		return escaped, err
	}
	literal := &lexer{syntax: syntax, sql: sql}
	switch literalErr := literal.run(); {
	case literal.runsNothing(literalErr):
		return escaped, err
	case escaped.runsNothing(err):
		return literal, literalErr
	}
	return escaped, errors.New("a backslash before a quote, whose meaning depends on sql_mode")
}

// runsNothing reports whether the server would reject this reading too, without running an earlier statement first.
func (l *lexer) runsNothing(err error) bool {
	return (errors.Is(err, errUnclosedQuote) || errors.Is(err, errStrayEscape)) && !l.tokens.anywhere(";")
}

func (l *lexer) peek(offset int) byte {
	if l.at+offset >= len(l.sql) {
		return 0
	}
	return l.sql[l.at+offset]
}

func (l *lexer) last() token { return l.tokens.at(len(l.tokens) - 1) }

func (l *lexer) run() error {
	l.tokens = make([]token, 0, min(len(l.sql)/4+1, 128))
	for l.at < len(l.sql) {
		if err := l.step(); err != nil {
			return err
		}
	}
	if len(l.open) > 0 {
		return errors.New("an unclosed parenthesis")
	}
	if l.last().sym == ";" {
		l.tokens = l.tokens[:len(l.tokens)-1]
	}
	for i, t := range l.tokens {
		if t.sym == ";" {
			return errors.New("several statements in one call")
		}
		l.demoteKeywords(i)
	}
	return nil
}

// demoteKeywords hides a keyword that does not start a clause at this position, such as FROM in IS DISTINCT FROM.
func (l *lexer) demoteKeywords(i int) {
	switch ts := l.tokens; {
	case ts[i].sym == "FROM" && ts.is(i-1, "DISTINCT"), ts[i].sym == "WINDOW" && !ts.is(i+2, "AS"):
		ts[i].sym = ""
	case ts[i].sym == "FOR" && ts.is(i-1, "INDEX", "KEY") && ts.is(i+1, "JOIN", "ORDER", "GROUP"):
		ts[i].sym, ts[i+1].sym = "", ""
	}
}

func (l *lexer) step() error {
	c, syntax := l.peek(0), &l.syntax
	switch {
	case c == ' ' || (c >= '\t' && c <= '\r'):
		l.at++
	case c == '#' && syntax.HashComments, c == '-' && l.peek(1) == '-' && (!syntax.SpaceAfterDashes || l.peek(2) <= ' ' || l.peek(2) == 0x7f):
		for l.peek(0) != '\n' && l.peek(0) != 0 {
			l.at++
		}
	case c == '/' && l.peek(1) == '*':
		return l.blockComment()
	case c == '\'', c == '"', c == '`', c == '[' && syntax.BracketNames:
		return l.quoted(c)
	case c == '?':
		if isNameByte(l.peek(1)) {
			return errors.New("a numbered placeholder")
		}
		l.placeholder()
	case !syntax.Variables && (c == '@' || c == '$' || c == ':'):
		return errors.New("a named placeholder")
	case c == '@':
		l.emit(token{kind: variable}, l.nameLength(1, "@."))
	case isDigit(c) && (l.tokens.is(len(l.tokens)-1, "SAVEPOINT", "TO") || l.atDigitName()):
		l.word()
	case c == '.' && syntax.DigitNames && l.touchesBareName():
		return l.symbol()
	case isDigit(c) || (c == '.' && isDigit(l.peek(1))):
		return l.number()
	case syntax.SkipsBOM && strings.HasPrefix(l.sql[l.at:], "\ufeff"):
		l.at += len("\ufeff")
	case isNameByte(c):
		l.word()
	default:
		return l.symbol()
	}
	return nil
}

func (l *lexer) emit(t token, length int) {
	t.Span = Span{l.at, l.at + length}
	l.tokens = append(l.tokens, t)
	l.at += length
}

func (l *lexer) nameLength(n int, also string) int {
	for isNameByte(l.peek(n)) || (l.peek(n) != 0 && strings.IndexByte(also, l.peek(n)) >= 0) {
		n++
	}
	return n
}

func (l *lexer) word() {
	n := l.nameLength(0, "")
	t := token{kind: quotedName, text: l.sql[l.at : l.at+n]}
	// After a dot even a reserved word is a name.
	if l.last().sym != "." {
		t.kind, t.sym = word, dialect.Upper(t.text)
	}
	l.emit(t, n)
}

// atDigitName reports whether a name such as 7d_total starts here. After a dot even 1e3 is a name.
func (l *lexer) atDigitName() bool {
	if !l.syntax.DigitNames {
		return false
	}
	if last := l.last(); last.sym == "." && last.End == l.at {
		return true
	}
	name := l.sql[l.at : l.at+l.nameLength(0, "")]
	if strings.Trim(name, "0123456789") == "" {
		return false
	}
	return !otherNumber.MatchString(name) && !exponent.MatchString(l.sql[l.at:])
}

func (l *lexer) touchesBareName() bool {
	last := l.last()
	return last.isName() && last.End == l.at && isNameByte(l.sql[l.at-1])
}

func (l *lexer) number() error {
	n := l.nameLength(1, ".")
	if l.peek(n-1)|0x20 == 'e' && (l.peek(n) == '-' || l.peek(n) == '+') && l.peek(1) != 'x' {
		n = l.nameLength(n+1, ".")
	}
	text := l.sql[l.at : l.at+n]
	switch {
	case strings.Trim(text, "0123456789") == "":
		l.emit(token{kind: integerLiteral, text: text}, n)
	case otherNumber.MatchString(text):
		l.emit(token{kind: opaque}, n)
	default:
		// The server may read 1.0OR as two tokens.
		return errors.New("a number that runs into a name")
	}
	return nil
}

func (l *lexer) blockComment() error {
	body, _, closed := strings.Cut(l.sql[l.at+2:], "*/")
	switch {
	case !closed:
		return errors.New("an unclosed comment")
	case strings.HasPrefix(body, "!") || strings.HasPrefix(body, "M!"):
		return errors.New("an executable comment")
	case strings.HasPrefix(body, "+") && (strings.Count(body, "'")|strings.Count(body, `"`)|strings.Count(body, "`"))&1 == 1:
		return errors.New("an unclosed quote in an optimizer hint")
	}
	l.at += len(body) + 4
	return nil
}

func (l *lexer) quoted(quote byte) error {
	t := token{kind: quotedName}
	if quote == '[' {
		quote = ']'
	} else if quote == '\'' || (quote == '"' && l.syntax.DoubleQuotedStrings) {
		t.kind = stringLiteral
	}
	isString := t.kind == stringLiteral
	for n := 1; l.at+n < len(l.sql); n++ {
		switch c := l.peek(n); {
		case c == '\\' && isString && l.syntax.Backslashes:
			t.kind, l.backslashedQuote = opaque, l.backslashedQuote || l.peek(n+1) == quote
			if l.escapes {
				if quote == '"' && l.peek(n+1) == quote {
					return errors.New(`a backslash before ", whose meaning depends on ANSI_QUOTES`)
				}
				if l.peek(n+1) == quote {
					l.escapedQuotes = append(l.escapedQuotes, l.at+n)
				}
				n++
			}
		case c == quote && quote != ']' && l.peek(n+1) == quote:
			n++
		case c == quote:
			t.text = strings.ReplaceAll(l.sql[l.at+1:l.at+n], string([]byte{quote, quote}), string(quote))
			if quote == '"' && l.syntax.DoubleQuotedStrings {
				t.kind = opaque // a name under ANSI_QUOTES, a string otherwise
			}
			l.emit(t, n+1)
			return nil
		}
	}
	return errUnclosedQuote
}

func (l *lexer) symbol() error {
	rest := l.sql[l.at:]
	for _, op := range [...]string{"<=>", "->>", "<=", ">=", "<>", "!=", "==", "||", "&&", ":=", "<<", ">>", "->"} {
		if strings.HasPrefix(rest, op) {
			t := token{sym: op}
			if op == "&&" && l.syntax.PipesMeanOr {
				t.sym = "AND"
			}
			l.emit(t, len(op))
			return nil
		}
	}
	switch c := rest[0]; {
	case c == '(':
		if len(l.open) == MaxDepth {
			return fmt.Errorf("more than %d nested parentheses", MaxDepth)
		}
		l.open = append(l.open, len(l.tokens))
	case c == ')':
		if len(l.open) == 0 {
			return errors.New("an unopened parenthesis")
		}
		opener := l.open[len(l.open)-1]
		l.tokens[opener].link, l.open = len(l.tokens), l.open[:len(l.open)-1]
		l.emit(token{sym: ")", link: opener}, 1)
		if len(l.open) == 0 {
			l.foldRows(opener)
		}
		return nil
	case c == '\\' && l.peek(1) != 'N': // \N is NULL in MySQL 5.7
		return errStrayEscape
	case strings.IndexByte(",.;=<>+-*/%&|^~!", c) < 0:
		return fmt.Errorf("the character %q", c)
	}
	l.emit(token{sym: rest[:1]}, 1)
	return nil
}
