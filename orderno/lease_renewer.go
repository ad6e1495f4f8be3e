package orderno

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"
)

const (
	firstRetry = 100 * time.Millisecond
	lastRetry  = 2 * time.Second
	// startTries is how often a store may fail before the start goes on without it.
	startTries = 3
)

// trouble is why the last round with the lease store failed.
type trouble struct {
	reason Reason
	err    error
}

// leaseRenewer keeps a generator supplied with a lease, in the background.
type leaseRenewer struct {
	leaseClient
	trouble  atomic.Pointer[trouble]
	renewals atomic.Int64
	kicks    chan struct{}
	done     chan struct{}
}

// kick asks for a round ahead of time.
func (r *leaseRenewer) kick() {
	select {
	case r.kicks <- struct{}{}:
	default:
	}
}

// start returns the trouble that is left after a few rounds. Without a
// fallback it waits out the hold after a failover, which ends by itself.
func (r *leaseRenewer) start(ctx context.Context) *trouble {
	for failures := 0; ; {
		t := r.round(ctx)
		pause := firstRetry
		switch {
		case t == nil:
			return nil
		case t.reason == ReasonFailover && r.g.fallback == nil:
			pause = time.Second
		case t.reason == ReasonStoreDown:
			failures++
			if failures == startTries || (r.g.fallback != nil && errors.Is(t.err, context.DeadlineExceeded)) {
				return t
			}
		default:
			return t
		}
		if !sleep(ctx, pause, nil) {
			return &trouble{t.reason, fmt.Errorf("%w: %w", t.err, ctx.Err())}
		}
	}
}

func (r *leaseRenewer) run(ctx context.Context) {
	defer close(r.done)
	renew := r.g.cfg.Lease.Renew
	for retry := firstRetry; ; {
		var awake bool
		if r.trouble.Load() == nil {
			retry = firstRetry
			gap := min(firstRetry, renew) // however often it is kicked
			awake = sleep(ctx, gap, nil) && sleep(ctx, renew-gap, r.kicks)
		} else {
			awake = sleep(ctx, min(retry/2+rand.N(retry/2), renew), nil)
			retry = min(2*retry, lastRetry)
		}
		if !awake {
			return
		}
		r.round(ctx)
		if f := r.g.fallback; f != nil && f.conflict.Load() == nil {
			if err := f.bind(ctx); err != nil {
				r.g.cfg.Logger.Error("the fallback is switched off", "error", err)
			}
		}
	}
}

func (r *leaseRenewer) round(ctx context.Context) *trouble {
	bounded, cancel := context.WithTimeout(ctx, r.g.cfg.StoreTimeout)
	defer cancel()
	t := r.renewOrTake(bounded)
	if t != nil && ctx.Err() != nil {
		return t
	}
	switch before := r.trouble.Swap(t); {
	case t != nil && (before == nil || before.reason != t.reason):
		r.g.cfg.Logger.Warn("cannot take or renew a machine lease", "reason", t.reason, "error", t.err)
	case t == nil && before != nil:
		r.g.cfg.Logger.Info("the machine lease is in order again")
	}
	if t == nil {
		r.renewals.Add(1)
	}
	r.g.clock.forgetCheck()
	return t
}

// sleep returns false if ctx ends first.
func sleep(ctx context.Context, d time.Duration, wake <-chan struct{}) bool {
	select {
	case <-time.After(d):
	case <-wake:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
