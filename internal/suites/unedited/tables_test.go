package unedited

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardgene/shardgene/internal/testshop"
	"github.com/shardgene/shardgene/shard"
	"github.com/shardgene/shardgene/shard/doctor"
	"github.com/shardgene/shardgene/shard/move"
)

const (
	onlyCarts     = "tables:\n  - {name: carts, key: user_id, short_ids: id}\n"
	withBalances  = onlyCarts + "  - {name: balances, key: user_id, short_ids: id}\n"
	balancesTable = "CREATE TABLE balances (id int AUTO_INCREMENT PRIMARY KEY, user_id bigint NOT NULL, cents bigint, memo blob, rate double)"
)

// withBalances returns an instance that has carts on two shards, and 100 balances at home.
func (w *world) withBalances() *instance {
	for i := range 2 {
		w.exec(w.plain(1+i), cartsTable)
	}
	a := w.start(w.file(onlyCarts, 1, 2))
	w.exec(a.SQL, balancesTable, "CREATE INDEX by_user ON balances (user_id)", "CREATE VIEW rich AS SELECT * FROM balances WHERE cents > 50")
	for n := range 100 {
		w.insert(a.SQL, "INSERT INTO balances (user_id, cents, memo, rate) VALUES (?, ?, ?, ?)", 1+n%40, n, []byte{0, byte(n), '\''},
			1/float64(n+1))
	}
	return a
}

const allBalances = "SELECT id, user_id, cents, HEX(memo), rate FROM balances ORDER BY id"

func TestATableLeavesHome(t *testing.T) {
	eachEngine(t, func(w *world) {
		old, file := w.withBalances(), w.file(withBalances, 1, 2)
		before := testshop.Rows(w, old.SQL, allBalances)
		_, err := w.tryStart(file)
		require.ErrorContains(w, err, "shardgene move table balances")
		dying := w.mover(file, func(p move.Progress) {
			if p.Handled > 30 {
				panic("killed")
			}
		})
		require.Panics(w, func() { _, _ = dying.Table(w.Context(), "balances") })
		for range 2 {
			kept, err := w.mover(file, nil).Table(w.Context(), "balances")
			require.NoError(w, err)
			require.Equal(w, []string{"100"}, testshop.Rows(w, w.plain(0), "SELECT COUNT(*) FROM "+kept))
		}

		a := w.start(file)
		require.Equal(w, before, testshop.Rows(w, a.SQL, allBalances))
		require.EqualValues(w, 7*16+3, w.insert(a.SQL, "INSERT INTO balances (user_id) VALUES (3)"))
		require.Empty(w, findings(w.T, file, doctor.LevelFailure))
		if w.driver == "mysql" {
			require.Equal(w, []string{"49"}, testshop.Rows(w, a.SQL, "SELECT COUNT(r.id) FROM rich r"))
		}
		for _, query := range []string{allBalances, "SELECT * FROM rich"} {
			_, err = testshop.Read(w.Context(), old.SQL, query)
			require.Error(w, err, query)
		}
		for _, unaware := range []*instance{old, w.start(w.file(onlyCarts, 1, 2))} {
			_, err = unaware.SQL.Exec("CREATE TABLE `balances` (id int)")
			require.ErrorIs(w, err, shard.ErrCatalog, "an old config must not make an empty one")
		}
	})
}

func TestChildrenLeaveHomeForTheirParentsShards(t *testing.T) {
	eachEngine(t, func(w *world) {
		w.withBalances()
		w.exec(w.plain(0), "CREATE TABLE entries (balance_id int, n int, PRIMARY KEY (balance_id, n))",
			"INSERT INTO entries SELECT id, 1 FROM balances", "INSERT INTO entries VALUES (999, 1)")
		file := w.file(withBalances+"  - {name: entries, parents: balance_id}", 1, 2)
		m := w.mover(file, nil)
		_, err := m.Table(w.Context(), "entries")
		require.ErrorContains(w, err, `first move the table "balances"`)
		for _, name := range []string{"balances", "entries"} {
			_, err = m.Table(w.Context(), name)
			require.NoError(w, err)
		}
		a := w.start(file)
		require.Equal(w, []string{"101|100"},
			testshop.Rows(w, a.SQL, "SELECT COUNT(*), COUNT(id) FROM entries LEFT JOIN balances ON id = balance_id"))
		require.Equal(w, []string{"1"}, testshop.Rows(w, a.SQL, "SELECT n FROM entries WHERE balance_id = 999"))
		require.Empty(w, findings(w.T, file, doctor.LevelFailure))
	})
}

