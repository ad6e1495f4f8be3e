package dryrun

import (
	"context"
	"database/sql"
	"math"
	"reflect"
	"slices"

	"gorm.io/gorm"

	"github.com/shardgene/shardgene/shard/internal/callsite"
	"github.com/shardgene/shardgene/shard/internal/engine"
	"github.com/shardgene/shardgene/shard/internal/lookupindex"
	"github.com/shardgene/shardgene/shard/internal/models"
	"github.com/shardgene/shardgene/shard/internal/observe"
	"github.com/shardgene/shardgene/shard/internal/pool"
	"github.com/shardgene/shardgene/shard/internal/route"
	"github.com/shardgene/shardgene/shard/internal/txn"
)

// watcher wraps the pool of one statement. It checks the statement, and passes it on unchanged.
type watcher struct {
	gorm.ConnPool
	reporter *Reporter
	// handle is the pool that the application has used, which identifies its transaction.
	handle gorm.ConnPool
	// creating is set for a Create, whose numbers a Cluster would fill in.
	creating *gorm.Statement
	// routed is the cluster's own view of the statement, if there is a cluster.
	routed route.Caller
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

// Beside runs one of GORM's callbacks from within a cluster's own callback, where the numbers are already filled in.
func (r *Reporter) Beside(db *gorm.DB, handle gorm.ConnPool, routed route.Caller, original func(*gorm.DB)) {
	(&watcher{reporter: r, handle: handle, routed: routed}).around(db, original)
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

// unprepared returns the pool or transaction that GORM's statement cache wraps.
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
	var record observe.Record
	r, err := w.route(ctx, pool, tied, &record, query, args)
	switch {
	case err != nil:
	case inTransaction && reflect.ValueOf(pool).Comparable():
		err = w.reporter.historyOf(pool).add(ctx, r.AsWritten())
	default:
		err = txn.AdmitAlone(ctx, r.AsWritten(), tied || inTransaction, w.reporter.cfg.AtomicCommit)
	}
	if err != nil {
		w.reporter.note(ctx, err, query, callsite.OfStatement())
		return
	}
	if w.reporter.cluster == nil {
		record.OwnNumber = nil // there is no generator yet
	}
	if warning := record.Warning(); warning != nil {
		w.reporter.record(ctx, warning, true, query, callsite.OfStatement())
	}
}

// route routes the statement, and fills in its record.
func (w *watcher) route(ctx context.Context, on gorm.ConnPool, tied bool,
	record *observe.Record, query string, args []any) (r *route.Route, err error) {
	tables, owners := w.reporter.schema, w.reporter.owners
	plan, nowhere := tables.Plans().Plan(query), route.Destination{Kind: route.Empty, Legs: []route.Leg{{Shard: owners.some}}}
	if record.Plan = plan; plan.Insert != nil && plan.Problem == "" && tables.LacksKey(plan.Insert.Table) {
		return &route.Route{Destination: nowhere, Plan: plan}, nil // the table is a finding already
	}
	resolver := lookupindex.Resolver{Schema: tables, Owners: owners, FindValues: w.reporter.findValues(on)}
	// A read that can be merged is right whatever its genes are, so its old numbers are not looked up.
	if plan.Writes() || len(plan.Groups) > 1 || plan.Unsplittable != "" {
		resolver.FindOld = w.reporter.findKeys(on)
	}
	caller := route.Caller{
		Owners: owners, Base: pool.Target{Name: pool.HomeName, DB: w.reporter.home}, Tied: tied,
		AutoScatter: w.reporter.cfg.AutoScatter, FreshNumbers: w.routed.FreshNumbers, NewRows: w.routed.NewRows,
	}
	sought := tables.ParentsOf(plan, args)
	parents, _ := resolver.Parents(ctx, plan, sought) // what it cannot read stays unknown
	for column, numbers := range sought {
		if slices.ContainsFunc(numbers, func(number string) bool { _, found := parents[column][number]; return !found }) {
			return &route.Route{Destination: nowhere, Plan: plan}, nil // the parent may not be committed yet
		}
	}
	if w.creating != nil {
		if plan, caller.FreshNumbers, err = models.RehearseCreate(tables, w.creating, plan, args, parents); err != nil {
			return nil, err
		}
	}
	rehearsal := engine.Rehearsal{Resolver: resolver, Caller: caller, MaxRows: math.MaxInt32}
	if r, err = rehearsal.Route(ctx, plan, args); err != nil {
		return nil, err
	}
	if r.Kind == route.Empty {
		r = r.To(route.Destination{Kind: route.Empty, Legs: nowhere.Legs, Base: r.Base})
	}
	err = rehearsal.Rehearse(ctx, r, record)
	return r.To(record.Destination), err
}
