package shard_test

import (
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/glebarez/sqlite"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard"
	"github.com/shardgene/shardgene/shard/doctor"
	"github.com/shardgene/shardgene/shard/migration"
	"github.com/shardgene/shardgene/shard/move"
	"github.com/shardgene/shardgene/shard/recovery"
)

// The tools have their own tests, on config files. These run them on a cluster that was configured in Go.

func findings(t *testing.T, cluster *shard.Cluster, level doctor.Level) (all []string) {
	for _, f := range doctor.Examine(t.Context(), cluster, doctor.Options{}) {
		if f.Level == level {
			all = append(all, f.Check+" "+f.Subject+": "+f.Message)
		}
	}
	return all
}

func TestAClusterThatCouldNotStartIsExaminedAndRepaired(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, e engine) {
		w := planWorld(t, e, true).start(t)
		w.order(t, 1)
		require.Empty(t, findings(t, w.cluster, doctor.LevelFailure))
		healthy := strings.Join(findings(t, w.cluster, doctor.LevelOK), "\n")
		require.Contains(t, healthy, "placement cluster: all 2 rows of items on 4 shards")
		require.Regexp(t, `leases home: 1 of \d+ machine ids are leased`, healthy)

		w.onEachShard(t, "CREATE UNIQUE INDEX by_sku%[1]s ON items%[1]s (sku)")
		require.ErrorIs(t, w.install(t), shard.ErrInvalidTable)
		require.Contains(t, fmt.Sprint(findings(t, w.cluster, doctor.LevelFailure)),
			`schema db2: items: on shard "db2" its unique index "by_sku"`)
		repair := migration.Script{Name: "1_repair.sql", SQL: "DROP INDEX by_sku ON items"}
		if e.name == "mysql" { // there the index has no suffix of the plugin's
			w.onEachShard(t, "ALTER TABLE items%[1]s RENAME INDEX by_sku%[1]s TO by_sku")
		}
		require.NoError(t, migration.Of(w.cluster).Apply(t.Context(), migration.Options{}, repair))
		require.Empty(t, findings(t, w.cluster, doctor.LevelFailure))
		require.NoError(t, w.db.Use(w.cluster), "the tools have left it open")
		w.order(t, 2)
	})
}

func TestARunningClusterMovesGenesWhileItsPoolsAreFull(t *testing.T) {
	t.Parallel()
	w := planWorld(t, onMySQL, true)
	w.cfg.AtomicCommit = true
	for i := range w.cfg.Shards {
		w.cfg.Shards[i].Pool.MaxOpen = 1
	}
	order := w.start(t).order(t, 1)
	for i := range 2 {
		run(t, w.direct(t, i), "UPDATE shardgene_shards SET trust_ms = 300")
	}
	require.NoError(t, w.cluster.Ping(t.Context()))
	var written sync.WaitGroup
	mover, err := move.New(move.Config{Cluster: w.cluster, Progress: func(p move.Progress) {
		if p.Stage == move.StageFenced { // this writer waits at the fence, with the source's only connection
			written.Go(func() { assert.NoError(t, w.db.Exec("UPDATE orders SET amount = amount + 1 WHERE user_id = 1").Error) })
		}
	}})
	require.NoError(t, err)
	require.NoError(t, mover.Run(t.Context(), move.Move{Genes: []int{1}, From: "db1", To: "db2"}))
	require.NoError(t, mover.Close())
	written.Wait()
	require.Greater(t, value[int64](t, w.direct(t, 2), "SELECT amount FROM orders_02 WHERE order_no = ?", order.OrderNo), order.Amount)

	databases, err := recovery.Of(w.cluster)
	require.NoError(t, err)
	inDoubt, err := databases.InDoubt(t.Context())
	require.NoError(t, errors.Join(err, databases.Close()))
	require.Empty(t, inDoubt)
	w.order(t, 1) // closing the tools has closed none of its pools
}

