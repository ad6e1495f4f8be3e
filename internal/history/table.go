package history

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"
)

// A dump loads its tables in the order of their names. With the underscore, the record is among the first, so a database
// is refused while the rest is still being loaded.
const (
	// TableName is the table of a SQL database's record.
	TableName = "_shardgene_history"
	// LoadingName is a table that exists only while a restore runs.
	LoadingName = "_shardgene_loading"
)

// MySQLIdentity is the SQL for Page.Identity. MariaDB has no server_uuid, and skips that comment.
const MySQLIdentity = "CONCAT_WS('/', /*!50700 @@server_uuid, */ @@hostname, @@port, DATABASE())"

// MySQLNow and SQLiteNow are the SQL for the server's time in Unix milliseconds.
const (
	MySQLNow  = "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(3)) DIV 1000"
	SQLiteNow = "CAST(ROUND((julianday('now') - 2440587.5) * 86400000) AS INTEGER)"
)

const (
	ofTable = " FROM information_schema.tables WHERE table_schema = DATABASE() AND table_name = "
	// The upper bits of UUID_SHORT are the second in which the server started. Loading a dump creates the table anew.
	mysqlPage = "SELECT " + MySQLIdentity + ", COALESCE(DATABASE(), ''), " + MySQLNow + ", UUID_SHORT() >> 24, " +
		"(SELECT COALESCE(UNIX_TIMESTAMP(create_time), 0)" + ofTable + "'" + TableName + "'), " +
		"@@read_only OR @@innodb_read_only, @@autocommit, EXISTS (SELECT 1" + ofTable + "'" + LoadingName + "')"
	sqlitePage = "SELECT (SELECT file FROM pragma_database_list WHERE name = 'main'), '', " + SQLiteNow + ", 0, " +
		"0, 0, 1, 0"
)

// Conn is a pool or a connection, outside any transaction.
type Conn interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

// Table is the [Book] of a SQL database. It is safe for concurrent use.
type Table struct {
	// MySQL is false for SQLite.
	MySQL bool
	// With lends a connection.
	With func(context.Context, func(Conn) error) error

	exists atomic.Bool
}

// DDL returns the statement that creates the table.
func DDL(mysql bool) string {
	ddl := "CREATE TABLE IF NOT EXISTS " + TableName + " (id INT NOT NULL PRIMARY KEY, version BIGINT NOT NULL, record MEDIUMTEXT NOT NULL)"
	if mysql {
		return ddl + " ENGINE=InnoDB CHARACTER SET utf8mb4 COLLATE utf8mb4_bin"
	}
	return ddl
}

// Read implements Book.
func (t *Table) Read(ctx context.Context) (page Page, err error) {
	err = t.With(ctx, func(conn Conn) (err error) {
		page, err = t.ReadOn(ctx, conn)
		return err
	})
	return page, err
}

// ReadOn is Read on the caller's connection. It takes one query, once the table is known to exist.
func (t *Table) ReadOn(ctx context.Context, conn Conn) (bare Page, err error) {
	const noRecord = ", 0, ''"
	if !t.exists.Load() {
		if bare, err = t.read(ctx, conn, noRecord); bare.Closed || err != nil {
			return bare, err
		}
	}
	page, err := t.read(ctx, conn, ", COALESCE(version, 0), record FROM (SELECT 1) one LEFT JOIN "+TableName+" ON id = 1")
	if err == nil || !IsMissing(err) {
		t.exists.CompareAndSwap(false, err == nil)
		return page, err
	}
	denied := begins(err, deniedError)
	if err = nil; t.exists.Swap(false) || bare.Now == 0 {
		bare, err = t.read(ctx, conn, noRecord)
	}
	bare.Closed = denied
	return bare, err
}

const deniedError = "Error 1142"

// IsMissing reports whether a table does not exist, or is closed to the account.
func IsMissing(err error) bool {
	return begins(err, "Error 1146") || begins(err, deniedError) || begins(err, "no such table")
}

