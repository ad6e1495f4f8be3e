package pushdown

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
	"github.com/shardgene/shardgene/shard/internal/table"
)

// target is a table whose rows an UPDATE or a DELETE changes.
type target struct {
	*sqlplan.Source
	name string
	sets []assignment
	// key identifies a row. The values that are read for a row begin at the index at, with those of the key.
	key []*dialect.Field
	at  int
}

type assignment struct {
	*dialect.Field
	value sqlplan.Span
	// read, unless 0, is the index of its value among those that are read for a row.
	read int
}

// targets returns nil for an INSERT.
func (p *planner) targets() (all []*target, _ error) {
	add := func(source *sqlplan.Source) *target {
		if at := slices.IndexFunc(all, func(t *target) bool { return t.Source == source }); at >= 0 {
			return all[at]
		}
		t := &target{Source: source, name: source.Home}
		if all = append(all, t); source.Table != nil {
			t.name = source.Table.Name
		}
		return t
	}
	for _, set := range p.Write.Sets {
		var name *sqlplan.Name
		if names := p.NamesIn(set.Column); len(names) == 1 && names[0].Span == set.Column {
			name = &names[0]
		}
		owners := slices.DeleteFunc(slices.Clone(p.Write.Targets),
			func(source *sqlplan.Source) bool { return name == nil || !p.owns(source, *name) })
		if len(p.Write.Targets) == 1 && p.Write.Targets[0].Table == nil {
			add(p.Write.Targets[0])
			continue
		}
		if len(owners) != 1 || (owners[0].Table != nil && p.field(owners[0], name.Column) == nil) {
			return nil, p.refuse("it sets "+p.quote(set.Column)+", which is not a column of just one of its tables",
				"correct the name, or qualify it")
		}
		t := add(owners[0])
		t.sets = append(t.sets, assignment{Field: p.field(owners[0], name.Column), value: set.Value})
	}
	if p.Write.Sets == nil {
		for _, source := range slices.Backward(p.Write.Targets) { // children usually come after their parents
			add(source)
		}
	}
	return all, nil
}

// writeByKeys chooses the rows of an UPDATE or a DELETE, and then writes each target's.
func (p *planner) writeByKeys(targets []*target) error {
	var values []stored
	for _, t := range targets {
		own, err := p.valuesFor(t, len(values))
		if err != nil {
			return err
		}
		values = append(values, own...)
	}
	s := p.Top
	tables := []text{p.original(p.Write.Tables), p.original(sqlplan.Span{Start: min(s.From.Start+len("FROM"), s.From.End), End: s.From.End})}
	tables = slices.DeleteFunc(tables, func(t text) bool { return t.SQL == "" })
	order, err := p.writeOrder()
	if err != nil {
		return err
	}
	rows, err := p.readValues(values, func(items text) text {
		return join(" ", p.prefix(), sql("SELECT"), items, sql("FROM"), join(", ", tables...), p.original(s.Where), order, p.original(s.Limit))
	})
	for i := 0; i < len(targets) && err == nil; i++ {
		err = p.writeTarget(targets[i], rows, order)
	}
	return err
}

// valuesFor returns what must be read for each row of a target: its key, and the values that need other tables.
func (p *planner) valuesFor(t *target, at int) (values []stored, _ error) {
	t.at = at
	for _, field := range p.fields(t.Source) {
		if t.Table == nil && field.Primary {
			t.key = append(t.key, &field)
		}
	}
	if t.Table != nil {
		for _, c := range identity(t.Table) {
			t.key = append(t.key, p.field(t.Source, c.Name))
		}
	}
	if t.key == nil || slices.Contains(t.key, nil) {
		return nil, p.refuse("it needs a primary key to tell the rows of "+t.Alias+" by", "declare one, or read what the write needs first")
	}
	for _, field := range t.key {
		values = append(values, stored{expr: columnOf(t.Source, field.Name), Type: field.Type})
	}
	for i := range t.sets {
		set := &t.sets[i]
		if strings.EqualFold(p.Plan.Text(set.value), "DEFAULT") || (p.over(set.value, t.Source) && !p.Has(set.value, "SELECT")) {
			continue
		}
		// MySQL lets an assignment see those before it, and the rows' values are chosen by their keys.
		isNeeded := func(earlier assignment) bool {
			return p.dialect.AssignsInTurn && slices.ContainsFunc(t.key, func(field *dialect.Field) bool { return field.Name == earlier.Name })
		}
		if slices.ContainsFunc(t.sets[:i], isNeeded) {
			return nil, p.refuse("it computes "+set.Name+" from another table, after it has set a column that this needs", "set "+set.Name+" first")
		}
		set.read, values = at+len(values), append(values, stored{expr: p.original(set.value), Type: set.Type})
	}
	return values, nil
}

