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
	drains bool
	// strict is as in sqlplan.Locking.
	strict      bool
	rows, bytes atomic.Int64
}

func (e *Sender) newBuffer(s *Session, r *route.Route, remedy string) *buffer {
	b := &buffer{dialect: e.Schema.Dialect, table: r.Table(), limit: e.MaxMergeRows,
		remedy: remedy, shipped: s.Step != nil && s.Step.Shipped, drains: s.Hinted != nil}
	b.strict = s.Step != nil && s.Step.Locking != nil && s.Step.Locking.Strict && r.Plan.Kind == sqlplan.Read && !r.Probe
	switch {
	case b.shipped:
		b.remedy = "one database must finish it from those, so narrow it with conditions on the sharded table, or group by fewer values"
	case s.Step != nil && s.Step.Locking != nil:
		b.remedy = "a write across databases holds its rows in memory, so write them in parts, by a range or with a LIMIT"
	case s.Step != nil:
		b.remedy = ""
	}
	return b
}

// into returns the sink that puts each leg's rows in its place among the parts.
func (b *buffer) into(parts []rows.Result) sink {
	return func(ctx context.Context, conn dialect.Conn, q query) error {
		for _, leg := range q.legs {
			b.rows.Add(-int64(len(parts[leg].Rows))) // they are read again
			parts[leg] = rows.Result{}
		}
		result, err := b.read(ctx, conn, q.Statement)
		if err != nil || len(q.legs) == 1 {
			parts[q.legs[0]] = result
			return err
		}
		return q.eachLeg(result.Cursor(), func(leg int, own rows.Cursor) error {
			parts[leg].Columns = own.Columns()
			for row, _ := own.Next(); row != nil; row, _ = own.Next() { // rows in memory cannot fail
				parts[leg].Rows = append(parts[leg].Rows, row)
			}
			return nil
		})
	}
}

// withRoomToSort runs a query. If the server runs out of sort memory, it tries again with more, since the plugin may have
// added that sort to break a page's ties.
func withRoomToSort(d *dialect.Dialect, stmt sqlplan.Statement, run func(sqlplan.Statement) error) error {
	err := run(stmt)
	if dialect.OutOfSortMemory(err) {
		stmt.SQL = sqlplan.WithHint(d.Syntax, stmt.SQL, dialect.LargerSorts)
		return run(stmt)
	}
	return err
}

func (b *buffer) read(ctx context.Context, conn dialect.Conn, stmt sqlplan.Statement) (result rows.Result, err error) {
	err = withRoomToSort(b.dialect, stmt, func(stmt sqlplan.Statement) error {
		result, err = b.readOnce(ctx, conn, stmt)
		return err
	})
	if err == nil && b.strict {
		err = dialect.RaiseWarnings(ctx, conn)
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
	return b.tooManyRows()
}

func (b *buffer) tooManyRows() error {
	return fault.Refuse(fault.ErrTooManyRows, b.table, fmt.Sprintf("the shards returned more than %d rows", b.limit),
		cmp.Or(b.remedy, "add a LIMIT, read them under shard.Stream(ctx)")+
			", or raise Config.MaxMergeRows")
}
