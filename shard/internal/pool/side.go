package pool

import (
	"cmp"
	"sync"
)

// homeSideConnections limits home's side pool. A shard's side pool is unlimited: its reads wait for
// transactions that may themselves need a side connection to finish. Each transaction uses at most one.
const homeSideConnections = 16

// side is a database's second pool, which is opened on first use.
type side struct {
	once sync.Once
	db   *Database
}

// Side returns the pool for statements that a transaction waits for while it holds connections of the main
// pool. It returns db itself if the application supplied the pool, or if the database is in memory.
func (s *Set) Side(db *Database) *Database {
	db.side.once.Do(func() {
		if db.InMemory {
			return
		}
		pool := db.limitApart(db.openTracked())
		tracked := pool != nil
		if !tracked {
			pool = db.openAgain()
		}
		if pool == nil {
			return
		}
		pool.SetMaxOpenConns(0)
		pool.SetConnMaxIdleTime(IdleTime)
		pool.SetMaxIdleConns(leastIdle)
		if db == s.Home {
			pool.SetMaxOpenConns(homeSideConnections)
			pool.SetMaxIdleConns(homeSideConnections)
		}
		db.side.db = newDatabase(db.Name, Opened{Pool: pool, SQL: pool})
		db.side.db.owned, db.side.db.tracked, db.side.db.health, db.side.db.settings = true, tracked, db.health, db.settings
	})
	return cmp.Or(db.side.db, db)
}

// Apart returns Side's pool for the plugin's own queries. It bypasses any wrapper that counts or logs the
// application's queries.
func (s *Set) Apart(db *Database) Conn {
	if side := s.Side(db); side.SQL != nil {
		return side.Watch(side.SQL)
	}
	return db.Watch(db.Pool)
}

func (s *side) close() error {
	if s.once.Do(func() {}); s.db == nil {
		return nil
	}
	return s.db.close()
}
