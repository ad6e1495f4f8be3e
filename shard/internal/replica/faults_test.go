package replica_test

import (
	"context"
	"database/sql"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/shardgene/shardgene/shard"
	"github.com/shardgene/shardgene/shard/move"
)

func TestNoReadIsStalerThanTheLimit(t *testing.T) {
	const limit = 600 * time.Millisecond
	delay := func(s *shop, seconds string) {
		s.Replicas[0].Exec(s.t, "STOP REPLICA SQL_THREAD", "CHANGE REPLICATION SOURCE TO SOURCE_DELAY = "+seconds, "START REPLICA")
	}
	for name, holdBack := range map[string]func(*shop) (resume func()){
		"stopped": func(s *shop) func() { return s.stopApplier(0) },
		"delayed": func(s *shop) func() {
			delay(s, "2")
			s.t.Cleanup(func() { delay(s, "0") })
			return func() { delay(s, "0") }
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := planShop(t).followAll(0).build()
			a := s.instance(withLimit(limit))
			resume := holdBack(s)
			require.Eventually(t, func() bool { return a.hinted().First(&User{}).Error == nil && a.asked() != nil },
				patience, poll, "nothing is written, so it lacks nothing")

			// committed[n] is when the order's cents had become 100+n.
			var committed []time.Time
			stale := 0
			for u := a.usage("db1/replica0"); len(committed) == 0 || time.Since(committed[0]) < 3*time.Second || u.Healthy; u = a.usage(u.Name) {
				require.NoError(t, setCents(a.DB, 5, 100+len(committed)))
				committed = append(committed, time.Now())
				began := time.Now()
				if missed := max(centsOf(t, a.hinted(), 5)-99, 0); missed < len(committed) {
					stale++
					require.LessOrEqual(t, began.Sub(committed[missed]), limit)
				}
				time.Sleep(poll)
			}
			require.Positive(t, stale, "the replica was used while it was within the limit")
			u := a.usage("db1/replica0")
			require.Greater(t, u.Lag, limit)
			require.Contains(t, u.Problem, "within 600ms")
			require.Subset(t, a.metrics(u.Name), map[string]float64{"replica_healthy": 0})

			resume()
			require.Eventually(t, func() bool {
				var order Order
				return a.hinted().First(&order, "user_id = 5").Error == nil && order.Cents == 99+len(committed) && a.asked() != nil
			}, patience, poll, "it is used again")
		})
	}
}

func TestAKilledReplicaCostsNoCall(t *testing.T) {
	s := planShop(t).build()
	a := s.instance()
	stop := a.keepReading()
	a.awaitReads("db1/replica0")
	s.Replicas[0].Kill()
	a.await("as its server is", func(u shard.ReplicaUsage) bool { return u.Healthy == strings.HasSuffix(u.Name, "1") })
	a.awaitReads("db1/replica1")

	late, err := s.open("app")
	require.NoError(t, err, "an instance starts without it")
	require.Contains(t, late.usage("db1/replica0").Problem, "refused")
	require.NoError(t, late.cluster.Ping(t.Context()))

	require.NoError(t, s.Replicas[0].Start())
	a.awaitReads("db1/replica0")
	late.await("healthy", func(u shard.ReplicaUsage) bool { return u.Healthy })
	stop()
	failed := func(u shard.ReplicaUsage) bool { return u.Errors > 0 }
	require.True(t, slices.ContainsFunc(a.cluster.Stats().Replicas, failed), "reads have met the dead server")
}

func TestAFrozenReplicaCostsNoCall(t *testing.T) {
	s := planShop(t).followAll(0).build()
	a, hurried := s.instance(neverStale()), s.instance(neverStale())
	stop := a.keepReading()
	a.awaitReads("db1/replica0")
	thaw := s.Replicas[0].Freeze(t)

	// Without a deadline, a read waits longer than this for a replica.
	ctx, cancel := context.WithTimeout(shard.Replica(t.Context()), 1200*time.Millisecond)
	defer cancel()
	_, err := plainReads()["streamed, steps"](hurried.WithContext(shard.Scatter(ctx)))
	require.NoError(t, err)
	require.Len(t, hurried.asked(), 1, "it waits for no second replica")
	require.ErrorContains(t, hurried.asked()[0].Err, "stopped answering")

	a.await("passed over", func(u shard.ReplicaUsage) bool { return !u.Healthy })
	before := a.usage("db1/replica0")
	require.Eventually(t, func() bool { return a.usage(before.Name).Hinted > before.Hinted+100 }, patience, poll, "the reads go on")
	require.Positive(t, a.usage(before.Name).Errors)
	thaw()
	a.awaitReads("db1/replica0")
	stop()
}

func TestAReplicaThatFreezesWithinAResultCostsNoCall(t *testing.T) {
	s := planShop(t).followAll(0).build()
	a, outcome := s.instance(neverStale()), make(chan error)
	go func() {
		outcome <- a.hinted().Raw("SELECT REPEAT('x', 40000), SLEEP(IF(user_id = 31, 0.5, 0)) FROM orders WHERE user_id IN (1, 3, 31)").
			Row().Scan(new(string), new(int))
	}()
	s.awaitSleeper()
	s.Replicas[0].Freeze(t)
	require.NoError(t, <-outcome)
}

