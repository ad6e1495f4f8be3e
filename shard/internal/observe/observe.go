// Package observe records what became of each statement, for the cluster's statistics, traces and logs.
package observe

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/replica"
	"github.com/shardgene/shardgene/shard/internal/route"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
	"github.com/shardgene/shardgene/shard/internal/table"
)

// Record is what has happened to one statement.
type Record struct {
	// Destination has the databases that it has reached, through its steps if it had any.
	route.Destination
	// Plan is that of the caller's own text.
	Plan *sqlplan.Plan
	// Table, AutoScattered and OwnNumber are as in its route.
	Table         string
	AutoScattered bool
	OwnNumber     *table.Column
	// Replicas lists those that it was sent to.
	Replicas []replica.Asked
}

// Routed records the route that the statement takes.
func (r *Record) Routed(to *route.Route) {
	r.Destination, r.Table, r.AutoScattered, r.OwnNumber = to.Destination, to.Table(), to.AutoScattered, to.Old.Own
}

// Stepped records that the statement's steps have reached these legs. They may have found a key
// that the statement seemed to lack.
func (r *Record) Stepped(reached []route.Leg, autoScattered bool) {
	to := r.Destination
	if r.AutoScattered && !autoScattered {
		to.Kind = route.Several
	}
	if len(reached) > 0 {
		to.Legs = route.InShardOrder(reached)
	}
	r.Destination, r.AutoScattered = to, autoScattered
}

// namedInLogs keeps the log of a statement on hundreds of shards readable.
const namedInLogs = 8

// Comment appends a SQL comment that names the statement's shards, if it has reached any.
func (r *Record) Comment(sql *strings.Builder) {
	if len(r.Legs) == 0 {
		return
	}
	separator := " /* "
	for i := range min(len(r.Legs), namedInLogs) {
		sql.WriteString(separator)
		sql.WriteString(r.Legs[i].Shard.Name)
		separator = ", "
	}
	if more := len(r.Legs) - namedInLogs; more > 0 {
		sql.WriteString(" and " + strconv.Itoa(more) + " more")
	}
	sql.WriteString(" */")
}

// Warning describes a statement that ran, but needlessly asked every shard or stored an old number. It is nil for any other.
func (r *Record) Warning() *fault.RefusalError {
	var cause, remedy string
	switch {
	case r.AutoScattered:
		cause = "the statement has no key, so it goes to every shard"
		remedy = "add a condition on the key, a number or a look-up column; or if it is meant so, say that with shard.Scatter(ctx)"
	case r.OwnNumber != nil:
		cause = fmt.Sprintf("a new row's %s is not from the generator, so it counts as old, and every statement by it must first look it up",
			r.OwnNumber.Name)
		remedy = "leave it empty for Create to fill in, or take it from gen.Next"
	default:
		return nil
	}
	return &fault.RefusalError{Err: fault.ErrNoShardKey, Table: r.Table, Cause: cause, Remedy: remedy}
}

// Observer counts statements, and passes them to the front's hooks. It is safe for concurrent use.
type Observer struct {
	// Trace and Warn may be nil. Trace must not keep the record.
	Trace func(ctx context.Context, r *Record, took time.Duration, err error)
	Warn  func(ctx context.Context, warning *fault.RefusalError)

	FanOuts, Scatters, Refusals atomic.Int64
	// ScattersByTable has a counter for each sharded table.
	ScattersByTable map[string]*atomic.Int64
}

// Start returns the time to pass to Done. It reads the clock only for a trace.
func (o *Observer) Start() time.Time {
	if o.Trace == nil {
		return time.Time{}
	}
	return time.Now()
}

// Done counts and traces a statement that was run or refused.
func (o *Observer) Done(ctx context.Context, r *Record, began time.Time, err error) {
	for i := range r.Legs {
		r.Legs[i].Shard.Statements.Add(1)
	}
	if len(r.Legs) > 1 {
		o.FanOuts.Add(1)
		if r.Kind == route.Scatter {
			o.Scatters.Add(1)
		}
	}
	if r.Kind == route.Scatter {
		o.ScattersByTable[r.Table].Add(1)
	}
	if err != nil {
		o.countFailure(r, err)
	} else if warning := r.Warning(); warning != nil && o.Warn != nil {
		o.Warn(ctx, warning)
	}
	if o.Trace != nil {
		o.Trace(ctx, r, time.Since(began), err)
	}
}

func (o *Observer) countFailure(r *Record, err error) {
	if fault.IsRefusal(err) {
		o.Refusals.Add(1)
		return
	}
	failed, named := errors.AsType[*fault.DatabaseError](err)
	for _, l := range r.Legs {
		if !named || failed.Shard == l.Shard.Name {
			l.Shard.Errors.Add(1)
		}
	}
}
