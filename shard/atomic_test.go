package shard_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/shardgene/shardgene/internal/testserver"
	"github.com/shardgene/shardgene/shard"
)

// atomicWorld has user 1 at home, and an order of each of the users 1 to 3.
type atomicWorld struct {
	*world
	wire *testserver.Wire
	// bare holds home and the shards, behind the plugin's and the wire's back.
	bare map[string]*gorm.DB
}

func newAtomicWorld(t *testing.T, change func(*world)) *atomicWorld {
	w := &atomicWorld{world: planWorld(t, onMySQL, false), wire: testserver.NewWire(), bare: map[string]*gorm.DB{}}
	w.cfg.AtomicCommit, w.bare[shard.Home] = true, w.plain(t, w.homeDSN, gorm.Config{})
	for i, s := range w.cfg.Shards {
		w.bare[s.Name] = w.direct(t, i)
	}
	if change != nil {
		change(w.world)
	}
	w.homeDSN = w.wire.DSN(w.homeDSN)
	for i := range w.dsns {
		w.dsns[i] = w.wire.DSN(w.dsns[i])
	}
	w.start(t)
	require.NoError(t, w.db.Create(&User{ID: 1}).Error)
	for user := range int64(3) {
		w.order(t, user+1)
	}
	return w
}

const (
	addAtHome = "UPDATE users SET items = items + 1 WHERE id = 1"
	addOnDB1  = "UPDATE orders SET amount = amount + 1 WHERE user_id = 1"
	addOnDB2  = "UPDATE orders SET amount = amount + 1 WHERE user_id = 2"
)

func inOne(db *gorm.DB, statements ...string) error {
	return db.Transaction(func(tx *gorm.DB) (err error) {
		for i := 0; i < len(statements) && err == nil; i++ {
			err = tx.Exec(statements[i]).Error
		}
		return err
	})
}

// added returns how often each of the three statements has taken effect. It waits for any branch that is still prepared.
func (w *atomicWorld) added(t *testing.T) []int {
	t.Helper()
	return []int{
		value[int](t, w.bare[shard.Home], "SELECT items FROM users WHERE id = 1 FOR UPDATE"),
		value[int](t, w.bare["db1"], "SELECT SUM(amount - 10) FROM orders WHERE user_id = 1 FOR UPDATE"),
		value[int](t, w.bare["db2"], "SELECT SUM(amount - 10) FROM orders WHERE user_id = 2 FOR UPDATE"),
	}
}

func (w *atomicWorld) isLocked(db, table string) bool {
	return errors.Is(w.bare[db].Exec("SELECT * FROM "+table+" FOR UPDATE NOWAIT").Error, mysqlError(3572))
}

// verbs returns the statements that steer transactions, by their first words.
func (w *atomicWorld) verbs(work func()) (verbs []string) {
	for _, statement := range w.wire.During(work) {
		words := strings.Fields(statement)
		switch {
		case strings.HasPrefix(statement, "INSERT INTO shardgene_decisions SELECT") && verbs[len(verbs)-1] == "XA END":
			verbs = slices.Insert(verbs, len(verbs)-1, "decide") // the two are sent at once
		case strings.HasPrefix(statement, "INSERT INTO shardgene_decisions SELECT"):
			verbs = append(verbs, "decide")
		case words[0] == "XA" && words[1] != "RECOVER":
			verbs = append(verbs, "XA "+words[1])
		case slices.Contains([]string{"START", "COMMIT", "ROLLBACK", "DO"}, words[0]):
			verbs = append(verbs, words[0])
		}
	}
	return verbs
}

