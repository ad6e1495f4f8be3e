package sqlplan

import "slices"

// nest is a parenthesized join that follows a JOIN, as in "a LEFT JOIN (b JOIN c ON ...) ON ...". Parentheses
// before the first JOIN change nothing.
type nest struct {
	// refs are the tables within the parentheses. visible are all tables that the nest's ON can see.
	refs, visible []*ref
	on            part
	left          bool
}

func (p *parser) opensNest(r part) bool {
	return p.starts(r, "(") && !p.opensQuery(r.from) && !p.has(p.inside(r.from), "UNION", "INTERSECT", "EXCEPT")
}

// nest reads the parentheses at the start of r, and the ON after them.
func (p *parser) nest(b *block, r part, join joinKind, scope int) {
	first, condition := len(b.refs), part{p.after(r.from), r.to}
	p.from(b, p.inside(r.from))
	if len(b.refs) == first+1 {
		p.fail("a single table in parentheses")
	}
	if first == scope && condition.empty() {
		return
	}
	n := &nest{refs: slices.Clone(b.refs[first:]), visible: slices.Clone(b.refs[scope:]), on: condition.skip(1), left: join == leftJoin}
	for _, ref := range n.refs {
		if join == outerJoin || ref.join == outerJoin || ref.nest != nil ||
			(!condition.empty() && !p.starts(condition, "ON")) || p.has(n.on, "ON", "USING") {
			p.fail("joins in parentheses beside RIGHT JOIN or USING, or within others")
		}
		ref.nest, ref.nullable = n, ref.nullable || n.left
	}
	if len(n.refs) > 0 {
		b.nests = append(b.nests, n)
	}
}

// inOuterNest reports whether r is in a LEFT JOINed nest. Its own ON then proves nothing about the block's
// rows, since the whole nest may be NULL.
func (r *ref) inOuterNest() bool { return r.nest != nil && r.nest.left }

// joinNests applies the ON clause of each nest. The references within the nests must be tied already.
func (p *parser) joinNests(b *block, reversed bool) {
	for _, n := range b.nests {
		terms := p.condition(scope{b, n.visible}, n.on).conjuncts(nil)
		switch {
		case reversed:
		case !n.left:
			b.terms = append(b.terms, terms...)
		default:
			b.tieOnce(terms, n.refs...)
		}
	}
}
