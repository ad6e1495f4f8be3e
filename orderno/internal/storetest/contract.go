package storetest

import (
	"context"
	"crypto/rand"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardgene/shardgene/orderno"
)

// fleet starts generators in a space of its own on the store under test.
type fleet struct {
	Ledger
	store    orderno.LeaseStore
	fallback *Memory
	cfg      orderno.Config
}

// start starts a generator for which both its clock and the store's are later by shift.
func (f *fleet) start(t *testing.T, shift time.Duration) (*orderno.Generator, *Link, error) {
	link, cfg := &Link{Leases: f.store}, f.cfg
	link.Skew.Set(shift)
	cfg.Machine = link
	if cfg.Now == nil {
		cfg.Now = func() time.Time { return time.Now().Add(shift) }
	}
	if f.fallback != nil {
		cfg.Fallback = f.fallback
	}
	gen, err := orderno.New(t.Context(), cfg)
	if err == nil {
		t.Cleanup(func() { _ = gen.Close() })
	}
	return gen, link, err
}

func (f *fleet) mustStart(t *testing.T, shift time.Duration) (*orderno.Generator, *Link) {
	t.Helper()
	gen, link, err := f.start(t, shift)
	require.NoError(t, err)
	return gen, link
}

// LeaseContract tests a lease store whose clock is this machine's.
func LeaseContract(t *testing.T, store orderno.LeaseStore) {
	for name, test := range map[string]func(*testing.T, *fleet){
		"one of many swaps wins":            oneSwapWins,
		"records are written once":          recordsAreWrittenOnce,
		"32 simultaneous first starts":      simultaneousStarts,
		"1,000 starts and stops":            startsAndStops,
		"abandoned ids are reclaimed":       abandonedIDsAreReclaimed,
		"more generators than ids":          moreGeneratorsThanIDs,
		"a replaced holder wakes":           replacedHolderWakes,
		"a wrong clock spoils no id":        wrongClockSpoilsNoID,
		"a swap commits but reports errors": swapCommitsButFails,
		"spaces and datacenters":            spacesAndDatacenters,
	} {
		t.Run(name, func(t *testing.T) {
			test(t, &fleet{store: store, cfg: orderno.Config{Space: strings.ToLower(rand.Text()), Logger: Quiet(), StoreTimeout: 20 * time.Second}})
		})
	}
}

func oneSwapWins(t *testing.T, f *fleet) {
	lease := orderno.Lease{Machine: 7}
	for range 3 {
		before := time.Now()
		seen, err := f.store.ReadLeases(t.Context(), f.cfg.Space, 7, 7)
		require.NoError(t, err)
		require.WithinRange(t, seen.Now, before.Add(-time.Second), time.Now().Add(time.Second))
		if lease.Owner != "" {
			require.Len(t, seen.Leases, 1)
			require.Equal(t, lease.Owner, seen.Leases[0].Owner)
			require.True(t, lease.ReservedUntil.Equal(seen.Leases[0].ReservedUntil))
			lease.Version = seen.Leases[0].Version
		}
		lease.Owner, lease.ReservedUntil = rand.Text(), time.UnixMilli(seen.Now.UnixMilli()+1234)
		var wins atomic.Int64
		var wg sync.WaitGroup
		for range 8 {
			wg.Go(func() {
				swapped, err := f.store.SwapLease(t.Context(), f.cfg.Space, seen, lease)
				if assert.NoError(t, err) && swapped {
					wins.Add(1)
				}
			})
		}
		wg.Wait()
		require.EqualValues(t, 1, wins.Load())
	}
	seen, err := f.store.ReadLeases(t.Context(), f.cfg.Space, 0, 6)
	require.NoError(t, err)
	require.Empty(t, seen.Leases)
}

func recordsAreWrittenOnce(t *testing.T, f *fleet) {
	for _, step := range [][2]string{{"", ""}, {"it's first", "it's first"}, {"second", "it's first"}, {"", "it's first"}} {
		recorded, err := f.store.Record(t.Context(), "test/"+f.cfg.Space, step[0])
		require.NoError(t, err)
		require.Equal(t, step[1], recorded)
	}
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := f.store.Record(cancelled, "test/"+f.cfg.Space, "")
	require.ErrorIs(t, err, context.Canceled)
}

func simultaneousStarts(t *testing.T, f *fleet) {
	f.cfg.Lease = orderno.LeaseConfig{FirstMachine: 10, Machines: 32}
	machines, want := make([]int, 32), make([]int, 32)
	var wg sync.WaitGroup
	for i := range machines {
		want[i] = 10 + i
		wg.Go(func() {
			if gen, _, err := f.start(t, 0); assert.NoError(t, err) {
				parts, err := f.Draw(t.Context(), gen, 5, 1000)
				assert.NoError(t, err)
				machines[i] = parts.Machine
			}
		})
	}
	wg.Wait()
	require.ElementsMatch(t, want, machines)
	f.Check(t)
}

