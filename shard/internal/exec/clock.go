package exec

import (
	"context"
	"slices"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/route"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// One statement has one clock. If it spans databases, the first of them is asked for the time. That moment is written into the
// SQL in the place of NOW() and its kin. For what a table does by itself, such as ON UPDATE CURRENT_TIMESTAMP, the connections' clocks are stopped.

// atOneMoment returns the session in which to send an admitted statement. It asks for the time only if the statement needs it.
func (e *Executor) atOneMoment(ctx context.Context, s *Session, r *route.Route, guardAll bool) (*Session, error) {
	spans := len(r.Legs) > 1 || (r.InSteps && !r.Plan.NeedsColumns)
	if !spans || s.moment != nil || (!r.Plan.ReadsClock() && !stampsRows(r)) {
		return s, nil
	}
	first := r.Base
	if len(r.Legs) > 0 {
		first = slices.MinFunc(r.Legs, func(a, b route.Leg) int { return a.Shard.Index - b.Shard.Index }).Shard.Target()
	}
	own := *s
	own.moment, own.Prepared = new(dialect.Moment), false // the SQL never recurs
	err := e.aside(ctx, s, first, false, func(ctx context.Context, conn dialect.Conn) (err error) {
		*own.moment, err = e.Schema.Dialect.Now(ctx, conn)
		return err
	})
	if err != nil || !r.Plan.ReadsClock() {
		return &own, err
	}
	if r.Plan = e.Schema.Plans().At(r.Plan, *own.moment); !r.InSteps {
		err = e.guard().Prepare(r, e.connections(s), guardAll) // its restricted SQL is made from the plan
	}
	return &own, err
}

// stampsRows reports whether a write may make one of its tables read the clock.
func stampsRows(r *route.Route) bool {
	return r.Plan.Kind == sqlplan.Write && slices.ContainsFunc(r.Legs, func(l route.Leg) bool { return l.Shard.Stamps(r.Plan) })
}

// sendAtMoment is send with the clocks of the route's connections stopped, if the statement needs that.
func (e *Executor) sendAtMoment(ctx context.Context, s *Session, r *route.Route, want Shape) (Outcome, error) {
	if s.moment == nil || s.Tx == nil || !stampsRows(r) {
		return e.send(ctx, s, r, want)
	}
	if err := joinAll(ctx, s, r.Legs); err != nil {
		return Outcome{}, err
	}
	restart, err := s.Tx.StopClocks(ctx, r, *s.moment)
	defer restart()
	if err != nil {
		return Outcome{}, err
	}
	return e.send(ctx, s, r, want)
}
