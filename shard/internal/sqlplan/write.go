package sqlplan

import "slices"

func (p *parser) dropWriteModifiers(r part) part {
	rest := p.drop(r.skip(1), "LOW_PRIORITY", "HIGH_PRIORITY", "DELAYED", "QUICK", "IGNORE")
	if p.starts(rest, "OR") {
		rest = rest.skip(2)
	}
	p.plan.Lenient = p.has(part{r.from, rest.from}, "IGNORE")
	return rest
}

func (p *parser) update(r part) *block {
	b := &block{}
	p.from(b, p.cutClauses(b, p.dropWriteModifiers(r), "SET", "FROM", "WHERE", "RETURNING", "ORDER", "LIMIT"))
	targets := slices.Clone(b.refs)
	if b.has("FROM") {
		p.from(b, b.clauses["FROM"])
	}
	p.finish(b)
	p.renameQualifiers(b.clauses["RETURNING"], targets)
	for _, assignment := range p.split(b.clauses["SET"], ",") {
		target, value := p.assignment(targets, assignment)
		if target.carriesGene() && p.resolve(b.scope(), value) != target {
			p.plan.Assignments = append(p.plan.Assignments, Assignment{
				Table: target.ref.table, Column: target.Column, Value: p.value(value), Cond: target.ref.group.cond,
			})
		}
	}
	if len(p.plan.Assignments) > MaxTables {
		p.fail("more than %d assignments to gene columns", MaxTables)
	}
	return b
}

// assignment reads "column = value". It fails if a gene column could be meant but is not found.
func (p *parser) assignment(targets []*ref, r part) (target column, value part) {
	equals := p.find(r, "=", ":=")
	left := part{r.from, equals}
	target = p.resolve(scope{&block{}, targets}, left)
	if target.Column == nil {
		for _, t := range p.tokens[left.from:left.to] {
			name := Fold(t.text)
			carries := func(r *ref) bool { return column{Column: r.columns[name]}.carriesGene() }
			// The rowid is another name for an integer primary key.
			if slices.ContainsFunc(targets, carries) || name == "rowid" || name == "_rowid" || name == "_rowid_" || name == "oid" {
				p.fail("an assignment to %q that is not a plain column = value", name)
			}
		}
	}
	return target, part{equals, r.to}.skip(1)
}

func (p *parser) delete(r part) *block {
	b := &block{}
	// Names before FROM only choose among the tables after it.
	targets := p.cutClauses(b, p.dropWriteModifiers(r), "FROM", "WHERE", "RETURNING", "ORDER", "LIMIT")
	p.from(b, b.clauses["FROM"])
	p.finish(b)
	p.renameQualifiers(b.clauses["RETURNING"], b.refs)
	if p.Dialect.DeleteWithoutAlias && targets.empty() && len(b.refs) == 1 && b.refs[0].table != nil {
		p.renameWithoutAlias(b.refs[0].table)
	}
	return b
}

func (p *parser) insert(r part) {
	target := &ref{}
	name, r := p.tableName(target, p.drop(p.dropWriteModifiers(r), "INTO"))
	end := p.find(r, "RETURNING")
	upsert := p.findUpsert(part{r.from, end})
	source, tail := part{r.from, upsert}, part{upsert, r.to}
	p.plan.Inserts, p.plan.AlwaysSetsInsertID = true, p.Dialect.AlwaysSetsInsertID && upsert == end && !p.plan.Lenient
	p.scan(&block{}, tail)
	if query := p.find(source, "SELECT", "WITH"); query < source.to {
		p.query(part{query, source.to}, nil)
	} else {
		p.scan(&block{}, source)
	}
	if target.table == nil {
		return
	}
	p.renameAt(name, false)
	p.renameQualifiers(tail, []*ref{target})
	if !p.starts(source, "(") || !p.is(p.after(source.from), "VALUES", "VALUE") {
		p.fail("an INSERT that is not a column list followed by VALUES")
		return
	}
	rows := part{p.after(source.from) + 1, source.to}
	newRow := "excluded"
	if alias := p.find(rows, "AS"); alias+2 == rows.to {
		newRow, rows.to = p.at(alias+1).text, alias
	}
	insert := &Insert{Table: target.table, Named: map[string]bool{}, Upsert: p.span(part{upsert, end})}
	p.insertRows(insert, p.split(p.inside(source.from), ","), p.split(rows, ","))
	p.upsert(insert, target, newRow, part{upsert, end})
	p.plan.Insert = insert
}

func (p *parser) findUpsert(r part) int {
	for r.from = p.find(r, "ON"); !r.empty(); r.from = p.find(r.skip(1), "ON") {
		if p.is(r.from+1, "DUPLICATE", "CONFLICT") {
			break
		}
	}
	return r.from
}

func (p *parser) insertRows(insert *Insert, columns, rows []part) {
	carriers := insert.Table.Carriers
	positions := slices.Repeat([]int{-1}, len(carriers))
	for i, r := range columns {
		_, name, ok := p.columnName(r)
		if !ok || insert.Named[name] {
			p.fail("an INSERT whose columns are not distinct names")
		}
		insert.Named[name] = true
		if at := slices.Index(carriers, insert.Table.Columns[name]); at >= 0 {
			positions[at] = i
		}
	}
	for _, r := range rows {
		var cells []part
		if p.wrapped(r) {
			cells = p.split(p.inside(r.from), ",")
		}
		if len(cells) != len(columns) {
			p.fail("an inserted row that does not match the column list")
			return
		}
		whole := p.span(r)
		row := Run{Span: Span{whole.Start, p.tokens[r.to-1].Start + 1}, End: whole.End, Rows: 1 + p.tokens[r.from].repeats, Values: make([]Value, len(carriers))}
		row.Args = (p.plan.argsBefore(whole.End) - p.plan.argsBefore(whole.Start)) / row.Rows
		for i, at := range positions {
			row.Values[i].Kind = Null
			if at >= 0 && (cells[at].size() != 1 || !p.starts(cells[at], "DEFAULT")) {
				row.Values[i] = p.value(cells[at])
			}
		}
		insert.Runs, insert.Len = append(insert.Runs, row), insert.Len+row.Rows
	}
}

// upsert reads the assignments of ON DUPLICATE KEY UPDATE or ON CONFLICT ... DO UPDATE.
func (p *parser) upsert(insert *Insert, target *ref, newRow string, r part) {
	others := false
	for _, clause := range p.split(r, "ON") {
		list := p.drop(part{p.find(clause, "UPDATE"), clause.to}, "UPDATE", "SET")
		list.to = p.find(list, "WHERE")
		if list.empty() {
			continue
		}
		for _, assignment := range p.split(list, ",") {
			column, value := p.assignment([]*ref{target}, assignment)
			if !column.carriesGene() {
				others = true
				continue
			}
			qualifier, name, _ := p.columnName(value)
			if p.starts(value, "VALUES") && p.wrapped(value.skip(1)) {
				_, name, _ = p.columnName(value.skip(1))
				qualifier = newRow
			}
			same := name == Fold(column.Name)
			if same && (qualifier == "" || qualifier == target.alias) {
				continue
			}
			insert.Rewrites = true
			if !same || Fold(qualifier) != Fold(newRow) {
				p.plan.Assignments = append(p.plan.Assignments, Assignment{Table: target.table, Column: column.Column, Value: p.value(value)})
			}
		}
	}
	insert.OnlyRewrites = insert.Rewrites && !others && len(p.plan.Assignments) == 0 && !p.has(r, "WHERE")
}
