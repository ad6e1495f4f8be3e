package shard

import (
	"context"
	"database/sql"
	"errors"
	"sync/atomic"
	"time"

	"gorm.io/gorm"
)

// Route tells where a statement goes.
type Route struct {
	// SQL has placeholders for values, and the tables' names without suffixes.
	SQL string
	// Table is the first sharded table in the statement, or else the first at home.
	Table string
	// Shards holds the shards' names, or [Home]. It is empty for a refused statement.
	Shards []string
}

// Event is a statement that was run or refused.
type Event struct {
	Route
	// Duration lasts until the first rows can be read.
	Duration time.Duration
	Err      error
}

func (r *route) public() Route {
	public := Route{SQL: r.plan.SQL, Table: r.table(), Shards: slotNames(r.slots)}
	if len(r.slots) == 0 && r.unrouted.db != nil {
		public.Shards = []string{r.unrouted.name}
	}
	return public
}

// Explain tells where the statement that query builds would go, or why it
// would be refused. Like GORM's ToSQL it runs hooks, but no SQL of the statement's own.
func (c *Cluster) Explain(ctx context.Context, query func(tx *gorm.DB) *gorm.DB) (Route, error) {
	if err := c.usable(); err != nil {
		return Route{}, err
	}
	built := query(c.root.Session(&gorm.Session{DryRun: true, SkipDefaultTransaction: true, NewDB: true, Context: ctx}))
	if built == nil || (built.Error == nil && built.Statement.SQL.Len() == 0) {
		return Route{}, refuse(ErrUnsupported, "", "the function built no statement", "return the result of Find, Create or the like")
	}
	if built.Error != nil && !errors.Is(built.Error, gorm.ErrDryRunModeUnsupported) {
		return Route{}, built.Error
	}
	stmt := built.Statement
	var r route
	err := (&conn{cluster: c, explaining: true}).admit(stmt.Context, &r, stmt.SQL.String(), stmt.Vars, false)
	return r.public(), err
}

// Stats counts statements since the cluster was made.
type Stats struct {
	Shards []Usage
	// FanOuts counts the statements that went to several shards, and Scatters those among them that had no key.
	FanOuts, Scatters int64
	// Refusals counts the errors of type [*RefusalError].
	Refusals int64
}

// Usage is one shard's part of [Stats].
type Usage struct {
	Shard string
	// Up tells that the last look at the shard's catalog succeeded.
	Up bool
	// Genes are those that the shard last said it owns.
	Genes []int
	// Statements counts what was routed to the shard, and Errors how many of those failed there.
	Statements, Errors int64
	Pool               sql.DBStats
}

type clusterCounts struct{ fanOuts, scatters, refusals atomic.Int64 }

type slotCounts struct {
	statements, errors atomic.Int64
	down               atomic.Bool
}

// Stats returns a snapshot. It asks no database.
func (c *Cluster) Stats() Stats {
	stats := Stats{FanOuts: c.counts.fanOuts.Load(), Scatters: c.counts.scatters.Load(), Refusals: c.counts.refusals.Load()}
	for _, s := range c.slots {
		w := s.word.Load()
		usage := Usage{Shard: s.name, Up: w != nil && !s.counts.down.Load(), Statements: s.counts.statements.Load(), Errors: s.counts.errors.Load()}
		for gene := range c.lastOwner {
			if w.owner(gene) == s.name {
				usage.Genes = append(usage.Genes, gene)
			}
		}
		if s.db.sqlDB != nil {
			usage.Pool = s.db.sqlDB.Stats()
		}
		stats.Shards = append(stats.Shards, usage)
	}
	return stats
}

// Ping checks that every shard answers and that its catalog agrees with the
// config. The error names each shard that fails.
func (c *Cluster) Ping(ctx context.Context) error {
	if err := c.usable(); err != nil {
		return err
	}
	if err := errors.Join(c.refreshAll(ctx)...); err != nil {
		return err
	}
	_, errs := c.owners(ctx, c.allGenes())
	return errors.Join(errs...)
}

func (c *Cluster) traceStart() time.Time {
	if c.cfg.Trace == nil {
		return time.Time{}
	}
	return time.Now()
}

func (c *Cluster) observe(ctx context.Context, r *route, began time.Time, err error) {
	for _, s := range r.slots {
		s.counts.statements.Add(1)
	}
	if err != nil {
		c.countFailure(r, err)
	}
	if len(r.slots) > 1 {
		c.counts.fanOuts.Add(1)
		if r.scattered {
			c.counts.scatters.Add(1)
		}
	}
	if c.cfg.Trace != nil {
		c.cfg.Trace(ctx, Event{Route: r.public(), Duration: time.Since(began), Err: err})
	}
}

func (c *Cluster) countFailure(r *route, err error) {
	if _, refused := errors.AsType[*RefusalError](err); refused {
		c.counts.refusals.Add(1)
		return
	}
	failed, named := errors.AsType[*DatabaseError](err)
	for _, s := range r.slots {
		if !named || failed.Shard == s.name {
			s.counts.errors.Add(1)
		}
	}
}
