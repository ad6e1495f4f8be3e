package send

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/merge"
	"github.com/shardgene/shardgene/shard/internal/pool"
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

// streamer opens the cursors of one stream.
type streamer struct {
	*reading
	// live and spooled are indexed by leg. The cursor of a united query that is live has all its legs' rows.
	live    []rows.Cursor
	spooled []rows.Repeatable
	// open counts the live cursors. The last to close waits until all connections are restored.
	open      atomic.Int64
	mu        sync.Mutex
	restoring sync.WaitGroup
}

func (e *Sender) stream(ctx context.Context, s *Session, r *route.Route) (Answer, error) {
	rd, err := e.beginReading(ctx, s, r)
	if err != nil {
		return Answer{}, err
	}
	st := &streamer{reading: rd, live: make([]rows.Cursor, len(r.Legs)), spooled: make([]rows.Repeatable, len(r.Legs))}
	err = st.openAll(ctx)
	answer := Answer{Page: rd.page}
	for i, c := range st.live {
		if c != nil {
			answer.Cursors = append(answer.Cursors, c)
		} else if st.spooled[i] != nil {
			answer.Cursors = append(answer.Cursors, st.spooled[i])
		}
	}
	return answer, err
}

func (st *streamer) openAll(ctx context.Context) error {
	queries, err := st.queriesOf(ctx, st.allLegs(), st.asUsual)
	if err != nil {
		return err
	}
	files := st.newFiles()
	defer files.close()
	spool := files.into(st.spooled)
	// A leg cannot stay live in a step, since later steps need connections, or in a transaction, whose connection
	// allows only one open result.
	mayLive := st.s.Tx == nil && st.s.Step == nil
	var opening errgroup.Group
	err = st.eachQuery(ctx, queries, func(readCtx context.Context, q query) error {
		if !mayLive {
			return st.ask(readCtx, q, spool)
		}
		if answered, err := st.tryReplica(readCtx, q, func(ctx context.Context, conn dialect.Conn) error {
			return st.askOn(ctx, conn, q, spool)
		}); answered {
			return err
		}
		parts := st.partsOf(q)
		if !st.shardOf(q).DB.ReserveCursors(len(parts)) {
			return st.askPrimary(readCtx, q, spool)
		}
		// They will all be open at once anyway.
		for _, part := range parts {
			opening.Go(func() error { return st.onDatabase(st.shardOf(part).Name, st.openLive(ctx, part, spool)) })
		}
		return nil
	})
	return cmp.Or(err, opening.Wait())
}

// partsOf returns the queries for live cursors. Sorted rows are needed from all legs at once, so each then needs its own.
func (st *streamer) partsOf(q query) (parts []query) {
	if len(q.legs) == 1 || len(st.r.Plan.Merge.Order) == 0 || st.s.OneQueryEach {
		return []query{q}
	}
	for _, leg := range q.legs {
		parts = append(parts, st.queryOf([]int{leg}, q.variant, q.known))
	}
	return parts
}

// openLive opens a cursor on a connection of its own, which is reserved. The server lets its reader pause, and closing it
// early does not read the remaining rows. A query that cannot be live goes to spool.
func (st *streamer) openLive(ctx context.Context, q query, spool sink) error {
	d, shard := st.Schema.Dialect, st.shardOf(q)
	conn, err := shard.DB.Connect(ctx)
	if err != nil {
		shard.DB.ReleaseCursor()
		return err
	}
	reading, stop := context.WithCancel(ctx)
	live := &watchedCursor{translate: func(err error) error { return st.onDatabase(shard.Name, err) }}
	st.open.Add(1)
	live.close = func() {
		if stop(); live.Cursor != nil {
			live.Cursor.Close()
		}
		st.restore(ctx, shard.DB, conn)
	}
	if d.BeforePauses != "" {
		_, err = shard.DB.Watch(conn).ExecContext(ctx, d.BeforePauses)
	}
	if err == nil {
		err = st.askOn(reading, shard.DB.Watch(conn), q, func(ctx context.Context, conn dialect.Conn, sent query) error {
			if len(sent.legs) < len(q.legs) || (len(sent.legs) > 1 && len(st.r.Plan.Merge.Order) > 0) {
				return spool(ctx, conn, sent)
			}
			all, err := openCursor(ctx, conn, sent.Statement)
			if err == nil && sent.marked {
				all = &branch{Cursor: all, marked: true}
			}
			if err == nil {
				live.Cursor = rows.Ahead(all)
			}
			return err
		})
	}
	if live.Cursor == nil {
		live.Close()
	} else {
		st.live[q.legs[0]] = live
	}
	return err
}

// restore readies a live cursor's connection for its pool again, while the other cursors are read.
func (st *streamer) restore(ctx context.Context, db *pool.Database, conn *sql.Conn) {
	st.mu.Lock()
	defer st.mu.Unlock()
	st.restoring.Go(func() {
		if after := st.Schema.Dialect.AfterPauses; after != "" {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), restoreTimeout)
			defer cancel()
			_, _ = conn.ExecContext(ctx, after) // it fails on a connection that is gone
		}
		_ = conn.Close()
		db.ReleaseCursor()
	})
	if st.open.Add(-1) == 0 {
		st.restoring.Wait()
	}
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
