package costs

import (
	"database/sql"
	"fmt"
	"log/slog"
	"math/bits"
	"os"
	"testing"
	"time"

	driver "github.com/go-sql-driver/mysql"
	"github.com/stretchr/testify/require"
	"gorm.io/driver/mysql"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/shardgene/shardgene/internal/testserver"
	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard"
	"github.com/shardgene/shardgene/shard/shardsql"
)

var sharedMySQL testserver.SharedMySQL

func TestMain(m *testing.M) {
	code := m.Run()
	sharedMySQL.Stop()
	os.Exit(code)
}

// User and Shop stay at home.
type User struct {
	ID     int64
	Name   string `gorm:"size:40;index"`
	City   string `gorm:"size:40;index"`
	Points int64
}

type Shop struct {
	ID   int64
	Rate float64 `gorm:"type:decimal(4,3)"`
}

type Order struct {
	OrderNo    orderno.ID `gorm:"primaryKey;autoIncrement:false"`
	UserID     int64      `gorm:"index"`
	MerchantID int64      `gorm:"index"`
	Cents      int64
	Status     string    `gorm:"size:20"`
	Address    string    `gorm:"size:200"`
	CreatedAt  time.Time `gorm:"index"`
	UpdatedAt  time.Time
	DeletedAt  gorm.DeletedAt

	User  *User
	Items []Item `gorm:"foreignKey:OrderNo;references:OrderNo"`
}

type Item struct {
	ID      orderno.ID `gorm:"primaryKey;autoIncrement:false"`
	OrderNo orderno.ID `gorm:"index"`
	Qty     int32
}

type Payment struct {
	ID     orderno.ID `gorm:"primaryKey;autoIncrement:false"`
	UserID int64
	Ref    string `gorm:"size:40;uniqueIndex"`
}

const databases, merchants, cities, ordersPerUser = 4, 10, 40, 10

// side is the application on one database, or on shards.
type side struct {
	db    *gorm.DB
	sql   *sql.DB
	meter *meter
	// number gives a new row its number, where no plugin does.
	number  func(user int64) orderno.ID
	start   func() (stop func(), err error)
	migrate func() error
}

// shop has the same rows on one database, and on shards that are suffixes in four databases.
type shop struct {
	plain, ours    side
	shards, orders int
	// numbers has those of 100 orders of as many users.
	numbers []orderno.ID
}

func connect(dsn string) (*gorm.DB, func(), error) {
	db, err := gorm.Open(mysql.Open(dsn), &gorm.Config{Logger: logger.Discard, IgnoreRelationshipsWhenMigrating: true})
	if err != nil {
		return nil, nil, err
	}
	pool, err := db.DB()
	return db, func() { _ = pool.Close() }, err
}

