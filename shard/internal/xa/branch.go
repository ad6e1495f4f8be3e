package xa

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/pool"
	"github.com/shardgene/shardgene/shard/internal/rows"
)

// Branch is a transaction's part in a site. It stands in for a *sql.Tx. The first shard's branch becomes the
// commit point if home does not take part, and is then never prepared.
type Branch struct {
	site    *Site
	xid     XID
	timeout time.Duration

	// life is cancelled to close any open rows, which would otherwise keep the connection from being released.
	life    context.Context
	endLife context.CancelFunc
	// outliveCaller detaches the branch from the caller's context. It returns false if that context has ended the
	// branch already.
	outliveCaller func() bool
	// mayBePrepared is set before XA PREPARE is sent, since the reply can be lost.
	mayBePrepared bool
	soiled        *pool.Soiled

	// mu is held for each call on conn, since database/sql does not allow a call to overlap with closing it.
	mu sync.Mutex
	// conn is nil once it is released. The last rows and all statements must be closed before that.
	conn       *sql.Conn
	rows       *sql.Rows
	statements []*sql.Stmt
	// releaseRows frees the context of the last rows.
	releaseRows func()
}

// Start holds the arguments of Begin.
type Start struct {
	Conn *sql.Conn
	Site *Site
	ID   ID
	// Place is the branch's position in the transaction.
	Place   int
	Options *sql.TxOptions
	// Timeout limits the steps that end the branch, which ignore the caller's context.
	Timeout time.Duration
}

// Begin starts a branch, which takes ownership of the connection. Like a *sql.Tx, it is rolled back when ctx ends.
func Begin(ctx context.Context, start Start) (*Branch, error) {
	b := &Branch{conn: start.Conn, site: start.Site, xid: XID{start.ID, fmt.Sprint(start.Site.ID(), "-", start.Place)}, timeout: start.Timeout}
	b.life, b.endLife = context.WithCancel(context.Background())
	b.releaseRows, b.soiled = func() {}, pool.SoiledOf(ctx)
	if err := b.start(ctx, start.Options); err != nil {
		b.release(false)
		return nil, err
	}
	b.outliveCaller = context.AfterFunc(ctx, func() { b.release(false) })
	return b, nil
}

func (b *Branch) start(ctx context.Context, opts *sql.TxOptions) error {
	if opts != nil && opts.Isolation != sql.LevelDefault {
		level := strings.ToUpper(opts.Isolation.String())
		if _, err := b.site.db.Watch(b).ExecContext(ctx, "SET TRANSACTION ISOLATION LEVEL "+level); err != nil {
			return err
		}
	}
	return b.step(ctx, "START")
}

// Restart rolls the branch back, and starts it again on its connection.
func (b *Branch) Restart(ctx context.Context, opts *sql.TxOptions) error {
	for _, verb := range []string{"END", "ROLLBACK"} {
		if err := b.step(ctx, verb); err != nil {
			return err
		}
	}
	return b.start(ctx, opts)
}

func (b *Branch) step(ctx context.Context, verb string) error {
	_, err := b.site.db.Watch(b).ExecContext(ctx, b.xid.statement(verb))
	return err
}

// release returns the connection to its pool. If it is not clean, it is discarded instead, since the next
// user's writes would be lost with the branch. The server then rolls the branch back, unless it is prepared.
func (b *Branch) release(clean bool) {
	if !b.closeResults() {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case b.conn == nil:
	case clean:
		b.soiled.Release(b.conn)
	default:
		pool.Discard(b.conn)
	}
	b.conn = nil
}

// closeResults closes what the caller has left open, as the end of a *sql.Tx does. It returns false if the
// branch is released.
func (b *Branch) closeResults() bool {
	b.endLife()
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.rows != nil {
		_ = b.rows.Close()
	}
	for _, stmt := range b.statements {
		_ = stmt.Close()
	}
	b.rows, b.statements = nil, nil
	return b.conn != nil
}

// ExecContext implements pool.Conn.
func (b *Branch) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.conn == nil {
		return nil, cmp.Or(ctx.Err(), sql.ErrTxDone)
	}
	return b.conn.ExecContext(ctx, query, args...)
}

// QueryContext implements pool.Conn.
func (b *Branch) QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.life.Err() != nil {
		return nil, cmp.Or(ctx.Err(), sql.ErrTxDone)
	}
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(b.life, cancel)
	release := func() { stop(); cancel() }
	rows, err := b.conn.QueryContext(ctx, query, args...)
	if err == nil {
		// The earlier rows are closed, or the connection would have been busy.
		b.rows, b.releaseRows, release = rows, release, b.releaseRows
	}
	release()
	return rows, err
}

// QueryRowContext implements pool.Conn.
func (b *Branch) QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row {
	fetched, err := b.QueryContext(ctx, query, args...) //nolint:rowserrcheck // rows.First does
	var row *sql.Row
	if err == nil {
		row, err = rows.First(ctx, fetched)
	}
	if err != nil {
		return rows.Failure(err)
	}
	return row
}

// PrepareContext returns a statement that is closed with the branch.
func (b *Branch) PrepareContext(ctx context.Context, query string) (*sql.Stmt, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.life.Err() != nil {
		return nil, sql.ErrTxDone
	}
	stmt, err := b.conn.PrepareContext(ctx, query)
	if err == nil {
		b.statements = append(b.statements, stmt)
	}
	return stmt, err
}

// Commit commits in one phase. Use it only for the commit point, or if no other site depends on this branch's outcome.
func (b *Branch) Commit() error {
	if !b.outliveCaller() {
		return sql.ErrTxDone
	}
	ctx := context.Background()
	err := b.step(ctx, "END")
	if err == nil {
		_, err = b.site.db.Watch(b).ExecContext(ctx, b.xid.statement("COMMIT")+" ONE PHASE")
	}
	b.release(err == nil)
	return err
}

// Rollback rolls the branch back. It must not be called once the commit point may have committed. It ignores
// failures, since the server or recovery then does the rollback.
func (b *Branch) Rollback() error {
	b.outliveCaller()
	if !b.closeResults() {
		return sql.ErrTxDone
	}
	ctx, cancel := context.WithTimeout(context.Background(), b.timeout)
	defer cancel()
	if b.mayBePrepared {
		b.finish(ctx, false)
		return nil
	}
	_ = b.step(ctx, "END") // it fails after a deadlock, and the rollback then still works
	b.release(b.step(ctx, "ROLLBACK") == nil)
	return nil
}

// finish ends a prepared branch on its own connection, or else on another, or else leaves it to recovery.
func (b *Branch) finish(ctx context.Context, commit bool) {
	err := b.step(ctx, finishing(commit))
	b.release(err == nil)
	if err != nil && !dialect.BranchIsGone(err) {
		_ = b.site.finish(ctx, b.xid, commit)
	}
}
