package placement

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
	"github.com/shardgene/shardgene/shard/internal/table"
)

// Spelling is the sqlplan.Spelling for a statement's arguments.
type Spelling struct{ Args []any }

// Integer implements sqlplan.Spelling, as do the other methods.
func (s Spelling) Integer(v sqlplan.Value) (digits string, null bool) {
	value := scalarAt(v, s.Args)
	if value.Kind == sqlplan.Integer {
		return value.String(), false
	}
	return "", value.Kind == sqlplan.Null
}

// Formatted is true for every column once any column has a format, since formatted
// numbers may be stored in any text column.
func (Spelling) Formatted(column *table.Column) bool { return len(column.Formats.All) > 0 }

// Texts leaves out the formats that cannot write the number.
func (Spelling) Texts(column *table.Column, digits string) []string {
	n, err := strconv.ParseInt(digits, 10, 64)
	if err != nil {
		return []string{digits}
	}
	texts := []string{strconv.FormatInt(n, 10)}
	for _, format := range column.Formats.All {
		if text, err := format.Text(column.Formats.Layout, orderno.ID(n)); err == nil {
			texts = append(texts, text)
		}
	}
	return texts
}

// NumberSQL recognizes any format by its shape. If the column may hold old numbers, which can have any shape,
// it recognizes only the declared formats.
func (Spelling) NumberSQL(column *table.Column, text string) string {
	digits := table.NumberSQL(text)
	if column.MayBeOld {
		digits = declaredDigits(column.Formats, text)
	}
	return "CAST(" + digits + " AS DECIMAL(65, 0))"
}

// declaredDigits is table.NumberSQL for text in one of the formats, and any other text as it is.
func declaredDigits(formats *table.Formats, text string) string {
	var declared []string
	for _, f := range formats.All {
		declared = append(declared,
			fmt.Sprintf("(LENGTH(%s) = %d AND SUBSTR(%[1]s, 1, %[3]d) = '%[4]s')", text, f.Len(), len(f.Prefix), f.Prefix))
	}
	return fmt.Sprintf("CASE WHEN %s THEN %s ELSE %s END", strings.Join(append(declared, "FALSE"), " OR "), table.NumberSQL(text), text)
}
