package numbering

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/shardgene/shardgene/internal/machines"
	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/orderno/segment"
	"github.com/shardgene/shardgene/shard/internal/catalog"
)

// claimant claims a range of machine ids for a store.
type claimant struct {
	register *Register
	// wanted is the claim without the store's id, which readID reads once.
	wanted catalog.Claim
	space  string
	readID func(context.Context) (string, error)
	id     atomic.Pointer[string]
}

// barred claims the range, and returns the claims in it whose ids the store may not use. It fails if no id is
// usable.
func (c *claimant) barred(ctx context.Context) (catalog.Claims, error) {
	if c.id.Load() == nil {
		id, err := c.readID(ctx)
		if err != nil {
			return nil, err
		}
		c.id.Store(&id)
	}
	wanted := c.wanted
	wanted.Store, wanted.Name = *c.id.Load()+"/"+c.space, fmt.Sprintf("%s-%.6s", wanted.Name, *c.id.Load())
	all, err := c.register.Claim(ctx, wanted)
	if err != nil {
		return nil, err
	}
	var barred catalog.Claims
	ownsSome := false
	for _, held := range all {
		switch {
		case !held.Overlaps(wanted):
		case held.Store == wanted.Store && !held.Releasing:
			ownsSome = true
		default:
			barred = append(barred, held)
		}
	}
	switch {
	case len(barred) == 0 || ownsSome:
		return barred, nil
	case barred[0].Releasing:
		return nil, fmt.Errorf("%w: %w: the cluster is taking %s from %s; let shardgene machines release %[4]s finish",
			orderno.ErrNoMachine, machines.ErrTaken, ids(wanted), barred[0].Name)
	}
	return nil, fmt.Errorf("%w: %w: this generator would take %s from %s, but the cluster has given %s to %s; "+
		"give every instance that store and space, or once no instance has it, run shardgene machines release %[6]s",
		orderno.ErrSetup, machines.ErrTaken, ids(wanted), wanted.Name, ids(barred[0]), barred[0].Name)
}

func ids(c catalog.Claim) string {
	if c.First == c.Last {
		return fmt.Sprint("machine id ", c.First)
	}
	return fmt.Sprintf("machine ids %d to %d", c.First, c.Last)
}

// leases wraps a lease store so that other stores' ids appear leased forever. So they are neither taken nor
// renewed.
type leases struct {
	orderno.LeaseStore
	*claimant
}

func newLeases(register *Register, store orderno.LeaseStore, cfg orderno.Config, name string) leases {
	first := cfg.Datacenter<<cfg.Layout.MachineBits | cfg.Lease.FirstMachine
	count := cmp.Or(cfg.Lease.Machines, cfg.Layout.Capacity().Machines-cfg.Lease.FirstMachine)
	return leases{store, &claimant{
		register: register, space: cfg.Space,
		wanted: catalog.Claim{First: first, Last: first + count - 1, Name: name, WindowMilli: cfg.Lease.Window.Milliseconds()},
		readID: func(ctx context.Context) (string, error) { return store.Record(ctx, "id", rand.Text()) },
	}}
}

func (l leases) ReadLeases(ctx context.Context, space string, first, last int) (orderno.LeaseSnapshot, error) {
	barred, err := l.barred(ctx)
	if err != nil {
		return orderno.LeaseSnapshot{}, err
	}
	snapshot, err := l.LeaseStore.ReadLeases(ctx, space, first, last)
	for _, claim := range barred {
		snapshot.Leases = slices.DeleteFunc(snapshot.Leases, func(lease orderno.Lease) bool {
			return claim.First <= lease.Machine && lease.Machine <= claim.Last
		})
		for id := max(first, claim.First); id <= min(last, claim.Last); id++ {
			snapshot.Leases = append(snapshot.Leases,
				orderno.Lease{Machine: id, Owner: claim.Store, ReservedUntil: snapshot.Now.Add(100 * 365 * 24 * time.Hour)})
		}
	}
	return snapshot, err
}

// counters is one stripe of a fallback. Its numbers have the all-ones machine id, which it must own like any other.
type counters struct {
	segment.Store
	*claimant
}

func newCounters(register *Register, store segment.Store, cfg orderno.Config, name string) counters {
	id := cfg.Datacenter<<cfg.Layout.MachineBits | cfg.Layout.Capacity().Machines
	return counters{store, &claimant{
		register: register, space: cfg.Space, wanted: catalog.Claim{First: id, Last: id, Name: name},
		readID: func(ctx context.Context) (string, error) {
			// All stripes use the first stripe's id. Each has recorded the list of stripes before its counter is read.
			list, err := store.Record(ctx, "stripes/fallback/"+cfg.Space, "")
			if first, _, _ := strings.Cut(list, ","); first != "" || err != nil {
				return first, err
			}
			return store.Record(ctx, "id", rand.Text())
		},
	}}
}

func (c counters) ReadCounter(ctx context.Context, tag string) (segment.Row, error) {
	if _, err := c.barred(ctx); err != nil {
		return segment.Row{}, err
	}
	return c.Store.ReadCounter(ctx, tag)
}
