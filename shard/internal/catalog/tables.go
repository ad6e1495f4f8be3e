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
	recorded := map[string]string{}
	var name, definition string
	if err := db.each(ctx, "SELECT name, definition FROM shardgene_tables WHERE shard = ?"+dialect.NoLimit, []any{shard},
		[]any{&name, &definition}, func() { recorded[name] = definition }); err != nil {
		return nil, err
	}
	either := maps.Clone(recorded)
	maps.Copy(either, wanted)
	var differences []TableDifference
	for _, name := range slices.Sorted(maps.Keys(either)) {
		if recorded[name] != wanted[name] {
			differences = append(differences, TableDifference{name, recorded[name], wanted[name]})
		}
	}
	return differences, nil
}
