package shard

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/shardgene/shardgene/shard/internal/replay"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// maxReroutes bounds the tries of a statement whose genes keep moving, or whose snapshot is too old for them.
const maxReroutes = 4

// shape is what the caller wants back.
type shape int

const (
	aResult shape = iota
	rows
	aRow
)

// outcome has the field of the wanted shape set.
type outcome struct {
	result sql.Result
	rows   *sql.Rows
	row    *sql.Row
}

func (c *conn) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	out, err := c.run(ctx, query, args, aResult)
	return out.result, err
}

func (c *conn) QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	out, err := c.run(ctx, query, args, rows)
	return out.rows, err
}

func (c *conn) QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row {
	out, err := c.run(ctx, query, args, aRow)
	if err != nil {
		return replay.Failure(err)
	}
	return out.row
}

// run routes a statement and executes it, again if one of its genes has moved.
func (c *conn) run(ctx context.Context, query string, args []any, want shape) (outcome, error) {
	began := c.cluster.traceStart()
	r, _ := c.cluster.routes.Get().(*route)
	for try := 0; ; try++ {
		var out outcome
		err := c.admit(ctx, r, query, args, try > 0)
		if err == nil {
			out, err = c.executeAndRecord(ctx, r, want)
		}
		if err != nil && outdated(r, err) {
			// The database has undone a statement that met the fence, but only on its own shard.
			halfDone := metFence(err) && len(r.slots) > 1 && c.tx != nil
			if try < maxReroutes && !halfDone && c.relearn(ctx, r) {
				*r = route{}
				continue
			}
			if err = ctx.Err(); err == nil {
				err = moved(fmt.Sprintf("table %q: a gene moved under the statement or its transaction", r.table()))
			}
			c.doom(err)
		}
		if err == nil && r.plan.Reach == sqlplan.Everywhere && c.tx == nil && c.foreign == nil && !r.direct {
			if err = c.cluster.spread(r.statement(0)); err != nil {
				out.discard()
			}
		}
		err = c.finish(ctx, r, began, err)
		*r = route{}
		c.cluster.routes.Put(r)
		return out, err
	}
}

// outdated tells that the statement went to a shard that one of its genes has left.
func outdated(r *route, err error) bool {
	return len(r.slots) > 0 && (errors.Is(err, errStale) || metFence(err))
}

// executeAndRecord tells the transaction what became of the statement, unless that had no effect.
func (c *conn) executeAndRecord(ctx context.Context, r *route, want shape) (outcome, error) {
	switch {
	case c.tx == nil:
		return c.execute(ctx, r, want)
	case r.plan.Kind >= sqlplan.Savepoint:
		if err := c.tx.savepoint(ctx, r.plan); err != nil || want == aResult {
			return outcome{result: affected(0)}, err
		}
		return c.replayed(ctx, replay.Result{}, want)
	}
	out, err := c.execute(ctx, r, want)
	if err != nil && outdated(r, err) {
		return out, err
	}
	return out, c.tx.record(ctx, r, out, err)
}

func (c *conn) relearn(ctx context.Context, r *route) bool {
	for _, l := range r.legs {
		if _, err := c.cluster.refresh(ctx, l.slot); err != nil {
			return false
		}
	}
	return true
}

func (c *conn) execute(ctx context.Context, r *route, want shape) (outcome, error) {
	writes := r.plan.Kind == sqlplan.Write
	switch {
	case c.tx == nil && (len(r.slots) > 1 || r.guarded()) && (writes || want == aResult):
		return c.executeInOwnTransaction(ctx, r, want)
	case c.tx != nil && (writes || r.plan.Locks):
		if err := c.beforeWrite(ctx, r); err != nil {
			return outcome{}, err
		}
	}
	if want == aResult {
		return c.exec(ctx, r)
	}
	if len(r.slots) < 2 && !r.guarded() {
		return c.stream(ctx, r, want)
	}
	result, err := c.buffer(ctx, r)
	// A locking read in a transaction has been vouched for, and is newer than the snapshot.
	if err == nil && !writes && (c.tx == nil || !r.plan.Locks) {
		err = c.afterRead(ctx, r)
	}
	if err != nil {
		return outcome{}, err
	}
	return c.replayed(ctx, result, want)
}

