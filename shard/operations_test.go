package shard_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"gorm.io/driver/mysql"
	"gorm.io/gorm"
	"gorm.io/plugin/dbresolver"

	"github.com/shardgene/shardgene/internal/testserver"
	"github.com/shardgene/shardgene/shard"
)

func requireNamesShard(t *testing.T, err error, name string) {
	t.Helper()
	var failure *shard.DatabaseError
	require.ErrorAs(t, err, &failure)
	require.Equal(t, name, failure.Shard)
}

func TestADeadShardFailsOnlyItsOwnGenes(t *testing.T) {
	t.Parallel()
	w := planWorld(t, onMySQL, false)
	doomed := testserver.StartMySQL(t)
	w.dsns[1] = doomed.NewDatabase(t)
	w.start(t)
	dead, alive := w.order(t, 1), w.order(t, 2)
	running := w.db
	doomed.Kill()
	require.NoError(t, w.install(t), "an instance starts while a shard is down")

	for _, db := range []*gorm.DB{running, w.db} {
		require.NoError(t, db.First(&Order{}, alive.OrderNo).Error)
		require.NoError(t, db.Create(&Order{UserID: 3}).Error)
		require.NoError(t, db.Find(&[]Order{}, "user_id IN (2, 3)").Error)
		for _, err := range []error{
			db.First(&Order{}, dead.OrderNo).Error, db.Create(&Order{UserID: 1}).Error,
			scatter(db).Find(&[]Order{}).Error, db.Table("orders").Where("user_id = 1").Row().Err(),
		} {
			require.ErrorIs(t, err, shard.ErrUnavailable)
			requireNamesShard(t, err, "db1")
		}
	}
	require.NoError(t, w.db.Find(&[]Order{}, "user_id = -1").Error)
	requireNamesShard(t, w.cluster.Ping(t.Context()), "db1")
	require.False(t, w.cluster.Stats().Shards[1].Up)
	var visited []string
	requireNamesShard(t, w.cluster.Each(t.Context(), func(_ context.Context, p shard.Place) error {
		visited = append(visited, p.Shard)
		return nil
	}), "db1")
	require.Equal(t, []string{"db0", "db2", "db3"}, visited)

	require.NoError(t, doomed.Start())
	for _, db := range []*gorm.DB{running, w.db} {
		require.NoError(t, db.First(&Order{}, dead.OrderNo).Error)
	}
	require.NoError(t, w.cluster.Ping(t.Context()))
	require.True(t, w.cluster.Stats().Shards[1].Up)

	t.Run("a failed commit tells which shards committed", func(t *testing.T) {
		err := nonAtomic(w.db).Transaction(func(tx *gorm.DB) error {
			require.NoError(t, tx.Create(&User{ID: 8}).Error)
			for _, user := range []int64{8, 9, 10} {
				require.NoError(t, tx.Create(&Order{UserID: user}).Error)
			}
			doomed.Kill()
			return nil
		})
		var partial *shard.PartialCommitError
		require.ErrorAs(t, err, &partial)
		require.Equal(t, [][]string{{shard.Home, "db0"}, {"db1"}, {"db2"}}, [][]string{partial.Committed, partial.Failed, partial.RolledBack})
		require.NoError(t, w.db.First(&Order{}, "user_id = 8").Error)
		require.ErrorIs(t, w.db.First(&Order{}, "user_id = 10").Error, gorm.ErrRecordNotFound)
	})
}

func TestAShardThatNeverAnswersDoesNotBlockTheStart(t *testing.T) {
	t.Parallel()
	w := newWorld(t, onMySQL)
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer silent.Close()
	w.dsns[0], w.cfg.ConnectTimeout = fmt.Sprintf("root:hunter2@tcp(%s)/shop", silent.Addr()), time.Second
	require.NoError(t, w.install(t))
	w.order(t, 1)
	err = w.db.Create(&Order{UserID: 4}).Error
	require.ErrorIs(t, err, shard.ErrUnavailable)
	require.NotContains(t, err.Error(), "hunter2")
}

