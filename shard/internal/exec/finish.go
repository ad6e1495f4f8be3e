package exec

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/pool"
	"github.com/shardgene/shardgene/shard/internal/pushdown"
	"github.com/shardgene/shardgene/shard/internal/route"
	"github.com/shardgene/shardgene/shard/internal/rows"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
	"github.com/shardgene/shardgene/shard/internal/txn"
)

// The steps in this file read no row of a sharded table, so no move concerns them.

// A finish is large from largeFinish bytes on. An instance runs maxLargeFinishes of those at once, which bounds the servers' memory.
const (
	largeFinish      = 1 << 20
	maxLargeFinishes = 4
)

func (s *steps) target(home bool) pool.Target {
	if home {
		return s.session.Base
	}
	return s.first.Target()
}

func (s *steps) on(to pool.Target, queries func(context.Context, dialect.Conn) error) error {
	return s.aside(s.ctx, &s.session, to, s.plan.Calls, queries)
}

// aside runs queries that read no sharded table, on one of the session's connections to the target. With calls, they may call a stored function.
func (e *Executor) aside(ctx context.Context, s *Session, to pool.Target, calls bool, queries func(context.Context, dialect.Conn) error) error {
	r := &route.Route{Kind: route.Unsharded, Plan: &sqlplan.Plan{Kind: sqlplan.Read, State: sqlplan.State{Calls: calls}}, Base: to}
	e.noteWrite(ctx, s, r)
	if s.Tx == nil {
		alone := func(ctx context.Context, db *pool.Database) error {
			return db.WithConn(ctx, func(conn dialect.Conn) error { return queries(ctx, conn) })
		}
		answered, err := s.hinted.Try(ctx, to.DB, 0, alone)
		if !answered {
			err = alone(ctx, to.DB)
		}
		return e.onDatabase(to.Name, err)
	}
	err := s.Tx.Admit(ctx, r)
	if err == nil {
		_, err = s.Tx.Join(ctx, to)
	}
	if err == nil {
		err = s.Tx.Send(to.DB, s.Tx.MayDeadlock(ctx, r), func(conn dialect.Conn) error { return queries(ctx, conn) })
		_ = s.Tx.Record(ctx, r, txn.Effect{Err: err, Changed: -1, InsertID: -1}, nil) // it refuses only writes
	}
	return e.onDatabase(to.Name, err)
}

func (s *steps) describe(to pool.Target, suffix string, tables []string) (d pushdown.Description, err error) {
	d = pushdown.Description{Name: to.Name, Tables: map[string][]dialect.Field{}}
	err = s.on(to, func(ctx context.Context, conn dialect.Conn) (err error) {
		d.Session, err = s.Schema.Dialect.Session(ctx, conn)
		for i := 0; i < len(tables) && err == nil; i++ {
			d.Tables[tables[i]], err = s.Schema.Dialect.Fields(ctx, conn, tables[i]+suffix)
		}
		return err
	})
	return d, err
}

// Describe completes pushdown.Databases, as do DescribeOthers and Finish.
func (s *steps) Describe(home bool, tables []string) (pushdown.Description, error) {
	if home {
		return s.describe(s.target(true), "", tables)
	}
	return s.describe(s.target(false), s.first.Suffix, tables)
}

func (s *steps) DescribeOthers(tables []string) ([]pushdown.Description, error) {
	others := slices.DeleteFunc(slices.Clone(s.reached[s.described:]), func(l route.Leg) bool { return l.Shard == s.first })
	s.described = len(s.reached)
	all := make([]pushdown.Description, len(others))
	var group errgroup.Group
	group.SetLimit(s.MaxFanOut)
	if s.session.Tx != nil {
		group.SetLimit(1)
	}
	for i, l := range others {
		group.Go(func() (err error) {
			all[i], err = s.describe(l.Shard.Target(), l.Shard.Suffix, tables)
			return err
		})
	}
	return all, group.Wait()
}

func (s *steps) Finish(finish pushdown.Finish) (result rows.Result, err error) {
	size := 0
	for _, shipment := range finish.Shipments {
		for _, row := range shipment.Rows {
			size += dialect.Size(row)
		}
	}
	if size > dialect.MaxShipped {
		return result, tooManyBytes(s.plan.Table.Name)
	}
	err = s.on(s.target(finish.AtHome), func(ctx context.Context, conn dialect.Conn) (err error) {
		if err := s.prove(ctx, conn, finish.On); err != nil {
			return err
		}
		// It has its connection by now, so whoever it waits for waits for nothing.
		if size >= largeFinish {
			if err := s.largeFinishes().Acquire(ctx, 1); err != nil {
				return err
			}
			defer s.largeFinishes().Release(1)
		}
		result, err = s.finishOn(ctx, conn, finish)
		return err
	})
	if dialect.Unloadable(err) {
		err = fmt.Errorf("a value that its own column would not accept, such as a zero date, %w (%v)", dialect.ErrUnshippable, err) //nolint:errorlint // only its text
	}
	return result, err
}

// prove refuses a server that changes a shipped value. Each is tried once, and again when its settings have changed.
func (s *steps) prove(ctx context.Context, conn dialect.Conn, server pushdown.Description) error {
	changed, tried := s.proofs.Load(server.Setup)
	if !tried {
		found, err := s.Schema.Dialect.Prove(ctx, conn)
		if err != nil {
			return err
		}
		changed, _ = s.proofs.LoadOrStore(server.Setup, found)
	}
	if changed == "" {
		return nil
	}
	return fault.Refuse(fault.ErrCannotMerge, s.plan.Table.Name, fmt.Sprintf("the statement spans databases, and %q, which would finish it, has changed a sample of %s", server.Name, changed),
		"upgrade that server, or limit the statement to one database")
}

func (s *steps) finishOn(ctx context.Context, conn dialect.Conn, finish pushdown.Finish) (rows.Result, error) {
	var tables []sqlplan.Statement
	for _, shipment := range finish.Shipments {
		loaded, err := s.Schema.Dialect.Load(ctx, conn, "shardgene_"+rand.Text(), shipment)
		if loaded.Drop != "" {
			// This fails while the caller has rows open on the connection. The table then goes with the connection.
			defer conn.ExecContext(context.WithoutCancel(ctx), loaded.Drop) //nolint:errcheck // see above
		}
		if err != nil {
			return rows.Result{}, err
		}
		tables = append(tables, sqlplan.Statement{SQL: loaded.SQL, Args: loaded.Args})
	}
	stmt := finish.Statement(tables)
	// The server would close the connection, and so end any transaction.
	if limit := finish.On.MaxPacket; limit > 0 && dialect.PacketSize(stmt.SQL, stmt.Args) > limit {
		return rows.Result{}, fault.Refuse(fault.ErrTooManyRows, s.plan.Table.Name,
			fmt.Sprintf("the rows that %q must finish it from are more than its max_allowed_packet of %d bytes", finish.On.Name, limit),
			"select fewer columns in place of *, narrow it with conditions, or raise that setting")
	}
	buffer := buffer{dialect: s.Schema.Dialect, table: s.plan.Table.Name, limit: s.MaxMergeRows}
	return buffer.read(ctx, conn, stmt)
}

func tooManyBytes(table string) error {
	return fault.Refuse(fault.ErrTooManyRows, table, fmt.Sprintf("the rows that one database must finish it from are more than %d MiB", dialect.MaxShipped>>20),
		"select fewer columns in place of *, or narrow it with conditions")
}
