package route

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strings"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/placement"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
	"github.com/shardgene/shardgene/shard/internal/table"
)

func isNamedArg(arg any) bool {
	_, named := arg.(sql.NamedArg)
	return named
}

func (r *Request) checkUnderstood() error {
	switch plan := r.Plan; {
	case r.caller.Tied:
		return fault.Refuse(fault.ErrUnsupported, r.Table(), "the statement is on a connection that is tied to one database",
			"use db.Transaction in place of db.Connection, and call db.Use before making sessions or adding plugins that swap connections")
	case plan.Problem != "" && !plan.NeedsColumns:
		return fault.Refuse(fault.ErrUnsupported, r.Table(), "the SQL is not understood: it has "+plan.Problem,
			"rewrite it with placeholders for values, use shardgene migrate for the schema and for TRUNCATE, or run it on each shard's Place.DB")
	case plan.Suffix != "" && (!r.Direct || plan.Suffix != dialect.Fold(r.caller.Direct.Shard.Suffix)):
		return fault.Refuse(fault.ErrUnsupported, r.Table(), "the statement names it with the suffix "+plan.Suffix,
			"leave the suffix out, or use that shard's Place.DB")
	case r.joinsHome() && plan.Kind == sqlplan.Read && plan.Locks && r.locking() == nil:
		return fault.Refuse(fault.ErrCrossShardJoin, r.Table(),
			fmt.Sprintf("the statement locks rows, and also names %q, which is in the home database", plan.HomeTable),
			"read what it needs first, and pass that as arguments")
	case plan.Params() != len(r.Args) || slices.ContainsFunc(r.Args, isNamedArg):
		return fault.Refuse(fault.ErrUnsupported, r.Table(),
			fmt.Sprintf("its %d placeholders do not match its %d arguments", plan.Params(), len(r.Args)),
			`give one plain argument for each "?", and keep "?" out of literals and comments`)
	}
	return nil
}

func (r *Request) geneOf(column *table.Column, v sqlplan.Value) int {
	return r.schema.GeneOf(column, v, r.Args)
}

// genes evaluates a condition. A value that was not looked up may have any gene.
func (r *Request) genes(cond *sqlplan.Cond) sqlplan.Genes { return r.genesGiven(cond, r.found.Values) }

func (r *Request) genesGiven(cond *sqlplan.Cond, found map[*table.Column]sqlplan.Genes) sqlplan.Genes {
	return cond.Genes(r.geneOf, func(column *table.Column) sqlplan.Genes {
		genes, known := r.found.Old[column]
		if !known {
			genes, known = found[column]
		}
		genes.Any = !known
		return genes
	})
}

// hasConditions reports whether some table of the statement has a condition on a gene column.
func (r *Request) hasConditions() bool {
	return slices.ContainsFunc(r.Plan.Groups, func(g sqlplan.Group) bool { return g.Cond != nil })
}

// byConditions adds the genes that the statement's conditions allow.
func (r *Request) byConditions(ctx context.Context) error {
	scatter := false
	for _, group := range r.Plan.Groups {
		genes := r.genes(group.Cond)
		scatter = scatter || genes.Any || (r.confined && r.found.Values != nil)
		switch step := r.caller.Step; {
		case !genes.Any:
		case step != nil && step.Within != nil:
			genes, r.confined, r.Unkeyed = *step.Within, true, true
		case HintsOf(ctx).Scatter && r.Plan.PicksByShardID && step == nil:
			return byShardID(group.Table)
		case HintsOf(ctx).Scatter, r.lacksKeyByTypo(group):
			genes, r.Steps.MayScatter = r.allGenes(), true
		case r.caller.AutoScatter && (r.Plan.NamesShardID || r.Plan.PicksByShardID):
			return byShardID(group.Table)
		case r.caller.AutoScatter && !HintsOf(ctx).NoScatter:
			genes, r.Steps.MayScatter, r.AutoScattered = r.allGenes(), true, true
		case r.joinsHome():
			// A condition on the table at home may give its steps a key.
			r.Kind, r.Legs = Several, nil
			return nil
		default:
			return r.noShardKey(group.Table)
		}
		for gene := range genes.All() {
			owner, ownership, err := r.caller.Owners.Owner(ctx, gene)
			if err != nil {
				return err
			}
			r.Add(gene, owner, ownership)
		}
	}
	switch {
	case len(r.Legs) == 0:
		return r.empty(ctx)
	case scatter:
		r.Kind = Scatter
	case len(r.Legs) == 1:
		r.Kind = Single
	default:
		r.Kind = Several
	}
	return nil
}

