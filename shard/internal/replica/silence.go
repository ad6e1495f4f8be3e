package replica

import (
	"context"
	"errors"
	"time"

	"github.com/shardgene/shardgene/shard/internal/background"
	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/pool"
)

// A slow query and a hung server look alike. So once a read has taken pingAfter, the replica is pinged
// repeatedly. The read is cancelled if a ping takes longer than maxSilence, or finds that reads are waiting
// for a table lock, as they do behind a backup or a blocked ALTER.
const (
	pingAfter  = 250 * time.Millisecond
	maxSilence = time.Second
)

var errSilent = errors.New("it has stopped answering, or a table is locked there")

// watched runs queries on the replica, and cancels them if that stops answering.
func (m *member) watched(ctx context.Context, queries func(context.Context, *pool.Database) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	timer := time.AfterFunc(patience(ctx, pingAfter), func() {
		for m.answers(ctx) {
			if background.Pause(ctx, patience(ctx, pingAfter)) != nil {
				return
			}
		}
		cancel(errSilent)
	})
	defer timer.Stop()
	err := queries(ctx, m.db)
	if err != nil && errors.Is(context.Cause(ctx), errSilent) {
		return errSilent
	}
	return err
}

// patience shortens a wait to a quarter of the time that is left, so that the primary still gets over half.
func patience(ctx context.Context, wait time.Duration) time.Duration {
	if deadline, ok := ctx.Deadline(); ok {
		return max(min(wait, time.Until(deadline)/4), 5*time.Millisecond)
	}
	return wait
}

// answers reports whether the replica answers a ping, which all slow reads share. A caller with a short
// deadline may give up early, but that does not mark the replica as failed.
func (m *member) answers(ctx context.Context) bool {
	ping := m.pings.DoChan("", func() (any, error) {
		ctx, cancel := context.WithTimeout(context.Background(), maxSilence)
		defer cancel()
		blocked, err := dialect.WaitsForTable(ctx, m.db.OwnConn())
		silent := ctx.Err() != nil || (dialect.Unreachable(err) && !dialect.TooManyConnections(err))
		if !silent && !blocked {
			return nil, nil
		}
		m.fail(errSilent)
		return nil, errSilent
	})
	select {
	case result := <-ping:
		return result.Err == nil
	case <-time.After(patience(ctx, maxSilence)):
		return false
	}
}
