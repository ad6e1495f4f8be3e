package sqlplan

import (
	"strconv"
	"strings"

	"github.com/shardgene/shardgene/shard/internal/dialect"
)

// A read over several shards is sent to each in a variant of the caller's text.

// outerSelect locates the parts of a read that is one SELECT.
type outerSelect struct {
	// Each span leaves its keywords out. Without a WHERE, where is the empty span at which one would go.
	items, where, order, limit Span
	// end is where the last token ends. A semicolon or a comment may follow.
	end  int
	star bool
	// sortsGroups is true if it has an ORDER BY and aggregates by groups.
	sortsGroups bool
}

func (p *parser) noteOuterSelect() {
	b := p.top
	if p.plan.Kind != Read || b == nil || b.text.from > 0 || !b.has("FROM") {
		return
	}
	top := &outerSelect{
		items: Span{p.at(b.items[0].expr.from).Start, p.at(b.clauses["FROM"].from - 2).End},
		where: p.span(b.clauses["WHERE"]), order: p.span(b.clauses["ORDER"]), limit: p.span(b.clauses["LIMIT"]),
		end: p.span(b.text).End, star: b.firstStar() >= 0, sortsGroups: b.has("GROUP") && b.has("ORDER"),
	}
	if top.where.Empty() {
		top.where = p.placeForWhere(b)
	}
	if top.items.Start <= top.items.End {
		p.plan.outer = top
	}
}

// HasVariants reports whether RenderRead can write the statement. That holds for each plan with a Merge.
func (p *Plan) HasVariants() bool { return p.outer != nil }

// IsBranch reports whether it may be a branch of a UNION. If a branch sorts its groups, MySQL computes an expression such as
// SUM(x) + 1 from the last group for all of them.
func (p *Plan) IsBranch() bool { return p.outer != nil && !p.outer.sortsGroups }

// SelectsStar reports whether the columns of the result depend on a *.
func (p *Plan) SelectsStar() bool { return p.outer != nil && p.outer.star }

// Variant is how one shard's statement differs from the caller's.
type Variant struct {
	// If Paged is true, Limit replaces any LIMIT and OFFSET.
	Paged bool
	Limit int64
	// Hidden adds the merge's hidden columns. OnlyKeys then leaves out all others.
	Hidden, OnlyKeys bool
	// Among, unless nil, lists the only rows that are wanted, by the values of Merge.Identity.
	Among [][]any
	// Check, unless empty, is a condition that is evaluated before any row is read.
	Check string
	// Branch, unless 0, makes the statement that branch of a UNION ALL, counted from 1. If Marked is true, the branch's
	// number is its last column.
	Branch int
	Marked bool
}

// RenderRead returns a variant of the query for one shard.
func (p *Plan) RenderRead(share Share, v Variant) Statement {
	top := p.outer
	b := builder{plan: p, Share: share, locksInOrder: v.Branch > 0 && p.Locks}
	b.sql.Grow(min(len(p.SQL), 1024) + 128 + len(v.Check))
	if v.Branch > 0 {
		b.sql.WriteByte('(')
	}
	b.copy(0, top.items.Start)
	b.selectList(v)
	b.copy(top.items.End, top.where.Start)
	b.conditions(v)
	next := top.where.End
	if v.OnlyKeys {
		b.copy(next, top.order.Start)
		b.orderByPositions()
		next = top.order.End
	}
	switch {
	case v.Paged && !top.limit.Empty():
		b.copy(next, top.limit.Start)
		b.sql.WriteString(" " + strconv.FormatInt(v.Limit, 10) + " ")
		next = top.limit.End
	case v.Branch > 0 && top.limit.Empty() && !top.order.Empty():
		b.copy(next, top.order.End)
		b.sql.WriteString(dialect.NoLimit) // without one, a branch would not be sorted
		next = top.order.End
	}
	if v.Branch == 0 {
		return b.finish(next)
	}
	b.copy(next, top.end)
	b.sql.WriteByte(')')
	return Statement{b.sql.String(), b.args}
}

func (b *builder) selectList(v Variant) {
	separator := ""
	if !v.OnlyKeys {
		b.copy(b.plan.outer.items.Start, b.plan.outer.items.End)
		separator = ","
	}
	// Only the first branch names the columns.
	end := func(name string) {
		if separator = ","; v.Branch <= 1 || !v.OnlyKeys {
			b.sql.WriteString(" AS shardgene_" + name)
		}
	}
	b.repeating = true
	for i := 0; v.Hidden && i < len(b.plan.Merge.hidden); i++ {
		column := b.plan.Merge.hidden[i]
		b.sql.WriteString(separator + " " + column.before)
		b.copy(column.expr.Start, column.expr.End)
		b.sql.WriteString(column.after)
		end(strconv.Itoa(i))
	}
	b.repeating = false
	if v.Marked {
		b.sql.WriteString(", " + strconv.Itoa(v.Branch))
		end("branch")
	}
	b.sql.WriteByte(' ')
}

// conditions writes the WHERE clause, with what the variant adds to it.
func (b *builder) conditions(v Variant) {
	where, leads := b.plan.outer.where, v.Paged && b.plan.Merge.Leads()
	if v.Check == "" && v.Among == nil && !leads {
		b.copy(where.Start, where.End)
		return
	}
	separator := " "
	if where.Empty() {
		separator = " WHERE "
	}
	next := func() {
		b.sql.WriteString(separator)
		separator = " AND "
	}
	if v.Check != "" {
		next()
		b.sql.WriteString(v.Check)
	}
	if !where.Empty() {
		next()
		b.sql.WriteByte('(')
		b.copy(where.Start, where.End)
		b.sql.WriteByte(')')
	}
	if v.Among != nil {
		next()
		b.among(v.Among)
	}
	if leads {
		next()
		b.amongLeading(v.Limit)
	}
	b.sql.WriteByte(' ')
}

func (b *builder) among(rows [][]any) {
	m := b.plan.Merge
	for i, at := range m.Identity {
		b.sql.WriteString([]string{"(", ", "}[min(i, 1)])
		b.copyKey(m.Order[at])
	}
	item := ",?"
	if len(m.Identity) > 1 {
		item = ",(?" + strings.Repeat(",?", len(m.Identity)-1) + ")"
	}
	b.sql.WriteString(") IN (" + strings.Repeat(item, len(rows))[1:] + ")")
	for _, row := range rows {
		b.args = append(b.args, row...)
	}
}

func (b *builder) copyKey(key SortKey) {
	expr := b.plan.Merge.hidden[key.Hidden].expr
	b.copy(expr.Start, expr.End)
}

// orderByPositions sorts by the hidden columns, when there are no others.
func (b *builder) orderByPositions() {
	for i, key := range b.plan.Merge.Order {
		if b.sql.WriteString([]string{" ", ", "}[min(i, 1)] + strconv.Itoa(key.Hidden+1)); key.Descending {
			b.sql.WriteString(" DESC")
		}
	}
}
