// Segment counters: short consecutive ids per business tag, with a gap after a restart.
package main

import (
	"context"
	"fmt"

	"github.com/shardgene/shardgene/examples/internal/demo"
	"github.com/shardgene/shardgene/orderno/segment"
)

func main() {
	ctx, folder := context.Background(), demo.NewFolder()
	defer folder.Remove()
	store := folder.Store()

	for _, run := range []string{"first run:", "restarted:"} {
		counters := demo.Must(segment.New(segment.Config{Store: store, Step: 1000}))
		urls := demo.Must(counters.Counter("short_url"))
		fmt.Println(run, demo.Must(urls.Next(ctx)), demo.Must(urls.Next(ctx)), demo.Must(urls.Next(ctx)))
		demo.Check(counters.Close())
	}
}
