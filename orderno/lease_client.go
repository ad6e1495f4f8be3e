package orderno

import (
	"context"
	cryptorand "crypto/rand"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/shardgene/shardgene/orderno/internal/setup"
)

const layoutRemedy = "a space keeps its layout for ever, so correct the layout or use another Space"

// leaseClient takes, renews and releases leases. One goroutine uses it at a time.
//
// A machine id's mark is its Lease.ReservedUntil in the store. It lies above every
// number of that id, and a span is granted only above the mark. So spans never overlap:
//  1. Taking or renewing is one compare-and-set, and only a confirmed one extends a span.
//  2. A mark is raised from the store's time, never from the local clock.
//  3. A mark is lowered only by its owner, after sealing, and not below the span's start.
//  4. After a failover, every mark counts as at least what the old server could have granted.
type leaseClient struct {
	g     *issuer
	store LeaseStore

	registered bool
	held       *grant
	// unconfirmed is a take whose answer was lost. Nothing was issued from it.
	unconfirmed *grant

	failoverAt    time.Time
	failoverHeard int64
}

// grant is a lease as the client knows it. Times are milliseconds since the epoch.
type grant struct {
	id         int
	token      string
	start, end int64
	failoverAt time.Time
	span       *span
}

func storeDown(err error) *trouble {
	reason := ReasonStoreDown
	if errors.Is(err, ErrSetup) {
		reason = ReasonSetup
	}
	return &trouble{reason, fmt.Errorf("orderno: lease store: %w", err)}
}

func (c *leaseClient) milli(t time.Time) int64 { return t.UnixMilli() - c.g.fields.epochMilli }

func (c *leaseClient) renewOrTake(ctx context.Context) *trouble {
	if !c.registered {
		if err := setup.Agree(ctx, c.store, "layout/"+c.g.cfg.Space, c.g.cfg.Layout.String(), layoutRemedy); err != nil {
			return storeDown(err)
		}
		c.registered = true
	}
	for ctx.Err() == nil {
		step := c.take
		if c.held != nil {
			step = c.renew
		}
		if done, t := step(ctx); done || t != nil {
			return t
		}
	}
	return storeDown(ctx.Err())
}

// read returns a snapshot whose time can be followed.
func (c *leaseClient) read(ctx context.Context, first, last int) (LeaseSnapshot, *trouble) {
	g := c.g
	sent := g.clock.read()
	seen, err := c.store.ReadLeases(ctx, g.cfg.Space, first, last)
	if err != nil {
		return seen, storeDown(err)
	}
	s := sample{store: c.milli(seen.Now), sent: sent, back: g.clock.read()}
	if s.back.after-sent.before > g.cfg.StoreTimeout {
		return seen, storeDown(context.DeadlineExceeded) // paused meanwhile: the time is stale
	}
	switch follow, leap := g.storeClock.observe(s); {
	case !follow && leap == 0:
		return seen, &trouble{ReasonClockStrayed, &ClockError{Offset: millis(s.offset()), cause: ReasonClockStrayed}}
	case !follow:
		return seen, &trouble{ReasonStoreClock, fmt.Errorf("%w: the lease store's clock leapt by %v; correct it", ErrClock, millis(leap))}
	case leap < 0:
		// All clocks were ahead, so the span is in the future.
		g.latestWall.Store(s.store)
		c.held = nil
		g.replaceSpan(nil)
	}
	if err := g.fields.checkTime(s.store); err != nil {
		return seen, &trouble{ReasonStoreClock, err}
	}
	return seen, nil
}

func (s LeaseSnapshot) lease(id int) Lease {
	for _, lease := range s.Leases {
		if lease.Machine == id {
			return lease
		}
	}
	return Lease{Machine: id}
}

func (c *leaseClient) renew(ctx context.Context) (done bool, t *trouble) {
	held, cfg := c.held, &c.g.cfg
	seen, t := c.read(ctx, held.id, held.id)
	if t != nil || c.held == nil {
		return false, t
	}
	lease, now := seen.lease(held.id), c.milli(seen.Now)
	// A new server may have lost the grant to a successor, unless the lease cannot have run out.
	doubtful := !seen.FailoverAt.Equal(held.failoverAt) && now+cfg.ClockTolerance.Milliseconds() >= held.end
	if lease.Owner != held.token || doubtful {
		cfg.Logger.Warn("lost the machine lease; its span stays in use until another is taken", "machine", held.span.machine)
		c.held = nil
		return false, nil
	}
	end := max(held.end, c.milli(lease.ReservedUntil), now+cfg.Lease.Window.Milliseconds())
	lease.ReservedUntil = c.g.fields.timeAt(end)
	if swapped, err := c.store.SwapLease(ctx, cfg.Space, seen, lease); err != nil {
		return false, storeDown(err)
	} else if !swapped {
		return false, nil
	}
	held.end, held.failoverAt = end, seen.FailoverAt
	held.span.end.Store(end)
	return true, nil
}

