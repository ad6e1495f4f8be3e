package shard

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"sync/atomic"
	"time"

	"gorm.io/gorm"

	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/placement"
	"github.com/shardgene/shardgene/shard/internal/route"
)

// Route tells where a statement goes.
type Route struct {
	// SQL has placeholders for values, and the tables' names without suffixes.
	SQL string
	// Table is the first sharded table in the statement, or else the first at home.
	Table string
	// Shards holds the shards' names, or [Home]. It is empty for a refused statement.
	Shards []string
	// Steps is set by [Cluster.Explain] for a statement that no shard can answer by itself.
	Steps []Step
}

// Step is one of the statements that run in the place of another. The last step of a
// read is that statement itself, over the rows of the earlier ones: fetched_1 and so on.
type Step struct {
	// These are as in [Route].
	SQL    string
	Shards []string
}

// Event is a statement that was run or refused.
type Event struct {
	Route
	// Duration lasts until the first rows can be read.
	Duration time.Duration
	Err      error
	// Replicas holds those that it was sent to. The primaries have answered for the rest.
	Replicas []ReplicaRead
}

func publicRoute(r *route.Route) Route {
	return Route{SQL: cmp.Or(r.Written, r.Plan).SQL, Table: r.Table(), Shards: r.Names()}
}

// Explain tells where the statement that query builds would go, or why it
// would be refused. Like GORM's ToSQL it runs hooks, but no SQL of the statement's own.
// So it goes by the models, and cannot foresee what only the rows tell, such as [ErrTooManyRows].
func (c *Cluster) Explain(ctx context.Context, query func(tx *gorm.DB) *gorm.DB) (Route, error) {
	if err := c.usable(); err != nil {
		return Route{}, err
	}
	built := query(c.root.Session(&gorm.Session{DryRun: true, SkipDefaultTransaction: true, NewDB: true, Context: ctx}))
	if built == nil || (built.Error == nil && built.Statement.SQL.Len() == 0) {
		return Route{}, fault.Refuse(ErrUnsupported, "", "the function built no statement", "return the result of Find, Create or the like")
	}
	if built.Error != nil && !errors.Is(built.Error, gorm.ErrDryRunModeUnsupported) {
		return Route{}, built.Error
	}
	stmt, session := built.Statement, c.pool.session
	r := route.Route{Plan: c.executor.Schema.Plans().Plan(stmt.SQL.String())}
	var err error
	if _, creates := stmt.Clauses["INSERT"]; creates {
		r.Plan, session.FreshNumbers, err = rehearseCreate(c.executor.Schema, stmt, r.Plan, stmt.Vars)
	}
	if err == nil {
		err = c.executor.Admit(stmt.Context, &session, &r, r.Plan, stmt.Vars)
	}
	var steps []Step
	if err == nil && r.InSteps {
		err = r.Rehearse(stmt.Context, c.executor.Schema, session.Caller, c.executor.MaxMergeRows, func(sql string, to []string) { steps = append(steps, Step{sql, to}) })
	}
	explained := publicRoute(&r)
	if err == nil {
		explained.Steps = steps
	}
	return explained, err
}

// Stats counts statements since the cluster was made.
type Stats struct {
	Shards   []Usage
	Replicas []ReplicaUsage
	// FanOuts counts the statements that went to several shards, and Scatters those among them that had no key.
	FanOuts, Scatters int64
	// ScattersByTable counts the statements without a key by their first sharded table, even while there is only one shard.
	ScattersByTable map[string]int64
	// Refusals counts the errors of type [*RefusalError].
	Refusals int64
	// InDoubt counts the atomic transactions that hold locks while recovery cannot
	// finish them yet. OldestInDoubt is the age of the oldest.
	InDoubt       int
	OldestInDoubt time.Duration
}

// Usage is one shard's part of [Stats].
type Usage struct {
	Shard string
	// Up tells that the last look at the shard's catalog succeeded.
	Up bool
	// Genes are those that the shard last said it owns.
	Genes []int
	// Statements counts what was routed to the shard or its replicas, and Errors how many of those failed there.
	Statements, Errors int64
	// Pool is that of its database, and so the same for all shards there.
	Pool sql.DBStats
}

// Stats returns a snapshot. It asks no database.
func (c *Cluster) Stats() Stats {
	stats := Stats{FanOuts: c.observer.fanOuts.Load(), Scatters: c.observer.scatters.Load(), Refusals: c.observer.refusals.Load()}
	stats.ScattersByTable = map[string]int64{}
	for table, count := range c.observer.byTable {
		stats.ScattersByTable[table] = count.Load()
	}
	stats.InDoubt, stats.OldestInDoubt = c.executor.Coordinator.InDoubt()
	for _, s := range c.topology.Shards {
		usage := Usage{Shard: s.Name, Up: s.Up(), Genes: s.Ownership().Claimed(), Statements: s.Statements.Load(), Errors: s.Errors.Load()}
		if s.DB.SQL != nil {
			usage.Pool = s.DB.SQL.Stats()
		}
		stats.Shards = append(stats.Shards, usage)
	}
	for _, usage := range c.executor.Replicas.Usage() {
		stats.Replicas = append(stats.Replicas, ReplicaUsage(usage))
	}
	return stats
}

// observer counts and traces statements. It is an exec.Observer.
type observer struct {
	trace                       func(context.Context, Event)
	fanOuts, scatters, refusals atomic.Int64
	warnings                    warnings

	// These are set by attach.
	gorm    *gorm.Config
	byTable map[string]*atomic.Int64
}

func (o *observer) attach(cfg *gorm.Config, tables *placement.Schema) {
	o.gorm, o.byTable = cfg, map[string]*atomic.Int64{}
	for _, t := range tables.Tables() {
		o.byTable[t.Name] = new(atomic.Int64)
	}
}

func (o *observer) Start() time.Time {
	if o.trace == nil {
		return time.Time{}
	}
	return time.Now()
}

func (o *observer) Done(ctx context.Context, r *route.Route, began time.Time, err error) {
	for i := range r.Legs {
		r.Legs[i].Shard.Statements.Add(1)
	}
	if err != nil {
		o.countFailure(r, err)
	}
	if len(r.Legs) > 1 {
		o.fanOuts.Add(1)
		if r.Kind == route.Scatter {
			o.scatters.Add(1)
		}
	}
	if r.Kind == route.Scatter {
		o.byTable[r.Table()].Add(1)
	}
	if err == nil {
		o.warnings.log(ctx, o.gorm, r)
	}
	if o.trace != nil {
		event := Event{Route: publicRoute(r), Duration: time.Since(began), Err: err}
		for _, asked := range r.Asked {
			event.Replicas = append(event.Replicas, ReplicaRead(asked))
		}
		o.trace(ctx, event)
	}
}

func (o *observer) countFailure(r *route.Route, err error) {
	if _, refused := errors.AsType[*RefusalError](err); refused {
		o.refusals.Add(1)
		return
	}
	failed, named := errors.AsType[*DatabaseError](err)
	for _, l := range r.Legs {
		if !named || failed.Shard == l.Shard.Name {
			l.Shard.Errors.Add(1)
		}
	}
}
