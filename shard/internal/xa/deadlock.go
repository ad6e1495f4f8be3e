package xa

import (
	"context"
	"crypto/rand"
	"database/sql"
	mathrand "math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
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
	w := &watch{site: s, conn: conn, tag: "/* " + rand.Text() + " */ ", limit: limit}
	w.running, w.stop = context.WithCancel(context.Background())
	defer w.stop()
	w.mu.Lock()
	w.setTimerLocked()
	w.mu.Unlock()
	err = statements(w)
	w.finished.Store(true)
	// A check that is under way must end first, or it could close a connection that has gone on to other work.
	w.mu.Lock()
	defer w.mu.Unlock()
	w.timer.Stop()
	return w.gaveUp, err
}

// watch is the connection of statements that are being watched.
type watch struct {
	site     *Site
	conn     dialect.Conn
	tag      string
	limit    time.Duration
	running  context.Context
	stop     context.CancelFunc
	finished atomic.Bool

	mu     sync.Mutex
	timer  *time.Timer
	gaveUp bool
}

func (w *watch) setTimerLocked() {
	w.timer = time.AfterFunc(w.limit/2+mathrand.N(w.limit/2+1), func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		switch {
		case w.finished.Load():
		case w.endIfWaiting():
			w.gaveUp = true
			w.stop()
		default:
			w.setTimerLocked()
		}
	})
}

// endIfWaiting spares a statement that the server shows to be at work. Seeing that takes the PROCESS privilege.
func (w *watch) endIfWaiting() bool {
	s, tag := w.site, w.tag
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
	if w.finished.Load() {
		return false
	}
	if !atWork && connection != 0 {
		_ = kill(ctx, s.Pool, connection) // closing only the client's end would leave the statement waiting, with its locks
	}
	return !atWork
}

func (w *watch) bound(ctx context.Context) context.Context {
	ctx, cancel := context.WithCancel(ctx)
	context.AfterFunc(w.running, cancel)
	return ctx
}

func (w *watch) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	return w.conn.ExecContext(w.bound(ctx), w.tag+query, args...)
}

func (w *watch) QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	return w.conn.QueryContext(w.bound(ctx), w.tag+query, args...)
}
