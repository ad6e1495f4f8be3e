package exec

import (
	"context"
	"fmt"
	"time"

	"github.com/shardgene/shardgene/shard/internal/guard"
	"github.com/shardgene/shardgene/shard/internal/route"
)

// Indexer keeps the look-up indexes. Package index has it.
type Indexer interface {
	// Write calls send in the session's transaction, and gives the values that it has stored their entries. If that
	// fails, the statement is undone or the transaction doomed. skipped tells that it was undone, and yet has not failed.
	Write(ctx context.Context, s *Session, r *route.Route, send func() (changed int64, err error)) (skipped bool, err error)
}

// indexed reads any rows at once, since the Indexer needs the connection.
func (e *Executor) indexed(ctx context.Context, s *Session, r *route.Route, want Shape) (out Outcome, err error) {
	sent := false
	skipped, err := e.Indexer.Write(ctx, s, r, func() (_ int64, err error) {
		if sent = true; want != AResult {
			out, err = e.recorded(ctx, s, r, inMemory)
			return -1, err
		}
		if out, err = e.recorded(ctx, s, r, want); err != nil {
			return 0, err
		}
		return out.Result.RowsAffected()
	})
	if skipped {
		out.Result, out.whole.Rows = Affected(0), nil
	}
	switch {
	case err != nil && !sent && e.leftDeadShard(ctx, s, r, err):
		return Outcome{}, guard.ErrStale
	case err != nil:
		return Outcome{}, err
	case want == AResult:
		return out, nil
	}
	return e.replay(ctx, out.whole, want)
}

// checkStillKept is for a write that has outlasted its Ownership. An index that this instance does not keep may have been built meanwhile.
func (e *Executor) checkStillKept(ctx context.Context, s *Session, r *route.Route, out Outcome) (Outcome, error) {
	for i := 0; i < len(r.Legs) && r.Plan.Changes != nil; i++ {
		l := &r.Legs[i]
		if l.Ownership == nil || l.Ownership.Fresh() {
			continue
		}
		latest := l.Shard.Ownership()
		if !latest.Fresh() && out.Rows == nil && out.Row == nil {
			latest, _ = e.view(s.Tx).Reread(ctx, l.Shard, time.Now()) // a shard that has just died must not fail a write that is done
		}
		if latest == nil {
			continue
		}
		if err := r.CheckKept(e.Schema, latest); err != nil {
			out.discard()
			s.Tx.Doom(err)
			if s.Tx == nil {
				err = fmt.Errorf("%w; this write is stored all the same, so run shardgene doctor --mend", err)
			}
			return Outcome{}, err
		}
	}
	return out, nil
}
