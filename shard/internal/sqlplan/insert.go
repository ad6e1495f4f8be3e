package sqlplan

import (
	"slices"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/table"
)

// insert reads an INSERT or a REPLACE. It returns the block of its SELECT, if it has one.
func (p *parser) insert(r part) (selected *block) {
	verb := r.from
	target, replaces := &ref{}, p.has(part{r.from, p.dropWriteModifiers(r).from}, "REPLACE")
	name, r := p.tableName(target, p.drop(p.dropWriteModifiers(r), "INTO"))
	end := p.find(r, "RETURNING")
	upsert := p.findUpsert(part{r.from, end})
	source, tail := part{r.from, upsert}, part{upsert, r.to}
	p.plan.Inserts, p.plan.AlwaysSetsInsertID = true, p.Dialect.AlwaysSetsInsertID && upsert == end && !p.plan.Lenient
	p.scan(&block{}, tail)
	var columns []part
	if p.starts(source, "(") && !p.opensQuery(source.from) {
		columns, source.from = p.split(p.inside(source.from), ","), p.after(source.from)
	}
	selects := p.starts(p.unwrapQuery(source), "SELECT", "WITH")
	p.write = written{head: part{verb, name + 1}, home: target.home, columns: columns, tail: tail}
	if selects = selects || p.opensQuery(source.from); selects {
		p.write.query = p.unwrapQuery(source)
		selected = p.query(p.write.query, nil)
	} else {
		p.write.values = source
		p.scan(&block{}, source)
	}
	if target.table == nil {
		return selected
	}
	p.target = target.table
	p.plan.Changes = &Changes{
		Tables: []*table.Table{target.table}, Inserts: true,
		Tolerant: replaces || p.plan.Lenient, Skips: p.plan.Lenient && upsert == end,
	}
	p.renameAt(name, false)
	newRow, insert := newRow{alias: "excluded"}, &Insert{Table: target.table, Named: map[string]bool{}, Upsert: p.span(part{upsert, end})}
	if selects {
		r = tail
	} else if alias := p.find(source, "AS"); alias+2 == source.to || p.wrapped(part{alias + 2, source.to}) {
		newRow.alias, newRow.columns = p.at(alias+1).text, p.renamedColumns(columns, part{alias + 2, source.to})
		source.to = alias
	}
	p.renameQualifiers(r, []*ref{target})
	switch {
	case !selects && p.has(source, "AS"):
		p.fail("an INSERT that renames its table")
	case p.starts(source, "SET") && columns == nil:
		p.insertSet(insert, source.skip(1))
	case !selects && !p.starts(source, "VALUES", "VALUE"):
		p.fail("an INSERT that has no VALUES, SET or SELECT after its columns")
	case columns == nil:
		p.columnsAt = p.at(name).End
		p.needColumns()
	case selects:
		p.insertSelect(insert, columns, selected)
	default:
		p.insertRows(insert, columns, p.split(source.skip(1), ","))
	}
	p.upsert(insert, target, newRow, part{upsert, end})
	p.noteConflicts(target, newRow, part{upsert, end})
	p.plan.Changes.Named = insert.Named
	switch {
	case selects && insert.Rewrites:
		p.plan.MovesRows, p.plan.Copies, p.plan.Assignments = true, nil, nil
	case !selects && p.plan.Problem == "":
		p.plan.Insert = insert
	}
	return selected
}

func (p *parser) unwrapQuery(r part) part {
	if p.wrapped(r) {
		return p.inside(r.from)
	}
	return r
}

func (p *parser) findUpsert(r part) int {
	for r.from = p.find(r, "ON"); !r.empty(); r.from = p.find(r.skip(1), "ON") {
		if p.is(r.from+1, "DUPLICATE", "CONFLICT") {
			break
		}
	}
	return r.from
}

// insertSet reads the one row of INSERT ... SET.
func (p *parser) insertSet(insert *Insert, r part) {
	var columns, cells []part
	for _, assignment := range p.split(r, ",") {
		column, cell := p.sides(assignment)
		columns, cells = append(columns, column), append(cells, cell)
	}
	p.addRun(insert, Run{Span: p.span(r), End: p.span(r).End, Rows: 1}, p.carrierPositions(insert, columns), cells)
}

func (p *parser) insertRows(insert *Insert, columns, rows []part) {
	positions := p.carrierPositions(insert, columns)
	insert.columnsEnd = p.span(columns[len(columns)-1]).End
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
		p.addRun(insert, Run{Span: Span{whole.Start, p.tokens[r.to-1].Start + 1}, End: whole.End, Rows: 1 + p.tokens[r.from].repeats},
			positions, cells)
	}
}