func (c *leaseClient) take(ctx context.Context) (done bool, t *trouble) {
	g, cfg := c.g, &c.g.cfg
	first := cfg.Datacenter<<g.fields.machine.bits | cfg.Lease.FirstMachine
	seen, t := c.read(ctx, first, first+cfg.Lease.Machines-1)
	if t != nil {
		return false, t
	}
	now, floor := c.milli(seen.Now), int64(1)
	if !seen.FailoverAt.IsZero() {
		floor = max(floor, c.failoverBy(seen)+(max(seen.LongestWindow, cfg.Lease.Window)+cfg.ClockTolerance).Milliseconds())
		if now <= floor {
			return false, &trouble{ReasonFailover,
				fmt.Errorf("%w: the lease store has moved to another server, which grants none for %v more; wait, or set a Fallback",
					ErrNoMachine, millis(floor-now))}
		}
	}
	lease, start, ok := c.choose(seen, first, now)
	if !ok && cfg.Lease.Machines == 1 {
		return false, &trouble{ReasonNoMachine,
			fmt.Errorf("%w: another generator holds machine id %d, which is free %v after a crash; retry, or give each an id of its own",
				ErrNoMachine, cfg.Lease.FirstMachine, cfg.Lease.Window)}
	}
	if !ok {
		return false, &trouble{ReasonNoMachine,
			fmt.Errorf("%w: all %d from %d are leased, and a crashed holder's is free after %v; retry, widen the range, or set a Fallback",
				ErrNoMachine, cfg.Lease.Machines, cfg.Lease.FirstMachine, cfg.Lease.Window)}
	}
	taken := &grant{
		id: lease.Machine, token: cryptorand.Text(), failoverAt: seen.FailoverAt,
		start: max(start, floor), end: now + cfg.Lease.Window.Milliseconds(),
	}
	lease.Owner, lease.ReservedUntil = taken.token, g.fields.timeAt(taken.end)
	if swapped, err := c.store.SwapLease(ctx, cfg.Space, seen, lease); err != nil {
		c.unconfirmed = taken
		return false, storeDown(err)
	} else if !swapped {
		return false, nil
	}
	taken.span = newSpan(&g.fields, cfg.Datacenter, taken.id&int(g.fields.machine.max), taken.start, taken.end)
	c.held, c.unconfirmed = taken, nil
	g.replaceSpan(taken.span)
	cfg.Logger.Info("took a machine lease", "machine", taken.span.machine, "store", c.store.SourceName())
	return true, nil
}

// failoverBy returns a time by which the failover had happened. That is when
// this client first heard of it, if the new server's clock dated it later.
func (c *leaseClient) failoverBy(seen LeaseSnapshot) int64 {
	if !seen.FailoverAt.Equal(c.failoverAt) {
		c.failoverAt, c.failoverHeard = seen.FailoverAt, c.milli(seen.Now)
	}
	return min(c.milli(seen.FailoverAt), c.failoverHeard)
}

// choose returns a free id and the start of its next span. It looks from a
// random place, so that generators that start together seldom compete.
func (c *leaseClient) choose(seen LeaseSnapshot, first int, now int64) (chosen Lease, start int64, ok bool) {
	cfg := &c.g.cfg
	// An id that was let go is safe at once, though its last numbers may be dated
	// a little ahead. This bound keeps a span's start below its end.
	start = now + (cfg.ClockTolerance + cfg.Lease.Borrow).Milliseconds() + 2
	if u := c.unconfirmed; u != nil && seen.lease(u.id).Owner == u.token && u.start < start {
		return seen.lease(u.id), u.start, true
	}
	byID := make(map[int]Lease, len(seen.Leases))
	for _, lease := range seen.Leases {
		byID[lease.Machine] = lease
	}
	for n, from := 0, rand.N(cfg.Lease.Machines); n < cfg.Lease.Machines; n++ {
		id := first + (from+n)%cfg.Lease.Machines
		lease := byID[id]
		lease.Machine = id
		switch mark := max(c.milli(lease.ReservedUntil), c.g.floor); {
		case mark < now:
			return lease, mark, true
		case lease.Owner == "" && mark < start:
			chosen, start, ok = lease, mark, true
		}
	}
	return chosen, start, ok
}

// release frees the id, whose span is sealed and was not used from the millisecond unused on.
func (c *leaseClient) release(ctx context.Context, unused int64) error {
	mine := c.held
	if mine == nil {
		mine = c.unconfirmed
		if mine == nil {
			return nil
		}
		unused = mine.start
	}
	for ctx.Err() == nil {
		seen, err := c.store.ReadLeases(ctx, c.g.cfg.Space, mine.id, mine.id)
		if err != nil {
			return err
		}
		lease := seen.lease(mine.id)
		if lease.Owner != mine.token {
			return nil
		}
		lease.Owner, lease.ReservedUntil = "", c.g.fields.timeAt(unused)
		if swapped, err := c.store.SwapLease(ctx, c.g.cfg.Space, seen, lease); swapped || err != nil {
			return err
		}
	}
	return ctx.Err()
}
