package shard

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
)

// database is a connection pool. Shards that are given one Dialector share it.
type database struct {
	dialector gorm.Dialector
	pool      gorm.ConnPool
	sqlDB     *sql.DB // nil if the application's own pool hides it
	owned     bool    // opened here, so closed here
	// identity tells when two pools reach one database.
	identity atomic.Pointer[string]
	// server is set once the server has been found fit for a shard.
	server atomic.Pointer[dialect.Server]
	// settings is nil for home, which hears them directly.
	settings *settings

	prepareOnce sync.Once
	statements  *gorm.PreparedStmtDB
}

// poolCatcher keeps the pool that a dialector opens. GORM would close it when
// the server is down, and a shard must be able to come up later.
type poolCatcher struct{ gorm.Dialector }

func (p poolCatcher) Initialize(db *gorm.DB) error {
	_ = p.Dialector.Initialize(db) // the first look at the catalog reports a server that is down
	return nil
}

func openDatabase(s Shard) (*database, error) {
	// The MySQL dialector asks for the server's version with no deadline.
	if skip := dialectorField(s.Dialector, "SkipInitializeWithVersion"); skip.CanSet() && skip.Kind() == reflect.Bool && !skip.Bool() {
		skip.SetBool(true)
		defer skip.SetBool(false)
	}
	handle, err := gorm.Open(poolCatcher{s.Dialector}, &gorm.Config{DisableAutomaticPing: true, Logger: logger.Discard})
	if err != nil || handle.ConnPool == nil || handle.ConnPool == (*sql.DB)(nil) {
		// The driver's message can quote the DSN, password and all.
		return nil, fmt.Errorf("%w: shard %q: the driver does not accept its DSN; check the DSN's form", ErrInvalidConfig, s.Name)
	}
	given := dialectorField(s.Dialector, "Conn")
	db := &database{dialector: s.Dialector, pool: handle.ConnPool, owned: !given.IsValid() || given.IsZero()}
	db.sqlDB, _ = handle.DB()
	return db, nil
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

func (d *database) limit(p Pool) {
	if d.sqlDB == nil {
		return
	}
	if p.MaxOpen != 0 {
		d.sqlDB.SetMaxOpenConns(p.MaxOpen)
	}
	if p.MaxIdle != 0 {
		d.sqlDB.SetMaxIdleConns(p.MaxIdle)
	}
	if p.MaxLifetime != 0 {
		d.sqlDB.SetConnMaxLifetime(p.MaxLifetime)
	}
	if p.MaxIdleTime != 0 {
		d.sqlDB.SetConnMaxIdleTime(p.MaxIdleTime)
	}
}

func (d *database) sameAs(other *database) bool {
	if d == other || (d.sqlDB != nil && d.sqlDB == other.sqlDB) {
		return true
	}
	a, b := d.identity.Load(), other.identity.Load()
	return a != nil && b != nil && *a != "" && *a == *b
}

func (d *database) followsSettings() bool { return d.settings != nil && d.settings.latest.Load() > 0 }

// forApplication returns the pool for the application's statements.
func (d *database) forApplication() gorm.ConnPool {
	if d.followsSettings() {
		return settledPool{d.sqlDB, d.settings}
	}
	return d.pool
}

// prepared returns the pool with a statement cache. Each database needs its
// own, since GORM keys the cache by SQL text alone.
func (d *database) prepared(cfg *gorm.Config) gorm.ConnPool {
	d.prepareOnce.Do(func() {
		if d.statements == nil {
			d.statements = gorm.NewPreparedStmtDB(d.pool, cfg.PrepareStmtMaxSize, cfg.PrepareStmtTTL)
		}
	})
	if d.statements == nil {
		return d.pool // closed before it was first asked
	}
	return d.statements
}

// asideTimeout bounds a read beside a transaction. It may be queued behind DDL
// that waits for that very transaction, a deadlock that no server can see.
const asideTimeout = time.Second

// aside reads on a further connection. It returns false if none is free, or the read did not end in time.
func (d *database) aside(ctx context.Context, read func(context.Context, dialect.Conn)) bool {
	if d.sqlDB == nil {
		return false
	}
	if pool := d.sqlDB.Stats(); pool.MaxOpenConnections > 0 && pool.InUse >= pool.MaxOpenConnections {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, asideTimeout)
	defer cancel()
	read(ctx, d.sqlDB)
	return ctx.Err() == nil
}

type databaseTx interface {
	gorm.ConnPool
	gorm.TxCommitter
}

func (d *database) begin(ctx context.Context, opts *sql.TxOptions) (databaseTx, error) {
	switch pool := d.forApplication().(type) {
	case gorm.TxBeginner:
		return pool.BeginTx(ctx, opts)
	case gorm.ConnPoolBeginner:
		begun, err := pool.BeginTx(ctx, opts)
		if tx, ok := begun.(databaseTx); ok || err != nil {
			return tx, err
		}
	}
	return nil, gorm.ErrInvalidTransaction
}

// checkOpen fails if the pool was closed. It takes no connection: database/sql looks at that before it looks at the context.
func (d *database) checkOpen(ended context.Context) error {
	if d.sqlDB == nil {
		return nil
	}
	if _, err := d.sqlDB.Conn(ended); !errors.Is(err, context.Canceled) {
		return err
	}
	return nil
}

func (d *database) close() error {
	d.prepareOnce.Do(func() {})
	if d.statements != nil {
		d.statements.Close()
	}
	if !d.owned || d.sqlDB == nil {
		return nil
	}
	return d.sqlDB.Close()
}
