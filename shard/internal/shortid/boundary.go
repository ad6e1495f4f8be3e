package shortid

import (
	"context"
	"errors"

	"github.com/shardgene/shardgene/orderno/segment"
	"github.com/shardgene/shardgene/shard/internal/background"
	"github.com/shardgene/shardgene/shard/internal/catalog"
	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/pool"
	"github.com/shardgene/shardgene/shard/internal/table"
	"github.com/shardgene/shardgene/shard/internal/topology"
	"github.com/shardgene/shardgene/shard/internal/txn"
)

// A column is open while one shard has all genes and could still give it auto-increment ids, as to the instances that a deploy has
// not reached yet. It then has no boundary, and the first move sets one. Any other column gets its boundary before its first id.

// Job is the name of Settle in the log.
func Job() background.Job { return background.Job{Name: "record the boundaries of short ids"} }

func (i *Issuer) isOpen(column *table.Column) bool {
	for _, s := range i.topology.Shards {
		if o := s.Ownership(); o.Registered() && o.Owned.Len() == i.topology.Layout.Capacity().Genes {
			stored := s.Stored(column)
			return stored == nil || stored.AutoIncrement || !i.topology.Dialect.RowLocks
		}
	}
	return false
}

// Settle records the missing boundaries of the columns that are not open, as far as their tables exist. It also creates the store.
func (i *Issuer) Settle(ctx context.Context) (err error) {
	if !i.schema().Lineage.HasShortIDs() || !i.topology.Shards[0].Ownership().Registered() {
		return nil
	}
	for _, t := range i.schema().Tables() {
		for _, column := range t.Carriers {
			_, settled := i.schema().Boundary(column.Origin)
			if column.Short && column.Role == table.Number && !settled && !i.isOpen(column) {
				if failure := i.settle(ctx, nil, column); !dialect.NoSuchTable(failure) {
					err = errors.Join(err, failure)
				}
			}
		}
	}
	return errors.Join(err, i.withStore(ctx, nil, func(segment.Store) error { return nil }))
}

// settle records the highest stored id as the boundary, unless another instance has recorded one. The shard of gene 0 decides.
func (i *Issuer) settle(ctx context.Context, tx *txn.Tx, column *table.Column) error {
	t, name := i.topology, column.Origin.Text()
	owners := &topology.View{Topology: t}
	if tx != nil {
		owners = tx.Owners()
	}
	first, _, err := owners.Owner(ctx, 0)
	if err != nil {
		return err
	}
	highest, err := i.highest(ctx, tx, column)
	var decided catalog.Old
	if err == nil {
		err = i.on(tx, first, func(conn dialect.Conn) (err error) {
			decided, err = t.Catalog(conn).ChangeOld(ctx, func(stored catalog.Old) catalog.Old {
				if _, known := stored.UpTo[name]; known {
					return stored
				}
				return catalog.Old{UpTo: map[string]int64{name: highest}}
			})
			return err
		})
	}
	done := map[*pool.Database]bool{first.DB: true}
	for _, s := range t.Shards {
		if err == nil && !done[s.DB] && s.Ownership().Registered() {
			done[s.DB], err = true, i.on(tx, s, func(conn dialect.Conn) error {
				_, err := t.Catalog(conn).ChangeOld(ctx, func(catalog.Old) catalog.Old { return decided })
				return err
			})
		}
	}
	if err == nil {
		i.schema().Learn(decided)
	}
	return err
}
