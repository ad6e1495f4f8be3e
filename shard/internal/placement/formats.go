package placement

import (
	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard/internal/table"
)

// A column's format says how Create writes its numbers. Any text column of
// numbers or parents can hold those of any format, and decimal ones.

// formattedNumber reads text that is not decimal. Beside old numbers, which may have any shape, only a declared format counts.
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
