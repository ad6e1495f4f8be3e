// A checkout that takes stock at home and writes an order on a shard, all or nothing.
//
// On MySQL the databases can be separate servers. On SQLite they must be one file, so the shards here are suffixes.
package main

import (
	"context"
	"errors"
	"fmt"

	"gorm.io/gorm"

	"github.com/shardgene/shardgene/examples/internal/demo"
	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard"
)

// Product stays at home.
type Product struct{ ID, Stock int64 }

type Order struct {
	OrderNo           orderno.ID `gorm:"primaryKey"`
	UserID, ProductID int64
}

var errSoldOut = errors.New("sold out")

// checkout is the same code as on one database.
func checkout(db *gorm.DB, user, product int64) error {
	return db.Transaction(func(tx *gorm.DB) error {
		if err := tx.Create(&Order{UserID: user, ProductID: product}).Error; err != nil {
			return err
		}
		taken := tx.Model(&Product{ID: product}).Where("stock > 0").Update("stock", gorm.Expr("stock - 1"))
		if taken.Error == nil && taken.RowsAffected == 0 {
			return errSoldOut
		}
		return taken.Error
	})
}

func main() {
	ctx, folder := context.Background(), demo.NewFolder()
	defer folder.Remove()
	db := folder.Open("shop")
	cluster := demo.Must(shard.New(shard.Config{
		AtomicCommit: true,
		Shards:       []shard.Shard{{Name: "db0", Dialector: db.Dialector, Suffix: "_0"}, {Name: "db1", Dialector: db.Dialector, Suffix: "_1"}},
		Tables:       []shard.Table{{Model: &Order{}, Key: "user_id", Numbers: []string{"order_no"}}},
	}))
	defer cluster.Close()
	demo.Check(db.Use(cluster))
	demo.Check(errors.Join(cluster.AutoMigrate(ctx), db.AutoMigrate(&Product{})))
	demo.Check(db.Create(&Product{ID: 1, Stock: 2}).Error)

	for user := int64(1); user <= 3; user++ {
		err := checkout(db, user, 1)
		if errors.Is(err, shard.ErrRolledBack) { // as after a deadlock: nothing was stored
			err = checkout(db, user, 1)
		}
		if unknown, ok := errors.AsType[*shard.OutcomeUnknownError](err); ok {
			fmt.Println("do not repeat it; ask cluster.Committed later about", unknown.ID)
		}
		fmt.Printf("user %d: %v\n", user, err)
	}

	var orders, stock int64
	demo.Check(db.WithContext(shard.Scatter(ctx)).Model(&Order{}).Count(&orders).Error)
	demo.Check(db.Model(&Product{}).Select("stock").Scan(&stock).Error)
	fmt.Println(orders, "orders, and", stock, "in stock")
}
