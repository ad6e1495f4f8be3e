package adoption

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/shardgene/shardgene/internal/testserver"
	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/orderno/sqlstore"
	"github.com/shardgene/shardgene/shard"
	"github.com/shardgene/shardgene/shard/config"
	"github.com/shardgene/shardgene/shard/doctor"
	"github.com/shardgene/shardgene/shard/move"
)

const tables = `auto_scatter: true
tables:
  - {name: orders, key: user_id, numbers: [id, order_no]}
  - {name: items, key: user_id, numbers: id, parents: order_id}
  - {name: payments, key: user_id, numbers: id, parents: order_no}
`

func loadConfig(t *testing.T, boundary time.Time, dsns ...string) *config.File {
	text := fmt.Sprintf("driver: mysql\nhome: %q\nold_below: %s\n%sshards:\n", dsns[0], boundary.Format(time.RFC3339), tables)
	for i, dsn := range dsns {
		text += fmt.Sprintf("  - {name: db%d, dsn: %q, pool: {max_idle: 8}}\n", i, dsn)
	}
	path := filepath.Join(t.TempDir(), "shardgene.yaml")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	file, err := config.Load(path)
	require.NoError(t, err)
	return file
}

func connect(t *testing.T, file *config.File, dsn config.DSN) *gorm.DB {
	db, err := file.Connect(dsn)
	require.NoError(t, err)
	pool, err := db.DB()
	require.NoError(t, err)
	t.Cleanup(func() { _ = pool.Close() })
	db.Logger = logger.Discard
	return db
}

// follow runs the statements of one kind that a remedy prints, and repeats an UPDATE as it says.
func follow(t *testing.T, db *gorm.DB, verb, remedies string) {
	t.Helper()
	matches := regexp.MustCompile(`run (`+verb+` [^;\n]+)`).FindAllStringSubmatch(remedies, -1)
	require.NotEmpty(t, matches, remedies)
	for _, match := range matches {
		for again := true; again; {
			result := db.Exec(match[1])
			if again = retryable(result.Error); !again {
				require.NoError(t, result.Error)
				again = verb == "UPDATE" && result.RowsAffected > 0
			}
		}
	}
}

func failures(t *testing.T, file *config.File) (text string) {
	for _, f := range doctor.Run(t.Context(), file, doctor.Options{}) {
		if f.Level == doctor.LevelFailure {
			text += f.Message + "; " + f.Remedy + "\n"
		}
	}
	return text
}

func TestARunningShopEndsOnThreeShards(t *testing.T) {
	t.Parallel()
	// A row lock and an ALTER's table lock can form a cycle that MySQL ends only by this timeout.
	ctx, server := t.Context(), testserver.StartMySQL(t, "--innodb-lock-wait-timeout=3")
	dsns := []string{server.NewDatabase(t), server.NewDatabase(t), server.NewDatabase(t)}
	// The instances' clocks are set forward once the deploy is over.
	boundary, ahead := time.Now().Add(time.Hour), new(atomic.Int64)
	file := loadConfig(t, boundary, dsns[0])
	dba, models := connect(t, file, file.Home), []any{&Order{}, &Item{}, &Payment{}}
	for _, statement := range oldShop() {
		require.NoError(t, dba.Exec(statement).Error)
	}
	shop := startTraffic(t, &release{db: connect(t, file, file.Home)})
	shop.run()

	// 1. Find out first.
	var reporter *shard.Reporter
	shop.deploy(func() *release {
		db := connect(t, file, file.Home)
		cfg, err := file.ClusterConfig(db, models...)
		require.NoError(t, err)
		reporter, err = shard.NewReporter(cfg)
		require.NoError(t, err)
		require.NoError(t, db.Use(reporter))
		return &release{db: db}
	})
	var report string
	for _, f := range reporter.Findings() {
		report += f.String() + "\n"
	}
	require.Regexp(t, `shop_test.go:\d+: \d+× shard: no shard key: table "items": the value for user_id is missing`, report)
	require.Contains(t, report, "DROP FOREIGN KEY `buyer`")
	follow(t, dba, "ALTER TABLE `\\w+` (?:ADD|MODIFY)", report)
	shop.deploy(func() *release { return &release{db: connect(t, file, file.Home), keysItems: true} })
	follow(t, dba, "UPDATE", report)

	// 2. Home becomes the first shard. Meanwhile the old release still draws auto-increment ids.
	machines := 0
	start := func() *release {
		machines++
		store := sqlstore.New(connect(t, file, file.Home))
		require.NoError(t, store.Migrate(ctx))
		gen, err := orderno.New(ctx, orderno.Config{
			Machine: laterStore{store, ahead}, Logger: slog.New(slog.DiscardHandler),
			Now: func() time.Time { return time.Now().Add(time.Duration(ahead.Load())) },
		})
		require.NoError(t, err)
		db := connect(t, file, file.Home)
		cfg, err := file.ClusterConfig(db, models...)
		require.NoError(t, err)
		cfg.Generator = gen
		cluster, err := shard.New(cfg)
		require.NoError(t, err)
		t.Cleanup(func() { shop.halt(); _ = cluster.Close(); _ = gen.Close() })
		require.NoError(t, db.Use(cluster))
		if machines == 1 {
			require.NoError(t, cluster.MigrateCatalog(ctx))
		}
		return &release{db: db, keysItems: true, leavesNumbers: true}
	}
	shop.mixed.Store(true)
	shop.deploy(start)
	shop.mixed.Store(false)
	ahead.Store(int64(time.Hour))
	shop.deploy(start)
	shop.run()
	require.NoError(t, dba.Exec("UPDATE shardgene_shards SET trust_ms = 1000").Error)

	// 3. Split, once the rows and the schema allow it.
	file = loadConfig(t, boundary, dsns...)
	shop.deploy(start)
	mover, err := move.New(move.Config{File: file, FenceWait: 500 * time.Millisecond})
	require.NoError(t, err)
	defer mover.Close()
	moves, err := mover.Plan(ctx, move.Goal{KeepHome: true})
	require.NoError(t, err)
	require.NoError(t, dba.Exec("INSERT INTO items (id, order_id, user_id) VALUES (-1, 1, NULL), (-2, 1, 9)").Error)
	found := failures(t, file)
	require.Contains(t, found, "items has 1 rows without a user_id: (user_id=NULL, id=-1, order_id=1)")
	require.Contains(t, found,
		"items has 1 rows whose user_id is not that of their parent in orders, 1 of them with another gene: (order_id=1, user_id=9) under 2")
	refusal := mover.Run(ctx, moves...)
	require.ErrorIs(t, refusal, move.ErrRefused)
	follow(t, dba, "ALTER", refusal.Error())
	for i, want := range []string{"without a key", "part them from their parent"} {
		require.ErrorContains(t, mover.Run(ctx, moves...), want)
		require.NoError(t, dba.Exec("DELETE FROM items WHERE id = ?", -1-i).Error)
	}
	require.NoError(t, mover.Run(ctx, moves...))
	shop.run()
	_, err = mover.Prune(ctx)
	require.NoError(t, err)
	shop.run()
	shop.halt()

	t.Logf("%d steps, %d of them told to retry", shop.steps.Load(), shop.retries.Load())
	require.Greater(t, shop.steps.Load(), 50*shop.retries.Load())
	require.Empty(t, failures(t, file))
	requireNothingLost(t, file, start().db, shop.clerks)
}

