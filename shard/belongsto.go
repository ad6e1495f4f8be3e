package shard

import (
	"slices"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"
	"gorm.io/gorm/schema"

	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// Before it saves an order, GORM inserts its loaded User "unless it exists".
// That would be a write to a second database. If the row does exist, the insert
// changes nothing, so a read can take its place.

// savingOwnersKey marks the statements that save a belongs-to across the line between home and shards.
const savingOwnersKey = "shardgene:saving_owners"

func (c *Cluster) isSharded(model *schema.Schema) bool {
	return c.tables[sqlplan.Fold(model.Table)] != nil
}

// markingOwners wraps GORM's save_before_associations, which copies its settings to the statements that it runs.
func (c *Cluster) markingOwners(original func(*gorm.DB)) func(*gorm.DB) {
	return func(db *gorm.DB) {
		model := db.Statement.Schema
		if model != nil && slices.ContainsFunc(model.Relationships.BelongsTo, func(r *schema.Relationship) bool {
			return c.isSharded(r.FieldSchema) != c.isSharded(model)
		}) {
			if _, inherited := db.Statement.Settings.LoadOrStore(savingOwnersKey, true); !inherited {
				defer db.Statement.Settings.Delete(savingOwnersKey)
			}
		}
		original(db)
	}
}

// ownersExist tells that the statement is such an insert, and that all its rows are there.
func (c *conn) ownersExist(db *gorm.DB) bool {
	stmt := db.Statement
	onConflict, _ := stmt.Clauses["ON CONFLICT"].Expression.(clause.OnConflict)
	if c.tx == nil || !onConflict.DoNothing || stmt.Schema == nil || len(stmt.Schema.PrimaryFields) == 0 {
		return false
	}
	if _, marked := stmt.Settings.Load(savingOwnersKey); !marked {
		return false
	}
	// Rows without a primary key are left out here, and so make the count fall short.
	_, keys := schema.GetIdentityFieldValuesMap(stmt.Context, stmt.ReflectValue, stmt.Schema.PrimaryFields)
	if len(keys) == 0 {
		return false
	}
	column, values := schema.ToQueryValues(stmt.Table, stmt.Schema.PrimaryFieldDBNames, keys)
	var found int64
	err := db.Session(&gorm.Session{NewDB: true}).Table(stmt.Table).Where(clause.IN{Column: column, Values: values}).Count(&found).Error
	return db.AddError(err) != nil || found == int64(len(recordsOf(stmt)))
}
