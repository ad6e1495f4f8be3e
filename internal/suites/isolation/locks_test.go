package isolation

import (
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/shardgene/shardgene/shard"
)

var errTaken = errors.New("one per customer")

// Each rule takes a lock in one database, and relies on a plain read of another. n is new for each pair of clicks.
func TestOfADoubleClickOneGetsThrough(t *testing.T) {
	t.Parallel()
	unless := func(tx *gorm.DB, count string, then func() error) error {
		var found int64
		if err := tx.Raw(count).Scan(&found).Error; err != nil || found > 0 {
			return errors.Join(err, errTaken)
		}
		return then()
	}
	order := func(tx *gorm.DB, user, n int) func() error {
		return func() error { return tx.Create(&Order{UserID: int64(user), ProductID: int64(n)}).Error }
	}
	ordersOf := func(user, n int) string {
		return fmt.Sprintf("SELECT COUNT(*) FROM orders WHERE user_id = %d AND product_id = %d", user, n)
	}
	rules := map[string]func(tx *gorm.DB, n int) error{
		"stock, then count": func(tx *gorm.DB, n int) error {
			return errors.Join(tx.Exec(take(1)).Error, unless(tx, ordersOf(n, n), order(tx, n, n)))
		},
		"order, stock, then count": func(tx *gorm.DB, n int) error {
			return errors.Join(order(tx, n, n)(), tx.Exec(take(1)).Error,
				unless(tx, strings.Replace(ordersOf(n, n), "(*)", "(*) - 1", 1), func() error { return nil }))
		},
		"a coupon for any user": func(tx *gorm.DB, n int) error {
			return errors.Join(tx.Exec("SELECT * FROM products WHERE id = 2 FOR UPDATE").Error, tx.Exec(take(3)).Error,
				unless(tx, fmt.Sprint("SELECT COUNT(*) FROM orders WHERE product_id = ", n), order(tx, n, n)))
		},
		"a balance": func(tx *gorm.DB, n int) error {
			return errors.Join(tx.Exec(take(1)).Error, unless(tx, fmt.Sprintf("SELECT cents = %d FROM balances WHERE user_id = 5", -n),
				func() error { return tx.Exec("UPDATE balances SET cents = ? WHERE user_id = 5", -n).Error }))
		},
		"lock on a shard, read at home": func(tx *gorm.DB, n int) error {
			return errors.Join(tx.Exec(pay(1, 1)).Error, unless(tx, fmt.Sprintf("SELECT stock = %d FROM products WHERE id = 4", -n),
				func() error { return tx.Exec("UPDATE products SET stock = ? WHERE id = 4", -n).Error }))
		},
		"lock on one shard, read on another": func(tx *gorm.DB, n int) error {
			return errors.Join(tx.Exec(pay(1, 1)).Error, unless(tx, ordersOf(2, n), order(tx, 2, n)))
		},
		"by a look-up value": func(tx *gorm.DB, n int) error {
			return errors.Join(tx.Exec(take(1)).Error, unless(tx, fmt.Sprintf("SELECT COUNT(*) FROM orders WHERE ref = '%d'", n),
				func() error { return tx.Create(&Order{UserID: 3, Ref: new(fmt.Sprint(n))}).Error }))
		},
		"in a subquery of a lock": func(tx *gorm.DB, n int) error {
			return errors.Join(tx.Exec(take(1)).Error,
				unless(tx, "SELECT ("+ordersOf(6, n)+") FROM balances WHERE user_id = 6 FOR SHARE", order(tx, 6, n)))
		},
	}
	s := newShop(t)
	second, _ := s.instance()
	n := 100
	// With the longer latency, the reader does not wait, and commits the other's branch itself.
	for latency, tries := range map[time.Duration]int{2 * time.Millisecond: 10, 80 * time.Millisecond: 1} {
		s.slowCommits(latency)
		for name, rule := range rules {
			for range tries {
				n++
				errs := atOnce(2, func(i int) error {
					return []*gorm.DB{s.db, second}[i].WithContext(shard.Scatter(t.Context())).Transaction(func(tx *gorm.DB) error { return rule(tx, n) })
				})
				require.True(t, (errs[0] == nil) != (errs[1] == nil), "%s: %v", name, errs)
				require.EqualError(t, errors.Join(errs...), errTaken.Error(), name)
			}
		}
	}
}

// halfCommitted stops a checkout of user 1 once home has committed it.
func (s *shop) halfCommitted() {
	reached, _ := s.holdAt(1, "XA COMMIT")
	later(func() error {
		return s.db.Transaction(func(tx *gorm.DB) error {
			return errors.Join(tx.Exec(take(1)).Error, tx.Create(&Order{UserID: 1, Status: "new"}).Error)
		})
	})
	<-reached
}

