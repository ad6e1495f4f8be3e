package shard_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard"
)

func TestEveryRowLiesWhereItsGeneSays(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, e engine) {
		for _, suffixes := range []bool{false, true} {
			w := planWorld(t, e, suffixes).start(t)
			for user := int64(1); user <= 50; user++ {
				order := Order{UserID: user, Items: []Item{{SKU: "a"}, {SKU: "b"}}, Payment: &Payment{UserID: user}}
				require.NoError(t, w.db.Create(&order).Error)
				require.NoError(t, w.db.Create(&Outbox{OrderNo: order.OrderNo, Topic: "created"}).Error)
			}
			require.Equal(t, map[string]int{"orders": 50, "items": 100, "payments": 50, "outboxes": 50}, w.requirePlaced(t))
			require.False(t, w.plain(t, w.homeDSN, gorm.Config{}).Migrator().HasTable("orders"))
			require.False(t, w.direct(t, 0).Migrator().HasTable("users"))
		}
	})
}

func TestKeyNumberAndParentLeadToOneShard(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, e engine) {
		w := newWorld(t, e)
		order := w.order(t, 6)
		w.order(t, 7)
		var found Order
		var items []Item
		for i, call := range []func() *gorm.DB{
			func() *gorm.DB { return w.db.First(&found, "order_no = ?", order.OrderNo) },
			func() *gorm.DB { return w.db.Where("user_id = ?", 6).First(&Order{}) },
			func() *gorm.DB { return w.db.Find(&items, "order_no = ?", order.OrderNo) },
			func() *gorm.DB { return w.db.First(&Item{}, order.Items[0].ID) },
			func() *gorm.DB { return w.db.Model(&found).Update("status", "paid") },
			func() *gorm.DB { found.Amount++; return w.db.Save(&found) },
			func() *gorm.DB { return w.db.Delete(&items[0]) },
			func() *gorm.DB { return w.db.Delete(&found) },
		} {
			require.Equal(t, []int64{0, 0, 1, 0}, w.asked(func() {
				result := call()
				require.NoError(t, result.Error, i)
				require.Positive(t, result.RowsAffected, i)
			}), i)
		}
		var stored Order
		require.NoError(t, w.direct(t, 2).Unscoped().First(&stored).Error)
		require.Equal(t, "paid 11 true", fmt.Sprint(stored.Status, " ", stored.Amount, " ", stored.DeletedAt.Valid))
	})
}

func TestAHookMaySetTheKey(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, e engine) {
		w := newWorld(t, e)
		require.Equal(t, []int64{0, 0, 0, 0}, w.asked(func() {
			require.NoError(t, w.db.Create(&User{ID: 21, Name: "ada"}).Error)
		}))
		order := Order{Buyer: "ada", Items: []Item{{SKU: "a"}}}
		require.NoError(t, w.db.Create(&order).Error)
		require.Equal(t, 5, orderno.DefaultLayout().Gene(order.OrderNo))
		require.Equal(t, 1, w.requirePlaced(t)["items"])
	})
}

func TestRowsThatCannotBePlacedAreRefused(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, e engine) {
		w := newWorld(t, e)
		order := w.order(t, 1)
		requireRefused(t, w.db.Create(&Order{}).Error, shard.ErrNoShardKey, "orders")
		requireRefused(t, w.db.Create(&Order{OrderNo: order.OrderNo + 1}).Error, shard.ErrNoShardKey, "orders")
		requireRefused(t, w.db.Create(&Order{UserID: -1}).Error, shard.ErrNoShardKey, "orders")
		requireRefused(t, w.db.Create(&Item{}).Error, shard.ErrNoShardKey, "items")
		// User 5 is on the same shard as user 1, but has another gene.
		requireRefused(t, w.db.Create(&Order{UserID: 5, OrderNo: order.OrderNo + 1}).Error, shard.ErrGeneMismatch, "orders")
		requireRefused(t, w.db.Create(&Order{UserID: 1, Payment: &Payment{UserID: 2}}).Error, shard.ErrGeneMismatch, "payments")
		require.ErrorIs(t, w.db.Create(Order{UserID: 1}).Error, gorm.ErrInvalidValue)
		require.ErrorIs(t, w.db.Create([]*Item{nil}).Error, gorm.ErrInvalidData)
		require.Equal(t, map[string]int{"orders": 1, "items": 2, "payments": 0, "outboxes": 0}, w.requirePlaced(t))

		payment := Payment{UserID: 2, OrderNo: order.OrderNo}
		requireRefused(t, w.db.Create(&payment).Error, shard.ErrGeneMismatch, "payments")
		payment.UserID = 1
		require.NoError(t, w.db.Create(&payment).Error, "a refused row can be corrected")
	})
}

func TestNoKeyIsRefused(t *testing.T) {
	t.Parallel()
	w := newWorld(t, onSQLite)
	require.Equal(t, []int64{0, 0, 0, 0}, w.asked(func() {
		for _, err := range []error{
			w.db.Find(&[]Order{}).Error,
			w.db.Where("status = ?", "new").Delete(&Order{}).Error,
			w.db.Model(&Order{}).Where("user_id > 0").Update("status", "x").Error,
			w.db.Model(&Order{}).Select("count(*)").Row().Scan(new(int)),
		} {
			requireRefused(t, err, shard.ErrNoShardKey, "orders")
		}
	}))
	require.EqualValues(t, 4, w.cluster.Stats().Refusals)
}

