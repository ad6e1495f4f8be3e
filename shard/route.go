package shard

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// route is where one statement goes.
type route struct {
	plan *sqlplan.Plan
	args []any
	// slots is empty for a statement that goes to unrouted as it is.
	slots    []*slot
	unrouted target
	// rows is parallel to slots, for an INSERT that is divided or loses its upsert.
	rows       [][]int
	dropUpsert bool
	// vacuous tells that no row can match, so any shard gives the answer.
	vacuous bool
	// scattered tells that it goes to all shards, and unkeyed that its conditions do not keep it to its genes.
	scattered, unkeyed bool
	legs               []leg
	// found holds the genes of each column's old numbers, if they were looked up.
	found map[*sqlplan.Column]sqlplan.Genes
	// stores holds the old numbers that the statement stores, with their genes.
	stores map[oldNumber]int
	// assigned holds the genes that an UPDATE gives its rows.
	assigned sqlplan.Genes
	// direct tells that it comes through a Place.DB.
	direct bool
	// firstLeg is room for the usual route to one shard.
	firstLeg [1]leg
}

// target returns the destination of a route that has only one.
func (r *route) target() target {
	if len(r.slots) == 0 {
		return r.unrouted
	}
	return r.slots[0].target()
}

// targets yields each destination.
func (r *route) targets() iter.Seq[target] {
	return func(yield func(target) bool) {
		for i := 0; i < max(len(r.slots), 1); i++ {
			to := r.unrouted
			if len(r.slots) > 0 {
				to = r.slots[i].target()
			}
			if !yield(to) {
				return
			}
		}
	}
}

// statement returns the SQL for the slot at index i.
func (r *route) statement(i int) sqlplan.Statement {
	switch {
	case len(r.slots) == 0:
		return sqlplan.Statement{SQL: r.plan.SQL, Args: r.args}
	case r.rows != nil:
		return r.plan.RenderInsert(r.slots[i].suffix, r.args, r.rows[i], !r.dropUpsert)
	}
	return r.planFor(i).Render(r.slots[i].suffix, r.args)
}

func (r *route) planFor(i int) *sqlplan.Plan {
	if l := r.leg(r.slots[i]); l != nil && l.plan != nil {
		return l.plan
	}
	return r.plan
}

// add sends a gene to a slot on that slot's word, and returns the slot's index on the route.
func (r *route) add(gene int, s *slot, w *word) int {
	l := r.leg(s)
	if l == nil {
		r.legs = append(r.legs, leg{slot: s, word: w})
		l = &r.legs[len(r.legs)-1]
	}
	l.genes.Add(gene)
	l.guarded = l.guarded || l.word.version != w.version
	i := slices.Index(r.slots, s)
	switch {
	case i >= 0:
		return i
	case r.slots == nil:
		r.slots = s.alone
	default:
		r.slots = append(r.slots, s) // alone has no spare room, so it is not written to
	}
	return len(r.slots) - 1
}

func (r *route) table() string {
	if r.plan.Table == nil {
		return r.plan.HomeTable
	}
	return r.plan.Table.Name
}

// route fills in r, which must be zero but for its plan.
func (c *conn) route(ctx context.Context, r *route, args []any) error {
	r.args, r.unrouted, r.legs, r.direct = args, c.unrouted(), r.firstLeg[:0], c.direct.slot != nil
	if r.plan.Table == nil || (c.direct.slot != nil && r.plan.Problem != "") {
		return nil
	}
	if err := c.checkRoutable(r); err != nil {
		return err
	}
	r.args = retype(r.plan, args)
	pin, err := c.pin(ctx)
	if err == nil && c.cluster.cfg.hasOld() {
		err = c.locate(ctx, r, pin.slot != nil)
	}
	if err != nil {
		return err
	}
	if r.plan.Insert != nil {
		err = c.routeInsert(ctx, r, pin)
	} else {
		err = c.checkAssignments(ctx, r, nil)
	}
	switch {
	case err != nil:
		return err
	case pin.slot != nil && r.plan.Insert != nil:
		return nil
	case pin.slot != nil:
		err = c.routePinned(ctx, r, pin)
	default:
		if err = c.routeGroups(ctx, r); err == nil {
			err = c.checkSplit(r)
		}
	}
	for _, a := range r.plan.Assignments {
		for i := 0; i < len(r.slots) && err == nil; i++ {
			err = c.checkKeyFits(r, r.slots[i], a.Column, a.Value)
		}
	}
	return err
}

