// Package topology tracks the shards, their databases and the owner of each gene.
//
// A database is a connection pool. A shard is a database and a suffix for its tables' names. Home is the
// database of the unsharded tables. An [Ownership] is a cached copy of a shard's catalog. It expires after the
// catalog's trust period, 15 s by default, and is refreshed three times per period. One refresh serves all
// shards of a database. A shard claims a gene if its Ownership names it as the owner.
//
// Three invariants:
//  1. A gene is routed to a shard only if that shard's own, unexpired Ownership gives it the gene.
//  2. An Ownership's age counts from before its query was sent. So a mover that has changed a
//     catalog and waited one trust period knows that no instance still uses the old one.
//  3. A refresh never needs a connection held by a caller that is waiting for that refresh.
package topology

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/router"
	"github.com/shardgene/shardgene/shard/internal/background"
	"github.com/shardgene/shardgene/shard/internal/catalog"
	"github.com/shardgene/shardgene/shard/internal/check"
	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/placement"
	"github.com/shardgene/shardgene/shard/internal/pool"
	"github.com/shardgene/shardgene/shard/internal/witness"
)

// Config describes the shards.
type Config struct {
	Layout orderno.Layout
	Shards []ShardConfig
	// Genes assigns genes to shards in a new cluster. It is used only to seed the catalog.
	Genes map[string][]int
	// Timeout limits one read of a catalog.
	Timeout time.Duration
	Logger  *slog.Logger
}

// ShardConfig describes one shard.
type ShardConfig struct {
	Name, Suffix string
	Source       pool.Source
	Limits       pool.Limits
}

// Topology is the shards at run time. It is safe for concurrent use once Attach has returned.
type Topology struct {
	*pool.Set
	Layout  orderno.Layout
	Timeout time.Duration
	Shards  []*Shard
	// FirstOwners is the config's shard for each gene.
	FirstOwners []string
	// Jobs runs until Close.
	Jobs *background.Jobs
	// Checker is set by Attach, which also gives History its members.
	Checker *check.Checker
	History *witness.Watch

	watched map[*pool.Database]watched
	home    *witness.Member
	sites   []*site
	cluster catalog.Cluster
	// lastOwner is where each gene was last found. It is only a hint of where to look first.
	lastOwner []atomic.Pointer[Shard]
	// refreshSeq counts the catalog reads.
	refreshSeq atomic.Int64
	running    atomic.Bool
	hasStamps  atomic.Bool
	closed     atomic.Bool
	mu         sync.Mutex
}

// site is one database, with its shards and the state of its refreshes.
type site struct {
	*pool.Database
	shards     []*Shard
	snapshot   atomic.Pointer[catalog.Snapshot]
	activating sync.Mutex
	// These are guarded by the topology's mutex.
	lastRefresh           *refresh
	refreshing, readWhole bool
}

// New opens the shards' pools. It does not connect to any server.
func New(cfg Config) (*Topology, error) {
	names := make([]string, len(cfg.Shards))
	for i, s := range cfg.Shards {
		names[i] = s.Name
	}
	first, err := router.New(router.Config{Layout: cfg.Layout, Shards: names, Genes: cfg.Genes})
	if err != nil {
		return nil, fmt.Errorf("%w: %w", fault.ErrInvalidConfig, err)
	}
	t := &Topology{Layout: cfg.Layout, Timeout: cfg.Timeout, lastOwner: make([]atomic.Pointer[Shard], cfg.Layout.Capacity().Genes)}
	t.Set, t.Jobs = &pool.Set{}, background.New(cfg.Logger)
	t.History = witness.New(cfg.Timeout, t.Jobs.Logger)
	sites := map[*pool.Database]*site{}
	for i, s := range cfg.Shards {
		db, err := t.OpenShard(s.Name, s.Source, s.Limits)
		if err != nil {
			return nil, errors.Join(err, t.Close())
		}
		if sites[db] == nil {
			sites[db] = &site{Database: db}
			t.sites = append(t.sites, sites[db])
		}
		added := &Shard{Name: s.Name, Suffix: s.Suffix, DB: db, Index: i, site: sites[db]}
		t.Shards, added.site.shards = append(t.Shards, added), append(added.site.shards, added)
	}
	for _, db := range t.sites {
		db.ApplyLimits()
	}
	t.rankShards()
	for gene, dest := range first.Destinations() {
		t.FirstOwners = append(t.FirstOwners, dest.Shard)
		t.lastOwner[gene].Store(t.Shards[dest.Index])
	}
	return t, nil
}

