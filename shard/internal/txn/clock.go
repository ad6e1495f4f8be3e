package txn

import (
	"context"
	"database/sql"
	"sync"
	"time"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/route"
)

// A connection's clock can be stopped for one statement, so that all shards see the same time. A connection
// must never return to its pool in that state. database/sql releases it as soon as its transaction's context
// ends, so that context must not end until the clock is restarted.

const restartTimeout = 5 * time.Second

// clock is the state of a participant's session clock.
type clock struct {
	// stoppable is true if the participant's context cannot end before the clock is restarted.
	stoppable bool

	mu             sync.Mutex
	stopped, ended bool
}

// lifeOf returns the context for a participant's transaction, and the function that ends it.
func (t *Tx) lifeOf(p *participant) (context.Context, context.CancelFunc) {
	if !t.view.HasStamps() {
		return context.WithCancel(t.ctx)
	}
	life, end := context.WithCancel(context.WithoutCancel(t.ctx))
	release := func() {
		p.restartClock(true)
		end()
	}
	stopWatching := context.AfterFunc(t.ctx, release)
	p.clock.stoppable = true
	return life, func() {
		stopWatching()
		release()
	}
}

// StopClocks stops the clock in each of the route's databases, which the transaction must have joined. Call
// restart even after an error.
func (t *Tx) StopClocks(ctx context.Context, r *route.Route, at dialect.Moment) (restart func(), err error) {
	var stopped []*participant
	restart = func() {
		for _, p := range stopped {
			p.restartClock(false)
		}
	}
	if t.ChangedSettings() {
		return restart, nil // the caller may have set the clock, and a restart would undo that
	}
	for to := range r.Targets() {
		p := t.joined(to.DB)
		stopped = append(stopped, p)
		if err := t.Ask(to.DB, func(dialect.Conn) error { return p.stopClock(ctx, at) }); err != nil {
			return restart, fault.OnShard(to.Name, err)
		}
	}
	return restart, nil
}

func (p *participant) stopClock(ctx context.Context, at dialect.Moment) error {
	p.clock.mu.Lock()
	defer p.clock.mu.Unlock()
	if p.clock.ended {
		return sql.ErrTxDone
	}
	if p.clock.stopped || !p.clock.stoppable {
		return nil
	}
	p.clock.stopped = true
	_, err := p.conn.ExecContext(ctx, at.StopClock())
	return err
}

// restartClock restarts the clock if it is stopped. If last is true, it cannot be stopped again. It also tries during a hang,
// so that its timeout closes the connection.
func (p *participant) restartClock(last bool) {
	p.clock.mu.Lock()
	defer p.clock.mu.Unlock()
	if p.clock.stopped {
		ctx, cancel := context.WithTimeout(context.Background(), restartTimeout)
		defer cancel()
		if _, err := p.tx.ExecContext(ctx, dialect.RestartClock); err != nil {
			_, _ = p.tx.ExecContext(ctx, "KILL CONNECTION_ID()") // unless it is gone already
		}
	}
	p.clock.stopped, p.clock.ended = false, p.clock.ended || last
}