func TestEachFormOfWriteIsAllOrNothing(t *testing.T) {
	w := newAtomicWorld(t, nil)
	count := func() map[string]int {
		counts := w.requirePlaced(t)
		counts["users"], counts["amount"] = value[int](t, w.db,
			"SELECT COUNT(*) FROM users"), value[int](t, scatter(w.db), "SELECT SUM(amount) FROM orders")
		return counts
	}
	// Each form gets an amount, which a check refuses if it is negative.
	for name, write := range map[string]func(amount int64) error{
		"associations": func(amount int64) error { return w.db.Create(&User{Orders: []Order{{Amount: amount}}}).Error },
		"a batch": func(amount int64) error {
			return w.db.Create(&[]Order{{UserID: 1}, {UserID: 2}, {UserID: 3, Amount: amount}}).Error
		},
		"an update": func(amount int64) error {
			return w.db.Exec("UPDATE orders SET amount = amount + IF(user_id = 3, ?, 1) WHERE user_id IN (1, 2, 3)", amount).Error
		},
		"Begin and Commit": func(amount int64) error {
			tx := w.db.Session(&gorm.Session{PrepareStmt: true}).Begin(&sql.TxOptions{Isolation: sql.LevelReadCommitted})
			if err := errors.Join(tx.Create(&Order{UserID: 1}).Error, tx.Create(&User{}).Error,
				tx.Create(&Order{UserID: 2, Amount: amount}).Error); err != nil {
				return errors.Join(err, tx.Rollback().Error)
			}
			return tx.Commit().Error
		},
	} {
		before := count()
		require.ErrorIs(t, write(-1000), mysqlError(3819), name)
		require.Equal(t, before, count(), name)
		require.Contains(t, w.verbs(func() { require.NoError(t, write(5), name) }), "decide", name)
		require.Greater(t, count()["amount"], before["amount"], name)
	}
}

func TestASavepointSpansTheDatabases(t *testing.T) {
	w := newAtomicWorld(t, nil)
	require.NoError(t, w.db.Transaction(func(tx *gorm.DB) error {
		run(t, tx, addAtHome)
		require.ErrorIs(t, inOne(tx, addAtHome, addOnDB1, addOnDB2, "INSERT INTO users (id) VALUES (1)"), mysqlError(1062))
		return inOne(tx, addOnDB2)
	}))
	require.Equal(t, []int{1, 0, 1}, w.added(t))
}

func TestWhichPartsAreBranches(t *testing.T) {
	w := newAtomicWorld(t, nil)
	const lockDB1 = "SELECT * FROM orders WHERE user_id = 1 FOR UPDATE"
	for _, c := range []struct {
		db         *gorm.DB
		statements []string
		want       string
	}{
		{w.db, []string{addAtHome, addAtHome}, "START, COMMIT"},
		{w.db, []string{addOnDB1, addOnDB1}, "XA START, XA END, XA COMMIT"},
		{w.db, []string{addOnDB1, addAtHome}, "XA START, START, decide, XA END, XA PREPARE, COMMIT, XA COMMIT"},
		{w.db, []string{addOnDB1, addOnDB2}, "XA START, XA START, decide, XA END, XA PREPARE, XA END, XA COMMIT, XA COMMIT"},
		{nonAtomic(w.db), []string{addAtHome, addOnDB1}, "START, START, COMMIT, COMMIT"},
		{w.db, []string{"SELECT * FROM users", addOnDB1}, "START, XA START, COMMIT, XA END, XA COMMIT"},
		{w.db, []string{addAtHome, addOnDB1}, "START, XA START, decide, XA END, XA PREPARE, COMMIT, XA COMMIT"},
		{w.db, []string{addAtHome, lockDB1}, "START, XA START, DO, COMMIT, XA END, XA COMMIT"},
		{w.db, []string{addAtHome, lockDB1, addOnDB2},
			"START, XA START, XA START, DO, decide, XA END, XA PREPARE, COMMIT, XA COMMIT, XA END, XA COMMIT"},
	} {
		require.Equal(t, c.want, strings.Join(w.verbs(func() { require.NoError(t, inOne(c.db, c.statements...)) }), ", "), c.statements)
	}

	w.wire.Set(testserver.Trap{Statement: "COMMIT", After: true,
		Do: func() { assert.True(t, w.isLocked("db1", "orders"), "a lock lasts until the decision") }})
	require.NoError(t, inOne(w.db, addAtHome, lockDB1, addOnDB2))
	require.False(t, w.wire.Armed())
}

func TestWhateverIsLostTheCallerIsToldTheTruth(t *testing.T) {
	w := newAtomicWorld(t, nil)
	committed := 0
	for _, step := range append(testserver.CommitSteps(), testserver.Trap{Statement: "XA START"},
		testserver.Trap{Statement: "COMMIT", Unnoticed: true}) {
		step.Cut = true
		w.wire.Set(step)
		err := inOne(w.db, addAtHome, addOnDB1, addOnDB2)
		require.False(t, w.wire.Armed(), step)
		switch {
		case step.Statement == "XA COMMIT" || (step.Statement == "COMMIT" && step.After):
			require.NoError(t, err, step)
			committed++
		case step.Statement == "XA START":
			require.ErrorIs(t, err, shard.ErrUnavailable)
		default:
			require.ErrorIs(t, err, shard.ErrRolledBack, step)
		}
		require.Equal(t, []int{committed, committed, committed}, w.added(t), step)
	}
}

