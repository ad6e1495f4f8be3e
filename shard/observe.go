package shard

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"gorm.io/gorm"

	"github.com/shardgene/shardgene/shard/internal/callsite"
	"github.com/shardgene/shardgene/shard/internal/engine"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/models"
	"github.com/shardgene/shardgene/shard/internal/observe"
	"github.com/shardgene/shardgene/shard/internal/placement"
)

// Route says where a statement goes.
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

// Step is one of the statements that run instead of another. The last step of a read is that read itself, over the
// rows of the earlier steps: fetched_1 and so on.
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
	// Replicas lists the replicas that it was sent to. The primaries have answered for the other shards.
	Replicas []ReplicaRead
}

func publicRoute(r *observe.Record) Route {
	return Route{SQL: r.Plan.SQL, Table: r.Plan.FirstTable(), Shards: r.Names()}
}

// Explain returns where the statement that query builds would go, or why it would be refused. Like GORM's ToSQL,
// it runs hooks but does not send the statement. So it cannot foresee an error that depends on the rows, such as
// [ErrTooManyRows].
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
	record := observe.Record{Plan: c.engine.Schema.Plans().Plan(stmt.SQL.String())}
	plan, err := c.engine.Describing(stmt.Context, &session, record.Plan)
	if _, creates := stmt.Clauses["INSERT"]; creates && err == nil {
		var parents placement.Parents
		if parents, err = c.engine.Parents(stmt.Context, &session, plan.Table, c.engine.Schema.ParentsOf(plan, stmt.Vars)); err == nil {
			plan, session.FreshNumbers, err = models.RehearseCreate(c.engine.Schema, stmt, plan, stmt.Vars, parents)
		}
	}
	var steps []engine.Step
	if err == nil {
		record, steps, err = c.engine.Explain(stmt.Context, &session, plan, stmt.Vars)
	}
	explained := publicRoute(&record)
	for _, step := range steps {
		explained.Steps = append(explained.Steps, Step(step))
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
	// Up is true if the last read of the shard's catalog succeeded.
	Up bool
	// Genes are those that the shard owns, by its last catalog.
	Genes []int
	// Statements counts what was routed to the shard or its replicas, and Errors how many of those failed there.
	Statements, Errors int64
	// Pool is that of its database, and so the same for all shards there.
	Pool sql.DBStats
}

// Stats returns a snapshot. It asks no database.
func (c *Cluster) Stats() Stats {
	counts := c.engine.Observer
	stats := Stats{FanOuts: counts.FanOuts.Load(), Scatters: counts.Scatters.Load(), Refusals: counts.Refusals.Load()}
	stats.ScattersByTable = map[string]int64{}
	for table, count := range counts.ScattersByTable {
		stats.ScattersByTable[table] = count.Load()
	}
	stats.InDoubt, stats.OldestInDoubt = c.engine.Coordinator.InDoubt()
	for _, s := range c.engine.Topology.Shards {
		usage := Usage{Shard: s.Name, Up: s.Up(), Genes: s.Ownership().Claimed(), Statements: s.Statements.Load(), Errors: s.Errors.Load()}
		if s.DB.SQL != nil {
			usage.Pool = s.DB.SQL.Stats()
		}
		stats.Shards = append(stats.Shards, usage)
	}
	for _, usage := range c.engine.Replicas.Usage() {
		stats.Replicas = append(stats.Replicas, ReplicaUsage(usage))
	}
	return stats
}

func (c *Cluster) trace(ctx context.Context, r *observe.Record, took time.Duration, err error) {
	event := Event{Route: publicRoute(r), Duration: took, Err: err}
	for _, asked := range r.Replicas {
		event.Replicas = append(event.Replicas, ReplicaRead(asked))
	}
	c.cfg.Trace(ctx, event)
}

type warningKey struct {
	callsite.Site
	table, cause string
}

// warn logs a warning once for each call site.
func (c *Cluster) warn(ctx context.Context, warning *RefusalError) {
	key := warningKey{callsite.OfStatement(), warning.Table, warning.Cause}
	if _, known := c.warned.LoadOrStore(key, true); !known {
		c.root.Logger.Warn(ctx, "shardgene: %v: table %q: %s; %s", key.Site, warning.Table, warning.Cause, warning.Remedy)
	}
}
