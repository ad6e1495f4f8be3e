package shard_test

import (
	"context"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/shardgene/shardgene/internal/testserver"
)

// stampedWorld's orders have three further columns, two of which the table sets by itself. Each pool has one connection.
func stampedWorld(t *testing.T, e engine, change func(*world)) *world {
	w := planWorld(t, e, false)
	for i := range w.cfg.Shards {
		w.cfg.Shards[i].Pool.MaxOpen = 1
	}
	change(w)
	w.start(t)
	for i := range w.dsns {
		require.NoError(t, w.direct(t, i).Exec("ALTER TABLE orders ADD paid_at DATETIME(6), ADD born DATETIME(6) DEFAULT CURRENT_TIMESTAMP(6), "+
			"ADD touched TIMESTAMP(6) NULL ON UPDATE CURRENT_TIMESTAMP(6)").Error)
	}
	require.NoError(t, w.install(t))
	return w
}

func (w *world) distinct(t *testing.T, columns ...string) (values map[string]bool) {
	t.Helper()
	values = map[string]bool{}
	for i := range w.dsns {
		for _, column := range columns {
			var found []string
			require.NoError(t, w.direct(t, i).Raw("SELECT CAST("+column+" AS CHAR) FROM orders").Scan(&found).Error)
			for _, value := range found {
				values[value] = true
			}
		}
	}
	return values
}

func (w *world) requireClocksRun(t *testing.T) {
	t.Helper()
	for user := range 4 {
		var before, after string
		const query = "SELECT CAST(NOW(6) AS CHAR) FROM orders WHERE user_id = ? LIMIT 1"
		require.NoError(t, w.db.Raw(query, user+1).Scan(&before).Error)
		require.NoError(t, w.db.Raw(query, user+1).Scan(&after).Error)
		require.Less(t, before, after)
	}
}

func TestOneStatementHasOneClock(t *testing.T) {
	t.Parallel()
	old := testserver.StartMySQL57(t)
	for name, change := range map[string]func(*world){
		"not atomic": func(*world) {},
		"atomic":     func(w *world) { w.cfg.AtomicCommit = !testserver.Chosen(testserver.Oldest) },
		"5.7": func(w *world) {
			for i := range w.dsns {
				w.dsns[i] = old.NewDatabase(t)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := stampedWorld(t, onMySQL, change)
			db := scatter(w.db.WithContext(t.Context()))
			if !w.cfg.AtomicCommit {
				db = nonAtomic(db)
			}
			require.NoError(t, db.Create(new(newOrders(1, 2, 3, 4, 5)())).Error)
			require.Len(t, w.distinct(t, "born"), 1)

			require.NoError(t, db.Exec("UPDATE orders SET paid_at = NOW(6)").Error)
			first := w.distinct(t, "paid_at", "touched")
			require.Len(t, first, 1)
			require.NoError(t, db.Exec("UPDATE orders SET amount = amount + 1 ORDER BY order_no LIMIT 9").Error)
			require.Len(t, w.distinct(t, "touched"), 1)
			require.NotEqual(t, first, w.distinct(t, "touched"))

			var read []struct{ Now, Unix string }
			require.NoError(t, db.Raw("SELECT CAST(CURRENT_TIMESTAMP(6) AS CHAR) AS now, CONCAT(UNIX_TIMESTAMP(), UTC_TIME(6)) AS unix FROM orders").
				Scan(&read).Error)
			require.Len(t, read, 5)
			for _, row := range read {
				require.Equal(t, read[0], row)
			}
			w.requireClocksRun(t)
		})
	}
}

func TestOneStatementHasOneClockOnSQLite(t *testing.T) {
	t.Parallel()
	w := newWorld(t, onSQLite)
	db := nonAtomic(scatter(w.db))
	require.NoError(t, db.Create(new(newOrders(1, 2, 3, 4)())).Error)
	// The subquery keeps each shard busy for more than the millisecond that the clock shows.
	require.NoError(t, db.Exec(
		"UPDATE orders SET status = strftime('%H:%M:%f', 'now'), price = julianday(), amount = LENGTH(RANDOMBLOB(3000000 + user_id))").Error)
	require.Len(t, w.distinct(t, "status"), 1)
	require.Len(t, w.distinct(t, "price"), 1)
}

func TestAReportLeavesNoClockStopped(t *testing.T) {
	t.Parallel()
	w := stampedWorld(t, onMySQL, func(*world) {})
	require.NoError(t, nonAtomic(w.db).Create(new(newOrders(1, 2, 3, 4)())).Error)
	var report []map[string]any
	require.NoError(t,
		scatter(w.db).Raw("SELECT status, CURDATE(), COUNT(*) FROM orders WHERE born <= NOW(6) GROUP BY status").Scan(&report).Error)
	require.Len(t, report, 1)
	require.Contains(t, report[0], "CURDATE()")
	w.requireClocksRun(t)
}

func TestATransactionThatIsCancelledLeavesNoClockStopped(t *testing.T) {
	t.Parallel()
	w := stampedWorld(t, onMySQL, func(*world) {})
	require.NoError(t, nonAtomic(w.db).Create(new(newOrders(1, 2, 3, 4)())).Error)
	holder := w.direct(t, 2).Begin()
	defer holder.Rollback()
	require.NoError(t, holder.Exec("UPDATE orders SET amount = 1").Error)

	// The statement waits on db2 with all four clocks stopped, and only the transaction's context ends.
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	tx, done := w.db.WithContext(ctx).Begin(), make(chan error)
	go func() {
		done <- nonAtomic(scatter(tx.WithContext(t.Context()))).Exec("UPDATE orders SET amount = 77").Error
	}()
	for waiting := int64(0); waiting == 0; {
		require.NoError(t,
			holder.Raw("SELECT COUNT(*) FROM information_schema.processlist WHERE db = DATABASE() AND info LIKE '%SET amount = 77'").
				Scan(&waiting).Error)
	}
	cancel()
	require.NoError(t, w.db.Transaction(func(tx *gorm.DB) error { return tx.First(&Order{}, "user_id = 3").Error }))
	holder.Rollback()
	<-done
	require.Error(t, tx.Commit().Error)
	w.requireClocksRun(t)
}

func TestAKeyedReadAndACreateSendNothingFurther(t *testing.T) {
	w := newAtomicWorld(t, nil)
	for i := range w.dsns {
		require.NoError(t, w.direct(t, i).Exec("ALTER TABLE orders ADD born DATETIME(6) DEFAULT CURRENT_TIMESTAMP(6)").Error)
	}
	w.homeDSN += "&interpolateParams=true" // so that the wire sees each statement as text
	for i := range w.dsns {
		w.dsns[i] += "&interpolateParams=true"
	}
	require.NoError(t, w.install(t))
	work := func() {
		require.NoError(t, w.db.Create(&Order{UserID: 1}).Error)
		require.NoError(t, w.db.Where("user_id = 1 AND created_at < NOW()").Limit(5).Find(&[]Order{}).Error)
	}
	work() // which opens the connection
	var verbs []string
	for try := range 20 { // the shortest try is one without the background's statements
		if sent := w.wire.During(work); try == 0 || len(sent) < len(verbs) {
			verbs = sent
		}
	}
	for i, statement := range verbs {
		verbs[i] = strings.Fields(statement)[0]
	}
	require.Equal(t, []string{"START", "INSERT", "COMMIT", "SELECT"}, verbs)
}
