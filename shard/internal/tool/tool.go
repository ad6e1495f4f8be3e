// Package tool gives the operator's tools a cluster to work on: the application's own, or one that
// is opened from a config file. Either way they use its tables and its pools, and it need not have started.
package tool

import (
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"

	"github.com/shardgene/shardgene/internal/history"
	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard"
	"github.com/shardgene/shardgene/shard/config"
	"github.com/shardgene/shardgene/shard/internal/engine"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/models"
	"github.com/shardgene/shardgene/shard/internal/placement"
	"github.com/shardgene/shardgene/shard/internal/pool"
)

// Cluster is a tool's view of an engine.
type Cluster struct {
	*engine.Engine
	// Public is the cluster as the application has it.
	Public *shard.Cluster
	// Start calls db.Use. It is set only for a cluster from Open.
	Start   func() error
	closers []func() error
}

// leastConnections is how many connections to one database a tool may need at once.
const leastConnections = 4

// Of returns the application's cluster.
func Of(cluster *shard.Cluster) (*Cluster, error) {
	if cluster == nil || engine.Of(cluster).Schema == nil {
		return nil, fmt.Errorf("%w: a tool needs the cluster's home and tables; call db.Use(cluster) first, "+
			"which must accept the models but may fail otherwise", fault.ErrInvalidConfig)
	}
	c := &Cluster{Engine: engine.Of(cluster), Public: cluster}
	if c.Topology.Closed() {
		return nil, fault.ErrClosed
	}
	for _, db := range c.Databases() {
		own := c.Pool(db)
		if own == nil || (own.Stats().MaxOpenConnections > 0 && own.Stats().MaxOpenConnections < leastConnections) {
			return nil, fmt.Errorf("%w: a tool needs %d connections of a *sql.DB to %q; raise the limit of that pool, or give its dialector a DSN",
				fault.ErrInvalidConfig, leastConnections, db.Name)
		}
	}
	return c, nil
}

// Options say how to open a file.
type Options struct {
	// Create creates missing SQLite files. Otherwise every query to one fails.
	Create bool
	// Replicas opens the file's replicas too.
	Replicas bool
	// IsOld, if set, is added to the file's own rule.
	IsOld func(orderno.ID) bool

	// These are for OpenForSQL.
	textTimes bool
	generator *orderno.Generator
	logger    *slog.Logger
}

// Open returns the cluster of a config file. It does not wait for any server.
func Open(file *config.File, opts Options) (*Cluster, error) {
	if file.Dialector(file.Home) == nil {
		return nil, fmt.Errorf("%w: the driver is %s; use MySQL or SQLite", config.ErrInvalidConfig, file.Driver)
	}
	cfg, err := file.ClusterConfig(nil)
	if err != nil {
		return nil, err
	}
	cfg.IsOld = placement.EitherOld(cfg.IsOld, opts.IsOld)
	if !opts.Replicas {
		cfg.Replicas = nil
	}
	dialector := file.Dialector(file.Home)
	if cfg.Generator, cfg.Logger = opts.generator, opts.logger; opts.textTimes && file.Driver == "mysql" {
		all := slices.Concat(slices.Collect(maps.Values(cfg.Replicas))...)
		for _, s := range cfg.Shards {
			all = append(all, s.Dialector)
		}
		for _, d := range append(all, dialector) {
			models.LeaveTimesAsText(d)
		}
	}
	if !opts.Create {
		dialector = models.Existing(dialector)
		for i, s := range cfg.Shards {
			cfg.Shards[i].Dialector = models.Existing(s.Dialector)
		}
	}
	home, err := models.Open(dialector)
	if err != nil {
		return nil, err
	}
	c := &Cluster{closers: []func() error{models.Home(home).SQL.Close}}
	if c.Public, err = shard.New(cfg); err == nil {
		c.Engine, c.closers = engine.Of(c.Public), append(c.closers, c.Public.Close)
		c.Topology.History.Logger = slog.New(slog.DiscardHandler) // a tool returns what it finds
		err = models.Attach(c.Engine, home)
	}
	if err != nil {
		return nil, errors.Join(err, c.Close())
	}
	c.Start = func() error { return home.Use(c.Public) }
	return c, nil
}

// WatchStores opens the file's stores, and adds them to the databases whose history is checked.
func (c *Cluster) WatchStores(file *config.File) error {
	existing := *file
	// Opening a SQLite file would create it.
	existing.Stores.SQL = slices.DeleteFunc(slices.Clone(file.Stores.SQL), func(dsn config.DSN) bool {
		return models.CheckExists(file.Dialector(dsn)) != nil
	})
	stores, err := existing.OpenStores()
	if err != nil {
		return err
	}
	c.closers = append(c.closers, stores.Close)
	c.Topology.History.AddStore(history.LinkOf(stores.Leases), nil)
	for _, store := range stores.SQL {
		c.Topology.History.AddStore(history.LinkOf(store), nil)
	}
	return nil
}

// Databases lists home and the shards' databases, each once.
func (c *Cluster) Databases() []*pool.Database {
	home := c.Topology.Home
	return append([]*pool.Database{home}, slices.DeleteFunc(slices.Clone(c.Topology.Databases()), home.SameSource)...)
}

// Pool returns the tools' connection pool for a database. Where possible it is separate from the application's,
// so that a mover can still get a connection while all of the application's wait at its fence.
func (c *Cluster) Pool(db *pool.Database) *sql.DB { return c.Topology.Side(db).SQL }

// Close closes what Open has opened. The application's own cluster stays open.
func (c *Cluster) Close() (err error) {
	for _, closePart := range slices.Backward(c.closers) {
		err = errors.Join(err, closePart())
	}
	return err
}
