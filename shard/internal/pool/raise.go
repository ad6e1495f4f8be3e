package pool

import (
	"context"
	"database/sql"
	"sync"
	"time"
)

// Limit returns the main pool's limit as the application has set it, or 0 if there is none.
func (d *Database) Limit() int {
	d.raising.Lock()
	defer d.raising.Unlock()
	return d.SQL.Stats().MaxOpenConnections
}

// connectPastQueue takes a connection of the main pool, and goes beyond its limit if it is full. That is the only way
// to tell slow statements from a hang on a pool that the application has supplied. The limit is raised only until the
// dial has begun, and database/sql closes the next connection that comes back.
func (d *Database) connectPastQueue(ctx context.Context) (*sql.Conn, error) {
	d.raising.Lock()
	before, extra := d.SQL.Stats(), 0
	if isFull(before) {
		extra = before.OpenConnections - before.MaxOpenConnections + 1
		d.SQL.SetMaxOpenConns(before.MaxOpenConnections + extra)
	}
	lower := sync.OnceFunc(func() {
		defer d.raising.Unlock()
		// It subtracts, since another cluster may be doing the same with this pool.
		if raised := d.SQL.Stats().MaxOpenConnections; extra > 0 && raised > extra {
			d.SQL.SetMaxOpenConns(raised - extra)
		}
	})
	defer lower()
	defer time.AfterFunc(poolWait, lower).Stop()
	return d.SQL.Conn(ctx)
}
