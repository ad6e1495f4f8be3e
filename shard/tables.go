package shard

import (
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"gorm.io/gorm"
	"gorm.io/gorm/schema"

	"github.com/shardgene/shardgene/shard/internal/catalog"
	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/lineage"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

var declaredLength = regexp.MustCompile(`^\w+\((\d+)\)`)

// table is a Table, checked against its model.
type table struct {
	*sqlplan.Table
	model any
	// definition is what the catalog records of the table.
	definition string
	tag        *sqlplan.Column
	// autoID is the number that the model takes for an auto-increment id.
	autoID *sqlplan.Column
	// perShard holds the unique keys that have no gene column.
	perShard []uniqueKey
	// uniqueKeys counts all of them, since each is a way for an upsert to meet a row.
	uniqueKeys int
	// judgedUnique names the model's unique keys that have no gene column, and their columns.
	judgedUnique []string
	names        lineage.Table
	// objections keep the table from being sharded, but not its statements from being judged.
	objections []error
}

func (t *table) hasKey() bool { return len(t.Carriers) > 0 && t.Carriers[0].Role == sqlplan.Key }

func (t *table) object(cause, remedy string) {
	t.objections = append(t.objections, t.invalid(cause, remedy))
}

// parseModels parses all models before any is used: a parent's model gives its
// column types to the foreign keys in its children's. A table without a model gets nil.
func parseModels(db *gorm.DB, tables []Table) ([]*schema.Schema, error) {
	schemas := make([]*schema.Schema, len(tables))
	for i, t := range tables {
		if t.Model == nil {
			continue
		}
		stmt := &gorm.Statement{DB: db}
		if err := stmt.Parse(t.Model); err != nil {
			return nil, refuse(ErrInvalidTable, fmt.Sprintf("%T", t.Model), err.Error(), "set Model to a pointer to a GORM model")
		}
		schemas[i] = stmt.Schema
	}
	return schemas, nil
}

func (c *Cluster) registerTables(db *gorm.DB) error {
	schemas, err := parseModels(db, c.cfg.Tables)
	if err != nil {
		return err
	}
	c.tables, c.inOrder = map[string]*table{}, nil
	c.analyzer = sqlplan.Analyzer{Dialect: c.dialect, Tables: map[string]*sqlplan.Table{}}
	for i, declared := range c.cfg.Tables {
		t := &table{Table: &sqlplan.Table{Name: declared.Name, Opaque: true}}
		if declared.Model != nil {
			if t, err = c.newTable(declared, schemas[i]); err != nil {
				return err
			}
		}
		name := sqlplan.Fold(t.Name)
		if c.tables[name] != nil {
			return t.invalid("it is listed twice", "list it once")
		}
		t.names = lineageOf(t, declared, schemas[i])
		t.definition = catalog.Definition(t.names.Key, t.names.Numbers, t.names.Parents)
		c.tables[name], c.analyzer.Tables[name], c.inOrder = t, t.Table, append(c.inOrder, t)
	}
	for name, t := range c.tables {
		for _, s := range c.slots {
			if stored := name + sqlplan.Fold(s.suffix); c.tables[stored] == nil {
				c.analyzer.Tables[stored] = t.Table
			}
		}
	}
	return c.linkParents(schemas)
}

// tableNamed finds a sharded table by its name, with or without a shard's suffix.
func (c *Cluster) tableNamed(name string) *table {
	if t := c.tables[name]; t != nil {
		return t
	}
	if found := c.analyzer.Tables[sqlplan.Fold(name)]; found != nil {
		return c.tables[sqlplan.Fold(found.Name)]
	}
	return nil
}

func (t *table) invalid(cause, remedy string) error {
	return refuse(ErrInvalidTable, t.Name, cause, remedy)
}

func (c *Cluster) newTable(declared Table, model *schema.Schema) (*table, error) {
	t := &table{Table: &sqlplan.Table{Name: model.Table, Columns: map[string]*sqlplan.Column{}}, model: declared.Model}
	if strings.ContainsFunc(t.Name, func(r rune) bool { return r < 0x80 && !tableSuffix.MatchString(string(r)) }) {
		return nil, t.invalid(`its name has a character other than letters, digits and "_"`, "rename it, and leave the database's name to the DSN")
	}
	for name, field := range model.FieldsByDBName {
		kind := sqlplan.Fold(string(field.DataType))
		t.Columns[sqlplan.Fold(name)] = &sqlplan.Column{
			Table:    t.Name,
			Name:     name,
			Text:     field.DataType == schema.String || field.DataType == schema.Bytes || containsAny(kind, "char", "text", "binary", "blob"),
			Temporal: field.GORMDataType == schema.Time || containsAny(kind, "date", "time"),
			Numeric:  field.DataType == schema.Bool || containsAny(kind, "int", "float", "double", "decimal", "numeric"),
			NotNull:  field.NotNull || field.PrimaryKey,
		}
	}
	var keys []string
	// With old numbers, linkParents tells how to add a key that the model lacks.
	if declared.Key != "" && (!c.cfg.hasOld() || model.LookUpField(declared.Key) != nil) {
		keys = []string{declared.Key}
	}
	for role, names := range [...][]string{sqlplan.Key: keys, sqlplan.Number: declared.Numbers, sqlplan.Parent: declared.Parents} {
		for _, name := range names {
			if err := t.addCarrier(model, name, sqlplan.Role(role), &c.cfg); err != nil {
				return nil, err
			}
		}
	}
	if len(t.Carriers) == 0 {
		return nil, t.invalid("no column carries the gene", "declare a Key, Numbers or Parents")
	}
	if declared.Tag != "" {
		field, err := t.field(model, declared.Tag)
		if err != nil {
			return nil, err
		}
		t.tag = t.column(field)
	}
	return t, t.checkUniqueKeys(model, declared)
}

func containsAny(s string, parts ...string) bool {
	return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(s, part) })
}

