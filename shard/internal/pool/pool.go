// Package pool holds a cluster's connections. Each database has one pool, shared by the application's
// statements, the engine's own queries and the operator's tools.
//
// A database whose DSN is known also has two small pools, so that a full main pool cannot block the work that
// would free it. The control pool probes the database, and reads the catalog. The side pool serves the tools, and the queries that a
// transaction waits for.
package pool

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fault"
)

// HomeName is the name of the home database wherever a shard's name is expected.
const HomeName = "home"

// Conn is a pool, a connection or a transaction.
type Conn interface {
	dialect.Conn
	PrepareContext(ctx context.Context, query string) (*sql.Stmt, error)
	QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
}

// Tx is a transaction in one database.
type Tx interface {
	Conn
	Commit() error
	Rollback() error
}

// Source is how a front opens a database.
type Source struct {
	// Kind is the name of its dialect.
	Kind string
	// Open does not connect to the server. Its error never shows the DSN.
	Open func() (Opened, error)
}

// Opened is a pool that a front has opened, or has received from the application.
type Opened struct {
	// Pool is for the engine's own queries. The application's go through [Database.ForApplication].
	Pool Conn
	// SQL is the *sql.DB under Pool. It is nil if the application's own pool hides it.
	SQL *sql.DB
	// Cached, if not nil, is Pool with the front's own cache of prepared statements.
	Cached Conn
	// BeginWrapped begins a transaction on a Pool that cannot return a *sql.Tx.
	BeginWrapped func(context.Context, *sql.TxOptions) (Tx, error)
	// Reopen opens another pool to the same database, or returns nil. It is nil if the application supplied the pool.
	Reopen func() *sql.DB
	// Connector, if not nil, opens the same connections as the pools of Reopen.
	Connector driver.Connector
	// Key, if not nil, is equal for two sources that can share a pool.
	Key any
	// InMemory is true if another pool might reach a different database.
	InMemory bool
	// MayCountMatches is true if affected-row counts may include unchanged rows. It is false if the DSN is known
	// and lacks clientFoundRows.
	MayCountMatches bool
}

// Target is a database, with the name of the shard that a statement uses there.
type Target struct {
	Name string
	DB   *Database
}

// Set is all pools of one cluster.
type Set struct {
	Dialect *dialect.Dialect
	// Home is nil until SetHome.
	Home *Database

	databases, replicas []*Database
	settings            settings
	mu                  sync.Mutex
}

// OpenShard returns the shard's database, which an earlier shard may share.
func (s *Set) OpenShard(name string, source Source, limits Limits) (db *Database, err error) {
	if s.Dialect != nil && source.Kind != s.Dialect.Name {
		return nil, fmt.Errorf("%w: shard %q is %s and the first is %s; use one kind of database",
			fault.ErrInvalidConfig, name, source.Kind, s.Dialect.Name)
	}
	if s.Dialect, err = dialect.Named(source.Kind); err != nil {
		return nil, fmt.Errorf("%w: shard %q %w", fault.ErrInvalidConfig, name, err)
	}
	opened, err := source.Open()
	if err != nil {
		return nil, fmt.Errorf("%w: shard %q: the driver does not accept its DSN; check the DSN's form", fault.ErrInvalidConfig, name)
	}
	db = s.share(name, opened, s.databases, &s.databases)
	db.limits.widen(limits)
	return db, nil
}

// OpenReplica opens a replica's pool. It reuses one of the known pools if that has the same source.
func (s *Set) OpenReplica(name string, source Source, known []*Database) (*Database, error) {
	opened, err := source.Open()
	if err != nil {
		return nil, fmt.Errorf("%w: the driver does not accept the DSN of %s; check the DSN's form", fault.ErrInvalidConfig, name)
	}
	return s.share(name, opened, known, &s.replicas), nil
}

// share returns the known database that has the same key, or else adds a new one to the list.
func (s *Set) share(name string, opened Opened, known []*Database, list *[]*Database) *Database {
	db := newDatabase(name, opened)
	db.owned, db.settings = opened.Reopen != nil && opened.SQL != nil, &s.settings
	if i := slices.IndexFunc(known, db.SameSource); i >= 0 {
		if db.owned && db.SQL != known[i].SQL {
			_ = db.SQL.Close() // it was never used
		}
		return known[i]
	}
	if s.Dialect.Networked && list == &s.databases {
		db.health = newHealth()
		if tracked := db.openTracked(); tracked != nil {
			_ = db.SQL.Close() // it was never used
			db.SQL, db.Pool, db.statements.Conn, db.watchedSQL.Conn, db.tracked = tracked, tracked, tracked, tracked, true
		}
	}
	if db.owned && s.Dialect.Networked {
		db.control = db.openAgain()
	}
	*list = append(*list, db)
	return db
}

// SetHome records the database that the application has opened. If cacheSize is not zero, it limits each
// database's prepared statements.
func (s *Set) SetHome(home Opened, cacheSize int) {
	if s.Home != nil {
		_ = s.Home.close() // a start has failed, and is tried again
	}
	if s.Home = newDatabase(HomeName, home); s.Dialect.Networked {
		s.Home.health = newHealth()
		s.Home.control = s.Home.openAgain()
	}
	for _, db := range s.all() {
		db.statements.size = cacheSize
		if db.SQL == home.SQL {
			s.Home.raising = db.raising
		}
	}
}

func (s *Set) all() []*Database {
	all := slices.Concat(s.databases, s.replicas)
	if s.Home != nil {
		all = append(all, s.Home)
	}
	return all
}

// Databases returns each of the shards' databases once.
func (s *Set) Databases() []*Database { return s.databases }

// WithHome returns one pool for home, and for each of the other databases.
func (s *Set) WithHome(dbs []*Database) []*Database {
	return Distinct(append([]*Database{s.Home}, dbs...)...)
}

// Distinct returns one pool for each database.
func Distinct(dbs ...*Database) (all []*Database) {
	for _, db := range dbs {
		if !slices.ContainsFunc(all, db.SameAs) {
			all = append(all, db)
		}
	}
	return all
}

// CountsOnlyChanges reports whether an upsert's affected-row count is sure to exclude rows that matched but
// did not change.
func (s *Set) CountsOnlyChanges() bool {
	return s.Dialect.Networked && !slices.ContainsFunc(s.databases, func(db *Database) bool { return db.MayCountMatches })
}

// Close closes the pools, except those that the application has opened.
func (s *Set) Close() (err error) {
	for _, db := range s.all() {
		err = errors.Join(err, db.close())
	}
	return err
}
