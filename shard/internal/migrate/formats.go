package migrate

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/shardgene/shardgene/shard/internal/catalog"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/schema"
	"github.com/shardgene/shardgene/shard/internal/topology"
)

// writesFormats is false for a tool, which has no models. Looking a row up must not make a format permanent.
func (i Inspector) writesFormats() bool {
	return slices.ContainsFunc(i.Schema.Tables, func(t *schema.Table) bool { return !t.Opaque && len(t.Names.Formats) > 0 })
}

// switchOnFormats shuts older releases out of the shard, if the config has formats. done is false if that is left for a later look.
func (i Inspector) switchOnFormats(ctx context.Context, s *topology.Shard, db catalog.DB, entry catalog.Entry, mayWrite bool) (done bool, err error) {
	if !i.writesFormats() || entry.Has(catalog.Formats) {
		return true, nil
	}
	if !mayWrite {
		return false, nil
	}
	err = db.SwitchOn(ctx, catalog.Formats)
	if errors.Is(err, catalog.ErrMoveUnderWay) {
		return false, fmt.Errorf("%w: formats cannot begin while a %w on shard %q; finish or abort it, and start again", fault.ErrInvalidConfig, fault.ErrMoving, s.Name)
	}
	s.Inspection.FormatsOn.Store(err == nil)
	return err == nil, nil // an account that only reads leaves it to another
}

// CheckNewFormats looks at all shards before any records a format for good. It refuses a column without room,
// and an old number that would be read as formatted, going by a sample. It passes over a shard that does not answer.
func (i Inspector) CheckNewFormats(ctx context.Context) error {
	if !i.writesFormats() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, i.Topology.Timeout)
	defer cancel()
	for _, s := range i.Topology.Shards {
		differences, err := i.Topology.Catalog(s.DB.Pool).CompareTables(ctx, s.Name, catalog.Definitions(i.Schema.Lineage()))
		if err != nil || !slices.ContainsFunc(differences, catalog.TableDifference.AddsFormats) {
			continue
		}
		for _, t := range i.Schema.Tables {
			stored := storedTable{Table: t, schema: i.Schema, conn: s.DB.Pool, shard: s.Name, suffix: s.Suffix}
			err := stored.checkColumns(ctx)
			if err == nil && stored.exists() && i.Schema.HasOld() {
				_, err = stored.checkSample(ctx)
			}
			if fault.Permanent(err) {
				return err
			}
		}
	}
	return nil
}

// isRunning tells that the instance has started. It may then keep a config that a later instance has added formats to.
func (i Inspector) isRunning() bool {
	return slices.ContainsFunc(i.Topology.Shards, func(s *topology.Shard) bool { return s.Inspection.Keys.Load() != nil })
}
