package shard_test

import (
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/driver/mysql"
	"gorm.io/gorm"

	"github.com/shardgene/shardgene/internal/testserver"
	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard"
)

func onServer(server *testserver.MySQL) engine {
	return engine{"mysql", func(t *testing.T) string { return server.NewDatabase(t) }, mysql.Open}
}

func requireUnfit(t *testing.T, err error, cause string) {
	t.Helper()
	require.ErrorIs(t, err, shard.ErrInvalidConfig)
	require.NotErrorIs(t, err, shard.ErrUnavailable)
	require.ErrorContains(t, err, cause)
}

func TestMariaDBIsRefusedByName(t *testing.T) {
	t.Parallel()
	server := testserver.StartMariaDB(t)
	requireUnfit(t, planWorld(t, onServer(server), false).install(t), "shards need MySQL 5.7 or later, not MariaDB")

	w := planWorld(t, onMySQL, false)
	w.homeDSN = server.NewDatabase(t)
	requireUnfit(t, w.install(t), "home is MariaDB")
	w.open = func(dsn string) gorm.Dialector { return mysql.New(mysql.Config{DSN: dsn, DisableWithReturning: true}) }
	w.start(t).order(t, 1)
}

func TestSettingsThatWouldLoseWritesAreRefused(t *testing.T) {
	t.Parallel()
	for _, setting := range []string{"autocommit=0", "completion_type=1"} {
		w := planWorld(t, onMySQL, false)
		w.dsns[1] += "&" + setting
		requireUnfit(t, w.install(t), strings.Split(setting, "=")[0])
	}
}

func TestSuffixesThatDifferOnlyInCase(t *testing.T) {
	t.Parallel()
	w := planWorld(t, onSQLite, true)
	w.cfg.Shards[0].Suffix, w.cfg.Shards[2].Suffix = "_a", "_A"
	requireUnfit(t, w.install(t), "the same tables")
}

func TestSettingsThatLimitStatements(t *testing.T) {
	t.Parallel()
	w := legacyWorld(t, onMySQL.withDSN("sql_safe_updates=1&sql_select_limit=2"), true, nil)
	require.EqualValues(t, 4, w.db.Exec("UPDATE sales SET cents = 1 WHERE id IN (4, 8, 12, 16)").RowsAffected)
	require.Equal(t, 8, value[int](t, w.db, "SELECT COUNT(*) FROM sales WHERE id IN (1, 5, 9, 13, 2, 6, 10, 14)"))
}

func TestMySQL57(t *testing.T) {
	t.Parallel()
	e := onServer(testserver.StartMySQL57(t))
	p := newPair(t, e, true, gorm.Config{})
	require.NoError(t, p.cluster.AutoMigrate(t.Context()))
	inSteps := []string{"INSERT into home", "a write by way of another shard", "a write by way of home"}
	for _, calls := range []map[string]call{readCalls(), mergeCalls(), writeCalls(), associationCalls(), transactionCalls()} {
		for name, c := range calls {
			// What 5.7 lacks, such as windows, fails on one database too.
			err := p.one.Transaction(func(tx *gorm.DB) error { _, err := c(tx); return errors.Join(err, errDeclined) })
			if !errors.Is(err, mysqlError(1064)) && name != "fails: check" && !slices.Contains(inSteps, name) {
				p.ticks.Add(1)
				p.run(t, name, func(t *testing.T) { p.compare(t, name, c) })
			}
		}
	}

	t.Run("a write that asks who owns its gene", func(t *testing.T) {
		run(t, p.shards[1], "UPDATE shardgene_genes SET state = 'copying', version = 1 WHERE gene = 1")
		require.NoError(t, p.cluster.Ping(t.Context()))
		require.EqualValues(t, 8, p.db.Unscoped().Delete(&Order{}, "orders.user_id IN (1, 5)").RowsAffected)
	})
	t.Run("a statement in steps", func(t *testing.T) {
		_, err := raw("SELECT AVG(amount) FROM orders WHERE user_id IN (1, 2)")(p.db)
		requireRefused(t, err, shard.ErrCannotMerge, "orders")
		require.ErrorContains(t, err, "MySQL 8.0.22")
	})
	t.Run("text keys", func(t *testing.T) {
		w := cartWorld(t, e)
		require.NoError(t, w.install(t))
		err := w.cluster.AutoMigrate(t.Context())
		requireRefused(t, err, shard.ErrInvalidTable, "guest_cart")
		require.ErrorContains(t, err, "MySQL 5.7")

		w.cfg.Tables = []shard.Table{{Model: &Device{}, Key: "owner", Numbers: []string{"no"}}}
		require.NoError(t, w.start(t).db.Create(&Device{Owner: []byte("abcd")}).Error)
	})
}