func TestTransactionOnOneShard(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, e engine) {
		w := newWorld(t, e)
		for _, outcome := range []error{errors.New("declined"), nil} {
			require.Equal(t, outcome, w.db.Transaction(func(tx *gorm.DB) error {
				order := Order{UserID: 3, Items: []Item{{SKU: "a"}}}
				require.NoError(t, tx.Create(&order).Error)
				require.NoError(t, tx.Create(&Outbox{OrderNo: order.OrderNo, Topic: "created"}).Error)
				require.NoError(t, tx.First(&Order{}, order.OrderNo).Error)
				require.Zero(t, w.requirePlaced(t)["orders"], "not visible before the commit")
				return outcome
			}))
		}
		require.Equal(t, map[string]int{"orders": 1, "items": 1, "payments": 0, "outboxes": 1}, w.requirePlaced(t))
	})
}

func TestDirectLookUp(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, e engine) {
		w := planWorld(t, e, true).start(t)
		order, other := w.order(t, 7), w.order(t, 5)
		place, err := w.cluster.ByNumber(t.Context(), order.OrderNo)
		require.NoError(t, err)
		require.Equal(t, "db3", place.Shard)
		require.Equal(t,
			map[string]string{"orders": "orders_03", "items": "items_03", "payments": "payments_03", "outboxes": "outboxes_03"}, place.Tables)
		byKey, err := w.cluster.ByKey(t.Context(), 7)
		require.NoError(t, err)
		require.Equal(t, "db3", byKey.Shard)

		for _, db := range []*gorm.DB{
			place.DB, place.DB.Table(place.Tables["orders"]), place.DB.WithContext(t.Context()), place.DB.Session(&gorm.Session{PrepareStmt: true}),
		} {
			var all []Order
			require.NoError(t, db.Find(&all).Error)
			require.Len(t, all, 1)
			require.Equal(t, order.OrderNo, all[0].OrderNo)
		}
		require.ErrorIs(t, place.DB.First(&Order{}, other.OrderNo).Error, gorm.ErrRecordNotFound)
		require.True(t, place.DB.Migrator().HasTable("orders_03"))
		require.NoError(t, place.DB.Create(&Order{UserID: 3}).Error)
		requireRefused(t, place.DB.Create(&Order{UserID: 5}).Error, shard.ErrGeneMismatch, "orders")
		stored := func() *gorm.DB { return place.DB.Table(place.Tables["orders"]) }
		require.NoError(t, stored().Create(&Order{UserID: 3}).Error)
		requireRefused(t, stored().Create(&Order{UserID: 5}).Error, shard.ErrGeneMismatch, "orders")
		requireRefused(t, stored().Where("user_id = 7").Update("user_id", 5).Error, shard.ErrKeyChange, "orders")
		requireRefused(t, place.DB.Table("orders_01").Create(&Order{UserID: 3}).Error, shard.ErrUnsupported, "orders")
		requireRefused(t, w.db.Table("orders_03").Find(&[]Order{}).Error, shard.ErrUnsupported, "orders")
		require.Equal(t, 4, w.requirePlaced(t)["orders"])
		require.NoError(t, w.db.Find(&[]User{}).Error, "the root handle is not changed")

		_, err = w.cluster.ByNumber(t.Context(), 0)
		require.ErrorIs(t, err, orderno.ErrInvalidNumber)
		_, err = w.cluster.ByKey(t.Context(), -1)
		require.ErrorIs(t, err, orderno.ErrInvalidKey)
	})
}

func TestAServiceWithoutAGenerator(t *testing.T) {
	t.Parallel()
	w := newWorld(t, onSQLite)
	order := w.order(t, 9)
	w.cfg.Layout = orderno.DefaultLayout()
	require.NoError(t, w.install(t))
	require.NoError(t, w.db.First(&Order{}, order.OrderNo).Error)
	requireRefused(t, w.db.Create(&Order{UserID: 9}).Error, shard.ErrInvalidConfig, "orders")
	require.NoError(t, w.db.Create(&Order{UserID: 9, OrderNo: order.OrderNo + 100}).Error)

	require.NoError(t, w.cluster.Close())
	require.ErrorIs(t, w.db.First(&Order{}, order.OrderNo).Error, shard.ErrClosed)
	require.NoError(t, w.db.Find(&[]User{}).Error)
}

func TestTagsReachChildren(t *testing.T) {
	t.Parallel()
	layout := orderno.Layout{TimeBits: 41, MachineBits: 4, GeneBits: 4, SequenceBits: 6, TagBits: 8, GeneLast: true}
	w := planWorld(t, onSQLite, false)
	w.cfg.Generator, w.cfg.Tables[0].Tag = newGenerator(t, layout), "merchant_id"
	w.start(t)
	order := Order{UserID: 6, MerchantID: 21, Items: []Item{{}}}
	require.NoError(t, w.db.Create(&order).Error)
	for _, id := range []orderno.ID{order.OrderNo, orderno.ID(order.Items[0].ID)} {
		parts, err := layout.Decode(id)
		require.NoError(t, err)
		require.Equal(t, []int{6, 21}, []int{parts.Gene, parts.Tag})
	}
	require.ErrorIs(t, w.db.Create(&Order{UserID: 6, MerchantID: 256}).Error, orderno.ErrOutOfRange)
}