func startsAndStops(t *testing.T, f *fleet) {
	f.cfg.Lease.Machines = 1
	f.cfg.Layout = narrow()
	for range 1000 {
		gen, _ := f.mustStart(t, 0)
		f.Must(t, gen, 10) // borrows ahead
		require.NoError(t, gen.Close())
	}
	f.Check(t)
}

// narrow has three machine ids and four numbers a millisecond, so that a span is quickly used up.
func narrow() orderno.Layout {
	return orderno.Layout{TimeBits: 41, MachineBits: 2, GeneBits: 4, SequenceBits: 2}
}

func abandonedIDsAreReclaimed(t *testing.T, f *fleet) {
	f.cfg.Layout = narrow()
	for _, shift := range []time.Duration{0, 2 * time.Minute, 4 * time.Minute} {
		for range 3 {
			gen, link := f.mustStart(t, shift)
			f.Must(t, gen, 1000)
			link.Down.Store(true)
		}
		_, _, err := f.start(t, shift)
		require.ErrorIs(t, err, orderno.ErrNoMachine)
	}
	f.Check(t)
}

func moreGeneratorsThanIDs(t *testing.T, f *fleet) {
	f.cfg.Lease.Machines, f.fallback = 2, NewMemory(time.Now)
	var gens []*orderno.Generator
	for i := range 4 {
		gen, _ := f.mustStart(t, 0)
		require.Equal(t, i >= 2, f.Must(t, gen, 1000).Segment)
		gens = append(gens, gen)
	}
	require.Equal(t, orderno.ReasonNoMachine, gens[3].Stats().Reason)
	require.NoError(t, gens[0].Close())
	require.NoError(t, gens[1].Close())
	for _, gen := range gens[2:] {
		require.Eventually(t, func() bool { return gen.Stats().Mode == orderno.ModeClock }, time.Minute, 10*time.Millisecond)
		require.False(t, f.Must(t, gen, 1000).Segment)
	}
	f.Check(t)
}

func replacedHolderWakes(t *testing.T, f *fleet) {
	f.cfg.Layout, f.cfg.Lease.Machines = narrow(), 1
	var slept Duration
	f.cfg.Now = func() time.Time { return time.Now().Add(slept.Get()) }
	sleeper, link := f.mustStart(t, 0)
	link.Down.Store(true)
	slept.Set(61 * time.Second)
	successor, _ := f.mustStart(t, slept.Get())
	first := f.Must(t, successor, 1)
	f.Must(t, successor, 1000)
	for {
		parts, err := f.Draw(t.Context(), sleeper, 1001, 1000)
		if err != nil {
			require.ErrorIs(t, err, orderno.ErrExhausted)
			break
		}
		require.True(t, parts.Time.Before(first.Time))
	}
	link.Down.Store(false)
	require.NoError(t, sleeper.Close())
	_, _, err := f.start(t, slept.Get())
	require.ErrorIs(t, err, orderno.ErrNoMachine, "the sleeper must not free its successor's id")
	f.Check(t)
}

func wrongClockSpoilsNoID(t *testing.T, f *fleet) {
	f.cfg.Lease.Machines = 1
	for _, offset := range []time.Duration{365 * 24 * time.Hour, -8 * time.Hour} {
		f.cfg.Now = func() time.Time { return time.Now().Add(offset) }
		_, _, err := f.start(t, 0)
		var clockErr *orderno.ClockError
		require.ErrorAs(t, err, &clockErr)
		require.InEpsilon(t, offset, clockErr.Offset, 0.001)
	}
	f.cfg.Now = nil
	gen, _ := f.mustStart(t, 0)
	require.WithinDuration(t, time.Now(), f.Must(t, gen, 1).Time, time.Minute)
}

func swapCommitsButFails(t *testing.T, f *fleet) {
	link := &Link{Leases: f.store}
	f.cfg.Machine, f.cfg.Lease.Machines = link, 1
	for range 3 {
		link.LostReplies.Store(2)
		gen, err := orderno.New(t.Context(), f.cfg)
		require.NoError(t, err)
		f.Must(t, gen, 10_000)
		link.LostReplies.Store(1)
		require.ErrorIs(t, gen.Close(), ErrInjected)
	}
	f.Check(t)
}

func spacesAndDatacenters(t *testing.T, f *fleet) {
	f.cfg.Layout, f.cfg.Lease.Machines = orderno.SnowflakeLayout(), 1
	for datacenter := range 2 {
		f.cfg.Datacenter = datacenter
		gen, _ := f.mustStart(t, 0)
		parts := f.Must(t, gen, 100)
		require.Equal(t, []int{datacenter, 0}, []int{parts.Datacenter, parts.Machine})
	}
	f.Check(t)
	f.cfg.Layout, f.cfg.Datacenter = orderno.DefaultLayout(), 0
	_, _, err := f.start(t, 0)
	require.ErrorIs(t, err, orderno.ErrSetup)
	require.ErrorContains(t, err, "datacenter=5")
	f.cfg.Space += "-other"
	f.mustStart(t, 0)
}
