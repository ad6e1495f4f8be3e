package shard

import (
	"context"
	"database/sql"
	"math"
	"reflect"

	"gorm.io/gorm"

	"github.com/shardgene/shardgene/shard/internal/callsite"
	"github.com/shardgene/shardgene/shard/internal/lookup"
	"github.com/shardgene/shardgene/shard/internal/pool"
	"github.com/shardgene/shardgene/shard/internal/route"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
	"github.com/shardgene/shardgene/shard/internal/txn"
)

// watcher is the pool of one statement. It judges the statement, and passes it on as it is.
type watcher struct {
	gorm.ConnPool
	reporter *Reporter
	// handle is the pool that the application has used, which tells its transaction.
	handle gorm.ConnPool
	// creating is set for a Create, whose numbers a Cluster would fill in.
	creating *gorm.Statement
}

func (r *Reporter) watched(original func(*gorm.DB), creates bool) func(*gorm.DB) {
	return func(db *gorm.DB) {
		stmt := db.Statement
		if db.Error != nil || db.DryRun || (creates && r.alreadySaved(db)) {
			original(db)
			return
		}
		w := &watcher{reporter: r, handle: stmt.ConnPool}
		if creates && stmt.SQL.Len() == 0 {
			w.creating = stmt
		}
		w.around(db, original)
	}
}

// beside is watched within a Cluster's own callback, where the numbers are filled in already.
func (r *Reporter) beside(handle gorm.ConnPool, original func(*gorm.DB)) func(*gorm.DB) {
	return func(db *gorm.DB) { (&watcher{reporter: r, handle: handle}).around(db, original) }
}

func (w *watcher) around(db *gorm.DB, callback func(*gorm.DB)) {
	stmt := db.Statement
	w.ConnPool, stmt.ConnPool = stmt.ConnPool, w
	defer func() { stmt.ConnPool = w.ConnPool }()
	callback(db)
}

func (w *watcher) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	w.judge(ctx, query, args)
	return w.ConnPool.ExecContext(ctx, query, args...)
}

func (w *watcher) QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	w.judge(ctx, query, args)
	return w.ConnPool.QueryContext(ctx, query, args...)
}

func (w *watcher) QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row {
	w.judge(ctx, query, args)
	return w.ConnPool.QueryRowContext(ctx, query, args...)
}

// unprepared returns what lies under GORM's statement cache.
func unprepared(pool gorm.ConnPool) gorm.ConnPool {
	switch p := pool.(type) {
	case *gorm.PreparedStmtTX:
		return unprepared(p.Tx)
	case *gorm.PreparedStmtDB:
		return unprepared(p.ConnPool)
	}
	return pool
}

// judge routes and admits the statement as a Cluster would.
func (w *watcher) judge(ctx context.Context, query string, args []any) {
	pool := unprepared(w.handle)
	_, tied := pool.(*sql.Conn)
	_, inTransaction := pool.(gorm.TxCommitter)
	r, err := w.route(ctx, pool, tied, w.reporter.schema.Plans().Plan(query), args)
	switch {
	case err != nil:
	case inTransaction && reflect.ValueOf(pool).Comparable():
		err = w.reporter.historyOf(pool).add(ctx, r)
	default:
		err = txn.AdmitAlone(ctx, r, tied || inTransaction, w.reporter.cfg.AtomicCommit)
	}
	if err != nil {
		w.reporter.note(ctx, err, query, callsite.OfStatement())
		return
	}
	if w.reporter.cluster == nil {
		r.OwnNumber = nil // there is no generator yet
	}
	if warning := warningOf(r); warning != nil {
		w.reporter.record(ctx, warning, true, query, callsite.OfStatement())
	}
}

func (w *watcher) route(ctx context.Context, on gorm.ConnPool, tied bool, plan *sqlplan.Plan, args []any) (r *route.Route, err error) {
	tables, owners := w.reporter.schema, w.reporter.owners
	if plan.Insert != nil && plan.Problem == "" && tables.HasOld() && !tables.Named(plan.Insert.Table.Name).HasKey() {
		return &route.Route{Kind: route.Empty, Plan: plan, Legs: []route.Leg{{Shard: owners.some}}}, nil // the table is a finding already
	}
	// A read that can be merged is right whatever its genes are, so its old numbers are not looked up.
	var find lookup.FindFunc
	if plan.Kind == sqlplan.Write || plan.Locks || len(plan.Groups) > 1 || plan.Unsplittable != "" {
		find = w.reporter.findKeys(on)
	}
	caller := route.Caller{Owners: owners, Base: pool.Target{Name: Home, DB: w.reporter.home}, Tied: tied, AutoScatter: w.reporter.cfg.AutoScatter}
	if tables.HasOld() {
		caller.Resolver = lookup.Through(tables, owners, find)
	}
	if routed, ok := w.ConnPool.(*conn); ok {
		caller.FreshNumbers, caller.NewRows = routed.session.FreshNumbers, routed.session.NewRows
	}
	if tables.HasLookups {
		caller.Finder = oneDatabase{w.reporter, on}
	}
	if w.creating != nil {
		if plan, caller.FreshNumbers, err = rehearseCreate(tables, w.creating, plan, args); err != nil {
			return nil, err
		}
	}
	r = new(route.Route)
	err = r.Compute(ctx, tables, &caller, plan, args)
	if r.Kind == route.Empty {
		r.Legs[0].Shard = owners.some
	}
	if err == nil && r.InSteps {
		err = r.Rehearse(ctx, tables, caller, math.MaxInt32, func(string, []string) {})
	}
	return r, err
}
