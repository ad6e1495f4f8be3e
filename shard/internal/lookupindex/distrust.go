package lookupindex

import (
	"cmp"
	"context"
	"slices"

	"github.com/shardgene/shardgene/shard/internal/catalog"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/pool"
)

// Columns returns the column of each index that is not being dropped.
func (x *Indexes) Columns(records []catalog.Lookup) (all []Column, err error) {
	for _, record := range records {
		switch t := x.Schema.Named(record.Table); {
		case record.State == catalog.Dropping:
		case t == nil || t.Lookup(record.Column) == nil:
			return nil, fault.Refuse(fault.ErrCatalog, record.Table, record.Column+" has a look-up index that the config does not list",
				"add it to the table's lookups")
		default:
			all = append(all, Column{x, t, record.Column})
		}
	}
	return all, nil
}

// Distrust is for a restore, after which rows may lack their entries. It gives each database exactly these records, with every
// index back at the start of its build. It returns once all instances ask the shards instead of the index.
func (x *Indexes) Distrust(ctx context.Context, databases []*pool.Database, records []catalog.Lookup) error {
	for _, record := range records {
		if record.State != catalog.Dropping {
			i := x.open(record)
			if err := cmp.Or(i.createTables(ctx), i.forgetPositions(ctx)); err != nil {
				return err
			}
		}
	}
	for _, db := range databases {
		if err := distrustIn(ctx, x.Topology.Catalog(db.Pool), records); err != nil {
			return fault.OnShard(db.Name, err)
		}
	}
	if len(records) == 0 {
		return nil
	}
	return x.outwaitTrust(ctx, func() bool { return false })
}

func distrustIn(ctx context.Context, db catalog.DB, records []catalog.Lookup) error {
	stored, err := db.Lookups(ctx)
	for _, old := range stored {
		isCurrent := func(l catalog.Lookup) bool { l.State = old.State; return l == old }
		if err == nil && !slices.ContainsFunc(records, isCurrent) {
			err = db.RemoveLookup(ctx, old)
		}
	}
	for _, record := range records {
		if record.State == catalog.Ready {
			record.State = catalog.Building
		}
		if err == nil {
			err = cmp.Or(db.AddLookup(ctx, record), db.SetLookupState(ctx, record, record.State))
		}
	}
	return err
}
