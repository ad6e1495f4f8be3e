package restores

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/shardgene/shardgene/internal/testserver"
	"github.com/shardgene/shardgene/shard"
	"github.com/shardgene/shardgene/shard/backup"
	"github.com/shardgene/shardgene/shard/move"
)

var backups = flag.Int("backups", 2, "how many backups to take under traffic and restore")

// backUp allows a long pause, since many tests share the cores.
func (s *shop) backUp(dir string) backup.Manifest {
	s.Helper()
	manifest, err := backup.Run(s.Context(), s.file(), dir, backup.Options{MaxPause: time.Minute})
	require.NoError(s, err)
	return manifest
}

func (s *shop) restore(dir string) {
	s.Helper()
	_, err := backup.Restore(s.Context(), s.file(), dir, backup.RestoreOptions{Overwrite: true})
	require.NoError(s, err)
}

// traffic is checkouts, refunds that free a reference for another user, transfers, and a gene that moves to and fro.
type traffic struct {
	stop func()

	mu sync.Mutex
	// paid has the references of acknowledged orders that are never refunded.
	paid          []string
	moves, failed int
}

func (t *traffic) acknowledged() (paid []string, moves int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clone(t.paid), t.moves
}

func refund(db *gorm.DB, ref string) error {
	var order Order
	if err := db.Take(&order, "ref = ?", ref).Error; err != nil {
		return err
	}
	return db.Transaction(func(tx *gorm.DB) error {
		return cmp.Or(tx.Exec("UPDATE products SET stock = stock + 1 WHERE id = ?", order.ProductID).Error,
			pay(tx, order.UserID, -price), tx.Delete(&order).Error)
	})
}

func (s *shop) trade() *traffic {
	ctx, cancel := context.WithCancel(s.Context())
	var workers sync.WaitGroup
	t := &traffic{stop: func() { cancel(); workers.Wait() }}
	s.Cleanup(t.stop)
	for worker := range 4 {
		db := []*gorm.DB{s.DB, s.instance().DB}[worker%2]
		workers.Go(func() {
			random := rand.New(rand.NewPCG(uint64(worker), 27))
			for n := 0; ctx.Err() == nil; n++ {
				var err error
				user, ref, shared := random.Int64N(users)+1, "", fmt.Sprint("shared", worker)
				switch n % 4 {
				case 0:
					ref = fmt.Sprint(worker, "-", n)
					err = checkout(db, user, ref)
				case 1:
					err = transfer(db, user, random.Int64N(users)+1)
				case 2:
					err = checkout(db, user, shared)
				default:
					err = refund(db, shared)
				}
				t.mu.Lock()
				if err == nil && ref != "" {
					t.paid = append(t.paid, ref)
				} else if errors.Is(err, shard.ErrUnavailable) || errors.Is(err, shard.ErrOutcomeUnknown) {
					t.failed++
				}
				t.mu.Unlock()
			}
		})
	}
	mover := s.mover()
	workers.Go(func() {
		for from, to := "db0", "db1"; ctx.Err() == nil; from, to = to, from {
			err := mover.Run(ctx, move.Move{Genes: []int{2}, From: from, To: to})
			if err == nil {
				_, err = mover.Prune(ctx)
			}
			if err != nil && ctx.Err() == nil {
				s.Errorf("the move has failed: %v", err)
				return
			}
			t.mu.Lock()
			t.moves++
			t.mu.Unlock()
		}
	})
	return t
}

// requireAddsUp checks money, stock and look-ups with a new instance, and that it has the paid orders.
func (s *shop) requireAddsUp(paid []string) {
	s.Helper()
	app := s.instance()
	defer app.Close()
	db := app.DB.WithContext(shard.Scatter(s.Context()))
	var orders []Order
	require.NoError(s, db.Find(&orders).Error)
	require.EqualValues(s, users*opening, s.number(db, "SELECT SUM(cents) FROM balances")+price*int64(len(orders)), "money")
	sold, buyers := map[int64]int64{}, map[string]int64{}
	for _, order := range orders {
		require.Zero(s, buyers[order.Ref], "a reference is stored twice")
		sold[order.ProductID]++
		buyers[order.Ref] = order.UserID
	}
	var stocks []Product
	require.NoError(s, db.Find(&stocks).Error)
	require.Len(s, stocks, products)
	for _, product := range stocks {
		require.EqualValues(s, opening, product.Stock+sold[product.ID], "stock")
	}
	for _, ref := range paid {
		require.NotZero(s, buyers[ref], "the paid order %s is lost", ref)
	}
	require.Empty(s, s.failures(), "which include an order that its look-up would not find")
	s.requireNoAlarm()
}

