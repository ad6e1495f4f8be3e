package sqlstore_test

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/glebarez/sqlite"
	driver "github.com/go-sql-driver/mysql"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/driver/mysql"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/shardgene/shardgene/internal/testserver"
	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/orderno/internal/storetest"
	"github.com/shardgene/shardgene/orderno/segment"
	"github.com/shardgene/shardgene/orderno/sqlstore"
)

var sharedMySQL testserver.SharedMySQL

func TestMain(m *testing.M) {
	_ = driver.SetLogger(&driver.NopLogger{})
	code := m.Run()
	sharedMySQL.Stop()
	os.Exit(code)
}

func open(t *testing.T, dialector gorm.Dialector) *gorm.DB {
	t.Helper()
	db, err := gorm.Open(dialector, &gorm.Config{Logger: logger.Discard})
	require.NoError(t, err)
	pool, err := db.DB()
	require.NoError(t, err)
	t.Cleanup(func() { _ = pool.Close() })
	return db
}

func eachDatabase(t *testing.T, test func(*testing.T, *gorm.DB)) {
	t.Run("sqlite", func(t *testing.T) {
		test(t, open(t, sqlite.Open(filepath.Join(t.TempDir(), "db")+"?_pragma=synchronous(off)&_pragma=busy_timeout(60000)")))
	})
	t.Run("mysql", func(t *testing.T) {
		// Under this flag an unchanged row counts as affected.
		test(t, open(t, mysql.Open(sharedMySQL.Get(t).NewDatabase(t)+"&clientFoundRows=true")))
	})
}

func migrated(t *testing.T, db *gorm.DB) *sqlstore.Store {
	t.Helper()
	store := sqlstore.New(db)
	require.NoError(t, store.Migrate(t.Context()))
	return store
}

func newCounters(t *testing.T, cfg segment.Config) *segment.Counters {
	t.Helper()
	cfg.Logger = storetest.Quiet()
	counters, err := segment.New(cfg)
	require.NoError(t, err)
	t.Cleanup(func() { _ = counters.Close() })
	return counters
}

func draw(t *testing.T, counters *segment.Counters, tag string, n int) []int64 {
	t.Helper()
	ids := make([]int64, n)
	for i := range ids {
		var err error
		if ids[i], err = counters.Next(t.Context(), tag); err != nil {
			t.Error(err)
			break
		}
	}
	return ids
}

func inParallel(n int, f func(i int) []int64) []int64 {
	results := make([][]int64, n)
	var wg sync.WaitGroup
	for i := range results {
		wg.Go(func() { results[i] = f(i) })
	}
	wg.Wait()
	return slices.Concat(results...)
}

func TestLeaseContract(t *testing.T) {
	t.Parallel()
	eachDatabase(t, func(t *testing.T, db *gorm.DB) { storetest.LeaseContract(t, migrated(t, db)) })
}

func TestProcessesShareACounterFromItsFirstUse(t *testing.T) {
	t.Parallel()
	eachDatabase(t, func(t *testing.T, db *gorm.DB) {
		const tag = "it's; DROP TABLE id_segment"
		ids := inParallel(16, func(int) []int64 {
			store := sqlstore.New(db)
			assert.NoError(t, store.Migrate(t.Context()))
			return draw(t, newCounters(t, segment.Config{Store: store, Step: 5, MaxStep: 5}), tag, 100)
		})
		require.Zero(t, storetest.Repeats(ids))
		require.EqualValues(t, 1, slices.Min(ids))

		var row struct{ MaxID, Step int64 }
		require.NoError(t, db.Table("id_segment").Where("biz_tag = ?", tag).Take(&row).Error)
		require.GreaterOrEqual(t, row.MaxID, slices.Max(ids))
		require.EqualValues(t, 5, row.Step)
		other := newCounters(t, segment.Config{Store: sqlstore.New(db)})
		require.Equal(t, []int64{1, 2}, draw(t, other, strings.ToUpper(tag), 2))
	})
}

func TestBesideLeaf(t *testing.T) {
	t.Parallel()
	eachDatabase(t, func(t *testing.T, db *gorm.DB) {
		require.NoError(t, db.Exec("CREATE TABLE leaf_alloc (biz_tag VARCHAR(128) NOT NULL PRIMARY KEY, max_id BIGINT NOT NULL DEFAULT 1, "+
			"step INT NOT NULL, description VARCHAR(256), update_time TIMESTAMP NOT NULL DEFAULT CURRENT_TIMESTAMP)").Error)
		require.NoError(t, db.Exec("INSERT INTO leaf_alloc (biz_tag, step) VALUES ('order', 7)").Error)
		store := sqlstore.NewLeaf(db)
		require.NoError(t, store.Migrate(t.Context()))

		// Leaf raises max_id by the step, and issues from the old value up to just below the new.
		leaf := func() (ids []int64) {
			for range 50 {
				var high int64
				assert.NoError(t, db.Transaction(func(tx *gorm.DB) error {
					return errors.Join(tx.Exec("UPDATE leaf_alloc SET max_id = max_id + step WHERE biz_tag = 'order'").Error,
						tx.Raw("SELECT max_id FROM leaf_alloc WHERE biz_tag = 'order'").Scan(&high).Error)
				}))
				for id := high - 7; id < high; id++ {
					ids = append(ids, id)
				}
			}
			return ids
		}
		ids := inParallel(6, func(i int) []int64 {
			if i%2 == 0 {
				return leaf()
			}
			return draw(t, newCounters(t, segment.Config{Store: store, Step: 1, MaxStep: 20}), "order", 500)
		})
		counters := newCounters(t, segment.Config{Store: store, Step: 1, MaxStep: 1, PrefetchAt: 1})
		ids = slices.Concat(ids, draw(t, counters, "order", 7), leaf(), draw(t, counters, "order", 14))
		require.Zero(t, storetest.Repeats(ids))
		var step int
		require.NoError(t, db.Raw("SELECT step FROM leaf_alloc WHERE biz_tag = 'order'").Scan(&step).Error)
		require.Equal(t, 7, step)
		require.Equal(t, []int64{1}, draw(t, counters, "new", 1))
	})
}

