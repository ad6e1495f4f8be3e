package orderno

import (
	"context"
	"sync/atomic"
	"time"
)

type reason int32

const (
	clockSteppedBack reason = iota + 1
	clockStalled
)

// Generator issues numbers. It is safe for any number of goroutines, and takes
// no lock and allocates nothing to issue one. Numbers of one gene rise.
type Generator struct {
	cfg    Config
	fields fields
	clock  clock
	span   *span
	// high is the latest millisecond that the clock has shown.
	high   atomic.Int64
	closed atomic.Bool
}

// New starts a generator. The context covers only the start.
func New(ctx context.Context, cfg Config) (*Generator, error) {
	cfg = cfg.withDefaults()
	if err := cfg.validate(); err != nil {
		return nil, err
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	g := &Generator{cfg: cfg, fields: cfg.Layout.fields()}
	g.clock.now, g.clock.epochMilli, g.clock.born = cfg.Now, g.fields.epochMilli, time.Now()
	now := g.clock.read().wall
	if err := g.fields.checkTime(now); err != nil {
		return nil, err
	}
	g.high.Store(now)
	// A predecessor may have used this millisecond, but none after it.
	machine, _ := cfg.Machine.(Fixed)
	g.span = newSpan(&g.fields, cfg.Datacenter, int(machine), now+1, g.fields.time.max+1)
	return g, nil
}

// Layout returns the generator's layout, with its widths filled in.
func (g *Generator) Layout() Layout { return g.cfg.Layout }

// Close stops the generator. Later calls for numbers return [ErrClosed].
func (g *Generator) Close() error {
	if !g.closed.Swap(true) {
		g.span.seal()
	}
	return nil
}

func (g *Generator) claim(ctx context.Context, gene int, want int64) (run, error) {
	if ctx.Err() == nil && g.clock.stillVetted() {
		high := g.high.Load()
		if r := g.span.take(gene, high, high, want); r.count > 0 {
			return r, nil
		}
	}
	moved := g.clock.read()
	for {
		if g.closed.Load() {
			return run{}, ErrClosed
		}
		if err := ctx.Err(); err != nil {
			return run{}, err
		}
		// Loaded before the clock is read, or a slow caller would see a step back.
		high := g.high.Load()
		now := g.clock.read()
		if back := millis(high - now.wall); back > g.cfg.MaxStepBack {
			return run{}, &ClockError{Offset: -back, cause: clockSteppedBack}
		}
		if err := g.fields.checkTime(now.wall); err != nil {
			return run{}, err
		}
		high = raise(&g.high, now.wall)
		g.clock.vet(now)
		if r := g.span.take(gene, high, high, want); r.count > 0 {
			return r, nil
		}
		if now.wall != moved.wall {
			moved = now
		} else if still := now.before - moved.after; still > g.cfg.ClockTolerance {
			return run{}, &ClockError{Offset: -still, cause: clockStalled}
		}
		time.Sleep(now.left)
	}
}
