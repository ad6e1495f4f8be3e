package lookup_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/shardgene/shardgene/shard"
	"github.com/shardgene/shardgene/shard/lookup"
)

// fill gives users 1 to 8 that many payments. Half of them share the phone 0.
func (a *app) fill(rows int) {
	var all []Payment
	for n := range int64(rows) {
		all = append(all, Payment{UserID: 1 + n%8, Ref: new(fmt.Sprint("old", n)), Phone: new(n / 8 % 2 * n)})
	}
	require.NoError(a.t, a.WithContext(shard.NonAtomicWrites(a.t.Context())).CreateInBatches(all, 100).Error)
}

func (a *app) requireState(column string, want lookup.State) {
	a.t.Helper()
	status, err := a.index(column).Status(a.t.Context())
	require.NoError(a.t, err)
	require.Equal(a.t, want, status.State)
}

func TestABuildUnderTrafficMissesNoRow(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, driver string) {
		s := planShop(t, driver)
		old := s.start("")
		old.fill(4200) // over a page on each shard
		a, writer := s.instance(bothLookups), s.instance(bothLookups, quickDeadlocks)
		require.NoError(t, a.cluster.AutoMigrate(t.Context()))
		a.requireState("ref", lookup.StateAbsent)
		require.Equal(t, "db0+db1+db2+db3", a.sent(func() { require.Equal(t, []int64{2}, a.users("ref = 'old1'")) }))
		require.EqualValues(t, 1, a.Model(&Payment{}).Where("ref = 'old1'").Update("cents", 1).RowsAffected)

		building, stop := context.WithCancel(t.Context())
		var traffic sync.WaitGroup
		defer traffic.Wait()
		defer stop()
		for w := range 2 {
			traffic.Go(func() {
				r := rand.New(rand.NewPCG(uint64(w), 0))
				for n := 0; building.Err() == nil; n++ {
					ref, user := fmt.Sprint("abz"[n%3:][:1], w, "-", n), []int64{1, 2, 4}[r.IntN(3)]
					assert.NoError(t, writer.Create(&Payment{UserID: user, Ref: &ref, Phone: new(r.Int64N(9000))}).Error)
					err := writer.Model(&Payment{}).Where("user_id = ? AND ref = ?", user,
						fmt.Sprint("old", r.Int64N(525)*8+user-1)).Update("ref", ref+"u").Error
					assert.True(t, expected(err), err)
				}
			})
		}
		scanned := 0
		report, err := a.index("ref").Build(t.Context(), lookup.Options{Progress: func(rows int) { scanned += rows }})
		require.NoError(t, err)
		require.Equal(t, scanned, report.Rows)
		require.Greater(t, report.Rows, 4200)
		_, err = a.index("phone").Build(t.Context(), lookup.Options{})
		stop()
		traffic.Wait()
		require.NoError(t, err)

		require.Equal(t, "home db3", a.sent(func() { require.Equal(t, []int64{3}, a.users("ref = 'old2'")) }))
		t.Log(a.requireIndexed(), "rows")
	})
}

func TestABuildWaitsForATransactionThatIsOlder(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, driver string) {
		s := planShop(t, driver)
		early := s.start("").Begin()
		require.NoError(t, early.Create(&Payment{UserID: 3, Ref: new("early")}).Error)
		a := s.instance("ref")
		if driver == "sqlite" {
			// Its file is locked, so the index must be recorded before the row is written.
			require.NoError(t, early.Rollback().Error)
			ctx, cancel := context.WithCancel(t.Context())
			_, err := a.index("ref").Build(ctx, lookup.Options{Progress: func(int) { cancel() }})
			require.ErrorIs(t, err, context.Canceled)
			early = s.open(s.dsns[3]).Begin()
			require.NoError(t, early.Exec("INSERT INTO payments (id, user_id, ref) VALUES (?, 3, 'early')", 1<<30|3<<12).Error)
		}
		ctx, cancel := context.WithTimeout(t.Context(), 1500*time.Millisecond)
		defer cancel()
		_, err := a.index("ref").Build(ctx, lookup.Options{})
		require.Error(t, err, "it cannot end while the transaction is open")
		require.NoError(t, early.Commit().Error)
		_, err = a.index("ref").Build(t.Context(), lookup.Options{})
		require.NoError(t, err)
		require.Equal(t, []int64{3}, a.users("ref = 'early'"))
	})
}

