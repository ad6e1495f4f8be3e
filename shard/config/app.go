package config

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"gorm.io/driver/mysql"
	"gorm.io/gorm"

	"github.com/shardgene/shardgene/internal/machines"
	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/orderno/segment"
	"github.com/shardgene/shardgene/shard"
	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/engine"
	"github.com/shardgene/shardgene/shard/internal/models"
	"github.com/shardgene/shardgene/shard/internal/placement"
	"github.com/shardgene/shardgene/shard/internal/pool"
	"github.com/shardgene/shardgene/shard/shardsql"
)

// ClusterConfig returns the config for shard.New, without a Generator. Each model is matched to a table by db's
// naming strategy; a model without a table, or a table without a model, is an error. If no model is passed, all
// tables are declared by name.
func (f *File) ClusterConfig(db *gorm.DB, models ...any) (shard.Config, error) {
	cfg := shard.Config{
		Layout: orderno.Layout(f.Layout), Genes: f.genes(), OldBelow: f.OldBelow, AtomicCommit: f.AtomicCommit,
		DeadlockTimeout: f.DeadlockTimeout, AutoScatter: f.AutoScatter, Replicas: f.replicas(), MaxReplicaLag: f.MaxReplicaLag,
		MaxFanOut: f.MaxFanOut, MaxMergeRows: f.MaxMergeRows, ConnectTimeout: f.ConnectTimeout,
	}
	if f.OldPattern != nil {
		cfg.IsOld = func(id orderno.ID) bool { return f.OldPattern.MatchString(id.String()) }
	}
	dialectors := map[DSN]gorm.Dialector{} // shards of one database share a pool
	for _, s := range f.Shards {
		if dialectors[s.DSN] == nil {
			dialectors[s.DSN] = f.Dialector(s.DSN)
		}
		cfg.Shards = append(cfg.Shards, shard.Shard{Name: s.Name, Dialector: dialectors[s.DSN], Suffix: s.Suffix, Pool: shard.Pool(s.Pool)})
	}
	for _, t := range f.Tables {
		cfg.Tables = append(cfg.Tables, shard.Table(t.declared()))
	}
	for _, model := range models {
		if err := f.bind(db, model, cfg.Tables); err != nil {
			return cfg, err
		}
	}
	if i := slices.IndexFunc(cfg.Tables, func(t shard.Table) bool { return t.Model == nil }); i >= 0 && len(models) > 0 {
		return cfg, fmt.Errorf("%w: the table %q has no model; pass one, or remove the table from the file", ErrInvalidConfig, cfg.Tables[i].Name)
	}
	return cfg, nil
}

func (f *File) bind(db *gorm.DB, model any, tables []shard.Table) error {
	stmt := &gorm.Statement{DB: db}
	if err := stmt.Parse(model); err != nil {
		return fmt.Errorf("%w: %T is not a GORM model: %w", ErrInvalidConfig, model, err)
	}
	i := slices.IndexFunc(tables, func(t shard.Table) bool { return t.Name == stmt.Table })
	if i < 0 {
		return fmt.Errorf("%w: %T is for the table %q, which the file does not list or another model has taken; pass each sharded model once",
			ErrInvalidConfig, model, stmt.Table)
	}
	for _, column := range append(f.Tables[i].GeneColumns(), f.Tables[i].Lookups...) {
		if stmt.Schema.FieldsByDBName[column] == nil {
			return fmt.Errorf("%w: %T has no column %q; in the file, use one of %q", ErrInvalidConfig, model, column, stmt.Schema.DBNames)
		}
	}
	tables[i].Model, tables[i].Name = model, ""
	return nil
}

// Options are what an application adds to the file.
type Options struct {
	// Models has one model for each of the file's tables, or none at all.
	Models []any
	// GORM configures the home database's handle.
	GORM *gorm.Config
	// Migrate creates the stores' tables, the sharded tables and the catalog, which needs DDL privileges.
	Migrate bool
	// Machine gives the machine id if the file has no store. Without either, one is leased from home.
	Machine orderno.MachineSource
	// IsOld is as in shard.Config, for a rule that the file's old_pattern cannot express. A number is old if
	// either says so.
	IsOld func(orderno.ID) bool
	// FindOld and Trace are as in shard.Config.
	Trace   func(context.Context, shard.Event)
	FindOld func(ctx context.Context, table, column string, numbers []string) (keys map[string]string, err error)
	// Logger is used by the cluster, the generator and the counters. The default is slog.Default().
	Logger *slog.Logger
}

// App is everything that the file describes, ready for use.
type App struct {
	// DB is the home database, with Cluster installed.
	DB *gorm.DB
	// SQL is the same cluster for database/sql.
	SQL       *sql.DB
	Cluster   *shard.Cluster
	Generator *orderno.Generator
	// Counters is nil without a SQL store.
	Counters *segment.Counters

	closers []func() error
}

