package config

import (
	"context"
	"database/sql"
	sqldriver "database/sql/driver"
	"strings"
	"sync/atomic"
	"time"

	driver "github.com/go-sql-driver/mysql"
	"gorm.io/driver/mysql"
	"gorm.io/gorm"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// withInterpolation has the driver write arguments into the SQL, which halves the round trips of a statement. It leaves a
// DSN that decides that itself, or has a character set in which the driver could not escape text.
func withInterpolation(cfg *driver.Config, given string) string {
	prepared := cfg.FormatDSN()
	for _, value := range cfg.Params {
		if dialect.NamesUnsafeCharset(value) {
			return prepared
		}
	}
	if strings.Contains(given[strings.LastIndexByte(given, '/'):], "interpolateParams=") {
		return prepared
	}
	cfg.InterpolateParams = true
	if _, err := driver.ParseDSN(cfg.FormatDSN()); err != nil {
		return prepared
	}
	return cfg.FormatDSN()
}

// Interpolation can change a result. A FLOAT comes back with only six digits. And a placeholder takes its type from its place,
// while a literal has its own: price + '0.10' is a float. So the file's DSNs go through a driver that prepares such statements.

const exactDriverName = "shardgene-mysql"

func init() { sql.Register(exactDriverName, exactDriver{}) } //nolint:gochecknoinits // GORM finds a driver only by its name

func openMySQL(dsn string) gorm.Dialector {
	cfg, _ := driver.ParseDSN(dsn) // opening it reports a bad one
	return mysql.New(mysql.Config{DriverName: exactDriverName, DSN: dsn, DSNConfig: cfg})
}

type exactDriver struct{ driver.MySQLDriver }

func (d exactDriver) OpenConnector(dsn string) (sqldriver.Connector, error) {
	connector, err := d.MySQLDriver.OpenConnector(dsn)
	return &exactConnector{Connector: connector}, err
}

type exactConnector struct {
	sqldriver.Connector
	// hasFloats is true once a result had a FLOAT. All later queries with arguments are prepared.
	hasFloats atomic.Bool
}

func (*exactConnector) Driver() sqldriver.Driver { return exactDriver{} }

func (c *exactConnector) Connect(ctx context.Context) (sqldriver.Conn, error) {
	conn, err := c.Connector.Connect(ctx)
	if full, ok := conn.(dialect.DriverConn); ok {
		return &exactConn{full, &c.hasFloats}, nil
	}
	return conn, err
}

// exactConn returns ErrSkip to have database/sql prepare a statement.
type exactConn struct {
	dialect.DriverConn
	hasFloats *atomic.Bool
}

// Unwrap lets package pool find the socket.
func (c *exactConn) Unwrap() sqldriver.Conn { return c.DriverConn }

// meansTheSame reports whether the arguments are sure to mean the same as literals. A write converts a time back in any case.
func meansTheSame(query string, args []sqldriver.NamedValue, writes bool) bool {
	if len(args) > 0 && strings.Count(query, "?") != len(args) {
		return false
	}
	at := -1
	for _, arg := range args {
		at += 1 + strings.IndexByte(query[at+1:], '?')
		before, after := strings.TrimRight(query[:at], " \t\r\n"), strings.TrimLeft(query[at+1:], " \t\r\n")
		follows := func(word string) bool { return strings.EqualFold(before[max(len(before)-len(word), 0):], word) }
		// It is compared or assigned as it is.
		bare := func() bool {
			return (follows("=") || follows("<") || follows(">")) && (after == "" || !strings.ContainsAny(after[:1], "+-*/%"))
		}
		same := true
		switch value := arg.Value.(type) {
		case []byte, float64:
			same = false
		case int64, uint64:
			same = !follows(" BY")
		case time.Time:
			same = writes || bare() || follows(" BETWEEN") || follows(" AND")
		case string:
			digits := strings.TrimLeft(value, " +-.")
			same = digits == "" || digits[0] < '0' || digits[0] > '9' || bare()
		}
		if !same {
			return false
		}
	}
	return true
}

func (c *exactConn) ExecContext(ctx context.Context, query string, args []sqldriver.NamedValue) (sqldriver.Result, error) {
	if !meansTheSame(query, args, true) {
		return nil, sqldriver.ErrSkip
	}
	return c.DriverConn.ExecContext(ctx, query, args)
}

// QueryContext learns of a FLOAT only from the result, and then has the query run again. So it must be one that changes nothing.
func (c *exactConn) QueryContext(ctx context.Context, query string, args []sqldriver.NamedValue) (sqldriver.Rows, error) {
	if len(args) == 0 {
		return c.DriverConn.QueryContext(ctx, query, args)
	}
	if c.hasFloats.Load() || !meansTheSame(query, args, false) || !sqlplan.SurelyOnlyReads(query) {
		return nil, sqldriver.ErrSkip
	}
	rows, err := c.DriverConn.QueryContext(ctx, query, args)
	typed, ok := rows.(sqldriver.RowsColumnTypeDatabaseTypeName)
	if err != nil || !ok {
		return rows, err
	}
	for i := range rows.Columns() {
		if typed.ColumnTypeDatabaseTypeName(i) == "FLOAT" {
			c.hasFloats.Store(true)
			if err := rows.Close(); err != nil {
				return nil, err
			}
			return nil, sqldriver.ErrSkip
		}
	}
	return rows, nil
}
