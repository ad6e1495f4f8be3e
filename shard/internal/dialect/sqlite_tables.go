package dialect

import (
	"context"
	"fmt"
	"math"
	"regexp"
	"strings"
)

// LooseKeyRemedy is for a text key that is declared with a collation such as NOCASE.
const LooseKeyRemedy = "remove its COLLATE, and have the application store and look up keys in one case"

// realType is SQLite's rule for the types that make a column hold floats.
var realType = regexp.MustCompile(`real|floa|doub`) //nolint:misspell // as SQLite's manual has it

func (sqlite) Tables(ctx context.Context, conn Conn) ([]string, error) {
	return texts(ctx, conn, "SELECT name FROM sqlite_master WHERE type IN ('table', 'view')")
}

func (sqlite) Definition(ctx context.Context, conn Conn, table string) (string, error) {
	statements, err := texts(ctx, conn,
		"SELECT sql FROM sqlite_master WHERE tbl_name = ? COLLATE NOCASE AND sql IS NOT NULL ORDER BY name", table)
	return strings.Join(statements, ";\n"), err
}

func (sqlite) Columns(ctx context.Context, conn Conn, table string) ([]Column, error) {
	return all(ctx, conn, `SELECT name, lower(type), ?,
		type LIKE '%int%' OR NOT (type = '' OR type LIKE '%char%' OR type LIKE '%clob%' OR type LIKE '%text%' OR type LIKE '%blob%'),
		NOT "notnull", upper(COALESCE(dflt_value, 'NULL')) <> 'NULL'
		FROM pragma_table_info(?)`, []any{int64(math.MaxInt64), table}, func(c *Column) []any {
		return []any{&c.Name, &c.Type, &c.Largest, &c.ReadsNumbers, &c.Nullable, &c.Defaulted}
	})
}

func (sqlite) uniqueIndexes(ctx context.Context, conn Conn, table string) (indexes []UniqueIndex, err error) {
	var name, column string
	// A partial index gets an extra part, so that it does not count as making its column unique.
	err = Each(ctx, conn,
		`SELECT IIF(l.origin = 'pk', 'PRIMARY', l.name), COALESCE(i.name, '')
		FROM pragma_index_list(?1) l, pragma_index_info(l.name) i WHERE l."unique"
		UNION ALL SELECT name, '' FROM pragma_index_list(?1) WHERE "unique" AND partial ORDER BY 1`,
		[]any{table}, []any{&name, &column}, func() error {
			indexes = withIndexColumn(indexes, name, column)
			return nil
		})
	return indexes, err
}

func (sqlite) ForeignKeys(context.Context, Conn) ([]ForeignKey, error) { return nil, nil }

func (sqlite) Shape(ctx context.Context, conn Conn, table string) ([]Part, error) {
	return shape(ctx, conn, table,
		`SELECT 'column ' || name, lower(type) || IIF("notnull", ' NOT NULL', '') || IIF(pk, ' PRIMARY KEY', '') ||
			COALESCE(' DEFAULT ' || dflt_value, '') FROM pragma_table_info(?) ORDER BY cid`,
		`SELECT DISTINCT IIF(l."unique", 'unique ', '') || 'index on (' ||
			(SELECT group_concat(COALESCE(name, 'an expression'), ', ') FROM pragma_index_info(l.name)) || ')', ''
			FROM pragma_index_list(?) l ORDER BY 1`)
}

func (sqlite) CheckGeneColumns(ctx context.Context, conn Conn, table string, columns []GeneColumn) (problem, remedy string, err error) {
	for _, c := range columns {
		name := c.Stored.Name
		if realType.MatchString(c.Stored.Type) {
			return fmt.Sprintf("the column %q has the type %s, which rounds large values", name, c.Stored.Type), "make it INTEGER or TEXT", nil
		}
		if c.Text && c.Formatted > 0 && c.Stored.ReadsNumbers {
			return fmt.Sprintf("the column %q has the type %s, which would round a formatted number that has only digits", name, c.Stored.Type),
				"make it TEXT", nil
		}
		if !c.Key || !c.Text || c.Binary {
			continue
		}
		// SQLite does not show a column's collation, but a compound query takes on that of its first part.
		var distinct int
		query := fmt.Sprintf("SELECT COUNT(*) FROM (SELECT %s FROM %s WHERE FALSE UNION VALUES ('a'), ('A'), ('a '))", Quote(name), Quote(table))
		if err := One(ctx, conn, query, &distinct); err != nil {
			return "", "", err
		}
		if distinct < 3 {
			return fmt.Sprintf("the column %q would match keys whose genes differ, since its collation is not BINARY", name), LooseKeyRemedy, nil
		}
	}
	return "", "", nil
}

func (sqlite) LastID(ctx context.Context, conn Conn, table, column string) (last int64, _ error) {
	err := Each(ctx, conn, "SELECT seq FROM sqlite_sequence s, pragma_table_info(s.name) c "+
		"WHERE s.name = ? COLLATE NOCASE AND c.name = ? COLLATE NOCASE AND c.pk", []any{table, column}, []any{&last}, func() error { return nil })
	if NoSuchTable(err) { // no table has AUTOINCREMENT
		return 0, nil
	}
	return last, err
}

// HighestID returns the highest value that a column has, or had from auto-increment, or 0.
func (d *Dialect) HighestID(ctx context.Context, conn Conn, table, column string) (highest int64, _ error) {
	if err := One(ctx, conn, fmt.Sprintf("SELECT COALESCE(MAX(%s), 0) FROM %s", Quote(column), Quote(table)), &highest); err != nil {
		return 0, err
	}
	last, err := d.LastID(ctx, conn, table, column)
	return max(highest, last), err
}
