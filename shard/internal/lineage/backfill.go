package lineage

import (
	"cmp"
	"fmt"

	"github.com/shardgene/shardgene/shard/internal/catalog"
)

// keyName returns the name of the table's key, or a fitting one if it has none.
func (tables Tables) keyName(t Table) string {
	name := t.Key
	for _, other := range tables {
		name = cmp.Or(name, other.Key)
	}
	return cmp.Or(name, "user_id")
}

// AddKey tells how to give a table's rows their key. keyType is empty if the column is there already.
func (tables Tables) AddKey(t Table, keyType string, mysql bool) (remedy string) {
	table, key := catalog.Quote(t.Name), catalog.Quote(tables.keyName(t))
	index, limit := "", ""
	if mysql {
		index, limit = ", ADD INDEX ("+key+")", " LIMIT 10000"
	}
	if keyType != "" {
		remedy = fmt.Sprintf("run ALTER TABLE %s ADD COLUMN %s %s NULL%s; ", table, key, keyType, index)
	}
	remedy += "have the application set " + key + " on every new row; then "
	for _, column := range t.Parents {
		if parent, ok := tables.Parent(t, column); ok && parent.Table.Name != t.Name {
			from := fmt.Sprintf("FROM %s p WHERE p.%s = %s.%s", catalog.Quote(parent.Table.Name), catalog.Quote(parent.Column), table, catalog.Quote(column))
			source := "p." + catalog.Quote(tables.keyName(parent.Table))
			return remedy + fmt.Sprintf("run UPDATE %s SET %s = (SELECT %s %s) WHERE %s IS NULL AND EXISTS (SELECT 1 %s AND %s IS NOT NULL)%s; repeat that until it changes no row",
				table, key, source, from, key, from, source, limit)
		}
	}
	return remedy + "fill it in for the old rows; declare the References of its parents to be given that SQL"
}