func requireNothingLost(t *testing.T, file *config.File, db *gorm.DB, clerks []*clerk) {
	var ledger []entry
	for _, c := range clerks {
		ledger = append(ledger, c.ledger...)
		for _, e := range c.deleted {
			require.ErrorIs(t, db.First(&Order{}, e.id).Error, gorm.ErrRecordNotFound)
		}
	}
	slices.SortFunc(ledger, func(a, b entry) int { return int(a.user - b.user) })
	byID, rows, withGene := map[int64]entry{}, 0, 0
	for _, e := range ledger {
		byID[e.id], rows = e, rows+2+e.payments
		if !file.IsOld(e.number) {
			withGene++
			require.EqualValues(t, e.user%16, e.id>>12&15)
		}
	}
	require.Positive(t, withGene)
	for name, valueOf := range map[string]func(entry) string{
		"id":       func(e entry) string { return strconv.FormatInt(e.id, 10) },
		"order_no": func(e entry) string { return e.number },
		"user_id":  func(e entry) string { return strconv.FormatInt(e.user, 10) },
	} {
		var values []string
		for _, e := range ledger {
			values = append(values, valueOf(e))
		}
		values, found := slices.Compact(values), 0
		// Asked in batches, which reach every shard, and then some one by one, which reach only their own.
		for batch := range slices.Chunk(values, len(values)/100) {
			var orders, single []Order
			require.NoError(t, withChildren(db).Find(&orders, name+" IN ?", batch).Error)
			require.NoError(t, withChildren(db).Find(&single, name+" = ?", batch[0]).Error)
			require.NotEmpty(t, single)
			for _, order := range slices.Concat(orders, single) {
				if err := byID[order.ID].check(order); err != nil {
					t.Fatal(err)
				}
			}
			found += len(orders)
		}
		require.Equal(t, len(ledger), found, name)
	}
	for _, s := range file.Shards {
		var stored int
		require.NoError(t, connect(t, file, s.DSN).
			Raw("SELECT (SELECT COUNT(*) FROM orders) + (SELECT COUNT(*) FROM items) + (SELECT COUNT(*) FROM payments)").Scan(&stored).Error)
		require.Greater(t, stored, *oldOrders*3/4, s.Name)
		rows -= stored
	}
	require.Zero(t, rows, "every row lies on exactly one shard")
	t.Logf("%d orders, %d of them with a gene in their numbers", len(ledger), withGene)
}

// laterStore is a store whose clock is set ahead together with the generators'.
type laterStore struct {
	*sqlstore.Store
	ahead *atomic.Int64
}

func (s laterStore) ReadLeases(ctx context.Context, space string, first, last int) (orderno.LeaseSnapshot, error) {
	snapshot, err := s.Store.ReadLeases(ctx, space, first, last)
	snapshot.Now = snapshot.Now.Add(time.Duration(s.ahead.Load()))
	return snapshot, err
}