func TestALockProtectsWhatReadsWithoutWaiting(t *testing.T) {
	t.Parallel()
	for statement, level := range map[string]sql.IsolationLevel{
		"UPDATE orders SET worker = 1 WHERE user_id = 1 AND status = 'new' OR user_id = 1 AND worker = 9":            sql.LevelReadCommitted,
		"SELECT user_id FROM orders WHERE user_id = 1 FOR UPDATE SKIP LOCKED":                                        sql.LevelDefault,
		"SELECT user_id FROM orders WHERE user_id = 1 FOR UPDATE NOWAIT":                                             sql.LevelDefault,
		"SELECT MAX(user_id) FROM orders JOIN products ON products.id = 1 WHERE user_id = 1 HAVING AVG(user_id) = 1": sql.LevelDefault,
	} {
		s := newShop(t)
		s.halfCommitted()
		require.NoError(t, s.db.Transaction(func(tx *gorm.DB) error {
			s.exec(tx, take(1))
			if strings.HasPrefix(statement, "UPDATE") {
				require.EqualValues(t, 1, tx.Exec(statement).RowsAffected, statement)
			} else {
				require.EqualValues(t, 1, s.number(tx, statement), statement)
			}
			return nil
		}, &sql.TxOptions{Isolation: level}))
	}
}

func TestAReadDoesNotWaitForATransactionThatIsUndecided(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	reached, release := s.holdAt(home, "COMMIT")
	other := later(func() error { return inOne(s.db, take(2), pay(1, 1)) })
	<-reached
	require.EqualValues(t, opening, s.number(s.begin(s.db, take(1)), "SELECT cents FROM balances WHERE user_id = 1"))
	release()
	require.NoError(t, <-other)
}

func TestAReadThatCouldMissATransactionInDoubtIsRefused(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	s.proxies[1].OnQuery(func(statement string) {
		if strings.HasSuffix(statement, "ONE PHASE") {
			s.proxies[1].Kill()
		}
	})
	require.ErrorIs(t, inOne(s.db, pay(1, 1), pay(2, -1)), shard.ErrOutcomeUnknown)
	const read = "SELECT cents FROM balances WHERE user_id = 6"
	require.EqualValues(t, opening, s.number(s.begin(s.db, take(1)), read), "it cannot have held a lock at home")
	require.ErrorIs(t, s.begin(s.db, pay(3, 1)).Exec(read).Error, shard.ErrUnavailable)
}

func TestRoundTrips(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	const cart = "SELECT cents FROM balances WHERE user_id = 1"
	// Release 34c3d6d took the same, but for the last three: 11, 3 and 9.
	for _, c := range []struct {
		statements []string
		want       int
	}{
		{[]string{take(1), pay(1, 1)}, 9},
		{[]string{pay(1, 1), take(1)}, 9},
		{[]string{cart, take(1), pay(1, 1)}, 10},
		{[]string{take(1), cart, cart, pay(1, 1)}, 12},
		{[]string{pay(1, 1)}, 4},
		{[]string{pay(1, 1), pay(2, 1)}, 12},
	} {
		sent := s.sent(func() { require.NoError(t, inOne(s.db, c.statements...)) })
		require.Len(t, sent, c.want, "%q", sent)
	}
	require.Len(t, s.sent(func() { require.NoError(t, s.db.Create(&Order{UserID: 1}).Error) }), 3)
	require.Len(t, s.sent(func() { s.number(s.scatter(), total) }), 3*shards, "an aggregate takes two more rounds")
}

func TestALockProtectsReadsAlsoWhereHomeWasABranch(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	require.NoError(t, s.db.Callback().Create().After("gorm:create").Before("gorm:after_create").Register("another plugin", func(db *gorm.DB) {
		_ = db.AddError(db.Session(&gorm.Session{NewDB: true}).Exec(take(1)).Error)
	}))
	reached, release := s.holdAt(2, "XA COMMIT")
	done := later(func() error { return s.db.Create([]Balance{{101, 5}, {102, 5}}).Error })
	<-reached
	require.EqualValues(t, 5, s.number(s.begin(s.db, take(1)), total+" WHERE user_id = 102"))
	release()
	require.NoError(t, <-done)
}

func TestNoQueryOfThePluginFixesASnapshotBeforeALock(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	s.due(12)
	for _, lock := range []string{
		"SELECT * FROM orders WHERE user_id IN (1, 4) ORDER BY status FOR UPDATE",
		"SELECT * FROM orders ORDER BY status, product_id LIMIT 5 FOR UPDATE",
		"UPDATE orders SET worker = worker + 1 ORDER BY status, product_id LIMIT 5",
		"SELECT * FROM orders WHERE user_id = 1 FOR UPDATE OF orders",
		"INSERT INTO balances VALUES (101, 0)",
	} {
		for _, db := range []*gorm.DB{s.scatter(), s.under(shard.Consistent)} {
			tx := s.begin(db, lock)
			// Whatever commits before its first plain read must show.
			s.exec(s.db, pay(4, 1))
			require.Equal(t, s.number(s.db, total+" WHERE user_id = 4"), s.number(tx, total+" WHERE user_id = 4"), lock)
			tx.Rollback()
		}
	}
}

func TestALockProtectsReadsThroughAChainOfHolders(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	defer s.halfTransferred()()
	require.NoError(t, inOne(s.db, "SELECT * FROM balances WHERE user_id = 1 FOR UPDATE", take(1)))
	tx := s.begin(s.db, take(1))
	require.EqualValues(t, opening+7, s.number(tx, total+" WHERE user_id = 2"))
}