func TestAnOutcomeThatCannotBeLearntCanBeAskedForLater(t *testing.T) {
	for _, committed := range []bool{false, true} {
		var proxy *testserver.Proxy
		w := newAtomicWorld(t, func(w *world) {
			proxy = sharedMySQL.Get(t).Proxy(t, w.homeDSN)
			w.homeDSN, w.cfg.ConnectTimeout = proxy.DSN, time.Second
		})
		w.wire.Set(testserver.Trap{Statement: "COMMIT", After: committed, Cut: true, Do: func() { proxy.Freeze(true) }})
		err := inOne(w.db, addAtHome, addOnDB1, addOnDB2)
		var unknown *shard.OutcomeUnknownError
		require.ErrorAs(t, err, &unknown)
		require.ErrorIs(t, err, shard.ErrOutcomeUnknown)
		require.NotErrorIs(t, err, shard.ErrUnavailable, "which would invite a retry")

		// While the commit point is away, its branches stay prepared, and even DDL waits for them.
		require.Eventually(t, func() bool { return w.cluster.Stats().InDoubt == 1 }, time.Minute, 10*time.Millisecond)
		require.Greater(t, w.cluster.Stats().OldestInDoubt, time.Second)
		require.True(t, w.isLocked("db1", "orders"))
		require.ErrorIs(t, inOne(w.bare["db1"], "SET lock_wait_timeout = 1", "ALTER TABLE orders ADD note INT"), mysqlError(1205))
		brief, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		_, err = w.cluster.Committed(brief, unknown.ID)
		cancel()
		require.ErrorIs(t, err, shard.ErrOutcomeUnknown)

		proxy.Freeze(false)
		want := map[bool]int{true: 1}[committed]
		require.Equal(t, []int{want, want, want}, w.added(t))
		got, err := w.cluster.Committed(t.Context(), unknown.ID)
		require.NoError(t, err)
		require.Equal(t, committed, got)
		require.Eventually(t, func() bool { return w.cluster.Stats().InDoubt == 0 }, time.Minute, 10*time.Millisecond)
		_, err = w.cluster.Committed(t.Context(), "' OR 1 -- ")
		requireRefused(t, err, shard.ErrUnsupported, "")
	}
}

func TestWithHomeAsTheCommitPointADeadShardLocksNothingOnAnother(t *testing.T) {
	for _, hinted := range []bool{false, true} {
		var proxy *testserver.Proxy
		var own string
		w := newAtomicWorld(t, func(w *world) {
			own, proxy = w.dsns[1], sharedMySQL.Get(t).Proxy(t, w.dsns[1])
			w.dsns[1] = proxy.DSN
		})
		ctx := t.Context()
		if hinted {
			ctx = shard.CommitAtHome(ctx)
		}
		w.wire.Set(testserver.Trap{Statement: map[bool]string{true: "COMMIT", false: "XA COMMIT"}[hinted], Do: proxy.Kill})
		err := inOne(w.db.WithContext(ctx), addOnDB1, addOnDB2)
		require.Equal(t, !hinted, w.isLocked("db2", "orders"))
		require.Equal(t, !hinted, errors.Is(err, shard.ErrOutcomeUnknown), err)

		w.dsns[1] = own
		require.NoError(t, w.install(t))
		want := map[bool]int{true: 1}[hinted]
		require.Equal(t, []int{0, want, want}, w.added(t))
	}
}

func TestADeadlineBoundsAnAtomicCommit(t *testing.T) {
	for statement, want := range map[string]error{"XA PREPARE": shard.ErrRolledBack, "COMMIT": shard.ErrOutcomeUnknown, "XA COMMIT": nil} {
		var proxies []*testserver.Proxy
		w := newAtomicWorld(t, func(w *world) {
			proxies = []*testserver.Proxy{sharedMySQL.Get(t).Proxy(t, w.homeDSN), sharedMySQL.Get(t).Proxy(t, w.dsns[1])}
			w.homeDSN, w.dsns[1], w.cfg.ConnectTimeout = proxies[0].DSN, proxies[1].DSN, time.Hour
		})
		freeze := func(frozen bool) { proxies[0].Freeze(frozen); proxies[1].Freeze(frozen) }
		w.wire.Set(testserver.Trap{Statement: statement, Do: func() { freeze(true) }})
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		require.ErrorIs(t, inOne(w.db.WithContext(ctx), addAtHome, addOnDB1), want, statement)
		cancel()
		freeze(false)
		added := w.added(t)
		require.Equal(t, added[0], added[1], statement)
		require.True(t, errors.Is(want, shard.ErrOutcomeUnknown) || (added[0] == 1) == (want == nil), statement)
	}
}

