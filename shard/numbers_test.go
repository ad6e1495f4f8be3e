package shard_test

import (
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/orderno/sqlstore"
	"github.com/shardgene/shardgene/shard"
)

// withGenerator plans a further instance whose generator has that config.
// By default its clock moves in steps of 80 ms, so that generators that could meet do.
func (w *world) withGenerator(t *testing.T, cfg orderno.Config) *world {
	t.Helper()
	if cfg.Now == nil {
		cfg.Now = func() time.Time { return time.Now().Truncate(80 * time.Millisecond) }
	}
	cfg.Logger = slog.New(slog.DiscardHandler)
	gen, err := orderno.New(t.Context(), cfg)
	require.NoError(t, err)
	t.Cleanup(func() { _ = gen.Close() })
	other := w.again()
	other.cfg.Generator = gen
	return other
}

func (w *world) newStore(t *testing.T) *sqlstore.Store {
	store := sqlstore.New(w.plain(t, w.newDSN(t), gorm.Config{}))
	require.NoError(t, store.Migrate(t.Context()))
	return store
}

// requireNoRepeat has all instances create orders at once, for users of one gene.
func requireNoRepeat(t *testing.T, instances ...*world) (numbers []orderno.ID) {
	t.Helper()
	batches := make([][]Order, len(instances))
	var all sync.WaitGroup
	for i, w := range instances {
		all.Go(func() {
			for range 5 {
				orders := make([]Order, 20)
				for n := range orders {
					orders[n].UserID = int64(37 + 16*i)
				}
				assert.NoError(t, w.db.Create(&orders).Error)
				batches[i] = append(batches[i], orders...)
			}
		})
	}
	all.Wait()
	for _, orders := range batches {
		for _, order := range orders {
			require.NotContains(t, numbers, order.OrderNo)
			numbers = append(numbers, order.OrderNo)
		}
	}
	return numbers
}

func machinesOf(t *testing.T, numbers []orderno.ID) map[int]bool {
	found := map[int]bool{}
	for _, number := range numbers {
		parts, err := orderno.Layout{}.Decode(number)
		require.NoError(t, err)
		found[parts.Machine] = true
	}
	return found
}

const fallbackMachine = 63

func TestAClusterWithoutAGeneratorLeasesFromHome(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, e engine) {
		a := planWorld(t, e, false)
		a.cfg.Generator = nil
		b := a.start(t).again().start(t)
		machines := machinesOf(t, requireNoRepeat(t, a, b))
		require.Len(t, machines, 2)
		require.NotContains(t, machines, fallbackMachine)
		require.Equal(t, 2, value[int](t, a.db, "SELECT COUNT(*) FROM shardgene_leases WHERE owner <> ''"))
		require.Positive(t, value[int64](t, a.db, "SELECT max_id FROM id_segment"), "it has a fallback")
		require.NoError(t, b.cluster.Close())
		require.Equal(t, 1, value[int](t, a.db, "SELECT COUNT(*) FROM shardgene_leases WHERE owner <> ''"))
	})
}

func TestTwoHoldersOfAFixedIDAreBothServed(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, e engine) {
		w := planWorld(t, e, false)
		a := w.withGenerator(t, orderno.Config{Machine: orderno.Fixed(0)}).start(t)
		// To the second, the first looks like a holder that was killed.
		b := w.withGenerator(t, orderno.Config{Machine: orderno.Fixed(0)}).start(t)
		require.Equal(t, map[int]bool{0: true, fallbackMachine: true}, machinesOf(t, requireNoRepeat(t, a, b)))
		require.ErrorContains(t, b.cfg.Generator.Stats().Err, "another generator holds machine id 0")
	})
}

func TestAFixedIDRepeatsNothingAfterTheClockWasSetBack(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, e engine) {
		for _, back := range []time.Duration{0, time.Hour} {
			w, began := planWorld(t, e, false), time.Now().Add(-back)
			// Both runs begin at the same time on their clocks. A repeat would be a duplicate key.
			for range 2 {
				var readings atomic.Int64
				now := func() time.Time { return began.Add(time.Duration(readings.Add(1)/50) * time.Millisecond) }
				instance := w.withGenerator(t, orderno.Config{Machine: orderno.Fixed(0), Now: now}).start(t)
				requireNoRepeat(t, instance)
				require.NoError(t, instance.cluster.Close())
			}
		}
	})
}

