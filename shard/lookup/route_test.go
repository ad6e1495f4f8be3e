package lookup_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/shardgene/shardgene/shard"
	"github.com/shardgene/shardgene/shard/lookup"
)

func TestAValueRoutesLikeAKey(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, driver string) {
		a := planShop(t, driver).start(bothLookups)
		status, err := a.index("ref").Status(t.Context())
		require.NoError(t, err)
		require.Equal(t, lookup.Status{State: lookup.StateReady, Unique: true}, status)

		require.Equal(t, "home db1", a.sent(func() { a.pay(1, "a") }), "the claim ends before the statement that it is for")
		require.Equal(t, "db2", a.sent(func() { require.NoError(t, a.Create(&Payment{UserID: 2}).Error) }), "NULL has no entry")
		a.pay(3, "b")
		for _, user := range []int64{4, 5, 21} {
			require.NoError(t, a.Create(&Payment{UserID: user, Phone: new(int64(555))}).Error)
		}
		for _, c := range []struct {
			where string
			args  []any
			users []int64
			sent  string
		}{
			{"ref = ?", []any{"a"}, []int64{1}, "home db1"},
			{"'b' = payments.ref", nil, []int64{3}, "home db3"},
			{"ref IN ?", []any{[]string{"a", "b", "none"}}, []int64{1, 3}, "home db1+db3"},
			{"ref = ? OR user_id = 2", []any{"a"}, []int64{1, 2}, "home db1+db2"},
			{"ref = ? AND user_id = 1", []any{"a"}, []int64{1}, "db1"},
			{"phone = ?", []any{555}, []int64{4, 5, 21}, "home db0+db1"},
			{"phone = ?", []any{"555"}, []int64{4, 5, 21}, "home db0+db1"},
			{"id IN (SELECT id FROM payments WHERE ref = ?)", []any{"b"}, []int64{3}, "home db3"},
		} {
			require.Equal(t, c.sent, a.sent(func() { require.Equal(t, c.users, a.users(c.where, c.args...), c.where) }), c.where)
		}
		require.ErrorIs(t, a.First(&Payment{}, "ref = ?", "none").Error, gorm.ErrRecordNotFound)
		require.Empty(t, a.users("ref = ?", nil))
		require.ErrorIs(t, a.Find(&[]Payment{}, "ref LIKE 'a%'").Error, shard.ErrNoShardKey)

		var groups []struct{ Cents, N int }
		require.NoError(t, a.Model(&Payment{}).Where("phone = 555").Select("cents, COUNT(*) AS n").Group("cents").Scan(&groups).Error)
		require.Equal(t, 3, groups[0].N, "a report needs no hint either")

		changed := func(done *gorm.DB) {
			require.NoError(t, done.Error)
			require.EqualValues(t, 1, done.RowsAffected)
		}
		require.Equal(t, "home db1", a.sent(func() { changed(a.Model(&Payment{}).Where("ref = ?", "a").Update("cents", 5)) }))
		require.Equal(t, "home db3", a.sent(func() { changed(a.Delete(&Payment{}, "ref = ?", "b")) }))
		require.Zero(t, a.Model(&Payment{}).Where("ref = ?", "none").Update("cents", 5).RowsAffected)
		require.ErrorIs(t, a.Model(&Payment{}).Where("phone = 555").Update("cents", 5).Error, shard.ErrCrossShardWrite)
		require.ErrorIs(t, a.Model(&Payment{}).Where("ref = 'a'").Update("user_id", 17).Error, shard.ErrKeyChange)

		// Once only orphans point to the other shard, they must not make the write one to several.
		changed(a.Unscoped().Delete(&Payment{}, "user_id = 4"))
		require.EqualValues(t, 2, a.Model(&Payment{}).Where("phone = 555").Update("cents", 5).RowsAffected)

		route, err := a.cluster.Explain(t.Context(), func(tx *gorm.DB) *gorm.DB { return tx.First(&Payment{}, "ref = 'a'") })
		require.NoError(t, err)
		require.Equal(t, []string{"db1"}, route.Shards)
	})
}

