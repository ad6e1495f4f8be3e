// A dashboard: totals, a join with a table at home, a ranking and an export, all in the SQL of one database.
package main

import (
	"context"
	"fmt"

	"gorm.io/gorm"

	"github.com/shardgene/shardgene/examples/internal/demo"
	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard"
)

// User is not sharded, so it stays at home.
type User struct {
	ID   int64
	City string
}

type Order struct {
	OrderNo orderno.ID `gorm:"primaryKey"`
	UserID  int64
	Status  string
	Cents   int64
}

type line struct {
	Name   string
	Figure float64
}

func show(title string, query *gorm.DB) {
	var lines []line
	demo.Check(query.Scan(&lines).Error)
	fmt.Println(title, lines)
}

func averageByStatus(db *gorm.DB) *gorm.DB {
	return db.Model(&Order{}).Select("status AS name, AVG(cents) AS figure").Group("status").Order("status")
}

func main() {
	folder := demo.NewFolder()
	defer folder.Remove()
	db, cluster := folder.Cluster(shard.Table{Model: &Order{}, Key: "user_id", Numbers: []string{"order_no"}})
	demo.Check(db.AutoMigrate(&User{}))
	for user := int64(1); user <= 12; user++ {
		demo.Check(db.Create(&User{ID: user, City: []string{"Lima", "Oslo"}[user%2]}).Error)
		demo.Check(db.Create(&Order{UserID: user, Status: []string{"new", "paid", "paid"}[user%3], Cents: 100 * user}).Error)
	}

	ctx := shard.Scatter(context.Background())
	all := db.WithContext(ctx)
	show("average by status:", averageByStatus(all))
	show("cents by city:", all.Model(&Order{}).Joins("JOIN users ON users.id = orders.user_id").
		Select("city AS name, SUM(cents) AS figure").Group("city").Order("figure DESC"))
	ranked := all.Model(&Order{}).Select("status AS name, cents AS figure, RANK() OVER (PARTITION BY status ORDER BY cents DESC) AS place")
	show("top two by status:", all.Table("(?) AS ranked", ranked).Where("place <= 2").Order("name, place"))

	// The shards each add up their own rows, and one database finishes.
	route := demo.Must(cluster.Explain(ctx, func(tx *gorm.DB) *gorm.DB { return averageByStatus(tx).Find(&[]line{}) }))
	for i, step := range route.Steps {
		fmt.Println("step", i+1, "runs on", step.Shards)
	}

	// A stream may have any number of rows.
	rows := demo.Must(db.WithContext(shard.Stream(ctx)).Model(&Order{}).Select("user_id").Order("cents DESC").Rows())
	defer rows.Close()
	fmt.Print("export:")
	for rows.Next() {
		var user int64
		demo.Check(rows.Scan(&user))
		fmt.Print(" ", user)
	}
	demo.Check(rows.Err())
	fmt.Println()
}
