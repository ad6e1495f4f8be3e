package models

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"fmt"
	"reflect"
	"strings"

	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/shardgene/shardgene/orderno/sqlstore"
	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/engine"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/numbering"
	"github.com/shardgene/shardgene/shard/internal/pool"
	"github.com/shardgene/shardgene/shard/internal/rows"
)

// Source returns how to open the dialector's database. It is zero for a nil dialector.
func Source(dialector gorm.Dialector) pool.Source {
	if dialector == nil {
		return pool.Source{}
	}
	return pool.Source{Kind: dialector.Name(), Open: func() (pool.Opened, error) {
		// Open it before reading its settings, since a dialector fills in its defaults only when it is opened.
		db, err := Open(dialector)
		if err != nil {
			return pool.Opened{}, err
		}
		return opened(dialector, db), nil
	}}
}

// Home returns the pool that the application has opened.
func Home(db *gorm.DB) pool.Opened { return opened(db.Dialector, db) }

// dsnKey is the pool.Opened.Key of a DSN.
type dsnKey struct{ driver, dsn string }

func opened(dialector gorm.Dialector, db *gorm.DB) pool.Opened {
	o := pool.Opened{Pool: db.ConnPool, Key: dialector}
	o.SQL, _ = db.DB()
	if cache, ok := db.ConnPool.(*gorm.PreparedStmtDB); ok {
		o.Pool, o.Cached = cache.ConnPool, cache
	}
	o.BeginWrapped = func(ctx context.Context, opts *sql.TxOptions) (pool.Tx, error) {
		if wrapper, ok := o.Pool.(gorm.ConnPoolBeginner); ok {
			begun, err := wrapper.BeginTx(ctx, opts)
			if tx, ok := begun.(pool.Tx); ok || err != nil {
				return tx, err
			}
		}
		return nil, gorm.ErrInvalidTransaction
	}
	given, dsn := givenPool(dialector), dialectorField(dialector, "DSN")
	hasDSN := dsn.Kind() == reflect.String
	o.MayCountMatches = given != nil || !hasDSN || strings.Contains(dsn.String(), "clientFoundRows")
	if d, err := dialect.Named(dialector.Name()); err == nil && hasDSN {
		o.InMemory = d.InMemory(dsn.String())
	}
	switch {
	case given != nil:
		o.Key = given
	case hasDSN && dsn.String() != "" && !o.InMemory:
		o.Key = dsnKey{fmt.Sprintf("%T %v", dialector, dialectorField(dialector, "DriverName")), dsn.String()}
	}
	if !reflect.ValueOf(o.Key).Comparable() {
		o.Key = nil
	}
	// Only of GORM's own dialector is it known that it does nothing but sql.Open.
	if given == nil && o.SQL != nil && reflect.Indirect(reflect.ValueOf(dialector)).Type().PkgPath() == "gorm.io/driver/mysql" {
		if opener, ok := o.SQL.Driver().(driver.DriverContext); ok {
			o.Connector, _ = opener.OpenConnector(dsn.String()) // sql.Open has accepted the DSN
		}
	}
	if given == nil {
		o.Reopen = func() (again *sql.DB) {
			if db, err := Open(dialector); err == nil {
				again, _ = db.DB()
			}
			return again
		}
	}
	return o
}

// Open returns a handle without a logger. It does not wait for the server.
func Open(dialector gorm.Dialector) (*gorm.DB, error) {
	// The MySQL dialector asks for the server's version with no deadline.
	if skip := dialectorField(dialector, "SkipInitializeWithVersion"); skip.CanSet() && skip.Kind() == reflect.Bool && !skip.Bool() {
		skip.SetBool(true)
		defer skip.SetBool(false)
	}
	db, err := gorm.Open(poolCatcher{dialector}, &gorm.Config{DisableAutomaticPing: true, Logger: logger.Discard})
	if err != nil || db.ConnPool == nil || db.ConnPool == (*sql.DB)(nil) {
		return nil, fault.ErrInvalidConfig // the driver's message can quote the DSN, password and all
	}
	db.Dialector = dialector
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

// givenPool returns the dialector's Conn, or nil if it opens a pool of its own.
func givenPool(dialector gorm.Dialector) pool.Conn {
	field := dialectorField(dialector, "Conn")
	if !field.IsValid() || field.IsZero() || !field.CanInterface() {
		return nil
	}
	given, _ := reflect.TypeAssert[pool.Conn](field)
	return given
}

// poolCatcher keeps the pool that a dialector opens. GORM would close it when
// the server is down, and a shard must be able to come up later.
type poolCatcher struct{ gorm.Dialector }

func (p poolCatcher) Initialize(db *gorm.DB) error {
	_ = p.Dialector.Initialize(db) // the first read of the catalog reports a server that is down
	return nil
}

// Attach makes db the engine's home, and describes the engine's tables with db's naming strategy.
func Attach(e *engine.Engine, db *gorm.DB) error {
	schema, err := NewSchema(db, e.Topology.Dialect, e.Config)
	if err != nil {
		return err
	}
	e.Attach(engine.Front{
		Home: Home(db), Schema: schema, CacheSize: db.PrepareStmtMaxSize, ErrDuplicate: gorm.ErrDuplicatedKey,
		NewStore: func(conn pool.Conn) numbering.Store {
			return sqlstore.New(&gorm.DB{Config: &gorm.Config{Dialector: db.Dialector, ConnPool: conn}})
		},
		Translate: func(err error) error {
			if translator, ok := db.Dialector.(gorm.ErrorTranslator); ok && db.TranslateError {
				return translator.Translate(err)
			}
			return err
		},
	})
	return nil
}

// Existing returns a dialector that does not create a SQLite file. If the file is missing, every query fails instead.
func Existing(dialector gorm.Dialector) gorm.Dialector {
	if err := CheckExists(dialector); err != nil {
		return openDialector{dialector, rows.Refusing(err)}
	}
	return dialector
}

// CheckExists fails for a SQLite file that is missing.
func CheckExists(dialector gorm.Dialector) error {
	return dialect.CheckFileExists(dialector.Name(), DSN(dialector))
}

// DSN returns the dialector's address, which may hold a password.
func DSN(dialector gorm.Dialector) string { return dialectorField(dialector, "DSN").String() }

// LeaveTimesAsText turns parseTime off in a dialector of MySQL, whose DSN has that parameter.
func LeaveTimesAsText(dialector gorm.Dialector) {
	const off = "&parseTime=false" // the last one counts
	dialectorField(dialector, "DSN").SetString(strings.TrimSuffix(DSN(dialector), off) + off)
}
