package migrate

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strings"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/schema"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
	"github.com/shardgene/shardgene/shard/internal/topology"
)

// sampleRows is how many rows of a table are looked at before it becomes part of a cluster.
const sampleRows = 200

// Objections returns all that keeps the tables from being sharded as they are declared, so that it can be put right in one go.
func Objections(ctx context.Context, s *schema.Schema, home dialect.Conn) (all []error) {
	for _, t := range s.Tables {
		all = append(all, t.Objections...)
		if s.HasOld() && !t.Opaque && !t.HasKey() {
			stored, _ := s.Dialect.Columns(ctx, home, t.Name) // they only refine the remedy
			all = append(all, t.Invalid("its model has no Key, and rows with old numbers are placed by their key", s.AddKey(t, stored)+"; and declare it as the Key"))
		}
	}
	return all
}

// CheckUnsharded returns what a database that is not yet sharded would have to change in its stored tables. Some of the errors may be nil.
func CheckUnsharded(ctx context.Context, s *schema.Schema, home dialect.Conn, suffix string) (errs []error) {
	var names []string
	for _, t := range s.Tables {
		stored := storedTable{Table: t, schema: s, conn: home, shard: topology.HomeName, suffix: suffix}
		errs, names = append(errs, stored.checkColumns(ctx)), append(names, t.Name+suffix)
		if stored.exists() && t.HasKey() {
			_, err := stored.checkSample(ctx)
			errs = append(errs, err)
		}
		errs = append(errs, stored.checkIndexes(ctx)...)
	}
	keys, err := s.Dialect.ForeignKeysAcross(ctx, home, names)
	for _, key := range keys {
		errs = append(errs, fault.Refuse(fault.ErrInvalidTable, key.Table,
			fmt.Sprintf("its foreign key %q to %q would span databases", key.Name, key.Referenced), "before the split, run "+key.Drop()))
	}
	return append(errs, err)
}

// Unindexed returns a refusal for each column of numbers that no index begins with.
func Unindexed(ctx context.Context, s *schema.Schema, conn dialect.Conn, t *schema.Table, suffix string) (errs []error) {
	for _, column := range t.Names.Numbers {
		if found, err := s.Dialect.Indexable(ctx, conn, t.Name+suffix, column); err == nil && found.Problem == "" && !found.Leads {
			errs = append(errs, t.Invalid(UnindexedCause(column), "add an index on it"))
		}
	}
	return errs
}

// UnindexedCause says what a column of numbers without an index costs.
func UnindexedCause(column string) string {
	return fmt.Sprintf("no index begins with %s, so the search for an old number reads the whole table on every shard", column)
}

// storedTable is a sharded table as one shard has it.
type storedTable struct {
	*schema.Table
	schema        *schema.Schema
	conn          dialect.Conn
	shard, suffix string
	// columns is set by checkColumns.
	columns []dialect.Column
}

func (t *storedTable) exists() bool { return len(t.columns) > 0 }

// column returns nil if the shard's table lacks it.
func (t *storedTable) column(wanted *sqlplan.Column) *dialect.Column {
	i := slices.IndexFunc(t.columns, func(c dialect.Column) bool { return strings.EqualFold(c.Name, wanted.Name) })
	if i < 0 {
		return nil
	}
	return &t.columns[i]
}

func (t *storedTable) key() *dialect.Column {
	if !t.HasKey() {
		return nil
	}
	key := t.column(t.Carriers[0])
	if key != nil && t.Carriers[0].Binary {
		key.ReadsNumbers = false // bytes are never taken for a number
	}
	return key
}

// checkColumns refuses columns that would cut a number, or match values of different genes.
func (t *storedTable) checkColumns(ctx context.Context) (err error) {
	if t.columns, err = t.schema.Dialect.Columns(ctx, t.conn, t.Name+t.suffix); err != nil {
		return err
	}
	var geneColumns []dialect.GeneColumn
	for _, stored := range t.columns {
		if column := t.Columns[sqlplan.Fold(stored.Name)]; column != nil && column.Role != sqlplan.Plain {
			c := dialect.GeneColumn{Stored: stored, Key: column.Role == sqlplan.Key, Text: column.Text, Binary: column.Binary}
			if format, ok := t.schema.Lineage().FormatOf(t.Names, column.Name); ok {
				c.Formatted = int64(format.Len())
			}
			geneColumns = append(geneColumns, c)
		}
	}
	problem, remedy, err := t.schema.Dialect.CheckGeneColumns(ctx, t.conn, t.Name+t.suffix, geneColumns)
	if problem != "" {
		return t.Invalid(fmt.Sprintf("on shard %q %s", t.shard, problem), remedy)
	}
	return err
}

// checkIndexes finds the unique indexes without a gene column that the model does not declare.
func (t *storedTable) checkIndexes(ctx context.Context) []error {
	indexes, err := t.schema.Dialect.UniqueIndexes(ctx, t.conn, t.Name+t.suffix)
	errs := []error{err}
	for _, index := range indexes {
		if len(index.Columns) == 1 && t.Lookup(index.Columns[0]) != nil {
			continue
		}
		index.Name = strings.TrimSuffix(index.Name, t.suffix) // on SQLite it ends in that
		if !index.Names(slices.Concat([]string{t.Names.Key}, t.Names.Numbers, t.Names.Parents, t.Unanchored)) {
			errs = append(errs, t.Invalid(fmt.Sprintf("its unique index %q has no gene column, so only each shard by itself could enforce it", index.Name),
				"add the key to it, list its only column in Lookups, or declare it in the model and list it in PerShard"))
		}
	}
	return errs
}

// checkSample refuses rows that their gene columns would not lead to, and returns the genes of the others.
func (t *storedTable) checkSample(ctx context.Context) ([]int, error) {
	columns := t.Carriers
	if t.Opaque {
		columns = t.schema.ColumnsOf(t.Names)
	}
	if len(columns) == 0 {
		return nil, nil
	}
	names := make([]string, len(columns))
	values, targets := make([]sql.NullString, len(names)), make([]any, len(names))
	for i, column := range columns {
		names[i], targets[i] = "NULL", &values[i]
		if t.column(column) != nil {
			names[i] = dialect.Quote(column.Name)
		}
	}
	var genes sqlplan.Genes
	query := fmt.Sprintf("SELECT %s FROM %s LIMIT %d", strings.Join(names, ", "), dialect.Quote(t.Name+t.suffix), sampleRows)
	err := dialect.Each(ctx, t.conn, query, nil, targets, func() error {
		p := t.schema.PlaceStored(columns, values)
		switch wrong := cmp.Or(p.Unreadable, p.Clash); {
		case columns[0].Role == sqlplan.Key && !values[0].Valid:
			return t.Invalid(fmt.Sprintf("it has rows without a %s, by which they are placed", columns[0].Name), t.schema.AddKey(t.Table, t.columns))
		case wrong != nil:
			remedy := "set OldBelow above the numbers that were issued without one"
			if len(t.schema.Formats.All) > 0 {
				remedy += ", and choose formats that no old number has"
			}
			return t.Invalid(fmt.Sprintf("on shard %q it has rows whose %s does not carry their gene", t.shard, wrong.Name), remedy)
		case p.Gene >= 0:
			genes.Add(p.Gene)
		}
		return nil
	})
	return slices.Collect(genes.All()), err
}
