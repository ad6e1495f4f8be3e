package main

import (
	"context"
	"errors"
	"fmt"
	"go/build"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/driver/mysql"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/shardgene/shardgene/examples/shop/store"
	"github.com/shardgene/shardgene/internal/testserver"
	"github.com/shardgene/shardgene/shard"
)

func TestTheShopKnowsNothingOfShards(t *testing.T) {
	pkg, err := build.ImportDir("store", 0)
	require.NoError(t, err)
	require.Contains(t, pkg.Imports, "gorm.io/gorm")
	require.NotRegexp(t, "shardgene|context", pkg.Imports)
}

func connect(t *testing.T, dsn string) *gorm.DB {
	db, err := gorm.Open(mysql.Open(dsn), &gorm.Config{Logger: logger.Discard})
	require.NoError(t, err)
	pool, err := db.DB()
	require.NoError(t, err)
	t.Cleanup(func() { _ = pool.Close() })
	return db
}

// onOneDatabase is the start-up code that the shop had before.
func onOneDatabase(t *testing.T, db *gorm.DB) store.Shop {
	require.NoError(t, db.AutoMigrate(&store.User{}, &store.Product{}, &store.Coupon{}, &store.Order{}, &store.OrderItem{}, &store.Payment{}))
	issued := 0
	return store.Shop{DB: db, NewOrderNo: func(int64) (string, error) {
		issued++
		return fmt.Sprintf("SO%08d", issued), nil
	}}
}

// everything returns what the shop answers, and then all that it has stored.
func everything(t *testing.T, shop store.Shop) string {
	var out strings.Builder
	trade(shop, &out, 200)
	require.NoError(t, shop.Export(&out))
	for _, query := range []string{
		"SELECT CONCAT_WS(' ', name, stock) FROM products", "SELECT CONCAT_WS(' ', code, used_by) FROM coupons",
		"SELECT CONCAT_WS(' ', ref, paid, user_id, status, o.cents, coupon_code, " +
			"created_at, paid_at, deleted_at IS NULL, product_id, qty, i.cents) " +
			"FROM orders o LEFT JOIN payments p ON p.order_id = o.id LEFT JOIN order_items i ON i.order_id = o.id",
	} {
		var rows []string
		require.NoError(t, shop.DB.Raw(query).Scan(&rows).Error)
		slices.Sort(rows)
		fmt.Fprintln(&out, strings.Join(rows, "\n"))
	}
	return out.String()
}

func TestFourShardsAnswerAsOneDatabaseDoes(t *testing.T) {
	server := testserver.StartMySQL(t)
	var shards []shard.Shard
	for i := range 4 {
		shards = append(shards, shard.Shard{Name: fmt.Sprint("db", i), Dialector: mysql.Open(server.NewDatabase(t))})
	}
	shop, cluster, err := start(t.Context(), connect(t, server.NewDatabase(t)), shards)
	require.NoError(t, err)
	defer cluster.Close()

	want := everything(t, onOneDatabase(t, connect(t, server.NewDatabase(t))))
	require.Greater(t, strings.Count(want, "\n"), 300)
	require.Equal(t, want, everything(t, shop))
	require.Zero(t, cluster.Stats().Refusals)
	require.NoError(t, cluster.Each(t.Context(), func(_ context.Context, place shard.Place) error {
		return place.DB.First(&store.Order{}).Error // each has some
	}))

	// The paths that customers wait for ask one shard.
	scatters, now := cluster.Stats().Scatters, time.Now()
	require.NoError(t, shop.DB.Create(&store.Product{ID: 9, Stock: 5}).Error)
	var buyers sync.WaitGroup
	for user := range int64(10) {
		buyers.Go(func() {
			ref := fmt.Sprint("rush", user)
			order, err := shop.Checkout(store.Cart{UserID: user + 1, PayRef: ref, Items: []store.OrderItem{{ProductID: 9, Qty: 1}}}, now)
			if !errors.Is(err, store.ErrSoldOut) && assert.NoError(t, err) {
				_, paying := shop.PayCallback(ref, now)
				_, tracking := shop.Track(order.OrderNo)
				_, listing := shop.MyOrders(user+1, 1, 5)
				assert.NoError(t, errors.Join(paying, tracking, listing))
			}
		})
	}
	buyers.Wait()
	require.Equal(t, scatters, cluster.Stats().Scatters)
	require.EqualValues(t, 5, shop.DB.Find(&[]store.OrderItem{}, "product_id = 9").RowsAffected)
}

func Example() {
	main()
	// Output:
	// checkouts: map[ok:30 sold out:5 the coupon is unknown or used:5]
	// timeouts: 8 closed, 11 finished
	// a late callback for pay0: false ok
	// a late callback for pay1: false the order is closed
	// a late callback for unknown: false record not found
	// tracking: finished ok
	// tracking:  record not found
	// tracking:  record not found
	// tracking:  record not found
	// my orders: 2 in all; pay29 closed 1950 [3 tea] pay3 finished 5600 [1 cup 1 pot]
	// newest: 29 in all; pay36 paid 1750 jun [1 tin 3 tea] pay35 paid 1300 gus [2 tea]
	// by buyer: 17 in all; pay10 finished 1950 dana [3 tea] pay11 finished 650 dana [1 tea]
	// dearest finished: 10 in all; pay0 finished 6350 hana [1 pot 3 tea] pay3 finished 5600 eli [1 cup 1 pot]
	// by number: 1 in all; pay3 finished 5600 eli [1 cup 1 pot]
	// days: [{2026-03-01 10 6 24550 2455} {2026-03-02 11 8 20250 1840.91}]
	// bestsellers: [{tea 30} {cup 15} {pot 2}]
	// cities: [{hangzhou 16000} {lyon 15200} {oslo 13600}]
	// export: 29 lines, from pay0,hana,finished,6350 to pay38,bo,paid,1950
}
