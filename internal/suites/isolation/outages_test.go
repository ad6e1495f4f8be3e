package isolation

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
	"weak"

	driver "github.com/go-sql-driver/mysql"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/shardgene/shardgene/internal/testserver"
	"github.com/shardgene/shardgene/shard"
	"github.com/shardgene/shardgene/shard/config"
)

// Review's hook writes at home, after its row is on a shard.
type Review struct{ ID, UserID int64 }

func (*Review) AfterCreate(tx *gorm.DB) error { return tx.Exec(take(1)).Error }

func TestADeadShardLocksNothingAtHome(t *testing.T) {
	t.Parallel()
	s := planShop(t)
	s.cfg.Tables = append(s.cfg.Tables, shard.Table{Model: &Review{}, Key: "user_id", Numbers: []string{"id"}})
	s.start()
	server, dsn := sharedMySQL.Get(t), strings.Replace(s.dsns[1], addressOf(s.dsns[1]), sharedMySQL.Get(t).Addr, 1)
	sold := 0
	for name, call := range map[string]func(*gorm.DB) error{
		"it reads its cart first":   func(db *gorm.DB) error { return inOne(db, total+" WHERE user_id = 1", take(1), pay(1, 1)) },
		"it writes the shard first": func(db *gorm.DB) error { return inOne(db, pay(1, 1), pay(2, 0), take(1)) },
		"a hook reaches home":       func(db *gorm.DB) error { return db.Create(&Review{UserID: 1}).Error },
	} {
		for _, step := range []string{"INSERT INTO shardgene_decisions SELECT", "XA END", "XA PREPARE", "COMMIT", "XA COMMIT"} {
			doomed := server.Proxy(t, dsn)
			s.dsns[1], s.proxies[1] = doomed.DSN, doomed
			db, cluster := s.instance()
			s.onQuery(func(_ int, statement string) {
				if strings.HasPrefix(statement, step) {
					doomed.Kill()
				}
			})
			if err := call(db); err == nil {
				sold++
			} else {
				require.ErrorIs(t, err, shard.ErrRolledBack, "%s, %s", name, step)
			}
			require.EqualValues(t, opening-sold, s.number(s.bare[home], "SELECT stock FROM products WHERE id = 1 FOR UPDATE NOWAIT"), "%s, %s", name,
				step)
			require.NoError(t, cluster.Close())

			// Another instance reaches the shard, and finishes its part as home has decided.
			s.dsns[1] = dsn
			db, cluster = s.instance()
			tx := db.Begin()
			s.exec(tx, "SELECT * FROM products WHERE id = 1 FOR UPDATE")
			require.EqualValues(t, sold,
				opening-s.number(tx, total+" WHERE user_id = 1")+s.number(tx, "SELECT COUNT(*) FROM reviews WHERE user_id = 1"))
			require.NoError(t, errors.Join(tx.Commit().Error, cluster.Close()))
			s.exec(s.bare[1], "SELECT * FROM balances FOR UPDATE")
		}
	}
	require.Equal(t, 6, sold)
}

func addressOf(dsn string) string { return dsn[strings.Index(dsn, "(")+1 : strings.Index(dsn, ")")] }

func TestAShardThatHangsFailsFast(t *testing.T) {
	t.Parallel()
	for name, plan := range map[string]func(*shop){"by DSN": func(*shop) {},
		"as the application's pool": func(s *shop) { s.withOwnPools(4) }} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := planShop(t)
			plan(s)
			s.start()
			// None of these calls has a deadline.
			committing, slow := s.begin(s.db, pay(5, 1)),
				later(func() error { return s.db.Exec("SELECT SLEEP(6) FROM balances WHERE user_id = 2").Error })
			reading := s.begin(s.db, total+" WHERE user_id = 1")
			s.proxies[1].Freeze(true)
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			calls := []func() error{
				func() error { return inOne(s.db, take(1), pay(1, 1)) },
				func() error { return s.db.WithContext(ctx).Find(&[]Order{}, "user_id = 1").Error },
				func() error { return s.db.Raw(total + " WHERE user_id = 1").Row().Scan(new(int)) },
				func() error { return s.scatter().Exec(total).Error },
				func() error { return s.db.Create(&Order{UserID: 1}).Error },
				func() error { return committing.Commit().Error },
				func() error { return reading.Find(&[]Order{}, "user_id = 1").Error },
			}
			for i, err := range atOnce(len(calls), func(i int) error { return calls[i]() }) {
				require.ErrorIs(t, err, shard.ErrUnavailable, i)
			}

			// From now on nothing is even sent, and the other shards' customers are served.
			s.proxies[1].OnQuery(func(statement string) { assert.NotRegexp(t, "balances|orders|START", statement) })
			for _, call := range calls[:5] {
				require.ErrorIs(t, call(), shard.ErrUnavailable)
			}
			require.NoError(t, inOne(s.db, take(1), pay(3, 1)))
			require.NoError(t, <-slow, "a slow query is no hang")
			s.proxies[1].OnQuery(nil)
			s.proxies[1].Freeze(false)
			s.eventually(func() bool { return calls[0]() == nil }, "it is used again")
			require.EqualValues(t, opening-2, s.number(s.db, "SELECT stock FROM products WHERE id = 1"))
		})
	}
}

