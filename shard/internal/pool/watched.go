package pool

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"runtime"

	"github.com/shardgene/shardgene/shard/internal/dialect"
)

// Watched is a Conn whose statements fail with ErrUnavailable while its database hangs, also those in flight.
type Watched struct {
	Conn
	DB *Database
	// untracked is true if Conn is of another pool than DB's own.
	untracked bool
}

// Watch returns conn as a Watched, unless the database has no server. It accepts a nil Database.
func (d *Database) Watch(conn Conn) Conn {
	switch {
	case d == nil || d.health == nil:
		return conn
	case conn == Conn(d.SQL):
		return &d.watchedSQL // the usual case needs no allocation
	}
	return &Watched{Conn: conn, DB: d}
}

// bound is the context of a statement, which also ends when its database hangs. database/sql and the driver return
// its Err as the statement's error, also from open rows.
type bound struct {
	// Context gives Done.
	context.Context
	caller, awake context.Context
}

func (b *bound) Err() error {
	if err := b.Context.Err(); err != nil {
		return cmp.Or(b.caller.Err(), context.Cause(b.awake), err)
	}
	return nil
}

func (b *bound) Value(key any) any {
	if own := b.Context.Value(key); own != nil {
		return own
	}
	return b.caller.Value(key)
}

// bind returns the context for a call on the pool, which also ends when the database hangs. Call release, unless it is
// nil, after the context's last use.
func (w *Watched) bind(ctx context.Context) (_ context.Context, release func()) {
	if !w.untracked && !w.DB.NeedsWatching() {
		return ctx, nil
	}
	return bind(ctx, w.DB.Awake())
}

func end(release func()) {
	if release != nil {
		release()
	}
}

func bind(ctx, awake context.Context) (_ context.Context, release func()) {
	switch {
	case awake.Done() == nil:
		return ctx, nil
	case ctx.Done() == nil || awake.Err() != nil:
		return &bound{awake, ctx, awake}, nil
	default:
		both, cancel := context.WithCancel(ctx)
		stop := context.AfterFunc(awake, cancel)
		stopStopping := context.AfterFunc(both, func() { stop() }) // release may never come; see releaseWith
		return &bound{both, ctx, awake}, func() { stopStopping(); stop(); cancel() }
	}
}

// releaseWith frees a context once nobody holds the result that uses it. Rows do not tell when they are closed.
// If the context's own values hold the result, it is freed only by its end.
func releaseWith[T sql.Rows | sql.Row](result *T, release func()) {
	switch {
	case release == nil:
	case result == nil:
		release()
	default:
		runtime.AddCleanup(result, func(release func()) { release() }, release)
	}
}

// note returns the error of a statement, or the hang that has ended it.
func (w *Watched) note(err error) error {
	if w.DB.health != nil {
		w.DB.health.note(err)
	}
	if dialect.Unreachable(err) || errors.Is(err, context.Canceled) {
		return cmp.Or(context.Cause(w.DB.Awake()), err)
	}
	return err
}

// ExecContext implements Conn, as do the methods below.
func (w *Watched) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	ctx, release := w.bind(ctx)
	defer end(release)
	result, err := w.Conn.ExecContext(ctx, query, args...)
	return result, w.note(err)
}

// QueryContext returns rows that also fail when the database hangs.
func (w *Watched) QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	ctx, release := w.bind(ctx)
	rows, err := w.Conn.QueryContext(ctx, query, args...)
	releaseWith(rows, release)
	return rows, w.note(err)
}

// QueryRowContext is QueryContext for one row.
func (w *Watched) QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row {
	ctx, release := w.bind(ctx)
	row := w.Conn.QueryRowContext(ctx, query, args...)
	_ = w.note(row.Err()) // the row keeps its own
	releaseWith(row, release)
	return row
}

// PrepareContext returns a statement that is not watched.
func (w *Watched) PrepareContext(ctx context.Context, query string) (*sql.Stmt, error) {
	ctx, release := w.bind(ctx)
	defer end(release)
	return w.Conn.PrepareContext(ctx, query)
}
