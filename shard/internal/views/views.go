// Package views deals with statements that would reach a sharded table through a view, a routine or a trigger at home.
// Home would run those on its own rows alone, so a sum would be too small, and an inserted row never found. So a read gets the
// view's query in the place of its name, and any other is refused.
package views

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/pool"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
	"github.com/shardgene/shardgene/shard/internal/topology"
)

// RefreshEvery is how often an instance calls [Watcher.Refresh].
const RefreshEvery = 20 * time.Second

// Watcher caches which of home's programs reach a sharded table. It is safe for concurrent use. A nil Watcher
// refuses nothing.
type Watcher struct {
	Topology *topology.Topology
	Finder

	// reaching is nil until home has answered once.
	reaching atomic.Pointer[[]Reach]
	// recheckedAt is when a refusal last caused a refresh, in Unix milliseconds.
	recheckedAt atomic.Int64
}

// Refresh reads home's programs again. If home does not answer, the cache stays as it is.
func (w *Watcher) Refresh(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, w.Topology.Timeout)
	defer cancel()
	var servers []dialect.Server
	for _, db := range w.Topology.Databases() {
		servers = append(servers, *cmp.Or(db.Server(), &dialect.Server{}))
	}
	reaching, err := w.Find(ctx, w.Topology.Apart(w.Topology.Home), servers)
	if err == nil {
		w.reaching.Store(&reaching)
	}
	return fault.OnShard(pool.HomeName, err)
}

// Check refuses a statement that reaches a sharded table through a program. It needs no query while home has none.
func (w *Watcher) Check(ctx context.Context, plan *sqlplan.Plan) error {
	if w == nil {
		return nil
	}
	if w.reaching.Load() == nil {
		// Home was down at the start. A statement for the shards alone must not wait for it.
		if plan.Table != nil && plan.HomeTable == "" {
			return nil
		}
		if err := w.Refresh(ctx); err != nil {
			return err
		}
	}
	err := w.judge(plan)
	// The program may have been dropped or corrected just now.
	if last := w.recheckedAt.Load(); err != nil && time.Since(time.UnixMilli(last)).Abs() > time.Second &&
		w.recheckedAt.CompareAndSwap(last, time.Now().UnixMilli()) {
		if w.Refresh(ctx) == nil {
			err = w.judge(plan)
		}
	}
	return err
}

func (w *Watcher) judge(plan *sqlplan.Plan) error {
	reaching := *w.reaching.Load()
	if len(reaching) == 0 {
		return nil
	}
	text := dialect.Fold(plan.SQL)
	if !slices.ContainsFunc(reaching, func(r Reach) bool { return strings.Contains(text, r.usedBy) }) {
		return nil
	}
	mentions := sqlplan.Mentioned(plan.SQL, w.Schema.Dialect.Backslashes)
	if slices.Contains([]string{"DROP", "SHOW", "DESC", "DESCRIBE", "RENAME", "GRANT", "REVOKE"}, mentions.First) {
		return nil // these do not run it
	}
	for _, r := range reaching {
		if r.isUsed(mentions, "") && !w.isWhole(r, mentions) {
			return r.Refusal()
		}
	}
	return nil
}

// isWhole reports whether the program is safe to use: home still holds all rows, as during adoption, and the
// statement stores no row that bypasses the plugin.
func (w *Watcher) isWhole(r Reach, statement sqlplan.Mentions) bool {
	if r.Stores || (r.Kind == "view" && statement.Does("INSERT", "UPDATE")) {
		return false
	}
	return !r.Retired && slices.ContainsFunc(w.Topology.Shards, func(s *topology.Shard) bool {
		o := s.Ownership()
		return w.Topology.IsHome(s) && o.Fresh() && len(o.Marked) == 0 && o.Owned.Len() == w.Schema.Layout.Capacity().Genes
	})
}

// Refusal is the error of a statement that uses the program.
func (r Reach) Refusal() *fault.RefusalError {
	name := fmt.Sprintf("the %s %q at home", r.Kind, r.FullName())
	if r.Table == "" {
		return &fault.RefusalError{Err: fault.ErrUnsupported, Cause: name + " may use a sharded table, since it runs SQL that cannot be read",
			Remedy: "grant the account SHOW VIEW, and for routines SHOW_ROUTINE; a routine must not use PREPARE"}
	}
	return &fault.RefusalError{Err: fault.ErrUnsupported, Table: r.Table, Cause: name + " uses it, and would reach only home's rows",
		Remedy: "send that SQL from the application, where it is routed"}
}
