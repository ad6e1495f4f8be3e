package route

import (
	"slices"

	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
	"github.com/shardgene/shardgene/shard/internal/topology"
)

// Steps is what the steps of a statement inherit from its route.
type Steps struct {
	// Keyed is true if they need only the genes of the route's legs.
	Keyed bool
	// MayScatter is true if they need no key.
	MayScatter bool
	// ChooseFirst marks an UPDATE that runs in steps so that its rows can be read again.
	ChooseFirst bool
	// ReadsFirst marks a write that reads in other databases than it writes, or whose values must be seen before it does.
	ReadsFirst bool
	// Plan, unless nil, is the route's plan without the locks that were added to it.
	Plan *sqlplan.Plan
}

// Step is what routing needs to know of a statement that is a step of another.
type Step struct {
	// Within, if not nil, holds the only genes that the parent statement needs. A step without a key of its own
	// goes to those.
	Within *sqlplan.Genes
	// Probe, if not nil, is the shard that the step goes to, whatever its conditions.
	Probe *topology.Shard
	// Settled is true if the parent has waited for other transactions' commits on the step's behalf.
	Settled bool
	// Locking, unless nil, is set for the steps of a write that ReadsFirst, and for their steps.
	Locking *sqlplan.Locking
	// These are as in pushdown.Step.
	Apart, Shipped, Typed bool
	Chosen                *sqlplan.Statement
	Regroup               *sqlplan.Regroup
}

// Within returns the genes to which the route's keys limit its steps, or nil if there is no such limit.
func (r *Route) Within() *sqlplan.Genes {
	if !r.Steps.Keyed {
		return nil
	}
	var genes sqlplan.Genes
	for i := range r.Legs {
		genes.Unite(r.Legs[i].Genes)
	}
	return &genes
}

// AsWritten returns the route with only the destinations that are known to be written, for a caller who sends no steps.
func (r *Route) AsWritten() *Route {
	switch plan := r.Plan; {
	case !r.Steps.ReadsFirst:
	case plan.Changes == nil && !plan.DeletesSharded:
		return AtBase(r.Base, plan)
	case len(r.Legs) == 0 || len(plan.Groups) != 1 || plan.MovesRows:
		return r.To(Destination{Kind: Empty, Legs: r.Legs[:min(len(r.Legs), 1)], Base: r.Base})
	}
	return r
}

func (r *Request) joinsHome() bool { return r.Plan.HomeTable != "" && !r.Direct }

// checkSplit decides how a statement over several databases runs: on each shard by itself, in steps, or not at all.
func (r *Request) checkSplit() error {
	plan, several := r.Plan, len(r.Legs) > 1
	if several && plan.Insert == nil {
		slices.SortFunc(r.Legs, byShardIndex)
	}
	switch {
	case !several && !r.joinsHome() && !plan.MovesRows:
		return nil
	case plan.Indivisible != "":
		return r.CannotMerge(plan.Indivisible)
	case several && plan.PagesByShardID && r.caller.Step == nil:
		return r.CannotMerge("it pages by an id that repeats on other shards")
	case len(r.Legs) != 1 && plan.GroupsByShardID && r.caller.Step == nil:
		return fault.Refuse(fault.ErrCannotMerge, r.Table(),
			"the statement spans databases, and groups rows by an id that repeats on other shards",
			"put the key beside that id in GROUP BY, DISTINCT or PARTITION BY")
	}
	r.restateAcross()
	switch plan = r.Plan; {
	case plan.MovesRows || (plan.Kind == sqlplan.Write && r.joinsHome()):
		r.readFirst()
	case plan.Insert != nil && len(plan.Groups) == 0 && plan.Unsplittable == "":
	case r.Apart && len(plan.Groups) == 1, !r.joinsHome() && plan.Unsplittable == "" && (plan.Merge == nil || !plan.Merge.SortsText()):
		r.divideLists()
	case plan.Kind == sqlplan.Read && !r.Apart, plan.Limited:
		r.InSteps = true
	case plan.Kind == sqlplan.Write:
		r.readFirst()
	default:
		return r.CannotMerge(plan.Unsplittable)
	}
	return nil
}

func (r *Request) readFirst() { r.InSteps, r.Steps.ReadsFirst = true, true }

func (r *Request) locking() *sqlplan.Locking {
	if r.caller.Step == nil {
		return nil
	}
	return r.caller.Step.Locking
}

// lockForWrite makes a read that serves a write lock its rows.
func (r *Request) lockForWrite() {
	if r.locking() == nil || r.Plan.Kind != sqlplan.Read || r.InSteps || r.Probe {
		return
	}
	r.Shares = true
	if plan := r.schema.Plans().Plan(r.schema.Plans().Locked(r.Plan.SQL, r.locking())); plan != r.Plan {
		r.Steps.Plan, r.Plan = r.Plan, plan
		for i := range r.Legs {
			r.Legs[i].kept = nil
		}
		if len(r.Legs) > 1 {
			r.divideLists() // a read that locks has more of them
		}
	}
}
