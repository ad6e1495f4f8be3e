package shard_test

import (
	"database/sql"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/glebarez/sqlite"
	driver "github.com/go-sql-driver/mysql"
	"github.com/stretchr/testify/require"
	"gorm.io/driver/mysql"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/shardgene/shardgene/internal/testserver"
	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard"
)

var sharedMySQL testserver.SharedMySQL

func TestMain(m *testing.M) {
	_ = driver.SetLogger(&driver.NopLogger{})
	code := m.Run()
	sharedMySQL.Stop()
	os.Exit(code)
}

// User and Review stay at home.
type User struct {
	ID     int64
	Name   string `gorm:"size:40"`
	Items  int    // named like a sharded table
	Orders []Order
}

type Review struct {
	ID      int64
	OrderID orderno.ID
	Order   *Order `gorm:"foreignKey:OrderID;references:OrderNo"`
}

type Order struct {
	OrderNo    orderno.ID `gorm:"primaryKey"`
	UserID     int64      `gorm:"index;uniqueIndex:one_ref_per_user"`
	Ref        *string    `gorm:"size:40;uniqueIndex:one_ref_per_user"`
	MerchantID int64      `gorm:"index:by_merchant"`
	Status     string     `gorm:"size:20;index"`
	Amount     int64      `gorm:"check:amount_is_sane,amount >= 0"`
	Price      float64    `gorm:"type:decimal(10,2)"`
	Score      *int
	CreatedAt  time.Time
	UpdatedAt  time.Time
	DeletedAt  gorm.DeletedAt

	User    *User
	Items   []Item   `gorm:"foreignKey:OrderNo;references:OrderNo"`
	Payment *Payment `gorm:"foreignKey:OrderNo;references:OrderNo"`

	// Buyer is the name from which BeforeCreate finds the UserID.
	Buyer string `gorm:"-"`
}

func (o *Order) BeforeCreate(tx *gorm.DB) error {
	if o.Buyer == "" {
		return nil
	}
	var buyer User
	err := tx.First(&buyer, "name = ?", o.Buyer).Error
	o.UserID = buyer.ID
	return err
}

// Item has no key of its own.
type Item struct {
	ID      int64
	OrderNo orderno.ID `gorm:"index"`
	SKU     string     `gorm:"size:20"`
	Qty     int
}

// Payment has two numbers, one of them text, and an optional parent.
type Payment struct {
	ID      uint64
	PayNo   string `gorm:"size:32;uniqueIndex"`
	UserID  int64
	OrderNo orderno.ID
	Cents   int64
}

// Outbox has no number of its own.
type Outbox struct {
	OrderNo orderno.ID `gorm:"primaryKey"`
	Topic   string     `gorm:"primaryKey;size:20"`
}

func shopTables() []shard.Table {
	return []shard.Table{
		{Model: &Order{}, Key: "user_id", Numbers: []string{"order_no"}},
		{Model: &Item{}, Numbers: []string{"id"}, Parents: []string{"order_no"}},
		{Model: &Payment{}, Key: "UserID", Numbers: []string{"id", "pay_no"}, Parents: []string{"order_no"}},
		{Model: &Outbox{}, Parents: []string{"order_no"}},
	}
}

// engine makes empty databases of one kind.
type engine struct {
	name   string
	newDSN func(*testing.T) string
	open   func(dsn string) gorm.Dialector
}

var (
	onSQLite = engine{"sqlite", func(t *testing.T) string {
		return filepath.Join(t.TempDir(), "db") + "?_pragma=synchronous(off)&_pragma=foreign_keys(1)&_pragma=journal_mode(wal)"
	}, sqlite.Open}
	onMySQL = engine{"mysql", func(t *testing.T) string { return sharedMySQL.Get(t).NewDatabase(t) }, mysql.Open}
)

func eachEngine(t *testing.T, test func(*testing.T, engine)) {
	for _, e := range []engine{onSQLite, onMySQL} {
		t.Run(e.name, func(t *testing.T) { test(t, e) })
	}
}

var testTime = time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)

// plain opens a database without the plugin.
func (e engine) plain(t *testing.T, dsn string, cfg gorm.Config) *gorm.DB {
	t.Helper()
	cfg.Logger, cfg.NowFunc = logger.Discard, func() time.Time { return testTime }
	db, err := gorm.Open(e.open(dsn), &cfg)
	require.NoError(t, err)
	pool, err := db.DB()
	require.NoError(t, err)
	t.Cleanup(func() { _ = pool.Close() })
	return db
}

// newGenerator returns a generator whose clock stands still after its start,
// so that two of them issue the same numbers for the same calls.
func newGenerator(t *testing.T, layout orderno.Layout) *orderno.Generator {
	t.Helper()
	return newTickingGenerator(t, layout, new(atomic.Int64))
}

