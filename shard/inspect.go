package shard

import (
	"context"
	"fmt"
	"strings"

	"github.com/shardgene/shardgene/shard/internal/catalog"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// inspect holds the config's tables against the shard's, until all of them exist.
func (c *Cluster) inspect(ctx context.Context, s *slot, db catalog.DB, entry catalog.Entry) error {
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
	complete := true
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
	}
	for _, t := range c.tables {
		if _, ok := recorded[t.Name]; !ok && db.Conn == s.db.pool {
			_ = db.AddTable(ctx, s.name, t.Name, t.definition) // an account that only reads leaves this to another
		}
	}
	if oldBelow := max(int64(c.cfg.OldBelow), 1); c.cfg.hasOld() && oldBelow > entry.OldBelow && db.Conn == s.db.pool {
		_ = db.RaiseOldBelow(ctx, s.name, oldBelow) // likewise
	}
	s.inspected.Store(complete)
	return nil
}

// checkColumns refuses MySQL columns that would cut a number, or match values of different genes.
// It returns the table's columns, and none if it does not exist.
func (c *Cluster) checkColumns(ctx context.Context, s *slot, db catalog.DB, t *table) ([]catalog.StoredColumn, error) {
	stored, err := db.Columns(ctx, t.Name+s.suffix)
	if err != nil || c.dialect != sqlplan.MySQL {
		return stored, err
	}
	// One ALTER for all, since each rebuilds the table.
	var problems, changes []string
	for _, actual := range stored {
		column := t.Columns[sqlplan.Fold(actual.Name)]
		if column == nil || column.Role == sqlplan.Plain {
			continue
		}
		if problem, want := columnProblem(column, actual); problem != "" {
			problems = append(problems, fmt.Sprintf("the column %q %s", column.Name, problem))
			changes = append(changes, fmt.Sprintf("MODIFY %s %s %s", catalog.Quote(column.Name), want, actual.Attributes))
		}
	}
	if len(problems) > 0 {
		return stored, t.invalid(fmt.Sprintf("on shard %q %s", s.name, strings.Join(problems, ", and ")),
			fmt.Sprintf("run ALTER TABLE %s %s; drop any foreign key on such a column first", catalog.Quote(t.Name+s.suffix), strings.Join(changes, ", ")))
	}
	return stored, nil
}

func columnProblem(column *sqlplan.Column, actual catalog.StoredColumn) (problem, want string) {
	key := column.Role == sqlplan.Key
	switch {
	case !column.Text && actual.Type != "bigint" && (!key || !strings.HasSuffix(actual.Type, "int")):
		if want = "BIGINT"; actual.Unsigned {
			want += " UNSIGNED"
		}
		return "has the type " + actual.Type + ", which cannot hold all its values", want
	case !column.Text:
		return "", ""
	case !key && actual.Length < numberDigits:
		if want = "VARCHAR(20)"; actual.Collation != "" {
			want += " COLLATE " + actual.Collation
		}
		return "is not text of at least 19 characters, as the model needs", want
	case key && (actual.Length == 0 || (actual.Collation != "" && actual.Collation != "utf8mb4_0900_bin")):
		return "would match keys whose genes differ, since its collation is not binary without padding",
			fmt.Sprintf("VARCHAR(%d) %s", min(max(actual.Length, numberDigits), 191), catalog.ExactCollation)
	}
	return "", ""
}
