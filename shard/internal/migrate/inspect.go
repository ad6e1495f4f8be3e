package migrate

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard/internal/catalog"
	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/schema"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
	"github.com/shardgene/shardgene/shard/internal/topology"
)

// Inspector is a cluster's topology.Inspector.
type Inspector struct {
	Topology *topology.Topology
	Schema   *schema.Schema
	OldBelow orderno.ID
}

// Inspect holds the config's tables against the shard's, until all of them exist.
func (i Inspector) Inspect(ctx context.Context, s *topology.Shard, r *topology.Reading, entry catalog.Entry, mayWrite bool) error {
	if mismatch := entry.CheckOld(int64(i.OldBelow), i.Schema.HasOld()); mismatch != nil {
		return fault.Mismatch(s.Name, "%v", mismatch)
	}
	// A shard may lack tables for days. It is looked at again only once it has got one.
	names, err := r.Tables()
	if err != nil {
		return err
	}
	db, existing := r.Catalog, len(i.tablesAmong(names, s))
	if seen := s.Inspection.Tables.Load(); seen != nil && *seen == existing {
		return nil
	}
	unrecorded, err := i.checkDefinitions(ctx, s, db)
	if err != nil {
		return err
	}
	complete, err := i.readKeys(ctx, s, db.Conn)
	if err != nil {
		return err
	}
	// An account that only reads leaves these to another.
	if mayWrite {
		for _, t := range unrecorded {
			if t.Recorded == "" {
				_ = db.AddTable(ctx, s.Name, t.Name, catalog.WithoutFormats(t.Wanted)) // those are for RecordFormats
			}
		}
		if oldBelow := max(int64(i.OldBelow), 1); i.Schema.HasOld() && oldBelow > entry.OldBelow {
			_ = db.RaiseOldBelow(ctx, s.Name, oldBelow)
		}
	}
	s.Inspection.Tables.Store(&existing)
	s.Inspection.Complete.Store(complete)
	return nil
}

// tablesAmong returns the sharded tables that the shard seems to have, going by the names in its database.
func (i Inspector) tablesAmong(names []string, s *topology.Shard) []*schema.Table {
	return slices.DeleteFunc(slices.Clone(i.Schema.Tables), func(t *schema.Table) bool {
		stored := t.Name + s.Suffix
		return !slices.ContainsFunc(names, func(name string) bool { return len(name) == len(stored) && strings.EqualFold(name, stored) })
	})
}

// checkDefinitions also returns the tables that the catalog does not have yet, or not with all their formats.
func (i Inspector) checkDefinitions(ctx context.Context, s *topology.Shard, db catalog.DB) (unrecorded []catalog.TableDifference, err error) {
	differences, err := db.CompareTables(ctx, s.Name, catalog.Definitions(i.Schema.Lineage()))
	for _, d := range differences {
		switch {
		case d.Recorded == "", d.AddsFormats():
			unrecorded = append(unrecorded, d)
		case d.LacksFormats() && i.Topology.Running(): // it may keep its config while a later instance adds formats
		case catalog.WithoutFormats(d.Recorded) == catalog.WithoutFormats(d.Wanted):
			return nil, fault.Mismatch(s.Name, "the table %q is recorded as %q, not %q; a format is permanent, so correct the config", d.Name, d.Recorded, d.Wanted)
		case d.Wanted != "":
			return nil, fault.Mismatch(s.Name, "the table %q is recorded as %q, not %q; correct the config, or once all rows obey the new one, delete its row from shardgene_tables",
				d.Name, d.Recorded, d.Wanted)
		case i.Schema.Named(d.Name) == nil && s.Suffix == "" && s.DB.SameAs(i.Topology.Home):
			return nil, fault.Mismatch(s.Name, "the table %q is sharded, but this config would read only home's share of it; add it to Config.Tables", d.Name)
		}
	}
	return unrecorded, err
}

// readKeys checks each table's columns, and tells the shard how it stores the keys, the look-up columns and the numbers that are text. complete tells that all tables exist.
func (i Inspector) readKeys(ctx context.Context, s *topology.Shard, conn dialect.Conn) (complete bool, err error) {
	complete, keys := true, map[*sqlplan.Column]*dialect.Column{}
	for _, t := range i.Schema.Tables {
		stored := storedTable{Table: t, schema: i.Schema, conn: conn, shard: s.Name, suffix: s.Suffix}
		if err := stored.checkColumns(ctx); err != nil {
			return false, err
		}
		complete = complete && stored.exists()
		if key := stored.key(); key != nil {
			keys[t.Carriers[0]] = key
		}
		for _, column := range slices.Concat(t.Lookups, t.Carriers) {
			if found := stored.column(column); found != nil && (column.Lookup || column.Text) {
				keys[column] = found
			}
		}
	}
	s.Inspection.Keys.Store(&keys)
	return complete, nil
}

// CheckExisting looks at tables that are older than the cluster, before the catalog
// is written or anything is migrated. A sample finds a wrong config; only the doctor finds every wrong row.
func (i Inspector) CheckExisting(ctx context.Context) error {
	names := map[*topology.Database][]string{}
	for _, db := range i.Topology.Databases() {
		if entries, _ := i.Topology.Catalog(db.Pool).Entries(ctx); len(entries) > 0 {
			return nil // a set-up that was interrupted has looked already
		}
		var err error
		if names[db], err = i.Schema.Dialect.Tables(ctx, db.Pool); err != nil {
			return err
		}
	}
	var errs []error
	splits := map[*schema.Table]split{}
	for _, s := range i.Topology.Shards {
		for _, t := range i.tablesAmong(names[s.DB], s) {
			stored := storedTable{Table: t, schema: i.Schema, conn: s.DB.Pool, shard: s.Name, suffix: s.Suffix}
			if err := stored.checkColumns(ctx); err != nil || !stored.exists() {
				errs = append(errs, err)
				continue
			}
			genes, err := stored.checkSample(ctx)
			errs = slices.Concat(errs, []error{err}, stored.checkIndexes(ctx))
			if splits[t] == nil {
				splits[t] = split{}
			}
			if len(genes) > 0 {
				splits[t][s.Name] = genes
			}
		}
	}
	for _, t := range i.Schema.Tables {
		errs = append(errs, i.checkSplit(t, splits[t]))
	}
	return errors.Join(errs...)
}