func (t *target) keyOf(row []text) text { return join(",", row[t.at:][:len(t.key)]...) }

// rowsOf returns one of the rows that were read for each of the target's own. Those of a gene come together, unless the
// write has an order.
func (p *planner) rowsOf(t *target, all [][]text) (own [][]text) {
	seen, byGene := map[string]bool{}, map[int][][]text{}
	for _, row := range all {
		key := t.keyOf(row)
		id, missing := fmt.Sprintf("%#v", key), row[t.at].SQL == "NULL" || (len(row[t.at].Args) == 1 && row[t.at].Args[0] == nil)
		if seen[id] || missing { // an outer join has found no row
			continue
		}
		gene := 0
		for i, field := range t.key {
			if t.Table != nil && p.Top.OrderBy == nil && row[t.at+i].SQL == "?" && t.Table.Column(field.Name).Role != table.Plain {
				gene = p.Schema.GeneOf(t.Table.Column(field.Name), sqlplan.Value{Kind: sqlplan.Param}, row[t.at+i].Args)
			}
		}
		seen[id], byGene[gene] = true, append(byGene[gene], row)
	}
	for _, gene := range slices.Sorted(maps.Keys(byGene)) {
		own = append(own, byGene[gene]...)
	}
	return own
}

func (p *planner) writeTarget(t *target, all [][]text, order text) error {
	rows, most := p.rowsOf(t, all), keysPerWrite
	if rows == nil { // the database still checks the statement
		rows = [][]text{slices.Repeat([]text{sql("NULL")}, t.at+len(t.key)+len(t.sets))}
	}
	if slices.ContainsFunc(t.sets, func(set assignment) bool { return set.read > 0 }) {
		most = rowsPerWrite
	}
	if slices.ContainsFunc(p.Top.OrderBy, func(key sqlplan.SortTerm) bool {
		return !p.over(key.Span, t.Source) ||
			p.Has(key.Span, "SELECT")
	}) ||
		t.sets == nil || !p.dialect.UpdateLimit {
		order = text{}
	}
	names := make([]text, len(t.key))
	for i, field := range t.key {
		names[i] = sql(dialect.Quote(field.Name))
	}
	key := join(",", names...)
	for _, batch := range inBatches(rows, most) {
		keys := make([]text, len(batch))
		for i, row := range batch {
			if keys[i] = t.keyOf(row); len(t.key) > 1 {
				keys[i] = fill("(%s)", keys[i])
			}
		}
		chosen := fill("(%s) IN (%s)", key, join(",", keys...))
		write := fill("%s FROM %s", p.original(p.Write.Head), sql(dialect.Quote(t.name)))
		if t.sets != nil {
			write = fill("%s %s SET %s", p.original(p.Write.Head), sql(dialect.Quote(t.name)+" AS "+dialect.Quote(t.Alias)),
				p.setsFor(t, key, keys, batch))
		}
		write = join(" ", write, sql("WHERE"), chosen, order, p.original(p.Write.Returning))
		if err := p.Databases.Write(Step{Statement: write, Chosen: &chosen}); err != nil {
			return err
		}
	}
	return nil
}

// setsFor returns the assignments for a batch of rows, whose keys are given.
func (p *planner) setsFor(t *target, key text, keys []text, batch [][]text) text {
	sets := make([]text, len(t.sets))
	for i, set := range t.sets {
		value := p.original(set.value)
		if set.read > 0 {
			value = batch[0][set.read]
		}
		if set.read > 0 && slices.ContainsFunc(batch, func(row []text) bool { return !reflect.DeepEqual(row[set.read], value) }) {
			choices := make([]text, len(batch))
			for n, row := range batch {
				choices[n] = fill("WHEN (%s) = %s THEN %s", key, keys[n], row[set.read])
			}
			value = fill("CASE %s END", join(" ", choices...))
		}
		sets[i] = join(" = ", sql(dialect.Quote(set.Name)), value)
	}
	return join(", ", sets...)
}