// replay brings all databases up to the point, from their servers' own binary logs.
func (s *shop) replay(dir string, to backup.Point) {
	s.Helper()
	for _, at := range to.Positions {
		logs, err := filepath.Glob(s.servers[strings.TrimSuffix(at.Database, " 0")].InData("binlog.*"))
		require.NoError(s, err)
		require.NoError(s, backup.Replay(s.Context(), s.file(), dir, at.Database, backup.ReplayOptions{Logs: logs, To: &to}))
	}
}

func onTwoServers(t *testing.T) (*shop, [2]*testserver.MySQL) {
	a, b := testserver.StartMySQL(t, testserver.WithGTIDs(1)...), testserver.StartMySQL(t, "--log-bin=binlog")
	servers := map[string]*testserver.MySQL{shard.Home: a, "db0": a, "db1": b, "db2": b, store: b}
	return planShop(t, servers).start(), [2]*testserver.MySQL{a, b}
}

// slowCommits keeps branches prepared for a while, so that a dump at any other moment would catch one.
func (s *shop) slowCommits() {
	for _, proxy := range s.proxies {
		proxy.OnQuery(func(statement string) {
			if strings.HasPrefix(statement, "XA COMMIT") {
				time.Sleep(5 * time.Millisecond)
			}
		})
	}
}

func TestBackupsUnderTrafficAddUpWithAndWithoutBinaryLogs(t *testing.T) {
	s, servers := onTwoServers(t)
	s.slowCommits()
	type taken struct {
		backup.Manifest
		dir   string
		point backup.Point
		// paid and paidByPoint were acknowledged before the backup and the point.
		paid, paidByPoint []string
	}
	all, traffic := make([]taken, *backups), s.trade()
	someMore := func() []string {
		before, _ := traffic.acknowledged()
		s.eventually(func() bool { paid, _ := traffic.acknowledged(); return len(paid) > len(before)+20 }, "the traffic has stopped")
		paid, _ := traffic.acknowledged()
		return paid
	}
	var pauses []int64
	for i := range all {
		b := &all[i]
		b.dir, b.paid = filepath.Join(t.TempDir(), "backup"), someMore()
		var err error
		b.Manifest, err = backup.Run(t.Context(), s.file(), b.dir, backup.Options{})
		require.NoError(t, err)
		servers[i%2].Exec(t, "FLUSH BINARY LOGS")
		b.paidByPoint, pauses = someMore(), append(pauses, b.PausedMilli)
		b.point, err = backup.TakePoint(t.Context(), s.file())
		require.NoError(t, err)
		require.NotEmpty(t, b.point.Positions[0].GTIDs)
	}
	s.eventually(func() bool { _, moves := traffic.acknowledged(); return moves > 0 }, "no move has ended")
	require.Zero(t, traffic.failedCalls(), "a pause must only delay calls")

	// The operator's snapshots, taken one after the other.
	var putBack []func()
	paid := someMore()
	_, err := backup.Run(t.Context(), s.file(), t.TempDir(), backup.Options{MaxPause: time.Minute, Snapshot: func(context.Context) error {
		putBack = []func(){servers[0].CopyData(t), servers[1].CopyData(t)}
		return nil
	}})
	require.NoError(t, err)
	traffic.stop()
	s.closeAll()
	t.Logf("%d orders, %d moves; pauses in ms: %v", len(traffic.paid), traffic.moves, slices.Sorted(slices.Values(pauses)))
	for _, put := range putBack {
		put()
	}
	s.requireAddsUp(paid)

	for _, b := range all {
		s.restore(b.dir)
		s.requireAddsUp(b.paid)
		s.restore(b.dir)
		s.replay(b.dir, b.point)
		s.requireAddsUp(b.paidByPoint)
	}
}

func (t *traffic) failedCalls() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.failed
}

// An ordinary dump would lack the branch, while its binary log went on with the commit.
func TestABackupWaitsOutABranchThatIsPrepared(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	s.dieInCheckout("paid")
	dir, restored := t.TempDir(), planShop(t, nil)
	s.backUp(dir)
	restored.restore(dir)
	restored.requireAddsUp([]string{"paid"})
}

