package pool

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"sync/atomic"
	"time"

	"github.com/shardgene/shardgene/shard/internal/dialect"
)

// Database is a connection pool. Shards with the same DSN, or the same Conn, share it.
type Database struct {
	Opened
	// Name is that of its first shard, of a replica, or HomeName.
	Name string

	side   side
	limits Limits
	// owned tells that the pool was opened here, and so is closed here.
	owned bool
	// control is a connection apart from the pool, on which the catalog is read. It is nil if no second pool can be opened.
	control *sql.DB
	// controlRefused tells that the server had no room for it the last time.
	controlRefused atomic.Bool
	// statements is Pool with a cache of prepared statements.
	statements *statements
	// settings is nil for home, which hears them directly.
	settings *settings
	// cancelled is a context that has ended, for CheckOpen.
	cancelled context.Context

	// identity tells when two pools reach one database.
	identity atomic.Pointer[string]
	server   atomic.Pointer[dialect.Server]
	// neighbours counts the cluster's databases on its server, this one included.
	neighbours atomic.Int64
	// served counts the application's uses of a connection, which shows that a queue for the pool moves.
	served atomic.Int64
	// cursors counts the connections that streams hold.
	cursors atomic.Int64
}

func newDatabase(name string, opened Opened) *Database {
	cancelled, cancel := context.WithCancel(context.Background())
	cancel()
	db := &Database{Opened: opened, Name: name, cancelled: cancelled}
	db.statements = newStatements(db)
	return db
}

// Target returns the database under its own name.
func (d *Database) Target() Target { return Target{d.Name, d} }

// SameSource reports whether the two were opened from the same DSN, or were given the same pool.
func (d *Database) SameSource(other *Database) bool { return d.Key != nil && d.Key == other.Key }

// apartConnections is the size of a pool for the engine's own work, some of which may wait for a lock.
const apartConnections = 4

// openAgain returns a small further pool, or nil if none can be opened.
func (d *Database) openAgain() *sql.DB {
	if d.Reopen == nil {
		return nil
	}
	pool := d.Reopen()
	if pool == nil || pool == d.SQL {
		return nil
	}
	pool.SetMaxOpenConns(apartConnections)
	pool.SetMaxIdleConns(1)
	pool.SetConnMaxLifetime(d.limits.MaxLifetime)
	return pool
}

// OpenApart returns a small further pool, which the caller must close. If none can be opened, it returns SQL itself.
func (d *Database) OpenApart() *sql.DB { return cmp.Or(d.openAgain(), d.SQL) }

// Connect takes one of the application's connections, for a transaction that database/sql does not manage.
func (d *Database) Connect(ctx context.Context) (*sql.Conn, error) {
	if d.FollowsSettings() {
		return followingPool{d.SQL, d.settings}.connect(ctx)
	}
	return d.SQL.Conn(ctx)
}

// ReadsCatalogApart tells that a refresh takes no connection from the pool.
func (d *Database) ReadsCatalogApart() bool { return d.control != nil && !d.controlRefused.Load() }

// OwnConn is for the plugin's small queries. It is apart from the application's pool, if a second could be opened.
func (d *Database) OwnConn() dialect.Conn {
	if d.control != nil {
		return d.control
	}
	return d.Pool
}

// WithOwnConn runs queries on OwnConn. If the server has no room for that, it runs them again on the
// main pool. If they time out in the queue of a full pool it tries again, since that is no outage.
func (d *Database) WithOwnConn(queries func(dialect.Conn) error) error {
	for conn, apart := d.OwnConn(), d.control != nil; ; {
		err := queries(conn)
		if apart {
			d.controlRefused.Store(dialect.TooManyConnections(err))
		}
		switch {
		case apart && dialect.TooManyConnections(err):
			conn, apart = d.Pool, false
		case d.control != nil || !errors.Is(err, context.DeadlineExceeded) || !d.Full():
			return err
		}
	}
}

