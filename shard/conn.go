package shard

import (
	"context"
	"database/sql"
	"time"

	"gorm.io/gorm"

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
	// freshNumbers tells that all numbers in the INSERT were just issued.
	freshNumbers bool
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
	return p.begin(ctx, opts), nil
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
	case prepared:
		return to.db.prepared(c.cluster.root.Config), nil
	}
	return to.db.pool, nil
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
	pool, err := c.pool(ctx, r.unrouted, false)
	if err != nil {
		return nil, err
	}
	return pool.PrepareContext(ctx, query)
}

// admit routes a statement and checks it against the transaction, before anything is sent.
func (c *conn) admit(ctx context.Context, r *route, query string, args []any, careful bool) error {
	err := c.route(ctx, r, query, args)
	if err == nil {
		err = c.guard(r, careful)
	}
	switch {
	case err != nil:
	case c.tx != nil:
		err = c.tx.admit(ctx, r)
	case len(r.slots) > 1 && r.plan.Kind == sqlplan.Write:
		err = c.begin(ctx, nil).admit(ctx, r)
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
	case len(r.slots) > 1:
		c.doom(err) // some shards may have done their part
	case len(r.slots) == 1 && connectionLost(err):
		err = onShard(r.slots[0].name, err)
		c.doom(err)
	}
	c.cluster.observe(ctx, r, began, err)
	return err
}

// affected is the result of a write that has no single last insert id.
type affected int64

func (affected) LastInsertId() (int64, error)   { return 0, nil }
func (n affected) RowsAffected() (int64, error) { return int64(n), nil }
