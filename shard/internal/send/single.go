package send

import (
	"context"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/route"
	"github.com/shardgene/shardgene/shard/internal/rows"
)

// sendToOne sends a statement to one database, and returns the driver's own rows if it can. The server has taken
// its snapshot by the time that it answers, so the guard can check before the rows are read.
func (e *Sender) sendToOne(ctx context.Context, s *Session, r *route.Route, want Shape) (out Answer, err error) {
	if s.Hinted != nil {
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
	case buffers(s, r) || want == InMemory:
		return whole(e.newBuffer(s, r, "while their gene is moving, read them in pages or under shard.Stream(ctx)").read(ctx, pool, stmt))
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

// sendWatched sends a statement that may deadlock between databases. It reads all rows at once, since the server
// may wait for a lock up to the last row.
func (e *Sender) sendWatched(ctx context.Context, s *Session, r *route.Route, want Shape) (out Answer, err error) {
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
	return whole(result, nil)
}
