package lookup

import (
	"context"
	"database/sql/driver"
	"slices"
	"sync"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/exec"
	"github.com/shardgene/shardgene/shard/internal/index"
	"github.com/shardgene/shardgene/shard/internal/placement"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
	"github.com/shardgene/shardgene/shard/internal/table"
	"github.com/shardgene/shardgene/shard/internal/txn"
)

// Finder is a route.Finder for one session.
type Finder struct {
	Indexes *index.Indexes
	Session *exec.Session
}

// Find implements route.Finder.
func (f Finder) Find(ctx context.Context, plan *sqlplan.Plan, column *table.Column, values []driver.Value) (sqlplan.Genes, error) {
	genes, err := f.find(ctx, plan, column, values)
	switch tx := f.Session.Tx; {
	case err != nil || tx == nil || genes.Any || !f.Indexes.Schema.Dialect.RowLocks && writes(plan):
	case !writes(plan):
		err = f.addFromSnapshots(ctx, plan, column, values, &genes)
	case plan.Kind == sqlplan.Read || !f.Session.RollsBack:
		f.noteLock(column, values, genes)
	}
	return genes, err
}

// noteLock lets a later write of the transaction look for rows that the lock has not kept out.
func (f Finder) noteLock(column *table.Column, values []driver.Value, genes sqlplan.Genes) {
	if !column.UniqueAlone {
		lock := &txn.ValueLock{Column: f.Indexes.Schema.Named(column.Table).Lookup(column.Name), Values: values}
		lock.Genes.Unite(genes)
		f.Session.Tx.NoteValueLock(lock)
	}
}

// addFromSnapshots asks the shards that the transaction has used already. Its snapshot there may show a row that has since lost its entry.
func (f Finder) addFromSnapshots(ctx context.Context, plan *sqlplan.Plan, column *table.Column, values []driver.Value, genes *sqlplan.Genes) error {
	var older sqlplan.Genes
	for _, s := range f.Indexes.Topology.Shards {
		o := s.Ownership()
		if joined, _ := f.Session.Tx.Uses(s.DB); joined && o != nil && !slices.ContainsFunc(slices.Collect(o.Owned.All()), genes.Has) {
			older.Unite(o.Owned)
		}
	}
	if older.Len() == 0 {
		return nil
	}
	found, err := f.search(ctx, plan, column, values, &older)
	genes.Unite(found)
	return err
}

// find keeps a write from the shards that have no such row, since it may not be allowed several.
func (f Finder) find(ctx context.Context, plan *sqlplan.Plan, column *table.Column, values []driver.Value) (genes sqlplan.Genes, err error) {
	if everything, undivided := allOnOneShard(ctx, f.Indexes.Schema, f.Session.Owners); undivided {
		return everything, nil
	}
	entries, record, err := f.Indexes.Find(ctx, f.Session, column, values)
	for _, e := range entries {
		genes.Add(e.Gene)
	}
	switch {
	case err != nil:
		return genes, err
	case record == nil && writes(plan):
		return f.search(ctx, plan, column, values, nil)
	case genes.Len() > 1 && writes(plan):
		return f.search(ctx, plan, column, values, &genes)
	}
	genes.Any = record == nil
	return genes, nil
}

func (f Finder) search(ctx context.Context, plan *sqlplan.Plan, column *table.Column, values []driver.Value, within *sqlplan.Genes) (genes sqlplan.Genes, err error) {
	rows := index.Rows{Schema: f.Indexes.Schema, Table: f.Indexes.Schema.Named(column.Table)}
	var mu sync.Mutex
	for _, where := range sqlplan.Among(column.Name, values) {
		err := f.Indexes.Search(ctx, f.Session.Tx, exec.Search{
			Statement: rows.Query("", where), Within: within, Lock: lockOf(plan), Inside: true,
			Read: func(ctx context.Context, conn dialect.Conn, query sqlplan.Statement) error {
				return rows.Read(ctx, conn, query, func(_ []any, p placement.Placement) {
					mu.Lock()
					defer mu.Unlock()
					if p.Gene >= 0 {
						genes.Add(p.Gene)
					}
				})
			},
			Satisfied: func() bool { return false },
		})
		if err != nil {
			return genes, err
		}
	}
	return genes, nil
}
