package shard

import (
	"context"
	"slices"
	"time"

	"gorm.io/gorm"

	"github.com/shardgene/shardgene/shard/internal/background"
	"github.com/shardgene/shardgene/shard/internal/exec"
	"github.com/shardgene/shardgene/shard/internal/index"
	"github.com/shardgene/shardgene/shard/internal/table"
)

// startLookups starts the cleaner, unless this is a tool, and shows package lookup the way in.
func (c *Cluster) startLookups(db *gorm.DB) {
	db.Plugins[index.PluginName] = lookups{c}
	if slices.ContainsFunc(c.executor.Schema.Tables(), func(t *table.Table) bool { return len(t.Lookups) > 0 && !t.ByName() }) {
		c.topology.Jobs.Every(index.CleanEvery, background.Job{Name: "clean the look-up indexes"}, func(ctx context.Context) error {
			ctx, cancel := context.WithTimeout(ctx, time.Minute)
			defer cancel()
			_, err := c.indexes.Clean(ctx)
			return err
		})
	}
}

// lookups is what package lookup needs of a cluster.
type lookups struct{ cluster *Cluster }

func (lookups) Name() string              { return index.PluginName }
func (lookups) Initialize(*gorm.DB) error { return nil }

func (l lookups) Indexes() *index.Indexes { return &l.cluster.indexes }
func (l lookups) Session() *exec.Session  { return &l.cluster.pool.session }

func (l lookups) PlaceOf(ctx context.Context, gene int) (Place, error) {
	return l.cluster.placeOf(ctx, gene, nil)
}

// forIndexes spares a statement the savepoint of an indexed write, if GORM has begun the transaction for it alone.
func (c *conn) forIndexes(db *gorm.DB) *conn {
	if c.session.Tx == nil {
		return c
	}
	_, alone := db.InstanceGet("gorm:started_transaction")
	if alone == c.session.RollsBack {
		return c
	}
	own := *c
	own.session.RollsBack = alone
	return &own
}
