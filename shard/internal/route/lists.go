package route

import "github.com/shardgene/shardgene/shard/internal/sqlplan"

// divideLists splits the plan's long IN lists, so that each leg gets only its own items. An item whose gene is
// not known goes to all legs.
func (r *Request) divideLists() {
	if len(r.Plan.Lists) == 0 {
		return
	}
	legOf := make([]int32, r.schema.Layout.Capacity().Genes) // counted from 1
	for i := range r.Legs {
		for gene := range r.Legs[i].Genes.All() {
			legOf[gene] = int32(i + 1)
		}
	}
	for _, list := range r.Plan.Lists {
		for i, items := range r.divide(list, legOf) {
			r.Legs[i].kept = append(r.Legs[i].kept, items)
		}
	}
}

func (r *Request) divide(list *sqlplan.List, legOf []int32) (byLeg [][]int32) {
	byLeg = make([][]int32, len(r.Legs))
	for i := range byLeg {
		byLeg[i] = make([]int32, 0, list.Len()/len(byLeg)+1)
	}
	for item := range int32(list.Len()) {
		switch gene := r.geneOf(list.Column, list.Value(int(item))); {
		case gene < 0:
			for i := range byLeg {
				byLeg[i] = append(byLeg[i], item)
			}
		case legOf[gene] > 0:
			byLeg[legOf[gene]-1] = append(byLeg[legOf[gene]-1], item)
		}
	}
	return byLeg
}
