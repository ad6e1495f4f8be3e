// Package exec takes a statement through the pipeline: it has it routed and admitted, sends it under the guard,
// and tries again if a gene has moved meanwhile.
//
// A [Session] is the handle that a statement came through: the pool, a transaction, or a Place.DB.
// An attempt is one pass through the pipeline. To fan out is to send one statement to several shards.
//
// Three invariants:
//  1. Only this package sends the application's statements, and [Executor.send] is called only from within the guard.
//     The finish of a statement in steps needs none, since it reads no sharded table.
//  2. A statement is tried again only if the last attempt has had no effect.
//  3. Outside a transaction, no connection is held while another is awaited, except by a stream within its half of a pool.
package exec

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	"gorm.io/gorm"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/guard"
	"github.com/shardgene/shardgene/shard/internal/merge"
	"github.com/shardgene/shardgene/shard/internal/placement"
	"github.com/shardgene/shardgene/shard/internal/replica"
	"github.com/shardgene/shardgene/shard/internal/route"
	"github.com/shardgene/shardgene/shard/internal/rows"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
	"github.com/shardgene/shardgene/shard/internal/topology"
	"github.com/shardgene/shardgene/shard/internal/txn"
	"github.com/shardgene/shardgene/shard/internal/views"
	"github.com/shardgene/shardgene/shard/internal/xa"
)

// maxRetries bounds the further attempts of a statement whose genes keep moving, or whose snapshot is too old for them.
const maxRetries = 4

// Observer is told of each statement that was run or refused.
type Observer interface {
	// Start returns the time for Done, which may be zero if it is not wanted.
	Start() time.Time
	Done(ctx context.Context, r *route.Route, began time.Time, err error)
}

// Executor runs statements on a cluster. It is safe for concurrent use.
type Executor struct {
	Topology *topology.Topology
	Schema   *placement.Schema
	Observer Observer
	// Coordinator is nil without atomic commit.
	Coordinator *xa.Coordinator
	// Replicas is nil if there are none.
	Replicas *replica.Replicas
	Indexer  Indexer
	// Views may be nil.
	Views *views.Watcher
	// GORM is home's config, for the translation of errors.
	GORM                    *gorm.Config
	Replay                  rows.DB
	MaxFanOut, MaxMergeRows int

	routes    sync.Pool // of zero *route.Route
	largeOnce sync.Once
	large     *semaphore.Weighted
	// proofs holds, for each dialect.Session's Setup, the type that it has changed in shipping, or else "".
	proofs sync.Map
	// countedOnShards reports that SQL_CALC_FOUND_ROWS was used on a sharded table outside a transaction.
	countedOnShards atomic.Bool
}

func (e *Executor) largeFinishes() *semaphore.Weighted {
	e.largeOnce.Do(func() { e.large = semaphore.NewWeighted(maxLargeFinishes) })
	return e.large
}

// Shape is what the caller wants back.
type Shape int

// The shapes, named after the types of database/sql.
const (
	AResult Shape = iota
	Rows
	ARow
	// These two are for steps. Each leg's cursor is apart if the route is.
	inMemory
	asCursors
)

// Outcome has the field of the wanted shape set.
type Outcome struct {
	Result sql.Result
	Rows   *sql.Rows
	Row    *sql.Row

	whole   rows.Result
	cursors []rows.Cursor
}

func (o Outcome) discard() {
	rows.CloseAll(o.cursors)
	if o.Rows != nil {
		_ = o.Rows.Close()
	}
	if o.Row != nil {
		_ = o.Row.Scan() // fails, but closes the row
	}
}

func (e *Executor) guard() guard.Guard { return guard.Guard{Schema: e.Schema} }