// Open opens the stores, the generator, home and the cluster. For other
// settings, assemble them from [File.OpenStores] and [File.ClusterConfig].
func (f *File) Open(ctx context.Context, opts Options) (*App, error) {
	app := &App{}
	err := app.openNumbers(ctx, f, opts)
	if err == nil {
		err = app.openCluster(ctx, f, opts)
	}
	if err != nil {
		return nil, errors.Join(err, app.Close())
	}
	return app, nil
}

func (a *App) openNumbers(ctx context.Context, f *File, opts Options) error {
	stores, err := f.OpenStores()
	if err != nil {
		return err
	}
	a.closers = append(a.closers, stores.Close)
	if opts.Migrate {
		if err := stores.Migrate(ctx); err != nil {
			return err
		}
	}
	if cfg := stores.CountersConfig(); len(cfg.Stripes) > 0 {
		cfg.Logger = opts.Logger
		if a.Counters, err = segment.New(cfg); err != nil {
			return err
		}
		a.closers = append(a.closers, a.Counters.Close)
	}
	cfg := stores.GeneratorConfig()
	if cfg.Machine != nil && opts.Machine != nil {
		return fmt.Errorf("%w: the file's store leases the machine ids; leave Options.Machine unset", ErrInvalidConfig)
	}
	cfg.Machine = cmp.Or[orderno.MachineSource](cfg.Machine, opts.Machine, machines.Home{})
	cfg.Logger = opts.Logger
	if a.Generator, err = orderno.New(ctx, cfg); err != nil {
		return err
	}
	a.closers = append(a.closers, a.Generator.Close)
	return nil
}

func (a *App) openCluster(ctx context.Context, f *File, opts Options) (err error) {
	// Copy the config, since GORM stores its plugins in it.
	gormConfig := *cmp.Or(opts.GORM, &gorm.Config{})
	if a.DB, err = f.openHome(ctx, &gormConfig); err != nil {
		return fmt.Errorf("config: opening home: %w", dialect.WithRemedy(err))
	}
	conn, err := a.DB.DB()
	if err != nil {
		return err
	}
	a.closers = append(a.closers, conn.Close)
	if d, err := dialect.Named(f.Driver); err == nil && d.Networked {
		conn.SetMaxIdleConns(pool.IdlePerServer)
		conn.SetConnMaxIdleTime(pool.IdleTime)
	}
	cfg, err := f.ClusterConfig(a.DB, opts.Models...)
	if err != nil {
		return err
	}
	cfg.Generator, cfg.FindOld, cfg.Trace, cfg.Logger = a.Generator, opts.FindOld, opts.Trace, opts.Logger
	cfg.IsOld = placement.EitherOld(cfg.IsOld, opts.IsOld)
	if a.Cluster, err = shard.New(cfg); err != nil {
		return err
	}
	a.closers = append(a.closers, a.Cluster.Close)
	if err := a.DB.Use(a.Cluster); err != nil {
		return err
	}
	a.SQL = shardsql.OpenDB(a.Cluster)
	a.closers = append(a.closers, a.SQL.Close)
	if engine.Of(a.Cluster).Topology.Home.Adopt(conn); !opts.Migrate {
		return nil
	}
	return a.Cluster.AutoMigrate(ctx)
}

// openHome does without the server's version if home is down or hangs, so that the instance can still serve the shards.
func (f *File) openHome(ctx context.Context, cfg *gorm.Config) (*gorm.DB, error) {
	dialector := f.Dialector(f.Home)
	if server, ok := dialector.(*mysql.Dialector); ok && f.isDown(ctx, f.Home) {
		server.SkipInitializeWithVersion, cfg.DisableAutomaticPing = true, true
	}
	return gorm.Open(dialector, cfg)
}

// isDown is false for a server that answers with an error, as for a wrong password.
func (f *File) isDown(ctx context.Context, dsn DSN) bool {
	db, err := f.connect(dsn)
	if err != nil {
		return false
	}
	defer models.Home(db).SQL.Close()
	bounded, cancel := context.WithTimeout(ctx, cmp.Or(f.ConnectTimeout, dialTimeout))
	defer cancel()
	err = db.WithContext(bounded).Exec("DO 0").Error
	return ctx.Err() == nil && err != nil && (dialect.Unreachable(err) || bounded.Err() != nil)
}

// Close closes everything, and frees the machine id.
func (a *App) Close() error {
	var errs []error
	for _, closePart := range slices.Backward(a.closers) {
		errs = append(errs, closePart())
	}
	a.closers = nil
	return errors.Join(errs...)
}
