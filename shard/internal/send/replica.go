package send

import (
	"context"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/pool"
	"github.com/shardgene/shardgene/shard/internal/replica"
	"github.com/shardgene/shardgene/shard/internal/route"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// ForReplicas returns the session for one statement. It may use replicas only for a plain read outside a
// transaction, under the Replica hint.
func (e *Sender) ForReplicas(ctx context.Context, s *Session, plan *sqlplan.Plan, want Shape) *Session {
	if e.Replicas == nil || s.Tx != nil || s.Tied || want == AResult {
		return s
	}
	hints := route.HintsOf(ctx)
	if !hints.Replica || hints.Consistent || !plan.PlainRead() {
		return s
	}
	own := *s
	own.Hinted = e.Replicas.NewRead(hints.Call, hints.Writes)
	return &own
}

// noteWrite records which databases a statement may write, so that later reads under the same context use their primaries.
func (e *Sender) noteWrite(ctx context.Context, s *Session, r *route.Route) {
	if e.Replicas == nil || s.OnlyReads || !r.Plan.MayWrite() {
		return
	}
	writes := route.HintsOf(ctx).Writes
	for to := range r.Targets() {
		writes.Note(to.DB)
		s.txWrites.Note(to.DB)
	}
}

// neededBy returns the time up to which a replica must have caught up to serve a leg: when its shard last gained a
// gene. A guarded leg never uses a replica, since the guard checks only the primary's catalog.
func neededBy(l *route.Leg) (since int64) {
	ownership := l.Ownership
	if ownership == nil {
		ownership = l.Shard.Ownership()
	}
	if l.Guarded || ownership == nil {
		return replica.Never
	}
	return ownership.Since
}

// tryReplica runs a query's read on a replica. If answered is false, the caller must run it on the primary.
func (rd *reading) tryReplica(ctx context.Context, q query, read func(context.Context, dialect.Conn) error) (answered bool, err error) {
	if rd.s.Hinted == nil {
		return false, nil
	}
	var since int64
	for _, leg := range q.legs {
		since = max(since, neededBy(&rd.r.Legs[leg]))
	}
	return rd.s.Hinted.Try(ctx, rd.shardOf(q).DB, since, func(ctx context.Context, db *pool.Database) error {
		return read(ctx, rd.poolFor(q, db))
	})
}

// fromReplica is sendToOne on a replica. It reads all rows first, into a file if they are many, so that the
// primary can still take over after a failure.
func (e *Sender) fromReplica(ctx context.Context, s *Session, r *route.Route, want Shape) (out Answer, answered bool, err error) {
	var since int64
	if len(r.Legs) > 0 {
		since = neededBy(&r.Legs[0])
	} else if s.Direct != nil {
		// It may read sharded tables through a view.
		since = neededBy(&route.Leg{Shard: s.Direct.Shard, Guarded: s.Direct.Shard.Ownership().Moving()})
	}
	answered, err = s.Hinted.Try(ctx, r.Target().DB, since, func(watched context.Context, db *pool.Database) (err error) {
		out, err = e.readToEnd(watched, s, r, poolOf(s, db), want)
		return err
	})
	return out, answered, err
}
