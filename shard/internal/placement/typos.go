package placement

import (
	"unicode/utf8"

	"github.com/shardgene/shardgene/shard/internal/sqlplan"
	"github.com/shardgene/shardgene/shard/internal/table"
)

// textGene is GeneOf for text that is not plainly a number, and that is not
// looked up as an old one. It is AnyGene if only the shards can tell.
func (r *Rules) textGene(column *table.Column, text string) int {
	plain, unsure := table.AsCollated(text)
	if unsure || !utf8.ValidString(text) {
		return sqlplan.AnyGene
	}
	number := Scalar{Kind: sqlplan.String, Text: plain}.TypedFor(column)
	if number.Kind == sqlplan.Unknown {
		return sqlplan.NoGene
	}
	return r.MatchedGene(column, number)
}

// numberText returns the text that a text column of numbers is compared to.
func numberText(column *table.Column, v sqlplan.Value, args []any) (text string, ok bool) {
	if !column.Text || (column.Role != table.Number && column.Role != table.Parent) {
		return "", false
	}
	s := Scalar{Kind: v.Kind, Text: v.Text}
	if v.Kind == sqlplan.Param {
		s = ScalarOf(args[v.Arg])
	}
	return s.Text, s.Kind == sqlplan.String
}

// IsTypedNumber tells that a value stands where a customer's typed order number would. Whatever it is, it must not be refused.
func IsTypedNumber(column *table.Column, v sqlplan.Value, args []any) bool {
	_, ok := numberText(column, v, args)
	return ok
}
