package table

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jinzhu/inflection"

	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard/internal/dialect"
)

// Declared is the engine's form of a shard.Table. Its Name is always set, and its columns have their database names.
type Declared struct {
	Model      any
	Name       string
	Key        string
	Numbers    []string
	ShortIDs   []string
	Parents    []string
	References map[string]string
	Tag        string
	PerShard   []string
	Lookups    []string
	Formats    map[string]orderno.Format
}

// GeneColumns returns the key, if there is one, then the numbers, the short ids and the parents.
func (t Declared) GeneColumns() []string {
	return slices.DeleteFunc(slices.Concat([]string{t.Key}, t.Own(), t.Parents), func(name string) bool { return name == "" })
}

// Own returns the numbers and the short ids.
func (t Declared) Own() []string { return slices.Concat(t.Numbers, t.ShortIDs) }

// NumberOf is a table with one of its own number columns.
type NumberOf struct {
	Table  Declared
	Column string
}

// Lineage is all the sharded tables. It works out which table a parent column points to.
//
// A number with a gene needs no reference. An old number does, since 5 may be the id of an order
// and also of a payment. A reference is either declared, or is the only one that matches by name.
// If two match, neither is used.
type Lineage []Declared

// Parent returns the number column that the child's column refers to: the declared one, or else the only one
// that matches by name. For example, order_no matches orders.order_no, and order_id matches orders.id.
func (tables Lineage) Parent(child Declared, column string) (parent NumberOf, ok bool) {
	declared, isDeclared := child.References[column]
	var found []NumberOf
	for _, t := range tables {
		for _, number := range t.Own() {
			if (isDeclared && declared == t.Name+"."+number) || (!isDeclared && isNamedAfter(column, t.Name, number)) {
				found = append(found, NumberOf{t, number})
			}
		}
	}
	if len(found) != 1 {
		return NumberOf{}, false
	}
	return found[0], true
}

// isNamedAfter looks at the column's ending first, since NameFor is slow.
func isNamedAfter(column, table, number string) bool {
	return strings.EqualFold(column, number) ||
		(strings.HasSuffix(strings.ToLower(column), "_"+strings.ToLower(number)) && strings.EqualFold(column, NameFor(table, number)))
}

// NameFor returns the usual name of a foreign key column: order_id for orders.id.
func NameFor(table, column string) string { return inflection.Singular(table) + "_" + column }

// Check reports an entry of the child's References that is not valid.
func (tables Lineage) Check(child Declared) (problem, remedy string) {
	for _, column := range slices.Sorted(maps.Keys(child.References)) {
		if !slices.Contains(child.Parents, column) {
			return fmt.Sprintf("it has a reference for %q, which is not among its parents", column), fmt.Sprintf("use one of %q", child.Parents)
		}
		if _, ok := tables.Parent(child, column); !ok {
			return fmt.Sprintf("%q is not a number of a sharded table", child.References[column]), `write it as "orders.id"`
		}
	}
	for _, column := range child.Parents {
		if _, ok := tables.Parent(child, column); !ok && tables.HasShortIDs() {
			return fmt.Sprintf("it is not clear whether %q holds a number or a short id", column),
				fmt.Sprintf(`say whose it holds in References, as {%q: "orders.id"}`, column)
		}
	}
	return "", ""
}

// HasShortIDs reports whether any table has one.
func (tables Lineage) HasShortIDs() bool {
	return slices.ContainsFunc(tables, func(t Declared) bool { return len(t.ShortIDs) > 0 })
}

// Short returns the short id that a column is or holds, if any.
func (tables Lineage) Short(t Declared, column string) (origin Ref, ok bool) {
	held := NumberOf{t, column}
	if slices.Contains(t.Parents, column) {
		held, _ = tables.Parent(t, column)
	}
	return Ref{held.Table.Name, dialect.Fold(held.Column)}, slices.Contains(held.Table.ShortIDs, held.Column)
}

// Link is a parent column with what it refers to.
type Link struct {
	Column string
	Parent NumberOf
}

// ToKey returns the parent columns of a table that lead, in at most that many steps, to a table with a key.
func (tables Lineage) ToKey(t Declared, steps int) (links []Link) {
	for _, column := range t.Parents {
		parent, ok := tables.Parent(t, column)
		if ok && steps > 0 && parent.Table.Name != t.Name && (parent.Table.Key != "" || tables.ToKey(parent.Table, steps-1) != nil) {
			links = append(links, Link{column, parent})
		}
	}
	return links
}

// Generations is the most steps from a table without a key to one with it.
const Generations = 4

// CheckFormats finds a format that is not valid, or is not for one of the table's numbers.
func (t Declared) CheckFormats(layout orderno.Layout) (problem string) {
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
func (tables Lineage) FormatOf(t Declared, column string) (format orderno.Format, ok bool) {
	if !slices.Contains(t.Parents, column) {
		format, ok = t.Formats[column]
	} else if parent, known := tables.Parent(t, column); known {
		format, ok = parent.Table.Formats[parent.Column]
	}
	return format, ok
}
