package router_test

import (
	"fmt"
	"log"

	"github.com/shardgene/shardgene/router"
)

func Example() {
	r, err := router.New(router.Config{Shards: []string{"db0", "db1"}})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(r.ByKey(37))
	fmt.Println(r.ByNumber(2006924430236012544))
	// Output:
	// db1 (gene 5) <nil>
	// db1 (gene 5) <nil>
}
