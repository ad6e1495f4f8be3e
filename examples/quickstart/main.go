// Quickstart creates orders for many users on four shards, and finds one by its number alone.
//
//	go run ./examples/quickstart
//	go run ./examples/quickstart -mysql DSN0 -mysql DSN1 -mysql DSN2 -mysql DSN3
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/glebarez/sqlite"
	"gorm.io/driver/mysql"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard"
)

const users, ordersEach = 100, 3

// Order is sharded by UserID, whose gene is also in OrderNo.
type Order struct {
	OrderNo orderno.ID `gorm:"primaryKey"`
	UserID  int64      `gorm:"index"`
	Receipt string     `gorm:"size:40"`
	Cents   int64
}

// TableName keeps the example away from any real orders table.
func (Order) TableName() string { return "quickstart_orders" }

func main() {
	var dsns []string
	flag.Func("mysql", "the `DSN` of an empty MySQL database, such as user:password@tcp(127.0.0.1:3306)/shop0; give it once per shard",
		func(dsn string) error { dsns = append(dsns, dsn); return nil })
	flag.Parse()
	if flag.NArg() > 0 {
		fmt.Fprintln(os.Stderr, "quickstart: it takes no arguments; put -mysql before each DSN")
		os.Exit(2)
	}
	if err := run(context.Background(), os.Stdout, dsns); err != nil {
		fmt.Fprintln(os.Stderr, "quickstart:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, out io.Writer, dsns []string) error {
	var shards []shard.Shard
	for i, dsn := range dsns {
		shards = append(shards, shard.Shard{Name: fmt.Sprint("db", i), Dialector: mysql.Open(dsn)})
	}
	if len(dsns) == 0 {
		dir, err := os.MkdirTemp("", "quickstart")
		if err != nil {
			return err
		}
		defer os.RemoveAll(dir)
		for i := range 4 {
			name := fmt.Sprint("db", i)
			shards = append(shards, shard.Shard{Name: name, Dialector: sqlite.Open(filepath.Join(dir, name))})
		}
	}

	cluster, err := shard.New(shard.Config{
		Shards: shards,
		Tables: []shard.Table{{Model: &Order{}, Key: "user_id", Numbers: []string{"order_no"}}},
	})
	if err != nil {
		return err
	}
	defer cluster.Close()

	// Home keeps the unsharded tables. Here the first shard's database serves as that too.
	db, err := gorm.Open(shards[0].Dialector, &gorm.Config{Logger: logger.Discard})
	if err != nil {
		return fmt.Errorf("opening db0: %w", err)
	}
	if home, err := db.DB(); err == nil {
		defer home.Close()
	}
	if err := db.Use(cluster); err != nil {
		return err
	}
	if err := cluster.AutoMigrate(ctx); err != nil {
		return err
	}

	order, err := createOrders(db)
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "Created %d orders for %d users.\n\n", users*ordersEach, users)
	return errors.Join(
		showNumber(ctx, out, cluster.Generator().Layout(), cluster, order),
		showRows(ctx, out, cluster),
		showQueries(ctx, out, db, cluster, order),
	)
}

// createOrders returns the last order.
func createOrders(db *gorm.DB) (order Order, err error) {
	run := time.Now().UnixMilli()
	for i := range int64(users * ordersEach) {
		order = Order{UserID: 1002 + i%users, Receipt: fmt.Sprintf("R%d-%d", run, i), Cents: 500 + i}
		if err := db.Create(&order).Error; err != nil { // fills in OrderNo
			return order, err
		}
	}
	return order, nil
}

func showNumber(ctx context.Context, out io.Writer, layout orderno.Layout, cluster *shard.Cluster, order Order) error {
	parts, err := layout.Decode(order.OrderNo)
	if err != nil {
		return err
	}
	place, err := cluster.ByNumber(ctx, order.OrderNo)
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "Order %s of user %d:\n", order.OrderNo, order.UserID)
	fmt.Fprintf(out, "  time      %s\n  machine   %d\n", parts.Time.Format("2006-01-02 15:04:05.000 MST"), parts.Machine)
	fmt.Fprintf(out, "  gene      %d = %d %% %d\n", parts.Gene, order.UserID, layout.Capacity().Genes)
	fmt.Fprintf(out, "  sequence  %d\n  shard     %s\n\n", parts.Sequence, place.Shard)
	return nil
}

func showRows(ctx context.Context, out io.Writer, cluster *shard.Cluster) error {
	fmt.Fprintln(out, "Rows per shard:")
	return cluster.Each(ctx, func(_ context.Context, place shard.Place) error {
		var rows int64
		if err := place.DB.Model(&Order{}).Count(&rows).Error; err != nil {
			return err
		}
		fmt.Fprintf(out, "  %s  %d\n", place.Shard, rows)
		return nil
	})
}

func showQueries(ctx context.Context, out io.Writer, db *gorm.DB, cluster *shard.Cluster, order Order) error {
	sent := func() (total int64) {
		for _, usage := range cluster.Stats().Shards {
			total += usage.Statements
		}
		return total
	}
	fmt.Fprintln(out, "\nQueries to find that order:")
	for _, way := range []struct {
		name  string
		query *gorm.DB
	}{
		{"by its number", db.Where("order_no = ?", order.OrderNo)},
		{"by its receipt (no gene: a broadcast)", db.WithContext(shard.Scatter(ctx)).Where("receipt = ?", order.Receipt)},
	} {
		before := sent()
		var found Order
		if err := way.query.First(&found).Error; err != nil {
			return err
		}
		fmt.Fprintf(out, "  %d %s, found user %d\n", sent()-before, way.name, found.UserID)
	}
	return nil
}
