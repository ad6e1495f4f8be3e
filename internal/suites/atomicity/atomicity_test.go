//go:build unix

package atomicity

import (
	"bufio"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/shardgene/shardgene/internal/testserver"
	"github.com/shardgene/shardgene/shard"
	"github.com/shardgene/shardgene/shard/config"
	"github.com/shardgene/shardgene/shard/move"
)

var (
	kills     = flag.Int("kills", 30, "how many worker processes to kill, at least")
	oldWorker = flag.String("old-worker", "", "this test's program as built from the last release, which is then every third worker")
)

// shop is home and two shards on three servers, with one instance that is never killed.
type shop struct {
	*testing.T
	job
	servers []*testserver.MySQL
	wire    *testserver.Wire
	db      *gorm.DB
	cluster *shard.Cluster
	seeds   atomic.Uint64

	mu sync.Mutex
	// told holds what each transaction's caller was told, and faults counts those that have happened.
	told   map[string]string
	faults map[string]int
}

func newShop(t *testing.T, servers ...*testserver.MySQL) *shop {
	s := &shop{T: t, servers: servers, wire: testserver.NewWire(), told: map[string]string{}, faults: map[string]int{}}
	for _, server := range servers {
		s.DSNs = append(s.DSNs, server.NewDatabase(t)+"&innodb_lock_wait_timeout=3")
	}
	var err error
	s.db, s.cluster, err = s.open(s.wire)
	require.NoError(t, err)
	t.Cleanup(func() { _ = s.cluster.Close() })
	require.NoError(t, errors.Join(s.cluster.AutoMigrate(t.Context()), s.db.AutoMigrate(&Product{}, &Journal{})))
	accounts, stock := make([]Account, users), make([]Product, products)
	for i := range accounts {
		accounts[i].UserID = int64(i + 1)
	}
	require.NoError(t, errors.Join(s.db.Create(&accounts).Error, s.db.Create(&stock).Error,
		s.cluster.Each(t.Context(), func(_ context.Context, place shard.Place) error {
			return place.DB.Exec("UPDATE shardgene_shards SET trust_ms = 1000").Error
		}), s.cluster.Ping(t.Context())))
	return s
}

func (s *shop) note(line, fault string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if ref, told, ok := strings.Cut(line, " "); ok {
		s.told[ref] = told
	} else {
		s.faults[fault]++
	}
}

func (s *shop) count(fault string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.faults[fault]
}

// work runs one worker process to its end. frozen, unless nil, is called once that has stopped itself.
func (s *shop) work(fault string, step int, frozen func()) {
	j := s.job
	j.Seed, j.Fault, j.Step = s.seeds.Add(1), fault, step
	spec, err := json.Marshal(j)
	self, selfErr := os.Executable()
	if *oldWorker != "" && j.Seed%3 == 0 {
		self = *oldWorker
	}
	cmd := testserver.Command(self)
	cmd.Env, cmd.Stderr = append(os.Environ(), workerEnv+"="+string(spec), "GORACE=halt_on_error=1 atexit_sleep_ms=0"), os.Stderr
	out, pipeErr := cmd.StdoutPipe()
	if !assert.NoError(s, errors.Join(err, selfErr, pipeErr, cmd.Start())) {
		return
	}
	for lines := bufio.NewScanner(out); lines.Scan(); {
		s.note(lines.Text(), fault)
		if lines.Text() == "fault" && frozen != nil {
			frozen()
			assert.NoError(s, cmd.Process.Signal(syscall.SIGCONT))
		}
	}
	if err := cmd.Wait(); cmd.ProcessState.Exited() {
		assert.NoError(s, err)
	}
}

// prepared lists the branches on all servers.
func (s *shop) prepared() (all []string) {
	for _, server := range s.servers {
		db, err := sql.Open("mysql", server.DSN(""))
		require.NoError(s, err)
		rows, err := db.QueryContext(s.Context(), "XA RECOVER")
		require.NoError(s, err)
		for rows.Next() {
			var data string
			require.NoError(s, rows.Scan(new(int), new(int), new(int), &data))
			all = append(all, data)
		}
		require.NoError(s, errors.Join(rows.Err(), db.Close()))
	}
	return all
}

func (s *shop) awaitRecovery() time.Duration {
	began := time.Now()
	require.Eventually(s, func() bool { return len(s.prepared()) == 0 }, time.Minute, 50*time.Millisecond, "a branch stays prepared")
	return time.Since(began).Round(100 * time.Millisecond)
}

// freezeAtEachStep wakes the workers only after their branches have been finished without them.
func (s *shop) freezeAtEachStep() {
	var stopped, workers sync.WaitGroup
	wake := make(chan struct{})
	for step := range testserver.CommitSteps() {
		stopped.Add(1)
		done := sync.OnceFunc(stopped.Done)
		workers.Go(func() {
			defer done()
			s.work(freeze, step, func() { done(); <-wake })
		})
	}
	stopped.Wait()
	defer workers.Wait()
	defer close(wake)
	require.Equal(s, len(testserver.CommitSteps()), s.count(freeze))
	require.NotEmpty(s, s.prepared())
	s.Logf("the frozen processes' branches were finished %v after the last had stopped", s.awaitRecovery())
}