func newTickingGenerator(t *testing.T, layout orderno.Layout, ticks *atomic.Int64) *orderno.Generator {
	t.Helper()
	gen, err := orderno.New(t.Context(), orderno.Config{
		Layout: layout, Machine: orderno.Fixed(1),
		Now: func() time.Time { return testTime.Add(time.Duration(ticks.Load()) * time.Millisecond) },
	})
	require.NoError(t, err)
	t.Cleanup(func() { _ = gen.Close() })
	ticks.Add(1)
	return gen
}

// world is a home database and four shards, where user u lives on shard u % 4.
type world struct {
	engine
	cfg     shard.Config
	gormCfg gorm.Config
	homeDSN string
	dsns    []string

	cluster *shard.Cluster
	db      *gorm.DB
}

// planWorld creates the databases. With suffixes, shards 0 and 2 share one, and 1 and 3 another.
func planWorld(t *testing.T, e engine, suffixes bool) *world {
	t.Helper()
	w := &world{engine: e, homeDSN: e.newDSN(t), cfg: shard.Config{Logger: slog.New(slog.DiscardHandler), Tables: shopTables()}}
	w.gormCfg.IgnoreRelationshipsWhenMigrating = true
	for i := range 4 {
		s := shard.Shard{Name: fmt.Sprint("db", i)}
		if suffixes {
			s.Suffix = fmt.Sprint("_0", i)
		}
		if suffixes && i >= 2 {
			w.dsns = append(w.dsns, w.dsns[i-2])
		} else {
			w.dsns = append(w.dsns, e.newDSN(t))
		}
		w.cfg.Shards = append(w.cfg.Shards, s)
	}
	return w
}

// install starts a new instance of the application on the world's databases.
func (w *world) install(t *testing.T) (err error) {
	t.Helper()
	for i := range w.cfg.Shards {
		w.cfg.Shards[i].Dialector = w.open(w.dsns[i])
	}
	cluster, err := shard.New(w.cfg)
	if err != nil {
		return err
	}
	t.Cleanup(func() { require.NoError(t, cluster.Close()) })
	w.cluster, w.db = cluster, w.plain(t, w.homeDSN, w.gormCfg)
	return w.db.Use(cluster)
}

func (w *world) start(t *testing.T) *world {
	t.Helper()
	require.NoError(t, w.install(t))
	require.NoError(t, w.cluster.AutoMigrate(t.Context()))
	require.NoError(t, w.db.AutoMigrate(&User{}, &Review{}))
	return w
}

func newWorld(t *testing.T, e engine) *world {
	t.Helper()
	return planWorld(t, e, false).start(t)
}

// direct opens a shard's database behind the plugin's back.
func (w *world) direct(t *testing.T, i int) *gorm.DB {
	t.Helper()
	return w.plain(t, w.dsns[i], gorm.Config{})
}

// asked returns how many statements f sent to each shard.
func (w *world) asked(f func()) []int64 {
	before := w.cluster.Stats().Shards
	f()
	counts := make([]int64, len(before))
	for i, after := range w.cluster.Stats().Shards {
		counts[i] = after.Statements - before[i].Statements
	}
	return counts
}

func (w *world) order(t *testing.T, user int64) Order {
	t.Helper()
	order := Order{UserID: user, Status: "new", Amount: 10, Items: []Item{{SKU: "a", Qty: 1}, {SKU: "b", Qty: 2}}}
	require.NoError(t, w.db.Create(&order).Error)
	return order
}

// requirePlaced reads every shard directly, checks each gene column of each
// row by plain arithmetic, and returns the number of rows per table.
func (w *world) requirePlaced(t *testing.T) map[string]int {
	t.Helper()
	counts := map[string]int{}
	for i, s := range w.cfg.Shards {
		db := w.direct(t, i)
		for table, columns := range map[string][]string{
			"orders": {"user_id", "order_no"}, "items": {"id", "order_no"},
			"payments": {"user_id", "id", "pay_no", "order_no"}, "outboxes": {"order_no"},
		} {
			var genes []int64
			for _, column := range columns {
				var values []sql.NullString
				require.NoError(t, db.Table(table+s.Suffix).Order(columns[0]+", order_no").Pluck(column, &values).Error)
				for row, value := range values {
					n, _ := strconv.ParseInt(value.String, 10, 64)
					gene := n >> 12 & 15
					if column == "user_id" {
						gene = n % 16
					}
					if column == columns[0] {
						genes = append(genes, gene)
					}
					if n != 0 || column == columns[0] {
						require.Equal(t, genes[row], gene, "%s.%s = %d", table, column, n)
						require.EqualValues(t, i, gene%4, "%s.%s = %d lies on %s", table, column, n, s.Name)
					}
				}
			}
			counts[table] += len(genes)
		}
	}
	return counts
}

func requireRefused(t *testing.T, err, sentinel error, table string) {
	t.Helper()
	require.ErrorIs(t, err, sentinel)
	var refusal *shard.RefusalError
	require.ErrorAs(t, err, &refusal)
	require.Equal(t, table, refusal.Table)
	require.NotEmpty(t, refusal.Cause)
	require.NotEmpty(t, refusal.Remedy)
}
