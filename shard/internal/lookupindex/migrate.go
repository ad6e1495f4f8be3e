package lookupindex

import (
	"context"
	"fmt"
	"hash/crc32"
	"slices"

	"github.com/shardgene/shardgene/shard/internal/catalog"
	"github.com/shardgene/shardgene/shard/internal/check"
	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fault"
)

// Existing names the sharded tables that other instances can be writing: those that are there
// already, in a cluster that is set up.
func (x *Indexes) Existing(ctx context.Context) (names []string, err error) {
	owners := x.owners()
	if !x.Schema.HasLookups || len(owners) == 0 {
		return nil, nil
	}
	s := owners[0]
	stored, err := x.Schema.Dialect.Tables(ctx, s.DB.Pool)
	for _, t := range x.Schema.Lineage {
		if check.HasTable(stored, t.Name+s.Suffix) {
			names = append(names, t.Name)
		}
	}
	return names, fault.OnShard(s.Name, err)
}

// Migrate builds the indexes of empty tables, after the tables were migrated. existing is the result of
// Existing from before that migration. If tables is true, it may add an index to a sharded table.
func (x *Indexes) Migrate(ctx context.Context, tables bool, existing []string) error {
	for _, t := range x.Schema.Tables() {
		existed := slices.Contains(existing, t.Name)
		for _, column := range t.Lookups {
			if err := (Column{x, t, column.Name}).migrate(ctx, tables, existed); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c Column) migrate(ctx context.Context, tables, existed bool) error {
	recorded, err := c.records(ctx)
	switch {
	case err != nil || recorded.State == catalog.Dropping:
		return err
	case recorded.State == catalog.Ready:
		if _, err = c.define(ctx, recorded.Lookup); err == nil {
			err = c.open(recorded.Lookup).checkTables(ctx)
		}
		return err
	}
	if empty, err := c.isEmpty(ctx); err != nil {
		return err
	} else if !empty {
		return c.prepareForWriters(ctx)
	}
	if tables {
		err = c.addMissingIndex(ctx)
	}
	if err == nil {
		_, err = c.build(ctx, existed, nil)
	}
	return err
}

// prepareForWriters creates the tables that keep a column unique until its index is built. Writers may lack
// the privilege to create them.
func (c Column) prepareForWriters(ctx context.Context) error {
	record, err := c.define(ctx, catalog.Lookup{})
	if fault.IsRefusal(err) || (err == nil && !record.Unique) {
		return nil // a build will report what is wrong with the column
	} else if err != nil {
		return err
	}
	return c.open(record).createTables(ctx)
}

// isEmpty reports whether the table exists and is empty on every shard that owns genes.
func (c Column) isEmpty(ctx context.Context) (bool, error) {
	for _, s := range c.owners() {
		var hasRows bool
		err := dialect.One(ctx, s.DB.Pool, "SELECT 1 FROM "+dialect.Quote(c.Table.Name+s.Suffix)+" LIMIT 1", &hasRows)
		if hasRows || dialect.NoSuchTable(err) {
			return false, nil
		} else if err != nil {
			return false, fault.OnShard(s.Name, err)
		}
	}
	return true, nil
}

func (c Column) addMissingIndex(ctx context.Context) error {
	for _, s := range c.shards() {
		found, err := c.stored(ctx, s)
		if table := c.Table.Name + s.Suffix; err == nil && found.Problem == "" && !found.Leads {
			name := fmt.Sprintf("shardgene_%.40s_%08x", c.Name, crc32.ChecksumIEEE([]byte(table+"."+c.Name)))
			_, err = s.DB.Pool.ExecContext(ctx,
				fmt.Sprintf("CREATE INDEX %s ON %s (%s)", dialect.Quote(name), dialect.Quote(table), dialect.Quote(c.Name)))
		}
		if err != nil {
			return fault.OnShard(s.Name, err)
		}
	}
	return nil
}
