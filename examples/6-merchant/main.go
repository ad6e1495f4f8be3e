// A merchant's listing: its orders lie on every shard, so the read is scattered and merged.
package main

import (
	"context"
	"fmt"
	"math"

	"github.com/shardgene/shardgene/examples/internal/demo"
	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard"
)

type Order struct {
	OrderNo    orderno.ID `gorm:"primaryKey"`
	UserID     int64
	MerchantID int64 `gorm:"index"`
	Cents      int64
}

func main() {
	folder := demo.NewFolder()
	defer folder.Remove()
	db, _ := folder.Cluster(shard.Table{Model: &Order{}, Key: "user_id", Numbers: []string{"order_no"}})
	for user := int64(1); user <= 14; user++ {
		demo.Check(db.Create(&Order{UserID: user, MerchantID: user % 2, Cents: 100 * user}).Error)
	}

	everywhere := db.WithContext(shard.Scatter(context.Background()))
	var total int64
	demo.Check(everywhere.Model(&Order{}).Where("merchant_id = ?", 1).Select("SUM(cents)").Scan(&total).Error)
	fmt.Println("cents in all:", total)

	// Each page starts after the last number seen. With OFFSET, the servers would read all earlier pages too.
	for last := orderno.ID(math.MaxInt64); ; {
		var page []Order
		demo.Check(everywhere.Where("merchant_id = ? AND order_no < ?", 1, last).Order("order_no DESC").Limit(3).Find(&page).Error)
		if len(page) == 0 {
			return
		}
		var users []int64
		for _, order := range page {
			users, last = append(users, order.UserID), order.OrderNo
		}
		fmt.Println("newest first, users", users)
	}
}
