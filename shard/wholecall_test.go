package shard_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/shardgene/shardgene/shard"
)

func TestAReplaceThatSucceedsIsStoredAtOnce(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, e engine) {
		w := newWorld(t, e)
		users := []User{{ID: 1}, {ID: 2}}
		require.NoError(t, w.db.Create(&users).Error)
		w.order(t, 1)
		w.order(t, 2)
		require.NoError(t, w.db.Model(&users[0]).Association("Orders").Unscoped().Replace(&Order{Status: "one"}))
		require.Equal(t, map[string]bool{"one1": true, "new0": true, "new1": true}, w.distinct(t, "CONCAT(status, deleted_at IS NULL)"))
		require.NoError(t, nonAtomic(w.db).Model(&users).Association("Orders").Unscoped().Replace(&Order{Status: "two"}, &Order{Status: "two"}))
		require.Equal(t, map[string]bool{"one0": true, "new0": true, "two1": true}, w.distinct(t, "CONCAT(status, deleted_at IS NULL)"))
	})
}

func TestANewOrderWithItemsNeedsNoTransactionIfThoseAreSkipped(t *testing.T) {
	w := newAtomicWorld(t, func(w *world) { w.gormCfg.SkipDefaultTransaction = true })
	for _, sent := range w.wire.During(func() {
		require.NoError(t, w.db.Create(&Order{UserID: 1, User: &User{ID: 1}, Items: []Item{{}, {}}, Payment: &Payment{UserID: 1}}).Error)
	}) {
		require.NotContains(t, sent, "START TRANSACTION")
	}
}

// WatchedList is a Wishlist with a hook.
type WatchedList struct {
	ID, UserID int64
	Visits     int
	Wishes     []Wish `gorm:"foreignKey:WishlistID"`
	afterSave  func() error
}

func (WatchedList) TableName() string          { return "wishlists" }
func (l WatchedList) AfterSave(*gorm.DB) error { return l.afterSave() }

func TestAHookSeesWhatIsCommittedIfTransactionsAreSkipped(t *testing.T) {
	t.Parallel()
	w := wishlistWorld(t, onMySQL, "", "id")
	stored := Wishlist{UserID: 1, Wishes: []Wish{{SKU: 1}}}
	require.NoError(t, w.db.Create(&stored).Error)
	list := WatchedList{ID: stored.ID, UserID: 1, Visits: 5, Wishes: stored.Wishes,
		afterSave: func() error { return w.db.First(&stored).Error }}
	require.NoError(t, w.db.Session(&gorm.Session{SkipDefaultTransaction: true}).Save(&list).Error)
	require.Equal(t, 5, stored.Visits)
}

func TestARefusalOfOneModelEndsTheReplaceOfASlice(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, e engine) {
		p := newPair(t, e, false, gorm.Config{})
		orders := []Order{{OrderNo: no(1, 1), UserID: 1}, {OrderNo: no(17, 1), UserID: 17}, {OrderNo: no(1, 2), UserID: 1}}
		payments := p.db.Model(&orders).Association("Payment").Unscoped()
		require.ErrorIs(t, payments.Replace(&Payment{UserID: 1}, &Payment{UserID: 2}, &Payment{UserID: 1}), shard.ErrGeneMismatch)
		require.Equal(t, p.baseline, p.stored(t))
		require.NoError(t, p.db.Model(&orders[2]).Association("Payment").Unscoped().Replace(&Payment{UserID: 1}))
	})
}

func TestAReplaceTakesInNoOtherCall(t *testing.T) {
	t.Parallel()
	w := wishlistWorld(t, onMySQL, "", "id")
	lists := []Wishlist{{UserID: 1, Name: "a"}, {UserID: 1, Name: "b"}, {UserID: 1, Name: "c"}}
	require.NoError(t, w.db.Create(&lists).Error)
	wishesOf := func(list Wishlist) int64 { return w.db.Model(&list).Association("Wishes").Count() }

	watched := WatchedList{ID: lists[0].ID, UserID: 1, afterSave: func() error {
		return w.db.Select("Wishes").Updates(&Wishlist{ID: lists[2].ID, UserID: 1, Wishes: []Wish{{SKU: 1}}}).Error
	}}
	require.NoError(t, w.db.Model(&watched).Association("Wishes").Unscoped().Replace(&Wish{SKU: 1}))
	require.EqualValues(t, 1, wishesOf(lists[2]), "a hook's own write is committed")

	// GORM gives this up between its statements.
	require.Error(t, w.db.Model(new(lists[:2])).Association("Wishes").Unscoped().Replace(&Wish{SKU: 2}, &Wishlist{}))
	require.ErrorIs(t, w.db.Transaction(func(tx *gorm.DB) error {
		require.NoError(t, tx.Model(&lists[2]).Association("Wishes").Unscoped().Clear())
		return errDeclined
	}), errDeclined)
	require.EqualValues(t, 1, wishesOf(lists[2]))
}
