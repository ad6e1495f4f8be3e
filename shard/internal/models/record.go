package models

import (
	"fmt"
	"reflect"
	"slices"

	"gorm.io/gorm"
	gormschema "gorm.io/gorm/schema"

	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/placement"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
	"github.com/shardgene/shardgene/shard/internal/table"
)

// record is one row that is being created: a struct, or else a map.
type record struct {
	stmt   *gorm.Statement
	value  reflect.Value
	values map[string]any
}

// recordsOf lists the statement's rows. It leaves what is malformed for GORM to report.
func recordsOf(stmt *gorm.Statement) []record { return appendRecords(nil, stmt) }

func appendRecords(rows []record, stmt *gorm.Statement) []record {
	count, several := 1, stmt.ReflectValue.Kind() == reflect.Slice || stmt.ReflectValue.Kind() == reflect.Array
	if several {
		count = stmt.ReflectValue.Len()
	}
	rows = slices.Grow(rows, count)
	for i := range count {
		v := stmt.ReflectValue
		if several {
			v = reflect.Indirect(v.Index(i))
		}
		if v.Kind() == reflect.Struct && stmt.Schema != nil && v.Type() == stmt.Schema.ModelType {
			rows = append(rows, record{stmt: stmt, value: v})
			continue
		}
		if v.Kind() != reflect.Map {
			return nil
		}
		values, _ := v.Interface().(map[string]any)
		if values == nil {
			return nil
		}
		rows = append(rows, record{stmt: stmt, values: values})
	}
	return rows
}

// plainInteger returns a field that can be read and set without GORM's accessors, which allocate.
func (r *record) plainInteger(field *gormschema.Field) (v reflect.Value, ok bool) {
	if field == nil {
		return v, false
	}
	index := field.StructField.Index
	if (field.FieldType != reflect.TypeFor[orderno.ID]() && field.FieldType != reflect.TypeFor[int64]()) ||
		field.Serializer != nil || len(index) != 1 || index[0] < 0 {
		return v, false
	}
	return r.value.Field(index[0]), true
}

func namesColumn(stmt *gorm.Statement, name string, column *table.Column) bool {
	if stmt.Schema != nil {
		if field := stmt.Schema.LookUpField(name); field != nil {
			name = field.DBName
		}
	}
	return dialect.Fold(name) == dialect.Fold(column.Name)
}

func (r *record) mapKey(column *table.Column) string {
	for name := range r.values {
		if namesColumn(r.stmt, name, column) {
			return name
		}
	}
	return column.Name
}

// get reads a column. As everywhere in GORM, a zero key in a struct counts as missing.
func (r *record) get(column *table.Column) placement.Scalar {
	if r.values != nil {
		return placement.ScalarOf(r.values[r.mapKey(column)]).TypedFor(column)
	}
	if field := r.stmt.Schema.FieldsByDBName[column.Name]; field != nil {
		if value, zero := field.ValueOf(r.stmt.Context, r.value); !zero || column.Role != table.Key {
			return placement.ScalarOf(value).TypedFor(column)
		}
	}
	return placement.Scalar{Kind: sqlplan.Null}
}

// appendValues appends the value of each gene column.
func (r *record) appendValues(values []placement.Scalar, t *table.Table) []placement.Scalar {
	for _, column := range t.Carriers {
		// The usual row is read without an allocation.
		if r.values == nil && !column.Text {
			if v, ok := r.plainInteger(r.stmt.Schema.FieldsByDBName[column.Name]); ok && (v.Int() != 0 || column.Role != table.Key) {
				values = append(values, placement.Scalar{Kind: sqlplan.Integer, N: v.Int()})
				continue
			}
		}
		values = append(values, r.get(column))
	}
	return values
}

// set stores a number in a column: text in a text column, and otherwise id.
func (r *record) set(column *table.Column, id orderno.ID, text string) error {
	value := func() any {
		if column.Text {
			return text
		}
		return int64(id)
	}
	if r.values != nil {
		r.values[r.mapKey(column)] = value()
		return nil
	}
	field := r.stmt.Schema.FieldsByDBName[column.Name]
	if field == nil {
		return fault.Refuse(fault.ErrNoShardKey, r.stmt.Table, fmt.Sprintf("%s has no field for %s", r.value.Type(), column.Name), "add one")
	}
	if !r.value.CanAddr() {
		return gorm.ErrInvalidValue
	}
	if v, ok := r.plainInteger(field); ok {
		v.SetInt(int64(id))
		return nil
	}
	return field.Set(r.stmt.Context, r.value, value())
}

func (r *record) unset(column *table.Column) {
	if r.values != nil {
		delete(r.values, r.mapKey(column))
		return
	}
	if r.value.CanAddr() {
		r.stmt.Schema.FieldsByDBName[column.Name].ReflectValueOf(r.stmt.Context, r.value).SetZero()
	}
}
