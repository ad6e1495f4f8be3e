package shard

import (
	"context"
	"errors"
	"fmt"

	"gorm.io/gorm"

	"github.com/shardgene/shardgene/shard/internal/exec"
	"github.com/shardgene/shardgene/shard/internal/migrate"
	"github.com/shardgene/shardgene/shard/internal/replay"
	"github.com/shardgene/shardgene/shard/internal/topology"
)

// Cluster is a set of shards and the GORM plugin that routes to them. Install
// it with db.Use right after gorm.Open. It is then safe for concurrent use.
type Cluster struct {
	cfg      Config
	topology *topology.Topology
	observer observer
	// forwarded makes the prepared statements of sharded tables; see cachedPool.
	forwarded replay.DB

	// Initialize completes these.
	executor exec.Executor
	pool     rootPool
	root     *gorm.DB
}

// New checks the config and opens the shards' pools. A shard that is down is
// no error: it fails the statements for its own genes until it is back.
func New(cfg Config) (*Cluster, error) {
	cfg, err := cfg.withDefaults()
	if err != nil {
		return nil, err
	}
	shards, err := topology.New(cfg.topology())
	if err != nil {
		return nil, err
	}
	c := &Cluster{cfg: cfg, topology: shards, observer: observer{trace: cfg.Trace}}
	c.executor = exec.Executor{Topology: shards, Observer: &c.observer, Replay: replay.Open(), MaxFanOut: cfg.MaxFanOut, MaxMergeRows: cfg.MaxMergeRows}
	c.forwarded = replay.Forwarding(&c.pool)
	return c, nil
}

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
// shard, as GORM's AutoMigrate does on one database. It can be run again after
// a failure. Use db.AutoMigrate for the tables at home.
func (c *Cluster) AutoMigrate(ctx context.Context) error {
	if err := c.usable(); err != nil {
		return err
	}
	return public(c.migrator().Run(ctx, true))
}

// MigrateCatalog is AutoMigrate for the catalog alone. It suits tables that
// exist already, or whose schema another tool keeps.
func (c *Cluster) MigrateCatalog(ctx context.Context) error {
	if err := c.usable(); err != nil {
		return err
	}
	return public(c.migrator().Run(ctx, false))
}

// DDL returns the statements that set up an empty database as the named shard,
// for a DBA to run in place of AutoMigrate. It sends nothing to any database.
// The first instance that then reaches all shards fills in the catalog.
func (c *Cluster) DDL(shard string) ([]string, error) {
	if err := c.usable(); err != nil {
		return nil, err
	}
	s, err := c.topology.Named(shard)
	if err != nil {
		return nil, err
	}
	statements, err := c.migrator().DDL(s)
	return statements, public(err)
}

func (c *Cluster) migrator() migrate.Migrator {
	return migrate.Migrator{Topology: c.topology, Schema: c.executor.Schema, Home: c.root}
}

// Ping checks that every shard answers and that its catalog agrees with the
// config. The error names each shard that fails.
func (c *Cluster) Ping(ctx context.Context) error {
	if err := c.usable(); err != nil {
		return err
	}
	if err := errors.Join(c.topology.RefreshAll(ctx)...); err != nil {
		return public(err)
	}
	_, errs := c.topology.SortByOwner(ctx, c.topology.AllGenes())
	return public(errors.Join(errs...))
}

// Close stops the background work and closes the pools that the cluster
// opened. It leaves open home, the generator and any pool given as a Conn.
func (c *Cluster) Close() error {
	return errors.Join(c.topology.Close(), c.executor.Replay.Close(), c.forwarded.Close())
}
