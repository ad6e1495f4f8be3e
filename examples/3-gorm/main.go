// The GORM plugin: an order and its items share a gene, so one transaction covers them.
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

type Order struct {
	OrderNo orderno.ID `gorm:"primaryKey"`
	UserID  int64      `gorm:"index"`
	Status  string
	Items   []Item `gorm:"foreignKey:OrderNo;references:OrderNo"`
}

type Item struct {
	ID      orderno.ID
	OrderNo orderno.ID `gorm:"index"`
	Name    string
}

func main() {
	ctx, folder := context.Background(), demo.NewFolder()
	defer folder.Remove()
	cluster := demo.Must(shard.New(shard.Config{
		Shards: folder.Shards(),
		Tables: []shard.Table{
			{Model: &Order{}, Key: "user_id", Numbers: []string{"order_no"}},
			{Model: &Item{}, Numbers: []string{"id"}, Parents: []string{"order_no"}},
		},
	}))
	defer cluster.Close()
	db := folder.Open("home")
	demo.Check(db.Use(cluster))
	demo.Check(cluster.AutoMigrate(ctx))

	order := Order{UserID: 37, Status: "new", Items: []Item{{Name: "tea"}, {Name: "teapot"}}}
	demo.Check(db.Transaction(func(tx *gorm.DB) error {
		if err := tx.Create(&order).Error; err != nil {
			return err
		}
		return tx.Model(&order).Update("status", "paid").Error
	}))

	var found Order
	demo.Check(db.Preload("Items").First(&found, "order_no = ?", order.OrderNo).Error)
	fmt.Println(found.Status, "with", len(found.Items), "items")

	// What one shard cannot answer, or cannot commit, is refused.
	err := db.Where("status = ?", "paid").Find(&[]Order{}).Error
	fmt.Println("no key:", errors.Is(err, shard.ErrNoShardKey))
	err = db.Create(&[]Order{{UserID: 1}, {UserID: 2}}).Error
	fmt.Println("two shards:", errors.Is(err, shard.ErrCrossShardWrite))
}
