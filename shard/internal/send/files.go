package send

import (
	"context"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/rows"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// files keeps the rows of legs in temporary files, one for each query that may run at a time.
type files struct {
	dialect *dialect.Dialect
	free    chan *rows.Spool
}

func (e *Sender) newFiles() files {
	f := files{e.Schema.Dialect, make(chan *rows.Spool, e.MaxFanOut)}
	for range e.MaxFanOut {
		f.free <- new(rows.Spool)
	}
	return f
}

// close leaves each file to its cursors.
func (f files) close() {
	for range cap(f.free) {
		(<-f.free).Close()
	}
}

// into returns the sink that puts each leg's cursor in its place.
func (f files) into(cursors []rows.Repeatable) sink {
	return func(ctx context.Context, conn dialect.Conn, q query) error {
		spool := <-f.free
		defer func() { f.free <- spool }()
		return withRoomToSort(f.dialect, q.Statement, func(stmt sqlplan.Statement) error {
			all, err := openCursor(ctx, conn, stmt)
			if err != nil {
				return err
			}
			return q.eachLeg(all, func(leg int, own rows.Cursor) error {
				kept, err := spool.Drain(own)
				replace(cursors, leg, kept)
				return err
			})
		})
	}
}

// replace closes the cursor that it replaces.
func replace(cursors []rows.Repeatable, at int, with rows.Repeatable) {
	rows.CloseAll(cursors[at : at+1])
	cursors[at] = with
}

func openCursor(ctx context.Context, conn dialect.Conn, stmt sqlplan.Statement) (rows.Cursor, error) {
	fetched, err := conn.QueryContext(ctx, stmt.SQL, stmt.Args...) //nolint:rowserrcheck // the cursor does
	if err != nil {
		return nil, err
	}
	return rows.CursorOf(fetched)
}
