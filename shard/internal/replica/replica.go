// Package replica sends plain reads to a database's replicas, and tracks which replicas are usable.
//
// A sample is the GTID set that the primary had committed at some moment. A replica that has applied all of it
// is current as of that moment, and its lag is at most the time since. A [Monitor] takes samples and finds
// that moment. A [Read] is one statement that may use replicas. It belongs to a [Call], whose statements stay
// on one server of each database.
//
// Four invariants:
//  1. A read begins on a replica only if it is current as of a moment within the lag limit.
//  2. That moment is later than the catalog read that routed the statement. So the replica has
//     all rows that a move had copied by then, and none that it had pruned.
//  3. The caller gets no row from a replica until the last has arrived. So the primary can always take over.
//  4. A context that has written a database reads it from the primary.
package replica

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/pool"
	"github.com/shardgene/shardgene/shard/internal/topology"
)

// The default and the minimum lag limit. A lower limit would need too many checks.
const (
	DefaultMaxLag = 2 * time.Second
	LeastMaxLag   = 100 * time.Millisecond
)

// Replicas holds all replicas of a cluster. It is safe for concurrent use once Start has returned.
type Replicas struct {
	topology *topology.Topology
	maxLag   time.Duration
	sets     []*set
	// byPrimary is filled in by Start.
	byPrimary map[*pool.Database]*set
}

// set is the replicas of one database.
type set struct {
	// primary is nil for home, until Start.
	primary *pool.Database
	sampler *sampler
	members []*member
	// turns is the round-robin counter. hinted counts the reads that asked for a replica.
	turns, hinted atomic.Int64
}

// Open opens a pool for each replica. They are listed by a shard's name or home's. It returns nil if there are none.
func Open(t *topology.Topology, listed map[string][]pool.Source, maxLag time.Duration) (*Replicas, error) {
	r := &Replicas{topology: t, maxLag: maxLag}
	for _, of := range slices.Sorted(maps.Keys(listed)) {
		for n, source := range listed[of] {
			if err := r.add(of, fmt.Sprintf("%s/replica%d", of, n), source); err != nil {
				return nil, err
			}
		}
	}
	if r.sets == nil {
		return nil, nil
	}
	return r, nil
}

func (r *Replicas) add(of, name string, source pool.Source) error {
	var primary *pool.Database
	shard, unknown := r.topology.Named(of)
	switch {
	case unknown == nil && of == pool.HomeName:
		return invalid(name, "a shard has the same name as home; list the replicas of another shard in its database, or leave them out")
	case unknown == nil:
		primary = shard.DB
	case of != pool.HomeName:
		return invalid(name, fmt.Sprintf("there is no shard %q; list replicas under a shard's name, or under shard.Home", of))
	}
	switch d := r.topology.Dialect; {
	case !d.Replicas:
		return invalid(name, d.Name+" has no replication; leave the replicas out")
	case source.Kind != d.Name:
		return invalid(name, "it needs a Dialector of the shards' kind; set one such as mysql.Open(dsn)")
	}
	s := r.setOf(primary)
	known := s.databases()
	db, err := r.topology.OpenReplica(name, source, known)
	// Shards that share a database may each list its replicas.
	if err == nil && !slices.Contains(known, db) {
		s.members = append(s.members, &member{name: name, of: of, db: db})
	}
	return err
}

// Of returns the replicas of a primary's pool. It works before Start too.
func (r *Replicas) Of(primary *pool.Database) []*pool.Database {
	for i := 0; r != nil && i < len(r.sets); i++ {
		if cmp.Or(r.sets[i].primary, r.topology.Home) == primary {
			return r.sets[i].databases()
		}
	}
	return nil
}

func (s *set) databases() (all []*pool.Database) {
	for _, m := range s.members {
		all = append(all, m.db)
	}
	return all
}

func (r *Replicas) setOf(primary *pool.Database) *set {
	if i := slices.IndexFunc(r.sets, func(s *set) bool { return s.primary == primary }); i >= 0 {
		return r.sets[i]
	}
	s := &set{primary: primary}
	r.sets = append(r.sets, s)
	return s
}

func invalid(name, problem string) error {
	return fmt.Errorf("%w: %s: %s", fault.ErrInvalidConfig, name, problem)
}

// Start checks each replica once. It fails if one is misconfigured, but not if one is down or behind. Like the
// other methods, it accepts a nil receiver.
func (r *Replicas) Start(ctx context.Context) error {
	if r == nil {
		return nil
	}
	r.byPrimary = map[*pool.Database]*set{}
	var checks sync.WaitGroup
	for _, s := range r.sets {
		if s.members[0].of == pool.HomeName {
			s.primary = r.topology.Home
		}
		_ = s.sampler.close() // left over from a failed Start
		r.byPrimary[s.primary], s.sampler = s, openSampler(s.primary)
		for _, m := range s.members {
			m.db.LimitLike(s.primary)
			m.monitor = &Monitor{Dialect: r.topology.Dialect}
			m.health.Store(&health{asOf: Moment{At: time.Now()}})
			checks.Go(func() { r.check(ctx, s, m) })
		}
	}
	checks.Wait()
	var errs []error
	for _, s := range r.sets {
		for _, m := range s.members {
			if s.primary.SameSource(m.db) {
				errs = append(errs, invalid(m.name, "it has its primary's own DSN or Conn; give the replica's, or leave it out"))
			} else if problem, ok := errors.AsType[*Problem](m.health.Load().err); ok && problem.Refuses {
				errs = append(errs, invalid(m.name, problem.Error()))
			}
		}
	}
	return errors.Join(errs...)
}

// Close closes the samplers. Call it after Topology.Close, which stops the checks and closes the replicas' pools.
func (r *Replicas) Close() error {
	if r == nil {
		return nil
	}
	var errs []error
	for _, s := range r.sets {
		errs = append(errs, s.sampler.close())
	}
	return errors.Join(errs...)
}
