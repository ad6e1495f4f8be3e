package shard_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard"
	"github.com/shardgene/shardgene/shard/internal/catalog"
)

// again returns a copy of the world, to start another instance with another config.
func (w *world) again() *world {
	other := *w
	other.dsns, other.cfg.Shards, other.cfg.Tables = slices.Clone(w.dsns), slices.Clone(w.cfg.Shards), slices.Clone(w.cfg.Tables)
	return &other
}

func TestAConfigThatContradictsTheCatalogIsRefused(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, e engine) {
		for _, suffixes := range []bool{false, true} {
			w, stranger := planWorld(t, e, suffixes).start(t), planWorld(t, e, suffixes).start(t)
			for name, change := range map[string]func(*world){
				"swapped DSNs":      func(w *world) { w.dsns[0], w.dsns[1] = w.dsns[1], w.dsns[0] },
				"swapped names":     func(w *world) { w.cfg.Shards[0].Name, w.cfg.Shards[2].Name = "db2", "db0" },
				"a renamed shard":   func(w *world) { w.cfg.Shards[3].Name = "new" },
				"another suffix":    func(w *world) { w.cfg.Shards[3].Suffix = "_x" },
				"an empty database": func(w *world) { w.dsns[1] = e.newDSN(t) },
				"another cluster's": func(w *world) { w.dsns[1] = stranger.dsns[1] },
				"GeneLast":          func(w *world) { w.cfg.Layout = orderno.Layout{GeneLast: true} },
				"HashKeys":          func(w *world) { w.cfg.Layout = orderno.Layout{HashKeys: true} },
				"another key":       func(w *world) { w.cfg.Tables[2].Key = "cents" },
			} {
				other := w.again()
				change(other)
				require.ErrorIs(t, other.install(t), shard.ErrCatalog, name)
			}
			twice := w.again()
			twice.dsns[1], twice.cfg.Shards[1].Suffix = w.dsns[0], w.cfg.Shards[0].Suffix
			// It is found by the two pools' identity, or by the catalog if that is read first.
			err := twice.install(t)
			require.True(t, errors.Is(err, shard.ErrInvalidConfig) || errors.Is(err, shard.ErrCatalog), err)

			require.NoError(t, w.install(t), "the refusals changed nothing")
			require.NoError(t, w.direct(t, 0).Exec("UPDATE shardgene_shards SET format = ?", catalog.Format+1).Error)
			require.ErrorContains(t, w.install(t), "upgrade shardgene")
		}
	})
}

func TestOneDatabaseListedTwiceIsRefusedBeforeSeeding(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, e engine) {
		w := planWorld(t, e, false)
		w.dsns[1] = w.dsns[0]
		require.ErrorIs(t, w.install(t), shard.ErrInvalidConfig)
	})
}

func TestHomeAsAShardNeedsEveryTableListed(t *testing.T) {
	t.Parallel()
	w := newWorld(t, onSQLite)
	w.cfg.Tables = w.cfg.Tables[:1]
	require.NoError(t, w.install(t))
	require.ErrorContains(t, w.db.Find(&[]Item{}).Error, "no such table")
	w.homeDSN = w.dsns[0]
	require.ErrorIs(t, w.install(t), shard.ErrCatalog)
}

func TestTheCatalogOutranksALaterConfig(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, e engine) {
		w := newWorld(t, e)
		grown := w.again()
		grown.cfg.Shards, grown.dsns = append(grown.cfg.Shards, shard.Shard{Name: "db4"}), append(grown.dsns, e.newDSN(t))
		slices.Reverse(grown.cfg.Shards)
		slices.Reverse(grown.dsns)
		require.NoError(t, grown.install(t))
		for round := range 2 {
			for user := range int64(16) {
				grown.order(t, user+1)
			}
			var count int64
			require.NoError(t, scatter(grown.db).Model(&Order{}).Count(&count).Error)
			require.EqualValues(t, 16*(round+1), count)
			require.NoError(t, grown.cluster.AutoMigrate(t.Context()))
		}
		require.NoError(t, grown.cluster.Ping(t.Context()))
		require.Empty(t, grown.cluster.Stats().Shards[0].Genes)
		require.Equal(t, 32, w.requirePlaced(t)["orders"])

		w.cfg.Shards, w.dsns = w.cfg.Shards[:3], w.dsns[:3]
		require.NoError(t, w.install(t))
		require.NoError(t, w.db.First(&Order{}, "user_id = 4").Error)
		require.ErrorIs(t, w.db.First(&Order{}, "user_id = 3").Error, shard.ErrUnknownShard)
		require.ErrorIs(t, scatter(w.db).Find(&[]Order{}).Error, shard.ErrUnknownShard)
		require.ErrorIs(t, w.cluster.Each(t.Context(), func(context.Context, shard.Place) error { return nil }), shard.ErrUnknownShard)
	})
}

func TestAnExplicitMapSeedsTheCatalog(t *testing.T) {
	t.Parallel()
	w := planWorld(t, onSQLite, false)
	w.cfg.Genes = map[string][]int{"db3": {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14}, "db1": {15}}
	w.start(t)
	require.Equal(t, []int64{0, 2, 0, 4}, w.asked(func() { w.order(t, 15); w.order(t, 16); w.order(t, 17) }))
}

