// Package dialect holds what differs between the kinds of database.
package dialect

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
)

// Conn is a pool, a connection or a transaction.
type Conn interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

// Dialect is one kind of database.
type Dialect interface {
	// Server asks what the server is, and how its connections are set up.
	Server(ctx context.Context, conn Conn) (Server, error)
	// Settings returns the settings that must be the same on all shards, in a fixed order.
	Settings(ctx context.Context, conn Conn) ([]Setting, error)
	// EndsTransaction tells that the server has rolled back the transaction of a statement that failed so.
	// Other errors may have that effect too; InTransaction tells.
	EndsTransaction(err error) bool
	// InTransaction tells that the transaction on the connection is still open.
	InTransaction(ctx context.Context, tx Conn) bool
}

// Named returns the dialect of a GORM dialector's name.
func Named(name string) (Dialect, error) {
	switch name {
	case "mysql":
		return mysql{}, nil
	case "sqlite":
		return sqlite{}, nil
	}
	return nil, fmt.Errorf("is %s; use MySQL or SQLite", name)
}

// Server is what the plugin needs to know of a database's server.
type Server struct {
	// Problem says why it cannot hold a shard, with the remedy. It is empty if it can.
	Problem string
	// Version is as the server gives it, such as "8.4.2".
	Version string
	// Strict tells that a value which does not fit its column is an error, and not cut to fit.
	Strict bool
	// FoldsNames tells that tables whose names differ only in case are one table.
	FoldsNames bool
	// LongestRune is the most bytes of UTF-8 that a connection passes as one character: 4, 3 or 1.
	LongestRune int
	// ExactText tells that text can be compared byte for byte, as a hashed key must be.
	ExactText bool
}

// AtLeast compares the server's version with the given one.
func (s Server) AtLeast(major, minor, patch int) bool {
	var own [3]int
	_, _ = fmt.Sscanf(s.Version, "%d.%d.%d", &own[0], &own[1], &own[2])
	return slices.Compare(own[:], []int{major, minor, patch}) >= 0
}

// Setting is a setting of a connection.
type Setting struct {
	Name, Value string
	// Effect is equal where two values act alike, as "UTC" and "+00:00" do.
	Effect string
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
