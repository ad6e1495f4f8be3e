package shard

import (
	"context"
	"database/sql"
	"time"

	"gorm.io/gorm"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// conn is the gorm.ConnPool that routes. Every statement passes through it.
type conn struct {
	cluster *Cluster
	tx      *transaction
	// direct is the shard of a Place, which gets all statements.
	direct pin
	// foreign is a pool that the plugin does not control. It can serve only home.
	foreign  gorm.ConnPool
	prepared bool
	// cache is GORM's own statement cache, which serves home so that its Close frees those statements.
	cache *gorm.PreparedStmtDB
	// freshNumbers tells that all numbers in the INSERT were just issued, and newRows that none of its rows is stored yet.
	freshNumbers, newRows bool
	// inTransaction has old numbers looked up through the transaction's own connections, which see what it has deleted.
	inTransaction bool
	// explaining tells that the INSERT's numbers were left unfilled.
	explaining bool
}

// rootPool is a conn outside any transaction. It must not offer
// gorm.TxBeginner, which would bind a transaction before its shard is known.
type rootPool struct{ conn }

func (p *rootPool) BeginTx(ctx context.Context, opts *sql.TxOptions) (gorm.ConnPool, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if err := p.unrouted().db.checkOpen(p.cluster.ended); err != nil {
		return nil, err
	}
	return p.begin(ctx, opts), nil
}

// cachedPool lies under GORM's statement cache in db.ConnPool, which prepares whatever a caller runs on it directly.
type cachedPool struct{ *rootPool }

func (p cachedPool) PrepareContext(ctx context.Context, query string) (*sql.Stmt, error) {
	if p.cluster.plan(query).Table != nil {
		return p.cluster.forwarded.Prepare(ctx, query)
	}
	return p.rootPool.PrepareContext(ctx, query)
}

func (c *conn) GetDBConn() (*sql.DB, error) {
	if db := c.unrouted().db; db.sqlDB != nil {
		return db.sqlDB, nil
	}
	return nil, gorm.ErrInvalidDB
}

// target is a database, under the name of the shard that is wanted in it.
type target struct {
	name string
	db   *database
}

func (s *slot) target() target { return target{s.name, s.db} }

// unrouted returns where statements go that name no sharded table.
func (c *conn) unrouted() target {
	if c.direct.slot != nil {
		return c.direct.slot.target()
	}
	return target{Home, c.cluster.home}
}

// pool returns the connection on which a statement reaches the target.
func (c *conn) pool(ctx context.Context, to target, prepared bool) (gorm.ConnPool, error) {
	switch {
	case c.foreign != nil:
		return c.foreign, nil
	case c.tx != nil:
		p, err := c.tx.join(ctx, to)
		if err != nil {
			return nil, err
		}
		return p.tx, nil
	case !prepared || to.db.followsSettings():
		return to.db.forApplication(), nil
	case c.cache != nil && to.db == c.cluster.home:
		return &gorm.PreparedStmtDB{ConnPool: to.db.pool, Mux: c.cache.Mux, Stmts: c.cache.Stmts}, nil
	}
	return to.db.prepared(c.cluster.root.Config), nil
}

// PrepareContext is not reached by GORM's own calls. A prepared statement has
// no arguments yet, so it can serve only unsharded tables.
func (c *conn) PrepareContext(ctx context.Context, query string) (*sql.Stmt, error) {
	plan := c.cluster.plan(query)
	if plan.Table != nil {
		return nil, refuse(ErrUnsupported, plan.Table.Name, "a statement that is prepared by hand cannot be routed", "use GORM's PrepareStmt option")
	}
	var r route
	if err := c.admit(ctx, &r, query, nil, false); err != nil {
		return nil, err
	}
	if c.tx != nil {
		p, err := c.tx.joinByHand(ctx, &r)
		if err != nil {
			return nil, err
		}
		return p.tx.PrepareContext(ctx, query)
	}
	pool, err := c.pool(ctx, r.unrouted, false)
	if err != nil {
		return nil, err
	}
	return pool.PrepareContext(ctx, query)
}

// admit routes a statement and checks it against the transaction, before anything is sent.
func (c *conn) admit(ctx context.Context, r *route, query string, args []any, careful bool) error {
	r.plan = c.cluster.plan(query)
	if c.tx != nil {
		if err := c.tx.ready(r.plan); err != nil {
			return err
		}
	}
	err := c.route(ctx, r, args)
	if err == nil {
		err = c.guard(r, careful)
	}
	switch {
	case err != nil:
	case r.plan.NamedLock && len(r.slots) > 0 && !r.direct && (len(r.slots) > 1 || !r.target().db.sameAs(c.cluster.home)):
		err = refuse(ErrUnsupported, r.table(), "a named lock on a shard would not keep out those who take it at home", "take the lock in a statement of its own")
	case c.tx != nil:
		err = c.tx.admit(ctx, r)
	case r.plan.Reach == sqlplan.OneConnection && c.foreign == nil && !r.direct:
		err = refuse(ErrUnsupported, "", "the statement would change one connection to home, and no shard",
			"use db.Transaction, or db.Connection for tables at home, or put the setting in the DSNs")
	case len(r.plan.Recalls) > 0 || (len(r.slots) > 1 && r.plan.Kind == sqlplan.Write):
		err = new(ledger).admit(r, hintsOf(ctx).nonAtomic)
	}
	if err != nil {
		r.slots, r.legs, r.unrouted = nil, nil, target{}
		c.doom(err)
	}
	return err
}

// doom keeps a caller who ignores an error that one database would not have
// given from committing the rest of the transaction.
func (c *conn) doom(err error) {
	if c.tx != nil {
		c.tx.doom(err)
	}
}

// finish counts and traces a statement, and returns its error as the caller sees it.
func (c *conn) finish(ctx context.Context, r *route, began time.Time, err error) error {
	switch {
	case err == nil:
	case len(r.slots) > 1 && (r.plan.Kind != sqlplan.Read || isRefusal(err)):
		c.doom(err) // some shards may have done their part
	case len(r.slots) == 1 && dialect.Unreachable(err):
		err = onShard(r.slots[0].name, err)
	}
	c.cluster.observe(ctx, r, began, err)
	return err
}

// affected is the result of a write that has no single last insert id.
type affected int64

func (affected) LastInsertId() (int64, error)   { return 0, nil }
func (n affected) RowsAffected() (int64, error) { return int64(n), nil }
