package bench

import (
	"context"
	"fmt"
	"math/bits"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"gorm.io/driver/mysql"
	"gorm.io/gorm"

	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard"
)

// installShards returns home with a cluster in which shard i has a suffix in database i % len(dsns).
func installShards(b *testing.B, geneBits, shards int, pool shard.Pool, dsns ...string) *gorm.DB {
	layout, err := orderno.LayoutFor(geneBits)
	require.NoError(b, err)
	gen, err := orderno.New(b.Context(), orderno.Config{Layout: layout, Machine: orderno.Fixed(1)})
	require.NoError(b, err)
	cfg := shard.Config{Generator: gen, Tables: []shard.Table{{Model: &Order{}, Key: "user_id", Numbers: []string{"order_no"}}}}
	for i := range shards {
		cfg.Shards = append(cfg.Shards,
			shard.Shard{Name: fmt.Sprint("s", i), Suffix: fmt.Sprint("_", i), Dialector: mysql.Open(dsns[i%len(dsns)]), Pool: pool})
	}
	cluster, err := shard.New(cfg)
	require.NoError(b, err)
	b.Cleanup(func() { _, _ = cluster.Close(), gen.Close() })
	db := open(b, mysql.Open(sharedMySQL.Get(b).NewDatabase(b)))
	require.NoError(b, db.Use(cluster))
	require.NoError(b, cluster.AutoMigrate(b.Context()))
	return db
}

// BenchmarkOverload has 200 callers run transactions of 50 ms on 2 connections
// for 40 s, which is well past the trust period. Any error fails it.
func BenchmarkOverload(b *testing.B) {
	server := sharedMySQL.Get(b)
	limited := func() *gorm.DB {
		db := open(b, mysql.Open(server.NewDatabase(b)))
		pool, err := db.DB()
		require.NoError(b, err)
		pool.SetMaxOpenConns(2)
		return db
	}
	plain := limited()
	require.NoError(b, plain.AutoMigrate(&Order{}))
	withConn, _ := install(b, gorm.Config{}, mysql.New(mysql.Config{Conn: limited().ConnPool}))
	contenders := map[string]*gorm.DB{"plain": plain, "conn": withConn,
		"dsn": installShards(b, 4, 1, shard.Pool{MaxOpen: 2}, server.NewDatabase(b))}
	calls, numbers := map[string]*atomic.Int64{"plain": {}, "conn": {}, "dsn": {}}, newGenerator(b)
	for b.Loop() {
		running, stop := context.WithTimeout(b.Context(), 40*time.Second)
		var callers errgroup.Group
		for name, db := range contenders {
			for user := range int64(200) {
				callers.Go(func() (err error) {
					for err == nil && running.Err() == nil {
						err = slowCheckout(db, numbers, user+1)
						if running.Err() == nil {
							calls[name].Add(1)
						}
					}
					return err
				})
			}
		}
		require.NoError(b, callers.Wait())
		stop()
	}
	b.ReportMetric(0, "ns/op")
	for name, n := range calls {
		b.ReportMetric(float64(n.Load())/float64(b.N), name+"-calls")
	}
}

func slowCheckout(db *gorm.DB, numbers *orderno.Generator, user int64) error {
	return db.Transaction(func(tx *gorm.DB) error {
		number, err := numbers.Next(context.Background(), user)
		if err != nil {
			return err
		}
		if err := tx.Create(&Order{OrderNo: number, UserID: user}).Error; err != nil {
			return err
		}
		time.Sleep(50 * time.Millisecond)
		return tx.Take(&Order{}, number).Error
	})
}

// BenchmarkManyShards looks up an order of each shard in turn, in 16 databases.
func BenchmarkManyShards(b *testing.B) {
	var contenders []contender
	for _, shards := range []int{1024, 256, 16} {
		dsns := make([]string, 16)
		for i := range dsns {
			dsns[i] = sharedMySQL.Get(b).NewDatabase(b)
		}
		db, orders := installShards(b, bits.Len(uint(shards-1)), shards, shard.Pool{}, dsns...), make([]Order, shards)
		for i := range orders {
			orders[i].UserID = int64(shards + i)
			require.NoError(b, db.Create(&orders[i]).Error)
		}
		contenders = append(contenders, contender{fmt.Sprint(shards), func(n int) (err error) {
			for i := 0; i < n && err == nil; i++ {
				err = db.Take(&Order{}, "order_no = ?", orders[i%shards].OrderNo).Error
			}
			return err
		}})
	}
	b.Run("look-up", func(b *testing.B) { sideBySide(b, 1024, contenders...) })
}
