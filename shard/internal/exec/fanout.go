package exec

import (
	"context"
	"errors"
	"slices"

	"golang.org/x/sync/errgroup"
	"gorm.io/gorm"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/merge"
	"github.com/shardgene/shardgene/shard/internal/route"
	"github.com/shardgene/shardgene/shard/internal/rows"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
	"github.com/shardgene/shardgene/shard/internal/topology"
)

// joinAll takes the transaction's connections in the order of the config, so that two transactions seldom wait for each other's.
func joinAll(ctx context.Context, s *Session, legs []route.Leg) error {
	for _, l := range slices.SortedFunc(slices.Values(legs), func(a, b route.Leg) int { return a.Shard.Index - b.Shard.Index }) {
		if _, err := s.Tx.Join(ctx, l.Shard.Target()); err != nil {
			return fault.OnShard(l.Shard.Name, err)
		}
	}
	return nil
}

// onShard names the shard in an error, after GORM's translation, which looks at the driver's error alone.
func (e *Executor) onShard(shard *topology.Shard, err error) error {
	return e.onDatabase(shard.Name, err)
}

func (e *Executor) onDatabase(name string, err error) error {
	if err == nil || fault.IsRefusal(err) {
		return err
	}
	return fault.OnShard(name, e.Translate(err))
}

// Translate does to a driver's error what GORM would, which cannot once it is wrapped.
func (e *Executor) Translate(err error) error {
	if translator, ok := e.GORM.Dialector.(gorm.ErrorTranslator); ok && e.GORM.TranslateError {
		return translator.Translate(err)
	}
	return err
}

// inTurn runs the statement on each leg, one after another, in the session's transaction.
func (e *Executor) inTurn(ctx context.Context, s *Session, r *route.Route, legs []route.Leg, run func(dialect.Conn, sqlplan.Statement) error) error {
	if err := joinAll(ctx, s, r.Legs); err != nil {
		return err
	}
	mayDeadlock := s.Tx.MayDeadlock(ctx, r)
	for i := range legs {
		l := &legs[i]
		if err := s.Tx.Send(l.Shard.DB, mayDeadlock, func(conn dialect.Conn) error { return run(conn, r.StatementOf(l)) }); err != nil {
			return e.onShard(l.Shard, err)
		}
	}
	return nil
}

func (e *Executor) execAcross(ctx context.Context, s *Session, r *route.Route) (Outcome, error) {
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
	return Outcome{Result: total}, err
}

// returnAcross runs a write that returns rows.
func (e *Executor) returnAcross(ctx context.Context, s *Session, r *route.Route) (all rows.Result, err error) {
	buffer := buffer{dialect: e.Schema.Dialect, table: r.Table(), limit: e.MaxMergeRows}
	err = e.inTurn(ctx, s, r, inRowOrder(r), func(conn dialect.Conn, stmt sqlplan.Statement) error {
		part, err := buffer.read(ctx, conn, stmt)
		all.Columns, all.Rows = part.Columns, append(all.Rows, part.Rows...)
		return err
	})
	return all, err
}

// inRowOrder divides an INSERT into runs of neighbouring rows, because GORM matches the rows of RETURNING to its models by position.
func inRowOrder(r *route.Route) (runs []route.Leg) {
	if r.Plan.Insert == nil {
		return r.Legs
	}
	shardOf := make([]*topology.Shard, r.Plan.Insert.Len)
	for _, l := range r.Legs {
		for _, row := range l.Rows {
			shardOf[row] = l.Shard
		}
	}
	for row, shard := range shardOf {
		if row == 0 || shard != shardOf[row-1] {
			runs = append(runs, route.Leg{Shard: shard})
		}
		run := &runs[len(runs)-1]
		run.Rows = append(run.Rows, row)
	}
	return runs
}

// readOf returns what each leg of a read is sent, and the page of their merged rows that is wanted.
func (e *Executor) readOf(r *route.Route) (func(*route.Leg) sqlplan.Statement, merge.Page, error) {
	if len(r.Legs) == 1 || (r.Apart && !r.Plan.Merge.Leads()) {
		return r.StatementOf, merge.Page{}, nil
	}
	page, err := merge.PageOf(e.Schema.Dialect, r.Plan.Merge.Limit, r.Plan.Merge.Offset, r.Args)
	statement := func(l *route.Leg) sqlplan.Statement {
		return r.PlanOf(l).RenderMerge(r.ShareOf(l), page.PerShard(r.Plan.Merge), !r.Apart)
	}
	return statement, page, cannotMerge(r, err)
}

// loadSchema comes before each leg of a merge. A new column that went unnoticed would be taken for a hidden one.
func (e *Executor) loadSchema(ctx context.Context, conn dialect.Conn) (err error) {
	if query := e.Schema.Dialect.LoadSchema; query != "" {
		_, err = conn.ExecContext(ctx, query)
	}
	return err
}

// onPrimary runs a leg's read outside a transaction.
func (e *Executor) onPrimary(ctx context.Context, s *Session, l *route.Leg, read func(context.Context, dialect.Conn) error) error {
	if e.Schema.Dialect.LoadSchema == "" {
		return read(ctx, poolOf(s, l.Shard.DB))
	}
	return l.Shard.DB.WithConn(ctx, func(conn dialect.Conn) error { return read(ctx, conn) })
}

// readAcross asks the shards at once, and merges their rows.
func (e *Executor) readAcross(ctx context.Context, s *Session, r *route.Route) (rows.Result, error) {
	statement, page, err := e.readOf(r)
	if err != nil {
		return rows.Result{}, err
	}
	// One shard's failure cancels the others' reads, except in a transaction: that would close their connections, and so end it.
	group, readCtx := new(errgroup.Group), ctx
	if s.Tx == nil {
		group, readCtx = errgroup.WithContext(ctx)
	} else if err := joinAll(ctx, s, r.Legs); err != nil {
		return rows.Result{}, err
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
				return e.onShard(l.Shard, s.Tx.Send(l.Shard.DB, mayDeadlock, func(conn dialect.Conn) error { return read(readCtx, conn) }))
			}
			answered, err := tryLeg(readCtx, s, l, read)
			if !answered {
				err = e.onPrimary(readCtx, s, l, read)
			}
			return e.onShard(l.Shard, err)
		})
	}
	if err := group.Wait(); err != nil {
		return rows.Result{}, err
	}
	if r.Apart {
		result, err := merge.Concatenate(parts)
		return result, cannotMerge(r, err)
	}
	result, err := merge.Combine(e.Schema.Dialect, r.Plan.Merge, page, parts)
	if errors.Is(err, merge.ErrUnsortable) {
		return result, err
	}
	return result, cannotMerge(r, err)
}
