package pushdown

import (
	"slices"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// A condition that involves another table can still narrow a fetch, if that table is queried first.

// maxKeys limits the list of values that narrows a fetch. With more values, the fetch is not narrowed.
const maxKeys = 10000

// narrow adds conditions to the fetch, by reading the values of subqueries and joined tables first.
func (p *planner) narrow(f *fetch) error {
	var lists []keyList
	for _, term := range conditionsOf(f) {
		if f.taken[term.Span] || term.Op == "" {
			continue
		}
		for i, sides := range [][2]sqlplan.Span{{term.Left, term.Right}, {term.Right, term.Left}} {
			owner, field := p.columnAt(sides[0])
			other := sides[1]
			switch {
			case !f.has(owner) || !field.Numeric() || (term.Op == "IN" && i > 0):
			case term.Op != "IN" && p.standsAlone(other):
				if err := p.compareToValue(f, term, other); err != nil {
					return err
				}
			case field.Kind != dialect.Integer:
			case term.Op == "IN" && p.standsAlone(other) && !p.Has(other, "LIMIT"):
				lists = append(lists, keyList{p.original(sides[0]), fill("SELECT DISTINCT * FROM %s AS shardgene_keys", p.original(other))})
			case term.Op == "=":
				lists = append(lists, p.joinedKeys(f, sides[0], other)...)
			}
		}
	}
	// Whether a statement needs the Scatter hint must not depend on how many keys there happen to be.
	if len(lists) == 0 || (!p.Scatters && !p.Keyed) {
		return nil
	}
	return p.addKeys(f, lists[0])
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

// keyList is a query for all values that a column can have in rows that matter.
type keyList struct{ column, query text }

// joinedKeys handles "own = joined", where the other table has conditions of its own. A condition on the
// joined column itself is simply copied to the fetch.
func (p *planner) joinedKeys(f *fetch, own, joined sqlplan.Span) []keyList {
	other, field := p.columnAt(joined)
	if other == nil || f.has(other) || other.Nullable || field.Kind != dialect.Integer {
		return nil
	}
	var conditions []text
	selective := false
	for _, term := range filters(other.Select) {
		if !p.over(term.Span, other) || p.over(term.Span) || p.Has(term.Span, "SELECT") || p.Volatile(term.Span) {
			continue
		}
		if _, compared := p.columnAt(term.Left); compared == field && (term.Op == "=" || term.Op == "IN") && p.over(term.Right) {
			f.where = append(f.where, fill("%s "+term.Op+" %s", p.original(own), p.original(term.Right)))
			return nil
		}
		conditions = append(conditions, p.parenthesized(term))
		selective = selective || !p.Has(term.Span, "NULL") // deleted_at IS NULL matches nearly all rows
	}
	if !selective || (p.Keyed && other.Table == nil) {
		return nil
	}
	return []keyList{{p.original(own),
		fill("SELECT %s FROM %s WHERE %s", p.original(joined), p.original(other.Span), join(" AND ", conditions...))}}
}

func (p *planner) addKeys(f *fetch, list keyList) error {
	// Use a quarter of MaxRows, to leave room for the rows of several shards.
	limit := min(maxKeys, p.MaxRows/4)
	result, err := p.Databases.Read(Step{Statement: fill("%s LIMIT %s", list.query, placeholders(limit+1))})
	if err != nil || len(result.Rows) > limit || result.Columns == nil {
		return err
	}
	var keys []int64
	for _, row := range result.Rows {
		if key, ok := dialect.AsInteger(row[0]); ok {
			keys = append(keys, key)
		} else if row[0] != nil {
			return nil
		}
	}
	slices.Sort(keys)
	values := sql("NULL")
	if len(keys) > 0 {
		var args []any
		for _, key := range slices.Compact(keys) {
			args = append(args, key)
		}
		values = placeholders(args...)
	}
	f.where = append(f.where, fill("%s IN (%s)", list.column, values))
	return nil
}
