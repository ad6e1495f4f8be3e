package shard

import (
	"context"
	"database/sql"
	"errors"

	"gorm.io/gorm"

	"github.com/shardgene/shardgene/shard/internal/exec"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/lookup"
	"github.com/shardgene/shardgene/shard/internal/pool"
	"github.com/shardgene/shardgene/shard/internal/route"
	"github.com/shardgene/shardgene/shard/internal/rows"
	"github.com/shardgene/shardgene/shard/internal/topology"
	"github.com/shardgene/shardgene/shard/internal/txn"
)

// conn is the gorm.ConnPool that hands each statement to package exec.
type conn struct {
	cluster *Cluster
	session exec.Session
	// With keepsResult, which is only for a conn of one callback, result is that of its last write.
	keepsResult bool
	result      sql.Result
}

// newConn returns a conn outside any transaction. direct, unless nil, is the shard of a Place.
func (c *Cluster) newConn(direct *route.Pin) conn {
	made := conn{cluster: c}
	made.session.Caller = route.Caller{Owners: &topology.View{Topology: c.topology}, Base: pool.Target{Name: Home, DB: c.topology.Home}, Direct: direct, AutoScatter: c.cfg.AutoScatter}
	made.session.Prepared = c.executor.GORM.PrepareStmt
	if direct != nil {
		made.session.Base = direct.Shard.Target()
	}
	made.addResolver()
	return made
}

// addResolver must follow any change of the session's transaction.
func (c *conn) addResolver() {
	indexes := &c.cluster.indexes
	if indexes.Schema.HasOld() {
		c.session.Resolver = lookup.OnShards(indexes, &c.session, c.cluster.cfg.FindOld)
	}
	if indexes.Schema.HasLookups {
		c.session.Finder = lookup.Finder{Indexes: indexes, Session: &c.session}
	}
}

func (c *conn) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	out, err := c.cluster.executor.Run(ctx, &c.session, query, args, exec.AResult)
	if c.keepsResult {
		c.result = out.Result
	}
	return out.Result, forCaller(err)
}

func (c *conn) QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	out, err := c.cluster.executor.Run(ctx, &c.session, query, args, exec.Rows)
	return out.Rows, forCaller(err)
}

func (c *conn) QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row {
	out, err := c.cluster.executor.Run(ctx, &c.session, query, args, exec.ARow)
	if err != nil {
		return rows.Failure(forCaller(err))
	}
	return out.Row
}

// forCaller rewords the refusal of a statement that GORM's migrator has sent, where no remedy for the SQL would help.
func forCaller(err error) error {
	refusal, refused := errors.AsType[*RefusalError](err)
	switch {
	case refused && inAutoMigrate():
		return fault.Refuse(refusal.Err, refusal.Table, "it is sharded, and db.AutoMigrate reaches only home",
			"leave the sharded models to cluster.AutoMigrate, which does on every shard what db.AutoMigrate did; "+
				`a model at home that refers to one can have no foreign key to it, so tag both sides' fields gorm:"constraint:-", or set IgnoreRelationshipsWhenMigrating`)
	case refused && inMigrator():
		return fault.Refuse(refusal.Err, refusal.Table, "it is sharded, and db.Migrator changes only home", "write the change as DDL, and give that to shardgene migrate")
	}
	return err
}

// forRows lets Rows and Scan stream a result, if it is too large to merge in memory.
func (c *conn) forRows(db *gorm.DB) *conn {
	if _, rows := db.Statement.Settings.Load("rows"); !rows {
		return c
	}
	own := *c
	own.session.MayStream = true
	return &own
}

// PrepareContext is not reached by GORM's own calls.
func (c *conn) PrepareContext(ctx context.Context, query string) (*sql.Stmt, error) {
	stmt, err := c.cluster.executor.Prepare(ctx, &c.session, query)
	return stmt, err
}

func (c *conn) GetDBConn() (*sql.DB, error) {
	if db := c.session.Base.DB.SQL; db != nil {
		return db, nil
	}
	return nil, gorm.ErrInvalidDB
}

// rootPool is a conn outside any transaction. It must not offer
// gorm.TxBeginner, which would bind a transaction before its shard is known.
type rootPool struct{ conn }

func (p *rootPool) BeginTx(ctx context.Context, opts *sql.TxOptions) (gorm.ConnPool, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if err := p.session.Base.DB.CheckOpen(); err != nil {
		return nil, err
	}
	t := &transaction{conn: p.conn}
	p.cluster.executor.Begin(ctx, opts, &t.session, &t.tx)
	t.addResolver()
	return t, nil
}

// cachedPool lies under GORM's statement cache in db.ConnPool, which prepares whatever a caller runs on it directly.
type cachedPool struct{ *rootPool }

func (p cachedPool) PrepareContext(ctx context.Context, query string) (*sql.Stmt, error) {
	if p.cluster.executor.Schema.Plans().Plan(query).Table != nil {
		return p.cluster.forwarded.Prepare(ctx, query)
	}
	return p.rootPool.PrepareContext(ctx, query)
}

// transaction is a conn inside a transaction.
type transaction struct {
	conn
	tx txn.Tx
}

func (t *transaction) Commit() error   { return t.tx.Commit() }
func (t *transaction) Rollback() error { return t.tx.Rollback() }

// StmtContext completes gorm.Tx. Without it, a PrepareStmt session would leave the transaction.
func (t *transaction) StmtContext(ctx context.Context, stmt *sql.Stmt) *sql.Stmt {
	return t.cluster.executor.Bind(ctx, &t.session, stmt)
}

// connFor finds the conn under GORM's wrappers. GORM's statement cache
// must not sit above the routing, where one SQL text has many databases.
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
	if under == nil || under.session.Tied {
		tied := c.pool.conn
		tied.session.Tied, tied.session.Conn = true, pool
		return &tied
	}
	prepared := *under
	prepared.session.Prepared, prepared.session.Cache = true, cache
	return &prepared
}
