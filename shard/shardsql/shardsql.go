// Package shardsql opens a cluster as a *sql.DB, for database/sql itself and for libraries such as sqlx, bun, xorm and ent.
//
// Routing, transactions, hints and errors are those of package shard. An INSERT gets its numbers filled in.
package shardsql

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard"
	"github.com/shardgene/shardgene/shard/internal/engine"
	"github.com/shardgene/shardgene/shard/internal/session"
)

// idleSessions is generous, since an idle session holds no server's connection.
const idleSessions = 256

// OpenDB returns a handle to a cluster that db.Use has installed, as config.File.Open does. Closing it leaves the cluster open.
// Its connections are sessions, which borrow the cluster's own connections as they need them.
func OpenDB(cluster *shard.Cluster) *sql.DB {
	db := sql.OpenDB(connector{cluster})
	db.SetMaxIdleConns(idleSessions)
	return db
}

type connector struct{ cluster *shard.Cluster }

func (c connector) Driver() driver.Driver            { return c }
func (c connector) Open(string) (driver.Conn, error) { return c.Connect(context.Background()) }

func (c connector) Connect(context.Context) (driver.Conn, error) {
	if c.cluster == nil {
		return nil, fmt.Errorf("%w: OpenDB was given no cluster; pass the result of shard.New", shard.ErrInvalidConfig)
	}
	s, err := session.New(engine.Of(c.cluster), session.Options{})
	if err != nil {
		return nil, err
	}
	return &conn{s}, nil
}

type collectorKey struct{}

type collector struct {
	mu  sync.Mutex
	ids []orderno.ID
}

// CollectIDs returns a context under which an INSERT may have several rows whose primary keys are filled in. Without it that is
// refused, since libraries take such ids to be consecutive.
//
// ids returns the number of each row that was inserted into a sharded table under the context, in order. It leaves out the rows of
// an upsert or an INSERT IGNORE, which may have met stored rows.
func CollectIDs(ctx context.Context) (_ context.Context, ids func() []orderno.ID) {
	c := &collector{}
	return context.WithValue(ctx, collectorKey{}, c), func() []orderno.ID {
		c.mu.Lock()
		defer c.mu.Unlock()
		return slices.Clone(c.ids)
	}
}

func (c *collector) add(ids []orderno.ID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.ids = append(c.ids, ids...)
}

// final keeps database/sql from repeating a statement, which may have written on another connection than the one that was bad.
func final(err error) error {
	if errors.Is(err, driver.ErrBadConn) {
		return finalError{err}
	}
	return err
}

// finalError matches all that its cause does, except driver.ErrBadConn.
type finalError struct{ cause error }

func (e finalError) Error() string      { return e.cause.Error() }
func (e finalError) As(target any) bool { return errors.As(e.cause, target) }

func (e finalError) Is(target error) bool {
	return target != driver.ErrBadConn && errors.Is(e.cause, target)
}