func TestSeedingNeedsEveryShardAndSurvivesAnInterruption(t *testing.T) {
	t.Parallel()
	w := planWorld(t, onSQLite, false)
	broken := w.again()
	broken.dsns[2] = t.TempDir() + "/missing/db"
	require.NoError(t, broken.install(t))
	requireNamesShard(t, broken.cluster.AutoMigrate(t.Context()), "db2")
	require.ErrorIs(t, broken.db.Create(&Order{UserID: 1}).Error, shard.ErrCatalog)

	w.start(t)
	require.NoError(t, broken.db.Create(&Order{UserID: 1}).Error, "a running instance finds the new catalog")
	require.NoError(t, w.direct(t, 3).Exec("UPDATE shardgene_shards SET ready = 0").Error)
	require.NoError(t, w.install(t))
	w.order(t, 3)

	for i := range w.dsns {
		require.NoError(t, w.direct(t, i).Exec("UPDATE shardgene_shards SET ready = 0").Error)
	}
	require.NoError(t, w.direct(t, 3).Exec("DELETE FROM shardgene_shards; DELETE FROM shardgene_genes").Error)
	other := w.again()
	slices.Reverse(other.cfg.Shards)
	slices.Reverse(other.dsns)
	require.ErrorIs(t, other.install(t), shard.ErrCatalog, "another map cannot finish it")
	require.NoError(t, w.install(t))
	w.order(t, 7)
}

func TestADBAsDDLAndAnApplicationWithoutDDLRights(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, e engine) {
		w := planWorld(t, e, true)
		require.NoError(t, w.install(t))
		for i, s := range w.cfg.Shards {
			statements, err := w.cluster.DDL(s.Name)
			require.NoError(t, err)
			require.NotContains(t, strings.ToUpper(strings.Join(statements, "")), "INCREMENT")
			for _, statement := range statements {
				require.NoError(t, w.direct(t, i).Exec(statement).Error)
			}
		}
		require.NoError(t, w.cluster.Close())
		app := w.again()
		if e.name == "mysql" {
			sharedMySQL.Get(t).Exec(t, "CREATE USER IF NOT EXISTS app", "GRANT SELECT, INSERT, UPDATE, DELETE ON *.* TO app")
			for i, dsn := range app.dsns {
				app.dsns[i] = strings.Replace(dsn, "root@", "app@", 1)
			}
		}
		var wg sync.WaitGroup
		for user := range int64(8) {
			instance := app.again()
			wg.Go(func() {
				if assert.NoError(t, instance.install(t)) {
					assert.NoError(t, instance.db.Create(&Order{UserID: user + 1}).Error)
				}
			})
		}
		wg.Wait()
		require.Equal(t, 8, w.requirePlaced(t)["orders"])
	})
}

func TestAReadingOfTheCatalogExpires(t *testing.T) {
	t.Parallel()
	w := newWorld(t, onSQLite)
	start := func(trust time.Duration) (*shard.Cluster, *gorm.DB) {
		w.cfg.Shards[1].Pool.MaxOpen = 1
		cluster, err := shard.New(w.cfg)
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, cluster.Close()) })
		for i := range w.dsns {
			require.NoError(t, w.direct(t, i).Exec("UPDATE shardgene_shards SET trust_ms = ?", trust.Milliseconds()).Error)
		}
		db := w.plain(t, w.homeDSN, gorm.Config{})
		require.NoError(t, db.Use(cluster))
		return cluster, db
	}
	cluster, db := start(3 * time.Millisecond)
	require.NoError(t, db.Transaction(func(tx *gorm.DB) error {
		for range 200 { // holds the pool's one connection for many trusts
			require.NoError(t, tx.Create(&Order{UserID: 1}).Error)
		}
		return nil
	}))

	for _, i := range []int{2, 1} {
		require.NoError(t, w.direct(t, i).Exec("UPDATE shardgene_genes SET owner = 'db2' WHERE gene = 1").Error)
	}
	require.Eventually(t, func() bool { return slices.Contains(cluster.Stats().Shards[2].Genes, 1) }, time.Minute, time.Millisecond,
		"the background refresh")
	require.Eventually(t, func() bool {
		place, err := cluster.ByKey(t.Context(), 1)
		return err == nil && place.Shard == "db2"
	}, time.Minute, time.Millisecond)

	require.NoError(t, w.direct(t, 3).Exec("UPDATE shardgene_shards SET name = 'other'").Error)
	require.Eventually(t, func() bool {
		return strings.Contains(fmt.Sprint(db.Find(&[]Order{}, "user_id = 3").Error), "swapped DSNs")
	}, time.Minute, time.Millisecond)
}

func TestFormat1IsRead(t *testing.T) {
	t.Parallel()
	w := planWorld(t, onSQLite, false)
	dump, err := os.ReadFile("testdata/catalog1.sql")
	require.NoError(t, err)
	require.NoError(t, w.direct(t, 0).Exec(string(dump)).Error)
	w.cfg.Layout = orderno.Layout{TimeBits: 41, MachineBits: 9, GeneBits: 1, SequenceBits: 12}
	w.cfg.Shards, w.dsns = []shard.Shard{{Name: "a", Suffix: "_a"}, {Name: "b", Suffix: "_b"}}, []string{w.dsns[0], w.dsns[0]}
	require.NoError(t, w.install(t))
	place, err := w.cluster.ByKey(t.Context(), 2)
	require.NoError(t, err)
	require.Equal(t, "b", place.Shard)
}
