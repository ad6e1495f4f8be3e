package shard

import (
	"database/sql"
	"database/sql/driver"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// scalar is an argument or a literal, reduced to what decides a gene.
type scalar struct {
	kind sqlplan.ValueKind // never Param
	n    int64
	text string
}

// String returns an integer or a string as text.
func (s scalar) String() string {
	if s.kind == sqlplan.String || s.text != "" {
		return s.text
	}
	return strconv.FormatInt(s.n, 10)
}

// blank tells that a number is left for Create to fill in.
func (s scalar) blank() bool {
	return s.kind == sqlplan.Null || (s.kind != sqlplan.Unknown && s.n == 0 && s.text == "")
}

func scalarOf(arg any) scalar {
	switch v := arg.(type) {
	case int64:
		return scalar{kind: sqlplan.Integer, n: v}
	case int:
		return scalar{kind: sqlplan.Integer, n: int64(v)}
	case orderno.ID:
		return scalar{kind: sqlplan.Integer, n: int64(v)}
	case string:
		return scalar{kind: sqlplan.String, text: v}
	case []byte:
		if v != nil {
			return scalar{kind: sqlplan.String, text: string(v)}
		}
		return scalar{kind: sqlplan.Null}
	case nil:
		return scalar{kind: sqlplan.Null}
	case float64, bool:
		return scalar{}
	}
	converted, err := driver.DefaultParameterConverter.ConvertValue(arg)
	if err != nil {
		// The MySQL driver also takes a uint64, even from a Valuer.
		unsigned := reflect.Indirect(reflect.ValueOf(arg))
		if valuer, ok := arg.(driver.Valuer); ok {
			value, _ := valuer.Value()
			unsigned = reflect.ValueOf(value)
		}
		if unsigned.CanUint() {
			// Above 63 bits n turns negative, and so is no number of ours.
			return scalar{kind: sqlplan.Integer, n: int64(unsigned.Uint()), text: strconv.FormatUint(unsigned.Uint(), 10)}
		}
	}
	if err != nil || reflect.TypeOf(converted) == reflect.TypeOf(arg) {
		return scalar{}
	}
	return scalarOf(converted)
}

// scalarIn reads a value that is compared to a column, or stored in it.
func scalarIn(column *sqlplan.Column, v sqlplan.Value, args []any) scalar {
	s := scalar{kind: v.Kind, text: v.Text}
	switch v.Kind {
	case sqlplan.Param:
		s = scalarOf(args[v.Arg])
	case sqlplan.Integer:
		if column.Text {
			return scalar{} // MySQL would compare floats, which match neighbouring numbers too
		}
		s.kind = sqlplan.String
	default:
	}
	return s.typedFor(column)
}

// typedFor gives a text key as a string, and anything else as an integer. Text
// that is not strictly decimal is Unknown, since MySQL matches '1abc' to 1; or it is an old number.
func (s scalar) typedFor(column *sqlplan.Column) scalar {
	textKey := column.Text && column.Role == sqlplan.Key
	switch {
	case s.kind == sqlplan.Integer && textKey:
		return scalar{kind: sqlplan.String, text: s.String()}
	case s.kind != sqlplan.String || textKey:
		return s
	case (s.text == "" || s.text == "0") && column.Text && column.MayBeOld && !column.MayBeZero:
		return s
	case s.text == "" && column.Text && column.Role != sqlplan.Plain:
		return scalar{kind: sqlplan.Integer} // the zero of a number that is kept as text
	}
	digits, negative := strings.CutPrefix(s.text, "-")
	id, err := orderno.Parse(digits)
	switch {
	case column.MayBeOld && column.Text && (err != nil || negative):
		return s
	case err != nil || (negative && id == 0):
		return scalar{}
	case negative:
		id = -id
	}
	return scalar{kind: sqlplan.Integer, n: int64(id)}
}

// retype gives each argument that is compared to a gene column that column's
// type, so that the database compares exactly. It does not change args.
func retype(plan *sqlplan.Plan, args []any) []any {
	cloned := false
	for _, c := range plan.Comparisons {
		var exact any
		switch s := scalarOf(args[c.Arg]); {
		case s.kind == sqlplan.Integer && c.Column.Text:
			exact = s.String()
		case s.kind == sqlplan.String && !c.Column.Text && s.typedFor(c.Column).kind == sqlplan.Integer:
			exact = s.typedFor(c.Column).n
		default:
			continue
		}
		if !cloned {
			args, cloned = slices.Clone(args), true
		}
		args[c.Arg] = exact
	}
	return args
}

func isNamedArg(arg any) bool {
	_, named := arg.(sql.NamedArg)
	return named
}

// matchedGene returns the gene of the rows in which the column equals s.
func (c *Cluster) matchedGene(column *sqlplan.Column, s scalar) int {
	var gene int
	var err error
	switch {
	case s.kind == sqlplan.Unknown:
		return sqlplan.AnyGene
	case s.kind == sqlplan.Null:
		return sqlplan.NoGene
	case s.kind == sqlplan.String && column.MayBeOld:
		return sqlplan.OldGene
	case s.kind == sqlplan.String:
		gene, err = c.cfg.Layout.StringKeyGene(s.text)
	case column.Role == sqlplan.Key:
		gene, err = c.cfg.Layout.KeyGene(s.n)
	case s.n == 0 && column.MayBeZero:
		return sqlplan.AnyGene
	case column.MayBeOld && (s.n <= 0 || c.isOld(orderno.ID(s.n))):
		return sqlplan.OldGene
	case s.n <= 0:
		return sqlplan.NoGene
	default:
		return c.cfg.Layout.Gene(orderno.ID(s.n))
	}
	if err != nil {
		return sqlplan.NoGene
	}
	return gene
}

func fits(column *sqlplan.Column, text string) bool {
	length := len(text)
	if !column.Binary {
		length = utf8.RuneCountInString(text)
	}
	return column.Length == 0 || length == column.Length || (length < column.Length && !column.Padded)
}

// storedGene returns the gene that storing s in the column gives a row:
// negative if it gives none, and an error if no row may hold s there.
func (c *Cluster) storedGene(table string, column *sqlplan.Column, s scalar) (int, error) {
	gene := c.matchedGene(column, s)
	zero := s.kind == sqlplan.Integer && s.n == 0
	var cause string
	switch {
	case s.blank() && column.MayBeOld && (column.Role == sqlplan.Number || (s.kind != sqlplan.Null && !column.MayBeZero)):
		cause = "is missing"
	case s.kind == sqlplan.String && gene != sqlplan.OldGene && !column.Binary && strings.HasSuffix(s.text, " "):
		cause = "ends in a space, which the database may cut off"
	case s.kind == sqlplan.String && gene >= 0 && !fits(column, s.text):
		cause = fmt.Sprintf("would be cut or padded to the column's length of %d, which changes its gene", column.Length)
	case gene >= 0 || gene == sqlplan.OldGene:
		return gene, nil
	case zero && column.MayBeZero, s.kind == sqlplan.Null && column.Role == sqlplan.Parent:
		return sqlplan.NoGene, nil
	case s.kind == sqlplan.Unknown:
		cause = "is not a plain integer or decimal string"
	case s.kind == sqlplan.Integer && s.n < 0:
		cause = "is negative or above 63 bits"
	default:
		cause = "is missing"
	}
	remedy := "set it to the owner's id"
	switch column.Role {
	case sqlplan.Number:
		remedy = "leave it zero for Create to fill in, or set it to a number from the generator"
	case sqlplan.Parent:
		remedy = "set it to the parent's number"
	default:
	}
	return 0, refuse(ErrNoShardKey, table, fmt.Sprintf("the value for %s %s", column.Name, cause), remedy)
}
