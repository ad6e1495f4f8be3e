package isolation

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/shardgene/shardgene/shard"
)

// due creates n orders of users on all shards, and returns their numbers in order.
func (s *shop) due(n int) (numbers []int64) {
	orders := make([]Order, n)
	for i := range orders {
		orders[i] = Order{UserID: int64(1 + i*7%users), Status: "due", ProductID: int64(i)}
	}
	require.NoError(s, s.db.Create(&orders).Error)
	require.NoError(s, s.scatter().Raw("SELECT order_no FROM orders WHERE status = 'due' ORDER BY product_id").Scan(&numbers).Error)
	return numbers
}

// locked returns the orders that someone holds, in the order of due.
func (s *shop) locked(all []int64) []int64 {
	var free []int64
	for i, db := range s.bare[:shards] {
		var own []int64
		require.NoError(s, db.Raw("SELECT order_no FROM orders"+s.cfg.Shards[i].Suffix+" FOR UPDATE SKIP LOCKED").Scan(&own).Error)
		free = append(free, own...)
	}
	return slices.DeleteFunc(slices.Clone(all), func(n int64) bool { return slices.Contains(free, n) })
}

func (s *shop) numbers(db *gorm.DB, query string) (numbers []int64) {
	s.Helper()
	require.NoError(s, db.Raw(query).Scan(&numbers).Error)
	return numbers
}

const oldestDue = "SELECT order_no FROM orders WHERE status = 'due' AND worker = 0 ORDER BY product_id "

func eachLayout(t *testing.T, test func(s *shop)) {
	for name, plan := range map[string]func(*shop){
		"plain": func(*shop) {}, "suffixes": func(s *shop) { s.withSuffixes() },
		"full pools": func(s *shop) {
			for i := range s.cfg.Shards {
				s.cfg.Shards[i].Pool.MaxOpen = 4
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := planShop(t)
			plan(s)
			test(s.start())
		})
	}
}

func TestSkipLockedGivesEachWorkerAFullBatch(t *testing.T) {
	t.Parallel()
	eachLayout(t, func(s *shop) {
		all := s.due(40)
		var txs []*gorm.DB
		for worker := range 4 {
			txs = append(txs, s.begin(s.scatter()))
			require.Equal(s, all[10*worker:][:10], s.numbers(txs[worker], oldestDue+"LIMIT 10 FOR UPDATE SKIP LOCKED"))
			require.Equal(s, all[:10*worker+10], s.locked(all))
		}
		for i, tx := range txs {
			tx.Rollback()
			txs[i] = s.begin(s.scatter())
		}
		batches := make([][]int64, 4)
		require.NoError(s, errors.Join(atOnce(4, func(i int) error {
			return txs[i].Raw("SELECT order_no FROM orders WHERE status = 'due' LIMIT 10 FOR UPDATE SKIP LOCKED").Scan(&batches[i]).Error
		})...))
		require.ElementsMatch(s, all, slices.Concat(batches...))
		require.Equal(s, []int{10, 10, 10}, []int{len(batches[0]), len(batches[1]), len(batches[2])})
	})
}

func TestALimitKeepsOnlyTheRowsThatItTakes(t *testing.T) {
	t.Parallel()
	eachLayout(t, func(s *shop) {
		all := s.due(24)
		for statement, taken := range map[string][]int64{
			oldestDue + "LIMIT 5 FOR UPDATE":            all[:5],
			oldestDue + "LIMIT 2 OFFSET 3 FOR UPDATE":   all[:5],
			oldestDue + "DESC LIMIT 1 FOR SHARE NOWAIT": all[23:],
			"SELECT * FROM orders o USE INDEX (idx_orders_status) ORDER BY status, o.product_id LIMIT 3 FOR UPDATE": all[:3],
			"SELECT cents FROM orders JOIN balances USING (user_id) ORDER BY product_id LIMIT 2 FOR UPDATE":         all[:2],
			"UPDATE orders SET worker = 1 WHERE worker = 0 ORDER BY product_id LIMIT 5":                             all[:5],
			"UPDATE orders SET ref = order_no WHERE status = 'due' AND NOW() > 0 ORDER BY product_id LIMIT 3":       all[:3],
			"DELETE FROM orders WHERE status = 'due' ORDER BY product_id LIMIT 7":                                   all[:7],
		} {
			tx := s.begin(s.scatter(), statement)
			require.Equal(s, taken, s.locked(all), statement)
			require.NoError(s, s.db.Create(&Order{UserID: 2}).Error)
			require.NoError(s, tx.Rollback().Error)
			s.exec(s.db, "DELETE FROM orders WHERE user_id = 2 AND status = ''")
		}

		// A transaction sees its own changes, and rows that were committed after its snapshot.
		tx := s.begin(s.scatter(), "SELECT * FROM orders", "UPDATE orders SET worker = 1 WHERE worker = 0 ORDER BY product_id LIMIT 5")
		s.exec(tx, fmt.Sprint("UPDATE orders SET product_id = -2 WHERE order_no = ", all[20]))
		s.exec(s.db, fmt.Sprint("UPDATE orders SET product_id = -1 WHERE order_no = ", all[21]))
		for _, lock := range []string{"FOR UPDATE", "FOR UPDATE SKIP LOCKED"} {
			require.Equal(s, []int64{all[20], all[21], all[5]}, s.numbers(tx, oldestDue+"LIMIT 3 "+lock))
		}
		require.Equal(s, slices.Concat(all[:6], all[20:22]), s.locked(all))
		require.Equal(s, all[7:9], s.numbers(tx, oldestDue+"LIMIT 2 OFFSET 4 FOR UPDATE"))
		require.Len(s, s.numbers(tx, oldestDue+"LIMIT 100 FOR UPDATE"), 19)
	})
}

