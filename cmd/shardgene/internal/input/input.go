// Package input reads ids from files as people save them: one per line, or a
// column of a CSV or TSV export. It streams, and never guesses at a value.
package input

import (
	"errors"
	"fmt"
	"io"
	"iter"
	"slices"
	"strings"
)

// Options say which values are wanted.
type Options struct {
	// Column is a column's name, or its position from 1.
	Column string
	// Usual are the names to look for without Column, best first.
	Usual []string
	// Text takes values as strings, and not as integers.
	Text bool
	// OrText takes as a string only what is no integer, or has leading zeros.
	OrText bool
	// Typed values are one to a line, so that each is answered before the next is read.
	Typed bool
	// Note is told of each line that is passed over although it has text.
	Note func(message string)
}

// Value is one id, or the reason why a cell is none.
type Value struct {
	// Line counts from 1. It is zero for an argument.
	Line int
	N    int64
	// Text is set in place of N under Options.Text and OrText.
	Text string
	Err  error
}

// Where returns "line 3: ", or nothing for an argument.
func (v Value) Where() string {
	if v.Line == 0 {
		return ""
	}
	return fmt.Sprintf("line %d: ", v.Line)
}

// parse reads a cell. alone tells that no delimiter or header says where it ends.
func parse(cell string, line int, opts Options, alone bool) Value {
	v := Value{Line: line}
	switch {
	case opts.Text:
		v.Text = unwrap(readings(cell)[0])
		if scientific.MatchString(v.Text) && strings.Contains(v.Text, "+") {
			v.Err = errRounded
		}
	case alone && strings.Contains(cell, ",") && grouped.MatchString(strings.TrimSpace(cell)):
		v.Err = errSeveral
	default:
		v.N, v.Err = integer(cell)
		if text := plain(cell); opts.OrText && (errors.Is(v.Err, errNotAnID) || errors.Is(v.Err, errTooLong) || (allDigits(text) && text[0] == '0')) {
			v = Value{Line: line, Text: text}
		}
	}
	if v.Err != nil {
		v.Err = fmt.Errorf("%s%.40q %w", v.Where(), unwrap(readings(cell)[0]), v.Err)
	}
	return v
}

// Arguments reads values from the command line.
func Arguments(args []string, opts Options) iter.Seq2[Value, error] {
	return func(yield func(Value, error) bool) {
		for _, arg := range args {
			if !yield(parse(arg, 0, opts, true), nil) {
				return
			}
		}
	}
}

// Read yields a file's values. A bad cell is a Value with an Err; an error of the whole file ends the sequence.
func Read(r io.Reader, opts Options) iter.Seq2[Value, error] {
	return func(yield func(Value, error) bool) {
		if err := read(r, opts, func(v Value) bool { return yield(v, nil) }); !errors.Is(err, io.EOF) {
			yield(Value{}, err)
		}
	}
}

func read(r io.Reader, opts Options, yield func(Value) bool) error {
	source, err := newLines(r, opts.Typed)
	if err != nil {
		return err
	}
	var s shape
	if !opts.Typed {
		s, err = findShape(source.peek(sampleLines), opts)
	}
	for err == nil && source.number < s.skip {
		var line string
		line, err = source.next()
		if source.number < s.skip && looksLikeData(line, s) {
			opts.Note(fmt.Sprintf("line %d is above the header, and was passed over", source.number))
		}
	}
	var cells []string
	var line int
	for begun := s.header != ""; err == nil; {
		if cells, line, err = source.record(s.delimiter, cells); err != nil {
			break
		}
		var cell string
		if s.column < len(cells) {
			cell = cells[s.column]
		}
		comment := isComment(cells[0]) && (len(cells) < s.width || s.width < 2 || !allDigits(plain(cell)))
		switch {
		case s.width > 0 && len(cells) > s.width && len(filled(cells)) > 0 && !comment:
			// An unquoted delimiter inside a cell has shifted the rest.
			if !yield(Value{Line: line, Err: fmt.Errorf("line %d has more cells than the other rows; put quotes around cells that contain %q", line, s.delimiter)}) {
				return io.EOF
			}
			continue
		case allDigits(cell) && !comment:
		case len(filled(cells)) == 0 || comment || (s.header != "" && sameName(cell, s.header)):
			continue
		case unwrap(cell) == "":
			opts.Note(fmt.Sprintf("line %d has no value in the column, and was passed over", line))
			continue
		case !begun && line <= sampleLines && isHeading(cell) && (!opts.Text || slices.ContainsFunc(opts.Usual, func(name string) bool { return sameName(cell, name) })):
			opts.Note(fmt.Sprintf("line %d, %.40q, was taken for a heading", line, unwrap(readings(cell)[0])))
			continue
		}
		if !begun && opts.Text && !opts.Typed {
			opts.Note(fmt.Sprintf("line %d, %.40q, is taken as the first id; if it is a heading, name the column with --column", line, cell))
		}
		begun = true
		if !yield(parse(cell, line, opts, s.delimiter == 0)) {
			return io.EOF
		}
	}
	return err
}

func looksLikeData(line string, s shape) bool {
	cells, _ := split(line, s.delimiter, nil)
	return slices.ContainsFunc(cells, func(cell string) bool { return allDigits(plain(cell)) })
}
