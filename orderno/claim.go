package orderno

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/shardgene/shardgene/orderno/internal/buffer"
)

const (
	// briefWait is how long a fetch is waited for while the lease could serve instead.
	briefWait = 250 * time.Millisecond
	// briefStall is how long a clock may stand still while a fallback could serve instead.
	briefStall = 100 * time.Millisecond
)

// claim gets at least one and at most want positions. Within a millisecond
// that has been judged, it is one clock read and one atomic operation.
func (g *Generator) claim(ctx context.Context, gene int, want int64) (run, error) {
	if ctx.Err() == nil && g.clock.stillVetted() {
		var r run
		if Mode(g.mode.Load()) == ModeSegment {
			r = g.fallback.run(g.fallback.buffer.Take(gene, want))
		} else if s := g.span.Load(); s != nil {
			r = s.take(gene, g.from.Load(), g.through.Load(), want)
		}
		if r.count > 0 {
			return r, nil
		}
	}
	return g.claimSlowly(ctx, gene, want)
}

func (g *Generator) claimSlowly(ctx context.Context, gene int, want int64) (run, error) {
	var moved reading // the first that showed the clock's current millisecond
	for waits := 0; ; waits++ {
		v := g.judge()
		if g.closed.Load() {
			return run{}, ErrClosed
		}
		if err := ctx.Err(); err != nil {
			return run{}, err
		}
		if v.reason != "" && g.fallback != nil && v.span != nil {
			if r, err := g.fromFallback(ctx, v, gene, want, buffer.Patience{For: briefWait, Failures: 1}); err == nil {
				return r, nil
			}
		}
		if v.span != nil {
			if r := v.span.take(gene, v.from, v.through, want); r.count > 0 {
				g.publish(v, v.spanMode())
				return r, nil
			}
		}
		if v.span == nil || v.final {
			if g.span.Load() != v.span && v.final {
				continue // sealed just now, in favour of a new one
			}
			return g.lastResort(ctx, v, gene, want)
		}
		if g.keeper != nil && v.through >= v.span.end.Load()-1 {
			g.keeper.kick()
		}
		if waits == 0 || v.now.wall != moved.wall {
			moved = v.now
		} else if v.reason == "" && v.now.before-moved.after > g.stallLimit() {
			g.stalledSince.Store(int64(moved.after))
			g.stalledAt.Store(moved.wall)
		}
		time.Sleep(v.now.left)
	}
}

func (g *Generator) stallLimit() time.Duration {
	if g.fallback != nil {
		return briefStall
	}
	return g.cfg.ClockTolerance
}

func (v verdict) spanMode() Mode {
	if v.reason == "" {
		return ModeClock
	}
	return ModeReserve
}

func (g *Generator) fromFallback(ctx context.Context, v verdict, gene int, want int64, patience buffer.Patience) (run, error) {
	r, err := g.fallback.buffer.Wait(ctx, gene, want, patience)
	if err == nil {
		g.publish(v, ModeSegment)
	}
	return g.fallback.run(r), err
}

// lastResort is reached when the span has nothing to give.
func (g *Generator) lastResort(ctx context.Context, v verdict, gene int, want int64) (run, error) {
	err := g.explain(v)
	if g.fallback != nil {
		r, fallbackErr := g.fromFallback(ctx, v, gene, want, g.fallback.patience())
		if fallbackErr == nil {
			return r, nil
		}
		err = errors.Join(fmt.Errorf("%w: the fallback's range is used up; retry once its store is back: %w", ErrExhausted, fallbackErr), err)
	}
	if g.closed.Load() {
		return run{}, ErrClosed
	}
	if ctx.Err() == nil {
		g.publish(v, ModeStopped)
	}
	return run{}, err
}

// explain says why the span cannot be used. It returns nil if there never is one.
func (g *Generator) explain(v verdict) error {
	switch {
	case g.cfg.Machine == nil:
		return nil
	case v.reason == ReasonOutOfRange:
		return g.fields.checkTime(v.now.wall)
	case g.keeper == nil || (v.span == nil && v.reason == ReasonClockSteppedBack):
		return &ClockError{Offset: millis(v.offset), cause: v.reason}
	}
	err := fmt.Errorf("%w: the machine lease is used up; retry once another is granted", ErrExhausted)
	if t := g.keeper.trouble.Load(); t != nil {
		err = fmt.Errorf("%w: %w", err, t.err)
	}
	return err
}

// publish opens the fast path for the rest of the verdict's millisecond, and logs a change of mode.
func (g *Generator) publish(v verdict, mode Mode) {
	if mode == ModeClock || mode == ModeReserve {
		g.from.Store(v.from)
		g.through.Store(v.through)
	}
	before := Mode(g.mode.Swap(int32(mode)))
	if mode == ModeStopped {
		g.clock.unvet()
	} else {
		g.clock.vet(v.now, mode != ModeSegment && !g.cfg.Layout.HashKeys)
	}
	switch {
	case mode == before:
	case mode == ModeClock || v.reason == ReasonSegmentsOnly && mode == ModeSegment:
		g.cfg.Logger.Info("order numbers changed mode", "mode", mode.String())
	default:
		g.cfg.Logger.Warn("order numbers changed mode", "mode", mode.String(), "reason", v.reason, "clock_offset", millis(v.offset))
		if g.keeper != nil {
			g.keeper.kick()
		}
	}
}
