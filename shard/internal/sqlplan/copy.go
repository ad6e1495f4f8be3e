package sqlplan

import (
	"slices"

	"github.com/shardgene/shardgene/shard/internal/table"
)

// Copied is a gene column that INSERT ... SELECT fills from another.
type Copied struct{ To, From *table.Column }

// insertSelect accepts an INSERT ... SELECT whose new rows each have the gene of the rows that they are made from.
// It is then a write on the SELECT's shards, as an UPDATE is.
func (p *parser) insertSelect(insert *Insert, columns []part, b *block) {
	switch {
	case b == nil:
		p.fail("an INSERT ... SELECT that combines queries, in place of one INSERT for each")
		return
	case slices.ContainsFunc(b.items, func(it item) bool { return it.star }):
		p.needColumns()
		return
	case len(b.items) != len(columns):
		p.fail("an INSERT ... SELECT whose select list does not match its column list")
		return
	}
	var shown *group // the one whose gene the rows show
	for i, at := range p.carrierPositions(insert, columns)[:len(insert.Table.Carriers)] {
		to, from := insert.Table.Carriers[i], column{}
		if to.MayBeZero && (at < 0 || p.value(b.items[at].expr).Kind == Null) {
			continue
		}
		if at >= 0 {
			from = p.resolve(b.scope(), b.items[at].expr)
		}
		if !from.canFill(to) || (shown != nil && from.ref.group != shown) || (b.groupsRows() && !p.groupsWithinGenes(b)) {
			p.plan.GeneLostAt = to
			p.fail("an INSERT ... SELECT that may not keep each row's gene")
			return
		}
		shown, p.plan.Copies = from.ref.group, append(p.plan.Copies, Copied{To: to, From: from.Column})
	}
	if !slices.ContainsFunc(p.plan.Copies, func(c Copied) bool { return !c.To.MayBeZero }) {
		p.plan.GeneLostAt = insert.Table.Carriers[0]
		p.fail("an INSERT ... SELECT whose rows may have no gene")
	}
}

// canFill tells that each of c's values gives the same gene in the other column.
func (c column) canFill(to *table.Column) bool {
	if !c.carriesGene() || (!c.solid() && !to.MayBeZero) || (c.MayBeOld && !to.MayBeOld) {
		return false
	}
	if to.Role == table.Key {
		return c.Role == table.Key && c.Text == to.Text
	}
	return c.Role != table.Key
}

// needColumns marks an INSERT that can be judged only once the stored order of its columns is written into it.
func (p *parser) needColumns() {
	p.plan.NeedsColumns = p.plan.Problem == ""
	p.fail("an INSERT that does not list its columns")
}
