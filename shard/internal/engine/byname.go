package engine

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/shardgene/shardgene/shard/internal/send"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
	"github.com/shardgene/shardgene/shard/internal/table"
	"github.com/shardgene/shardgene/shard/internal/topology"
)

// A table without a model gets its columns from the first shard that is inspected, usually at the start. A program
// with only such tables may be a read-only tool, so it writes nothing of its own until its first write.

// Described returns the table with its columns. If it was not there at the start, it asks a shard again.
// Only a Place.DB may go on with a table that is still not described.
func (e *Engine) Described(ctx context.Context, s *send.Session, t *table.Table) (*table.Table, error) {
	if t.Described() {
		return t, nil
	}
	var shard *topology.Shard
	var err error
	if s.Direct != nil {
		shard = s.Direct.Shard
	} else if shard, err = s.Owners.AnyShard(ctx); err != nil {
		return nil, err
	}
	_, err = e.View(s.Tx).Reread(ctx, shard, time.Now())
	if t = e.Schema.Named(t.Name); t.Described() || s.Direct != nil {
		return t, nil
	}
	return nil, cmp.Or(err, shard.Objection(t),
		t.Invalid(fmt.Sprintf("it has no Model, and shard %q does not have it", shard.Name),
			"give its CREATE TABLE to shardgene migrate, or correct its name"))
}

// Describing describes a statement's tables that have no columns yet, and returns its plan over those.
func (e *Engine) Describing(ctx context.Context, s *send.Session, plan *sqlplan.Plan) (*sqlplan.Plan, error) {
	for _, t := range plan.ByName {
		described, err := e.Described(ctx, s, t)
		if err != nil {
			return plan, err
		}
		if described != t {
			plan = e.Schema.Plans().Plan(plan.SQL)
		}
	}
	return plan, nil
}

// beginWriting records the formats before the first write, which on SQLite would lock the catalog's file. An
// instance with models does that at its start.
func (e *Engine) beginWriting(ctx context.Context) error {
	if e.writes.Load() {
		return nil
	}
	err := e.Topology.RecordFormats(ctx)
	e.writes.CompareAndSwap(false, err == nil)
	return err
}

func (e *Engine) recordFormats(ctx context.Context) error {
	return e.onceWriting(e.Topology.RecordFormats)(ctx)
}

// onceWriting wraps background work that writes, so that it is skipped until the instance writes rows.
func (e *Engine) onceWriting(work func(context.Context) error) func(context.Context) error {
	return func(ctx context.Context) error {
		if !e.writes.Load() {
			return nil
		}
		return work(ctx)
	}
}
