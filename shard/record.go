package shard

import (
	"fmt"
	"reflect"

	"gorm.io/gorm"

	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// record is one row that is being created: a struct, or else a map.
type record struct {
	stmt   *gorm.Statement
	value  reflect.Value
	values map[string]any
}

// recordsOf lists the statement's rows. It leaves what is malformed for GORM to report.
func recordsOf(stmt *gorm.Statement) []record {
	elements := []reflect.Value{stmt.ReflectValue}
	if kind := stmt.ReflectValue.Kind(); kind == reflect.Slice || kind == reflect.Array {
		elements = make([]reflect.Value, stmt.ReflectValue.Len())
		for i := range elements {
			elements[i] = reflect.Indirect(stmt.ReflectValue.Index(i))
		}
	}
	rows := make([]record, len(elements))
	for i, v := range elements {
		if v.Kind() == reflect.Struct && stmt.Schema != nil && v.Type() == stmt.Schema.ModelType {
			rows[i] = record{stmt: stmt, value: v}
			continue
		}
		if v.Kind() != reflect.Map {
			return nil
		}
		values, _ := v.Interface().(map[string]any)
		if values == nil {
			return nil
		}
		rows[i] = record{stmt: stmt, values: values}
	}
	return rows
}

func namesColumn(stmt *gorm.Statement, name string, column *sqlplan.Column) bool {
	if stmt.Schema != nil {
		if field := stmt.Schema.LookUpField(name); field != nil {
			name = field.DBName
		}
	}
	return sqlplan.Fold(name) == sqlplan.Fold(column.Name)
}

func (r record) mapKey(column *sqlplan.Column) string {
	for name := range r.values {
		if namesColumn(r.stmt, name, column) {
			return name
		}
	}
	return column.Name
}

// get reads a column. As everywhere in GORM, a struct's zero key is a missing one.
func (r record) get(column *sqlplan.Column) scalar {
	if r.values != nil {
		return scalarOf(r.values[r.mapKey(column)]).typedFor(column)
	}
	if field := r.stmt.Schema.FieldsByDBName[column.Name]; field != nil {
		if value, zero := field.ValueOf(r.stmt.Context, r.value); !zero || column.Role != sqlplan.Key {
			return scalarOf(value).typedFor(column)
		}
	}
	return scalar{kind: sqlplan.Null}
}

func (r record) set(column *sqlplan.Column, id orderno.ID) error {
	var value any = int64(id)
	if column.Text {
		value = id.String()
	}
	if r.values != nil {
		r.values[r.mapKey(column)] = value
		return nil
	}
	field := r.stmt.Schema.FieldsByDBName[column.Name]
	if field == nil {
		return refuse(ErrNoShardKey, r.stmt.Table, fmt.Sprintf("%s has no field for %s", r.value.Type(), column.Name), "add one")
	}
	if !r.value.CanAddr() {
		return gorm.ErrInvalidValue
	}
	return field.Set(r.stmt.Context, r.value, value)
}

func (r record) unset(column *sqlplan.Column) {
	if r.values != nil {
		delete(r.values, r.mapKey(column))
		return
	}
	if r.value.CanAddr() {
		r.stmt.Schema.FieldsByDBName[column.Name].ReflectValueOf(r.stmt.Context, r.value).SetZero()
	}
}
