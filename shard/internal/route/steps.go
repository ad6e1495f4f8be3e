package route

import (
	"context"
	"fmt"
	"slices"

	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/placement"
	"github.com/shardgene/shardgene/shard/internal/pushdown"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
	"github.com/shardgene/shardgene/shard/internal/topology"
)

// Step is what routing needs to know of a statement that is a step of another.
type Step struct {
	// Within, unless nil, holds the only genes that the other statement needs. A step without a key of its own goes to those.
	Within *sqlplan.Genes
	// Probe, unless nil, is the shard that it goes to, whatever it says.
	Probe *topology.Shard
	// These are as in pushdown.Step.
	Apart, Shipped bool
	Chosen         *sqlplan.Statement
}

// StepOf returns the Step for one of package pushdown. first is the shard for probes.
func StepOf(step pushdown.Step, within *sqlplan.Genes, first *topology.Shard) *Step {
	s := &Step{Within: within, Apart: step.Mode == pushdown.Apart, Shipped: step.Shipped, Chosen: step.Chosen}
	if step.Mode == pushdown.Probe {
		s.Probe = first
	}
	return s
}

// Within returns the genes to which the keys of a route InSteps limit it, or nil if they do not.
func (r *Route) Within() *sqlplan.Genes {
	if len(r.Legs) == 0 || r.Kind == Pinned || (r.Kind == Scatter && !r.confined) {
		return nil
	}
	var genes sqlplan.Genes
	for i := range r.Legs {
		genes.Unite(r.Legs[i].Genes)
	}
	return &genes
}

// Job returns what package pushdown needs to know of a route InSteps.
func (r *Route) Job(ctx context.Context, s *placement.Schema) pushdown.Job {
	return pushdown.Job{Schema: s, Plan: r.Plan, Args: r.Args, Keyed: r.Within() != nil, Scatters: HintsOf(ctx).Scatter || r.mayScatter || r.Kind == Pinned, ChooseFirst: r.choosesFirst}
}

// NoteSteps tells the route whether any of its steps was AutoScattered. They may have found a key that the statement seemed to lack.
func (r *Route) NoteSteps(autoScattered bool) {
	if r.AutoScattered && !autoScattered {
		r.Kind = Several
	}
	r.AutoScattered = autoScattered
}

func (r *routing) joinsHome() bool { return r.Plan.HomeTable != "" && !r.Direct }

// checkSplit decides how a statement over several databases runs: on each shard by itself, in steps, or not at all.
func (r *routing) checkSplit() error {
	plan, several := r.Plan, len(r.Legs) > 1
	if several && plan.Insert == nil {
		// One order for all statements, so that two transactions lock their rows alike.
		slices.SortFunc(r.Legs, func(a, b Leg) int { return a.Shard.Index - b.Shard.Index })
	}
	switch {
	case !several && !r.joinsHome():
		return nil
	case plan.Indivisible != "":
		return r.CannotMerge(plan.Indivisible)
	case several && plan.PagesByShardID && r.caller.Step == nil:
		return r.CannotMerge("it pages by an id that repeats on other shards")
	case len(r.Legs) != 1 && plan.GroupsByShardID && r.caller.Step == nil:
		return fault.Refuse(fault.ErrCannotMerge, r.Table(), "the statement spans databases, and groups rows by an id that repeats on other shards",
			"put the key beside that id in GROUP BY, DISTINCT or PARTITION BY")
	}
	r.restateAcross()
	switch plan = r.Plan; {
	case plan.Insert != nil && len(plan.Groups) == 0 && plan.Unsplittable == "":
	case r.Apart && len(plan.Groups) == 1, !r.joinsHome() && plan.Unsplittable == "" && (plan.Merge == nil || !plan.Merge.SortsText()):
		r.divideLists()
	case plan.Kind == sqlplan.Read && !r.Apart, plan.Limited:
		r.InSteps = true
	case len(plan.Groups) > 1:
		return fault.Refuse(fault.ErrCrossShardJoin, r.Table(), fmt.Sprintf("it writes by way of tables that are not tied by gene columns, and lie on the shards %q", r.Names()),
			"join them on the key or a number, or read the rows' numbers first")
	default:
		return r.CannotMerge(plan.Unsplittable)
	}
	return nil
}

// Rehearse routes the steps of a route InSteps, as far as the models tell what they are. It sends nothing.
// visit is passed each step's SQL and destinations, the last of which is the finish of a read.
func (r *Route) Rehearse(ctx context.Context, s *placement.Schema, caller Caller, maxRows int, visit func(sql string, to []string)) error {
	job, within, reached := r.Job(ctx, s), r.Within(), []Leg(nil)
	job.MaxRows = maxRows
	var autoScattered bool
	err := pushdown.Sketch(job, func(step pushdown.Step) error {
		var inner Route
		caller.Step = StepOf(step, within, nil)
		err := inner.Compute(ctx, s, &caller, s.Plans().Plan(step.SQL), step.Args)
		switch {
		case err != nil:
		case inner.InSteps:
			err = inner.Rehearse(ctx, s, caller, maxRows, visit)
		case (r.Plan.Limited || r.choosesFirst) && inner.Plan.Kind == sqlplan.Write:
			visit(step.SQL, r.Names()) // no row was chosen, so any of them may have one
		default:
			visit(step.SQL, inner.Names())
		}
		autoScattered = autoScattered || inner.AutoScattered
		for _, l := range inner.Legs {
			if !slices.ContainsFunc(reached, func(known Leg) bool { return known.Shard == l.Shard }) {
				reached = append(reached, l)
			}
		}
		return err
	}, func(finish sqlplan.Statement, atHome bool) {
		if atHome || len(r.Legs) == 0 {
			visit(finish.SQL, []string{r.Base.Name})
		} else {
			visit(finish.SQL, []string{r.Target().Name})
		}
	})
	r.NoteSteps(autoScattered)
	if err != nil {
		r.Refuse()
	} else if len(r.Legs) == 0 {
		r.Legs = reached
	}
	return err
}
