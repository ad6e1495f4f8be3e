package shard_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/glebarez/sqlite"
	driver "github.com/go-sql-driver/mysql"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/shardgene/shardgene/internal/testserver"
	"github.com/shardgene/shardgene/shard"
)

func run(t *testing.T, db *gorm.DB, statements ...string) {
	t.Helper()
	for _, statement := range statements {
		require.NoError(t, db.Exec(statement).Error)
	}
}

func value[T any](t *testing.T, db *gorm.DB, query string, args ...any) (v T) {
	t.Helper()
	require.NoError(t, db.Raw(query, args...).Scan(&v).Error)
	return v
}

func mysqlError(number uint16) error { return &driver.MySQLError{Number: number} }

// sequence makes nextval(), a function that writes.
func sequence() []string {
	return []string{
		"CREATE TABLE sequence (n INT)", "INSERT INTO sequence VALUES (0)",
		"CREATE FUNCTION nextval() RETURNS INT BEGIN UPDATE sequence SET n = n + 1; RETURN (SELECT n FROM sequence); END",
	}
}

func TestAWriteThroughAFunctionIsCommitted(t *testing.T) {
	t.Parallel()
	w := newWorld(t, onMySQL)
	run(t, w.db, sequence()...)
	for want := 1; want <= 3; want++ {
		require.NoError(t, w.db.Transaction(func(tx *gorm.DB) error {
			require.Equal(t, want, value[int](t, tx, "SELECT nextval()"))
			return tx.Create(&Order{UserID: 1}).Error
		}))
	}

	tx := w.db.Begin()
	value[int](t, tx, "SELECT nextval()")
	require.NoError(t, tx.Create(&Order{UserID: 1}).Error)
	run(t, w.db, fmt.Sprint("KILL ", value[int](t, tx, "SELECT CONNECTION_ID()")))
	var partial *shard.PartialCommitError
	require.ErrorAs(t, tx.Commit().Error, &partial)
	require.Equal(t, [][]string{{shard.Home}, {"db1"}}, [][]string{partial.Committed, partial.Failed})
}

func TestAWriteThatMeetsAnOldNumberJustInserted(t *testing.T) {
	t.Parallel()
	var afterLookUp func()
	w := legacyWorld(t, onMySQL, false, func(w *world) {
		w.cfg.Trace = func(_ context.Context, e shard.Event) {
			if do := afterLookUp; do != nil && strings.HasPrefix(e.SQL, "SELECT `id`, `buyer_id`") {
				afterLookUp = nil
				do()
			}
		}
	})
	other := w.direct(t, 1)
	update := func(tx *gorm.DB, id int64) *gorm.DB {
		require.NoError(t, errors.Join(tx.Find(&[]User{}).Error, tx.Find(&[]Sale{}, "buyer_id = 1").Error))
		afterLookUp = func() { require.NoError(t, other.Create(&Sale{ID: id, SaleNo: saleNo(id), BuyerID: 1}).Error) }
		return tx.Exec("UPDATE sales SET cents = 5 WHERE id = ?", id)
	}
	tx := w.db.Begin()
	require.EqualValues(t, 1, update(tx, 700).RowsAffected)
	require.NoError(t, tx.Commit().Error)
	require.Equal(t, 5, value[int](t, other, "SELECT cents FROM sales WHERE id = 700"))

	// It is then a write like any other, before or after one at home.
	tx = w.db.Begin()
	require.EqualValues(t, 1, update(tx, 701).RowsAffected)
	require.ErrorIs(t, tx.Create(&User{}).Error, shard.ErrCrossShardWrite)
	require.ErrorIs(t, tx.Commit().Error, shard.ErrCrossShardWrite)
	tx = w.db.Begin()
	require.NoError(t, tx.Create(&User{}).Error)
	require.ErrorIs(t, update(tx, 702).Error, shard.ErrCrossShardWrite)
	require.ErrorIs(t, tx.Commit().Error, shard.ErrCrossShardWrite)
	require.Equal(t, 1, value[int](t, other, "SELECT COUNT(*) FROM sales WHERE cents = 5"))

	// A new key must not be given to a row on another shard than that key's.
	tx = w.db.Begin()
	require.NoError(t, tx.Find(&[]Sale{}, "buyer_id = 1").Error)
	afterLookUp = func() { require.NoError(t, other.Create(&Sale{ID: 703, SaleNo: saleNo(703), BuyerID: 1}).Error) }
	require.NoError(t, tx.Exec("UPDATE sales SET buyer_id = 2 WHERE id = 703").Commit().Error)
	require.Equal(t, 1, value[int](t, other, "SELECT buyer_id FROM sales WHERE id = 703"))
}

