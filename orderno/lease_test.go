package orderno_test

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/orderno/internal/storetest"
)

const year = 365 * 24 * time.Hour

// fleet is a store and its generators on virtual time. Its numbers are checked when the test ends.
type fleet struct {
	storetest.Ledger
	t        *testing.T
	store    *storetest.Memory
	cfg      orderno.Config
	fallback bool
}

type node struct {
	*orderno.Generator
	clock skewedClock
	link  *storetest.Link
}

func inFleet(t *testing.T, fallback bool, test func(*testing.T, *fleet)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fleet{t: t, store: storetest.NewMemory(trueTime), fallback: fallback}
		f.cfg.Logger, f.cfg.Lease.Machines = storetest.Quiet(), 1
		test(t, f)
		f.Check(t)
	})
}

func inBothFleets(t *testing.T, test func(*testing.T, *fleet)) {
	t.Run("lease", func(t *testing.T) { inFleet(t, false, test) })
	t.Run("lease and fallback", func(t *testing.T) { inFleet(t, true, test) })
}

func (f *fleet) tryStart(offset time.Duration) (n *node, err error) {
	n = &node{link: f.store.Link()}
	n.clock.set(offset)
	cfg := f.cfg
	cfg.Machine, cfg.Now = n.link, n.clock.Now
	if f.fallback {
		cfg.Fallback = n.link
	}
	if n.Generator, err = orderno.New(f.t.Context(), cfg); err == nil {
		f.t.Cleanup(func() { _ = n.Close() })
	}
	return n, err
}

func (f *fleet) start(offset time.Duration) *node {
	f.t.Helper()
	n, err := f.tryStart(offset)
	require.NoError(f.t, err)
	return n
}

func (n *node) crash() {
	n.link.Down.Store(true)
	_ = n.Close()
}

// expect draws numbers, which must be of the mode and, unless they are frozen, dated within a minute.
func (f *fleet) expect(n *node, mode orderno.Mode) orderno.Parts {
	f.t.Helper()
	parts := f.Must(f.t, n.Generator, 5000)
	require.Equal(f.t, mode, n.Stats().Mode, "%+v", n.Stats())
	require.Equal(f.t, mode == orderno.ModeSegment, parts.Segment)
	if mode != orderno.ModeReserve {
		require.WithinDuration(f.t, trueTime(), parts.Time, time.Minute)
	}
	return parts
}

// offClock is the mode of a generator that has a lease and cannot follow its clock.
func (f *fleet) offClock() orderno.Mode {
	if f.fallback {
		return orderno.ModeSegment
	}
	return orderno.ModeReserve
}

func (f *fleet) expectRecovery(n *node, within time.Duration) {
	f.t.Helper()
	time.Sleep(within)
	require.WithinDuration(f.t, trueTime(), f.expect(n, orderno.ModeClock).Time, time.Second)
	require.False(f.t, n.Stats().Degraded, "%+v", n.Stats())
}

func TestTheFakeStoreKeepsTheContract(t *testing.T) {
	storetest.LeaseContract(t, storetest.NewMemory(time.Now).Link())
}

func TestAPausedHolderIsReplacedAndWakes(t *testing.T) {
	inBothFleets(t, func(t *testing.T, f *fleet) {
		sleeper := f.start(0)
		f.expect(sleeper, orderno.ModeClock)
		sleeper.link.Hung.Store(true)
		time.Sleep(5 * time.Minute)
		successor := f.start(0)
		sleeper.link.Hung.Store(false)
		for range 3 {
			f.expect(successor, orderno.ModeClock)
			f.expect(sleeper, f.offClock())
			time.Sleep(10 * time.Second)
		}
		require.Equal(t, orderno.ReasonNoMachine, sleeper.Stats().Reason)
		require.NoError(t, successor.Close())
		f.expectRecovery(sleeper, 3*time.Second)
	})
}

func TestRestartAfterACrashWithTheClockBack(t *testing.T) {
	inBothFleets(t, func(t *testing.T, f *fleet) {
		f.cfg.Lease.Machines = 2
		for _, back := range []time.Duration{0, time.Second} {
			n := f.start(-back)
			for range 20 {
				f.expect(n, orderno.ModeClock)
				time.Sleep(100 * time.Millisecond)
			}
			n.crash()
		}
		n, err := f.tryStart(-8 * time.Hour)
		if !f.fallback {
			require.ErrorIs(t, err, orderno.ErrClock)
			require.ErrorContains(t, err, "8h0m0s behind the store's")
			return
		}
		require.NoError(t, err)
		f.expect(n, orderno.ModeSegment)
		require.InDelta(t, -8*time.Hour, n.Stats().ClockOffset, float64(time.Second))
		n.clock.set(0)
		f.expectRecovery(n, 65*time.Second)
	})
}

