package placement

import (
	"iter"

	"github.com/shardgene/shardgene/shard/internal/sqlplan"
	"github.com/shardgene/shardgene/shard/internal/table"
)

// An old number has no gene. So a new row without a key, whose parent is old, gets the gene of that parent's row.

// OldParents yields the old parents of a new row of a table that Inherits, unless another column gives its gene.
func (r *Rules) OldParents(t *table.Table, values []Scalar) iter.Seq2[*table.Column, *Scalar] {
	return func(yield func(*table.Column, *Scalar) bool) {
		var old []int
		for i := 0; t.Inherits && i < len(values); i++ {
			switch gene := r.MatchedGene(t.Carriers[i], values[i]); {
			case gene >= 0:
				return
			case gene == sqlplan.OldGene && t.Carriers[i].Role == table.Parent && !values[i].Blank():
				old = append(old, i)
			}
		}
		for _, i := range old {
			if !yield(t.Carriers[i], &values[i]) {
				return
			}
		}
	}
}

// Sought lists old numbers by their column.
type Sought map[*table.Column][]string

// Parents has the genes that were found for the old numbers in parent columns.
type Parents map[*table.Column]map[string]int

// SeekParents adds the row's OldParents to sought, which may be nil.
func (r *Rules) SeekParents(sought Sought, t *table.Table, values []Scalar) Sought {
	for column, number := range r.OldParents(t, values) {
		if sought == nil {
			sought = Sought{}
		}
		sought[column] = append(sought[column], number.String())
	}
	return sought
}

// ParentsOf is SeekParents for all rows of a statement.
func (r *Rules) ParentsOf(plan *sqlplan.Plan, args []any) (sought Sought) {
	if plan.Insert == nil || !plan.Insert.Table.Inherits || plan.Problem != "" || plan.Params() != len(args) {
		return nil
	}
	var values []Scalar
	for _, row := range plan.Insert.Rows(args) {
		values = RowValues(values[:0], plan.Insert.Table, row)
		sought = r.SeekParents(sought, plan.Insert.Table, values)
	}
	return sought
}

// Inherit gives the row's OldParents the genes that were found.
func (r *Rules) Inherit(found Parents, t *table.Table, values []Scalar) {
	if found == nil {
		return
	}
	for column, number := range r.OldParents(t, values) {
		if gene, ok := found[column][number.String()]; ok {
			number.inherited = gene + 1
		}
	}
}
