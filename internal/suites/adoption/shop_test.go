package adoption

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/shardgene/shardgene/shard"
)

var oldOrders = flag.Int("orders", 4000, "how many orders the shop has before it adopts shards")

func users() int { return *oldOrders / 20 }

// oldShop creates the shop. Order n belongs to user n % users + 1, and has an item and a payment with other ids.
func oldShop() []string {
	return []string{
		"CREATE TABLE users (id BIGINT AUTO_INCREMENT PRIMARY KEY, name VARCHAR(40))",
		`CREATE TABLE orders (id INT AUTO_INCREMENT PRIMARY KEY, order_no VARCHAR(16) NOT NULL UNIQUE,
			user_id BIGINT NOT NULL, edits BIGINT NOT NULL,
		CONSTRAINT buyer FOREIGN KEY (user_id) REFERENCES users (id))`,
		"CREATE TABLE items (id BIGINT AUTO_INCREMENT PRIMARY KEY, order_id INT NOT NULL, KEY (order_id))",
		"CREATE TABLE payments (id BIGINT AUTO_INCREMENT PRIMARY KEY, order_no VARCHAR(32) NOT NULL, user_id BIGINT NOT NULL, KEY (order_no))",
		fmt.Sprintf(`INSERT /*+ SET_VAR(cte_max_recursion_depth = 1M) */ INTO users
		WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < %d)
		SELECT i, CONCAT('user ', i) FROM n`, users()),
		fmt.Sprintf(`INSERT /*+ SET_VAR(cte_max_recursion_depth = 1M) */ INTO orders
		WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < %d)
		SELECT i, CONCAT('SO2024', LPAD(i, 10, '0')), i %% %d + 1, 0 FROM n`, *oldOrders, users()),
		"INSERT INTO items SELECT id + 1, id FROM orders",
		"INSERT INTO payments SELECT id + 2, order_no, user_id FROM orders",
	}
}

type Order struct {
	ID       int64
	OrderNo  string `gorm:"size:20;unique;not null"`
	UserID   int64  `gorm:"not null"`
	Edits    int64  `gorm:"not null"`
	Items    []Item
	Payments []Payment `gorm:"foreignKey:OrderNo;references:OrderNo"`
}

type Item struct {
	ID      int64
	OrderID int64 `gorm:"not null"`
	UserID  int64
}

type Payment struct {
	ID      int64
	OrderNo string `gorm:"size:32;not null"`
	UserID  int64  `gorm:"not null"`
}

// entry is what was acknowledged of an order.
type entry struct {
	id, user, edits int64
	number          string
	payments        int
}

func (e entry) check(order Order) error {
	got := entry{order.ID, order.UserID, order.Edits, order.OrderNo, len(order.Payments)}
	if got != e || len(order.Items) != 1 {
		return fmt.Errorf("read %+v, want %+v", order, e)
	}
	return nil
}

// release is a version of the application.
type release struct {
	db *gorm.DB
	// keysItems tells that it knows items.user_id, and leavesNumbers that it no longer makes order numbers.
	keysItems, leavesNumbers bool
}

// clerk works on orders of its own, so it knows what every read must return.
type clerk struct {
	random  *rand.Rand
	ledger  []entry
	deleted []entry
	release atomic.Pointer[release]
	// working is held during a step, so that a deploy can wait for it.
	working sync.Mutex
	steps   chan struct{}
}

func withChildren(db *gorm.DB) *gorm.DB { return db.Preload("Items").Preload("Payments") }

