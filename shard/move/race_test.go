package move_test

import (
	"context"
	"database/sql"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/driver/mysql"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard"
	"github.com/shardgene/shardgene/shard/move"
)

func TestAWritingTransactionDelaysTheFenceButNotOtherWriters(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	db := s.instance(t, gorm.Config{}).DB
	var tx *gorm.DB
	tries := 0
	require.NoError(t, s.mover(t, func(p move.Progress) {
		if p.Stage != move.StageFencing {
			return
		}
		switch tries++; tries {
		case 1:
			tx = db.Begin()
			require.NoError(t, tx.Exec("UPDATE orders SET amount = 1 WHERE user_id = 1").Error)
		case 2:
			// This entry of the log is later than the transaction's, and is replayed before that commits.
			require.NoError(t, db.Exec("UPDATE orders SET amount = 1 WHERE user_id = 17").Error)
		case 3:
			require.NoError(t, tx.Commit().Error)
		}
	}).Run(t.Context(), geneOne()))
	require.GreaterOrEqual(t, tries, 3)
	require.Equal(t, 2, s.count(t, 2, "orders WHERE amount = 1"))
}

func TestATransactionThatHoldsTheTableDelaysTheTriggersButNotOtherWriters(t *testing.T) {
	s := newShop(t)
	db := s.instance(t, gorm.Config{}).DB
	tx := db.Begin()
	require.NoError(t, tx.Exec("UPDATE orders SET amount = 1 WHERE user_id = 1").Error)
	done, m := make(chan error, 1), s.mover(t, nil)
	go func() { done <- m.Run(t.Context(), geneOne()) }()
	for probe := s.direct(t, 1); ; {
		var waiting int
		require.NoError(t,
			probe.Raw("SELECT COUNT(*) FROM information_schema.processlist WHERE state LIKE '%metadata lock'").Scan(&waiting).Error)
		if waiting > 0 {
			break
		}
	}
	require.NoError(t, db.Create(&Order{UserID: 1009}).Error, "this would wait for ever behind the DDL")
	require.NoError(t, tx.Commit().Error)
	require.NoError(t, <-done)
	require.Equal(t, 1, s.count(t, 2, "orders WHERE amount = 1"))
}

func TestTransactionsThatStayOpenAcrossAMove(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	// Both shards give a gene away and so keep their triggers, whose creation would wait for the transactions.
	require.NoError(t,
		s.mover(t, nil).Run(t.Context(), move.Move{Genes: []int{3}, From: "db1", To: "db2"}, move.Move{Genes: []int{0}, From: "db0", To: "db2"}))
	app := s.instance(t, gorm.Config{})
	begin := func(condition string, clauses ...clause.Expression) *gorm.DB {
		tx := app.DB.Begin()
		require.NoError(t, tx.Clauses(clauses...).First(&Order{}, condition).Error)
		return tx
	}
	lock := clause.Locking{Strength: "UPDATE"}
	onSource, onTarget, locker, lockingWriter := begin("user_id = 1"),
		begin("user_id = 2"), begin("user_id = 17", lock), begin("user_id = 33", lock)
	require.NoError(t, s.mover(t, nil).Run(t.Context(), move.Move{Genes: []int{1}, From: "db1", To: "db0"}))
	require.NoError(t, app.DB.Create(&Order{UserID: 1}).Error)

	require.EqualValues(t, 2, onSource.Exec("UPDATE orders SET amount = 1 WHERE user_id = 1").RowsAffected, "a write follows the gene")
	require.NoError(t, onSource.Commit().Error)

	require.NoError(t, onTarget.First(&Order{}, "user_id = 4").Error)
	err := onTarget.First(&Order{}, "user_id = 1").Error
	require.ErrorIs(t, err, shard.ErrMoved, "its snapshot has none of the moved rows")
	require.ErrorContains(t, err, "safe to retry")
	require.ErrorIs(t, onTarget.Commit().Error, shard.ErrMoved)

	require.ErrorIs(t, locker.Commit().Error, shard.ErrMoved, "its lock protected nothing")
	require.ErrorIs(t, lockingWriter.Exec("UPDATE orders SET amount = 1 WHERE user_id = 33").Error, shard.ErrMoved)
	require.NoError(t, lockingWriter.Rollback().Error)
}

// bed is a pool whose calls stop on their way out, as in a process that is paused.
type bed struct {
	*sql.DB
	callers, asleep *sync.RWMutex
	arrived         chan string
}

func (b bed) pass(ctx context.Context) {
	if name, ok := ctx.Value(sleeperKey{}).(string); ok {
		select {
		case b.arrived <- name:
		default:
		}
		b.callers.RLock()
		defer b.callers.RUnlock()
	}
	b.asleep.RLock()
	defer b.asleep.RUnlock()
}

