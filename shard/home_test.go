package shard_test

import (
	"context"
	"database/sql"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/driver/mysql"
	"gorm.io/gorm"
	"gorm.io/gorm/schema"

	"github.com/shardgene/shardgene/shard"
)

func TestClosingGORMsStatementCacheFreesHomesStatements(t *testing.T) {
	t.Parallel()
	for _, inConfig := range []bool{false, true} {
		w := planWorld(t, onMySQL, false)
		w.gormCfg.PrepareStmt = inConfig
		db := w.start(t).db
		home, err := db.DB()
		require.NoError(t, err)
		home.SetMaxOpenConns(1)
		if !inConfig {
			db = db.Session(&gorm.Session{PrepareStmt: true})
		}
		open := func() (n int) {
			for name, sign := range map[string]int{"Com_stmt_prepare": 1, "Com_stmt_close": -1} {
				var count int
				require.NoError(t, home.QueryRow("SHOW SESSION STATUS LIKE '"+name+"'").Scan(new(string), &count))
				n += sign * count
			}
			return n
		}
		cache, ok := db.ConnPool.(*gorm.PreparedStmtDB)
		require.True(t, ok)
		before := open()
		require.NoError(t, errors.Join(db.Find(&[]User{}, "id = ?", 1).Error, db.Find(&[]Review{}, "id = ?", 1).Error))
		require.Equal(t, before+2, open())
		cache.Close()
		require.Eventually(t, func() bool { return open() == 0 }, 10*time.Second, time.Millisecond)

		if order := w.order(t, 1); inConfig {
			var amount int
			_, err := db.ConnPool.ExecContext(t.Context(), "UPDATE orders SET amount = ? WHERE order_no = ?", 7, order.OrderNo)
			require.NoError(t, err)
			require.NoError(t, db.ConnPool.QueryRowContext(t.Context(), "SELECT amount FROM orders WHERE user_id = ?", 1).Scan(&amount))
			require.Equal(t, 7, amount)
		}
	}
}

func TestBeginOnAClosedDatabaseFails(t *testing.T) {
	t.Parallel()
	db := newWorld(t, onSQLite).db
	home, err := db.DB()
	require.NoError(t, err)
	require.NoError(t, home.Close())
	require.ErrorContains(t, db.Begin().Error, "database is closed")
}

type countingPool struct {
	*sql.DB
	queries *atomic.Int64
}

func (p countingPool) GetDBConn() (*sql.DB, error) { return p.DB, nil }

func (p countingPool) QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	p.queries.Add(1)
	return p.DB.QueryContext(ctx, query, args...)
}

func TestAWrapperOfHomeSeesOnlyTheApplicationsQueries(t *testing.T) {
	t.Parallel()
	w := planWorld(t, onMySQL, false)
	pool, err := w.plain(t, w.homeDSN, gorm.Config{}).DB()
	require.NoError(t, err)
	counted := countingPool{pool, new(atomic.Int64)}
	w.open = func(dsn string) gorm.Dialector {
		if dsn == w.homeDSN {
			return mysql.New(mysql.Config{Conn: counted})
		}
		return mysql.Open(dsn)
	}
	require.NoError(t, w.install(t))
	require.Equal(t, 1, value[int](t, w.db, "SELECT 1"))
	require.EqualValues(t, 1, counted.queries.Load())
}

func TestATableNamedLikeAKeyword(t *testing.T) {
	t.Parallel()
	w := planWorld(t, onMySQL, true)
	w.gormCfg.NamingStrategy = schema.NamingStrategy{SingularTable: true}
	w.start(t).order(t, 1)
	require.NoError(t, w.db.Create(&User{ID: 4}).Error)
	for _, query := range []string{
		"SELECT SQL_CALC_FOUND_ROWS id FROM user ORDER BY id",
		"SELECT SQL_CALC_FOUND_ROWS id FROM user GROUP BY id, name ORDER BY id",
		`SELECT id FROM user WHERE name <> 'it\'s' ORDER BY id`,
		"SELECT u.id FROM (user u LEFT JOIN review r ON r.id = u.id) ORDER BY u.id",
		"SELECT @last := id FROM user WHERE EXISTS (SELECT 1, 2 AS item) ORDER BY id",
	} {
		require.Equal(t, 4, value[int](t, w.db, query), query)
	}
	require.Equal(t, 10, value[int](t, w.db, "SELECT amount FROM `order` WHERE user_id = 1 ORDER BY amount"))
	requireRefused(t, w.db.Exec("SELECT 'it\\' FROM `order` -- '").Error, shard.ErrUnsupported, "order")
}