func TestALimitWaitsForRowsThatMayComeBack(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	all := s.due(12)
	for _, commits := range []bool{false, true} {
		holder := s.begin(s.db, fmt.Sprint("UPDATE orders SET worker = 1 WHERE order_no = ", all[0]))
		for _, wroteBefore := range []bool{true, false} {
			tx := s.begin(s.scatter())
			if wroteBefore {
				s.exec(tx, "UPDATE balances SET cents = 0")
			}
			require.ErrorIs(t, tx.Exec(oldestDue+"LIMIT 3 FOR UPDATE NOWAIT").Error, mysqlError(3572))
			tx.Rollback()
		}
		tx, want, got := s.begin(s.scatter()), all[:3], []int64(nil)
		reached, release := s.holdAt(1, "SAVEPOINT")
		done := later(func() error { return tx.Raw(oldestDue + "LIMIT 3 FOR UPDATE").Scan(&got).Error })
		if <-reached; commits {
			want = all[1:4]
			holder.Commit()
		}
		holder.Rollback()
		release()
		require.NoError(t, <-done)
		require.Equal(t, want, got)
		require.Equal(t, want, s.locked(all))
		tx.Rollback()
	}
}

func TestWorkersNeverDeadlock(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	// This instance lists the shards the other way round.
	slices.Reverse(s.cfg.Shards)
	slices.Reverse(s.dsns[:shards])
	second, _ := s.instance()
	instances, all := []*gorm.DB{s.scatter(), second.WithContext(shard.Scatter(t.Context()))}, s.due(120)
	require.NoError(t, errors.Join(atOnce(4, func(worker int) error {
		for {
			taken := instances[worker%2].Exec("UPDATE orders SET worker = ?, product_id = product_id + 1000 "+
				"WHERE worker = 0 ORDER BY order_no LIMIT 5", worker+1)
			if taken.Error != nil || taken.RowsAffected == 0 {
				return taken.Error
			}
		}
	})...))
	require.EqualValues(t, 120, s.number(s.scatter(), "SELECT COUNT(*) FROM orders WHERE product_id BETWEEN 1000 AND 1999"))

	s.onQuery(func(_ int, statement string) {
		if strings.Contains(statement, "orders") {
			time.Sleep(time.Millisecond)
		}
	})
	require.NoError(t, errors.Join(atOnce(4, func(worker int) (err error) {
		for i := 0; i < 10 && err == nil; i++ {
			err = instances[worker%2].Transaction(func(tx *gorm.DB) error {
				return tx.Exec([]string{"SELECT * FROM orders WHERE order_no IN ? FOR UPDATE",
					"UPDATE orders SET worker = worker + 1 WHERE order_no IN ?"}[i%2], all[:8]).Error
			})
		}
		return err
	})...))
}

func TestALockOnTheLastRowOrdersThoseWhoAppendOne(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	s.slowCommits(2 * time.Millisecond)
	s.due(4)
	var mu sync.Mutex
	var appended []int64
	require.NoError(t, errors.Join(atOnce(4, func(worker int) (err error) {
		for i := 0; i < 5 && err == nil; i++ {
			err = s.scatter().Transaction(func(tx *gorm.DB) error {
				var last int64
				err := tx.Raw("SELECT product_id FROM orders ORDER BY product_id DESC LIMIT 1 FOR UPDATE").Scan(&last).Error
				mu.Lock()
				appended = append(appended, last+1)
				mu.Unlock()
				return errors.Join(err, tx.Create(&Order{UserID: int64(worker + i + 1), ProductID: last + 1}).Error)
			})
		}
		return err
	})...))
	slices.Sort(appended)
	require.Len(t, slices.Compact(appended), 20)
}

