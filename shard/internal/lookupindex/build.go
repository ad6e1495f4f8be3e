package lookupindex

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/shardgene/shardgene/shard/internal/background"
	"github.com/shardgene/shardgene/shard/internal/catalog"
	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
	"github.com/shardgene/shardgene/shard/internal/topology"
)

// ErrDuplicates means that rows of different genes share a value of a unique column.
var ErrDuplicates = errors.New("lookup: duplicate values")

// Build records the index so that all writers maintain it, adds entries for the existing rows, and marks it
// ready. It resumes an interrupted run. progress may be nil.
func (c Column) Build(ctx context.Context, progress func(rows int)) (Report, error) {
	return c.build(ctx, true, progress)
}

// build implements Build. wait may be false only if no other instance can be writing the table.
func (c Column) build(ctx context.Context, wait bool, progress func(rows int)) (Report, error) {
	i, err := c.begin(ctx)
	if err != nil {
		return Report{}, err
	}
	s := &scan{index: i, column: c.Table.Lookup(c.Name), progress: progress, mends: true, builds: true}
	if i.record.State == catalog.Building {
		if s.at, err = i.positions(ctx); err == nil && wait && len(s.at) == 0 {
			err = c.outwaitTrust(ctx, func() bool { return c.isReady(ctx) })
		}
		if err == nil {
			err = s.run(ctx)
		}
	}
	if err == nil && s.Duplicated > 0 {
		err = fmt.Errorf("%w: table %q has %d rows whose %s another shard's row has too; change or delete them, and build again",
			ErrDuplicates, c.Table.Name, s.Duplicated, c.Name)
	}
	if err != nil {
		return s.Report, err
	}
	return s.Report, c.onCatalogs(ctx, func(_ *topology.Shard, db catalog.DB) error { return db.SetLookupState(ctx, i.record, catalog.Ready) })
}

// begin ensures that home has the index's tables, and that every shard has its record.
func (c Column) begin(ctx context.Context) (*index, error) {
	recorded, err := c.records(ctx)
	if err == nil && recorded.State == catalog.Dropping {
		err = fault.Refuse(fault.ErrCatalog, c.Table.Name,
			"the look-up index of "+c.Name+" is being dropped", "drop it again to finish that, then build it")
	}
	if err != nil {
		return nil, err
	}
	record, err := c.define(ctx, recorded.Lookup)
	if err != nil {
		return nil, err
	}
	i := c.open(record)
	// A short id's boundary is set only by the first move, so its index may have to begin again.
	column := c.Table.Lookup(c.Name)
	outgrown := column.Short && recorded.State != "" && recorded.lowest < c.Schema.IndexedBelow(column)
	if recorded.State == "" || !recorded.everywhere || outgrown {
		err = c.checkNoMove()
	}
	if err == nil && outgrown {
		record.OldBelow = c.Schema.IndexedBelow(column)
		if err = i.forgetPositions(ctx); err == nil {
			err = c.onCatalogs(ctx, func(_ *topology.Shard, db catalog.DB) error { return db.ExtendLookup(ctx, record) })
		}
		if err == nil {
			return c.begin(ctx)
		}
	}
	switch {
	case err != nil:
	case recorded.State == catalog.Ready:
		err = i.checkTables(ctx) // recreating it empty would hide every row
	default:
		err = i.createTables(ctx)
	}
	if err == nil && recorded.State == "" {
		err = i.forgetPositions(ctx) // home may have served another cluster
	}
	if err != nil || (recorded.State != "" && recorded.everywhere) {
		return i, err
	}
	return i, c.onCatalogs(ctx, func(_ *topology.Shard, db catalog.DB) error { return db.AddLookup(ctx, record) })
}

func (i *index) checkTables(ctx context.Context) error {
	_, err := i.read(ctx, sqlplan.Statement{SQL: "FALSE"})
	if dialect.NoSuchTable(err) {
		return lost(i.record)
	}
	return err
}

// checkNoMove refuses to change the index records during a move, since the mover would not copy the change to
// its target.
func (x *Indexes) checkNoMove() error {
	for _, s := range x.Topology.Shards {
		if s.Ownership().Moving() {
			return fmt.Errorf("%w on shard %q; finish or abort it, then build or drop the look-up index", fault.ErrMoving, s.Name)
		}
	}
	return nil
}

func (c Column) isReady(ctx context.Context) bool {
	record, _, _ := ready(ctx, c.View(nil), c.Table.Lookup(c.Name))
	return record != nil
}

// outwaitTrust waits until every instance's cached catalogs have expired. It returns early once needless
// reports true.
func (x *Indexes) outwaitTrust(ctx context.Context, needless func() bool) error {
	var trust time.Duration
	for _, s := range x.shards() {
		if o := s.Ownership(); o != nil {
			trust = max(trust, o.Trust)
		}
	}
	// A tenth more, for clocks that run at different speeds.
	for tenth := 0; tenth < 11 && !needless(); tenth++ {
		if err := background.Pause(ctx, trust/10); err != nil {
			return err
		}
	}
	return nil
}

// Drop stops readers from using the index, and then removes it. It resumes an interrupted run.
func (c Column) Drop(ctx context.Context) error {
	recorded, err := c.records(ctx)
	if err != nil {
		return err
	}
	if recorded.State == "" {
		return c.dropEntries(ctx, recorded.Lookup)
	}
	where := func(change func(catalog.DB) error) error {
		return c.onCatalogs(ctx, func(s *topology.Shard, db catalog.DB) error {
			if o := s.Ownership(); o != nil && !o.Has(catalog.Lookups) {
				return nil
			}
			return change(db)
		})
	}
	for _, step := range []func() error{
		c.checkNoMove,
		func() error {
			return where(func(db catalog.DB) error { return db.SetLookupState(ctx, recorded.Lookup, catalog.Dropping) })
		},
		func() error { return c.outwaitTrust(ctx, func() bool { return false }) },
		func() error { return c.dropEntries(ctx, recorded.Lookup) },
		func() error { return where(func(db catalog.DB) error { return db.RemoveLookup(ctx, recorded.Lookup) }) },
	} {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}
