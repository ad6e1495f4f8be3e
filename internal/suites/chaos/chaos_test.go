//go:build unix

package chaos

import (
	"encoding/json"
	"flag"
	"math/rand/v2"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardgene/shardgene/internal/testserver"
)

var (
	numbers = flag.Int64("numbers", 1_000_000, "run until this many numbers are issued")
	seed    = flag.Uint64("seed", 1, "the seed for the order of faults")
)

const (
	workersPerSpace = 4
	longestRun      = 8 * time.Minute
)

type worker struct {
	job
	tally   *tally
	cmd     *exec.Cmd
	drained chan struct{}
	wakeAt  time.Time
}

func (w *worker) start(t *testing.T, seed uint64) {
	w.Seed, w.wakeAt = seed, time.Time{}
	spec, err := json.Marshal(w.job)
	require.NoError(t, err)
	self, err := os.Executable()
	require.NoError(t, err)
	w.cmd = testserver.Command(self)
	w.cmd.Env, w.cmd.Stderr = append(os.Environ(), workerEnv+"="+string(spec), "GORACE=halt_on_error=1"), os.Stderr
	out, err := w.cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, w.cmd.Start())
	drained := make(chan struct{})
	w.drained = drained
	go func() {
		defer close(drained)
		w.tally.read(out)
	}()
}

func (w *worker) kill(t *testing.T) {
	_ = w.cmd.Process.Kill()
	<-w.drained
	_ = w.cmd.Wait()
	assert.False(t, w.cmd.ProcessState.Exited(), "a worker ended by itself")
}

func TestChaos(t *testing.T) {
	mysql, zookeeper := testserver.StartMySQL(t), testserver.StartZooKeeper(t)
	dsn := mysql.NewDatabase(t)
	store, err := openStore(dsn)
	require.NoError(t, err)
	require.NoError(t, store.Migrate(t.Context()))

	// Each space has more workers than machine ids, and one worker without a fallback.
	random := rand.New(rand.NewPCG(*seed, 0))
	tallies := map[string]*tally{"mysql": {}, "zookeeper": {}}
	var workers []*worker
	for _, base := range []job{{Space: "mysql", MySQL: dsn}, {Space: "zookeeper", MySQL: dsn, ZooKeeper: zookeeper.Addr}} {
		for i := range workersPerSpace {
			base.Fallback = i > 0
			w := &worker{job: base, tally: tallies[base.Space]}
			w.start(t, random.Uint64())
			workers = append(workers, w)
		}
	}
	stopAll := sync.OnceFunc(func() {
		for _, w := range workers {
			w.kill(t)
		}
	})
	defer stopAll()

	began := time.Now()
	issued := func() int64 { return tallies["mysql"].count() + tallies["zookeeper"].count() }
	var kills, pauses, restarts int
	var restarting sync.WaitGroup
	defer restarting.Wait()
	for step := 1; (issued() < *numbers || step < 30) && time.Since(began) < longestRun; step++ {
		time.Sleep(400 * time.Millisecond)
		for _, w := range workers {
			if !w.wakeAt.IsZero() && time.Now().After(w.wakeAt) {
				require.NoError(t, w.cmd.Process.Signal(syscall.SIGCONT))
				w.wakeAt = time.Time{}
			}
		}
		switch w := workers[random.IntN(len(workers))]; {
		case step%20 == 0 || step == 8:
			restarting.Wait()
			server := []*testserver.Process{mysql.Process, zookeeper}[restarts%2]
			restarts++
			restarting.Go(func() {
				server.Kill()
				time.Sleep(window)
				assert.NoError(t, server.Start())
			})
		case step%2 == 0:
			w.kill(t)
			w.start(t, random.Uint64())
			kills++
		case w.wakeAt.IsZero():
			require.NoError(t, w.cmd.Process.Signal(syscall.SIGSTOP))
			w.wakeAt = time.Now().Add(time.Duration(random.Int64N(int64(2 * window))))
			pauses++
		}
	}
	stopAll()

	t.Logf("%d numbers in %v; %d SIGKILL, %d SIGSTOP, %d store restarts",
		issued(), time.Since(began).Round(time.Second), kills, pauses, restarts)
	require.GreaterOrEqual(t, issued(), *numbers)
	for space, found := range tallies {
		repeats := found.repeats()
		t.Logf("leases in %s: %d numbers, %d from segments; %d repeats, %d wrong genes",
			space, found.numbers, found.segments, repeats, found.wrongGenes)
		assert.Zero(t, repeats)
		assert.Zero(t, found.wrongGenes)
		assert.True(t, 0 < found.segments && found.segments < found.numbers, "both kinds of number must occur")
	}
}