func TestACancelledBranchLeavesItsPoolClean(t *testing.T) {
	w := newAtomicWorld(t, func(w *world) { w.cfg.Shards[1].Pool.MaxOpen = 1 })
	for _, end := range []func(*gorm.DB, context.CancelFunc){
		func(_ *gorm.DB, cancel context.CancelFunc) { cancel() },
		func(tx *gorm.DB, _ context.CancelFunc) { require.NoError(t, tx.Rollback().Error) },
	} {
		ctx, cancel := context.WithCancel(t.Context())
		tx := w.db.WithContext(ctx).Begin()
		run(t, tx, addAtHome, addOnDB1)
		rows, err := tx.WithContext(t.Context()).Raw("SELECT * FROM orders WHERE user_id = 1").Rows()
		require.NoError(t, errors.Join(err, rows.Err()))
		end(tx, cancel)
		run(t, w.db, addOnDB1)
		cancel()
	}
	require.Equal(t, []int{0, 2, 0}, w.added(t))
}

func TestWhatWouldEndOnePartEarlyCommitsNoOther(t *testing.T) {
	w := newAtomicWorld(t, nil)
	const ddl = "CREATE TABLE IF NOT EXISTS notes (id INT)"
	for _, statements := range [][]string{{addOnDB1, ddl}, {addAtHome, addOnDB1, ddl}, {ddl, addOnDB1}, {addAtHome, addOnDB1, "COMMIT"}} {
		require.ErrorIs(t, inOne(w.db, statements...), shard.ErrUnsupported, statements)
	}
	require.NoError(t, inOne(w.db, "SELECT * FROM orders WHERE user_id = 1", "CREATE TEMPORARY TABLE scratch (id INT)"), "home is no branch")
	require.NoError(t, inOne(w.db, ddl))
	run(t, w.db, "CREATE PROCEDURE give_up() ROLLBACK")
	require.ErrorIs(t, inOne(w.db, addAtHome, addOnDB1, "CALL give_up()"), shard.ErrRolledBack)

	home, err := w.db.DB()
	require.NoError(t, err)
	stmt, err := home.Prepare(addAtHome)
	require.NoError(t, err)
	defer stmt.Close()
	require.Equal(t, []int{0, 0, 0}, w.added(t))
	tx := w.db.Begin()
	run(t, tx, addOnDB1)
	_, err = tx.Statement.ConnPool.(gorm.Tx).StmtContext(t.Context(), stmt).Exec()
	require.NoError(t, errors.Join(err, tx.Commit().Error))
	require.Equal(t, []int{1, 1, 0}, w.added(t))
}

func TestAnIgnoredDeadlockCommitsNothingInAnyPart(t *testing.T) {
	w := newAtomicWorld(t, nil)
	w.order(t, 5)
	for _, statements := range [][]string{{addOnDB1, addAtHome, addOnDB2}, {addAtHome, addOnDB1, addOnDB2}} {
		rival, tx := w.bare["db1"].Begin(), w.db.Begin()
		run(t, rival, "UPDATE items SET qty = qty + 1", "UPDATE orders SET amount = 11 WHERE user_id = 5")
		run(t, tx, statements...)
		rivalDone := make(chan error)
		go func() { rivalDone <- rival.Exec(addOnDB1).Rollback().Error }()
		require.ErrorIs(t, tx.Exec("UPDATE orders SET amount = 2 WHERE user_id = 5").Error, mysqlError(1213))
		require.ErrorIs(t, tx.Commit().Error, shard.ErrRolledBack)
		require.NoError(t, <-rivalDone)
		require.Equal(t, []int{0, 0, 0}, w.added(t))
	}
}

