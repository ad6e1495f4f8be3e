package segment_test

import (
	"bytes"
	"cmp"
	"context"
	"log/slog"
	"math"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/shardgene/shardgene/orderno/internal/storetest"
	"github.com/shardgene/shardgene/orderno/segment"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func newStore() *storetest.Memory { return storetest.NewMemory(time.Now) }

func open(t *testing.T, cfg segment.Config) (*segment.Counters, *segment.Counter) {
	t.Helper()
	cfg.Logger = cmp.Or(cfg.Logger, storetest.Quiet())
	counters, err := segment.New(cfg)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, counters.Close()) })
	counter, err := counters.Counter("url")
	require.NoError(t, err)
	return counters, counter
}

func draw(t *testing.T, counter *segment.Counter, n int) []int64 {
	t.Helper()
	ids := make([]int64, n)
	for i := range ids {
		var err error
		if ids[i], err = counter.Next(t.Context()); err != nil {
			t.Error(err)
			break
		}
	}
	return ids
}

func TestIDsAreConsecutivePerTagWithGapsAfterARestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg := segment.Config{Store: newStore(), Step: 10, MaxStep: 10}
		counters, _ := open(t, cfg)
		for want := int64(1); want <= 95; want++ {
			for _, tag := range []string{"url", "优惠券"} {
				id, err := counters.Next(t.Context(), tag)
				require.NoError(t, err)
				require.Equal(t, want, id)
			}
		}
		require.NoError(t, counters.Close())
		for _, tag := range []string{"url", "new"} {
			_, err := counters.Next(t.Context(), tag)
			require.ErrorIs(t, err, segment.ErrClosed)
		}
		_, restarted := open(t, cfg)
		require.Equal(t, []int64{101}, draw(t, restarted, 1))
	})
}

func TestTheNextRangeLoadsAtTheThreshold(t *testing.T) {
	for share, at := range map[float64]int{0: 80, 0.25: 25, 1: 100} {
		synctest.Test(t, func(t *testing.T) {
			counters, counter := open(t, segment.Config{Store: newStore(), Step: 100, MaxStep: 100, PrefetchAt: share})
			draw(t, counter, at-1)
			synctest.Wait()
			require.EqualValues(t, 1, counter.Stats().Fetches)
			draw(t, counter, 1)
			synctest.Wait()
			require.Equal(t, []segment.Stats{{Tag: "url", Left: int64(200 - at), Step: 100, Fetches: 2, Waits: 1}}, counters.Stats())
		})
	}
}

func TestTheStepFollowsTheRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newStore()
		_, first := open(t, segment.Config{Store: store, Step: 50})
		draw(t, first, 1)
		_, counter := open(t, segment.Config{Store: store, Step: 10, MaxStep: 1000})
		draw(t, counter, 10_000)
		require.EqualValues(t, 1000, counter.Stats().Step)
		for range 3000 {
			time.Sleep(time.Hour)
			draw(t, counter, 1)
		}
		require.EqualValues(t, 50, counter.Stats().Step, "the row's step is the least")
	})
}

func TestABurstOnASmallStepAndASlowStore(t *testing.T) {
	for _, maxStep := range []int64{10, 0} {
		synctest.Test(t, func(t *testing.T) {
			link := newStore().Link()
			link.Delay.Set(25 * time.Millisecond) // each way
			_, counter := open(t, segment.Config{Store: link, Step: 10, MaxStep: maxStep})
			results := make([][]int64, 500)
			var wg sync.WaitGroup
			for i := range results {
				wg.Go(func() { results[i] = draw(t, counter, 4) })
			}
			wg.Wait()
			// With two fetches in flight there would be gaps.
			for i, id := range slices.Sorted(slices.Values(slices.Concat(results...))) {
				require.EqualValues(t, i+1, id)
			}
		})
	}
}

func TestCallersWaitForTheirContextThroughAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log bytes.Buffer
		link := newStore().Link()
		counters, counter := open(t, segment.Config{Store: link, Step: 10, MaxStep: 10, Logger: slog.New(slog.NewTextHandler(&log, nil))})
		draw(t, counter, 1)
		link.Down.Store(true)
		draw(t, counter, 9)

		patient := make(chan []int64)
		go func() { patient <- draw(t, counter, 1) }()
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		_, err := counter.Next(ctx)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.ErrorIs(t, err, storetest.ErrInjected)
		stats := counter.Stats()
		require.ErrorIs(t, stats.Err, storetest.ErrInjected)
		require.InDelta(t, 90, stats.FetchFailures, 35, "retries back off to about one a second")

		link.LostReplies.Store(1)
		link.Down.Store(false)
		require.Equal(t, []int64{21}, <-patient, "an unconfirmed range is not used")
		synctest.Wait()
		require.Equal(t, 1, strings.Count(log.String(), "cannot fetch"))
		require.Equal(t, 1, strings.Count(log.String(), "again"))

		link.Hung.Store(true)
		draw(t, counter, 9)
		go func() {
			time.Sleep(time.Second)
			assert.NoError(t, counters.Close())
		}()
		_, err = counter.Next(t.Context())
		require.ErrorIs(t, err, segment.ErrClosed)
	})
}

