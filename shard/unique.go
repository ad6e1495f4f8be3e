package shard

import (
	"fmt"
	"slices"
	"strings"

	"gorm.io/gorm/schema"

	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// uniqueKey is a primary key, a unique column or a unique index.
type uniqueKey struct {
	name   string
	fields []*schema.Field
	// whole holds the fields whose entire value is part of the key.
	whole []*schema.Field
}

func uniqueKeys(model *schema.Schema) []uniqueKey {
	var keys []uniqueKey
	if len(model.PrimaryFields) > 0 {
		keys = append(keys, uniqueKey{name: "PRIMARY", fields: model.PrimaryFields, whole: model.PrimaryFields})
	}
	for _, field := range model.Fields {
		if field.DBName != "" && (field.Unique || field.AutoIncrement) {
			keys = append(keys, uniqueKey{name: field.DBName, fields: []*schema.Field{field}, whole: []*schema.Field{field}})
		}
	}
	for _, index := range model.ParseIndexes() {
		if !strings.EqualFold(index.Class, "UNIQUE") {
			continue
		}
		key := uniqueKey{name: index.Name}
		for _, part := range index.Fields {
			key.fields = append(key.fields, part.Field)
			if part.Expression == "" && part.Length == 0 && part.Collate == "" {
				key.whole = append(key.whole, part.Field)
			}
		}
		keys = append(keys, key)
	}
	return keys
}

// checkUniqueKeys accepts a unique key if rows that clash on it must share a
// gene, and so meet in one shard.
func (t *table) checkUniqueKeys(model *schema.Schema, declared Table) error {
	for _, column := range t.Carriers {
		if column.Role == sqlplan.Parent {
			column.MayBeZero = declared.Key != "" || len(declared.Parents) > 1
			column.Detachable = declared.Key != "" || len(declared.Numbers) > 0
		}
	}
	unused := slices.Clone(declared.PerShard)
	for _, key := range uniqueKeys(model) {
		names := func(name string) bool {
			return name == key.name || slices.Contains(key.fields, model.LookUpField(name))
		}
		unused = slices.DeleteFunc(unused, names)
		if column := t.column(key.fields[0]); column != nil && len(key.fields) == 1 {
			column.UniqueAlone = true
		}
		if key.name == "PRIMARY" || !key.fields[0].PrimaryKey || len(key.fields) > 1 {
			t.uniqueKeys++
		}
		if t.anchor(key) {
			continue
		}
		t.judgedUnique = append(t.judgedUnique, key.name)
		for _, field := range key.fields {
			t.judgedUnique = append(t.judgedUnique, field.DBName)
		}
		switch {
		case slices.ContainsFunc(declared.PerShard, names):
			t.perShard = append(t.perShard, key)
			if column := t.column(key.fields[0]); column != nil && key.name == "PRIMARY" {
				column.PerShardID = true
			}
		case len(key.fields) == 1 && key.fields[0].AutoIncrement:
			t.object(fmt.Sprintf("the auto-increment column %q would repeat its values on every shard", key.fields[0].DBName),
				"list it in Numbers, or in PerShard if repeats do no harm")
		default:
			t.object(fmt.Sprintf("the unique key %q has no gene column, so only each shard by itself could enforce it", key.name),
				"add the key, a number or a parent to it, or list it in PerShard")
		}
	}
	if len(unused) > 0 {
		return t.invalid(fmt.Sprintf("PerShard names %q, which is no unique index or column of one", unused[0]), "correct or remove it")
	}
	return nil
}

// anchor tells whether the key has a gene column. If that is only an optional
// parent, zero is no longer allowed in it, since zeros on two shards would clash unseen.
func (t *table) anchor(key uniqueKey) bool {
	var optional *sqlplan.Column
	for _, field := range key.whole {
		if column := t.column(field); column != nil && column.MayBeZero {
			optional = column
		} else if column != nil && column.Role != sqlplan.Plain {
			return true
		}
	}
	if optional != nil {
		optional.MayBeZero = false
	}
	return optional != nil
}
