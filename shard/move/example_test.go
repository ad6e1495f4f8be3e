package move_test

import (
	"context"
	"log"

	"github.com/shardgene/shardgene/shard/config"
	"github.com/shardgene/shardgene/shard/move"
)

// This example needs MySQL shards, so the tests only compile it.
func Example() {
	ctx := context.Background()
	file, err := config.Load("shardgene.yaml")
	if err != nil {
		log.Fatal(err)
	}
	mover, err := move.New(move.Config{File: file, RowsPerSecond: 10_000})
	if err != nil {
		log.Fatal(err)
	}
	defer mover.Close()
	moves, err := mover.Plan(ctx, move.Goal{Drain: []string{"db3"}})
	if err == nil {
		err = mover.Run(ctx, moves...)
	}
	if err != nil {
		log.Fatal(err)
	}
}
