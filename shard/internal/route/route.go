// Package route decides where a statement goes.
//
// It takes a statement's plan, which tells what its SQL proves, and its arguments. It gives
// a [Route]: a [Kind], and one [Leg] for each shard. It sees no connection. Who owns a gene, and
// which gene a row with an old number or a look-up value has, come in through [Owners], [Resolver] and [Finder].
//
// Two invariants:
//  1. Every row that the statement could read or change has one of the genes of the route's legs.
//  2. No route stores a row, or gives it a new gene column, on a shard that does not own its gene.
//
// Where it cannot be sure of both, it refuses.
package route

import (
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/pool"
	"github.com/shardgene/shardgene/shard/internal/replica"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
	"github.com/shardgene/shardgene/shard/internal/table"
	"github.com/shardgene/shardgene/shard/internal/topology"
)

// Kind is the way in which a route was found.
type Kind int

// The kinds.
const (
	// Refused goes nowhere.
	Refused Kind = iota
	// Unsharded names no sharded table, and goes to Base as it is.
	Unsharded
	// Single has keys that all lead to one shard, and Several has keys that lead to more.
	Single
	Several
	// Scatter has no key, and goes to the owners of all genes.
	Scatter
	// Pinned goes to the shard that the caller has chosen, whatever its keys.
	Pinned
	// Empty can match no row. It goes to any one shard, which gives the result its columns.
	Empty
)

func (k Kind) String() string {
	return [...]string{"refused", "unsharded", "single", "several", "scatter", "pinned", "empty"}[k]
}

// Route is where one statement goes.
type Route struct {
	Kind Kind
	// Written is the plan of the caller's own text, if Compute has run. Plan is what is sent, which may be restated.
	Plan, Written *sqlplan.Plan
	// Args are the statement's, with each key given its column's type.
	Args []any
	// Legs is empty for an Unsharded route, which goes to Base.
	Legs []Leg
	Base pool.Target
	// Direct tells that the statement came through a Place.DB, whose shard is Base.
	Direct bool
	// Resolved holds the genes of each column's old numbers, if they were looked up.
	Resolved map[*table.Column]sqlplan.Genes
	// Stores holds the old numbers that the statement stores, with their rows' genes.
	Stores map[OldNumber]int
	// Indexed, unless nil, is what it writes into look-up columns.
	Indexed *Indexed
	// AutoScattered tells that it, or one of its steps, goes to every shard only because of Caller.AutoScatter.
	AutoScattered bool
	// OwnNumber, unless nil, is a column in which a new row brings an old number.
	OwnNumber *table.Column
	// Asked lists the replicas that it was sent to, once it has run.
	Asked []replica.Asked

	// InSteps tells that it is not sent as it is, but taken apart by package pushdown. Each step then gets a route of its own.
	// It has no legs if only the steps can tell where it goes.
	InSteps bool
	// Apart marks a step whose legs' rows are not merged.
	Apart bool

	// confined tells that a Scatter is only over the genes of the statement that it is a step of.
	confined bool
	// mayScatter tells that its steps need no key.
	mayScatter bool
	// loose tells that a row of another gene could match after all, such as the copy that a move has left.
	loose bool
	// found holds the genes of each look-up column's values, if they were looked up.
	found map[*table.Column]sqlplan.Genes
	// choosesFirst marks an UPDATE that is InSteps so that its rows can be read again.
	choosesFirst, dropUpsert bool
	// kept holds each shard's items of the plan's long lists.
	kept map[*topology.Shard][][]int32
	// firstLeg is room for the usual route to one shard.
	firstLeg [1]Leg
}

// Leg is a route's part on one shard.
type Leg struct {
	Shard *topology.Shard
	// Ownership is the reading of the shard's catalog that gave it Genes. It is nil on an Empty route.
	Ownership *topology.Ownership
	Genes     sqlplan.Genes
	// Rows lists the shard's rows of an INSERT. It is nil if the statement is sent whole.
	Rows []int
	// Narrow tells that the shard owns further genes, whose rows the caller does not want.
	Narrow bool
	// Guarded tells that Ownership cannot be gone by, so package guard asks the shard itself.
	Guarded bool
	// Restricted, unless nil, stands in for the route's plan, and sees only the rows of Genes.
	Restricted *sqlplan.Plan
}

