package engine

import (
	"context"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/route"
	"github.com/shardgene/shardgene/shard/internal/send"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// SQL_CALC_FOUND_ROWS leaves a count for the FOUND_ROWS() that follows. One shard's connection keeps it as usual.
// Across databases the rows are counted by a further query, and the transaction keeps the count.

// recallFoundRows returns the plan to run for a statement that may call FOUND_ROWS().
func (e *Engine) recallFoundRows(s *send.Session, plan *sqlplan.Plan) (*sqlplan.Plan, error) {
	switch {
	case !plan.Reads(sqlplan.LastRead) || s.Tied || s.Direct != nil:
	case s.Tx != nil:
		if count, ok := s.Tx.FoundRows(); ok {
			return e.Schema.Plans().Plan(plan.WithFoundRows(count)), nil
		}
	case e.countedOnShards.Load():
		return plan,
			fault.Refuse(fault.ErrUnsupported, "", "FOUND_ROWS() would ask home, and this program uses SQL_CALC_FOUND_ROWS on sharded tables",
				"run both statements in one db.Transaction, or use Count")
	}
	return plan, nil
}

// countRows counts the rows of a successful read with SQL_CALC_FOUND_ROWS, if no single connection has the count.
func (e *Engine) countRows(ctx context.Context, s *send.Session, r *route.Route) {
	switch {
	case r.Plan.Table == nil || r.Direct:
	case s.Tx == nil:
		e.countedOnShards.Store(true)
	case !r.Plan.CountsRows:
		count := e.Schema.Plans().CountOf(r.Plan, r.Args)
		out, err := e.run(ctx, e.newStatement(s, count, send.InMemory))
		// If that fails, no connection has the count, and so FOUND_ROWS() is refused.
		if s.Tx.ForgetLastStatement(); err == nil && len(out.whole.Rows) == 1 {
			if n, ok := dialect.AsInteger(out.whole.Rows[0][0]); ok {
				s.Tx.NoteFoundRows(n)
			}
		}
	}
}
