package index

import (
	"context"
	"fmt"
	"hash/crc32"
	"slices"
	"strings"

	"github.com/shardgene/shardgene/shard/internal/catalog"
	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fault"
)

// Migrate runs the cluster's own migration, and then builds the indexes of empty tables. With tables, it may add an index to those.
func (x *Indexes) Migrate(ctx context.Context, tables bool, migration func() error) error {
	if !x.Schema.HasLookups {
		return migration()
	}
	// Other instances can be writing only a table that is there already, in a cluster that is set up.
	var before []string
	var suffix string
	if owners := x.owners(); len(owners) > 0 {
		var err error
		if before, err = x.Schema.Dialect.Tables(ctx, owners[0].DB.Pool); err != nil {
			return fault.OnShard(owners[0].Name, err)
		}
		suffix = owners[0].Suffix
	}
	if err := migration(); err != nil {
		return err
	}
	for _, t := range x.Schema.Tables() {
		existed := slices.ContainsFunc(before, func(name string) bool { return strings.EqualFold(name, t.Name+suffix) })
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

// prepareForWriters creates the tables that keep a unique column so until its index is built. An account that only writes rows could not.
func (c Column) prepareForWriters(ctx context.Context) error {
	record, err := c.define(ctx, catalog.Lookup{})
	if fault.IsRefusal(err) || (err == nil && !record.Unique) {
		return nil // a build tells what is wrong with the column
	} else if err != nil {
		return err
	}
	return c.open(record).createTables(ctx)
}

// isEmpty is false for a table that is yet to be made.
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
			_, err = s.DB.Pool.ExecContext(ctx, fmt.Sprintf("CREATE INDEX %s ON %s (%s)", dialect.Quote(name), dialect.Quote(table), dialect.Quote(c.Name)))
		}
		if err != nil {
			return fault.OnShard(s.Name, err)
		}
	}
	return nil
}
