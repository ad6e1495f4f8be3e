package pool

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"sync/atomic"
	"time"
)

// ErrReadOnly reports a server that takes no writes, such as a replica or a demoted primary.
var ErrReadOnly = errors.New("its server is read-only")

// largePool is the size from which a pool that the application has supplied can spare a connection for probes.
const largePool = 8

// reserve is the connection that is kept from a limited pool that the application has supplied. Its users take turns.
type reserve struct {
	// turn holds the connection, or nil, while nobody uses it.
	turn chan *sql.Conn
	// needed makes a small pool spare one too. held is true while there is one.
	needed, held atomic.Bool
}

// connector takes a connection from some pool.
type connector func(context.Context) (*sql.Conn, error)

// NeedSpare reserves a connection even of a small pool, for work that its other connections may be waiting for.
func (d *Database) NeedSpare() { d.reserve.needed.Store(true) }

// WithSpare runs short queries on a connection that does not queue behind the application's statements. The
// connection is closed if they return ErrReadOnly, since the next one may reach the new primary.
func (s *Set) WithSpare(ctx context.Context, db *Database, queries func(Conn) error) error {
	var own connector
	if side := s.Side(db); side != db {
		own = side.SQL.Conn
	}
	bound, release := bind(ctx, db.Awake())
	defer end(release)
	return db.onSpare(bound, own, func(conn *sql.Conn) error { return queries(db.Watch(conn)) })
}

func (d *Database) onSpare(ctx context.Context, own connector, do func(*sql.Conn) error) error {
	conn, done, err := d.takeSpare(ctx, own)
	if err != nil {
		return err
	}
	if err = do(conn); errors.Is(err, ErrReadOnly) {
		Discard(conn)
	}
	done(err)
	return err
}

// takeSpare returns the connection, and the function that takes it back with the outcome of its use.
func (d *Database) takeSpare(ctx context.Context, own connector) (conn *sql.Conn, done func(error), err error) {
	var keep, reserved bool
	if own == nil {
		// A pool without a limit always has room, and one with a single connection can spare none.
		size := d.Limit()
		own, keep = d.SQL.Conn, size >= largePool || (size > 1 && d.reserve.needed.Load())
		reserved = keep || d.reserve.held.Load() // if the pool has shrunk, its connection is given back after this use
	}
	if reserved {
		select {
		case conn = <-d.reserve.turn:
		case <-ctx.Done():
			return nil, nil, ctx.Err()
		}
	}
	done = func(err error) {
		if conn != nil && (!keep || (err != nil && conn.PingContext(ctx) != nil)) {
			_ = conn.Close()
			conn = nil
		}
		if reserved {
			d.reserve.held.Store(conn != nil)
			d.reserve.turn <- conn
		}
	}
	if conn == nil {
		if conn, err = own(ctx); err != nil {
			done(err)
			return nil, nil, err
		}
	}
	return conn, done, nil
}

// poolWait is how long Borrow waits for the application's pool before it takes the reserve, which others need too.
const poolWait = 20 * time.Millisecond

// Borrow returns a connection for work that the holders of all the main pool's connections may be waiting for. done takes
// it back, with the outcome of its use.
func (s *Set) Borrow(ctx context.Context, db *Database) (conn *sql.Conn, done func(error), err error) {
	side, wait := s.Side(db), ctx
	mayFill := side == db && db.Limited()
	if mayFill {
		var cancel context.CancelFunc
		wait, cancel = context.WithTimeout(ctx, poolWait)
		defer cancel()
	}
	conn, err = side.Connect(wait)
	switch {
	case err == nil || !mayFill:
		return conn, func(error) { _ = conn.Close() }, err
	case db.Limit() == 1:
		return nil, nil, errors.New("its pool has a single connection; raise the limit")
	}
	return db.takeSpare(ctx, nil)
}

// Discard closes a connection instead of returning it to its pool. The server then drops its settings and its locks.
func Discard(conn *sql.Conn) { _ = conn.Raw(func(any) error { return driver.ErrBadConn }) }

func (r *reserve) release() {
	if conn := <-r.turn; conn != nil {
		_ = conn.Close()
	}
	r.turn <- nil
}
