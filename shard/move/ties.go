package move

import (
	"context"
	"fmt"

	"github.com/shardgene/shardgene/shard/internal/catalog"
	"github.com/shardgene/shardgene/shard/internal/table"
)

// checkRowsCanLeave refuses the move if rows or foreign keys depend on all tables being in one database. That
// is common just after an existing database has become the first shard.
func (j *job) checkRowsCanLeave(ctx context.Context) error {
	source := j.source.shardState
	var stored []string
	for _, t := range j.tables {
		stored = append(stored, t.Name+source.Suffix)
		if err := j.checkKeys(ctx, t); err != nil {
			return err
		}
	}
	keys, err := j.dialect.ForeignKeysAcross(ctx, source.pool, stored)
	if err != nil || len(keys) == 0 {
		return source.wrap(err)
	}
	return refuse("on shard %q the foreign key %q ties %q to %q, which would lie in different databases; run %s",
		source.Name, keys[0].Name, keys[0].Table, keys[0].Referenced, keys[0].Drop())
}

// checkKeys refuses rows that have no gene and, with old numbers, rows whose gene differs from their parent's.
func (j *job) checkKeys(ctx context.Context, t *storedTable) error {
	source := j.source.shardState
	none := func(query, problem string) error {
		found, err := texts(ctx, source.pool, query+" LIMIT 1")
		if err != nil || len(found) == 0 {
			return source.wrap(err)
		}
		return refuse("on shard %q the table %s has rows %s; shardgene doctor lists them", source.Name, source.nameOf(t), problem)
	}
	if err := none(fmt.Sprintf("SELECT 1 FROM %s WHERE COALESCE(%s, -1) < 0", source.nameOf(t), t.gene),
		"without a key, which would be left behind"); err != nil || !j.schema.HasOld() {
		return err
	}
	if t.Key == "" {
		return refuse("the table %q has no key, by which rows with old numbers are placed; shardgene doctor tells how to add one", t.Name)
	}
	geneOf := func(key string) string { return catalog.GeneSQL(j.layout, "", table.Declared{Key: key}, nil) }
	for _, column := range t.Parents {
		parent, known := j.schema.Lineage.Parent(t.Declared, column)
		if !known || parent.Table.Key == "" {
			continue
		}
		strays := catalog.Strays(catalog.Link{Table: t.Name + source.Suffix, Key: t.Key, Number: column},
			catalog.Link{Table: parent.Table.Name + source.Suffix, Key: parent.Table.Key, Number: parent.Column})
		if err := none(fmt.Sprintf("SELECT 1 FROM (%s) s WHERE %s <> %s", strays, geneOf("own_key"), geneOf("parent_key")),
			"whose key would part them from their parent"); err != nil {
			return err
		}
	}
	return nil
}
