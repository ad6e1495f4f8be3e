package costs

import (
	"crypto/rand"
	"errors"
	"fmt"
	"hash/fnv"

	"gorm.io/gorm"

	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard"
)

// call is one thing that a shop does. Its result must be the same on one database and on shards.
type call struct {
	name string
	run  func(on side) (result string, err error)
	// most is what it may cost on shards. A zero sets no limit.
	most cost
	// undo, unless nil, restores the rows afterwards.
	undo func(on side) error
	// background is true if all statements count, also those on the catalog.
	background bool
	// atOnce is true if most of its round trips must go to all databases at once.
	atOnce bool
}

const kib = 1 << 10

// find returns a call's function that reads orders.
func find(query func(*gorm.DB) *gorm.DB) func(side) (string, error) {
	return func(on side) (string, error) {
		var orders []Order
		err := query(on.db).Find(&orders).Error
		if len(orders) == 0 {
			err = errors.Join(err, errors.New("no order was found"))
		}
		return digest(orders), err
	}
}

func digest(orders []Order) string {
	sum := fnv.New64()
	for _, o := range orders {
		fmt.Fprint(sum, o.OrderNo, o.Address, o.CreatedAt, o.User, o.Items)
	}
	return fmt.Sprint(len(orders), " orders, ", sum.Sum64())
}

func report(query string) func(side) (string, error) {
	return func(on side) (string, error) {
		var lines []struct{ Label, Figure string }
		err := on.db.Raw(query).Scan(&lines).Error
		return fmt.Sprint(lines), err
	}
}

func export(order string) func(side) (string, error) {
	return func(on side) (string, error) {
		rows, err := on.db.WithContext(shard.Stream(on.db.Statement.Context)).Model(&Order{}).Order(order).Rows()
		if err != nil {
			return "", err
		}
		defer rows.Close()
		var sum orderno.ID
		for o := new(Order); err == nil && rows.Next(); sum = sum*31 + o.OrderNo {
			err = rows.Scan(&o.OrderNo, &o.UserID, &o.MerchantID, &o.Cents, &o.Status, &o.Address, &o.CreatedAt, &o.UpdatedAt, &o.DeletedAt)
		}
		return fmt.Sprint(sum), errors.Join(err, rows.Err())
	}
}

func sellersPage(order string, page int) func(side) (string, error) {
	return find(func(db *gorm.DB) *gorm.DB {
		return db.Where("merchant_id = ?", 3).Order(order).Offset(20 * (page - 1)).Limit(20)
	})
}

func count(on side) (string, error) {
	var n int64
	err := on.db.Model(&Order{}).Count(&n).Error
	return fmt.Sprint(n), err
}

func affected(db *gorm.DB) (string, error) { return fmt.Sprint(db.RowsAffected), db.Error }

func newOrder(on side, user int64) Order {
	return Order{OrderNo: on.number(user), UserID: user, MerchantID: -1}
}

func dropNew(on side) error { return on.db.Unscoped().Delete(&Order{}, "merchant_id = -1").Error }

func (s *shop) keyedCalls() []call {
	return []call{
		{name: "by number", most: cost{trips: 1}, run: find(func(db *gorm.DB) *gorm.DB { return db.Where("order_no = ?", s.numbers[5]) })},
		{name: "Create", most: cost{trips: 3}, undo: dropNew, run: func(on side) (string, error) {
			return affected(on.db.Create(new(newOrder(on, 7))))
		}},
		{name: "by number, through database/sql", most: cost{trips: 1}, run: func(on side) (address string, err error) {
			err = on.sql.QueryRowContext(on.db.Statement.Context, "SELECT address FROM orders WHERE order_no = ?", s.numbers[5]).Scan(&address)
			return address, err
		}},
		{name: "INSERT through database/sql", most: cost{trips: 1}, undo: dropNew, run: func(on side) (string, error) {
			_, err := on.sql.ExecContext(on.db.Statement.Context, "INSERT INTO orders (order_no, user_id, merchant_id) VALUES (?, 7, -1)",
				on.number(7))
			return "", err
		}},
		{name: "by look-up", most: cost{trips: 2}, run: func(on side) (string, error) {
			return affected(on.db.Take(&Payment{}, "ref = ?", "known"))
		}},
		{name: "checkout", most: cost{trips: 10, depth: 9}, undo: dropNew, run: func(on side) (string, error) {
			return "", on.db.Transaction(func(tx *gorm.DB) error {
				return errors.Join(tx.Exec("UPDATE users SET points = points + 1 - 1 WHERE id = 7").Error,
					tx.Create(new(newOrder(on, 7))).Error, tx.Exec("UPDATE orders SET status = ? WHERE user_id = 7 AND merchant_id = -1",
						rand.Text()[:9]).Error)
			})
		}},
	}
}

