package lookup_test

import (
	"context"
	"crypto/rand"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/shardgene/shardgene/shard"
	"github.com/shardgene/shardgene/shard/lookup"
)

// requireUnique tries to store a value that user 1 has again, in every way, and races new values from two instances.
func requireUnique(t *testing.T, taken string, a, b *app) {
	t.Helper()
	require.ErrorIs(t, a.Create(&Payment{UserID: 2, Ref: &taken}).Error, gorm.ErrDuplicatedKey)
	require.Zero(t, a.Clauses(clause.OnConflict{DoNothing: true}).Create(&Payment{UserID: 3, Ref: &taken}).RowsAffected)
	require.NoError(t, a.Transaction(func(tx *gorm.DB) error {
		own := Payment{UserID: 2}
		require.NoError(t, tx.Create(&own).Error)
		require.ErrorIs(t, tx.Model(&own).Update("ref", taken).Error, gorm.ErrDuplicatedKey)
		return nil // only that statement has failed
	}))
	require.Equal(t, []int64{1}, a.users("ref = ?", taken))

	for range 5 {
		ref := rand.Text()[:12]
		var stored atomic.Int64
		var clicks sync.WaitGroup
		for i, instance := range []*app{a, b} {
			clicks.Go(func() {
				if err := instance.Create(&Payment{UserID: int64(2 + i), Ref: &ref}).Error; err == nil {
					stored.Add(1)
				} else {
					assert.ErrorIs(t, err, gorm.ErrDuplicatedKey)
				}
			})
		}
		clicks.Wait()
		require.EqualValues(t, 1, stored.Load())
	}
}

func TestAUniqueColumnIsUniqueFromTheMomentThatItIsListed(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, driver string) {
		for _, s := range []*shop{planShop(t, driver), planShop(t, driver).inDatabases(2)} {
			old := s.start("")
			old.pay(1, "before")
			old.pay(1, "building")
			a, b := s.instance("ref"), s.instance("ref")
			a.requireState("ref", lookup.StateAbsent)
			requireUnique(t, "before", a, b)

			ctx, cancel := context.WithCancel(t.Context())
			_, err := a.index("ref").Build(ctx, lookup.Options{Progress: func(int) { cancel() }})
			require.ErrorIs(t, err, context.Canceled)
			a.requireState("ref", lookup.StateBuilding)
			requireUnique(t, "building", a, b)

			_, err = a.index("ref").Build(t.Context(), lookup.Options{})
			require.NoError(t, err)
			a.requireIndexed()
			require.NoError(t, a.index("ref").Drop(t.Context()))
			requireUnique(t, "before", a, b)
		}
	})
}

func TestAnUnbuiltColumnGoesByItsCollationAndNeedsNoCreate(t *testing.T) {
	t.Parallel()
	s := planShop(t, "mysql")
	s.start("").pay(1, "abc")
	require.NoError(t, s.instance("ref").cluster.MigrateCatalog(t.Context()))
	sharedMySQL.Get(t).Exec(t, "CREATE USER IF NOT EXISTS app", "GRANT SELECT, INSERT, UPDATE, DELETE ON *.* TO app")
	s.home = strings.Replace(s.home, "root@", "app@", 1)
	require.ErrorIs(t, s.instance("ref").Create(&Payment{UserID: 2, Ref: new("ABC")}).Error, gorm.ErrDuplicatedKey)
}

func TestAnIndexThatIsMadeUniqueByHandHoldsAcrossShards(t *testing.T) {
	t.Parallel()
	s := planShop(t, "sqlite")
	require.NoError(t, s.start(bothLookups).Create(&Payment{UserID: 1, Phone: new(int64(7))}).Error)
	for i := range s.dsns {
		s.onShard(i, "CREATE UNIQUE INDEX one_phone ON payments (phone)")
	}
	require.ErrorIs(t, s.instance(bothLookups).Create(&Payment{UserID: 2, Phone: new(int64(7))}).Error, gorm.ErrDuplicatedKey)
}

func TestACatalogWhoseFormatWasLoweredByHandIsMended(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, driver string) {
		s := planShop(t, driver)
		running := s.start("ref")
		running.pay(1, "paid")
		for i := range s.dsns {
			s.onShard(i, "UPDATE shardgene_shards SET format = 1")
		}
		require.NoError(t, running.cluster.Ping(t.Context()))
		later := s.instance("ref")
		requireUnique(t, "paid", running, later)
		requireRefused(t, s.instance("").Create(&Payment{UserID: 2, Ref: new("paid")}).Error, shard.ErrCatalog, "has a look-up index")
		var format int
		require.NoError(t, s.open(s.dsns[2]).Raw("SELECT format FROM shardgene_shards").Scan(&format).Error)
		require.Equal(t, 3, format)

		s.onShard(2, "DELETE FROM shardgene_lookups")
		require.NoError(t, later.cluster.Ping(t.Context()))
		later.pay(2, "unrecorded")
		requireUnique(t, "paid", running, later)
		later.requireIndexed()
	})
}

func TestADropKeepsTheValueOfAnOpenTransactionUnique(t *testing.T) {
	t.Parallel()
	s := planShop(t, "mysql")
	a, b := s.start("ref"), s.instance("ref")
	tx := a.Begin()
	defer tx.Rollback()
	require.NoError(t, tx.Create(&Payment{UserID: 1, Ref: new("same")}).Error)
	require.NoError(t, b.index("ref").Drop(t.Context()))
	ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
	defer cancel()
	require.Error(t, b.WithContext(ctx).Create(&Payment{UserID: 2, Ref: new("same")}).Error, "it waits for the first writer")
	require.NoError(t, tx.Commit().Error)
	require.Equal(t, []int64{1}, a.users("ref = 'same'"))
}