func TestAShardAtItsConnectionLimitIsUnavailable(t *testing.T) {
	t.Parallel()
	server, w := testserver.StartMySQL(t), planWorld(t, onMySQL, false)
	server.Exec(t, "CREATE USER shop", "GRANT SELECT, INSERT, UPDATE, DELETE, CREATE, INDEX ON *.* TO shop")
	root := w.plain(t, server.DSN(""), gorm.Config{})
	w.dsns[1] = strings.Replace(server.NewDatabase(t), "root@", "shop@", 1)
	w.start(t).order(t, 1)
	for number, limit := range map[uint16][2]string{
		1040: {"SET GLOBAL max_connections = 3", "SET GLOBAL max_connections = 100"},
		1226: {"ALTER USER shop WITH MAX_USER_CONNECTIONS 2", "ALTER USER shop WITH MAX_USER_CONNECTIONS 0"},
	} {
		run(t, root, limit[0])
		var open []*gorm.DB
		for err := error(nil); err == nil && len(open) < 10; {
			open = append(open, w.db.Begin())
			err = open[len(open)-1].First(&Order{}, "user_id = 1").Error
		}
		for _, err := range []error{w.db.First(&Order{}, "user_id = 1").Error,
			w.db.Create(&Order{UserID: 1}).Error, scatter(w.db).Find(&[]Order{}).Error} {
			require.ErrorIs(t, err, shard.ErrUnavailable)
			require.ErrorIs(t, err, mysqlError(number))
			requireNamesShard(t, err, "db1")
		}
		for _, tx := range open {
			require.NoError(t, tx.Rollback().Error)
		}
		run(t, root, limit[1])
	}
}

type Crate struct {
	No      orderno.ID `gorm:"primaryKey"`
	UserID  int64
	Bottles []Bottle `gorm:"constraint:in_crate,OnDelete:CASCADE"`
}

type Bottle struct {
	ID      orderno.ID
	CrateNo orderno.ID
}

func TestANamedForeignKeyUnderTwoSuffixes(t *testing.T) {
	t.Parallel()
	w := planWorld(t, onMySQL, true)
	w.gormCfg, w.cfg.Tables = gorm.Config{}, []shard.Table{
		{Model: &Crate{}, Key: "user_id", Numbers: []string{"no"}}, {Model: &Bottle{}, Numbers: []string{"id"}, Parents: []string{"crate_no"}},
	}
	require.NoError(t, w.install(t))
	require.NoError(t, w.cluster.AutoMigrate(t.Context()))
	// As an earlier release named it.
	run(t, w.direct(t, 0), "ALTER TABLE bottles_00 DROP FOREIGN KEY in_crate_00",
		"ALTER TABLE bottles_00 ADD CONSTRAINT in_crate FOREIGN KEY (crate_no) REFERENCES crates_00 (no) ON DELETE CASCADE")
	require.NoError(t, w.cluster.AutoMigrate(t.Context()))
	require.Equal(t, []string{"in_crate", "in_crate_02"},
		value[[]string](t, w.direct(t, 0),
			"SELECT constraint_name FROM information_schema.referential_constraints WHERE constraint_schema = DATABASE() ORDER BY 1"))

	crate := Crate{UserID: 2, Bottles: []Bottle{{}}}
	require.NoError(t, errors.Join(w.db.Create(&crate).Error, w.db.Delete(&crate).Error))
	require.ErrorIs(t, w.db.First(&Bottle{}, crate.Bottles[0].ID).Error, gorm.ErrRecordNotFound)
	statements, err := w.cluster.DDL("db3")
	require.NoError(t, err)
	require.Contains(t, fmt.Sprint(statements), "`in_crate_03`")
}

// hooked is a pool that Go cannot compare.
type hooked struct {
	*sql.DB
	hook func()
}

func TestAConnThatCannotBeCompared(t *testing.T) {
	t.Parallel()
	w := planWorld(t, onMySQL, false)
	w.cfg.OldBelow = 1
	w.cfg.Tables = legacyTables()
	w.open = func(dsn string) gorm.Dialector {
		pool, err := onMySQL.plain(t, dsn, gorm.Config{}).DB()
		require.NoError(t, err)
		if dsn == w.homeDSN {
			return mysql.New(mysql.Config{Conn: pool})
		}
		return mysql.New(mysql.Config{Conn: hooked{pool, func() {}}})
	}
	require.NoError(t, w.start(t).db.Create(&Sale{BuyerID: 1}).Error)
	require.ErrorIs(t, w.db.Exec("SET time_zone = '+08:00'").Error, shard.ErrUnsupported, "its connections are out of reach")
}

func TestArgumentsAreNeverInterpolatedInAnUnsafeCharacterSet(t *testing.T) {
	t.Parallel()
	const unsafe = "character_set_client=gbk"
	requireUnfit(t, planWorld(t, onMySQL.withDSN("interpolateParams=true&"+unsafe), false).install(t), "interpolateParams=false")
	require.NoError(t, planWorld(t, onMySQL.withDSN(unsafe), false).install(t))

	w := newWorld(t, onMySQL.withDSN("interpolateParams=true"))
	require.ErrorIs(t, w.db.Exec("SET NAMES gbk").Error, shard.ErrUnsupported)
	require.NoError(t, w.db.Exec("SET NAMES utf8mb4").Error)
}
