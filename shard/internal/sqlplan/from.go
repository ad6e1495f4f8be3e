package sqlplan

import (
	"cmp"
	"slices"

	"github.com/shardgene/shardgene/shard/internal/table"
)

type joinKind int

const (
	innerJoin joinKind = iota
	leftJoin
	// outerJoin is RIGHT or FULL: rows before it may become NULL too.
	outerJoin
)

// ref is one table reference in a block.
type ref struct {
	// text covers the table's name, alias and hints. condition covers its ON or USING clause.
	text, condition part
	alias           string
	// home is the name of an unsharded table.
	home string
	// stored is true for any table or view of a database.
	stored bool
	// table is nil unless the rows have a gene.
	table   *table.Table
	columns map[string]*table.Column
	// inner is what a derived table's own conditions prove.
	inner   *Cond
	derived bool
	// selfRouted marks a derived table that is routed by its own conditions alone, since it needs all rows
	// that match them. An example is one with a LIMIT.
	selfRouted bool
	// source is the block that names the columns of a subquery or a WITH table. It is nil if unknown.
	source *block
	// renamed holds an explicit column list, as in "AS t (a, b)". source is then nil.
	renamed []string
	// query and body are as in cte, for a subquery or a WITH table.
	query part
	body  *block
	// determinedBy is an earlier table whose rows each join at most one row of this table.
	determinedBy *ref
	nest         *nest

	join     joinKind
	nullable bool
	on       part
	using    []string
	// scope is the index of the first reference that the ON clause can see.
	scope int
	group *group
}

// from reads a list of table references.
func (p *parser) from(b *block, r part) {
	for _, chain := range p.split(r, ",") {
		scope, join := len(b.refs), innerJoin
		for {
			keyword := p.find(chain, "JOIN", "STRAIGHT_JOIN")
			end := keyword
			for keyword < chain.to && end > chain.from && p.modifiesJoin(end-1) {
				end--
			}
			if entry := (part{chain.from, end}); p.opensNest(entry) {
				p.nest(b, entry, join, scope)
			} else {
				p.reference(b, entry, join, scope)
			}
			if keyword == chain.to {
				break
			}
			modifiers := part{end, keyword}
			b.natural = b.natural || p.has(modifiers, "NATURAL")
			switch {
			case p.has(modifiers, "RIGHT", "FULL"):
				join = outerJoin
			case p.has(modifiers, "LEFT"):
				join = leftJoin
			default:
				join = innerJoin
			}
			chain.from = keyword + 1
		}
	}
}

func (p *parser) modifiesJoin(i int) bool {
	return p.is(i, "INNER", "CROSS", "LEFT", "RIGHT", "OUTER", "NATURAL") || (p.Dialect.FullJoin && p.is(i, "FULL"))
}

// reference reads one table with its alias, hints and join condition.
func (p *parser) reference(b *block, r part, join joinKind, scope int) {
	if r.size() == 1 && p.starts(r, "DUAL") {
		return
	}
	p.references++
	if p.references > MaxTables {
		p.fail("more than %d table references", MaxTables)
		return
	}
	ref := &ref{join: join, nullable: join != innerJoin, scope: scope}
	if at := p.find(r, "ON", "USING"); at < r.to {
		p.joinCondition(ref, part{at, r.to})
		ref.condition, r.to = part{at, r.to}, at
	}
	ref.text = r
	var derived *block
	name := -1
	switch {
	case p.starts(r, "("):
		derived, ref.source = p.derivedQuery(r.from, b.outer)
		ref.query, ref.body = part{r.from, p.after(r.from)}, derived
		p.derived[r.from], r.from = true, p.after(r.from)
	case r.size() > 2 && p.at(r.from).isName() && p.is(r.from+1, "(") && !p.starts(r, "LATERAL"):
		ref.alias = p.at(r.from).text // a table function
		p.scan(&block{}, part{r.from + 1, p.after(r.from + 1)})
		r.from = p.after(r.from + 1)
	default:
		name, r = p.tableName(ref, r)
	}
	alias, r := p.alias(r)
	ref.alias = cmp.Or(alias, ref.alias)
	if ref.table != nil {
		p.renameAt(name, alias == "")
	}
	if name < 0 && p.wrapped(r) {
		derived, ref.source, ref.renamed = nil, nil, p.namesIn(r.from)
	} else {
		p.indexHints(ref, r)
	}
	if derived != nil {
		p.noteQuotients(derived)
		p.adoptDerived(ref, derived, false)
	} else if name >= 0 && ref.source != nil && p.cteNamed(p.at(name).text).single {
		p.noteQuotients(ref.source)
		p.adoptDerived(ref, ref.source, true)
	}
	if join == outerJoin {
		for _, earlier := range b.refs {
			earlier.nullable = true
		}
	}
	b.refs = append(b.refs, ref)
}

