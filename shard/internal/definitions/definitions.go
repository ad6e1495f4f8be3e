// Package definitions caches each database's settings, and the columns of its tables.
//
// One statement sees the cache through a [View], which never changes what it has shown.
//
// The invariant: the cache is never trusted unchecked. A query that depends on it carries a [Database.Check], with which
// the server fails that very query if a setting or a column is not as cached.
package definitions

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"
	"unique"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/pool"
)

// lifetime ends an entry that no check has failed. It may have kept tables apart that a migration has since made alike.
const lifetime = time.Minute

// Database is what is known of one. It is immutable.
type Database struct {
	dialect.Session
	// Tables is keyed by the stored name.
	Tables map[string]*Table

	dialect *dialect.Dialect
	readAt  time.Time
}

// Table is what is known of one. One that does not exist has no fields.
type Table struct {
	dialect.Definition
	// Shape is equal for two tables with the same columns in the same order.
	Shape unique.Handle[string]
	// Unitable is true if all its values pass through a UNION unchanged.
	Unitable bool
}

func (d *Database) has(tables []string) bool {
	return d != nil && !slices.ContainsFunc(tables, func(name string) bool { return d.Tables[name] == nil })
}

// with adds the tables of other that d lacks. d may be nil.
func (d *Database) with(other *Database) *Database {
	if d == nil || d == other {
		return other
	}
	both := *d
	both.Tables = maps.Clone(other.Tables)
	maps.Copy(both.Tables, d.Tables)
	return &both
}

// Check returns a condition that fails its query, unless the tables and the settings are as they are here.
func (d *Database) Check(tables []string, settings dialect.Settings) string {
	checksum := d.Checksums[settings]
	for _, name := range tables {
		checksum ^= d.Tables[name].Checksum
	}
	return d.dialect.Unchanged(tables, settings, checksum)
}

// Read asks a database about its settings and the tables.
func Read(ctx context.Context, d *dialect.Dialect, conn dialect.Conn, tables []string) (*Database, error) {
	session, err := d.Session(ctx, conn)
	if err != nil {
		return nil, err
	}
	found, err := d.Definitions(ctx, conn, tables)
	if err != nil {
		return nil, err
	}
	read := &Database{Session: session, Tables: map[string]*Table{}, dialect: d, readAt: time.Now()}
	for i, name := range tables {
		if i > 0 && slices.Equal(found[i].Fields, found[i-1].Fields) {
			alike := *read.Tables[tables[i-1]] // they share their fields, which saves memory
			alike.Checksum, read.Tables[name] = found[i].Checksum, &alike
			continue
		}
		read.Tables[name] = &Table{Definition: found[i], Shape: unique.Make(fmt.Sprint(found[i].Fields)),
			Unitable: !slices.ContainsFunc(found[i].Fields, func(f dialect.Field) bool { return !f.Unitable() })}
	}
	return read, nil
}

// Cache holds the definitions of one cluster. The zero value is empty. It is safe for concurrent use.
type Cache struct {
	mu    sync.Mutex
	known map[source]*Database
}

// source is a database as the connections of one profile see it.
type source struct {
	db      *pool.Database
	profile pool.Profile
}

func (c *Cache) get(db source) *Database {
	c.mu.Lock()
	defer c.mu.Unlock()
	if d := c.known[db]; d != nil && time.Since(d.readAt) < lifetime {
		return d
	}
	return nil
}

func (c *Cache) put(db source, read *Database) {
	if old := c.get(db); old != nil {
		read = read.with(old)
		read.readAt = old.readAt
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.known == nil {
		c.known = map[source]*Database{}
	}
	maps.DeleteFunc(c.known, func(_ source, d *Database) bool { return time.Since(d.readAt) >= lifetime })
	c.known[db] = read
}

// Forget drops what is known of a database.
func (c *Cache) Forget(db *pool.Database) {
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.known, func(s source, _ *Database) bool { return s.db == db })
}

// View is the definitions as one statement and its steps see them. It is safe for concurrent use.
type View struct {
	// Cached is true if they may come from the cache, and so need checks. Otherwise each is read anew.
	Cached bool

	cache   *Cache
	profile pool.Profile
	mu      sync.Mutex
	shown   map[*pool.Database]*Database
}

// NewView returns one that has shown nothing yet.
func (c *Cache) NewView(ctx context.Context, cached bool) *View {
	profile, _ := pool.ProfileOf(ctx)
	return &View{Cached: cached, cache: c, profile: profile, shown: map[*pool.Database]*Database{}}
}

// Known returns a database with at least the tables, or nil if it must be read first.
func (v *View) Known(db *pool.Database, tables []string) *Database {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.shown[db].has(tables) {
		return v.shown[db]
	}
	if cached := v.cache.get(source{db, v.profile}); v.Cached && cached.has(tables) {
		v.shown[db] = v.shown[db].with(cached)
		return v.shown[db]
	}
	return nil
}

// Learn takes in what was just read, and returns the database as the view shows it.
func (v *View) Learn(db *pool.Database, read *Database) *Database {
	v.cache.put(source{db, v.profile}, read)
	v.mu.Lock()
	defer v.mu.Unlock()
	v.shown[db] = v.shown[db].with(read)
	return v.shown[db]
}

// Doubt drops from the cache all that the view has shown.
func (v *View) Doubt() {
	v.mu.Lock()
	defer v.mu.Unlock()
	for db := range v.shown {
		v.cache.Forget(db)
	}
}
