package gateway

import (
	"database/sql"
	"math"
	"regexp"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"
)

// wireType is a type as the protocol has it, with its usual length.
type wireType struct {
	code   uint8
	length uint64
	flags  uint16
}

const (
	numeric = mysql.BINARY_FLAG | mysql.NUM_FLAG
	// floating is the number of decimals of a float that has no fixed number.
	floating = 31
)

// wireTypeOf takes the driver's name of a type. Text has no BINARY_FLAG.
func wireTypeOf(name string) wireType {
	switch name {
	case "TINYINT":
		return wireType{mysql.MYSQL_TYPE_TINY, 4, numeric}
	case "SMALLINT":
		return wireType{mysql.MYSQL_TYPE_SHORT, 6, numeric}
	case "MEDIUMINT":
		return wireType{mysql.MYSQL_TYPE_INT24, 9, numeric}
	case "INT":
		return wireType{mysql.MYSQL_TYPE_LONG, 11, numeric}
	case "BIGINT":
		return wireType{mysql.MYSQL_TYPE_LONGLONG, 20, numeric}
	case "YEAR":
		return wireType{mysql.MYSQL_TYPE_YEAR, 4, numeric | mysql.UNSIGNED_FLAG | mysql.ZEROFILL_FLAG}
	case "FLOAT":
		return wireType{mysql.MYSQL_TYPE_FLOAT, 12, numeric}
	case "DOUBLE":
		return wireType{mysql.MYSQL_TYPE_DOUBLE, 22, numeric}
	case "DECIMAL":
		return wireType{mysql.MYSQL_TYPE_NEWDECIMAL, 0, numeric}
	case "BIT":
		return wireType{mysql.MYSQL_TYPE_BIT, 64, mysql.BINARY_FLAG | mysql.UNSIGNED_FLAG}
	case "DATE":
		return wireType{mysql.MYSQL_TYPE_DATE, 10, mysql.BINARY_FLAG}
	case "TIME":
		return wireType{mysql.MYSQL_TYPE_TIME, 10, mysql.BINARY_FLAG}
	case "DATETIME":
		return wireType{mysql.MYSQL_TYPE_DATETIME, 19, mysql.BINARY_FLAG}
	case "TIMESTAMP":
		return wireType{mysql.MYSQL_TYPE_TIMESTAMP, 19, mysql.BINARY_FLAG}
	case "NULL":
		return wireType{mysql.MYSQL_TYPE_NULL, 0, mysql.BINARY_FLAG}
	case "JSON":
		return wireType{mysql.MYSQL_TYPE_JSON, math.MaxUint32, mysql.BINARY_FLAG | mysql.BLOB_FLAG}
	case "GEOMETRY":
		return wireType{mysql.MYSQL_TYPE_GEOMETRY, math.MaxUint32, mysql.BINARY_FLAG | mysql.BLOB_FLAG}
	case "CHAR":
		return wireType{mysql.MYSQL_TYPE_STRING, 255, 0}
	case "ENUM":
		return wireType{mysql.MYSQL_TYPE_STRING, 255, mysql.ENUM_FLAG}
	case "SET":
		return wireType{mysql.MYSQL_TYPE_STRING, 16_383, mysql.SET_FLAG}
	case "VARCHAR":
		return wireType{mysql.MYSQL_TYPE_VAR_STRING, 16_383, 0}
	case "BINARY":
		return wireType{mysql.MYSQL_TYPE_STRING, 255, mysql.BINARY_FLAG}
	case "VARBINARY":
		return wireType{mysql.MYSQL_TYPE_VAR_STRING, math.MaxUint16, mysql.BINARY_FLAG}
	case "TINYTEXT", "TEXT", "MEDIUMTEXT", "LONGTEXT":
		return wireType{mysql.MYSQL_TYPE_BLOB, math.MaxUint32, mysql.BLOB_FLAG}
	}
	return wireType{mysql.MYSQL_TYPE_BLOB, math.MaxUint32, mysql.BINARY_FLAG | mysql.BLOB_FLAG}
}

func (t wireType) isText() bool { return t.flags&mysql.BINARY_FLAG == 0 }

var displayWidth = regexp.MustCompile(`^\w*(?:int|bit|float|double)\((\d+)`)

func (c *client) fields(columns []*sql.ColumnType, described func(string) *description) []*mysql.Field {
	fields, encode := make([]*mysql.Field, len(columns)), c.gets.encoder()
	name := func(text string) []byte {
		if encode != nil {
			return encode([]byte(text))
		}
		return []byte(text)
	}
	for i, column := range columns {
		typeName, unsigned := strings.CutPrefix(column.DatabaseTypeName(), "UNSIGNED ")
		t, f := wireTypeOf(typeName), &mysql.Field{Name: name(column.Name()), Charset: binarySet}
		if d := described(column.Name()); d != nil && t.takes(d) {
			f.OrgName = name(d.name)
			if d.table != "" {
				f.Schema, f.Table, f.OrgTable = name(c.database), name(d.table), name(d.table)
			}
		}
		switch precision, scale, has := column.DecimalSize(); {
		case !has:
		case t.code == mysql.MYSQL_TYPE_NEWDECIMAL:
			if t.flags&mysql.UNSIGNED_FLAG == 0 {
				t.length++ // the sign
			}
			t.length, f.Decimal = t.length+uint64(precision+min(scale, 1)), uint8(scale) //nolint:gosec // they are small
		case t.flags&mysql.NUM_FLAG != 0:
			f.Decimal = uint8(min(scale, floating)) //nolint:gosec // as above
		default:
			t.length, f.Decimal = t.length+uint64(scale+min(scale, 1)), uint8(scale) //nolint:gosec // as above
		}
		if unsigned && t.flags&mysql.UNSIGNED_FLAG == 0 {
			t.flags |= mysql.UNSIGNED_FLAG
		}
		if nullable, known := column.Nullable(); known && !nullable {
			t.flags |= mysql.NOT_NULL_FLAG
		}
		if t.isText() {
			f.Charset, t.length = c.gets.id, t.length*uint64(c.gets.width)
		}
		f.Type, f.Flag, f.ColumnLength = t.code, t.flags&^mysql.NUM_FLAG, uint32(min(t.length, math.MaxUint32))
		fields[i] = f
	}
	return fields
}

// takes adds what a description says, and returns true, if that is of this type. A UNION turns an ENUM into other text.
func (t *wireType) takes(d *description) bool {
	stored := wireTypeOf(strings.ToUpper(d.dataType))
	if stored.code != t.code && (!stored.isText() || !t.isText()) {
		return false
	}
	if *t = stored; d.characters > 0 {
		t.length = d.characters
	}
	if strings.Contains(d.columnType, " unsigned") && t.flags&mysql.NUM_FLAG != 0 {
		if t.flags |= mysql.UNSIGNED_FLAG; t.length > 0 && t.length < 20 {
			t.length--
		}
	}
	if width := displayWidth.FindStringSubmatch(d.columnType); width != nil {
		t.length = number(width[1])
	}
	t.flags |= map[string]uint16{"PRI": mysql.PRI_KEY_FLAG, "UNI": mysql.UNIQUE_KEY_FLAG, "MUL": multipleKey}[d.key]
	if strings.Contains(d.extra, "auto_increment") {
		t.flags |= mysql.AUTO_INCREMENT_FLAG
	}
	if strings.HasSuffix(d.columnType, " zerofill") {
		t.flags |= mysql.ZEROFILL_FLAG
	}
	return true
}

// multipleKey is the flag of a column that begins an index which is not unique.
const multipleKey = 8
