package table

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/shardgene/shardgene/shard/internal/dialect"
)

// keyName returns the name of the table's key. If it has none, it suggests another table's, or "user_id".
func (tables Lineage) keyName(t Declared) string {
	name := t.Key
	for _, other := range tables {
		name = cmp.Or(name, other.Key)
	}
	return cmp.Or(name, "user_id")
}

// AddKey returns instructions, with SQL, for adding the key column to a table and backfilling it. The key is
// a BIGINT unless text is true.
func (tables Lineage) AddKey(t Declared, stored []dialect.Column, d *dialect.Dialect, text bool) (remedy string) {
	name := tables.keyName(t)
	table, key := dialect.Quote(t.Name), dialect.Quote(name)
	keyType, zero, index, limit, untouched := "BIGINT", "0", "", "", ""
	if text {
		keyType, zero = strings.TrimSpace("VARCHAR(191) "+d.ExactCollation), "''"
	}
	if d.AlterAddsIndex {
		index = ", ADD INDEX (" + key + ")"
	}
	if d.UpdateLimit {
		limit = " LIMIT 10000"
	}
	remedy = fmt.Sprintf("run ALTER TABLE %s ADD COLUMN %s %s NULL%s; ", table, key, keyType, index)
	for _, column := range stored {
		if strings.EqualFold(column.Name, name) {
			remedy = ""
		} else if column.Touched {
			untouched += fmt.Sprintf(", %[1]s = %[1]s", dialect.Quote(column.Name))
		}
	}
	remedy += "have the application set " + key + " on every new row; then "
	for _, column := range t.Parents {
		if parent, ok := tables.Parent(t, column); ok && parent.Table.Name != t.Name {
			source := "p." + dialect.Quote(tables.keyName(parent.Table))
			query := fmt.Sprintf("(SELECT %s FROM %s p WHERE p.%s = %s.%s)", source,
				dialect.Quote(parent.Table.Name), dialect.Quote(parent.Column), table, dialect.Quote(column))
			// A row that is loaded and saved meanwhile gets the zero value.
			return remedy + fmt.Sprintf("run UPDATE %[1]s SET %[2]s = %[3]s%[4]s "+
				"WHERE (%[2]s IS NULL AND %[3]s IS NOT NULL) OR (%[2]s = %[5]s AND %[3]s <> %[5]s)%[6]s; "+
				"repeat that until it changes no row",
				table, key, query, untouched, zero, limit)
		}
	}
	return remedy + "fill it in for the old rows; declare the References of its parents to be given that SQL"
}
