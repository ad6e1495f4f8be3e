package shard_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/shardgene/shardgene/shard"
)

// A shop from before the genes. Sale n belongs to buyer n % 20 + 1, and has two lines and a refund of its own if n is even.

type Sale struct {
	ID      int64
	SaleNo  string `gorm:"size:32;uniqueIndex"`
	BuyerID int64  `gorm:"index"`
	Status  string `gorm:"size:20"`
	Cents   int64
	Lines   []Line
	Refunds []Refund `gorm:"foreignKey:Against;references:SaleNo"`
}

type Line struct {
	ID      int64
	SaleID  int64 `gorm:"index"`
	BuyerID int64
	Qty     int
}

type Refund struct {
	ID      int64
	Against string `gorm:"size:32;index"`
	BuyerID int64
	Cents   int64
}

const oldSales = 40

func saleNo(n int64) string { return fmt.Sprintf("SO2024%06d", n) }
func buyerOf(n int64) int64 { return n%20 + 1 }

func legacyTables() []shard.Table {
	return []shard.Table{
		{Model: &Sale{}, Key: "buyer_id", Numbers: []string{"id", "sale_no"}},
		{Model: &Line{}, Key: "buyer_id", Numbers: []string{"id"}, Parents: []string{"sale_id"}},
		{Model: &Refund{}, Key: "buyer_id", Numbers: []string{"id"}, Parents: []string{"against"}},
	}
}

// fillLegacy writes each sale, with its children, to the database that dbOf gives for its buyer.
func fillLegacy(t *testing.T, dbOf func(buyer int64) (db *gorm.DB, suffix string)) {
	t.Helper()
	for n := int64(1); n <= oldSales; n++ {
		buyer := buyerOf(n)
		db, suffix := dbOf(buyer)
		require.NoError(t, db.Table("sales"+suffix).Create(&Sale{ID: n, SaleNo: saleNo(n), BuyerID: buyer, Status: "paid", Cents: 100 * n}).Error)
		require.NoError(t, db.Table("lines"+suffix).Create([]Line{{2*n - 1, n, buyer, 1}, {2 * n, n, buyer, 2}}).Error)
		if n%2 == 0 {
			require.NoError(t, db.Table("refunds"+suffix).Create(&Refund{n / 2, saleNo(n), buyer, n}).Error)
		}
	}
}

// oneLegacyDatabase is the shop as it runs today.
func oneLegacyDatabase(t *testing.T, e engine, cfg gorm.Config) (db *gorm.DB, dsn string) {
	t.Helper()
	dsn, cfg.DisableForeignKeyConstraintWhenMigrating = e.newDSN(t), true
	db = e.plain(t, dsn, cfg)
	require.NoError(t, db.AutoMigrate(&Sale{}, &Line{}, &Refund{}, &Review{}))
	fillLegacy(t, func(int64) (*gorm.DB, string) { return db, "" })
	return db, dsn
}

// legacyWorld is the same shop after its split.
func legacyWorld(t *testing.T, e engine, suffixes bool, change func(*world)) *world {
	t.Helper()
	w := planWorld(t, e, suffixes)
	w.cfg.Tables, w.cfg.OldBelow, w.cfg.AutoScatter = legacyTables(), 1<<40, true
	if change != nil {
		change(w)
	}
	w.start(t)
	dbs := []*gorm.DB{w.direct(t, 0), w.direct(t, 1), w.direct(t, 2), w.direct(t, 3)}
	fillLegacy(t, func(buyer int64) (*gorm.DB, string) { return dbs[buyer%4], w.cfg.Shards[buyer%4].Suffix })
	return w
}
