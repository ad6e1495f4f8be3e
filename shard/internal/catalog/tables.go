package catalog

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/table"
)

// A definition is the text that records a sharded table's gene columns. Each format follows after this separator.
const beforeFormat = "; "

// Definitions returns the definition of each table, by name.
func Definitions(tables table.Lineage) map[string]string {
	list := func(names []string) string { return strings.Join(slices.Sorted(slices.Values(names)), ",") }
	definitions := map[string]string{}
	for _, t := range tables {
		definitions[t.Name] = fmt.Sprintf("key=%s numbers=%s parents=%s", t.Key, list(t.Numbers), list(t.Parents))
		if len(t.ShortIDs) > 0 {
			definitions[t.Name] += " short_ids=" + list(t.ShortIDs)
		}
		for _, column := range slices.Sorted(maps.Keys(t.Formats)) {
			definitions[t.Name] += fmt.Sprintf("%s%s: %s", beforeFormat, column, t.Formats[column])
		}
	}
	return definitions
}

// WithoutFormats returns a definition as a release without formats would record it.
func WithoutFormats(definition string) string {
	columns, _, _ := strings.Cut(definition, beforeFormat)
	return columns
}

// AddTable records a sharded table, unless it is recorded already.
func (db DB) AddTable(ctx context.Context, shard, name, definition string) error {
	return db.insert(ctx, "shardgene_tables", "shard, name, definition", shard, name, definition)
}

// AddFormats records the wanted definition, unless another has been recorded meanwhile.
func (db DB) AddFormats(ctx context.Context, shard string, d TableDifference) error {
	if d.Recorded == "" {
		return db.AddTable(ctx, shard, d.Name, d.Wanted)
	}
	return db.replaceDefinition(ctx, shard, d)
}

func (db DB) replaceDefinition(ctx context.Context, shard string, d TableDifference) error {
	return db.exec(ctx, "UPDATE shardgene_tables SET definition = ? WHERE shard = ? AND name = ? AND definition = ?",
		d.Wanted, shard, d.Name, d.Recorded)
}

// TableDifference is a sharded table whose definition differs between a catalog and a config. A definition is
// empty on the side that lacks the table.
type TableDifference struct{ Name, Recorded, Wanted string }

// AddsFormats reports whether the config only adds formats to columns that have none yet. No other change is
// allowed.
func (d TableDifference) AddsFormats() bool { return extends(d.Wanted, d.Recorded) }

// LacksFormats reports whether the config differs only by lacking formats that the catalog has recorded.
func (d TableDifference) LacksFormats() bool { return extends(d.Recorded, d.Wanted) }

func extends(longer, shorter string) bool {
	parts := strings.Split(longer, beforeFormat)
	return !slices.ContainsFunc(strings.Split(shorter, beforeFormat), func(part string) bool { return !slices.Contains(parts, part) })
}

// CompareTables compares the shard's recorded tables with the wanted definitions, which are keyed by table name.
func (db DB) CompareTables(ctx context.Context, shard string, wanted map[string]string) ([]TableDifference, error) {
	recorded, err := db.readTables(ctx, " WHERE shard = ?", shard)
	if err != nil {
		return nil, err
	}
	return recorded.Compare(shard, wanted), nil
}

// Tables holds the recorded definitions of a database, by shard and then by table.
type Tables map[string]map[string]string

// AllTables reads the recorded tables of all the database's shards.
func (db DB) AllTables(ctx context.Context) (Tables, error) { return db.readTables(ctx, "") }

func (db DB) readTables(ctx context.Context, where string, args ...any) (Tables, error) {
	all := Tables{}
	var shard, name, definition string
	err := db.each(ctx, "SELECT shard, name, definition FROM shardgene_tables"+where+dialect.NoLimit, args,
		[]any{&shard, &name, &definition}, func() {
			if all[shard] == nil {
				all[shard] = map[string]string{}
			}
			all[shard][name] = definition
		})
	return all, err
}

// Compare is CompareTables for tables that were read already.
func (t Tables) Compare(shard string, wanted map[string]string) []TableDifference {
	recorded := t[shard]
	either := map[string]string{}
	maps.Copy(either, recorded)
	maps.Copy(either, wanted)
	var differences []TableDifference
	for _, name := range slices.Sorted(maps.Keys(either)) {
		if recorded[name] != wanted[name] {
			differences = append(differences, TableDifference{name, recorded[name], wanted[name]})
		}
	}
	return differences
}
