package sqlplan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// Analyzer plans statements for one set of sharded tables.
type Analyzer struct {
	Dialect Dialect
	// Tables is keyed by the Fold of the name, also with each shard's suffix.
	Tables map[string]*Table
}

type parser struct {
	*Analyzer
	tokens
	plan *Plan

	groups     []*group
	subqueries map[int]*block // by opening parenthesis
	named      map[int]bool   // tokens that were read as a table's name
	ctes       map[string]bool
	references int
}

// Plan analyses one statement.
func (a *Analyzer) Plan(sql string) *Plan {
	plan := &Plan{SQL: sql, Kind: Write}
	l := lexer{dialect: a.Dialect, sql: sql}
	if err := l.run(); err != nil {
		plan.Table, plan.Problem = a.mentioned(sql), err.Error()
		if tokens(l.tokens).is(0, "SELECT") && !strings.Contains(sql, ";") && !strings.Contains(Fold(sql), "update") {
			plan.Kind = Read
		}
		return plan
	}
	plan.params = l.params
	p := &parser{
		Analyzer: a, tokens: l.tokens, plan: plan,
		subqueries: map[int]*block{}, named: map[int]bool{}, ctes: map[string]bool{},
	}
	p.statement(part{0, len(l.tokens)})
	slices.SortFunc(plan.renames, func(a, b rename) int { return cmp.Compare(a.Start, b.Start) })
	return plan
}

// mentioned finds a sharded table's name in text that cannot be tokenized.
func (a *Analyzer) mentioned(sql string) *Table {
	for name := range strings.FieldsFuncSeq(Fold(sql), func(r rune) bool { return r < 0x80 && !isNameByte(byte(r)) }) {
		// In /*!50000orders*/ the digits are a version.
		if table := cmp.Or(a.Tables[name], a.Tables[strings.TrimLeft(name, "0123456789")]); table != nil {
			return table
		}
	}
	return nil
}

func (p *parser) fail(format string, args ...any) {
	if p.plan.Problem == "" {
		p.plan.Problem = fmt.Sprintf(format, args...)
	}
}

func (p *parser) unsplittable(why string) { p.plan.Unsplittable = cmp.Or(p.plan.Unsplittable, why) }

func (p *parser) statement(r part) {
	if p.starts(r, "EXPLAIN") && p.has(r, "SELECT", "UPDATE", "DELETE") {
		p.unsplittable("EXPLAIN describes one database")
		r.from = p.find(r, "WITH", "SELECT", "UPDATE", "DELETE")
	}
	if p.starts(r, "WITH") {
		r = p.with(r)
	}
	var top *block
	switch {
	case p.starts(r, "SELECT", "("):
		p.plan.Kind = Read
		top = p.query(r, nil)
		p.plan.Tableless = p.references == 0 && !p.usesNamedLock()
	case p.starts(r, "INSERT", "REPLACE"):
		p.insert(r)
	case p.starts(r, "UPDATE"):
		top = p.update(r)
	case p.starts(r, "DELETE"):
		top = p.delete(r)
	default:
		p.other(r)
		return
	}
	p.checkStrayNames()
	if p.plan.Table == nil || p.plan.Problem != "" {
		return
	}
	for _, g := range p.groups {
		if !g.adopted {
			p.plan.Groups = append(p.plan.Groups, Group{Table: g.table, Cond: g.cond})
		}
	}
	p.planSplit(top)
}

// usesNamedLock finds GET_LOCK and its kin, which must all meet in one database.
func (p *parser) usesNamedLock() bool {
	return slices.ContainsFunc(p.tokens, func(t token) bool {
		return strings.HasSuffix(t.sym, "_LOCK") || t.sym == "RELEASE_ALL_LOCKS"
	})
}

// shardedAt returns the sharded table that the token at i could name. SQLite
// takes even a string for a name.
func (p *parser) shardedAt(i int) *Table { return p.Tables[Fold(p.at(i).text)] }

func (p *parser) introducesTable(i int) bool {
	return p.is(i, "FROM", "JOIN", "STRAIGHT_JOIN", "INTO", "TABLE", "IN") ||
		(p.is(i, "UPDATE") && !p.is(i-1, "KEY", "FOR"))
}

// checkStrayNames keeps a statement from going home because the parser missed a sharded table.
func (p *parser) checkStrayNames() {
	for i := range p.tokens {
		table := p.shardedAt(i)
		if table == nil || p.named[i] || p.is(i+1, ".") {
			continue
		}
		lost := p.plan.Problem != "" && (p.is(i-1, ",", "(", ".") || p.at(i-1).kind == word)
		if p.introducesTable(i-1) || lost {
			p.plan.Table = cmp.Or(p.plan.Table, table)
			p.fail("the table's name in a place where it cannot be routed")
		}
	}
}

// other reads what is not a SELECT, INSERT, UPDATE or DELETE.
func (p *parser) other(r part) {
	switch {
	case p.starts(r, "SAVEPOINT"):
		p.plan.Kind = Savepoint
	case p.starts(r, "RELEASE"):
		p.plan.Kind = Release
	case p.starts(r, "ROLLBACK") && p.has(r, "TO"):
		p.plan.Kind = RollbackTo
	case p.starts(r, "SHOW", "DESCRIBE", "DESC", "EXPLAIN", "VALUES", "TABLE"):
		p.plan.Kind = Read
	case p.starts(r, "SET", "USE", "PRAGMA", "LOCK", "UNLOCK", "BEGIN", "START", "COMMIT", "ROLLBACK", "END", "XA", "PREPARE"):
		p.plan.Kind = Session
	}
	if p.plan.Kind >= Savepoint {
		p.plan.Savepoint = Fold(p.at(r.to - 1).text)
		return
	}
	listsTables := !p.starts(r, "CREATE", "ALTER", "CALL") || p.has(r, "SELECT")
	for i := range p.tokens {
		table := p.shardedAt(i)
		if table == nil {
			continue
		}
		before := i - 1
		if p.is(before, ".") {
			before -= 2
		}
		if p.introducesTable(before) || (listsTables && p.is(before, ",")) ||
			p.is(before, "TABLES", "ON", "REFERENCES", "EXISTS", "TRUNCATE", "DESCRIBE", "DESC", "EXPLAIN", "HANDLER", "VIEW") {
			p.plan.Table = cmp.Or(p.plan.Table, table)
		}
	}
	p.fail("a statement other than SELECT, INSERT, UPDATE or DELETE")
}