// Identify records what dialect.Identity has returned, and reports whether that has changed.
func (d *Database) Identify(identity string) (changed bool) {
	before := d.identity.Swap(&identity)
	return before == nil || *before != identity
}

// Served counts the calls of NoteServed.
func (d *Database) Served() int64 { return d.served.Load() }

// Full tells that a caller would have to wait for a connection.
func (d *Database) Full() bool {
	if d.SQL == nil {
		return false
	}
	pool := d.SQL.Stats()
	return pool.MaxOpenConnections > 0 && pool.InUse >= pool.MaxOpenConnections
}

// NoteFailure has the statement cache make room, if a statement that does not use it has found none on the server.
func (d *Database) NoteFailure(err error) { d.statements.shrinkIfServerIsFull(err) }

// NoteServed records that the pool has served a statement or a transaction, unless its caller has given up waiting.
func (d *Database) NoteServed(ctx context.Context) {
	if ctx.Err() == nil {
		d.served.Add(1)
	}
}

// Server is nil until the server has been found fit for a shard.
func (d *Database) Server() *dialect.Server { return d.server.Load() }

// SameAs tells that the two pools are known to reach one database.
func (d *Database) SameAs(other *Database) bool {
	if d == other || (d.SQL != nil && d.SQL == other.SQL) {
		return true
	}
	a, b := d.identity.Load(), other.identity.Load()
	return a != nil && b != nil && *a != "" && *a == *b
}

// IsCalled reports whether SQL knows the database by that name. It is false until the database has answered.
func (d *Database) IsCalled(kind *dialect.Dialect, name string) bool {
	identity := d.identity.Load()
	return identity != nil && kind.IsCalled(*identity, name)
}

// FollowsSettings tells that its connections repeat settings that were made at home.
func (d *Database) FollowsSettings() bool { return d.settings != nil && d.settings.latest.Load() > 0 }

// ForApplication returns the pool for the application's statements.
func (d *Database) ForApplication() Conn {
	if d.FollowsSettings() {
		return followingPool{d.SQL, d.settings}
	}
	return d.Pool
}

// Prepared is ForApplication with a statement cache. Each database needs its own, since a cache goes by the SQL text alone.
func (d *Database) Prepared() Conn {
	switch {
	case d.FollowsSettings():
		return d.ForApplication() // a cached statement would take any connection, settings or not
	case d.Cached != nil:
		return d.Cached
	}
	return d.statements
}

// besideTimeout bounds a read beside a transaction. It may be queued behind DDL
// that waits for that very transaction, a deadlock that no server can see.
const besideTimeout = time.Second

// Beside reads on a further connection. It returns false if none is free, or the read did not end in time.
func (d *Database) Beside(ctx context.Context, read func(context.Context, dialect.Conn)) bool {
	if d.SQL == nil || d.Full() {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, besideTimeout)
	defer cancel()
	read(ctx, d.SQL)
	return ctx.Err() == nil
}

// Begin begins a transaction for the application.
func (d *Database) Begin(ctx context.Context, opts *sql.TxOptions) (Tx, error) {
	type beginner interface {
		BeginTx(context.Context, *sql.TxOptions) (*sql.Tx, error)
	}
	if pool, plain := d.ForApplication().(beginner); plain {
		return pool.BeginTx(ctx, opts)
	}
	return d.BeginWrapped(ctx, opts)
}

// CheckOpen fails if the pool was closed. It takes no connection, because
// database/sql looks first at whether it is closed, and then at the context.
func (d *Database) CheckOpen() error {
	if d.SQL == nil {
		return nil
	}
	if _, err := d.SQL.Conn(d.cancelled); !errors.Is(err, context.Canceled) {
		return err
	}
	return nil
}

func (d *Database) close() error {
	d.statements.close()
	errs := []error{d.side.close()}
	if d.control != nil {
		errs = append(errs, d.control.Close())
	}
	if d.owned {
		errs = append(errs, d.SQL.Close())
	}
	return errors.Join(errs...)
}
