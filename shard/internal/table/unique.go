package table

import (
	"fmt"
	"slices"
	"strings"
)

// addUniqueKeys checks that each unique key can be enforced: either duplicate rows must share a gene, and so
// are on one shard, or a look-up index enforces the key.
func (t *Table) addUniqueKeys(keys []UniqueKey) error {
	t.Unique = keys
	unused := slices.Clone(t.Declared.PerShard)
	for _, key := range keys {
		names := func(name string) bool { return key.Names([]string{name}) || slices.Contains(key.Over, name) }
		unused = slices.DeleteFunc(unused, names)
		first := t.FirstColumn(key)
		alone := key.Parts == 1
		first.UniqueAlone = first.UniqueAlone || alone
		if t.anchor(key) {
			continue
		}
		t.Unanchored = append(append(t.Unanchored, key.Name), key.Over...)
		switch {
		case alone && len(key.Columns) == 1 && !key.Partial && first.Lookup:
		case slices.ContainsFunc(t.Declared.PerShard, names):
			t.PerShard = append(t.PerShard, key)
			if key.Name == PrimaryKey && first.Name != "" {
				first.perShardID.Store(true)
			}
		case alone && first.AutoIncrement:
			t.object(fmt.Sprintf("the auto-increment column %q would repeat its values on every shard", first.Name),
				"list it in ShortIDs, or in PerShard if repeats do no harm")
		default:
			t.object(fmt.Sprintf("the unique key %q has no gene column, so only each shard by itself could enforce it", key.Name),
				"add the key, a number or a parent to it, list its only column in Lookups, or list it in PerShard")
		}
	}
	// A stored table may still lack the index: it must be listed in PerShard before a migration can add it.
	if len(unused) > 0 && !t.ByName() {
		return t.Invalid(fmt.Sprintf("PerShard names %q, which is no unique index or column of one", unused[0]), "correct or remove it")
	}
	return nil
}

// FirstColumn returns the first column of a key. For a key on an expression, it returns an empty Column.
func (t *Table) FirstColumn(key UniqueKey) *Column {
	if len(key.Over) > 0 && t.Column(key.Over[0]) != nil {
		return t.Column(key.Over[0])
	}
	return &Column{}
}

// anchor reports whether the key has a gene column. If that is only an optional parent, anchor clears its
// MayBeZero: two rows with zero could be on two shards, and neither shard would see the duplicate.
func (t *Table) anchor(key UniqueKey) bool {
	var optional *Column
	for _, name := range key.Columns {
		if column := t.Column(name); column != nil && column.MayBeZero {
			optional = column
		} else if t.Carries(name) {
			return true
		}
	}
	if optional != nil {
		optional.MayBeZero = false
	}
	return optional != nil
}

// PerShardID reports whether the column is a primary key whose values repeat on other shards, or holds one.
func (c *Column) PerShardID() bool { return c.perShardID != nil && c.perShardID.Load() }

// MarkShardIDs finds the columns that hold another table's PerShard id, by an association or by a
// name such as order_id.
func (t *Table) MarkShardIDs(all []*Table) {
	for _, parent := range all {
		ids := slices.DeleteFunc(slices.Clone(parent.InOrder), func(c *Column) bool { return !c.PerShardID() })
		if !parent.Described() && KeyOn(PrimaryKey, "id").Names(parent.Declared.PerShard) {
			ids = []*Column{{Table: parent.Name, Name: "id"}}
		}
		for _, id := range ids {
			for _, column := range t.InOrder {
				holds := slices.Contains(column.Refers, id.Ref()) || strings.EqualFold(column.Name, NameFor(parent.Name, id.Name))
				column.perShardID.CompareAndSwap(false, holds && column.Role == Plain)
			}
		}
	}
}
