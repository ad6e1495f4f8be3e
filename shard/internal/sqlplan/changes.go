package sqlplan

import (
	"slices"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/table"
)

// Changes is what an INSERT or an UPDATE writes, as far as look-up indexes need to know. Column names are lower-case.
type Changes struct {
	// Tables are the sharded tables that it may write.
	Tables  []*table.Table
	Inserts bool
	// Named holds the columns of an INSERT, and Set those that an UPDATE or an upsert assigns.
	Named, Set map[string]bool
	// Lookups holds the assignments to look-up columns, except those like ref = VALUES(ref) in an upsert.
	Lookups []Assignment
	// Joins marks an UPDATE with several tables.
	Joins bool

	// Tolerant is true if a duplicate key raises no error, because of an upsert, IGNORE or REPLACE.
	Tolerant bool
	// Skips is true if a row with a duplicate key is simply left out.
	Skips bool
	// only holds the columns of ON CONFLICT (...). If it is nil, Tolerant applies to every unique key.
	only []string
}

// Tolerates reports whether a duplicate in the column's unique key raises no error.
func (c *Changes) Tolerates(column *table.Column) bool {
	return c.Tolerant && (c.only == nil || slices.Contains(c.only, dialect.Fold(column.Name)))
}

// Selective reports whether the statement tolerates duplicates only in the unique keys that it names.
func (c *Changes) Selective() bool { return c.only != nil }

// Writes reports whether the statement may store a value in the column.
func (c *Changes) Writes(tbl, column string) bool {
	return (c.Inserts || c.Set[dialect.Fold(column)]) &&
		slices.ContainsFunc(c.Tables, func(t *table.Table) bool { return dialect.Fold(t.Name) == dialect.Fold(tbl) })
}

// noteSet records an assignment in Plan.Changes. It compares only names, so the assignment counts for every
// target table that it could refer to.
func (p *parser) noteSet(targets []*ref, assignment part) {
	left, value := p.sides(assignment)
	qualifier, _, plain := p.columnName(left)
	for _, target := range targets {
		if target.table == nil || (plain && qualifier != "" && len(targets) > 1 && dialect.Fold(qualifier) != dialect.Fold(target.alias)) {
			continue
		}
		for _, t := range p.tokens[left.from:left.to] {
			column := p.noteSetName(target.table, dialect.Fold(t.text))
			if column == nil || !column.Lookup {
				continue
			}
			a := Assignment{Table: target.table, Column: column}
			if plain {
				a.Value = p.value(value)
			}
			p.plan.Changes.Lookups = append(p.plan.Changes.Lookups, a)
		}
	}
	if c := p.plan.Changes; c != nil && len(c.Lookups) > MaxTables {
		p.fail("more than %d assignments to look-up columns", MaxTables)
	}
}

func (p *parser) noteSetName(table *table.Table, name string) *table.Column {
	if p.plan.Changes == nil {
		p.plan.Changes = &Changes{}
	}
	c := p.plan.Changes
	if !slices.Contains(c.Tables, table) {
		c.Tables = append(c.Tables, table)
	}
	if c.Set == nil {
		c.Set = map[string]bool{}
	}
	c.Set[name] = true
	return table.Columns[name]
}

// noteConflicts reads what the upsert clauses of an INSERT do.
func (p *parser) noteConflicts(target *ref, newRow newRow, r part) {
	if r.empty() {
		return
	}
	c, anyKey := p.plan.Changes, p.plan.Changes.Tolerant
	for _, clause := range p.split(r.skip(1), "ON") {
		if keys := clause.skip(1); p.starts(keys, "(") {
			for _, t := range p.tokens[keys.from:p.after(keys.from)] {
				c.only = append(c.only, dialect.Fold(t.text))
			}
		} else {
			anyKey = true
		}
		for _, assignment := range p.upsertAssignments(clause) {
			left, value := p.sides(assignment)
			_, name, plain := p.columnName(left)
			switch kept, inserted := p.upsertSource(target, newRow, name, value); {
			case plain && kept:
			case plain && inserted:
				p.noteSetName(target.table, name)
			default:
				p.noteSet([]*ref{target}, assignment)
			}
		}
	}
	if c.Tolerant, c.Skips = true, c.Set == nil; anyKey {
		c.only = nil
	}
}
