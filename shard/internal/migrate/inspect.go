package migrate

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"

	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard/internal/catalog"
	"github.com/shardgene/shardgene/shard/internal/check"
	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/placement"
	"github.com/shardgene/shardgene/shard/internal/table"
	"github.com/shardgene/shardgene/shard/internal/topology"
)

// Inspector is a cluster's topology.Inspector. It runs the list of package check on each shard before that is used.
type Inspector struct {
	Topology *topology.Topology
	*check.Checker
}

// NewInspector asks no database.
func NewInspector(t *topology.Topology, s *placement.Schema, oldBelow orderno.ID) Inspector {
	return Inspector{t, &check.Checker{Schema: s, OldBelow: int64(oldBelow)}}
}

// inspection is one reading of a database. What it learns serves all its shards.
type inspection struct {
	Inspector
	catalog catalog.DB
	// These ask only once.
	tables, homeTables func() ([]string, error)
	database           func() (*check.Database, error)
	home               func() error
}

// Begin implements topology.Inspector.
func (i Inspector) Begin(ctx context.Context, db *topology.Database, conn dialect.Conn) topology.InspectFunc {
	n := &inspection{Inspector: i, catalog: i.Topology.Catalog(conn)}
	n.tables = once(ctx, i, func(ctx context.Context) ([]string, error) { return i.Schema.Dialect.Tables(ctx, conn) })
	n.homeTables = once(ctx, i, func(ctx context.Context) ([]string, error) {
		return i.Schema.Dialect.Tables(ctx, i.Topology.Apart(i.Topology.Home))
	})
	n.database = once(ctx, i, func(ctx context.Context) (*check.Database, error) { return i.read(ctx, db, conn) })
	n.home = sync.OnceValue(func() error { return i.checkHome(ctx, true) })
	return n.inspect
}

func once[T any](ctx context.Context, i Inspector, ask func(context.Context) (T, error)) func() (T, error) {
	return sync.OnceValues(func() (T, error) {
		ctx, cancel := context.WithTimeout(ctx, i.Topology.Timeout)
		defer cancel()
		return ask(ctx)
	})
}

func (i Inspector) read(ctx context.Context, db *topology.Database, conn dialect.Conn) (*check.Database, error) {
	var suffixes []string
	for _, s := range db.Shards() {
		suffixes = append(suffixes, s.Suffix)
	}
	return check.Read(ctx, i.Schema, conn, suffixes...)
}

// describe leaves out what takes a query.
func (i Inspector) describe(s *topology.Shard, conn dialect.Conn) *check.Shard {
	return &check.Shard{
		Name: s.Name, Suffix: s.Suffix, Conn: conn, IsHome: s.Suffix == "" && s.DB.SameAs(i.Topology.Home), Running: i.Topology.Running(),
		Reread: func(ctx context.Context) (*check.Database, error) { return i.read(ctx, s.DB, s.DB.OwnConn()) },
	}
}

func (n *inspection) inspect(ctx context.Context, s *topology.Shard, o *topology.Ownership, mayWrite bool) error {
	// A shard may lack tables or genes for days. It is looked at again only once it has got one.
	names, err := n.tables()
	if err != nil {
		return err
	}
	progress := topology.Progress{Tables: n.countTables(names, s), HasGenes: o.Owned.Len() > 0}
	if seen := s.Inspection.Progress.Load(); seen != nil && *seen == progress {
		return nil
	}
	shard := n.describe(s, n.catalog.Conn)
	shard.Record, shard.HasGenes, shard.HomeTables = o.Record, progress.HasGenes, n.homeTables
	if shard.Database, err = n.database(); err != nil {
		return err
	}
	if shard.Differences, err = n.catalog.CompareTables(ctx, s.Name, catalog.Definitions(n.Schema.Lineage)); err != nil {
		return err
	}
	if findings, err := n.Shard(ctx, shard); err != nil || findings != nil {
		return cmp.Or(check.Err(findings), err)
	}
	// A table is recorded only once home has been seen not to have its rows. So later starts do not depend on home.
	if slices.ContainsFunc(n.Schema.Tables(), shard.IsNew) {
		if err := n.home(); err != nil {
			return err
		}
	}
	if n.Topology.Running() { // at the start, CheckCluster does this once for all shards
		if err := n.checkOwners(o); err != nil {
			return err
		}
	}
	if mayWrite {
		n.completeCatalog(ctx, shard)
	}
	s.Inspection.Keys.Store(n.keysOf(shard))
	s.Inspection.Unique.Store(n.uniqueOf(shard))
	n.Topology.NoteStamps(s, n.stampsOf(shard))
	s.Inspection.Progress.Store(&progress)
	s.Inspection.Complete.Store(progress.HasGenes && progress.Tables == len(n.Schema.Tables()))
	return nil
}

// countTables counts the sharded tables that the shard seems to have, going by the names in its database.
func (i Inspector) countTables(names []string, s *topology.Shard) (count int) {
	for _, t := range i.Schema.Tables() {
		stored := t.Name + s.Suffix
		if slices.ContainsFunc(names, func(name string) bool { return len(name) == len(stored) && strings.EqualFold(name, stored) }) {
			count++
		}
	}
	return count
}

