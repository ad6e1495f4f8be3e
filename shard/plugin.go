package shard

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"gorm.io/gorm"
	gormschema "gorm.io/gorm/schema"

	"github.com/shardgene/shardgene/shard/internal/background"
	"github.com/shardgene/shardgene/shard/internal/catalog"
	"github.com/shardgene/shardgene/shard/internal/check"
	"github.com/shardgene/shardgene/shard/internal/models"
	"github.com/shardgene/shardgene/shard/internal/numbering"
	"github.com/shardgene/shardgene/shard/internal/placement"
	"github.com/shardgene/shardgene/shard/internal/views"
	"github.com/shardgene/shardgene/shard/internal/xa"
)

const (
	pluginName        = "shardgene"
	reporterName      = "shardgene:reporter"
	inPlaceOfResolver = "in dbresolver's place, list the replicas in Config.Replicas and read under shard.Replica(ctx), as docs/use/replicas.md shows"
)

// Name returns the plugin's name, "shardgene".
func (c *Cluster) Name() string { return pluginName }

// Initialize is called by db.Use. It checks the models, and the catalog of
// each shard and the set-up of each replica that answers within Config.ConnectTimeout.
func (c *Cluster) Initialize(db *gorm.DB) error {
	if err := c.checkHome(db); err != nil {
		return err
	}
	if err := c.attach(context.Background(), db); err != nil {
		return err
	}
	err := wrapCallbacks(db, c.executor.Schema, c.routed)
	if err == nil {
		err = c.holdCalls(db)
	}
	if err == nil && c.executor.Replicas != nil {
		err = keepCallsTogether(db)
	}
	if err != nil {
		return errors.Join(err, c.executor.Coordinator.Close())
	}
	cache, cached := db.ConnPool.(*gorm.PreparedStmtDB)
	c.pool.conn, c.root = c.newConn(nil), db
	db.ConnPool, db.Statement.ConnPool = &c.pool, &c.pool
	if cached {
		db.ConnPool = &gorm.PreparedStmtDB{ConnPool: cachedPool{&c.pool}, Mux: cache.Mux, Stmts: cache.Stmts}
	}
	c.topology.KeepFresh()
	if c.writesFormats() {
		c.topology.Jobs.Every(catalog.DefaultTrust/3, background.Job{Name: "record formats"}, c.topology.FinishFormats)
	}
	if c.numbering != nil {
		c.topology.Jobs.Every(numbering.RefreshEvery, background.Job{Name: "read the claims on machine ids"}, c.numbering.Refresh)
	}
	c.topology.Jobs.Every(views.RefreshEvery, background.Job{Name: "read views and routines", Database: Home}, c.executor.Views.Refresh)
	c.executor.Replicas.KeepChecking()
	c.startLookups(db)
	return nil
}

// attach reads the models and the catalogs. It changes nothing in db.
func (c *Cluster) attach(ctx context.Context, db *gorm.DB) error {
	tables, err := c.cfg.schema(db, c.topology.Dialect)
	if err != nil {
		return err
	}
	home := models.Home(db)
	bounded, cancel := context.WithTimeout(ctx, c.cfg.ConnectTimeout)
	defer cancel()
	if err := errors.Join(check.Objections(bounded, tables, home.Pool)...); err != nil {
		return err
	}
	c.executor.Schema, c.executor.GORM = tables, db.Config
	c.observer.attach(db.Config, tables)
	c.topology.SetHome(home, db.PrepareStmtMaxSize)
	c.topology.Attach(tables, c.cfg.OldBelow)
	if c.numbering == nil {
		c.numbering = numbering.New(c.topology, c.generator, models.Store(db))
	}
	if err := c.topology.Bootstrap(ctx); err != nil {
		return err
	}
	c.executor.Views = &views.Watcher{Topology: c.topology, Finder: views.Finder{Schema: tables}}
	_ = c.executor.Views.Refresh(ctx) // if home is down, its first statement tries again
	if err := c.executor.Replicas.Start(ctx); err != nil {
		return err
	}
	if err := c.checkReturning(db); err != nil {
		return err
	}
	if c.cfg.AtomicCommit {
		if c.executor.Coordinator, err = xa.NewCoordinator(ctx, c.topology, c.cfg.DeadlockTimeout); err != nil {
			return err
		}
	}
	// These come last, since they cannot be undone.
	if err = c.numbering.Join(ctx); err == nil {
		err = c.recordFormats(ctx)
	}
	if err != nil {
		return errors.Join(err, c.executor.Coordinator.Close())
	}
	return nil
}

