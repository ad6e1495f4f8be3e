package shard_test

import (
	"context"
	"database/sql"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/driver/mysql"
	"gorm.io/gorm"

	"github.com/shardgene/shardgene/internal/testserver"
	"github.com/shardgene/shardgene/shard"
)

// passAsConn gives the database of one DSN to GORM as a pool, so that the cluster can open no connection beside it.
func (w *world) passAsConn(t *testing.T, which string, size int) {
	w.open = func(dsn string) gorm.Dialector {
		if dsn != strings.Replace(which, "@tcp(", "@tcp4(", 1) {
			return mysql.Open(dsn)
		}
		pool, err := sql.Open("mysql", dsn)
		require.NoError(t, err)
		pool.SetMaxOpenConns(size)
		return mysql.New(mysql.Config{Conn: pool})
	}
}

func TestRecoveryDoesNotQueueBehindThoseWhoWaitForIt(t *testing.T) {
	var proxy *testserver.Proxy
	w := newAtomicWorld(t, func(w *world) {
		proxy = sharedMySQL.Get(t).Proxy(t, w.dsns[1])
		w.dsns[1], w.cfg.ConnectTimeout = proxy.DSN, time.Second
		w.passAsConn(t, w.dsns[2], 4)
	})
	w.wire.Set(testserver.Trap{Statement: "XA COMMIT", After: true, Cut: true, Do: func() { proxy.Freeze(true) }})
	require.ErrorIs(t, inOne(w.db, addOnDB1, addOnDB2), shard.ErrOutcomeUnknown)
	var callers sync.WaitGroup
	defer callers.Wait()
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	waitCount := func() int64 { return w.cluster.Stats().Shards[2].Pool.WaitCount }
	waits := waitCount()
	for range 5 {
		callers.Go(func() { assert.NoError(t, w.db.WithContext(ctx).Exec(addOnDB2).Error) })
	}
	require.Eventually(t, func() bool { return waitCount() > waits }, 20*time.Second, time.Millisecond)
	proxy.Freeze(false)
	callers.Wait()
	require.Equal(t, []int{0, 1, 6}, w.added(t))
}

func TestAStatementThatIsGivenUpKeepsNoLockEvenInAFullPool(t *testing.T) {
	w := newAtomicWorld(t, func(w *world) {
		w.cfg.DeadlockTimeout = 200 * time.Millisecond
		w.passAsConn(t, w.dsns[1], 3)
	})
	holder, tx := w.db.WithContext(shard.Patient(t.Context())).Begin(), w.db.Begin()
	defer tx.Rollback()
	run(t, holder, addOnDB1)
	number := value[string](t, holder, "SELECT order_no FROM orders WHERE user_id = 1")
	run(t, tx, addAtHome, "UPDATE items SET qty = 0 WHERE order_no = "+number)
	var others sync.WaitGroup
	defer others.Wait()
	// This one takes any connection that is left, or else waits for one.
	others.Go(func() { assert.NoError(t, w.db.Exec(addOnDB1).Error) })
	holdersWait := make(chan error)
	go func() { holdersWait <- holder.Exec(addAtHome).Error }()
	assert.ErrorIs(t, tx.Exec(addOnDB1).Error, shard.ErrDeadlock)
	assert.Eventually(t, func() bool { return !w.isLocked("db1", "items") }, 10*time.Second, 10*time.Millisecond)
	assert.NoError(t, errors.Join(<-holdersWait, holder.Rollback().Error))
}

func TestAQueueThatMovesIsNoDeadlock(t *testing.T) {
	w := newAtomicWorld(t, func(w *world) { w.cfg.ConnectTimeout, w.cfg.Shards[2].Pool.MaxOpen = 500*time.Millisecond, 1 })
	home, err := w.db.DB()
	require.NoError(t, err)
	home.SetMaxOpenConns(1) // only a transaction that holds the last connection of one pool is suspected
	var callers sync.WaitGroup
	defer callers.Wait()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	for range 30 {
		callers.Go(func() {
			// The busy database is not the first that these reads go to.
			for ctx.Err() == nil && !t.Failed() {
				assert.NoError(t, w.db.Raw("SELECT * FROM orders WHERE user_id IN (1, 2) AND SLEEP(0.03) = 0").Scan(&[]Order{}).Error)
			}
		})
	}
	for range 4 {
		require.NoError(t, inOne(w.db, addAtHome, addOnDB2))
	}
}

func TestAStatementPreparedByHandEndsWithItsBranch(t *testing.T) {
	w := newAtomicWorld(t, nil)
	tx := w.db.Begin()
	run(t, tx, addOnDB1)
	stmt, err := tx.Statement.ConnPool.PrepareContext(t.Context(), addAtHome)
	require.NoError(t, err)
	defer stmt.Close()
	_, err = stmt.Exec()
	require.NoError(t, err)
	require.NoError(t, tx.Commit().Error)
	_, err = stmt.Exec()
	require.ErrorContains(t, err, "statement is closed")
	require.Equal(t, []int{1, 1, 0}, w.added(t))
}

func TestACancellationThatMeetsAStatementIsAnError(t *testing.T) {
	w := newAtomicWorld(t, nil)
	var callers sync.WaitGroup
	for range 4 {
		callers.Go(func() {
			for range 200 {
				ctx, cancel := context.WithCancel(t.Context())
				assert.Error(t, w.db.WithContext(ctx).Transaction(func(tx *gorm.DB) error {
					tx.Exec("SELECT * FROM users").Exec("SELECT * FROM orders WHERE user_id = 1")
					cancel()
					return tx.Exec(addOnDB1).Error
				}))
				cancel()
			}
		})
	}
	callers.Wait()
	require.Equal(t, []int{0, 0, 0}, w.added(t))
}