// switchable is a SQLite pool that can claim to be another database, as one does after a switchover.
type switchable struct {
	*sql.DB
	switched *atomic.Bool
}

func (s switchable) QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	if s.switched.Load() && strings.Contains(query, "pragma_database_list") {
		query = strings.Replace(query, "SELECT file", "SELECT 'another'", 1)
	}
	return s.DB.QueryContext(ctx, query, args...)
}

func (w *world) sqlDB(t *testing.T, i int) *sql.DB {
	pool, err := w.direct(t, i).DB()
	require.NoError(t, err)
	return pool
}

func TestAChangeOfIdentityLosesNoWrite(t *testing.T) {
	t.Parallel()
	w := planWorld(t, onSQLite, false)
	pool := switchable{w.sqlDB(t, 0), new(atomic.Bool)}
	w.homeDSN, w.dsns[0] = w.dsns[0], "switchable"
	w.open = func(dsn string) gorm.Dialector {
		if dsn == "switchable" {
			return &sqlite.Dialector{Conn: pool}
		}
		return sqlite.Open(dsn)
	}
	w.start(t)
	require.NoError(t, w.db.Transaction(func(tx *gorm.DB) error {
		require.NoError(t,
			errors.Join(tx.Find(&[]User{}).Error, tx.Find(&[]Order{}, "user_id IN (4, 1)").Error, tx.Create(&Order{UserID: 4}).Error))
		pool.switched.Store(true)
		require.NoError(t, w.cluster.Ping(t.Context()))
		return errors.Join(tx.First(&Order{}, "user_id = 4").Error, tx.Create(&Order{UserID: 8}).Error)
	}))
	require.Equal(t, 2, value[int](t, w.db, "SELECT COUNT(*) FROM orders WHERE user_id IN (4, 8)"))
}

// waysToLock holds ways to lock user 5's order, each of which meets an error at another moment.
func waysToLock() map[string]func(*gorm.DB) error {
	const locking = "SELECT amount FROM orders WHERE user_id = 5 FOR UPDATE"
	return map[string]func(*gorm.DB) error{
		"Exec": func(tx *gorm.DB) error { return tx.Exec("UPDATE orders SET amount = 2 WHERE user_id = 5").Error },
		"Find": func(tx *gorm.DB) error {
			return tx.Clauses(clause.Locking{Strength: "UPDATE"}).Find(&[]Order{}, "user_id = 5").Error
		},
		"Row": func(tx *gorm.DB) error { return tx.Raw(locking).Row().Scan(new(int)) },
		"Rows": func(tx *gorm.DB) error {
			rows, err := tx.Raw(locking).Rows()
			if err != nil {
				return err
			}
			return errors.Join(rows.Close(), rows.Err())
		},
		"Find, and then SHOW ERRORS": func(tx *gorm.DB) error {
			err := tx.Raw(locking).Find(&[]int{}).Error
			return errors.Join(err, tx.Raw("SELECT ROW_COUNT()").Scan(new(int)).Error, tx.Raw("SHOW ERRORS").Scan(&[]map[string]any{}).Error)
		},
		"merged": func(tx *gorm.DB) error {
			return tx.Raw("SELECT amount FROM orders WHERE user_id IN (5, 6) FOR UPDATE").Scan(&[]int{}).Error
		},
	}
}

// requireNothingCommits goes on as a caller would who has ignored the error.
func (w *world) requireNothingCommits(t *testing.T, tx *gorm.DB, cause error) {
	t.Helper()
	for _, err := range []error{tx.Create(&Order{UserID: 9}).Error, tx.Create(&User{}).Error, tx.Commit().Error} {
		require.ErrorIs(t, err, shard.ErrRolledBack)
		require.ErrorIs(t, err, cause)
	}
	require.Zero(t, value[int](t, w.db, "SELECT COUNT(*) FROM users"))
	require.Zero(t, value[int](t, w.db, "SELECT COUNT(*) FROM orders WHERE user_id IN (1, 9) AND amount < 10"))
}

