// Adopting a shop that has orders already: report first, then make its database the first shard.
package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"gorm.io/gorm"

	"github.com/shardgene/shardgene/examples/internal/demo"
	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard"
	"github.com/shardgene/shardgene/shard/config"
)

type User struct{ ID, Points int64 }

type Order struct {
	ID      int64
	OrderNo string `gorm:"size:32;uniqueIndex"`
	UserID  int64  `gorm:"index"`
	Status  string
	Refunds []Refund
}

type Refund struct {
	ID      int64
	OrderID int64 `gorm:"index"`
}

const configText = `
driver: sqlite
home: shop
shards: [{name: db0, dsn: shop}]
old_below: 1000000000 # above every old order number; a rolling deploy needs a time, as the manual tells
tables:
  - {name: orders, key: user_id, short_ids: id, numbers: order_no}
  - {name: refunds, short_ids: id, parents: order_id}
`

func main() {
	folder := demo.NewFolder()
	defer folder.Remove()
	path := folder.Path("shardgene.yaml")
	demo.Check(os.WriteFile(path, []byte(configText), 0o600))
	report(folder.Open("shop"), path)
	adopt(path)
}

// report runs today's code on today's database.
func report(db *gorm.DB, path string) {
	demo.Check(db.AutoMigrate(&User{}, &Order{}, &Refund{}))
	cfg := demo.Must(demo.Must(config.Load(path)).ClusterConfig(db, &Order{}, &Refund{}))
	reporter := demo.Must(shard.NewReporter(cfg))
	demo.Check(db.Use(reporter))

	for user := int64(1); user <= 3; user++ {
		demo.Check(db.Transaction(func(tx *gorm.DB) error {
			demo.Check(tx.Save(&User{ID: user, Points: 10}).Error)
			return tx.Create(&Order{OrderNo: fmt.Sprintf("SO20240101%06d", user), UserID: user}).Error
		}))
	}
	demo.Check(db.Model(&Order{}).Where("id IN ?", []int{1, 2}).Update("status", "paid").Error)
	demo.Check(db.Find(&[]Order{}, "status = ?", "paid").Error)

	// Printing a finding also gives its cause and its remedy.
	for _, f := range reporter.Findings() {
		fmt.Printf("%s:%d %d× %v\n", filepath.Base(f.File), f.Line, f.Count, f.Refusal.Err)
	}
}

// adopt is the next release, once those calls are mended.
func adopt(path string) {
	app := demo.Must(start(context.Background(), path))
	defer app.Close()
	db, gen := app.DB, app.Generator

	var old Order
	demo.Check(db.First(&old, "order_no = ?", "SO20240101000002").Error)
	refund := Refund{OrderID: old.ID}
	demo.Check(db.Create(&refund).Error)
	demo.Check(db.Preload("Refunds").First(&old, old.ID).Error)
	fmt.Printf("old order %d of user %d has %d refund, with the id %d\n", old.ID, old.UserID, len(old.Refunds), refund.ID)

	order := Order{UserID: 3}
	demo.Check(db.Create(&order).Error)
	fmt.Printf("a new order of user 3 has the id %d, and a number of %d digits and gene %d\n",
		order.ID, len(order.OrderNo), gen.Layout().Gene(demo.Must(orderno.Parse(order.OrderNo))))
	// On MySQL, shardgene move can now split the database.
}
