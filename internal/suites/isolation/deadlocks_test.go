package isolation

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/shardgene/shardgene/internal/testserver"
	"github.com/shardgene/shardgene/shard"
)

// limit is the shops' DeadlockTimeout here. The honest waits last several times as long.
const limit = 600 * time.Millisecond

func (s *shop) withShortLimit() *shop {
	s.cfg.DeadlockTimeout = limit
	return s
}

func TestAFlashSaleFailsNoBuyer(t *testing.T) {
	t.Parallel()
	const buyers = 100
	atHome := func(tx *gorm.DB, i int) error {
		return errors.Join(tx.Create(&Order{UserID: int64(i + 1)}).Error, tx.Exec(take(1)).Error)
	}
	onAShard := func(tx *gorm.DB, i int) error {
		return errors.Join(tx.Create(&Product{ID: int64(100 + i)}).Error, tx.Exec(pay(1, 1)).Error)
	}
	for name, buy := range map[string]func(*gorm.DB, int) error{
		"the hot row is at home": atHome, "it is on a shard": onAShard,
		"there is one in each": func(tx *gorm.DB, i int) error { return []func(*gorm.DB, int) error{atHome, onAShard}[i%2](tx, i) },
	} {
		t.Run(name, func(t *testing.T) {
			s := planShop(t).withAccount("buyer", "ALL")
			s.cfg.DeadlockTimeout = 2 * limit
			s.start()
			require.NoError(t, errors.Join(atOnce(buyers, func(i int) error {
				return s.db.Transaction(func(tx *gorm.DB) error {
					defer time.Sleep(30 * time.Millisecond)
					return buy(tx, i)
				})
			})...))
			require.EqualValues(t, 2*opening-buyers,
				s.number(s.db, "SELECT stock FROM products WHERE id = 1")+s.number(s.db, "SELECT cents FROM balances WHERE user_id = 1"))
		})
	}
}

func TestAnHonestWaiterWaitsAsLongAsItsServerAllows(t *testing.T) {
	t.Parallel()
	s := planShop(t).withShortLimit().withAccount("waiter", "ALL")
	for i := range s.dsns {
		s.dsns[i] += "&innodb_lock_wait_timeout=2"
	}
	s.start()
	require.NoError(t, s.begin(s.db, pay(1, 1), take(1)).Create(&Order{UserID: 1, Ref: new("held")}).Error)
	require.ErrorIs(t, inOne(s.db, pay(2, 1), take(1)), mysqlError(1205))
	for _, err := range atOnce(3, func(i int) error {
		if i == 0 {
			return s.db.Create(&Order{UserID: 4, Ref: new("held")}).Error
		}
		return inOne(s.db, []string{take(2), pay(3, 1)}[i-1], pay(1, 1))
	}) {
		require.ErrorIs(t, err, mysqlError(1205))
	}
}

// cycle lets each transaction take its own lock and then the next one's, on two instances in turn.
func (s *shop) cycle(instances []*gorm.DB, locks ...string) []error {
	var txs []*gorm.DB
	for i, lock := range locks {
		txs = append(txs, s.begin(instances[i%len(instances)], lock))
	}
	return atOnce(len(txs), func(i int) error {
		if err := txs[i].Exec(locks[(i+1)%len(locks)]).Error; err != nil {
			return err // without a rollback, which the others must not have to wait for
		}
		return txs[i].Commit().Error
	})
}

func requireOneVictim(t *testing.T, errs []error) {
	t.Helper()
	victims := 0
	for _, err := range errs {
		if err != nil {
			require.ErrorIs(t, err, shard.ErrDeadlock)
			require.ErrorIs(t, err, shard.ErrRolledBack)
			victims++
		}
	}
	require.Equal(t, 1, victims, errs)
}

