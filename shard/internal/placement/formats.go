package placement

import (
	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard/internal/table"
)

// A column's format says how Create writes its numbers. But any text column of numbers or parents may hold
// numbers in any format, or in decimal.

// formattedNumber parses text that is not decimal. If the column may hold old numbers, which can have any
// shape, it accepts only the declared formats.
func formattedNumber(column *table.Column, text string) (orderno.ID, bool) {
	if !column.Text || column.Role == table.Plain {
		return 0, false
	}
	id, ok := table.NumberIn(column.Formats.Layout, text)
	if ok && column.MayBeOld {
		_, err := column.Formats.Parse(text)
		ok = err == nil
	}
	return id, ok
}

// NumberText returns a new number as a text column of the table holds it.
func (r *Rules) NumberText(t *table.Table, column *table.Column, id orderno.ID) (string, error) {
	if format, ok := t.Declared.Formats[column.Name]; ok {
		return format.Text(r.Layout, id)
	}
	return id.String(), nil
}
