package orderno

import (
	"sync/atomic"
	"time"
)

// clock reads the wall clock in milliseconds since the epoch. The generator
// checks the wall clock once a millisecond; for the rest of that, stillChecked costs a single
// read of the monotonic clock.
type clock struct {
	now        func() time.Time // nil for the system's
	epochMilli int64
	born       time.Time

	checkedUntil atomic.Int64 // on the monotonic clock
	checkedWall  atomic.Int64
	// shortCutUntil is checkedUntil while Next may take its short cut, and else zero.
	shortCutUntil atomic.Int64
}

// reading is a wall time that was read between two monotonic times.
type reading struct {
	wall          int64
	before, after time.Duration
	// left is what remains of the wall clock's millisecond.
	left time.Duration
}

func (c *clock) elapsed() time.Duration { return time.Since(c.born) }

func (c *clock) read() reading {
	now := c.now
	if now == nil {
		now = time.Now
	}
	before := c.elapsed()
	t := now()
	return reading{
		wall:   t.UnixMilli() - c.epochMilli,
		before: before,
		after:  c.elapsed(),
		left:   time.Millisecond - time.Duration(t.Nanosecond())%time.Millisecond,
	}
}

func (c *clock) markChecked(r reading, shortCut bool) {
	until := int64(r.before + r.left)
	c.checkedWall.Store(r.wall)
	c.checkedUntil.Store(until)
	if !shortCut || c.now != nil {
		until = 0
	}
	c.shortCutUntil.Store(until)
}

func (c *clock) forgetCheck() {
	c.checkedUntil.Store(0)
	c.shortCutUntil.Store(0)
}

func (c *clock) stillChecked() bool {
	return int64(c.elapsed()) < c.checkedUntil.Load() &&
		(c.now == nil || c.now().UnixMilli()-c.epochMilli == c.checkedWall.Load())
}

// millis converts without wrapping around, however wild the clock is.
func millis(n int64) time.Duration {
	const most = int64(1<<63-1) / int64(time.Millisecond)
	return time.Duration(min(max(n, -most), most)) * time.Millisecond
}