func TestLeafCannotBeAStripe(t *testing.T) {
	t.Parallel()
	var stripes []segment.Store
	for range 2 {
		db := open(t, sqlite.Open(filepath.Join(t.TempDir(), "db")))
		migrated(t, db)
		require.NoError(t, db.Exec("CREATE TABLE leaf_alloc (biz_tag TEXT PRIMARY KEY, max_id BIGINT, step INT)").Error)
		stripes = append(stripes, sqlstore.NewLeaf(db))
	}
	_, err := newCounters(t, segment.Config{Stripes: stripes}).Next(t.Context(), "order")
	require.ErrorIs(t, err, segment.ErrSetup)
}

func TestFallbackNumbersAreDatedByTheStore(t *testing.T) {
	t.Parallel()
	eachDatabase(t, func(t *testing.T, db *gorm.DB) {
		store := migrated(t, db)
		var ledger storetest.Ledger
		for _, offset := range []time.Duration{-8 * time.Hour, 365 * 24 * time.Hour} {
			gen, err := orderno.New(t.Context(), orderno.Config{
				Machine: store, Fallback: store, Logger: storetest.Quiet(), Now: func() time.Time { return time.Now().Add(offset) },
			})
			require.NoError(t, err)
			parts := ledger.Must(t, gen, 50_000)
			require.True(t, parts.Segment)
			require.WithinDuration(t, time.Now(), parts.Time, time.Minute)
			require.NoError(t, gen.Close())
		}
		ledger.Check(t)
	})
}

func TestUnusableStoresAreRefused(t *testing.T) {
	t.Parallel()
	refused := func(t *testing.T, store *sqlstore.Store, want string) {
		t.Helper()
		_, err := orderno.New(t.Context(), orderno.Config{Machine: store, Logger: storetest.Quiet()})
		require.ErrorIs(t, err, orderno.ErrSetup)
		require.ErrorContains(t, err, want)
		_, err = newCounters(t, segment.Config{Store: store}).Next(t.Context(), "a")
		require.ErrorIs(t, err, segment.ErrSetup)
	}
	refused(t, sqlstore.New(nil), "no open database")
	eachDatabase(t, func(t *testing.T, db *gorm.DB) {
		refused(t, sqlstore.New(db), "Migrate")
		migrated(t, db)
		require.NoError(t, db.Exec("UPDATE shardgene_store SET format = 2").Error)
		refused(t, sqlstore.New(db), "upgrade shardgene")
	})
	t.Run("autocommit", func(t *testing.T) {
		dsn := sharedMySQL.Get(t).NewDatabase(t)
		migrated(t, open(t, mysql.Open(dsn)))
		refused(t, sqlstore.New(open(t, mysql.Open(dsn+"&autocommit=0"))), "autocommit")
	})
}

func TestARollbackOfTheApplicationUndoesNoGrant(t *testing.T) {
	t.Parallel()
	db := open(t, mysql.Open(sharedMySQL.Get(t).NewDatabase(t)))
	migrated(t, db)
	var ids []int64
	for range 2 {
		tx := db.Begin()
		ids = append(ids, draw(t, newCounters(t, segment.Config{Store: sqlstore.New(tx)}), "a", 1)...)
		require.NoError(t, tx.Rollback().Error)
	}
	require.Equal(t, []int64{1, 100_001}, ids)
}

func TestAStoreOfFormat1IsRead(t *testing.T) {
	t.Parallel()
	db := open(t, sqlite.Open(filepath.Join(t.TempDir(), "db")))
	dump, err := os.ReadFile("testdata/format1.sql")
	require.NoError(t, err)
	require.NoError(t, db.Exec(string(dump)).Error)
	store := migrated(t, db)
	require.Equal(t, []int64{501}, draw(t, newCounters(t, segment.Config{Store: store}), "url", 1))

	gen, err := orderno.New(t.Context(),
		orderno.Config{Machine: store, Fallback: store, Lease: orderno.LeaseConfig{Machines: 1}, Logger: storetest.Quiet()})
	require.NoError(t, err)
	defer gen.Close()
	require.Equal(t, orderno.ReasonNoMachine, gen.Stats().Reason)
	var ledger storetest.Ledger
	require.Equal(t, 2074, ledger.Must(t, gen, 1).Time.Year())
}
