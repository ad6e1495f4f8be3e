package topology

import (
	"reflect"
	"sync"

	"gorm.io/gorm"
)

// homeSideConnections bounds home's side pool. A shard's has no bound: its reads wait for
// transactions that may need one of its connections to end, and there is at most one for each.
const homeSideConnections = 16

// side is a database's second pool, which is opened when it is first wanted.
type side struct {
	dialector gorm.Dialector
	once      sync.Once
	db        *Database
}

// Side returns the pool for statements that a transaction waits for while it holds the
// application's connections. That is db itself if it was given its pool, or is in memory.
func (t *Topology) Side(db *Database) *Database {
	db.side.once.Do(func() {
		open := reopener(ShardConfig{Dialector: db.side.dialector}, db)
		if dsn := dialectorField(db.side.dialector, "DSN"); open == nil || (dsn.Kind() == reflect.String && t.Dialect.InMemory(dsn.String())) {
			return
		}
		pool := open()
		if pool == nil {
			return
		}
		pool.SetMaxOpenConns(0)
		pool.SetConnMaxIdleTime(IdleTime)
		if db == t.Home {
			pool.SetMaxOpenConns(homeSideConnections)
			pool.SetMaxIdleConns(homeSideConnections)
		}
		db.side.db = &Database{Pool: pool, SQL: pool, owned: true}
		db.side.db.statements = newStatements(db.side.db)
	})
	if db.side.db == nil {
		return db
	}
	return db.side.db
}

// Apart returns Side's pool for the plugin's own queries. It lies under any wrapper that counts or logs the application's.
func (t *Topology) Apart(db *Database) gorm.ConnPool {
	if side := t.Side(db); side.SQL != nil {
		return side.SQL
	}
	return db.Pool
}

func (s *side) close() error {
	if s.once.Do(func() {}); s.db == nil {
		return nil
	}
	return s.db.close()
}
