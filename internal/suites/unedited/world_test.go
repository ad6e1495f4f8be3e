package unedited

import (
	"context"
	"database/sql"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/shardgene/shardgene/internal/testserver"
	"github.com/shardgene/shardgene/shard"
	"github.com/shardgene/shardgene/shard/config"
	"github.com/shardgene/shardgene/shard/migration"
	"github.com/shardgene/shardgene/shard/move"
)

var sharedMySQL testserver.SharedMySQL

func TestMain(m *testing.M) {
	code := m.Run()
	sharedMySQL.Stop()
	os.Exit(code)
}

// world is a home and further databases. Its config lists shards and tables as the test chooses.
type world struct {
	*testing.T
	driver string
	// dsns begins with home's.
	dsns []string
}

func newWorld(t *testing.T, driver string) *world {
	w := &world{T: t, driver: driver}
	for i := range 3 {
		if driver == "mysql" {
			w.dsns = append(w.dsns, sharedMySQL.Get(t).NewDatabase(t))
		} else {
			w.dsns = append(w.dsns, filepath.Join(t.TempDir(), fmt.Sprint(i))+"?_pragma=synchronous(off)&_pragma=busy_timeout(10000)")
		}
	}
	return w
}

func eachEngine(t *testing.T, test func(*world)) {
	t.Parallel()
	for _, driver := range []string{"sqlite", "mysql"} {
		t.Run(driver, func(t *testing.T) { test(newWorld(t, driver)) })
	}
}

// plain connects to a database without shardgene.
func (w *world) plain(i int) *sql.DB {
	db, err := sql.Open(w.driver, w.dsns[i])
	require.NoError(w, err)
	w.Cleanup(func() { _ = db.Close() })
	return db
}

func (w *world) exec(db *sql.DB, statements ...string) {
	w.Helper()
	for _, statement := range statements {
		if w.driver == "sqlite" {
			statement = strings.ReplaceAll(statement, "int AUTO_INCREMENT", "integer")
		}
		_, err := db.ExecContext(w.Context(), statement)
		require.NoError(w, err, statement)
	}
}

func (w *world) file(rest string, databases ...int) *config.File {
	file, err := w.load(rest, databases...)
	require.NoError(w, err)
	return file
}

// load reads a config file that has a shard in each of those databases.
func (w *world) load(rest string, databases ...int) (*config.File, error) {
	text := fmt.Sprintf("driver: %s\nhome: %q\n%s\nshards:\n", w.driver, w.dsns[0], rest)
	for _, i := range databases {
		text += fmt.Sprintf("  - {name: db%d, dsn: %q}\n", i, w.dsns[i])
	}
	path := filepath.Join(w.TempDir(), "shardgene.yaml")
	require.NoError(w, os.WriteFile(path, []byte(text), 0o600))
	return config.Load(path)
}

// instance records its log, and the shards of each statement.
type instance struct {
	*config.App
	mu     sync.Mutex
	log    strings.Builder
	routes []string
}

func (a *instance) Write(text []byte) (int, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.log.Write(text)
}

func (a *instance) Printf(format string, args ...any) { fmt.Fprintf(a, format, args...) }

func (a *instance) logged() string {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.log.String()
}

// during returns the shards of each statement that work sends.
func (a *instance) during(work func()) []string {
	a.routes = nil
	work()
	return a.routes
}

func (w *world) tryStart(file *config.File, models ...any) (a *instance, err error) {
	if err := migration.SetUp(w.Context(), file); err != nil {
		return nil, err
	}
	a = &instance{}
	a.App, err = file.Open(w.Context(), config.Options{Models: models, Logger: slog.New(slog.NewTextHandler(a, nil)),
		GORM: &gorm.Config{Logger: logger.New(a, logger.Config{LogLevel: logger.Warn})}, Trace: func(_ context.Context, e shard.Event) {
			a.mu.Lock()
			defer a.mu.Unlock()
			a.routes = append(a.routes, strings.Join(e.Shards, " "))
		}})
	if err == nil {
		w.Cleanup(func() { _ = a.Close() })
	}
	return a, err
}

func (w *world) start(file *config.File, models ...any) *instance {
	w.Helper()
	a, err := w.tryStart(file, models...)
	require.NoError(w, err)
	return a
}

func (w *world) mover(file *config.File, progress func(move.Progress)) *move.Mover {
	m, err := move.New(move.Config{File: file, ChunkRows: 20, Progress: progress})
	require.NoError(w, err)
	w.Cleanup(func() { _ = m.Close() })
	return m
}

// leaveHome moves all genes out of home, and prunes.
func (w *world) leaveHome(file *config.File, progress func(move.Progress)) {
	w.exec(w.plain(0), "UPDATE shardgene_shards SET trust_ms = 300")
	m := w.mover(file, progress)
	moves, err := m.Plan(w.Context(), move.Goal{})
	require.NoError(w, err)
	require.NoError(w, m.Run(w.Context(), moves...))
	_, err = m.Prune(w.Context())
	require.NoError(w, err)
}

func (w *world) insert(db *sql.DB, query string, args ...any) int64 {
	w.Helper()
	result, err := db.ExecContext(w.Context(), query, args...)
	require.NoError(w, err, query)
	id, err := result.LastInsertId()
	require.NoError(w, err)
	return id
}
