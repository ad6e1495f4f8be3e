package schema

import (
	"strings"
	"unicode/utf8"

	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// A text column of numbers is compared by its collation, which may ignore trailing spaces and
// control characters, or take '１２' for '12'. But none takes another printable ASCII character for a digit, or ignores it.

// textGene is GeneOf for text that is not plainly a number, and that is not looked up as an old one. It is AnyGene if only the shards can tell.
func (r *Rules) textGene(column *sqlplan.Column, text string) int {
	printable := func(c rune) bool { return c >= ' ' && c <= '~' }
	text = strings.TrimRight(text, " ")
	switch {
	case !utf8.ValidString(text):
		return sqlplan.AnyGene
	case strings.ContainsFunc(text, func(c rune) bool { return printable(c) && c != ' ' && (c < '0' || c > '9') }):
		return sqlplan.NoGene
	case strings.ContainsFunc(text, func(c rune) bool { return !printable(c) }):
		return sqlplan.AnyGene
	}
	number := Scalar{Kind: sqlplan.String, Text: text}.TypedFor(column)
	if number.Kind == sqlplan.Unknown {
		return sqlplan.NoGene
	}
	return r.MatchedGene(column, number)
}

// numberText returns the text that a text column of numbers is compared to.
func numberText(column *sqlplan.Column, v sqlplan.Value, args []any) (text string, ok bool) {
	if !column.Text || (column.Role != sqlplan.Number && column.Role != sqlplan.Parent) {
		return "", false
	}
	s := Scalar{Kind: v.Kind, Text: v.Text}
	if v.Kind == sqlplan.Param {
		s = ScalarOf(args[v.Arg])
	}
	return s.Text, s.Kind == sqlplan.String
}

// IsTypedNumber tells that a value stands where a customer's typed order number would. Whatever it is, it must not be refused.
func IsTypedNumber(column *sqlplan.Column, v sqlplan.Value, args []any) bool {
	_, ok := numberText(column, v, args)
	return ok
}
