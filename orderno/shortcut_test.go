package orderno_test

import (
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/orderno/internal/storetest"
)

// Next has a short cut that only the system's clock takes. With eight numbers a millisecond,
// callers press against its bounds, and each successor starts where they were stopped.
func TestTheShortCutKeepsToItsSpan(t *testing.T) {
	// Each successor of a leased generator borrows anew from where that one stopped.
	for machine, mayLead := range map[orderno.MachineSource]time.Duration{orderno.Fixed(0): 0,
		storetest.NewMemory(time.Now): 35 * time.Millisecond} {
		var all []orderno.ID
		for range 5 {
			gen := start(t, orderno.Config{
				Machine: machine, Layout: orderno.Layout{TimeBits: 41, MachineBits: 1, GeneBits: 1, SequenceBits: 3},
				Lease: orderno.LeaseConfig{Borrow: 5 * time.Millisecond},
			})
			var wg sync.WaitGroup
			issued := make([][]orderno.ID, 4)
			for key := range issued {
				wg.Go(func() {
					for {
						id, err := gen.Next(t.Context(), int64(key))
						if err != nil {
							assert.ErrorIs(t, err, orderno.ErrClosed)
							return
						}
						parts, _ := gen.Layout().Decode(id)
						assert.LessOrEqual(t, time.Until(parts.Time), mayLead)
						if issued[key] = append(issued[key], id); len(issued[key]) == 150 {
							assert.NoError(t, gen.Close())
						}
					}
				})
			}
			wg.Wait()
			all = append(all, slices.Concat(issued...)...)
		}
		require.GreaterOrEqual(t, len(all), 5*150)
		requireDistinct(t, all)
	}
}
