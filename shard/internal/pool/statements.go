package pool

import (
	"context"
	"database/sql"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/shardgene/shardgene/shard/internal/background"
	"github.com/shardgene/shardgene/shard/internal/dialect"
)

const (
	// statementsPerServer is a quarter of MySQL's default max_prepared_stmt_count. A cached statement counts once
	// per connection.
	statementsPerServer = 4096
	leastStatements     = 16
	maxCachedSQL        = 8 << 10
	// A full cache evicts only statements that have not been used for unusedFor. Evicting sooner would make a
	// busy application prepare every statement for a single use.
	unusedFor = time.Minute
)

// statements is a database's pool with a bounded cache of prepared statements. Other statements run uncached.
type statements struct {
	Conn
	db *Database
	// size is GORM's PrepareStmtMaxSize. Unless zero, it replaces the default.
	size int

	mu      sync.RWMutex
	cached  map[string]*statement
	sweptAt time.Time
	// ceiling, if not zero, is the size to which the cache was cut when the server had too many prepared
	// statements. It doubles with each sweep.
	ceiling int
	closed  bool
}

type statement struct {
	*sql.Stmt
	// used is true if it has run since the last sweep.
	used, evicted atomic.Bool
}

func newStatements(db *Database) *statements {
	return &statements{Conn: db.Pool, db: db, cached: map[string]*statement{}, sweptAt: time.Now()}
}

func (p *statements) ExecContext(ctx context.Context, query string, args ...any) (result sql.Result, err error) {
	stmt := p.get(ctx, query)
	if stmt != nil {
		result, err = stmt.ExecContext(ctx, args...)
	}
	for tries := 0; p.runsUncached(ctx, stmt, err, tries); tries++ {
		result, err = p.Conn.ExecContext(ctx, query, args...)
	}
	return result, err
}

func (p *statements) QueryContext(ctx context.Context, query string, args ...any) (rows *sql.Rows, err error) {
	stmt := p.get(ctx, query)
	if stmt != nil {
		rows, err = stmt.QueryContext(ctx, args...)
	}
	for tries := 0; p.runsUncached(ctx, stmt, err, tries); tries++ {
		rows, err = p.Conn.QueryContext(ctx, query, args...)
	}
	return rows, err
}

// runsUncached reports whether the statement has not run yet, and is worth a try without the cache.
func (p *statements) runsUncached(ctx context.Context, stmt *statement, err error, tries int) bool {
	switch {
	case err == nil:
		return stmt == nil && tries == 0
	case p.shrinkIfServerIsFull(err):
		// A busy connection closes its statements only when it is released, which can take a second under load.
		return tries < 12 && background.Pause(ctx, time.Millisecond<<tries) == nil
	}
	return tries == 0 && stmt.evicted.Load() && err.Error() == "sql: statement is closed"
}

// get returns the cached statement, and prepares it if needed. It returns nil if the statement cannot be
// cached. Any error in the SQL then appears when it runs uncached.
func (p *statements) get(ctx context.Context, query string) *statement {
	p.mu.RLock()
	stmt := p.cached[query]
	p.mu.RUnlock()
	if stmt != nil {
		if !stmt.used.Load() {
			stmt.used.Store(true)
		}
		return stmt
	}
	if len(query) > maxCachedSQL || !p.makeRoom(time.Now()) {
		return nil
	}
	prepared, err := p.PrepareContext(ctx, query)
	if err != nil {
		p.shrinkIfServerIsFull(err)
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.cached[query] != nil || len(p.cached) >= p.limitLocked() {
		go prepared.Close()
	} else {
		stmt = &statement{Stmt: prepared}
		stmt.used.Store(true)
		p.cached[strings.Clone(query)] = stmt
	}
	return p.cached[query]
}

func (p *statements) limitLocked() int {
	connections := p.db.idleShare()
	if limits := p.db.limits; limits.MaxOpen > 0 || limits.MaxIdle > 0 {
		connections = max(limits.MaxOpen, limits.MaxIdle)
	}
	limit := max(leastStatements, statementsPerServer/p.db.onItsServer()/connections)
	switch {
	case p.closed:
		return 0
	case p.size > 0:
		limit = p.size
	}
	if p.ceiling > 0 {
		return min(limit, p.ceiling)
	}
	return limit
}

func (p *statements) makeRoom(now time.Time) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.cached) >= p.limitLocked() && now.Sub(p.sweptAt) >= unusedFor {
		p.sweptAt, p.ceiling = now, min(2*p.ceiling, statementsPerServer)
		go closeAll(p.evictLocked(func(stmt *statement) bool { return !stmt.used.Swap(false) }))
	}
	return len(p.cached) < p.limitLocked()
}

// shrinkIfServerIsFull reports whether err says that the server has too many prepared statements. If so, it
// closes all cached statements and halves the cache.
func (p *statements) shrinkIfServerIsFull(err error) bool {
	if !dialect.TooManyStatements(err) {
		return false
	}
	p.mu.Lock()
	if len(p.cached) > 0 {
		p.ceiling, p.sweptAt = max(len(p.cached)/2, 1), time.Now()
	}
	evicted := p.evictLocked(func(*statement) bool { return true })
	p.mu.Unlock()
	go closeAll(evicted)
	return true
}

func (p *statements) evictLocked(chosen func(*statement) bool) (evicted []*statement) {
	for query, stmt := range p.cached {
		if chosen(stmt) {
			stmt.evicted.Store(true)
			evicted = append(evicted, stmt)
			delete(p.cached, query)
		}
	}
	return evicted
}

// closeAll closes the statements. It blocks on those that are still running.
func closeAll(all []*statement) {
	for _, stmt := range all {
		_ = stmt.Close()
	}
}

func (p *statements) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	go closeAll(p.evictLocked(func(*statement) bool { return true }))
}