func TestCloseLeavesTheMarkAboveBorrowedNumbers(t *testing.T) {
	inFleet(t, false, func(t *testing.T, f *fleet) {
		f.cfg.Layout = cityLayout(false)
		for _, offset := range []time.Duration{4 * time.Second, -4 * time.Second, 0} {
			n := f.start(offset)
			f.Must(t, n.Generator, 30_000)
			require.NoError(t, n.Close())
			require.NoError(t, f.start(offset).Close(), "a holder that issued nothing")
		}
	})
}

func TestAClockAYearAheadSpoilsNoID(t *testing.T) {
	inBothFleets(t, func(t *testing.T, f *fleet) {
		n := f.start(0)
		n.clock.set(year)
		for range 5 {
			require.WithinDuration(t, trueTime(), f.expect(n, f.offClock()).Time, time.Minute)
			time.Sleep(time.Minute)
		}
		require.Equal(t, orderno.ReasonClockStrayed, n.Stats().Reason)
		n.clock.set(0)
		f.expectRecovery(n, 0)
		n.clock.set(year)
		n.crash()
		time.Sleep(61 * time.Second)
		f.expect(f.start(0), orderno.ModeClock)
	})
}

func TestALargeStepBackUnderALease(t *testing.T) {
	inBothFleets(t, func(t *testing.T, f *fleet) {
		n := f.start(0)
		f.expect(n, orderno.ModeClock)
		n.clock.set(-time.Second)
		f.expect(n, orderno.ModeClock)
		n.clock.set(-3 * time.Second)
		if f.fallback {
			f.expect(n, orderno.ModeSegment)
		} else {
			_, err := n.Next(t.Context(), 1)
			require.ErrorContains(t, err, "stepped back by 3s")
		}
		require.Equal(t, orderno.ReasonClockSteppedBack, n.Stats().Reason)
		time.Sleep(3 * time.Second)
		f.expect(n, orderno.ModeClock)
	})
}

func TestAFrozenClock(t *testing.T) {
	inBothFleets(t, func(t *testing.T, f *fleet) {
		f.cfg.Layout = cityLayout(false)
		n := f.start(0)
		n.clock.freeze()
		f.Must(t, n.Generator, 100_000) // more than can be borrowed
		for range 3 {
			require.WithinDuration(t, trueTime(), f.expect(n, f.offClock()).Time, time.Minute)
			time.Sleep(time.Hour)
		}
		n.clock.set(0)
		f.expectRecovery(n, 0)
	})
}

func TestTheStoresClockJumps(t *testing.T) {
	for _, jump := range []time.Duration{year, -year, time.Minute, -time.Minute} {
		inBothFleets(t, func(t *testing.T, f *fleet) {
			n := f.start(0)
			f.store.Skew.Set(jump)
			f.expect(n, orderno.ModeClock)
			for range 3 {
				time.Sleep(2 * time.Minute)
				f.expect(n, f.offClock())
				require.Equal(t, orderno.ReasonStoreClock, n.Stats().Reason)
			}
			f.store.Skew.Set(0)
			f.expectRecovery(n, 3*time.Second)
			n.crash()
			time.Sleep(61 * time.Second)
			f.expect(f.start(0), orderno.ModeClock)
		})
	}
}

func TestWhenAllClocksLeapTheyAreFollowedAfterAWindow(t *testing.T) {
	inFleet(t, false, func(t *testing.T, f *fleet) {
		f.cfg.Lease.Machines = 2
		n := f.start(0)
		for _, offset := range []time.Duration{8 * time.Hour, 0} {
			f.store.Skew.Set(offset)
			n.clock.set(offset)
			time.Sleep(30 * time.Second)
			require.True(t, n.Stats().Degraded)
			time.Sleep(45 * time.Second)
			require.WithinDuration(t, n.clock.Now(), f.Must(t, n.Generator, 5000).Time, time.Second)
			require.False(t, n.Stats().Degraded)
		}
	})
}

