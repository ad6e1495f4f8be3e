package route

import (
	"database/sql/driver"
	"fmt"
	"slices"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/placement"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
	"github.com/shardgene/shardgene/shard/internal/table"
	"github.com/shardgene/shardgene/shard/internal/topology"
)

// Indexed is what a statement writes into the look-up columns of one table.
type Indexed struct {
	Table *table.Table
	// Values are stored if the statement changes any row. If its Changes are Tolerant or Joins, only some may be
	// stored.
	Values []Written
	// Rows holds conditions that select the rows whose values must be read back from the database.
	Rows []sqlplan.Statement
}

// Written is a value for a look-up column in a row of the gene.
type Written struct {
	Column *table.Column
	Value  driver.Value
	Gene   int
}

// CheckKept refuses a write to a column that the Ownership shows to have a look-up index, and the config does not.
func (r *Route) CheckKept(s *placement.Schema, o *topology.Ownership) error {
	for _, l := range o.Lookups {
		if r.Plan.Changes.Writes(l.Table, l.Column) && s.Named(l.Table).Lookup(l.Column) == nil {
			return fault.Refuse(fault.ErrCatalog, l.Table,
				fmt.Sprintf("the column %s has a look-up index, which this config would not keep", l.Column),
				"list it in Table.Lookups, or run shardgene lookup drop")
		}
	}
	return nil
}

// noteIndexed works out which look-up values the statement writes, and sets Indexed. If it cannot, it makes
// the statement run in steps, or refuses it.
func (r *Request) noteIndexed() error {
	changes := r.Plan.Changes
	if changes == nil || r.InSteps {
		return nil
	}
	for i := range r.Legs {
		if o := r.Legs[i].Ownership; o != nil {
			if err := r.CheckKept(r.schema, o); err != nil {
				return err
			}
		}
	}
	switch {
	case !changes.Inserts && len(changes.Lookups) > 0:
		return r.noteUpdated(changes)
	case !changes.Inserts || len(changes.Tables[0].Lookups) == 0:
		return nil
	case r.Plan.Insert == nil:
		r.noteCopied(changes)
		return nil
	}
	return r.noteInserted(changes)
}

// storedAs is placement.StoredAs for one of the route's shards. The value is nil if it gets no entry.
func (r *Request) storedAs(l *Leg, column *table.Column, v sqlplan.Value, args []any) (_ driver.Value, sure bool) {
	var oldBelow int64
	if record := l.Ownership.Lookup(column.Table, column.Name); record != nil {
		oldBelow = record.OldBelow
	}
	arg, ok := placement.ArgumentOf(v, args)
	if ok && column.Role != table.Plain && !r.schema.HasEntry(column, arg, oldBelow) {
		return nil, true
	}
	stored, server := l.Shard.Stored(column), l.Shard.DB.Server()
	if server == nil { // a Reporter's shard has no stored columns, so use the model
		return arg, ok || v.Kind == sqlplan.Default
	}
	if stored == nil {
		l.Shard.InspectAgain() // the column may have been added since
		return nil, false
	}
	return r.schema.StoredAs(stored, server, v, args)
}

func (r *Request) legOf(gene int) *Leg {
	return &r.Legs[slices.IndexFunc(r.Legs, func(l Leg) bool { return l.Genes.Has(gene) })]
}

