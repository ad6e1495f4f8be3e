package sqlplan

import (
	"cmp"
	"database/sql/driver"
	"slices"
	"strings"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/table"
)

// rename is a token that takes the shard's table suffix.
type rename struct {
	Span
	name string
	// alias adds "AS name", so that the rest of the statement can still use the plain name.
	alias bool
	// label means that this is no token, but the position after a selected expression that contains a
	// suffixed table. "AS name" is added there, to keep the result column's name.
	label bool
}

// LongestInnerName is MySQL's limit on the length of a subquery's column name.
const LongestInnerName = 64

// labelItems preserves the column name of each selected subquery on a sharded table. Without an alias that
// name is the subquery's text, which a suffix or an added condition would change.
func (p *parser) labelItems() {
	for _, it := range p.plan.unnamed {
		if slices.ContainsFunc(p.plan.renames, func(r rename) bool { return !r.label && it.Contains(r.Span) }) {
			it.Start = it.End
			p.plan.renames = append(p.plan.renames, it)
		}
	}
}

// suffixAt returns the suffix that the table's name at i has already.
func (p *parser) suffixAt(i int) string {
	if table := p.shardedAt(i); table != nil {
		return p.folded(i)[len(table.Name):]
	}
	return ""
}

func (p *parser) renameAt(i int, alias bool) {
	if p.suffixAt(i) != "" {
		return
	}
	p.plan.renames = append(p.plan.renames, rename{Span: p.tokens[i].Span, name: p.tokens[i].text, alias: alias})
}

// renameQualifiers suffixes "table." in the clauses that cannot see an alias:
// RETURNING and the tail of an INSERT.
func (p *parser) renameQualifiers(r part, targets []*ref) {
	for i := r.from; i < r.to; i++ {
		if _, isQuery := p.subqueries[i]; isQuery {
			i = p.tokens[i].link
			continue
		}
		table := p.shardedAt(i)
		if table != nil && p.is(i+1, ".") && slices.ContainsFunc(targets, func(t *ref) bool { return t.table == table }) {
			p.renameAt(i, false)
		}
	}
}

// renameWithoutAlias adds the suffix to every use of the table's name, instead of giving the table an alias.
// It does nothing if that name is also used for something else.
func (p *parser) renameWithoutAlias(table *table.Table) {
	references := map[Span]bool{}
	var qualifiers []int
	for i, t := range p.tokens {
		switch {
		case !t.isName() || p.shardedAt(i) != table:
		case p.named[i]:
			references[t.Span] = true
		case p.is(i+1, "."):
			qualifiers = append(qualifiers, i)
		default:
			return
		}
	}
	for i := range p.plan.renames {
		if r := &p.plan.renames[i]; references[r.Span] {
			r.alias = false
		}
	}
	for _, i := range qualifiers {
		p.renameAt(i, false)
	}
	// A qualifier in RETURNING was renamed before.
	slices.SortFunc(p.plan.renames, func(a, b rename) int { return cmp.Compare(a.Start, b.Start) })
	p.plan.renames = slices.Compact(p.plan.renames)
}

// Statement is SQL with its arguments.
type Statement struct {
	SQL  string
	Args []any
}

// Share is the input for rendering one shard's statement.
type Share struct {
	// Suffix is the shard's table suffix. Args has one argument for each of the plan's placeholders.
	Suffix string
	Args   []any
	// Kept, unless nil, holds the indexes of the items to keep of each of the plan's Lists.
	Kept [][]int32
}

// builder assembles a statement from pieces of the planned one. Values are never written into the SQL: each
// placeholder is copied with its argument.
type builder struct {
	plan *Plan
	Share
	// repeating is true while an expression is copied into another expression, where it must not get an alias.
	repeating bool
	// locksInOrder writes a single item of a list twice. MySQL would lock that row while it plans the statement, and so
	// before the rows of earlier branches.
	locksInOrder bool
	sql          strings.Builder
	args         []any
}

// argsBefore counts the placeholders before an offset, which must not lie within a folded run.
func (p *Plan) argsBefore(offset int) int {
	i, _ := slices.BinarySearchFunc(p.params, offset, func(p param, offset int) int { return p.at - offset })
	if i == len(p.params) {
		return p.args
	}
	return p.params[i].arg
}