func TestLostUpdatesAreSkipped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log bytes.Buffer
		store := newStore()
		cfg := segment.Config{Store: store, Step: 10, MaxStep: 10, Logger: slog.New(slog.NewTextHandler(&log, nil))}
		_, counter := open(t, cfg)
		draw(t, counter, 21)
		store.Rewind()
		require.EqualValues(t, 30+1000+1, draw(t, counter, 10)[9])
		require.EqualValues(t, 1, counter.Stats().Skips)
		synctest.Wait()
		require.Contains(t, log.String(), "skipped a counter ahead")

		store.Replicate()
		draw(t, counter, 50)
		store.Failover()
		_, starter := open(t, cfg)
		require.Equal(t, []int64{1040 + 1000 + 1}, draw(t, starter, 1))

		require.NoError(t, starter.Skip(t.Context(), 5000))
		require.Equal(t, []int64{2050 + 5000 + 1}, draw(t, starter, 1))
		require.ErrorIs(t, starter.Skip(t.Context(), 0), segment.ErrInvalidConfig)
		require.ErrorIs(t, starter.Skip(t.Context(), math.MaxInt64), segment.ErrSetup)
	})
}

func TestASiblingThatIsPromotedLaterSkipsFurther(t *testing.T) {
	for _, cfg := range []segment.Config{{}, {Step: 10, MaxStep: 100}} {
		synctest.Test(t, func(t *testing.T) {
			// Two replicas of one primary, neither of which hears of the other.
			promoted := func() []int64 {
				cfg.Store = newStore()
				_, before := open(t, cfg)
				draw(t, before, 1)
				cfg.Store.(*storetest.Memory).Replicate()
				cfg.Store.(*storetest.Memory).Failover()
				_, after := open(t, cfg)
				return draw(t, after, 3)
			}
			first := promoted()
			time.Sleep(time.Second)
			second := promoted()
			require.Greater(t, second[0], first[2])
			require.Less(t, second[0], 2*first[0])
		})
	}
}

func TestAnyOneStripeSuffices(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stores := []*storetest.Memory{newStore(), newStore(), newStore()}
		_, first := open(t, segment.Config{Stripes: []segment.Store{stores[0], stores[1], stores[2]}, Step: 10})
		all := draw(t, first, 100)
		for alive := range stores {
			var stripes []segment.Store
			for i, store := range stores {
				link := store.Link()
				link.Hung.Store(i != alive)
				stripes = append(stripes, link)
			}
			_, counter := open(t, segment.Config{Stripes: stripes, Step: 10})
			for _, id := range draw(t, counter, 100) {
				require.EqualValues(t, alive, id%3)
				all = append(all, id)
			}
			require.EqualValues(t, 2, counter.Stats().FetchFailures, "the dead stripes are reported")
		}
		require.Zero(t, storetest.Repeats(all))
	})
}

func TestWrongStripesAreRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b, c, d, plain, empty := newStore(), newStore(), newStore(), newStore(), newStore(), newStore()
		try := func(stripes ...segment.Store) error {
			_, counter := open(t, segment.Config{Stripes: stripes})
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			_, err := counter.Next(ctx)
			return err
		}
		down := b.Link()
		down.Down.Store(true)
		require.ErrorIs(t, try(a, a), segment.ErrSetup)
		require.ErrorIs(t, try(a, down), storetest.ErrInjected, "the first use needs all")
		require.NoError(t, try(a, b))
		require.NoError(t, try(c, d))
		require.NoError(t, try(plain))
		for i, stripes := range [][]segment.Store{{b, a}, {a}, {b, down}, {a, b, empty}, {a, empty}, {a, d}, {plain, empty}, {empty, plain}} {
			require.ErrorIs(t, try(stripes...), segment.ErrSetup, i)
		}
		require.NoError(t, try(a, b))
		require.NoError(t, try(empty), "a refusal records nothing")
	})
}

func TestBadInputIsRefused(t *testing.T) {
	store := newStore()
	for _, cfg := range []segment.Config{
		{}, {Store: store, Stripes: []segment.Store{store}}, {Stripes: []segment.Store{store, nil}}, {Store: store, Step: -1},
		{Store: store, Step: 10, MaxStep: 5}, {Store: store, PrefetchAt: 80},
		{Store: store, PrefetchAt: math.NaN()}, {Store: store, FailoverSkip: -1},
	} {
		_, err := segment.New(cfg)
		require.ErrorIs(t, err, segment.ErrInvalidConfig)
	}
	counters, counter := open(t, segment.Config{Store: store})
	for _, tag := range []string{"", " a", "a\n", "\xff", strings.Repeat("a", 129), "ShardGene/default"} {
		_, err := counters.Next(t.Context(), tag)
		require.ErrorIs(t, err, segment.ErrInvalidTag)
	}
	draw(t, counter, 1)
	ctx := t.Context()
	require.Zero(t, testing.AllocsPerRun(1000, func() { _, _ = counters.Next(ctx, "url") }))
}

func TestNextRacingClose(t *testing.T) {
	store := newStore()
	for range 3000 {
		counters, counter := open(t, segment.Config{Store: store, Step: 1, MaxStep: 1})
		draw(t, counter, 1)
		var wg sync.WaitGroup
		for range 4 {
			wg.Go(func() {
				var err error
				for err == nil {
					_, err = counter.Next(t.Context())
				}
				assert.ErrorIs(t, err, segment.ErrClosed)
			})
		}
		draw(t, counter, 2)
		require.NoError(t, counters.Close())
		wg.Wait()
	}
}
