package orderno_test

import (
	"bytes"
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/orderno/internal/storetest"
	"github.com/shardgene/shardgene/orderno/segment"
)

func TestSegmentsAlone(t *testing.T) {
	inFleet(t, true, func(t *testing.T, f *fleet) {
		var nodes []*node
		for _, offset := range []time.Duration{0, year, -30 * year} {
			n := &node{link: f.store.Link()}
			n.clock.set(offset)
			n.Generator = start(t, orderno.Config{Fallback: n.link, Now: n.clock.Now})
			nodes = append(nodes, n)
		}
		for _, idle := range []time.Duration{0, 15 * time.Second, time.Hour, 0} {
			time.Sleep(idle)
			for _, n := range nodes {
				require.Equal(t, 63, f.expect(n, orderno.ModeSegment).Machine)
			}
		}
		n := nodes[0]
		stats := n.Stats()
		require.Equal(t, orderno.ReasonSegmentsOnly, stats.Reason)
		require.False(t, stats.Degraded)
		require.Positive(t, stats.Fetches)
		require.Positive(t, stats.SegmentLeft)

		n.link.Down.Store(true)
		time.Sleep(time.Hour)
		f.Must(t, n.Generator, 1) // an old range is better than none
		_, err := f.Draw(t.Context(), n.Generator, 1, 10_000_000)
		require.ErrorIs(t, err, orderno.ErrExhausted)
		require.Equal(t, orderno.ModeStopped, n.Stats().Mode)
		n.link.Down.Store(false)
		time.Sleep(time.Second)
		f.expect(n, orderno.ModeSegment)
	})
}

func TestTheFallbackCounterSurvivesLostUpdates(t *testing.T) {
	inFleet(t, true, func(t *testing.T, f *fleet) {
		cfg := orderno.Config{Fallback: f.store, Now: trueTime}
		old := &node{Generator: start(t, cfg)}
		f.store.Replicate()
		f.Must(t, old.Generator, 300_000)
		f.store.Rewind()
		f.Must(t, old.Generator, 1_000_000)

		time.Sleep(time.Minute)
		f.store.Replicate()
		f.Must(t, old.Generator, 300_000)
		f.store.Failover()
		f.expect(&node{Generator: start(t, cfg)}, orderno.ModeSegment)
		f.expect(old, orderno.ModeSegment)

		// A starter cannot tell that it is the store's clock that is wrong, and lifts the counter.
		f.store.Skew.Set(time.Hour)
		start(t, cfg)
		f.store.Skew.Set(0)
		f.store.Replicate()
		f.Must(t, start(t, cfg), 300_000)
		f.store.Failover()
		f.Must(t, start(t, cfg), 300_000)
	})
}

func TestAStripedFallback(t *testing.T) {
	inFleet(t, true, func(t *testing.T, f *fleet) {
		other := storetest.NewMemory(trueTime)
		var nodes []*node
		for cut := range 2 {
			links := []*storetest.Link{f.store.Link(), other.Link()}
			nodes = append(nodes, &node{Generator: start(t, orderno.Config{FallbackStripes: []segment.Store{links[0], links[1]}, Now: trueTime})})
			links[cut].Hung.Store(true)
		}
		for range 30 {
			f.expect(nodes[0], orderno.ModeSegment)
			f.expect(nodes[1], orderno.ModeSegment)
		}
		_, err := orderno.New(t.Context(), orderno.Config{Fallback: other, Now: trueTime, Logger: storetest.Quiet()})
		require.ErrorIs(t, err, orderno.ErrSetup)
	})
}

func TestASecondFallbackForOneSpaceIsRefused(t *testing.T) {
	inFleet(t, true, func(t *testing.T, f *fleet) {
		n := f.start(0)
		f.expect(n, orderno.ModeClock)
		require.NoError(t, n.Close())
		cfg := f.cfg
		cfg.Machine, cfg.Fallback, cfg.Now = f.store, storetest.NewMemory(trueTime), trueTime
		_, err := orderno.New(t.Context(), cfg)
		require.ErrorIs(t, err, orderno.ErrSetup)
		f.expect(f.start(0), orderno.ModeClock) // the refused start freed its id
	})
}

