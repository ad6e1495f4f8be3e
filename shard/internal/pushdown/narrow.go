package pushdown

import (
	"cmp"
	"slices"
	"strings"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
	"github.com/shardgene/shardgene/shard/internal/table"
)

// A condition that involves another table can still narrow a fetch, if that table is queried first.

// maxKeys limits the list of values that narrows a fetch. With more values, the fetch is not narrowed.
const maxKeys = 10000

// narrow adds conditions to the fetch, by reading the values of subqueries and joined tables first.
func (p *planner) narrow(f *fetch) error {
	var lists []keyList
	terms, inner := p.holding(f.of)
	if !slices.Contains(inner, f.first()) {
		terms = p.withCommon(conditionsOf(f))
	}
	for _, term := range terms {
		if f.taken[term.Span] || term.Op == "" {
			continue
		}
		for i, sides := range [][2]sqlplan.Span{{term.Left, term.Right}, {term.Right, term.Left}} {
			owner, field := p.columnAt(sides[0])
			other := sides[1]
			switch {
			case !f.has(owner) || (term.Op == "IN" && i > 0):
			case term.Op == "=" && p.NameAt(other) != nil:
				lists = append(lists, p.joinedKeys(f, sides[0], other)...)
			case !field.Numeric() || !slices.Contains(conditionsOf(f), term):
			case term.Op != "IN" && p.standsAlone(other):
				if err := p.compareToValue(f, term, other); err != nil {
					return err
				}
			case field.Kind != dialect.Integer:
			case term.Op == "IN" && p.standsAlone(other) && !p.Has(other, "LIMIT"):
				lists = append(lists, keyList{own: sides[0], query: fill("SELECT DISTINCT * FROM %s AS shardgene_keys", p.original(other))})
			}
		}
	}
	// Whether a statement needs the Scatter hint must not depend on how many keys there happen to be.
	if !p.Scatters && !p.Keyed {
		return nil
	}
	// The values of a gene column also choose the shards, so those are tried first.
	slices.SortStableFunc(lists, func(a, b keyList) int { return int(p.roleAt(b.own)) - int(p.roleAt(a.own)) })
	for _, list := range lists {
		if added, err := p.addKeys(f, list); added || err != nil {
			return err
		}
	}
	return nil
}

func (p *planner) roleAt(column sqlplan.Span) table.Role {
	source, field := p.columnAt(column)
	if c := source.Table.Columns[dialect.Fold(field.Name)]; c != nil {
		return c.Role
	}
	return table.Plain
}

// compareToValue reads the value of an uncorrelated subquery, such as an average, and makes the shards
// compare with that value.
func (p *planner) compareToValue(f *fetch, term sqlplan.Term, subquery sqlplan.Span) error {
	result, err := p.Databases.Read(Step{Statement: fill("SELECT "+p.dialect.Unrounded, p.original(subquery))})
	if err != nil {
		return err
	}
	value := placeholders(0)
	for _, row := range result.Rows {
		var isNumber bool
		if value.SQL, value.Args[0], isNumber = p.dialect.Number(row[0]); !isNumber {
			return nil
		}
	}
	left, right := p.original(term.Left), value
	if subquery == term.Left {
		left, right = value, p.original(term.Right)
	}
	f.where, f.taken[term.Span] = append(f.where, fill("%s "+term.Op+" %s", left, right)), true
	return nil
}

// keyList is a query for all values that one of the fetch's columns can have in rows that matter.
type keyList struct {
	own   sqlplan.Span
	query text
	// first, unless 0, limits the query to its first rows.
	first int64
	// joined, unless empty, is the column of another table that the values come from.
	joined sqlplan.Span
}

// joinedKeys handles "own = joined", where the other table has conditions of its own, or only a page of it is wanted. A
// condition on the joined column itself is simply copied to the fetch.
func (p *planner) joinedKeys(f *fetch, own, joined sqlplan.Span) []keyList {
	_, ownField := p.columnAt(own)
	other, field := p.columnAt(joined)
	if other == nil || f.has(other) || !dialect.MatchesByValue(ownField.Type, field.Type) {
		return nil
	}
	terms, inner := p.holding(other.Select)
	if !slices.Contains(inner, other) {
		return nil
	}
	sources := p.joinedAtHome(other, terms, inner)
	var conditions []text
	selective := false
	for _, term := range terms {
		if !p.filtersAlone(term, sources...) {
			if implied, ok := p.implied(term, sources); ok {
				conditions, selective = append(conditions, implied), true
			}
			continue
		}
		left, compared := p.columnAt(term.Left)
		if left == other && compared == field && field.Kind == dialect.Integer && (term.Op == "=" || term.Op == "IN") && p.over(term.Right) {
			f.where = append(f.where, fill("%s "+term.Op+" %s", p.original(own), p.original(term.Right)))
			return nil
		}
		conditions = append(conditions, p.parenthesized(term))
		// A join's condition, and deleted_at IS NULL, match nearly all rows.
		selective = selective || ((p.NameAt(term.Left) == nil || p.NameAt(term.Right) == nil) && !p.Has(term.Span, "NULL"))
	}
	tables := make([]text, len(sources))
	for i, source := range sources {
		tables[i] = p.original(source.Span)
	}
	list := keyList{own: own, joined: joined,
		query: fill("SELECT %s FROM %s%s", p.original(joined), join(", ", tables...), clause("WHERE", " AND ", conditions))}
	if order, end, ok := p.drivesPage(other); ok {
		list.query, list.first = join("", list.query, clause("ORDER BY", ", ", order)), end
	} else if !selective || (p.Keyed && other.Table == nil) {
		return nil
	}
	return []keyList{list}
}

