package config

import "github.com/shardgene/shardgene/shard/internal/table"

// HasOld reports whether the file declares old numbers, which carry no gene.
func (f *File) HasOld() bool { return f.OldBelow > 0 || f.OldPattern != nil }

// IsOld reports whether a number, given as text, is old and so carries no gene.
func (f *File) IsOld(number string) bool {
	if !f.HasOld() {
		return false
	}
	id, err := f.ParseNumber(number)
	return err != nil || id < f.OldBelow || (f.OldPattern != nil && f.OldPattern.MatchString(id.String()))
}

// Parent returns the table and the number column that a child's parent column refers to. It uses the child's
// references, or else the column's name.
func (f *File) Parent(child Table, column string) (table Table, number string, ok bool) {
	parent, ok := f.lineage().Parent(child.declared(), column)
	for _, t := range f.Tables {
		if ok && t.Name == parent.Table.Name {
			table = t
		}
	}
	return table, parent.Column, ok
}

func (t Table) declared() table.Declared {
	return table.Declared{
		Name: t.Name, Key: t.Key, Numbers: t.Numbers, ShortIDs: t.ShortIDs, Parents: t.Parents, References: t.References,
		Tag: t.Tag, PerShard: t.PerShard, Lookups: t.Lookups, Formats: t.formats(),
	}
}

func (f *File) lineage() (all table.Lineage) {
	for _, t := range f.Tables {
		all = append(all, t.declared())
	}
	return all
}