func (c *clerk) step() error {
	c.working.Lock()
	defer c.working.Unlock()
	r := c.release.Load()
	// Half of the work is on the latest orders.
	i := c.random.IntN(len(c.ledger))
	if c.random.IntN(2) == 0 {
		i = len(c.ledger) - 1 - c.random.IntN(20)
	}
	e, db := &c.ledger[i], r.db
	var order Order
	switch c.random.IntN(8) {
	case 0, 1:
		return c.create(r, e.user)
	case 2:
		return errors.Join(withChildren(db).First(&order, e.id).Error, e.check(order))
	case 3:
		return errors.Join(withChildren(db).First(&order, "order_no = ?", e.number).Error, e.check(order))
	case 4:
		if err := db.First(&order, e.id).Error; err != nil {
			return err
		}
		order.Edits++
		return then(db.Save(&order).Error, func() { e.edits++ })
	case 5, 6:
		return then(db.Transaction(func(tx *gorm.DB) error {
			if err := tx.Clauses(clause.Locking{Strength: "UPDATE"}).First(&order, "order_no = ?", e.number).Error; err != nil {
				return err
			}
			if err := tx.Create(&Payment{OrderNo: e.number, UserID: e.user}).Error; err != nil {
				return err
			}
			return tx.Model(&order).Update("edits", order.Edits+1).Error
		}), func() { e.edits, e.payments = e.edits+1, e.payments+1 })
	}
	return then(db.Select(clause.Associations).Delete(&Order{ID: e.id, OrderNo: e.number}).Error, func() {
		c.deleted, *e = append(c.deleted, *e), c.ledger[len(c.ledger)-1]
		c.ledger = c.ledger[:len(c.ledger)-1]
	})
}

func then(err error, acknowledge func()) error {
	if err == nil {
		acknowledge()
	}
	return err
}

func (c *clerk) create(r *release, user int64) error {
	order, db := Order{UserID: user, Items: []Item{{UserID: user}}, Payments: []Payment{{UserID: user}}}, r.db
	if !r.leavesNumbers {
		order.OrderNo = fmt.Sprintf("SO26%012d", c.random.Int64N(1e12))
	}
	if !r.keysItems {
		db = db.Omit("Items.UserID")
	}
	return then(db.Create(&order).Error, func() { c.ledger = append(c.ledger, entry{order.ID, user, 0, order.OrderNo, 1}) })
}

// traffic is the application's instances, one for each clerk.
type traffic struct {
	t      *testing.T
	clerks []*clerk
	halt   func()
	// mixed is set while an auto-increment id may meet a generated one.
	mixed          atomic.Bool
	steps, retries atomic.Int64
}

func startTraffic(t *testing.T, first *release) *traffic {
	var stop atomic.Bool
	var wg sync.WaitGroup
	tr := &traffic{t: t, halt: func() { stop.Store(true); wg.Wait() }}
	t.Cleanup(tr.halt)
	const instances = 2
	for i := range int64(instances) {
		c := &clerk{random: rand.New(rand.NewPCG(uint64(i), 0)), steps: make(chan struct{})}
		for n := 1 + i; n <= int64(*oldOrders); n += instances {
			c.ledger = append(c.ledger, entry{n, n%int64(users()) + 1, 0, fmt.Sprintf("SO2024%010d", n), 1})
		}
		c.release.Store(first)
		tr.clerks = append(tr.clerks, c)
		wg.Go(func() {
			defer close(c.steps)
			for !stop.Load() {
				if err := c.step(); retryable(err) || (errorNumber(err) == 1062 && tr.mixed.Load()) {
					tr.retries.Add(1)
				} else if !assert.NoError(t, err) {
					return
				}
				tr.steps.Add(1)
				select {
				case c.steps <- struct{}{}:
				default:
				}
			}
		})
	}
	return tr
}

func errorNumber(err error) (number int) {
	if err != nil {
		_, _ = fmt.Sscanf(err.Error(), "Error %d", &number)
	}
	return number
}

// retryable tells what leaves nothing behind: a moved gene, a deadlock, or a snapshot from before an ALTER.
func retryable(err error) bool {
	return errors.Is(err, shard.ErrMoved) || slices.Contains([]int{1205, 1213, 1412}, errorNumber(err))
}

// run lets every clerk take some steps.
func (tr *traffic) run() {
	for _, c := range tr.clerks {
		for range 60 {
			_, alive := <-c.steps
			require.True(tr.t, alive)
		}
	}
}

// deploy replaces the instances one by one.
func (tr *traffic) deploy(start func() *release) {
	for _, c := range tr.clerks {
		next := start()
		c.working.Lock()
		c.release.Store(next)
		c.working.Unlock()
		tr.run()
	}
}
