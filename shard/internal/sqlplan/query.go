package sqlplan

import (
	"cmp"
	"slices"

	"github.com/shardgene/shardgene/shard/internal/dialect"
)

// block is one SELECT, UPDATE or DELETE, without its subqueries.
type block struct {
	text    part
	outer   *block
	refs    []*ref
	nests   []*nest
	clauses map[string]part // the text after each clause's keywords
	items   []item

	distinct, aggregated, windowed bool
	// branch is true for a branch of a UNION, INTERSECT or EXCEPT. inUnionDistinct is
	// true if duplicates are then dropped.
	branch, inUnionDistinct bool
	// sharedNames holds the columns of USING lists. The value is true if the column tied its tables.
	sharedNames map[string]bool
	natural     bool
	// terms are the conditions that every row of the block satisfies.
	terms []*Cond
}

func (b *block) has(clause string) bool {
	_, ok := b.clauses[clause]
	return ok
}

// cte is a name that a WITH clause defines.
type cte struct {
	name string
	// source is the block that names the columns, or nil. single is true if that block is the whole query.
	source *block
	single bool
	// renamed holds an explicit column list, as in "WITH t (a, b)".
	renamed []string
	// query is the definition with its parentheses, and body its block if it is a single SELECT. Both are missing within
	// the definition itself.
	query part
	body  *block
}

// with reads common table expressions and returns the statement after them.
// Their names stay in p.ctes until the query that they belong to ends.
func (p *parser) with(r part) part {
	p.unsplittable("it has a WITH clause")
	end := p.find(r, "SELECT", "INSERT", "REPLACE", "UPDATE", "DELETE")
	// Without recursion, a name inside its own definition still means the stored table.
	recursive := p.is(r.from+1, "RECURSIVE") || p.Dialect.AlwaysRecursive
	for _, entry := range p.split(p.drop(part{r.from, end}, "WITH", "RECURSIVE"), ",") {
		body := p.drop(part{p.find(entry, "AS"), entry.to}, "AS", "NOT", "MATERIALIZED")
		if !p.wrapped(body) || p.shardedAt(entry.from) != nil {
			p.fail("a WITH clause that is malformed or hides a sharded table")
			continue
		}
		defined := cte{name: p.at(entry.from).text}
		if recursive {
			p.ctes = append(p.ctes, defined)
		}
		single, first := p.derivedQuery(body.from, nil)
		if defined.query, defined.body = body, single; !p.is(entry.from+1, "(") { // no column list
			defined.source, defined.single = first, single != nil
		} else {
			defined.renamed = p.namesIn(entry.from + 1)
		}
		p.ctes = append(p.ctes, defined)
	}
	p.withs = append(p.withs, part{r.from, end})
	return part{end, r.to}
}

// namesIn returns the list of names in the parenthesis at i.
func (p *parser) namesIn(i int) (names []string) {
	for _, name := range p.split(p.inside(i), ",") {
		names = append(names, p.at(name.from).text)
	}
	return names
}

// derivedQuery calls query for the parenthesis at i. It also returns the block that names
// the columns, which may be nil.
func (p *parser) derivedQuery(i int, outer *block) (single, first *block) {
	if single = p.query(p.inside(i), outer); single != nil {
		return single, single
	}
	if last := len(p.compounds) - 1; last >= 0 && p.compounds[last].text.to == p.tokens[i].link {
		first = p.compounds[last].first
	}
	return nil, first
}

