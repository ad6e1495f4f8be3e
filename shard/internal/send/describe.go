package send

import (
	"context"

	"golang.org/x/sync/errgroup"

	"github.com/shardgene/shardgene/shard/internal/definitions"
	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/pool"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
	"github.com/shardgene/shardgene/shard/internal/table"
	"github.com/shardgene/shardgene/shard/internal/topology"
)

// Describe returns a database's settings and the definitions of some tables, on behalf of a statement with the plan.
func (e *Sender) Describe(ctx context.Context, s *Session, view *definitions.View, plan *sqlplan.Plan,
	to pool.Target, tables []string) (known *definitions.Database, err error) {
	if known = view.Known(to.DB, tables); known != nil {
		return known, nil
	}
	err = e.inquire(ctx, s, to, plan, func(ctx context.Context, conn dialect.Conn) (err error) {
		known, err = definitions.Read(ctx, e.Schema.Dialect, conn, tables)
		return err
	})
	if err != nil {
		return nil, err
	}
	return view.Learn(to.DB, known), nil
}

// DescribeShards is Describe for each shard's database. A server is asked about all its shards' tables in one query.
func (e *Sender) DescribeShards(ctx context.Context, s *Session, view *definitions.View, plan *sqlplan.Plan,
	shards []*topology.Shard, tables []*table.Table) ([]*definitions.Database, error) {
	byDatabase := map[*pool.Database][]*topology.Shard{}
	for _, shard := range shards {
		byDatabase[shard.DB] = append(byDatabase[shard.DB], shard)
	}
	var group errgroup.Group
	if group.SetLimit(e.MaxFanOut); s.Tx != nil {
		group.SetLimit(1)
	}
	for _, shard := range shards {
		own := byDatabase[shard.DB]
		if own[0] != shard || view.Known(shard.DB, storedNames(own, tables)) != nil {
			continue
		}
		if e.Schema.Dialect.Networked {
			own = shard.Neighbours()
		}
		group.Go(func() error {
			_, err := e.Describe(ctx, s, view, plan, shard.Target(), storedNames(own, tables))
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	known := make([]*definitions.Database, len(shards))
	for i, shard := range shards {
		known[i] = view.Known(shard.DB, nil)
	}
	return known, nil
}

func storedNames(shards []*topology.Shard, tables []*table.Table) []string {
	names := make([]string, 0, len(shards)*len(tables))
	for _, t := range tables {
		for _, shard := range shards {
			names = append(names, t.Name+shard.Suffix)
		}
	}
	return names
}
