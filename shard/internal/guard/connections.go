package guard

import (
	"context"
	"time"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/route"
	"github.com/shardgene/shardgene/shard/internal/topology"
	"github.com/shardgene/shardgene/shard/internal/txn"
)

// Connections is what the guard needs to know about the connections that a statement is sent on.
type Connections interface {
	// Owns asks the leg's shard whether it owns the leg's genes. With lock, they stay there until the transaction ends.
	Owns(ctx context.Context, l *route.Leg, lock bool) (bool, error)
	// Predates is true if the connection's snapshot may be older than the leg's Ownership.
	Predates(l *route.Leg) bool
	InTransaction() bool
}

// Of returns the connections of a transaction, or those of the pools if tx is nil.
func Of(t *topology.Topology, tx *txn.Tx) Connections {
	if tx != nil {
		return tx
	}
	return pools{t}
}

// pools are the connections of statements outside a transaction. Each gets a snapshot of its own.
type pools struct{ topology *topology.Topology }

// Owns waits for a catalog refresh, which concurrent callers share.
func (p pools) Owns(ctx context.Context, l *route.Leg, _ bool) (bool, error) {
	o, err := p.topology.Refresh(ctx, l.Shard, time.Now())
	return o.ClaimsAll(l.Genes), err
}

func (pools) Predates(*route.Leg) bool { return false }
func (pools) InTransaction() bool      { return false }

// OneConnection returns the Connections for a separate connection that a look-up uses.
func OneConnection(conn dialect.Conn) Connections { return oneConnection{conn: conn} }

type oneConnection struct {
	pools
	conn dialect.Conn
}

func (c oneConnection) Owns(ctx context.Context, l *route.Leg, lock bool) (bool, error) {
	return l.Shard.Owns(ctx, c.conn, l.Genes, lock)
}
