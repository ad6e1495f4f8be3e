// This program has a SQLite driver of its own. It lists its drivers, and loads each config that it is given.
package main

import (
	"database/sql"
	"fmt"
	"os"

	_ "modernc.org/sqlite"

	"github.com/shardgene/shardgene/shard/config"
)

func main() {
	fmt.Println(sql.Drivers())
	for _, path := range os.Args[1:] {
		_, err := config.Load(path)
		fmt.Println(err)
	}
}