func TestFanOutsOverPoolsOfOneDoNotDeadlock(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, e engine) {
		for _, suffixes := range []bool{false, true} {
			w := planWorld(t, e, suffixes)
			w.gormCfg.PrepareStmt = suffixes
			for i := range w.cfg.Shards {
				w.cfg.Shards[i].Pool = shard.Pool{MaxOpen: 1}
			}
			w.cfg.ConnectTimeout = time.Minute
			w.start(t)
			for user := range int64(4) {
				w.order(t, user+1)
			}
			var wg sync.WaitGroup
			for i := range 32 {
				read := list[Order](func(db q) q { return db.Preload("Items").Where("user_id IN ?", []int{4, 3, 2, 1, 1 + i%4}) })
				if i%2 == 0 {
					read = inTransaction(read, read)
				}
				wg.Go(func() {
					for range 5 {
						_, err := read(w.db)
						assert.NoError(t, err)
					}
				})
			}
			wg.Wait()
			require.Equal(t, 1, w.cluster.Stats().Shards[0].Pool.MaxOpenConnections)
		}
	})
}

func TestTransactionsThatHoldEachOthersConnectionGiveUp(t *testing.T) {
	t.Parallel()
	w := planWorld(t, onSQLite, false)
	w.cfg.Shards[1].Pool.MaxOpen, w.cfg.Shards[2].Pool.MaxOpen, w.cfg.ConnectTimeout = 1, 1, time.Second
	w.start(t)
	first, second := w.db.Begin(), w.db.Begin()
	require.NoError(t, first.Create(&Order{UserID: 1}).Error)
	require.NoError(t, second.Create(&Order{UserID: 2}).Error)
	require.ErrorIs(t, first.Find(&[]Order{}, "user_id = 2").Error, shard.ErrUnavailable)
	require.ErrorIs(t, first.Commit().Error, shard.ErrUnavailable)
	require.NoError(t, second.Find(&[]Order{}, "user_id = 1").Error)
	require.NoError(t, second.Commit().Error)
	require.Equal(t, 1, w.requirePlaced(t)["orders"])
}

// gauge is a pool that notes how many queries are in all such pools at once.
type gauge struct {
	*sql.DB
	inside, most *atomic.Int64
}

func (g gauge) QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	if len(args) > 0 && args[0] == "gauge" {
		g.most.Store(max(g.most.Load(), g.inside.Add(1)))
		defer g.inside.Add(-1)
		for g.most.Load() < 2 && ctx.Err() == nil { // a read that is not concurrent never gets past this
			time.Sleep(time.Millisecond)
		}
	}
	return g.DB.QueryContext(ctx, query, args...)
}

func TestFanOutIsConcurrentAndBounded(t *testing.T) {
	t.Parallel()
	w := newWorld(t, onMySQL)
	var inside, most atomic.Int64
	var pools []*sql.DB
	w.open = func(dsn string) gorm.Dialector {
		pool, err := onMySQL.plain(t, dsn, gorm.Config{}).DB()
		require.NoError(t, err)
		pools = append(pools, pool)
		if dsn == w.homeDSN {
			return mysql.New(mysql.Config{Conn: pool})
		}
		return mysql.New(mysql.Config{Conn: gauge{pool, &inside, &most}})
	}
	w.cfg.MaxFanOut = 2
	require.NoError(t, w.install(t))
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	require.NoError(t, w.db.WithContext(shard.Scatter(ctx)).Find(&[]Order{}, "status = ?", "gauge").Error)
	require.EqualValues(t, 2, most.Load())
	require.NoError(t, w.cluster.Close())
	require.NoError(t, pools[0].Ping(), "a pool that was given stays open")
}

