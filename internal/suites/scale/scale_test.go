package scale

import (
	"flag"
	"fmt"
	"math/bits"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/shardgene/shardgene/internal/testserver"
	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard"
	"github.com/shardgene/shardgene/shard/config"
	"github.com/shardgene/shardgene/shard/doctor"
	"github.com/shardgene/shardgene/shard/move"
)

var shards = flag.Int("shards", 64, "the number of shards, a power of two from 16 to 1024, in 16 databases")

type Order struct {
	OrderNo orderno.ID `gorm:"primaryKey"`
	UserID  int64      `gorm:"index"`
	Items   []Item     `gorm:"foreignKey:OrderNo;references:OrderNo"`
}

type Item struct {
	ID      orderno.ID
	OrderNo orderno.ID `gorm:"index"`
}

// shop has one gene for each shard, and default pools. It is alone on its server.
type shop struct {
	*testing.T
	file *config.File
	// admin has one connection, for the server's counters.
	admin    *gorm.DB
	machines int
}

func newShop(t *testing.T, databases, shards int, options ...string) *shop {
	server := testserver.StartMySQL(t, options...)
	text := fmt.Sprintf("driver: mysql\nlayout: {gene_bits: %d}\nhome: %q\n", bits.Len(uint(shards-1)), server.NewDatabase(t)) +
		"tables: [{name: orders, key: user_id, numbers: order_no}, {name: items, numbers: id, parents: order_no}]\nshards:\n"
	var dsns []string
	for i := range shards {
		if i < databases {
			dsns = append(dsns, server.NewDatabase(t))
		}
		text += fmt.Sprintf("  - {name: s%04d, dsn: %q, suffix: _%02d}\n", i, dsns[i%databases], i/databases)
	}
	path := filepath.Join(t.TempDir(), "shardgene.yaml")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	file, err := config.Load(path)
	require.NoError(t, err)
	s := &shop{T: t, file: file}
	s.admin = s.connect(file.Home)
	return s
}

func (s *shop) connect(dsn config.DSN) *gorm.DB {
	db, err := s.file.Connect(dsn)
	require.NoError(s, err)
	pool, err := db.DB()
	require.NoError(s, err)
	s.Cleanup(func() { _ = pool.Close() })
	return db
}

func (s *shop) open(migrate bool) *config.App {
	s.machines++
	app, err := s.file.Open(s.Context(), config.Options{
		Models: []any{&Order{}, &Item{}}, Migrate: migrate, Machine: orderno.Fixed(s.machines), GORM: &gorm.Config{Logger: logger.Discard},
	})
	require.NoError(s, err)
	s.Cleanup(func() { _ = app.Close() })
	return app
}

func (s *shop) timed(what string, work func()) {
	began := time.Now()
	work()
	s.Logf("%s: %v", what, time.Since(began).Round(time.Millisecond))
}

func (s *shop) status(name string) (n int) {
	require.NoError(s, s.admin.Raw("SHOW GLOBAL STATUS LIKE '"+name+"'").Row().Scan(new(string), &n))
	return n
}

