package isolation

import (
	"context"
	"database/sql"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard"
)

const total = "SELECT SUM(cents) FROM balances"

var readOnly = &sql.TxOptions{ReadOnly: true}

// traffic repeats transactions on three callers until the test ends, and counts them.
func (s *shop) traffic(db *gorm.DB, draw func(r *rand.Rand) []string) *atomic.Int64 {
	var done atomic.Int64
	var stop atomic.Bool
	var callers sync.WaitGroup
	for i := range uint64(3) {
		callers.Go(func() {
			for r := rand.New(rand.NewPCG(i, 0)); !stop.Load() && assert.NoError(s, inOne(db, draw(r)...)); {
				done.Add(1)
			}
		})
	}
	s.Cleanup(func() { stop.Store(true); callers.Wait() })
	return &done
}

func transfer(r *rand.Rand) []string {
	from := 1 + r.IntN(users-1)
	return []string{pay(from, 7), pay(from+1+r.IntN(users-from), -7)}
}

// checkout moves a unit from a product's stock to a balance.
func checkout(r *rand.Rand) []string {
	return []string{take(1 + r.IntN(products)), pay(1+r.IntN(users), -1)}
}

func TestASumShowsEachTransferWhole(t *testing.T) {
	t.Parallel()
	eachLayout(t, func(s *shop) {
		second, _ := s.instance()
		s.slowCommits(2 * time.Millisecond)
		transfers := s.traffic(second, transfer)
		inTx := func(opts *sql.TxOptions) func() int64 {
			return func() (sum int64) {
				require.NoError(s, s.scatter().Transaction(func(tx *gorm.DB) error {
					sum = s.number(tx, total)
					require.Equal(s, sum, s.number(tx, total))
					return nil
				}, opts))
				return sum
			}
		}
		alone := func(query string, hints ...func(context.Context) context.Context) func() int64 {
			return func() int64 { return s.number(s.under(hints...), query) }
		}
		for name, sum := range map[string]func() int64{
			"merged": alone(total), "in steps": alone("SELECT ROUND(AVG(cents) * COUNT(*)) FROM balances"),
			"streamed": alone("SELECT SUM(cents) OVER () FROM balances", shard.Stream),
			"of two fetches": alone("SELECT (SELECT SUM(cents) FROM balances WHERE user_id < 9) + " +
				"(SELECT SUM(cents) FROM balances WHERE user_id >= 9)"),
			"with home":            alone(total + " JOIN products ON products.id = 1"),
			"read-only":            inTx(readOnly),
			"in a transaction":     inTx(nil),
			"under READ COMMITTED": inTx(&sql.TxOptions{Isolation: sql.LevelReadCommitted}),
		} {
			for range 8 {
				require.EqualValues(s, users*opening, sum(), name)
			}
		}
		require.Greater(s, transfers.Load(), int64(10))
	})
}

// halfTransferred stops a transfer once it is visible on db1 and not on db2.
func (s *shop) halfTransferred() (release func()) {
	reached, release := s.holdAt(2, "XA COMMIT")
	later(func() error { return inOne(s.db, pay(1, 7), pay(2, -7)) })
	<-reached
	require.EqualValues(s, 2*opening-7, s.number(s.bare[1], total+" WHERE user_id = 1")+s.number(s.bare[2], total+" WHERE user_id = 2"))
	return release
}

func TestASumWaitsForATransferAndPausesNoCheckout(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	reader, _ := s.withAccount("reader", "SELECT").instance()
	s.halfTransferred() // recovery finishes it after some seconds
	s.proxies[home].OnQuery(func(statement string) {
		assert.NotContains(t, statement, "shardgene_database WHERE format = 1 FOR UPDATE", "home's gate")
	})
	require.EqualValues(t, users*opening, s.number(reader.WithContext(shard.Scatter(t.Context())), total))

	// A checkout in the middle of its commit does not even cost a round.
	s.halfCommitted()
	require.Len(t, s.sent(func() { s.number(s.scatter(), total) }), 3*shards)
}