// query reads a query expression. It returns the block if that is a single SELECT.
func (p *parser) query(r part, outer *block) *block {
	if p.starts(r, "WITH") {
		outside := p.ctes
		defer func() { p.ctes = outside }()
		r = p.with(r)
	}
	branches := p.split(r, "UNION", "INTERSECT", "EXCEPT")
	if len(branches) == 1 && p.starts(r, "SELECT") {
		return p.selectBlock(r, outer)
	}
	keepsDuplicates := slices.ContainsFunc(branches, func(branch part) bool { return p.starts(branch, "ALL") })
	whole := compound{text: r, alone: len(branches) == 1}
	for i, branch := range branches {
		var b *block
		switch branch = p.drop(branch, "ALL", "DISTINCT"); {
		case p.starts(branch, "SELECT"):
			b = p.selectBlock(branch, outer)
			b.branch, b.inUnionDistinct = true, !keepsDuplicates
		case p.starts(branch, "("):
			_, b = p.derivedQuery(branch.from, outer)
			tail := part{p.after(branch.from), branch.to}
			p.scan(&block{}, tail)
			p.plan.Locks, p.plan.LocksExclusively = p.plan.Locks || p.has(tail, "FOR", "LOCK"), p.plan.LocksExclusively || p.has(tail, "UPDATE")
		case p.starts(branch, "VALUES"):
			p.scan(&block{}, branch)
		default:
			p.fail("a query that does not start with SELECT")
		}
		if i == 0 {
			whole.first = b
		}
	}
	p.compounds = append(p.compounds, whole)
	return nil
}

// cutClauses divides r at the keywords, which must come in the order given,
// and returns what precedes the first.
func (p *parser) cutClauses(b *block, r part, keywords ...string) part {
	b.clauses = map[string]part{}
	head := part{r.from, p.find(r, keywords...)}
	for at, rank := head.to, -1; at < r.to; {
		keyword := p.at(at).sym
		body := part{at + 1, r.to}
		if keyword == "GROUP" || keyword == "ORDER" {
			body = body.skip(1)
		}
		// Several locking clauses may follow each other.
		if keyword != "FOR" && keyword != "LOCK" {
			body.to = p.find(body, keywords...)
		}
		if slices.Index(keywords, keyword) <= rank {
			p.fail("%s out of place", keyword)
		}
		b.clauses[keyword], at, rank = body, body.to, slices.Index(keywords, keyword)
	}
	// In MySQL, "returning" may be a column in the middle of a WHERE.
	if p.has(b.clauses["RETURNING"], "OR", "XOR", "||") {
		p.fail("OR after RETURNING")
	}
	return head
}

func (p *parser) selectBlock(r part, outer *block) *block {
	b := &block{text: r, outer: outer}
	if p.has(r, "INTO") {
		p.homeOnly = "INTO, which leaves state on a connection"
	}
	head := p.cutClauses(b, r.skip(1), "FROM", "WHERE", "GROUP", "HAVING", "WINDOW", "ORDER", "LIMIT", "FOR", "LOCK")
	list := p.drop(head, "ALL", "DISTINCT", "DISTINCTROW", "HIGH_PRIORITY", "STRAIGHT_JOIN",
		"SQL_SMALL_RESULT", "SQL_BIG_RESULT", "SQL_BUFFER_RESULT", "SQL_NO_CACHE", "SQL_CALC_FOUND_ROWS")
	b.distinct = p.has(part{head.from, list.from}, "DISTINCT", "DISTINCTROW")
	for _, entry := range p.split(list, ",") {
		it := p.item(entry)
		it.entry = entry
		b.items = append(b.items, it)
	}
	p.plan.Locks = p.plan.Locks || b.has("FOR") || b.has("LOCK")
	p.plan.LocksExclusively = p.plan.LocksExclusively || p.starts(b.clauses["FOR"], "UPDATE")
	if b.has("FROM") {
		p.from(b, b.clauses["FROM"])
	}
	p.scan(b, list)
	p.finish(b)
	return b
}

// finish reads a block's remaining clauses, once its tables are known.
func (p *parser) finish(b *block) {
	for _, clause := range [...]string{"SET", "WHERE", "GROUP", "HAVING", "WINDOW", "ORDER", "LIMIT", "FOR", "LOCK", "RETURNING"} {
		p.scan(b, b.clauses[clause])
	}
	for _, r := range b.refs {
		p.scan(b, r.on)
	}
	for _, n := range b.nests {
		p.scan(b, n.on)
	}
	p.formGroups(b)
	p.blocks = append(p.blocks, b)
	p.notePoint(b)
}

