package orderno_test

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/orderno/internal/storetest"
	"github.com/shardgene/shardgene/orderno/segment"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// skewedClock follows the (virtual) time of its test at a settable offset.
type skewedClock struct {
	offset atomic.Int64
	frozen atomic.Pointer[time.Time]
}

// testYears moves synctest's year 2000 past the default epoch.
const testYears = 26 * 365 * 24 * time.Hour

func trueTime() time.Time { return time.Now().Add(testYears) }

func (c *skewedClock) Now() time.Time {
	if t := c.frozen.Load(); t != nil {
		return *t
	}
	return trueTime().Add(time.Duration(c.offset.Load()))
}

func (c *skewedClock) set(offset time.Duration) {
	c.offset.Store(int64(offset))
	c.frozen.Store(nil)
}

func (c *skewedClock) freeze() { c.frozen.Store(new(c.Now())) }

func start(t *testing.T, cfg orderno.Config) *orderno.Generator {
	t.Helper()
	cfg.Logger = cmp.Or(cfg.Logger, storetest.Quiet())
	gen, err := orderno.New(t.Context(), cfg)
	require.NoError(t, err)
	t.Cleanup(func() { _ = gen.Close() })
	return gen
}

func next(t *testing.T, gen *orderno.Generator, key int64) orderno.ID {
	t.Helper()
	id, err := gen.Next(t.Context(), key)
	require.NoError(t, err)
	return id
}

func batch(t *testing.T, gen *orderno.Generator, key int64, n int) []orderno.ID {
	t.Helper()
	ids := make([]orderno.ID, n)
	require.NoError(t, gen.NextBatch(t.Context(), key, ids))
	return ids
}

func decode(t *testing.T, gen *orderno.Generator, id orderno.ID) orderno.Parts {
	t.Helper()
	parts, err := gen.Layout().Decode(id)
	require.NoError(t, err)
	return parts
}

func requireDistinct(t *testing.T, ids []orderno.ID) {
	t.Helper()
	require.NotEmpty(t, ids)
	require.Equal(t, len(ids), len(slices.Compact(slices.Sorted(slices.Values(ids)))), "a number was issued twice")
}

func TestSnowflakeReadsDefaultNumbers(t *testing.T) {
	gen := start(t, orderno.Config{Machine: orderno.Fixed(37)})
	for key := range int64(40) {
		for _, id := range batch(t, gen, key, 3) {
			parts, theirs := decode(t, gen, id), id.Snowflake()
			at, node, step := theirs.Time(), theirs.Node(), theirs.Step()
			require.Equal(t, parts.Time.UnixMilli(), at)
			require.Equal(t, 37<<4|key%16, node)
			require.EqualValues(t, parts.Sequence, step)
		}
	}
}

func TestGoroutinesGetDistinctRisingNumbers(t *testing.T) {
	gen := start(t, orderno.Config{Layout: cityLayout(true), Machine: orderno.Fixed(1)})
	results := make([][]orderno.ID, 32)
	var wg sync.WaitGroup
	for worker := range results {
		wg.Go(func() {
			for i := range 1000 {
				id, err := gen.NextTagged(t.Context(), int64(worker%4), 255-i%256)
				assert.NoError(t, err)
				results[worker] = append(results[worker], id)
			}
		})
	}
	wg.Wait()
	for worker, ids := range results {
		require.True(t, slices.IsSorted(ids))
		require.Equal(t, worker%4, gen.Layout().Gene(ids[999]))
	}
	requireDistinct(t, slices.Concat(results...))
}

func TestEveryWayToAskCarriesTheGene(t *testing.T) {
	layout := cityLayout(false)
	layout.HashKeys = true
	gen := start(t, orderno.Config{Layout: layout, Machine: orderno.Fixed(2)})
	gene, err := layout.KeyGene(42)
	require.NoError(t, err)

	order, err := gen.NextTagged(t.Context(), 42, 21)
	require.NoError(t, err)
	refund, err := gen.NextLike(t.Context(), order)
	require.NoError(t, err)
	require.Equal(t, 21, decode(t, gen, refund).Tag)
	fromText, err := gen.NextString(t.Context(), "42")
	require.NoError(t, err)

	ids := append(batch(t, gen, 42, 200), order, refund, fromText, next(t, gen, 42))
	requireDistinct(t, ids)
	for _, id := range ids {
		require.Equal(t, gene, layout.Gene(id))
	}
}

func TestDatacenterIsInEveryNumber(t *testing.T) {
	gen := start(t, orderno.Config{Layout: orderno.SnowflakeLayout(), Datacenter: 31, Machine: orderno.Fixed(30)})
	parts := decode(t, gen, next(t, gen, 99))
	require.Equal(t, []int{31, 30, 0}, []int{parts.Datacenter, parts.Machine, parts.Gene})
}

func TestNoAllocation(t *testing.T) {
	for _, layout := range []orderno.Layout{{}, {HashKeys: true}} {
		gen := start(t, orderno.Config{Layout: layout, Machine: orderno.Fixed(0)})
		ctx, ids := t.Context(), make([]orderno.ID, 100)
		require.Zero(t, testing.AllocsPerRun(1000, func() {
			id, _ := gen.Next(ctx, 123456789)
			_, _ = gen.NextLike(ctx, id)
			_, _ = gen.NextString(ctx, "123456789")
			_ = gen.NextBatch(ctx, 5, ids)
		}))
	}
}

