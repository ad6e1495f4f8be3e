package topology

import (
	"fmt"

	"gorm.io/gorm"

	"github.com/shardgene/shardgene/shard/internal/fault"
)

// OpenReplica opens a pool that follows settings like a shard's, and that Close closes.
// It must come before Attach, and waits for no server.
func (t *Topology) OpenReplica(name string, dialector gorm.Dialector) (*Database, error) {
	cfg := ShardConfig{Name: name, Dialector: dialector}
	handle, err := openPool(cfg)
	if err != nil {
		return nil, fmt.Errorf("%w: the driver does not accept the DSN of %s; check the DSN's form", fault.ErrInvalidConfig, name)
	}
	db := newDatabase(cfg, handle, t.Dialect, &t.settings)
	t.replicas = append(t.replicas, db)
	return db, nil
}

// LimitLike gives a replica's pool the limits of its primary's, unless the application has opened it.
// Of home's limits, database/sql shows only the first.
func (d *Database) LimitLike(primary *Database) {
	if !d.owned {
		return
	}
	d.limits = primary.limits
	if primary.SQL != nil {
		d.limits.MaxOpen = primary.SQL.Stats().MaxOpenConnections
	}
	d.applyLimits()
}

// OpenedFrom tells that the dialector has the same DSN or Conn as the one that the pool came from.
func (t *Topology) OpenedFrom(db *Database, dialector gorm.Dialector) bool {
	own, known := keyOf(db.side.dialector, t.Dialect)
	other, otherKnown := keyOf(dialector, t.Dialect)
	return known && otherKnown && own == other
}
