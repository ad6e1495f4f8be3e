package send

import (
	"context"
	"database/sql/driver"
	"slices"
	"time"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/merge"
	"github.com/shardgene/shardgene/shard/internal/route"
	"github.com/shardgene/shardgene/shard/internal/rows"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// A stream reads each leg in one of two ways. A live leg keeps a connection until its last row. Any other
// is spooled: it is read to its end at once, into a file. Live legs never have more than half of a pool,
// and none is on a replica, since the primary could not take over halfway.

// restoreTimeout bounds the statement that readies a live leg's connection for its pool again.
const restoreTimeout = 5 * time.Second

// streams reports whether the rows are streamed instead of buffered.
func (e *Sender) streams(ctx context.Context, s *Session, r *route.Route, want Shape) bool {
	if want != Rows || r.Plan.Kind != sqlplan.Read || !route.HintsOf(ctx).Stream || !buffers(s, r) {
		return want == AsCursors
	}
	if len(r.Legs) == 1 {
		return true
	}
	page, err := merge.PageOf(e.Schema.Dialect, r.Plan.Merge.Limit, r.Plan.Merge.Offset, r.Args)
	return err == nil && page.PerShard(r.Plan.Merge) > int64(min(e.MaxMergeRows/len(r.Legs), 1000))
}

func (e *Sender) stream(ctx context.Context, s *Session, r *route.Route) (Answer, error) {
	statement, page, err := e.readOf(r)
	if err == nil && s.Tx != nil {
		err = joinAll(ctx, s, r.Legs)
	}
	var spool rows.Spool
	defer spool.Close()
	cursors := make([]rows.Cursor, len(r.Legs))
	for _, i := range slices.Concat(queuesOf(s, r)...) {
		if err != nil {
			break
		}
		l := &r.Legs[i]
		// A leg cannot stay live in a step, since later steps need connections, or in a transaction, whose connection
		// allows only one open result.
		cursors[i], err = e.openLeg(ctx, s, r, l, statement(l), &spool, s.Tx == nil && s.Step == nil)
		err = e.onDatabase(l.Shard.Name, err)
	}
	return Answer{Cursors: cursors, Page: page}, err
}

func (e *Sender) openLeg(ctx context.Context, s *Session, r *route.Route, l *route.Leg,
	stmt sqlplan.Statement, spool *rows.Spool, mayLive bool) (c rows.Cursor, err error) {
	drain := func(ctx context.Context, conn dialect.Conn) (err error) {
		if c, err = e.openCursor(ctx, conn, stmt); err == nil {
			c, err = spool.Drain(c)
		}
		return err
	}
	if answered, err := tryLeg(ctx, s, l, drain); answered {
		return c, err
	}
	if mayLive {
		if release, ok := l.Shard.DB.ReserveCursor(); ok {
			return e.openLive(ctx, l, stmt, release)
		}
	}
	if s.Tx != nil {
		err = s.Tx.Send(ctx, l.Shard.DB, r, func(conn dialect.Conn) error { return drain(ctx, conn) })
	} else {
		err = e.onPrimary(ctx, s, l, drain)
	}
	return c, err
}

func (e *Sender) openCursor(ctx context.Context, conn dialect.Conn, stmt sqlplan.Statement) (rows.Cursor, error) {
	if err := e.loadSchema(ctx, conn); err != nil {
		return nil, err
	}
	fetched, err := conn.QueryContext(ctx, stmt.SQL, stmt.Args...) //nolint:rowserrcheck // the cursor does
	if err != nil {
		return nil, err
	}
	return rows.CursorOf(fetched)
}

// openLive returns a cursor on a connection of its own. The server lets its reader pause, and closing it early
// does not read the remaining rows.
func (e *Sender) openLive(ctx context.Context, l *route.Leg, stmt sqlplan.Statement, release func()) (rows.Cursor, error) {
	conn, err := l.Shard.DB.Connect(ctx)
	if err != nil {
		release()
		return nil, err
	}
	d, shard := e.Schema.Dialect, l.Shard
	reading, stop := context.WithCancel(ctx)
	live := &watchedCursor{translate: func(err error) error { return e.onDatabase(shard.Name, err) }}
	live.close = func() {
		stop()
		if live.Cursor != nil {
			live.Cursor.Close()
		}
		if d.AfterPauses != "" {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), restoreTimeout)
			defer cancel()
			_, _ = conn.ExecContext(ctx, d.AfterPauses) // it fails on a connection that is gone
		}
		_ = conn.Close()
		release()
	}
	if d.BeforePauses != "" {
		_, err = shard.DB.Watch(conn).ExecContext(ctx, d.BeforePauses)
	}
	if err == nil {
		live.Cursor, err = e.openCursor(reading, shard.DB.Watch(conn), stmt)
	}
	if err != nil {
		live.Close()
		return nil, err
	}
	live.Cursor = rows.Ahead(live.Cursor)
	return live, nil
}

// watchedCursor translates the errors of a cursor, and closes it in its own way.
type watchedCursor struct {
	rows.Cursor
	translate func(error) error
	close     func()
}

func (c *watchedCursor) Next() ([]driver.Value, error) {
	if c.close == nil {
		return nil, nil
	}
	row, err := c.Cursor.Next()
	if err != nil {
		err = c.translate(err)
	}
	return row, err
}

func (c *watchedCursor) Close() {
	if c.close != nil {
		c.close()
		c.close = nil
	}
}
