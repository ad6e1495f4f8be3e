// Direct look-up: from the number that a customer reads out to the one database that has the row.
package main

import (
	"context"
	"fmt"

	"github.com/shardgene/shardgene/examples/internal/demo"
	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard"
)

type Order struct {
	OrderNo orderno.ID `gorm:"primaryKey"`
	UserID  int64
}

func main() {
	folder := demo.NewFolder()
	defer folder.Remove()
	db, cluster := folder.Cluster(shard.Table{Model: &Order{}, Key: "user_id", Numbers: []string{"order_no"}})
	order := Order{UserID: 42}
	demo.Check(db.Create(&order).Error)

	// Parse takes digits only, so what a spreadsheet has rounded is never routed.
	_, err := orderno.Parse("2.13633E+18")
	fmt.Println(err)

	id := demo.Must(orderno.Parse(order.OrderNo.String()))
	place := demo.Must(cluster.ByNumber(context.Background(), id))
	var found Order
	demo.Check(place.DB.First(&found, id).Error)
	fmt.Printf("user %d, in table %s on %s\n", found.UserID, place.Tables["orders"], place.Shard)
}