// placeForWhere returns the empty span where the block's missing WHERE would go.
func (p *parser) placeForWhere(b *block) Span {
	end := p.at(max(b.clauses["FROM"].to, b.clauses["SET"].to) - 1).End
	return Span{end, end}
}

// scan reads the subqueries in an expression, and notes its aggregates and windows.
func (p *parser) scan(b *block, r part) {
	aggregateEnd := 0
	for i := r.from; i < r.to; i++ {
		switch t := p.tokens[i]; {
		case p.opensQuery(i) || (t.sym == "(" && p.is(i+1, "(") && p.is(p.after(i+1), "UNION", "INTERSECT", "EXCEPT")):
			p.subqueries[i] = p.query(p.inside(i), b)
			i = t.link
		case t.sym == "SELECT":
			p.fail("a SELECT where none is expected")
		case t.sym == "OVER":
			b.windowed = true
		case t.sym == ":=" && p.plan.Kind == Read:
			p.homeOnly = "an assignment to a variable, which would stay on one shard's connection"
		case p.namesTableAsQuery(i):
			p.plan.HomeTable = cmp.Or(p.plan.HomeTable, t.text)
			p.references++
		case t.kind == variable:
			p.indivisible("it uses a variable")
		case p.aggregateAt(i):
			b.aggregated, aggregateEnd = true, max(aggregateEnd, p.tokens[i+1].link)
		case i < aggregateEnd && b.outer != nil && t.isName() && p.namesOuterColumn(b, i):
			p.unsplittable("a subquery aggregates a column of the query around it")
		}
	}
}

// namesTableAsQuery finds an unsharded table in MySQL's "IN (TABLE t)" and SQLite's "IN t".
func (p *parser) namesTableAsQuery(i int) bool {
	return p.tokens[i].isName() && p.is(i-1, "TABLE", "IN") && !p.is(i+1, "(") && (p.is(i-1, "TABLE") || p.Dialect.InTable) &&
		p.shardedAt(i) == nil && p.cteNamed(p.tokens[i].text) == nil
}

// cteNamed returns the innermost common table expression of that name, or nil.
func (p *parser) cteNamed(name string) *cte {
	for i := range slices.Backward(p.ctes) {
		if p.sameAlias(p.ctes[i].name, name) {
			return &p.ctes[i]
		}
	}
	return nil
}

func (p *parser) aggregateAt(i int) bool {
	if !p.is(i+1, "(") || !p.tokens[i].isName() {
		return false
	}
	switch p.folded(i) {
	case "min", "max":
		return !p.has(p.inside(i+1), ",") // with two arguments SQLite's are scalar
	case "count", "sum", "avg", "total", "group_concat", "string_agg", "bit_and", "bit_or", "bit_xor",
		"std", "stddev", "stddev_pop", "stddev_samp", "variance", "var_pop", "var_samp", "st_collect",
		"json_arrayagg", "json_objectagg", "json_group_array", "json_group_object", "jsonb_group_array",
		"jsonb_group_object", "median", "percentile", "percentile_cont", "percentile_disc":
		return true
	}
	return false
}

func (p *parser) namesOuterColumn(b *block, i int) bool {
	name := p.folded(i)
	owns := func(r *ref) bool { return r.columns[name] != nil }
	if p.is(i+1, ".") {
		owns = func(r *ref) bool { return dialect.Fold(r.alias) == name }
	}
	if p.is(i-1, ".") || slices.ContainsFunc(b.refs, owns) {
		return false
	}
	for outer := b.outer; outer != nil; outer = outer.outer {
		if slices.ContainsFunc(outer.refs, owns) {
			return true
		}
	}
	return false
}
