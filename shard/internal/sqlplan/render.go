package sqlplan

import (
	"cmp"
	"slices"
	"strings"
)

// rename is a token that takes the shard's table suffix.
type rename struct {
	Span
	name string
	// alias keeps the plain name usable in the rest of the statement.
	alias bool
}

// suffixAt returns the suffix that the table's name at i has already.
func (p *parser) suffixAt(i int) string {
	if table := p.shardedAt(i); table != nil {
		return Fold(p.tokens[i].text)[len(table.Name):]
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
		if p.opensQuery(i) {
			i = p.tokens[i].link
			continue
		}
		table := p.shardedAt(i)
		if table != nil && p.is(i+1, ".") && slices.ContainsFunc(targets, func(t *ref) bool { return t.table == table }) {
			p.renameAt(i, false)
		}
	}
}

// renameWithoutAlias suffixes the table's name wherever it stands, in place of giving it an alias.
// It does nothing if that name is also used for something else.
func (p *parser) renameWithoutAlias(table *Table) {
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

// builder assembles a statement from pieces of the planned one. Values are
// never written into it: each placeholder brings its argument along.
type builder struct {
	plan   *Plan
	suffix string
	source []any
	sql    strings.Builder
	args   []any
}

func (b *builder) copy(start, end int) {
	first, _ := slices.BinarySearch(b.plan.params, start)
	last, _ := slices.BinarySearch(b.plan.params, end)
	b.args = append(b.args, b.source[first:last]...)

	renames := b.plan.renames
	i, _ := slices.BinarySearchFunc(renames, start, func(r rename, at int) int { return cmp.Compare(r.Start, at) })
	for ; b.suffix != "" && i < len(renames) && renames[i].End <= end; i++ {
		b.sql.WriteString(b.plan.SQL[start:renames[i].Start])
		b.quote(renames[i].name + b.suffix)
		if renames[i].alias {
			b.sql.WriteString(" AS ")
			b.quote(renames[i].name)
		}
		start = renames[i].End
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

// Render returns the statement for a shard with the given table suffix. Like
// the other Render methods it needs one argument for each placeholder.
func (p *Plan) Render(suffix string, args []any) Statement {
	if suffix == "" {
		return Statement{p.SQL, args}
	}
	b := builder{plan: p, suffix: suffix, source: args}
	b.sql.Grow(len(p.SQL) + 64)
	return b.finish(0)
}

// RenderInsert returns the INSERT of only the rows with the given indexes, with or without its upsert.
func (p *Plan) RenderInsert(suffix string, args []any, rows []int, upsert bool) Statement {
	all := p.Insert.Rows
	b := builder{plan: p, suffix: suffix, source: args}
	b.copy(0, all[0].Span.Start)
	for n, i := range rows {
		if n > 0 {
			b.sql.WriteByte(',')
		}
		b.copy(all[i].Span.Start, all[i].Span.End)
	}
	rest := all[len(all)-1].Span.End
	if cut := p.Insert.Upsert; !upsert && cut.End > 0 {
		b.copy(rest, cut.Start)
		rest = cut.End
	}
	return b.finish(rest)
}
