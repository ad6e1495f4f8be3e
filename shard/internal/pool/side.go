package pool

import "sync"

// homeSideConnections bounds home's side pool. A shard's has no bound: its reads wait for
// transactions that may need one of its connections to end, and there is at most one for each.
const homeSideConnections = 16

// side is a database's second pool, which is opened when it is first wanted.
type side struct {
	once sync.Once
	db   *Database
}

// Side returns the pool for statements that a transaction waits for while it holds the
// application's connections. That is db itself if it was given its pool, or is in memory.
func (s *Set) Side(db *Database) *Database {
	db.side.once.Do(func() {
		if db.InMemory {
			return
		}
		pool := db.openAgain()
		if pool == nil {
			return
		}
		pool.SetMaxOpenConns(0)
		pool.SetConnMaxIdleTime(IdleTime)
		if db == s.Home {
			pool.SetMaxOpenConns(homeSideConnections)
			pool.SetMaxIdleConns(homeSideConnections)
		}
		db.side.db = newDatabase(db.Name, Opened{Pool: pool, SQL: pool})
		db.side.db.owned = true
	})
	if db.side.db == nil {
		return db
	}
	return db.side.db
}

// Apart returns Side's pool for the plugin's own queries. It lies under any wrapper that counts or logs the application's.
func (s *Set) Apart(db *Database) Conn {
	if side := s.Side(db); side.SQL != nil {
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
