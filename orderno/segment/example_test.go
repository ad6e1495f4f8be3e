package segment_test

import (
	"context"
	"fmt"
	"log"

	"github.com/glebarez/sqlite"
	"gorm.io/gorm"

	"github.com/shardgene/shardgene/orderno/segment"
	"github.com/shardgene/shardgene/orderno/sqlstore"
)

func Example() {
	db, err := gorm.Open(sqlite.Open(":memory:"))
	if err != nil {
		log.Fatal(err)
	}
	if pool, err := db.DB(); err == nil {
		pool.SetMaxOpenConns(1) // each connection would have a memory of its own
		defer pool.Close()
	}
	ctx, store := context.Background(), sqlstore.New(db)
	if err := store.Migrate(ctx); err != nil {
		log.Fatal(err)
	}
	counters, err := segment.New(segment.Config{Store: store})
	if err != nil {
		log.Fatal(err)
	}
	defer counters.Close()
	fmt.Println(counters.Next(ctx, "short_url"))
	fmt.Println(counters.Next(ctx, "short_url"))
	// Output:
	// 1 <nil>
	// 2 <nil>
}
