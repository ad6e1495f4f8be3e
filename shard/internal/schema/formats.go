package schema

import (
	"fmt"
	"reflect"

	gormschema "gorm.io/gorm/schema"

	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard/internal/formats"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// A column's format says how Create writes its numbers. Any text column of numbers or parents can hold those of any format, and decimal ones.

// formattedNumber reads text that is not decimal. Beside old numbers, which may have any shape, only a declared format counts.
func formattedNumber(column *sqlplan.Column, text string) (orderno.ID, bool) {
	if !column.Text || column.Role == sqlplan.Plain {
		return 0, false
	}
	id, ok := formats.Number(column.Formats.Layout, text)
	if ok && column.MayBeOld {
		_, err := column.Formats.Parse(text)
		ok = err == nil
	}
	return id, ok
}

// addFormats names their columns as the database does.
func (t *Table) addFormats(declared map[string]orderno.Format, model *gormschema.Schema) {
	for name, format := range declared {
		if model != nil && model.LookUpField(name) != nil {
			name = model.LookUpField(name).DBName
		}
		if t.Names.Formats == nil {
			t.Names.Formats = map[string]orderno.Format{}
		}
		t.Names.Formats[name] = format
	}
}

// linkFormats checks each table's formats, and makes sure that their columns and those of their children have room.
func (s *Schema) linkFormats() error {
	all := s.Lineage()
	for _, t := range s.Tables {
		if problem := t.Names.CheckFormats(s.Layout); problem != "" {
			return t.Invalid(problem, "correct its Formats")
		}
		s.Formats.Add(t.Names.Formats)
		for i, column := range t.Carriers {
			column.Formats = s.Formats
			format, formatted := all.FormatOf(t.Names, column.Name)
			switch {
			case !formatted || (!column.Text && column.Role == sqlplan.Parent):
			case !column.Text || isInteger(t.Fields[i].IndirectFieldType):
				return t.Invalid(fmt.Sprintf("the column %q holds formatted numbers, but is not text", column.Name), fmt.Sprintf("in the model, make it a string of size %d or more", format.Len()))
			case !hasRoom(column, format.Len()):
				t.object(fmt.Sprintf("the column %q cannot hold a formatted number as it is", column.Name), fmt.Sprintf("in the model, make it a string of size %d or more", format.Len()))
			}
		}
	}
	return nil
}

func isInteger(t reflect.Type) bool { return t.Kind() >= reflect.Int && t.Kind() <= reflect.Uint64 }

// NumberText returns a new number as a text column of the table holds it.
func (r *Rules) NumberText(t *Table, column *sqlplan.Column, id orderno.ID) (string, error) {
	if format, ok := t.Names.Formats[column.Name]; ok {
		return format.Text(r.Layout, id)
	}
	return id.String(), nil
}
