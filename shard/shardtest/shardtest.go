// Package shardtest gives an application's own tests a cluster on SQLite, with no server to start.
//
// Statements are routed and refused as in production, but SQLite runs them, so SQL that only MySQL has needs MySQL.
// The package links github.com/glebarez/sqlite, and so cannot be linked together with modernc.org/sqlite.
package shardtest

import (
	"cmp"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"testing"

	"github.com/glebarez/sqlite"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/shardgene/shardgene/internal/machines"
	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard"
)

const defaultShards = 4

// App is a cluster that is ready for use.
type App struct {
	// DB is the home database, with Cluster installed. It logs nothing.
	DB        *gorm.DB
	Cluster   *shard.Cluster
	Generator *orderno.Generator
}

// Open returns a cluster with the config's tables and the homeModels migrated. It is removed when the test ends.
//
// The config may be the application's own. Its shards keep their names, and each gets a new file; if it has
// none, there are four, db0 to db3. With AtomicCommit they are table suffixes in home's file instead. Replicas
// are ignored, and a generator is created unless the config has one.
func Open(t testing.TB, cfg shard.Config, homeModels ...any) *App {
	t.Helper()
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatalf("shardtest: %v", err)
		}
	}
	dir := t.TempDir()
	open := func(name string) gorm.Dialector {
		return sqlite.Open(filepath.Join(dir, name) + "?_pragma=journal_mode(wal)&_pragma=synchronous(off)&_pragma=busy_timeout(10000)")
	}
	app := &App{Generator: cfg.Generator}
	var err error
	if app.Generator == nil {
		app.Generator, err = orderno.New(t.Context(),
			orderno.Config{Layout: cfg.Layout, Machine: machines.Home{}, Logger: slog.New(slog.DiscardHandler)})
		check(err)
		t.Cleanup(func() { check(app.Generator.Close()) })
	}
	app.DB, err = gorm.Open(open("home"), &gorm.Config{Logger: logger.Discard, IgnoreRelationshipsWhenMigrating: true})
	check(err)
	home, err := app.DB.DB()
	check(err)
	t.Cleanup(func() { check(home.Close()) })

	cfg.Generator, cfg.Replicas, cfg.Shards = app.Generator, nil, slices.Clone(cfg.Shards)
	if len(cfg.Shards) == 0 {
		cfg.Shards = make([]shard.Shard, min(defaultShards, app.Generator.Layout().Capacity().Genes))
	}
	for i := range cfg.Shards {
		s := &cfg.Shards[i]
		s.Name, s.Dialector = cmp.Or(s.Name, fmt.Sprint("db", i)), open(fmt.Sprint(i))
		if cfg.AtomicCommit {
			s.Suffix, s.Dialector = fmt.Sprint("_", i), open("home") // SQLite commits atomically only within one file
		}
	}
	app.Cluster, err = shard.New(cfg)
	check(err)
	t.Cleanup(func() { check(app.Cluster.Close()) })
	check(app.DB.Use(app.Cluster))
	check(app.Cluster.AutoMigrate(t.Context()))
	check(app.DB.AutoMigrate(homeModels...))
	return app
}
