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

// sendWatched sends a statement that may deadlock between databases. It reads all rows at once, into a file if they
// are many, since the server may wait for a lock up to the last row.
func (e *Sender) sendWatched(ctx context.Context, s *Session, r *route.Route, want Shape) (out Answer, err error) {
	if _, err := s.Tx.Join(ctx, r.Target()); err != nil {
		return out, err
	}
	stmt := r.Statement()
	err = s.Tx.Send(ctx, r.Target().DB, r, func(conn dialect.Conn) (err error) {
		if want == AResult {
			out.Result, err = conn.ExecContext(ctx, stmt.SQL, stmt.Args...)
		} else {
			out, err = e.readToEnd(ctx, s, r, conn, want)
		}
		return err
	})
	return out, err
}

// readToEnd reads all rows of a statement for one database, so that its connection is free again.
func (e *Sender) readToEnd(ctx context.Context, s *Session, r *route.Route, conn dialect.Conn, want Shape) (Answer, error) {
	stmt := r.Statement()
	if want == InMemory {
		return whole(e.newBuffer(s, r, "").read(ctx, conn, stmt))
	}
	fetched, err := conn.QueryContext(ctx, stmt.SQL, stmt.Args...) //nolint:rowserrcheck // package rows does
	if err != nil {
		return Answer{}, err
	}
	kept, err := rows.Keep(fetched)
	if err != nil {
		return Answer{}, err
	}
	return Answer{Cursors: []rows.Cursor{kept}}, nil
}