func (t *table) column(field *schema.Field) *sqlplan.Column {
	return t.Columns[sqlplan.Fold(field.DBName)]
}

func (t *table) field(model *schema.Schema, name string) (*schema.Field, error) {
	field := model.LookUpField(name)
	if field == nil || field.DBName == "" {
		return nil, t.invalid(fmt.Sprintf("the model has no column %q", name), fmt.Sprintf("use one of %q", model.DBNames))
	}
	return field, nil
}

func (t *table) addCarrier(model *schema.Schema, name string, role sqlplan.Role, cfg *Config) error {
	field, err := t.field(model, name)
	if err != nil {
		return err
	}
	column := t.column(field)
	kind := sqlplan.Fold(string(field.DataType))
	narrow := field.IndirectFieldType.Kind() >= reflect.Int && field.IndirectFieldType.Kind() <= reflect.Uint64 && field.IndirectFieldType.Bits() < 64
	switch {
	case column.Role != sqlplan.Plain:
		return t.invalid(fmt.Sprintf("the column %q is declared twice", name), "make it the Key, a number or a parent, not several")
	case !column.Text && !containsAny(kind, "int", "serial"):
		return t.invalid(fmt.Sprintf("the column %q has the type %s", name, kind), "make it an integer or a string")
	case role == sqlplan.Key && column.Text && !cfg.Layout.HashKeys:
		return t.invalid(fmt.Sprintf("the key %q is text", name), "make it an integer, or set Layout.HashKeys")
	}
	if role == sqlplan.Key && column.Text && containsAny(kind, "nocase", "rtrim") {
		t.object(fmt.Sprintf("the column %q would match keys whose genes differ, since its collation is not BINARY", name), dialect.LooseKeyRemedy)
	}
	if role == sqlplan.Number && field.AutoIncrement {
		t.autoID = column
	}
	column.Role = role
	if column.Text {
		column.Binary, column.Length = field.DataType == schema.Bytes || containsAny(kind, "binary(", "blob"), field.Size
		if declared := declaredLength.FindStringSubmatch(kind); declared != nil {
			column.Length, _ = strconv.Atoi(declared[1])
		} else if field.DataType != schema.String && field.DataType != schema.Bytes {
			column.Length = 0
		}
		column.Padded = strings.HasPrefix(kind, "binary(")
	}
	if role != sqlplan.Key && (narrow || (column.Length > 0 && column.Length < dialect.NumberDigits)) {
		t.object(fmt.Sprintf("the column %q is too narrow for a number", name), "in the model, use orderno.ID, int64, or a string of size 19 or more")
	}
	// No row is let in without them, but an old one may lack a number.
	column.NotNull = column.NotNull || role == sqlplan.Key || (role == sqlplan.Number && !cfg.hasOld())
	t.Carriers = append(t.Carriers, column)
	return nil
}
