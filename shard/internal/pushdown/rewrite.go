package pushdown

import (
	"slices"
	"strings"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// Before it is planned, a statement is rewritten so that the shards can do more of it. Each rewrite keeps its meaning,
// and leaves alone whatever it is not sure of.

const (
	mostRewrites = 8
	// mostInlined limits the uses of WITH tables, since each copies a query.
	mostInlined = 8
)

func (p *planner) rewrite() {
	for range mostRewrites {
		scratch := &planner{Job: p.Job, Outline: p.Outline, dialect: p.dialect, shard: p.shard, home: p.home}
		if !scratch.qualifyOuterNames() && !scratch.inlineWith() && !slices.ContainsFunc(p.Selects, scratch.flatten) {
			return
		}
		scratch.keepNames()
		w := scratch.newWriter()
		w.copy(p.restFrom(0))
		stmt := w.statement()
		plan := p.Schema.Plans().Plan(stmt.SQL)
		if plan.Problem != "" || plan.Table == nil || plan.HomeTable == "" != (p.Plan.HomeTable == "") {
			return
		}
		if p.given == nil {
			p.given = &planner{Job: p.Job, Outline: p.Outline, dialect: p.dialect, shard: p.shard, home: p.home}
		}
		p.Plan, p.Args, p.Outline = plan, stmt.Args, p.Schema.Plans().Outline(plan)
	}
}

// qualifyOuterNames puts its table before each name with which a subquery refers to a sharded table around it. Routing
// knows only the models' columns, and can then see the tie.
func (p *planner) qualifyOuterNames() bool {
	for _, name := range p.Names {
		owner, field := p.columnAt(name.Span)
		if owner == nil || name.Qualifier != "" || owner.Select == name.In || owner.Table == nil {
			continue
		}
		hides := func(other *sqlplan.Source) bool { return other != owner && strings.EqualFold(other.Alias, owner.Alias) }
		selected := slices.ContainsFunc(name.In.Items, func(it sqlplan.Item) bool { return it.Span == name.Span })
		if !selected && !slices.ContainsFunc(p.Sources, hides) {
			p.replace(name.Span, fill(" %s ", columnOf(owner, field.Name)))
		}
	}
	return p.edits != nil
}

// reduces reports whether a SELECT makes few rows of many.
func reduces(s *sqlplan.Select) bool { return s.Groups() || s.Distinct }

// inlineWith replaces each use of a WITH table by its query, if one of them is reduced.
func (p *planner) inlineWith() bool {
	if len(p.With) != 1 || p.With[0].Start > p.Selects[0].Start || p.Volatile(p.With[0]) || p.Has(p.With[0], "RECURSIVE", "LIMIT") ||
		slices.ContainsFunc(p.Selects, func(s *sqlplan.Select) bool { return s.Contains(p.With[0]) }) {
		return false
	}
	var uses []*sqlplan.Source
	helps := false
	for _, source := range p.Sources {
		switch {
		case source.Table != nil || source.Home != "" || source.Contains(source.Query) && !source.Query.Empty():
		case source.Query.Empty() || !p.canRename(source):
			return false // a recursion, a table function, or a table in another database
		default:
			uses = append(uses, source)
			helps = helps || (reduces(source.Select) && source.Inner != nil && (!source.Inner.Groups() || source.Inner.GroupBy != nil))
		}
	}
	if !helps || len(uses) > mostInlined {
		return false
	}
	p.replace(p.With[0], sql(" "))
	for _, source := range uses {
		if source.Renamed != nil && !slices.Contains(p.renamed, source.Inner) {
			p.renamed = append(p.renamed, source.Inner)
			for i, it := range source.Inner.Items {
				p.edit(it.Entry, func(w *writer) { w.add(w.edited(it.Span), sql(" AS "+dialect.Quote(source.Renamed[i])+" ")) })
			}
		}
		p.edit(source.Span, func(w *writer) {
			w.add(sql(" "), w.elsewhere(source.Query), sql(" AS "+dialect.Quote(source.Alias)+" "))
		})
	}
	return true
}

// canRename reports whether the names of a source's column list can become the aliases of its query.
func (p *planner) canRename(source *sqlplan.Source) bool {
	inner := source.Inner
	if source.Renamed == nil {
		return true
	}
	if inner == nil || len(inner.Items) != len(source.Renamed) || slices.ContainsFunc(inner.Items, isStar) {
		return false
	}
	return !slices.ContainsFunc(p.NamesIn(sqlplan.Span{Start: inner.From.End, End: inner.End}), func(name sqlplan.Name) bool {
		at := slices.IndexFunc(source.Renamed, func(alias string) bool { return strings.EqualFold(alias, name.Column) })
		return name.Qualifier == "" && (aliased(inner, name) != nil || (at >= 0 && inner.Items[at].Name != name.Column))
	})
}

// flatten merges a plain subquery into the SELECT that reduces it, if that reads nothing else.
func (p *planner) flatten(s *sqlplan.Select) bool {
	if len(s.Sources) != 1 || !reduces(s) || (s == p.Top && !p.Write.Tail.Empty()) || s.Rollup || s.Windowed ||
		slices.ContainsFunc(s.Items, isStar) {
		return false
	}
	source := s.Sources[0]
	inner := source.Inner
	isCorrelated := func(other *sqlplan.Select) bool {
		return other.Outer == s && !source.Contains(other.Span) && !p.over(other.Span)
	}
	if inner == nil || !source.Contains(inner.Span) || reduces(inner) || inner.Having || inner.Windowed || inner.OrderBy != nil ||
		!inner.Limit.Empty() || !inner.Lock.Empty() || inner.From.Empty() || inner.Natural || p.Volatile(inner.Span) ||
		slices.ContainsFunc(p.With, s.Contains) || slices.ContainsFunc(p.Selects, isCorrelated) {
		return false
	}
	// SQLite lets WHERE and ON use an alias, which would be gone.
	usesAlias := func(name sqlplan.Name) bool { return aliased(inner, name) != nil }
	if !p.dialect.Networked && slices.ContainsFunc(p.NamesIn(sqlplan.Span{Start: inner.From.Start, End: inner.End}), usesAlias) {
		return false
	}
	exported, ok := p.exported(source)
	with := map[sqlplan.Span]text{}
	for _, name := range p.NamesIn(s.Span) {
		if ok && !name.Doubtful && name.In == s && !source.Contains(name.Span) {
			ok = p.substitute(s, name, exported, with)
		}
	}
	if !ok {
		return false
	}
	for span, expression := range with {
		p.replace(span, fill(" %s ", expression))
	}
	for _, it := range s.Items {
		if name := p.NameAt(it.Span); name != nil && !it.Aliased {
			p.edit(it.Span, func(w *writer) { w.add(w.edited(it.Span), sql(" AS "+dialect.Quote(name.Written)+" ")) })
		}
	}
	from := p.original(sqlplan.Span{Start: inner.From.Start + len("FROM"), End: inner.From.End})
	if inner.Where.Empty() {
		p.replace(source.Span, fill("%s ", from))
		return true
	}
	condition := p.original(sqlplan.Span{Start: inner.Where.Start + len("WHERE"), End: inner.Where.End})
	if s.Where.Empty() {
		p.replace(source.Span, fill("%s WHERE %s ", from, condition))
		return true
	}
	p.replace(source.Span, fill("%s ", from))
	p.edit(s.Where, func(w *writer) {
		w.add(fill("WHERE (%s) AND (%s) ", condition, w.edited(sqlplan.Span{Start: s.Where.Start + len("WHERE"), End: s.Where.End})))
	})
	return true
}

// exported returns the expression behind each column of a subquery, by its lower-case name, with all its names qualified. A
// column that cannot be written elsewhere has none.
func (p *planner) exported(source *sqlplan.Source) (columns map[string]text, ok bool) {
	var names []string
	var expressions []text
	for _, it := range source.Inner.Items {
		if !it.Star {
			names, expressions = append(names, it.Name), append(expressions, p.qualified(it.Span))
		}
		for _, behind := range source.Inner.Sources {
			if p.covers(it, behind) && (p.fields(behind) == nil || !canExpandStars(source.Inner)) {
				return nil, false
			}
			for _, field := range p.visible(behind) {
				if p.covers(it, behind) {
					names, expressions = append(names, field.Name), append(expressions, columnOf(behind, field.Name))
				}
			}
		}
	}
	if source.Renamed != nil {
		names = source.Renamed
	}
	columns = map[string]text{}
	for i := 0; i < len(names) && len(names) == len(expressions); i++ {
		columns[dialect.Fold(names[i])] = expressions[i]
	}
	return columns, len(columns) == len(expressions)
}

// qualified returns an expression with the table before each of its columns. It is empty if it has none, or one is unknown.
func (p *planner) qualified(span sqlplan.Span) text {
	var parts []text
	done := span.Start
	for _, name := range p.NamesIn(span) {
		owner, field := p.columnAt(name.Span)
		switch {
		case name.Doubtful:
			continue
		case owner == nil || p.Has(span, "SELECT", "MATCH"):
			return text{}
		case name.Span == span:
			return columnOf(owner, field.Name)
		}
		parts, done = append(parts, p.original(sqlplan.Span{Start: done, End: name.Start}), fill(" %s ", columnOf(owner, field.Name))), name.End
	}
	if parts == nil {
		return text{}
	}
	return fill("(%s%s)", join("", parts...), p.original(sqlplan.Span{Start: done, End: span.End}))
}

// substitute notes what replaces a name of the SELECT that is flattened. It returns false if its meaning could change.
func (p *planner) substitute(s *sqlplan.Select, name sqlplan.Name, exported map[string]text, with map[sqlplan.Span]text) bool {
	source := s.Sources[0]
	expression, isColumn := exported[name.Column]
	within := func(key sqlplan.SortTerm) bool { return key.Contains(name.Span) }
	inCall := slices.ContainsFunc(s.Aggregates, func(call sqlplan.Call) bool { return call.Contains(name.Span) })
	seesAliases := name.Start >= s.Where.End
	switch {
	case name.Qualifier != "" && !p.answersTo(source, name.Qualifier):
		return false
	case seesAliases && aliased(s, name) != nil:
		isSortKey := slices.ContainsFunc(s.OrderBy, func(key sqlplan.SortTerm) bool { return key.Span == name.Span })
		return isSortKey || (!isColumn && !slices.ContainsFunc(source.Inner.Sources, func(behind *sqlplan.Source) bool {
			return p.fields(behind) == nil || p.field(behind, name.Column) != nil
		}))
	case seesAliases && !inCall && !slices.ContainsFunc(s.GroupBy, within) && !slices.ContainsFunc(s.OrderBy, within):
		return false // HAVING sees only what is selected or grouped
	}
	with[name.Span] = expression
	return expression.SQL != ""
}