func byShardID(table *table.Table) error {
	return fault.Refuse(fault.ErrNoShardKey, table.Name, "it chooses rows by an id that repeats on other shards, and has no key",
		"add a condition on the key, or list that id in ShortIDs in the place of PerShard")
}

// lacksKeyByTypo reports whether the group has no key only because it compares a number column with text that
// is not a valid number.
func (r *Request) lacksKeyByTypo(group sqlplan.Group) bool {
	return !group.Cond.Genes(func(column *table.Column, v sqlplan.Value) int {
		if placement.IsTypedNumber(column, v, r.Args) {
			return sqlplan.NoGene
		}
		return r.geneOf(column, v)
	}, func(*table.Column) sqlplan.Genes { return sqlplan.Genes{Any: true} }).Any
}

func (r *Request) allGenes() (all sqlplan.Genes) {
	for gene := range r.schema.Layout.Capacity().Genes {
		all.Add(gene)
	}
	return all
}

func (r *Request) empty(ctx context.Context) error {
	s, err := r.caller.Owners.AnyShard(ctx)
	// A row with an old number may still be inserted, so use the shard that the newly assigned key leads to.
	if r.found.Old != nil {
		for gene := range r.assigned.All() {
			if s, _, err = r.caller.Owners.Owner(ctx, gene); err != nil {
				return err
			}
		}
	}
	r.Kind, r.Legs = Empty, append(r.Legs, Leg{Shard: s})
	return err
}

func (r *Request) noShardKey(table *table.Table) error {
	names := make([]string, len(table.Carriers))
	for i, column := range table.Carriers {
		names[i] = column.Name
	}
	columns := strings.Join(names, " or ")
	if len(r.Plan.Groups) > 1 && r.hasConditions() {
		return fault.Refuse(fault.ErrCrossShardJoin, table.Name, "it has no key of its own and is not tied to the statement's other tables",
			"give it one, join it on "+columns+", or ask all shards with shard.Scatter(ctx)")
	}
	hint := "shard.Scatter(ctx)"
	if r.Plan.Kind == sqlplan.Write {
		hint = "cluster.Each"
	}
	if !r.caller.AutoScatter {
		hint += " or Config.AutoScatter"
	}
	return fault.Refuse(fault.ErrNoShardKey, table.Name, "no condition limits "+columns+" to given integers or decimal strings",
		"add one with = or IN, list the column that you search by in Table.Lookups, or ask all shards with "+hint)
}

// checkShards runs the checks that depend on the chosen shards, such as whether a value fits their columns.
func (r *Request) checkShards() error {
	for _, t := range r.Plan.ByName {
		for i := 0; i < len(r.Legs) && !r.Direct; i++ {
			if err := r.Legs[i].Shard.Objection(t); err != nil {
				return err
			}
		}
	}
	for _, a := range r.Plan.Assignments {
		for i := range r.Legs {
			if err := r.checkFits(&r.Legs[i], a.Column, placement.ScalarIn(a.Column, a.Value, r.Args)); err != nil {
				return err
			}
		}
	}
	for _, c := range r.Plan.Copies {
		for i := range r.Legs {
			if err := r.checkCopyFits(&r.Legs[i], c); err != nil {
				return err
			}
		}
	}
	if r.Plan.NamedLock && (len(r.Legs) > 1 || r.InSteps || !r.Target().DB.SameAs(r.Base.DB)) {
		return fault.Refuse(fault.ErrUnsupported, r.Table(),
			"a named lock on a shard would not keep out those who take it at home", "take the lock in a statement of its own")
	}
	return nil
}
