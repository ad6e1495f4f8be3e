package xa

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/shardgene/shardgene/shard/internal/background"
	"github.com/shardgene/shardgene/shard/internal/fault"
)

const (
	recoverEvery = time.Second
	collectEvery = time.Minute
)

// startRecovery gives each database goroutines of its own, so that one that hangs delays no other.
func (c *Coordinator) startRecovery() {
	for _, m := range c.members {
		recovery := &Recovery{Site: m.Site, Sites: c.Sites, Timeout: c.topology.Timeout}
		c.jobs.Every(recoverEvery, background.Job{Name: "recover transactions", Database: m.db.Name}, func(ctx context.Context) error {
			return c.recover(ctx, m, recovery)
		})
		c.jobs.Every(collectEvery, background.Job{Name: "delete old commit records", Database: m.db.Name}, func(ctx context.Context) error {
			return errors.Join(c.Sites.Collect(ctx, m.Site, c.topology.Timeout), m.sweep(ctx, c.topology.Timeout))
		})
	}
}

// recover runs one round of recovery on a database. It fails while the database is not fit, or has a
// transaction that cannot be finished. If the database does not answer, the last list of in-doubt transactions
// is kept.
func (c *Coordinator) recover(ctx context.Context, m *member, recovery *Recovery) (failure error) {
	if !m.fit.Load() || m.hasOlderFormat() {
		failure = c.makeFit(ctx, m)
	}
	if m.marked.Load() >= sweepAfter {
		failure = cmp.Or(failure, m.sweep(ctx, c.topology.Timeout))
	}
	results, err := recovery.Round(ctx, time.Now())
	if err != nil {
		return cmp.Or(failure, err)
	}
	var inDoubt []ID
	for _, result := range results {
		if result.Err != nil {
			inDoubt = append(inDoubt, result.Transaction)
			failure = cmp.Or(failure, fmt.Errorf("transaction %s is in doubt: %w", result.Transaction, result.Err))
		}
	}
	m.inDoubt.Store(&inDoubt)
	return failure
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
func (c *Coordinator) Conclude(id ID, point *Site, branches []*Branch, commitErr error) (committed bool, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), c.topology.Timeout)
	defer cancel()
	// The server may not have noticed the lost connection, so Decision is told to kill it.
	for wait := time.Millisecond; ; wait = min(2*wait, 100*time.Millisecond) {
		if committed, err = c.Sites.decisionIn(ctx, []string{point.ID()}, id, true); !errors.Is(err, ErrUndecided) || ctx.Err() != nil {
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
