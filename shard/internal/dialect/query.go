package dialect

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"fmt"
	"strings"
)

// Conn is a pool, a connection or a transaction.
type Conn interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

// DriverConn is all that database/sql asks of a connection of MySQL's driver. A wrapper embeds it.
type DriverConn interface {
	driver.Conn
	driver.ConnBeginTx
	driver.ConnPrepareContext
	driver.ExecerContext
	driver.QueryerContext
	driver.NamedValueChecker
	driver.Pinger
	driver.SessionResetter
	driver.Validator
}

// Each scans every row into dest and calls visit, until that fails.
func Each(ctx context.Context, conn Conn, query string, args, dest []any, visit func() error) error {
	rows, err := conn.QueryContext(ctx, query, args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if err := rows.Scan(dest...); err != nil {
			return err
		}
		if err := visit(); err != nil {
			return err
		}
	}
	return rows.Err()
}

// One scans a query's only row into dest. It leaves dest alone if there is none.
func One(ctx context.Context, conn Conn, query string, dest ...any) error {
	return Each(ctx, conn, query, nil, dest, func() error { return nil })
}

// all returns a query's rows. fields returns the scan destinations within one row.
func all[T any](ctx context.Context, conn Conn, query string, args []any, fields func(*T) []any) (rows []T, err error) {
	var row T
	err = Each(ctx, conn, query, args, fields(&row), func() error { rows = append(rows, row); return nil })
	return rows, err
}

// texts returns the values of a query's only column.
func texts(ctx context.Context, conn Conn, query string, args ...any) ([]string, error) {
	return all(ctx, conn, query, args, func(text *string) []any { return []any{text} })
}

// NoLimit ends a query that must not be cut short by a connection's sql_select_limit.
const NoLimit = " LIMIT 9223372036854775807"

// Quote returns a name as an identifier, in the form that every dialect accepts.
func Quote(name string) string { return "`" + strings.ReplaceAll(name, "`", "``") + "`" }

// Kill ends a connection to MySQL, unless it has ended already.
func Kill(ctx context.Context, conn Conn, connection uint64) error {
	_, err := conn.ExecContext(ctx, fmt.Sprint("KILL ", connection))
	if hasNumber(err, unknownThread) {
		return nil
	}
	return err
}