// copy appends a range of the statement. Of any long list in it, it keeps only the shard's items.
func (b *builder) copy(start, end int) {
	for i, kept := range b.Kept {
		if list := b.plan.Lists[i]; list.span.Start >= start && list.span.End <= end {
			b.copyWhole(start, list.span.Start)
			b.copyItems(list, kept)
			start = list.span.End
		}
	}
	b.copyWhole(start, end)
}

func (b *builder) copyWhole(start, end int) {
	b.args = append(b.args, b.Args[b.plan.argsBefore(start):b.plan.argsBefore(end)]...)
	renames := b.plan.renames
	i, _ := slices.BinarySearchFunc(renames, start, func(r rename, at int) int { return cmp.Compare(r.Start, at) })
	for ; b.Suffix != "" && i < len(renames) && renames[i].End <= end; i++ {
		r := renames[i]
		if r.label && (b.repeating || r.Start == start) {
			continue
		}
		b.sql.WriteString(b.plan.SQL[start:r.Start])
		if !r.label {
			b.quote(r.name + b.Suffix)
		}
		if r.alias || r.label {
			b.sql.WriteString(" AS ")
			b.quote(r.name)
		}
		start = r.End
	}
	b.sql.WriteString(b.plan.SQL[start:end])
}

func (b *builder) quote(name string) {
	b.sql.WriteByte('`')
	b.sql.WriteString(strings.ReplaceAll(name, "`", "``"))
	b.sql.WriteByte('`')
}

// finish copies the rest of the statement.
func (b *builder) finish(start int) Statement {
	b.copy(start, len(b.plan.SQL))
	return Statement{b.sql.String(), b.args}
}

// Render returns the statement for one shard.
func (p *Plan) Render(share Share) Statement {
	if share.Suffix == "" && share.Kept == nil {
		return Statement{p.SQL, share.Args}
	}
	b := builder{plan: p, Share: share}
	if share.Kept == nil {
		b.sql.Grow(len(p.SQL) + 64)
	}
	return b.finish(0)
}

// RenderInsert returns the INSERT of only the rows with the given indexes, in rising order, with or without its upsert.
func (p *Plan) RenderInsert(share Share, rows []int, upsert bool) Statement {
	runs := p.Insert.Runs
	b := builder{plan: p, Share: share, args: make([]any, 0, len(rows)*runs[0].Args+1)}
	b.sql.Grow(runs[0].Span.Start + len(rows)*(runs[0].Span.End-runs[0].Span.Start+1) + 64)
	b.copy(0, runs[0].Span.Start)
	for i, first, separator := 0, 0, ""; len(rows) > 0; i++ {
		run, firstArg := &runs[i], -1
		for ; len(rows) > 0 && rows[0] < first+run.Rows; rows = rows[1:] {
			b.sql.WriteString(separator)
			separator = ","
			if run.Rows == 1 {
				b.copy(run.Span.Start, run.Span.End)
				continue
			}
			if firstArg < 0 {
				firstArg = p.argsBefore(run.Span.Start)
			}
			b.sql.WriteString(p.Text(run.Span))
			b.args = append(b.args, share.Args[firstArg+(rows[0]-first)*run.Args:][:run.Args]...)
		}
		first += run.Rows
	}
	rest := runs[len(runs)-1].End
	if cut := p.Insert.Upsert; !upsert && cut.End > 0 {
		b.copy(rest, cut.Start)
		rest = cut.End
	}
	return b.finish(rest)
}

// RenderUpsert is Render for MySQL's upsert, with an assignment before its own.
func (p *Plan) RenderUpsert(share Share, first string) Statement {
	const verb = "UPDATE"
	b, at := builder{plan: p, Share: share}, p.Insert.Upsert.Start+strings.Index(dialect.Upper(p.Text(p.Insert.Upsert)), verb)+len(verb)
	b.copy(0, at)
	b.sql.WriteString(" " + first + ", ")
	return b.finish(at)
}

// valuesPerList limits the placeholders of an internal query to a number that every driver binds quickly.
const valuesPerList = 500

// Among returns conditions that together select the rows in which the column has one of the values.
func Among(column string, values []driver.Value) (conditions []Statement) {
	for batch := range slices.Chunk(values, valuesPerList) {
		condition := Statement{SQL: dialect.Quote(column) + " IN (?" + strings.Repeat(",?", len(batch)-1) + ")"}
		for _, v := range batch {
			condition.Args = append(condition.Args, v)
		}
		conditions = append(conditions, condition)
	}
	return conditions
}
