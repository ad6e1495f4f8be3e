package pushdown

import (
	"fmt"
	"slices"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/table"
)

// A fetch expands each * to the first shard's columns. While a migration goes from shard to shard, a column
// that only some shards have is left out. If the model has that column, the read is refused instead, since
// the caller would see a zero value.

// despiteUnevenColumns runs a read, and retries it if a shard lacks a column that only a * asks for.
func despiteUnevenColumns[T any](job Job, answer func(*planner) (T, error)) (result T, err error) {
	p, err := startRead(job)
	if err != nil {
		return result, err
	}
	if result, err = answer(p); err == nil || fault.IsRefusal(err) || dialect.Unreachable(err) || len(p.starred()) == 0 {
		return result, err
	}
	if p.describeOthers() != nil {
		return result, err
	}
	again, startErr := startRead(job)
	if startErr != nil {
		return result, err
	}
	again.others = p.others
	switch hidden, refusal := again.hideUnevenColumns(); {
	case refusal != nil:
		return result, refusal
	case hidden:
		return answer(again)
	}
	return result, err
}

// starred lists the sharded tables that a * covers.
func (p *planner) starred() (tables []*table.Table) {
	for _, source := range p.Sources {
		if source.Table != nil && source.Inner == nil && !itemsUnused(source.Select) && p.isStarred(source) {
			tables = append(tables, source.Table)
		}
	}
	return tables
}

func (d Description) lacks(table *table.Table, column string) bool {
	return !slices.ContainsFunc(d.Tables[table.Name], func(f dialect.Field) bool { return dialect.Fold(f.Name) == dialect.Fold(column) })
}

// hideUnevenColumns removes from each * the columns that another shard lacks.
func (p *planner) hideUnevenColumns() (hidden bool, err error) {
	for _, other := range p.others {
		if err := p.checkModelsColumns(other); err != nil {
			return false, err
		}
		for _, table := range p.starred() {
			fields := p.shard.Tables[table.Name]
			for i := range fields {
				if other.lacks(table, fields[i].Name) {
					fields[i].Invisible, hidden = true, true
				}
			}
		}
	}
	return hidden, nil
}

func (p *planner) checkModelsColumns(other Description) error {
	for _, table := range p.starred() {
		for _, column := range table.InOrder {
			if p.shard.lacks(table, column.Name) != other.lacks(table, column.Name) {
				return p.refuse(fmt.Sprintf("only one of %q and %q has the column %s.%s", p.shard.Name, other.Name, table.Name, column.Name),
					"finish the migration; shardgene doctor lists the differences")
			}
		}
	}
	return nil
}
