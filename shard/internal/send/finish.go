package send

import (
	"context"
	"crypto/rand"
	"fmt"

	"golang.org/x/sync/semaphore"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/pool"
	"github.com/shardgene/shardgene/shard/internal/pushdown"
	"github.com/shardgene/shardgene/shard/internal/route"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
	"github.com/shardgene/shardgene/shard/internal/txn"
)

// The steps in this file read no row of a sharded table, so they need no guard.

// A finish of largeFinish bytes or more is large. An instance runs at most maxLargeFinishes of those at once, to
// bound the servers' memory.
const (
	largeFinish      = 1 << 20
	maxLargeFinishes = 4
)

// aside runs queries that read no sharded table, on the session's connection to the target. They serve the plan, which
// is nil if they read no table at all.
func (e *Sender) aside(ctx context.Context, s *Session, to pool.Target,
	serves *sqlplan.Plan, queries func(context.Context, dialect.Conn) error) error {
	plan := &sqlplan.Plan{Kind: sqlplan.Read, Tableless: serves == nil, State: sqlplan.State{Calls: serves != nil && serves.Calls}}
	return e.asideAs(ctx, s, route.AtBase(to, plan), queries)
}

// asideAs is aside for queries that do what the route's plan does.
func (e *Sender) asideAs(ctx context.Context, s *Session, r *route.Route, queries func(context.Context, dialect.Conn) error) error {
	to := r.Base
	e.noteWrite(ctx, s, r)
	if s.Beside != nil {
		return e.onDatabase(to.Name, beside(ctx, s, to, queries))
	}
	if s.Tx == nil {
		alone := func(ctx context.Context, db *pool.Database) error {
			return db.WithConn(ctx, func(conn dialect.Conn) error { return queries(ctx, conn) })
		}
		answered, err := s.Hinted.Try(ctx, to.DB, 0, alone)
		if !answered {
			err = alone(ctx, to.DB)
		}
		return e.onDatabase(to.Name, err)
	}
	_, err := s.Tx.Admit(ctx, r)
	if err == nil {
		err = s.Tx.BeforeSending(ctx, r)
	}
	if err == nil {
		_, err = s.Tx.Join(ctx, to)
	}
	if err == nil {
		err = s.Tx.Send(ctx, to.DB, r, func(conn dialect.Conn) error { return queries(ctx, conn) })
		_ = s.Tx.Record(ctx, r, txn.Effect{Err: err, Changed: -1, InsertID: -1}, nil) // it refuses nothing that Admit has not
	}
	return e.onDatabase(to.Name, err)
}

// inquire is aside for queries that any connection can answer. If the plan only locks or writes, they leave the
// transaction's snapshot to its first plain read.
func (e *Sender) inquire(ctx context.Context, s *Session, to pool.Target,
	serves *sqlplan.Plan, queries func(context.Context, dialect.Conn) error) error {
	if s.Tx == nil || serves.ReadsSnapshot() || !e.Schema.Dialect.RowLocks {
		return e.aside(ctx, s, to, serves, queries)
	}
	return e.onDatabase(to.Name, s.Tx.Inquire(ctx, to, queries))
}

