package main

import (
	"encoding/json"
	"fmt"
	"os"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
)

// escape makes text safe for a terminal: nothing in it can move the cursor, start a line or reorder one.
func escape(text string) string {
	var out strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		if unicode.IsGraphic(r) && (r != utf8.RuneError || size > 1) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteToASCII(text[:size]), `"`))
		}
		text = text[size:]
	}
	return out.String()
}

func (c *cli) printf(format string, args ...any) { fmt.Fprintf(c.stdout, format, args...) }

// remark writes a line for people, which --json leaves out.
func (c *cli) remark(line string) {
	if !c.json {
		c.printf("%s\n", line)
	}
}

func (c *cli) complain(message string) {
	_ = c.stdout.Flush() // keeps the two streams in order; run reports a failure
	fmt.Fprintln(c.stderr, "shardgene:", escape(message))
}

func (c *cli) warn(message string) { c.complain("warning: " + message) }

// emit writes one result: as a line of JSON, or by calling text.
func emit[T any](c *cli, result T, text func()) error {
	if !c.json {
		text()
		return nil
	}
	data, err := json.Marshal(result)
	if err != nil {
		return err
	}
	// JSON leaves some control characters as they are.
	for _, r := range string(data) {
		if unicode.IsGraphic(r) {
			_, _ = c.stdout.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			c.printf(`\u%04x`, unit)
		}
	}
	return c.stdout.WriteByte('\n')
}

// emitAll is emit for each of several results.
func emitAll[T any](c *cli, results []T, text func(T)) error {
	for _, result := range results {
		if err := emit(c, result, func() { text(result) }); err != nil {
			return err
		}
	}
	return nil
}

// table writes rows in aligned columns.
func (c *cli) table(indent string, rows ...[]string) {
	w := tabwriter.NewWriter(c.stdout, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = escape(cell)
		}
		fmt.Fprintln(w, indent+strings.TrimRight(strings.Join(cells, "\t"), "\t"))
	}
	_ = w.Flush() // run reports a failure to write
}

func isTerminal[Stream any](stream Stream) bool {
	file, ok := any(stream).(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// progress returns a bar, which is visible only if standard error is a terminal. A total of -1 means unknown.
func (c *cli) progress(description string, total int64, bytes bool) *progressbar.ProgressBar {
	return progressbar.NewOptions64(total,
		progressbar.OptionSetVisibility(isTerminal(c.stderr)), progressbar.OptionSetWriter(c.stderr),
		progressbar.OptionSetDescription(description), progressbar.OptionShowBytes(bytes), progressbar.OptionShowCount(),
		progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionClearOnFinish(), progressbar.OptionSetSpinnerChangeInterval(0))
}
