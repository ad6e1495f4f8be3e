package shard_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/glebarez/sqlite"
	"gorm.io/gorm"

	"github.com/shardgene/shardgene/shard"
)

func ExampleCluster_Explain() {
	ctx := context.Background()
	inMemory := func(name string) shard.Shard {
		return shard.Shard{Name: name, Dialector: sqlite.Open(":memory:"), Pool: shard.Pool{MaxOpen: 1}}
	}
	cluster, err := shard.New(shard.Config{
		Shards: []shard.Shard{inMemory("db0"), inMemory("db1")},
		Tables: []shard.Table{{Model: &Order{}, Key: "user_id", Numbers: []string{"order_no"}}},
	})
	db, openErr := gorm.Open(sqlite.Open(":memory:"), &gorm.Config{DisableForeignKeyConstraintWhenMigrating: true})
	if err = errors.Join(err, openErr); err != nil {
		log.Fatal(err)
	}
	defer cluster.Close()
	if err := errors.Join(db.Use(cluster), cluster.AutoMigrate(ctx)); err != nil {
		log.Fatal(err)
	}

	for _, condition := range []string{"user_id = 37", "user_id IN (1, 2)", "merchant_id = 9"} {
		route, err := cluster.Explain(ctx, func(tx *gorm.DB) *gorm.DB { return tx.Where(condition).Find(&[]Order{}) })
		fmt.Println(route.Shards, errors.Is(err, shard.ErrNoShardKey))
	}
	// Output:
	// [db1] false
	// [db0 db1] false
	// [] true
}
