package replica

import (
	"context"
	"errors"
	"time"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/topology"
)

// A slow report and a server that hangs look alike. So a read that takes longer than
// pingAfter has the replica pinged, again and again, and is given up if a ping takes longer than maxSilence.
const (
	pingAfter  = 250 * time.Millisecond
	maxSilence = time.Second
)

var errSilent = errors.New("it has stopped answering")

// watched runs queries on the replica, and cancels them if that stops answering.
func (m *member) watched(ctx context.Context, queries func(context.Context, *topology.Database) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	timer := time.AfterFunc(patience(ctx, pingAfter), func() {
		for m.answers(ctx) {
			select {
			case <-ctx.Done():
				return
			case <-time.After(patience(ctx, pingAfter)):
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

// answers waits for a ping, which all slow reads share. One caller's impatience does not count against the replica.
func (m *member) answers(ctx context.Context) bool {
	ping := m.pings.DoChan("", func() (any, error) {
		ctx, cancel := context.WithTimeout(context.Background(), maxSilence)
		defer cancel()
		_, err := m.db.OwnConn().ExecContext(ctx, "DO 0")
		if err == nil || dialect.TooManyConnections(err) { // that is an answer too
			return nil, nil
		}
		m.fail(errSilent)
		return nil, err
	})
	select {
	case result := <-ping:
		return result.Err == nil
	case <-time.After(patience(ctx, maxSilence)):
		return false
	}
}
