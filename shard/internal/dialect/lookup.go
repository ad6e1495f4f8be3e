package dialect

import (
	"context"
	"database/sql/driver"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/shardgene/shardgene/shard/internal/carry"
)

// Indexable is what a look-up index needs to know about a stored column.
type Indexable struct {
	// Problem says why the column cannot have a look-up index.
	Problem string
	// Type is a SQL type that holds all the column's values, and compares them in the same way.
	Type string
	// Leads is true if an index of the table starts with the whole column. Unique is true if such an index is
	// unique and has no other column.
	Leads, Unique bool
}

// indexer is the part of an engine that look-up indexes need.
type indexer interface {
	Indexable(ctx context.Context, conn Conn, table, column string) (Indexable, error)
	// EntryOptions ends the CREATE TABLE of an index's entries.
	EntryOptions() string
	// OnDuplicate is the clause that makes an INSERT update a row with the same key.
	OnDuplicate(assignments string) string
	// EntryValue converts a value read from a column of type typ, an Indexable's Type, to
	// an argument that matches it.
	EntryValue(typ string, v driver.Value) driver.Value
	// RaiseDuplicate returns a statement that changes nothing, and fails with a duplicate key error. message
	// is the text to report instead of the server's, or is empty if the server's text is right.
	RaiseDuplicate(table, column, index string, value driver.Value) (statement, message string)
	// OutwaitWriters returns a statement that waits briefly until the table has no writers. It is empty where
	// a locking read does that.
	OutwaitWriters(table string, ownConnection bool) string
}

const missingColumn = "is missing"

// longestEntry is the most characters that fit into InnoDB's key of 3,072 bytes, beside a gene.
const longestEntry = 764

func (m mysql) Indexable(ctx context.Context, conn Conn, table, column string) (found Indexable, err error) {
	columns, err := m.Columns(ctx, conn, table)
	i := slices.IndexFunc(columns, func(c Column) bool { return strings.EqualFold(c.Name, column) })
	if i < 0 {
		return Indexable{Problem: missingColumn}, err
	}
	// The types are wide, so that the column can be widened without a new index.
	switch c := columns[i]; {
	case mysqlType(c.Type, "", "").Kind == Integer && c.Unsigned:
		found.Type = "BIGINT UNSIGNED"
	case mysqlType(c.Type, "", "").Kind == Integer:
		found.Type = "BIGINT"
	case strings.HasSuffix(c.Type, "char") && c.Length <= longestEntry:
		found.Type = fmt.Sprintf("VARCHAR(%d) COLLATE %s", longestEntry, c.Collation)
	case strings.HasSuffix(c.Type, "binary") && c.Length <= 4*longestEntry:
		found.Type = fmt.Sprintf("VARBINARY(%d)", 4*longestEntry)
	default:
		return Indexable{Problem: fmt.Sprintf("has the type %s, and not that of an integer, or of text of at most %d characters",
			c.Type, longestEntry)}, nil
	}
	var generated bool
	err = Each(ctx, conn, "SELECT COUNT(*) > 0, COALESCE(MAX(alone), 0), "+
		"(SELECT COALESCE(generation_expression, '') <> '' FROM information_schema.columns"+ofTable+" AND column_name = ?) "+
		"FROM (SELECT COUNT(*) = 1 AND NOT MAX(non_unique) AS alone FROM information_schema.statistics"+ofTable+" AND index_type = 'BTREE' "+
		"GROUP BY index_name HAVING MAX(seq_in_index = 1 AND column_name = ? AND sub_part IS NULL)) leading_indexes",
		[]any{table, column, table, column}, []any{&found.Leads, &found.Unique, &generated}, func() error { return nil })
	if generated {
		found.Problem = "is generated, so it changes unseen"
	}
	return found, err
}

func (mysql) EntryOptions() string { return " ENGINE=InnoDB ROW_FORMAT=DYNAMIC" }

func (mysql) OnDuplicate(assignments string) string { return "ON DUPLICATE KEY UPDATE " + assignments }

func (mysql) EntryValue(typ string, v driver.Value) driver.Value {
	raw, isBytes := v.([]byte)
	switch {
	case !isBytes || strings.HasPrefix(typ, "VARBINARY"):
		return v
	case strings.HasPrefix(typ, "VARCHAR"):
		return string(raw)
	}
	if n, err := strconv.ParseInt(string(raw), 10, 64); err == nil {
		return n
	}
	n, _ := strconv.ParseUint(string(raw), 10, 64)
	return n
}

