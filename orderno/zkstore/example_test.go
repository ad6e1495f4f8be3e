package zkstore_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/orderno/zkstore"
)

// This example needs a ZooKeeper, so the tests only compile it.
func Example() {
	// The client waits almost seven session timeouts for a silent server, so keep the timeout short.
	conn, _, err := zk.Connect([]string{"127.0.0.1:2181"}, 4*time.Second)
	if err != nil {
		log.Fatal(err)
	}
	defer conn.Close()
	store, err := zkstore.New(zkstore.Config{Conn: conn})
	if err != nil {
		log.Fatal(err)
	}
	gen, err := orderno.New(context.Background(), orderno.Config{Machine: store})
	if err != nil {
		log.Fatal(err)
	}
	defer gen.Close()
	fmt.Println("machine", gen.Stats().Machine)
}
