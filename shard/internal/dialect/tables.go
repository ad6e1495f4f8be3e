package dialect

import (
	"context"
	"fmt"
	"slices"
	"strings"
)

// NumberDigits is the length of the longest order number in decimal.
const NumberDigits = 19

// Column is a column as the database has it.
type Column struct {
	Name, Type string
	// Collation is empty for bytes and numbers. Length is 0 where there is no limit.
	Collation string
	Length    int64
	// Largest is the largest integer that the column holds, at most math.MaxInt64.
	Largest                 int64
	Unsigned, AutoIncrement bool
	// Padded marks a column that fills each value up to its Length.
	Padded bool
	// ReadsNumbers marks a column that stores text such as '007' as a number.
	ReadsNumbers bool
	// Nullable allows NULL. Defaulted is true if an INSERT that omits the column does not store NULL.
	Nullable, Defaulted bool
	// Touched is true for ON UPDATE CURRENT_TIMESTAMP.
	Touched bool
	// Stamped is true if the default may be the current time.
	Stamped bool
	// UniqueAlone marks the only column of a unique index. Only a Survey sets it.
	UniqueAlone bool
	// attributes is all that follows the type and the collation in its definition.
	attributes string
}

// GeneColumn is a stored column that carries the gene, with what the model says of it.
type GeneColumn struct {
	Stored Column
	// Key is true for the owner's id, and false for an order number. Binary is true if the text is bytes.
	Key, Text, Binary bool
	// Short is true for a short id, which any integer can hold.
	Short bool
	// Formatted is the length of its formatted numbers, or zero.
	Formatted int64
}

// UniqueIndex is a stored unique index. Columns lists the columns that are indexed whole, and not by a prefix.
type UniqueIndex struct {
	Name    string
	Columns []string
	// Parts counts all parts of the index, including prefixes and expressions.
	Parts int
}

// IsOn reports whether the index consists of exactly that whole column.
func (u UniqueIndex) IsOn(column string) bool { return u.Parts == 1 && includes(u.Columns, column) }

// Names reports whether the index, or one of its columns, has one of the names.
func (u UniqueIndex) Names(names []string) bool {
	return slices.ContainsFunc(append([]string{u.Name}, u.Columns...), func(own string) bool { return includes(names, own) })
}

func includes(names []string, name string) bool {
	return slices.ContainsFunc(names, func(other string) bool { return strings.EqualFold(other, name) })
}

// withIndexColumn adds one part of an index, given in order. column is empty for a prefix or an expression.
func withIndexColumn(indexes []UniqueIndex, name, column string) []UniqueIndex {
	if len(indexes) == 0 || indexes[len(indexes)-1].Name != name {
		indexes = append(indexes, UniqueIndex{Name: name})
	}
	last := &indexes[len(indexes)-1]
	if last.Parts++; column != "" {
		last.Columns = append(last.Columns, column)
	}
	return indexes
}

// ForeignKey is a constraint on Table.
type ForeignKey struct{ Name, Table, Referenced string }

// Drop returns the statement that removes it.
func (k ForeignKey) Drop() string {
	return fmt.Sprintf("ALTER TABLE %s DROP FOREIGN KEY %s", Quote(k.Table), Quote(k.Name))
}

// ForeignKeysAcross returns the foreign keys that have just one end among the tables.
func (d *Dialect) ForeignKeysAcross(ctx context.Context, conn Conn, tables []string) ([]ForeignKey, error) {
	keys, err := d.ForeignKeys(ctx, conn)
	return slices.DeleteFunc(keys, func(k ForeignKey) bool { return includes(tables, k.Table) == includes(tables, k.Referenced) }), err
}

// Part is a column or an index. An index is identified by its columns, since its name may have a shard's suffix.
type Part struct{ Name, Detail string }

func shape(ctx context.Context, conn Conn, table string, queries ...string) (parts []Part, err error) {
	for _, query := range queries {
		more, err := all(ctx, conn, query, []any{table}, func(p *Part) []any { return []any{&p.Name, &p.Detail} })
		if err != nil {
			return nil, err
		}
		parts = append(parts, more...)
	}
	return parts, nil
}

// LongestRune is Server.LongestRune for the column's character set.
func (c Column) LongestRune() int {
	charset, _, _ := strings.Cut(c.Collation, "_")
	return longestRune(charset)
}
