package shard

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"gorm.io/gorm"

	"github.com/shardgene/shardgene/internal/machines"
	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/orderno/sqlstore"
	"github.com/shardgene/shardgene/shard/internal/exec"
	"github.com/shardgene/shardgene/shard/internal/index"
	"github.com/shardgene/shardgene/shard/internal/models"
	"github.com/shardgene/shardgene/shard/internal/numbering"
	"github.com/shardgene/shardgene/shard/internal/pool"
	"github.com/shardgene/shardgene/shard/internal/replica"
	"github.com/shardgene/shardgene/shard/internal/rows"
	"github.com/shardgene/shardgene/shard/internal/table"
	"github.com/shardgene/shardgene/shard/internal/topology"
	"github.com/shardgene/shardgene/shard/internal/xa"
)

// Cluster is a set of shards and the GORM plugin that routes to them. Install
// it with db.Use right after gorm.Open. It is then safe for concurrent use.
type Cluster struct {
	paused   pausedCalls
	cfg      Config
	topology *topology.Topology
	observer observer
	// generator is Config.Generator or the cluster's own. It and numbering are nil if the config has only a Layout.
	generator *orderno.Generator
	numbering *numbering.Numbering
	// forwarded makes the prepared statements of sharded tables; see cachedPool.
	forwarded rows.DB

	// Initialize completes these.
	executor exec.Executor
	indexes  index.Indexes
	pool     rootPool
	root     *gorm.DB
	// reporter is set if one was installed after the cluster.
	reporter *Reporter
}

// New checks the config and opens the shards' pools. A shard that is down is
// no error: it fails the statements for its own genes until it is back.
func New(cfg Config) (*Cluster, error) {
	generator := cfg.Generator
	ownGenerator := generator == nil && cfg.Layout == orderno.Layout{}
	cfg, err := cfg.withDefaults()
	if err == nil && ownGenerator {
		generator, err = orderno.New(context.Background(), orderno.Config{Machine: machines.Home{}, Logger: cfg.Logger})
	}
	if err != nil {
		return nil, err
	}
	shards, err := topology.New(cfg.topology())
	if err != nil {
		return nil, err
	}
	listed := map[string][]pool.Source{}
	for of, dialectors := range cfg.Replicas {
		for _, dialector := range dialectors {
			listed[of] = append(listed[of], models.Source(dialector))
		}
	}
	replicas, err := replica.Open(shards, listed, cfg.MaxReplicaLag)
	if err != nil {
		return nil, errors.Join(err, shards.Close())
	}
	c := &Cluster{cfg: cfg, topology: shards, observer: observer{trace: cfg.Trace}, generator: generator}
	c.executor = exec.Executor{Topology: shards, Observer: &c.observer, Replay: rows.Open(), MaxFanOut: cfg.MaxFanOut, MaxMergeRows: cfg.MaxMergeRows}
	c.indexes = index.Indexes{Executor: &c.executor, OldBelow: int64(cfg.OldBelow), DeadlockTimeout: cfg.DeadlockTimeout}
	c.executor.Indexer, c.executor.Replicas = &c.indexes, replicas
	c.forwarded = rows.Forwarding(&c.pool)
	return c, nil
}

// Generator returns the one that fills in the numbers, for a number that is needed before its row is
// created. That is Config.Generator or the cluster's own, and nil if the config has only a Layout.
func (c *Cluster) Generator() *orderno.Generator { return c.generator }

// usable reports why the cluster cannot serve a call.
func (c *Cluster) usable() error {
	switch {
	case c.topology.Closed():
		return ErrClosed
	case c.root == nil:
		return fmt.Errorf("%w: the cluster is not installed; call db.Use(cluster) first", ErrInvalidConfig)
	}
	return nil
}

// AutoMigrate creates or updates the sharded tables and the catalog on every
// shard, as GORM's AutoMigrate does on one database. Like that, it alters a column to match its model, and so drops a NOT NULL
// or a default that the model lacks: for tables that another tool keeps, use [Cluster.MigrateCatalog]. It can be run again
// after a failure. It makes the look-up indexes of empty tables ready. Use db.AutoMigrate for the tables at home.
func (c *Cluster) AutoMigrate(ctx context.Context) error { return c.migrate(ctx, true) }

