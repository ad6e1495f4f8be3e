package costs

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

var (
	allSizes = flag.Bool("all", false, "count at 4, 16 and 256 shards, with 20,000 and 200,000 orders")
	show     = flag.Bool("show", false, "log each call's statements")
)

func (s *shop) calls() []call {
	return slices.Concat(s.keyedCalls(), s.pageCalls(), s.reportCalls(), s.writeCalls(), s.startCalls())
}

func (c cost) String() string {
	return fmt.Sprintf("%d/%d, %d rows, %.0f KiB", c.trips, c.depth, c.rows, float64(c.bytes)/kib)
}

func (c call) allows(spent cost) bool {
	under := func(n, limit int) bool { return limit == 0 || n <= limit }
	return under(spent.trips, c.most.trips) && under(spent.depth, c.most.depth) && under(spent.rows, c.most.rows) &&
		under(spent.bytes, c.most.bytes) && (!c.atOnce || spent.depth*(databases-1) < spent.trips)
}

// once makes the call and undoes it.
func (c call) once(t testing.TB, on side, quiet time.Duration) (result string, spent cost, sent []string) {
	spent, sent, err := on.meter.measure(quiet, c.background, func() (err error) {
		result, err = c.run(on)
		return err
	})
	require.NoError(t, err)
	if c.undo != nil {
		require.NoError(t, c.undo(on))
	}
	return result, spent, sent
}

// The first call fills the caches. Later ones give a late goroutine more and more time to join its round.
func TestCallsStayWithinTheirCosts(t *testing.T) {
	sizes := [][2]int{{16, 20_000}}
	if *allSizes {
		sizes = [][2]int{{4, 20_000}, {16, 20_000}, {256, 20_000}, {4, 200_000}, {16, 200_000}, {256, 200_000}}
	}
	for _, size := range sizes {
		t.Run(fmt.Sprintf("shards=%d,orders=%d", size[0], size[1]), func(t *testing.T) {
			s := newShop(t, size[0], size[1])
			for _, c := range s.calls() {
				t.Run(c.name, func(t *testing.T) {
					want, plain, _ := c.once(t, s.plain, 0)
					got, ours, sent := c.once(t, s.ours, 0)
					require.Equal(t, want, got)
					for try, quiet := 0, 2*time.Millisecond; try == 0 || (try < 4 && !c.allows(ours)); try, quiet = try+1, quiet*4 {
						got, ours, sent = c.once(t, s.ours, quiet)
						require.Equal(t, want, got)
					}
					t.Logf("plain: %v; shards: %v", plain, ours)
					if *show {
						t.Log(strings.Join(sent, "\n"))
					}
					require.True(t, c.allows(ours), "it costs %v, and may cost %v", ours, c.most)
				})
			}
		})
	}
}

// BenchmarkCalls times each read on 256 shards with 200,000 orders, with and without a delay in each round trip.
func BenchmarkCalls(b *testing.B) {
	s := newShop(b, 256, 200_000)
	for _, latency := range []time.Duration{0, time.Millisecond} {
		s.ours.meter.latency.Store(int64(latency))
		for _, c := range slices.Concat(s.pageCalls(), s.reportCalls()) {
			for _, on := range []struct {
				name string
				side
			}{{"plain", s.plain}, {"shards", s.ours}} {
				b.Run(fmt.Sprintf("latency=%v/%s/%s", latency, c.name, on.name), func(b *testing.B) {
					_, err := c.run(on.side)
					for b.Loop() && err == nil {
						_, err = c.run(on.side)
					}
					require.NoError(b, err)
				})
			}
		}
	}
}
