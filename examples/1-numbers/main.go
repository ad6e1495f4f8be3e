// Numbers and genes: an order number carries userID % 16, so it leads where its owner does.
package main

import (
	"context"
	"fmt"

	"github.com/shardgene/shardgene/examples/internal/demo"
	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/router"
)

func main() {
	ctx, layout := context.Background(), orderno.DefaultLayout()
	gen := demo.Must(orderno.New(ctx, orderno.Config{Layout: layout, Machine: orderno.Fixed(3)}))
	defer gen.Close()

	const userID = 37
	order := demo.Must(gen.Next(ctx, userID))
	parts := demo.Must(layout.Decode(order))
	fmt.Printf("a number of %d digits, from machine %d, with gene %d\n", len(order.String()), parts.Machine, parts.Gene)

	// A refund knows only its order, and gets the same gene.
	refund := demo.Must(gen.NextLike(ctx, order))

	r := demo.Must(router.New(router.Config{Layout: layout, Shards: []string{"db0", "db1", "db2", "db3"}}))
	fmt.Println("user:  ", demo.Must(r.ByKey(userID)))
	fmt.Println("order: ", demo.Must(r.ByNumber(order)))
	fmt.Println("refund:", demo.Must(r.ByNumber(refund)))
}
