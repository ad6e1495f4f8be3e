package bench

import (
	"context"
	"crypto/rand"
	"database/sql"
	"fmt"
	"math"
	"net"
	"sync/atomic"
	"testing"
	"time"

	driver "github.com/go-sql-driver/mysql"
	"github.com/stretchr/testify/require"
	"gorm.io/driver/mysql"
	"gorm.io/gorm"

	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard"
)

type Order struct {
	OrderNo    orderno.ID `gorm:"primaryKey;autoIncrement:false"`
	UserID     int64
	MerchantID int64 `gorm:"index"`
	Cents      int64
	Status     string `gorm:"size:20"`
	CreatedAt  time.Time
	UpdatedAt  time.Time
}

// install returns home with a cluster of these shards.
func install(t testing.TB, options gorm.Config, shards ...gorm.Dialector) (*gorm.DB, *shard.Cluster) {
	cfg := shard.Config{Generator: newGenerator(t), Tables: []shard.Table{{Model: &Order{}, Key: "user_id", Numbers: []string{"order_no"}}}}
	for i, dialector := range shards {
		cfg.Shards = append(cfg.Shards, shard.Shard{Name: fmt.Sprint("db", i), Dialector: dialector, Pool: shard.Pool{MaxIdle: 64}})
	}
	cluster, err := shard.New(cfg)
	require.NoError(t, err)
	t.Cleanup(func() { _ = cluster.Close() })
	db := openWith(t, mysql.Open(sharedMySQL.Get(t).NewDatabase(t)), options)
	require.NoError(t, db.Use(cluster))
	require.NoError(t, cluster.AutoMigrate(t.Context()))
	return db, cluster
}

// countingConn counts requests, each of which the driver writes at once.
type countingConn struct {
	*net.TCPConn
	sent *atomic.Int64
}

func (c countingConn) Write(packet []byte) (int, error) {
	c.sent.Add(1)
	return c.TCPConn.Write(packet)
}

// rivals are the same calls through the plugin, and through plain GORM on as many databases, which it chooses by hand.
type rivals struct {
	ours, plain way
	// sent counts the requests to all their databases.
	sent  atomic.Int64
	known [genes]orderno.ID
}

// way gives a user's database, and the number for a new order.
type way struct {
	db     func(user int64) *gorm.DB
	number func(user int64) (orderno.ID, error)
}

// newRivals passes each database as a DSN, or as the pool that wrap returns.
func newRivals(t testing.TB, shards int, options gorm.Config, wrap func(*sql.DB) gorm.ConnPool) *rivals {
	r, network := &rivals{}, "counted"+rand.Text()
	driver.RegisterDialContext(network, func(ctx context.Context, addr string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
		tcp, _ := conn.(*net.TCPConn)
		return countingConn{tcp, &r.sent}, err
	})
	database := func() gorm.Dialector {
		cfg, err := driver.ParseDSN(sharedMySQL.Get(t).NewDatabase(t))
		require.NoError(t, err)
		if cfg.Net = network; wrap == nil {
			return mysql.Open(cfg.FormatDSN())
		}
		connector, err := driver.NewConnector(cfg)
		require.NoError(t, err)
		pool := sql.OpenDB(connector)
		pool.SetMaxIdleConns(64)
		t.Cleanup(func() { _ = pool.Close() })
		return mysql.New(mysql.Config{Conn: wrap(pool)})
	}
	var dialectors []gorm.Dialector
	var plain []*gorm.DB
	for i := range shards {
		dialectors, plain = append(dialectors, database()), append(plain, openWith(t, database(), options))
		require.NoError(t, plain[i].AutoMigrate(&Order{}))
		if pool, _ := plain[i].DB(); wrap == nil {
			pool.SetMaxIdleConns(64)
		}
	}
	db, _ := install(t, options, dialectors...)
	for user := range r.known {
		order := Order{UserID: int64(genes + user)}
		require.NoError(t, db.Create(&order).Error)
		require.NoError(t, plain[user%shards].Create(&order).Error)
		r.known[user] = order.OrderNo
	}
	gen := newGenerator(t)
	r.ours = way{db: func(int64) *gorm.DB { return db }, number: func(int64) (orderno.ID, error) { return 0, nil }}
	r.plain = way{
		db:     func(user int64) *gorm.DB { return plain[int(user)%shards] },
		number: func(user int64) (orderno.ID, error) { return gen.Next(t.Context(), user) },
	}
	return r
}