func TestAWorkerWithoutASecondConnectionStillGetsItsRows(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	all := s.due(12)
	db, _ := s.withOwnPools(1).instance()
	tx := s.begin(db.WithContext(shard.Scatter(t.Context())), "UPDATE balances SET cents = 1")
	require.Equal(t, all[:3], s.numbers(tx, oldestDue+"LIMIT 3 FOR UPDATE"))
	require.NoError(t, tx.Commit().Error)
}

func TestALimitSeesTheOldNumbersOfItsOwnTransaction(t *testing.T) {
	t.Parallel()
	s := oldShop(t)
	const firstTwo = " WHERE order_no IN (100, 101, 102, 103) ORDER BY order_no LIMIT 2 "
	tx := s.begin(s.scatter(), "INSERT INTO orders (order_no, user_id) VALUES (100, 4)", "UPDATE orders SET worker = 1"+firstTwo)
	require.Equal(t, []int64{100, 101}, s.numbers(tx, "SELECT order_no FROM orders WHERE worker = 1 ORDER BY order_no"))
	require.Equal(t, []int64{100, 101}, s.numbers(tx, "SELECT order_no FROM orders"+firstTwo+"FOR UPDATE SKIP LOCKED"))
}

func TestLimitsOfOtherShapesLockTheRightRows(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	for _, db := range s.bare[:shards] {
		s.exec(db, "ALTER TABLE orders ADD FULLTEXT (status)")
	}
	all := s.due(2 * users)
	check := func(query string, want ...int64) {
		tx := s.begin(s.scatter())
		defer tx.Rollback()
		require.Equal(t, want, s.numbers(tx, query), query)
	}
	const page = " ORDER BY product_id LIMIT 2 FOR UPDATE"
	check("SELECT order_no FROM orders WHERE MATCH (status) AGAINST ('+due' IN BOOLEAN MODE)"+page, all[:2]...)
	check("SELECT order_no FROM orders o WHERE EXISTS (SELECT 1 FROM balances b WHERE b.user_id = o.user_id FOR UPDATE)"+page, all[:2]...)

	tx := s.begin(s.scatter())
	var last []Order
	require.NoError(t, tx.Raw("SELECT order_no, 1 AS k FROM orders ORDER BY k, product_id DESC LIMIT 1 FOR UPDATE").Scan(&last).Error)
	require.EqualValues(t, all[len(all)-1], last[0].OrderNo)
	require.ErrorIs(t, tx.Exec("SELECT (SELECT MAX(worker) FROM orders) LIMIT 1 FOR UPDATE").Error, shard.ErrCannotMerge)
	tx.Rollback()

	holder := s.begin(s.db, pay(8, 1)) // the owner of the second order
	check("SELECT order_no FROM balances JOIN orders USING (user_id)"+page+" SKIP LOCKED", all[0], all[2])
	holder.Rollback()

	s.exec(s.bare[1], "ALTER TABLE orders DROP PRIMARY KEY")
	check("SELECT order_no FROM orders"+page, all[:2]...)
}

func TestALimitDoesNotQueueBehindDDLThatWaitsForIt(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	s.due(12)
	tx := s.begin(s.scatter(), "UPDATE orders SET worker = 1 WHERE user_id = 1")
	altered := later(func() error { return s.bare[1].Exec("ALTER TABLE orders ADD COLUMN extra INT").Error })
	s.eventually(func() bool {
		return s.number(s.bare[1], "SELECT COUNT(*) FROM information_schema.processlist WHERE db = DATABASE() AND state LIKE '%metadata%'") > 0
	}, "the ALTER waits")
	require.EqualValues(t, 3, tx.Exec("UPDATE orders SET worker = 2 ORDER BY order_no LIMIT 3").RowsAffected)
	require.NoError(t, errors.Join(tx.Commit().Error, <-altered))
}

func TestAPageOfOwnChangesWaitsForARowThatMayComeBack(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	all := s.due(8)
	set := func(i int, to string) string {
		return fmt.Sprint("UPDATE orders SET ", to, " WHERE order_no = ", all[i])
	}
	s.exec(s.scatter(), "UPDATE orders SET worker = 1 WHERE product_id > 0")
	holder, tx := s.begin(s.db, set(0, "worker = 1")), s.begin(s.scatter(), set(4, "worker = 0"))
	s.onQuery(func(_ int, statement string) {
		if strings.Contains(statement, "FORCE INDEX (PRIMARY)") && strings.Contains(statement, "orders") {
			holder.Statement.ConnPool.(gorm.TxCommitter).Rollback() //nolint:errcheck // only the first call counts
		}
	})
	require.Equal(t, all[:1], s.numbers(tx, oldestDue+"LIMIT 1 FOR UPDATE"))
}
