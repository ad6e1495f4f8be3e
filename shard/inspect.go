package shard

import (
	"context"
	"fmt"
	"strings"

	"github.com/shardgene/shardgene/shard/internal/catalog"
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
	complete, keys := true, map[*sqlplan.Column]*catalog.StoredColumn{}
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

// checkColumns refuses MySQL columns that would cut a number, or match values of different genes.
// It returns the table's columns, and none if it does not exist.
func (c *Cluster) checkColumns(ctx context.Context, s *slot, db catalog.DB, t *table) ([]catalog.StoredColumn, error) {
	stored, err := db.Columns(ctx, t.Name+s.suffix)
	if err != nil {
		return stored, err
	}
	if c.dialect != sqlplan.MySQL {
		return stored, checkSQLiteColumns(ctx, s, db, t, stored)
	}
	exactText := s.db == nil || s.db.server.Load().ExactText
	// One ALTER for all, since each rebuilds the table.
	var problems, changes []string
	for _, actual := range stored {
		column := t.Columns[sqlplan.Fold(actual.Name)]
		if column == nil || column.Role == sqlplan.Plain {
			continue
		}
		if problem, want := columnProblem(column, actual, exactText); problem != "" {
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

func checkSQLiteColumns(ctx context.Context, s *slot, db catalog.DB, t *table, stored []catalog.StoredColumn) error {
	for _, actual := range stored {
		switch column := t.Columns[sqlplan.Fold(actual.Name)]; {
		case column == nil || column.Role == sqlplan.Plain:
		case containsAny(actual.Type, "real", "floa", "doub"):
			return t.invalid(fmt.Sprintf("on shard %q the column %q has the type %s, which rounds large values", s.name, column.Name, actual.Type), "make it INTEGER or TEXT")
		case column.Role == sqlplan.Key && column.Text && !column.Binary:
			loose, err := db.ComparesLoosely(ctx, t.Name+s.suffix, column.Name)
			if err != nil {
				return err
			}
			if loose {
				return t.invalid(fmt.Sprintf("on shard %q the column %q would match keys whose genes differ, since its collation is not BINARY", s.name, column.Name), looseKeyRemedy)
			}
		}
	}
	return nil
}

const looseKeyRemedy = "remove its COLLATE, and have the application store and look up keys in one case"

func columnProblem(column *sqlplan.Column, actual catalog.StoredColumn, exactText bool) (problem, want string) {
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
		length := min(max(actual.Length, numberDigits), 191)
		if want = fmt.Sprintf("VARCHAR(%d) %s", length, catalog.ExactCollation); !exactText {
			want = fmt.Sprintf("VARBINARY(%d)", 4*length)
		}
		return "would match keys whose genes differ, since its collation is not binary without padding", want
	}
	return "", ""
}
