package pushdown

import (
	"slices"

	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// This file finds the conditions that follow from those that a SELECT states.

// implied returns a condition on the sources alone that follows from an OR, if each of its branches has a part on them.
func (p *planner) implied(term sqlplan.Term, sources []*sqlplan.Source) (_ text, ok bool) {
	formula := p.FormulaOf(term.Span)
	if formula.Form != sqlplan.AnyOf || p.Volatile(term.Span) {
		return text{}, false
	}
	var branches []text
	for _, branch := range formula.Operands {
		var parts []text
		for _, part := range p.TermsOf(branch) {
			if p.over(part.Span, sources...) && !p.over(part.Span) && !p.Has(part.Span, "SELECT") {
				parts = append(parts, p.parenthesized(part))
			}
		}
		if parts == nil {
			return text{}, false
		}
		branches = append(branches, join(" AND ", parts...))
	}
	return fill("(%s)", join(" OR ", branches...)), true
}

// withCommon adds the parts that all branches of an OR repeat, as they may repeat a join's condition.
func (p *planner) withCommon(terms []sqlplan.Term) []sqlplan.Term {
	all := slices.Clone(terms)
	for _, term := range terms {
		formula := p.FormulaOf(term.Span)
		if formula.Form != sqlplan.AnyOf {
			continue
		}
		for _, part := range p.TermsOf(formula.Operands[0]) {
			own := p.original(part.Span)
			lacks := func(branch sqlplan.Span) bool {
				return !slices.ContainsFunc(p.TermsOf(branch), func(other sqlplan.Term) bool { return p.Plan.Text(other.Span) == own.SQL })
			}
			if len(own.Args) == 0 && !p.Has(part.Span, "SELECT") && !p.Volatile(part.Span) && !slices.ContainsFunc(formula.Operands[1:], lacks) {
				all = append(all, part)
			}
		}
	}
	return all
}

// holding returns the conditions that all rows of a SELECT meet, and the sources that have a row in each of them. That
// includes a LEFT JOIN whose NULLs a condition rejects.
func (p *planner) holding(s *sqlplan.Select) (terms []sqlplan.Term, inner []*sqlplan.Source) {
	terms = filters(s)
	for _, source := range slices.Backward(s.Sources) {
		rejects := func(term sqlplan.Term) bool { return p.rejectsNulls(term, source) }
		switch {
		case !source.Nullable:
			inner = append(inner, source)
		case source.Left && !s.Reversed && slices.ContainsFunc(terms, rejects):
			inner, terms = append(inner, source), append(terms, source.On...)
		}
	}
	return p.withCommon(terms), inner
}

// rejectsNulls reports whether a condition cannot be true if all columns of the source are NULL.
func (p *planner) rejectsNulls(term sqlplan.Term, source *sqlplan.Source) bool {
	if formula := p.FormulaOf(term.Span); formula.Form == sqlplan.AnyOf {
		return !slices.ContainsFunc(formula.Operands, func(branch sqlplan.Span) bool {
			return !slices.ContainsFunc(p.TermsOf(branch), func(part sqlplan.Term) bool { return p.rejectsNulls(part, source) })
		})
	}
	return slices.ContainsFunc(p.Tested(term), func(column sqlplan.Span) bool {
		owner, _ := p.columnAt(column)
		return owner == source
	})
}