func TestABuildGoesOnWhereItStoppedAndReportsDuplicates(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, driver string) {
		s := planShop(t, driver)
		old := s.start("")
		old.fill(4800)
		twin := old.pay(3, "old1")
		a := s.instance("ref")
		ctx, cancel := context.WithCancel(t.Context())
		first, err := a.index("ref").Build(ctx, lookup.Options{Progress: func(int) { cancel() }})
		require.ErrorIs(t, err, context.Canceled)
		require.Equal(t, 1000, first.Rows)
		a.requireState("ref", lookup.StateBuilding)

		second, err := a.index("ref").Build(t.Context(), lookup.Options{})
		require.ErrorIs(t, err, lookup.ErrDuplicates)
		require.Equal(t, lookup.Report{Rows: 3801, Missing: 3800, Duplicated: 1,
			Duplicates: []lookup.Duplicate{{Value: "old1", Shards: [2]string{"db2", "db3"}}}}, second)
		require.Equal(t, []int64{2, 3}, a.users("ref = 'old1'"), "reads still ask all shards")

		// The row that keeps the value is the one that had no entry.
		require.NoError(t, a.Unscoped().Delete(&Payment{}, "user_id = 2 AND ref = 'old1'").Error)
		third, err := a.index("ref").Build(t.Context(), lookup.Options{})
		require.NoError(t, err)
		require.Equal(t, lookup.Report{Rows: 1201, Missing: 1}, third)
		require.Equal(t, []int64{twin.UserID}, a.users("ref = 'old1'"))
		a.requireState("ref", lookup.StateReady)
	})
}

func (s *shop) format() (format int) {
	require.NoError(s.t, s.open(s.dsns[1]).Raw("SELECT format FROM shardgene_shards").Scan(&format).Error)
	return format
}

func TestAnInstanceThatWouldNotKeepAnIndexIsShutOutUntilItIsDropped(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, driver string) {
		s := planShop(t, driver)
		a, unaware := s.start("ref"), s.instance("")
		require.Equal(t, 3, s.format(), "a release that reads only format 1 does not start")
		p := a.pay(1, "a")
		requireRefused(t, unaware.Create(&Payment{UserID: 2}).Error, shard.ErrCatalog, "look-up index")
		requireRefused(t, unaware.Model(p).Update("ref", "b").Error, shard.ErrCatalog, "look-up index")
		require.NoError(t, unaware.Model(&Payment{ID: p.ID}).Update("cents", 1).Error)
		require.NoError(t, unaware.Create(&Refund{UserID: 1, PaymentID: p.ID}).Error)
		_, err := unaware.index("ref").Build(t.Context(), lookup.Options{})
		require.ErrorIs(t, err, shard.ErrInvalidTable)

		dropped := make(chan error, 1)
		go func() { dropped <- unaware.index("ref").Drop(t.Context()) }()
		for n := 0; len(dropped) == 0; n++ {
			a.pay(2, fmt.Sprint("new", n))
			require.Equal(t, []int64{2}, a.users("ref = ?", fmt.Sprint("new", n)))
		}
		require.NoError(t, <-dropped)
		a.requireState("ref", lookup.StateAbsent)
		require.Equal(t, 3, s.format(), "the format is never lowered")
		unaware.pay(3, "c")
		require.Equal(t, []int64{3}, a.users("ref = 'c'"))
		a.pay(2, "last")
		require.NoError(t, unaware.index("ref").Drop(t.Context()), "the entries that keep a listed column unique go too")
		tables, err := a.Migrator().GetTables()
		require.NoError(t, err)
		require.NotContains(t, fmt.Sprint(tables), "shardgene_lookup_")
	})
}

