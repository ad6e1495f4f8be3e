package shortid

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// fleet is instances that share a stored counter and a clock.
type fleet struct {
	now                     time.Time
	stored, issued, fetches int64
	counters                []*counter
	// passedAt has the time at which each count, or a higher one, was first issued.
	passedAt []time.Time
}

func newFleet(instances int) *fleet {
	f := &fleet{now: time.Unix(1e9, 0)}
	for range instances {
		f.counters = append(f.counters, &counter{turn: make(chan struct{}, 1)})
	}
	return f
}

// insert takes the counts of one statement's rows.
func (f *fleet) insert(t *testing.T, instance int, rows int64) {
	for ; rows > 0; rows-- {
		count, err := f.counters[instance].take(t.Context(), func() time.Time { return f.now }, rows, func(size int64) (int64, int64, error) {
			f.stored, f.fetches = f.stored+size, f.fetches+1
			return f.stored - size, size, nil
		})
		require.NoError(t, err)
		for int64(len(f.passedAt)) <= count {
			f.passedAt = append(f.passedAt, f.now)
		}
		if f.issued++; f.now.Sub(f.passedAt[count]) >= time.Second {
			t.Fatalf("%d was issued %v after a higher count", count, f.now.Sub(f.passedAt[count]))
		}
	}
}

func TestCountsRiseWithTimeAndAtMostHalfAreLost(t *testing.T) {
	for seed := range uint64(200) {
		r, f := rand.New(rand.NewPCG(seed, 30)), newFleet(3)
		for range 20 {
			pause := time.Duration(1) << r.IntN(33)
			for range r.IntN(100) {
				f.now = f.now.Add(time.Duration(r.Int64N(int64(pause) + 1)))
				f.insert(t, r.IntN(3), []int64{1, 1, 1, 2, 40}[r.IntN(5)])
				if f.stored > 2*f.issued {
					t.Fatalf("seed %d: %d counts for %d rows", seed, f.stored, f.issued)
				}
			}
			f.counters[r.IntN(3)] = &counter{turn: make(chan struct{}, 1)} // it was killed
		}
	}
}

func TestAtAHundredRowsASecondFewInsertsAskTheStore(t *testing.T) {
	for _, instances := range []int{1, 4, 10} {
		r, f := rand.New(rand.NewPCG(1, 30)), newFleet(instances)
		for range 6000 {
			f.now = f.now.Add(time.Duration(r.ExpFloat64() * float64(10*time.Millisecond)))
			f.insert(t, r.IntN(instances), 1)
		}
		t.Logf("%d instances: %.1f%% of the inserts fetch, and a row costs %.2f counts", instances,
			100*float64(f.fetches)/6000, float64(f.stored)/6000)
		require.Less(t, f.fetches, int64(6000/4))
	}
}
