//go:build unix

package bench

import (
	"errors"
	"fmt"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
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

// BenchmarkLarge compares four shards with plain GORM on one database. MySQL
// takes no more than 65,535 placeholders, so the driver interpolates.
func BenchmarkLarge(b *testing.B) {
	const size = 100_000
	database := func() gorm.Dialector {
		return mysql.Open(sharedMySQL.Get(b).NewDatabase(b) + "&interpolateParams=true")
	}
	db, _ := install(b, gorm.Config{}, database(), database(), database(), database())
	db = db.WithContext(shard.NonAtomicWrites(shard.Scatter(b.Context())))
	plain, gen := open(b, database()), newGenerator(b)
	require.NoError(b, plain.AutoMigrate(&Order{}))
	plain = plain.WithContext(b.Context())
	race := func(name string, prepare func(), work func(*gorm.DB) error) {
		b.Run(name, func(b *testing.B) {
			sideBySideOn(b, cpuTime, prepare, 1, contender{"ours", func(int) error { return work(db) }},
				contender{"plain", func(int) error { return work(plain) }})
		})
	}
	empty := func() {
		require.NoError(b, errors.Join(db.Exec("DELETE FROM orders").Error, plain.Exec("DELETE FROM orders").Error))
	}
	create := func(batch int) func(*gorm.DB) error {
		return func(to *gorm.DB) (err error) {
			orders := make([]Order, size)
			for i := 0; i < size && err == nil; i++ {
				orders[i] = Order{UserID: int64(1 + i), MerchantID: 1, Cents: 1999, Status: "new"}
				if to == plain {
					orders[i].OrderNo, err = gen.Next(b.Context(), orders[i].UserID)
				}
			}
			return errors.Join(err, to.CreateInBatches(orders, batch).Error)
		}
	}
	for _, batch := range []int{1000, 10_000, size} {
		race(fmt.Sprint("batch=", batch), empty, create(batch))
	}

	empty()
	require.NoError(b, errors.Join(create(size)(db), create(size)(plain)))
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
