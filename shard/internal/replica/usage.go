package replica

import (
	"database/sql"
	"fmt"
	"time"
)

// Usage is a replica's state and counters. It mirrors shard.ReplicaUsage.
type Usage struct {
	Name, Of              string
	Healthy               bool
	Problem               string
	Lag                   time.Duration
	Hinted, Reads, Errors int64
	Pool                  sql.DBStats
}

// Usage describes each replica. It runs no query.
func (r *Replicas) Usage() (all []Usage) {
	if r == nil {
		return nil
	}
	now := time.Now()
	for _, s := range r.sets {
		for _, m := range s.members {
			u := Usage{Name: m.name, Of: m.of, Reads: m.reads.Load(), Errors: m.failures.Load(), Hinted: s.hinted.Load()}
			if m.db.SQL != nil {
				u.Pool = m.db.SQL.Stats()
			}
			h := m.health.Load()
			if h != nil {
				u.Lag = h.lag(now)
			}
			switch {
			case h == nil:
				u.Problem = "the cluster is not installed"
			case h.err != nil:
				u.Problem = h.err.Error()
			case u.Lag > r.maxLag:
				u.Problem = fmt.Sprintf("it is not known to be within %v of its primary", r.maxLag)
			}
			u.Healthy = u.Problem == ""
			all = append(all, u)
		}
	}
	return all
}
