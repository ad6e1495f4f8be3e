package xa

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/shardgene/shardgene/shard/internal/background"
	"github.com/shardgene/shardgene/shard/internal/catalog"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/pool"
	"github.com/shardgene/shardgene/shard/internal/topology"
)

// Coordinator runs atomic commit for one instance, and recovers in the background. It is safe for
// concurrent use. A nil Coordinator means that atomic commit is off.
//
// A database is fit once its server and account have been checked, it has its id, and its shards'
// catalogs record atomic commit. No branch begins in a database that is not fit, nor with a commit
// point that is not.
type Coordinator struct {
	Sites Sites

	topology *topology.Topology
	members  map[*pool.Database]*member
	jobs     *background.Jobs
	pauses   pauses
}

// member is the coordinator's state for one database.
type member struct {
	*Site
	db     *pool.Database
	shards []*topology.Shard
	// checked is true once the server and account have passed Site.Check. fit and lacksTables are set by makeFit.
	checked, fit, lacksTables atomic.Bool
	inDoubt                   atomic.Pointer[[]ID]
}

// NewCoordinator checks each reachable database, and starts recovery. It returns nil for a dialect without XA,
// which requires all tables to be in one database.
func NewCoordinator(ctx context.Context, t *topology.Topology) (*Coordinator, error) {
	if !t.Dialect.TwoPhase {
		return nil, checkOneDatabase(t)
	}
	c := &Coordinator{topology: t, members: map[*pool.Database]*member{}, jobs: background.New(t.Jobs.Logger)}
	c.pauses.stuckUntil = map[*Site]time.Time{}
	err := c.add(t.Home)
	for _, db := range t.Databases() {
		err = errors.Join(err, c.add(db))
	}
	if err != nil {
		return nil, err
	}
	if errs := slices.DeleteFunc(c.makeAllFit(ctx), func(err error) bool { return !errors.Is(err, fault.ErrInvalidConfig) }); len(errs) > 0 {
		return nil, errors.Join(errs...)
	}
	c.startRecovery()
	return c, nil
}

func checkOneDatabase(t *topology.Topology) error {
	for _, s := range t.Shards {
		if !s.DB.SameAs(t.Home) {
			return fmt.Errorf("%w: AtomicCommit on %s holds only within one file, and shard %q is not in home's; "+
				"give all shards home's file, each with a Suffix of its own", fault.ErrInvalidConfig, t.Dialect.Name, s.Name)
		}
	}
	return nil
}

func (c *Coordinator) add(db *pool.Database) error {
	if db.SQL == nil {
		return fmt.Errorf("%w: AtomicCommit needs a *sql.DB, and the pool of %q hides its own; give it a GetDBConn method",
			fault.ErrInvalidConfig, db.Name)
	}
	// Home and a shard may share the application's pool. They then share a site.
	own := c.topology.Side(db).SQL
	i := slices.IndexFunc(c.Sites, func(s *Site) bool { return s.Pool == own })
	if i < 0 {
		db.NeedSpare() // all other connections may be waiting for locks that only recovery can free
		site := NewSite(c.topology, db)
		site.db, site.spare = db, c.topology.WithSpare
		i, c.Sites = len(c.Sites), append(c.Sites, site)
	}
	c.members[db] = &member{Site: c.Sites[i], db: db, shards: c.topology.ShardsIn(db)}
	return nil
}

func (c *Coordinator) makeAllFit(ctx context.Context) []error {
	databases := append([]*pool.Database{c.topology.Home}, c.topology.Databases()...)
	errs := make([]error, len(databases))
	var all sync.WaitGroup
	for i, db := range databases {
		all.Go(func() { errs[i] = c.makeFit(ctx, c.members[db]) })
	}
	all.Wait()
	return errs
}

func (c *Coordinator) makeFit(ctx context.Context, m *member) error {
	if err := m.Member.Problem(); err != nil {
		return err // it may be in the middle of a restore, so nothing is written there
	}
	ctx, cancel := context.WithTimeout(ctx, c.topology.Timeout)
	defer cancel()
	if !m.checked.Load() {
		problem, remedy, err := m.Check(ctx)
		if problem != "" {
			return fmt.Errorf("%w: AtomicCommit: %q: %s; %s", fault.ErrInvalidConfig, m.Name, problem, remedy)
		}
		if err != nil {
			return fault.OnShard(m.Name, err)
		}
		m.checked.Store(true)
	}
	err := m.Identify(ctx)
	m.lacksTables.Store(errors.Is(err, ErrNotSetUp))
	if m.lacksTables.Load() {
		return fault.Mismatch(m.Name, "%v; run shardgene migrate or cluster.MigrateCatalog", err)
	}
	if err == nil {
		err = c.Sites.CheckDistinct(ctx, m.Site)
	}
	if err == nil {
		m.endMarks(ctx)
	}
	if err == nil && m.hasOlderFormat() {
		err = catalog.DB{Conn: m.db.Watch(m.Pool)}.SwitchOn(ctx, catalog.AtomicCommit)
	}
	m.fit.Store(err == nil)
	return fault.OnShard(m.Name, err)
}

// hasOlderFormat reports whether a shard's catalog does not record atomic commit, or has not been read.
func (m *member) hasOlderFormat() bool {
	return slices.ContainsFunc(m.shards, func(s *topology.Shard) bool {
		o := s.Ownership()
		return o == nil || (o.Ready && !o.Has(catalog.AtomicCommit))
	})
}

// Migrate creates the tables in every database. Home comes last, since its tables switch atomic commit on.
func (c *Coordinator) Migrate(ctx context.Context) error {
	if c == nil {
		return nil
	}
	for _, s := range slices.Backward(c.Sites) {
		if err := s.Member.Problem(); err != nil {
			return err
		}
		if err := s.Create(ctx); err != nil {
			return fault.OnShard(s.Name, err)
		}
	}
	return errors.Join(c.makeAllFit(ctx)...)
}

// On reports whether new transactions are atomic. Until a migration creates the tables, they may write only
// one database.
func (c *Coordinator) On() bool { return c != nil && !c.members[c.topology.Home].lacksTables.Load() }

// Site returns a database's site, which may not be fit.
func (c *Coordinator) Site(db *pool.Database) *Site { return c.members[db].Site }

// IsFit reports whether a database is known to be fit, without a query.
func (c *Coordinator) IsFit(db *pool.Database) bool {
	return c.members[db].fit.Load() && c.members[db].Member.Problem() == nil
}

// Fit makes a database fit if needed, and returns its site. The error says why it cannot take part.
func (c *Coordinator) Fit(ctx context.Context, db *pool.Database) (*Site, error) {
	// Home's pool may lead to a shard's database, and then serves that shard too.
	for _, m := range c.members {
		if m.fit.Load() || !m.db.SameAs(db) {
			continue
		}
		if err := c.makeFit(ctx, m); err != nil {
			return nil, err
		}
	}
	return c.Site(db), c.Sites.CheckDistinct(ctx, c.Site(db))
}

// Close stops the recovery.
func (c *Coordinator) Close() {
	if c != nil {
		c.jobs.Stop()
	}
}
