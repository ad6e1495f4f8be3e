package unedited

import (
	"context"
	"crypto/rand"
	"database/sql"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/driver/mysql"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/shardgene/shardgene/internal/testserver"
	"github.com/shardgene/shardgene/internal/testshop"
	"github.com/shardgene/shardgene/shard"
	"github.com/shardgene/shardgene/shard/backup"
	"github.com/shardgene/shardgene/shard/config"
	"github.com/shardgene/shardgene/shard/doctor"
	"github.com/shardgene/shardgene/shard/migration"
	"github.com/shardgene/shardgene/shard/move"
)

func quiet() *gorm.Config { return &gorm.Config{Logger: logger.Discard} }

// before is the shop as it starts on one database.
func before(t *testing.T, dsn string) (shop, *sql.DB) {
	db, err := gorm.Open(mysql.Open(dsn), quiet())
	require.NoError(t, err)
	require.NoError(t, db.AutoMigrate(&Order{}, &Item{}, &Note{}))
	require.NoError(t, db.Exec(totalsView).Error)
	pool, err := db.DB()
	require.NoError(t, err)
	t.Cleanup(func() { _ = pool.Close() })
	return shop{db, func(uint) (string, error) { return "SO" + rand.Text(), nil }}, pool
}

// after is the shop with its two changes.
func after(t *testing.T, file *config.File, trace func(context.Context, shard.Event)) (shop, *config.App) {
	require.NoError(t, migration.SetUp(t.Context(), file))
	app, err := file.Open(t.Context(), config.Options{Models: []any{&Order{}, &Item{}, &Note{}}, GORM: quiet(),
		Logger: slog.New(slog.DiscardHandler), Trace: trace})
	require.NoError(t, err)
	t.Cleanup(func() { _ = app.Close() })
	return shop{app.DB, func(user uint) (string, error) {
		number, err := app.Generator.Next(t.Context(), int64(user))
		return number.String(), err
	}}, app
}

func load(t *testing.T, dsns ...string) *config.File {
	text := fmt.Sprintf(`driver: mysql
home: %q
auto_scatter: true
atomic_commit: true
old_below: 2020-01-01T00:00:00Z
tables:
  - {name: orders, key: user_id, numbers: order_no, short_ids: id, lookups: [id, order_no]}
  - {name: items, short_ids: id, parents: order_id, lookups: id}
  - {name: notes, parents: item_id}
shards:
`, dsns[0])
	for i, dsn := range dsns {
		text += fmt.Sprintf("  - {name: db%d, dsn: %q}\n", i, dsn)
	}
	path := filepath.Join(t.TempDir(), "shardgene.yaml")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	file, err := config.Load(path)
	require.NoError(t, err)
	return file
}

func findings(t *testing.T, file *config.File, level doctor.Level) (text string) {
	for _, f := range doctor.Run(t.Context(), file, doctor.Options{}) {
		if f.Level == level {
			text += f.Message + "; " + f.Remedy + "\n"
		}
	}
	return text
}

func TestAnUneditedShopAnswersAsItsTwinFromOneDatabaseToFour(t *testing.T) {
	t.Parallel()
	ctx, server := t.Context(), testserver.StartMySQL(t, "--innodb-lock-wait-timeout=3")
	dsns := []string{server.NewDatabase(t), server.NewDatabase(t), server.NewDatabase(t), server.NewDatabase(t), server.NewDatabase(t)}
	twin, twinsReader := before(t, server.NewDatabase(t))
	old, reader := before(t, dsns[0])
	clients := startTraffic(t, twin.routes(), old.routes())
	defer clients.stop()
	clients.await(300)

	// During the deploy, the old release still draws auto-increment ids.
	first, _ := after(t, load(t, dsns[0]), nil)
	clients.serveBy(old.routes(), old.routes(), first.routes())
	clients.await(300)
	clients.serveBy(first.routes())
	_, err := reader.ExecContext(ctx, "UPDATE shardgene_shards SET trust_ms = 1000")
	require.NoError(t, err)
	clients.await(100)

	file := load(t, dsns...)
	var searches atomic.Int64
	second, app := after(t, file, func(_ context.Context, e shard.Event) {
		if len(e.Shards) > 1 {
			searches.Add(1)
		}
	})
	third, _ := after(t, file, nil)
	clients.serveBy(second.routes(), third.routes())
	clients.await(50)
	require.Empty(t, findings(t, file, doctor.LevelFailure))
	split(t, file, clients)
	clients.await(300)
	clients.stop()
	t.Logf("%d requests, and %d retries", clients.requests.Load(), clients.retries.Load())
	require.Greater(t, clients.requests.Load(), 20*clients.retries.Load())
	require.Empty(t, findings(t, file, doctor.LevelFailure))
	require.NotContains(t, findings(t, file, doctor.LevelWarning), "without shardgene")

	const counts = "SELECT (SELECT COUNT(*) FROM orders), (SELECT COUNT(*) FROM items), (SELECT COUNT(*) FROM notes), " +
		"(SELECT SUM(sent) FROM totals)"
	require.Equal(t, testshop.Rows(t, twinsReader, counts), testshop.Rows(t, app.SQL, counts))
	require.NotContains(t, fmt.Sprint(testshop.Rows(t, app.SQL, "DESCRIBE items")), "shardgene")
	require.NoError(t, app.Cluster.AutoMigrate(ctx))
	for query, failure := range map[string]string{"SELECT COUNT(*) FROM orders": "doesn't exist",
		"SELECT COUNT(*) FROM totals": "on the shards"} {
		_, err = testshop.Read(ctx, reader, query)
		require.ErrorContains(t, err, failure, "the second reader must not get a part")
	}

	searches.Store(0)
	for _, path := range []string{"GET /users/1/orders", "GET /orders/1", "POST /orders/2/deliver", "POST /orders/3/items"} {
		require.Equal(t, http.StatusOK, serve(t, second, path))
	}
	require.Zero(t, searches.Load(), "with this config an old customer needs no search")
	_, err = backup.Run(ctx, file, t.TempDir(), backup.Options{})
	require.NoError(t, err)
}

func serve(t *testing.T, s shop, request string) int {
	w := httptest.NewRecorder()
	method, path, _ := strings.Cut(request, " ")
	s.routes().ServeHTTP(w, httptest.NewRequestWithContext(t.Context(), method, path, nil))
	return w.Code
}

// split runs the mover, which dies once while it notes the genes of old rows.
func split(t *testing.T, file *config.File, clients *traffic) {
	ctx, dies := t.Context(), true
	var noted int64
	mover, err := move.New(move.Config{File: file, ChunkRows: 50, FenceWait: 500 * time.Millisecond, Progress: func(p move.Progress) {
		if p.Stage == move.StageNoting && p.Handled > 100 && dies {
			panic("killed")
		} else if p.Stage == move.StageNoting {
			noted = max(noted, p.Handled)
		}
	}})
	require.NoError(t, err)
	defer mover.Close()
	moves, err := mover.Plan(ctx, move.Goal{})
	require.NoError(t, err)
	require.Len(t, moves, 4, "all genes leave home")
	require.Panics(t, func() { _ = mover.Run(ctx, moves...) })
	dies = false
	require.NoError(t, mover.Run(ctx, moves[0]))
	require.Greater(t, noted, int64(100))
	require.Contains(t, findings(t, file, doctor.LevelWarning), "it has 12 of 16 genes, so a program without shardgene")
	require.NoError(t, mover.Run(ctx, moves[1:]...))
	clients.await(100)
	_, err = mover.Prune(ctx)
	require.NoError(t, err)
}