func TestADeadlockEndsTheWholeTransaction(t *testing.T) {
	t.Parallel()
	w := newWorld(t, onMySQL)
	w.order(t, 1)
	w.order(t, 5)
	for name, lock := range waysToLock() {
		t.Run(name, func(t *testing.T) {
			// The rival has changed more rows, so the server gives up ours.
			rival := w.direct(t, 1).Begin()
			run(t, rival, "UPDATE items SET qty = qty + 1", "UPDATE orders SET amount = 11 WHERE user_id = 5")
			tx := nonAtomic(w.db).Begin()
			require.NoError(t, tx.Create(&User{}).Error)
			run(t, tx, "UPDATE orders SET amount = 1 WHERE user_id = 1")
			rivalDone := make(chan error)
			go func() { rivalDone <- rival.Exec("UPDATE orders SET amount = 11 WHERE user_id = 1").Rollback().Error }()
			require.ErrorIs(t, lock(tx), mysqlError(1213))
			w.requireNothingCommits(t, tx, mysqlError(1213))
			require.NoError(t, <-rivalDone)
		})
	}
}

func TestADeadlockInALookUpEndsTheTransactionAlthoughAnotherShardHasTheRow(t *testing.T) {
	t.Parallel()
	w := planWorld(t, onMySQL, true) // db1 and db3 share a database, whose one connection the transaction holds
	w.cfg.OldBelow, w.cfg.MaxFanOut, w.cfg.Tables, w.cfg.Shards[1].Pool.MaxOpen = 1000, 1, w.cfg.Tables[:1], 1
	w.cfg.AutoScatter = true
	direct := w.start(t).direct(t, 1)
	run(t, direct, "INSERT INTO orders_01 (order_no, user_id, amount) VALUES (1, 1, 10)",
		"INSERT INTO orders_03 (order_no, user_id, amount) VALUES (3, 3, 10)")
	tx, rival := w.db.Begin(), direct.Begin()
	run(t, tx, "UPDATE orders SET amount = 500 WHERE order_no = 1 AND user_id = 1")
	run(t, rival, "INSERT INTO orders_01 (order_no, user_id) VALUES (3, 13), (21, 13), (22, 13), (23, 13), (24, 13), (25, 13), (26, 13)")
	rivalDone := make(chan error)
	go func() {
		rivalDone <- rival.Exec("UPDATE orders_01 SET amount = 78 WHERE order_no = 1").Rollback().Error
	}()
	require.ErrorIs(t, tx.Exec("UPDATE orders SET amount = amount + 1 WHERE order_no = 3").Error, mysqlError(1213))
	require.ErrorIs(t, tx.Commit().Error, shard.ErrRolledBack)
	require.NoError(t, <-rivalDone)
	require.Equal(t, 10, value[int](t, direct, "SELECT amount FROM orders_03"))
}

func TestCommitReturnsTheErrorThatDoomedIt(t *testing.T) {
	t.Parallel()
	w := newWorld(t, onSQLite)
	w.order(t, 1)
	tx := nonAtomic(w.db).Begin()
	err := tx.Exec("UPDATE orders SET amount = -1 WHERE user_id IN (1, 2)").Error
	require.ErrorContains(t, err, "amount_is_sane")
	require.ErrorIs(t, tx.Commit().Error, err)
}

func TestALockThatWasNeverSentIsNotChecked(t *testing.T) {
	t.Parallel()
	w := newWorld(t, onMySQL)
	run(t, w.direct(t, 1), "UPDATE shardgene_shards SET trust_ms = 0")
	require.NoError(t, w.install(t))
	tx := w.db.Begin()
	require.ErrorIs(t, nonAtomic(tx).Raw("SELECT * FROM orders WHERE user_id IN (1, 2) LIMIT ? FOR UPDATE", -1).Scan(&[]Order{}).Error,
		shard.ErrCannotMerge)
	require.ErrorIs(t, tx.Exec("UPDATE orders SET amount = 1 WHERE user_id IN (1, 2)").Error, shard.ErrCrossShardWrite)
	require.ErrorIs(t, tx.Commit().Error, shard.ErrCannotMerge)
}

func TestAValueThatTheConnectionMayNotHaveIsRefused(t *testing.T) {
	t.Parallel()
	w := newWorld(t, onMySQL)
	w.order(t, 2)
	run(t, w.direct(t, 1), "ALTER TABLE payments MODIFY id BIGINT UNSIGNED AUTO_INCREMENT",
		"UPDATE shardgene_genes SET state = 'copying', version = 1 WHERE gene = 1")
	require.NoError(t, w.cluster.Ping(t.Context()))
	const assign = "UPDATE orders SET score = @n := 10 WHERE user_id = 2"
	insertFor := func(user int64) string {
		return fmt.Sprintf("INSERT INTO payments (id, pay_no, user_id) VALUES (%[1]d, '%[1]d', %d)", no(user, 0), user)
	}
	for _, statements := range [][]string{
		{assign, "SELECT 1 INTO @n FROM DUAL WHERE 1 = 0", "SELECT @n"},
		{assign, "SELECT IF(1 = 0, @n := 1, 0)", "SELECT @n"},
		{insertFor(5), "SELECT LAST_INSERT_ID()"},
		{"SELECT * FROM orders WHERE user_id = 5", insertFor(1), "SELECT FOUND_ROWS()"}, // the guard has read in between
	} {
		tx, last := w.db.Begin(), len(statements)-1
		run(t, tx, statements[:last]...)
		require.ErrorIs(t, tx.Raw(statements[last]).Scan(new(int)).Error, shard.ErrUnsupported, statements)
		require.NoError(t, tx.Rollback().Error)
	}
}