func TestADeadlockBetweenDatabasesIsEnded(t *testing.T) {
	w := newAtomicWorld(t, func(w *world) { w.cfg.DeadlockTimeout = 400 * time.Millisecond })
	for _, waiting := range []string{addOnDB1, "SELECT * FROM orders WHERE user_id = 1 FOR UPDATE",
		"SELECT * FROM orders WHERE user_id IN (1, 3) FOR UPDATE"} {
		ours, theirs := w.db.Begin(), w.db.WithContext(shard.Patient(t.Context())).Begin()
		run(t, ours, addAtHome)
		run(t, theirs, addOnDB1)
		theirsDone := make(chan error)
		go func() { theirsDone <- theirs.Exec(addAtHome).Commit().Error }()
		err := ours.Raw(waiting).Scan(&[]Order{}).Error
		require.ErrorIs(t, err, shard.ErrDeadlock)
		require.ErrorIs(t, err, shard.ErrRolledBack)
		require.NoError(t, <-theirsDone, "our locks are gone before we end the transaction")
		require.ErrorIs(t, ours.Commit().Error, shard.ErrDeadlock)
	}
	require.Equal(t, []int{3, 3, 0}, w.added(t))
}

func TestASlowStatementThatThenWaitsIsGivenUp(t *testing.T) {
	w := newAtomicWorld(t, func(w *world) { w.cfg.DeadlockTimeout = 300 * time.Millisecond })
	holder, tx := w.db.WithContext(shard.Patient(t.Context())).Begin(), w.db.Begin()
	defer holder.Rollback()
	run(t, holder, fmt.Sprint("UPDATE orders SET amount = 1 WHERE order_no = ", w.order(t, 5).OrderNo))
	run(t, tx, addAtHome)
	go holder.Exec(addAtHome)
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	var monitor sync.WaitGroup
	defer monitor.Wait()
	defer cancel()
	// While it is read without a pause, this table goes on showing the statement at work.
	monitor.Go(func() {
		for time.Sleep(100 * time.Millisecond); ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
			w.bare["db2"].Exec("SELECT COUNT(*) FROM information_schema.innodb_trx")
		}
	})
	require.ErrorIs(t, tx.WithContext(ctx).Exec("UPDATE orders SET amount = 2 + SLEEP(0.4) WHERE user_id IN (1, 5)").Error, shard.ErrDeadlock)
}

// account returns a DSN for an account that has only the given privileges on the server.
func account(t *testing.T, dsn, name, privileges string) string {
	database := dsn[strings.Index(dsn, ")/")+2 : strings.Index(dsn, "?")]
	sharedMySQL.Get(t).Exec(t, "CREATE USER IF NOT EXISTS "+name,
		"GRANT ALL ON "+database+".* TO "+name, "GRANT "+privileges+" ON *.* TO "+name)
	return name + strings.TrimPrefix(dsn, "root")
}

func TestASlowStatementIsNoDeadlock(t *testing.T) {
	const slow = addOnDB1 + " AND SLEEP(0.8) = 0"
	for i, privileges := range []string{"XA_RECOVER_ADMIN", "XA_RECOVER_ADMIN, PROCESS"} {
		w := newAtomicWorld(t, func(w *world) {
			w.cfg.DeadlockTimeout, w.dsns[1] = 300*time.Millisecond, account(t, w.dsns[1], fmt.Sprint("slow", i), privileges)
		})
		tx, other, othersDone := w.db.Begin(), w.db.Begin(), make(chan error, 1)
		run(t, tx, addAtHome)
		run(t, other, "UPDATE items SET qty = 0 WHERE order_no = "+w.order(t, 5).OrderNo.String())
		// With PROCESS, it is not even taken for one while another transaction waits for it in the opposite direction.
		go func() { othersDone <- other.Exec([]string{"DO 0", addAtHome}[i]).Commit().Error }()
		require.NoError(t, errors.Join(tx.Exec(slow).Error, tx.Commit().Error, <-othersDone))
	}
}

