package pushdown

import (
	"slices"
	"strings"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// This file resolves which table a column name belongs to.

// fields returns a source's columns, or nil if they are not known, as for a subquery.
func (p *planner) fields(source *sqlplan.Source) []dialect.Field {
	if source.Table != nil {
		return p.shard.Tables[source.Table.Name]
	}
	return p.home.Tables[source.Home]
}

func (p *planner) field(source *sqlplan.Source, name string) *dialect.Field {
	fields := p.fields(source)
	if i := slices.IndexFunc(fields, func(f dialect.Field) bool { return strings.EqualFold(f.Name, name) }); i >= 0 {
		return &fields[i]
	}
	return nil
}

func (p *planner) answersTo(source *sqlplan.Source, qualifier string) bool {
	return source.Alias == qualifier || (p.dialect.FoldsAliases && strings.EqualFold(source.Alias, qualifier))
}

func (p *planner) owns(source *sqlplan.Source, name sqlplan.Name) bool {
	if name.Qualifier != "" {
		// A table further out may have the same alias, and the column.
		return p.answersTo(source, name.Qualifier) && (p.fields(source) == nil || p.field(source, name.Column) != nil)
	}
	return p.field(source, name.Column) != nil
}

// owners returns the sources that have a column of that name, in the nearest SELECT that has any. It returns
// nil if an alias or a subquery's column may take precedence.
func (p *planner) owners(name sqlplan.Name) (owners []*sqlplan.Source) {
	for s := name.In; s != nil && owners == nil; s = s.Outer {
		hidden := aliased(s, name) != nil
		for _, source := range s.Sources {
			if p.owns(source, name) {
				owners = append(owners, source)
			}
			hidden = hidden || (name.Qualifier == "" && p.fields(source) == nil)
		}
		if hidden {
			break
		}
	}
	return owners
}

// aliased returns the item whose alias the name may be.
func aliased(s *sqlplan.Select, name sqlplan.Name) *sqlplan.Item {
	i := slices.IndexFunc(s.Items, func(it sqlplan.Item) bool { return it.Aliased && name.Qualifier == "" && it.Name == name.Column })
	if i < 0 {
		return nil
	}
	return &s.Items[i]
}

// mayMean reports whether a name within the source's SELECT could be its column.
func (p *planner) mayMean(name sqlplan.Name, source *sqlplan.Source) bool {
	if !p.owns(source, name) || p.field(source, name.Column) == nil {
		return false
	}
	owners := p.owners(name)
	return owners == nil || p.fields(owners[0]) == nil || !source.Select.Contains(owners[0].Span) || owners[0].Select == source.Select
}

// over reports whether a span uses only the given sources, and the tables of its own subqueries. Without
// sources, that means it is the same for all rows.
func (p *planner) over(span sqlplan.Span, sources ...*sqlplan.Source) bool {
	foreign := func(owner *sqlplan.Source) bool {
		return !span.Contains(owner.Span) && !slices.Contains(sources, owner)
	}
	return !slices.ContainsFunc(p.NamesIn(span), func(name sqlplan.Name) bool {
		owners := p.owners(name)
		return !name.Doubtful && (owners == nil || slices.ContainsFunc(owners, foreign))
	})
}

// standsAlone reports whether an expression has subqueries, and would mean the same if it
// were run as a separate statement.
func (p *planner) standsAlone(span sqlplan.Span) bool {
	isNamedByWith := func(source *sqlplan.Source) bool {
		return source.Table == nil && source.Home == "" && !strings.HasPrefix(p.original(source.Span).SQL, "(")
	}
	return p.Has(span, "SELECT") && p.over(span) && !p.Volatile(span) && !slices.ContainsFunc(p.Selects, func(s *sqlplan.Select) bool {
		return span.Contains(s.Span) && slices.ContainsFunc(s.Sources, isNamedByWith)
	})
}

// columnAt returns the stored column that the whole span names, or nil and nil.
func (p *planner) columnAt(span sqlplan.Span) (*sqlplan.Source, *dialect.Field) {
	if name := p.NameAt(span); name != nil {
		if owners := p.owners(*name); len(owners) == 1 && p.field(owners[0], name.Column) != nil {
			return owners[0], p.field(owners[0], name.Column)
		}
	}
	return nil, nil
}

// covers reports whether an item is a * that stands for the source's columns.
func (p *planner) covers(it sqlplan.Item, source *sqlplan.Source) bool {
	return it.Star && (it.Qualifier == "" || p.answersTo(source, it.Qualifier))
}

// isStarred reports whether a * of the source's SELECT stands for its columns.
func (p *planner) isStarred(source *sqlplan.Source) bool {
	return slices.ContainsFunc(source.Select.Items, func(it sqlplan.Item) bool { return p.covers(it, source) })
}

func isStar(it sqlplan.Item) bool { return it.Star }

func isUnsharded(source *sqlplan.Source) bool { return source.Table == nil }

// atPosition returns the item of GROUP BY 2 or ORDER BY 2, or nil if a * hides which it is.
func atPosition(s *sqlplan.Select, position int) *sqlplan.Item {
	if position < 1 || position > len(s.Items) || slices.ContainsFunc(s.Items[:position], isStar) {
		return nil
	}
	return &s.Items[position-1]
}

// conditions returns the terms of a SELECT's WHERE and of all its joins.
func conditions(s *sqlplan.Select) []sqlplan.Term {
	terms := slices.Clone(s.Terms)
	for _, source := range s.Sources {
		terms = append(terms, source.On...)
	}
	return terms
}

// filters returns the conditions that all rows of a SELECT meet.
func filters(s *sqlplan.Select) []sqlplan.Term {
	terms := slices.Clone(s.Terms)
	for _, source := range s.Sources {
		if !source.Nullable {
			terms = append(terms, source.On...)
		}
	}
	return terms
}

// hasStrayAggregate reports whether a subquery has an aggregate that names none of the subquery's columns.
// Such an aggregate may belong to the enclosing query.
func (p *planner) hasStrayAggregate() bool {
	for _, s := range p.Selects {
		for _, call := range s.Aggregates {
			names := slices.DeleteFunc(slices.Clone(p.NamesIn(call.Span)), func(name sqlplan.Name) bool { return name.Doubtful })
			isOwn := func(name sqlplan.Name) bool { owners := p.owners(name); return owners != nil && owners[0].Select == s }
			if s.Outer != nil && len(names) > 0 && !slices.ContainsFunc(names, isOwn) {
				return true
			}
		}
	}
	return false
}