// MigrateCatalog is AutoMigrate for the catalog alone. It suits tables that
// exist already, or whose schema another tool keeps.
func (c *Cluster) MigrateCatalog(ctx context.Context) error { return c.migrate(ctx, false) }

func (c *Cluster) migrate(ctx context.Context, tables bool) error {
	if err := c.usable(); err != nil {
		return err
	}
	if err := c.indexes.Migrate(ctx, tables, func() error { return c.migrator().Run(ctx, tables) }); err != nil {
		return err
	}
	if err := c.executor.Coordinator.Migrate(ctx); err != nil {
		return err
	}
	if err := c.recordFormats(ctx); err != nil {
		return err
	}
	return c.numbering.Join(ctx)
}

// DDL returns the statements that set up an empty database as the named shard,
// for a DBA to run in place of AutoMigrate. It sends nothing to any database.
// The first instance that then reaches all shards fills in the catalog.
// [Home] gives the tables for a generator without a store of its own, and for Config.AtomicCommit.
func (c *Cluster) DDL(shard string) ([]string, error) {
	if err := c.usable(); err != nil {
		return nil, err
	}
	var forCommits []string
	if c.cfg.AtomicCommit && c.topology.Dialect.TwoPhase {
		forCommits = xa.DDL()
	}
	s, err := c.topology.Named(shard)
	if err != nil && shard == Home {
		return append(sqlstore.New(c.root).DDL(), forCommits...), nil
	} else if err != nil {
		return nil, err
	}
	statements, err := c.migrator().DDL(s)
	if err != nil {
		return nil, err
	}
	return append(statements, forCommits...), nil
}

func (c *Cluster) migrator() models.Migrator {
	m := models.Migrator{Topology: c.topology, Schema: c.executor.Schema, Home: c.root}
	for _, s := range c.cfg.Shards {
		m.Dialectors = append(m.Dialectors, s.Dialector)
	}
	return m
}

// Ping checks that every shard answers and that its catalog agrees with the
// config. The error names each shard that fails.
func (c *Cluster) Ping(ctx context.Context) error {
	if err := c.usable(); err != nil {
		return err
	}
	if err := errors.Join(c.topology.RefreshAll(ctx)...); err != nil {
		return err
	}
	_, errs := c.topology.SortByOwner(ctx, c.topology.AllGenes())
	return errors.Join(errs...)
}

// Committed tells whether the transaction of an [*OutcomeUnknownError] has committed. Any instance can ask, for
// a day. While the answer is still not known, the error is another such. False and nil mean that it is safe to repeat.
func (c *Cluster) Committed(ctx context.Context, id string) (bool, error) {
	if err := c.usable(); err != nil {
		return false, err
	}
	if c.executor.Coordinator == nil {
		return false, fmt.Errorf("%w: only a MySQL cluster with AtomicCommit records its commits; set it", ErrInvalidConfig)
	}
	committed, err := c.executor.Coordinator.Sites.Outcome(ctx, id)
	return committed, err
}

// Close stops the background work and closes the pools that the cluster
// opened. It leaves open home and any pool given as a Conn. A generator that leases from home stops, and one with a store of its own goes on.
func (c *Cluster) Close() error {
	c.numbering.Leave()
	return errors.Join(c.executor.Coordinator.Close(), c.topology.Close(), c.executor.Replicas.Close(), c.executor.Replay.Close(), c.forwarded.Close())
}

func (c *Cluster) writesFormats() bool {
	return slices.ContainsFunc(c.executor.Schema.Tables(), func(t *table.Table) bool { return !t.ByName() && len(t.Declared.Formats) > 0 })
}

func (c *Cluster) recordFormats(ctx context.Context) error {
	if !c.writesFormats() {
		return nil
	}
	return c.topology.RecordFormats(ctx)
}
