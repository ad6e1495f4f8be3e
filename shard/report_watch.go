package shard

import (
	"context"
	"database/sql"
	"reflect"
	"slices"

	"gorm.io/gorm"

	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// watcher is the pool of one statement. It judges the statement, and passes it on as it is.
type watcher struct {
	gorm.ConnPool
	reporter *Reporter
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
		w := &watcher{ConnPool: stmt.ConnPool, reporter: r}
		if creates && stmt.SQL.Len() == 0 {
			w.creating = stmt
		}
		stmt.ConnPool = w
		defer func() { stmt.ConnPool = w.ConnPool }()
		original(db)
	}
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

func statementSite() callSite { return findCallSite("gorm.io/gorm.(*processor).Execute") }

func (w *watcher) judge(ctx context.Context, query string, args []any) {
	pool := unprepared(w.ConnPool)
	r, err := w.route(ctx, pool, query, args)
	if _, inTransaction := pool.(gorm.TxCommitter); err == nil && inTransaction && reflect.ValueOf(pool).Comparable() {
		err = w.reporter.historyOf(pool).add(ctx, &r)
	}
	if err != nil {
		w.reporter.note(ctx, err, query, statementSite())
	}
}

func (w *watcher) route(ctx context.Context, pool gorm.ConnPool, query string, args []any) (route, error) {
	c := w.reporter.cluster
	via, plan := &conn{cluster: c, explaining: w.creating != nil}, c.plan(query)
	if _, tied := pool.(*sql.Conn); tied {
		via.foreign = pool
	}
	if plan.Insert != nil && plan.Problem == "" {
		t := c.tableNamed(plan.Insert.Table.Name)
		if !t.hasKey() {
			return route{plan: plan, vacuous: true}, nil // that is a finding already
		}
		if w.creating != nil {
			via.freshNumbers = true
			for _, row := range recordsOf(w.creating) {
				values := row.appendValues(nil, t)
				if _, _, err := c.geneAndTag(t, row, values); err != nil {
					return route{}, err
				}
				for i, column := range t.Carriers {
					via.freshNumbers = via.freshNumbers && (column.Role != sqlplan.Number || values[i].blank())
				}
			}
		}
	}
	// A read that can be merged is right whatever its genes are.
	if plan.Kind == sqlplan.Write || plan.Locks || len(plan.Groups) > 1 || plan.Unsplittable != "" || sortsText(plan) {
		ctx = context.WithValue(ctx, probeKey{}, pool)
	}
	var r route
	err := via.admit(ctx, &r, query, args, false)
	if err == nil && len(r.slots) > 1 && sortsText(plan) {
		err = cannotMerge(&r, "it sorts text, whose order only the database knows")
	}
	return r, err
}

// sortsText foresees what a merge finds out from the shards' column types.
func sortsText(plan *sqlplan.Plan) bool {
	isText := func(key sqlplan.SortKey) bool {
		return key.Column != nil && key.Column.Text && key.Column.Role == sqlplan.Plain
	}
	return plan.Merge != nil && (slices.ContainsFunc(plan.Merge.Order, isText) ||
		slices.ContainsFunc(plan.Merge.Aggregates, func(a sqlplan.Aggregate) bool { return isText(a.Key) }))
}
