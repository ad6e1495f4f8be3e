package lookup

import (
	"context"
	"database/sql/driver"
	"sync"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/exec"
	"github.com/shardgene/shardgene/shard/internal/index"
	"github.com/shardgene/shardgene/shard/internal/schema"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// Finder is a route.Finder for one session.
type Finder struct {
	Indexes *index.Indexes
	Session *exec.Session
}

// Find implements route.Finder. A write is kept from the shards that have no such row, since it may not be allowed several.
func (f Finder) Find(ctx context.Context, plan *sqlplan.Plan, column *sqlplan.Column, values []driver.Value) (genes sqlplan.Genes, err error) {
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

func (f Finder) search(ctx context.Context, plan *sqlplan.Plan, column *sqlplan.Column, values []driver.Value, within *sqlplan.Genes) (genes sqlplan.Genes, err error) {
	rows := index.Rows{Schema: f.Indexes.Schema, Table: f.Indexes.Schema.Named(column.Table)}
	var mu sync.Mutex
	for _, where := range sqlplan.Among(column.Name, values) {
		err := f.Indexes.Search(ctx, f.Session.Tx, exec.Search{
			Statement: rows.Query("", where), Within: within, Lock: lockOf(plan), Inside: true,
			Read: func(ctx context.Context, conn dialect.Conn, query sqlplan.Statement) error {
				return rows.Read(ctx, conn, query, func(_ []any, p schema.Placement) {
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
