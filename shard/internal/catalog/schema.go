package catalog

import (
	"context"
	"fmt"
	"slices"
	"strings"
)

// StoredColumn is a column as the database has it. SQLite tells only the name.
type StoredColumn struct {
	Name, Type, Collation string
	Length                int64
	Unsigned              bool
	// Attributes is all that follows the type and the collation in its definition.
	Attributes string
}

// Columns describes a table. It returns nothing if the table does not exist.
func (db DB) Columns(ctx context.Context, table string) ([]StoredColumn, error) {
	var columns []StoredColumn
	var c StoredColumn
	err := db.each(ctx, db.pick(`SELECT column_name, data_type, COALESCE(collation_name, ''), COALESCE(character_maximum_length, 0), column_type LIKE '%unsigned%',
		CONCAT_WS(' ', IF(is_nullable = 'NO', 'NOT NULL', 'NULL'),
			IF(column_default IS NULL, NULL, CONCAT('DEFAULT ', IF(extra LIKE '%DEFAULT_GENERATED%', CONCAT('(', column_default, ')'), QUOTE(column_default)))),
			IF(extra LIKE '%auto_increment%', 'AUTO_INCREMENT', NULL), IF(column_comment = '', NULL, CONCAT('COMMENT ', QUOTE(column_comment))))
		FROM information_schema.columns WHERE table_schema = DATABASE() AND table_name = ? ORDER BY ordinal_position`,
		"SELECT name, '', '', 0, FALSE, '' FROM pragma_table_info(?)"), []any{table},
		[]any{&c.Name, &c.Type, &c.Collation, &c.Length, &c.Unsigned, &c.Attributes}, func() { columns = append(columns, c) })
	return columns, err
}

// ForeignKey is a constraint on Table.
type ForeignKey struct{ Name, Table, Referenced string }

// Drop returns the statement that removes it.
func (k ForeignKey) Drop() string {
	return fmt.Sprintf("ALTER TABLE %s DROP FOREIGN KEY %s", Quote(k.Table), Quote(k.Name))
}

// ForeignKeysAcross returns MySQL's foreign keys that have just one end among the tables.
func (db DB) ForeignKeysAcross(ctx context.Context, tables []string) ([]ForeignKey, error) {
	among := func(name string) bool {
		return slices.ContainsFunc(tables, func(table string) bool { return strings.EqualFold(table, name) })
	}
	var keys []ForeignKey
	var k ForeignKey
	err := db.each(ctx, "SELECT constraint_name, table_name, referenced_table_name FROM information_schema.referential_constraints "+
		"WHERE constraint_schema = DATABASE() ORDER BY 2, 1", nil, []any{&k.Name, &k.Table, &k.Referenced}, func() {
		if among(k.Table) != among(k.Referenced) {
			keys = append(keys, k)
		}
	})
	return keys, err
}
