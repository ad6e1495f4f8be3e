package models

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"gorm.io/gorm"
	gormschema "gorm.io/gorm/schema"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/placement"
)

// A foreign key works on shards only if it links gene columns of two sharded tables, since both rows are then
// on one shard.

// foreignKey is a foreign key that GORM would create for a relation.
type foreignKey struct {
	*gormschema.Constraint
	relation *gormschema.Relationship
}

// foreignKeyOf returns the relation's foreign key, or false if it gets none.
func foreignKeyOf(relation *gormschema.Relationship) (foreignKey, bool) {
	if relation.JoinTable != nil || relation.Field.IgnoreMigration {
		return foreignKey{}, false
	}
	constraint := relation.ParseConstraint()
	return foreignKey{constraint, relation}, constraint != nil && constraint.Schema != nil && relation.Polymorphic == nil
}

// keysOf returns all foreign keys of a relation. A many-to-many has one from its join table to each side.
func keysOf(relation *gormschema.Relationship) (keys []foreignKey) {
	sides := map[string]*gormschema.Relationship{relation.Name: relation}
	if relation.JoinTable != nil && !relation.Field.IgnoreMigration {
		sides = relation.JoinTable.Relationships.Relations
	}
	for _, name := range slices.Sorted(maps.Keys(sides)) {
		if key, ok := foreignKeyOf(sides[name]); ok {
			keys = append(keys, foreignKey{key.Constraint, relation})
		}
	}
	return keys
}

func (k foreignKey) touches(tables *placement.Schema) bool {
	return tables.Named(k.Schema.Table) != nil || tables.Named(k.ReferenceSchema.Table) != nil
}

func (k foreignKey) acts() bool { return k.OnDelete != "" || k.OnUpdate != "" }

func (k foreignKey) holds(tables *placement.Schema) bool {
	child, parent := tables.Named(k.Schema.Table), tables.Named(k.ReferenceSchema.Table)
	if child == nil || parent == nil || child.ByName() || parent.ByName() {
		return false
	}
	for i, key := range k.ForeignKeys {
		if child.Carries(key.DBName) && parent.Carries(k.References[i].DBName) {
			return true
		}
	}
	return false
}

func (k foreignKey) refusal(table string) error {
	return fault.Refuse(fault.ErrInvalidTable, table,
		fmt.Sprintf("the foreign key from %q to %q, for %s.%s, would join rows that can lie in different databases",
			k.Schema.Table, k.ReferenceSchema.Table, k.relation.Schema.Name, k.relation.Name),
		`check that in the application, and waive the key with the tag gorm:"constraint:-" on both sides' fields, `+
			`or all keys with DisableForeignKeyConstraintWhenMigrating`)
}

// CheckForeignKeys refuses a foreign key of a sharded model that cannot work on shards, if creates is true for
// either of its tables. A key with ON DELETE or ON UPDATE is always refused, since the application relies on
// that action.
func CheckForeignKeys(home *gorm.DB, tables *placement.Schema, creates func(table string) bool) error {
	if home.DisableForeignKeyConstraintWhenMigrating || home.IgnoreRelationshipsWhenMigrating {
		return nil
	}
	// Home's copies of the models also have the relations that only a model at home declares.
	models, err := Parse(home, tables.Lineage)
	for _, model := range slices.DeleteFunc(models, func(model *gormschema.Schema) bool { return model == nil }) {
		model.Relationships.Mux.RLock()
		relations := maps.Clone(model.Relationships.Relations)
		model.Relationships.Mux.RUnlock()
		for _, name := range slices.Sorted(maps.Keys(relations)) {
			for _, key := range keysOf(relations[name]) {
				if key.touches(tables) && !key.holds(tables) && (key.acts() || creates(key.Schema.Table) || creates(key.ReferenceSchema.Table)) {
					return key.refusal(model.Table)
				}
			}
		}
	}
	return err
}

// adoptJoinKeys copies the relations of GORM's generated join table to the private copy of that sharded table's
// model.
func adoptJoinKeys(models []*gormschema.Schema) {
	for _, owner := range models {
		for _, relation := range owner.Relationships.Many2Many {
			i := slices.IndexFunc(models, func(model *gormschema.Schema) bool { return model.Table == relation.JoinTable.Table })
			for name, side := range relation.JoinTable.Relationships.Relations {
				if i < 0 || models[i].Relationships.Relations[name] != nil || side.Field == nil {
					continue
				}
				own := *side
				own.Schema = models[i]
				models[i].Relationships.Relations[name] = &own
			}
		}
	}
}

// keepForeignKeys removes all relations from the private copies of the models, except those whose foreign keys
// are to be created. If mustStay is true for a table, adding a key would rebuild it, so it gets only the keys
// that have an action: nobody has explicitly asked for the others.
func (m Migrator) keepForeignKeys(models []*gormschema.Schema, mustStay func(table string) bool) {
	adoptJoinKeys(models)
	// Decide for all before removing any, since GORM looks at both relations of a pair to give them one key.
	var removals []func()
	for _, model := range models {
		for name, relation := range model.Relationships.Relations {
			key, ok := foreignKeyOf(relation)
			waived := m.Home.DisableForeignKeyConstraintWhenMigrating ||
				(ok && !key.acts() && (m.Home.IgnoreRelationshipsWhenMigrating || mustStay(key.Schema.Table)))
			if !ok || waived || !key.holds(m.Schema) {
				removals = append(removals, func() { delete(model.Relationships.Relations, name) })
			}
		}
	}
	for _, remove := range removals {
		remove()
	}
}

// suffixForeignKeys adds the suffix to each foreign key that a tag names, since that name must be
// unique in a MySQL database. A key that the table has under its plain name keeps that name.
func suffixForeignKeys(models []*gormschema.Schema, suffix string, existing []dialect.ForeignKey) {
	for _, model := range models {
		for _, relation := range model.Relationships.Relations {
			if relation.Schema != model {
				continue // GORM lists a parent's relation under the child as well
			}
			tag, constraint := relation.Field.TagSettings["CONSTRAINT"], relation.ParseConstraint()
			exists := func(k dialect.ForeignKey) bool {
				return k.Name == constraint.Name && strings.EqualFold(k.Table, constraint.Schema.Table)
			}
			if constraint != nil && strings.HasPrefix(tag, constraint.Name+",") && !slices.ContainsFunc(existing, exists) {
				relation.Field.TagSettings["CONSTRAINT"] = constraint.Name + suffix + tag[len(constraint.Name):]
			}
		}
	}
}
