package sqlplan

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/table"
)

// Analyzer plans statements for one set of sharded tables.
type Analyzer struct {
	Dialect *dialect.Dialect
	// Tables is keyed by the lower-case name, both with and without each shard's suffix.
	Tables map[string]*table.Table
}

type parser struct {
	*Analyzer
	tokens
	plan *Plan

	// top is the outermost block. It is nil if the statement combines queries, as UNION does.
	top        *block
	blocks     []*block
	groups     []*group
	derived    map[int]bool    // the opening parentheses of derived tables
	subqueries map[int]*block  // by opening parenthesis
	named      map[int]bool    // tokens that were read as a table's name
	filters    map[int]bool    // each AGAINST of a full-text search that only filters rows
	quotients  map[string]bool // the columns of derived tables that may hold the result of a division
	ctes       []cte
	compounds  []compound
	references int
	// withs holds each WITH clause, and cteUses counts the references to their names.
	withs   []part
	cteUses int
	// homeOnly says why a statement that is understood still cannot go to a shard.
	homeOnly string
	// target and columnsAt become Outline.Target and Outline.ColumnsAt.
	target    *table.Table
	columnsAt int
	write     written
	// across holds the edits for Plan.Across, except those to ORDER BY. homeKey is the argument of
	// Cache.Settle, or nil.
	across  []replacement
	homeKey func(table string) []string
	spent   int
}

// Plan analyses one statement.
func (a *Analyzer) Plan(sql string) *Plan { return a.parse(sql).plan }

func (a *Analyzer) parse(sql string) *parser {
	plan := &Plan{SQL: sql, Kind: Write}
	l, err := lex(a.Dialect.Syntax, sql)
	if err != nil {
		plan.Table, plan.Problem, plan.State = a.mentioned(sql), err.Error(), guessState(sql)
		if l.tokens.is(0, "SELECT") && !strings.Contains(sql, ";") && !strings.Contains(dialect.Fold(sql), "update") {
			plan.Kind = Read
		}
		return &parser{Analyzer: a, plan: plan}
	}
	plan.params, plan.args = l.params, l.args
	p := &parser{
		Analyzer: a, tokens: l.tokens, plan: plan,
		subqueries: map[int]*block{}, derived: map[int]bool{}, named: map[int]bool{}, filters: map[int]bool{}, quotients: map[string]bool{},
	}
	if p.doubleQuotes(l.escapedQuotes); l.backslashedQuote && !l.escapes {
		// A shard's part of the text might be valid in the reading in which the whole is not.
		p.indivisible("it has a string that ends in a backslash, in place of a placeholder")
	}
	p.noteState()
	p.noteFoundRows()
	p.statement(part{0, len(l.tokens)})
	slices.SortFunc(plan.renames, func(a, b rename) int { return cmp.Compare(a.Start, b.Start) })
	return p
}

var nameInText = regexp.MustCompile("[`\"'\\[.]?[\\w$\\x{80}-\\x{10FFFF}]+")

// mentioned finds a sharded table's name in text that cannot be tokenized.
func (a *Analyzer) mentioned(sql string) *table.Table {
	for _, found := range nameInText.FindAllString(dialect.Fold(sql), -1) {
		name := strings.TrimLeft(found, "`\"'[.")
		// In /*!50000orders*/ the digits are a version.
		if table := cmp.Or(a.Tables[name], a.Tables[strings.TrimLeft(name, "0123456789")]); table != nil && !reserved(found) {
			return table
		}
	}
	return nil
}

// reserved reports whether a likely table name is a keyword in both databases, unless it is quoted.
func reserved(name string) bool {
	switch name {
	case "order", "group", "check", "index", "limit", "update", "delete", "insert", "table", "values", "set", "case", "references", "default":
		return true
	}
	return false
}

func (p *parser) fail(format string, args ...any) {
	if p.plan.Problem == "" {
		p.plan.Problem = fmt.Sprintf(format, args...)
	}
}

func (p *parser) unsplittable(why string) { p.plan.Unsplittable = cmp.Or(p.plan.Unsplittable, why) }

func (p *parser) indivisible(why string) {
	p.plan.Indivisible = cmp.Or(p.plan.Indivisible, why)
	p.unsplittable(why)
}

func (p *parser) statement(r part) {
	if p.starts(r, "EXPLAIN") && p.has(r, "SELECT", "UPDATE", "DELETE") {
		p.indivisible("EXPLAIN describes one database")
		r.from = p.find(r, "WITH", "SELECT", "UPDATE", "DELETE")
	}
	if p.starts(r, "WITH") {
		r = p.with(r)
	}
	switch {
	case p.starts(r, "SELECT", "("):
		p.plan.Kind = Read
		p.top = p.query(r, nil)
		p.plan.Tableless = p.references == 0
	case p.starts(r, "INSERT", "REPLACE"):
		p.top = p.insert(r)
	case p.starts(r, "UPDATE"):
		p.top = p.update(r)
	case p.starts(r, "DELETE"):
		p.top = p.delete(r)
	default:
		p.other(r)
		return
	}
	p.checkStrayNames()
	p.noteIsolation()
	if p.plan.Table != nil || p.plan.foundRows != nil {
		p.noteUnnamed()
		p.noteDatabases()
	}
	p.plan.Problem = cmp.Or(p.homeOnly, p.plan.Problem)
	if p.plan.Table == nil || p.plan.Problem != "" {
		return
	}
	for _, g := range p.groups {
		if !g.adopted {
			p.plan.Groups = append(p.plan.Groups, Group{Table: g.table, Cond: g.cond})
		}
	}
	p.noteShardIDs()
	p.noteNumberTests()
	p.noteClockReads()
	p.labelItems()
	p.noteOuterSelect()
	p.planSplit(p.top)
	p.planAcross()
	p.findLists()
}

// shardedAt returns the sharded table that the token at i could name, or nil. SQLite accepts even a string as a name.
func (p *parser) shardedAt(i int) *table.Table {
	name := p.folded(i)
	if p.at(i).kind == word && reserved(name) {
		return nil
	}
	return p.Tables[name]
}

func (p *parser) introducesTable(i int) bool {
	return p.is(i, "FROM", "JOIN", "STRAIGHT_JOIN", "INTO", "TABLE", "IN") ||
		(p.is(i, "UPDATE") && !p.is(i-1, "KEY", "FOR"))
}

// checkStrayNames fails the plan if the parser missed a sharded table, so that the statement is not sent to home.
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