func (p *parser) joinCondition(ref *ref, r part) {
	body := r.skip(1)
	switch {
	case p.has(body, "ON", "USING"):
		p.fail("nested joins")
	case p.starts(r, "ON"):
		ref.on = body
	case p.wrapped(body):
		for _, column := range p.split(p.inside(body.from), ",") {
			ref.using = append(ref.using, p.folded(column.from))
		}
	default:
		p.fail("USING without a column list")
	}
}

// tableName reads [schema.]name, and returns the name's token and what follows it.
func (p *parser) tableName(ref *ref, r part) (int, part) {
	name := r.from
	if r.size() > 2 && p.is(name+1, ".") {
		name += 2
	}
	if r.empty() || !p.at(name).isName() || p.starts(r, "LATERAL") {
		p.fail("a table reference that is not a plain name or a subquery")
		return -1, part{r.to, r.to}
	}
	ref.alias = p.at(name).text
	p.named[name] = true
	switch table := p.shardedAt(name); {
	case table != nil:
		ref.table, ref.columns, ref.stored = table, table.Columns, true
		if p.plan.Table = cmp.Or(p.plan.Table, table); !slices.Contains(p.plan.Tables, table) {
			p.plan.Tables = append(p.plan.Tables, table)
		}
		if suffix := p.suffixAt(name); suffix != "" {
			p.plan.Suffix = cmp.Or(p.plan.Suffix, suffix)
			if suffix != p.plan.Suffix {
				p.fail("the tables of two shards")
			}
		}
		if table.ByName() && !slices.Contains(p.plan.ByName, table) {
			p.plan.ByName = append(p.plan.ByName, table)
		}
		if !table.Described() {
			p.fail("a table whose columns are not known")
		}
		if name != r.from {
			p.fail("the name of another database than home before a sharded table")
		}
	case name == r.from && p.cteNamed(ref.alias) != nil:
		defined := p.cteNamed(ref.alias)
		ref.source, ref.renamed, ref.query, ref.body = defined.source, defined.renamed, defined.query, defined.body
		p.cteUses++
	default:
		p.plan.HomeTable, ref.stored = cmp.Or(p.plan.HomeTable, ref.alias), true
		if name == r.from {
			ref.home = ref.alias
		}
	}
	return name, part{name + 1, r.to}
}

func (p *parser) alias(r part) (string, part) {
	r = p.drop(r, "AS")
	if r.empty() || !p.at(r.from).isName() || p.starts(r, "USE", "FORCE", "IGNORE", "INDEXED", "NOT", "PARTITION") {
		return "", r
	}
	return p.at(r.from).text, r.skip(1)
}

func (p *parser) indexHints(ref *ref, r part) {
	for !r.empty() {
		switch {
		case p.starts(r, "USE", "FORCE", "IGNORE") && p.has(r, "("):
			r.from = p.after(p.find(r, "("))
		case p.starts(r, "INDEXED") && r.size() == 3 && p.at(r.to-1).isName():
			if ref.table != nil && p.plan.Suffix == "" {
				p.renameAt(r.to-1, false) // SQLite's index names carry the suffix too
			}
			return
		case p.starts(r, "NOT") && r.size() == 2:
			return
		default:
			p.fail("%.20q after a table's name", p.plan.Text(p.at(r.from).Span))
			return
		}
	}
}