func TestADuplicateFailsAsOnOneDatabase(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, driver string) {
		a := planShop(t, driver).start(bothLookups)
		first, other := a.pay(1, "a"), a.pay(2, "b")
		for _, user := range []int64{1, 5, 2} { // the same gene, the same shard, another shard
			require.ErrorIs(t, a.Create(&Payment{UserID: user, Ref: new("a")}).Error, gorm.ErrDuplicatedKey)
		}
		require.ErrorIs(t, a.Model(other).Update("ref", "a").Error, gorm.ErrDuplicatedKey)
		require.ErrorIs(t, a.Exec("UPDATE payments SET ref = REPLACE(ref, 'b', 'a') WHERE user_id = 2").Error, gorm.ErrDuplicatedKey)

		require.NoError(t, a.Transaction(func(tx *gorm.DB) error {
			require.NoError(t, tx.Create(&Payment{UserID: 2, Ref: new("c")}).Error)
			require.ErrorIs(t, tx.Create(&[]Payment{{UserID: 2, Ref: new("d")}, {UserID: 2, Ref: new("a")}}).Error, gorm.ErrDuplicatedKey)
			return tx.First(&Payment{}, "ref = 'c'").Error
		}), "the statement fails, and its transaction goes on")
		require.Equal(t, []int64{2, 2}, a.users("user_id = 2"))

		ignored := a.Clauses(clause.OnConflict{DoNothing: true}).Create(&Payment{UserID: 3, Ref: new("a")})
		require.NoError(t, ignored.Error)
		require.Zero(t, ignored.RowsAffected)
		err := a.Clauses(clause.OnConflict{Columns: []clause.Column{{Name: "ref"}}, DoUpdates: clause.AssignmentColumns([]string{"user_id"})}).
			Create(&Payment{UserID: 3, Ref: new("a")}).Error
		requireRefused(t, err, shard.ErrKeyChange, "another owner's row")
		require.ErrorIs(t, err, gorm.ErrDuplicatedKey)

		require.NoError(t, a.Delete(first).Error)
		require.ErrorIs(t, a.Create(&Payment{UserID: 3, Ref: new("a")}).Error, gorm.ErrDuplicatedKey, "a soft-deleted row keeps its value")
		require.NoError(t, a.Unscoped().Delete(first).Error)
		a.pay(3, "a")
		require.Equal(t, []int64{3}, a.users("ref = 'a'"))
		require.Equal(t, 3, a.requireIndexed())
	})
}

func TestValuesAreComparedByTheColumnsCollation(t *testing.T) {
	t.Parallel()
	for driver, c := range map[string]struct{ kind, same, other string }{
		"sqlite": {"TEXT COLLATE NOCASE", "CAFé", "cafe"},
		"mysql":  {"VARCHAR(12) COLLATE utf8mb4_general_ci", "CAFE ", "caff"},
	} {
		t.Run(driver, func(t *testing.T) {
			s := planShop(t, driver)
			for i := range s.dsns {
				s.onShard(i, "CREATE TABLE payments (id BIGINT PRIMARY KEY, user_id BIGINT, ref "+
					c.kind+" UNIQUE, phone BIGINT, cents BIGINT, deleted_at DATETIME)")
			}
			a := s.instance("ref")
			require.NoError(t, a.cluster.MigrateCatalog(t.Context()))
			a.pay(1, "café")
			require.ErrorIs(t, a.Create(&Payment{UserID: 2, Ref: &c.same}).Error, gorm.ErrDuplicatedKey)
			require.Equal(t, []int64{1}, a.users("ref = ?", c.same))
			a.pay(2, c.other)
			require.Equal(t, 2, a.requireIndexed())
		})
	}
}

func TestTheValueThatWasStoredIsTheOneIndexed(t *testing.T) {
	t.Parallel()
	s := planShop(t, "mysql")
	for i := range s.dsns {
		s.dsns[i] += "&sql_mode=''"
	}
	a := s.start(bothLookups)
	a.pay(1, "cut-to-twelve-characters")
	require.Equal(t, []int64{1}, a.users("ref = 'cut-to-twelv'"))
	require.ErrorIs(t, a.Create(&Payment{UserID: 2, Ref: new("cut-to-twelve-too")}).Error, gorm.ErrDuplicatedKey)
	require.NoError(t, a.Model(&Payment{}).Where("user_id = 1").Updates(map[string]any{"ref": 12.5, "phone": "77abc"}).Error)
	require.Equal(t, []int64{1}, a.users("ref = '12.5' AND cents = 0"))
	require.Equal(t, []int64{1}, a.users("phone = 77"))
}

func TestAValueCannotChangeItsOwnerWithinATransaction(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, driver string) {
		a := planShop(t, driver).start(bothLookups)
		held := a.pay(1, "a")
		err := a.Transaction(func(tx *gorm.DB) error {
			require.NoError(t, tx.Unscoped().Delete(held).Error)
			return tx.Create(&Payment{UserID: 5, Ref: new("a")}).Error
		})
		requireRefused(t, err, shard.ErrUnsupported, "from one owner's row to another's")

		// A rollback to the savepoint would bring the first row back, and not its entry.
		err = a.Transaction(func(tx *gorm.DB) error {
			require.NoError(t, tx.Create(&Payment{UserID: 1, Ref: new("b")}).Error)
			require.NoError(t, tx.SavePoint("s").Unscoped().Delete(&Payment{}, "ref = 'b'").Error)
			return tx.Create(&Payment{UserID: 5, Ref: new("b")}).Error
		})
		requireRefused(t, err, shard.ErrUnsupported, "from one owner's row to another's")

		require.NoError(t, a.Transaction(func(tx *gorm.DB) error {
			require.Error(t, tx.Transaction(func(tx *gorm.DB) error {
				return errors.Join(tx.Create(&Payment{UserID: 1, Ref: new("c")}).Error, errors.New("undo"))
			}))
			require.NoError(t, tx.Create(&Payment{UserID: 5, Ref: new("c")}).Error)
			require.NoError(t, tx.Unscoped().Delete(held).Error)
			return tx.Create(&Payment{UserID: 17, Ref: new("a")}).Error
		}), "what was rolled back is free, and a value may stay within its gene")
		require.Equal(t, 2, a.requireIndexed())
	})
}

