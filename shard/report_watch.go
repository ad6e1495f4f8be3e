package shard

import (
	"context"
	"database/sql"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"time"

	"gorm.io/gorm"

	"github.com/shardgene/shardgene/shard/internal/catalog"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

const (
	watchedTransactions = 4096
	// probeTimeout bounds the delay that a look for a row's key adds to a statement.
	probeTimeout = time.Second
	// someShard stands for the gene of a row that could not be found.
	someShard = "a shard"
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
		if db.Error != nil || db.DryRun || (creates && loadedKeys(stmt, r.cluster.loadedFields(stmt)) != nil) {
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
				if _, _, err := c.geneAndTag(t, row); err != nil {
					return route{}, err
				}
				via.freshNumbers = via.freshNumbers && !slices.ContainsFunc(t.Carriers, func(column *sqlplan.Column) bool {
					return column.Role == sqlplan.Number && !row.get(column).blank()
				})
			}
		}
	}
	// A read that can be merged is right whatever its genes are.
	if plan.Kind == sqlplan.Write || plan.Locks || len(plan.Groups) > 1 || plan.Unsplittable != "" || sortsText(plan) {
		ctx = context.WithValue(ctx, probeKey{}, pool)
	}
	r, err := via.admit(ctx, query, args, false)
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

// probeKey holds the pool of a statement whose old numbers are worth looking up.
type probeKey struct{}

// findKeys is the imaginary cluster's FindOld. What it cannot read without a trace on the application's transaction stays unknown.
func (r *Reporter) findKeys(ctx context.Context, table, column string, numbers []string) (map[string]string, error) {
	c := r.cluster
	t := c.tableNamed(table)
	on, wanted := ctx.Value(probeKey{}).(catalog.Conn)
	if !wanted || !t.hasKey() {
		return nil, nil
	}
	if c.dialect == sqlplan.MySQL {
		spare := c.home.spareIf(ctx, true)
		if spare == nil {
			return nil, nil
		}
		defer spare.Close()
		bounded, cancel := context.WithTimeout(ctx, probeTimeout)
		defer cancel()
		ctx, on = bounded, spare
	}
	query, args := t.keysSQL(t.Columns[sqlplan.Fold(column)], numbers)
	found, _ := readKeys(ctx, on, query, args)
	keys := map[string]string{}
	for _, row := range found {
		if _, err := c.cfg.Layout.StringKeyGene(row[1]); err == nil {
			keys[row[0]] = row[1]
		}
	}
	return keys, nil
}

// history is what a transaction has done so far.
type history struct {
	mu sync.Mutex
	// writer is home, a gene or someShard, first written at that place.
	writer string
	at     callSite
	// session tells that it has a statement such as SET, and sharded that it has one on a sharded table.
	session, sharded bool
	reported         bool
}

func (r *Reporter) historyOf(tx gorm.ConnPool) *history {
	h, ok := r.transactions.Get(tx)
	if !ok {
		h = &history{}
		if earlier, raced, _ := r.transactions.PeekOrAdd(tx, h); raced {
			return earlier
		}
	}
	return h
}

// add returns the first refusal that the transaction would meet.
func (h *history) add(ctx context.Context, r *route) (err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.reported {
		return nil
	}
	defer func() { h.reported = err != nil }()
	h.session, h.sharded = h.session || r.plan.Kind == sqlplan.Session, h.sharded || r.plan.Table != nil
	if h.session && h.sharded {
		return sessionInTransaction(r)
	}
	if (r.plan.Kind != sqlplan.Write && !r.plan.Locks) || hintsOf(ctx).nonAtomic {
		return nil
	}
	targets := r.public().Shards
	if r.vacuous {
		targets = []string{someShard}
	}
	for _, to := range targets {
		switch {
		case h.writer == "":
			h.writer, h.at = to, statementSite()
		case h.writer == someShard && to != Home:
			h.writer = to
		case h.writer != to && (to != someShard || h.writer == Home):
			refusal := crossShardWrite(r, h.writer, to)
			refusal.Cause += fmt.Sprintf(", the first at %s:%d", h.at.file, h.at.line)
			return refusal
		}
	}
	return nil
}
