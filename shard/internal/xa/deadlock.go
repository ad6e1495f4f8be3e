package xa

import (
	"context"
	"crypto/rand"
	"database/sql"
	mathrand "math/rand/v2"
	"strings"
	"time"

	"github.com/shardgene/shardgene/shard/internal/dialect"
)

// No server sees a deadlock whose two halves lie in different databases, so a wait for a lock has to be given up after a while.
// The statement carries a comment by which it is found on its server. That costs nothing until the time is up.

// askTimeout bounds the look at a statement that has run too long, and its end.
const askTimeout = time.Second

// Watch runs statements that could be half of such a deadlock. It gives them up after a random time between half the
// limit and the limit, so that of two halves one usually survives. The connection is then lost, and its part rolled back.
func (s *Site) Watch(conn dialect.Conn, limit time.Duration, statements func(dialect.Conn) error) (gaveUp bool, err error) {
	running, stop := context.WithCancel(context.Background())
	defer stop()
	watched := watchedConn{conn: conn, tag: "/* " + rand.Text() + " */ ", running: running}
	finished, verdict := make(chan struct{}), make(chan bool, 1)
	go func() {
		for {
			select {
			case <-finished:
				verdict <- false
				return
			case <-time.After(limit/2 + mathrand.N(limit/2+1)): //nolint:gosec // any spread will do
			}
			if s.endIfWaiting(watched.tag, finished) {
				verdict <- true
				stop()
				return
			}
		}
	}()
	err = statements(watched)
	close(finished)
	return <-verdict, err
}

// endIfWaiting spares a statement that the server shows to be at work. Seeing that takes the PROCESS privilege.
func (s *Site) endIfWaiting(tag string, finished <-chan struct{}) bool {
	ctx, cancel := context.WithTimeout(context.Background(), askTimeout)
	defer cancel()
	var connection uint64
	var state string
	var atWork bool
	// Whatever fails here leaves the statement counted as waiting.
	_ = dialect.One(ctx, s.Pool, "SELECT id, COALESCE(state, '') FROM information_schema.processlist WHERE info LIKE '"+tag+"%'", &connection, &state)
	if connection != 0 && !strings.HasPrefix(state, "Waiting for") {
		_ = dialect.One(ctx, s.Pool, "SELECT trx_state <> 'LOCK WAIT' FROM information_schema.innodb_trx WHERE trx_query LIKE '"+tag+"%'", &atWork)
	}
	select {
	case <-finished:
		return false
	default:
	}
	if !atWork && connection != 0 {
		_ = kill(ctx, s.Pool, connection) // closing only the client's end would leave the statement waiting, with its locks
	}
	return !atWork
}

type watchedConn struct {
	conn    dialect.Conn
	tag     string
	running context.Context
}

func (c watchedConn) bound(ctx context.Context) context.Context {
	ctx, cancel := context.WithCancel(ctx)
	context.AfterFunc(c.running, cancel)
	return ctx
}

func (c watchedConn) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	return c.conn.ExecContext(c.bound(ctx), c.tag+query, args...)
}

func (c watchedConn) QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	return c.conn.QueryContext(c.bound(ctx), c.tag+query, args...)
}