func TestWhatCannotBeIndexedIsRefused(t *testing.T) {
	t.Parallel()
	a := planShop(t, "mysql").start(bothLookups)
	p := a.pay(1, "a")
	for query, cause := range map[string]string{
		"INSERT INTO payments (id, user_id, ref) VALUES (?, 1, 'a') ON DUPLICATE KEY UPDATE ref = CONCAT(ref, 'x')": "only the database can tell",
		"INSERT INTO payments (id, user_id, ref) VALUES (?, 1, UUID()) ON DUPLICATE KEY UPDATE ref = VALUES(ref)":   "convert, cut or compute",
	} {
		requireRefused(t, a.Exec(query, p.ID).Error, shard.ErrUnsupported, cause)
	}
	require.Equal(t, []int64{1}, a.users("ref = 'a'"))
}

func TestIndexedWritesNeedNoSecondConnectionOfAPool(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, driver string) {
		a := planShop(t, driver).inDatabases(1).start(bothLookups, func(cfg *shard.Config, home *gorm.DB) {
			for i := range cfg.Shards {
				cfg.Shards[i].Pool.MaxOpen = 1
			}
			pool, err := home.DB()
			require.NoError(t, err)
			pool.SetMaxOpenConns(1)
		})
		require.NoError(t, a.Unscoped().Delete(a.pay(1, "a")).Error)
		require.NoError(t, a.Session(&gorm.Session{PrepareStmt: true}).Transaction(func(tx *gorm.DB) error {
			return errors.Join(tx.Create(&Note{}).Error,
				tx.Create(&Payment{UserID: 2, Ref: new("a")}).Error, tx.First(&Payment{}, "ref = 'a'").Error)
		}))
		require.Equal(t, 1, a.requireIndexed())
	})
}

func TestWithoutHomeReadsAskAllShardsAndIndexedWritesFail(t *testing.T) {
	t.Parallel()
	s := planShop(t, "mysql")
	proxy := sharedMySQL.Get(t).Proxy(t, s.home)
	s.home = proxy.DSN
	a := s.start(bothLookups)
	a.pay(1, "a")
	proxy.Kill()
	require.Equal(t, "home db0+db1+db2+db3", a.sent(func() { require.Equal(t, []int64{1}, a.users("ref = 'a'")) }))
	require.EqualValues(t, 1, a.Model(&Payment{}).Where("ref = 'a'").Update("cents", 1).RowsAffected)
	require.ErrorIs(t, a.Create(&Payment{UserID: 2, Ref: new("b")}).Error, shard.ErrUnavailable)
	require.NoError(t, a.Create(&Payment{UserID: 2}).Error)
	require.Equal(t, []int64{2}, a.users("user_id = 2"))
}

func TestTheReporterTakesALookUpColumnForAKey(t *testing.T) {
	t.Parallel()
	s := planShop(t, "sqlite")
	db := s.open(s.home)
	require.NoError(t, db.AutoMigrate(&Payment{}, &Refund{}))
	cfg, err := s.file(bothLookups).ClusterConfig(db, &Payment{}, &Refund{})
	require.NoError(t, err)
	reporter, err := shard.NewReporter(cfg)
	require.NoError(t, err)
	require.NoError(t, db.Use(reporter))
	for _, user := range []int64{1, 2} {
		require.NoError(t, db.Create(&Payment{UserID: user, Ref: new(fmt.Sprint(user)), Phone: new(int64(555))}).Error)
	}
	require.NoError(t, db.First(&Payment{}, "ref = '1'").Error)
	require.NoError(t, db.Find(&[]Payment{}, "phone = 555").Error)
	require.NoError(t, db.Model(&Payment{}).Where("ref = '2'").Update("cents", 1).Error)
	require.Empty(t, reporter.Findings())

	require.NoError(t, db.Model(&Payment{}).Where("phone = 555").Update("cents", 2).Error)
	require.Len(t, reporter.Findings(), 1)
	require.ErrorIs(t, reporter.Findings()[0].Refusal, shard.ErrCrossShardWrite)
}
