package topology

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"

	"github.com/shardgene/shardgene/shard/internal/background"
	"github.com/shardgene/shardgene/shard/internal/catalog"
	"github.com/shardgene/shardgene/shard/internal/check"
	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/pool"
)

// A shard is inspected before it is used: package check compares its stored tables with the
// config. The inspection also describes the tables that have no model.

// inspection is one read of a database's tables, shared by all shards in that database.
type inspection struct {
	*Topology
	conn dialect.Conn
	// Each of these runs its queries at most once.
	tables, homeTables func() ([]string, error)
	database           func() (*check.Database, error)
	recorded           func() (catalog.Tables, error)
	home               func() error
}

// progress is how far a shard has been set up.
type progress struct {
	tables   int
	hasGenes bool
}

// newInspection prepares an inspection. Its queries run only when they are needed.
func (t *Topology) newInspection(ctx context.Context, db *site, conn dialect.Conn) *inspection {
	return &inspection{
		Topology: t, conn: conn,
		tables:     check.Once(ctx, t.Timeout, func(ctx context.Context) ([]string, error) { return t.Dialect.Tables(ctx, conn) }),
		homeTables: check.Once(ctx, t.Timeout, func(ctx context.Context) ([]string, error) { return t.Dialect.Tables(ctx, t.Apart(t.Home)) }),
		database:   check.Once(ctx, t.Timeout, func(ctx context.Context) (*check.Database, error) { return t.survey(ctx, db, conn) }),
		recorded:   check.Once(ctx, t.Timeout, t.Catalog(conn).AllTables),
		home:       sync.OnceValue(func() error { return t.checkHome(ctx, true) }),
	}
}

func (t *Topology) survey(ctx context.Context, db *site, conn dialect.Conn) (*check.Database, error) {
	var suffixes []string
	for _, s := range db.shards {
		suffixes = append(suffixes, s.Suffix)
	}
	return check.Read(ctx, t.Checker.Schema, conn, suffixes...)
}

// IsHome reports whether the shard is in the home database and has no suffix.
func (t *Topology) IsHome(s *Shard) bool { return s.Suffix == "" && s.DB.SameAs(t.Home) }

// IsUnlisted reports whether the shards now have a sharded table that the config does not list. The first to answer tells.
func (t *Topology) IsUnlisted(ctx context.Context, name string) (_ bool, err error) {
	for _, s := range t.Shards {
		if o := s.Ownership(); !o.Registered() || o.Owned.Len() == 0 {
			continue
		}
		var is bool
		if is, err = t.isUnlistedOn(ctx, s, name); err == nil {
			return is, nil
		}
	}
	return false, err
}

func (t *Topology) isUnlistedOn(ctx context.Context, s *Shard, name string) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, t.Timeout)
	defer cancel()
	conn := t.Apart(s.DB)
	differences, err := t.Catalog(conn).CompareTables(ctx, s.Name, catalog.Definitions(t.Checker.Schema.Lineage))
	if !slices.ContainsFunc(differences, func(d catalog.TableDifference) bool { return d.Wanted == "" && strings.EqualFold(d.Name, name) }) {
		return false, fault.OnShard(s.Name, err)
	}
	stored, err := t.Dialect.Tables(ctx, conn)
	return check.HasTable(stored, name+s.Suffix), fault.OnShard(s.Name, err)
}

// describe returns the shard as package check needs it, without the fields that require a query.
func (t *Topology) describe(s *Shard, conn dialect.Conn) *check.Shard {
	return &check.Shard{
		Name: s.Name, Suffix: s.Suffix, Conn: conn, IsHome: t.IsHome(s), Running: t.Running(),
		Reread: func(ctx context.Context) (*check.Database, error) { return t.survey(ctx, s.site, s.DB.OwnConn()) },
	}
}