func (c *Cluster) checkHome(db *gorm.DB) error {
	_, inTransaction := db.Statement.ConnPool.(gorm.TxCommitter)
	var problem string
	switch {
	case c.topology.Closed():
		return ErrClosed
	case c.root != nil || db.Plugins["gorm:db_resolver"] != nil:
		// dbresolver opens its replicas with home's plugins, which leads here a second time.
		problem = "a cluster serves one *gorm.DB, and cannot stand beside dbresolver, which replaces its connections; " +
			"give each *gorm.DB a cluster of its own, and " + inPlaceOfResolver
	case db.Plugins[reporterName] != nil:
		problem = "a Reporter is installed already; install the cluster first, and then the Reporter"
	case inTransaction:
		problem = "db.Use was called on a transaction; call it on what gorm.Open returned"
	case db.Name() != c.topology.Dialect.Name:
		problem = fmt.Sprintf("home is %s and the shards are %s; use one kind of database", db.Name(), c.topology.Dialect.Name)
	default:
		return nil
	}
	return fmt.Errorf("%w: %s", ErrInvalidConfig, problem)
}

// checkReturning refuses MariaDB as home if GORM would then write SQL that the shards do not understand.
func (c *Cluster) checkReturning(db *gorm.DB) error {
	if c.topology.Dialect.Returning || c.generator == nil || !slices.Contains(db.Callback().Create().Clauses, "RETURNING") {
		return nil
	}
	parsed, err := models.Parse(db, c.executor.Schema.Lineage)
	if slices.ContainsFunc(parsed, func(model *gormschema.Schema) bool { return model != nil && len(model.FieldsWithDefaultDBValue) > 0 }) {
		return fmt.Errorf("%w: home is MariaDB, for which GORM adds RETURNING to an INSERT, and MySQL has none; set DisableWithReturning in home's mysql.Config", ErrInvalidConfig)
	}
	return err
}

// wrapCallbacks wraps the callbacks that execute SQL. Only there are hooks done
// and the statement complete; no position before or after them would do.
func wrapCallbacks(db *gorm.DB, tables *placement.Schema, around func(original func(*gorm.DB), creates bool) func(*gorm.DB)) error {
	type processor interface {
		Get(name string) func(*gorm.DB)
		Replace(name string, callback func(*gorm.DB)) error
	}
	var errs []error
	wrap := func(p processor, name string, wrapper func(func(*gorm.DB)) func(*gorm.DB)) {
		if original := p.Get(name); original == nil {
			errs = append(errs, fmt.Errorf("%w: the callback %s was removed; install the cluster first", ErrInvalidConfig, name))
		} else {
			errs = append(errs, p.Replace(name, wrapper(original)))
		}
	}
	executing := func(original func(*gorm.DB)) func(*gorm.DB) { return around(original, false) }
	callbacks := db.Callback()
	wrap(callbacks.Create(), "gorm:create", func(original func(*gorm.DB)) func(*gorm.DB) { return around(original, true) })
	wrap(callbacks.Query(), "gorm:query", executing)
	wrap(callbacks.Update(), "gorm:update", executing)
	wrap(callbacks.Delete(), "gorm:delete", executing)
	wrap(callbacks.Row(), "gorm:row", executing)
	wrap(callbacks.Raw(), "gorm:raw", executing)
	for _, p := range []processor{callbacks.Create(), callbacks.Update()} {
		for _, name := range []string{"gorm:save_before_associations", "gorm:save_after_associations"} {
			if p.Get(name) != nil {
				wrap(p, name, func(original func(*gorm.DB)) func(*gorm.DB) { return markingLoaded(tables, original) })
			}
		}
	}
	return errors.Join(errs...)
}

// routed wraps a callback so that its statement goes through a conn.
func (c *Cluster) routed(original func(*gorm.DB), creates bool) func(*gorm.DB) {
	return func(db *gorm.DB) {
		// Subqueries are built under DryRun; the statement around them is judged.
		if db.Error != nil || db.DryRun {
			original(db)
			return
		}
		stmt := db.Statement
		previous := stmt.ConnPool
		// The pool must not stay on a chain that is used again.
		defer func() { stmt.ConnPool = previous }()
		via := c.connFor(previous).forMigrator(db)
		if c.executor.Schema.HasLookups {
			via = via.forIndexes(db)
		}
		if c.cfg.AutoScatter {
			via = via.forRows(db)
		}
		stmt.ConnPool = via
		send := original
		if c.reporter != nil && via.session.Direct == nil {
			send = c.reporter.beside(previous, original)
		}
		switch {
		case !creates:
			send(db)
		case alreadySaved(c.executor.Schema, db):
			via.session.Tx.ForgetLastStatement()
		default:
			via.create(db, send)
		}
	}
}