// Finish runs the last step of a statement. locking is as in route.Step. Only a write can be asked for AResult.
func (e *Sender) Finish(ctx context.Context, s *Session, plan *sqlplan.Plan,
	to pool.Target, finish pushdown.Finish, locking *sqlplan.Locking, want Shape) (answer Answer, err error) {
	size := 0
	for _, shipment := range finish.Shipments {
		for _, row := range shipment.Rows {
			size += dialect.Size(row)
		}
	}
	if size > dialect.MaxShipped {
		return answer, tooManyBytes(plan.Table.Name)
	}
	queries := func(ctx context.Context, conn dialect.Conn) (err error) {
		if err := e.prove(ctx, plan, conn, finish.On); err != nil {
			return err
		}
		// Wait only once the connection is taken. A holder of the semaphore then never waits for a connection.
		if size >= largeFinish {
			e.largeOnce.Do(func() { e.large = semaphore.NewWeighted(maxLargeFinishes) })
			if err := e.large.Acquire(ctx, 1); err != nil {
				return err
			}
			defer e.large.Release(1)
		}
		answer, err = e.finishOn(ctx, plan, conn, finish, want)
		if err == nil && locking != nil && locking.Strict && plan.Kind == sqlplan.Read {
			err = dialect.RaiseWarnings(ctx, conn)
		}
		return err
	}
	switch {
	case plan.Kind == sqlplan.Write:
		err = e.asideAs(ctx, s, route.AtBase(to, &sqlplan.Plan{Kind: sqlplan.Write, State: plan.State, HomeTable: plan.HomeTable}), queries)
	case locking != nil && plan.HomeTable != "":
		unlocked := finish.Statement
		finish.Statement = func(tables []sqlplan.Statement) sqlplan.Statement {
			stmt := unlocked(tables)
			return sqlplan.Statement{SQL: e.Schema.Plans().Locked(stmt.SQL, locking), Args: stmt.Args}
		}
		err = e.asideAs(ctx, s, route.SharingAtBase(to, plan.Calls), queries)
	case plan.HomeTable != "" || plan.Calls || plan.UsesConnection():
		err = e.aside(ctx, s, to, plan, queries)
	case locking != nil && e.Schema.Dialect.RowLocks:
		err = e.inquire(ctx, s, to, &sqlplan.Plan{LocksAll: true}, queries)
	default:
		err = e.inquire(ctx, s, to, plan, queries)
	}
	if dialect.InRepeatedHour(err) {
		err = fault.Refuse(fault.ErrCannotMerge, plan.Table.Name,
			"the write spans databases, and reads a TIMESTAMP in the hour that the clocks repeat, which would be stored as the other one",
			"run it through DSNs with time_zone='+00:00'")
	}
	if dialect.Unloadable(err) {
		err = fmt.Errorf("a value that its own column would not accept, such as a zero date, %w (%s)", dialect.ErrUnshippable, err.Error())
	}
	return answer, err
}

// prove sends a server sample values, and refuses the statement if one comes back changed. Each server is tested
// once, and again when its settings change.
func (e *Sender) prove(ctx context.Context, plan *sqlplan.Plan, conn dialect.Conn, server pushdown.Description) error {
	changed, tried := e.proofs.Load(server.Setup)
	if !tried {
		found, err := e.Schema.Dialect.Prove(ctx, conn)
		if err != nil {
			return err
		}
		changed, _ = e.proofs.LoadOrStore(server.Setup, found)
	}
	if changed == "" {
		return nil
	}
	return fault.Refuse(fault.ErrCannotMerge, plan.Table.Name,
		fmt.Sprintf("the statement spans databases, and %q, which would finish it, has changed a sample of %s", server.Name, changed),
		"upgrade that server, or limit the statement to one database")
}

func (e *Sender) finishOn(ctx context.Context, plan *sqlplan.Plan, conn dialect.Conn, finish pushdown.Finish, want Shape) (Answer, error) {
	var tables []sqlplan.Statement
	for _, shipment := range finish.Shipments {
		loaded, err := e.Schema.Dialect.Load(ctx, conn, "shardgene_"+rand.Text(), shipment)
		if loaded.Drop != "" {
			// This fails while the caller has rows open on the connection. The table then goes with the connection.
			defer conn.ExecContext(context.WithoutCancel(ctx), loaded.Drop) //nolint:errcheck // see above
		}
		if err != nil {
			return Answer{}, err
		}
		tables = append(tables, sqlplan.Statement{SQL: loaded.SQL, Args: loaded.Args})
	}
	stmt := finish.Statement(tables)
	// The server would close the connection, and so end any transaction.
	if limit := finish.On.MaxPacket; limit > 0 && dialect.PacketSize(stmt.SQL, stmt.Args) > limit {
		return Answer{}, fault.Refuse(fault.ErrTooManyRows, plan.Table.Name,
			fmt.Sprintf("the rows that %q must finish it from are more than its max_allowed_packet of %d bytes", finish.On.Name, limit),
			"select fewer columns in place of *, narrow it with conditions, or raise that setting")
	}
	if want == AResult {
		result, err := conn.ExecContext(ctx, stmt.SQL, stmt.Args...)
		return Answer{Result: result}, err
	}
	buffer := buffer{dialect: e.Schema.Dialect, table: plan.Table.Name, limit: e.MaxMergeRows}
	return whole(buffer.read(ctx, conn, stmt))
}

func tooManyBytes(table string) error {
	return fault.Refuse(fault.ErrTooManyRows, table,
		fmt.Sprintf("the rows that one database must finish it from are more than %d MiB", dialect.MaxShipped>>20),
		"select fewer columns in place of *, or narrow it with conditions")
}
