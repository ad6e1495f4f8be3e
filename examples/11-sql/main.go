// The same shards through database/sql, as sqlx, bun, xorm or ent would use them. No model is needed.
package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/shardgene/shardgene/examples/internal/demo"
	"github.com/shardgene/shardgene/shard"
	"github.com/shardgene/shardgene/shard/shardsql"
)

func main() {
	folder := demo.NewFolder()
	defer folder.Remove()
	for _, s := range folder.Shards() { // in production, shardgene migrate does this
		demo.Check(folder.Open(s.Name).Exec("CREATE TABLE orders (order_no integer PRIMARY KEY, user_id bigint, cents bigint)").Error)
	}
	_, cluster := folder.Cluster(shard.Table{Name: "orders", Key: "user_id", Numbers: []string{"order_no"}})
	db, ctx := shardsql.OpenDB(cluster), context.Background()
	defer db.Close()

	// The number is filled in, as an auto-increment id would be.
	number := demo.Must(demo.Must(db.ExecContext(ctx, "INSERT INTO orders (user_id, cents) VALUES (?, ?)", 37, 1999)).LastInsertId())
	var user, cents int64
	demo.Check(db.QueryRowContext(ctx, "SELECT user_id FROM orders WHERE order_no = ?", number).Scan(&user))
	fmt.Println("the number leads to user", user)

	// The numbers of a batch are not consecutive, so they must be collected.
	const batch = "INSERT INTO orders (user_id, cents) VALUES (38, 100), (38, 200)"
	_, err := db.ExecContext(ctx, batch)
	fmt.Println("a batch alone is refused:", errors.Is(err, shard.ErrUnsupported))
	collecting, ids := shardsql.CollectIDs(ctx)
	demo.Must(db.ExecContext(collecting, batch))
	fmt.Println("collected", len(ids()), "numbers")

	// Hints are in the context, as with GORM.
	demo.Check(db.QueryRowContext(shard.Scatter(ctx), "SELECT SUM(cents) FROM orders").Scan(&cents))
	fmt.Println("all shards have", cents, "cents")
}