func TestALockTimeoutEndsATransactionOnlyIfTheServerDoes(t *testing.T) {
	t.Parallel()
	for _, rollsBack := range []bool{false, true} {
		w := planWorld(t, onMySQL, false)
		if rollsBack {
			w.dsns[1] = testserver.StartMySQL(t, "--innodb-rollback-on-timeout").NewDatabase(t)
		}
		w.dsns[1] += "&innodb_lock_wait_timeout=1"
		w.start(t).order(t, 1)
		w.order(t, 5)
		rival, tx := w.direct(t, 1).Begin(), nonAtomic(w.db).Begin()
		run(t, rival, "UPDATE orders SET amount = 11 WHERE user_id = 5")
		run(t, tx, "INSERT INTO users (id) VALUES (1)", "UPDATE orders SET amount = 1 WHERE user_id = 1")
		require.ErrorIs(t, waysToLock()["Find"](tx), mysqlError(1205))
		require.NoError(t, rival.Rollback().Error)
		if rollsBack {
			w.requireNothingCommits(t, tx, mysqlError(1205))
			continue
		}
		require.NoError(t, tx.Commit().Error)
		require.Equal(t, 1, value[int](t, w.db, "SELECT amount FROM orders WHERE user_id = 1"))
	}
}

func TestALostConnectionEndsTheWholeTransaction(t *testing.T) {
	t.Parallel()
	w := newWorld(t, onMySQL)
	begin := func() *gorm.DB {
		tx := w.db.Begin()
		home := value[int](t, tx, "SELECT CONNECTION_ID()")
		require.NoError(t, tx.Create(&Order{UserID: 1}).Error)
		run(t, w.direct(t, 0), fmt.Sprint("KILL ", home))
		return tx
	}
	tx := begin()
	require.ErrorIs(t, tx.Find(&[]User{}).Error, driver.ErrInvalidConn)
	w.requireNothingCommits(t, tx, shard.ErrUnavailable)

	require.ErrorIs(t, begin().Commit().Error, shard.ErrRolledBack, "even if only the commit finds out")
	require.Zero(t, w.requirePlaced(t)["orders"])
}

func TestSQLiteEndsATransactionOnAConflictIfToldTo(t *testing.T) {
	t.Parallel()
	w := newWorld(t, onSQLite)
	order := w.order(t, 5)
	tx := nonAtomic(w.db).Begin()
	require.NoError(t, errors.Join(tx.Create(&User{}).Error, tx.Create(&Order{UserID: 1}).Error))
	err := tx.Exec("INSERT OR ROLLBACK INTO orders (order_no, user_id) VALUES (?, 5)", order.OrderNo).Error
	require.ErrorContains(t, err, "UNIQUE")
	w.requireNothingCommits(t, tx, err)
}

func TestAStatementPreparedByHandStaysInTheTransaction(t *testing.T) {
	t.Parallel()
	w := newWorld(t, onMySQL)
	home, err := w.db.DB()
	require.NoError(t, err)
	stmt, err := home.Prepare("INSERT INTO users (id) VALUES (?)")
	require.NoError(t, err)
	defer stmt.Close()
	insert := func(tx *gorm.DB) error {
		_, err := tx.Statement.ConnPool.(gorm.Tx).StmtContext(t.Context(), stmt).Exec(1)
		return err
	}
	tx := w.db.Begin()
	require.NoError(t, errors.Join(insert(tx), tx.Rollback().Error))
	require.Zero(t, value[int](t, w.db, "SELECT COUNT(*) FROM users"))

	tx = w.db.Begin()
	require.NoError(t, tx.Create(&Order{UserID: 1}).Error)
	require.ErrorContains(t, insert(tx), "closed")
	require.ErrorIs(t, tx.Commit().Error, shard.ErrCrossShardWrite)

	require.NoError(t, w.db.Transaction(insert))
	require.Equal(t, 1, value[int](t, w.db, "SELECT COUNT(*) FROM users"))
}
