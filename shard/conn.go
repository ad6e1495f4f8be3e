package shard

import (
	"context"
	"database/sql"
	"errors"
	"strings"

	"gorm.io/gorm"

	"github.com/shardgene/shardgene/shard/internal/engine"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/route"
	"github.com/shardgene/shardgene/shard/internal/rows"
	"github.com/shardgene/shardgene/shard/internal/send"
	"github.com/shardgene/shardgene/shard/internal/txn"
)

// conn is the gorm.ConnPool that hands each statement to the engine.
type conn struct {
	cluster *Cluster
	session send.Session
	// log and result are set only on a borrowed conn. log is the SQL that GORM will log, and result is the last write's.
	log    *strings.Builder
	result sql.Result
	// from is the From of the last rows.
	from string
	// failure is the last statement's error, before GORM has translated it.
	failure error
}

// newConn returns a conn outside any transaction. direct, unless nil, is the shard of a Place.
func (c *Cluster) newConn(direct *route.Pin) conn {
	made := conn{cluster: c, session: c.engine.NewSession(direct)}
	made.session.Prepared = c.root.PrepareStmt
	return made
}

// borrowConn returns a conn for one of GORM's callbacks, after which it goes back to spareConns.
func (c *Cluster) borrowConn(db *gorm.DB) *conn {
	via, _ := c.spareConns.Get().(*conn)
	if via == nil {
		via = &conn{cluster: c}
	}
	stmt := db.Statement
	via.session, via.log, via.result, via.from, via.failure = c.sessionOf(stmt.ConnPool), &stmt.SQL, nil, "", nil
	via.serveMigrator(db)
	if tx := via.session.Tx; tx != nil && (c.engine.Schema.HasLookups || c.cfg.AtomicCommit) {
		// An indexed write needs no savepoint if GORM has begun the transaction for it alone.
		_, via.session.RollsBack = db.InstanceGet("gorm:started_transaction")
		if via.session.RollsBack && c.cfg.AtomicCommit && !c.mayGoOnToHome(stmt) {
			tx.StayOnShards()
		}
	}
	// Rows and Scan may stream a result that is too large to merge in memory.
	if c.cfg.AutoScatter {
		_, via.session.MayStream = stmt.Settings.Load("rows")
	}
	return via
}

func (c *conn) send(ctx context.Context, query string, args []any, want send.Shape) (engine.Outcome, error) {
	out, err := c.cluster.engine.Run(ctx, &c.session, engine.Call{SQL: query, Args: args, Want: want, Log: c.log})
	if err != nil {
		if c.log != nil {
			c.failure = err
		}
		err = forCaller(err)
	}
	return out, err
}

func (c *conn) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	out, err := c.send(ctx, query, args, send.AResult)
	if c.log != nil {
		c.result = out.Result
	}
	return out.Result, err
}

func (c *conn) QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	out, err := c.send(ctx, query, args, send.Rows)
	if c.log != nil {
		c.from = out.From
	}
	return out.Rows, err
}

func (c *conn) QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row {
	out, err := c.send(ctx, query, args, send.ARow)
	if err != nil {
		return rows.Failure(err)
	}
	return out.Row
}

// forCaller rewords the refusal of a statement that GORM's migrator has sent, since the caller cannot change that SQL.
func forCaller(err error) error {
	refusal, refused := errors.AsType[*RefusalError](err)
	switch {
	case refused && inAutoMigrate():
		return fault.Refuse(refusal.Err, refusal.Table, "it is sharded, and db.AutoMigrate reaches only home",
			"leave the sharded models to cluster.AutoMigrate, which does on every shard what db.AutoMigrate did; "+
				`a model at home that refers to one can have no foreign key to it, `+
				`so tag both sides' fields gorm:"constraint:-", or set IgnoreRelationshipsWhenMigrating`)
	case refused && inMigrator():
		return fault.Refuse(refusal.Err, refusal.Table, "it is sharded, and db.Migrator changes only home",
			"write the change as DDL, and give that to shardgene migrate")
	}
	return err
}

// PrepareContext is not reached by GORM's own calls.
func (c *conn) PrepareContext(ctx context.Context, query string) (*sql.Stmt, error) {
	return c.cluster.engine.Prepare(ctx, &c.session, query)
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
	p.cluster.engine.Begin(ctx, opts, &t.session, &t.tx)
	return t, nil
}

// cachedPool is the pool below GORM's statement cache in db.ConnPool. That cache prepares every statement that a
// caller runs on db.ConnPool directly.
type cachedPool struct{ *rootPool }

func (p cachedPool) PrepareContext(ctx context.Context, query string) (*sql.Stmt, error) {
	if p.cluster.engine.Schema.Plans().Plan(query).Table != nil {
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
	return t.cluster.engine.Bind(ctx, &t.session, stmt)
}

// sessionOf finds the session under GORM's wrappers. GORM's statement cache
// must not sit above the routing, where one SQL text has many databases.
func (c *Cluster) sessionOf(handle gorm.ConnPool) (s send.Session) {
	switch p := handle.(type) {
	case *conn:
		return p.session
	case *rootPool:
		return p.session
	case cachedPool:
		return p.session
	case *transaction:
		return p.session
	case *gorm.PreparedStmtTX:
		s = c.sessionOf(p.Tx)
	case *gorm.PreparedStmtDB:
		s = c.sessionOf(p.ConnPool)
		// Use GORM's own cache for home, so that its Close frees home's statements.
		s.HomeCache = &gorm.PreparedStmtDB{ConnPool: c.engine.Topology.Home.Pool, Mux: p.Mux, Stmts: p.Stmts}
	default:
		s.Tied = true
	}
	if s.Tied {
		s = c.pool.session
		s.Tied, s.Conn = true, handle
	} else {
		s.Prepared = true
	}
	return s
}