func (c *conn) replayed(ctx context.Context, result replay.Result, want shape) (outcome, error) {
	if want == aRow {
		return outcome{row: c.cluster.replay.Row(ctx, result)}, nil
	}
	replayed, err := c.cluster.replay.Rows(ctx, result) //nolint:rowserrcheck // the caller's to check
	return outcome{rows: replayed}, err
}

// executeInOwnTransaction leaves only a failed commit able to split a write.
func (c *conn) executeInOwnTransaction(ctx context.Context, r *route, want shape) (out outcome, err error) {
	tx := c.begin(ctx, nil)
	if err = tx.admit(ctx, r); err == nil {
		out, err = tx.execute(ctx, r, want)
	}
	if err == nil {
		// Its rows are in memory, and must outlast the commit.
		err = tx.record(ctx, r, outcome{result: out.result}, nil)
	}
	if err != nil {
		_ = tx.Rollback() // the statement's error says more
	} else if err = tx.Commit(); errors.Is(err, ErrMoved) {
		err = errStale
	}
	if err != nil {
		out.discard()
		return outcome{}, err
	}
	return out, nil
}

func (o outcome) discard() {
	if o.rows != nil {
		_ = o.rows.Close()
	}
	if o.row != nil {
		_ = o.row.Scan() // fails, but closes the row
	}
}

func (c *conn) exec(ctx context.Context, r *route) (out outcome, err error) {
	if len(r.slots) > 1 {
		out.result, err = c.execAcross(ctx, *r)
		return out, err
	}
	pool, err := c.pool(ctx, r.target(), c.prepared)
	if err != nil {
		return out, err
	}
	stmt := r.statement(0)
	if out.result, err = pool.ExecContext(ctx, stmt.SQL, stmt.Args...); err == nil && len(r.legs) > 0 {
		changed, _ := out.result.RowsAffected()
		err = c.afterWrite(ctx, &r.legs[0], r.plan, changed)
	}
	return out, err
}

// stream returns one database's own rows. Its snapshot is taken by the time that it answers.
func (c *conn) stream(ctx context.Context, r *route, want shape) (out outcome, err error) {
	// A Row is never prepared: GORM's cache answers a failure with one that panics.
	pool, err := c.pool(ctx, r.target(), c.prepared && want == rows)
	if err != nil {
		return out, err
	}
	if stmt := r.statement(0); want == rows || c.tx != nil {
		out.rows, err = pool.QueryContext(ctx, stmt.SQL, stmt.Args...) //nolint:rowserrcheck // the caller's to check
	} else {
		out.row = pool.QueryRowContext(ctx, stmt.SQL, stmt.Args...)
		err = out.row.Err()
	}
	if err == nil && want == aRow && c.tx != nil {
		// A Row would show a deadlock to the caller alone.
		out.row, err = replay.First(ctx, out.rows)
		out.rows = nil
	}
	if err == nil && r.plan.Kind == sqlplan.Read {
		if err = c.afterRead(ctx, r); err != nil {
			out.discard()
			return outcome{}, err
		}
	}
	return out, err
}

// buffer reads a whole result, which frees the connections for the question that must follow.
func (c *conn) buffer(ctx context.Context, r *route) (replay.Result, error) {
	if len(r.slots) > 1 {
		return c.queryAcross(ctx, *r)
	}
	pool, err := c.pool(ctx, r.target(), c.prepared)
	if err != nil {
		return replay.Result{}, err
	}
	stmt := r.statement(0)
	open, err := pool.QueryContext(ctx, stmt.SQL, stmt.Args...) //nolint:rowserrcheck // replay.Read does
	if err != nil {
		return replay.Result{}, err
	}
	return replay.Read(open, func() error { return nil })
}
