package orderno_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log"

	"github.com/shardgene/shardgene/orderno"
)

func ExampleGenerator_Next() {
	ctx := context.Background()
	gen, err := orderno.New(ctx, orderno.Config{Machine: orderno.Fixed(3)})
	if err != nil {
		log.Fatal(err)
	}
	defer gen.Close()
	id, err := gen.Next(ctx, 37)
	fmt.Println(gen.Layout().Gene(id), err)
	// Output: 5 <nil>
}

func ExampleLayout_Decode() {
	parts, err := orderno.DefaultLayout().Decode(2006924430236012544)
	fmt.Println(parts.Time, parts.Machine, parts.Gene, err)
	// Output: 2026-01-02 03:04:05.678 +0000 UTC 5 5 <nil>
}

func ExampleLayoutFor() {
	layout, err := orderno.LayoutFor(6)
	fmt.Println(layout.Capacity().Genes, "shards at most,", layout.Capacity().Machines, "machines", err)
	// Output: 64 shards at most, 15 machines <nil>
}

func ExampleID() {
	text, err := json.Marshal(orderno.ID(2006924430236012544))
	fmt.Println(string(text), err)
	// Output: "2006924430236012544" <nil>
}
