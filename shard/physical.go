package shard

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
	"gorm.io/gorm/schema"

	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// migrator returns a handle without the plugin, whose private copies of the
// models' schemas describe the tables as the shard stores them.
func (c *Cluster) migrator(s *slot, pool gorm.ConnPool, hasForeignKey func(table, name string) bool) (*gorm.DB, []any, error) {
	db, err := gorm.Open(openDialector{s.db.dialector, pool}, &gorm.Config{
		NamingStrategy:       indexNamer{c.root.NamingStrategy, s.suffix, c.dialect.GlobalIndexNames},
		Logger:               c.root.Logger,
		ClauseBuilders:       maps.Clone(c.root.ClauseBuilders),
		DisableAutomaticPing: true,
	})
	if err != nil {
		return nil, nil, err
	}
	schemas, err := parseModels(db, c.cfg.Tables)
	if err != nil {
		return nil, nil, err
	}
	schemas = slices.DeleteFunc(schemas, func(model *schema.Schema) bool { return model == nil })
	models := make([]any, len(schemas))
	for _, model := range schemas {
		if err := c.keepActingConstraints(model); err != nil {
			return nil, nil, err
		}
	}
	for i, model := range schemas {
		t := c.tables[sqlplan.Fold(model.Table)]
		models[i], model.Table = t.model, model.Table+s.suffix
		for _, field := range model.FieldsByDBName {
			c.storeField(field, t.column(field), s.suffix)
			if server := s.db.server.Load(); server != nil && !server.ExactText && strings.HasSuffix(string(field.DataType), c.dialect.ExactCollation) {
				return nil, nil, t.invalid(fmt.Sprintf("shard %q is MySQL %s, which has no collation that suits the key %q", s.name, server.Version, field.DBName),
					"give it the type varbinary(191) in the model, or upgrade to MySQL 8")
			}
		}
	}
	if c.dialect.GlobalConstraintNames && s.suffix != "" {
		suffixForeignKeys(schemas, s.suffix, hasForeignKey)
	}
	if options, ok := c.root.Get("gorm:table_options"); ok {
		db = db.Set("gorm:table_options", options)
	}
	return db, models, nil
}

// suffixForeignKeys adds the suffix to each foreign key that a tag names, since that name must be
// unique in a MySQL database. A key that the table has under its plain name keeps that name.
func suffixForeignKeys(models []*schema.Schema, suffix string, exists func(table, name string) bool) {
	for _, model := range models {
		for _, relation := range model.Relationships.Relations {
			if relation.Schema != model {
				continue // GORM lists a parent's relation under the child as well
			}
			tag, constraint := relation.Field.TagSettings["CONSTRAINT"], relation.ParseConstraint()
			if constraint != nil && strings.HasPrefix(tag, constraint.Name+",") && !exists(constraint.Schema.Table, constraint.Name) {
				relation.Field.TagSettings["CONSTRAINT"] = constraint.Name + suffix + tag[len(constraint.Name):]
			}
		}
	}
}

// keepActingConstraints drops the foreign keys that GORM would infer, and
// keeps those whose tag asks for an action, on which the application relies.
func (c *Cluster) keepActingConstraints(model *schema.Schema) error {
	ignored := c.root.DisableForeignKeyConstraintWhenMigrating
	for name, relation := range model.Relationships.Relations {
		tag := sqlplan.Fold(relation.Field.TagSettings["CONSTRAINT"])
		if ignored || relation.JoinTable != nil || !containsAny(tag, "ondelete", "onupdate") {
			delete(model.Relationships.Relations, name)
			continue
		}
		constraint := relation.ParseConstraint()
		if constraint != nil && !c.tiedByGene(constraint) {
			return refuse(ErrInvalidTable, model.Table,
				fmt.Sprintf("the constraint on %s joins rows that can lie in different databases", relation.Name),
				"do that work in the application, and remove its OnDelete and OnUpdate or set DisableForeignKeyConstraintWhenMigrating")
		}
	}
	return nil
}

func (c *Cluster) tiedByGene(constraint *schema.Constraint) bool {
	child, parent := c.tables[sqlplan.Fold(constraint.Schema.Table)], c.tables[sqlplan.Fold(constraint.ReferenceSchema.Table)]
	if child == nil || parent == nil || child.Opaque || parent.Opaque {
		return false
	}
	for i, key := range constraint.ForeignKeys {
		if child.column(key).Role != sqlplan.Plain && parent.column(constraint.References[i]).Role != sqlplan.Plain {
			return true
		}
	}
	return false
}

var (
	namedIndex = regexp.MustCompile(`(?i)([;"]\s*(?:unique)?index:[^,;"]+)`)
	namedCheck = regexp.MustCompile(`^([\w-]+),`)
)

func (c *Cluster) storeField(field *schema.Field, column *sqlplan.Column, suffix string) {
	if column.Role != sqlplan.Plain && field.AutoIncrement {
		field.AutoIncrement, field.HasDefaultValue = false, false
	}
	if c.dialect.GlobalIndexNames {
		field.Tag = reflect.StructTag(namedIndex.ReplaceAllString(string(field.Tag), "${1}"+suffix))
	}
	if check, ok := field.TagSettings["CHECK"]; ok && c.dialect.GlobalConstraintNames {
		field.TagSettings["CHECK"] = namedCheck.ReplaceAllString(check, "${1}"+suffix+",")
	}
	switch kind := sqlplan.Fold(string(field.DataType)); {
	case column.Role != sqlplan.Key || c.dialect.ExactCollation == "":
	case field.DataType == schema.String:
		field.Size = cmp.Or(field.Size, 191)
		field.DataType = schema.DataType(fmt.Sprintf("varchar(%d) %s", field.Size, c.dialect.ExactCollation))
	case containsAny(kind, "char", "text") && !containsAny(kind, " "):
		field.DataType += schema.DataType(" " + c.dialect.ExactCollation)
	}
}

// indexNamer names indexes after the table without its suffix, so that index hints work on every shard.
type indexNamer struct {
	schema.Namer
	suffix string
	// global is set where index names must differ between tables. The suffix then goes last.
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
	pool gorm.ConnPool
}

func (d openDialector) Initialize(db *gorm.DB) error {
	db.ConnPool, db.Dialector = d.pool, d.Dialector
	callbacks.RegisterDefaultCallbacks(db, &callbacks.Config{})
	return nil
}