func TestAToolSaysWhyItCannotUseACluster(t *testing.T) {
	t.Parallel()
	only, err := onSQLite.plain(t, onSQLite.newDSN(t), gorm.Config{}).DB()
	require.NoError(t, err)
	only.SetMaxOpenConns(1)
	cluster, err := shard.New(shard.Config{Layout: orderno.DefaultLayout(),
		Shards: []shard.Shard{{Name: "db0", Dialector: &sqlite.Dialector{Conn: only}}}})
	require.NoError(t, err)
	requireAllFail := func(cluster *shard.Cluster, want string) {
		t.Helper()
		_, err := recovery.Of(cluster)
		require.ErrorContains(t, err, want)
		require.ErrorContains(t, migration.Of(cluster).Apply(t.Context(), migration.Options{}), want)
		require.Contains(t, fmt.Sprint(findings(t, cluster, doctor.LevelFailure)), want)
		_, err = move.New(move.Config{Cluster: cluster})
		require.ErrorIs(t, err, move.ErrInvalidConfig)
	}
	requireAllFail(nil, "call db.Use(cluster) first")
	requireAllFail(cluster, "call db.Use(cluster) first")
	require.NoError(t, onSQLite.plain(t, onSQLite.newDSN(t), gorm.Config{}).Use(cluster))
	requireAllFail(cluster, `needs 4 connections of a *sql.DB to "db0"`)
	require.NoError(t, cluster.Close())
	requireAllFail(cluster, "closed")
}

func TestAStartThatIsTriedAgainInspectsTheShardsAgain(t *testing.T) {
	t.Parallel()
	w := namedWorld(t, onMySQL, tickets)
	w.onEachShard(t, "CREATE TABLE tickets%s (no BIGINT PRIMARY KEY, user_id INT NOT NULL)")
	require.NoError(t, w.db.Table("tickets").Create(map[string]any{"user_id": 1}).Error)
	home := w.plain(t, w.homeDSN, gorm.Config{})
	run(t, home, "CREATE TABLE tickets (no BIGINT PRIMARY KEY)", "INSERT INTO tickets VALUES (1)")
	require.Error(t, w.install(t))
	run(t, home, "DROP TABLE tickets")
	require.NoError(t, w.db.Use(w.cluster))
	require.NoError(t, w.db.Table("tickets").Create(map[string]any{"user_id": 1}).Error)
	lax := w.db.Exec("INSERT IGNORE INTO tickets (no, user_id) VALUES (1048576, ?)", 1<<32).Error
	requireRefused(t, lax, shard.ErrNoShardKey, "tickets")
	require.ErrorContains(t, lax, "changes its gene")
}

func TestAMigrationSparesADatabaseInMemory(t *testing.T) {
	t.Parallel()
	e := onSQLite
	e.newDSN = func(*testing.T) string { return "file:" + rand.Text() + "?mode=memory&cache=shared" }
	w := newWorld(t, e)
	w.order(t, 1)
	script := migration.Script{Name: "1.sql", SQL: "ALTER TABLE orders ADD COLUMN note TEXT"}
	require.ErrorIs(t, migration.Of(w.cluster).Apply(t.Context(), migration.Options{}, script), migration.ErrRefused)
	require.Equal(t, 1, value[int](t, w.db, "SELECT COUNT(*) FROM orders WHERE user_id = 1"))
}

func TestTheDoctorAdvisesInterpolationWhereItIsSafe(t *testing.T) {
	t.Parallel()
	for options, advises := range map[string]bool{"interpolateParams=false": true, "interpolateParams=true": false, "charset=gbk": false} {
		warnings := fmt.Sprint(findings(t, newWorld(t, onMySQL.withDSN(options)).cluster, doctor.LevelWarning))
		require.Equal(t, advises, strings.Contains(warnings, "round trips db3"), "%s: %s", options, warnings)
	}
}
