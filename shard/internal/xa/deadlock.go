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

// No server can detect a deadlock that spans two databases, so lock waits need a timeout. Each statement gets
// a comment that identifies it in the server's process list. That costs nothing until the timeout.

// askTimeout limits the queries that inspect and kill a statement that has run too long.
const askTimeout = time.Second

// Watch runs statements that could be part of a deadlock between databases. It kills them after a random time
// between limit/2 and limit, so that one of the two sides usually survives. The connection is then lost, and
// its part is rolled back.
func (s *Site) Watch(conn dialect.Conn, limit time.Duration, statements func(dialect.Conn) error) (gaveUp bool, err error) {
	w := &watch{site: s, conn: conn, tag: "/* " + rand.Text() + " */ ", limit: limit}
	w.running, w.stop = context.WithCancel(context.Background())
	defer w.stop()
	w.mu.Lock()
	w.setTimerLocked()
	w.mu.Unlock()
	err = statements(w)
	w.finished.Store(true)
	// Wait for a running check, or it could kill a connection that has moved on to other work.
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

// endIfWaiting kills the statement, unless the server shows that it is working rather than waiting. It reports
// whether to give up. If the check itself fails, the statement counts as waiting.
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

// atWork reports whether a connection's transaction is not waiting for a row lock. It needs the PROCESS
// privilege. It parses the InnoDB status, since innodb_trx is a cache that is not refreshed while anyone keeps
// polling it.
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