// rankShards orders the shards by their names, but keeps those of a database together, after the first of them. That order
// is the same in instances whose configs list them differently.
func (t *Topology) rankShards() {
	byName := slices.SortedFunc(slices.Values(t.Shards), func(a, b *Shard) int { return strings.Compare(a.Name, b.Name) })
	first := map[*site]int{}
	for i, s := range slices.Backward(byName) {
		first[s.site] = i
	}
	for i, s := range byName {
		s.Rank = first[s.site]*len(byName) + i
	}
}

// Attach sets the schema against which each shard is checked before it is used.
func (t *Topology) Attach(schema *placement.Schema, oldBelow orderno.ID) {
	t.Checker = &check.Checker{Schema: schema, OldBelow: int64(oldBelow)}
	t.watchHistory()
	for _, s := range t.Shards { // what a failed start has found is about its own schema
		s.InspectAgain()
	}
}

// ShardsIn returns the shards that use a pool. Home's pool has none.
func (t *Topology) ShardsIn(db *pool.Database) []*Shard {
	return slices.DeleteFunc(slices.Clone(t.Shards), func(s *Shard) bool { return s.DB != db })
}

// InUse returns the shards' databases, except those that are known to own no gene.
func (t *Topology) InUse() (dbs []*pool.Database) {
	for _, db := range t.sites {
		if slices.ContainsFunc(db.shards, func(s *Shard) bool { o := s.Ownership(); return o == nil || o.claimsAny() || o.Moving() }) {
			dbs = append(dbs, db.Database)
		}
	}
	return dbs
}

// Named returns the shard of that name.
func (t *Topology) Named(name string) (*Shard, error) {
	if i := slices.IndexFunc(t.Shards, func(s *Shard) bool { return s.Name == name }); i >= 0 {
		return t.Shards[i], nil
	}
	names := make([]string, len(t.Shards))
	for i, s := range t.Shards {
		names[i] = s.Name
	}
	return nil, fmt.Errorf("%w: %q is not among %q; add it to Config.Shards or correct the name", fault.ErrUnknownShard, name, names)
}

// Lists reports whether the config has a shard of that name.
func (t *Topology) Lists(name string) bool {
	return slices.ContainsFunc(t.Shards, func(s *Shard) bool { return s.Name == name })
}

// Catalog returns the catalog that a connection reaches.
func (t *Topology) Catalog(conn dialect.Conn) catalog.DB {
	return catalog.DB{Conn: conn, Dialect: t.Dialect}
}

// AllGenes lists the layout's genes.
func (t *Topology) AllGenes() []int {
	all := make([]int, len(t.lastOwner))
	for gene := range all {
		all[gene] = gene
	}
	return all
}

// RefreshSeq counts the catalog reads so far. It shows whether a read came before or after the start of a
// transaction.
func (t *Topology) RefreshSeq() int64 { return t.refreshSeq.Load() }

// Closed reports whether Close was called.
func (t *Topology) Closed() bool { return t.closed.Load() }

// Close stops the refreshes, and closes the pools that New opened.
func (t *Topology) Close() error {
	t.mu.Lock()
	wasClosed := t.closed.Swap(true)
	t.mu.Unlock()
	if wasClosed {
		return nil
	}
	t.Jobs.Stop()
	return t.Set.Close()
}
