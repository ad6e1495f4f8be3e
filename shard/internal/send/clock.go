package send

import (
	"context"
	"slices"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/guard"
	"github.com/shardgene/shardgene/shard/internal/route"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// All parts of one statement must see the same time. If it spans databases, the first of them is asked for the
// time, which then replaces NOW() and similar functions in the SQL. For what a table does by itself, such as ON
// UPDATE CURRENT_TIMESTAMP, each connection's clock is set to that time.

// AtOneMoment returns the session and the route with which to send an admitted statement. It asks
// for the time only if the statement needs it.
func (e *Sender) AtOneMoment(ctx context.Context, s *Session, r *route.Route) (*Session, *route.Route, error) {
	spans := len(r.Legs) > 1 || (r.InSteps && !r.Plan.NeedsColumns)
	if !spans || s.Moment != nil || (!r.Plan.ReadsClock() && !stampsRows(r)) {
		return s, r, nil
	}
	first := r.Base
	if len(r.Legs) > 0 {
		first = route.InShardOrder(r.Legs)[0].Shard.Target()
	}
	own := *s
	own.Moment, own.Prepared = new(dialect.Moment), false // the SQL never recurs
	err := e.aside(ctx, s, first, nil, func(ctx context.Context, conn dialect.Conn) (err error) {
		*own.Moment, err = e.Schema.Dialect.Now(ctx, conn)
		return err
	})
	if err != nil || !r.Plan.ReadsClock() {
		return &own, r, err
	}
	if r = r.Sending(e.Schema.Plans().At(r.Plan, *own.Moment)); !r.InSteps {
		r, err = e.Guard.Prepare(r, guard.Of(e.Topology, s.Tx), false) // its restricted SQL is made from the plan
	}
	return &own, r, err
}

// stampsRows reports whether a write may make one of its tables read the clock.
func stampsRows(r *route.Route) bool {
	return r.Plan.Kind == sqlplan.Write && slices.ContainsFunc(r.Legs, func(l route.Leg) bool { return l.Shard.Stamps(r.Plan) })
}

// sendAtMoment is send with the clocks of the route's connections stopped, if the statement needs that.
func (e *Sender) sendAtMoment(ctx context.Context, s *Session, r *route.Route, want Shape) (Answer, error) {
	if s.Moment == nil || s.Tx == nil || !stampsRows(r) {
		return e.send(ctx, s, r, want)
	}
	if err := joinAll(ctx, s, r); err != nil {
		return Answer{}, err
	}
	restart, err := s.Tx.StopClocks(ctx, r, *s.Moment)
	defer restart()
	if err != nil {
		return Answer{}, err
	}
	return e.send(ctx, s, r, want)
}