func (mysql) RaiseDuplicate(table, _, index string, value driver.Value) (statement, message string) {
	const longestMessage, words = 128, "Duplicate entry '%.*s' for key '%s'"
	key := table + "." + index
	if len(key) > 90 {
		key = index
	}
	if raw, isBytes := value.([]byte); isBytes {
		value = string(raw)
	}
	shown := strings.Map(func(r rune) rune {
		if r > 0xFFFF || r == utf8.RuneError {
			return '?' // as MySQL shows what a message cannot hold
		}
		return r
	}, fmt.Sprint(value))
	text := fmt.Sprintf(words, max(min(64, longestMessage-len(words)-utf8.RuneCountInString(key)), 0), shown, key)
	return fmt.Sprintf("SIGNAL SQLSTATE '23000' SET MYSQL_ERRNO = %d, MESSAGE_TEXT = %s", duplicateKey, carry.Literal(text)), ""
}

func (mysql) OutwaitWriters(string, bool) string { return "" }

func (s sqlite) Indexable(ctx context.Context, conn Conn, table, column string) (found Indexable, err error) {
	fields, err := s.fields(ctx, conn, table)
	i := slices.IndexFunc(fields, func(f Field) bool { return strings.EqualFold(f.Name, column) })
	if i < 0 {
		return Indexable{Problem: missingColumn}, err
	}
	field := fields[i]
	declared, collation, _ := strings.Cut(strings.ToUpper(field.Declared), " COLLATE ")
	has := func(words ...string) bool {
		return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(declared, word) })
	}
	switch {
	case field.Unlisted:
		return Indexable{Problem: "is generated, so it changes unseen"}, nil
	case field.Kind == Integer:
		found.Type = "INTEGER"
	case field.Kind != Unshippable && has("CHAR", "CLOB", "TEXT"):
		found.Type = "TEXT"
	case field.Kind != Unshippable && has("BLOB"):
		found.Type = "BLOB"
	default:
		return Indexable{Problem: fmt.Sprintf("has the type %s, and not that of an integer or of text", field.Declared)}, nil
	}
	if collation != "" {
		found.Type += " COLLATE " + collation
	} else {
		collation = "BINARY"
	}
	// A primary key that is the rowid is in no list of indexes.
	err = Each(ctx, conn, `SELECT COUNT(*) > 0, COALESCE(MAX(alone), 0) FROM (
		SELECT l."unique" AND (SELECT COUNT(*) FROM pragma_index_info(l.name)) = 1 AS alone
		FROM pragma_index_list(?1) l, pragma_index_xinfo(l.name) i
		WHERE NOT l.partial AND i.seqno = 0 AND i.name = ?2 COLLATE NOCASE AND i.coll = ?3 COLLATE NOCASE
		UNION ALL SELECT 1 FROM pragma_table_info(?1) WHERE pk > 0 GROUP BY pk > 0
		HAVING COUNT(*) = 1 AND name = ?2 COLLATE NOCASE AND upper(type) = 'INTEGER')`,
		[]any{table, column, collation}, []any{&found.Leads, &found.Unique}, func() error { return nil })
	return found, err
}

// EntryOptions keeps an integer from becoming the rowid, which takes no other kind of value.
func (sqlite) EntryOptions() string { return " WITHOUT ROWID" }

func (sqlite) OnDuplicate(assignments string) string {
	return "ON CONFLICT DO UPDATE SET " + assignments
}

func (sqlite) EntryValue(_ string, v driver.Value) driver.Value { return v }

// RaiseDuplicate inserts a copy of a catalog row, since in SQLite only a constraint can raise that error.
func (sqlite) RaiseDuplicate(table, column, _ string, _ driver.Value) (statement, message string) {
	return "INSERT INTO shardgene_shards SELECT * FROM shardgene_shards LIMIT 1",
		sqliteConstraint + ": UNIQUE constraint failed: " + table + "." + column
}

// OutwaitWriters takes the file's write lock. A context cannot cancel that wait, so the timeout is short.
func (sqlite) OutwaitWriters(table string, ownConnection bool) (statement string) {
	if ownConnection {
		statement = "PRAGMA busy_timeout = 20; "
	}
	return statement + "DELETE FROM " + Quote(table) + " WHERE FALSE"
}