// completeCatalog ignores errors, since an account that only reads leaves this to another.
func (n *inspection) completeCatalog(ctx context.Context, s *check.Shard) {
	for _, t := range s.Differences {
		if t.Recorded == "" {
			_ = n.catalog.AddTable(ctx, s.Name, t.Name, catalog.WithoutFormats(t.Wanted)) // those are for RecordFormats
		}
	}
	if oldBelow := max(n.OldBelow, 1); n.Schema.HasOld() && oldBelow > s.Record.OldBelow {
		_ = n.catalog.RaiseOldBelow(ctx, s.Name, oldBelow)
	}
}

// keysOf tells how the shard stores the keys, the look-up columns and the numbers that are text.
func (i Inspector) keysOf(s *check.Shard) *map[*table.Column]*dialect.Column {
	keys := map[*table.Column]*dialect.Column{}
	for _, t := range i.Schema.Tables() {
		stored := s.Tables[t.Name+s.Suffix]
		for _, column := range slices.Concat(t.Lookups, t.Carriers) {
			needed := column.Lookup || column.Text || column.Role == table.Key
			if !needed || stored == nil || stored.Column(column.Name) == nil {
				continue
			}
			own := *stored.Column(column.Name)
			if column.Role == table.Key && column.Binary {
				own.ReadsNumbers = false // bytes are never taken for a number
			}
			keys[column] = &own
		}
	}
	return &keys
}

func (i Inspector) uniqueOf(s *check.Shard) *map[*table.Table][]dialect.UniqueIndex {
	unique := map[*table.Table][]dialect.UniqueIndex{}
	for _, t := range i.Schema.Tables() {
		if stored := s.Tables[t.Name+s.Suffix]; stored != nil {
			unique[t] = stored.Unique
		}
	}
	return &unique
}

// stampsOf lists the ways in which the shard's tables read the clock. It leaves out a database whose clock cannot be stopped.
func (i Inspector) stampsOf(s *check.Shard) (stamps []topology.Stamp) {
	for _, t := range i.Schema.Tables() {
		stored := s.Tables[t.Name+s.Suffix]
		if stored == nil || !i.Schema.Dialect.StopsClock {
			continue
		}
		for _, column := range stored.Columns {
			if column.Stamped || column.Touched {
				stamps = append(stamps, topology.Stamp{Table: t, Column: dialect.Fold(column.Name), OnUpdate: column.Touched})
			}
		}
		for name := range stored.Triggers {
			if !strings.HasPrefix(name, "shardgene") { // the mover's
				stamps = append(stamps, topology.Stamp{Table: t})
			}
		}
	}
	return stamps
}

// checkOwners takes a reading that is not published yet, or nil.
func (i Inspector) checkOwners(latest *topology.Ownership) error {
	var records []catalog.Record
	for _, s := range i.Topology.Shards {
		if latest != nil && latest.Name == s.Name {
			records = append(records, latest.Record)
		} else if o := s.Ownership(); o.Fresh() {
			records = append(records, o.Record)
		}
	}
	return check.Owners(records)
}

func (i Inspector) checkHome(ctx context.Context, setUp bool) error {
	t := i.Topology
	if slices.ContainsFunc(t.Shards, func(s *topology.Shard) bool { return s.Suffix == "" && s.DB.SameAs(t.Home) }) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, t.Timeout)
	defer cancel()
	err := i.LeftAtHome(ctx, t.Apart(t.Home), func(name string) bool { _, err := t.Named(name); return err == nil }, setUp)
	if fault.IsRefusal(err) {
		return err
	}
	return fault.OnShard(topology.HomeName, err)
}

// CheckCluster is for the start, after all shards that answer have been inspected. It passes over a home that is down.
func (i Inspector) CheckCluster(ctx context.Context) error {
	if !slices.ContainsFunc(i.Topology.Shards, func(s *topology.Shard) bool { return s.Ownership().Registered() }) {
		return nil
	}
	if err := cmp.Or(i.checkOwners(nil), i.checkHome(ctx, true)); fault.Permanent(err) {
		return err
	}
	return nil
}

// CheckExisting looks at tables that are older than the cluster, before the catalog is written or anything is migrated.
func (i Inspector) CheckExisting(ctx context.Context) error {
	databases := map[*topology.Database]*check.Database{}
	for _, db := range i.Topology.Databases() {
		if entries, _ := i.Topology.Catalog(db.Pool).Entries(ctx); len(entries) > 0 {
			return nil // a set-up that was interrupted has looked already
		}
		var err error
		if databases[db], err = i.read(ctx, db, db.Pool); err != nil {
			return err
		}
	}
	errs := []error{i.checkHome(ctx, false)}
	splits := map[*table.Table]split{}
	for _, s := range i.Topology.Shards {
		shard := i.describe(s, s.DB.Pool)
		shard.Database, shard.HasGenes = databases[s.DB], slices.Contains(i.Topology.FirstOwners, s.Name)
		findings, err := i.Shard(ctx, shard)
		errs = append(errs, check.Err(findings), err)
		for _, t := range i.TablesOf(shard) {
			genes, err := t.Sample(ctx, check.SmallSample)
			if errs = append(errs, err); t.ByName() {
				errs = append(errs, t.UniqueIndexes(ctx)) // the list passes over a tool's tables
			}
			if splits[t.Table] == nil {
				splits[t.Table] = split{}
			}
			if len(genes) > 0 {
				splits[t.Table][s.Name] = genes
			}
		}
	}
	for _, t := range i.Schema.Tables() {
		errs = append(errs, i.checkSplit(t, splits[t]))
	}
	return errors.Join(errs...)
}
