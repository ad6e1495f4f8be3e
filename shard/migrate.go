package shard

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"

	"gorm.io/gorm"

	"github.com/shardgene/shardgene/shard/internal/catalog"
	"github.com/shardgene/shardgene/shard/internal/dialect"
)

// AutoMigrate creates or updates the sharded tables and the catalog on every
// shard, as GORM's AutoMigrate does on one database. It can be run again after
// a failure. Use db.AutoMigrate for the tables at home.
func (c *Cluster) AutoMigrate(ctx context.Context) error { return c.migrateAll(ctx, true) }

// MigrateCatalog is AutoMigrate for the catalog alone. It suits tables that
// exist already, or whose schema another tool keeps.
func (c *Cluster) MigrateCatalog(ctx context.Context) error { return c.migrateAll(ctx, false) }

func (c *Cluster) migrateAll(ctx context.Context, tables bool) error {
	if err := c.usable(); err != nil {
		return err
	}
	if err := c.survey(ctx); err != nil {
		return err
	}
	// The shards in a move come first, so that their refusal changes no other.
	moving := slices.DeleteFunc(slices.Clone(c.slots), func(s *slot) bool { return !s.word.Load().moving() })
	var errs []error
	for _, s := range slices.Concat(moving, slices.DeleteFunc(slices.Clone(c.slots), func(s *slot) bool { return slices.Contains(moving, s) })) {
		if err := c.migrate(ctx, s, tables); definite(err) || errors.Is(err, ErrMoving) {
			return err
		} else if err != nil {
			errs = append(errs, onShard(s.name, err))
		}
	}
	if len(errs) > 0 {
		return errors.Join(errs...)
	}
	if err := errors.Join(c.refreshAll(ctx)...); err != nil {
		return err
	}
	return c.register(ctx, true)
}

// frozenPool is a shard in a move, whose schema may be read but not changed.
type frozenPool struct {
	gorm.ConnPool
	shard string
}

func (p frozenPool) ExecContext(context.Context, string, ...any) (sql.Result, error) {
	return nil, fmt.Errorf("%w on shard %q; finish or abort it, then migrate", ErrMoving, p.shard)
}

func (c *Cluster) migrate(ctx context.Context, s *slot, tables bool) error {
	// Never change a database that has not been seen to be this shard's.
	w, err := c.refresh(ctx, s)
	if err != nil {
		return err
	}
	switch {
	case w.moving() && tables:
		return c.migrateTables(ctx, s, frozenPool{s.db.pool, s.name})
	case tables:
		if err := c.migrateTables(ctx, s, s.db.pool); err != nil {
			return err
		}
	}
	return c.catalogOn(s.db.pool).Create(ctx)
}

func (c *Cluster) migrateTables(ctx context.Context, s *slot, pool gorm.ConnPool) error {
	keys, err := c.dialect.ForeignKeys(ctx, s.db.pool)
	if err != nil {
		return err
	}
	db, models, err := c.migrator(s, pool, func(table, name string) bool {
		return slices.ContainsFunc(keys, func(k dialect.ForeignKey) bool { return strings.EqualFold(k.Table, table) && k.Name == name })
	})
	if err != nil {
		return err
	}
	return db.WithContext(ctx).AutoMigrate(models...)
}

// DDL returns the statements that set up an empty database as the named shard,
// for a DBA to run in place of AutoMigrate. It sends nothing to any database.
// The first instance that then reaches all shards fills in the catalog.
func (c *Cluster) DDL(shard string) ([]string, error) {
	if err := c.usable(); err != nil {
		return nil, err
	}
	s, err := c.slotNamed(shard)
	if err != nil {
		return nil, err
	}
	recorder := &ddlRecorder{dialector: s.db.dialector}
	db, models, err := c.migrator(s, recorder, func(_, _ string) bool { return false })
	if err != nil {
		return nil, err
	}
	if orderer, ok := db.Migrator().(interface{ ReorderModels([]any, bool) []any }); ok {
		models = orderer.ReorderModels(models, true) // parents before the foreign keys to them
	}
	if err := db.Migrator().CreateTable(models...); err != nil {
		return nil, fmt.Errorf("shard: writing the DDL: %w", err)
	}
	return slices.Concat(recorder.statements, catalog.DDL(c.dialect)), nil
}

// ddlRecorder is a pool that writes down what CreateTable executes. CreateTable reads nothing.
type ddlRecorder struct {
	gorm.ConnPool
	dialector  gorm.Dialector
	statements []string
}

func (r *ddlRecorder) ExecContext(_ context.Context, query string, args ...any) (sql.Result, error) {
	r.statements = append(r.statements, r.dialector.Explain(query, args...))
	return affected(0), nil
}