func TestNoWriteIsLostWhileTheMoverOfATableIsKilledAtEachStage(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "mysql")
	old, file := w.withBalances(), w.file(withBalances, 1, 2)
	var cents, rows, writes atomic.Int64
	cents.Store(4950)
	rows.Store(100)
	var writers sync.WaitGroup
	for n := range 3 {
		writers.Go(func() {
			// Each goes on until the hand-over.
			for r := rand.New(rand.NewPCG(30, uint64(n))); t.Context().Err() == nil; time.Sleep(2 * time.Millisecond) {
				write := []struct {
					sql         string
					cents, rows int64
				}{
					{"UPDATE balances SET cents = cents + 1, user_id = user_id + 1 WHERE id = %d", 1, 0},
					{"INSERT INTO balances (user_id, cents) VALUES (%d, 0)", 0, 1},
					{"DELETE FROM balances WHERE id = 100 + %d", 0, -1},
				}[r.IntN(3)]
				result, err := old.SQL.Exec(fmt.Sprintf(write.sql, 1+r.IntN(100)))
				if err != nil {
					assert.ErrorContains(t, err, "doesn't exist")
					return
				}
				changed, _ := result.RowsAffected()
				cents.Add(changed * write.cents)
				rows.Add(changed * write.rows)
				writes.Add(1)
			}
		})
	}
	dieAt := func(stage move.Stage, handled int64) {
		m := w.mover(file, func(p move.Progress) {
			if p.Stage == stage && p.Handled >= handled {
				panic("killed")
			}
		})
		require.Panics(t, func() {
			_, err := m.Table(t.Context(), "balances")
			for errors.Is(err, move.ErrBusy) { // until the server has noticed the last one's death
				_, err = m.Table(t.Context(), "balances")
			}
			assert.NoError(t, err)
		}, stage)
		if goal := writes.Load() + 20; stage != move.StageHandedOver {
			require.Eventually(t, func() bool { return writes.Load() > goal }, time.Minute, time.Millisecond, "a dead mover stops no write")
		}
	}
	dieAt(move.StageCopying, 40)
	m := w.mover(file, nil)
	status, err := m.Status(t.Context())
	require.NoError(t, err)
	require.Equal(t, []string{"balances"}, status.Leaving)
	aborted, err := m.Abort(t.Context())
	require.NoError(t, err)
	require.Len(t, aborted, 1)
	require.Equal(t, []string{"0"}, testshop.Rows(t, w.plain(1), "SELECT COUNT(*) FROM balances"))

	dieAt(move.StageChecking, 0)
	dieAt(move.StageCopying, 40)
	for _, stage := range []move.Stage{move.StageCatchingUp, move.StageVerifying, move.StageFencing, move.StageFenced, move.StageHandedOver} {
		dieAt(stage, 0)
	}
	writers.Wait()
	kept, err := m.Table(t.Context(), "balances")
	require.NoError(t, err)
	a := w.start(file)
	require.Equal(t, []string{fmt.Sprint(rows.Load(), "|", cents.Load())},
		testshop.Rows(t, a.SQL, "SELECT COUNT(*), SUM(cents) FROM balances"))
	require.Equal(t, testshop.Rows(t, w.plain(0), strings.Replace(allBalances, "balances", kept, 1)), testshop.Rows(t, a.SQL, allBalances))
	require.Empty(t, findings(t, file, doctor.LevelFailure))
}

func TestATableThatCannotLeaveIsRefusedAndNothingIsLost(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "mysql")
	w.withBalances()
	refused := func(tables, name, cause string) {
		t.Helper()
		_, err := w.mover(w.file(tables, 1, 2), nil).Table(t.Context(), name)
		require.ErrorIs(t, err, move.ErrRefused)
		require.ErrorContains(t, err, cause)
	}
	refused(onlyCarts, "balances", "does not list")
	refused(withBalances, "carts", "home has no table")
	w.exec(w.plain(2), balancesTable, "INSERT INTO balances (user_id) VALUES (1)")
	refused(withBalances, "balances", "has rows both at home and on shard")
	w.exec(w.plain(2), "DROP TABLE balances")
	refused(onlyCarts+"  - {name: balances, key: user_id}", "balances", "ShortIDs")
	w.exec(w.plain(0), "UPDATE balances SET user_id = -1 WHERE id = 77")
	refused(withBalances, "balances", "gives no gene")
	require.Equal(t, []string{"100"}, testshop.Rows(t, w.plain(0), "SELECT COUNT(*) FROM balances"))
}

func TestATableTakesItsDeletedIDsAlong(t *testing.T) {
	eachEngine(t, func(w *world) {
		w.withBalances()
		w.exec(w.plain(0), "DROP VIEW rich", "DROP TABLE balances", map[string]string{"mysql": balancesTable,
			"sqlite": "CREATE TABLE balances (id integer PRIMARY KEY AUTOINCREMENT, user_id bigint)"}[w.driver],
			"INSERT INTO balances (id, user_id) VALUES (1000, 1)", "DELETE FROM balances")
		file := w.file(withBalances, 1, 2)
		_, err := w.mover(file, nil).Table(w.Context(), "balances")
		require.NoError(w, err)
		require.Greater(w, w.insert(w.start(file).SQL, "INSERT INTO balances (user_id) VALUES (1)"), int64(1000))
	})
}

func TestATruncateAndAChildOfAnotherOwnerStopTheMoveOfATable(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "mysql")
	w.withBalances()
	home := w.plain(0)
	w.exec(home, "CREATE TABLE entries (balance_id int PRIMARY KEY, user_id bigint)",
		"INSERT INTO entries SELECT id, user_id + (id = 5) FROM balances")
	file := w.file(withBalances+"  - {name: entries, key: user_id, parents: balance_id}", 1, 2)
	m := w.mover(file, func(p move.Progress) {
		if p.Stage == move.StageFencing && p.Table == "entries" {
			w.exec(home, "TRUNCATE entries")
		}
	})
	_, err := m.Table(t.Context(), "balances")
	require.NoError(t, err)
	_, err = m.Table(t.Context(), "entries")
	require.ErrorContains(t, err, "part it from its parent")
	w.exec(home, "UPDATE entries SET user_id = user_id - 1 WHERE balance_id = 5")
	_, err = m.Table(t.Context(), "entries")
	require.ErrorContains(t, err, "truncated")
}
