package rows

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"

	"github.com/shardgene/shardgene/shard/internal/dialect"
)

// Forwarding returns a DB whose prepared statements pass each use on to the runner. It must be closed.
func Forwarding(runner dialect.Conn) DB { return DB{sql.OpenDB(conn{runner: runner})} }

// Prepare returns a prepared statement. Use it only on a DB from Forwarding.
func (d DB) Prepare(ctx context.Context, query string) (*sql.Stmt, error) {
	return d.db.PrepareContext(ctx, query)
}

// FailingStatement returns a statement that cannot be used.
func FailingStatement() *sql.Stmt {
	db := Forwarding(nil)
	defer db.Close()
	stmt, _ := db.Prepare(context.Background(), "") // this driver's Prepare does not fail
	return stmt
}

type statement struct {
	runner dialect.Conn
	query  string
}

func (statement) Close() error                               { return nil }
func (statement) NumInput() int                              { return -1 }
func (statement) Exec([]driver.Value) (driver.Result, error) { return nil, errors.ErrUnsupported }
func (statement) Query([]driver.Value) (driver.Rows, error)  { return nil, errors.ErrUnsupported }

func (s statement) ExecContext(ctx context.Context, args []driver.NamedValue) (driver.Result, error) {
	return s.runner.ExecContext(ctx, s.query, plain(args)...)
}

func (s statement) QueryContext(ctx context.Context, args []driver.NamedValue) (driver.Rows, error) {
	open, err := s.runner.QueryContext(ctx, s.query, plain(args)...)
	if err != nil {
		return nil, err
	}
	cursor, err := CursorOf(open)
	if err != nil {
		return nil, err
	}
	return ForDriver(cursor), nil
}

func plain(args []driver.NamedValue) []any {
	values := make([]any, len(args))
	for i, arg := range args {
		values[i] = arg.Value
	}
	return values
}
