package send

import (
	"context"
	"slices"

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
	for i := range legs {
		l := &legs[i]
		if err := s.Tx.Send(ctx, l.Shard.DB, r, func(conn dialect.Conn) error { return run(conn, r.StatementOf(l)) }); err != nil {
			return e.onDatabase(l.Shard.Name, err)
		}
	}
	return nil
}

func (e *Sender) execAcross(ctx context.Context, s *Session, r *route.Route) (Answer, error) {
	var total Affected
	err := e.inTurn(ctx, s, r, slices.SortedFunc(slices.Values(r.Legs), route.ByLockOrder),
		func(conn dialect.Conn, stmt sqlplan.Statement) error {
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
	if s.Beside != nil {
		return beside(ctx, s, l.Shard.Target(), read)
	}
	if e.Schema.Dialect.LoadSchema == "" {
		return read(ctx, poolOf(s, l.Shard.DB))
	}
	return l.Shard.DB.WithConn(ctx, func(conn dialect.Conn) error { return read(ctx, conn) })
}

// readAcross asks the shards at once, as far as it may.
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
	parts, buffer := make([]rows.Result, len(r.Legs)), e.newBuffer(s, r, "")
	readLeg := func(i int) error {
		l := &r.Legs[i]
		read := func(ctx context.Context, conn dialect.Conn) (err error) {
			if err = e.loadSchema(ctx, conn); err == nil {
				parts[i], err = buffer.read(ctx, conn, statement(l))
			}
			return err
		}
		if s.Tx != nil {
			return s.Tx.Send(ctx, l.Shard.DB, r, func(conn dialect.Conn) error { return read(readCtx, conn) })
		}
		if answered, err := tryLeg(readCtx, s, l, read); answered {
			return err
		}
		return e.onPrimary(readCtx, s, l, read)
	}
	for _, queue := range queuesOf(s, r) {
		group.Go(func() (err error) {
			for n := 0; n < len(queue) && err == nil; n++ {
				err = e.onDatabase(r.Legs[queue[n]].Shard.Name, readLeg(queue[n]))
			}
			return err
		})
	}
	err = group.Wait()
	return Answer{Parts: parts, Page: page}, err
}

// queuesOf groups the indexes of the legs that must run one after another. A transaction has one connection to each
// database, and takes all locks that it may wait for in one order.
func queuesOf(s *Session, r *route.Route) (queues [][]int) {
	waits := s.Tx != nil && s.Tx.TakesLocks(r) && !r.Plan.SkipsLocks
	order := make([]int, len(r.Legs))
	for i := range order {
		order[i] = i
	}
	if waits {
		slices.SortFunc(order, func(a, b int) int { return route.ByLockOrder(r.Legs[a], r.Legs[b]) })
		return [][]int{order}
	}
	for i := range order {
		at := slices.IndexFunc(queues, func(queue []int) bool { return s.Tx != nil && r.Legs[queue[0]].Shard.DB == r.Legs[i].Shard.DB })
		if at < 0 {
			queues = append(queues, order[i:i+1:i+1])
		} else {
			queues[at] = append(queues[at], i)
		}
	}
	return queues
}
