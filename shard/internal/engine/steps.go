package engine

import (
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/observe"
	"github.com/shardgene/shardgene/shard/internal/placement"
	"github.com/shardgene/shardgene/shard/internal/pushdown"
	"github.com/shardgene/shardgene/shard/internal/route"
	"github.com/shardgene/shardgene/shard/internal/rows"
	"github.com/shardgene/shardgene/shard/internal/send"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
	"github.com/shardgene/shardgene/shard/internal/topology"
)

// This file has the engine's one recursion. Package pushdown takes a statement apart, and calls
// back here for each step. A step is itself a statement, and goes through the whole pipeline.

// candidatesTimeout limits a read beside a transaction. It may queue behind DDL that waits for that transaction, which
// is a deadlock that the server cannot see.
const candidatesTimeout = 2 * time.Second

// steps is the pushdown.Databases of one statement.
type steps struct {
	engine  *Engine
	ctx     context.Context
	session send.Session
	plan    *sqlplan.Plan
	trail
	// first is the shard that is described and probed, and that finishes.
	first *topology.Shard
	// described counts the reached shards that are known to agree with the first.
	described int

	// want is the shape of a write's result, and written is what its steps have returned so far.
	want     send.Shape
	written  Outcome
	affected send.Affected
	wrote    bool
}

// trail records where a statement's steps may go, and where they have gone.
type trail struct {
	within        *sqlplan.Genes
	reached       []route.Leg
	autoScattered bool
	// settled is route.Step.Settled.
	settled bool
}

// stepOf returns what routing needs to know of a step. first is the shard for probes.
func (t *trail) stepOf(step pushdown.Step, first *topology.Shard) *route.Step {
	s := &route.Step{Within: t.within, Settled: t.settled, Apart: step.Mode == pushdown.Apart, Shipped: step.Shipped, Chosen: step.Chosen}
	if step.Mode == pushdown.Probe {
		s.Probe = first
	}
	return s
}

func (t *trail) add(step pushdown.Step, record *observe.Record) {
	t.autoScattered = t.autoScattered || record.AutoScattered
	for _, l := range record.Legs {
		if step.Mode != pushdown.Probe && !slices.ContainsFunc(t.reached, func(known route.Leg) bool { return known.Shard == l.Shard }) {
			t.reached = append(t.reached, l)
		}
	}
}

func jobOf(ctx context.Context, schema *placement.Schema, r *route.Route, maxRows int) pushdown.Job {
	return pushdown.Job{
		Schema: schema, Plan: r.Plan, Args: r.Args, MaxRows: maxRows,
		Keyed: r.Steps.Keyed, Scatters: r.Steps.MayScatter || route.HintsOf(ctx).Scatter, ChooseFirst: r.Steps.ChooseFirst,
	}
}

// inSteps runs a routed statement that no shard can answer by itself.
func (e *Engine) inSteps(ctx context.Context, st *statement, s *send.Session) (out Outcome, err error) {
	r := st.route
	run := &steps{engine: e, ctx: ctx, session: *s, plan: r.Plan, trail: trail{within: r.Within()}, want: st.want}
	run.session.OnlyReads = !r.Plan.MayWrite()
	if len(r.Legs) > 0 {
		run.first = r.Legs[0].Shard
	} else if run.first, err = s.Owners.AnyShard(ctx); err != nil {
		return out, err
	}
	job := jobOf(ctx, e.Schema, r, e.MaxMergeRows)
	job.Databases = run
	switch {
	case r.Plan.NeedsColumns:
		err = pushdown.Write(job)
		out = run.written
	case r.Plan.Kind == sqlplan.Write:
		out, err = run.writeLimited(job, r)
	case e.locksPage(s, r):
		out, err = run.lockPage(job, r)
	default:
		out, err = run.answer(job)
	}
	if dialect.TooManyArguments(err) && !fault.IsRefusal(err) && r.Plan.Kind == sqlplan.Read {
		err = fault.Refuse(fault.ErrTooManyRows, r.Table(),
			"one of its steps has more placeholders than a statement may", "pass fewer values in one call")
	}
	if !r.Plan.NeedsColumns {
		s.Tx.ForgetLastStatement()
	}
	if fault.IsRefusal(err) {
		s.Tx.Doom(err)
	}
	st.record.Stepped(run.reached, run.autoScattered)
	return out, err
}

func (s *steps) answer(job pushdown.Job) (Outcome, error) {
	if s.want == send.AsCursors || (s.want == send.Rows && route.HintsOf(s.ctx).Stream) {
		cursor, err := pushdown.Stream(job)
		if err != nil {
			return Outcome{}, err
		}
		return s.engine.deliverCursor(s.ctx, cursor, s.want)
	}
	result, err := pushdown.Read(job)
	if err != nil {
		return Outcome{}, err
	}
	return s.engine.deliver(s.ctx, result, s.want)
}

