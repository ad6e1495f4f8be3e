package doctor

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/shardgene/shardgene/shard"
	"github.com/shardgene/shardgene/shard/config"
	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/replica"
)

const passedOver = "so its share of the reads falls on the others or the primary"

// listedReplica is one replica of a database.
type listedReplica struct {
	name string
	dsn  config.DSN
}

// checkReplicas goes through the pools that an instance would have: home's, and one for all shards with the same DSN.
func (c *checker) checkReplicas(ctx context.Context) {
	c.checkReplicasOf(ctx, c.file.Home, appendReplicas(nil, shard.Home, c.file.HomeReplicas))
	listed := map[config.DSN][]listedReplica{}
	for _, s := range c.file.Shards {
		listed[s.DSN] = appendReplicas(listed[s.DSN], s.Name, s.Replicas)
	}
	for _, s := range c.file.Shards {
		c.checkReplicasOf(ctx, s.DSN, listed[s.DSN])
		delete(listed, s.DSN)
	}
}

func appendReplicas(all []listedReplica, of string, dsns []config.DSN) []listedReplica {
	for n, dsn := range dsns {
		if !slices.ContainsFunc(all, func(known listedReplica) bool { return known.dsn == dsn }) {
			all = append(all, listedReplica{replica.Name(of, n), dsn})
		}
	}
	return all
}

func (c *checker) checkReplicasOf(ctx context.Context, dsn config.DSN, replicas []listedReplica) {
	primary := c.open(ctx, dsn)
	if primary.unreachable != nil {
		return // that has a finding of its own
	}
	lags := map[string]time.Duration{}
	for _, r := range replicas {
		if lag, healthy := c.checkReplica(ctx, c.on("replicas", r.name), primary, c.open(ctx, r.dsn)); healthy {
			lags[r.name] = lag
		}
	}
	for _, r := range replicas {
		if lag, healthy := lags[r.name]; healthy {
			c.on("replicas", r.name).ok("is at most %v behind, and takes %d%% of its database's hinted reads", lag.Truncate(time.Millisecond)+time.Millisecond, 100/len(lags))
		}
	}
}

func (c *checker) checkReplica(ctx context.Context, t topic, primary, d *database) (lag time.Duration, healthy bool) {
	if d.unreachable != nil {
		t.note(LevelWarning, "start it, or correct its DSN", "does not answer, "+passedOver+": %v", d.unreachable)
		return 0, false
	}
	limit := cmp.Or(c.file.MaxReplicaLag, replica.DefaultMaxLag)
	patience := min(limit, timeout/2)
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	lag, err := measureLag(ctx, &replica.Monitor{Dialect: c.dialect, Primary: primary.db.ConnPool, Replica: d.db.ConnPool}, patience)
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
		if reorders, err := dialect.ReordersCommits(ctx, d.db.ConnPool); !t.failed(err) && reorders {
			t.note(LevelWarning, "set replica_preserve_commit_order to ON", "applies transactions out of order, so a read may see one without an earlier one")
		}
		return lag, true
	}
	return 0, false
}

// measureLag waits for the replica to have any sample. How long that takes is its lag.
func measureLag(ctx context.Context, m *replica.Monitor, patience time.Duration) (time.Duration, error) {
	for {
		asOf, err := m.Check(ctx, replica.Moment{At: time.Now()})
		if lag := time.Since(asOf.At); !errors.Is(err, replica.ErrBehind) || lag > patience {
			return lag, err
		}
		time.Sleep(patience / 50)
	}
}