// A write goes between the position and the snapshot of the first tries, where a replay would repeat it. It needs 16 pauses
// in which five dumps begin, so it does not share the cores with the other tests.
func TestABackupFindsAMomentThatCanBeReplayedOntoOrSaysThatItHasNone(t *testing.T) {
	server := testserver.StartMySQL(t, "--log-bin=binlog", "--max-allowed-packet=4M")
	s := planShop(t, map[string]*testserver.MySQL{shard.Home: server, "db0": server, "db1": server, "db2": server, store: server}).start()
	home := s.bare[shard.Home]
	for _, ddl := range []string{
		"CREATE TABLE keyless (n INT)", "CREATE TABLE boxes (id INT PRIMARY KEY)", "CREATE TABLE seats (id INT PRIMARY KEY, place INT UNIQUE)",
		"CREATE TABLE items (id INT PRIMARY KEY, box INT, FOREIGN KEY (box) REFERENCES boxes (id) ON DELETE CASCADE)",
		"INSERT INTO items VALUES (1, NULL)", "INSERT INTO seats VALUES (1, 1)",
	} {
		require.NoError(t, home.Exec(ddl).Error)
	}
	overlaps := [][]string{
		{"INSERT INTO keyless VALUES (1)"},
		{"INSERT INTO boxes VALUES (1)", "UPDATE items SET box = 1"},
		{"INSERT INTO seats VALUES (2, 2)", "DELETE FROM seats WHERE id = 2", "UPDATE seats SET place = 2"},
		{"INSERT INTO products VALUES (9, 0)", "UPDATE products SET stock = 1 WHERE id = 9", "DELETE FROM products WHERE id = 9"}, // harmless
	}
	var tries atomic.Int64
	s.proxies[shard.Home].OnQuery(func(statement string) {
		if strings.HasPrefix(statement, "LOCK TABLES") {
			if try := int(tries.Add(1)); try <= len(overlaps) {
				for _, write := range overlaps[try-1] {
					assert.NoError(t, home.Exec(write).Error)
				}
			}
		}
	})
	dir := t.TempDir()
	s.backUp(dir)
	require.GreaterOrEqual(t, int(tries.Load()), len(overlaps))
	// One statement's rows, which are more than a packet holds.
	require.NoError(t, home.Exec("CREATE TABLE notes (id INT AUTO_INCREMENT PRIMARY KEY, note TEXT) SELECT REPEAT('x', 1000) AS note").Error)
	for range 12 {
		require.NoError(t, home.Exec("INSERT INTO notes (note) SELECT note FROM notes").Error)
	}
	require.NoError(t, home.Exec("UPDATE notes SET note = CONCAT(note, 'y')").Error)
	point, err := backup.TakePoint(t.Context(), s.file())
	require.NoError(t, err)

	s.proxies[shard.Home].OnQuery(func(statement string) {
		if strings.HasPrefix(statement, "LOCK TABLES") {
			assert.NoError(t, home.Exec("INSERT INTO keyless VALUES (2)").Error)
		}
	})
	unusable := s.backUp(t.TempDir())
	require.Empty(t, unusable.ReplayFrom)
	require.Contains(t, unusable.NoReplay, `"keyless"`)

	s.closeAll()
	s.restore(dir)
	s.replay(dir, point)
	for table, rows := range map[string]int64{"keyless": 1, "items WHERE box = 1": 1, "seats": 1, "notes WHERE LENGTH(note) = 1001": 4096} {
		require.Equal(t, rows, s.number(home, "SELECT COUNT(*) FROM "+table), table)
	}
	s.requireAddsUp(nil)
}

func TestOneShardIsReplayedToTheEndOfItsLogWhileTheOthersServe(t *testing.T) {
	t.Parallel()
	server := testserver.StartMySQL(t, "--log-bin=binlog")
	s := planShop(t, map[string]*testserver.MySQL{shard.Home: server, "db0": server, "db1": server, "db2": server, store: server}).start()
	require.NoError(t, checkout(s.DB, 1, "a"))
	require.NoError(t, checkout(s.DB, 3, "b"))
	dir := t.TempDir()
	s.backUp(dir)

	// One branch is logged while another is prepared, and the log ends with a third that is.
	require.NoError(t, refund(s.DB, "a"))
	reached, release := make(chan struct{}), make(chan struct{})
	var first sync.Once
	s.proxies["db1"].OnQuery(func(statement string) {
		hold := false
		if strings.HasPrefix(statement, "XA COMMIT") {
			first.Do(func() { hold = true })
		}
		if hold {
			close(reached)
			<-release
		}
	})
	refunded := make(chan error)
	go func() { refunded <- refund(s.DB, "b") }()
	<-reached
	require.NoError(t, checkout(s.DB, 5, "a"))
	close(release)
	require.NoError(t, <-refunded)
	s.dieInCheckout("last")
	server.Exec(t, "FLUSH BINARY LOGS")

	app := s.instance()
	s.soonServes(func() error { _, err := buyerOf(app.DB, "last"); return err }) // which frees the tables for the restore
	require.NoError(t, checkout(app.DB, 2, "on another shard"))
	replay := func() error {
		return backup.Replay(t.Context(), s.file(), dir, "db1", backup.ReplayOptions{Logs: []string{server.InData("binlog.000001")}})
	}
	require.ErrorContains(t, replay(), "restore it first")
	_, err := backup.Restore(t.Context(), s.file(), dir, backup.RestoreOptions{Only: []string{"db1"}, Overwrite: true})
	require.NoError(t, err)
	require.NoError(t, replay())
	s.accept("db1")
	s.soonServes(func() error { _, err := buyerOf(app.DB, "last"); return err })
	s.log = &lines{}
	s.requireAddsUp([]string{"a", "last", "on another shard"})
}