// Run routes a statement and executes it.
func (e *Executor) Run(ctx context.Context, s *Session, query string, args []any, want Shape) (Outcome, error) {
	began, plan := e.Observer.Start(), e.Schema.Plans().Plan(query)
	r, _ := e.routes.Get().(*route.Route)
	if r == nil {
		r = new(route.Route)
	}
	s = e.forReplicas(ctx, s, plan, want)
	out, err := e.run(ctx, s, r, plan, args, want)
	if s.MayStream && s.Tx == nil && plan.PlainRead() && errors.Is(err, fault.ErrTooManyRows) {
		hints := route.HintsOf(ctx)
		hints.Stream, *r = true, route.Route{}
		out, err = e.run(hints.In(ctx), s, r, plan, args, want)
	}
	if err == nil && plan.CountsRows {
		e.countRows(ctx, s, r)
	}
	r.Asked = s.hinted.Asked()
	e.Observer.Done(ctx, r, began, err)
	*r = route.Route{}
	e.routes.Put(r)
	return out, err
}

// run leaves r as the last attempt has routed it.
func (e *Executor) run(ctx context.Context, s *Session, r *route.Route, plan *sqlplan.Plan, args []any, want Shape) (Outcome, error) {
	out, err := e.attempt(ctx, s, r, plan, args, want, false)
	for retries := 0; guard.Outdated(r, err); retries++ {
		// In a transaction, the shards before the one that refused have done their part.
		halfDone := guard.MetFence(err) && len(r.Legs) > 1 && s.Tx != nil
		if retries == maxRetries || halfDone || ctx.Err() != nil {
			err = cmp.Or(ctx.Err(), fault.Moved("table %q: a gene moved under the statement or its transaction", r.Table()))
			s.Tx.Doom(err)
			break
		}
		e.refresh(ctx, s.Tx, r)
		*r = route.Route{}
		out, err = e.attempt(ctx, s, r, plan, args, want, true)
	}
	// Only the shards have shown that a merge will not do. Steps do not repeat the sort keys, and so need fewer placeholders.
	if err != nil && (errors.Is(err, merge.ErrUnsortable) || (dialect.TooManyArguments(err) && r.Merges())) {
		r.InSteps = true
		out, err = e.inSteps(ctx, s, r, want)
	}
	if err != nil {
		err = failed(s, r, err)
	}
	return out, err
}

// failed returns a statement's error as the caller sees it.
func failed(s *Session, r *route.Route, err error) error {
	switch {
	case len(r.Legs) > 1 && (r.Plan.Kind != sqlplan.Read || fault.IsRefusal(err)):
		s.Tx.Doom(err) // some shards may have done their part
	case len(r.Legs) == 1 && dialect.Unreachable(err):
		return fault.OnShard(r.Legs[0].Shard.Name, err)
	}
	return err
}

// Admit routes a statement and checks that the session may run it. It sends nothing of the statement's own.
func (e *Executor) Admit(ctx context.Context, s *Session, r *route.Route, plan *sqlplan.Plan, args []any) error {
	return e.admit(ctx, s, r, plan, args, false)
}

func (e *Executor) admit(ctx context.Context, s *Session, r *route.Route, plan *sqlplan.Plan, args []any, guardAll bool) error {
	if s.Tx != nil {
		if err := s.Tx.Ready(ctx, plan); err != nil {
			r.Plan = plan
			return err
		}
	}
	plan, err := e.recallFoundRows(s, plan)
	if r.Plan = plan; err == nil {
		err = r.Compute(ctx, e.Schema, &s.Caller, plan, args)
	}
	if err == nil && s.Direct == nil && s.Step == nil {
		err = e.Views.Check(ctx, plan)
	}
	if err == nil && !r.InSteps {
		err = e.guard().Prepare(r, e.connections(s), guardAll)
	}
	switch {
	case err != nil, r.Plan.NeedsColumns && r.InSteps:
	case s.Tx != nil:
		err = s.Tx.Admit(ctx, r)
	default:
		err = txn.AdmitAlone(ctx, r, s.Tied, e.Coordinator.On())
	}
	if err != nil {
		r.Refuse()
		s.Tx.Doom(err)
	}
	return err
}

