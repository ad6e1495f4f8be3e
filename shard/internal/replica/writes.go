package replica

import (
	"slices"
	"sync"

	"github.com/shardgene/shardgene/shard/internal/pool"
)

// Writes remembers the databases that one context has written. It is safe for concurrent use, and its methods
// accept nil.
type Writes struct {
	mu        sync.RWMutex
	databases []*pool.Database
}

// Note records a write to the database. Call it before sending, since a write that fails may still have happened.
func (w *Writes) Note(db *pool.Database) {
	if w == nil {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if !slices.Contains(w.databases, db) {
		w.databases = append(w.databases, db)
	}
}

// has reports whether the context has written the database, through any pool.
func (w *Writes) has(db *pool.Database) bool {
	if w == nil {
		return false
	}
	w.mu.RLock()
	defer w.mu.RUnlock()
	return slices.ContainsFunc(w.databases, db.SameAs)
}