func TestEitherStoreSufficesToStart(t *testing.T) {
	inFleet(t, true, func(t *testing.T, f *fleet) {
		leases, counters := f.store.Link(), storetest.NewMemory(trueTime).Link()
		cfg := f.cfg
		cfg.Machine, cfg.Fallback, cfg.Now = leases, counters, trueTime
		leases.Hung.Store(true)
		counters.Down.Store(true)
		_, err := orderno.New(t.Context(), cfg)
		require.ErrorIs(t, err, storetest.ErrInjected)

		counters.Down.Store(false)
		n := &node{Generator: start(t, cfg)}
		f.expect(n, orderno.ModeSegment)
		leases.Hung.Store(false)
		f.expectRecovery(n, 6*time.Second)
		require.NoError(t, n.Close())

		counters.Down.Store(true)
		n = &node{Generator: start(t, cfg)}
		f.expect(n, orderno.ModeClock)
		require.True(t, n.Stats().Degraded)
	})
}

func TestFixedFallsBackAndLogsIt(t *testing.T) {
	inFleet(t, true, func(t *testing.T, f *fleet) {
		var log bytes.Buffer
		n := &node{}
		n.Generator = start(t, orderno.Config{
			Machine: orderno.Fixed(3), Fallback: f.store, Now: n.clock.Now, Logger: slog.New(slog.NewTextHandler(&log, nil)),
		})
		f.expect(n, orderno.ModeClock)
		n.clock.set(-time.Hour)
		f.expect(n, orderno.ModeSegment)
		f.expect(n, orderno.ModeSegment)
		n.clock.set(0)
		f.expect(n, orderno.ModeClock)
		require.Equal(t, 2, bytes.Count(log.Bytes(), []byte("\n")), log.String())
		require.Contains(t, log.String(), `mode=segment reason="clock stepped back" clock_offset=-1h0m0s`)
		require.Contains(t, log.String(), "mode=clock")
	})
}

func TestCloseOutwaitsAnAbsorbedStepForFixed(t *testing.T) {
	inFleet(t, false, func(t *testing.T, f *fleet) {
		var clock skewedClock
		for round := range 2 {
			gen := start(t, orderno.Config{Machine: orderno.Fixed(3), Now: clock.Now})
			f.Must(t, gen, 4096*20)
			clock.set(time.Duration(round+1) * -10 * time.Millisecond)
			require.NoError(t, gen.Close())
		}
	})
}

func TestFixedHoldsItsClockAgainstTheFallbacks(t *testing.T) {
	for _, offset := range []time.Duration{-8 * time.Hour, year} {
		inFleet(t, true, func(t *testing.T, f *fleet) {
			n := &node{}
			n.clock.set(offset)
			n.Generator = start(t, orderno.Config{Machine: orderno.Fixed(3), Fallback: f.store, Now: n.clock.Now})
			for range 2 {
				n.clock.set(offset)
				f.expect(n, orderno.ModeSegment)
				require.InDelta(t, offset, n.Stats().ClockOffset, float64(time.Second))
				n.clock.set(0)
				f.expectRecovery(n, time.Second)
			}
		})
	}
}

func TestASecondFallbackIsSwitchedOffOnceBothStoresAnswer(t *testing.T) {
	for down := range 2 {
		inFleet(t, true, func(t *testing.T, f *fleet) {
			f.expect(f.start(0), orderno.ModeClock)
			links := []*storetest.Link{f.store.Link(), storetest.NewMemory(trueTime).Link()}
			links[down].Down.Store(true)
			n := &node{}
			n.Generator = start(t, orderno.Config{Machine: links[0], Fallback: links[1], Now: n.clock.Now})
			links[down].Down.Store(false)
			time.Sleep(5 * time.Second)
			n.clock.set(year)
			f.expect(n, orderno.ModeReserve)
			require.ErrorIs(t, n.Stats().Err, orderno.ErrSetup)
		})
	}
}

func TestASlowFallbackServesNoOldRange(t *testing.T) {
	inFleet(t, true, func(t *testing.T, f *fleet) {
		n := f.start(0)
		time.Sleep(6 * time.Hour)
		n.link.Delay.Set(200 * time.Millisecond)
		n.clock.set(year)
		require.WithinDuration(t, trueTime(), f.Must(t, n.Generator, 1).Time, time.Minute)
	})
}
