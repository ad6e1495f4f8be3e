package segment

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"sync/atomic"
	"time"

	"github.com/shardgene/shardgene/orderno/internal/buffer"
	"github.com/shardgene/shardgene/orderno/internal/setup"
)

// horizon is how long a range should last at the current rate.
const horizon = 15 * time.Minute

// Counter issues the ids of one tag. It is safe for concurrent use.
type Counter struct {
	owner  *Counters
	tag    string
	buffer *buffer.Buffer
	logger *slog.Logger
	// highest is, per stripe, the highest Max that this process has seen committed.
	highest []atomic.Int64
	skips   atomic.Int64
}

func newCounter(owner *Counters, tag string) *Counter {
	c := &Counter{owner: owner, tag: tag, logger: owner.cfg.Logger.With("tag", tag), highest: make([]atomic.Int64, len(owner.cfg.Stripes))}
	c.buffer = buffer.New(buffer.Config{
		Fetch: c.fetch, Lanes: 1, PrefetchAt: owner.cfg.PrefetchAt, Horizon: horizon, MaxSize: owner.cfg.MaxStep, Logger: c.logger,
	})
	return c
}

// Next returns the next id: 1, 2, 3 and so on for a new tag on one database.
// If none is buffered it waits for the store, through any failures, until ctx ends.
func (c *Counter) Next(ctx context.Context) (int64, error) {
	if err := ctx.Err(); err != nil {
		return 0, err
	}
	if r := c.buffer.Take(0, 1); r.Count > 0 {
		return r.First, nil
	}
	r, err := c.buffer.Wait(ctx, 0, 1, buffer.Patience{})
	return r.First, c.wrap(err)
}

func (c *Counter) wrap(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, buffer.ErrClosed):
		return ErrClosed
	}
	return fmt.Errorf("segment: tag %q: %w", c.tag, err)
}

// Skip moves the counter ahead by n on every stripe. It drops this process's buffered ids, but not those of others.
func (c *Counter) Skip(ctx context.Context, n int64) error {
	if n < 1 {
		return fmt.Errorf("%w: cannot skip by %d; a counter only moves ahead", ErrInvalidConfig, n)
	}
	defer c.buffer.Discard()
	return c.wrap(c.owner.stripes.All(ctx, func(ctx context.Context, stripe int) error {
		_, _, err := c.advance(ctx, stripe, func(Row) int64 { return n })
		if err == nil {
			c.skips.Add(1)
			c.logger.Info("skipped a counter ahead by hand", "stripe", stripe, "by", n)
		}
		return err
	}))
}

func (c *Counter) fetch(ctx context.Context, want int64) (r buffer.Range, err error) {
	stripes := int64(len(c.highest))
	err = c.owner.stripes.Any(ctx, c.buffer.PassedOver, func(ctx context.Context, stripe int) error {
		low, high, err := c.advance(ctx, stripe, func(row Row) int64 { return max(want, row.Step) })
		r = buffer.Range{First: (low+1)*stripes + int64(stripe), Count: high - low, Stride: stripes}
		return err
	})
	return r, err
}

// advance reserves low+1 to high with one compare-and-set, which holds no lock
// while a process is paused. An unconfirmed one reserves nothing.
func (c *Counter) advance(ctx context.Context, stripe int, size func(Row) int64) (low, high int64, err error) {
	cfg := &c.owner.cfg
	store, stripes := cfg.Stripes[stripe], int64(len(cfg.Stripes))
	ceiling := math.MaxInt64/stripes - 1
	for ctx.Err() == nil {
		seen := c.highest[stripe].Load() // before the read, which can then only be higher
		row, err := store.ReadCounter(ctx, c.tag)
		if err != nil {
			return 0, 0, err
		}
		if row.Shared && stripes > 1 {
			return 0, 0, setup.Wrong("a table that Leaf also draws on cannot be a stripe; use it alone, or use id_segment")
		}
		if row.Step < 1 {
			row.Step = cfg.Step
		}
		skips := row.MissedFailovers
		if row.Max < seen {
			skips = max(skips, 1)
		}
		low = max(row.Max, seen, 0)
		extra := siblingMargin(row, cfg.FailoverSkip)
		if row.MissedFailovers > 0 {
			extra += row.Lost
		}
		if room := ceiling - low - extra; skips > room/cfg.FailoverSkip || size(row) > room-skips*cfg.FailoverSkip {
			return 0, 0, setup.Wrong("the counter is at %d and would pass 63 bits; use a new tag", low)
		}
		low += skips*cfg.FailoverSkip + extra
		high = low + size(row)
		if swapped, err := store.SwapCounter(ctx, row, high); err != nil {
			return 0, 0, err
		} else if !swapped {
			continue
		}
		c.highest[stripe].Store(max(high, c.highest[stripe].Load()))
		if skips > 0 {
			c.skips.Add(1)
			c.logger.Warn("skipped a counter ahead, since its store may have lost updates",
				"stripe", stripe, "found", row.Max, "seen_before", seen, "failovers", row.MissedFailovers, "now", low)
		}
		return low, high, nil
	}
	return 0, 0, ctx.Err()
}

// siblingMargin is added to the skip after a failover. Two replicas that are
// promoted in turn may know nothing of each other, and equal skips would give
// them the same ids. So the margin grows with the time, by a whole skip an hour
// and by at least 1 a millisecond, and starts again at 0 when it reaches a skip.
func siblingMargin(row Row, skip int64) int64 {
	if row.MissedFailovers == 0 {
		return 0
	}
	period := min(skip, time.Hour.Milliseconds())
	return max(row.Now.UnixMilli(), 0) % period * (skip / period)
}

// Stats is a snapshot of one counter.
type Stats struct {
	Tag string
	// Left counts the buffered ids, and Step is the size of the last range.
	Left, Step int64
	// Fetches counts ranges, FetchFailures failed tries, and Waits calls that had to wait for the store.
	Fetches, FetchFailures, Waits int64
	// Skips counts the jumps that this process made, after a failover or by hand.
	Skips int64
	// Err is the last fetch's error. While it is set, the counter is living on its buffer.
	Err error
}

// Stats returns a snapshot.
func (c *Counter) Stats() Stats {
	b := c.buffer.Stats()
	return Stats{
		Tag: c.tag, Left: b.Left, Step: b.Size, Fetches: b.Fetches, FetchFailures: b.Failures, Waits: b.Waits,
		Skips: c.skips.Load(), Err: b.Err,
	}
}