// filtersAlone reports whether a condition can be repeated in a query on just the sources.
func (p *planner) filtersAlone(term sqlplan.Term, sources ...*sqlplan.Source) bool {
	return p.over(term.Span, sources...) && !p.over(term.Span) && !p.Has(term.Span, "SELECT") && !p.Volatile(term.Span)
}

// joinedAtHome returns a source, and if it is at home, the other tables there that equalities join to it.
func (p *planner) joinedAtHome(first *sqlplan.Source, terms []sqlplan.Term, inner []*sqlplan.Source) []*sqlplan.Source {
	all := []*sqlplan.Source{first}
	for i := 0; i < len(all) && first.Home != ""; i++ {
		for _, term := range terms {
			a, _ := p.columnAt(term.Left)
			b, _ := p.columnAt(term.Right)
			if b == all[i] {
				a, b = b, a
			}
			if term.Op == "=" && a == all[i] && slices.Contains(inner, b) && b.Home != "" && !slices.Contains(all, b) {
				all = append(all, b)
			}
		}
	}
	return all
}

// drivesPage reports whether a SELECT's page needs only the first rows of a table at home, as a page of users with their
// orders does. It returns their order and their number.
func (p *planner) drivesPage(source *sqlplan.Source) (order []text, end int64, ok bool) {
	s := source.Select
	page, err := p.pageOf(s)
	isKey := func(span sqlplan.Span) bool {
		owner, field := p.columnAt(span)
		return owner == source && field.Primary && slices.Equal(p.homeKey(source.Home), []string{field.Name})
	}
	drops := func(other *sqlplan.Source) bool { return !other.Left }
	leftOver := func(term sqlplan.Term) bool { return !p.filtersAlone(term, source) }
	if source.Home == "" || s.Sources[0] != source || s.Outer != nil || err != nil || page.End() == 0 || page.End() > int64(p.mostKeys()) ||
		s.Distinct || s.Having || s.Windowed || s.Rollup || s.Reversed || p.strayAggregate || p.Plan.Kind != sqlplan.Read ||
		(s.Groups() && (len(s.GroupBy) != 1 || !isKey(s.GroupBy[0].Span))) ||
		slices.ContainsFunc(s.Sources[1:], drops) || slices.ContainsFunc(s.Terms, leftOver) {
		return nil, 0, false
	}
	for _, key := range s.OrderBy {
		if key.Span, ok = p.sortedBy(s, key); !ok {
			return nil, 0, false
		}
		if owner, _ := p.columnAt(key.Span); owner != source {
			return nil, 0, false
		}
		if order = append(order, p.orderBy([]sqlplan.SortTerm{key})...); isKey(key.Span) {
			break
		}
	}
	return order, page.End(), s.OrderBy != nil
}

// mostKeys leaves room for the rows of several shards.
func (p *planner) mostKeys() int { return min(maxKeys, p.MaxRows/4) }

// addKeys reads a list, and narrows the fetch to its values unless they are too many.
func (p *planner) addKeys(f *fetch, list keyList) (added bool, err error) {
	result, err := p.Databases.Read(Step{Statement: fill("%s LIMIT %s", list.query, placeholders(cmp.Or(list.first, int64(p.mostKeys()+1))))})
	if err != nil || len(result.Rows) > p.mostKeys() || result.Columns == nil {
		return false, err
	}
	_, field := p.columnAt(list.own)
	var keys []any
	for _, row := range distinct(result.Rows) {
		key, isInteger := dialect.AsInteger(row[0])
		text, isText := p.dialect.AsArgument(result.Columns[0], row[0]).(string)
		switch {
		case row[0] == nil:
		case isInteger && field.Kind == dialect.Integer:
			keys = append(keys, key)
		case isText && field.Kind == dialect.Text && !strings.ContainsFunc(text, func(r rune) bool { return r > '~' || r == '?' }):
			keys = append(keys, text) // ASCII, which any connection passes unchanged
		default:
			return false, nil
		}
	}
	values := sql("NULL")
	if keys != nil {
		values = placeholders(keys...)
	}
	f.where = append(f.where, fill("%s IN (%s)", p.original(list.own), values))
	// A row that has come to match since would seem to have no partner. Where that shows, the finish leaves it out.
	if other, field := p.columnAt(list.joined); other != nil && other.Home != "" && (f.first().Nullable || other.Select != f.of) {
		joined := columnOf(other, field.Name)
		p.added[other.Select] = append(p.added[other.Select],
			fill("(%s IS NULL OR %s IN (%s))", joined, joined, values))
	}
	return true, nil
}
