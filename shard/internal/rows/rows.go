// Package rows turns rows held in memory, or an error, into real *sql.Rows and *sql.Row.
//
// GORM takes no other types, and only a driver can make them, so this package is a small driver. A [Result]
// is a result set that was read whole, and a [Cursor] yields one row at a time. [DB] replays either as if a
// database had returned it.
//
// The invariant: a replayed result has the values, column names and column types that the real driver gave.
package rows

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
)

// Result is a whole result set.
type Result struct {
	Columns []*sql.ColumnType
	Rows    [][]driver.Value
}

// Read buffers rows and closes them. It calls admit for each row, and stops at its first error.
func Read(rows *sql.Rows, admit func(row []driver.Value) error) (Result, error) {
	defer rows.Close()
	columns, err := rows.ColumnTypes()
	if err != nil {
		return Result{}, err
	}
	result := Result{Columns: columns}
	// Allocate rows in growing blocks, to reduce garbage collection.
	var block []driver.Value
	for rows.Next() {
		if len(block) == 0 {
			block = make([]driver.Value, len(columns)*min(len(result.Rows)/2+1, 256))
		}
		row := block[:len(columns):len(columns)]
		block = block[len(columns):]
		if err := scan(rows, row); err != nil {
			return Result{}, err
		}
		if err := admit(row); err != nil {
			return result, err
		}
		result.Rows = append(result.Rows, row)
	}
	return result, rows.Err()
}

// scan copies the current row as the driver gave it.
func scan(rows *sql.Rows, row []driver.Value) error {
	targets := make([]any, 0, 16)
	for i := range row {
		targets = append(targets, (*any)(&row[i]))
	}
	return rows.Scan(targets...)
}

// DB replays results. It is safe for concurrent use.
type DB struct{ db *sql.DB }

// Open returns a DB, which must be closed.
func Open() DB { return DB{sql.OpenDB(conn{})} }

// Close stops the DB's goroutine.
func (d DB) Close() error { return d.db.Close() }

// Stream returns the cursor's rows as *sql.Rows. It takes over closing the cursor.
func (d DB) Stream(ctx context.Context, c Cursor) (*sql.Rows, error) {
	rows, err := d.db.QueryContext(ctx, "", c)
	if err != nil {
		c.Close()
	}
	return rows, err
}

// RowOf returns the cursor's first row as a *sql.Row. It takes over closing the cursor.
func (d DB) RowOf(ctx context.Context, c Cursor) *sql.Row {
	row := d.db.QueryRowContext(ctx, "", c)
	if row.Err() != nil {
		c.Close()
	}
	return row
}

// Refusing returns a pool whose every call fails with err.
func Refusing(err error) *sql.DB { return sql.OpenDB(conn{refusal: err}) }

// Failure returns a row whose Scan returns err.
func Failure(err error) *sql.Row {
	db := Refusing(err)
	defer db.Close()
	return db.QueryRowContext(context.Background(), "")
}

// First reads the first of the rows and closes them, so that their error is known before the caller scans.
func First(ctx context.Context, rows *sql.Rows) (*sql.Row, error) {
	enough, count := errors.New("one row is enough"), 0
	result, err := Read(rows, func([]driver.Value) error {
		count++
		if count > 1 {
			return enough
		}
		return nil
	})
	if err != nil && !errors.Is(err, enough) {
		return nil, err
	}
	if err := rows.Err(); err != nil {
		return nil, err
	}
	db := Open()
	defer db.Close() // the row keeps its connection
	return db.RowOf(ctx, result.Cursor()), nil
}
