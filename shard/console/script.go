package console

import (
	"context"
	"fmt"
	"regexp"
	"strings"
	"unicode"

	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// LongestStatement is the most bytes that a Script takes for one.
const LongestStatement = 64 << 20

// Script divides text into statements, as its lines arrive.
type Script struct {
	console *Console
	text    strings.Builder
	// The next statement lies in text from start on, and was read up to at. It begins in line.
	start, at, line int
	// delimiter ends a statement.
	delimiter string
}

// NewScript returns an empty one.
func (c *Console) NewScript() *Script { return &Script{console: c, line: 1, delimiter: ";"} }

// Add appends lines, each with its line break.
func (s *Script) Add(lines string) error {
	if rest := s.text.String()[s.start:]; s.start > 0 {
		s.text.Reset()
		s.text.WriteString(rest)
		s.start, s.at = 0, s.at-s.start
	}
	if s.text.Len()+len(lines) > LongestStatement {
		return fmt.Errorf("line %d: the statement has more than %d MiB; close its quotes, or divide it", s.line, LongestStatement>>20)
	}
	s.text.WriteString(lines)
	return nil
}

// KeepReturn is for a line that has ended in a carriage return alone. Within a string, that is no line break.
func (s *Script) KeepReturn() {
	if text := s.text.String(); s.at < len(text) && strings.ContainsAny(text[s.at:][:1], `'"`) {
		s.text.Reset()
		s.text.WriteString(text[:len(text)-1] + "\r")
	}
}

// newDelimiter is the line with which the mysql client lets a routine's body have semicolons.
var newDelimiter = regexp.MustCompile(`^(?i)DELIMITER[ \t]+(\S+)[ \t]*\n`)

// Rest returns a statement that has begun, and its line.
func (s *Script) Rest() (statement string, line int) {
	return strings.TrimSpace(s.text.String()[s.start:]), s.line
}

// Next returns the next statement that a semicolon ends, and its line. It returns "" if more text is needed. Run each
// statement before asking for the next, since it may change how strings are read.
func (s *Script) Next(ctx context.Context) (statement string, line int, err error) {
	text, syntax := s.text.String(), s.console.cluster.Schema.Dialect.Syntax
	var quoting sqlplan.Quoting
	for s.at < len(text) {
		if s.at == s.start {
			if found := newDelimiter.FindStringSubmatch(text[s.at:]); found != nil {
				s.delimiter, s.at, s.start, s.line = found[1], s.at+len(found[0]), s.at+len(found[0]), s.line+1
				continue
			}
		}
		length, comment, closed := quoting.Piece(syntax, text[s.at:])
		if strings.HasPrefix(text[s.at:], s.delimiter) {
			length, comment, closed = len(s.delimiter), false, true
		} else if !comment && length > 1 && strings.Contains(text[s.at:][:length], `\`) {
			if quoting, err = s.console.session.Quoting(ctx); err != nil {
				return "", s.line, err
			}
			length, comment, closed = quoting.Piece(syntax, text[s.at:])
		}
		if !closed {
			break
		}
		piece, begun := text[s.at:][:length], s.at > s.start
		s.at += length
		if ends := piece == s.delimiter; ends || (!begun && (unicode.IsSpace(rune(piece[0])) && piece[0] < 0x80 ||
			(comment && !strings.HasPrefix(piece, "/*!")))) {
			statement, line = text[s.start:s.at-length], s.line
			s.start, s.line = s.at, s.line+strings.Count(text[s.start:s.at], "\n")
			if ends && begun {
				return statement, line, nil
			}
		}
	}
	return "", s.line, nil
}
