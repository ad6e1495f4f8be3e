package move

import (
	"fmt"
	"strings"

	"github.com/shardgene/shardgene/shard/internal/carry"
	"github.com/shardgene/shardgene/shard/internal/dialect"
)

// column is a stored column. Its values travel as bytes, on connections that convert no character set.
type column struct {
	name, kind, declared, charset, collation string
	// touched is true for ON UPDATE CURRENT_TIMESTAMP.
	nullable, generated, touched bool
}

// readKey returns the SQL for a primary key column's value as bytes. The prefix, such as "NEW.", goes before
// its name.
func (c column) readKey(prefix string) string {
	return "CAST(" + prefix + dialect.Quote(c.name) + " AS BINARY)"
}

// read returns the expressions to select so that the column's value can be copied exactly.
func (c column) read() []string { return carry.Read(c.kind, dialect.Quote(c.name)) }

// width is the number of expressions that read returns.
func (c column) width() int {
	if c.kind == "json" {
		return 2
	}
	return 1
}

// write returns the SQL that stores the value at the start of read, and its argument if it has one.
func (c column) write(read row) (sql string, args row, err error) {
	value := read[0]
	switch {
	case value == nil:
		return "NULL", nil, nil
	case c.kind == "json":
		d, err := carry.ParseDocument(value, read[1])
		return d.SQL("CONVERT(? USING utf8mb4)", func(i int) string { return carry.Literal(d.Patches[i].Text) }), row{d.Text}, err
	case c.kind == "timestamp":
		sql, err = carry.TimestampLiteral(string(value))
		return sql, nil, err
	case c.kind == "enum" && string(value) == "0":
		return "'00000'", nil, nil // the empty value that a lax sql_mode stores; a strict one accepts its position only as text
	case carry.ByNumber(c.kind):
		return "CAST(? AS UNSIGNED)", row{value}, nil
	}
	return "?", row{value}, nil
}

// match returns the placeholder that compares a value from readKey with the column, in the primary key's order.
// It is empty for a type that is not supported in a primary key.
func (c column) match() string {
	switch integer := strings.HasSuffix(c.kind, "int") && c.kind != "point"; {
	case integer && strings.Contains(c.declared, "unsigned"):
		return "CAST(? AS UNSIGNED)"
	case integer:
		return "CAST(? AS SIGNED)"
	case c.kind == "decimal":
		return "CAST(? AS " + strings.Fields(c.declared)[0] + ")"
	case c.kind == "char" || c.kind == "varchar":
		return fmt.Sprintf("CONVERT(? USING %s) COLLATE %s", c.charset, c.collation)
	case c.kind == "binary" || c.kind == "varbinary":
		return "?"
	case c.kind == "date" || c.kind == "datetime":
		return "CAST(? AS DATETIME(6))"
	}
	return ""
}
