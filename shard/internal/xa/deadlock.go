package xa

import (
	"context"
	"crypto/rand"
	"database/sql"
	"fmt"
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

// endIfWaiting spares a statement that the server shows to be at work. Whatever fails on the way leaves it counted as waiting.
func (w *watch) endIfWaiting() bool {
	ctx, cancel := context.WithTimeout(context.Background(), askTimeout)
	defer cancel()
	spared := false
	_ = w.site.withConn(ctx, func(conn *sql.Conn) error {
		var connection uint64
		var state string
		err := dialect.One(ctx, conn,
			"SELECT id, COALESCE(state, '') FROM information_schema.processlist WHERE info LIKE '"+w.tag+"%'", &connection, &state)
		if connection == 0 {
			return err
		}
		spared = (!strings.HasPrefix(state, "Waiting for") && atWork(ctx, conn, connection)) || w.finished.Load()
		if spared {
			return nil
		}
		w.gaveUp = true
		return kill(ctx, conn, connection) // closing only the client's end would leave the statement waiting, with its locks
	})
	return w.gaveUp || (!spared && !w.finished.Load())
}

// atWork tells that a connection's transaction waits for no row. That takes the PROCESS privilege.
// It reads the monitor's text, since the table innodb_trx is a cache that stands still while anyone keeps reading it.
func atWork(ctx context.Context, conn dialect.Conn, connection uint64) bool {
	var status string
	if dialect.One(ctx, conn, "SHOW ENGINE INNODB STATUS", new(string), new(string), &status) != nil {
		return false
	}
	for _, transaction := range strings.Split(status, "\n---TRANSACTION ")[1:] {
		if header, _, found := strings.Cut(transaction, fmt.Sprintf("\nMySQL thread id %d,", connection)); found {
			return !strings.Contains(header, "LOCK WAIT")
		}
	}
	return false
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