func TestASumThatItsTransactionWouldTearIsRefused(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	early, untouched := s.begin(s.scatter(), "SELECT * FROM balances WHERE user_id = 1"), s.begin(s.scatter(), total)
	require.NoError(t, inOne(s.db, pay(1, 7), pay(2, -7)))
	err := early.Exec(total).Error
	require.ErrorIs(t, err, shard.ErrCannotMerge)
	require.ErrorContains(t, err, "shard.Consistent")
	require.ErrorIs(t, early.WithContext(shard.Consistent(t.Context())).Exec("SELECT * FROM products").Error, shard.ErrUnsupported)
	require.EqualValues(t, users*opening, s.number(untouched, total))

	late := s.begin(s.scatter(), "SELECT * FROM balances WHERE user_id = 1")
	require.NoError(t, inOne(s.db, take(1), pay(2, 0)))
	require.EqualValues(t, users*opening, s.number(late, total))
}

func TestAllDatabasesAreSeenAtOneMoment(t *testing.T) {
	t.Parallel()
	eachLayout(t, func(s *shop) {
		second, _ := s.instance()
		s.slowCommits(2 * time.Millisecond)
		done := s.traffic(second, func(r *rand.Rand) []string { return []func(*rand.Rand) []string{transfer, checkout}[r.IntN(2)](r) })
		oneByOne := func(tx *gorm.DB) error {
			var sum int64
			for user := range users {
				var cents int64
				if err := tx.Raw("SELECT cents FROM balances WHERE user_id = ?", user+1).Scan(&cents).Error; err != nil {
					return err
				}
				sum += cents
			}
			var stock int64
			err := tx.Raw("SELECT SUM(stock) FROM products").Scan(&stock).Error
			if err == nil {
				assert.EqualValues(s, (users+products)*opening, sum+stock)
			}
			return err
		}
		require.NoError(s, errors.Join(atOnce(3, func(i int) (err error) {
			for n, overruns := 0, 0; n < 8+overruns && err == nil; n++ {
				var sum int64
				var all []Balance
				switch consistent := s.under(shard.Consistent); i {
				case 0:
					err = s.db.Transaction(oneByOne, readOnly)
				case 1:
					err = consistent.Transaction(func(tx *gorm.DB) error { return errors.Join(tx.Create(&Order{UserID: 1}).Error, oneByOne(tx)) })
				default:
					err = errors.Join(consistent.Find(&all).Error, consistent.Raw("SELECT ("+total+") + SUM(stock) FROM products").Scan(&sum).Error)
					if err == nil {
						assert.EqualValues(s, (users+products)*opening, sum)
						assert.Len(s, all, users)
					}
				}
				// On a busy machine a pause can run out. The read is then refused, and is repeated here.
				if overruns < 3 && errors.Is(err, shard.ErrUnavailable) && strings.Contains(err.Error(), "commits may be paused") {
					overruns, err = overruns+1, nil
				}
			}
			return err
		})...))
		require.Greater(s, done.Load(), int64(10))
	})
}

func TestAConsistentReadOfShardsSeesWhatHomeHasShown(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	for i, users := range []string{"1", "1, 2"} {
		s.halfCommitted()
		require.EqualValues(t, i+1, s.number(s.under(shard.Consistent), "SELECT COUNT(*) FROM orders WHERE user_id IN ("+users+")"))
	}
}

func TestAReadOnlyTransactionAtHomeMayChangeItsSettings(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	require.NoError(t, s.db.Transaction(func(tx *gorm.DB) error {
		return execAll(tx, "SELECT * FROM products", "SET time_zone = @@time_zone", "SELECT * FROM products", "SHOW STATUS")
	}, readOnly))
}

