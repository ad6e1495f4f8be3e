package send

import (
	"context"

	"golang.org/x/sync/errgroup"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/merge"
	"github.com/shardgene/shardgene/shard/internal/route"
	"github.com/shardgene/shardgene/shard/internal/rows"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// joinAll takes the transaction's connections in the order of the config, so that two transactions seldom wait for each other's.
func joinAll(ctx context.Context, s *Session, legs []route.Leg) error {
	for _, l := range route.InShardOrder(legs) {
		if _, err := s.Tx.Join(ctx, l.Shard.Target()); err != nil {
			return fault.OnShard(l.Shard.Name, err)
		}
	}
	return nil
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
	if err := joinAll(ctx, s, r.Legs); err != nil {
		return err
	}
	mayDeadlock := s.Tx.MayDeadlock(ctx, r)
	for i := range legs {
		l := &legs[i]
		if err := s.Tx.Send(l.Shard.DB, mayDeadlock, func(conn dialect.Conn) error { return run(conn, r.StatementOf(l)) }); err != nil {
			return e.onDatabase(l.Shard.Name, err)
		}
	}
	return nil
}

func (e *Sender) execAcross(ctx context.Context, s *Session, r *route.Route) (Answer, error) {
	var total Affected
	err := e.inTurn(ctx, s, r, r.Legs, func(conn dialect.Conn, stmt sqlplan.Statement) error {
		result, err := conn.ExecContext(ctx, stmt.SQL, stmt.Args...)
		if err != nil {
			return err
		}
		n, err := result.RowsAffected()
		total += Affected(n)
		return err
	})
	return Answer{Result: total}, err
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

// readOf returns the SQL for each leg of a read, and the page to keep of their merged rows.
func (e *Sender) readOf(r *route.Route) (func(*route.Leg) sqlplan.Statement, merge.Page, error) {
	if len(r.Legs) == 1 || (r.Apart && !r.Plan.Merge.Leads()) {
		return r.StatementOf, merge.Page{}, nil
	}
	page, err := merge.PageOf(e.Schema.Dialect, r.Plan.Merge.Limit, r.Plan.Merge.Offset, r.Args)
	statement := func(l *route.Leg) sqlplan.Statement {
		return r.PlanOf(l).RenderMerge(r.ShareOf(l), page.PerShard(r.Plan.Merge), !r.Apart)
	}
	return statement, page, r.MergeFailed(err)
}

// loadSchema makes a SQLite connection notice schema changes before a leg of a merge. Otherwise a new column would
// be mistaken for one that the merge has added.
func (e *Sender) loadSchema(ctx context.Context, conn dialect.Conn) (err error) {
	if query := e.Schema.Dialect.LoadSchema; query != "" {
		_, err = conn.ExecContext(ctx, query)
	}
	return err
}

// onPrimary runs a leg's read outside a transaction.
func (e *Sender) onPrimary(ctx context.Context, s *Session, l *route.Leg, read func(context.Context, dialect.Conn) error) error {
	if e.Schema.Dialect.LoadSchema == "" {
		return read(ctx, poolOf(s, l.Shard.DB))
	}
	return l.Shard.DB.WithConn(ctx, func(conn dialect.Conn) error { return read(ctx, conn) })
}

// readAcross asks the shards at once.
func (e *Sender) readAcross(ctx context.Context, s *Session, r *route.Route) (Answer, error) {
	statement, page, err := e.readOf(r)
	if err != nil {
		return Answer{}, err
	}
	// One shard's failure cancels the others' reads, except in a transaction: that would close their connections, and so end it.
	group, readCtx := new(errgroup.Group), ctx
	if s.Tx == nil {
		group, readCtx = errgroup.WithContext(ctx)
	} else if err := joinAll(ctx, s, r.Legs); err != nil {
		return Answer{}, err
	}
	group.SetLimit(e.MaxFanOut)
	mayDeadlock := s.Tx != nil && s.Tx.MayDeadlock(ctx, r)
	parts, buffer := make([]rows.Result, len(r.Legs)), e.newBuffer(s, r, "")
	for i := range r.Legs {
		l := &r.Legs[i]
		read := func(ctx context.Context, conn dialect.Conn) (err error) {
			if err = e.loadSchema(ctx, conn); err == nil {
				parts[i], err = buffer.read(ctx, conn, statement(l))
			}
			return err
		}
		group.Go(func() error {
			if s.Tx != nil {
				return e.onDatabase(l.Shard.Name, s.Tx.Send(l.Shard.DB, mayDeadlock, func(conn dialect.Conn) error { return read(readCtx, conn) }))
			}
			answered, err := tryLeg(readCtx, s, l, read)
			if !answered {
				err = e.onPrimary(readCtx, s, l, read)
			}
			return e.onDatabase(l.Shard.Name, err)
		})
	}
	err = group.Wait()
	return Answer{Parts: parts, Page: page}, err
}