func newShop(t testing.TB, shards, orders int) *shop {
	server, m := sharedMySQL.Get(t), newMeter()
	layout, err := orderno.LayoutFor(max(bits.Len(uint(shards-1)), 4))
	require.NoError(t, err)
	gen, err := orderno.New(t.Context(), orderno.Config{Layout: layout, Machine: orderno.Fixed(1), Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	t.Cleanup(func() { _ = gen.Close() })
	dsns := make([]string, databases+2)
	for i := range dsns {
		dsns[i] = m.dsn(server.NewDatabase(t))
	}
	home, one := dsns[databases], dsns[databases+1]
	start := func(gen *orderno.Generator) (*gorm.DB, *shard.Cluster, func(), error) {
		cfg := shard.Config{Generator: gen, Layout: layout, AtomicCommit: true, Logger: slog.New(slog.DiscardHandler), Tables: []shard.Table{
			{Model: &Order{}, Key: "user_id", Numbers: []string{"order_no"}},
			{Model: &Item{}, Numbers: []string{"id"}, Parents: []string{"order_no"}},
			{Model: &Payment{}, Key: "user_id", Numbers: []string{"id"}, Lookups: []string{"ref"}},
		}}
		for i := range shards {
			cfg.Shards = append(cfg.Shards,
				shard.Shard{Name: fmt.Sprint("s", i), Dialector: mysql.Open(dsns[i%databases]), Suffix: fmt.Sprint("_", i)})
		}
		cluster, err := shard.New(cfg)
		require.NoError(t, err)
		db, closeHome, err := connect(home)
		require.NoError(t, err)
		return db, cluster, func() { _ = cluster.Close(); closeHome() }, db.Use(cluster)
	}

	s := &shop{shards: shards, orders: orders}
	db, cluster, stop, err := start(gen)
	t.Cleanup(stop)
	require.NoError(t, err)
	s.ours = side{db: db.WithContext(shard.Scatter(t.Context())), sql: shardsql.OpenDB(cluster), meter: m,
		number:  func(int64) orderno.ID { return 0 },
		start:   func() (func(), error) { _, _, stop, err := start(nil); return stop, err },
		migrate: func() error { return cluster.AutoMigrate(t.Context()) },
	}
	plain, stop, err := connect(one)
	require.NoError(t, err)
	t.Cleanup(stop)
	s.plain = side{db: plain.WithContext(t.Context()), meter: m,
		number:  func(user int64) orderno.ID { id, _ := gen.Next(t.Context(), user); return id },
		start:   func() (func(), error) { _, stop, err := connect(one); return stop, err },
		migrate: func() error { return plain.AutoMigrate(&Order{}, &Item{}, &Payment{}) },
	}
	s.plain.sql, err = plain.DB()
	require.NoError(t, err)
	for _, on := range []side{s.plain, s.ours} {
		require.NoError(t, on.migrate())
		require.NoError(t, on.db.AutoMigrate(&User{}, &Shop{}))
		require.NoError(t, on.db.Create(&Payment{ID: on.number(7), UserID: 7, Ref: "known"}).Error)
	}
	s.fill(t, layout, dsns)
	require.NoError(t, plain.Model(&Order{}).Group("user_id").Order("user_id").Limit(100).Pluck("MIN(order_no)", &s.numbers).Error)
	return s
}

// fill writes the rows into the one database, and copies them to their shards. Each order has a random buyer and seller.
func (s *shop) fill(t testing.TB, layout orderno.Layout, dsns []string) {
	name := func(i int) string {
		parsed, err := driver.ParseDSN(dsns[i])
		require.NoError(t, err)
		return parsed.DBName
	}
	run := func(format string, args ...any) {
		require.NoError(t, s.plain.db.Exec(fmt.Sprintf(format, args...)).Error)
	}
	const series = "INSERT /*+ SET_VAR(cte_max_recursion_depth = 1M) */ INTO %s " +
		"WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < %d) "
	users, genes := s.orders/ordersPerUser, layout.Capacity().Genes
	geneAt := 0
	for layout.Gene(1<<geneAt) != 1 {
		geneAt++
	}
	run(series+"SELECT i, CONCAT('buyer ', i), CONCAT('city ', CRC32(i) %% %d), 0 FROM n", "users", users, cities)
	run(series+"SELECT i, i / 100 FROM n", "shops", merchants)
	run(series+`SELECT (1 << 36) + i * 1000 << 22 | u %% %d << %d, u, 1 + CRC32(MD5(-i)) %% %d, i * 7919 %% 9973,
		ELT(1 + i %% 4, 'new', 'paid', 'shipped', 'closed'), CONCAT(i, ' Long Street, Flat 12, Second Floor, Old Town, Some Province'),
		at, at, NULL FROM (SELECT i, 1 + CRC32(MD5(i)) %% %d AS u, '2025-01-01' + INTERVAL i * %d SECOND AS at FROM n) drawn`,
		"orders", s.orders, genes, geneAt, merchants, users, 500*86400/s.orders)
	run("INSERT INTO items SELECT order_no + (1 << 22), order_no, 1 + cents %% 3 FROM orders")
	for _, table := range []string{"users", "shops"} {
		run("INSERT INTO %s.%s SELECT * FROM %[2]s", name(databases), table)
		run("ANALYZE TABLE %s.%s, %[2]s", name(databases), table)
	}
	run("CREATE TABLE placed (shard int, order_no bigint, PRIMARY KEY (shard, order_no)) SELECT user_id %% %d AS shard, order_no FROM orders",
		s.shards)
	for _, table := range []string{"orders", "items"} {
		run("ANALYZE TABLE %s", table)
		for i := range s.shards {
			run("INSERT INTO %s.%s_%d SELECT t.* FROM placed JOIN %[2]s t USING (order_no) WHERE shard = %[3]d", name(i%databases), table, i)
			run("ANALYZE TABLE %s.%s_%d", name(i%databases), table, i)
		}
	}
}
