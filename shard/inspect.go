package shard

import (
	"context"
	"fmt"
	"strings"

	"github.com/shardgene/shardgene/shard/internal/catalog"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// inspect holds the config's tables against the shard's, until all of them exist.
func (c *Cluster) inspect(ctx context.Context, s *slot, db catalog.DB) error {
	if s.inspected.Load() {
		return nil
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
	complete := true
	for _, t := range c.tables {
		if definition, ok := recorded[t.Name]; ok && definition != t.definition {
			return mismatch(s, "the table %q is recorded as %q, not %q; correct the config, or once all rows obey the new one, delete its row from shardgene_tables",
				t.Name, definition, t.definition)
		}
		exists, err := c.checkColumns(ctx, s, db, t)
		if err != nil {
			return err
		}
		complete = complete && exists
	}
	for _, t := range c.tables {
		if _, ok := recorded[t.Name]; !ok && db.Conn == s.db.pool {
			_ = db.AddTable(ctx, s.name, t.Name, t.definition) // an account that only reads leaves this to another
		}
	}
	s.inspected.Store(complete)
	return nil
}

// checkColumns refuses MySQL columns that would cut a number, or match values of different genes.
func (c *Cluster) checkColumns(ctx context.Context, s *slot, db catalog.DB, t *table) (exists bool, err error) {
	if c.dialect != sqlplan.MySQL {
		return true, nil
	}
	stored, err := db.Columns(ctx, t.Name+s.suffix)
	for _, actual := range stored {
		column := t.Columns[sqlplan.Fold(actual.Name)]
		if column == nil || column.Role == sqlplan.Plain {
			continue
		}
		if problem, want := columnProblem(column, actual); problem != "" {
			return false, t.invalid(fmt.Sprintf("on shard %q the column %q %s", s.name, column.Name, problem),
				fmt.Sprintf("run ALTER TABLE `%s` MODIFY `%s` %s, with the column's other attributes", t.Name+s.suffix, column.Name, want))
		}
	}
	return len(stored) > 0, err
}

// exactCollation tells apart all strings whose checksums differ: it is binary, and does not pad.
const exactCollation = "CHARACTER SET utf8mb4 COLLATE utf8mb4_0900_bin"

func columnProblem(column *sqlplan.Column, actual catalog.StoredColumn) (problem, want string) {
	key := column.Role == sqlplan.Key
	switch {
	case !column.Text && actual.Type != "bigint" && (!key || !strings.HasSuffix(actual.Type, "int")):
		return "is a " + actual.Type, "BIGINT"
	case !column.Text:
		return "", ""
	case !key && actual.Length < numberDigits:
		return "is not text of at least 19 characters, as the model needs", "VARCHAR(19)"
	case key && (actual.Length == 0 || (actual.Collation != "" && actual.Collation != "utf8mb4_0900_bin")):
		return "would match keys whose genes differ, since its collation is not binary without padding",
			fmt.Sprintf("VARCHAR(%d) %s", min(max(actual.Length, numberDigits), 191), exactCollation)
	}
	return "", ""
}
