// Package lineage works out which table a parent column points to.
//
// A parent is a column that holds another row's number, and its reference names that table and column. A number with a gene
// needs no reference. An old number does, since 5 may be the id of an order and also of a payment.
//
// The invariant: a reference is declared, or is the only one that the names allow. It is never a guess between two.
package lineage

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jinzhu/inflection"

	"github.com/shardgene/shardgene/orderno"
)

// Table is a sharded table, with its columns' names in the database.
type Table struct {
	Name, Key        string
	Numbers, Parents []string
	// References gives the number that a parent holds, as "table.column".
	References map[string]string
	// Formats is keyed by the names of Numbers.
	Formats map[string]orderno.Format
}

// Number is a table's own number column.
type Number struct {
	Table  Table
	Column string
}

// Tables are all the sharded tables.
type Tables []Table

// Parent returns the number that the child's column holds: the one declared,
// or else the only one that the column is named after, as order_no and
// order_id are after orders.order_no and orders.id.
func (tables Tables) Parent(child Table, column string) (parent Number, ok bool) {
	declared, isDeclared := child.References[column]
	var found []Number
	for _, t := range tables {
		for _, number := range t.Numbers {
			named := strings.EqualFold(column, number) || strings.EqualFold(column, NameFor(t.Name, number))
			if (isDeclared && declared == t.Name+"."+number) || (!isDeclared && named) {
				found = append(found, Number{t, number})
			}
		}
	}
	if len(found) != 1 {
		return Number{}, false
	}
	return found[0], true
}

// NameFor returns the usual name of a column that refers to a table's: order_id for orders.id.
func NameFor(table, column string) string { return inflection.Singular(table) + "_" + column }

// Check finds a reference that leads nowhere.
func (tables Tables) Check(child Table) (problem, remedy string) {
	for _, column := range slices.Sorted(maps.Keys(child.References)) {
		if !slices.Contains(child.Parents, column) {
			return fmt.Sprintf("it has a reference for %q, which is not among its parents", column), fmt.Sprintf("use one of %q", child.Parents)
		}
		if _, ok := tables.Parent(child, column); !ok {
			return fmt.Sprintf("%q is not a number of a sharded table", child.References[column]), `write it as "orders.id"`
		}
	}
	return "", ""
}
