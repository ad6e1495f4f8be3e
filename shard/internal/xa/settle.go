package xa

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/shardgene/shardgene/shard/internal/background"
	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/pool"
)

// A transaction prepares all its branches before it releases any lock. So whoever has taken a lock over from it finds
// each of its other parts either committed or listed by XA RECOVER.

const (
	// settleTime is how long a reader leaves listed branches to their own processes.
	settleTime = 30 * time.Millisecond
	firstPoll  = 200 * time.Microsecond
	lastPoll   = 4 * time.Millisecond
)

// Settle waits until the database shows every transaction that has committed by now. It costs one query on conn,
// unless a branch is prepared there. If onlyHome is true, it need only show those that have released a lock at home.
func (c *Coordinator) Settle(ctx context.Context, db *pool.Database, conn dialect.Conn, onlyHome bool) error {
	site, began := c.Site(db), time.Now()
	if site.ID() == "" {
		if err := site.Identify(ctx); errors.Is(err, ErrNotSetUp) {
			return nil
		} else if site.ID() == "" {
			return err
		}
	}
	waiting, err := list(ctx, conn, site.ID())
	for poll := firstPoll; err == nil && len(waiting) > 0 && time.Since(began) < settleTime; poll = min(2*poll, lastPoll) {
		var still []XID
		if err = background.Pause(ctx, poll); err == nil {
			still, err = list(ctx, conn, site.ID())
		}
		waiting = slices.DeleteFunc(waiting, func(branch XID) bool { return !slices.Contains(still, branch) })
	}
	for i := 0; i < len(waiting) && err == nil; i++ {
		err = c.finishIfCommitted(ctx, site, conn, waiting[i], onlyHome)
	}
	return err
}

// finishIfCommitted passes over a transaction that is undecided, since that has released no lock.
func (c *Coordinator) finishIfCommitted(ctx context.Context, site *Site, conn dialect.Conn, branch XID, onlyHome bool) error {
	bounded, cancel := context.WithTimeout(ctx, c.topology.Timeout)
	defer cancel()
	points := c.Sites.points(branch.Transaction)
	committed, err := c.Sites.decisionIn(bounded, points, branch.Transaction, false)
	if err != nil && onlyHome && len(points) == 2 && points[0] == c.Sites[0].ID() && c.Sites.has(points[1]) {
		// Its shard is down, and that must not stop the checkouts. Had it used home, home would have decided.
		again, cancel := context.WithTimeout(ctx, c.topology.Timeout)
		defer cancel()
		committed, err = c.Sites.decisionIn(again, points[:1], branch.Transaction, false)
	}
	if committed {
		err = site.finish(ctx, branch, true)
	}
	if err == nil || errors.Is(err, ErrUndecided) || ctx.Err() != nil {
		return ctx.Err()
	}
	if still, listErr := list(ctx, conn, site.ID()); listErr != nil || !slices.Contains(still, branch) {
		return listErr
	}
	return fmt.Errorf("%w: a read of %q could miss the transaction %s, which is in doubt: %s; see shardgene transactions list",
		fault.ErrUnavailable, site.Name, branch.Transaction, err.Error())
}
