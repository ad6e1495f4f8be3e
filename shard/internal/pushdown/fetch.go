package pushdown

import (
	"database/sql/driver"
	"slices"
	"strconv"
	"strings"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// fetch reads one sharded table of a SELECT, or several that the shards can join.
type fetch struct {
	of      *sqlplan.Select
	sources []*sqlplan.Source
	// on and where are the conditions that the shards evaluate. taken holds those that the finish can therefore drop.
	on    map[*sqlplan.Source][]text
	where []text
	taken map[sqlplan.Span]bool

	columns []*column
	// rowNames names one row-number column for each source, on which the finish joins the sources again. It
	// is nil if not needed.
	rowNames []string

	grouped bool
	// selectedKeys has each key of groupBy as it would be selected.
	groupBy, selectedKeys []text
	// limit is above 0 if only the first rows by orderBy are needed. If grows is set, the finish may drop
	// some of them, and the limit is raised until the page is full.
	orderBy []text
	limit   int64
	grows   bool
	// offset counts the rows that are skipped before those.
	offset int64

	rows [][]driver.Value
}

// column is a fetched column. In the finish, it is a column of owner.
type column struct {
	dialect.Field
	owner *sqlplan.Source
	expr  text
	// stored is true for a real column of the table. typed is true if the type is known without a probe.
	stored, typed, aggregate bool
	// function is the aggregate that makes one value of several shards' values.
	function string
}

func (f *fetch) first() *sqlplan.Source { return f.sources[0] }

func (f *fetch) has(source *sqlplan.Source) bool { return slices.Contains(f.sources, source) }

// newFetch plans the fetch of a table, with as many of the later tables as the shards can join to it.
func (p *planner) newFetch(first *sqlplan.Source, later []*sqlplan.Source) *fetch {
	s, sources := first.Select, []*sqlplan.Source{first}
	for _, next := range later {
		if next.TiedTo(first) && !first.Nullable && !s.Reversed && !s.Natural && canExpandStars(s) && p.joins(sources, next) {
			sources = append(sources, next)
		}
	}
	for ; ; sources = sources[:len(sources)-1] {
		f := &fetch{of: s, sources: sources, on: map[*sqlplan.Source][]text{}, taken: map[sqlplan.Span]bool{}}
		p.takeConditions(f, false)
		if len(sources) == 1 || p.splits(f.query(p, []text{sql("1")})) {
			p.takeConditions(f, true)
			return f
		}
	}
}

// joins reports whether next can be joined to sources on the shards, without any other table.
func (p *planner) joins(sources []*sqlplan.Source, next *sqlplan.Source) bool {
	if next.Using == nil {
		return !next.Left || (!p.Has(next.Join, "SELECT") && p.over(next.Join, append(slices.Clone(sources), next)...))
	}
	// USING merges two columns. The finish has no USING, so it may use the bare name or
	// the qualified name, but not both.
	bare, qualified := false, p.isStarred(next)
	for _, name := range p.NamesIn(next.Select.Span) {
		if slices.Contains(next.Using, name.Column) && p.mayMean(name, next) && !next.Join.Contains(name.Span) {
			bare, qualified = bare || name.Qualifier == "", qualified || name.Qualifier != ""
		}
	}
	return (!bare || !qualified) && slices.Index(next.Select.Sources, next) == len(sources)
}

// splits reports whether a query can run on each shard by itself.
func (p *planner) splits(query text) bool {
	plan := p.Schema.Plans().Plan(query.SQL)
	return plan.Problem == "" && plan.HomeTable == "" && plan.Unsplittable == ""
}

// canEvaluate reports whether the shards can compute an expression for the fetch's rows.
func (p *planner) canEvaluate(f *fetch, span sqlplan.Span) bool {
	return p.over(span, f.sources...) && (!p.Has(span, "SELECT") || p.splits(f.query(p, []text{fill("(%s) IS NULL", p.original(span))})))
}

// takeConditions moves into the fetch the conditions that involve only its tables: either those with
// subqueries, or those without.
func (p *planner) takeConditions(f *fetch, withSubqueries bool) {
	fits := func(term sqlplan.Term) bool {
		if p.Has(term.Span, "SELECT") != withSubqueries || !p.over(term.Span, f.sources...) ||
			(p.Volatile(term.Span) && len(f.sources) < len(f.of.Sources)) {
			return false
		}
		trial := *f
		trial.where = append(slices.Clip(f.where), p.parenthesized(term))
		return !withSubqueries || p.splits(trial.query(p, []text{sql("1")}))
	}
	for _, source := range f.sources[1:] {
		for _, term := range source.On {
			if fits(term) {
				f.on[source], f.taken[term.Span] = append(f.on[source], p.parenthesized(term)), true
			}
		}
	}
	for _, term := range conditionsOf(f) {
		if !f.taken[term.Span] && fits(term) {
			f.where, f.taken[term.Span] = append(f.where, p.parenthesized(term)), true
		} else if implied, ok := p.implied(term, f.sources); ok && withSubqueries && !f.taken[term.Span] {
			f.where = append(f.where, implied)
		}
	}
	// On an outer-joined table, a WHERE comparison can filter the fetch too. But the finish must keep it, to
	// reject the NULLs that the join puts in for a filtered row.
	for _, term := range f.of.Terms {
		if owner, _ := p.columnAt(term.Left); f.first().Nullable && owner == f.first() && !withSubqueries && fits(term) {
			f.where = append(f.where, p.parenthesized(term))
		}
	}
}

// conditionsOf returns the conditions that a fetched row must meet to have any effect on its SELECT.
func conditionsOf(f *fetch) []sqlplan.Term {
	switch first := f.first(); {
	case !first.Nullable:
		return filters(f.of)
	case first.Left:
		return first.On
	}
	return nil
}

// query selects the items from the fetch's tables, under its conditions.
func (f *fetch) query(p *planner, items []text) text {
	parts := []text{sql("SELECT "), join(", ", items...), sql(" FROM "), p.original(f.first().Span)}
	for _, source := range f.sources[1:] {
		keyword, condition := " JOIN ", fill("ON %s", join(" AND ", append([]text{sql("TRUE")}, f.on[source]...)...))
		if source.Left {
			keyword = " LEFT JOIN "
		}
		if source.Using != nil {
			condition = p.original(source.Join)
		}
		parts = append(parts, sql(keyword), p.original(source.Span), sql(" "), condition)
	}
	return join("", append(parts, clause("WHERE", " AND ", f.where))...)
}

// carriers returns the select list that reads the fetch's columns without loss.
func (p *planner) carriers(f *fetch) (items []text) {
	for i, c := range f.columns {
		item := fill(p.dialect.Carrier(c.Type, c.aggregate), c.expr)
		if f.grouped && !c.aggregate {
			item = fill(p.dialect.Sample, item)
		}
		items = append(items, fill("%s AS "+valueName(i), item))
	}
	return items
}

func valueName(column int) string { return "shardgene_value" + strconv.Itoa(column) }

// step returns the fetch's statement. Its LIMIT stops the shards just past MaxRows, where
// the statement is refused anyway.
func (p *planner) step(f *fetch) Step {
	keys, regroup := p.regroup(f)
	parts, limit := []text{f.query(p, append(p.carriers(f), keys...)), clause("GROUP BY", ", ", f.groupBy)}, int64(p.MaxRows)+1
	// Without a count, MySQL 9 may test a subquery on only the first row of each group.
	hasSubquery := slices.ContainsFunc(f.where, func(term text) bool { return strings.Contains(dialect.Fold(term.SQL), "select") })
	if f.grouped && (f.groupBy == nil || hasSubquery) {
		parts = append(parts, sql(" HAVING COUNT(*) > 0"))
	}
	if f.limit > 0 {
		limit = min(limit, f.limit)
	}
	parts = append(parts, clause("ORDER BY", ", ", f.orderBy), fill(" LIMIT %s", placeholders(limit)))
	if f.offset > 0 {
		parts = append(parts, fill(" OFFSET %s", placeholders(f.offset)))
	}
	step := Step{Statement: join("", parts...), Mode: Apart, Shipped: true, Typed: true, Regroup: regroup}
	if f.limit > 0 {
		step.Mode = Whole
	}
	return step
}

// shipments divides the fetched rows among its sources.
func (p *planner) shipments(f *fetch) []dialect.Shipment {
	all := make([]dialect.Shipment, len(f.sources))
	for i, source := range f.sources {
		var places []int
		all[i].UnixTimes = map[string]string{}
		for at, c := range f.columns {
			if c.owner == source {
				places, all[i].Fields = append(places, at), append(all[i].Fields, c.Field)
				all[i].UnixTimes[c.Name] = p.unixTimes[storedColumn{source, c.Name}]
			}
		}
		if f.rowNames == nil {
			all[i].Rows = f.rows
			continue
		}
		all[i].Fields = append(all[i].Fields, dialect.Field{Name: f.rowNames[i], Type: countType()})
		for n, row := range f.rows {
			own := make([]driver.Value, 0, len(places)+1)
			for _, at := range places {
				own = append(own, row[at])
			}
			all[i].Rows = append(all[i].Rows, append(own, int64(n)))
		}
	}
	return all
}

func countType() dialect.Type { return dialect.Type{Kind: dialect.Integer, Declared: "bigint"} }

// numberRows returns the conditions that join the sources as the shards did.
func (p *planner) numberRows(f *fetch) (equalities []text) {
	for i := range f.sources {
		f.rowNames = append(f.rowNames, p.hiddenName())
		if i > 0 {
			equalities = append(equalities, sql(f.rowNames[0]+" = "+f.rowNames[i]))
		}
	}
	return equalities
}

// replaceSources edits the statement so that the finish reads the fetched rows instead of the fetch's tables.
func (p *planner) replaceSources(f *fetch) {
	for span := range f.taken {
		p.push(span, "TRUE")
	}
	for i, source := range f.sources {
		for _, name := range p.NamesIn(source.Span) {
			p.gone[name.Start] = true
		}
		p.edit(source.Span, func(w *writer) { w.add(sql(" "), w.loaded[source], sql(" AS "+dialect.Quote(source.Alias)+" ")) })
		if i > 0 && source.Using != nil {
			p.push(source.Join, "ON TRUE")
		}
	}
	if len(f.sources) > 1 {
		p.added[f.of] = append(p.added[f.of], p.numberRows(f)...)
	}
}
