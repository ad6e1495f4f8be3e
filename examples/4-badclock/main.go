// A clock that jumps back: the fallback takes over, and the numbers keep their gene.
package main

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/shardgene/shardgene/examples/internal/demo"
	"github.com/shardgene/shardgene/orderno"
)

func main() {
	ctx, folder := context.Background(), demo.NewFolder()
	defer folder.Remove()
	store := folder.Store()

	var offset atomic.Int64
	gen := demo.Must(orderno.New(ctx, orderno.Config{
		Machine:  store, // leases a machine id
		Fallback: store,
		Now:      func() time.Time { return time.Now().Add(time.Duration(offset.Load())) },
	}))
	defer gen.Close()

	for _, wrongBy := range []time.Duration{0, -8 * time.Hour, 0} {
		offset.Store(int64(wrongBy))
		parts := demo.Must(gen.Layout().Decode(demo.Must(gen.Next(ctx, 37))))
		fmt.Printf("clock off by %v: %s mode, gene %d, dated right: %t\n",
			wrongBy, gen.Stats().Mode, parts.Gene, time.Since(parts.Time).Abs() < time.Minute)
	}
}
