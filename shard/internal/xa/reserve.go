package xa

import (
	"context"
	"database/sql"
	"errors"
	"sync"
)

// reserve is the connection that a site keeps from a pool shared with the application. Its users take turns.
type reserve struct {
	once sync.Once
	// turn holds the connection, or nil, while nobody uses it.
	turn chan *sql.Conn
}

func (r *reserve) turns() chan *sql.Conn {
	r.once.Do(func() {
		r.turn = make(chan *sql.Conn, 1)
		r.turn <- nil
	})
	return r.turn
}

func (s *Site) withConn(ctx context.Context, do func(*sql.Conn) error) (err error) {
	var conn *sql.Conn
	// A pool without a limit always has room, and one with a single connection can spare none.
	keep := s.Shared && s.Pool.Stats().MaxOpenConnections > 1
	if keep {
		select {
		case conn = <-s.reserve.turns():
			defer func() { s.reserve.turn <- conn }()
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	if conn == nil {
		if conn, err = s.Pool.Conn(ctx); err != nil {
			return err
		}
	}
	err = do(conn)
	if !keep || errors.Is(err, ErrReadOnly) || (err != nil && conn.PingContext(ctx) != nil) {
		_ = conn.Close()
		conn = nil
	}
	return err
}

// Release gives a connection that the site has kept back to its pool.
func (s *Site) Release() {
	if conn := <-s.reserve.turns(); conn != nil {
		_ = conn.Close()
	}
	s.reserve.turn <- nil
}
