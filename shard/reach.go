package shard

import (
	"reflect"
	"slices"

	"gorm.io/gorm"
	gormschema "gorm.io/gorm/schema"

	"github.com/shardgene/shardgene/shard/internal/topology"
)

// mayGoOnToHome reports whether a call in GORM's default transaction may reach home after this statement: by a hook,
// by an association, or because a shard is in home's database.
func (c *Cluster) mayGoOnToHome(stmt *gorm.Statement) bool {
	shards := c.engine.Topology
	several := stmt.ReflectValue.Kind() != reflect.Struct || len(stmt.BuildClauses) == 0 || stmt.BuildClauses[0] != "INSERT"
	if several && slices.ContainsFunc(shards.Shards, func(s *topology.Shard) bool { return s.DB.SameAs(shards.Home) }) {
		return true
	}
	return stmt.Schema != nil && c.leadsHome(stmt, stmt.Schema, stmt.ReflectValue, 0)
}

func (c *Cluster) leadsHome(stmt *gorm.Statement, model *gormschema.Schema, rows reflect.Value, depth int) bool {
	early := model.BeforeSave || model.BeforeCreate || model.BeforeUpdate || model.BeforeDelete
	hooked := (early && depth > 0) || model.AfterSave || model.AfterCreate || model.AfterUpdate || model.AfterDelete
	if (hooked && !stmt.SkipHooks) || depth == deepestAssociation || (depth > 0 && c.engine.Schema.Named(model.Table) == nil) {
		return true
	}
	for _, relation := range associationsOf(model) {
		if depth == 0 && relation.Type == gormschema.BelongsTo {
			continue // it was saved before
		}
		for _, row := range structsOf(rows, model) {
			loaded := relation.Field.ReflectValueOf(stmt.Context, row)
			if structsOf(loaded, relation.FieldSchema) != nil &&
				(relation.JoinTable != nil || c.leadsHome(stmt, relation.FieldSchema, loaded, depth+1)) {
				return true
			}
		}
	}
	return false
}
