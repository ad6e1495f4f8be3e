// Four workers close the orders that were not paid in time, and return their stock. Each order is closed once.
//
// On MySQL the workers run side by side, and each gets a full batch. SQLite has no row locks, so there they take turns.
package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/shardgene/shardgene/examples/internal/demo"
	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard"
)

// Product stays at home.
type Product struct{ ID, Stock int64 }

type Order struct {
	OrderNo           orderno.ID `gorm:"primaryKey"`
	UserID, ProductID int64
	Status            string    `gorm:"size:20;index:due"`
	PayBy             time.Time `gorm:"index:due"`
}

// closeBatch is the same code as on one database. It returns how many orders it has closed.
func closeBatch(db *gorm.DB, now time.Time) (int, error) {
	var batch []Order
	err := db.Transaction(func(tx *gorm.DB) error {
		// SKIP LOCKED passes over the other workers' batches, and any order that is being paid right now.
		err := tx.Clauses(clause.Locking{Strength: "UPDATE", Options: "SKIP LOCKED"}).
			Where("status = ? AND pay_by < ?", "unpaid", now).Order("pay_by").Limit(50).Find(&batch).Error
		if err != nil || len(batch) == 0 {
			return err
		}
		returned := map[int64]int{}
		for _, order := range batch {
			returned[order.ProductID]++
		}
		err = tx.Model(&batch).Update("status", "closed").Error
		// All workers lock the products in one order, so that they cannot deadlock.
		for _, product := range slices.Sorted(maps.Keys(returned)) {
			err = errors.Join(err, tx.Model(&Product{ID: product}).Update("stock", gorm.Expr("stock + ?", returned[product])).Error)
		}
		return err
	})
	return len(batch), err
}

func main() {
	ctx, folder := context.Background(), demo.NewFolder()
	defer folder.Remove()
	db := folder.Open("shop?_txlock=immediate")
	cluster := demo.Must(shard.New(shard.Config{
		AtomicCommit: true,
		Shards:       []shard.Shard{{Name: "db0", Dialector: db.Dialector, Suffix: "_0"}, {Name: "db1", Dialector: db.Dialector, Suffix: "_1"}},
		Tables:       []shard.Table{{Model: &Order{}, Key: "user_id", Numbers: []string{"order_no"}}},
	}))
	defer cluster.Close()
	demo.Check(db.Use(cluster))
	demo.Check(errors.Join(cluster.AutoMigrate(ctx), db.AutoMigrate(&Product{}), db.Create([]Product{{ID: 1}, {ID: 2}}).Error))
	now, orders := time.Now().UTC(), make([]Order, 400)
	for i := range orders { // the last 100 still have time
		orders[i] = Order{UserID: int64(i + 1), ProductID: int64(1 + i%2), Status: "unpaid", PayBy: now.Add(time.Duration(i-300) * time.Minute)}
	}
	demo.Check(db.Create(&orders).Error)

	everywhere := db.WithContext(shard.Scatter(ctx)) // the queue has no user id
	var workers sync.WaitGroup
	for range 4 {
		workers.Go(func() {
			for closed := 1; closed > 0; {
				closed = demo.Must(closeBatch(everywhere, now))
			}
		})
	}
	workers.Wait()

	var closed, stock int64
	demo.Check(everywhere.Model(&Order{}).Where("status = ?", "closed").Count(&closed).Error)
	demo.Check(db.Model(&Product{}).Select("SUM(stock)").Scan(&stock).Error)
	fmt.Println(closed, "orders closed, and", stock, "back in stock")
}
