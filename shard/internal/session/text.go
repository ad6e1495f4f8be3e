package session

import (
	"bytes"
	"database/sql"
	"database/sql/driver"
	"fmt"
	"math"
	"strconv"
	"time"
)

// AppendText appends a value that is not NULL as MySQL writes it.
func AppendText(to []byte, value driver.Value, column *sql.ColumnType) []byte {
	switch v := value.(type) {
	case []byte:
		return append(to, v...)
	case int64:
		return strconv.AppendInt(to, v, 10)
	case float32:
		return appendFloat(to, float64(v), 32, column)
	case float64:
		return appendFloat(to, v, 64, column)
	case time.Time: // from SQLite, which stores each with its zone
		if _, offset := v.Zone(); offset != 0 {
			return v.AppendFormat(to, "2006-01-02 15:04:05.999999999-07:00")
		}
		return v.AppendFormat(to, "2006-01-02 15:04:05.999999999")
	}
	return fmt.Append(to, value)
}

func appendFloat(to []byte, f float64, bits int, column *sql.ColumnType) []byte {
	if _, scale, ok := column.DecimalSize(); ok && scale < 31 {
		return strconv.AppendFloat(to, f, 'f', int(scale), bits)
	}
	if size := math.Abs(f); size >= 1e15 || (size != 0 && size < 1e-15) {
		return append(to, bytes.Replace(strconv.AppendFloat(nil, f, 'e', -1, bits), []byte("+"), nil, 1)...)
	}
	return strconv.AppendFloat(to, f, 'f', -1, bits)
}
