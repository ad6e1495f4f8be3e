package catalog

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// ExactCollation tells apart all strings whose checksums differ: it is binary, and does not pad.
const ExactCollation = "CHARACTER SET utf8mb4 COLLATE utf8mb4_0900_bin"

// StoredColumn is a column as the database has it. SQLite tells only the name and the type.
type StoredColumn struct {
	Name, Type, Collation string
	Length                int64
	Unsigned              bool
	AutoIncrement         bool
	// ReadsNumbers marks a column of SQLite's that stores text such as '007' as a number.
	ReadsNumbers bool
	// Touched marks a column that every UPDATE sets to the time.
	Touched bool
	// Attributes is all that follows the type and the collation in its definition.
	Attributes string
}

// Columns describes a table. It returns nothing if the table does not exist.
func (db DB) Columns(ctx context.Context, table string) ([]StoredColumn, error) {
	var columns []StoredColumn
	var c StoredColumn
	err := db.each(ctx, db.pick(`SELECT column_name, data_type, COALESCE(collation_name, ''), COALESCE(character_maximum_length, 0), column_type LIKE '%unsigned%',
		extra LIKE '%auto_increment%', FALSE, extra LIKE '%on update%',
		CONCAT_WS(' ', IF(is_nullable = 'NO', 'NOT NULL', 'NULL'),
			IF(column_default IS NULL, NULL, CONCAT('DEFAULT ', IF(extra LIKE '%DEFAULT_GENERATED%', CONCAT('(', column_default, ')'), QUOTE(column_default)))),
			IF(extra LIKE '%auto_increment%', 'AUTO_INCREMENT', NULL), IF(column_comment = '', NULL, CONCAT('COMMENT ', QUOTE(column_comment))))
		FROM information_schema.columns WHERE table_schema = DATABASE() AND table_name = ? ORDER BY ordinal_position`,
		`SELECT name, lower(type), '', 0, FALSE, FALSE,
		type LIKE '%int%' OR NOT (type = '' OR type LIKE '%char%' OR type LIKE '%clob%' OR type LIKE '%text%' OR type LIKE '%blob%'),
		FALSE, '' FROM pragma_table_info(?)`), []any{table},
		[]any{&c.Name, &c.Type, &c.Collation, &c.Length, &c.Unsigned, &c.AutoIncrement, &c.ReadsNumbers, &c.Touched, &c.Attributes}, func() { columns = append(columns, c) })
	return columns, err
}

// ComparesLoosely tells that a column of SQLite's matches text in another case, or with spaces at its end.
// SQLite does not show a column's collation, but a compound query takes on that of its first part.
func (db DB) ComparesLoosely(ctx context.Context, table, column string) (loose bool, err error) {
	err = db.each(ctx, fmt.Sprintf("SELECT COUNT(*) < 3 FROM (SELECT %s FROM %s WHERE FALSE UNION VALUES ('a'), ('A'), ('a '))", Quote(column), Quote(table)),
		nil, []any{&loose}, func() {})
	return loose, err
}

// UniqueIndex is a unique index as the database has it. Columns holds those whose whole value is part of it.
type UniqueIndex struct {
	Name    string
	Columns []string
}

// Names tells whether the index, or one of its columns, has one of the names.
func (u UniqueIndex) Names(names []string) bool {
	return slices.ContainsFunc(append([]string{u.Name}, u.Columns...), func(own string) bool { return includes(names, own) })
}

func includes(names []string, name string) bool {
	return slices.ContainsFunc(names, func(other string) bool { return strings.EqualFold(other, name) })
}

// UniqueIndexes returns a table's unique indexes.
func (db DB) UniqueIndexes(ctx context.Context, table string) ([]UniqueIndex, error) {
	var indexes []UniqueIndex
	var name, column string
	err := db.each(ctx, db.pick(
		"SELECT index_name, IF(sub_part IS NULL, COALESCE(column_name, ''), '') FROM information_schema.statistics "+
			"WHERE table_schema = DATABASE() AND table_name = ? AND NOT non_unique ORDER BY index_name, seq_in_index",
		`SELECT l.name, COALESCE(i.name, '') FROM pragma_index_list(?) l, pragma_index_info(l.name) i WHERE l."unique" ORDER BY 1`,
	), []any{table}, []any{&name, &column}, func() {
		if len(indexes) == 0 || indexes[len(indexes)-1].Name != name {
			indexes = append(indexes, UniqueIndex{Name: name})
		}
		if last := &indexes[len(indexes)-1]; column != "" {
			last.Columns = append(last.Columns, column)
		}
	})
	return indexes, err
}

// ForeignKey is a constraint on Table.
type ForeignKey struct{ Name, Table, Referenced string }

// Drop returns the statement that removes it.
func (k ForeignKey) Drop() string {
	return fmt.Sprintf("ALTER TABLE %s DROP FOREIGN KEY %s", Quote(k.Table), Quote(k.Name))
}

// ForeignKeys returns MySQL's foreign keys.
func (db DB) ForeignKeys(ctx context.Context) (keys []ForeignKey, err error) {
	if db.Dialect != sqlplan.MySQL {
		return nil, nil
	}
	var k ForeignKey
	err = db.each(ctx, "SELECT constraint_name, table_name, referenced_table_name FROM information_schema.referential_constraints "+
		"WHERE constraint_schema = DATABASE() ORDER BY 2, 1", nil, []any{&k.Name, &k.Table, &k.Referenced}, func() { keys = append(keys, k) })
	return keys, err
}

// ForeignKeysAcross returns those that have just one end among the tables.
func (db DB) ForeignKeysAcross(ctx context.Context, tables []string) ([]ForeignKey, error) {
	keys, err := db.ForeignKeys(ctx)
	return slices.DeleteFunc(keys, func(k ForeignKey) bool { return includes(tables, k.Table) == includes(tables, k.Referenced) }), err
}
