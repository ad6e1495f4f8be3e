package topology

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fault"
)

// Database is a connection pool. Shards that are given one Dialector share it.
type Database struct {
	Dialector gorm.Dialector
	// Pool is for the plugin's own queries. The application's go through ForApplication.
	Pool gorm.ConnPool
	// SQL lies under Pool. It is nil if the application's own pool hides it.
	SQL *sql.DB

	// owned tells that the pool was opened here, and so is closed here.
	owned bool
	// identity tells when two pools reach one database.
	identity atomic.Pointer[string]
	server   atomic.Pointer[dialect.Server]
	// settings is nil for home, which hears them directly.
	settings *settings

	// cancelled is a context that has ended, for CheckOpen.
	cancelled context.Context

	prepareOnce sync.Once
	statements  *gorm.PreparedStmtDB
}

// Limits is a shard.Pool.
type Limits struct {
	MaxOpen, MaxIdle         int
	MaxLifetime, MaxIdleTime time.Duration
}

// HomeOf returns the database that the application has opened.
func HomeOf(db *gorm.DB) *Database {
	home := &Database{Dialector: db.Dialector, Pool: db.ConnPool, cancelled: cancelledContext()}
	home.SQL, _ = db.DB()
	if cache, ok := db.ConnPool.(*gorm.PreparedStmtDB); ok {
		home.Pool, home.statements = cache.ConnPool, cache
	}
	return home
}

func openDatabase(s ShardConfig, settings *settings) (*Database, error) {
	// The MySQL dialector asks for the server's version with no deadline.
	if skip := dialectorField(s.Dialector, "SkipInitializeWithVersion"); skip.CanSet() && skip.Kind() == reflect.Bool && !skip.Bool() {
		skip.SetBool(true)
		defer skip.SetBool(false)
	}
	handle, err := gorm.Open(poolCatcher{s.Dialector}, &gorm.Config{DisableAutomaticPing: true, Logger: logger.Discard})
	if err != nil || handle.ConnPool == nil || handle.ConnPool == (*sql.DB)(nil) {
		// The driver's message can quote the DSN, password and all.
		return nil, fmt.Errorf("%w: shard %q: the driver does not accept its DSN; check the DSN's form", fault.ErrInvalidConfig, s.Name)
	}
	given := dialectorField(s.Dialector, "Conn")
	db := &Database{Dialector: s.Dialector, Pool: handle.ConnPool, owned: !given.IsValid() || given.IsZero(), settings: settings, cancelled: cancelledContext()}
	db.SQL, _ = handle.DB()
	return db, nil
}

// poolCatcher keeps the pool that a dialector opens. GORM would close it when
// the server is down, and a shard must be able to come up later.
type poolCatcher struct{ gorm.Dialector }

func (p poolCatcher) Initialize(db *gorm.DB) error {
	_ = p.Dialector.Initialize(db) // the first look at the catalog reports a server that is down
	return nil
}

// dialectorField reads a setting of a driver that this package must not import.
func dialectorField(dialector gorm.Dialector, name string) reflect.Value {
	v := reflect.Indirect(reflect.ValueOf(dialector))
	if v.Kind() != reflect.Struct {
		return reflect.Value{}
	}
	field, ok := v.Type().FieldByName(name)
	if !ok {
		return reflect.Value{}
	}
	v, _ = v.FieldByIndexErr(field.Index)
	return v
}

func sameDialector(a, b gorm.Dialector) bool {
	return reflect.ValueOf(a).Comparable() && reflect.ValueOf(b).Comparable() && a == b
}

func (d *Database) limit(p Limits) {
	if d.SQL == nil {
		return
	}
	if p.MaxOpen != 0 {
		d.SQL.SetMaxOpenConns(p.MaxOpen)
	}
	if p.MaxIdle != 0 {
		d.SQL.SetMaxIdleConns(p.MaxIdle)
	}
	if p.MaxLifetime != 0 {
		d.SQL.SetConnMaxLifetime(p.MaxLifetime)
	}
	if p.MaxIdleTime != 0 {
		d.SQL.SetConnMaxIdleTime(p.MaxIdleTime)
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

// FollowsSettings tells that its connections repeat settings that were made at home.
func (d *Database) FollowsSettings() bool { return d.settings != nil && d.settings.latest.Load() > 0 }

// ForApplication returns the pool for the application's statements.
func (d *Database) ForApplication() gorm.ConnPool {
	if d.FollowsSettings() {
		return followingPool{d.SQL, d.settings}
	}
	return d.Pool
}

// Prepared is ForApplication with a statement cache. Each database needs its own, since GORM keys a cache by SQL text alone.
func (d *Database) Prepared(cfg *gorm.Config) gorm.ConnPool {
	d.prepareOnce.Do(func() {
		if d.statements == nil {
			d.statements = gorm.NewPreparedStmtDB(d.Pool, cfg.PrepareStmtMaxSize, cfg.PrepareStmtTTL)
		}
	})
	// It has no cache if it was closed first. A cached statement would take any connection, settings or not.
	if d.statements == nil || d.FollowsSettings() {
		return d.ForApplication()
	}
	return d.statements
}

// besideTimeout bounds a read beside a transaction. It may be queued behind DDL
// that waits for that very transaction, a deadlock that no server can see.
const besideTimeout = time.Second

// Beside reads on a further connection. It returns false if none is free, or the read did not end in time.
func (d *Database) Beside(ctx context.Context, read func(context.Context, dialect.Conn)) bool {
	if d.SQL == nil {
		return false
	}
	if pool := d.SQL.Stats(); pool.MaxOpenConnections > 0 && pool.InUse >= pool.MaxOpenConnections {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, besideTimeout)
	defer cancel()
	read(ctx, d.SQL)
	return ctx.Err() == nil
}

// Tx is a transaction in one database.
type Tx interface {
	gorm.ConnPool
	gorm.TxCommitter
}

// Begin begins a transaction for the application.
func (d *Database) Begin(ctx context.Context, opts *sql.TxOptions) (Tx, error) {
	switch pool := d.ForApplication().(type) {
	case gorm.TxBeginner:
		return pool.BeginTx(ctx, opts)
	case gorm.ConnPoolBeginner:
		begun, err := pool.BeginTx(ctx, opts)
		if tx, ok := begun.(Tx); ok || err != nil {
			return tx, err
		}
	}
	return nil, gorm.ErrInvalidTransaction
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

func cancelledContext() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}

func (d *Database) close() error {
	d.prepareOnce.Do(func() {})
	if d.statements != nil {
		d.statements.Close()
	}
	if !d.owned || d.SQL == nil {
		return nil
	}
	return d.SQL.Close()
}
