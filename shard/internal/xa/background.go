package xa

import (
	"context"
	"errors"
	"time"

	"github.com/shardgene/shardgene/shard/internal/fault"
)

const (
	recoverEvery = time.Second
	collectEvery = time.Minute
)

// startRecovery gives each database goroutines of its own, so that one that hangs delays no other.
func (c *Coordinator) startRecovery() {
	ctx, stop := context.WithCancel(context.Background())
	c.stop = stop
	every := func(period time.Duration, work func()) {
		c.workers.Go(func() {
			for {
				select {
				case <-ctx.Done():
					return
				case <-time.After(period):
					work()
				}
			}
		})
	}
	for _, m := range c.members {
		recovery := &Recovery{Site: m.Site, Sites: c.Sites, Timeout: c.topology.Timeout}
		every(recoverEvery, func() { c.recover(ctx, m, recovery) })
		every(collectEvery, func() { _ = c.Sites.Collect(ctx, m.Site, c.topology.Timeout) }) // the next time tries again
	}
}

// recover keeps what it last found if the database does not answer. Transactions report what is wrong with it.
func (c *Coordinator) recover(ctx context.Context, m *member, recovery *Recovery) {
	if !m.fit.Load() || m.hasOlderFormat() {
		_ = c.makeFit(ctx, m)
	}
	results, err := recovery.Round(ctx, time.Now())
	if err != nil {
		return
	}
	var inDoubt []ID
	for _, result := range results {
		if result.Err != nil {
			inDoubt = append(inDoubt, result.Transaction)
		}
	}
	m.inDoubt.Store(&inDoubt)
}

// InDoubt counts the transactions that recovery has found and could not finish yet, and gives the age of the oldest.
func (c *Coordinator) InDoubt() (count int, oldest time.Duration) {
	if c == nil {
		return 0, 0
	}
	all := map[ID]bool{}
	for _, m := range c.members {
		if ids := m.inDoubt.Load(); ids != nil {
			for _, id := range *ids {
				all[id], oldest = true, max(oldest, time.Since(id.Began()))
			}
		}
	}
	return len(all), oldest
}

// Conclude finishes the branches of a transaction whose COMMIT has failed, and so may or may not have happened.
// It returns a [*fault.OutcomeUnknownError] if it cannot learn which, and leaves the branches to recovery.
func (c *Coordinator) Conclude(id ID, branches []*Branch, commitErr error) (committed bool, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), c.topology.Timeout)
	defer cancel()
	// The server may not have noticed that the connection is lost, so it is closed from here.
	for wait := time.Millisecond; ; wait = min(2*wait, 100*time.Millisecond) {
		if committed, err = c.Sites.Decision(ctx, id, true); !errors.Is(err, ErrUndecided) || ctx.Err() != nil {
			break
		}
		time.Sleep(wait)
	}
	if err != nil {
		Leave(branches)
		return false, &fault.OutcomeUnknownError{ID: string(id), Err: commitErr}
	}
	Finish(branches, committed)
	return committed, nil
}
