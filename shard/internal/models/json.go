package models

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"reflect"

	gormschema "gorm.io/gorm/schema"

	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard/internal/table"
)

// largestExactInJS is the last integer that JavaScript does not round.
const largestExactInJS = 1<<53 - 1

// RoundedInBrowsers returns a refusal for each number or parent that the model
// writes into JSON as a number, if it can be too large for JavaScript.
func RoundedInBrowsers(layout orderno.Layout, t *table.Table, model *gormschema.Schema) (errs []error) {
	largest, err := layout.Encode(orderno.Parts{Time: layout.LastTime()})
	if err != nil || model == nil || largest <= largestExactInJS {
		return nil
	}
	for _, column := range t.Carriers {
		if field := model.FieldsByDBName[column.Name]; column.Role != table.Key && !column.Short && writesAsNumber(field, largest) {
			errs = append(errs,
				t.Invalid(fmt.Sprintf("JSON writes %s.%s as a number, which a browser rounds once it has over 15 digits, "+
					"so that the id that comes back finds no row", field.Schema.Name, field.Name),
					fmt.Sprintf(`list an auto-increment id in ShortIDs; or make it an orderno.ID, or add ",string" to its json tag; `+
						`likewise wherever %s is copied into a response`, column.Name)))
		}
	}
	return errs
}

// writesAsNumber reports whether the field appears in JSON as a number. It marshals a sample row, since tags,
// embedded structs and MarshalJSON all affect that.
func writesAsNumber(field *gormschema.Field, id orderno.ID) bool {
	defer func() { _ = recover() }() // the model's own MarshalJSON may not expect a row this empty
	row := reflect.New(field.Schema.ModelType)
	if field.Set(context.Background(), row.Elem(), int64(id)) != nil {
		return false
	}
	text, _ := json.Marshal(row.Interface())
	tokens := json.NewDecoder(bytes.NewReader(text))
	tokens.UseNumber()
	for {
		token, err := tokens.Token()
		if found := token == json.Number(id.String()); found || err != nil {
			return found
		}
	}
}
