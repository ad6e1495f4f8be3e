package replica

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/shardgene/shardgene/shard/internal/background"
	"github.com/shardgene/shardgene/shard/internal/pool"
)

// member is one replica at run time.
type member struct {
	// of is the shard, or home, under which the config lists it.
	name, of string
	db       *pool.Database

	health          atomic.Pointer[health]
	reads, failures atomic.Int64
	pings           singleflight.Group

	// These belong to the goroutine that checks it.
	monitor   *Monitor
	nextCheck time.Time
}

// health is the result of the last check. It is immutable.
type health struct {
	asOf Moment
	// err keeps the replica from being used.
	err error
}

// lag returns an upper bound on the lag. It checks the wall clock too, since the monotonic clock stops while a
// machine is suspended.
func (h *health) lag(now time.Time) time.Duration {
	return max(now.Sub(h.asOf.At), now.Round(0).Sub(h.asOf.At))
}

// fail takes the replica out of use until its next check.
func (m *member) fail(err error) { m.health.Store(&health{m.health.Load().asOf, err}) }

// period is the time between checks. A sample that a replica has just missed is matched at the next check, and
// used until the one after. So checks take up two periods of maxLag, and at least half remains for real lag.
func (r *Replicas) period() time.Duration { return min(r.maxLag/4, time.Second) }

// KeepChecking checks each replica in the background, until the topology is closed. One that hangs delays no other.
func (r *Replicas) KeepChecking() {
	if r == nil {
		return
	}
	for _, s := range r.sets {
		for _, m := range s.members {
			r.topology.Jobs.Every(r.period(), background.Job{Name: "check the replica", Database: m.name}, func(ctx context.Context) error {
				if time.Now().After(m.nextCheck) {
					r.check(ctx, s, m)
				}
				return m.health.Load().err
			})
		}
	}
}

func (r *Replicas) check(ctx context.Context, s *set, m *member) {
	ctx, cancel := context.WithTimeout(ctx, r.topology.Timeout)
	defer cancel()
	// Replay the application's SET statements on both, since a pool that it supplied may already have run them.
	m.monitor.Primary, m.monitor.Replica = r.topology.Following(s.sampler.conn), r.topology.Following(m.db.OwnConn())
	asOf, err := m.monitor.Check(ctx, Moment{time.Now(), r.topology.RefreshSeq()})
	if asOf.At.IsZero() {
		m.fail(err)
	} else {
		m.health.Store(&health{asOf, err})
	}
	if _, ok := errors.AsType[*Problem](err); ok {
		s.sampler.reconnect()                         // the primary's host name may point to another server by now
		m.nextCheck = time.Now().Add(10 * r.period()) // the next check takes many queries
	} else if err == nil && m.db.Server() == nil {
		r.topology.NoteServer(m.db, m.monitor.server)
	}
}
