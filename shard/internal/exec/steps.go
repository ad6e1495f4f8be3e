package exec

import (
	"context"
	"errors"
	"slices"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/guard"
	"github.com/shardgene/shardgene/shard/internal/pushdown"
	"github.com/shardgene/shardgene/shard/internal/route"
	"github.com/shardgene/shardgene/shard/internal/rows"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
	"github.com/shardgene/shardgene/shard/internal/topology"
	"github.com/shardgene/shardgene/shard/internal/txn"
)

// steps is the pushdown.Databases of one statement. Each step passes through the whole pipeline.
type steps struct {
	*Executor
	ctx     context.Context
	session Session
	plan    *sqlplan.Plan
	within  *sqlplan.Genes
	// first is the shard that is described and probed, and that finishes.
	first *topology.Shard
	// reached holds the shards that steps have gone to, of which the first described are known to agree with the first shard.
	reached   []route.Leg
	described int
	// autoScattered tells that the route of some step was.
	autoScattered bool

	// want is what the caller wants of a write, and written what its steps have returned so far.
	want     Shape
	written  Outcome
	affected Affected
	wrote    bool
}

// inSteps runs a statement that package pushdown must take apart. It leaves r with the shards that were reached.
func (e *Executor) inSteps(ctx context.Context, s *Session, r *route.Route, want Shape) (out Outcome, err error) {
	run := &steps{Executor: e, ctx: ctx, session: *s, plan: r.Plan, within: r.Within(), want: want}
	run.session.onlyReads = !r.Plan.MayWrite()
	if len(r.Legs) > 0 {
		run.first = r.Legs[0].Shard
	} else if run.first, err = s.Owners.AnyShard(ctx); err != nil {
		return out, err
	}
	job := r.Job(ctx, e.Schema)
	job.Databases, job.MaxRows = run, e.MaxMergeRows
	switch {
	case r.Plan.NeedsColumns:
		err = pushdown.Write(job)
		out = run.written
	case r.Plan.Kind == sqlplan.Write:
		out, err = run.writeLimited(job)
	default:
		out, err = run.answer(job, want)
	}
	if dialect.TooManyArguments(err) && !fault.IsRefusal(err) && r.Plan.Kind == sqlplan.Read {
		err = fault.Refuse(fault.ErrTooManyRows, r.Table(), "one of its steps has more placeholders than a statement may", "pass fewer values in one call")
	}
	if !r.Plan.NeedsColumns {
		s.Tx.ForgetLastStatement()
	}
	if fault.IsRefusal(err) {
		s.Tx.Doom(err)
	}
	r.NoteSteps(run.autoScattered)
	if len(run.reached) > 0 {
		r.Legs = slices.SortedFunc(slices.Values(run.reached), func(a, b route.Leg) int { return a.Shard.Index - b.Shard.Index })
	}
	return out, err
}

func (s *steps) answer(job pushdown.Job, want Shape) (Outcome, error) {
	if want == asCursors || (want == Rows && route.HintsOf(s.ctx).Stream) {
		cursor, err := pushdown.Stream(job)
		if err != nil {
			return Outcome{}, err
		}
		return s.replayCursor(s.ctx, cursor, want)
	}
	result, err := pushdown.Read(job)
	switch {
	case err != nil:
		return Outcome{}, err
	case want == AResult:
		return Outcome{Result: Affected(0)}, nil
	}
	return s.replay(s.ctx, result, want)
}

// writeLimited needs a transaction, so that the rows stay as they were when they were chosen.
func (s *steps) writeLimited(job pushdown.Job) (Outcome, error) {
	want, own := s.want, s.session.Tx == nil
	if want != AResult {
		s.want = inMemory
	}
	if own {
		s.Begin(s.ctx, nil, &s.session, new(txn.Tx))
		s.session.RollsBack = true
	}
	err := pushdown.Write(job)
	switch {
	case own && err != nil:
		_ = s.session.Tx.Rollback() // the statement's error says more
	case own:
		if err = s.session.Tx.Commit(); errors.Is(err, fault.ErrMoved) {
			err = guard.ErrStale
		}
	}
	if err != nil || want == AResult {
		return Outcome{Result: s.affected}, err
	}
	return s.replay(s.ctx, s.written.whole, want)
}

func (s *steps) take(step pushdown.Step, want Shape) (Outcome, error) {
	session, r := s.session, new(route.Route)
	session.Step = route.StepOf(step, s.within, s.first)
	session.Prepared = false // their texts would crowd the caller's out of the cache
	out, err := s.run(s.ctx, &session, r, s.Schema.Plans().Plan(step.SQL), step.Args, want)
	s.autoScattered = s.autoScattered || r.AutoScattered
	for _, l := range r.Legs {
		if step.Mode != pushdown.Probe && !slices.ContainsFunc(s.reached, func(known route.Leg) bool { return known.Shard == l.Shard }) {
			s.reached = append(s.reached, l)
		}
	}
	return out, err
}

// Read completes pushdown.Databases, as do Stream and Write.
func (s *steps) Read(step pushdown.Step) (rows.Result, error) {
	out, err := s.take(step, inMemory)
	return out.whole, err
}

func (s *steps) Stream(step pushdown.Step) ([]rows.Cursor, error) {
	out, err := s.take(step, asCursors)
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
		s.affected += Affected(n)
	}
	out.whole.Rows = append(s.written.whole.Rows, out.whole.Rows...)
	s.written = out
	return err
}
