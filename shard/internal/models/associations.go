package models

import (
	"reflect"
	"slices"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"
	"gorm.io/gorm/logger"
	gormschema "gorm.io/gorm/schema"

	"github.com/shardgene/shardgene/shard/internal/placement"
	"github.com/shardgene/shardgene/shard/internal/route"
	"github.com/shardgene/shardgene/shard/internal/table"
)

// Whenever GORM saves a model, it also upserts the loaded associations, such as an order's User. That would be
// a write to a second database. But if those rows already exist, the upsert changes nothing, so a read can
// replace it.

// savingLoadedKey marks the statements that save the associations of a model with a refusable relation.
const savingLoadedKey = "shardgene:saving_loaded"

// markingLoaded sets savingLoadedKey around one of GORM's association callbacks, which copies its settings to
// the statements that it runs.
func markingLoaded(tables *placement.Schema, original func(*gorm.DB)) func(*gorm.DB) {
	return func(db *gorm.DB) {
		if model := db.Statement.Schema; model != nil && len(model.Relationships.Relations) > 0 && hasRefusableRelation(tables, model) {
			if _, inherited := db.Statement.Settings.LoadOrStore(savingLoadedKey, true); !inherited {
				defer db.Statement.Settings.Delete(savingLoadedKey)
			}
		}
		original(db)
	}
}

// hasRefusableRelation reports whether saving one of the model's associations could be refused: it links home
// and a shard, or its table has a PerShard key.
func hasRefusableRelation(tables *placement.Schema, model *gormschema.Schema) bool {
	sharded := tables.Named(model.Table) != nil
	refusable := func(r *gormschema.Relationship) bool {
		other := tables.Named(r.FieldSchema.Table)
		return (other != nil) != sharded || (other != nil && len(other.PerShard) > 0)
	}
	r := &model.Relationships
	return slices.ContainsFunc(r.BelongsTo, refusable) || slices.ContainsFunc(r.HasOne, refusable) ||
		slices.ContainsFunc(r.HasMany, refusable) || slices.ContainsFunc(r.Many2Many, refusable)
}

// AlreadySaved reports whether the statement is an upsert of loaded associations that would change nothing.
func AlreadySaved(tables *placement.Schema, db *gorm.DB) bool {
	fields, keys := loadedKeys(tables, db.Statement)
	return keys != nil && countStored(db, fields, keys...) == int64(len(keys))
}

// CountOfSaved is AlreadySaved for a dry run. It builds, but does not send, the query that counts the upsert's
// stored rows, and returns the count at which all are stored. For any other statement it returns nil.
func CountOfSaved(tables *placement.Schema, db *gorm.DB) (count *gorm.Statement, all int64) {
	fields, keys := loadedKeys(tables, db.Statement)
	if keys == nil {
		return nil, 0
	}
	return matchingKeys(db, fields, keys).Session(&gorm.Session{DryRun: true, Logger: logger.Discard}).Count(new(int64)).Statement,
		int64(len(keys))
}

// loadedFields returns the fields that an upsert of loaded associations matches or sets, or nil for any other
// statement.
func loadedFields(tables *placement.Schema, stmt *gorm.Statement) []*gormschema.Field {
	onConflict, upsert := stmt.Clauses["ON CONFLICT"].Expression.(clause.OnConflict)
	if !upsert || onConflict.UpdateAll || stmt.Schema == nil || len(stmt.Schema.PrimaryFields) == 0 {
		return nil
	}
	if _, marked := stmt.Settings.Load(savingLoadedKey); !marked {
		return nil
	}
	fields := slices.Clone(stmt.Schema.PrimaryFields)
	for _, assignment := range onConflict.DoUpdates {
		source, _ := assignment.Value.(clause.Column)
		field := stmt.Schema.FieldsByDBName[assignment.Column.Name]
		if field == nil || source != (clause.Column{Table: "excluded", Name: field.DBName}) {
			return nil
		}
		fields = append(fields, field)
	}
	if t := tables.Named(stmt.Table); t != nil && !slices.ContainsFunc(fields, carriedBy(t)) {
		return nil
	}
	return fields
}