func TestAnUnconfirmedRenewalExtendsNothing(t *testing.T) {
	inBothFleets(t, func(t *testing.T, f *fleet) {
		n := f.start(0)
		until := n.Stats().LeaseUntil
		n.link.LostReplies.Store(1000)
		time.Sleep(15 * time.Second)
		f.expect(n, orderno.ModeClock)
		stats := n.Stats()
		require.Equal(t, until, stats.LeaseUntil)
		require.True(t, stats.Degraded)
		require.ErrorIs(t, stats.Err, storetest.ErrInjected)

		n.link.LostReplies.Store(3)
		n.clock.set(year)
		time.Sleep(10 * time.Second)
		f.Must(t, n.Generator, 100_000)
		n.clock.set(0)
		f.expectRecovery(n, 10*time.Second)
	})
}

func TestABurstBorrowsABoundedWayAhead(t *testing.T) {
	inFleet(t, false, func(t *testing.T, f *fleet) {
		f.cfg.Layout = cityLayout(false)
		n, began := f.start(0), trueTime()
		require.Equal(t, time.Second, f.Must(t, n.Generator, 64*1001).Time.Sub(began))
		require.Equal(t, began, trueTime(), "borrowing does not wait")
		require.Equal(t, 1500*time.Millisecond, f.Must(t, n.Generator, 64*500).Time.Sub(began))
		require.Equal(t, 500*time.Millisecond, trueTime().Sub(began))
	})
}

func TestFiftyMillionNumbersWithEveryStoreGone(t *testing.T) {
	inBothFleets(t, func(t *testing.T, f *fleet) {
		n := f.start(0)
		n.link.Down.Store(true)
		time.Sleep(39 * time.Second)
		f.Must(t, n.Generator, 1)
		time.Sleep(6 * time.Hour)

		// Each source rises and the two never meet, so none of them repeats.
		var last [2]orderno.ID
		var issued int
		var err error
		for ids := make([]orderno.ID, 1<<16); ; issued += len(ids) {
			if err = n.NextBatch(t.Context(), 7, ids); err != nil {
				break
			}
			for _, id := range ids {
				source := (id>>16&63 + 1) / 64
				if id <= last[source] || id>>12&15 != 7 {
					t.Fatalf("%d after %d", id, last[source])
				}
				last[source] = id
			}
			if issued == 50<<20 {
				stats := n.Stats()
				require.Equal(t, orderno.ModeReserve, stats.Mode)
				require.Equal(t, orderno.ReasonStoreDown, stats.Reason)
				require.True(t, stats.Degraded)
			}
		}
		require.Greater(t, issued, 80_000_000)
		require.ErrorIs(t, err, orderno.ErrExhausted)
		require.ErrorIs(t, err, storetest.ErrInjected)
		f.Must(t, n.Generator, 5000) // another gene has its own reserve

		n.link.Down.Store(false)
		f.expectRecovery(n, 3*time.Second)
	})
}

func TestAGeneThatAnOutageRanAheadDoesNotStall(t *testing.T) {
	inFleet(t, false, func(t *testing.T, f *fleet) {
		f.cfg.Layout = cityLayout(false)
		n := f.start(0)
		n.link.Down.Store(true)
		time.Sleep(41 * time.Second)
		f.Must(t, n.Generator, 64*18_000)
		n.link.Down.Store(false)
		time.Sleep(2 * time.Second)
		began := time.Now()
		f.Must(t, n.Generator, 64*1500)
		require.Less(t, time.Since(began), 2*time.Second)
		f.expectRecovery(n, time.Minute)
	})
}

func TestAFailoverThatLostAGrant(t *testing.T) {
	inBothFleets(t, func(t *testing.T, f *fleet) {
		sleeper := f.start(0)
		sleeper.link.Down.Store(true)
		f.store.Replicate()
		time.Sleep(61 * time.Second)
		successor := f.start(0)
		f.store.Failover() // the store shows the sleeper's token again
		sleeper.link.Down.Store(false)
		for range 60 {
			f.Must(t, sleeper.Generator, 100)
			f.Must(t, successor.Generator, 100)
			time.Sleep(time.Second)
		}
		require.Equal(t, orderno.ReasonFailover, sleeper.Stats().Reason)
		require.NoError(t, sleeper.Close())
		require.NoError(t, successor.Close())

		began := time.Now()
		starter := f.start(-4 * time.Second)
		if f.fallback {
			f.expect(starter, orderno.ModeSegment)
			time.Sleep(8 * time.Second)
		} else {
			require.GreaterOrEqual(t, time.Since(began), 5*time.Second, "without a fallback it waits")
		}
		f.expect(starter, orderno.ModeClock)
	})
}

