package bench

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"io"
	"strings"
	"time"
)

// withoutIO is a MySQL pool whose transactions, and statements on rows of orders, never leave the process.
type withoutIO struct {
	*sql.DB
	nothing *sql.DB
}

func (p withoutIO) poolFor(query string) *sql.DB {
	if strings.HasPrefix(query, "SELECT * FROM `orders` WHERE") {
		return p.nothing
	}
	return p.DB
}

func (p withoutIO) QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	return p.poolFor(query).QueryContext(ctx, query, args...)
}

func (p withoutIO) BeginTx(ctx context.Context, opts *sql.TxOptions) (*sql.Tx, error) {
	return p.nothing.BeginTx(ctx, opts)
}

// nothing is a driver that finds one order for any query, and changes one row with any other statement.
type nothing struct{ driver.Conn }

func (n nothing) Connect(context.Context) (driver.Conn, error) { return n, nil }
func (nothing) Driver() driver.Driver                          { return nil }
func (nothing) Close() error                                   { return nil }
func (n nothing) Begin() (driver.Tx, error)                    { return n, nil }
func (nothing) Commit() error                                  { return nil }
func (nothing) Rollback() error                                { return nil }
func (nothing) LastInsertId() (int64, error)                   { return 0, nil }
func (nothing) RowsAffected() (int64, error)                   { return 1, nil }

func (n nothing) ExecContext(context.Context, string, []driver.NamedValue) (driver.Result, error) {
	return n, nil
}

func (nothing) QueryContext(context.Context, string, []driver.NamedValue) (driver.Rows, error) {
	return new(oneOrder), nil
}

type oneOrder struct{ read bool }

func (*oneOrder) Columns() []string {
	return []string{"order_no", "user_id", "merchant_id", "cents", "status", "created_at", "updated_at"}
}
func (*oneOrder) Close() error { return nil }

func (o *oneOrder) Next(row []driver.Value) error {
	if o.read {
		return io.EOF
	}
	o.read = true
	copy(row, []driver.Value{int64(1 << 60), int64(1024), int64(1), int64(1999), "new", time.Time{}, time.Time{}})
	return nil
}
