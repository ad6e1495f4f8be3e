package bench

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/driver/mysql"

	"github.com/shardgene/shardgene/orderno/segment"
)

func newCounter(b *testing.B, cfg segment.Config) *segment.Counter {
	counters, err := segment.New(cfg)
	require.NoError(b, err)
	b.Cleanup(func() { _ = counters.Close() })
	counter, err := counters.Counter("bench")
	require.NoError(b, err)
	return counter
}

func BenchmarkCounter(b *testing.B) {
	store := newStore(b, mysql.Open(sharedMySQL.Get(b).NewDatabase(b)))
	ctx, counter := b.Context(), newCounter(b, segment.Config{Store: store, MaxStep: 100_000_000})
	bare, locked := new(atomic.Int64), new(struct {
		sync.Mutex
		n int64
	})
	sideBySide(b, 1<<20, contender{"ours", func(n int) error {
		for range n {
			if _, err := counter.Next(ctx); err != nil {
				return err
			}
		}
		return nil
	}}, contender{"add", func(n int) error {
		for range n {
			bare.Add(1)
		}
		return nil
	}}, contender{"mutex", func(n int) error {
		for range n {
			locked.Lock()
			locked.n++
			locked.Unlock()
		}
		return nil
	}})
}

// distantStore answers each call of a fetch 50 ms late.
type distantStore struct{ segment.Store }

func (s distantStore) ReadCounter(ctx context.Context, tag string) (segment.Row, error) {
	time.Sleep(50 * time.Millisecond)
	return s.Store.ReadCounter(ctx, tag)
}

func (s distantStore) SwapCounter(ctx context.Context, old segment.Row, to int64) (bool, error) {
	time.Sleep(50 * time.Millisecond)
	return s.Store.SwapCounter(ctx, old, to)
}

// BenchmarkCounterWithASlowStore draws a million ids a second on the default settings, for 5 s after 1 s of warming up.
func BenchmarkCounterWithASlowStore(b *testing.B) {
	counter := newCounter(b, segment.Config{Store: distantStore{newStore(b, mysql.Open(sharedMySQL.Get(b).NewDatabase(b)))}})
	draw := func(d time.Duration) {
		began := time.Now()
		for drawn := int64(0); time.Since(began) < d; time.Sleep(time.Millisecond) {
			for due := time.Since(began).Microseconds(); drawn < due; drawn++ {
				if _, err := counter.Next(b.Context()); err != nil {
					b.Fatal(err)
				}
			}
		}
	}
	draw(time.Second)
	warm := counter.Stats()
	for b.Loop() {
		draw(5 * time.Second)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(counter.Stats().Fetches-warm.Fetches), "fetches")
	b.ReportMetric(float64(counter.Stats().Waits-warm.Waits), "waits")
}
