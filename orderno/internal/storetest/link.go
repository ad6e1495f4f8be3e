// Package storetest has the contract that every store must pass, and the means to inject faults.
package storetest

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/orderno/segment"
)

// ErrInjected is the error of a call that a Link made fail.
var ErrInjected = errors.New("injected fault")

// Quiet returns a logger that discards.
func Quiet() *slog.Logger { return slog.New(slog.DiscardHandler) }

// Link is one process's way to a store, on which faults can be switched at any time.
type Link struct {
	Leases   orderno.LeaseStore
	Counters segment.Store

	// Down fails calls at once, and Hung when their context ends.
	Down, Hung atomic.Bool
	// LostReplies is the number of coming swaps that commit and then report an error.
	LostReplies atomic.Int64
	// Delay passes before each swap and again after it. Skew is added to the store's time.
	Delay, Skew Duration
}

// Duration is an atomic time.Duration.
type Duration struct{ n atomic.Int64 }

// Set stores d.
func (a *Duration) Set(d time.Duration) { a.n.Store(int64(d)) }

// Get loads the duration.
func (a *Duration) Get() time.Duration { return time.Duration(a.n.Load()) }

func (l *Link) pass(ctx context.Context, delay time.Duration) error {
	switch {
	case l.Down.Load():
		return ErrInjected
	case l.Hung.Load():
		<-ctx.Done()
	case delay > 0:
		select {
		case <-time.After(delay):
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

func (l *Link) swap(ctx context.Context, call func() (bool, error)) (bool, error) {
	if err := l.pass(ctx, l.Delay.Get()); err != nil {
		return false, err
	}
	swapped, err := call()
	if n := l.LostReplies.Load(); swapped && n > 0 && l.LostReplies.CompareAndSwap(n, n-1) {
		return false, ErrInjected
	}
	if err := l.pass(ctx, l.Delay.Get()); err != nil {
		return false, err
	}
	return swapped, err
}

// SourceName returns "link".
func (*Link) SourceName() string { return "link" }

// Record passes the call on.
func (l *Link) Record(ctx context.Context, key, value string) (string, error) {
	if err := l.pass(ctx, 0); err != nil {
		return "", err
	}
	if l.Leases != nil {
		return l.Leases.Record(ctx, key, value)
	}
	return l.Counters.Record(ctx, key, value)
}

// ReadLeases passes the call on.
func (l *Link) ReadLeases(ctx context.Context, space string, first, last int) (orderno.LeaseSnapshot, error) {
	if err := l.pass(ctx, 0); err != nil {
		return orderno.LeaseSnapshot{}, err
	}
	seen, err := l.Leases.ReadLeases(ctx, space, first, last)
	seen.Now = seen.Now.Add(l.Skew.Get())
	return seen, err
}

// SwapLease passes the call on.
func (l *Link) SwapLease(ctx context.Context, space string, seen orderno.LeaseSnapshot, lease orderno.Lease) (bool, error) {
	return l.swap(ctx, func() (bool, error) { return l.Leases.SwapLease(ctx, space, seen, lease) })
}

// ReadCounter passes the call on.
func (l *Link) ReadCounter(ctx context.Context, tag string) (segment.Row, error) {
	if err := l.pass(ctx, 0); err != nil {
		return segment.Row{}, err
	}
	row, err := l.Counters.ReadCounter(ctx, tag)
	row.Now = row.Now.Add(l.Skew.Get())
	return row, err
}

// SwapCounter passes the call on.
func (l *Link) SwapCounter(ctx context.Context, seen segment.Row, newMax int64) (bool, error) {
	return l.swap(ctx, func() (bool, error) { return l.Counters.SwapCounter(ctx, seen, newMax) })
}
