package sqlplan

import (
	"slices"

	"github.com/shardgene/shardgene/shard/internal/dialect"
)

func (p *parser) dropWriteModifiers(r part) part {
	rest := p.drop(r.skip(1), "LOW_PRIORITY", "HIGH_PRIORITY", "DELAYED", "QUICK", "IGNORE")
	if p.starts(rest, "OR") {
		rest = rest.skip(2)
	}
	p.plan.Lenient = p.has(part{r.from, rest.from}, "IGNORE")
	return rest
}

func (p *parser) update(r part) *block {
	b := &block{text: r}
	tables := p.cutClauses(b, p.dropWriteModifiers(r), "SET", "FROM", "WHERE", "RETURNING", "ORDER", "LIMIT")
	p.from(b, tables)
	targets := slices.Clone(b.refs)
	p.write = written{head: part{r.from, tables.from}, tables: tables, targets: targets}
	if b.has("FROM") {
		p.from(b, b.clauses["FROM"])
	}
	p.finish(b)
	p.renameQualifiers(b.clauses["RETURNING"], targets)
	for _, assignment := range p.split(b.clauses["SET"], ",") {
		target, value := p.assignment(targets, assignment)
		if target.Column != nil && p.resolve(b.scope(), value) == target {
			continue // x = x changes nothing
		}
		p.noteSet(targets, assignment)
		if target.carriesGene() {
			p.plan.Assignments = append(p.plan.Assignments, Assignment{
				Table: target.ref.table, Column: target.Column, Value: p.value(value), Cond: target.ref.group.cond,
			})
		}
	}
	if c := p.plan.Changes; c != nil {
		c.Joins, c.Tolerant = len(b.refs) > 1, p.has(part{r.from, p.dropWriteModifiers(r).from}, "IGNORE", "REPLACE")
	}
	if len(p.plan.Assignments) > MaxTables {
		p.fail("more than %d assignments to gene columns", MaxTables)
	}
	return b
}

// assignment reads "column = value". It fails if a gene column could be meant but is not found.
func (p *parser) assignment(targets []*ref, r part) (target column, value part) {
	left, value := p.sides(r)
	target = p.resolve(scope{&block{}, targets}, left)
	if target.Column == nil {
		for _, t := range p.tokens[left.from:left.to] {
			name := dialect.Fold(t.text)
			carries := func(r *ref) bool { return column{Column: r.columns[name]}.carriesGene() }
			// The rowid is another name for an integer primary key.
			if slices.ContainsFunc(targets, carries) || name == "rowid" || name == "_rowid" || name == "_rowid_" || name == "oid" {
				p.fail("an assignment to %q that is not a plain column = value", name)
			}
		}
	}
	return target, value
}

func (p *parser) delete(r part) *block {
	b := &block{text: r}
	// The names before FROM only say which of the tables after it are deleted from.
	targets := p.cutClauses(b, p.dropWriteModifiers(r), "FROM", "WHERE", "RETURNING", "ORDER", "LIMIT")
	p.from(b, b.clauses["FROM"])
	p.write = written{head: part{r.from, targets.from}}
	for i, ref := range b.refs {
		isNamed := func(name part) bool { return p.sameAlias(ref.alias, p.at(name.from).text) }
		if (targets.empty() && i == 0) || (!targets.empty() && slices.ContainsFunc(p.split(targets, ","), isNamed)) {
			p.write.targets, p.plan.DeletesSharded = append(p.write.targets, ref), p.plan.DeletesSharded || ref.table != nil
		}
	}
	p.finish(b)
	p.renameQualifiers(b.clauses["RETURNING"], b.refs)
	if p.Dialect.DeleteWithoutAlias && targets.empty() && len(b.refs) == 1 && b.refs[0].table != nil {
		p.renameWithoutAlias(b.refs[0].table)
	}
	return b
}
