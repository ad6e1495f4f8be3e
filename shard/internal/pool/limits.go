package pool

import (
	"cmp"
	"slices"
	"time"

	"github.com/shardgene/shardgene/shard/internal/dialect"
)

// The defaults for a pool that is opened here. The databases on one server share IdlePerServer, since they
// share its max_connections. An idle connection is closed after IdleTime, so the pool shrinks again after a
// burst.
const (
	IdlePerServer = 64
	IdleTime      = time.Minute
	leastIdle     = 4
)

// Limits holds the limits of a connection pool. It mirrors shard.Pool.
type Limits struct {
	MaxOpen, MaxIdle         int
	MaxLifetime, MaxIdleTime time.Duration
}

// widen merges in the limits of another shard in the same database, and keeps the larger of each. A negative
// MaxOpen, MaxLifetime or MaxIdleTime means unlimited.
func (l *Limits) widen(other Limits) {
	l.MaxOpen, l.MaxIdle = wider(l.MaxOpen, other.MaxOpen), cmp.Or(max(l.MaxIdle, other.MaxIdle), l.MaxIdle, other.MaxIdle)
	l.MaxLifetime, l.MaxIdleTime = wider(l.MaxLifetime, other.MaxLifetime), wider(l.MaxIdleTime, other.MaxIdleTime)
}

func (l *Limits) lifetime() time.Duration { return cmp.Or(l.MaxLifetime, Lifetime) }

func wider[N int | time.Duration](a, b N) N {
	if min(a, b) < 0 {
		return min(a, b)
	}
	return max(a, b)
}

// ApplyLimits configures the pool. Call it after OpenShard for all its shards. If the application opened the
// pool, limits that are not set stay unchanged.
func (d *Database) ApplyLimits() {
	if d.SQL == nil {
		return
	}
	limits := d.limits
	if d.owned {
		limits.MaxIdle = cmp.Or(limits.MaxIdle, d.idleShare())
		d.Adopt(d.SQL)
	}
	if d.control != nil {
		limits.MaxIdleTime, limits.MaxLifetime = cmp.Or(limits.MaxIdleTime, IdleTime), limits.lifetime()
		d.control.SetConnMaxLifetime(limits.MaxLifetime)
	}
	if limits.MaxOpen != 0 {
		d.SQL.SetMaxOpenConns(limits.MaxOpen)
	}
	if limits.MaxIdle != 0 {
		d.SQL.SetMaxIdleConns(limits.MaxIdle)
	}
	if limits.MaxLifetime != 0 {
		d.SQL.SetConnMaxLifetime(limits.MaxLifetime)
	}
	if limits.MaxIdleTime != 0 {
		d.SQL.SetConnMaxIdleTime(limits.MaxIdleTime)
	}
}

func (d *Database) idleShare() int { return max(leastIdle, IdlePerServer/d.onItsServer()) }

func (d *Database) onItsServer() int { return max(int(d.neighbours.Load()), 1) }

// NoteServer records a database's server, and divides the defaults among the databases that are known to be there.
func (s *Set) NoteServer(of *Database, server dialect.Server) {
	of.server.Store(&server)
	s.mu.Lock()
	defer s.mu.Unlock()
	var there []*Database
	for _, db := range slices.Concat(s.databases, s.replicas) {
		if own := db.Server(); own != nil && own.Address == server.Address && server.Address != "" {
			there = append(there, db)
		}
	}
	for _, db := range there {
		db.neighbours.Store(int64(len(there)))
		if db.owned && db.limits.MaxIdle == 0 {
			db.SQL.SetMaxIdleConns(db.idleShare())
		}
	}
}

// LimitLike gives a replica's pool the limits of its primary's pool, unless the application opened it. If the
// primary is home, only MaxOpen is known, since database/sql does not expose the other limits.
func (d *Database) LimitLike(primary *Database) {
	if !d.owned {
		return
	}
	d.limits = primary.limits
	if primary.SQL != nil {
		d.limits.MaxOpen = primary.SQL.Stats().MaxOpenConnections
	}
	d.ApplyLimits()
}