// Without atomic commit such a pool has no connection reserved.
func TestAHangIsToldFromSlowStatementsOnAFullPool(t *testing.T) {
	t.Parallel()
	for _, size := range []int{1, 3} {
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			t.Parallel()
			s := planShop(t).withOwnPools(size)
			s.cfg.AtomicCommit = false
			s.start()
			sleep := func(user, seconds int) []error {
				return atOnce(size, func(int) error {
					return s.db.Exec("SELECT SLEEP(?) FROM balances WHERE user_id = ?", seconds, user).Error
				})
			}
			slow := later(func() error { return errors.Join(sleep(2, 7)...) })
			var sent atomic.Int64
			s.proxies[1].OnQuery(func(statement string) {
				if strings.Contains(statement, "SLEEP") && sent.Add(1) == int64(size) {
					s.proxies[1].Freeze(true)
				}
			})
			for _, err := range sleep(1, 600) {
				require.ErrorIs(t, err, shard.ErrUnavailable)
			}
			require.NoError(t, <-slow)
			s.proxies[1].Freeze(false)
			s.eventually(func() bool { return inOne(s.db, pay(1, 1)) == nil }, "it is used again")
			s.eventually(func() bool {
				return !slices.ContainsFunc(s.cluster.Stats().Shards, func(u shard.Usage) bool { return u.Pool.MaxOpenConnections != size })
			}, "the application's limits are back")
		})
	}
}

func (s *shop) file() *config.File {
	text := fmt.Sprintf("driver: mysql\natomic_commit: true\nhome: %q\nshards:\n", s.dsns[home])
	for i, dsn := range s.dsns[:shards] {
		text += fmt.Sprintf("  - {name: db%d, dsn: %q}\n", i, dsn)
	}
	text += "tables: [{name: orders, key: user_id, numbers: [order_no], lookups: [ref]}, {name: balances, key: user_id}]\n"
	path := filepath.Join(s.TempDir(), "shardgene.yaml")
	require.NoError(s, os.WriteFile(path, []byte(text), 0o600))
	file, err := config.Load(path)
	require.NoError(s, err)
	return file
}

func (s *shop) openFile() *config.App {
	app, err := s.file().Open(s.Context(),
		config.Options{Models: []any{&Order{}, &Balance{}}, Logger: s.cfg.Logger, GORM: &gorm.Config{Logger: s.db.Logger}})
	require.NoError(s, err)
	s.Cleanup(func() { _ = app.Close() })
	return app
}

func TestTheShardsServeWithoutHome(t *testing.T) {
	t.Parallel()
	for name, lose := range map[string]func(*testserver.Proxy){"it refuses": (*testserver.Proxy).Kill,
		"it hangs": func(p *testserver.Proxy) { p.Freeze(true) }} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := planShop(t)
			for i := range s.dsns { // a write must not take its own row for a committed one
				s.dsns[i] += "&transaction_isolation=%27READ-UNCOMMITTED%27"
			}
			s.start()
			order := Order{UserID: 1, Ref: new("paid")}
			require.NoError(t, s.db.Create(&order).Error)
			lose(s.proxies[home])
			defer s.proxies[home].Kill()
			var fromFile *config.App
			var started *gorm.DB
			require.NoError(t, errors.Join(atOnce(2, func(i int) error {
				if i == 0 {
					started, _ = s.instance()
				} else {
					fromFile = s.openFile()
				}
				return nil
			})...))
			require.NoError(t, s.db.Create(&Order{UserID: 2}).Error, "its lease goes on")
			require.ErrorIs(t, started.Create(&Order{UserID: 2}).Error, shard.ErrUnavailable, "it has no lease")
			for i, db := range []*gorm.DB{s.db, started, fromFile.DB} {
				require.ErrorIs(t, db.Find(&[]Product{}).Error, shard.ErrUnavailable)
				require.ErrorIs(t, inOne(db, pay(1, 1), take(1)), shard.ErrUnavailable)
				require.NoError(t, errors.Join(inOne(db, pay(1, 1), pay(2, -1)), db.Create(&Balance{UserID: int64(100 + i)}).Error))
				require.EqualValues(t, users*opening, s.number(db.WithContext(shard.Scatter(t.Context())), total))

				var found Order
				require.NoError(t, db.Take(&found, "ref = ?", "paid").Error)
				found.Worker++
				require.NoError(t, errors.Join(db.Save(&found).Error, db.Save(&found).Error))
				require.EqualValues(t, i+1, s.number(db, "SELECT worker FROM orders WHERE ref = 'paid'"))
				found.Ref = new("other")
				require.ErrorIs(t, db.Save(&found).Error, shard.ErrUnavailable)
			}
		})
	}
}

