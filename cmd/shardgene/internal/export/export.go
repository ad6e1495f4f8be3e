// Package export writes the results of statements as a table, CSV, JSON or a workbook, a row at a time.
package export

import (
	"encoding/csv"
	"encoding/json"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/mattn/go-runewidth"

	"github.com/shardgene/shardgene/shard/console"
)

// Writer takes each result as Begin, its rows and End. Close follows the last.
type Writer interface {
	Begin(columns []string) error
	Row(values []console.Value) error
	End() error
	Close() error
}

// rowsMeasured is how many rows decide the widths of a table's columns, up to widestColumn.
const (
	rowsMeasured  = 1000
	bytesMeasured = 1 << 20
	widestColumn  = 80
)

type table struct {
	out    io.Writer
	escape func(string) string
	// held are the first rows, until the widths are known.
	held   [][]console.Value
	size   int
	widths []int
}

// Table returns a writer for people. escape makes text safe for a terminal.
func Table(out io.Writer, escape func(string) string) Writer { return &table{out: out, escape: escape} }

func (t *table) Begin(columns []string) error {
	header := make([]console.Value, len(columns))
	for i, name := range columns {
		header[i] = console.Value{Kind: console.Text, Text: name}
	}
	t.size, t.widths = 0, nil
	return t.Row(header)
}

func (t *table) Row(values []console.Value) error {
	for i, v := range values {
		if values[i].Text = t.escape(v.Text); v.Kind == console.Null {
			values[i].Text = "NULL"
		}
		t.size += len(v.Text)
	}
	if t.widths != nil {
		return t.print(values)
	}
	if t.held = append(t.held, values); len(t.held) > rowsMeasured || t.size > bytesMeasured {
		return t.End()
	}
	return nil
}

func (t *table) End() error {
	held := t.held
	if t.held = nil; held == nil {
		return nil
	}
	t.widths = make([]int, len(held[0]))
	rule := make([]console.Value, len(t.widths))
	for i := range t.widths {
		for _, row := range held {
			t.widths[i] = min(max(t.widths[i], runewidth.StringWidth(row[i].Text)), widestColumn)
		}
		rule[i].Text = strings.Repeat("-", t.widths[i])
	}
	for _, row := range slices.Insert(held, 1, rule) {
		if err := t.print(row); err != nil {
			return err
		}
	}
	return nil
}

func (t *table) print(values []console.Value) error {
	cells := make([]string, len(values))
	for i, v := range values {
		switch {
		case v.Kind == console.Number:
			cells[i] = runewidth.FillLeft(v.Text, t.widths[i])
		case i < len(values)-1:
			cells[i] = runewidth.FillRight(v.Text, t.widths[i])
		default:
			cells[i] = v.Text
		}
	}
	_, err := fmt.Fprintln(t.out, strings.Join(cells, "  "))
	return err
}

func (*table) Close() error { return nil }

type commas struct {
	out io.Writer
	csv *csv.Writer
	// escape is nil unless out is a terminal.
	escape func(string) string
	begun  bool
}

// CSV returns a writer for spreadsheets. escape, unless nil, makes text safe for a terminal.
func CSV(out io.Writer, escape func(string) string) Writer {
	return &commas{out: out, csv: csv.NewWriter(out), escape: escape}
}

func (c *commas) Begin(columns []string) error {
	// Without a byte-order mark, Excel takes UTF-8 for the system's own encoding.
	var before string
	if c.escape == nil {
		before = "\ufeff"
	}
	if c.begun {
		before = "\n"
	}
	c.begun = true
	if _, err := io.WriteString(c.out, before); err != nil {
		return err
	}
	header := make([]console.Value, len(columns))
	for i, name := range columns {
		header[i] = console.Value{Kind: console.Text, Text: name}
	}
	return c.Row(header)
}

// formula finds where a spreadsheet would begin one. In some countries it divides a line at semicolons.
var formula = regexp.MustCompile(`^()([\s\p{Z}]*[=+\-@＝＋－＠]|[\t\r])|([;\t])( *[=@]|[+\-])`)

func (c *commas) Row(values []console.Value) error {
	cells := make([]string, len(values))
	for i, v := range values {
		if cells[i] = v.Text; v.Kind == console.Text && strings.ContainsAny(v.Text, "=+-@＝＋－＠\t\r") {
			cells[i] = formula.ReplaceAllString(v.Text, "$1$3'$2$4")
		}
		if c.escape != nil {
			cells[i] = c.escape(cells[i])
		}
	}
	if len(cells) == 1 && cells[0] == "" { // readers skip an empty line
		c.csv.Flush()
		_, err := io.WriteString(c.out, "\"\"\n")
		return err
	}
	return c.csv.Write(cells)
}

func (c *commas) End() error {
	c.csv.Flush()
	return c.csv.Error()
}

func (c *commas) Close() error { return c.End() }

type objects struct {
	emit func(json.RawMessage) error
	keys []string
}

// JSON returns a writer that emits an object for each row. Its values are strings or null, since few readers keep 19 digits.
func JSON(emit func(json.RawMessage) error) Writer { return &objects{emit: emit} }

func (o *objects) Begin(columns []string) error {
	o.keys = nil
	for _, name := range columns {
		key := name
		for n := 2; slices.Contains(o.keys, key); n++ {
			key = fmt.Sprint(name, "_", n)
		}
		o.keys = append(o.keys, key)
	}
	return nil
}

func (o *objects) Row(values []console.Value) error {
	object := []byte("{")
	for i, v := range values {
		key, _ := json.Marshal(o.keys[i]) // a string cannot fail
		value, _ := json.Marshal(v.Text)
		if v.Kind == console.Null {
			value = []byte("null")
		}
		object = fmt.Appendf(object, "%s%s:%s", ","[:min(i, 1)], key, value)
	}
	return o.emit(append(object, '}'))
}

func (*objects) End() error   { return nil }
func (*objects) Close() error { return nil }
