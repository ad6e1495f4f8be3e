// Package demo keeps the tutorial's programs short: throw-away SQLite databases, and errors that end the program.
package demo

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/glebarez/sqlite"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/shardgene/shardgene/orderno/sqlstore"
	"github.com/shardgene/shardgene/shard"
)

// Check ends the program on an error.
func Check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// Must is Check for a call that also returns a value.
func Must[T any](v T, err error) T {
	Check(err)
	return v
}

// Folder holds databases until Remove.
type Folder struct {
	dir     string
	closers []func() error
}

// NewFolder makes a temporary folder.
func NewFolder() *Folder { return &Folder{dir: Must(os.MkdirTemp("", "shardgene-demo"))} }

// Remove closes what the folder has opened, and deletes it.
func (f *Folder) Remove() {
	for i := len(f.closers) - 1; i >= 0; i-- {
		Check(f.closers[i]())
	}
	Check(os.RemoveAll(f.dir))
}

// Path returns that of a file in the folder.
func (f *Folder) Path(name string) string { return filepath.Join(f.dir, name) }

// Open opens a database that logs nothing.
func (f *Folder) Open(name string) *gorm.DB {
	db := Must(gorm.Open(sqlite.Open(filepath.Join(f.dir, name)), &gorm.Config{Logger: logger.Discard}))
	f.closers = append(f.closers, Must(db.DB()).Close)
	return db
}

// Store returns a store for leases and counters.
func (f *Folder) Store() *sqlstore.Store {
	store := sqlstore.New(f.Open("store"))
	Check(store.Migrate(context.Background()))
	return store
}

// Shards returns db0 to db3.
func (f *Folder) Shards() (shards []shard.Shard) {
	for i := range 4 {
		name := fmt.Sprint("db", i)
		shards = append(shards, shard.Shard{Name: name, Dialector: sqlite.Open(filepath.Join(f.dir, name))})
	}
	return shards
}

// Cluster returns a home database with four shards installed, as the third program sets them up by hand.
func (f *Folder) Cluster(tables ...shard.Table) (*gorm.DB, *shard.Cluster) {
	cluster := Must(shard.New(shard.Config{Shards: f.Shards(), Tables: tables}))
	db := f.Open("home")
	f.closers = append(f.closers, cluster.Close)
	Check(db.Use(cluster))
	Check(cluster.AutoMigrate(context.Background()))
	return db, cluster
}