func TestNumbersFromBeforeTheClusterAreNotIssuedAgain(t *testing.T) {
	t.Parallel()
	w := newWorld(t, onSQLite).withGenerator(t, orderno.Config{Machine: orderno.Fixed(0)})
	early := make([]orderno.ID, 5000)
	require.NoError(t, w.cfg.Generator.NextBatch(t.Context(), 37, early))
	require.NotSubset(t, early, requireNoRepeat(t, w.start(t))[:1])

	require.NoError(t, w.cluster.Close())
	_, err := w.cfg.Generator.Next(t.Context(), 37)
	require.ErrorIs(t, err, orderno.ErrClosed, "nothing guards its id any more")
}

func TestTwoStoresNeverShareAMachineID(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, e engine) {
		w := planWorld(t, e, false)
		leasing := func(first, count int) *world {
			store := w.newStore(t)
			return w.withGenerator(t,
				orderno.Config{Machine: store, Fallback: store, Lease: orderno.LeaseConfig{FirstMachine: first, Machines: count}})
		}
		first := leasing(0, 1).start(t)
		for name, second := range map[string]*world{
			"a fixed id":        w.withGenerator(t, orderno.Config{Machine: orderno.Fixed(0)}),
			"another store":     leasing(0, 1),
			"another fallback":  w.withGenerator(t, orderno.Config{Fallback: w.newStore(t)}),
			"another space too": w.withGenerator(t, orderno.Config{Machine: orderno.Fixed(0), Space: "other"}),
		} {
			err := second.install(t)
			require.ErrorIs(t, err, orderno.ErrSetup, name)
			require.Regexp(t, `the cluster has given machine id (0|63) to .* shardgene machines release`, err.Error())
			_, err = second.cfg.Generator.Next(t.Context(), 37)
			require.ErrorIs(t, err, orderno.ErrSetup, name)
		}

		// These have ids of their own, and do without the first one's fallback.
		overlapping, fixed := leasing(0, 2).start(t), w.withGenerator(t, orderno.Config{Machine: orderno.Fixed(5)}).start(t)
		require.Equal(t, map[int]bool{0: true, 1: true, 5: true}, machinesOf(t, requireNoRepeat(t, first, overlapping, fixed)))
		require.Equal(t, []bool{true, false}, []bool{overlapping.cfg.Generator.Stats().Degraded, fixed.cfg.Generator.Stats().Degraded})

		twin := w.withGenerator(t, orderno.Config{Machine: orderno.Fixed(5)}).start(t)
		err := twin.db.Create(&Order{UserID: 37}).Error
		require.ErrorIs(t, err, orderno.ErrNoMachine)
		require.ErrorContains(t, err, "machine id 5, which is free 12s after a crash")
		require.NoError(t, fixed.cluster.Close())
		requireNoRepeat(t, twin)
	})
}

func TestServicesWithDifferentHomesNeverShareAMachineID(t *testing.T) {
	t.Parallel()
	w := planWorld(t, onSQLite, false)
	a := w.withGenerator(t, orderno.Config{Machine: orderno.Fixed(0)}).start(t)
	w.homeDSN = w.newDSN(t)
	require.ErrorIs(t, w.withGenerator(t, orderno.Config{Machine: orderno.Fixed(0)}).install(t), orderno.ErrSetup)
	requireNoRepeat(t, a, w.withGenerator(t, orderno.Config{Machine: orderno.Fixed(1)}).start(t))
}

func TestAStoreTakesOverFromHomeInARollingDeploy(t *testing.T) {
	t.Parallel()
	w := newWorld(t, onSQLite)
	store := w.newStore(t)
	next := w.withGenerator(t, orderno.Config{Machine: store, Fallback: store}).start(t)
	requireNoRepeat(t, w, next)
	require.Less(t, next.cfg.Generator.Stats().Machine, 32)

	require.NoError(t, next.cluster.Close())
	_, err := next.cfg.Generator.Next(t.Context(), 1)
	require.NoError(t, err, "one with a store of its own outlives its cluster")
}

func TestAServiceThatOnlyReadsStartsBesideAStoreThatHasAllIDs(t *testing.T) {
	t.Parallel()
	w := planWorld(t, onSQLite, false)
	order := w.withGenerator(t, orderno.Config{Machine: w.newStore(t)}).start(t).order(t, 1)
	require.NoError(t, w.install(t))
	require.NoError(t, w.db.First(&Order{}, order.OrderNo).Error)
	require.ErrorIs(t, w.db.Create(&Order{UserID: 1}).Error, orderno.ErrSetup)
}