// attempt takes the statement through the pipeline once. After an outdated route, every leg is guarded.
func (e *Executor) attempt(ctx context.Context, s *Session, r *route.Route, plan *sqlplan.Plan, args []any, want Shape, guardAll bool) (Outcome, error) {
	if err := e.admit(ctx, s, r, plan, args, guardAll); err != nil {
		return Outcome{}, err
	}
	s, err := e.atOneMoment(ctx, s, r, guardAll)
	switch {
	case err != nil:
		return Outcome{}, err
	case r.InSteps:
		return e.inSteps(ctx, s, r, want)
	case s.Tx != nil && plan.Kind >= sqlplan.Savepoint:
		if err := s.Tx.Savepoint(ctx, r); err != nil || want == AResult {
			return Outcome{Result: Affected(0)}, err
		}
		return e.replay(ctx, rows.Result{}, want)
	case s.Tx != nil:
		return e.inTransaction(ctx, s, r, want)
	case (len(r.Legs) > 1 || r.Guarded() || r.Indexed != nil) && (plan.Kind == sqlplan.Write || want == AResult):
		return e.inOwnTransaction(ctx, s, r, want)
	}
	out, _, err := e.guarded(ctx, s, r, want)
	for to := range r.Targets() {
		if !s.hinted.Spares(to.DB) {
			to.DB.NoteServed(ctx)
		}
	}
	if err == nil {
		out, err = e.checkStillKept(ctx, s, r, out)
	}
	if err == nil && plan.Reach == sqlplan.Everywhere && !s.Tied && !r.Direct {
		if err := e.Topology.Spread(r.Statement()); err != nil {
			out.discard()
			return Outcome{}, err
		}
	}
	return out, err
}

// guarded is the one way to the databases.
func (e *Executor) guarded(ctx context.Context, s *Session, r *route.Route, want Shape) (out Outcome, changed int64, err error) {
	e.noteWrite(ctx, s, r)
	err = e.guard().Run(ctx, r, e.connections(s), func() (_ int64, err error) {
		out, err = e.sendAtMoment(ctx, s, r, want)
		changed = -1
		if err == nil && want == AResult {
			changed, _ = out.Result.RowsAffected()
		}
		return changed, err
	})
	if err != nil {
		out.discard()
		for to := range r.Targets() {
			to.DB.NoteFailure(err)
		}
		if e.leftDeadShard(ctx, s, r, err) {
			err = guard.ErrStale
		}
		return Outcome{}, 0, err
	}
	return out, changed, nil
}

func (e *Executor) inTransaction(ctx context.Context, s *Session, r *route.Route, want Shape) (out Outcome, err error) {
	if r.Indexed != nil {
		out, err = e.indexed(ctx, s, r, want)
	} else {
		out, err = e.recorded(ctx, s, r, want)
	}
	if err != nil {
		return out, err
	}
	return e.checkStillKept(ctx, s, r, out)
}

// recorded tells the transaction what became of the statement, unless it has had no effect.
func (e *Executor) recorded(ctx context.Context, s *Session, r *route.Route, want Shape) (Outcome, error) {
	watched := s.Tx.MayDeadlock(ctx, r)
	out, changed, err := e.guarded(ctx, s, r, want)
	if guard.Outdated(r, err) {
		return out, err
	}
	effect := txn.Effect{Err: err, Changed: changed, InsertID: -1}
	if out.Result != nil {
		effect.InsertID, _ = out.Result.LastInsertId()
	}
	open := out.Rows
	if buffers(s, r) || watched {
		open = nil
	}
	if refusal := s.Tx.Record(ctx, r, effect, open); refusal != nil {
		out.discard()
		return Outcome{}, cmp.Or(err, refusal)
	}
	return out, err
}

// inOwnTransaction gives a write a transaction: a guarded or indexed one needs it for its locks, and over several shards only a failed commit can then split it.
func (e *Executor) inOwnTransaction(ctx context.Context, s *Session, r *route.Route, want Shape) (Outcome, error) {
	own := *s
	own.RollsBack = true
	e.Begin(ctx, nil, &own, new(txn.Tx))
	var out Outcome
	err := own.Tx.Admit(ctx, r)
	if err == nil {
		out, err = e.inTransaction(ctx, &own, r, want)
	}
	if err != nil {
		_ = own.Tx.Rollback() // the statement's error says more
		return Outcome{}, err
	}
	if err := own.Tx.Commit(); err != nil {
		out.discard()
		if errors.Is(err, fault.ErrMoved) {
			return Outcome{}, guard.ErrStale
		}
		return Outcome{}, err
	}
	return out, nil
}
