package schema

import (
	"database/sql/driver"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// A look-up column has an index at home, which leads from its values to their rows' genes. In a column of numbers it holds only the old ones.

func (t *Table) addLookup(column *sqlplan.Column, autoIncrement bool, rules *Rules) error {
	switch {
	case column.Lookup:
		return t.Invalid(fmt.Sprintf("Lookups has %q twice", column.Name), "list it once")
	case column.Role == sqlplan.Key, column.Role != sqlplan.Plain && !rules.HasOld():
		return t.Invalid(fmt.Sprintf("Lookups has %q, all of whose values tell their gene", column.Name), "remove it there")
	case column.Role == sqlplan.Plain && autoIncrement:
		return t.Invalid(fmt.Sprintf("Lookups has %q, whose values each shard makes up by itself", column.Name), "list it in Numbers instead")
	}
	column.Lookup, t.Lookups = true, append(t.Lookups, column)
	return nil
}

func (t *Table) addLookupsByName(names []string, rules *Rules) error {
	columns := rules.ColumnsOf(t.Names)
	for _, name := range names {
		i := slices.IndexFunc(columns, func(c *sqlplan.Column) bool { return strings.EqualFold(c.Name, name) })
		if i < 0 {
			i, columns = len(columns), append(columns, &sqlplan.Column{Name: name})
		}
		columns[i].Table = t.Name
		if err := t.addLookup(columns[i], false, rules); err != nil {
			return err
		}
	}
	return nil
}

// Lookup returns the look-up column of that name, or nil.
func (t *Table) Lookup(name string) *sqlplan.Column {
	for _, column := range t.Lookups {
		if strings.EqualFold(column.Name, name) {
			return column
		}
	}
	return nil
}

func lookupGene(v sqlplan.Value, args []any) int {
	switch arg, ok := ArgumentOf(v, args); {
	case !ok:
		return sqlplan.AnyGene
	case ScalarOf(arg).Kind == sqlplan.Null:
		return sqlplan.NoGene
	}
	return sqlplan.OldGene
}

// ArgumentOf returns a placeholder's argument, or the argument that stands for a literal. ok is false for anything else.
func ArgumentOf(v sqlplan.Value, args []any) (arg driver.Value, ok bool) {
	switch v.Kind {
	case sqlplan.Param:
		return args[v.Arg], true
	case sqlplan.Integer:
		if n, err := strconv.ParseInt(v.Text, 10, 64); err == nil {
			return n, true
		}
		n, err := strconv.ParseUint(v.Text, 10, 64)
		return n, err == nil
	case sqlplan.String:
		return v.Text, true
	default:
		return nil, v.Kind == sqlplan.Null
	}
}

// StoredAs returns the value that writing v leaves in a look-up column, which is nil for NULL. sure is false if only the database can tell.
func (s *Schema) StoredAs(stored *dialect.Column, server *dialect.Server, v sqlplan.Value, args []any) (_ driver.Value, sure bool) {
	if v.Kind == sqlplan.Default {
		return nil, !stored.Defaulted
	}
	arg, ok := ArgumentOf(v, args)
	value := ScalarOf(arg)
	switch {
	case !ok || value.Kind == sqlplan.Unknown:
		return nil, false
	case value.Kind == sqlplan.Null:
		return nil, stored.Nullable
	case !s.Dialect.TypedResults:
		return arg, true // the entry's column converts it in the same way
	case stored.Length == 0:
		return value.N, value.Kind == sqlplan.Integer && value.N >= 0 && Converted(stored, value) == "" && value.N <= stored.Largest
	}
	value = Scalar{Kind: sqlplan.String, Text: value.String()}
	narrowest := *server
	narrowest.LongestRune = min(server.LongestRune, stored.LongestRune())
	sure = Converted(stored, value) == "" && CutToFit(stored, &narrowest, value) == ""
	if stored.Collation == "" {
		return []byte(value.Text), sure
	}
	beyondASCII := strings.ContainsFunc(value.Text, func(r rune) bool { return r > 127 })
	return value.Text, sure && !strings.HasSuffix(value.Text, " ") && (narrowest.LongestRune > 1 || !beyondASCII)
}

// HasEntry tells that a value belongs in the column's index. oldBelow is the index's own boundary, which may be above the config's.
func (r *Rules) HasEntry(column *sqlplan.Column, value driver.Value, oldBelow int64) bool {
	if value == nil || column.Role == sqlplan.Plain {
		return value != nil
	}
	number := ScalarOf(value).TypedFor(column)
	return r.MatchedGene(column, number) == sqlplan.OldGene || (number.Kind == sqlplan.Integer && number.N > 0 && number.N < oldBelow)
}
