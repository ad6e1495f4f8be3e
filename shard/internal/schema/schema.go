// Package schema knows the sharded tables, and gets from a value or a row to its gene.
//
// A gene column is a column whose value tells a row's gene. It has one of three roles:
// the key holds the owner's id, a number holds one of the row's own order numbers, and
// a parent holds another row's. An old number is one from before the shop had genes.
// Its bits tell nothing, so its row lies where its key says.
//
// Two invariants:
//  1. All gene columns of a row give the same gene. [Placement] is the one place that judges this.
//  2. A value is given a gene only if the database would read it as Go does. Anything else,
//     such as the text '1abc', which MySQL takes for the integer 1, may match a row of any gene.
package schema

import (
	"fmt"

	"gorm.io/gorm"
	gormschema "gorm.io/gorm/schema"

	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard/internal/catalog"
	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/formats"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// Declared is a shard.Table.
type Declared struct {
	Model      any
	Name       string
	Key        string
	Numbers    []string
	Parents    []string
	References map[string]string
	Tag        string
	PerShard   []string
	Lookups    []string
	Formats    map[string]orderno.Format
}

// Rules say which gene a value has.
type Rules struct {
	Layout orderno.Layout
	// IsOld is nil if there are no old numbers.
	IsOld func(orderno.ID) bool
	// Formats has those of all tables.
	Formats *formats.Set

	// A number's gene is number >> geneShift & geneMask.
	geneShift uint
	geneMask  int64
}

// NewRules takes a nil isOld if there are no old numbers.
func NewRules(layout orderno.Layout, isOld func(orderno.ID) bool) Rules {
	return Rules{Layout: layout, IsOld: isOld, Formats: &formats.Set{Layout: layout},
		geneShift: catalog.GeneShift(layout), geneMask: int64(layout.Capacity().Genes - 1)}
}

// HasOld tells that some numbers carry no gene.
func (r *Rules) HasOld() bool { return r.IsOld != nil }

// Schema is the sharded tables. It is safe for concurrent use.
type Schema struct {
	Rules
	Dialect *dialect.Dialect
	// Tables is in the order of the config.
	Tables []*Table
	// Plans analyses statements on them.
	Plans *sqlplan.Cache

	// HasLookups tells that some table declares any.
	HasLookups bool

	declared []Declared
	// byName is keyed by the Fold of the name, also with each shard's suffix.
	byName map[string]*Table
}

// New holds the declared tables against their models, as db names them. A table that
// is declared rightly but cannot be sharded is no error here; it has Objections.
func New(db *gorm.DB, d *dialect.Dialect, rules Rules, declared []Declared, suffixes []string) (*Schema, error) {
	s := &Schema{Rules: rules, Dialect: d, declared: declared, byName: map[string]*Table{}}
	models, err := s.ParseModels(db)
	if err != nil {
		return nil, err
	}
	for i, model := range models {
		t, err := s.newTable(declared[i], model)
		if err != nil {
			return nil, err
		}
		t.addFormats(declared[i].Formats, model)
		if s.byName[sqlplan.Fold(t.Name)] != nil {
			return nil, t.Invalid("it is listed twice", "list it once")
		}
		s.byName[sqlplan.Fold(t.Name)], s.Tables = t, append(s.Tables, t)
		s.HasLookups = s.HasLookups || len(t.Lookups) > 0
	}
	for _, t := range s.Tables {
		for _, suffix := range suffixes {
			if stored := sqlplan.Fold(t.Name + suffix); s.byName[stored] == nil {
				s.byName[stored] = t
			}
		}
	}
	analyzer := &sqlplan.Analyzer{Dialect: d, Tables: map[string]*sqlplan.Table{}}
	for name, t := range s.byName {
		analyzer.Tables[name] = t.Table
	}
	s.Plans = sqlplan.NewCache(analyzer)
	if err := s.linkParents(models); err != nil {
		return nil, err
	}
	return s, s.linkFormats()
}

// ParseModels returns each table's model as db parses it, or nil for a table without one.
// All are parsed before any is used, since a parent's model gives its column types to its children's.
func (s *Schema) ParseModels(db *gorm.DB) ([]*gormschema.Schema, error) {
	models := make([]*gormschema.Schema, len(s.declared))
	for i, t := range s.declared {
		if t.Model == nil {
			continue
		}
		stmt := &gorm.Statement{DB: db}
		if err := stmt.Parse(t.Model); err != nil {
			return nil, fault.Refuse(fault.ErrInvalidTable, fmt.Sprintf("%T", t.Model), err.Error(), "set Model to a pointer to a GORM model")
		}
		models[i] = stmt.Schema
	}
	return models, nil
}

// Named finds a sharded table by its name, with or without a shard's suffix. It returns nil for any other.
func (s *Schema) Named(name string) *Table {
	if t := s.byName[name]; t != nil {
		return t
	}
	return s.byName[sqlplan.Fold(name)]
}
