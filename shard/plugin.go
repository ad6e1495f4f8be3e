package shard

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"gorm.io/gorm"
	"gorm.io/gorm/schema"
)

// Name returns the plugin's name, "shardgene".
func (c *Cluster) Name() string { return "shardgene" }

// Initialize is called by db.Use. It checks the models, and the catalog of
// each shard that answers within Config.ConnectTimeout.
func (c *Cluster) Initialize(db *gorm.DB) error {
	if err := c.checkHome(db); err != nil {
		return err
	}
	if err := c.registerTables(db); err != nil {
		return err
	}
	if err := errors.Join(c.objections(db)...); err != nil {
		return err
	}
	c.home = &database{dialector: db.Dialector, pool: db.ConnPool}
	c.home.sqlDB, _ = db.DB()
	if prepared, ok := db.ConnPool.(*gorm.PreparedStmtDB); ok {
		c.home.pool, c.home.statements = prepared.ConnPool, prepared
	}
	if err := c.survey(context.Background()); err != nil {
		return err
	}
	if err := c.checkReturning(db); err != nil {
		return err
	}
	if err := c.wrapCallbacks(db, c.routed); err != nil {
		return err
	}
	root := &rootPool{conn{cluster: c, prepared: db.PrepareStmt}}
	db.ConnPool, db.Statement.ConnPool, c.root = root, root, db
	if cache := c.home.statements; cache != nil {
		db.ConnPool = &gorm.PreparedStmtDB{ConnPool: cachedPool{root}, Mux: cache.Mux, Stmts: cache.Stmts}
	}
	c.startRefreshers()
	return nil
}

func (c *Cluster) checkHome(db *gorm.DB) error {
	_, inTransaction := db.Statement.ConnPool.(gorm.TxCommitter)
	var problem string
	switch {
	case c.closed.Load():
		return ErrClosed
	case c.root != nil || db.Plugins["gorm:db_resolver"] != nil:
		// dbresolver opens its replicas with home's plugins, which leads here a second time.
		problem = "a cluster serves one *gorm.DB, and cannot stand beside dbresolver, which replaces its connections; " +
			"give each *gorm.DB a cluster of its own, and reach replicas through a separate *gorm.DB"
	case inTransaction:
		problem = "db.Use was called on a transaction; call it on what gorm.Open returned"
	case db.Name() != c.databases[0].dialector.Name():
		problem = fmt.Sprintf("home is %s and the shards are %s; use one kind of database", db.Name(), c.databases[0].dialector.Name())
	default:
		return nil
	}
	return fmt.Errorf("%w: %s", ErrInvalidConfig, problem)
}

// checkReturning refuses MariaDB as home if GORM would then write SQL that the shards do not understand.
func (c *Cluster) checkReturning(db *gorm.DB) error {
	if c.dialect.Returning || c.cfg.Generator == nil || !slices.Contains(db.Callback().Create().Clauses, "RETURNING") {
		return nil
	}
	models, err := parseModels(db, c.cfg.Tables)
	if slices.ContainsFunc(models, func(model *schema.Schema) bool { return model != nil && len(model.FieldsWithDefaultDBValue) > 0 }) {
		return fmt.Errorf("%w: home is MariaDB, for which GORM adds RETURNING to an INSERT, and MySQL has none; set DisableWithReturning in home's mysql.Config", ErrInvalidConfig)
	}
	return err
}

// wrapCallbacks wraps the callbacks that execute SQL. Only there are hooks done
// and the statement complete; no position before or after them would do.
func (c *Cluster) wrapCallbacks(db *gorm.DB, around func(original func(*gorm.DB), creates bool) func(*gorm.DB)) error {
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
				wrap(p, name, c.markingLoaded)
			}
		}
	}
	return errors.Join(errs...)
}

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
		via := c.connFor(previous)
		stmt.ConnPool = via
		switch {
		case !creates:
			original(db)
		case c.alreadySaved(db):
			via.tx.forgetLastStatement()
		default:
			via.create(db, original)
		}
	}
}

// connFor finds the routing connection under GORM's wrappers. Its statement
// cache must not sit above the routing, where one SQL text has many databases.
func (c *Cluster) connFor(pool gorm.ConnPool) *conn {
	var under *conn
	var cache *gorm.PreparedStmtDB
	switch p := pool.(type) {
	case *conn:
		return p
	case *rootPool:
		return &p.conn
	case cachedPool:
		return &p.conn
	case *transaction:
		return &p.conn
	case *gorm.PreparedStmtTX:
		under = c.connFor(p.Tx)
	case *gorm.PreparedStmtDB:
		under, cache = c.connFor(p.ConnPool), p
	}
	if under == nil || under.foreign != nil {
		return &conn{cluster: c, foreign: pool}
	}
	prepared := *under
	prepared.prepared, prepared.cache = true, cache
	return &prepared
}
