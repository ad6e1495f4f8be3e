package input

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// sampleLines is how many lines are searched for a header.
const sampleLines = 50

// shape describes where a file's values are.
type shape struct {
	// delimiter is zero for one value per line.
	delimiter byte
	column    int
	// header is the column's own heading, which is on line skip.
	header string
	skip   int
	// width is the number of cells that a row may have, or zero.
	width int
}

func filled(cells []string) (indexes []int) {
	for i, cell := range cells {
		if unwrap(cell) != "" {
			indexes = append(indexes, i)
		}
	}
	return indexes
}

func isComment(line string) bool { return strings.HasPrefix(line, "# ") || line == "#" }

// delimiterOf picks the delimiter that divides most lines.
func delimiterOf(sample []string) (best byte) {
	most, rows := 0, 0
	for _, delimiter := range []byte("\t;,|") {
		divided := 0
		rows = 0
		for _, line := range sample {
			if unwrap(line) == "" || isComment(line) {
				continue
			}
			rows++
			number := delimiter == ',' && scientific.MatchString(plain(line))
			if cells, _ := split(line, delimiter, nil); len(cells) > 1 && !number {
				divided++
			}
		}
		if divided > most {
			best, most = delimiter, divided
		}
	}
	// A title with a comma does not make a table.
	if 2*most < rows && !slices.ContainsFunc(sample[len(sample)/2:], func(line string) bool { return strings.IndexByte(line, best) >= 0 }) {
		return 0
	}
	return best
}

func findShape(sample []string, opts Options, isSheet bool) (shape, error) {
	s := shape{delimiter: delimiterOf(sample)}
	if isSheet {
		s.delimiter = ','
	} else if len(sample) > 0 {
		if declared, ok := strings.CutPrefix(strings.Trim(sample[0], `"`), "sep="); ok && len(declared) == 1 {
			s.delimiter, s.skip = declared[0], 1
		}
	}
	rows := make([][]string, len(sample))
	for i := s.skip; i < len(sample); i++ {
		if !isComment(sample[i]) {
			rows[i], _ = split(sample[i], s.delimiter, nil)
		}
	}
	if position, err := strconv.Atoi(opts.Column); err == nil && position > 0 {
		s.column, s.width = position-1, usualWidth(rows)
		return s, nil
	}
	names := opts.Usual
	if opts.Column != "" {
		names = []string{opts.Column}
	}
	if found, err := s.findHeader(rows, names); found || err != nil {
		// Some exports end every row, but not the header, with a delimiter.
		data := slices.DeleteFunc(slices.Clone(rows[s.skip:]), func(row []string) bool { return len(filled(row)) == 0 })
		if len(data) > 1 && !slices.ContainsFunc(data, func(row []string) bool { return len(row) <= s.width || unwrap(row[len(row)-1]) != "" }) {
			s.width++
		}
		return s, err
	}
	var widest []string
	used := map[int]bool{}
	for _, row := range rows {
		if len(filled(row)) > len(filled(widest)) {
			widest = row
		}
		for _, i := range filled(row) {
			if opts.Text || !isHeading(row[i]) || len(filled(row)) > 1 {
				used[i], s.column = true, i
			}
		}
	}
	for i, cell := range widest {
		widest[i] = legible(cell)
	}
	switch {
	case opts.Column != "":
		return s, fmt.Errorf("no column is named %q in the first %d lines; the widest row is %.40q", opts.Column, sampleLines, widest)
	case len(used) > 1:
		return s, fmt.Errorf("there are several columns, %.40q; choose one with --column NAME, or --column 1 for the first", widest)
	}
	return s, nil
}

// usualWidth returns the most common number of cells in a row. In a tie it returns the smallest.
func usualWidth(rows [][]string) (width int) {
	counts := map[int]int{}
	for _, row := range rows {
		if n := len(row); n > 1 {
			counts[n]++
			if counts[n] > counts[width] || (counts[n] == counts[width] && n < width) {
				width = n
			}
		}
	}
	return width
}

// findHeader looks for a column with one of the names, best first. If both a title line and the header have the
// name, it takes the line with more cells.
func (s *shape) findHeader(rows [][]string, names []string) (bool, error) {
	for _, name := range names {
		most := 0
		for line, row := range rows {
			matches := func(cell string) bool { return sameName(cell, name) }
			column := slices.IndexFunc(row, matches)
			if column < 0 || len(filled(row)) <= most {
				if most > 0 && slices.ContainsFunc(row, allDigits) {
					break // the values have begun
				}
				continue
			}
			if slices.ContainsFunc(row[column+1:], matches) {
				return false, fmt.Errorf("line %d has two columns named %q; choose one by its position, as in --column %d", line+1, name, column+1)
			}
			most, s.column, s.header, s.skip, s.width = len(filled(row)), column, name, line+1, len(row)
		}
		if most > 0 {
			return true, nil
		}
	}
	return false, nil
}
