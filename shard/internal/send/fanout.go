package send

import (
	"context"
	"slices"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/route"
	"github.com/shardgene/shardgene/shard/internal/rows"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// joinAll joins the route's databases in the order of the config.
func joinAll(ctx context.Context, s *Session, r *route.Route) error {
	return s.Tx.JoinAll(ctx, slices.Collect((&route.Destination{Kind: r.Kind, Legs: route.InShardOrder(r.Legs)}).Targets()))
}

// onDatabase adds the name of a shard or of home to an error. It translates the error first, since GORM
// translates only an unwrapped one.
func (e *Sender) onDatabase(name string, err error) error {
	if err == nil || fault.IsRefusal(err) {
		return err
	}
	return fault.OnShard(name, e.Translate(err))
}

// inTurn runs the statement on each leg, one after another, in the session's transaction.
func (e *Sender) inTurn(ctx context.Context, s *Session, r *route.Route,
	legs []route.Leg, run func(dialect.Conn, sqlplan.Statement) error) error {
	if err := joinAll(ctx, s, r); err != nil {
		return err
	}
	for i := range legs {
		l := &legs[i]
		if err := s.Tx.Send(ctx, l.Shard.DB, r, func(conn dialect.Conn) error { return run(conn, r.StatementOf(l)) }); err != nil {
			return e.onDatabase(l.Shard.Name, err)
		}
	}
	return nil
}

// returnAcross runs a write that returns rows.
func (e *Sender) returnAcross(ctx context.Context, s *Session, r *route.Route) (all rows.Result, err error) {
	buffer := buffer{dialect: e.Schema.Dialect, table: r.Table(), limit: e.MaxMergeRows}
	err = e.inTurn(ctx, s, r, r.InRowOrder(), func(conn dialect.Conn, stmt sqlplan.Statement) error {
		part, err := buffer.read(ctx, conn, stmt)
		all.Columns, all.Rows = part.Columns, append(all.Rows, part.Rows...)
		return err
	})
	return all, err
}
