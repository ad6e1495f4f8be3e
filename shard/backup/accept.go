package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/shardgene/shardgene/shard"
	"github.com/shardgene/shardgene/shard/config"
	"github.com/shardgene/shardgene/shard/internal/catalog"
	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/lookupindex"
	"github.com/shardgene/shardgene/shard/internal/pool"
	"github.com/shardgene/shardgene/shard/internal/tool"
	"github.com/shardgene/shardgene/shard/internal/topology"
	"github.com/shardgene/shardgene/shard/internal/witness"
	"github.com/shardgene/shardgene/shard/move"
)

// Store is the name under which [Accept] makes all stores skip ahead, unless a shard has that name.
const Store = witness.StoreName

// AcceptOptions tune [Accept].
type AcceptOptions struct {
	// DryRun only finds out what was lost.
	DryRun bool
	// Lost, if set, gets what was lost before anything is changed. Step gets the name of each step that follows.
	Lost func(Loss)
	Step func(string)
}

// Accept lets a database serve again that has gone back in time. name is one of its shards, or "home". It first settles who
// owns each gene, and afterwards rebuilds the look-up indexes. Every database must be up. Run it again after a failure.
func Accept(ctx context.Context, file *config.File, name string, opts AcceptOptions) (Report, error) {
	c, err := tool.Open(file, tool.Options{})
	if err != nil {
		return Report{}, err
	}
	defer c.Close()
	if err := c.WatchStores(file); err != nil {
		return Report{}, err
	}
	return accept(ctx, c, name, opts)
}

// AcceptIn is [Accept] for a cluster that was passed to db.Use, even if that failed.
func AcceptIn(ctx context.Context, cluster *shard.Cluster, name string, opts AcceptOptions) (Report, error) {
	c, err := tool.Of(cluster)
	if err != nil {
		return Report{}, err
	}
	return accept(ctx, c, name, opts)
}

// acceptance is the state of one call of Accept.
type acceptance struct {
	*tool.Cluster
	AcceptOptions
	Report
	watch *witness.Watch
	// db is the restored database, and shards are those in it.
	db     *pool.Database
	member *witness.Member
	shards []*topology.Shard
	// catalogs has the databases with one. example is the one to go by, which is sound if any is.
	catalogs []*pool.Database
	example  *pool.Database
	indexes  []lookupindex.Column
}

func accept(ctx context.Context, c *tool.Cluster, name string, opts AcceptOptions) (Report, error) {
	t := c.Topology
	a := &acceptance{Cluster: c, AcceptOptions: opts, watch: t.History, db: t.Home, Report: Report{Loss: Loss{Database: name}}}
	switch s, err := t.Named(name); {
	case err == nil:
		a.db = s.DB
	case name == Store && opts.DryRun:
		return a.Report, nil
	case name == Store:
		a.step("making the leases and counters skip ahead")
		return a.Report, a.watch.SkipAhead(ctx)
	case name != shard.Home:
		return a.Report, refuse("the config has no shard %.80q; name one of its shards, home or store", name)
	}
	a.member = t.Member(a.db)
	failed := a.watch.Look(ctx)
	switch {
	case failed[a.member] != nil:
		return a.Report, failed[a.member]
	case a.member.Page().ReadOnly && !opts.DryRun:
		return a.Report, refuse("the server of %q is read-only; let it take writes first", name)
	case a.member.Page().Loading:
		return a.Report, a.member.Problem()
	case a.member.Unwitnessed() && !opts.DryRun:
		// No witness is up. If one later shows a loss, the database is refused again.
		a.step("letting it serve without a witness")
		return a.Report, a.watch.Accept(ctx, a.member)
	}
	members, _ := a.watch.Members()
	for _, m := range members {
		if failed[m] != nil {
			return a.Report, fmt.Errorf("%w; only all databases together can tell who owns each gene, so start it first", failed[m])
		}
	}
	a.shards = slices.DeleteFunc(slices.Clone(t.Shards), func(s *topology.Shard) bool { return !a.isRestored(s.DB) })
	if err := a.describeLoss(ctx); err != nil || opts.DryRun {
		return a.Report, err
	}
	err := inOrder(ctx, a.findCatalogs, a.repairGenes, a.checkTables, a.copyClaims, a.distrustIndexes, a.serve, a.mendIndexes)
	return a.Report, err
}

func (a *acceptance) step(name string) {
	if a.Step != nil {
		a.Step(name)
	}
}

func (a *acceptance) isRestored(db *pool.Database) bool {
	identity := a.member.Page().Identity
	return db == a.db || (identity != "" && a.Topology.Member(db).Page().Identity == identity)
}

func (a *acceptance) isSound(db *pool.Database) bool {
	return !a.isRestored(db) && a.Topology.Member(db).Problem() == nil
}

func (a *acceptance) findCatalogs(ctx context.Context) error {
	a.catalogs, a.example = nil, nil
	for _, db := range a.Topology.Databases() {
		entries, err := a.Topology.Catalog(a.Pool(db)).Entries(ctx)
		if err != nil && !errors.Is(err, catalog.ErrMissing) {
			return fault.OnShard(db.Name, err)
		}
		if len(entries) > 0 {
			a.catalogs = append(a.catalogs, db)
		}
	}
	if len(a.catalogs) == 0 {
		return refuse("no shard is set up; restore the backup first, or correct the DSNs")
	}
	a.example = a.catalogs[max(slices.IndexFunc(a.catalogs, a.isSound), 0)]
	records, err := a.lookups(ctx)
	if err == nil {
		a.indexes, err = a.Cluster.Indexes.Columns(records)
	}
	return err
}

