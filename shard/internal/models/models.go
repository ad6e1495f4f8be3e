// Package models is the part of the GORM front that reads and migrates GORM's models.
//
// It turns a model into a table's description, a dialector into a pool's source, and the rows of
// a Create into values. The packages below it know nothing of GORM.
package models

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"gorm.io/gorm"
	gormschema "gorm.io/gorm/schema"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/engine"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/placement"
	"github.com/shardgene/shardgene/shard/internal/table"
)

// NewSchema describes the declared tables from their models, with db's naming strategy.
func NewSchema(db *gorm.DB, d *dialect.Dialect, cfg engine.Config) (*placement.Schema, error) {
	parsed, err := Parse(db, cfg.Tables)
	if err != nil {
		return nil, err
	}
	declared, shapes := slices.Clone(cfg.Tables), make([]*table.Shape, len(parsed))
	for i, model := range parsed {
		if model != nil {
			declared[i], shapes[i] = withStoredNames(declared[i], model), shapeOf(model)
		}
	}
	for _, model := range parsed {
		if model != nil {
			addAssociations(model, declared, shapes)
		}
	}
	var suffixes []string
	for _, s := range cfg.Shards {
		suffixes = append(suffixes, s.Suffix)
	}
	rules := placement.NewRules(cfg.Layout, cfg.IsOld)
	rules.OldBelow, rules.OldByRule = int64(cfg.OldBelow), cfg.OldByRule
	return placement.New(d, rules, declared, shapes, suffixes)
}

// Parse returns each table's model as db parses it, or nil for a table without one. All are parsed
// before any is used, since a parent's model gives its column types to its children's.
func Parse(db *gorm.DB, declared table.Lineage) ([]*gormschema.Schema, error) {
	parsed := make([]*gormschema.Schema, len(declared))
	for i, t := range declared {
		if t.Model == nil {
			continue
		}
		stmt := &gorm.Statement{DB: db}
		if err := stmt.Parse(t.Model); err != nil {
			return nil, fault.Refuse(fault.ErrInvalidTable, fmt.Sprintf("%T", t.Model), err.Error(), "set Model to a pointer to a GORM model")
		}
		parsed[i] = stmt.Schema
	}
	return parsed, nil
}

// withStoredNames replaces the names of Go fields by those of their columns.
func withStoredNames(t table.Declared, model *gormschema.Schema) table.Declared {
	stored := func(name string) string {
		if field := model.LookUpField(name); field != nil && field.DBName != "" {
			return field.DBName
		}
		return name
	}
	t.Name, t.Key, t.Tag = model.Table, stored(t.Key), stored(t.Tag)
	for _, names := range []*[]string{&t.Numbers, &t.ShortIDs, &t.Parents, &t.PerShard, &t.Lookups} {
		*names = slices.Clone(*names)
		for i, name := range *names {
			(*names)[i] = stored(name)
		}
	}
	t.References, t.Formats = renameKeys(t.References, stored), renameKeys(t.Formats, stored)
	return t
}

func renameKeys[V any](byName map[string]V, rename func(string) string) map[string]V {
	renamed := map[string]V{}
	for name, value := range byName {
		renamed[rename(name)] = value
	}
	return renamed
}

func shapeOf(model *gormschema.Schema) *table.Shape {
	shape := &table.Shape{}
	if len(model.PrimaryFields) > 0 {
		shape.Unique = append(shape.Unique, table.KeyOn(table.PrimaryKey, model.PrimaryFieldDBNames...))
	}
	for _, name := range model.DBNames {
		field := model.FieldsByDBName[name]
		c := table.NewColumn(name, string(field.DataType), field.Size)
		c.Temporal = c.Temporal || field.GORMDataType == gormschema.Time
		c.Sortable = c.Sortable && field.Creatable && !field.IgnoreMigration
		c.Primary, c.NotNull, c.AutoIncrement = field.PrimaryKey, field.NotNull || field.PrimaryKey, field.AutoIncrement
		if kind := field.IndirectFieldType.Kind(); kind >= reflect.Int && kind <= reflect.Uint64 {
			c.GoBits, c.GoSigned = field.IndirectFieldType.Bits(), kind <= reflect.Int64
		}
		if shape.Columns = append(shape.Columns, c); field.Unique || field.AutoIncrement {
			shape.Unique = append(shape.Unique, table.KeyOn(name, name))
		}
	}
	for _, index := range model.ParseIndexes() {
		if !strings.EqualFold(index.Class, "UNIQUE") {
			continue
		}
		key := table.KeyOn(index.Name)
		key.Parts, key.Partial = len(index.Fields), index.Where != ""
		for _, part := range index.Fields {
			key.Over = append(key.Over, part.DBName)
			if part.Expression == "" && part.Length == 0 && part.Collate == "" {
				key.Columns = append(key.Columns, part.DBName)
			}
		}
		shape.Unique = append(shape.Unique, key)
	}
	return shape
}

// addAssociations records which columns of sharded tables refer to each other through the model's associations.
// A parent column without a declared reference gets the association's.
func addAssociations(model *gormschema.Schema, declared table.Lineage, shapes []*table.Shape) {
	indexOf := func(field *gormschema.Field) int {
		return slices.IndexFunc(declared, func(t table.Declared) bool { return strings.EqualFold(t.Name, field.Schema.Table) })
	}
	for _, name := range slices.Sorted(maps.Keys(model.Relationships.Relations)) {
		relation := model.Relationships.Relations[name]
		for _, ref := range relation.References {
			if ref.PrimaryKey == nil {
				continue
			}
			child, parent := indexOf(ref.ForeignKey), indexOf(ref.PrimaryKey)
			if child < 0 || parent < 0 || shapes[child] == nil {
				continue
			}
			from, to := ref.ForeignKey.DBName, table.Ref{Table: declared[parent].Name, Column: ref.PrimaryKey.DBName}
			for _, column := range shapes[child].Columns {
				if column.Name == from {
					column.Refers = append(column.Refers, to)
				}
			}
			isLink := slices.Contains(declared[child].Parents, from) && slices.Contains(declared[parent].Own(), to.Column)
			if references := declared[child].References; isLink && relation.Polymorphic == nil && references[from] == "" {
				references[from] = to.Table + "." + to.Column
			}
		}
	}
}