func TestARowThatIsLockedIsReadAsTheLastCommitLeftIt(t *testing.T) {
	w := newAtomicWorld(t, func(w *world) { w.cfg.DeadlockTimeout = time.Minute })
	increment := func(tx *gorm.DB) error {
		var order Order
		return errors.Join(tx.Exec(addAtHome).Error, tx.Clauses(clause.Locking{Strength: "UPDATE"}).Take(&order, "user_id = 1").Error,
			tx.Model(&order).Update("amount", order.Amount+1).Error)
	}
	var callers sync.WaitGroup
	for range 4 {
		callers.Go(func() {
			for range 25 {
				assert.NoError(t, w.db.Transaction(increment))
			}
		})
	}
	callers.Wait()
	require.Equal(t, []int{100, 100, 0}, w.added(t))

	// A plain read can come between the two commits.
	w.wire.Set(testserver.Trap{Statement: "XA COMMIT", Do: func() {
		assert.Equal(t, []int{101, 110},
			[]int{value[int](t, w.bare[shard.Home], "SELECT items FROM users"), value[int](t, w.bare["db1"], "SELECT amount FROM orders")})
	}})
	require.NoError(t, w.db.Transaction(increment))
	require.False(t, w.wire.Armed())
}

func TestAtomicCommitWorksBesideTheOtherFeatures(t *testing.T) {
	t.Parallel()
	w := planWorld(t, onMySQL, true)
	w.cfg.AtomicCommit, w.cfg.OldBelow, w.cfg.Tables, w.homeDSN = true, 1000, w.cfg.Tables[:1], w.dsns[0]
	w.cfg.AutoScatter = true
	w.cfg.Shards[0].Pool.MaxOpen, w.cfg.Shards[1].Pool.MaxOpen = 1, 1
	w.start(t)
	run(t, w.db, "SET time_zone = '+08:00'")
	require.NoError(t, w.db.Create(&[]Order{{OrderNo: 7, UserID: 1}, {OrderNo: 8, UserID: 2}, {OrderNo: 9, UserID: 3}}).Error)
	require.NoError(t, inOne(w.db, "INSERT INTO users (id) VALUES (1)",
		"UPDATE orders SET status = HOUR(FROM_UNIXTIME(0)) WHERE order_no IN (7, 9)", "UPDATE orders SET status = 'x' WHERE order_no = 8"))
	require.Equal(t, []string{"8", "x", "8"}, value[[]string](t, scatter(w.db), "SELECT status FROM orders ORDER BY order_no"))
}

func TestAtomicCommitIsSwitchedOnByAMigration(t *testing.T) {
	t.Parallel()
	w := newWorld(t, onMySQL)
	format := func() int { return value[int](t, w.direct(t, 1), "SELECT format FROM shardgene_shards") }
	before := w.db
	w.cfg.AtomicCommit = true
	require.NoError(t, w.install(t))
	require.NoError(t, inOne(w.db, "SELECT * FROM users", addOnDB1))
	require.ErrorIs(t, inOne(w.db, addAtHome, addOnDB1), shard.ErrCrossShardWrite)
	require.Equal(t, 1, format())

	run(t, w.direct(t, 1), "UPDATE shardgene_genes SET state = 'copying', version = 1 WHERE gene = 1")
	require.NoError(t, w.cluster.MigrateCatalog(t.Context()), "a move is no obstacle")
	require.NoError(t, inOne(w.db, addAtHome, addOnDB1))
	run(t, w.direct(t, 1), "UPDATE shardgene_genes SET state = '', version = 2 WHERE gene = 1")
	require.NoError(t, inOne(w.db, addAtHome, addOnDB1))
	require.Equal(t, 2, format())
	require.NoError(t, before.Exec(addOnDB1).Error, "an instance that has it off goes on")
}

func TestADBACanCreateTheTablesForAtomicCommit(t *testing.T) {
	t.Parallel()
	w := planWorld(t, onMySQL, false)
	w.cfg.AtomicCommit = true
	require.NoError(t, w.install(t))
	for name, db := range map[string]*gorm.DB{shard.Home: w.db, "db0": w.direct(t, 0),
		"db1": w.direct(t, 1), "db2": w.direct(t, 2), "db3": w.direct(t, 3)} {
		statements, err := w.cluster.DDL(name)
		require.NoError(t, err)
		run(t, db, statements...)
	}
	require.NoError(t, w.install(t))
	require.NoError(t, w.db.Create(&[]Order{{UserID: 1}, {UserID: 2}}).Error)
}