func TestMergesAreCappedAndNameAFailedShard(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, e engine) {
		w := planWorld(t, e, false)
		w.cfg.MaxMergeRows = 8
		w.start(t)
		for user := range int64(12) {
			w.order(t, user+1)
		}
		requireRefused(t, scatter(w.db).Find(&[]Order{}).Error, shard.ErrTooManyRows, "orders")
		require.NoError(t, scatter(w.db).Order("order_no").Limit(2).Find(&[]Order{}).Error)
		require.Equal(t, []int64{0, 1, 0, 1}, w.asked(func() { require.NoError(t, w.db.Find(&[]Order{}, "user_id IN (1, 3, 5)").Error) }))

		require.NoError(t, w.direct(t, 2).Exec("ALTER TABLE items RENAME COLUMN sku TO code").Error)
		requireNamesShard(t, scatter(w.db).Limit(1).Find(&[]Item{}, "sku = 'a'").Error, "db2")
		stats := w.cluster.Stats()
		require.Equal(t, []int64{4, 3, 1, 1, 0},
			[]int64{stats.FanOuts, stats.Scatters, stats.Refusals, stats.Shards[2].Errors, stats.Shards[1].Errors})
		require.Equal(t, []int{2, 6, 10, 14}, stats.Shards[2].Genes)
	})
}

func TestPinAndEach(t *testing.T) {
	t.Parallel()
	w := planWorld(t, onSQLite, true).start(t)
	for user := range int64(8) {
		require.NoError(t, w.db.Create(&User{ID: user + 1}).Error)
		w.order(t, user+1)
	}
	pinned := w.db.WithContext(shard.Pin(t.Context(), "db1"))
	var found []Order
	require.NoError(t, pinned.Preload("User").Order("status, user_id").Find(&found).Error)
	require.Equal(t, []int64{1, 5}, []int64{found[0].User.ID, found[1].User.ID})
	require.Len(t, found, 2)
	requireRefused(t, pinned.Create(&Order{UserID: 2}).Error, shard.ErrGeneMismatch, "orders")
	requireRefused(t, pinned.Exec("UPDATE orders SET user_id = 1").Error, shard.ErrNoShardKey, "orders")
	require.ErrorIs(t, w.db.WithContext(shard.Pin(t.Context(), "db9")).Find(&found).Error, shard.ErrUnknownShard)

	var closed int64
	err := w.cluster.Each(t.Context(), func(ctx context.Context, place shard.Place) error {
		if place.Shard == "db2" {
			return errDeclined
		}
		result := w.db.WithContext(ctx).Model(&Order{}).Where("status = ?", "new").Update("status", "closed")
		closed += result.RowsAffected
		return result.Error
	})
	require.ErrorIs(t, err, errDeclined)
	requireNamesShard(t, err, "db2")
	require.EqualValues(t, 6, closed)
}

func TestExplainAndTrace(t *testing.T) {
	t.Parallel()
	w := planWorld(t, onSQLite, true)
	var events []shard.Event
	w.cfg.Trace = func(_ context.Context, e shard.Event) { events = append(events, e) }
	w.start(t)
	for want, query := range map[string]func(q) q{
		"orders [db2]":             func(db q) q { return db.First(&Order{}, no(2, 0)) },
		"orders [db1 db3]":         func(db q) q { return db.Find(&[]Order{}, "user_id IN (3, 1)") },
		"orders [db0 db1 db2 db3]": func(db q) q { return scatter(db).Find(&[]Order{}) },
		"orders [db3]":             func(db q) q { return db.Create(&Order{UserID: 7}) },
		"items [db1]":              func(db q) q { return db.Delete(&Item{ID: itemID(1, 1, 0)}) },
		"users [home]":             func(db q) q { return db.Find(&[]User{}) },
	} {
		events = nil
		route, err := w.cluster.Explain(t.Context(), query)
		require.NoError(t, err)
		require.Equal(t, want, fmt.Sprint(route.Table, " ", route.Shards))
		require.Empty(t, events, "nothing ran")

		_ = query(w.db)
		require.Len(t, events, 1)
		require.Equal(t, route.Shards, events[0].Shards)
	}
	_, err := w.cluster.Explain(t.Context(), func(db q) q { return db.Exec("DELETE FROM orders WHERE user_id IN (1, 2)") })
	requireRefused(t, err, shard.ErrCrossShardWrite, "orders")
	_, err = w.cluster.Explain(t.Context(), func(db q) q { return db })
	require.ErrorIs(t, err, shard.ErrUnsupported)

	events = nil
	err = w.db.Find(&[]Order{}, "status = ?", "secret").Error
	require.Equal(t, err, events[0].Err)
	require.Empty(t, events[0].Shards)
	require.NotContains(t, events[0].SQL+err.Error(), "secret")
}

