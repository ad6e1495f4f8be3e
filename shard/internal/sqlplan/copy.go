package sqlplan

import (
	"slices"

	"github.com/shardgene/shardgene/shard/internal/table"
)

// Copied is a gene column that INSERT ... SELECT fills from a gene column of the SELECT.
type Copied struct{ To, From *table.Column }

// insertSelect finds out whether each new row of an INSERT ... SELECT has the gene of its source rows. It is then
// routed like an UPDATE, to the SELECT's shards.
func (p *parser) insertSelect(insert *Insert, columns []part, b *block) {
	switch {
	case b == nil || (b.firstStar() >= 0 && slices.ContainsFunc(b.refs, func(r *ref) bool { return r.table == nil || r.derived })):
		p.plan.MovesRows = true
		return
	case b.firstStar() >= 0:
		p.needColumns()
		return
	case len(b.items) != len(columns):
		p.fail("an INSERT ... SELECT whose select list does not match its column list")
		return
	}
	var shown *group // the group that all gene columns are copied from
	for i, at := range p.carrierPositions(insert, columns)[:len(insert.Table.Carriers)] {
		to, from := insert.Table.Carriers[i], column{}
		if to.MayBeZero && (at < 0 || p.value(b.items[at].expr).Kind == Null) {
			continue
		}
		if at >= 0 {
			from = p.resolve(b.scope(), b.items[at].expr)
		}
		if !from.canFill(to) || (shown != nil && from.ref.group != shown) || (b.groupsRows() && !p.groupsWithinGenes(b)) {
			p.plan.MovesRows, p.plan.Copies = true, nil
			return
		}
		shown, p.plan.Copies = from.ref.group, append(p.plan.Copies, Copied{To: to, From: from.Column})
	}
	if !slices.ContainsFunc(p.plan.Copies, func(c Copied) bool { return !c.To.MayBeZero }) {
		p.plan.MovesRows, p.plan.Copies = true, nil
	}
}

// canFill reports whether every value of c keeps its gene when it is copied to the other column.
func (c column) canFill(to *table.Column) bool {
	if !c.carriesGene() || (!c.solid() && !to.MayBeZero) || (c.MayBeOld && !to.MayBeOld) ||
		((c.Short || to.Short) && c.Origin != to.Origin) {
		return false
	}
	if to.Role == table.Key {
		return c.Role == table.Key && c.Text == to.Text
	}
	return c.Role != table.Key
}

// needColumns marks an INSERT that can be planned only after the table's column list is written into it.
func (p *parser) needColumns() {
	p.plan.NeedsColumns = p.plan.Problem == ""
	p.fail("an INSERT that does not list its columns")
}
