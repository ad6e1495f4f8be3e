package shard

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
	"gorm.io/gorm"

	"github.com/shardgene/shardgene/shard/internal/merge"
	"github.com/shardgene/shardgene/shard/internal/replay"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// writeAcross runs a write on each of its shards in turn, in the connection's transaction.
func (c *conn) writeAcross(ctx context.Context, r route, write func(gorm.ConnPool, sqlplan.Statement) error) error {
	if err := c.joinAll(ctx, r); err != nil {
		return err
	}
	for i, s := range r.slots {
		if err := write(c.tx.joined(s.db).tx, r.statement(i)); err != nil {
			return s.failure(c.cluster, err)
		}
	}
	return nil
}

// failure names the shard, after GORM's translation, which looks at the driver's error alone.
func (s *slot) failure(c *Cluster, err error) error {
	if _, refused := errors.AsType[*RefusalError](err); refused || err == nil {
		return err
	}
	if translator, ok := c.root.Dialector.(gorm.ErrorTranslator); ok && c.root.TranslateError {
		err = translator.Translate(err)
	}
	return onShard(s.name, err)
}

// joinAll takes the transaction's connections in the order of the config.
func (c *conn) joinAll(ctx context.Context, r route) error {
	for _, s := range c.cluster.slots {
		if slices.Contains(r.slots, s) {
			if _, err := c.tx.join(ctx, s.target()); err != nil {
				return onShard(s.name, err)
			}
		}
	}
	return nil
}

func (c *conn) execAcross(ctx context.Context, r route) (sql.Result, error) {
	var total affected
	err := c.writeAcross(ctx, r, func(pool gorm.ConnPool, stmt sqlplan.Statement) error {
		result, err := pool.ExecContext(ctx, stmt.SQL, stmt.Args...)
		if err != nil {
			return err
		}
		n, err := result.RowsAffected()
		total += affected(n)
		return err
	})
	return total, err
}

func (c *conn) queryAcross(ctx context.Context, r route) (replay.Result, error) {
	var buffered atomic.Int64
	read := func(ctx context.Context, pool gorm.ConnPool, stmt sqlplan.Statement) (replay.Result, error) {
		rows, err := pool.QueryContext(ctx, stmt.SQL, stmt.Args...) //nolint:rowserrcheck // replay.Read does
		if err != nil {
			return replay.Result{}, err
		}
		return replay.Read(rows, func() error {
			if limit := c.cluster.cfg.MaxMergeRows; buffered.Add(1) > int64(limit) {
				return refuse(ErrTooManyRows, r.table(), fmt.Sprintf("the shards returned more than %d rows", limit),
					"add a LIMIT, page by the last row's sort key in place of OFFSET, or raise Config.MaxMergeRows")
			}
			return nil
		})
	}
	if r.plan.Kind == sqlplan.Read {
		return c.readAcross(ctx, r, read)
	}
	var returned replay.Result
	err := c.writeAcross(ctx, r.inRowOrder(), func(pool gorm.ConnPool, stmt sqlplan.Statement) error {
		part, err := read(ctx, pool, stmt)
		returned.Columns, returned.Rows = part.Columns, append(returned.Rows, part.Rows...)
		return err
	})
	return returned, err
}

// inRowOrder divides an INSERT into runs of neighbouring rows, because GORM
// matches the rows of RETURNING to its models by position.
func (r route) inRowOrder() route {
	if r.rows == nil {
		return r
	}
	owners := make([]*slot, len(r.plan.Insert.Rows))
	for i, rows := range r.rows {
		for _, row := range rows {
			owners[row] = r.slots[i]
		}
	}
	r.slots, r.rows = nil, nil
	for row, owner := range owners {
		if row == 0 || owner != owners[row-1] {
			r.slots, r.rows = append(r.slots, owner), append(r.rows, nil)
		}
		r.rows[len(r.rows)-1] = append(r.rows[len(r.rows)-1], row)
	}
	return r
}

type readFunc func(context.Context, gorm.ConnPool, sqlplan.Statement) (replay.Result, error)

// readAcross asks the shards at once and merges their rows. Outside a
// transaction no connection is held while another is awaited.
func (c *conn) readAcross(ctx context.Context, r route, read readFunc) (replay.Result, error) {
	plan := r.plan.Merge
	page, err := c.page(&r)
	if err != nil {
		return replay.Result{}, err
	}
	// Any one shard may hold the whole page, and all that comes before it.
	perShard := page.Offset + min(page.Limit, math.MaxInt64-page.Offset)
	if plan.Aggregates != nil {
		perShard = 1
	}
	if c.tx != nil {
		if err := c.joinAll(ctx, r); err != nil {
			return replay.Result{}, err
		}
	}
	parts := make([]replay.Result, len(r.slots))
	callerCtx := ctx
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(c.cluster.cfg.MaxFanOut)
	for i, s := range r.slots {
		group.Go(func() error {
			ctx := groupCtx
			if c.tx != nil {
				ctx = callerCtx // cancelling a statement closes its connection, and so ends the transaction
				busy := &c.tx.joined(s.db).busy
				busy.Lock()
				defer busy.Unlock()
			}
			pool, err := c.pool(ctx, s.target(), c.prepared)
			if err == nil {
				parts[i], err = read(ctx, pool, r.planFor(i).RenderMerge(s.suffix, r.args, perShard))
			}
			if err != nil && c.tx != nil {
				c.tx.failedOn(s.db, err)
			}
			return s.failure(c.cluster, err)
		})
	}
	if err := group.Wait(); err != nil {
		return replay.Result{}, err
	}
	result, err := merge.Combine(c.cluster.dialect, plan, page, parts)
	if err != nil {
		return replay.Result{}, cannotMerge(&r, err.Error())
	}
	return result, nil
}

func (c *conn) page(r *route) (merge.Page, error) {
	limit, limitErr := c.count(r, r.plan.Merge.Limit, math.MaxInt64)
	offset, offsetErr := c.count(r, r.plan.Merge.Offset, 0)
	return merge.Page{Offset: offset, Limit: limit}, cmp.Or(limitErr, offsetErr)
}

// count reads a LIMIT or an OFFSET.
func (c *conn) count(r *route, v sqlplan.Value, absent int64) (int64, error) {
	s := scalar{kind: v.Kind}
	switch v.Kind {
	case sqlplan.Null:
		return absent, nil
	case sqlplan.Param:
		s = scalarOf(r.args[v.Arg])
	default:
		s.n, _ = strconv.ParseInt(v.Text, 10, 64) // saturates, as "no limit" is spelled in MySQL
	}
	switch {
	case s.kind == sqlplan.Integer && s.n >= 0:
		return s.n, nil
	case s.kind == sqlplan.Integer && c.cluster.dialect.NegativeLimit:
		return absent, nil
	}
	return 0, cannotMerge(r, "its LIMIT or OFFSET is not an integer of 0 or more")
}
