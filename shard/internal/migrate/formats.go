package migrate

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/shardgene/shardgene/shard/internal/catalog"
	"github.com/shardgene/shardgene/shard/internal/check"
	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/table"
	"github.com/shardgene/shardgene/shard/internal/topology"
)

// A format is permanent, so all shards are checked before any records it. They then record it in
// the order of their names, and of two instances with different formats the first shard lets only one go on.

// WritesFormats is false for a tool, which has no models. Looking a row up must not make a format permanent.
func (i Inspector) WritesFormats() bool {
	return slices.ContainsFunc(i.Schema.Tables(), func(t *table.Table) bool { return !t.ByName() && len(t.Declared.Formats) > 0 })
}

// RecordFormats enters the config's formats in the catalogs that lack them. What an account that only reads cannot do is left to another.
func (i Inspector) RecordFormats(ctx context.Context) error {
	if !i.WritesFormats() {
		return nil
	}
	var lacking []*topology.Shard
	var down error
	begun := false
	for _, s := range i.Topology.Shards {
		var added []catalog.TableDifference
		o, err := i.Topology.Refresh(ctx, s, time.Time{})
		if err == nil && o.Registered() {
			added, err = i.addedFormats(ctx, s)
		}
		switch {
		case fault.Permanent(err):
			return err
		case err != nil:
			down = fault.OnShard(s.Name, err)
		case len(added) > 0:
			lacking = append(lacking, s)
		default:
			begun = begun || o.Registered()
		}
	}
	if len(lacking) > 0 && down != nil && !begun {
		return fmt.Errorf("shard: a new format is recorded only while every shard is up: %w", down)
	}
	for _, s := range lacking {
		if err := i.checkReadyForFormats(ctx, s); err != nil {
			return err
		}
	}
	slices.SortFunc(lacking, func(a, b *topology.Shard) int { return cmp.Compare(a.Name, b.Name) })
	for _, s := range lacking {
		if err := i.recordFormatsOn(ctx, s); fault.Permanent(err) {
			return err
		} else if err != nil {
			break
		}
	}
	since := time.Now()
	for _, s := range lacking {
		_, _ = i.Topology.Refresh(ctx, s, since) // statements report what is wrong
	}
	return nil
}

// FinishFormats is RecordFormats for a running instance, which may find a shard that was down or not set up at its start.
func (i Inspector) FinishFormats(ctx context.Context) {
	if slices.ContainsFunc(i.Topology.Shards, func(s *topology.Shard) bool {
		o := s.Ownership()
		return o.Registered() && !o.Has(catalog.Formats)
	}) {
		_ = i.RecordFormats(ctx) // until then, statements that store a formatted number there are refused
	}
}

// addedFormats returns the tables of which the shard's catalog lacks a format.
func (i Inspector) addedFormats(ctx context.Context, s *topology.Shard) ([]catalog.TableDifference, error) {
	ctx, cancel := context.WithTimeout(ctx, i.Topology.Timeout)
	defer cancel()
	shard := i.describe(s, s.DB.Pool)
	var err error
	if shard.Differences, err = i.Topology.Catalog(s.DB.Pool).CompareTables(ctx, s.Name, catalog.Definitions(i.Schema.Lineage)); err != nil {
		return nil, err
	}
	if err := i.Definitions(shard); err != nil {
		return nil, err
	}
	return slices.DeleteFunc(shard.Differences, func(d catalog.TableDifference) bool {
		return catalog.WithoutFormats(d.Wanted) == d.Wanted || (d.Recorded != "" && !d.AddsFormats())
	}), nil
}

// checkReadyForFormats goes by a sample for old numbers that would be read as formatted.
func (i Inspector) checkReadyForFormats(ctx context.Context, s *topology.Shard) error {
	ctx, cancel := context.WithTimeout(ctx, i.Topology.Timeout)
	defer cancel()
	tables, err := check.ReadTables(ctx, i.Schema, s.DB.Pool, s.Name, s.Suffix)
	if err != nil {
		return fault.OnShard(s.Name, err)
	}
	for _, t := range tables {
		err := t.GeneColumns(ctx)
		if err == nil && i.Schema.HasOld() {
			_, err = t.Sample(ctx, check.SmallSample)
		}
		if err != nil {
			return fault.OnShard(s.Name, err)
		}
		geneInText := !t.HasKey() && slices.ContainsFunc(t.Carriers, func(c *table.Column) bool { return c.Text })
		if geneInText && HasOutdatedTriggers(ctx, i.Schema.Dialect, s.DB.Pool, t.Name+s.Suffix) {
			return t.Invalid(fmt.Sprintf("on shard %q %s", s.Name, OutdatedTriggers), RenewTriggers)
		}
	}
	return nil
}

// recordFormatsOn first shuts the older releases out.
func (i Inspector) recordFormatsOn(ctx context.Context, s *topology.Shard) error {
	bounded, cancel := context.WithTimeout(ctx, i.Topology.Timeout)
	defer cancel()
	db := i.Topology.Catalog(s.DB.Pool)
	added, err := i.addedFormats(ctx, s)
	if err == nil {
		err = db.SwitchOn(bounded, catalog.Formats)
	}
	for n := 0; n < len(added) && err == nil; n++ {
		err = db.AddFormats(bounded, s.Name, added[n])
	}
	if err == nil {
		_, err = i.addedFormats(ctx, s) // another instance may have come first
	}
	return err
}

// What HasOutdatedTriggers finds, and the remedy.
const (
	OutdatedTriggers = "it has the triggers of an earlier release's move, which cannot read a formatted number"
	RenewTriggers    = "run shardgene move prune"
)

// HasOutdatedTriggers is for a table whose gene is read from text. An account without the privilege TRIGGER sees none.
func HasOutdatedTriggers(ctx context.Context, d *dialect.Dialect, conn dialect.Conn, table string) (found bool) {
	if d.Fence {
		// Only table.NumberSQL has RTRIM.
		_ = dialect.Each(ctx, conn, "SELECT COUNT(*) > 0 FROM information_schema.triggers WHERE trigger_schema = DATABASE() AND event_object_table = ? "+
			"AND trigger_name LIKE 'shardgene%' AND action_statement NOT LIKE '%RTRIM(%'", []any{table}, []any{&found}, func() error { return nil })
	}
	return found
}