func (r *Request) noteInserted(changes *sqlplan.Changes) error {
	insert := r.Plan.Insert
	indexed, carriers := Indexed{Table: insert.Table}, insert.Table.Carriers
	unsure := map[*table.Column][]driver.Value{}
	var genes sqlplan.Genes
	for _, row := range insert.Rows(r.Args) {
		values := placement.RowValues(make([]placement.Scalar, 0, 4), insert.Table, row)
		r.schema.Inherit(r.found.Parents, insert.Table, values)
		gene, _ := r.schema.PlaceNew(insert.Table, values) // insert has already checked it
		genes.Add(gene)
		for i, column := range insert.Table.Lookups {
			value, sure := r.storedAs(r.legOf(gene), column, row.Values[len(carriers)+i], row.Args)
			switch {
			case !sure && (insert.Rewrites || changes.Set[dialect.Fold(column.Name)]):
				return r.cannotIndex("the upsert has a value for "+column.Name+" that the database may convert, cut or compute",
					"pass it as an argument that fits the column")
			case !sure:
				at := identifying(carriers, values)
				arg, _ := placement.ArgumentOf(row.Values[at], row.Args)
				unsure[carriers[at]] = append(unsure[carriers[at]], arg)
			case value != nil:
				indexed.Values = append(indexed.Values, Written{column, value, gene})
			}
		}
	}
	for _, column := range carriers {
		indexed.Rows = append(indexed.Rows, sqlplan.Among(column.Name, unsure[column])...)
	}
	for _, a := range changes.Lookups {
		for gene := range genes.All() {
			value, sure := r.storedAs(r.legOf(gene), a.Column, a.Value, r.Args)
			// The conflicting row is found again by its unique values, so they must be known.
			if !sure || (value == nil && a.Column.Role == table.Plain && a.Column.UniqueAlone) {
				return r.cannotIndex("the upsert sets "+a.Column.Name+" to NULL, or to a value that only the database can tell",
					"use clause.AssignmentColumns, or update it in a statement of its own")
			}
			if value != nil {
				indexed.Values = append(indexed.Values, Written{a.Column, value, gene})
			}
		}
	}
	if len(indexed.Values)+len(indexed.Rows) > 0 {
		r.Indexed = &indexed
	}
	return nil
}

// identifying returns the index of the gene column that best identifies an inserted row.
func identifying(carriers []*table.Column, values []placement.Scalar) int {
	best := -1
	for i, column := range carriers {
		if (!values[i].Blank() || column.Role == table.Key) && (best < 0 || (column.UniqueAlone && !carriers[best].UniqueAlone)) {
			best = i
		}
	}
	return best
}

// noteCopied makes an INSERT ... SELECT read its rows first, if they have values for a look-up column.
func (r *Request) noteCopied(changes *sqlplan.Changes) {
	for _, column := range changes.Tables[0].Lookups {
		name := dialect.Fold(column.Name)
		for i := 0; i < len(r.Legs) && r.Kind != Empty; i++ {
			_, sure := r.storedAs(&r.Legs[i], column, sqlplan.Value{Kind: sqlplan.Default}, nil)
			if !sure || changes.Named[name] || changes.Set[name] {
				r.readFirst()
			}
		}
	}
}

// noteUpdated is noteIndexed for an UPDATE. The values are known if they are constants and the rows have one
// gene. Otherwise the rows are selected first, and read back afterwards.
func (r *Request) noteUpdated(changes *sqlplan.Changes) error {
	if r.Kind == Empty {
		r.Unkeyed = true // a row inserted since the look-up must not get a value without an entry
		return nil
	}
	indexed, known := Indexed{Table: changes.Lookups[0].Table}, true
	oneGene := len(r.Legs) == 1 && r.Legs[0].Genes.Len() == 1 && !r.Unkeyed
	for n, a := range changes.Lookups {
		for i := range r.Legs {
			value, sure := r.storedAs(&r.Legs[i], a.Column, a.Value, r.Args)
			if sure && value == nil {
				continue
			}
			setTwice := slices.ContainsFunc(changes.Lookups[n+1:], func(later sqlplan.Assignment) bool { return later.Column == a.Column })
			known = known && sure && oneGene && !setTwice && a.Table == indexed.Table
			for gene := range r.Legs[i].Genes.All() {
				indexed.Values = append(indexed.Values, Written{a.Column, value, gene})
				break
			}
		}
	}
	setsID := func(c *table.Column) bool { return c.Primary && changes.Set[dialect.Fold(c.Name)] }
	switch step := r.caller.Step; {
	case len(indexed.Values) == 0:
		return nil
	case known:
	case slices.ContainsFunc(indexed.Table.InOrder, setsID):
		return r.cannotIndex("the UPDATE sets a look-up column for several genes or by an expression, and also sets the primary key",
			"update that column in a statement of its own")
	case changes.Joins:
		r.readFirst()
		return nil
	case step != nil && step.Chosen != nil:
		indexed.Values, indexed.Rows = nil, []sqlplan.Statement{*step.Chosen}
	default:
		r.InSteps, r.Steps.ChooseFirst = true, true
		return nil
	}
	r.Indexed = &indexed
	return nil
}

func (r *Request) cannotIndex(cause, remedy string) error {
	return fault.Refuse(fault.ErrUnsupported, r.Table(), cause+", so its look-up index could not be kept", remedy)
}