func liveHeap() int {
	runtime.GC()
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

// start migrates with one instance, and returns another.
func (s *shop) start() (app *config.App) {
	s.timed("migration", func() { require.NoError(s, s.open(true).Close()) })
	before := liveHeap()
	s.timed("start", func() { app = s.open(false) })
	s.Logf("memory: %d KiB", (liveHeap()-before)/1024)
	return app
}

// idle returns what an instance that has just started costs the server in one round of refreshes, which come every 5 s.
func (s *shop) idle(databases int) (bytes, rows int) {
	read := func() (int, int, int) {
		return s.status("Com_select"), s.status("Bytes_sent") + s.status("Bytes_received"), s.status("Innodb_rows_read")
	}
	queriesBefore, bytesBefore, rowsBefore := read()
	time.Sleep(7 * time.Second)
	queries, bytes, rows := read()
	queries, bytes, rows = queries-queriesBefore, bytes-bytesBefore, rows-rowsBefore
	connections := s.status("Threads_connected") - 1
	s.Logf("idle, every 5 s: %d queries, %d bytes, %d rows read, on %d connections", queries, bytes, rows, connections)
	require.Equal(s, databases+3, connections, "one for each database, and three for home")
	require.Positive(s, queries)
	require.LessOrEqual(s, queries, 2*(2*databases+2)+9*(databases+1)+4*(databases+2),
		"a slow machine may see two rounds, nine probes and four beats")
	return bytes, rows
}

func (s *shop) requireHealthy() {
	s.timed("doctor", func() {
		for _, f := range doctor.Run(s.Context(), s.file, doctor.Options{}) {
			require.Equal(s, doctor.LevelOK, f.Level, f)
		}
	})
}

func (s *shop) requireCount(app *config.App, want int) {
	var count int64
	require.NoError(s, app.DB.WithContext(shard.Scatter(s.Context())).Model(&Order{}).Count(&count).Error)
	require.EqualValues(s, want, count)
}

func TestAClusterOfManyShards(t *testing.T) {
	t.Parallel()
	const databases = 16
	s := newShop(t, databases, *shards, "--max-connections=151")
	app := s.start()
	s.idle(databases)

	orders := make([]Order, *shards)
	for gene := range orders {
		orders[gene] = Order{UserID: int64(*shards + gene), Items: []Item{{}}}
		require.NoError(t, app.DB.Create(&orders[gene]).Error)
	}
	findAll := func() {
		for _, order := range orders {
			var found Order
			require.NoError(t, app.DB.Preload("Items").Take(&found, order.OrderNo).Error)
			require.Equal(t, order, found)
		}
	}
	findAll()
	for gene, usage := range app.Cluster.Stats().Shards {
		require.Equal(t, []int{gene}, usage.Genes)
		require.EqualValues(t, 4, usage.Statements, "two inserts and two reads")
	}
	s.timed("scattered count", func() { s.requireCount(app, *shards) })
	s.requireHealthy()

	for _, listed := range s.file.Shards[:databases] {
		require.NoError(t, s.connect(listed.DSN).Exec("UPDATE shardgene_shards SET trust_ms = 1000").Error)
	}
	require.NoError(t, app.Close())
	app = s.open(false)
	mover, err := move.New(move.Config{File: s.file})
	require.NoError(t, err)
	defer mover.Close()
	s.timed("move of one gene", func() {
		moves, err := mover.Plan(t.Context(), move.Goal{Genes: []int{*shards - 1}, To: "s0000"})
		require.NoError(t, err)
		require.NoError(t, mover.Run(t.Context(), moves...))
	})
	s.requireCount(app, *shards)
	_, err = mover.Prune(t.Context())
	require.NoError(t, err)
	findAll()
	place, err := app.Cluster.ByNumber(t.Context(), orders[*shards-1].OrderNo)
	require.NoError(t, err)
	require.Equal(t, "s0000", place.Shard)
	s.requireHealthy()
}

func TestManySuffixesInOneDatabaseCostWhatOneDoes(t *testing.T) {
	t.Parallel()
	s := newShop(t, 1, 256, "--max-connections=40")
	app := s.start()
	bytes, rows := s.idle(1)
	require.Less(t, bytes, 5*20<<10)
	require.Less(t, rows, 4*256, "no more than the shards' entries")
	s.requireCount(app, 0)
	s.requireHealthy()
	mover, err := move.New(move.Config{File: s.file})
	require.NoError(t, err)
	defer mover.Close()
	moves, err := mover.Plan(t.Context(), move.Goal{})
	require.NoError(t, err)
	require.Empty(t, moves)
	t.Logf("most connections: %d", s.status("Max_used_connections"))
	require.Zero(t, s.status("Connection_errors_max_connections"))
}
