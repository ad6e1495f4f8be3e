package rows

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"io"
	"reflect"

	"github.com/shardgene/shardgene/shard/internal/dialect"
)

// conn is driver, connector and connection in one. A query's only argument is its Cursor.
type conn struct {
	refusal error
	runner  dialect.Conn
}

func (c conn) Open(string) (driver.Conn, error)             { return c, c.refusal }
func (c conn) Connect(context.Context) (driver.Conn, error) { return c, c.refusal }
func (c conn) Driver() driver.Driver                        { return c }
func (c conn) Prepare(query string) (driver.Stmt, error)    { return statement{c.runner, query}, nil }
func (conn) Begin() (driver.Tx, error)                      { return nil, errors.ErrUnsupported }
func (conn) Close() error                                   { return nil }
func (conn) CheckNamedValue(*driver.NamedValue) error       { return nil }

func (conn) QueryContext(_ context.Context, _ string, args []driver.NamedValue) (driver.Rows, error) {
	cursor, _ := args[0].Value.(Cursor)
	return ForDriver(cursor), nil
}

// DriverRows is a cursor as a driver.Rows. It forwards the column types, from which GORM chooses the Go types in a map.
type DriverRows struct {
	cursor  Cursor
	columns []*sql.ColumnType
}

// ForDriver returns the cursor as one.
func ForDriver(c Cursor) *DriverRows { return &DriverRows{c, c.Columns()} }

// Columns implements driver.Rows, as do the methods below.
func (r *DriverRows) Columns() []string {
	names := make([]string, len(r.columns))
	for i, column := range r.columns {
		names[i] = column.Name()
	}
	return names
}

// Next implements driver.Rows.
func (r *DriverRows) Next(dest []driver.Value) error {
	row, err := r.cursor.Next()
	if row == nil {
		return cmp.Or(err, io.EOF)
	}
	copy(dest, row)
	return nil
}

// Close implements driver.Rows.
func (r *DriverRows) Close() error {
	r.cursor.Close()
	return nil
}

// ColumnTypeScanType implements driver.RowsColumnTypeScanType.
func (r *DriverRows) ColumnTypeScanType(i int) reflect.Type { return r.columns[i].ScanType() }

// ColumnTypeDatabaseTypeName implements driver.RowsColumnTypeDatabaseTypeName.
func (r *DriverRows) ColumnTypeDatabaseTypeName(i int) string { return r.columns[i].DatabaseTypeName() }

// ColumnTypeNullable implements driver.RowsColumnTypeNullable.
func (r *DriverRows) ColumnTypeNullable(i int) (bool, bool) { return r.columns[i].Nullable() }

// ColumnTypeLength implements driver.RowsColumnTypeLength.
func (r *DriverRows) ColumnTypeLength(i int) (int64, bool) { return r.columns[i].Length() }

// ColumnTypePrecisionScale implements driver.RowsColumnTypePrecisionScale.
func (r *DriverRows) ColumnTypePrecisionScale(i int) (int64, int64, bool) {
	return r.columns[i].DecimalSize()
}
