package sqlstore_test

import (
	"context"
	"fmt"
	"log"

	"github.com/glebarez/sqlite"
	"gorm.io/gorm"

	"github.com/shardgene/shardgene/orderno"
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
	gen, err := orderno.New(ctx, orderno.Config{Machine: store, Fallback: store})
	if err != nil {
		log.Fatal(err)
	}
	defer gen.Close()
	fmt.Println(gen.Stats().Mode)
	// Output: clock
}
