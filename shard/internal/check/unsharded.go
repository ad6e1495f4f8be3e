package check

import (
	"context"
	"errors"
	"fmt"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/placement"
	"github.com/shardgene/shardgene/shard/internal/pool"
	"github.com/shardgene/shardgene/shard/internal/table"
)

// Objections returns everything that prevents sharding the tables as declared, so that all of it can be fixed
// at once.
func Objections(ctx context.Context, s *placement.Schema, home dialect.Conn) (all []error) {
	for _, t := range s.Tables() {
		var stored []dialect.Column
		if s.LacksKey(t) {
			stored, _ = s.Dialect.Columns(ctx, home, t.Name) // they only refine the remedy
		}
		all = append(all, s.Objections(t, stored)...)
	}
	return all
}

// Unsharded returns what a database that is not yet sharded would have to change in its stored tables. Some of
// the errors may be nil.
func Unsharded(ctx context.Context, s *placement.Schema, home dialect.Conn, suffix string) (errs []error) {
	tables, err := ReadTables(ctx, s, home, pool.HomeName, suffix)
	all := []error{err}
	var names []string
	for _, t := range tables {
		all, names = append(all, t.GeneColumns(ctx)), append(names, t.Name+suffix)
		if t.HasKey() {
			_, err := t.Sample(ctx, SmallSample)
			all = append(all, err)
		}
		all = append(all, t.UniqueIndexes(ctx))
	}
	findings, _ := Findings("", errors.Join(all...))
	for _, f := range findings {
		errs = append(errs, f.RefusalError)
	}
	keys, err := s.Dialect.ForeignKeysAcross(ctx, home, names)
	for _, key := range keys {
		errs = append(errs, fault.Refuse(fault.ErrInvalidTable, key.Table,
			fmt.Sprintf("its foreign key %q to %q would span databases", key.Name, key.Referenced), "before the split, run "+key.Drop()))
	}
	return append(errs, err)
}

// Unindexed returns a refusal for each column of numbers that no index begins with.
func Unindexed(ctx context.Context, s *placement.Schema, conn dialect.Conn, t *table.Table, suffix string) (errs []error) {
	for _, column := range t.Declared.Own() {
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