func newRivalsWithoutIO(t testing.TB) *rivals {
	return newRivals(t, 1, gorm.Config{}, func(pool *sql.DB) gorm.ConnPool {
		empty := sql.OpenDB(nothing{})
		t.Cleanup(func() { _ = empty.Close() })
		return withoutIO{pool, empty}
	})
}

type call struct {
	name string
	run  func(by way, n int) error
}

func (r *rivals) calls() []call {
	return []call{
		{"query", func(by way, n int) error {
			for user := range int64(n) {
				if err := by.db(user).Take(&Order{}, "order_no = ?", r.known[user%genes]).Error; err != nil {
					return err
				}
			}
			return nil
		}},
		{"create", func(by way, n int) (err error) {
			for i := 0; i < n && err == nil; i++ {
				order := Order{UserID: int64(1024 + i), MerchantID: 1, Cents: 1999, Status: "new"}
				if order.OrderNo, err = by.number(order.UserID); err == nil {
					err = by.db(order.UserID).Create(&order).Error
				}
			}
			return err
		}},
	}
}

func (r *rivals) race(b *testing.B, turn int) {
	for _, c := range r.calls() {
		b.Run(c.name, func(b *testing.B) {
			sideBySide(b, turn,
				contender{"ours", func(n int) error { return c.run(r.ours, n) }},
				contender{"plain", func(n int) error { return c.run(r.plain, n) }})
			ours, plain := r.cost(b, c, r.ours), r.cost(b, c, r.plain)
			b.ReportMetric(ours.allocations-plain.allocations, "more-allocs")
			b.ReportMetric(ours.requests-plain.requests, "more-requests")
		})
	}
}

type cost struct{ allocations, requests float64 }

// cost takes the allocations of the best round, since the cluster's background jobs add theirs to any round that they run in.
func (r *rivals) cost(t testing.TB, c call, by way) cost {
	const rounds, runs = 10, 50
	before, allocations := r.sent.Load(), math.Inf(1)
	for range rounds {
		allocations = min(allocations, testing.AllocsPerRun(runs-1, func() {
			if err := c.run(by, 1); err != nil {
				t.Fatal(err)
			}
		}))
	}
	return cost{allocations, float64(r.sent.Load()-before) / (rounds * runs)}
}

func BenchmarkPluginWithoutIO(b *testing.B) { newRivalsWithoutIO(b).race(b, 256) }

func unwrapped(pool *sql.DB) gorm.ConnPool { return pool }

func BenchmarkPluginOnMySQL(b *testing.B) {
	for _, shards := range []int{1, 4} {
		b.Run(fmt.Sprint("shards=", shards), func(b *testing.B) {
			newRivals(b, shards, gorm.Config{}, nil).race(b, 32)
		})
	}
	b.Run("prepared", func(b *testing.B) {
		newRivals(b, 4, gorm.Config{PrepareStmt: true, SkipDefaultTransaction: true}, nil).race(b, 32)
	})
	b.Run("Conn", func(b *testing.B) { newRivals(b, 4, gorm.Config{}, unwrapped).race(b, 32) })
	b.Run("clients=64", func(b *testing.B) {
		r := newRivals(b, 4, gorm.Config{}, nil)
		for _, c := range r.calls() {
			by := func(w way) func(int) error { return byClients(64, func() error { return c.run(w, 8) }) }
			b.Run(c.name, func(b *testing.B) { sideBySide(b, 64, contender{"ours", by(r.ours)}, contender{"plain", by(r.plain)}) })
		}
	})
}

func TestThePluginAddsAtMostFourAllocations(t *testing.T) {
	r := newRivals(t, 1, gorm.Config{}, nil)
	for _, c := range r.calls() {
		require.LessOrEqual(t, r.cost(t, c, r.ours).allocations, r.cost(t, c, r.plain).allocations+4, c.name)
	}
}
