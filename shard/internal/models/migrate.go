package models

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"gorm.io/gorm"

	"github.com/shardgene/shardgene/shard/internal/catalog"
	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/placement"
	"github.com/shardgene/shardgene/shard/internal/pool"
	"github.com/shardgene/shardgene/shard/internal/topology"
)

// Migrator creates and changes the sharded tables. It runs GORM's own migration on private copies
// of the models, which describe each table as one shard stores it.
//
// Two invariants:
//  1. No database is changed before its catalog has shown that it is the configured shard, or is empty.
//  2. No table is changed on a shard that is in a move.
type Migrator struct {
	Topology *topology.Topology
	Schema   *placement.Schema
	// Home is the application's handle, whose naming, logger and options apply.
	Home *gorm.DB
	// Dialectors has each shard's dialector, whose options affect its DDL.
	Dialectors []gorm.Dialector
	// AtOnce is how many databases are migrated at a time.
	AtOnce int
}

// Run creates the catalog on every shard and, with tables, migrates the sharded tables too.
func (m Migrator) Run(ctx context.Context, tables bool) error {
	if err := m.Topology.Bootstrap(ctx); err != nil {
		return err
	}
	if tables {
		if err := CheckForeignKeys(m.Home, m.Schema, m.isNew(ctx)); err != nil {
			return err
		}
	}
	// The shards in a move come first, so that their refusal changes no other.
	var moving, steady []*topology.Shard
	for _, s := range m.Topology.Shards {
		if s.Ownership().Moving() {
			moving = append(moving, s)
		} else {
			steady = append(steady, s)
		}
	}
	var errs []error
	databases := map[*pool.Database]*database{}
	for _, shards := range [][]*topology.Shard{moving, steady} {
		errs = append(errs, m.migrateAll(ctx, shards, databases, tables)...)
		if i := slices.IndexFunc(errs, stopsMigration); i >= 0 {
			return errs[i]
		}
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}
	if err := errors.Join(m.Topology.RefreshAll(ctx)...); err != nil {
		return err
	}
	return m.Topology.Register(ctx, true)
}

func stopsMigration(err error) bool { return fault.Permanent(err) || errors.Is(err, fault.ErrMoving) }

// migrateAll migrates the databases at once, and the shards of each in turn. It returns each shard's error.
func (m Migrator) migrateAll(ctx context.Context, shards []*topology.Shard, databases map[*pool.Database]*database, tables bool) []error {
	var queues [][]int
	for i, s := range shards {
		if databases[s.DB] == nil {
			databases[s.DB] = &database{}
		}
		if at := slices.IndexFunc(queues, func(queue []int) bool { return shards[queue[0]].DB.SameAs(s.DB) }); at >= 0 {
			queues[at] = append(queues[at], i)
		} else {
			queues = append(queues, []int{i})
		}
	}
	errs := make([]error, len(shards))
	var stopped atomic.Bool
	var group errgroup.Group
	group.SetLimit(max(m.AtOnce, 1))
	for _, queue := range queues {
		group.Go(func() error {
			for n := 0; n < len(queue) && !stopped.Load(); n++ {
				i, s := queue[n], shards[queue[n]]
				if errs[i] = m.migrate(ctx, s, databases[s.DB], tables); stopsMigration(errs[i]) {
					stopped.Store(true)
				} else {
					errs[i] = fault.OnShard(s.Name, errs[i])
				}
			}
			return nil
		})
	}
	_ = group.Wait() // each error is kept apart
	return errs
}

// isNew returns a function that reports whether a sharded table does not exist yet. It asks the shard of gene
// 0, or the first shard of a new cluster.
func (m Migrator) isNew(ctx context.Context) func(table string) bool {
	s, err := m.Topology.Named(m.Topology.PresumedOwner(0))
	if err != nil {
		s = m.Topology.Shards[0]
	}
	return func(table string) bool {
		if m.Schema.Named(table) == nil {
			return false
		}
		columns, err := m.Schema.Dialect.Columns(ctx, s.DB.Pool, table+s.Suffix)
		return err != nil || len(columns) == 0
	}
}