// awaitSleeper returns the connection to the first replica of db1 that is in a SLEEP.
func (s *shop) awaitSleeper() (id string) {
	for deadline := time.Now().Add(patience); id == "" && time.Now().Before(deadline); {
		id = s.Replicas[0].Value(s.t,
			"SELECT COALESCE(MAX(id), '') FROM information_schema.processlist WHERE state = 'User sleep' AND db = '"+s.database("db1")+"'")
	}
	require.NotEmpty(s.t, id)
	return id
}

func TestATableThatIsLockedOnAReplicaCostsNoCall(t *testing.T) {
	s := planShop(t).followAll(0).build()
	a := s.instance(neverStale())
	backup, err := sql.Open("mysql", s.on(0, "db1"))
	require.NoError(t, err)
	defer backup.Close()
	_, err = backup.Exec("LOCK TABLES orders WRITE")
	require.NoError(t, err)
	require.Equal(t, 5, centsOf(t, a.hinted(), 5))
	require.ErrorContains(t, a.asked()[0].Err, "locked")
}

func TestASlowReadOnALiveReplicaIsLeftThere(t *testing.T) {
	a := planShop(t).build().instance(neverStale())
	require.NoError(t, a.hinted().Raw("SELECT SLEEP(1.5) FROM users WHERE id = 1").Scan(new(int)).Error)
	require.NoError(t, a.asked()[0].Err)

	ctx, cancel := context.WithCancel(shard.Replica(t.Context()))
	defer time.AfterFunc(50*time.Millisecond, cancel).Stop()
	require.ErrorIs(t, a.WithContext(ctx).Raw("SELECT SLEEP(3) FROM users WHERE id = 1").Scan(new(int)).Error, context.Canceled)
	a.await("blameless", func(u shard.ReplicaUsage) bool { return u.Healthy && u.Errors == 0 })
}

func TestRowsThatBreakOffAreReadAgainFromThePrimary(t *testing.T) {
	s := planShop(t).followAll(0).build()
	a := s.instance(neverStale(), func(cfg *shard.Config, _ *gorm.Config) { cfg.MaxMergeRows = seeded })
	// A row this long is sent at once. The last user's comes after a pause, in which its connection is killed.
	const query = "SELECT REPEAT('x', 40000) AS filler, SLEEP(IF(user_id = 31, 0.5, 0)) AS pause FROM orders"
	for name, read := range map[string]read{"buffered": selecting(query),
		"streamed": streaming(query), "keyed": selecting(query + " WHERE user_id IN (1, 3, 5, 31)")} {
		want, err := read(a.unhinted())
		require.NoError(t, err)
		a.await("healthy", func(u shard.ReplicaUsage) bool { return u.Healthy })
		var got string
		done := make(chan struct{})
		go func() { defer close(done); got, err = read(a.hinted()) }()
		s.Replicas[0].Exec(t, "KILL "+s.awaitSleeper())
		<-done
		require.NoError(t, err, name)
		require.Len(t, got, len(want), name)
	}
	require.EqualValues(t, 3, a.usage("db1/replica0").Errors)
}

func TestEveryReadStaysRightWhileAGeneMoves(t *testing.T) {
	s := planShop(t).follow("db0", 0).follow("db1", 1).follow(shard.Home, 1).build()
	for _, name := range []string{"db0", "db1"} {
		s.Primary.Exec(t, "UPDATE "+s.database(name)+".shardgene_shards SET trust_ms = 500",
			"CREATE VIEW "+s.database(name)+".bills AS SELECT * FROM "+s.database(name)+".orders")
	}
	s.CatchUp(t)
	a := s.instance(neverStale())
	mover, err := move.New(move.Config{File: s.file("root")})
	require.NoError(t, err)
	defer mover.Close()
	// settled waits until reads have gone on for a while after the instance has seen the catalogs.
	settled := func() {
		require.NoError(t, a.cluster.Ping(t.Context()))
		before := a.usage("db0/replica0").Hinted
		require.Eventually(t, func() bool { return a.usage("db0/replica0").Hinted > before+300 }, patience, poll)
	}
	stop := a.keepReading()

	// The target's replica never gets the rows, and so would hide them.
	resume := s.stopApplier(0)
	require.NoError(t, mover.Run(t.Context(), move.Move{Genes: []int{5}, From: "db1", To: "db0"}))
	settled()
	require.True(t, a.usage("db0/replica0").Healthy, "its lag is not what keeps it out")
	place, err := a.cluster.ByKey(shard.Replica(t.Context()), 5)
	require.NoError(t, err)
	require.EqualValues(t, 1, place.DB.Table("bills").Find(&table{}, "user_id = 5").RowsAffected)
	a.awaitReads("db1/replica0")
	resume()
	a.awaitReads("db0/replica0")

	// The source's replica keeps the rows that are pruned, and so would show them twice.
	resume = s.stopApplier(1)
	_, err = mover.Prune(t.Context())
	require.NoError(t, err)
	settled()
	resume()
	a.awaitReads("db1/replica0")
	stop()
}
