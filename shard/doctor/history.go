package doctor

import (
	"context"
	"slices"

	"github.com/shardgene/shardgene/internal/history"
	"github.com/shardgene/shardgene/shard"
	"github.com/shardgene/shardgene/shard/internal/witness"
)

// checkHistory reports the databases that have gone back in time, and those where that would go unnoticed.
func (c *checker) checkHistory(ctx context.Context, shards []*shardState) {
	isSetUp := func(name string) bool {
		return slices.ContainsFunc(shards, func(p *shardState) bool { return p.record.Ready && (p.Name == name || name == shard.Home) })
	}
	watch := c.cluster.Topology.History
	failed := watch.Look(ctx)
	databases, _ := watch.Members()
	sound := 0
	for _, m := range databases {
		switch t, page := c.on("history", m.Name), m.Page(); {
		case failed[m] != nil: // it has a finding of its own
		case m.Loss().At != 0:
			t.note(LevelFailure, "restore all that can be had of it, and run shardgene backup accept "+m.Name, "%s", witness.Describe(m.Loss()))
		case m.Problem() != nil:
			t.note(LevelFailure, "follow that advice", "%v", m.Problem())
		case page.ID == "" && page.Identity != "" && isSetUp(m.Name):
			t.note(LevelWarning, "run shardgene migrate with an account that may create "+history.TableName+", and let all accounts use it",
				"it has no history that this account can read, so a restore of it would go unnoticed")
		default:
			sound++
		}
	}
	if sound == len(databases) && isSetUp(shard.Home) {
		c.on("history", "cluster").ok("no database has gone back in time")
	}
}
