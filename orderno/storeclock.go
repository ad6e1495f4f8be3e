package orderno

import (
	"sync"
	"sync/atomic"
	"time"
)

// sample is a store's time, which was read between two readings of the local clock.
type sample struct {
	store      int64
	sent, back reading
}

// outside returns how far v lies below low or above high.
func outside(v, low, high int64) int64 { return min(v-low, 0) + max(v-high, 0) }

// offset is the least by which the local clock is ahead of the store's.
func (s sample) offset() int64 {
	return -outside(s.store, s.sent.wall, s.sent.wall+(s.back.after-s.sent.before).Milliseconds())
}

// storeClock carries the store's time forward on the monotonic clock. That estimate, the
// wall clock and the store's answers are three clocks, so two that agree outvote one that is wrong.
type storeClock struct {
	tolerance int64
	// settle is how long wall and store must agree to outvote the monotonic
	// clock, which stands still while a machine is suspended.
	settle time.Duration

	// heard tells that the store has answered. anchored tells that the wall clock has once agreed
	// with it; until then the estimate follows whatever the store says.
	heard, anchored atomic.Bool
	origin          atomic.Int64 // the store's time at monotonic zero
	offset          atomic.Int64 // of the last sample

	mu sync.Mutex
	// rivalSince is when wall and store began to agree on rivalOrigin instead.
	rivalSince  time.Duration
	rivalOrigin int64
	hasRival    bool
}

func (c *storeClock) estimate(elapsed time.Duration) int64 {
	return c.origin.Load() + elapsed.Milliseconds()
}

func (c *storeClock) tolerates(offset int64) bool { return max(offset, -offset) <= c.tolerance }

// stray returns how far a time that was read between two monotonic times is from the estimate.
func (c *storeClock) stray(at int64, before, after time.Duration) int64 {
	if !c.heard.Load() {
		return 0
	}
	return outside(at, c.estimate(before), c.estimate(after)+1)
}

// observe tells whether the sample's time may be followed, and by how much the estimate leapt to do so.
func (c *storeClock) observe(s sample) (follow bool, leap int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.offset.Store(s.offset())
	agreed := c.tolerates(s.offset())
	origin := s.store - s.back.after.Milliseconds()
	if !c.anchored.Load() {
		c.origin.Store(origin)
		c.heard.Store(true)
		c.anchored.Store(agreed)
		return agreed, 0
	}
	leap = c.stray(s.store, s.sent.before, s.back.after)
	switch {
	case c.tolerates(leap):
		leap = 0
	case !agreed:
		c.hasRival = false
		return false, leap
	case !c.hasRival || !c.tolerates(origin-c.rivalOrigin):
		c.hasRival, c.rivalSince, c.rivalOrigin = true, s.back.after, origin
		return false, leap
	case s.back.after-c.rivalSince < c.settle:
		return false, leap
	}
	c.hasRival = false
	c.origin.Store(origin)
	return true, leap
}
