// Package buffer hands out values from one range while it loads the next.
//
// Invariants:
//  1. No value is handed out before Fetch has returned its range.
//  2. Within a lane, each value of a range goes to one caller.
//  3. At most one fetch is in flight, and no caller's context can end it.
package buffer

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"sync"
	"sync/atomic"
	"time"
)

// ErrClosed is returned after Close.
var ErrClosed = errors.New("buffer: closed")

// Range is Count values, Stride apart.
type Range struct{ First, Count, Stride int64 }

// Config configures a Buffer.
type Config struct {
	// Fetch reserves about want values; with zero, as few as it likes. An error
	// that matches setup.ErrWrong is final, and any other is retried.
	Fetch func(ctx context.Context, want int64) (Range, error)
	// Lanes is the number of users that each go through every range by themselves.
	Lanes int
	// PrefetchAt is the share of a range that is used when the next is fetched.
	PrefetchAt float64
	// Horizon is how long a range should last, if it can with at most MaxSize values.
	Horizon time.Duration
	MaxSize int64
	// MaxAge, unless zero, is the age at which Wait replaces a range.
	MaxAge time.Duration
	Logger *slog.Logger
}

type cursor struct {
	atomic.Int64
	_ [56]byte
}

type piece struct {
	Range
	prefetchAt int64
	requested  time.Time
	used       []cursor
}

// Buffer is safe for concurrent use.
type Buffer struct {
	cfg     Config
	current atomic.Pointer[piece]

	life context.Context
	end  context.CancelFunc

	mu       sync.Mutex // guards what follows, and writes to current; never held during a fetch
	next     *piece
	fetching *attempt
	latest   *piece // the last one fetched
	waiting  int64
	stats    Stats
}

// Stats is a snapshot of a Buffer.
type Stats struct {
	// Left counts the values in both ranges, for the lane that has used most.
	Left int64
	// Fresh tells that some of them are not too old.
	Fresh bool
	// Size is that of the last range.
	Size                     int64
	Fetches, Failures, Waits int64
	// Err is the last fetch's error.
	Err error
}

// New fetches nothing yet.
func New(cfg Config) *Buffer {
	b := &Buffer{cfg: cfg}
	b.life, b.end = context.WithCancel(context.Background())
	return b
}

// Take returns up to want values of the current range, or none. It does not block.
func (b *Buffer) Take(lane int, want int64) Range {
	p := b.current.Load()
	if p == nil {
		return Range{}
	}
	r, due := p.take(lane, want)
	if due {
		b.mu.Lock()
		defer b.mu.Unlock()
		if b.current.Load() == p {
			b.fetchLocked()
		}
	}
	return r
}

// take also tells whether this call passed the point of prefetching.
func (p *piece) take(lane int, want int64) (r Range, due bool) {
	end := p.used[lane].Add(want)
	start := end - want
	if start >= p.Count {
		return Range{}, false
	}
	return Range{First: p.First + start*p.Stride, Count: min(end, p.Count) - start, Stride: p.Stride},
		start < p.prefetchAt && end >= p.prefetchAt
}

// Patience limits a wait by the age and the failures of the fetch that it
// waits for, so that in a long outage nobody waits. Zero means no limit.
type Patience struct {
	For      time.Duration
	Failures int
	// AcceptsStale resorts to a range that is too old, once the wait is over.
	AcceptsStale bool
}

// Wait returns at least one value, unless want is zero. When patience runs out it returns the fetch's error.
func (b *Buffer) Wait(ctx context.Context, lane int, want int64, patience Patience) (Range, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for waited := false; ; waited = true {
		if b.life.Err() != nil {
			return Range{}, ErrClosed
		}
		if r, ok := b.takeLocked(lane, want); ok {
			return r, nil
		}
		b.fetchLocked()
		a := b.fetching
		if a == nil {
			return Range{}, ErrClosed // just now
		}
		err := a.outlasts(patience)
		if err == nil {
			if !waited {
				b.stats.Waits++
			}
			err = b.awaitLocked(ctx, a, want, patience)
		}
		if err == nil {
			continue
		}
		if p := b.current.Load(); p != nil && patience.AcceptsStale {
			if r, _ := p.take(lane, want); r.Count > 0 {
				return r, nil
			}
		}
		return Range{}, err
	}
}

func (b *Buffer) olderThan(p *piece, age time.Duration) bool {
	return b.cfg.MaxAge > 0 && time.Since(p.requested) > age
}

func (b *Buffer) takeLocked(lane int, want int64) (Range, bool) {
	for {
		if p := b.current.Load(); p != nil && !b.olderThan(p, b.cfg.MaxAge) {
			if r, due := p.take(lane, want); r.Count > 0 || want == 0 {
				if due || b.olderThan(p, b.cfg.MaxAge/2) {
					b.fetchLocked()
				}
				return r, true
			}
		}
		if b.next == nil {
			return Range{}, false
		}
		b.current.Store(b.next)
		b.next = nil
	}
}

// awaitLocked unlocks until the attempt has news.
func (b *Buffer) awaitLocked(ctx context.Context, a *attempt, want int64, patience Patience) error {
	var expired <-chan time.Time
	if patience.For > 0 {
		expired = time.After(patience.For - time.Since(a.began))
	}
	news := a.news
	b.waiting += want
	b.mu.Unlock()
	select {
	case <-news:
	case <-expired:
	case <-b.life.Done():
	case <-ctx.Done():
	}
	b.mu.Lock()
	b.waiting -= want
	switch {
	case ctx.Err() != nil && a.err != nil:
		return fmt.Errorf("%w; the store last said: %w", ctx.Err(), a.err)
	case ctx.Err() != nil:
		return ctx.Err()
	case a.final:
		return a.err
	}
	return nil
}

// Discard drops the ranges in hand, and the one on its way.
func (b *Buffer) Discard() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.current.Store(nil)
	b.next = nil
	if b.fetching != nil {
		b.fetching.discarded = true
	}
}

// Stats returns a snapshot.
func (b *Buffer) Stats() Stats {
	b.mu.Lock()
	defer b.mu.Unlock()
	stats := b.stats
	for _, p := range []*piece{b.current.Load(), b.next} {
		if p == nil {
			continue
		}
		left := int64(math.MaxInt64)
		for i := range p.used {
			left = min(left, max(p.Count-p.used[i].Load(), 0))
		}
		stats.Left += left
		stats.Fresh = stats.Fresh || (left > 0 && !b.olderThan(p, b.cfg.MaxAge))
	}
	return stats
}

// Close ends all waits, and returns a channel that is closed once no fetch is running.
func (b *Buffer) Close() <-chan struct{} {
	b.end()
	b.Discard()
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.fetching != nil {
		return b.fetching.done
	}
	return b.life.Done()
}
