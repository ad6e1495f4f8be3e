package table

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/shardgene/shardgene/orderno"
)

// Text written by any orderno.Format has the same shape: letters, 8 date digits if it is dated, the number's
// 19 digits, and a check digit if it has one. So the number and its gene can be found without knowing the
// format, and instances with different configs, as in a rolling deploy, place every row alike. [NumberIn] and
// [NumberSQL] must agree.

const (
	numberDigits = 19
	dateDigits   = 8
)

func isLetter(r rune) bool { return (r >= 'A' && r <= 'Z') || (r >= 'a' && r <= 'z') }
func isDigit(r rune) bool  { return r >= '0' && r <= '9' }

// NumberIn reads text that some format could have written for the layout, in any letter case.
func NumberIn(layout orderno.Layout, text string) (_ orderno.ID, ok bool) {
	digits := strings.TrimLeftFunc(text, isLetter)
	format, zones := orderno.Format{Dated: len(digits) >= dateDigits+numberDigits}, []string{""}
	if format.CheckDigit = len(digits) > format.Len(); len(digits) != format.Len() {
		return 0, false
	}
	if format.Dated {
		zones = []string{"", "+23:59", "-23:59"} // every zone has the date of one of these
	}
	for _, format.Zone = range zones {
		if id, err := format.Parse(layout, digits); err == nil {
			return id, true
		}
	}
	return 0, false
}

// NumberSQL returns SQL that extracts the 19 digits of the number from a column, whose
// text is formatted or plain decimal.
func NumberSQL(column string) string {
	text := "RTRIM(" + column + ")"
	digitAt := func(fromEnd int) string {
		return fmt.Sprintf("(SUBSTR(%s, -%d, 1) BETWEEN '0' AND '9')", text, fromEnd)
	}
	// A check digit puts a digit in one of these three positions, a date in two, and both in all three. So an
	// odd count means a check digit.
	checkDigits := fmt.Sprintf("(%s + %s + %s) %% 2", digitAt(numberDigits+1),
		digitAt(dateDigits+numberDigits), digitAt(dateDigits+numberDigits+1))
	return fmt.Sprintf("SUBSTR(CONCAT('%s', %s), -%d - %s, %[3]d)", strings.Repeat("0", numberDigits), text, numberDigits, checkDigits)
}

// AsCollated returns text without the trailing spaces that a collation may ignore. unsure is true if a
// collation might treat the text as equal to some number, as it does '１２' and '12'. No collation ignores a
// printable ASCII character, or treats it as a different digit.
func AsCollated(text string) (plain string, unsure bool) {
	text = strings.TrimRight(text, " ")
	afterDigit := false
	for _, r := range text {
		switch {
		case r < ' ' || r > '~':
			unsure = true
		case isDigit(r):
			afterDigit = true
		case r != ' ' && (afterDigit || !isLetter(r)):
			return text, false
		}
	}
	return text, unsure
}

// Formats is the formats that a config declares. Its zero value has none.
type Formats struct {
	Layout orderno.Layout
	All    []orderno.Format
}

// Add adds a table's formats, without duplicates.
func (s *Formats) Add(byColumn map[string]orderno.Format) {
	for _, column := range slices.Sorted(maps.Keys(byColumn)) {
		if !slices.Contains(s.All, byColumn[column]) {
			s.All = append(s.All, byColumn[column])
		}
	}
}

// Parse reads a number in one of the formats, in any letter case, or else in decimal. The error is that of
// the format that comes closest.
func (s *Formats) Parse(text string) (orderno.ID, error) {
	id, closest := orderno.Parse(text)
	if closest == nil {
		return id, nil
	}
	digits := strings.TrimLeftFunc(text, isLetter)
	prefix, fitted := strings.ToUpper(text[:len(text)-len(digits)]), false
	for _, format := range s.All {
		if format.Prefix != prefix {
			continue
		}
		id, err := format.Parse(s.Layout, prefix+digits)
		if err == nil {
			return id, nil
		}
		if !fitted {
			closest, fitted = err, format.Len() == len(text)
		}
	}
	return 0, closest
}