func TestWithoutAtomicCommitSnapshotsAreTakenTogether(t *testing.T) {
	t.Parallel()
	s := planShop(t).withSuffixes()
	s.cfg.AtomicCommit = false
	for i := range s.dsns {
		s.dsns[i] += "&transaction_isolation=%27READ-COMMITTED%27"
	}
	s.start()
	tx := s.db.Begin(readOnly)
	defer tx.Rollback()
	s.exec(tx, total+" WHERE user_id = 1")
	s.exec(s.db, take(1), pay(2, 1))
	require.EqualValues(t, 2*opening, s.number(tx, "SELECT stock FROM products WHERE id = 1")+s.number(tx, total+" WHERE user_id = 2"))
	require.ErrorIs(t, tx.Exec(take(1)).Error, mysqlError(1792))

	for _, first := range []string{"SAVEPOINT nested", take(2)} {
		stock, tx := s.number(s.db, "SELECT stock FROM products WHERE id = 1"),
			s.begin(s.under(shard.Consistent), first, total+" WHERE user_id = 1")
		s.exec(s.db, take(1))
		require.Equal(t, stock, s.number(tx, "SELECT stock FROM products WHERE id = 1"), first)
		tx.Rollback()
	}

	// Shards in one database can share a transaction.
	s.traffic(s.db, func(*rand.Rand) []string { return []string{pay(1, 7), pay(3, -7)} })
	for range 40 {
		require.EqualValues(t, users*opening-1, s.number(s.scatter(), total))
	}
}

func TestAReaderThatFreezesPausesWritersOnlyBriefly(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	writers := s.dsns
	s.dsns = slices.Clone(writers)
	var frozen []func(bool)
	for i := range s.dsns {
		proxy := sharedMySQL.Get(t).Proxy(t, strings.Replace(writers[i], addressOf(writers[i]), sharedMySQL.Get(t).Addr, 1))
		s.dsns[i], frozen = proxy.DSN, append(frozen, proxy.Freeze)
		if i == home {
			s.proxies[home] = proxy
		}
	}
	reader, _ := s.instance()
	reached, release := s.holdAt(home, "SELECT 1 FROM shardgene_database")
	read := later(func() error {
		return reader.Transaction(func(tx *gorm.DB) error { return execAll(tx, "SELECT * FROM products", total+" WHERE user_id = 1") }, readOnly)
	})
	<-reached
	for _, freeze := range frozen {
		freeze(true)
	}
	require.ErrorIs(t, s.bare[home].Exec("SELECT * FROM shardgene_database FOR SHARE NOWAIT").Error, mysqlError(3572), "the gate is closed")
	require.NoError(t, errors.Join(inOne(s.db, take(1), pay(1, -1)), inOne(s.db, pay(1, 7), pay(2, -7))))
	for _, freeze := range frozen {
		freeze(false)
	}
	release()
	require.ErrorIs(t, <-read, shard.ErrUnavailable, "its snapshots are not of one moment")
}

func TestADeadShardSpoilsOnlyTheMomentsThatNeedIt(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	s.proxies[3].Kill()
	require.NoError(t, s.db.Transaction(func(tx *gorm.DB) error {
		return execAll(tx, "SELECT * FROM products", total+" WHERE user_id IN (1, 2)")
	}, readOnly))
	require.ErrorIs(t, s.db.Transaction(func(tx *gorm.DB) error {
		return execAll(tx, "SELECT * FROM products", total+" WHERE user_id = 3")
	}, readOnly), shard.ErrUnavailable)
}

func TestAMomentWithHomeNeedsThePrivilegeToPauseIt(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	reader, _ := s.withAccount("selector", "SELECT").instance()
	for statements, want := range map[[2]string]error{
		{"SELECT * FROM products", "SELECT 1 FROM products"}:         nil,
		{total + " WHERE user_id = 1", total + " WHERE user_id = 2"}: nil,
		{"SELECT * FROM products", total + " WHERE user_id = 2"}:     shard.ErrUnsupported,
	} {
		require.ErrorIs(t, reader.Transaction(func(tx *gorm.DB) error { return execAll(tx, statements[:]...) }, readOnly), want, statements)
	}
}