// loadedKeys returns the loadedFields, and each row's values for them. keys is nil if a value is zero.
func loadedKeys(tables *placement.Schema, stmt *gorm.Statement) (fields []*gormschema.Field, keys [][]any) {
	if fields = loadedFields(tables, stmt); fields == nil {
		return nil, nil
	}
	for _, row := range recordsOf(stmt) {
		key := loadedKey(stmt, fields, row)
		if key == nil {
			return nil, nil
		}
		keys = append(keys, key)
	}
	return fields, keys
}

func loadedKey(stmt *gorm.Statement, fields []*gormschema.Field, row record) []any {
	if row.values != nil {
		return nil
	}
	key := make([]any, len(fields))
	for i, field := range fields {
		var zero bool
		key[i], zero = field.ValueOf(stmt.Context, row.value)
		if zero {
			return nil
		}
	}
	return key
}

// matchingKeys returns the query for the stored rows that have the keys. It replaces a write, so it must use
// the primary.
func matchingKeys(db *gorm.DB, fields []*gormschema.Field, keys [][]any) *gorm.DB {
	names := make([]string, len(fields))
	for i, field := range fields {
		names[i] = field.DBName
	}
	column, values := gormschema.ToQueryValues(db.Statement.Table, names, keys)
	return db.Session(&gorm.Session{NewDB: true, Context: route.Primary(db.Statement.Context)}).
		Table(db.Statement.Table).Where(clause.IN{Column: column, Values: values})
}

// countStored counts the stored rows that have the keys. If the query fails, it adds the error to db and counts
// them all.
func countStored(db *gorm.DB, fields []*gormschema.Field, keys ...[]any) (found int64) {
	if db.AddError(matchingKeys(db, fields, keys).Count(&found).Error) != nil {
		return int64(len(keys))
	}
	return found
}

// LeaveOutStored removes the stored rows from an upsert of loaded associations, so that it can become a plain
// INSERT. That is how children are saved after a rollback, or when they were added to loaded ones. It does
// nothing if a stored row would change.
func LeaveOutStored(tables *placement.Schema, db *gorm.DB, t *table.Table) (allNew bool, restore func()) {
	stmt, restore := db.Statement, func() {}
	fields, rows := loadedFields(tables, stmt), stmt.ReflectValue
	if fields == nil || len(fields) == len(stmt.Schema.PrimaryFields) {
		return false, restore
	}
	if rows.Kind() != reflect.Slice {
		return !slices.ContainsFunc(recordsOf(stmt), func(row record) bool { return storedElsewhere(db, t, fields, row) }), restore
	}
	missing := reflect.MakeSlice(rows.Type(), 0, rows.Len())
	for i, row := range recordsOf(stmt) {
		switch {
		case isStored(db, fields, row):
		case storedElsewhere(db, t, fields, row):
			return false, restore
		default:
			missing = reflect.Append(missing, rows.Index(i))
		}
	}
	if missing.Len() == 0 {
		return false, restore
	}
	dest := stmt.Dest
	stmt.ReflectValue, stmt.Dest = missing, missing.Interface()
	return true, func() { stmt.ReflectValue, stmt.Dest = rows, dest }
}

// storedElsewhere reports whether a row with the same primary key exists, under any parent. A primary key
// without a gene column cannot be looked up; the INSERT then reports the duplicate.
func storedElsewhere(db *gorm.DB, t *table.Table, fields []*gormschema.Field, row record) bool {
	primary := fields[:len(db.Statement.Schema.PrimaryFields)]
	return slices.ContainsFunc(primary, carriedBy(t)) && isStored(db, primary, row)
}

func isStored(db *gorm.DB, fields []*gormschema.Field, row record) bool {
	key := loadedKey(db.Statement, fields, row)
	return key != nil && countStored(db, fields, key) > 0
}

func carriedBy(t *table.Table) func(*gormschema.Field) bool {
	return func(field *gormschema.Field) bool { return t.Carries(field.DBName) }
}
