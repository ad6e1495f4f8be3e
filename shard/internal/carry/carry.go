// Package carry reads a MySQL value in a form from which another server can rebuild it exactly. The mover
// stores such values in a table, and a read in steps ships them to the database that runs its last step.
//
// The invariant: the form does not depend on the connection's time zone, or on how a driver decodes a type.
package carry

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// Read returns the expressions that together read a value exactly. dataType is as in
// information_schema, such as "datetime".
// There is one expression, except for JSON: its text, and the types that [ParseDocument] needs.
// Text and bytes are read as they are, so the caller must keep the connection from converting them.
func Read(dataType, value string) []string {
	switch dataType {
	case "json":
		return []string{value, jsonTypes(value)}
	case "float", "double":
		return []string{"CAST(" + value + " AS DOUBLE)"} // a FLOAT is shown with six digits
	case "timestamp":
		return []string{"UNIX_TIMESTAMP(" + value + ")"} // a local time can mean two moments
	case "date", "datetime", "time", "year":
		return []string{"CAST(" + value + " AS BINARY)"} // the driver would pass a time through its own zone
	}
	if ByNumber(dataType) {
		return []string{"CAST(" + value + " AS UNSIGNED)"}
	}
	return []string{value}
}

// ByNumber reports whether a type is read as an unsigned integer: an ENUM's position, or the bits of a SET or a BIT.
func ByNumber(dataType string) bool {
	return dataType == "enum" || dataType == "set" || dataType == "bit"
}

// IsZeroTimestamp reports whether a TIMESTAMP that was read with Read is '0000-00-00 00:00:00'.
func IsZeroTimestamp(unix string) bool { return strings.Trim(unix, "0.") == "" }

// TimestampLiteral writes a Unix time with an explicit UTC offset, so that the session's time zone does not matter.
func TimestampLiteral(unix string) (string, error) {
	if IsZeroTimestamp(unix) {
		return "'0000-00-00 00:00:00'", nil
	}
	whole, fraction, _ := strings.Cut(unix, ".")
	seconds, err := strconv.ParseInt(whole, 10, 64)
	return fmt.Sprintf("'%s.%s+00:00'", time.Unix(seconds, 0).UTC().Format(time.DateTime), cmp.Or(fraction, "0")), err
}
