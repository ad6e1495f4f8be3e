package dialect

import (
	"context"
	"errors"
	"regexp"
)

// With interpolateParams, MySQL's driver writes arguments into the SQL, and escapes text with backslashes. In some character
// sets a backslash can be the second byte of a character, and text could then end its own quotes. The driver refuses
// those in a DSN, but does not see one that the server or a SET has chosen.

var unsafeCharset = regexp.MustCompile(`(?i)\b(big5|cp932|gb18030|gbk|sjis)(\b|_)`)

// NamesUnsafeCharset reports whether text names such a character set, or one of its collations.
func NamesUnsafeCharset(text string) bool { return unsafeCharset.MatchString(text) }

// Interpolates reports whether the driver writes arguments into the SQL. A column is named after the text that the server got.
func (d *Dialect) Interpolates(ctx context.Context, conn Conn) (bool, error) {
	if !d.Networked {
		return false, nil
	}
	return interpolates(ctx, conn)
}

func interpolates(ctx context.Context, conn Conn) (bool, error) {
	rows, err := conn.QueryContext(ctx, "SELECT ?", 1)
	if err != nil {
		return false, err
	}
	defer rows.Close()
	names, err := rows.Columns()
	return len(names) == 1 && names[0] == "1", errors.Join(err, rows.Err())
}

// HasFloats reports whether a MySQL database has a FLOAT column, which an interpolated query would read with only six digits.
func (d *Dialect) HasFloats(ctx context.Context, conn Conn) (has bool, err error) {
	err = One(ctx, conn, "SELECT COUNT(*) > 0 FROM information_schema.columns WHERE table_schema = DATABASE() AND data_type = 'float'", &has)
	return has, err
}
