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
// whose source has been chosen, it is one clock read and one atomic operation.
func (g *issuer) claim(ctx context.Context, gene int, want int64) (run, error) {
	if ctx.Err() == nil && g.clock.stillChecked() {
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

func (g *issuer) claimSlowly(ctx context.Context, gene int, want int64) (run, error) {
	var moved reading // the first reading that showed the clock's current millisecond
	for waits := 0; ; waits++ {
		choice := g.chooseSource()
		if g.closed.Load() {
			return run{}, ErrClosed
		}
		if err := ctx.Err(); err != nil {
			return run{}, err
		}
		if choice.reason != "" && g.fallback != nil && choice.span != nil {
			if r, err := g.fromFallback(ctx, choice, gene, want, buffer.Patience{For: briefWait, Failures: 1}); err == nil {
				return r, nil
			}
		}
		if choice.span != nil {
			if r := choice.span.take(gene, choice.from, choice.through, want); r.count > 0 {
				g.publish(choice, choice.spanMode())
				return r, nil
			}
		}
		if choice.span == nil || choice.final {
			if g.span.Load() != choice.span && choice.final {
				continue // sealed just now, in favour of a new one
			}
			return g.lastResort(ctx, choice, gene, want)
		}
		if g.renewer != nil && choice.through >= choice.span.end.Load()-1 {
			g.renewer.kick()
		}
		if waits == 0 || choice.now.wall != moved.wall {
			moved = choice.now
		} else if choice.reason == "" && choice.now.before-moved.after > g.stallLimit() {
			g.stalledSince.Store(int64(moved.after))
			g.stalledAt.Store(moved.wall)
		}
		time.Sleep(choice.now.left)
	}
}

func (g *issuer) stallLimit() time.Duration {
	if g.fallback != nil {
		return briefStall
	}
	return g.cfg.ClockTolerance
}

func (choice sourceChoice) spanMode() Mode {
	if choice.reason == "" {
		return ModeClock
	}
	return ModeReserve
}

func (g *issuer) fromFallback(ctx context.Context, choice sourceChoice, gene int, want int64, patience buffer.Patience) (run, error) {
	r, err := g.fallback.buffer.Wait(ctx, gene, want, patience)
	if err == nil {
		g.publish(choice, ModeSegment)
	}
	return g.fallback.run(r), err
}

// lastResort is reached when the span has nothing to give.
func (g *issuer) lastResort(ctx context.Context, choice sourceChoice, gene int, want int64) (run, error) {
	err := g.explain(choice)
	if g.fallback != nil {
		r, fallbackErr := g.fromFallback(ctx, choice, gene, want, g.fallback.patience())
		if fallbackErr == nil {
			return r, nil
		}
		err = errors.Join(fmt.Errorf("%w: the fallback's range is used up; retry once its store is back: %w", ErrExhausted, fallbackErr), err)
	}
	if g.closed.Load() {
		return run{}, ErrClosed
	}
	if ctx.Err() == nil {
		g.publish(choice, ModeStopped)
	}
	return run{}, err
}

// explain says why the span cannot be used. It returns nil if there never is one.
func (g *issuer) explain(choice sourceChoice) error {
	switch {
	case g.cfg.Machine == nil:
		return nil
	case choice.reason == ReasonOutOfRange:
		return g.fields.checkTime(choice.now.wall)
	case g.renewer == nil || (choice.span == nil && choice.reason == ReasonClockSteppedBack):
		return &ClockError{Offset: millis(choice.offset), cause: choice.reason}
	}
	err := fmt.Errorf("%w: the machine lease is used up; retry once another is granted", ErrExhausted)
	if t := g.renewer.trouble.Load(); t != nil {
		err = fmt.Errorf("%w: %w", err, t.err)
	}
	return err
}

// publish opens the fast path for the rest of the millisecond of the choice, and logs a change of mode.
func (g *issuer) publish(choice sourceChoice, mode Mode) {
	if mode == ModeClock || mode == ModeReserve {
		g.from.Store(choice.from)
		g.through.Store(choice.through)
	}
	before := Mode(g.mode.Swap(int32(mode)))
	if mode == ModeStopped {
		g.clock.forgetCheck()
	} else {
		g.clock.markChecked(choice.now, mode != ModeSegment && !g.cfg.Layout.HashKeys)
	}
	switch {
	case mode == before:
	case mode == ModeClock || choice.reason == ReasonSegmentsOnly && mode == ModeSegment:
		g.cfg.Logger.Info("order numbers changed mode", "mode", mode.String())
	default:
		g.cfg.Logger.Warn("order numbers changed mode", "mode", mode.String(), "reason", choice.reason, "clock_offset", millis(choice.offset))
		if g.renewer != nil {
			g.renewer.kick()
		}
	}
}
