package route

import (
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/placement"
	"github.com/shardgene/shardgene/shard/internal/pool"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// Some statements are rewritten before they are routed and sent.

// WithoutHome reads shop.orders as orders, if shop is home. That is where the table was before it was sharded.
func WithoutHome(s *placement.Schema, home pool.Target, plan *sqlplan.Plan) *sqlplan.Plan {
	if sql, ok := plan.WithoutDatabase(func(name string) bool { return home.DB.IsCalled(s.Dialect, name) }); ok {
		return s.Plans().Plan(sql)
	}
	return plan
}

// compareAsNumbers rewrites each comparison of an integer with a text column of numbers, so that it is exact.
// A step is skipped, since its parent statement was rewritten already.
func (r *Request) compareAsNumbers() error {
	if !r.Plan.ComparesNumberText() || r.caller.Step != nil {
		return nil
	}
	exact, mixed := r.Plan.CompareAsNumbers(r.Args, placement.Spelling{Args: r.Args})
	if mixed != nil {
		return fault.Refuse(fault.ErrUnsupported, mixed.Table,
			"one comparison holds "+mixed.Name+" against both an integer and text", "pass only integers, or only strings")
	}
	if exact.SQL != "" {
		r.Plan, r.Args = r.schema.Plans().Plan(exact.SQL), exact.Args
	}
	return r.checkUnderstood()
}

// restateAcross switches to the plan's rewritten SQL for several databases. That changes no condition, so the
// legs stay valid.
func (r *Request) restateAcross() {
	if r.Plan.Across == "" || r.caller.Step != nil {
		return
	}
	if plan := r.schema.Plans().Plan(r.Plan.Across); plan.Problem == "" {
		r.Plan = plan
	}
}