func TestBadRequestsAreRefused(t *testing.T) {
	gen := start(t, orderno.Config{Machine: orderno.Fixed(0)})
	_, err := gen.Next(t.Context(), -1)
	require.ErrorIs(t, err, orderno.ErrInvalidKey)
	_, err = gen.NextString(t.Context(), "alice")
	require.ErrorIs(t, err, orderno.ErrInvalidKey)
	_, err = gen.NextLike(t.Context(), 0)
	require.ErrorIs(t, err, orderno.ErrInvalidNumber)
	_, err = gen.NextTagged(t.Context(), 1, 1)
	require.ErrorIs(t, err, orderno.ErrOutOfRange)
	ids := []orderno.ID{7}
	require.ErrorIs(t, gen.Fill(t.Context(), 16, 0, ids), orderno.ErrOutOfRange)
	require.Zero(t, ids[0])

	require.NoError(t, gen.Close())
	require.NoError(t, gen.Close())
	_, err = gen.Next(t.Context(), 1)
	require.ErrorIs(t, err, orderno.ErrClosed)
}

func TestBadConfigsAreRefused(t *testing.T) {
	link := storetest.NewMemory(trueTime).Link()
	for want, cfg := range map[string]orderno.Config{
		"Machine is not set": {},
		"Fixed(-1)":          {Machine: orderno.Fixed(-1)},
		"allows 0 to 62":     {Machine: orderno.Fixed(63)},
		"Datacenter is 1":    {Machine: orderno.Fixed(0), Datacenter: 1},
		"negative":           {Machine: orderno.Fixed(0), MaxStepBack: -1},
		"Space is":           {Machine: orderno.Fixed(0), Space: "Orders"},
		"either Fallback":    {Fallback: link, FallbackStripes: []segment.Store{link, link}},
		"4 machine ids from": {Machine: link, Lease: orderno.LeaseConfig{FirstMachine: 60, Machines: 4}},
		"must exceed Renew":  {Machine: link, Lease: orderno.LeaseConfig{Window: 30 * time.Second}},
	} {
		_, err := orderno.New(t.Context(), cfg)
		require.ErrorIs(t, err, orderno.ErrInvalidConfig)
		require.ErrorContains(t, err, want)
	}
}

func TestFullMillisecondWaitsForTheNext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gen := start(t, orderno.Config{Machine: orderno.Fixed(0), Now: trueTime})
		began := trueTime()
		ids := batch(t, gen, 1, 3*4096+1)
		require.Equal(t, 4*time.Millisecond, trueTime().Sub(began))
		require.True(t, decode(t, gen, ids[len(ids)-1]).Time.Equal(trueTime()), "Fixed never runs ahead")
		require.True(t, slices.IsSorted(ids))
		requireDistinct(t, ids)
	})
}

func TestStepsBackOfTheClock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var clock skewedClock
		gen := start(t, orderno.Config{Machine: orderno.Fixed(0), Now: clock.Now})
		time.Sleep(3 * time.Hour)
		ids := batch(t, gen, 1, 10)

		clock.set(-time.Second)
		ids = append(ids, batch(t, gen, 1, 10_000)...)
		require.True(t, slices.IsSorted(ids))

		clock.set(-time.Second - 90*time.Minute)
		for key := range int64(16) {
			_, err := gen.Next(t.Context(), key)
			var clockErr *orderno.ClockError
			require.ErrorAs(t, err, &clockErr)
			require.ErrorIs(t, err, orderno.ErrClock)
			require.Equal(t, -90*time.Minute, clockErr.Offset)
			require.ErrorContains(t, err, "stepped back by 1h30m0s")
		}

		clock.set(0)
		requireDistinct(t, append(ids, next(t, gen, 1)))
	})
}

func TestNoWaitOutlastsTheContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var clock skewedClock
		clock.freeze()
		gen := start(t, orderno.Config{Machine: orderno.Fixed(0), Now: clock.Now})
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
		defer cancel()
		began := time.Now()
		_, err := gen.Next(ctx, 1)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.LessOrEqual(t, time.Since(began), 21*time.Millisecond)

		_, err = gen.Next(t.Context(), 1)
		require.ErrorIs(t, err, orderno.ErrClock)
		require.ErrorContains(t, err, "stood still")
	})
}

func TestRestartsWithinOneMillisecondRepeatNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var ids []orderno.ID
		for range 200 {
			gen := start(t, orderno.Config{Machine: orderno.Fixed(0), Now: trueTime})
			ids = append(ids, next(t, gen, 1), next(t, gen, 2))
			require.NoError(t, gen.Close())
		}
		requireDistinct(t, ids)
	})
}

func TestTheLayoutsTimeEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		layout := orderno.Layout{TimeBits: 10, MachineBits: 1, SequenceBits: 52, Epoch: time.Now().Add(time.Second)}
		cfg := orderno.Config{Layout: layout, Machine: orderno.Fixed(0)}
		_, err := orderno.New(t.Context(), cfg)
		require.ErrorIs(t, err, orderno.ErrOutOfRange, "before the epoch")

		time.Sleep(time.Second)
		gen := start(t, cfg)
		time.Sleep(time.Until(layout.LastTime()))
		require.Positive(t, next(t, gen, 1))
		time.Sleep(time.Millisecond)
		_, err = gen.Next(t.Context(), 1)
		require.ErrorIs(t, err, orderno.ErrOutOfRange)
	})
}
