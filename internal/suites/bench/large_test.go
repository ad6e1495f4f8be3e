//go:build unix

package bench

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"gorm.io/driver/mysql"
	"gorm.io/gorm"

	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard"
)

// cpuTime is this process's, and so leaves the server's out. It collects first, so that each contender pays for its own garbage.
func cpuTime() time.Duration {
	runtime.GC()
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // it fails only for a wrong argument
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// createByHand divides each batch among the databases, and writes its parts at once, as the plugin does.
func createByHand(dbs []*gorm.DB, orders []Order, batch int) (err error) {
	txs := make([]*gorm.DB, len(dbs))
	for i, db := range dbs {
		txs[i] = db.Begin().Session(&gorm.Session{SkipDefaultTransaction: true})
	}
	for part := range slices.Chunk(orders, batch) {
		own := make([][]*Order, len(dbs))
		for i := range part {
			at := part[i].UserID % int64(len(dbs))
			own[at] = append(own[at], &part[i])
		}
		var group errgroup.Group
		for i, tx := range txs {
			group.Go(func() error { return tx.Create(own[i]).Error })
		}
		err = errors.Join(err, group.Wait())
	}
	for _, tx := range txs {
		err = errors.Join(err, tx.Commit().Error)
	}
	return err
}

// BenchmarkLarge compares four shards with plain GORM on one database, and on four. MySQL
// takes no more than 65,535 placeholders, so the driver interpolates.
func BenchmarkLarge(b *testing.B) {
	const size = 100_000
	database := func() gorm.Dialector {
		return mysql.Open(sharedMySQL.Get(b).NewDatabase(b) + "&interpolateParams=true")
	}
	db, _ := install(b, gorm.Config{}, database(), database(), database(), database())
	db = db.WithContext(shard.NonAtomicWrites(shard.Scatter(b.Context())))
	plains, gen := make([]*gorm.DB, 5), newGenerator(b)
	for i := range plains {
		plains[i] = open(b, database()).WithContext(b.Context())
		require.NoError(b, plains[i].AutoMigrate(&Order{}))
	}
	plain := plains[0]
	race := func(name string, prepare func(), work func(*gorm.DB) error) {
		b.Run(name, func(b *testing.B) {
			sideBySideOn(b, cpuTime, prepare, 1, contender{"ours", func(int) error { return work(db) }},
				contender{"plain", func(int) error { return work(plain) }})
		})
	}
	empty := func() {
		for _, on := range append(plains, db) {
			require.NoError(b, on.Exec("DELETE FROM orders").Error)
		}
	}
	newOrders := func(numbered bool) []Order {
		orders := make([]Order, size)
		for i := range orders {
			if orders[i] = (Order{UserID: int64(1 + i), MerchantID: 1, Cents: 1999, Status: "new"}); numbered {
				orders[i].OrderNo, _ = gen.Next(b.Context(), orders[i].UserID) // two failures would show as a duplicate key
			}
		}
		return orders
	}
	create := func(on *gorm.DB, batch int) error { return on.CreateInBatches(newOrders(on == plain), batch).Error }
	for _, batch := range []int{1000, 10_000, size} {
		b.Run(fmt.Sprint("batch=", batch), func(b *testing.B) {
			sideBySideOn(b, cpuTime, empty, 1, contender{"ours", func(int) error { return create(db, batch) }},
				contender{"plain", func(int) error { return create(plain, batch) }},
				contender{"byhand", func(int) error { return createByHand(plains[1:], newOrders(true), batch) }})
		})
	}

	empty()
	require.NoError(b, errors.Join(create(db, size), create(plain, size)))
	numbers := map[*gorm.DB][]orderno.ID{}
	for _, on := range []*gorm.DB{db, plain} {
		var all []orderno.ID
		require.NoError(b, on.Model(&Order{}).Pluck("order_no", &all).Error)
		numbers[on] = all
	}
	requireAll := func(found int, err error) error {
		if err == nil && found != size {
			return fmt.Errorf("found %d", found)
		}
		return err
	}
	race("in/count", func() {}, func(on *gorm.DB) error {
		var found int64
		err := on.Model(&Order{}).Where("order_no IN ?", numbers[on]).Count(&found).Error
		return requireAll(int(found), err)
	})
	race("in/find", func() {}, func(on *gorm.DB) error {
		var found []Order
		err := on.Where("order_no IN ?", numbers[on]).Find(&found).Error
		return requireAll(len(found), err)
	})
}
