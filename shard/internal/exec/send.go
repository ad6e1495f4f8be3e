package exec

import (
	"context"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/route"
	"github.com/shardgene/shardgene/shard/internal/rows"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// Affected is the result of a write that has no single last insert id.
type Affected int64

// LastInsertId returns 0.
func (Affected) LastInsertId() (int64, error) { return 0, nil }

// RowsAffected returns n.
func (n Affected) RowsAffected() (int64, error) { return int64(n), nil }

// buffers tells that the statement's rows are read into memory: for a merge, or to free the connection for the guard's query.
func buffers(s *Session, r *route.Route) bool {
	return len(r.Legs) > 1 || (r.Guarded() && (s.Tx != nil || !r.Target().DB.ReadsCatalogApart()))
}

// send runs the statement wherever its route goes.
func (e *Executor) send(ctx context.Context, s *Session, r *route.Route, want Shape) (Outcome, error) {
	var result rows.Result
	var err error
	switch {
	case e.streams(ctx, s, r, want):
		return e.stream(ctx, s, r, want)
	case len(r.Legs) < 2 && s.Tx != nil && s.Tx.MayDeadlock(ctx, r):
		return e.sendWatched(ctx, s, r, want)
	case len(r.Legs) < 2:
		return e.sendToOne(ctx, s, r, want)
	case want == AResult:
		return e.execAcross(ctx, s, r)
	case r.Plan.Kind == sqlplan.Read:
		result, err = e.readAcross(ctx, s, r)
	default:
		result, err = e.returnAcross(ctx, s, r)
	}
	if err != nil {
		return Outcome{}, err
	}
	return e.replay(ctx, result, want)
}

// sendToOne returns the database's own rows where it can. Their snapshot is taken by the time that it answers.
func (e *Executor) sendToOne(ctx context.Context, s *Session, r *route.Route, want Shape) (out Outcome, err error) {
	if s.hinted != nil {
		if out, answered, err := e.fromReplica(ctx, s, r, want); answered {
			return out, err
		}
	}
	directRow := want == ARow && s.Tx == nil && !buffers(s, r)
	// GORM's cache answers a failure with a Row that panics.
	pool, err := e.pool(ctx, s, r.Target(), s.Prepared && !directRow)
	if err != nil {
		return out, err
	}
	stmt := r.Statement()
	switch {
	case want == AResult:
		out.Result, err = pool.ExecContext(ctx, stmt.SQL, stmt.Args...)
		return out, err
	case directRow:
		out.Row = pool.QueryRowContext(ctx, stmt.SQL, stmt.Args...)
		return out, out.Row.Err()
	case buffers(s, r) || want == inMemory:
		result, err := e.newBuffer(s, r, "while their gene is moving, read them in pages or under shard.Stream(ctx)").read(ctx, pool, stmt)
		if err != nil {
			return out, err
		}
		return e.replay(ctx, result, want)
	}
	fetched, err := pool.QueryContext(ctx, stmt.SQL, stmt.Args...) //nolint:rowserrcheck // whoever reads them does
	switch {
	case err != nil:
	case want == ARow:
		out.Row, err = rows.First(ctx, fetched) // a database's own Row would show a deadlock to the caller alone
	default:
		out.Rows = fetched
	}
	return out, err
}

// sendWatched reads any rows at once, since a lock may be waited for until the last.
func (e *Executor) sendWatched(ctx context.Context, s *Session, r *route.Route, want Shape) (out Outcome, err error) {
	if _, err := s.Tx.Join(ctx, r.Target()); err != nil {
		return out, err
	}
	var result rows.Result
	stmt, buffer := r.Statement(), e.newBuffer(s, r, "lock them in pages, or use shard.Patient(ctx)")
	err = s.Tx.Send(r.Target().DB, true, func(conn dialect.Conn) (err error) {
		if want == AResult {
			out.Result, err = conn.ExecContext(ctx, stmt.SQL, stmt.Args...)
		} else {
			result, err = buffer.read(ctx, conn, stmt)
		}
		return err
	})
	if err != nil || want == AResult {
		return out, err
	}
	return e.replay(ctx, result, want)
}

func (e *Executor) replay(ctx context.Context, result rows.Result, want Shape) (Outcome, error) {
	if want == inMemory {
		return Outcome{whole: result}, nil
	}
	if want == ARow {
		return Outcome{Row: e.Replay.Row(ctx, result)}, nil
	}
	rows, err := e.Replay.Rows(ctx, result) //nolint:rowserrcheck // the caller's to check
	return Outcome{Rows: rows}, err
}
