package isolation

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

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
			s := newShop(t)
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

// copyOf creates the database's tables and rows on another server, under the same name.
func (s *shop) copyOf(database int, to *testserver.MySQL) *gorm.DB {
	from := s.bare[database]
	name := from.Migrator().CurrentDatabase()
	to.Exec(s, "CREATE DATABASE "+name)
	copied := s.open(to.DSN(name))
	tables, err := from.Migrator().GetTables()
	require.NoError(s, err)
	for _, table := range tables {
		var ddl string
		var rows []map[string]any
		require.NoError(s, errors.Join(from.Raw("SHOW CREATE TABLE "+table).Row().Scan(new(string), &ddl), from.Table(table).Find(&rows).Error))
		if s.exec(copied, ddl); rows != nil {
			require.NoError(s, copied.Table(table).Create(rows).Error)
		}
	}
	return copied
}

func TestAReadersWordIsNoDecision(t *testing.T) {
	t.Parallel()
	s, reader := newShop(t), testserver.StartMySQL(t)
	name := s.copyOf(home, reader).Migrator().CurrentDatabase()
	for _, becomeReadOnly := range []func(){
		func() { reader.Exec(t, "ALTER DATABASE "+name+" READ ONLY = 1") }, // no variable shows this
		func() { reader.Restart(t, "--innodb-read-only=1", "--event-scheduler=OFF") },
	} {
		becomeReadOnly()
		require.Equal(t, "0", reader.Value(t, "SELECT @@read_only"))
		stray := *s
		stray.dsns, stray.cfg.Layout = append(slices.Clone(s.dsns[:home]), reader.DSN(name)), s.cluster.Generator().Layout()
		_, cluster := stray.instance()

		before := s.number(s.db, total+" WHERE user_id = 1")
		reached, release := s.holdAt(home, "COMMIT")
		done := later(func() error { return inOne(s.db, take(1), pay(1, 1)) })
		<-reached
		s.eventually(func() bool { return cluster.Stats().InDoubt == 1 }, "the stray instance has decided")
		release()
		require.NoError(t, errors.Join(<-done, cluster.Close()))
		require.Equal(t, before-1, s.number(s.db, total+" WHERE user_id = 1"))
	}
}

func TestEveryPoolLeavesADemotedPrimary(t *testing.T) {
	t.Parallel()
	old, promoted := testserver.StartMySQL(t), testserver.StartMySQL(t)
	s := planShop(t, old).start()
	require.NoError(t, s.cluster.Close())
	app := s.openFile()
	var refs atomic.Int64
	work := func() error {
		return errors.Join(atOnce(8, func(i int) error {
			return errors.Join(inOne(app.DB, take(1), pay(i+1, 1)),
				app.DB.Create(&Order{UserID: int64(i + 1), Ref: new(fmt.Sprint(refs.Add(1)))}).Error,
				app.DB.Transaction(func(tx *gorm.DB) error { return tx.Exec(total + " WHERE user_id = 1").Error }, readOnly))
		})...)
	}
	require.NoError(t, work())
	old.Exec(t, "SET GLOBAL super_read_only = ON")
	for i, proxy := range s.proxies {
		s.copyOf(i, promoted)
		proxy.Redirect(promoted)
	}
	for _, db := range s.bare {
		pool, _ := db.DB()
		require.NoError(t, pool.Close())
	}
	pool, _ := s.db.DB()
	require.NoError(t, pool.Close())
	s.eventually(func() bool { return old.Value(t, "SELECT COUNT(db) FROM information_schema.processlist") == "0" }, "a connection stays")
	require.NoError(t, work())
}
