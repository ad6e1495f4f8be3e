// Package deadlock ends the deadlocks that span databases, which no server can see.
//
// A wait is a statement that may wait for a lock while its transaction holds locks in other databases. It gets a tag:
// a comment that names those databases, and that every instance can read in the server's process list. That costs
// nothing until a wait of this instance lasts. The [Detector] then looks at all servers, and ends the wait only if
// it is part of a cycle.
//
// Two invariants:
//  1. No wait is ended for its length alone.
//  2. Each instance ends only its own waits, and all choose the victims of a cycle by the same rule.
package deadlock

import (
	"context"
	"crypto/rand"
	"database/sql"
	"fmt"
	"sync"
	"time"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/pool"
)

// Detector watches the waits of one instance. It is safe for concurrent use.
type Detector struct {
	pools *pool.Set
	// Period is the time between two calls of Look.
	Period time.Duration

	mu    sync.Mutex
	waits map[string]*watch
	// last holds the waiters of the last look. Only Look uses it.
	last map[string]*waiter
}

// New returns a Detector that ends a cycle within the limit. It returns nil for databases without row locks.
func New(pools *pool.Set, limit time.Duration) *Detector {
	if !pools.Dialect.RowLocks {
		return nil
	}
	return &Detector{pools: pools, Period: max(limit/(looksToEnd+1), time.Millisecond), waits: map[string]*watch{}}
}

// Wait describes statements in one database, and what their transaction holds in others.
type Wait struct {
	// Of, unless empty, is equal for the waits that one transaction has at the same time. They do not wait for each other.
	Of   string
	In   *pool.Database
	Held []Held
	// Patient is true if another member of its cycle must give way.
	Patient bool
}

// Held is a connection of the waiting transaction.
type Held struct {
	DB *pool.Database
	// Locks is true if it holds locks.
	Locks bool
	// Exec runs a statement on it, unless it is in use.
	Exec func(statement string)
}

// watch is a Wait under way. It is also the connection of its statements.
type watch struct {
	Wait
	id, tag string
	began   time.Time
	conn    dialect.Conn
	running context.Context
	stop    context.CancelFunc

	// mu is held while the detector acts on the wait, so that it never touches a connection that has moved on.
	mu                       sync.Mutex
	over, introduced, killed bool
}

// Watch runs statements on conn, which must close their rows before they return. If they are the victim of a deadlock,
// their connection is killed.
func (d *Detector) Watch(conn dialect.Conn, wait Wait, statements func(dialect.Conn) error) (killed bool, err error) {
	w := &watch{Wait: wait, id: wait.Of + "." + rand.Text(), began: time.Now(), conn: conn}
	w.tag = tagOf(w)
	w.running, w.stop = context.WithCancel(context.Background())
	defer w.stop()
	d.mu.Lock()
	d.waits[w.id] = w
	d.mu.Unlock()

	err = statements(w)

	d.mu.Lock()
	delete(d.waits, w.id)
	d.mu.Unlock()
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.over = true; w.introduced {
		w.onLockHolders("RELEASE_LOCK('%s')")
	}
	return w.killed, err
}

// Ties reports whether a transaction that holds one of the pool's connections has been waiting in another database
// for some time. It accepts a nil Detector.
func (d *Detector) Ties(db *pool.Database) bool {
	if d == nil {
		return false
	}
	for _, w := range d.lasting() {
		for _, held := range w.Held {
			if held.DB == db {
				return true
			}
		}
	}
	return false
}

// lasting returns the waits that have not just begun, by their ids.
func (d *Detector) lasting() map[string]*watch {
	d.mu.Lock()
	defer d.mu.Unlock()
	lasting := map[string]*watch{}
	for id, w := range d.waits {
		if time.Since(w.began) >= d.Period/4 {
			lasting[id] = w
		}
	}
	return lasting
}

// Look ends this instance's waits that are the victims of a cycle. It runs no query while no wait lasts. Calls must
// not overlap.
func (d *Detector) Look(ctx context.Context) error {
	own := d.lasting()
	if len(own) == 0 {
		d.last = nil
		return nil
	}
	waiters, err := d.list(ctx)
	age(waiters, d.last)
	d.last = waiters
	suspects := inCycles(waiters)
	if len(suspects) == 0 {
		return err
	}
	d.examine(ctx, suspects)
	for id, suspect := range suspects {
		if w := own[id]; w != nil && suspect.blockers != nil {
			w.introduce()
		}
	}
	for _, victim := range victims(suspects) {
		if w := own[victim.id]; w != nil {
			d.kill(ctx, w, victim.connection)
		}
	}
	return err
}

// introduce lets all instances learn which connections hold the transaction's locks: each takes a named lock.
func (w *watch) introduce() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.over && !w.introduced {
		w.introduced = true
		w.onLockHolders("GET_LOCK('%s', 0)")
	}
}

func (w *watch) onLockHolders(call string) {
	for _, held := range w.Held {
		if held.Locks {
			held.Exec("DO " + fmt.Sprintf(call, lockName(w.id, keyOf(held.DB))))
		}
	}
}

// kill ends the connection on the server. Closing only this end would leave the statement waiting, with its locks.
func (d *Detector) kill(ctx context.Context, w *watch, connection uint64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.over {
		w.killed = true
		_ = d.ask(ctx, w.In, func(ctx context.Context, conn dialect.Conn) error { return dialect.Kill(ctx, conn, connection) })
		w.stop() // in case that has failed
	}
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
