package shardsql

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"io"

	"github.com/shardgene/shardgene/shard/internal/rows"
	"github.com/shardgene/shardgene/shard/internal/send"
	"github.com/shardgene/shardgene/shard/internal/session"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// conn is a session as a driver.Conn, and as its driver.Tx.
type conn struct{ session *session.Session }

func (c *conn) Close() error                   { return final(c.session.Close()) }
func (c *conn) Ping(ctx context.Context) error { return final(c.session.Ping(ctx)) }
func (c *conn) Commit() error                  { return final(c.session.Commit()) }
func (c *conn) Rollback() error                { return final(c.session.Rollback()) }
func (c *conn) IsValid() bool                  { return !c.session.Broken() }
func (c *conn) Begin() (driver.Tx, error)      { return c.BeginTx(context.Background(), driver.TxOptions{}) }

func (c *conn) BeginTx(ctx context.Context, opts driver.TxOptions) (driver.Tx, error) {
	return c, final(c.session.Begin(ctx, sql.TxOptions{Isolation: sql.IsolationLevel(opts.Isolation), ReadOnly: opts.ReadOnly}))
}

// CheckNamedValue leaves each argument to the engine and the servers' driver.
func (*conn) CheckNamedValue(*driver.NamedValue) error { return nil }

func (c *conn) run(ctx context.Context, query string, named []driver.NamedValue, want send.Shape) (session.Result, error) {
	args := make([]any, len(named))
	for i, arg := range named {
		if args[i] = arg.Value; arg.Name != "" {
			args[i] = sql.Named(arg.Name, arg.Value)
		}
	}
	collected, _ := ctx.Value(collectorKey{}).(*collector)
	result, err := c.session.Run(ctx, session.Call{Statement: sqlplan.Statement{SQL: query, Args: args}, Want: want,
		TakesBatches: collected != nil})
	if err == nil && collected != nil {
		collected.add(result.IDs)
	}
	return result, final(err)
}

func (c *conn) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	done, err := c.run(ctx, query, args, send.AResult)
	if done.Rows != nil {
		done.Rows.Close()
	}
	return result{done.InsertID, done.Affected, done.NoID}, err
}

type result struct {
	id, affected int64
	noID         error
}

func (r result) LastInsertId() (int64, error) { return r.id, r.noID }
func (r result) RowsAffected() (int64, error) { return r.affected, nil }

func (c *conn) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	done, err := c.run(ctx, query, args, send.Rows)
	if err != nil {
		return nil, err
	}
	if done.Rows == nil {
		done.Rows = &session.Rows{Cursor: rows.Result{}.Cursor()}
	}
	return &resultSets{DriverRows: rows.ForDriver(done.Rows), sets: done.Rows}, nil
}

// resultSets adds further result sets to the first.
type resultSets struct {
	*rows.DriverRows
	sets *session.Rows
	// advanced is true if sets has gone on to the next one already.
	advanced bool
	err      error
}

func (r *resultSets) Next(dest []driver.Value) error {
	if r.advanced {
		return io.EOF
	}
	return final(r.DriverRows.Next(dest))
}

func (r *resultSets) HasNextResultSet() bool {
	if !r.advanced && r.err == nil {
		r.advanced, r.err = r.sets.NextSet()
	}
	return r.advanced || r.err != nil
}

func (r *resultSets) NextResultSet() error {
	if !r.HasNextResultSet() {
		return io.EOF
	}
	r.DriverRows, r.advanced = rows.ForDriver(r.sets), false
	return final(r.err)
}

// Prepare keeps only the text, which is routed at each use.
func (c *conn) Prepare(query string) (driver.Stmt, error) { return statement{c, query}, nil }

type statement struct {
	conn  *conn
	query string
}

func (statement) Close() error                               { return nil }
func (statement) NumInput() int                              { return -1 }
func (statement) Exec([]driver.Value) (driver.Result, error) { return nil, errors.ErrUnsupported }
func (statement) Query([]driver.Value) (driver.Rows, error)  { return nil, errors.ErrUnsupported }

func (s statement) ExecContext(ctx context.Context, args []driver.NamedValue) (driver.Result, error) {
	return s.conn.ExecContext(ctx, s.query, args)
}

func (s statement) QueryContext(ctx context.Context, args []driver.NamedValue) (driver.Rows, error) {
	return s.conn.QueryContext(ctx, s.query, args)
}
