package shortid

import (
	"context"
	"sync/atomic"
	"time"
)

// rangeLasts is how long a range may be used. So ids rise with time to within that, whichever instance issues them.
const rangeLasts = time.Second

// counter hands out the counts of one column from a range.
//
// A range is twice the last if that was used up early, and otherwise what was used of it. The invariant: no more counts are lost
// than are used.
type counter struct {
	// turn is a lock that a caller can give up waiting for. It guards the rest, except behind.
	turn chan struct{}
	// The range is from first up to end, and next is its first unused count.
	first, next, end int64
	askedAt          time.Time
	// credit is the counts that were used, less those that were reserved in vain.
	credit int64
	// warnedAt is the tenth of the column's room that was last logged.
	warnedAt int64
	// behind is true if a row may have an id above the counter.
	behind atomic.Bool
}

// take returns the next count. needed is how many the caller is about to take, and reserve returns the first of that many new ones,
// and how many there are.
func (c *counter) take(ctx context.Context, now func() time.Time, needed int64,
	reserve func(size int64) (first, count int64, err error)) (int64, error) {
	select {
	case c.turn <- struct{}{}:
		defer func() { <-c.turn }()
	case <-ctx.Done():
		return 0, ctx.Err()
	}
	if asked := now(); c.next == c.end || c.behind.Load() || asked.Sub(c.askedAt) >= rangeLasts {
		size := c.next - c.first
		switch age := asked.Sub(c.askedAt); {
		case age >= 2*rangeLasts:
			size = 0
		case age < rangeLasts/2 && c.next == c.end:
			size *= 2
		}
		c.credit, c.end = c.credit-(c.end-c.next), c.next
		first, count, err := reserve(max(min(size, c.credit+1), needed))
		if err != nil {
			return 0, err
		}
		c.first, c.next, c.end, c.askedAt = first, first, first+count, asked
		c.behind.Store(false)
	}
	c.next, c.credit = c.next+1, c.credit+1
	return c.next - 1, nil
}
