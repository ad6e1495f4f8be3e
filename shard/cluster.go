package shard

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"slices"
	"sync"
	"sync/atomic"

	"gorm.io/gorm"

	"github.com/shardgene/shardgene/router"
	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/replay"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// Cluster is a set of shards and the GORM plugin that routes to them. Install
// it with db.Use right after gorm.Open. It is then safe for concurrent use.
type Cluster struct {
	cfg       Config
	dialect   *dialect.Dialect
	slots     []*slot
	databases []*database
	// firstOwners is the config's gene map, which only seeds the catalog.
	firstOwners []string
	// lastOwner is where each gene was last found. That shard's word still decides.
	lastOwner []atomic.Pointer[slot]
	seed      atomic.Pointer[string]
	// answers counts the words that were read, which orders them against the starts of transactions.
	answers atomic.Int64

	// Set by Initialize.
	root     *gorm.DB
	home     *database
	tables   map[string]*table // by the Fold of the name
	inOrder  []*table
	analyzer sqlplan.Analyzer
	// imaginary marks a Reporter's cluster, whose shards are its genes and have no database.
	imaginary bool

	plans  planCache
	routes sync.Pool // of zero *route
	replay replay.DB
	// forwarded makes the prepared statements of sharded tables; see cachedPool.
	forwarded replay.DB
	settings  settings
	// ended is a context that is always cancelled.
	ended  context.Context
	counts clusterCounts

	closed     atomic.Bool
	stop       context.CancelFunc
	refreshers sync.WaitGroup
}

// slot is a shard at run time.
type slot struct {
	name, suffix string
	db           *database
	word         atomic.Pointer[word]
	// inspected is set once the shard's tables have been held against the config.
	inspected atomic.Bool
	// keys holds each table's key as the shard stores it.
	keys   atomic.Pointer[map[*sqlplan.Column]*dialect.Column]
	counts slotCounts
	// alone is the route to just this slot, made once.
	alone []*slot
}

// New checks the config and opens the shards' pools. A shard that is down is
// no error: it fails the statements for its own genes until it is back.
func New(cfg Config) (*Cluster, error) {
	cfg, err := cfg.withDefaults()
	if err != nil {
		return nil, err
	}
	names := make([]string, len(cfg.Shards))
	for i, s := range cfg.Shards {
		names[i] = s.Name
	}
	first, err := router.New(router.Config{Layout: cfg.Layout, Shards: names, Genes: cfg.Genes})
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrInvalidConfig, err)
	}
	c := newCluster(cfg)
	c.replay, c.forwarded = replay.Open(), replay.Forwarding(&conn{cluster: c, prepared: true})
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	c.ended = ended
	for _, s := range cfg.Shards {
		if err := c.addShard(s); err != nil {
			return nil, errors.Join(err, c.Close())
		}
	}
	for gene, dest := range first.Destinations() {
		c.firstOwners = append(c.firstOwners, dest.Shard)
		c.lastOwner[gene].Store(c.slots[dest.Index])
	}
	return c, nil
}

func newCluster(cfg Config) *Cluster {
	c := &Cluster{cfg: cfg, stop: func() {}, lastOwner: make([]atomic.Pointer[slot], cfg.Layout.Capacity().Genes)}
	c.plans.seed, c.routes.New = maphash.MakeSeed(), func() any { return new(route) }
	return c
}

func (c *Cluster) addShard(s Shard) (err error) {
	if kind, want := s.Dialector.Name(), c.cfg.Shards[0].Dialector.Name(); kind != want {
		return fmt.Errorf("%w: shard %q is %s and the first is %s; use one kind of database", ErrInvalidConfig, s.Name, kind, want)
	}
	if c.dialect, err = dialect.Named(s.Dialector.Name()); err != nil {
		return fmt.Errorf("%w: shard %q %w", ErrInvalidConfig, s.Name, err)
	}
	i := slices.IndexFunc(c.databases, func(db *database) bool { return sameDialector(db.dialector, s.Dialector) })
	if i < 0 {
		db, err := openDatabase(s)
		if err != nil {
			return err
		}
		db.settings = &c.settings
		i, c.databases = len(c.databases), append(c.databases, db)
	}
	c.databases[i].limit(s.Pool)
	c.addSlot(s.Name, s.Suffix, c.databases[i])
	return nil
}

func (c *Cluster) addSlot(name, suffix string, db *database) *slot {
	added := &slot{name: name, suffix: suffix, db: db}
	added.alone = []*slot{added}
	c.slots = append(c.slots, added)
	return added
}

func (c *Cluster) slotNamed(name string) (*slot, error) {
	for _, s := range c.slots {
		if s.name == name {
			return s, nil
		}
	}
	return nil, fmt.Errorf("%w: %q is not among %q; add it to Config.Shards or correct the name", ErrUnknownShard, name, slotNames(c.slots))
}

func slotNames(slots []*slot) []string {
	names := make([]string, len(slots))
	for i, s := range slots {
		names[i] = s.name
	}
	return names
}

// usable reports why the cluster cannot serve a call.
func (c *Cluster) usable() error {
	switch {
	case c.closed.Load():
		return ErrClosed
	case c.root == nil:
		return fmt.Errorf("%w: the cluster is not installed; call db.Use(cluster) first", ErrInvalidConfig)
	}
	return nil
}

// onEach runs f on all shards at once, and returns their errors in the shards' order.
func (c *Cluster) onEach(f func(*slot) error) []error {
	errs := make([]error, len(c.slots))
	var wg sync.WaitGroup
	for i, s := range c.slots {
		wg.Go(func() { errs[i] = f(s) })
	}
	wg.Wait()
	return errs
}

// Close stops the background work and closes the pools that the cluster
// opened. It leaves open home, the generator and any pool given as a Conn.
func (c *Cluster) Close() error {
	if c.closed.Swap(true) {
		return nil
	}
	c.stop()
	c.refreshers.Wait()
	errs := []error{c.replay.Close(), c.forwarded.Close()}
	for _, db := range c.databases {
		errs = append(errs, db.close())
	}
	return errors.Join(errs...)
}
