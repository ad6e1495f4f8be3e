package sqlplan

import (
	"slices"
	"strings"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/table"
)

// filterPoint is a place where Restrict can add a condition on a block's tables.
type filterPoint struct {
	// where is the block's condition, or the empty span where one would go.
	where Span
	refs  []*ref
}

// notePoint records the block's filterPoint. A condition limits all of the block's rows only on tables that
// no outer join fills with NULLs. Every other sharded table must be tied to one of those.
func (p *parser) notePoint(b *block) {
	point := filterPoint{where: p.span(b.clauses["WHERE"])}
	if !b.has("WHERE") {
		point.where = p.placeForWhere(b)
	}
	kept := func(r *ref) bool { return !r.nullable || (r.join == outerJoin && r == b.refs[len(b.refs)-1]) }
	for _, r := range b.refs {
		switch {
		case r.table == nil:
		case kept(r):
			if !r.derived {
				point.refs = append(point.refs, r)
			}
		case !r.derived && !slices.ContainsFunc(b.refs, func(other *ref) bool { return other.group == r.group && kept(other) }):
			p.plan.unrestrictable = true
		}
	}
	if len(point.refs) > 0 {
		p.plan.points = append(p.plan.points, point)
	}
}

// Restrict returns the statement with a condition added for each sharded table. The placeholders do not
// change. ok is false if an outer-joined table is not tied.
func (p *Plan) Restrict(condition func(table *table.Table, alias string) string) (sql string, ok bool) {
	var insertions []replacement
	for _, point := range p.points {
		terms := make([]string, len(point.refs))
		for i, r := range point.refs {
			terms[i] = condition(r.table, r.alias)
		}
		if added := strings.Join(terms, " AND "); point.where.Empty() {
			insertions = append(insertions, insertAt(point.where.Start, " WHERE "+added+" "))
		} else {
			insertions = append(insertions, insertAt(point.where.Start, " ("), insertAt(point.where.End, ") AND "+added+" "))
		}
	}
	for _, r := range p.renames {
		if r.label {
			insertions = append(insertions, insertAt(r.Start, " AS "+dialect.Quote(r.name)+" "))
		}
	}
	slices.SortStableFunc(insertions, func(a, b replacement) int { return a.Start - b.Start })
	return p.splice(insertions, nil).SQL, !p.unrestrictable
}