func TestMarksAreSweptAway(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	for range 70 {
		require.NoError(t, inOne(s.db, pay(1, 1), pay(2, -1)))
	}
	s.eventually(func() bool { return s.number(s.bare[2], "SELECT COUNT(*) FROM shardgene_decisions") < 10 }, "marks pile up")
}

func TestReadersMayTakeEveryConnectionOfTheApplicationsPools(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	s.traffic(s.db, transfer)
	db, _ := s.withOwnPools(3).instance()
	db = db.WithContext(shard.Scatter(t.Context()))
	sums := make([]int64, 16)
	require.NoError(t, errors.Join(atOnce(len(sums), func(i int) error {
		sum := func(db *gorm.DB) error { return db.Raw(total).Scan(&sums[i]).Error }
		if i%2 == 0 {
			return sum(db)
		}
		return db.Transaction(sum, readOnly)
	})...))
	require.Equal(t, slices.Repeat([]int64{users * opening}, len(sums)), sums)

	single, _ := s.withOwnPools(1).instance()
	require.NoError(t, single.Transaction(func(tx *gorm.DB) error { return execAll(tx, "SELECT * FROM products") }, readOnly))
	err := single.WithContext(shard.Scatter(t.Context())).Transaction(func(tx *gorm.DB) error { return execAll(tx, total) }, readOnly)
	require.ErrorIs(t, err, shard.ErrUnavailable)
}

// oldShop has the old numbers 101 to 103, of the users 1 to 3.
func oldShop(t *testing.T) *shop {
	s := planShop(t)
	s.cfg.OldBelow, s.cfg.AutoScatter = 1_000_000, true
	s.start()
	for user := range int64(3) {
		require.NoError(t, s.db.Create(&Order{OrderNo: orderno.ID(101 + user), UserID: 1 + user}).Error)
	}
	return s
}

func TestTheSearchForAnOldNumberTearsNoSum(t *testing.T) {
	t.Parallel()
	s := oldShop(t)
	const write, search = "UPDATE orders SET worker = 1 WHERE user_id = 1", "SELECT * FROM orders WHERE order_no = 102"
	tx := s.begin(s.scatter(), write, search)
	require.NoError(t, inOne(s.db, pay(1, 7), pay(3, -7)))
	require.ErrorIs(t, tx.Exec(total+" WHERE user_id IN (1, 3)").Error, shard.ErrCannotMerge)
	tx.Rollback()

	second, _ := s.instance()
	tx = s.begin(second.WithContext(shard.Consistent(shard.Scatter(t.Context()))), write)
	reached, release := s.holdAt(home, "SET @shardgene_wait")
	searched := later(func() error { return tx.Exec(search).Error })
	<-reached
	require.NoError(t, inOne(s.db, pay(5, 7), pay(2, -7)))
	release()
	require.NoError(t, <-searched)
	require.EqualValues(t, users*opening, s.number(tx, total))
}

func TestUnderReadCommittedASumIsWholeOrRefused(t *testing.T) {
	t.Parallel()
	eachLayout(t, func(s *shop) {
		second, _ := s.instance()
		s.traffic(second, transfer)
		begin := func() *gorm.DB { return s.scatter().Begin(&sql.TxOptions{Isolation: sql.LevelReadCommitted}) }
		for range 30 {
			tx := begin()
			require.EqualValues(s, users*opening, s.number(tx, total))
			require.NoError(s, tx.Create(&Order{UserID: 1}).Error)
			require.EqualValues(s, users*opening, s.number(tx, total))
			require.ErrorIs(s, tx.Exec("SELECT ("+total+") + (SELECT COUNT(*) FROM orders)").Error, shard.ErrCannotMerge)
			tx.Rollback()
		}
	})
}
