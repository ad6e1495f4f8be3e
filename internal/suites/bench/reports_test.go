package bench

import (
	"errors"
	"fmt"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/shardgene/shardgene/shard"
)

// dated spreads the orders over 90 days and four states.
func dated(b *testing.B, shards, orders int) stocked {
	s := stock(b, shards, orders)
	for _, db := range s.plain {
		require.NoError(b, db.Exec("UPDATE orders SET created_at = '2025-01-01' + INTERVAL user_id * 7919 % (90 * 86400) SECOND, "+
			"status = ELT(1 + user_id DIV 16 % 4, 'new', 'paid', 'shipped', 'closed'), cents = user_id % 9973").Error)
	}
	s.db = s.db.WithContext(shard.Scatter(b.Context()))
	return s
}

func report(db *gorm.DB) func(int) error {
	return func(n int) (err error) {
		for ; n > 0 && err == nil; n-- {
			var lines []struct {
				Day, Status   string
				Orders, Cents int64
			}
			err = db.Model(&Order{}).Select("DATE(created_at) AS day, status, COUNT(*) AS orders, SUM(cents) AS cents, AVG(cents)").
				Group("day, status").Order("day, status").Scan(&lines).Error
			if len(lines) != 360 {
				err = errors.Join(err, fmt.Errorf("the report has %d lines", len(lines)))
			}
		}
		return err
	}
}

// export reads all orders in an order, and calls seen for each. It scans into a struct's fields, or with GORM's ScanRows.
func export(db *gorm.DB, order string, byGORM bool, seen func()) func(int) error {
	return func(int) error {
		rows, err := db.WithContext(shard.Stream(db.Statement.Context)).Model(&Order{}).Order(order).Rows()
		if err != nil {
			return err
		}
		defer rows.Close()
		for o := new(Order); err == nil && rows.Next(); seen() {
			if byGORM {
				err = db.ScanRows(rows, o)
			} else {
				err = rows.Scan(&o.OrderNo, &o.UserID, &o.MerchantID, &o.Cents, &o.Status, &o.CreatedAt, &o.UpdatedAt)
			}
		}
		return errors.Join(err, rows.Err())
	}
}

func liveHeap() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

// heldByExport returns the most heap that an export has kept alive, at every 10,000th row.
func heldByExport(b *testing.B, db *gorm.DB) (most float64) {
	before, rows := liveHeap(), 0
	require.NoError(b, export(db, "order_no", false, func() {
		if rows++; rows%10_000 == 0 {
			most = max(most, liveHeap()-before)
		}
	})(1))
	return most
}

func BenchmarkReports(b *testing.B) {
	large, small, one := dated(b, 4, 1_000_000).db, dated(b, 4, 100_000).db, dated(b, 1, 1_000_000).plain[0]
	b.Run("by day and status", func(b *testing.B) {
		sideBySide(b, 1, contender{"ours", report(large)}, contender{"one", report(one)})
		b.ReportMetric(bytesPerCall(b, 3, report(large)), "1M-bytes")
		b.ReportMetric(bytesPerCall(b, 3, report(small)), "100k-bytes")
	})
	race := func(b *testing.B, order string, byGORM bool) {
		sideBySide(b, 1, contender{"one", export(one, order, byGORM, func() {})}, contender{"ours", export(large, order, byGORM, func() {})})
	}
	b.Run("export by ScanRows", func(b *testing.B) { race(b, "order_no", true) })
	b.Run("export by time", func(b *testing.B) { race(b, "created_at", false) })
	b.Run("export by Scan", func(b *testing.B) {
		race(b, "order_no", false)
		b.ReportMetric(heldByExport(b, large), "1M-held")
		b.ReportMetric(heldByExport(b, small), "100k-held")
	})
	b.Run("a page with a join to home", func(b *testing.B) {
		page := func(db *gorm.DB) func(int) error {
			require.NoError(b,
				db.Exec("CREATE TABLE IF NOT EXISTS merchants (id bigint PRIMARY KEY, name varchar(20)) SELECT 7 AS id, 'seven' AS name").Error)
			return byClients(1, func() error {
				return db.Model(&Order{}).Select("order_no, name").Joins("LEFT JOIN merchants ON id = merchant_id").
					Order("order_no DESC").Limit(20).Find(&[]map[string]any{}).Error
			})
		}
		sideBySide(b, 20, contender{"ours", page(large)}, contender{"one", page(one)})
	})
}
