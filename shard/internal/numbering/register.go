package numbering

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/shardgene/shardgene/shard/internal/catalog"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/pool"
	"github.com/shardgene/shardgene/shard/internal/topology"
)

const (
	// trust is how long an instance may use its cached claims.
	trust = 30 * time.Second
	// maxRaces limits the retries of a change that races with other instances.
	maxRaces = 50
)

// Register is the cluster's claims on machine ids. Each shard's database has a copy, so any one of them can be
// read. The arbiter is the database that owns gene 0. A change is written there first, so if two instances
// want the same id, only one succeeds.
type Register struct {
	Topology *topology.Topology

	// changing is held through I/O, and mu never is.
	changing sync.Mutex
	mu       sync.Mutex
	claims   catalog.Claims
	readAt   time.Time
	// current lists the databases whose copy was found equal to claims.
	current []*pool.Database
}

func (r *Register) known() (claims catalog.Claims, fresh bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.claims, time.Since(r.readAt) < trust
}

// Claim takes the free ids of a range for a store, and returns all claims. It runs no query if the cache shows
// that the store has some of those ids and that no more are free.
func (r *Register) Claim(ctx context.Context, wanted catalog.Claim) (catalog.Claims, error) {
	claims, fresh := r.known()
	hasSome := slices.ContainsFunc(claims, func(c catalog.Claim) bool { return c.Store == wanted.Store && c.Overlaps(wanted) && !c.Releasing })
	if r.Topology.Closed() || (fresh && hasSome && slices.Equal(claims, claims.With(wanted))) {
		return claims, nil
	}
	return r.change(ctx, arbiterAlone, func(all catalog.Claims) catalog.Claims { return all.With(wanted) })
}

// Read returns the claims as the databases have them now.
func (r *Register) Read(ctx context.Context) (catalog.Claims, error) {
	copies, merged, err := r.readCopies(ctx, r.databases())
	for _, c := range copies {
		err = errors.Join(err, c.err)
	}
	return merged, err
}

// Refresh reloads the claims. It costs one query, unless they have changed or a database has come up.
func (r *Register) Refresh(ctx context.Context) error {
	databases, asked := r.databases(), time.Now()
	_, claims, err := r.readCopies(ctx, databases[:min(len(databases), 1)])
	r.mu.Lock()
	unchanged := err == nil && slices.Equal(claims, r.claims) && slices.Equal(databases, r.current)
	if unchanged {
		r.readAt = asked
	}
	r.mu.Unlock()
	if !unchanged {
		_, err = r.change(ctx, arbiterAlone, func(all catalog.Claims) catalog.Claims { return all })
	}
	return err
}

// ready fails while no database can record a claim. Another instance may have set the cluster up since it was
// last read.
func (r *Register) ready(ctx context.Context) error {
	if len(r.databases()) > 0 {
		return nil
	}
	since := time.Now()
	for _, s := range r.Topology.Shards {
		if s.Up() {
			_, _ = r.Topology.Refresh(ctx, s, since) // whyNoDatabase reports a failure
		}
	}
	if len(r.databases()) == 0 {
		return r.whyNoDatabase()
	}
	return nil
}

// databases lists the databases that are up and registered, with the arbiter first.
func (r *Register) databases() (all []*pool.Database) {
	shards := slices.Clone(r.Topology.Shards)
	if s := r.arbiter(); s != nil {
		shards = slices.Insert(shards, 0, s)
	}
	for _, s := range shards {
		if s.Up() && s.Ownership().Registered() && !slices.ContainsFunc(all, s.DB.SameAs) {
			all = append(all, s.DB)
		}
	}
	return all
}

// arbiter returns the shard that owns gene 0, or nil while it is down.
func (r *Register) arbiter() *topology.Shard {
	for _, s := range r.Topology.Shards {
		if o := s.Ownership(); s.Up() && o.Registered() && o.Claims(0) {
			return s
		}
	}
	return nil
}

// claimsCopy is what one database has, or why it could not be read or changed.
type claimsCopy struct {
	catalog.StoredClaims
	db  *pool.Database
	err error
}

// readCopies reads each database's claims and merges them. Where two disagree, the earlier database wins. It
// fails if none can be read, or if one has a newer format.
func (r *Register) readCopies(ctx context.Context, databases []*pool.Database) (copies []claimsCopy, merged catalog.Claims, err error) {
	if len(databases) == 0 {
		return nil, nil, r.whyNoDatabase()
	}
	copies = make([]claimsCopy, len(databases))
	var reads sync.WaitGroup
	for i, db := range databases {
		reads.Go(func() {
			stored, err := r.Topology.Catalog(db.OwnConn()).Claims(ctx)
			copies[i] = claimsCopy{stored, db, fault.OnShard(db.Name, err)}
		})
	}
	reads.Wait()
	for _, c := range copies {
		if mismatch, ok := errors.AsType[*catalog.Mismatch](c.err); ok {
			return nil, nil, fault.Mismatch(c.db.Name, "%v", mismatch)
		}
		for _, claim := range c.Claims {
			merged = merged.With(claim)
		}
	}
	if !slices.ContainsFunc(copies, func(c claimsCopy) bool { return c.err == nil }) {
		return nil, nil, copies[0].err
	}
	return copies, merged, nil
}

func (r *Register) whyNoDatabase() error {
	if !slices.ContainsFunc(r.Topology.Shards, (*topology.Shard).Up) {
		return fmt.Errorf("no shard can tell which machine ids are free: %w", cmp.Or(r.Topology.Shards[0].Problem(), fault.ErrUnavailable))
	}
	return fmt.Errorf("%w: the cluster is not set up; run shardgene migrate or cluster.AutoMigrate", fault.ErrCatalog)
}

// need says which databases must accept a change for it to succeed.
type need int

const (
	// arbiterAlone ignores failures of the other databases, which a later Refresh updates.
	arbiterAlone need = iota
	allDatabases
)

// change applies edit to the claims, and writes the result to every database that is up.
func (r *Register) change(ctx context.Context, need need, edit func(catalog.Claims) catalog.Claims) (catalog.Claims, error) {
	r.changing.Lock()
	defer r.changing.Unlock()
	for range maxRaces {
		databases, asked := r.databases(), time.Now()
		copies, merged, err := r.readCopies(ctx, databases)
		if err != nil {
			return nil, err
		}
		edited := edit(merged)
		isNew := !slices.Equal(edited, merged)
		if s := r.arbiter(); isNew && (s == nil || !s.DB.SameAs(databases[0])) {
			return nil, fmt.Errorf("%w: machine ids can be claimed only while the shard of gene 0 is up", fault.ErrUnavailable)
		}
		var current []*pool.Database
		raced := false
		for i := 0; i < len(copies) && !raced; i++ {
			c := &copies[i]
			if c.err == nil && !slices.Equal(c.Claims, edited) {
				swapped, err := r.Topology.Catalog(c.db.OwnConn()).SwapClaims(ctx, c.StoredClaims, edited)
				raced, c.err = err == nil && !swapped, fault.OnShard(c.db.Name, err)
			}
			if c.err == nil {
				current = append(current, c.db)
			} else if need == allDatabases || (isNew && i == 0) {
				return nil, c.err
			}
		}
		if !raced {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.claims, r.readAt, r.current = edited, asked, current
			return edited, nil
		}
	}
	return nil, fmt.Errorf("%w: other instances keep changing the claims on machine ids; retry", fault.ErrUnavailable)
}
