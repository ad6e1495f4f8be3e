package sqlplan

import (
	"slices"
	"strings"

	"github.com/shardgene/shardgene/shard/internal/table"
)

// List is a long IN list of a gene column's values, or of tuples that include a gene column. Each shard is
// sent only the items of its own genes, since none of its relevant rows can match the others.
type List struct {
	Column *table.Column
	// values has one entry for each item, or a single entry for a folded list.
	values []Value
	span   Span
	items  []Span
}

// Len counts the items.
func (l *List) Len() int { return len(l.values) + l.values[0].More }

// Value returns item i's value for the column.
func (l *List) Value(i int) Value {
	if first := &l.values[0]; first.More > 0 {
		return first.member(i)
	}
	return l.values[i]
}

// withList attaches the items of a long IN list to the condition that was made from them. c may be nil.
func (p *parser) withList(c *Cond, items []part) *Cond {
	shortest := LongList
	if p.plan.Writes() {
		shortest = 2 // a shard would lock the gap where another shard's value would be
	}
	if c == nil || !c.column.carriesGene() || len(items)+c.values[0].More < shortest {
		return c
	}
	c.list = &List{Column: c.column.Column, values: c.values, span: p.span(part{items[0].from, items[len(items)-1].to})}
	for _, item := range items {
		c.list.items = append(c.list.items, p.span(item))
	}
	return c
}

// findLists sets Plan.Lists to the lists that the statement's genes depend on. For a list
// of tuples, it keeps one column.
func (p *parser) findLists() {
	var lists []*List
	var visit func(*Cond)
	visit = func(c *Cond) {
		if c == nil {
			return
		}
		if c.list != nil {
			lists = append(lists, c.list)
		}
		for _, operand := range c.operands {
			visit(operand)
		}
	}
	if len(p.plan.Groups) == 1 {
		visit(p.plan.Groups[0].Cond)
	}
	slices.SortStableFunc(lists, func(a, b *List) int { return a.span.Start - b.span.Start })
	for _, list := range lists {
		if n := len(p.plan.Lists); n == 0 || p.plan.Lists[n-1].span.End <= list.span.Start {
			p.plan.Lists = append(p.plan.Lists, list)
		}
	}
}

// copyItems writes the kept items of a list. If there are none it writes the first item, since IN () is not valid.
func (b *builder) copyItems(list *List, kept []int32) {
	if len(kept) == 0 {
		kept = []int32{0}
	}
	if len(kept) == 1 && b.locksInOrder {
		kept = []int32{kept[0], kept[0]}
	}
	if first := list.values[0]; first.More > 0 {
		b.sql.WriteString(strings.Repeat(",?", len(kept))[1:])
		b.args = slices.Grow(b.args, len(kept)+1)
		for _, i := range kept {
			b.args = append(b.args, b.Args[first.Arg+int(i)])
		}
		return
	}
	for n, i := range kept {
		if n > 0 {
			b.sql.WriteByte(',')
		}
		b.copyWhole(list.items[i].Start, list.items[i].End)
	}
}
