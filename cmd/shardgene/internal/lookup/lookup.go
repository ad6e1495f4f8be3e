// Package lookup reads a row and its descendants from one shard, without their models.
package lookup

import (
	"database/sql"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"gorm.io/gorm/clause"

	"github.com/shardgene/shardgene/orderno"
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
		if values[cell.Name] = nil; cell.Value.Valid {
			values[cell.Name] = new(cell.String())
		}
	}
	return json.Marshal(struct {
		Table  string             `json:"table"`
		Values map[string]*string `json:"values"`
	}{r.Table, values})
}

func (r Row) values(columns []string) (values []string) {
	for _, cell := range r.Cells {
		if cell.Value.Valid && slices.ContainsFunc(columns, func(name string) bool { return strings.EqualFold(name, cell.Name) }) {
			values = append(values, cell.Value.String)
		}
	}
	return values
}

// Family returns the rows that have the number as their own, then those that descend from them.
func Family(place shard.Place, tables []config.Table, id orderno.ID) ([]Row, error) {
	var family []Row
	// Each number leads to its children once, and a row is known by its own numbers, even in a cycle.
	followed := map[string]bool{}
	wanted := []string{id.String()}
	for generation := 0; len(wanted) > 0; generation++ {
		var next []string
		for _, table := range tables {
			columns := table.Parents
			if generation == 0 {
				columns = table.Numbers
			}
			rows, err := matching(place, table, columns, wanted)
			if err != nil {
				return nil, fmt.Errorf("shard %q: %w", place.Shard, err)
			}
			for _, row := range rows {
				own := row.values(table.Numbers)
				if len(own) > 0 && followed[table.Name+" "+own[0]] {
					continue
				}
				for _, number := range own {
					followed[table.Name+" "+number] = true
				}
				family, next = append(family, row), append(next, own...)
			}
		}
		if len(family) > maxRows {
			return nil, fmt.Errorf("%s has more than %d descendants; query its shard %q directly", id, maxRows, place.Shard)
		}
		wanted = next
	}
	return family, nil
}

func matching(place shard.Place, table config.Table, columns, numbers []string) (found []Row, err error) {
	if len(columns) == 0 {
		return nil, nil
	}
	query := place.DB.Table("?", clause.Table{Name: place.Tables[table.Name]}).Limit(maxRows + 1)
	for _, column := range columns {
		// As text, which an integer column converts exactly. A text column would compare an integer as a float.
		query = query.Or("? IN ?", clause.Column{Name: column}, numbers)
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
		if slices.ContainsFunc(row.values(columns), func(value string) bool { return slices.Contains(numbers, value) }) {
			found = append(found, row)
		}
	}
	if err != nil {
		return nil, err
	}
	return found, rows.Err()
}
