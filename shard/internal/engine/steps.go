package engine

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"slices"
	"time"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/lookupindex"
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
	described

	// want is the shape of a write's result, and written is what its steps have returned so far.
	want     send.Shape
	written  Outcome
	affected send.Affected
	wrote    bool
	// finished is the result of a write that home has run as the finish.
	finished sql.Result
}

// trail records where a statement's steps may go, and where they have gone.
type trail struct {
	within        *sqlplan.Genes
	reached       []route.Leg
	autoScattered bool
	// settled is route.Step.Settled.
	settled bool
	locking *sqlplan.Locking
}

// stepOf returns what routing needs to know of a step. first is the shard for probes.
func (t *trail) stepOf(step pushdown.Step, first *topology.Shard) *route.Step {
	s := &route.Step{Within: t.within, Settled: t.settled, Apart: step.Mode == pushdown.Apart, Shipped: step.Shipped,
		Typed: step.Typed, Chosen: step.Chosen, Regroup: step.Regroup, Locking: t.locking}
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
		Schema: schema, Plan: cmp.Or(r.Steps.Plan, r.Plan), ReadsFirst: r.Steps.ReadsFirst, Args: r.Args, MaxRows: maxRows,
		Keyed: r.Steps.Keyed, Scatters: r.Steps.MayScatter || route.HintsOf(ctx).Scatter, ChooseFirst: r.Steps.ChooseFirst,
		Shards: len(r.Legs), Unites: len(r.Databases()) < len(r.Legs) && send.Unites(r),
	}
}

// newSteps prepares the steps of a routed statement.
func (e *Engine) newSteps(ctx context.Context, s *send.Session, r *route.Route, want send.Shape) (_ *steps, _ pushdown.Job, err error) {
	job := jobOf(ctx, e.Schema, r, e.MaxMergeRows)
	run := &steps{engine: e, ctx: ctx, session: *s, plan: job.Plan, trail: trail{within: r.Within()}, want: want}
	job.Databases, run.session.OnlyReads = run, !r.Plan.MayWrite()
	if s.Step != nil && s.Step.Locking != nil {
		run.Lock(s.Step.Locking)
		job.Locked = true
	}
	if s.Definitions == nil {
		run.session.Definitions = e.Definitions.NewView(ctx, r.Plan.PlainRead() && e.Schema.Dialect.Networked)
	}
	if len(r.Legs) > 0 {
		run.first = r.Legs[0].Shard
	} else {
		run.first, err = s.Owners.AnyShard(ctx)
	}
	return run, job, err
}

// inSteps runs a routed statement that no shard can answer by itself.
func (e *Engine) inSteps(ctx context.Context, st *statement, s *send.Session) (out Outcome, err error) {
	r := st.route
	run, job, err := e.newSteps(ctx, s, r, st.want)
	if err != nil {
		return out, err
	}
	switch run.session.Fills = s.Fills && !st.filled; {
	case r.Plan.NeedsColumns:
		err = pushdown.Write(job)
		out = run.written
	case r.Plan.Kind == sqlplan.Write:
		out, err = run.write(r, func() error { return pushdown.Write(job) })
	case e.locksPage(s, r):
		out, err = run.lockPage(job, r)
	default:
		out, err = run.answerAsDefined(job, s.Definitions != nil)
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

// meetStranger runs an INSERT again that was undone, since it has met another owner's row.
func (e *Engine) meetStranger(ctx context.Context, s *send.Session, r *route.Route, want send.Shape,
	met *lookupindex.Stranger) (answer send.Answer, err error) {
	if want != send.AResult {
		want = send.InMemory
	}
	run, job, err := e.newSteps(ctx, s, r, want)
	if run.within, run.session.Fills = nil, false; err == nil {
		err = pushdown.MeetStranger(job, met.Column, met.Value)
	}
	if errors.Is(err, pushdown.ErrStranger) {
		err = met.Refusal
	}
	if s.Tx.ForgetLastStatement(); fault.IsRefusal(err) {
		s.Tx.Doom(err)
	}
	if want == send.AResult {
		return send.Answer{Result: run.affected}, err
	}
	return send.Answer{Parts: []rows.Result{run.written.whole}}, err
}

// write needs a transaction, so that the rows stay as they were when they were read.
func (s *steps) write(r *route.Route, take func() error) (Outcome, error) {
	want, own := s.want, s.session.Tx == nil
	if want != send.AResult {
		s.want = send.InMemory
	}
	if own {
		s.engine.beginOwnTransaction(s.ctx, &s.session, r)
	}
	err := take()
	if own {
		err = endOwnTransaction(s.session.Tx, err)
	}
	if err != nil || want == send.AResult {
		return Outcome{Result: cmp.Or[sql.Result](s.finished, s.affected)}, err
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
	s.missedFirst = s.missedFirst || (step.Typed && !slices.ContainsFunc(st.record.Legs, func(l route.Leg) bool { return l.Shard == s.first }))
	return out, err
}

// Read implements pushdown.Databases, as do the methods below.
func (s *steps) Read(step pushdown.Step) (rows.Result, error) {
	if step.Mode == pushdown.Probe && s.session.Definitions.Cached {
		return s.probe(step)
	}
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

func (s *steps) Finish(finish pushdown.Finish) (rows.Result, error) {
	to := s.first.Target()
	if finish.AtHome {
		to = s.session.Base
	}
	for i := range finish.Shipments {
		finish.Shipments[i].Check, finish.Shipments[i].Stored = s.checkForFinish(finish.AtHome), s.locking != nil
	}
	want := send.InMemory
	if s.plan.Kind == sqlplan.Write {
		want = s.want
	}
	answer, err := s.engine.Finish(s.ctx, &s.session, s.plan, to, finish, s.locking, want)
	if s.finished = answer.Result; answer.Parts != nil {
		s.written.whole = answer.Parts[0]
	}
	return s.written.whole, err
}

func (s *steps) Lock(how *sqlplan.Locking) { s.locking, s.session.LocksAsIs = how, true }
