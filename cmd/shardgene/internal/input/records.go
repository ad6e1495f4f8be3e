package input

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"strings"
)

// maxRecord bounds memory whatever the file holds.
const maxRecord = 1 << 20

// lines yields the lines of a text in UTF-8 or a legacy code page, with any line ending.
type lines struct {
	scanner *bufio.Scanner
	// ahead holds lines that were read to find the header.
	ahead  []string
	number int
}

func newLines(text io.Reader) *lines {
	l := &lines{scanner: bufio.NewScanner(text)}
	l.scanner.Buffer(make([]byte, 64<<10), maxRecord)
	l.scanner.Split(splitLines)
	return l
}

func splitLines(data []byte, atEOF bool) (advance int, line []byte, err error) {
	switch i := bytes.IndexAny(data, "\r\n"); {
	case i < 0 && atEOF && len(data) > 0:
		return len(data), bytes.TrimSuffix(data, []byte("\x1a")), nil
	case i < 0 || (data[i] == '\r' && i+1 == len(data) && !atEOF):
		return 0, nil, nil
	case bytes.HasPrefix(data[i:], []byte("\r\n")):
		return i + 2, data[:i], nil
	default:
		return i + 1, data[:i], nil
	}
}

// scan advances to the next line. It never yields a partial line that an error has cut off.
func (l *lines) scan() bool {
	return l.scanner.Err() == nil && l.scanner.Scan() && l.scanner.Err() == nil
}

// peek reads up to n lines without using them up.
func (l *lines) peek(n int) []string {
	for len(l.ahead) < n && l.scan() {
		l.ahead = append(l.ahead, l.scanner.Text())
	}
	return l.ahead
}

func (l *lines) next() (line string, err error) {
	switch {
	case len(l.ahead) > 0:
		line, l.ahead = l.ahead[0], l.ahead[1:]
	case l.scan():
		line = l.scanner.Text()
	case errors.Is(l.scanner.Err(), bufio.ErrTooLong):
		return "", fmt.Errorf("line %d is longer than 1 MiB; give one value or one row per line", l.number+1)
	default:
		return "", cmp.Or(l.scanner.Err(), io.EOF)
	}
	l.number++
	return line, nil
}

// record returns the cells of the next row, which may span lines, and its first line's number.
func (l *lines) record(delimiter byte, cells []string) ([]string, int, error) {
	text, err := l.next()
	first := l.number
	for err == nil {
		var closed bool
		cells, closed = split(text, delimiter, cells[:0])
		if closed {
			break
		}
		var more string
		for size := len(text); !strings.Contains(more, `"`); text += "\n" + more {
			more, err = l.next()
			if errors.Is(err, io.EOF) || size > maxRecord/16 {
				return nil, first, fmt.Errorf("line %d opens a quote that is not closed; close or remove it", first)
			} else if err != nil {
				return nil, first, err
			}
			size += len(more) + 1
		}
	}
	return cells, first, err
}

// split divides a row; a zero delimiter leaves it whole. encoding/csv either
// refuses a spreadsheet's ="123", or lets an unclosed quote swallow later rows unseen.
func split(text string, delimiter byte, cells []string) (_ []string, closed bool) {
	if delimiter == 0 {
		return append(cells, text), true
	}
	for {
		quoted, rest := "", text
		if after, ok := strings.CutPrefix(strings.TrimLeft(text, " "), `"`); ok {
			end := closingQuote(after)
			if end < 0 {
				return cells, false
			}
			quoted, rest = strings.ReplaceAll(after[:end], `""`, `"`), after[end+1:]
			// Text after a quote that spans lines means that two stray quotes have met.
			if tail := strings.TrimLeft(rest, " "); strings.Contains(quoted, "\n") && tail != "" && tail[0] != delimiter {
				return cells, false
			}
		}
		i := strings.IndexByte(rest, delimiter)
		if i < 0 {
			return append(cells, quoted+rest), true
		}
		cells, text = append(cells, quoted+rest[:i]), rest[i+1:]
	}
}

func closingQuote(text string) int {
	for i := 0; i < len(text); i++ {
		if text[i] != '"' {
			continue
		}
		if !strings.HasPrefix(text[i:], `""`) {
			return i
		}
		i++
	}
	return -1
}

// marker is what payment providers put before each cell of a bill, so that a spreadsheet keeps it as text.
const marker = "`"

// joinMarked repairs a row of such a bill if a cell contains the delimiter. The bill has no quotes, but each
// cell begins with the marker.
func joinMarked(cells []string, delimiter byte, width int) []string {
	joined := strings.Split(strings.Join(cells, string(delimiter)), string(delimiter)+marker)
	if len(joined) != width || !strings.HasPrefix(cells[0], marker) {
		return cells
	}
	return joined
}