func TestShardsOfOneDatabaseCommitTogether(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, e engine) {
		w := planWorld(t, e, true)
		w.homeDSN = w.dsns[1]
		w.start(t)
		checkout := []call{create(func() User { return User{ID: 1} }), create(newOrders(1, 3)), where("user_id IN (1, 3)")}
		_, err := inTransaction(append(slices.Clone(checkout), decline)...)(w.db)
		require.ErrorIs(t, err, errDeclined)
		require.Zero(t, w.requirePlaced(t)["orders"])
		_, err = inTransaction(checkout...)(w.db)
		require.NoError(t, err)

		// One database would undo just the failed statement; here the half that ran must not commit.
		_, err = inTransaction(ignoringError(exec("UPDATE orders SET amount = 2 - user_id WHERE user_id IN (1, 3)")))(w.db)
		requireNamesShard(t, err, "db3")
		require.ErrorIs(t, w.db.First(&Order{}, "user_id = 1 AND amount = 1").Error, gorm.ErrRecordNotFound)
	})
}

func TestOtherPlugins(t *testing.T) {
	t.Parallel()
	w := newWorld(t, onSQLite)
	resolver := func() gorm.Plugin {
		return dbresolver.Register(dbresolver.Config{Replicas: []gorm.Dialector{w.open(w.homeDSN)}})
	}
	require.ErrorIs(t, w.db.Use(resolver()), shard.ErrInvalidConfig)

	db := w.plain(t, w.homeDSN, gorm.Config{})
	require.NoError(t, db.Use(resolver()))
	cluster, err := shard.New(w.cfg)
	require.NoError(t, err)
	defer cluster.Close()
	require.ErrorContains(t, db.Use(cluster), "in dbresolver's place, list the replicas in Config.Replicas")
	require.ErrorIs(t, cluster.Ping(t.Context()), shard.ErrInvalidConfig)

	// A plugin that adds conditions, as multi-tenancy ones do, is routed by them.
	db = w.plain(t, w.homeDSN, gorm.Config{})
	early := db.WithContext(t.Context())
	require.NoError(t, db.Use(cluster))
	require.NoError(t, db.Create(&Order{UserID: 6}).Error)
	requireRefused(t, early.Create(&Order{UserID: 6}).Error, shard.ErrUnsupported, "orders")
	require.NoError(t, db.Callback().Query().Before("gorm:query").Register("tenant", func(db *gorm.DB) { db.Where("user_id = 6") }))
	require.NoError(t, db.First(&Order{}).Error)
}

func TestCloseLeavesNoGoroutine(t *testing.T) {
	w := newWorld(t, onSQLite)
	home := w.plain(t, w.homeDSN, gorm.Config{})
	before := goleak.IgnoreCurrent()
	cluster, err := shard.New(w.cfg)
	require.NoError(t, err)
	require.NoError(t, home.Use(cluster))
	require.NoError(t, scatter(home).Find(&[]Order{}).Error)
	require.ErrorIs(t, home.Table("orders").Row().Err(), shard.ErrNoShardKey)
	require.NoError(t, errors.Join(cluster.Close(), cluster.Close()))
	goleak.VerifyNone(t, before)
}