func TestAGeneratorWithAStoreNeedsNeitherHomeNorEveryShard(t *testing.T) {
	t.Parallel()
	w := planWorld(t, onMySQL, false)
	store := w.newStore(t)
	w.withGenerator(t, orderno.Config{Machine: store}).start(t)
	home, first := sharedMySQL.Get(t).Proxy(t, w.homeDSN), sharedMySQL.Get(t).Proxy(t, w.dsns[0])
	w.dsns[0] = first.DSN
	later := w.withGenerator(t, orderno.Config{Machine: store})
	for i := range later.cfg.Shards {
		later.cfg.Shards[i].Dialector = w.open(w.dsns[i])
	}
	later.db = w.plain(t, home.DSN, w.gormCfg)
	home.Kill()
	first.Kill()
	cluster, err := shard.New(later.cfg)
	require.NoError(t, err)
	defer cluster.Close()
	require.NoError(t, later.db.Use(cluster))
	requireNoRepeat(t, later)
}

func TestOnlyTheShardOfGeneZeroGrantsMachineIDs(t *testing.T) {
	t.Parallel()
	w := planWorld(t, onMySQL, false)
	w.cfg.Shards, w.cfg.Layout = w.cfg.Shards[:2], orderno.DefaultLayout()
	w.start(t).cfg.Layout = orderno.Layout{}
	// Two stores want id 0, and each instance is cut off from one shard.
	for down, want := range []error{shard.ErrUnavailable, nil} {
		instance := w.withGenerator(t, orderno.Config{Machine: w.newStore(t), Lease: orderno.LeaseConfig{Machines: 1}})
		proxy := sharedMySQL.Get(t).Proxy(t, w.dsns[down])
		instance.dsns[down] = proxy.DSN
		proxy.Kill()
		require.NoError(t, instance.install(t))
		_, err := instance.cfg.Generator.Next(t.Context(), 37)
		require.ErrorIs(t, err, want)
	}
}

func TestAShardThatTakesNoWritesStopsNoNumbers(t *testing.T) {
	t.Parallel()
	for readOnly, machine := range map[int]int{3: 1, 0: fallbackMachine} {
		w := planWorld(t, onSQLite, false)
		w.withGenerator(t, orderno.Config{Machine: orderno.Fixed(0)}).start(t)
		run(t, w.direct(t, readOnly), "CREATE TRIGGER read_only BEFORE UPDATE ON shardgene_tables BEGIN SELECT RAISE(FAIL, 'read-only'); END")
		next := w.withGenerator(t, orderno.Config{Machine: orderno.Fixed(1)})
		require.NoError(t, next.install(t))
		require.Equal(t, map[int]bool{machine: true}, machinesOf(t, requireNoRepeat(t, next)))
	}
}

func TestOnSQLiteALeaseIsNoSecondWriterBesideAPoolOfOne(t *testing.T) {
	t.Parallel()
	w := planWorld(t, onSQLite, false).withGenerator(t, orderno.Config{Machine: orderno.Fixed(0)}).start(t)
	pool, err := w.db.DB()
	require.NoError(t, err)
	pool.SetMaxOpenConns(1)
	var closing sync.WaitGroup
	defer closing.Wait()
	require.NoError(t, w.db.Transaction(func(tx *gorm.DB) error {
		require.Zero(t, value[int](t, tx, "SELECT COUNT(*) FROM users"))
		waits := pool.Stats().WaitCount
		closing.Go(func() { _ = w.cfg.Generator.Close() }) // it writes the lease, as a renewal does
		require.Eventually(t, func() bool { return pool.Stats().WaitCount > waits }, time.Minute, time.Millisecond)
		return tx.Create(&User{}).Error
	}))
}

func TestAnAccountThatCannotCreateHomesTablesIsToldWhoCan(t *testing.T) {
	t.Parallel()
	w := planWorld(t, onMySQL, false)
	w.cfg.Layout = orderno.DefaultLayout()
	statements, err := w.start(t).cluster.DDL(shard.Home)
	require.NoError(t, err)
	app := w.withGenerator(t, orderno.Config{Machine: orderno.Fixed(0)})
	app.homeDSN = asApplication(t, w.homeDSN)
	err = app.install(t)
	require.ErrorIs(t, err, orderno.ErrSetup)
	require.ErrorContains(t, err, "run shardgene migrate")
	require.NoError(t, app.cluster.Close())

	run(t, w.db, statements...)
	require.NoError(t, app.install(t))
	requireNoRepeat(t, app)
}

// asApplication returns the DSN for an account that may only read and write rows, and call routines.
func asApplication(t *testing.T, dsn string) string {
	_, name, _ := strings.Cut(dsn, ")/")
	name, _, _ = strings.Cut(name, "?")
	sharedMySQL.Get(t).Exec(t, "CREATE USER IF NOT EXISTS "+name, "GRANT SELECT, INSERT, UPDATE, DELETE, EXECUTE ON "+name+".* TO "+name)
	return strings.Replace(dsn, "root@", name+"@", 1)
}
