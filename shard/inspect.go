package shard

import (
	"context"
	"fmt"

	"github.com/shardgene/shardgene/shard/internal/catalog"
	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// inspect holds the config's tables against the shard's, until all of them exist.
func (c *Cluster) inspect(ctx context.Context, s *slot, db catalog.DB, entry catalog.Entry, mayWrite bool) error {
	if s.inspected.Load() {
		return nil
	}
	if problem, remedy := entry.Distrusts(int64(c.cfg.OldBelow), c.cfg.hasOld()); problem != "" {
		return mismatch(s, "%s; %s", problem, remedy)
	}
	recorded, err := db.Tables(ctx, s.name)
	if err != nil {
		return err
	}
	for name := range recorded {
		if c.tables[sqlplan.Fold(name)] == nil && s.suffix == "" && s.db.sameAs(c.home) {
			return mismatch(s, "the table %q is sharded, but this config would read only home's share of it; add it to Config.Tables", name)
		}
	}
	complete, keys := true, map[*sqlplan.Column]*dialect.Column{}
	for _, t := range c.tables {
		if definition, ok := recorded[t.Name]; ok && definition != t.definition {
			return mismatch(s, "the table %q is recorded as %q, not %q; correct the config, or once all rows obey the new one, delete its row from shardgene_tables",
				t.Name, definition, t.definition)
		}
		stored, err := c.checkColumns(ctx, s, db, t)
		if err != nil {
			return err
		}
		complete = complete && len(stored) > 0
		for _, actual := range stored {
			if column := t.Columns[sqlplan.Fold(actual.Name)]; column != nil && column.Role == sqlplan.Key {
				actual.ReadsNumbers = actual.ReadsNumbers && !column.Binary
				keys[column] = &actual
			}
		}
	}
	s.keys.Store(&keys)
	for _, t := range c.tables {
		if _, ok := recorded[t.Name]; !ok && mayWrite {
			_ = db.AddTable(ctx, s.name, t.Name, t.definition) // an account that only reads leaves this to another
		}
	}
	if oldBelow := max(int64(c.cfg.OldBelow), 1); c.cfg.hasOld() && oldBelow > entry.OldBelow && mayWrite {
		_ = db.RaiseOldBelow(ctx, s.name, oldBelow) // likewise
	}
	s.inspected.Store(complete)
	return nil
}

// checkColumns refuses columns that would cut a number, or match values of different genes.
// It returns the table's columns, and none if it does not exist.
func (c *Cluster) checkColumns(ctx context.Context, s *slot, db catalog.DB, t *table) ([]dialect.Column, error) {
	stored, err := c.dialect.Columns(ctx, db.Conn, t.Name+s.suffix)
	if err != nil {
		return nil, err
	}
	var carriers []dialect.GeneColumn
	for _, actual := range stored {
		if column := t.Columns[sqlplan.Fold(actual.Name)]; column != nil && column.Role != sqlplan.Plain {
			carriers = append(carriers, dialect.GeneColumn{Stored: actual, Key: column.Role == sqlplan.Key, Text: column.Text, Binary: column.Binary})
		}
	}
	problem, remedy, err := c.dialect.CheckGeneColumns(ctx, db.Conn, t.Name+s.suffix, carriers)
	if problem != "" {
		err = t.invalid(fmt.Sprintf("on shard %q %s", s.name, problem), remedy)
	}
	return stored, err
}
