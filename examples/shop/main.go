// A shop that was written for one database, on four shards.
//
// Package store is the shop, and stays as it is. This file is all that changes: the start-up code, and the line that makes an order number.
package main

import (
	"context"
	"errors"
	"os"

	"gorm.io/gorm"

	"github.com/shardgene/shardgene/examples/internal/demo"
	"github.com/shardgene/shardgene/examples/shop/store"
	"github.com/shardgene/shardgene/shard"
)

func start(ctx context.Context, db *gorm.DB, shards []shard.Shard) (store.Shop, *shard.Cluster, error) {
	db.DisableForeignKeyConstraintWhenMigrating = true // none could hold between an order and its user at home
	cluster, err := shard.New(shard.Config{
		Shards:       shards,
		AutoScatter:  true, // the job, the admin list and the reports have no key
		AtomicCommit: true, // a checkout writes stock at home, and its order on a shard
		Tables: []shard.Table{
			{Model: &store.Order{}, Key: "user_id", Numbers: []string{"id", "order_no"}},
			{Model: &store.OrderItem{}, Numbers: []string{"id"}, Parents: []string{"order_id"}},
			{Model: &store.Payment{}, Numbers: []string{"id"}, Parents: []string{"order_id"}, Lookups: []string{"ref"}},
		},
	})
	if err != nil {
		return store.Shop{}, nil, err
	}
	shop := store.Shop{DB: db, NewOrderNo: func(userID int64) (string, error) {
		id, err := cluster.Generator().Next(ctx, userID)
		return id.String(), err
	}}
	if err = db.Use(cluster); err == nil {
		err = errors.Join(cluster.AutoMigrate(ctx), db.AutoMigrate(&store.User{}, &store.Product{}, &store.Coupon{}))
	}
	return shop, cluster, err
}

func main() {
	ctx, folder := context.Background(), demo.NewFolder()
	defer folder.Remove()

	// SQLite commits atomically only within one file, so here the shards are suffixes.
	db, shards := folder.Open("shop"), folder.Shards()
	for i := range shards {
		shards[i].Dialector, shards[i].Suffix = db.Dialector, "_"+shards[i].Name
	}
	shop, cluster, err := start(ctx, db, shards)
	demo.Check(err)
	defer cluster.Close()
	trade(shop, os.Stdout, 40)
}
