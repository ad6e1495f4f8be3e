package send

import (
	"cmp"
	"context"
	"database/sql/driver"
	"fmt"
	"sync/atomic"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/route"
	"github.com/shardgene/shardgene/shard/internal/rows"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// buffer reads the results of one statement's legs into memory, up to a limit for all together.
type buffer struct {
	dialect       *dialect.Dialect
	table, remedy string
	limit         int
	// shipped is true for rows that go on to another database. Their size in bytes is then limited too.
	shipped bool
	// drains is true if rows past the limit must be read and dropped. Rows.Close would do that too, but cannot be cancelled.
	drains      bool
	rows, bytes atomic.Int64
}

func (e *Sender) newBuffer(s *Session, r *route.Route, remedy string) *buffer {
	b := &buffer{dialect: e.Schema.Dialect, table: r.Table(), limit: e.MaxMergeRows,
		remedy: remedy, shipped: s.Step != nil && s.Step.Shipped, drains: s.Hinted != nil}
	switch {
	case b.shipped:
		b.remedy = "one database must finish it from those, so narrow it with conditions on the sharded table, or group by fewer values"
	case s.Step != nil:
		b.remedy = ""
	}
	return b
}

// read runs a query. If the server runs out of sort memory, it tries again with more, since the plugin may have
// added that sort to break a page's ties.
func (b *buffer) read(ctx context.Context, conn dialect.Conn, stmt sqlplan.Statement) (rows.Result, error) {
	result, err := b.readOnce(ctx, conn, stmt)
	if dialect.OutOfSortMemory(err) {
		stmt.SQL = sqlplan.WithHint(b.dialect.Syntax, stmt.SQL, dialect.LargerSorts)
		return b.readOnce(ctx, conn, stmt)
	}
	return result, err
}

func (b *buffer) readOnce(ctx context.Context, conn dialect.Conn, stmt sqlplan.Statement) (rows.Result, error) {
	fetched, err := conn.QueryContext(ctx, stmt.SQL, stmt.Args...) //nolint:rowserrcheck // rows.Read does
	if err != nil {
		return rows.Result{}, err
	}
	var admitted, size int64
	result, err := rows.Read(fetched, func(row []driver.Value) error {
		if admitted++; b.shipped {
			size += int64(dialect.Size(row))
		}
		err := b.admit(row)
		for err != nil && b.drains && fetched.Next() { //nolint:revive // the rows are dropped
		}
		return err
	})
	if err != nil && !fault.IsRefusal(err) { // the leg may be read again, from its primary
		b.rows.Add(-admitted)
		b.bytes.Add(-size)
	}
	return result, err
}

func (b *buffer) admit(row []driver.Value) error {
	if b.shipped && b.bytes.Add(int64(dialect.Size(row))) > dialect.MaxShipped {
		return tooManyBytes(b.table)
	}
	if b.rows.Add(1) <= int64(b.limit) {
		return nil
	}
	return fault.Refuse(fault.ErrTooManyRows, b.table, fmt.Sprintf("the shards returned more than %d rows", b.limit),
		cmp.Or(b.remedy, "add a LIMIT, page by the last row's sort key in place of OFFSET, read them under shard.Stream(ctx)")+
			", or raise Config.MaxMergeRows")
}
