package replay

import (
	"context"
	"database/sql/driver"
	"errors"
	"io"
	"reflect"
)

// conn is driver, connector and connection in one. A query's only argument is its Result.
type conn struct {
	refusal error
	runner  Runner
}

func (c conn) Open(string) (driver.Conn, error)             { return c, c.refusal }
func (c conn) Connect(context.Context) (driver.Conn, error) { return c, c.refusal }
func (c conn) Driver() driver.Driver                        { return c }
func (c conn) Prepare(query string) (driver.Stmt, error)    { return statement{c.runner, query}, nil }
func (conn) Begin() (driver.Tx, error)                      { return nil, errors.ErrUnsupported }
func (conn) Close() error                                   { return nil }
func (conn) CheckNamedValue(*driver.NamedValue) error       { return nil }

func (conn) QueryContext(_ context.Context, _ string, args []driver.NamedValue) (driver.Rows, error) {
	result, _ := args[0].Value.(Result)
	return &rows{result}, nil
}

// rows forwards the column types, from which GORM chooses the Go types in a map.
type rows struct{ left Result }

func (r *rows) Columns() []string {
	names := make([]string, len(r.left.Columns))
	for i, column := range r.left.Columns {
		names[i] = column.Name()
	}
	return names
}

func (r *rows) Next(dest []driver.Value) error {
	if len(r.left.Rows) == 0 {
		return io.EOF
	}
	copy(dest, r.left.Rows[0])
	r.left.Rows = r.left.Rows[1:]
	return nil
}

func (r *rows) Close() error { return nil }

func (r *rows) ColumnTypeScanType(i int) reflect.Type   { return r.left.Columns[i].ScanType() }
func (r *rows) ColumnTypeDatabaseTypeName(i int) string { return r.left.Columns[i].DatabaseTypeName() }
func (r *rows) ColumnTypeNullable(i int) (bool, bool)   { return r.left.Columns[i].Nullable() }
func (r *rows) ColumnTypeLength(i int) (int64, bool)    { return r.left.Columns[i].Length() }

func (r *rows) ColumnTypePrecisionScale(i int) (int64, int64, bool) {
	return r.left.Columns[i].DecimalSize()
}