func (s *shop) pageCalls() []call {
	deep := find(func(db *gorm.DB) *gorm.DB { return db.Order("order_no DESC").Offset(10_000).Limit(20) })
	return []call{
		{name: "a seller's first page", most: cost{trips: 8, depth: 2, bytes: 100 * kib}, run: sellersPage("order_no DESC", 1)},
		{name: "the same, without soft delete", most: cost{trips: 8, depth: 2, bytes: 100 * kib}, run: func(on side) (string, error) {
			on.db = on.db.Unscoped()
			return sellersPage("order_no DESC", 1)(on)
		}},
		{name: "the same, by time", most: cost{trips: 8, depth: 2}, run: sellersPage("created_at DESC", 1)},
		{name: "its page 50", most: cost{trips: 12, depth: 3, bytes: 150 * kib}, run: sellersPage("order_no DESC", 50)},
		{name: "Count", most: cost{trips: 12, depth: 3}, run: count},
		{name: "Count and OFFSET 10000", most: cost{trips: 36, depth: 9, bytes: 600 * kib}, run: func(on side) (string, error) {
			n, countErr := count(on)
			page, err := deep(on)
			return n + page, errors.Join(countErr, err)
		}},
		{name: "Preload of 100 orders", most: cost{trips: 8, depth: 2}, run: find(func(db *gorm.DB) *gorm.DB {
			return db.Preload("Items").Where("order_no IN ?", s.numbers).Order("order_no")
		})},
		{name: "an export", most: cost{depth: 6}, run: export("order_no")},
		{name: "FindInBatches(1000)", most: cost{rows: 3 * s.orders}, run: func(on side) (all string, err error) {
			var batch []Order
			err = on.db.FindInBatches(&batch, 1000, func(*gorm.DB, int) error { all += digest(batch); return nil }).Error
			return all, err
		}},
	}
}

func (s *shop) reportCalls() []call {
	return []call{
		{name: "GROUP BY status", most: cost{trips: 14, depth: 5},
			run: report("SELECT status AS label, SUM(cents) AS figure FROM orders GROUP BY status ORDER BY status")},
		{name: "a report of 2,000 lines", most: cost{trips: 14, depth: 5}, run: report("SELECT CONCAT(DATE(created_at), status) AS label, " +
			"SUM(cents) AS figure FROM orders GROUP BY label ORDER BY label")},
		{name: "a sum by the shops' rates", most: cost{trips: 14, depth: 5}, run: report("SELECT 'all' AS label, SUM(cents * rate) AS figure " +
			"FROM orders JOIN shops ON shops.id = merchant_id")},
		{name: "a page joined to home, by city", most: cost{trips: 11, depth: 4}, run: find(func(db *gorm.DB) *gorm.DB {
			return db.Joins("User").Where("User.city = ?", "city 7").Order("order_no DESC").Limit(20)
		})},
		{name: "one order joined to its user", most: cost{trips: 2}, run: find(func(db *gorm.DB) *gorm.DB {
			return db.Joins("User").Where("order_no = ?", s.numbers[5])
		})},
		{name: "Joins by one buyer's name", most: cost{trips: 4, rows: 60}, run: find(func(db *gorm.DB) *gorm.DB {
			return db.Joins("User").Where("User.name = ?", "buyer 77").Order("order_no")
		})},
	}
}

func (s *shop) writeCalls() []call {
	// Each shard's table needs a statement of its own. Around those come one round to begin, one mark in each database and four to commit.
	most := cost{depth: s.shards/databases + 9}
	sweep := func(from, to string) func(side) (string, error) {
		return func(on side) (string, error) {
			return affected(on.db.Model(&Order{}).Where("status = ? AND created_at < ?", from, "2025-02-01").UpdateColumn("status", to))
		}
	}
	return []call{
		{name: "a sweep", most: most, run: sweep("new", "late"), undo: func(on side) error { _, err := sweep("late", "new")(on); return err }},
		{name: "a batch of 1,000", most: most, undo: dropNew, run: func(on side) (string, error) {
			orders := make([]Order, 1000)
			for i := range orders {
				orders[i] = newOrder(on, int64(1+i))
			}
			return affected(on.db.Create(orders))
		}},
	}
}

func (s *shop) startCalls() []call {
	stop := func() {}
	return []call{
		{name: "start", most: cost{trips: 240, depth: 70}, background: true, undo: func(side) error { stop(); return nil },
			run: func(on side) (_ string, err error) {
				stop, err = on.start()
				return "", err
			}},
		{name: "AutoMigrate with nothing to do", background: true, atOnce: true,
			run: func(on side) (string, error) { return "", on.migrate() }},
	}
}
