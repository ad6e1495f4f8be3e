package doctor

import (
	"context"
	"errors"
	"time"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/pool"
	"github.com/shardgene/shardgene/shard/internal/replica"
)

const passedOver = "so its share of the reads falls on the others or the primary"

func (c *checker) checkReplicas(ctx context.Context) {
	for _, db := range append([]*pool.Database{c.cluster.Topology.Home}, c.cluster.Topology.Databases()...) {
		c.checkReplicasOf(ctx, c.open(ctx, c.cluster.Pool(db)), c.cluster.Replicas.Of(db))
	}
}

func (c *checker) checkReplicasOf(ctx context.Context, primary *database, replicas []*pool.Database) {
	if primary.unreachable != nil {
		return // that has a finding of its own
	}
	lags := map[string]time.Duration{}
	for _, r := range replicas {
		if lag, healthy := c.checkReplica(ctx, c.on("replicas", r.Name), primary, c.open(ctx, c.cluster.Pool(r))); healthy {
			lags[r.Name] = lag
		}
	}
	for _, r := range replicas {
		if lag, healthy := lags[r.Name]; healthy {
			c.on("replicas", r.Name).ok("is at most %v behind, and takes %d%% of its database's hinted reads",
				lag.Truncate(time.Millisecond)+time.Millisecond, 100/len(lags))
		}
	}
}

func (c *checker) checkReplica(ctx context.Context, t topic, primary, d *database) (lag time.Duration, healthy bool) {
	if d.unreachable != nil {
		t.note(LevelWarning, "start it, or correct its DSN", "does not answer, "+passedOver+": %v", d.unreachable)
		return 0, false
	}
	c.checkFilters(ctx, t, d)
	limit := c.cluster.Config.MaxReplicaLag
	patience := min(limit, timeout/2)
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	lag, err := measureLag(ctx, &replica.Monitor{Dialect: c.dialect, Primary: primary.pool, Replica: d.pool}, patience)
	problem, isProblem := errors.AsType[*replica.Problem](err)
	switch {
	case isProblem && problem.Refuses:
		t.note(LevelFailure, problem.Remedy, "%s", problem.Cause)
	case isProblem:
		t.note(LevelWarning, problem.Remedy, "%s, "+passedOver, problem.Cause)
	case errors.Is(err, replica.ErrBehind):
		t.note(LevelWarning, "see SHOW REPLICA STATUS on it, and that its gtid_executed has all of its primary's; or raise max_replica_lag",
			"is more than %v behind, and beyond %v its share of the reads falls on the others or the primary", patience, limit)
	case !t.failed(err):
		if reorders, err := dialect.ReordersCommits(ctx, d.pool); !t.failed(err) && reorders {
			t.note(LevelWarning, "set replica_preserve_commit_order to ON",
				"applies transactions out of order, so a read may see one without an earlier one")
		}
		return lag, true
	}
	return 0, false
}

// checkFilters looks for a limit of XA: a replica stops at a branch of which its filters have left nothing.
func (c *checker) checkFilters(ctx context.Context, t topic, d *database) {
	if !c.cluster.Config.AtomicCommit {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	switch filters, err := dialect.Filters(ctx, d.pool); {
	case err != nil:
		t.note(LevelWarning, "run GRANT REPLICATION CLIENT ON *.* for its account",
			"may have replication filters, which atomic commit does not allow: %v", err)
	case filters != nil:
		t.note(LevelFailure, "remove them, and copy what the replica lacks",
			"has the replication filters %q, so it stops at an atomic transaction that they leave empty", filters)
	}
}

// measureLag waits until the replica has applied a sample of the primary's GTIDs, and returns that sample's
// age. It gives up after patience.
func measureLag(ctx context.Context, m *replica.Monitor, patience time.Duration) (time.Duration, error) {
	for {
		asOf, err := m.Check(ctx, replica.Moment{At: time.Now()})
		if lag := time.Since(asOf.At); !errors.Is(err, replica.ErrBehind) || lag > patience {
			return lag, err
		}
		time.Sleep(patience / 50)
	}
}