// inspect checks the shard's tables. It runs after each read of the catalog, until the shard is complete. If
// mayWrite is true, it may add to the catalog.
func (n *inspection) inspect(ctx context.Context, s *Shard, o *Ownership, mayWrite bool) error {
	schema := n.Checker.Schema
	names, err := n.tables()
	if err != nil {
		return err
	}
	// A shard may lack tables or genes for days, so inspect it again only when that has changed.
	reached := progress{hasGenes: o.Owned.Len() > 0}
	for _, t := range schema.Lineage {
		if check.HasTable(names, t.Name+s.Suffix) {
			reached.tables++
		}
	}
	if seen := s.progress.Load(); seen != nil && *seen == reached {
		return nil
	}
	shard := n.describe(s, n.conn)
	shard.Record, shard.HasGenes, shard.HomeTables = o.Record, reached.hasGenes, n.homeTables
	if shard.Database, err = n.database(); err != nil {
		return err
	}
	recorded, err := n.recorded()
	if err != nil {
		return err
	}
	shard.Differences = recorded.Compare(s.Name, catalog.Definitions(schema.Lineage))
	objections, err := n.check(ctx, shard)
	if err != nil {
		return err
	}
	if mayWrite {
		// An instance with a read-only account leaves this to another instance.
		n.Jobs.Note(background.Job{Name: "record the tables", Database: s.Name}, n.completeCatalog(ctx, shard))
	}
	found := n.factsOf(shard)
	if found.objections = objections; len(found.stamps) > 0 {
		n.hasStamps.Store(true)
	}
	if s.facts.Store(found); len(objections) == 0 {
		s.progress.Store(&reached)
		s.complete.Store(reached.hasGenes && reached.tables == len(schema.Lineage))
	}
	return nil
}

// check fails if the shard must not be used. A problem in a table without a model blocks only that table,
// since this program may be the tool that repairs it.
func (n *inspection) check(ctx context.Context, shard *check.Shard) (objections map[string]error, err error) {
	objections = map[string]error{}
	if shard.HasGenes {
		objections = n.Checker.Schema.Describe(shard.Tables, shard.Suffix)
	}
	findings, err := n.Checker.Shard(ctx, shard)
	if err = cmp.Or(check.Err(findings), err); err != nil {
		return nil, err
	}
	for _, f := range findings {
		objections[f.Table] = cmp.Or[error](objections[f.Table], f.RefusalError)
	}
	// Record a table only after checking that its rows were not left at home. Later starts can then skip that
	// check, and work while home is down.
	if slices.ContainsFunc(n.Checker.Schema.Tables(), shard.IsNew) {
		err = n.home()
	}
	return objections, err
}

func (n *inspection) completeCatalog(ctx context.Context, s *check.Shard) (err error) {
	db := n.Catalog(n.conn)
	for _, t := range s.Differences {
		if t.Recorded == "" {
			err = errors.Join(err, db.AddTable(ctx, s.Name, t.Name, catalog.WithoutFormats(t.Wanted))) // RecordFormats adds the formats
		}
	}
	if oldBelow := max(n.Checker.OldBelow, 1); n.Checker.Schema.HasOld() && oldBelow > s.Record.OldBelow {
		err = errors.Join(err, db.RaiseOldBelow(ctx, s.Name, oldBelow))
	}
	return err
}

// checkOwners refuses a gene that two shards claim. latest is an Ownership that is not published yet, or nil.
func (t *Topology) checkOwners(latest *Ownership) error {
	var records []catalog.Record
	for _, s := range t.Shards {
		if latest != nil && latest.Name == s.Name {
			records = append(records, latest.Record)
		} else if o := s.Ownership(); o.Fresh() {
			records = append(records, o.Record)
		}
	}
	return check.Owners(records)
}

func (t *Topology) checkHome(ctx context.Context, setUp bool) error {
	if slices.ContainsFunc(t.Shards, t.IsHome) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, t.Timeout)
	defer cancel()
	err := t.Checker.LeftAtHome(ctx, t.Apart(t.Home), t.Lists, setUp)
	if fault.IsRefusal(err) {
		return err
	}
	return fault.OnShard(pool.HomeName, err)
}

// checkCluster runs the cluster-wide checks at start-up, after all reachable shards have been inspected. It
// skips home if that is down.
func (t *Topology) checkCluster(ctx context.Context) error {
	if !slices.ContainsFunc(t.Shards, func(s *Shard) bool { return s.Ownership().Registered() }) {
		return nil
	}
	if err := cmp.Or(t.checkOwners(nil), t.checkHome(ctx, true)); fault.Permanent(err) {
		return err
	}
	return nil
}
