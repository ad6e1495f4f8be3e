package session

import (
	"context"
	"database/sql"
	"database/sql/driver"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/pool"
	"github.com/shardgene/shardgene/shard/internal/rows"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// locks is a session's named locks. They last as long as their connection, so that is the session's own while it may have one.
type locks struct {
	conn *sql.Conn
	// held is at least their number.
	held int
	// lost is true if they have ended with their connection.
	lost bool
}

// manyLocks stands for a number that is not known.
const manyLocks = 1 << 20

func (l *locks) drop() {
	if l.conn != nil {
		pool.Discard(l.conn)
	}
	l.conn, l.held = nil, 0
}

// sendToLocks runs a statement on named locks, beside any transaction.
func (s *Session) sendToLocks(ctx context.Context, plan *sqlplan.Plan, call Call) (_ Result, err error) {
	l := &s.locks
	ws, _ := sqlplan.WordsOf(s.engine.Schema.Dialect.Syntax, plan.SQL)
	switch {
	case l.lost:
		return Result{}, fault.OnShard(pool.HomeName, driver.ErrBadConn)
	case plan.Calls, !plan.Tableless && (!ws.Is(0, "DO") || len(ws.Tables()) > 0):
		return Result{}, unsupported("the statement uses a named lock, and also a table or a stored function",
			"use the lock in a statement of its own")
	case l.conn == nil:
		_ = s.engine.Topology.UseProfiles() // without them, it is one of the application's
		if l.conn, err = s.engine.Topology.Home.Connect(s.profile.Apart().In(ctx)); err != nil {
			return Result{}, fault.OnShard(pool.HomeName, err)
		}
	}
	tied := s.base
	tied.Tied, tied.Conn = true, l.conn
	found, err := s.readAll(ctx, &tied, call.Statement)
	if dialect.Unreachable(err) || (err != nil && ctx.Err() != nil) {
		l.lost = l.held > 0
		l.drop()
		return Result{}, err
	}
	if l.count(ws, found); l.held == 0 {
		_ = l.conn.Close() // it is open
		l.conn = nil
	}
	s.lastCount = -1
	if err != nil {
		return Result{}, err
	}
	return Result{Rows: &Rows{Cursor: found.Cursor()}}, nil
}

// count follows a statement. Only the result of one that is a single call tells what it has done.
func (l *locks) count(ws sqlplan.Words, found rows.Result) {
	gets := 0
	for i := range ws {
		if ws.Is(i, "GET_LOCK") {
			gets++
		}
	}
	single := ws.Is(0, "SELECT") && ws.Is(2, "(") && ws.Find(")") == len(ws)-1 && len(found.Rows) == 1
	var result int64
	if single {
		result, _ = dialect.AsInteger(found.Rows[0][0])
	}
	switch {
	case single && gets == 1 && ws.Is(1, "GET_LOCK"):
		l.held += int(result)
	case gets > 0:
		l.held += manyLocks
	case single && ws.Is(1, "RELEASE_LOCK"):
		l.held -= int(result)
	case single && ws.Is(1, "RELEASE_ALL_LOCKS"):
		l.held = 0
	}
}
