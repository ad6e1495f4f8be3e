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
	return db.insert(ctx, "shardgene_tables", []string{"shard", "name", "definition"}, []any{shard, name, definition})
}

// AddFormats records the wanted definition, unless another has been recorded meanwhile.
func (db DB) AddFormats(ctx context.Context, shard string, d TableDifference) error {
	if d.Recorded == "" {
		return db.AddTable(ctx, shard, d.Name, d.Wanted)
	}
	_, err := db.Conn.ExecContext(ctx, "UPDATE shardgene_tables SET definition = ? WHERE shard = ? AND name = ? AND definition = ?",
		d.Wanted, shard, d.Name, d.Recorded)
	return err
}

// TableDifference is a sharded table whose definition differs between a catalog and a config. It is empty where the table is missing.
type TableDifference struct{ Name, Recorded, Wanted string }

// AddsFormats tells that the config differs only by formats for columns that have none yet. That is the one change that is allowed.
func (d TableDifference) AddsFormats() bool { return extends(d.Wanted, d.Recorded) }

// LacksFormats is the reverse.
func (d TableDifference) LacksFormats() bool { return extends(d.Recorded, d.Wanted) }

func extends(longer, shorter string) bool {
	parts := strings.Split(longer, beforeFormat)
	return !slices.ContainsFunc(strings.Split(shorter, beforeFormat), func(part string) bool { return !slices.Contains(parts, part) })
}

// CompareTables holds the shard's recorded tables against the wanted definitions, both by name.
func (db DB) CompareTables(ctx context.Context, shard string, wanted map[string]string) ([]TableDifference, error) {
	recorded := map[string]string{}
	var name, definition string
	if err := db.each(ctx, "SELECT name, definition FROM shardgene_tables WHERE shard = ?"+dialect.NoLimit, []any{shard},
		[]any{&name, &definition}, func() { recorded[name] = definition }); err != nil {
		return nil, err
	}
	names := slices.AppendSeq(slices.Collect(maps.Keys(recorded)), maps.Keys(wanted))
	slices.Sort(names)
	var differences []TableDifference
	for _, name := range slices.Compact(names) {
		if recorded[name] != wanted[name] {
			differences = append(differences, TableDifference{name, recorded[name], wanted[name]})
		}
	}
	return differences, nil
}
