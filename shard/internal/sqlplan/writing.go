package sqlplan

import (
	"slices"
	"strings"

	"github.com/shardgene/shardgene/shard/internal/dialect"
)

// Writing is the outline of what a write does with the rows that it reads.
type Writing struct {
	// Head is the verb with its modifiers. That of an INSERT goes on to the table's name.
	Head Span
	// Returning includes its keyword.
	Returning Span

	// Tables is the list before the SET of an UPDATE. Targets are the sources that an UPDATE may change, or that a DELETE does.
	Tables  Span
	Targets []*Source
	Sets    []Set

	// Home names the table of an INSERT, if that is not sharded. Columns is nil without a list.
	Home    string
	Columns []string
	// Query is an INSERT's SELECT. Otherwise Cells are the values of its first row, and Subqueries those among all its values.
	Query             Span
	Cells, Subqueries []Span
	// Tail is what follows: an upsert, or RETURNING.
	Tail Span
}

// Set is an assignment of an UPDATE.
type Set struct{ Column, Value Span }

// written is Writing as the parser finds it.
type written struct {
	head, tables, query, values, tail part
	targets                           []*ref
	home                              string
	columns                           []part
}

func (p *parser) writing(top *Select) Writing {
	found := p.write
	w := Writing{Head: p.span(found.head), Tables: p.span(found.tables), Home: found.home, Query: p.span(found.query),
		Tail: p.span(found.tail)}
	for _, column := range found.columns {
		w.Columns = append(w.Columns, p.at(column.to-1).text)
	}
	if row := found.values.from + 1; p.starts(found.values, "VALUES", "VALUE") && p.is(row, "(") {
		for _, cell := range p.split(p.inside(row), ",") {
			w.Cells = append(w.Cells, p.span(cell))
		}
	}
	for i := found.values.from; i < found.values.to; i++ {
		if _, isSubquery := p.subqueries[i]; isSubquery {
			w.Subqueries, i = append(w.Subqueries, p.span(part{i, p.after(i)})), p.tokens[i].link
		}
	}
	if found.targets == nil {
		return w
	}
	for _, target := range found.targets {
		w.Targets = append(w.Targets, top.Sources[slices.Index(p.top.refs, target)])
	}
	for _, assignment := range p.split(p.top.clauses["SET"], ",") {
		if column, value := p.sides(assignment); p.top.has("SET") {
			w.Sets = append(w.Sets, Set{p.span(column), p.span(value)})
		}
	}
	w.Returning = p.clause(p.top, "RETURNING")
	return w
}

// Locking says how the reads that serve a write lock their rows. One database would lock them too.
type Locking struct {
	// Exclusive names the tables whose rows may be written, and All stands for every table. Any other's locks are shared.
	Exclusive []string
	All       bool
	// Strict is true if a read's warning about a bad value must fail the write, as it does in MySQL's strict mode.
	Strict bool
}

// Locked returns a read with a locking clause for each SELECT that names a table, and has none yet.
func (c *Cache) Locked(sql string, how *Locking) string {
	if !c.analyzer.Dialect.RowLocks {
		return sql
	}
	p := c.analyzer.parse(sql)
	var replacements []replacement
	for _, b := range p.blocks {
		clause := how.clauseFor(b)
		if clause == "" || !p.starts(b.text, "SELECT") || b.has("FOR") || b.has("LOCK") {
			continue
		}
		whole := p.span(b.text)
		if b.branch { // its ORDER BY and LIMIT belong to the whole UNION
			whole.End, clause = p.at(p.find(b.text, "ORDER", "LIMIT")-1).End, clause+")"
			replacements = append(replacements, insertAt(whole.Start, "("))
		}
		replacements = append(replacements, insertAt(whole.End, clause+" "))
	}
	return p.plan.restate(replacements, nil).SQL
}

func (how *Locking) clauseFor(b *block) string {
	var exclusive, shared []string
	for _, r := range b.refs {
		name := r.home
		if r.table != nil {
			name = r.table.Name
		}
		switch {
		case !r.stored:
		case how.All || slices.Contains(how.Exclusive, name):
			exclusive = append(exclusive, dialect.Quote(r.alias))
		default:
			shared = append(shared, dialect.Quote(r.alias))
		}
	}
	switch {
	case exclusive != nil && shared != nil:
		return " FOR UPDATE OF " + strings.Join(exclusive, ", ") + " FOR SHARE OF " + strings.Join(shared, ", ")
	case exclusive != nil:
		return " FOR UPDATE"
	case shared != nil:
		return " FOR SHARE"
	}
	return ""
}
