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
	"github.com/shardgene/shardgene/shard/internal/topology"
)

const (
	// trust is how long an instance goes by one reading of the claims.
	trust = 30 * time.Second
	// maxRaces bounds the tries of a change while other instances make theirs.
	maxRaces = 50
)

// Register is the cluster's claims on machine ids. Each shard's database has a copy, so any one of them can be read.
// A change goes to all that are up, in the order of their shards' names. Of two instances that want one id, the first database lets only one go on.
type Register struct {
	Topology *topology.Topology

	// changing is held through I/O, and mu never is.
	changing sync.Mutex
	mu       sync.Mutex
	claims   catalog.Claims
	readAt   time.Time
	// current lists the databases whose copy was found equal to claims.
	current []*topology.Database
}

func (r *Register) known() (claims catalog.Claims, fresh bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.claims, time.Since(r.readAt) < trust
}

// Claim takes the free ids of a range for a store. It returns all claims. It asks no database if the store has some, and no more are free.
func (r *Register) Claim(ctx context.Context, wanted catalog.Claim) (catalog.Claims, error) {
	claims, fresh := r.known()
	hasSome := slices.ContainsFunc(claims, func(c catalog.Claim) bool { return c.Store == wanted.Store && c.Overlaps(wanted) && !c.Releasing })
	if r.Topology.Closed() || (fresh && hasSome && slices.Equal(claims, claims.With(wanted))) {
		return claims, nil
	}
	return r.change(ctx, func(all catalog.Claims) catalog.Claims { return all.With(wanted) })
}

// Read returns the claims as the databases have them now.
func (r *Register) Read(ctx context.Context) (catalog.Claims, error) {
	_, merged, err := r.readCopies(ctx, r.databases())
	return merged, err
}

// Refresh costs one query, unless the claims have changed or a database has come up.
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
		_, err = r.change(ctx, func(all catalog.Claims) catalog.Claims { return all })
	}
	return err
}

// ready fails while no database can record a claim. Another instance may have set the cluster up since it was last read.
func (r *Register) ready(ctx context.Context) error {
	if len(r.databases()) > 0 {
		return nil
	}
	since := time.Now()
	for _, s := range r.Topology.Shards {
		if s.Up() {
			_, _ = r.Topology.Refresh(ctx, s, since) // whyNoDatabase tells of a failure
		}
	}
	if len(r.databases()) == 0 {
		return r.whyNoDatabase()
	}
	return nil
}

// databases lists those that are up and set up, in the order in which they are changed.
func (r *Register) databases() (all []*topology.Database) {
	for _, s := range slices.SortedFunc(slices.Values(r.Topology.Shards), func(a, b *topology.Shard) int { return cmp.Compare(a.Name, b.Name) }) {
		if s.Up() && s.Ownership().Registered() && !slices.ContainsFunc(all, s.DB.SameAs) {
			all = append(all, s.DB)
		}
	}
	return all
}

// readCopies also merges them. Where two disagree, the earlier database is right.
func (r *Register) readCopies(ctx context.Context, databases []*topology.Database) (copies []catalog.StoredClaims, merged catalog.Claims, err error) {
	if len(databases) == 0 {
		return nil, nil, r.whyNoDatabase()
	}
	copies = make([]catalog.StoredClaims, len(databases))
	errs := make([]error, len(databases))
	var reads sync.WaitGroup
	for i, db := range databases {
		reads.Go(func() {
			copies[i], errs[i] = r.Topology.Catalog(db.OwnConn()).Claims(ctx)
			if mismatch, ok := errors.AsType[*catalog.Mismatch](errs[i]); ok {
				errs[i] = fault.Mismatch(db.Shards()[0].Name, "%v", mismatch)
			} else {
				errs[i] = fault.OnShard(db.Shards()[0].Name, errs[i])
			}
		})
	}
	reads.Wait()
	for _, stored := range copies {
		for _, claim := range stored.Claims {
			merged = merged.With(claim)
		}
	}
	return copies, merged, errors.Join(errs...)
}

func (r *Register) whyNoDatabase() error {
	if !slices.ContainsFunc(r.Topology.Shards, (*topology.Shard).Up) {
		return fmt.Errorf("no shard can tell which machine ids are free: %w", cmp.Or(r.Topology.Shards[0].Problem(), fault.ErrUnavailable))
	}
	return fmt.Errorf("%w: the cluster is not set up; run shardgene migrate or cluster.AutoMigrate", fault.ErrCatalog)
}

// change gives every database that is up the edited claims.
func (r *Register) change(ctx context.Context, edit func(catalog.Claims) catalog.Claims) (catalog.Claims, error) {
	r.changing.Lock()
	defer r.changing.Unlock()
	for range maxRaces {
		databases, asked := r.databases(), time.Now()
		copies, merged, err := r.readCopies(ctx, databases)
		edited, stored := edit(merged), err == nil
		for i := 0; i < len(databases) && stored; i++ {
			if !slices.Equal(copies[i].Claims, edited) {
				stored, err = r.Topology.Catalog(databases[i].OwnConn()).SwapClaims(ctx, copies[i], edited)
				err = fault.OnShard(databases[i].Shards()[0].Name, err)
			}
		}
		if err != nil {
			return nil, err
		}
		if stored {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.claims, r.readAt, r.current = edited, asked, databases
			return edited, nil
		}
	}
	return nil, fmt.Errorf("%w: other instances keep changing the claims on machine ids; retry", fault.ErrUnavailable)
}