func TestCheckFindsAndMendRepairsWritesPastThePlugin(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, driver string) {
		s := planShop(t, driver)
		a := s.start(bothLookups)
		a.fill(2100)
		require.NoError(t, a.Unscoped().Delete(&Payment{}, "ref = 'old1'").Error)
		s.onShard(1, "UPDATE payments SET ref = 'unseen' WHERE ref = 'old0'")
		s.onShard(3, "UPDATE payments SET ref = 'old1' WHERE ref = 'old2'")
		s.onShard(3, "UPDATE payments SET ref = 'old3' WHERE ref = 'old6'")
		found := lookup.Report{Rows: 2099, Missing: 2, Duplicated: 1,
			Duplicates: []lookup.Duplicate{{Value: "old3", Shards: [2]string{"db0", "db3"}}}}
		for range 2 {
			report, err := a.index("ref").Check(t.Context(), lookup.Options{})
			require.NoError(t, err)
			require.Equal(t, found, report)
		}
		report, err := a.index("ref").Mend(t.Context(), lookup.Options{})
		require.NoError(t, err)
		found.Orphans = 3
		require.Equal(t, found, report)
		require.Equal(t, []int64{1, 3}, a.users("ref IN ('unseen', 'old1')"))
	})
}

func TestTheCleanerComesRoundToEveryOrphan(t *testing.T) {
	t.Parallel()
	a := planShop(t, "sqlite").start(bothLookups)
	a.fill(2100)
	require.NoError(t, a.Unscoped().Delete(&Payment{}, "user_id = 2").Error)
	removed := 0
	for range 3 {
		n, err := a.clean(t.Context())
		require.NoError(t, err)
		removed += n
	}
	require.Equal(t, 263+132, removed, "user 2 had that many refs and phones")
	require.Equal(t, 2100-263, a.requireIndexed())
}

func TestColumnsThatCannotHaveAnIndexAreRefused(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, driver string) {
		s := planShop(t, driver)
		for column, cause := range map[string]string{"user_id": "tell their gene", "id": "tell their gene", "nothing": "no column"} {
			db := s.open(s.home)
			cfg, err := s.file("ref").ClusterConfig(db, &Payment{}, &Refund{})
			require.NoError(t, err)
			cfg.Tables[0].Lookups = append(cfg.Tables[0].Lookups, column)
			cluster, err := shard.New(cfg)
			require.NoError(t, err)
			requireRefused(t, db.Use(cluster), shard.ErrInvalidTable, cause)
			require.NoError(t, cluster.Close())
		}
		requireRefused(t, s.instance("cents, ref, deleted_at").cluster.AutoMigrate(t.Context()), shard.ErrInvalidTable, "has the type datetime")
		a := s.instance("cents, ref")
		a.requireState("cents", lookup.StateReady) // the model has no index on it

		for i := range s.dsns {
			s.onShard(i, "CREATE UNIQUE INDEX one_amount ON payments (cents)")
		}
		requireRefused(t, a.cluster.MigrateCatalog(t.Context()), shard.ErrInvalidTable, "is unique")
	})
}

func TestALostIndexIsNeverTakenForAnEmptyOne(t *testing.T) {
	t.Parallel()
	s := planShop(t, "sqlite")
	s.start("ref").pay(1, "a")
	s.home = newDSN(t, "sqlite")
	a := s.instance("ref")
	requireRefused(t, a.cluster.AutoMigrate(t.Context()), shard.ErrCatalog, "home lacks")
	_, err := a.index("ref").Build(t.Context(), lookup.Options{})
	requireRefused(t, err, shard.ErrCatalog, "home lacks")
	requireRefused(t, a.Create(&Payment{UserID: 2, Ref: new("a")}).Error, shard.ErrCatalog, "home lacks")
	require.Equal(t, []int64{1}, a.users("ref = 'a'"))

	require.NoError(t, a.index("ref").Drop(t.Context()))
	_, err = a.index("ref").Build(t.Context(), lookup.Options{})
	require.NoError(t, err)
	require.ErrorIs(t, a.Create(&Payment{UserID: 2, Ref: new("a")}).Error, gorm.ErrDuplicatedKey)
}

// The file has what the first release with look-up indexes stored. Never change it.
func TestAStoredIndexStillOpens(t *testing.T) {
	t.Parallel()
	stored, err := os.ReadFile("testdata/format3.sql")
	require.NoError(t, err)
	s := planShop(t, "sqlite").inDatabases(1)
	s.onShard(0, string(stored))
	a := s.instance(bothLookups)
	require.Equal(t, "home db1", a.sent(func() { require.Equal(t, []int64{1}, a.users("ref = 'a'")) }))
	require.Equal(t, "home db2", a.sent(func() { require.Equal(t, []int64{2}, a.users("phone = 555")) }))
	require.ErrorIs(t, a.Create(&Payment{UserID: 3, Ref: new("a")}).Error, gorm.ErrDuplicatedKey)
}
