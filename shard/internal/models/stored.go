package models

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"gorm.io/gorm"
	"gorm.io/gorm/callbacks"
	gormschema "gorm.io/gorm/schema"

	"github.com/shardgene/shardgene/shard/internal/table"
	"github.com/shardgene/shardgene/shard/internal/topology"
)

// asStored returns a handle without the plugin, whose private copies of the
// models' schemas describe the tables as the shard stores them.
func (m Migrator) asStored(s *topology.Shard, pool gorm.ConnPool, existing *database) (*gorm.DB, []any, error) {
	db, err := gorm.Open(openDialector{m.Dialectors[s.Index], pool}, &gorm.Config{
		NamingStrategy:       indexNamer{m.Home.NamingStrategy, s.Suffix, m.Schema.Dialect.GlobalIndexNames},
		Logger:               m.Home.Logger,
		ClauseBuilders:       maps.Clone(m.Home.ClauseBuilders),
		DisableAutomaticPing: true,
	})
	if err != nil {
		return nil, nil, err
	}
	schemas, err := Parse(db, m.Schema.Lineage)
	if err != nil {
		return nil, nil, err
	}
	schemas = slices.DeleteFunc(schemas, func(model *gormschema.Schema) bool { return model == nil })
	models := make([]any, len(schemas))
	m.keepForeignKeys(schemas, func(table string) bool { return slices.Contains(existing.rebuilt, table+s.Suffix) })
	for i, model := range schemas {
		t := m.Schema.Named(model.Table)
		models[i], model.Table = t.Declared.Model, model.Table+s.Suffix
		for _, field := range model.FieldsByDBName {
			m.storeField(field, t.Column(field.DBName), s.Suffix)
			if server := s.DB.Server(); server != nil && !server.ExactText &&
				strings.HasSuffix(string(field.DataType), m.Schema.Dialect.ExactCollation) {
				return nil, nil,
					t.Invalid(fmt.Sprintf("shard %q is MySQL %s, which has no collation that suits the key %q", s.Name, server.Version, field.DBName),
						"give it the type varbinary(191) in the model, or upgrade to MySQL 8")
			}
		}
	}
	if m.Schema.Dialect.GlobalConstraintNames && s.Suffix != "" {
		suffixForeignKeys(schemas, s.Suffix, existing.foreignKeys)
	}
	if options, ok := m.Home.Get("gorm:table_options"); ok {
		db = db.Set("gorm:table_options", options)
	}
	return db, models, nil
}

var (
	namedIndex = regexp.MustCompile(`(?i)([;"]\s*(?:unique)?index:[^,;"]+)`)
	namedCheck = regexp.MustCompile(`^([\w-]+),`)
)

func (m Migrator) storeField(field *gormschema.Field, column *table.Column, suffix string) {
	if column.Role != table.Plain && field.AutoIncrement {
		field.AutoIncrement, field.HasDefaultValue = false, false
	}
	if m.Schema.Dialect.GlobalIndexNames {
		field.Tag = reflect.StructTag(namedIndex.ReplaceAllString(string(field.Tag), "${1}"+suffix))
	}
	if check, ok := field.TagSettings["CHECK"]; ok && m.Schema.Dialect.GlobalConstraintNames {
		field.TagSettings["CHECK"] = namedCheck.ReplaceAllString(check, "${1}"+suffix+",")
	}
	switch {
	case column.Role != table.Key || m.Schema.Dialect.ExactCollation == "":
	case field.DataType == gormschema.String:
		field.Size = cmp.Or(field.Size, 191)
		field.DataType = gormschema.DataType(fmt.Sprintf("varchar(%d) %s", field.Size, m.Schema.Dialect.ExactCollation))
	case column.TypeHas("char", "text") && !column.TypeHas(" "):
		field.DataType += gormschema.DataType(" " + m.Schema.Dialect.ExactCollation)
	}
}

// indexNamer names indexes after the table without its suffix, so that index hints work on every shard.
type indexNamer struct {
	gormschema.Namer
	suffix string
	// global is true if index names must be unique in the whole database. The suffix then goes at the end.
	global bool
}

func (n indexNamer) IndexName(table, column string) string {
	name := n.Namer.IndexName(strings.TrimSuffix(table, n.suffix), column)
	if n.global {
		return name + n.suffix
	}
	return name
}

func (n indexNamer) UniqueName(table, column string) string {
	return n.Namer.UniqueName(strings.TrimSuffix(table, n.suffix), column)
}

// openDialector is a dialector over a pool that is open already.
type openDialector struct {
	gorm.Dialector
	Conn gorm.ConnPool
}

func (d openDialector) Initialize(db *gorm.DB) error {
	db.ConnPool, db.Dialector = d.Conn, d.Dialector
	callbacks.RegisterDefaultCallbacks(db, &callbacks.Config{})
	return nil
}
