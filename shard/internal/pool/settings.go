package pool

import (
	"context"
	"database/sql"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/rows"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

const (
	maxSettings = 64
	// knownConnections limits the cache of which connection has run which settings. An evicted connection runs
	// them all again.
	knownConnections = 4096
)

// settings are the statements, such as SET time_zone, that the application ran at home outside a transaction.
// Each connection to a shard or a replica replays them before its next use.
type settings struct {
	// latest is the number of the newest setting, or 0 if there is none.
	latest atomic.Int64
	// isolation is true if one of them may have changed the isolation level.
	isolation atomic.Bool

	mu   sync.Mutex
	list []setting
	// applied maps a driver's connection to the number of the last setting that it has run.
	applied *lru.Cache[any, int64]
}

type setting struct {
	sqlplan.Statement
	number int64
}

// add records a statement. It replaces an earlier one with the same text.
func (s *settings) add(statement sqlplan.Statement) (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	others := slices.DeleteFunc(slices.Clone(s.list), func(old setting) bool { return old.SQL == statement.SQL })
	if len(others) == maxSettings {
		return fault.Refuse(fault.ErrUnsupported, "",
			fmt.Sprintf("the shards cannot follow more than %d different settings, so this one has reached only home", maxSettings),
			"put the settings in the DSNs, or pass their values as arguments")
	}
	if s.applied == nil {
		s.applied, err = lru.New[any, int64](knownConnections)
	}
	s.isolation.CompareAndSwap(false, strings.Contains(dialect.Fold(statement.SQL), "isolation"))
	statement.Args = slices.Clone(statement.Args)
	s.list = slices.Concat(others, []setting{{statement, s.latest.Add(1)}})
	return err
}

// followingPool is a pool that replays the application's SET statements on a connection before using it.
type followingPool struct {
	*sql.DB
	settings *settings
}

func (p followingPool) connect(ctx context.Context) (*sql.Conn, error) {
	conn, err := p.Conn(ctx)
	if err != nil {
		return nil, err
	}
	p.settings.mu.Lock()
	list, applied := p.settings.list, p.settings.applied
	p.settings.mu.Unlock()
	var key any
	err = conn.Raw(func(driverConn any) error { key = driverConn; return nil })
	if !reflect.ValueOf(key).Comparable() {
		key = conn
	}
	last, _ := applied.Get(key)
	for i := 0; i < len(list) && err == nil; i++ {
		if list[i].number > last {
			_, err = conn.ExecContext(ctx, list[i].SQL, list[i].Args...)
		}
	}
	if err != nil {
		_ = conn.Close()
		return nil, fmt.Errorf("repeating a setting that was made at home: %w", err)
	}
	applied.Add(key, list[len(list)-1].number)
	return conn, nil
}

// handBack returns a connection to its pool once its rows or its transaction have ended. Close blocks until then.
func handBack(conn *sql.Conn) { go conn.Close() }

func (p followingPool) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	conn, err := p.connect(ctx)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	return conn.ExecContext(ctx, query, args...)
}

func (p followingPool) QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	conn, err := p.connect(ctx)
	if err != nil {
		return nil, err
	}
	defer handBack(conn)
	return conn.QueryContext(ctx, query, args...)
}

func (p followingPool) QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row {
	conn, err := p.connect(ctx)
	if err != nil {
		return rows.Failure(err)
	}
	defer handBack(conn)
	return conn.QueryRowContext(ctx, query, args...)
}

func (p followingPool) BeginTx(ctx context.Context, opts *sql.TxOptions) (*sql.Tx, error) {
	conn, err := p.connect(ctx)
	if err != nil {
		return nil, err
	}
	defer handBack(conn)
	return conn.BeginTx(ctx, opts)
}

// Spread records a SET statement that just ran at home, so that shards and replicas replay it.
func (s *Set) Spread(statement sqlplan.Statement) error {
	if slices.ContainsFunc(slices.Concat(s.databases, s.replicas), (*Database).wrapped) {
		return fault.Refuse(fault.ErrUnsupported, "",
			"the setting has reached only home, since a shard's or a replica's Conn is not a *sql.DB", "put it in the DSNs")
	}
	return s.settings.add(statement)
}

// Following wraps conn so that its connections replay the SET statements that ran at home. It returns conn
// itself if there are none, or if conn is not a *sql.DB.
func (s *Set) Following(conn dialect.Conn) dialect.Conn {
	if pool, plain := conn.(*sql.DB); plain && s.settings.latest.Load() > 0 {
		return followingPool{pool, &s.settings}
	}
	return conn
}

// SetsIsolation reports whether the application may have changed its connections' isolation level with a SET.
func (s *Set) SetsIsolation() bool { return s.settings.isolation.Load() }