// String gives the kind, and each shard with its genes, as in "several db1[1 5] db2[2]".
func (r *Route) String() string {
	parts := []string{r.Kind.String()}
	if r.InSteps {
		parts = append(parts, "in steps")
	}
	if r.Kind == Unsharded {
		parts = append(parts, r.Base.Name)
	}
	for _, l := range r.Legs {
		parts = append(parts, fmt.Sprint(l.Shard.Name, slices.Collect(l.Genes.All())))
	}
	return strings.ReplaceAll(strings.Join(parts, " "), " [", "[")
}

// Refuse takes the route's destinations away.
func (r *Route) Refuse() { r.Kind, r.Legs = Refused, nil }

// Table returns the first sharded table in the statement, or else the first at home.
func (r *Route) Table() string {
	if r.Plan.Table == nil {
		return r.Plan.HomeTable
	}
	return r.Plan.Table.Name
}

// Target returns the first destination.
func (r *Route) Target() pool.Target {
	if len(r.Legs) == 0 {
		return r.Base
	}
	return r.Legs[0].Shard.Target()
}

// Targets yields each destination.
func (r *Route) Targets() iter.Seq[pool.Target] {
	return func(yield func(pool.Target) bool) {
		more := r.Kind != Refused && yield(r.Target())
		for i := 1; more && i < len(r.Legs); i++ {
			more = yield(r.Legs[i].Shard.Target())
		}
	}
}

// Names returns the destinations' names.
func (r *Route) Names() []string {
	names := make([]string, 0, len(r.Legs))
	for to := range r.Targets() {
		names = append(names, to.Name)
	}
	return names
}

// Writes tells that the statement writes or locks rows.
func (r *Route) Writes() bool { return r.Plan.Kind == sqlplan.Write || r.Plan.Locks }

// Merges reports whether it is a read whose legs' rows are combined without steps.
func (r *Route) Merges() bool {
	return len(r.Legs) > 1 && !r.InSteps && !r.Apart && r.Plan.Kind == sqlplan.Read
}

// Unkeyed tells that the statement's own conditions do not keep it to its legs' genes.
func (r *Route) Unkeyed() bool { return r.Kind == Scatter || r.Kind == Pinned || r.loose }

// Guarded tells that some leg is.
func (r *Route) Guarded() bool {
	for i := range r.Legs {
		if r.Legs[i].Guarded {
			return true
		}
	}
	return false
}

// Add sends a gene to the shard that owns it by o, and returns the index of that shard's leg.
func (r *Route) Add(gene int, s *topology.Shard, o *topology.Ownership) int {
	i := 0
	for i < len(r.Legs) && r.Legs[i].Shard != s {
		i++
	}
	if i == len(r.Legs) {
		r.Legs = append(r.Legs, Leg{Shard: s, Ownership: o})
	}
	l := &r.Legs[i]
	l.Genes.Add(gene)
	l.Guarded = l.Guarded || l.Ownership.Version != o.Version // its catalog has changed between two genes
	return i
}

// PlanOf returns the plan that a leg runs.
func (r *Route) PlanOf(l *Leg) *sqlplan.Plan {
	if l.Restricted != nil {
		return l.Restricted
	}
	return r.Plan
}

// ShareOf returns what a leg's SQL is made from.
func (r *Route) ShareOf(l *Leg) sqlplan.Share {
	share := sqlplan.Share{Suffix: l.Shard.Suffix, Args: r.Args}
	if r.kept != nil && len(r.PlanOf(l).Lists) == len(r.Plan.Lists) {
		share.Kept = r.kept[l.Shard]
	}
	return share
}

// Statement returns the SQL of a route with one destination.
func (r *Route) Statement() sqlplan.Statement {
	if len(r.Legs) == 0 {
		return sqlplan.Statement{SQL: r.Plan.SQL, Args: r.Args}
	}
	return r.StatementOf(&r.Legs[0])
}

// StatementOf returns the SQL for one leg.
func (r *Route) StatementOf(l *Leg) sqlplan.Statement {
	if l.Rows != nil {
		return r.Plan.RenderInsert(r.ShareOf(l), l.Rows, !r.dropUpsert)
	}
	return r.PlanOf(l).Render(r.ShareOf(l))
}

// CannotMerge returns the refusal of a statement over several shards.
func (r *Route) CannotMerge(why string) error {
	return fault.Refuse(fault.ErrCannotMerge, r.Table(), "the statement spans databases, and "+why,
		"limit it to one owner, or run it with cluster.Each and combine the results")
}