func TestAPartitionIsAHangEvenIfDialsFailAtOnce(t *testing.T) {
	t.Parallel()
	s := planShop(t)
	var parted atomic.Bool
	driver.RegisterDialContext("parting", func(ctx context.Context, addr string) (net.Conn, error) {
		if parted.Load() {
			return nil, &net.OpError{Op: "dial", Err: syscall.EHOSTUNREACH}
		}
		return new(net.Dialer).DialContext(ctx, "tcp", addr)
	})
	s.dsns[1] = strings.Replace(s.dsns[1], "@tcp(", "@parting(", 1)
	tx := s.start().begin(s.db, take(1), pay(1, 1))
	parted.Store(true)
	s.proxies[1].Freeze(true)
	defer s.proxies[1].Kill()
	err := tx.SavePoint("undo_here").Error
	require.ErrorIs(t, err, shard.ErrUnavailable)
	require.ErrorContains(t, err, `"db1"`)
}

func TestOneLostProbeIsNoHang(t *testing.T) {
	t.Parallel()
	s := planShop(t).withOwnPools(20).start()
	require.NoError(t, errors.Join(atOnce(shards, func(i int) error {
		reached, _ := s.holdAt(i, "SELECT CONCAT(@@hostname, ':', @@port), (")
		<-reached
		return s.db.Exec("SELECT SLEEP(6) FROM balances WHERE user_id = ?", shards+i).Error
	})...))
}

func TestAConnectionThatIsLostDuringAFindNamesItsShard(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	// The first rows are large, so that the server sends them before it sleeps.
	time.AfterFunc(500*time.Millisecond, s.proxies[1].Kill)
	err := s.db.Select("user_id, REPEAT('x', 100000), SLEEP(user_id > 5) * SLEEP(5 * (user_id > 5))").
		Find(&[]Balance{}, "user_id IN (1, 5, 9)").Error
	require.ErrorIs(t, err, shard.ErrUnavailable)
}

func TestATransferIsFinishedByAnInstanceThatNeverReachedHome(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	server := sharedMySQL.Get(t)
	lost := s.dsns[2]
	s.dsns[2] = strings.Replace(lost, addressOf(lost), server.Addr, 1)
	s.proxies[2].OnQuery(func(statement string) {
		if strings.HasPrefix(statement, "XA COMMIT") {
			s.proxies[2].Kill()
		}
	})
	require.NoError(t, inOne(s.db, pay(1, 7), pay(2, -7)))
	s.proxies[home].Kill()
	db, _ := s.instance()
	require.EqualValues(t, opening+7, s.number(db, "SELECT cents FROM balances WHERE user_id = 2 FOR UPDATE"))
}

func TestWatchingAStatementKeepsNoMemory(t *testing.T) {
	type key struct{}
	s := newShop(t)
	var kept []weak.Pointer[[64]byte]
	within := func(ctx context.Context) context.Context {
		marker := new([64]byte)
		kept = append(kept, weak.Make(marker))
		return context.WithValue(ctx, marker, true)
	}
	require.NoError(t, s.db.WithContext(t.Context()).Transaction(func(tx *gorm.DB) error {
		return tx.WithContext(within(context.WithValue(t.Context(), key{}, tx))).Take(&Product{}).Error
	}))
	open := s.begin(s.db, pay(1, 1))
	require.NoError(t,
		errors.Join(open.WithContext(within(t.Context())).Take(&Balance{UserID: 1}).Error, open.Take(&Balance{UserID: 1}).Error))
	s.eventually(func() bool { runtime.GC(); return kept[0].Value() == nil && kept[1].Value() == nil }, "a context is kept")
}
