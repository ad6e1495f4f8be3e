package lineage

import (
	"fmt"
	"maps"
	"slices"

	"github.com/shardgene/shardgene/orderno"
)

// CheckFormats finds a format that is not valid, or is not for one of the table's numbers.
func (t Table) CheckFormats(layout orderno.Layout) (problem string) {
	for _, column := range slices.Sorted(maps.Keys(t.Formats)) {
		if !slices.Contains(t.Numbers, column) {
			return fmt.Sprintf("it has a format for %.64q, which is not among its numbers %q (a parent needs none)", column, t.Numbers)
		}
		if err := t.Formats[column].Validate(layout); err != nil {
			return fmt.Sprintf("for %s: %v", column, err)
		}
	}
	return ""
}

// FormatOf returns the format of a number, or that of the number which a parent is known to hold.
func (tables Tables) FormatOf(t Table, column string) (format orderno.Format, ok bool) {
	if !slices.Contains(t.Parents, column) {
		format, ok = t.Formats[column]
	} else if parent, known := tables.Parent(t, column); known {
		format, ok = parent.Table.Formats[parent.Column]
	}
	return format, ok
}