// locksPage reports whether the statement would lock a whole page on each of several shards, and keep those locks.
func (e *Engine) locksPage(s *send.Session, r *route.Route) bool {
	return r.Plan.LocksPage && len(r.Legs) > 1 && s.Tx != nil && !s.LocksAsIs && e.Schema.Dialect.RowLocks
}

func (s *steps) lockPage(job pushdown.Job, r *route.Route) (Outcome, error) {
	s.session.LocksAsIs = true
	tx := s.session.Tx
	if s.settled = r.Plan.SkipsLocks; s.settled {
		if err := tx.BeforeSending(s.ctx, r); err != nil {
			return Outcome{}, err
		}
	}
	result, err := pushdown.Lock(job, pushdown.Locks{
		Changed: slices.ContainsFunc(r.Databases(), tx.HasChanged),
		Try:     func() (func() error, func(), error) { return tx.TryLocks(s.ctx) },
	})
	if errors.Is(err, pushdown.ErrLockAsIs) || errors.Is(err, topology.ErrNoSpare) {
		return s.take(pushdown.Step{Statement: sqlplan.Statement{SQL: r.Plan.SQL, Args: r.Args}}, s.want)
	}
	if err != nil {
		return Outcome{}, err
	}
	return s.engine.deliver(s.ctx, result, s.want)
}

// writeLimited needs a transaction, so that the rows stay as they were when they were chosen.
func (s *steps) writeLimited(job pushdown.Job, r *route.Route) (Outcome, error) {
	want, own := s.want, s.session.Tx == nil
	if want != send.AResult {
		s.want = send.InMemory
	}
	if own {
		s.engine.beginOwnTransaction(s.ctx, &s.session, r)
	}
	err := pushdown.Write(job)
	if own {
		err = endOwnTransaction(s.session.Tx, err)
	}
	if err != nil || want == send.AResult {
		return Outcome{Result: s.affected}, err
	}
	return s.engine.deliver(s.ctx, s.written.whole, want)
}

func (s *steps) take(step pushdown.Step, want send.Shape) (Outcome, error) {
	session := s.session
	session.Step = s.stepOf(step, s.first)
	session.Prepared = false // their texts would crowd the caller's out of the cache
	ctx := s.ctx
	if step.Sees != pushdown.Own {
		session.Tx, session.Beside, session.Dirty = nil, session.Tx, step.Sees == pushdown.Uncommitted
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, candidatesTimeout, pushdown.ErrLockAsIs)
		defer cancel()
	}
	st := s.engine.newStatement(&session, step.Statement, want)
	out, err := s.engine.run(ctx, st)
	if err != nil && errors.Is(context.Cause(ctx), pushdown.ErrLockAsIs) {
		err = pushdown.ErrLockAsIs
	}
	s.add(step, &st.record)
	return out, err
}

// Read implements pushdown.Databases, as do the methods below.
func (s *steps) Read(step pushdown.Step) (rows.Result, error) {
	out, err := s.take(step, send.InMemory)
	return out.whole, err
}

func (s *steps) Stream(step pushdown.Step) ([]rows.Cursor, error) {
	out, err := s.take(step, send.AsCursors)
	return out.cursors, err
}

func (s *steps) Write(step pushdown.Step) error {
	out, err := s.take(step, s.want)
	if err != nil && s.wrote {
		s.session.Tx.Doom(err) // one database would have undone the earlier steps too
	}
	s.wrote = true
	if err == nil && out.Result != nil {
		var n int64
		n, err = out.Result.RowsAffected()
		s.affected += send.Affected(n)
	}
	out.whole.Rows = append(s.written.whole.Rows, out.whole.Rows...)
	s.written = out
	return err
}

func (s *steps) Describe(home bool, tables []string) (pushdown.Description, error) {
	if home {
		return s.engine.Describe(s.ctx, &s.session, s.plan, s.session.Base, "", tables)
	}
	return s.describeShard(s.first, tables)
}

func (s *steps) describeShard(shard *topology.Shard, tables []string) (pushdown.Description, error) {
	return s.engine.Describe(s.ctx, &s.session, s.plan, shard.Target(), shard.Suffix, tables)
}

func (s *steps) DescribeOthers(tables []string) ([]pushdown.Description, error) {
	others := slices.DeleteFunc(slices.Clone(s.reached[s.described:]), func(l route.Leg) bool { return l.Shard == s.first })
	s.described = len(s.reached)
	all := make([]pushdown.Description, len(others))
	var group errgroup.Group
	group.SetLimit(s.engine.MaxFanOut)
	if s.session.Tx != nil {
		group.SetLimit(1)
	}
	for i, l := range others {
		group.Go(func() (err error) {
			all[i], err = s.describeShard(l.Shard, tables)
			return err
		})
	}
	return all, group.Wait()
}

func (s *steps) Finish(finish pushdown.Finish) (rows.Result, error) {
	to := s.first.Target()
	if finish.AtHome {
		to = s.session.Base
	}
	return s.engine.Finish(s.ctx, &s.session, s.plan, to, finish)
}
