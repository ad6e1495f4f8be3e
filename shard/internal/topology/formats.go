package topology

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/shardgene/shardgene/shard/internal/background"
	"github.com/shardgene/shardgene/shard/internal/catalog"
	"github.com/shardgene/shardgene/shard/internal/check"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/table"
)

// A format is permanent, so all shards are checked before any records it. They then record it in the order of
// their names. If two instances have different formats, only the one that wins on the first shard continues.

// RecordFormats adds the config's formats to the catalogs that lack them. An instance with a read-only account
// leaves that to another instance. It uses the side pools, since its caller may be in a transaction.
func (t *Topology) RecordFormats(ctx context.Context) error {
	if len(t.Checker.Schema.Formats.All) == 0 {
		return nil
	}
	var lacking []*Shard
	var down error
	begun := false
	for _, s := range t.Shards {
		var added []catalog.TableDifference
		o, err := t.Refresh(ctx, s, time.Time{})
		if err == nil && o.Registered() {
			added, err = t.addedFormats(ctx, s)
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
		if err := t.checkReadyForFormats(ctx, s); err != nil {
			return err
		}
	}
	slices.SortFunc(lacking, func(a, b *Shard) int { return cmp.Compare(a.Name, b.Name) })
	for _, s := range lacking {
		err := t.recordFormatsOn(ctx, s)
		if fault.Permanent(err) {
			return err
		}
		if t.Jobs.Note(background.Job{Name: "record formats", Database: s.Name}, err); err != nil {
			break
		}
	}
	since := time.Now()
	for _, s := range lacking {
		_, _ = t.Refresh(ctx, s, since) // statements report what is wrong
	}
	return nil
}

// FinishFormats is RecordFormats for a running instance, which may find a shard that was down or
// not set up at its start. Until then, statements that store a formatted number there are refused.
func (t *Topology) FinishFormats(ctx context.Context) error {
	lacksFormats := func(s *Shard) bool { o := s.Ownership(); return o.Registered() && !o.Has(catalog.Formats) }
	if !slices.ContainsFunc(t.Shards, lacksFormats) {
		return nil
	}
	return t.RecordFormats(ctx)
}

// addedFormats returns the tables for which the config has a format that the shard's catalog lacks.
func (t *Topology) addedFormats(ctx context.Context, s *Shard) ([]catalog.TableDifference, error) {
	ctx, cancel := context.WithTimeout(ctx, t.Timeout)
	defer cancel()
	shard := t.describe(s, t.Apart(s.DB))
	var err error
	declared := catalog.Definitions(t.Checker.Schema.Lineage)
	if shard.Differences, err = t.Catalog(t.Apart(s.DB)).CompareTables(ctx, s.Name, declared); err != nil {
		return nil, err
	}
	if err := t.Checker.Definitions(shard); err != nil {
		return nil, err
	}
	return slices.DeleteFunc(shard.Differences, func(d catalog.TableDifference) bool {
		return catalog.WithoutFormats(d.Wanted) == d.Wanted || (d.Recorded != "" && !d.AddsFormats())
	}), nil
}

// checkReadyForFormats checks that the shard's columns and move triggers can handle formatted numbers. It also
// samples the rows for old numbers that would be mistaken for formatted ones.
func (t *Topology) checkReadyForFormats(ctx context.Context, s *Shard) error {
	ctx, cancel := context.WithTimeout(ctx, t.Timeout)
	defer cancel()
	tables, err := check.ReadTables(ctx, t.Checker.Schema, t.Apart(s.DB), s.Name, s.Suffix)
	if err != nil {
		return fault.OnShard(s.Name, err)
	}
	for _, tbl := range tables {
		err := tbl.GeneColumns(ctx)
		if err == nil && t.Checker.Schema.HasOld() {
			_, err = tbl.Sample(ctx, check.SmallSample)
		}
		if err != nil {
			return fault.OnShard(s.Name, err)
		}
		geneInText := !tbl.HasKey() && slices.ContainsFunc(tbl.Carriers, func(c *table.Column) bool { return c.Text })
		if geneInText && check.HasOutdatedTriggers(ctx, t.Dialect, t.Apart(s.DB), tbl.Name+s.Suffix) {
			return tbl.Invalid(fmt.Sprintf("on shard %q %s", s.Name, check.OutdatedTriggers), check.RenewTriggers)
		}
	}
	return nil
}

// recordFormatsOn records the formats on one shard. It first switches the feature on, which locks out older
// releases.
func (t *Topology) recordFormatsOn(ctx context.Context, s *Shard) error {
	bounded, cancel := context.WithTimeout(ctx, t.Timeout)
	defer cancel()
	db := t.Catalog(t.Apart(s.DB))
	added, err := t.addedFormats(ctx, s)
	if err == nil {
		err = db.SwitchOn(bounded, catalog.Formats)
	}
	for n := 0; n < len(added) && err == nil; n++ {
		err = db.AddFormats(bounded, s.Name, added[n])
	}
	if err == nil {
		_, err = t.addedFormats(ctx, s) // another instance may have come first
	}
	return err
}
