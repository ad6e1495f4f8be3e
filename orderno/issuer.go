package orderno

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/shardgene/shardgene/internal/machines"
)

// issuer issues a Generator's numbers from one machine source and one fallback.
type issuer struct {
	cfg        Config
	fields     fields
	clock      clock
	storeClock storeClock
	renewer    *leaseRenewer // nil without a lease store
	fallback   *fallback     // nil without one
	// floor is the millisecond above the numbers that this process has issued under a fixed id, which no store knows of.
	floor int64

	span      atomic.Pointer[span]
	fixedOnce sync.Once
	// latestWall is the latest millisecond that the clock has shown while it was trusted.
	latestWall atomic.Int64
	// stalledAt is a millisecond in which the clock was found to stand still, since stalledSince.
	stalledAt, stalledSince atomic.Int64
	// The source that was chosen for the current millisecond, for the fast path.
	mode          atomic.Int32
	from, through atomic.Int64

	closed atomic.Bool
	stop   context.CancelFunc
}

// newIssuer takes a config whose defaults are not yet filled in.
func newIssuer(ctx context.Context, cfg Config, floor int64) (*issuer, error) {
	cfg = cfg.withDefaults()
	if err := cfg.validate(); err != nil {
		return nil, err
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	g := &issuer{cfg: cfg, fields: cfg.Layout.fields(), floor: floor}
	g.clock.now, g.clock.epochMilli, g.clock.born = cfg.Now, g.fields.epochMilli, time.Now()
	g.storeClock.tolerance, g.storeClock.settle = cfg.ClockTolerance.Milliseconds(), cfg.Lease.Window
	g.stalledAt.Store(math.MinInt64)
	g.latestWall.Store(-sealed)
	if store, ok := cfg.Machine.(LeaseStore); ok {
		g.renewer = &leaseRenewer{leaseClient: leaseClient{g: g, store: store}, kicks: make(chan struct{}, 1), done: make(chan struct{})}
	}
	if stores := cfg.fallbackStores(); len(stores) > 0 {
		g.fallback = newFallback(g, stores)
	}
	if err := g.start(ctx); err != nil {
		_ = g.closeWithin(ctx) // a lease that cannot be freed runs out
		return nil, err
	}
	if g.renewer != nil {
		var life context.Context
		life, g.stop = context.WithCancel(context.Background())
		go g.renewer.run(life)
	}
	return g, nil
}

// start succeeds if either source can issue numbers and neither is set up wrongly.
func (g *issuer) start(ctx context.Context) error {
	var machineErr, fallbackErr error
	if g.renewer != nil {
		if t := g.renewer.start(ctx); t != nil {
			machineErr = t.err
		}
	}
	if g.fallback != nil && !errors.Is(machineErr, ErrSetup) {
		if err := g.fallback.start(ctx); err != nil {
			fallbackErr = fmt.Errorf("orderno: fallback store: %w", err)
		}
	}
	if _, fixed := g.cfg.Machine.(Fixed); fixed {
		if choice := g.chooseSource(); choice.reason != "" {
			machineErr = g.explain(choice)
		}
	}
	err := errors.Join(machineErr, fallbackErr)
	machineWorks, fallbackWorks := g.cfg.Machine != nil && machineErr == nil, g.fallback != nil && fallbackErr == nil
	if machineWorks && errors.Is(fallbackErr, machines.ErrTaken) {
		return nil // the lease serves, and Stats tells that the fallback does not
	}
	if (machineWorks || fallbackWorks) && !errors.Is(err, ErrSetup) {
		return nil
	}
	return err
}

// fixedSpan begins at the first reading of the clock that is not known to be
// wrong. A predecessor may have used that millisecond, but none after it.
func (g *issuer) fixedSpan(now int64) *span {
	g.fixedOnce.Do(func() {
		machine, _ := g.cfg.Machine.(Fixed)
		g.span.Store(newSpan(&g.fields, g.cfg.Datacenter, int(machine), now+1, g.fields.time.max+1))
	})
	return g.span.Load()
}

// replaceSpan seals the old span after callers can find the new one.
func (g *issuer) replaceSpan(s *span) {
	if old := g.span.Swap(s); old != nil {
		old.seal()
	}
}

// closeWithin frees the machine id, within Config.StoreTimeout. It is called once, by whoever has taken the issuer out of use.
func (g *issuer) closeWithin(ctx context.Context) error {
	g.closed.Store(true)
	g.clock.forgetCheck()
	ctx, cancel := context.WithTimeout(ctx, g.cfg.StoreTimeout)
	defer cancel()

	await := func(done <-chan struct{}) error {
		select {
		case <-done:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	var fetched <-chan struct{}
	var err error
	if g.fallback != nil {
		fetched = g.fallback.buffer.Close()
	}
	if g.stop != nil {
		g.stop()
		err = await(g.renewer.done)
	}
	g.fixedOnce.Do(func() {})
	var unused int64
	if s := g.span.Swap(nil); s != nil {
		if unused = s.seal(); unused > s.start && g.renewer == nil {
			g.floor = unused
		}
	}
	if g.renewer != nil && err == nil {
		// On a goroutine of its own, because SQLite's wait for a lock ignores the context.
		released := make(chan error, 1)
		go func() { released <- g.renewer.release(ctx, unused) }()
		select {
		case err = <-released:
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	// After a small step back, numbers were issued ahead of the clock. A successor with the
	// same Fixed id would issue them again, so wait until the clock has passed them.
	if _, fixed := g.cfg.Machine.(Fixed); fixed {
		if behind := millis(unused - 1 - g.clock.read().wall); behind > 0 && behind <= g.cfg.MaxStepBack {
			sleep(ctx, behind, nil)
		}
	}
	if fetched != nil && err == nil {
		err = await(fetched)
	}
	if err != nil {
		return fmt.Errorf("orderno: closed, but not cleanly: %w", err)
	}
	return nil
}