func TestWhatAtomicCommitNeedsIsCheckedAtStart(t *testing.T) {
	t.Parallel()
	for want, spoil := range map[string]func(*world){
		"GRANT XA_RECOVER_ADMIN": func(w *world) { w.homeDSN = account(t, w.homeDSN, "no_recovery", "USAGE") },
		"xa_detach_on_prepare":   func(w *world) { w.dsns[1] += "&xa_detach_on_prepare=0" },
		"8.0.30 or later":        func(w *world) { w.dsns[1] = testserver.StartMySQL57(t).NewDatabase(t) },
	} {
		w := planWorld(t, onMySQL, false)
		w.cfg.AtomicCommit = true
		spoil(w)
		err := w.install(t)
		require.ErrorIs(t, err, shard.ErrInvalidConfig)
		require.ErrorContains(t, err, want)
	}
}

func TestACopyOfADatabaseCannotStandBesideItsOriginal(t *testing.T) {
	w := newAtomicWorld(t, nil)
	require.NoError(t, w.cluster.Close())
	other, name := testserver.StartMySQL(t), value[string](t, w.bare["db1"], "SELECT DATABASE()")
	other.Exec(t, "CREATE DATABASE "+name)
	w.homeDSN = other.DSN(name)
	home := w.plain(t, w.homeDSN, gorm.Config{})
	run(t, home, "CREATE TABLE shardgene_database (format INT PRIMARY KEY, token VARCHAR(64))",
		"INSERT INTO shardgene_database VALUES (1, '"+value[string](t, w.bare["db1"], "SELECT token FROM shardgene_database")+"')")
	err := w.install(t)
	if err == nil {
		err = w.cluster.MigrateCatalog(t.Context())
	}
	require.ErrorContains(t, err, "one is a copy of the other")
	run(t, home, "DELETE FROM shardgene_database")
	w.start(t)
	require.NoError(t, inOne(w.db, addAtHome, addOnDB1, addOnDB2))
}

func TestOnSQLiteAtomicCommitNeedsOneFile(t *testing.T) {
	t.Parallel()
	w := planWorld(t, onSQLite, true)
	w.cfg.AtomicCommit = true
	err := w.install(t)
	require.ErrorIs(t, err, shard.ErrInvalidConfig)
	require.ErrorContains(t, err, "Suffix")

	w.dsns = slices.Repeat([]string{w.homeDSN}, 4)
	w.start(t)
	require.ErrorContains(t, w.db.Create(&User{Orders: []Order{{Amount: -1}}}).Error, "amount_is_sane")
	require.Zero(t, value[int](t, w.db, "SELECT COUNT(*) FROM users"))
	require.NoError(t, w.db.Create(&[]User{{Orders: []Order{{}}}, {Orders: []Order{{}}}}).Error)
	require.Equal(t, 2, w.requirePlaced(t)["orders"])
}

func TestTheReportAllowsWhatAtomicCommitDoes(t *testing.T) {
	t.Parallel()
	db, _ := oneLegacyDatabase(t, onSQLite, gorm.Config{SkipDefaultTransaction: true})
	require.NoError(t, db.AutoMigrate(&Buyer{}))
	reporter, err := shard.NewReporter(shard.Config{Tables: legacyTables(), AtomicCommit: true})
	require.NoError(t, errors.Join(err, db.Use(reporter)))
	const twoGenes = "UPDATE sales SET cents = 1 WHERE id IN (1, 2)"
	require.NoError(t, errors.Join(db.Exec(twoGenes).Error, inOne(db, "INSERT INTO buyers (id) VALUES (1)", twoGenes)))
	require.Empty(t, refusalsIn(reporter))
	require.NoError(t, db.Exec("UPDATE sales SET cents = 1").Error)
	require.Len(t, refusalsIn(reporter), 1)
}

func TestAWriteInAReadOnlyTransactionFailsAsOnOneDatabase(t *testing.T) {
	w := newAtomicWorld(t, nil)
	require.NoError(t, w.db.Transaction(func(tx *gorm.DB) error {
		for _, statement := range []string{addAtHome, addOnDB1, addOnDB2} {
			require.Equal(t, "MySQL's error 1792", errorClass(tx.Exec(statement).Error))
		}
		return nil
	}, &sql.TxOptions{ReadOnly: true}))
	err := w.db.Transaction(func(tx *gorm.DB) error {
		return tx.Exec("SELECT 1 FROM orders WHERE user_id IN (1, 2) FOR SHARE").Error
	}, &sql.TxOptions{ReadOnly: true})
	require.ErrorIs(t, err, shard.ErrCrossShardWrite)
	require.ErrorContains(t, err, "begin it without ReadOnly")
}
