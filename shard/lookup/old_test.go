package lookup_test

import (
	"context"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/shardgene/shardgene/shard"
	"github.com/shardgene/shardgene/shard/lookup"
)

func TestOldNumbersCostTwoQueries(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, driver string) {
		s := planShop(t, driver)
		s.extra = "old_below: 1000\nauto_scatter: true"
		before := s.start("")
		require.NoError(t, before.Create(&Payment{ID: 7, UserID: 2, Refunds: []Refund{{UserID: 2}}}).Error)
		byID := func(a *app) func() { return func() { require.Equal(t, []int64{2}, a.users("id = 7")) } }
		require.Equal(t, "db0+db1+db2+db3 db2", before.sent(byID(before)))

		a := s.instance("id")
		require.NoError(t, a.Create(&Payment{UserID: 3}).Error)
		report, err := a.index("id").Build(t.Context(), lookup.Options{})
		require.NoError(t, err)
		require.Equal(t, lookup.Report{Rows: 1, Missing: 1}, report, "a new number needs no entry")
		require.Equal(t, "home db2", a.sent(byID(a)))
		require.Regexp(t, `^home db\d$`, a.sent(func() { require.Empty(t, a.users("id = 8")) }))
		require.Equal(t, "db3", a.sent(func() { require.NoError(t, a.Create(&Payment{UserID: 3}).Error) }))

		var p Payment
		require.NotContains(t, a.sent(func() { require.NoError(t, a.Preload("Refunds").First(&p, 7).Error) }), "+")
		require.Len(t, p.Refunds, 1)
		p.Cents, p.Refunds = 5, nil
		require.NoError(t, a.Save(&p).Error)
		require.ErrorIs(t, a.Create(&Payment{ID: 7, UserID: 1}).Error, shard.ErrGeneMismatch)

		// An orphan neither keeps the number from another user, nor hides that one's children.
		require.NoError(t, a.Delete(&Refund{}, "payment_id = 7").Error)
		require.NoError(t, a.Unscoped().Delete(&Payment{}, 7).Error)
		require.NoError(t, a.Create(&Refund{UserID: 1, PaymentID: 7}).Error)
		require.NoError(t, a.First(&Refund{}, "payment_id = 7").Error)
		require.NoError(t, a.Create(&Payment{ID: 7, UserID: 1}).Error)
		require.Equal(t, []int64{1}, a.users("id = 7"))
	})
}

func TestTwoSimultaneousInsertsOfAnOldNumberAreNoticed(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, driver string) {
		s := planShop(t, driver)
		s.extra = "old_below: 1000\nauto_scatter: true"
		a := s.start("id")
		first := a.Begin()
		require.NoError(t, first.Create(&Payment{ID: 7, UserID: 1}).Error)
		// The second has seen no such row by the time that it first writes home.
		second := s.instance("id", func(cfg *shard.Config, _ *gorm.DB) {
			commit := sync.OnceFunc(func() { require.NoError(t, first.Commit().Error) })
			cfg.Trace = func(_ context.Context, e shard.Event) {
				if strings.HasPrefix(e.SQL, "INSERT INTO shardgene_lookup") {
					commit()
				}
			}
		})
		require.ErrorIs(t, second.Create(&Payment{ID: 7, UserID: 2}).Error, gorm.ErrDuplicatedKey)
		require.Equal(t, []int64{1}, a.users("id = 7"))
	})
}