// database caches what a run needs only once for all shards in one database.
type database struct {
	// failed is true if the database did not answer, so that its other shards do not wait for it again.
	failed      bool
	foreignKeys []dialect.ForeignKey
	// rebuilt lists the tables that a new foreign key would rebuild.
	rebuilt    []string
	keysRead   bool
	hasCatalog bool
}

func (m Migrator) migrate(ctx context.Context, s *topology.Shard, db *database, tables bool) error {
	since := time.Now().Add(-time.Second)
	if db.failed {
		since = time.Time{}
	}
	ownership, err := m.Topology.Refresh(ctx, s, since)
	if err != nil {
		db.failed = true
		return err
	}
	if tables && (!m.Topology.IsHome(s) || !ownership.GaveAll()) { // others must not find empty tables at home
		if err := m.migrateTables(ctx, s, db, ownership.Moving()); err != nil {
			return err
		}
	}
	if db.hasCatalog || (tables && ownership.Moving()) {
		return nil
	}
	err = m.Topology.Catalog(s.DB.Pool).Create(ctx)
	db.hasCatalog = err == nil
	return err
}

// frozenPool is the pool of a shard in a move. It allows queries, but refuses DDL.
type frozenPool struct {
	gorm.ConnPool
	shard string
}

func (p frozenPool) ExecContext(context.Context, string, ...any) (sql.Result, error) {
	return nil, fmt.Errorf("%w on shard %q; finish or abort it, then migrate", fault.ErrMoving, p.shard)
}

func (m Migrator) migrateTables(ctx context.Context, s *topology.Shard, db *database, moving bool) (err error) {
	if !db.keysRead {
		if db.foreignKeys, err = m.Schema.Dialect.ForeignKeys(ctx, s.DB.Pool); err != nil {
			return err
		}
		if m.Schema.Dialect.RebuildsForKeys {
			if db.rebuilt, err = m.Schema.Dialect.Tables(ctx, s.DB.Pool); err != nil {
				return err
			}
		}
		db.keysRead = true
	}
	pool := s.DB.Pool
	if moving {
		pool = frozenPool{pool, s.Name}
	}
	handle, models, err := m.asStored(s, pool, db)
	if err != nil {
		return err
	}
	if m.Schema.HasLookups {
		defer s.InspectAgain() // for a look-up column that is new or changed
	}
	return handle.WithContext(ctx).AutoMigrate(models...)
}

// DDL returns the statements that set up an empty database as the shard. It sends nothing to any database.
func (m Migrator) DDL(s *topology.Shard) ([]string, error) {
	if err := CheckForeignKeys(m.Home, m.Schema, func(table string) bool { return m.Schema.Named(table) != nil }); err != nil {
		return nil, err
	}
	recorder := &ddlRecorder{dialector: m.Dialectors[s.Index]}
	db, models, err := m.asStored(s, recorder, &database{})
	if err != nil {
		return nil, err
	}
	if orderer, ok := db.Migrator().(interface{ ReorderModels([]any, bool) []any }); ok {
		models = orderer.ReorderModels(models, true) // parents before the foreign keys to them
	}
	if err := db.Migrator().CreateTable(models...); err != nil {
		return nil, fmt.Errorf("shard: writing the DDL: %w", err)
	}
	return slices.Concat(recorder.statements, catalog.DDL(m.Schema.Dialect)), nil
}

// ddlRecorder is a pool that records CreateTable's statements instead of running them. CreateTable sends no query.
type ddlRecorder struct {
	gorm.ConnPool
	dialector  gorm.Dialector
	statements []string
}

func (r *ddlRecorder) ExecContext(_ context.Context, query string, args ...any) (sql.Result, error) {
	r.statements = append(r.statements, r.dialector.Explain(query, args...))
	return driver.RowsAffected(0), nil
}
