package bench

import (
	"database/sql"
	"errors"
	"fmt"
	"sync"
	"testing"

	driver "github.com/go-sql-driver/mysql"
	"github.com/stretchr/testify/require"
	"gorm.io/driver/mysql"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/shardgene/shardgene/shard"
)

// atomicRivals returns an atomic cluster of four databases, which scatters, and one plain database. Each has n orders.
func atomicRivals(b *testing.B, n int) (ours, one *gorm.DB) {
	database := func() gorm.Dialector { return mysql.Open(sharedMySQL.Get(b).NewDatabase(b)) }
	gen := newGenerator(b)
	cfg := shard.Config{AtomicCommit: true, Generator: gen,
		Tables: []shard.Table{{Model: &Order{}, Key: "user_id", Numbers: []string{"order_no"}}}}
	for i := range 4 {
		cfg.Shards = append(cfg.Shards, shard.Shard{Name: fmt.Sprint("db", i), Dialector: database()})
	}
	cluster, err := shard.New(cfg)
	require.NoError(b, err)
	b.Cleanup(func() { _ = cluster.Close() })
	ours, one = open(b, database()), open(b, database())
	require.NoError(b, errors.Join(ours.Use(cluster), cluster.AutoMigrate(b.Context()), one.AutoMigrate(&Order{})))
	orders := make([]Order, n)
	for i := range orders {
		orders[i] = Order{UserID: int64(i + 1), MerchantID: int64(i), Status: "unpaid"}
	}
	require.NoError(b, errors.Join(ours.CreateInBatches(&orders, 500).Error, one.CreateInBatches(&orders, 500).Error))
	return ours.WithContext(shard.Scatter(b.Context())), one
}

// BenchmarkWorkers drains a queue whose orders are spread evenly over the shards, with a statement for each order.
func BenchmarkWorkers(b *testing.B) {
	const queue = 800
	ours, one := atomicRivals(b, queue)
	refill := func() {
		const statement = "UPDATE orders SET status = 'unpaid', merchant_id = user_id"
		require.NoError(b, errors.Join(ours.Exec(statement).Error, one.Exec(statement).Error))
	}
	for _, size := range []int{10, 50} {
		drain := func(db *gorm.DB) func(int) error {
			return func(int) error {
				errs, closed := make([]error, 4), make([]int, 4)
				var workers sync.WaitGroup
				for i := range errs {
					workers.Go(func() {
						for n := 1; n > 0 && errs[i] == nil; closed[i] += n {
							n, errs[i] = closeBatch(db, size)
						}
					})
				}
				workers.Wait()
				if total := closed[0] + closed[1] + closed[2] + closed[3]; total != queue {
					errs = append(errs, fmt.Errorf("%d orders were closed", total))
				}
				return errors.Join(errs...)
			}
		}
		b.Run(fmt.Sprint("batch=", size), func(b *testing.B) {
			sideBySideAfter(b, refill, 1, contender{"ours", drain(ours)}, contender{"one", drain(one)})
		})
	}
}

// closeBatch takes the orders in the order of an indexed column, which it clears.
func closeBatch(db *gorm.DB, size int) (int, error) {
	var batch []Order
	err := db.Transaction(func(tx *gorm.DB) error {
		err := tx.Clauses(clause.Locking{Strength: "UPDATE", Options: "SKIP LOCKED"}).
			Where("merchant_id > 0").Order("merchant_id").Limit(size).Find(&batch).Error
		for i := 0; i < len(batch) && err == nil; i++ {
			err = tx.Model(&batch[i]).Updates(map[string]any{"status": "closed", "merchant_id": 0}).Error
		}
		return err
	})
	if errors.Is(err, &driver.MySQLError{Number: 1213}) { // on one database, the workers' gap locks meet
		return closeBatch(db, size)
	}
	return len(batch), err
}

// BenchmarkOneMoment compares a count that shows transactions whole, and a read-only transaction with its pause, with one database.
func BenchmarkOneMoment(b *testing.B) {
	ours, one := atomicRivals(b, 400)
	count := func(db *gorm.DB) error { return db.Model(&Order{}).Count(new(int64)).Error }
	for name, read := range map[string]func(*gorm.DB) error{
		"count": count, "read-only": func(db *gorm.DB) error { return db.Transaction(count, &sql.TxOptions{ReadOnly: true}) },
	} {
		b.Run(name, func(b *testing.B) {
			sideBySide(b, 16, contender{"ours", byClients(1, func() error { return read(ours) })},
				contender{"one", byClients(1, func() error { return read(one) })})
		})
	}
}
