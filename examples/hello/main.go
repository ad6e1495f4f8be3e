// Hello is the README's program: one order, found by its number alone.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/glebarez/sqlite"
	"gorm.io/gorm"

	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard"
)

type Order struct {
	OrderNo orderno.ID `gorm:"primaryKey"`
	UserID  int64      `gorm:"index"`
}

func main() {
	ctx := context.Background()
	dir := must(os.MkdirTemp("", "shop"))
	defer os.RemoveAll(dir)
	open := func(name string) gorm.Dialector { return sqlite.Open(filepath.Join(dir, name)) }

	// The cluster leases its machine id from home, so any number of instances can run.
	cluster := must(shard.New(shard.Config{
		Shards: []shard.Shard{{Name: "db0", Dialector: open("0")}, {Name: "db1", Dialector: open("1")}},
		Tables: []shard.Table{{Model: &Order{}, Key: "user_id", Numbers: []string{"order_no"}}},
	}))
	defer cluster.Close()
	db := must(gorm.Open(open("home")))
	check(db.Use(cluster))
	check(cluster.AutoMigrate(ctx))

	order := Order{UserID: 37}
	check(db.Create(&order).Error) // fills in order.OrderNo
	var found Order
	check(db.First(&found, "order_no = ?", order.OrderNo).Error) // asks one shard
	fmt.Println("user", found.UserID, "on", must(cluster.ByNumber(ctx, found.OrderNo)).Shard)
	// Output: user 37 on db1
}

func must[T any](v T, err error) T { check(err); return v }

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