type sleeperKey struct{}

func (b bed) QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	b.pass(ctx)
	return b.DB.QueryContext(ctx, query, args...)
}

func (b bed) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	b.pass(ctx)
	return b.DB.ExecContext(ctx, query, args...)
}

func (b bed) BeginTx(ctx context.Context, opts *sql.TxOptions) (*sql.Tx, error) {
	b.pass(ctx)
	return b.DB.BeginTx(ctx, opts)
}

func TestAnInstanceSleepsThroughAWholeMove(t *testing.T) {
	t.Parallel()
	for _, prune := range []bool{false, true} {
		s := newShop(t)
		var callers, asleep sync.RWMutex
		arrived := make(chan string, 100)
		db, err := s.file.Connect(s.file.Home)
		require.NoError(t, err)
		cfg, err := s.file.ClusterConfig(db, s.models...)
		require.NoError(t, err)
		cfg.Generator, cfg.ConnectTimeout = s.instance(t, gorm.Config{}).Generator, 1<<40
		for i := range cfg.Shards {
			pool, err := s.direct(t, i).DB()
			require.NoError(t, err)
			cfg.Shards[i].Dialector = mysql.New(mysql.Config{Conn: bed{pool, &callers, &asleep, arrived}})
		}
		cluster, err := shard.New(cfg)
		require.NoError(t, err)
		require.NoError(t, db.Use(cluster))

		// Each call is routed by the old map, and reaches its shard after the move.
		const newcomer = orderno.ID(1<<40 | 1<<12)
		var wg sync.WaitGroup
		callers.Lock()
		for name, call := range map[string]func(*gorm.DB) bool{
			"read": func(db *gorm.DB) bool { return db.First(&Order{}, "user_id = 1 AND amount = 5").Error == nil },
			"scatter": func(db *gorm.DB) bool {
				var n int64
				err := db.WithContext(shard.Scatter(db.Statement.Context)).Model(&Order{}).Where("amount = 5 OR user_id = 2").Count(&n).Error
				return err == nil && n == 2
			},
			"create": func(db *gorm.DB) bool { return db.Create(&Order{UserID: 17}).Error == nil },
			"update": func(db *gorm.DB) bool {
				return db.Exec("UPDATE orders SET amount = 6 WHERE user_id = 33").RowsAffected == 1
			},
			"update of a new row": func(db *gorm.DB) bool {
				return db.Exec("UPDATE orders SET amount = 7 WHERE order_no = ?", newcomer).RowsAffected == 1
			},
			"the same in a transaction": func(db *gorm.DB) bool {
				result := db.Model(&Order{OrderNo: newcomer}).Update("merchant", 3)
				return result.Error == nil && result.RowsAffected == 1
			},
		} {
			wg.Go(func() { assert.True(t, call(db.WithContext(context.WithValue(t.Context(), sleeperKey{}, name))), name) })
			for <-arrived != name {
				continue
			}
		}
		asleep.Lock() // only now, since a call is routed only by a catalog that was read lately
		callers.Unlock()
		m := s.mover(t, nil)
		require.NoError(t, m.Run(t.Context(), geneOne()))
		awake := s.instance(t, gorm.Config{}).DB
		require.NoError(t, awake.Exec("UPDATE orders SET amount = 5 WHERE user_id = 1").Error)
		require.NoError(t, awake.Create(&Order{OrderNo: newcomer, UserID: 49}).Error)
		if prune {
			_, err = m.Prune(t.Context())
			require.NoError(t, err)
		}
		asleep.Unlock()
		wg.Wait()
		require.Equal(t, 6, s.count(t, 2, "orders"))
		require.NoError(t, cluster.Close())
	}
}

func TestAJobCoversEachGeneOnceWhileItMoves(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	app := s.instance(t, gorm.Config{})
	var visits []string
	require.NoError(t, app.Cluster.Each(t.Context(), func(ctx context.Context, place shard.Place) error {
		err := app.DB.WithContext(ctx).Exec("UPDATE orders SET amount = amount + 1").Error
		if visits = append(visits, place.Shard); len(visits) == 1 {
			// One gene that is done goes ahead, and one that is not comes behind.
			require.NoError(t, s.mover(t, nil).Run(t.Context(), move.Move{Genes: []int{0}, From: "db0", To: "db1"},
				move.Move{Genes: []int{1}, From: "db1", To: "db0"}))
		}
		return err
	}))
	require.Equal(t, []string{"db0", "db0", "db1"}, visits)
	var n int64
	require.NoError(t, app.DB.WithContext(shard.Scatter(t.Context())).Model(&Order{}).Where("amount = 1").Count(&n).Error)
	require.EqualValues(t, seeded, n)
}