// carrierPositions returns the position in the column list of each of the table's Carriers and Lookups, and then
// of its Tag. That is -1 for one that is missing.
func (p *parser) carrierPositions(insert *Insert, columns []part) []int {
	wanted := slices.Concat(insert.Table.Carriers, insert.Table.Lookups, []*table.Column{insert.Table.Tag})
	positions := slices.Repeat([]int{-1}, len(wanted))
	for i, r := range columns {
		_, name, ok := p.columnName(r)
		if !ok || insert.Named[name] {
			p.fail("an INSERT whose columns are not distinct names")
		}
		insert.Named[name] = true
		for at, column := range wanted {
			if column != nil && column == insert.Table.Columns[name] {
				positions[at] = i
			}
		}
	}
	return positions
}

func (p *parser) addRun(insert *Insert, run Run, positions []int, cells []part) {
	run.Args = (p.plan.argsBefore(run.End) - p.plan.argsBefore(run.Span.Start)) / run.Rows
	last := len(positions) - 1
	run.Values, run.cells = make([]Value, len(positions)), make([]Span, len(insert.Table.Carriers))
	for i, at := range positions {
		if run.Values[i].Kind = Null; i >= len(run.cells) && i < last {
			run.Values[i].Kind = Default
		}
		if at >= 0 && i < len(run.cells) {
			run.cells[i] = p.span(cells[at])
		}
		if at >= 0 && (cells[at].size() != 1 || !p.starts(cells[at], "DEFAULT")) {
			run.Values[i] = p.value(cells[at])
		}
	}
	run.Values, run.Tag = run.Values[:last], run.Values[last]
	insert.Runs, insert.Len = append(insert.Runs, run), insert.Len+run.Rows
}

// upsert reads the assignments of ON DUPLICATE KEY UPDATE or ON CONFLICT ... DO UPDATE.
func (p *parser) upsert(insert *Insert, target *ref, newRow newRow, r part) {
	others := false
	for _, clause := range p.split(r, "ON") {
		for _, assignment := range p.upsertAssignments(clause) {
			column, value := p.assignment([]*ref{target}, assignment)
			if !column.carriesGene() {
				others = true
				continue
			}
			kept, inserted := p.upsertSource(target, newRow, dialect.Fold(column.Name), value)
			if kept {
				continue
			}
			insert.Rewrites = true
			if !inserted {
				p.plan.Assignments = append(p.plan.Assignments, Assignment{Table: target.table, Column: column.Column, Value: p.value(value)})
			}
		}
	}
	insert.OnlyRewrites = insert.Rewrites && !others && len(p.plan.Assignments) == 0 && !p.has(r, "WHERE")
}

func (p *parser) upsertAssignments(clause part) []part {
	list := p.drop(part{p.find(clause, "UPDATE"), clause.to}, "UPDATE", "SET")
	if list.to = p.find(list, "WHERE"); list.empty() {
		return nil
	}
	return p.split(list, ",")
}

// upsertSource reports whether an upsert assigns a column its current value (kept), or the value that was to
// be inserted (inserted).
func (p *parser) upsertSource(target *ref, newRow newRow, column string, value part) (kept, inserted bool) {
	if c := target.table.Columns[column]; p.isCall(value, "LAST_INSERT_ID") && c != nil && !c.Text { // it returns its argument
		value = value.skip(1)
	}
	qualifier, name, _ := p.columnName(value)
	if p.isCall(value, "VALUES") {
		_, name, _ = p.columnName(value.skip(1))
		return false, name == column
	}
	ofNewRow := dialect.Fold(qualifier) == dialect.Fold(newRow.alias)
	if inserted, renamed := newRow.columns[name]; newRow.columns != nil && (ofNewRow || (qualifier == "" && renamed)) {
		return false, inserted == column
	}
	return name == column && (qualifier == "" || qualifier == target.alias), name == column && ofNewRow
}

// newRow is how an upsert names the row that was to be inserted.
type newRow struct {
	alias string
	// columns maps each name in "AS new (a, b)" to the inserted column. It is nil without such a list.
	columns map[string]string
}

func (p *parser) renamedColumns(columns []part, list part) map[string]string {
	if list.empty() {
		return nil
	}
	renamed := map[string]string{}
	for i, name := range p.namesIn(list.from) {
		var column string // it stays unknown after INSERT ... SET
		if i < len(columns) {
			_, column, _ = p.columnName(columns[i])
		}
		renamed[dialect.Fold(name)] = column
	}
	return renamed
}
