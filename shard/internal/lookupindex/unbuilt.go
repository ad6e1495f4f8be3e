package lookupindex

import (
	"cmp"
	"context"
	"database/sql/driver"
	"errors"
	"slices"
	"time"

	"github.com/shardgene/shardgene/shard/internal/catalog"
	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/guard"
	"github.com/shardgene/shardgene/shard/internal/route"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
	"github.com/shardgene/shardgene/shard/internal/table"
)

// A unique column is enforced as soon as the config lists it. Until its index is ready, a write does two
// things. It claims its values as usual, which detects concurrent writers. And it searches every other shard,
// for rows that have no entry yet.

// needsSearch reports whether the column is unique on each shard, but no ready index enforces that across
// shards. record may be nil.
func (w *Write) needsSearch(column *table.Column, record *catalog.Lookup) bool {
	if record != nil && record.Unique {
		return !w.isComplete(record)
	}
	return slices.ContainsFunc(w.Legs, func(l route.Leg) bool {
		if stored := l.Shard.Stored(column); stored != nil {
			return stored.UniqueAlone
		}
		return column.UniqueAlone
	})
}

// claimAndSearch enforces uniqueness for a column that needsSearch. claimed is the record of the index in
// which the values are already claimed, or nil.
func (w *Write) claimAndSearch(ctx context.Context, column *table.Column, claimed *catalog.Lookup) error {
	record := claimed
	if record == nil || !record.Unique {
		var err error
		if record, err = w.futureRecord(ctx, column); err != nil {
			return err
		}
	}
	i, entries := w.openFor(w.session, *record), w.entries(column, record)
	if entries == nil {
		return nil
	}
	if record != claimed {
		err := i.claim(ctx, entries, w.Plan.Changes.Inserts)
		if dialect.NoSuchTable(err) {
			if err = i.createTables(ctx); dialect.TableDenied(err) {
				return fault.Refuse(fault.ErrCatalog, column.Table,
					"home has no table yet that keeps "+column.Name+" unique, and this account may not create one",
					"run shardgene migrate or shardgene lookup build")
			}
			err = cmp.Or(err, i.claim(ctx, entries, w.Plan.Changes.Inserts))
		}
		if err != nil {
			return err
		}
	}
	return w.searchOtherShards(ctx, i, entries)
}

// futureRecord returns the record that a build would give the column's index, so that the build can reuse the
// entries.
func (w *Write) futureRecord(ctx context.Context, column *table.Column) (*catalog.Lookup, error) {
	if known, ok := w.future.Load(column); ok {
		record, _ := known.(*catalog.Lookup)
		return record, nil
	}
	s := w.Legs[0].Shard
	var found dialect.Indexable
	err := w.session.Tx.Inquire(ctx, s.Target(), func(ctx context.Context, conn dialect.Conn) (err error) {
		found, err = w.Schema.Dialect.Indexable(ctx, conn, column.Table+s.Suffix, column.Name)
		return err
	})
	if err != nil {
		return nil, fault.OnShard(s.Name, err)
	}
	if found.Problem != "" {
		return nil, unindexable(w.Indexed.Table, s.Name, column.Name, found.Problem)
	}
	record := &catalog.Lookup{Table: column.Table, Column: column.Name, Type: found.Type, Unique: true,
		OldBelow: w.Schema.IndexedBelow(column)}
	w.future.Store(column, record)
	return record, nil
}

// searchOtherShards returns a *taken if another shard has one of the values.
func (w *Write) searchOtherShards(ctx context.Context, i *index, entries []Entry) error {
	for range maxMoves {
		var all route.Destination
		for _, gene := range w.Topology.AllGenes() {
			shard, ownership, err := i.view.Owner(ctx, gene)
			if err != nil {
				return err
			}
			all.Add(gene, shard, ownership)
		}
		var value driver.Value
		var err error
		for n := 0; n < len(all.Legs) && value == nil && err == nil; n++ {
			if value, err = i.findOnShard(ctx, &all.Legs[n], entries); errors.Is(err, guard.ErrStale) {
				_, _ = i.view.Reread(ctx, all.Legs[n].Shard, time.Now()) // the next try reports a shard that is down
			}
		}
		switch {
		case value != nil:
			return &taken{value: value}
		case !errors.Is(err, guard.ErrStale):
			return err
		}
	}
	return fault.Moved("table %q: a gene moved while a value of %s was looked for", i.record.Table, i.record.Column)
}

// findOnShard returns one of the values that the shard has, or nil. It skips the entries of the shard's own
// genes, which its unique index has already checked.
func (i *index) findOnShard(ctx context.Context, l *route.Leg, entries []Entry) (found driver.Value, err error) {
	var values []driver.Value
	for _, e := range entries {
		if !l.Genes.Has(e.Gene) {
			values = append(values, e.Value)
		}
	}
	if values == nil {
		return nil, nil
	}
	read := func(ctx context.Context, conn dialect.Conn, lock string) (err error) {
		for _, where := range sqlplan.Among(i.record.Column, values) {
			where.SQL += dialect.NoLimit + lock
			err = cmp.Or(err, i.rows(ctx, conn, l.Shard, where, func(row Entry) {
				if row.Gene >= 0 && l.Genes.Has(row.Gene) {
					found = row.Value
				}
			}))
		}
		return err
	}
	if i.tx.HoldsLocks(l.Shard.DB) {
		err = i.inside(ctx, l, read)
	} else {
		err = i.beside(ctx, l, "", forever, read)
	}
	return found, err
}

// dropEntries drops the record's tables. If the record is empty, it drops those that writers created before
// any build. They are kept while the column is listed and unique, since writers need them to detect each
// other's uncommitted values.
func (c Column) dropEntries(ctx context.Context, record catalog.Lookup) error {
	var found dialect.Indexable
	if owners := c.owners(); len(owners) > 0 {
		var err error
		if found, err = c.stored(ctx, owners[0]); err != nil {
			return err
		}
	}
	if record.State == "" {
		record = catalog.Lookup{Table: c.Table.Name, Column: c.Name, Type: found.Type, Unique: true}
	}
	if c.Table.Lookup(c.Name) != nil && found.Unique && record.Unique && found.Type == record.Type {
		return nil
	}
	return c.open(record).dropTables(ctx)
}