func TestALiveHolderRenewsThroughAFailover(t *testing.T) {
	inFleet(t, false, func(_ *testing.T, f *fleet) {
		n := f.start(0)
		f.store.Replicate()
		time.Sleep(25 * time.Second)
		f.store.Failover()
		for range 10 {
			f.expectRecovery(n, 10*time.Second)
		}
	})
}

func TestNextRacingClose(t *testing.T) {
	store := storetest.NewMemory(time.Now)
	var ledger storetest.Ledger
	for round := range 200 {
		cfg := orderno.Config{Machine: store, Fallback: store, Lease: orderno.LeaseConfig{Machines: 1}}
		if round%4 == 0 {
			cfg.Machine = nil
		}
		gen := start(t, cfg)
		var running, ended sync.WaitGroup
		for key := range int64(4) {
			running.Add(1)
			ended.Go(func() {
				_, err := ledger.Draw(t.Context(), gen, key%2, 1)
				for running.Done(); err == nil; {
					_, err = ledger.Draw(t.Context(), gen, key%2, 1)
				}
				assert.ErrorIs(t, err, orderno.ErrClosed)
			})
		}
		running.Wait()
		require.NoError(t, gen.Close())
		ended.Wait()
	}
	ledger.Check(t)
}

func TestCloseIsBoundedAndOutlivesTheStartsContext(t *testing.T) {
	inFleet(t, true, func(t *testing.T, f *fleet) {
		link := f.store.Link()
		ctx, cancel := context.WithCancel(t.Context())
		gen, err := orderno.New(ctx, orderno.Config{Machine: link, Fallback: link, Now: trueTime, Logger: storetest.Quiet()})
		require.NoError(t, err)
		cancel()
		f.expectRecovery(&node{Generator: gen}, time.Hour)

		link.Hung.Store(true)
		began := time.Now()
		require.ErrorIs(t, gen.Close(), context.DeadlineExceeded)
		require.Equal(t, 3*time.Second, time.Since(began))
		require.Equal(t, orderno.ModeStopped, gen.Stats().Mode)
	})
}

func TestAnUnconfirmedTakeInTheFutureIsNotTakenAgain(t *testing.T) {
	inFleet(t, true, func(t *testing.T, f *fleet) {
		f.store.Skew.Set(time.Hour)
		first := f.start(time.Hour)
		issued := f.Must(t, first.Generator, 1).Time
		require.NoError(t, first.Close())

		n := &node{link: f.store.Link()}
		n.clock.set(time.Hour)
		n.link.LostReplies.Store(1000)
		cfg := f.cfg
		cfg.Machine, cfg.Fallback, cfg.Now = n.link, f.store, n.clock.Now
		n.Generator = start(t, cfg)
		f.store.Skew.Set(0)
		n.clock.set(0)
		n.link.LostReplies.Store(0)
		time.Sleep(2 * time.Minute)
		require.True(t, f.Must(t, n.Generator, 1).Segment)
		seen, err := f.store.ReadLeases(t.Context(), "default", 0, 0)
		require.NoError(t, err)
		require.True(t, seen.Leases[0].ReservedUntil.After(issued))
	})
}

func TestAFailoverDatedInTheFutureHoldsForOneWindow(t *testing.T) {
	inFleet(t, true, func(_ *testing.T, f *fleet) {
		f.store.FailoverAhead(8 * time.Hour)
		n := f.start(0)
		f.expect(n, orderno.ModeSegment)
		f.expectRecovery(n, 70*time.Second)
	})
}

func TestNewDoesNotOutlastItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		link := storetest.NewMemory(trueTime).Link()
		link.Delay.Set(150 * time.Millisecond) // the take commits, and its answer comes too late
		ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
		defer cancel()
		began := time.Now()
		_, err := orderno.New(ctx, orderno.Config{Machine: link, Now: trueTime, Logger: storetest.Quiet()})
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.Equal(t, 200*time.Millisecond, time.Since(began))
	})
}
