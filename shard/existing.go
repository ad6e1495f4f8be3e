package shard

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/shardgene/shardgene/shard/internal/catalog"
	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// sampleRows is how many rows of a table are looked at before it becomes part of a cluster.
const sampleRows = 200

// checkExisting looks at tables that are older than the cluster, before the catalog
// is written or anything is migrated. A sample finds a wrong config; only doctor finds every wrong row.
func (c *Cluster) checkExisting(ctx context.Context) error {
	for _, s := range c.slots {
		if entries, _ := c.catalogOn(s.db.pool).Entries(ctx); len(entries) > 0 {
			return nil // a seeding that was interrupted has looked already
		}
	}
	var errs []error
	for _, s := range c.slots {
		db := c.catalogOn(s.db.pool)
		for _, t := range c.inOrder {
			stored, err := c.checkColumns(ctx, s, db, t)
			if len(stored) > 0 && err == nil && !t.Opaque {
				err = errors.Join(c.checkSample(ctx, s, db, t, stored), errors.Join(c.checkStoredIndexes(ctx, s, db, t)...))
			}
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

// checkStoredIndexes finds the unique indexes without a gene column that the model does not declare.
func (c *Cluster) checkStoredIndexes(ctx context.Context, s *slot, db catalog.DB, t *table) []error {
	indexes, err := c.dialect.UniqueIndexes(ctx, db.Conn, t.Name+s.suffix)
	errs := []error{err}
	for _, index := range indexes {
		if !index.Names(slices.Concat([]string{t.names.Key}, t.names.Numbers, t.names.Parents, t.judgedUnique)) {
			errs = append(errs, t.invalid(fmt.Sprintf("its unique index %q has no gene column, so only each shard by itself could enforce it", index.Name),
				"add the key to it, or declare it in the model and list it in PerShard"))
		}
	}
	return errs
}

func (c *Cluster) checkSample(ctx context.Context, s *slot, db catalog.DB, t *table, stored []dialect.Column) error {
	names := make([]string, len(t.Carriers))
	for i, column := range t.Carriers {
		if names[i] = "NULL"; slices.ContainsFunc(stored, func(actual dialect.Column) bool { return strings.EqualFold(actual.Name, column.Name) }) {
			names[i] = dialect.Quote(column.Name)
		}
	}
	values, targets := make([]sql.NullString, len(names)), make([]any, len(names))
	for i := range targets {
		targets[i] = &values[i]
	}
	query := fmt.Sprintf("SELECT %s FROM %s LIMIT %d", strings.Join(names, ", "), dialect.Quote(t.Name+s.suffix), sampleRows)
	return dialect.Each(ctx, db.Conn, query, nil, targets, func() error {
		if t.hasKey() && !values[0].Valid {
			return t.invalid(fmt.Sprintf("it has rows without a %s, by which they are placed", t.Carriers[0].Name), c.addKey(t, stored))
		}
		return c.checkSampledRow(s, t, values)
	})
}

func (c *Cluster) checkSampledRow(s *slot, t *table, values []sql.NullString) error {
	rowGene := sqlplan.NoGene
	for i, column := range t.Carriers {
		value := scalar{kind: sqlplan.String, text: values[i].String}.typedFor(column)
		switch gene := c.matchedGene(column, value); {
		case values[i].String == "" || (gene < 0 && value.kind != sqlplan.Unknown):
		case gene < 0 || (rowGene >= 0 && gene != rowGene):
			return t.invalid(fmt.Sprintf("on shard %q it has rows whose %s does not carry their gene", s.name, column.Name),
				"set OldBelow above the numbers that were issued without one")
		default:
			rowGene = gene
		}
	}
	if rowGene >= 0 && !c.imaginary && c.firstOwners[rowGene] != s.name {
		return t.invalid(fmt.Sprintf("on shard %q it has rows of gene %d, which the config gives to %q", s.name, rowGene, c.firstOwners[rowGene]),
			"start with that shard alone, and split it with shardgene move")
	}
	return nil
}