func (c *conn) checkRoutable(r *route) error {
	plan := r.plan
	switch {
	case c.cluster.closed.Load():
		return ErrClosed
	case c.foreign != nil:
		return refuse(ErrUnsupported, r.table(), "the statement is on a connection that is tied to one database",
			"use db.Transaction in place of db.Connection, and call db.Use before making sessions or adding plugins that swap connections")
	case plan.Problem != "":
		return refuse(ErrUnsupported, r.table(), "the SQL is not understood: it has "+plan.Problem,
			"rewrite it with placeholders for values, use cluster.AutoMigrate for the schema, or run it on each shard's Place.DB")
	case plan.Suffix != "" && (c.direct.slot == nil || plan.Suffix != sqlplan.Fold(c.direct.slot.suffix)):
		return refuse(ErrUnsupported, r.table(), "the statement names it with the suffix "+plan.Suffix, "leave the suffix out, or use that shard's Place.DB")
	case plan.HomeTable != "" && c.direct.slot == nil:
		return refuse(ErrCrossShardJoin, r.table(), fmt.Sprintf("the statement also names %q, which is in the home database", plan.HomeTable),
			"use Preload or two queries")
	case plan.Params() != len(r.args) || slices.ContainsFunc(r.args, isNamedArg):
		return refuse(ErrUnsupported, r.table(), fmt.Sprintf("its %d placeholders do not match its %d arguments", plan.Params(), len(r.args)),
			`give one plain argument for each "?", and keep "?" out of literals and comments`)
	}
	return nil
}

// genes evaluates a condition. An old number that was not looked up may have any gene.
func (r *route) genes(c *Cluster, cond *sqlplan.Cond) sqlplan.Genes {
	return cond.Genes(func(column *sqlplan.Column, v sqlplan.Value) int {
		return c.matchedGene(column, scalarIn(column, v, r.args))
	}, func(column *sqlplan.Column) sqlplan.Genes {
		genes, ok := r.found[column]
		genes.Any = !ok
		return genes
	})
}

func (c *conn) routeGroups(ctx context.Context, r *route) error {
	cluster := c.cluster
	for _, group := range r.plan.Groups {
		genes := r.genes(cluster, group.Cond)
		if genes.Any {
			if !hintsOf(ctx).scatter {
				return noShardKey(r, group.Table)
			}
			r.scattered, r.unkeyed = true, true
			for gene := range cluster.lastOwner {
				genes.Add(gene)
			}
		}
		for gene := range genes.All() {
			owner, w, err := c.owner(ctx, gene)
			if err != nil {
				return err
			}
			r.add(gene, owner, w)
		}
	}
	if len(r.slots) > 0 {
		return nil
	}
	s, err := c.anySlot(ctx)
	// A row with an old number may yet turn up, and must then be where its new key leads.
	for gene := range r.assigned.All() {
		if r.found != nil {
			s, _, err = c.owner(ctx, gene)
		}
	}
	if err == nil {
		r.slots, r.vacuous = s.alone, true
	}
	return err
}

func noShardKey(r *route, table *sqlplan.Table) error {
	names := make([]string, len(table.Carriers))
	for i, column := range table.Carriers {
		names[i] = column.Name
	}
	carriers := strings.Join(names, " or ")
	if len(r.plan.Groups) > 1 && slices.ContainsFunc(r.plan.Groups, func(g sqlplan.Group) bool { return g.Cond != nil }) {
		return refuse(ErrCrossShardJoin, table.Name, "it has no key of its own and is not tied to the statement's other tables",
			"join it on "+carriers+", or use two queries")
	}
	hint := "shard.Scatter(ctx)"
	if r.plan.Kind == sqlplan.Write {
		hint = "cluster.Each"
	}
	return refuse(ErrNoShardKey, table.Name, "no condition limits "+carriers+" to given integers or decimal strings",
		"add one with = or IN, or ask all shards with "+hint)
}

func (c *conn) checkSplit(r *route) error {
	if len(r.slots) < 2 {
		return nil
	}
	if len(r.plan.Groups) > 1 {
		return refuse(ErrCrossShardJoin, r.table(), fmt.Sprintf("its tables are not tied by gene columns and lie on the shards %q", slotNames(r.slots)),
			"join them on the key or a number, or use two queries")
	}
	if r.plan.Unsplittable != "" {
		return cannotMerge(r, r.plan.Unsplittable)
	}
	if r.rows == nil {
		// One order for all statements, so that transactions take their connections alike.
		r.slots = slices.DeleteFunc(slices.Clone(c.cluster.slots), func(s *slot) bool { return !slices.Contains(r.slots, s) })
	}
	return nil
}

func cannotMerge(r *route, why string) error {
	return refuse(ErrCannotMerge, r.table(), "the statement spans shards, and "+why,
		"limit it to one owner, or run it with cluster.Each and combine the results")
}
