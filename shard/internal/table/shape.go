package table

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/shardgene/shardgene/shard/internal/dialect"
)

// Shape is a table's columns and unique keys, from a model or from a database.
type Shape struct {
	Columns []*Column
	Unique  []UniqueKey
}

// UniqueKey is a primary key, a unique column or a unique index.
type UniqueKey struct {
	dialect.UniqueIndex
	// Over also names the columns of which only a prefix or an expression is part of the key.
	Over []string
	// Partial marks a key that covers only some rows.
	Partial bool
}

// PrimaryKey is the name of every primary key.
const PrimaryKey = "PRIMARY"

// KeyOn returns a unique key on whole columns.
func KeyOn(name string, columns ...string) UniqueKey {
	return UniqueKey{UniqueIndex: dialect.UniqueIndex{Name: name, Columns: columns, Parts: len(columns)}, Over: columns}
}

var declaredLength = regexp.MustCompile(`^\w+\((\d+)\)`)

// NewColumn takes a SQL type such as varchar(20), or one of GORM's: string, bytes, bool, int,
// uint, float or time. size is the length of a string or of bytes, or zero for no limit.
func NewColumn(name, typeName string, size int) *Column {
	c := &Column{Name: name, Type: dialect.Fold(typeName), perShardID: new(atomic.Bool)}
	sized := c.Type == "string" || c.Type == "bytes"
	c.Text = sized || c.TypeHas("char", "text", "binary", "blob")
	c.Temporal = c.TypeHas("date", "time")
	c.Numeric = c.Type == "bool" || c.TypeHas("int", "float", "double", "decimal", "numeric")
	c.Listed = c.TypeHas("enum(", "set(")
	c.Sortable = !c.TypeHas("json", "text", "blob", "bytes") && (c.Type != "string" || size > 0)
	c.Binary, c.Padded = c.Type == "bytes" || c.TypeHas("binary(", "blob"), strings.HasPrefix(c.Type, "binary(")
	if length := declaredLength.FindStringSubmatch(c.Type); length != nil && c.Text {
		c.Length, _ = strconv.Atoi(length[1])
	} else if sized {
		c.Length = size
	}
	return c
}

// TypeHas reports whether the column's type name contains one of the words.
func (c *Column) TypeHas(words ...string) bool {
	return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(c.Type, word) })
}

// ShapeOf returns the shape of a table that a shard stores under that suffix.
func ShapeOf(stored *dialect.Stored, suffix string) *Shape {
	shape := &Shape{}
	for _, found := range stored.Columns {
		if found.Name == GeneColumn {
			continue
		}
		if found.Length > 0 || found.Type == "enum" || found.Type == "set" {
			found.Type = fmt.Sprintf("%s(%d)", found.Type, found.Length)
		}
		c := NewColumn(found.Name, found.Type, 0)
		c.Primary, c.AutoIncrement = slices.Contains(stored.Primary, c.Name), found.AutoIncrement || stored.RowID == c.Name
		c.NotNull = !found.Nullable || c.Primary
		shape.Columns = append(shape.Columns, c)
	}
	if stored.RowID != "" {
		shape.Unique = append(shape.Unique, KeyOn(PrimaryKey, stored.RowID))
	}
	for _, index := range stored.Unique {
		index.Name = strings.TrimSuffix(index.Name, suffix) // on SQLite, index names have the suffix too
		shape.Unique = append(shape.Unique, UniqueKey{UniqueIndex: index, Over: index.Columns})
	}
	return shape
}
