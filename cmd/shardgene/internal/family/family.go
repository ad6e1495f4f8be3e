// Package family reads a row and its descendants from one shard, without their models.
package family

import (
	"database/sql"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"gorm.io/gorm/clause"

	"github.com/shardgene/shardgene/shard"
	"github.com/shardgene/shardgene/shard/config"
)

const maxRows = 10_000

// Cell is a column's value as text, which keeps every digit of a number or a DECIMAL.
type Cell struct {
	Name  string
	Value sql.NullString
}

// String spells NULL, and binary data in hexadecimal.
func (c Cell) String() string {
	switch {
	case !c.Value.Valid:
		return "NULL"
	case !utf8.ValidString(c.Value.String):
		return fmt.Sprintf("0x%X", c.Value.String)
	}
	return c.Value.String
}

// Row is a row with the name that its table has on the shard.
type Row struct {
	Table string
	Cells []Cell
}

// MarshalJSON writes {"table": name, "values": {column: text or null}}.
func (r Row) MarshalJSON() ([]byte, error) {
	values := map[string]*string{}
	for _, cell := range r.Cells {
		values[cell.Name] = nil
		if cell.Value.Valid {
			values[cell.Name] = new(cell.String())
		}
	}
	return json.Marshal(struct {
		Table  string             `json:"table"`
		Values map[string]*string `json:"values"`
	}{r.Table, values})
}

func (r Row) value(column string) (string, bool) {
	for _, cell := range r.Cells {
		if strings.EqualFold(column, cell.Name) {
			return cell.Value.String, cell.Value.Valid
		}
	}
	return "", false
}

// held is a number in a table's column.
type held struct {
	table, column, number string
	short                 bool
}

// OfNumber returns the rows that have the number as their own, and then their descendants. spellings lists the
// number in each of its formats.
func OfNumber(place shard.Place, file *config.File, spellings []string) ([]Row, error) {
	return descend(place, file, spellings[0], func(table config.Table) ([]Row, error) {
		wanted := map[string][]string{}
		for _, column := range table.Numbers {
			wanted[column] = spellings
		}
		return having(place, table, wanted)
	})
}

// OfValue is OfNumber for the rows in which a column equals the value, by its own collation.
func OfValue(place shard.Place, file *config.File, table, column, value string) ([]Row, error) {
	return descend(place, file, value, func(t config.Table) ([]Row, error) {
		if t.Name != table {
			return nil, nil
		}
		return matching(place, t, map[string][]string{column: {value}})
	})
}

// descend returns the rows that first finds in each table, and then their descendants, level by level.
func descend(place shard.Place, file *config.File, sought string, first func(config.Table) ([]Row, error)) ([]Row, error) {
	var family []Row
	// A row is identified by its own numbers and followed only once, so a cycle ends.
	followed := map[held]bool{}
	for read := first; read != nil; {
		var next []held
		for _, table := range file.Tables {
			rows, err := read(table)
			if err != nil {
				return nil, fmt.Errorf("shard %q: %w", place.Shard, err)
			}
			for _, row := range rows {
				var own []held
				for _, column := range slices.Concat(table.Numbers, table.ShortIDs) {
					if value, ok := row.value(column); ok {
						own = append(own, held{table.Name, column, value, slices.Contains(table.ShortIDs, column)})
					}
				}
				if len(own) > 0 && followed[own[0]] {
					continue
				}
				for _, h := range own {
					followed[h] = true
				}
				family, next = append(family, row), append(next, own...)
			}
		}
		if len(family) > maxRows {
			return nil, fmt.Errorf("%.40q has more than %d descendants; query its shard %q directly", sought, maxRows, place.Shard)
		}
		if read = nil; len(next) > 0 {
			read = func(table config.Table) ([]Row, error) { return having(place, table, childOf(file, table, next)) }
		}
	}
	return family, nil
}

// childOf returns the numbers to look for in each of the table's parent columns. An old number or a short id is unique only
// in its own column, so it is looked for only in columns that refer to that one.
func childOf(file *config.File, table config.Table, parents []held) map[string][]string {
	wanted := map[string][]string{}
	for _, column := range table.Parents {
		parent, number, known := file.Parent(table, column)
		for _, h := range parents {
			if (known && parent.Name == h.table && number == h.column) ||
				(!file.IsOld(h.number) && !h.short && !slices.Contains(parent.ShortIDs, number)) {
				wanted[column] = append(wanted[column], h.number)
			}
		}
	}
	return wanted
}

// having is like matching, but drops the rows that match only because the database has converted text to a number.
func having(place shard.Place, table config.Table, wanted map[string][]string) ([]Row, error) {
	rows, err := matching(place, table, wanted)
	return slices.DeleteFunc(rows, func(row Row) bool {
		for column, numbers := range wanted {
			if value, ok := row.value(column); ok &&
				slices.ContainsFunc(numbers, func(number string) bool { return strings.EqualFold(number, value) }) {
				return false
			}
		}
		return true
	}), err
}

func matching(place shard.Place, table config.Table, wanted map[string][]string) (found []Row, err error) {
	columns := slices.Sorted(maps.Keys(wanted))
	if len(columns) == 0 {
		return nil, nil
	}
	query := place.DB.Table("?", clause.Table{Name: place.Tables[table.Name]}).Limit(maxRows + 1)
	for _, column := range columns {
		// Pass the values as text, which an integer column converts exactly. A text column would compare an integer
		// as a float.
		query = query.Or("? IN ?", clause.Column{Name: column}, wanted[column])
	}
	for _, column := range table.GeneColumns() {
		query = query.Order(clause.OrderByColumn{Column: clause.Column{Name: column}})
	}
	rows, err := query.Rows()
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	names, err := rows.Columns()
	for err == nil && rows.Next() {
		row, targets := Row{Table: place.Tables[table.Name], Cells: make([]Cell, len(names))}, make([]any, len(names))
		for i, name := range names {
			row.Cells[i].Name, targets[i] = name, &row.Cells[i].Value
		}
		err = rows.Scan(targets...)
		found = append(found, row)
	}
	if err != nil {
		return nil, err
	}
	return found, rows.Err()
}