// begins tells an error by its text, since this package imports no driver.
func begins(err error, with string) bool {
	if several, ok := err.(interface{ Unwrap() []error }); ok {
		return slices.ContainsFunc(several.Unwrap(), func(inner error) bool { return begins(inner, with) })
	}
	return err != nil && (strings.HasPrefix(strings.TrimPrefix(err.Error(), "SQL logic error: "), with) || begins(errors.Unwrap(err), with))
}

func (t *Table) read(ctx context.Context, conn Conn, rest string) (page Page, err error) {
	query := sqlitePage
	if t.MySQL {
		query = mysqlPage
	}
	rows, err := conn.QueryContext(ctx, query+rest)
	if err != nil {
		return page, err
	}
	defer rows.Close()
	var boot string
	var created sql.NullString
	var autocommit bool
	var text []byte
	if rows.Next() {
		err = rows.Scan(&page.Identity, &page.Database, &page.Now, &boot, &created, &page.ReadOnly, &autocommit, &page.Loading,
			&page.Version, &text)
	}
	if t.MySQL {
		page.Where = fmt.Sprintf("%s/%s/%s", page.Identity, boot, created.String)
	}
	// Without autocommit, a read of the table would begin a transaction that never ends, and a beat would never commit.
	page.Closed = !autocommit
	return page, errors.Join(err, rows.Err(), page.Decode(text))
}

// Swap implements Book. It creates the table if that is missing.
func (t *Table) Swap(ctx context.Context, seen Page, record Record) (swapped bool, err error) {
	// The values are inlined, since placeholders would cost two more round trips. The hint keeps beats from piling up
	// behind a dump that locks the table.
	statements := []string{fmt.Sprintf("UPDATE /*+ SET_VAR(lock_wait_timeout = 1) */ %s SET version = version + 1, record = x'%x' "+
		"WHERE id = 1 AND version = %d", TableName, record.Encode(), seen.Version)}
	if seen.Version == 0 {
		insert := "INSERT OR IGNORE"
		if t.MySQL {
			insert = "INSERT IGNORE"
		}
		statements = append([]string{insert + " INTO " + TableName + " VALUES (1, 0, '')"}, statements...)
	}
	if seen.Version == 0 && !t.exists.Load() {
		statements = append([]string{DDL(t.MySQL)}, statements...)
	}
	write := func(conn Conn) error {
		for _, statement := range statements {
			result, err := conn.ExecContext(ctx, statement)
			if err != nil {
				return err
			}
			changed, _ := result.RowsAffected() // both drivers know it
			swapped = changed > 0
		}
		return nil
	}
	err = t.With(ctx, func(conn Conn) error {
		if pool, ok := conn.(*sql.DB); ok && !t.MySQL {
			return untilDeadline(ctx, pool, write)
		}
		return write(conn)
	})
	return swapped && err == nil, err
}

// untilDeadline ends SQLite's wait for the file's lock at the context's deadline, which the driver does not do.
func untilDeadline(ctx context.Context, pool *sql.DB, write func(Conn) error) (err error) {
	conn, err := pool.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	var usual int64
	if err := conn.QueryRowContext(ctx, "PRAGMA busy_timeout").Scan(&usual); err != nil {
		return err
	}
	setWait := func(milliseconds int64) error {
		_, err := conn.ExecContext(context.WithoutCancel(ctx), fmt.Sprint("PRAGMA busy_timeout = ", milliseconds))
		return err
	}
	if deadline, ok := ctx.Deadline(); ok {
		// Half of the time, so that the error says that the file is locked.
		if err := setWait(min(usual, time.Until(deadline).Milliseconds()/2)); err != nil {
			return err
		}
		defer func() { err = cmp.Or(err, setWait(usual)) }() // the pool may be the application's
	}
	return write(conn)
}