func TestACycleEndsWithOneVictim(t *testing.T) {
	t.Parallel()
	s := planShop(t).withShortLimit().withAccount("cyclist", "ALL").start()
	second, _ := s.instance()
	both := []*gorm.DB{s.db, second}
	requireOneVictim(t, s.cycle(both, take(1), pay(1, 1)))
	requireOneVictim(t, s.cycle(both, pay(1, 1), pay(2, 1)))
	requireOneVictim(t, s.cycle(both, pay(1, 1), take(1), pay(2, 1), "SELECT * FROM balances WHERE user_id IN (3, 4) FOR UPDATE"))
	requireOneVictim(t, s.cycle(both, pay(1, 1), pay(5, 1), take(1)))
	requireOneVictim(t, s.cycle([]*gorm.DB{s.under(shard.NonAtomicWrites)}, take(1), pay(1, 1)))
	for _, locks := range [][]string{{take(1), pay(1, 1)}, {pay(1, 1), take(1)}} {
		errs := s.cycle([]*gorm.DB{s.under(shard.Patient), second}, locks...)
		requireOneVictim(t, errs)
		require.NoError(t, errs[0], "the patient one")
	}
}

func TestACycleEndsUnderTheDefaultsAndSparesTheQueueBehindIt(t *testing.T) {
	t.Parallel()
	s := planShop(t).withAccount("queuer", "ALL").start()
	stockFirst, balanceFirst := s.begin(s.db, take(1)), s.begin(s.db, pay(1, 1))
	errs := atOnce(12, func(i int) error {
		switch i {
		case 0:
			return stockFirst.Exec(pay(1, 1)).Error
		case 1:
			return balanceFirst.Exec(take(1)).Commit().Error
		}
		return s.db.Transaction(func(tx *gorm.DB) error {
			return errors.Join(tx.Create(&Order{UserID: 1}).Error, tx.Exec(take(1)).Error)
		})
	})
	requireOneVictim(t, errs)
	require.Error(t, errs[0])
}

func TestWhereLockWaitsCanBeReadOnlyACycleIsEnded(t *testing.T) {
	t.Parallel()
	s := planShop(t, testserver.StartMySQL(t, "--performance-schema=ON")).withShortLimit().start()
	second, _ := s.instance()
	// These wait in opposite directions, each for a transaction that waits for nothing.
	holder := s.begin(s.db, take(2), pay(5, 1))
	honest := []<-chan error{
		later(func() error { return inOne(s.db, take(3), pay(5, 1)) }), later(func() error { return inOne(second, pay(9, 1), take(2)) }),
	}
	for range 3 {
		requireOneVictim(t, s.cycle([]*gorm.DB{s.db, second}, take(1), pay(1, 1)))
	}
	require.NoError(t, errors.Join(holder.Commit().Error, <-honest[0], <-honest[1]))
	require.Zero(t, s.number(s.bare[home], "SELECT COUNT(*) FROM performance_schema.metadata_locks WHERE object_type = 'USER LEVEL LOCK'"))
}

func TestACycleThroughAFullPoolEnds(t *testing.T) {
	t.Parallel()
	s := planShop(t).withShortLimit()
	s.cfg.Shards[1].Pool.MaxOpen, s.cfg.ConnectTimeout = 2, 2*time.Second
	stockFirst := s.start().begin(s.db, take(1))
	var others []<-chan error
	for i := range 2 {
		tx := s.begin(s.db, fmt.Sprint("SELECT * FROM balances WHERE user_id = ", 1+4*i))
		others = append(others, later(func() error { return tx.Exec(take(1)).Commit().Error }))
	}
	require.ErrorIs(t, stockFirst.Exec(pay(1, 1)).Error, shard.ErrUnavailable)
	require.NoError(t, errors.Join(stockFirst.Rollback().Error, <-others[0], <-others[1]))
}

func TestACycleThroughAStatementPreparedByHandEnds(t *testing.T) {
	t.Parallel()
	s := planShop(t).withShortLimit().start()
	other, byHand := s.begin(s.db, take(1)), s.begin(s.db)
	stmt, err := byHand.Statement.ConnPool.PrepareContext(t.Context(), take(1))
	require.NoError(t, err)
	defer stmt.Close()
	s.exec(byHand, pay(1, 1))
	victim := later(func() error { return other.Exec(pay(1, 1)).Error })
	_, err = stmt.ExecContext(t.Context())
	require.NoError(t, errors.Join(err, byHand.Commit().Error))
	require.ErrorIs(t, <-victim, shard.ErrDeadlock)
}