// traffic kills and cuts workers at each step in turn, until the function that it returns is called.
func (s *shop) traffic() (stop func()) {
	var stopping atomic.Bool
	var turn atomic.Int64
	var workers sync.WaitGroup
	steps := len(testserver.CommitSteps())
	for range 3 {
		workers.Go(func() {
			for !stopping.Load() && !s.Failed() {
				n := int(turn.Add(1))
				s.work([]string{kill, cut, kill}[n/steps%3], n%steps, nil)
			}
		})
	}
	stop = func() { stopping.Store(true); workers.Wait() }
	s.Cleanup(stop)
	return stop
}

// killServers kills one server after another, each at a step of a commit of the steady instance.
func (s *shop) killServers(steps []testserver.Trap) {
	random := rand.New(rand.NewPCG(0, 0))
	for i, step := range steps {
		server := s.servers[i%len(s.servers)]
		step.Do = server.Kill
		s.wire.Set(step)
		for n := 0; s.wire.Armed(); n++ {
			s.note(transact(s.db, random, fmt.Sprint("server-", i, "-", n)), "")
		}
		require.NoError(s, server.Start())
		s.note("fault", "server")
	}
}

func (s *shop) moveGenes(genes ...int) {
	text := fmt.Sprintf("driver: mysql\natomic_commit: true\nhome: %q\nshards: [{name: db0, dsn: %q}, {name: db1, dsn: %q}]\n",
		s.DSNs[0], s.DSNs[1], s.DSNs[2]) +
		"tables: [{name: accounts, key: user_id}, {name: entries, key: user_id}]"
	path := filepath.Join(s.TempDir(), "shardgene.yaml")
	require.NoError(s, os.WriteFile(path, []byte(text), 0o600))
	file, err := config.Load(path)
	require.NoError(s, err)
	// Some branch is nearly always waiting for recovery, so the mover must be allowed to wait that long.
	mover, err := move.New(move.Config{File: file, FenceWait: 5 * time.Second})
	require.NoError(s, err)
	defer mover.Close()
	require.NoError(s, mover.Run(s.Context(), move.Move{Genes: genes, From: "db0", To: "db1"}))
}

// audit returns each way in which the books are wrong.
func (s *shop) audit() (wrong []string) {
	all := s.db.WithContext(shard.Scatter(s.Context()))
	var accounts []Account
	var entries []Entry
	var journal []Journal
	var sold int64
	require.NoError(s, errors.Join(all.Find(&accounts).Error, all.Find(&entries).Error,
		s.db.Find(&journal).Error, s.db.Model(&Product{}).Select("SUM(sold)").Scan(&sold).Error))
	require.Len(s, accounts, users)
	booked, missing, stored, money := map[int64]int64{}, map[string]int{}, map[string]bool{}, sold*price
	for _, j := range journal {
		missing[j.Ref], stored[j.Ref] = j.Entries, true
	}
	for _, e := range entries {
		booked[e.UserID] += e.Cents
		missing[e.Ref]--
	}
	for _, a := range accounts {
		money += a.Cents
		if a.Cents != booked[a.UserID] {
			wrong = append(wrong, fmt.Sprintf("user %d has %d cents, and entries for %d", a.UserID, a.Cents, booked[a.UserID]))
		}
	}
	if money != 0 {
		wrong = append(wrong, fmt.Sprintf("money and stock are off by %d cents", money))
	}
	for ref, n := range missing {
		if n != 0 {
			wrong = append(wrong, "torn: "+ref)
		}
	}
	outcomes := map[string]int{}
	for ref, told := range s.told {
		committed, kind := told == "done", strings.Fields(told)[0]
		if strings.HasPrefix(told, "sg1-") {
			var err error
			committed, err = s.cluster.Committed(s.Context(), told)
			require.NoError(s, err)
			kind = "unknown"
		}
		outcomes[kind]++
		if committed != stored[ref] {
			wrong = append(wrong, fmt.Sprintf("%s was told %q, and is stored: %v", ref, told, stored[ref]))
		}
	}
	s.Logf("%d transactions are stored; callers were told %v; the faults were %v", len(journal), outcomes, s.faults)
	require.Greater(s, outcomes["done"], s.faults[kill])
	return wrong
}

func TestCheckoutsAndTransfersAreAllOrNothing(t *testing.T) {
	t.Parallel()
	var servers []*testserver.MySQL
	for range 3 {
		servers = append(servers, testserver.StartMySQL(t, "--log-bin=binlog"))
	}
	t.Run("atomic", func(t *testing.T) {
		s := newShop(t, servers...)
		s.freezeAtEachStep()
		stop := s.traffic()
		s.moveGenes(2, 4)
		stop()

		// Each server dies while a transaction is in doubt. A long run has each die at every step.
		steps := testserver.CommitSteps()
		if *kills < 500 {
			s.killServers(steps[5:8])
		} else {
			s.killServers(slices.Concat(steps, steps, steps))
		}
		stop = s.traffic()
		for s.count(kill) < *kills && !t.Failed() {
			time.Sleep(100 * time.Millisecond)
		}
		stop()
		t.Logf("the last branches were finished after %v", s.awaitRecovery())
		require.Empty(t, s.audit())
	})
	t.Run("the same check fails under NonAtomicWrites", func(t *testing.T) {
		s := newShop(t, servers...)
		s.NonAtomic = true
		afterFirstCommit := slices.IndexFunc(testserver.CommitSteps(), func(step testserver.Trap) bool {
			return step.Statement == "COMMIT" && step.After
		})
		for range 5 {
			s.work(kill, afterFirstCommit, nil)
		}
		require.Contains(t, strings.Join(s.audit(), "\n"), "torn")
	})
}
