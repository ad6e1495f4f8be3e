// Package session is what one connection to one database would be, on top of the engine. The database/sql driver, the console
// and the gateway each give a client one.
//
// A session holds no server's connection between statements, except in a transaction or for a named lock. So it keeps by
// itself what a connection would: its settings, its variables and its last insert id.
//
// The invariant: nothing that a session sets reaches another.
package session

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"strings"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/engine"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/route"
	"github.com/shardgene/shardgene/shard/internal/rows"
	"github.com/shardgene/shardgene/shard/internal/send"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// Options are a front's choices.
type Options struct {
	// ReadOnly refuses whatever writes or locks. On MySQL the servers enforce that too.
	ReadOnly bool
	// Confined is for a read-only session of someone who must see nothing but the shop's tables.
	Confined bool
	// Stoppable has the servers stop a statement when its context ends, and not only the wait for it.
	Stoppable bool
	// Isolation is the level of its transactions, until it sets another.
	Isolation sql.IsolationLevel
	// Database is home's name. If it is empty, home is asked.
	Database string

	// Fixed, unless nil, gives the value of a system variable such as "@@wait_timeout", or of a function such as "user()", if the
	// front has its own.
	Fixed func(name string) (value any, has bool)
	// Set, unless nil, is offered each assignment to a system variable first.
	Set func(name, value string) (handled bool, err error)
}

// Session is for one goroutine at a time.
type Session struct {
	Options
	engine *engine.Engine
	base   send.Session
	settings
	transactions
	memory
	locks locks
}

// New returns a session of an engine that has started. It asks no database.
func New(e *engine.Engine, opts Options) (*Session, error) {
	switch {
	case e.Topology.Closed():
		return nil, fault.ErrClosed
	case !e.Started():
		return nil, fmt.Errorf("%w: the cluster is not installed; call db.Use(cluster) first", fault.ErrInvalidConfig)
	}
	s := &Session{Options: opts, engine: e, base: e.NewSession(nil)}
	s.base.MayStream = e.Config.AutoScatter
	s.level, s.limit = opts.Isolation, noLimit
	return s, s.useSettings(nil)
}

// Call is a statement.
type Call struct {
	sqlplan.Statement
	// Want is send.Rows or send.AResult. With Either, the statement decides.
	Want   send.Shape
	Either bool
	// TakesBatches is as in send.Inserted.
	TakesBatches bool
	// Traced asks for Result.Shards.
	Traced bool
}

func (s *Session) plan(sql string) *sqlplan.Plan { return s.engine.Schema.Plans().Plan(sql) }

// Run runs a statement. The caller must close the result's rows before the next.
func (s *Session) Run(ctx context.Context, call Call) (Result, error) {
	if s.tx != nil && !route.HasHints(ctx) && route.HasHints(s.tx.ctx) {
		ctx = route.HintsOf(s.tx.ctx).In(ctx)
	}
	plan := s.plan(call.SQL)
	if s.isPlain(plan) {
		return s.send(ctx, plan, call)
	}
	result, err := s.examine(ctx, plan, call)
	if fault.IsRefusal(err) && s.tx != nil && !s.ReadOnly {
		s.tx.refused = err
	}
	return result, err
}

// isPlain reports whether the engine can take a statement as it is.
func (s *Session) isPlain(plan *sqlplan.Plan) bool {
	return !s.ReadOnly && s.limit == noLimit && plan.Problem == "" && plan.Kind <= sqlplan.Write && !plan.UsesConnection() &&
		!plan.AsksServer && !plan.Commits && (s.engine.Schema.Dialect.Networked || !namesSQLiteSchema(plan.SQL))
}

func namesSQLiteSchema(sql string) bool {
	sql = dialect.Fold(sql)
	return strings.Contains(sql, "sqlite_") || strings.Contains(sql, "pragma_")
}

// send passes a statement to the engine.
func (s *Session) send(ctx context.Context, plan *sqlplan.Plan, call Call) (result Result, err error) {
	if plan.NamedLock && !plan.Commits {
		return s.sendToLocks(ctx, plan, call)
	}
	via, err := s.via(ctx, plan)
	if err != nil {
		return result, err
	}
	result, err = s.sendVia(ctx, via, plan, call)
	if via.Tx != nil {
		s.tx.note(ctx, plan, err)
	}
	return result, err
}

func (s *Session) sendVia(ctx context.Context, via *send.Session, plan *sqlplan.Plan, call Call) (result Result, _ error) {
	if call.Either {
		call.Want = s.shapeOf(plan)
	}
	var inserted *send.Inserted
	if plan.Inserts && plan.Table != nil {
		inserted = &send.Inserted{TakesBatches: call.TakesBatches}
	}
	passed := engine.Call{SQL: plan.SQL, Plan: plan, Args: call.Args, Want: call.Want}
	if via.Inserted, via.Fills, via.Fresh = inserted, inserted != nil, (route.Fresh{}); call.Traced {
		passed.Reached = &result.Shards
	}
	out, err := s.engine.Run(s.inProfile(ctx), via, passed)
	if s.lastCount = -1; err != nil {
		return Result{}, err
	}
	if out.Rows != nil {
		result.Rows, err = newRows(out.Rows, out.From)
	}
	result.note(out.Result, inserted)
	s.remember(plan, call.Args, &result, inserted)
	return result, err
}

func (s *Session) shapeOf(plan *sqlplan.Plan) send.Shape {
	ws, _ := sqlplan.WordsOf(s.engine.Schema.Dialect.Syntax, plan.SQL)
	if plan.Kind == sqlplan.Read || ws.Has("RETURNING") || ws.Is(0, "CALL", "PRAGMA", "CHECK", "ANALYZE", "OPTIMIZE", "CHECKSUM", "EXPLAIN") {
		return send.Rows
	}
	return send.AResult
}

// via returns the engine's session for a statement.
func (s *Session) via(ctx context.Context, plan *sqlplan.Plan) (*send.Session, error) {
	s.beginIfManual(ctx, plan)
	if s.tx == nil || s.isHollow(s.tx) {
		return &s.base, nil
	}
	return s.join()
}

func (s *Session) beginIfManual(ctx context.Context, plan *sqlplan.Plan) {
	if s.tx == nil && s.manualCommit && (!plan.Tableless || plan.Calls) && !plan.Commits {
		s.begin(context.WithoutCancel(ctx), sql.TxOptions{})
	}
}

// readAll runs a read of the session's own, outside its rules.
func (s *Session) readAll(ctx context.Context, via *send.Session, stmt sqlplan.Statement) (rows.Result, error) {
	out, err := s.engine.Run(s.inProfile(ctx), via, engine.Call{SQL: stmt.SQL, Args: stmt.Args, Want: send.Rows})
	if err != nil {
		return rows.Result{}, err
	}
	return rows.Read(out.Rows, func([]driver.Value) error { return nil })
}

// Ping checks that home answers.
func (s *Session) Ping(ctx context.Context) error {
	_, err := s.readAll(ctx, &s.base, sqlplan.Statement{SQL: "SELECT 1"})
	return err
}

// Broken reports whether one connection would have been lost, with the open transaction or the named locks.
func (s *Session) Broken() bool { return s.locks.lost || (s.tx != nil && s.tx.cutOff) }

// Close rolls an open transaction back, and releases the named locks.
func (s *Session) Close() error {
	s.locks.drop()
	if err := s.Rollback(); !errors.Is(err, sql.ErrTxDone) {
		return err
	}
	return nil
}

func unsupported(cause, remedy string) error {
	return fault.Refuse(fault.ErrUnsupported, "", cause, remedy)
}
