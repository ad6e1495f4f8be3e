package isolation

import (
	"errors"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/shardgene/shardgene/shard"
)

const allCents = "SELECT SUM(cents) FROM balances"

// The other transaction takes its locks in order, and so must never be part of a deadlock with the write.
func TestAWriteToAllDatabasesYieldsToOneThatGoesInOrder(t *testing.T) {
	t.Parallel()
	for name, write := range map[string]func(*gorm.DB) error{
		"alone": func(db *gorm.DB) error { return db.Exec("UPDATE balances SET cents = cents + 1").Error },
		"in a plain transaction": func(db *gorm.DB) error {
			return inOne(db.WithContext(shard.NonAtomicWrites(db.Statement.Context)), "UPDATE balances SET cents = cents + 1")
		},
		"after a savepoint": func(db *gorm.DB) error {
			return inOne(db, "SAVEPOINT a", "UPDATE balances SET cents = cents + 7", "ROLLBACK TO a", "UPDATE balances SET cents = cents + 1")
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newShop(t)
			other := s.begin(s.db, pay(4, 10))
			var reached atomic.Int64
			s.onQuery(func(_ int, statement string) {
				if strings.Contains(statement, "cents = cents +") {
					reached.Add(1)
				}
			})
			written := later(func() error { return write(s.scatter()) })
			s.eventually(func() bool { return reached.Load() >= shards }, "it reaches all databases while it waits in the first")
			s.exec(other, pay(1, -5), pay(3, -5))
			require.NoError(t, other.Commit().Error)
			require.NoError(t, <-written)
			require.EqualValues(t, users*(opening+1), s.number(s.scatter(), allCents))
			require.EqualValues(t, opening+6, s.number(s.db, "SELECT cents FROM balances WHERE user_id = 3"))
		})
	}
}

func TestSweepsAndBatchesNeverDeadlock(t *testing.T) {
	t.Parallel()
	eachLayout(t, func(s *shop) {
		second, _ := s.instance()
		instances := []*gorm.DB{s.scatter(), second.WithContext(shard.Scatter(s.Context()))}
		require.NoError(s, errors.Join(atOnce(4, func(i int) (err error) {
			for round := 0; round < 3 && err == nil; round++ {
				var batch []Balance
				for user := range int64(8) {
					batch = append(batch, Balance{UserID: 100 + int64(round)*8 + user})
				}
				if db := instances[i%2]; i < 2 {
					err = db.Exec("UPDATE balances SET cents = cents + 1 WHERE cents > 500").Error
				} else {
					err = db.Clauses(clause.OnConflict{DoNothing: true}).Create(batch).Error // a double click
				}
			}
			return err
		})...))
		require.EqualValues(s, users*(opening+6), s.number(s.scatter(), allCents))
		require.EqualValues(s, users+24, s.number(s.scatter(), "SELECT COUNT(*) FROM balances"))
	})
}

// An archive copies rows and then deletes them. Nobody may change or add one in between.
func TestAWriteLocksWhatItReadsElsewhere(t *testing.T) {
	t.Parallel()
	eachLayout(t, func(s *shop) {
		s.exec(s.db, "CREATE TABLE archive (user_id bigint PRIMARY KEY, cents bigint)")
		locked := func(database int, table, condition string) bool {
			if database != home {
				table += s.cfg.Shards[database].Suffix
			}
			return s.bare[database].Exec("SELECT 1 FROM "+table+" WHERE "+condition+" FOR UPDATE NOWAIT").Error != nil
		}
		tx := s.begin(s.scatter(), "SELECT cents FROM balances")
		s.exec(s.db, pay(2, 100)) // after that snapshot
		s.exec(tx, "INSERT INTO archive SELECT * FROM balances")
		require.EqualValues(s, users*opening-100, s.number(tx, "SELECT SUM(cents) FROM archive"))
		require.True(s, locked(3, "balances", "user_id = 3"))
		require.False(s, locked(home, "products", "id = 3"))
		s.exec(tx, "DELETE FROM balances WHERE user_id IN (SELECT id FROM products WHERE id < 4)")
		require.True(s, locked(home, "products", "id = 3"))
		require.NoError(s, tx.Commit().Error)
		require.EqualValues(s, users-3, s.number(s.scatter(), "SELECT COUNT(*) FROM balances"))
	})
}

func TestAWriteAcrossDatabasesIsAllOrNothing(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	require.NoError(t, s.bare[3].Exec("ALTER TABLE balances ADD CHECK (cents >= 0)").Error)
	const both = "UPDATE products p JOIN balances b ON b.user_id = p.id SET p.stock = 0, b.cents = b.cents - p.id * "
	require.Error(t, s.scatter().Exec(both+"200").Error)
	require.Error(t, s.scatter().Exec("INSERT INTO balances SELECT id + 100, 5 - id FROM products").Error)
	require.EqualValues(t, users*opening, s.number(s.scatter(), allCents))
	require.EqualValues(t, products*opening, s.number(s.db, "SELECT SUM(stock) FROM products"))

	require.NoError(t, errors.Join(atOnce(4, func(int) error { return s.scatter().Exec(both + "1").Error })...))
	require.EqualValues(t, users*opening-4*36, s.number(s.scatter(), allCents))
}

// The rows of a page are read after its keys.
func TestAPageIsFullAndSortedAlthoughItsRowsChange(t *testing.T) {
	t.Parallel()
	s := planShop(t).withSuffixes().start()
	orders := make([]Order, 600)
	for i := range orders {
		orders[i] = Order{UserID: int64(1 + i%users), ProductID: int64(i), Status: "new"}
	}
	require.NoError(t, s.db.Create(orders).Error)
	for _, changes := range []int64{0, 1, 5} {
		var rounds atomic.Int64
		s.onQuery(func(database int, statement string) {
			if database != 0 || !strings.Contains(statement, "`order_no`) IN (") || rounds.Add(1) > changes {
				return
			}
			// An order on the page is paid.
			assert.NoError(t, s.bare[0].Exec("UPDATE orders_0 SET status = 'paid' WHERE status = 'new' AND product_id >= 400 "+
				"ORDER BY product_id LIMIT 1").Error)
		})
		var page, after []Order
		query := func(into *[]Order) error {
			return s.scatter().Where("status = 'new'").Order("product_id").Offset(400).Limit(20).Find(into).Error
		}
		require.NoError(t, query(&page))
		require.Equal(t, min(changes+1, 2), rounds.Load())
		s.onQuery(func(int, string) {})
		require.NoError(t, query(&after))
		require.Len(t, page, 20)
		require.Equal(t, after, page)
	}
}