func (a *acceptance) lookups(ctx context.Context) ([]catalog.Lookup, error) {
	records, err := a.Topology.Catalog(a.Pool(a.example)).Lookups(ctx)
	return records, fault.OnShard(a.example.Name, err)
}

func (a *acceptance) repairGenes(ctx context.Context) error {
	if !a.Topology.Dialect.Fence || len(a.shards) == 0 {
		return nil
	}
	a.step("settling who owns each gene")
	mover, err := move.New(move.Config{Cluster: a.Public})
	if err != nil {
		return err
	}
	var names []string
	for _, s := range a.shards {
		names = append(names, s.Name)
	}
	if a.Genes, err = mover.Repair(ctx, names...); err != nil {
		return err
	}
	return a.findCatalogs(ctx) // the repair may have made one
}

// checkTables refuses a shard that has lost a migration, since its statements would fail or mean something else.
func (a *acceptance) checkTables(ctx context.Context) error {
	t := a.Topology
	errs := t.RefreshAll(ctx)
	i := slices.IndexFunc(t.Shards, func(s *topology.Shard) bool {
		return a.isSound(s.DB) && errs[s.Index] == nil && len(s.Ownership().Claimed()) > 0
	})
	if i < 0 {
		return nil
	}
	for _, s := range a.shards {
		owners, err := t.Catalog(a.Pool(s.DB)).Owners(ctx, a.Schema.Layout.Capacity().Genes, s.Name)
		if dialect.NoSuchTable(err) {
			return refuse("the database of %q has no catalog; restore it, or correct its DSN", s.Name)
		}
		for n := 0; n < len(a.Schema.Lineage) && err == nil && slices.Contains(owners, s.Name); n++ {
			err = a.compareTable(ctx, a.Schema.Lineage[n].Name, s, t.Shards[i])
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (a *acceptance) compareTable(ctx context.Context, table string, restored, sound *topology.Shard) error {
	var shapes [2][]dialect.Part
	for i, s := range []*topology.Shard{restored, sound} {
		shape, err := a.Topology.Dialect.Shape(ctx, a.Pool(s.DB), table+s.Suffix)
		if err != nil {
			return fault.OnShard(s.Name, err)
		}
		shapes[i] = slices.DeleteFunc(shape, func(p dialect.Part) bool { return strings.HasPrefix(p.Name, "index") }) // those cost only speed
	}
	for _, part := range slices.Concat(shapes[1], shapes[0]) {
		if slices.Contains(shapes[0], part) != slices.Contains(shapes[1], part) {
			return refuse("the table %q on %q differs from that on %q in its %s; repeat there the migrations that it has lost, and run this again",
				table, restored.Name, sound.Name, part.Name)
		}
	}
	return nil
}

// copyClaims keeps the restored database from bringing back claims on machine ids that were released since.
func (a *acceptance) copyClaims(ctx context.Context) error {
	current, err := a.Topology.Catalog(a.Pool(a.example)).Claims(ctx)
	if err != nil || len(a.shards) == 0 {
		return fault.OnShard(a.example.Name, err)
	}
	restored := a.Topology.Catalog(a.Pool(a.db))
	stored, err := restored.Claims(ctx)
	if err == nil && !slices.Equal(stored.Claims, current.Claims) {
		_, err = restored.SwapClaims(ctx, stored, current.Claims) // no instance writes there yet
	}
	return fault.OnShard(a.db.Name, err)
}

func (a *acceptance) distrustIndexes(ctx context.Context) error {
	if a.member.Loss().At == 0 {
		return nil // mendIndexes checks them instead
	}
	return a.distrustAll(ctx)
}

func (a *acceptance) distrustAll(ctx context.Context) error {
	records, err := a.lookups(ctx)
	if err != nil {
		return err
	}
	if len(records) > 0 {
		a.step("waiting until no instance relies on the look-up indexes")
	}
	return a.Cluster.Indexes.Distrust(ctx, a.catalogs, records)
}

func (a *acceptance) serve(ctx context.Context) error {
	a.step("letting it serve")
	return a.watch.Accept(ctx, a.member)
}

// mendIndexes leaves that to the last acceptance, if further databases have gone back.
func (a *acceptance) mendIndexes(ctx context.Context) (err error) {
	a.watch.Look(ctx)
	members, _ := a.watch.Members()
	for _, m := range members {
		if m.Problem() != nil {
			a.StillRefused = append(a.StillRefused, m.Name)
		}
	}
	for i := 0; i < len(a.indexes) && a.StillRefused == nil; i++ {
		column := a.indexes[i]
		name := column.Table.Name + "." + column.Name
		a.step("mending the look-up index of " + name)
		mended, mendErr := a.mend(ctx, column)
		index := Index{Name: name, Added: mended.Missing}
		for _, d := range mended.Duplicates {
			index.Duplicates = append(index.Duplicates, Duplicate(d))
		}
		a.Indexes, err = append(a.Indexes, index), cmp.Or(err, mendErr)
	}
	return err
}

func (a *acceptance) mend(ctx context.Context, column lookupindex.Column) (lookupindex.Report, error) {
	record, err := column.Record(ctx)
	if err == nil && record.State == catalog.Ready {
		checked, err := column.Check(ctx, true, nil)
		if err != nil || checked.Duplicated == 0 {
			return checked, err
		}
		// The index can lead to only one of two rows with the same value.
		if err := a.distrustAll(ctx); err != nil {
			return checked, err
		}
	} else if err != nil {
		return lookupindex.Report{}, err
	}
	return column.Build(ctx, nil)
}
