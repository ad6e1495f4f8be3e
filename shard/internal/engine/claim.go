package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/lookupindex"
	"github.com/shardgene/shardgene/shard/internal/route"
	"github.com/shardgene/shardgene/shard/internal/send"
	"github.com/shardgene/shardgene/shard/internal/txn"
)

// claims tracks a statement that writes look-up columns. It is zero for any other statement.
type claims struct {
	*lookupindex.Write
	tx *txn.Tx
	// end releases the statement's savepoint, or rolls back to it. It is nil without one.
	end func(undo bool) error
}

// prepareClaims comes before the statement is sent. A duplicate must fail only its statement, as on
// one database. That takes a savepoint, unless the whole transaction is rolled back anyway.
func (e *Engine) prepareClaims(ctx context.Context, s *send.Session, r *route.Route) (c claims, err error) {
	if r.Indexed == nil {
		return c, nil
	}
	c.tx = s.Tx
	if c.Write, err = e.Indexes.Begin(ctx, s, r); err != nil {
		s.Tx.Doom(err)
	} else if !s.RollsBack || c.MayMeetStranger() {
		c.end, err = s.Tx.Undoable(ctx, r)
	}
	return c, e.StaleIfMoved(ctx, s, r, err)
}

// claim adds index entries for the values that the statement has stored. err is the statement's own error. If a
// value is taken, claim rolls back to the savepoint. Without one, it dooms the transaction.
func (c claims) claim(ctx context.Context, answer *send.Answer, err error) error {
	if c.Write == nil {
		return err
	}
	var skipped, undo, dooms bool
	if err != nil {
		err = c.Explain(ctx, err)
		dooms = fault.IsRefusal(err)
	} else {
		skipped, err = c.Claim(ctx, answer.Changed())
		_, met := errors.AsType[*lookupindex.Stranger](err)
		undo = c.end != nil && (skipped || met || (dialect.Duplicate(err) && !fault.IsRefusal(err)))
		dooms = err != nil && !undo
	}
	if dooms {
		c.tx.Doom(err)
	}
	if c.end != nil {
		endErr := c.end(undo)
		if err = cmp.Or(err, endErr); undo && endErr != nil {
			c.tx.Doom(endErr)
		}
	}
	if skipped && answer.Result != nil {
		answer.Result = send.Affected(0)
	} else if skipped {
		answer.Parts[0].Rows = nil
	}
	return err
}

// checkNoNewIndex runs after a write. If the write was so slow that the cached catalog has expired, a look-up
// index may have been created meanwhile, and the write would be missing from it.
func (e *Engine) checkNoNewIndex(ctx context.Context, s *send.Session, r *route.Route, hasOpenRows bool) error {
	for i := 0; i < len(r.Legs) && r.Plan.Changes != nil; i++ {
		l := &r.Legs[i]
		if l.Ownership == nil || l.Ownership.Fresh() {
			continue
		}
		latest := l.Shard.Ownership()
		if !latest.Fresh() && !hasOpenRows {
			latest, _ = e.View(s.Tx).Reread(ctx, l.Shard, time.Now()) // a shard that has just died must not fail a write that is done
		}
		if latest == nil {
			continue
		}
		if err := r.CheckKept(e.Schema, latest); err != nil {
			s.Tx.Doom(err)
			if s.Tx == nil {
				err = fmt.Errorf("%w; this write is stored all the same, so run shardgene doctor --mend", err)
			}
			return err
		}
	}
	return nil
}
