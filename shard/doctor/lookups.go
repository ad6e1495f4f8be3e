package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/shardgene/shardgene/shard"
	"github.com/shardgene/shardgene/shard/internal/catalog"
	"github.com/shardgene/shardgene/shard/internal/lookupindex"
)

// checkLookups compares the look-up indexes with the config and with the rows.
func (c *checker) checkLookups(ctx context.Context, home *database, shards []*shardState) {
	t := c.on("lookups", "cluster")
	var unlisted []catalog.Lookup
	for _, p := range shards {
		for _, l := range p.record.Lookups {
			if !c.lists(l) && !slices.ContainsFunc(unlisted, func(known catalog.Lookup) bool { return known.Is(l.Table, l.Column) }) {
				unlisted = append(unlisted, l)
				t.note(LevelFailure, fmt.Sprintf("list it in lookups, or run shardgene lookup drop %s.%s", l.Table, l.Column),
					"%s.%s has a look-up index, so instances with this config are refused when they write it", l.Table, l.Column)
			}
		}
	}
	if !c.schema.HasLookups {
		return
	}
	// Bootstrap would fill in an incomplete catalog, and the doctor must not write to it.
	if home == nil || len(shards) < len(c.cluster.Topology.Shards) ||
		slices.ContainsFunc(shards, func(p *shardState) bool { return !p.record.Ready && len(c.cluster.Config.Genes[p.Name]) > 0 }) ||
		!slices.ContainsFunc(shards, func(p *shardState) bool { return p.record.Ready }) {
		t.note(LevelWarning, "remove the other findings, and run this again", "the look-up indexes were not checked")
		return
	}
	if t.failed(c.cluster.Topology.Bootstrap(ctx)) {
		return
	}
	for _, of := range c.schema.Tables() {
		for _, column := range of.Lookups {
			t.failed(c.checkLookup(ctx, t, lookupindex.Column{Indexes: c.cluster.Indexes, Table: of, Name: column.Name}))
		}
	}
}

func (c *checker) lists(l catalog.Lookup) bool {
	of := c.schema.Named(l.Table)
	return of != nil && of.Lookup(l.Column) != nil
}

func (c *checker) checkLookup(ctx context.Context, t topic, index lookupindex.Column) error {
	name := index.Table.Name + "." + index.Name
	status, err := index.Record(ctx)
	switch {
	case err != nil:
		return err
	case status.State == catalog.Dropping:
		t.note(LevelWarning, "run shardgene lookup drop "+name, "the look-up index of %s is half dropped", name)
		return nil
	case status.State != catalog.Ready:
		t.note(LevelWarning, "run shardgene lookup build "+name,
			"the look-up index of %s is %s, so statements by it, and writes of a unique value, ask all shards",
			name, cmp.Or(status.State, "absent"))
		return nil
	case c.SkipRows:
		t.ok("the look-up index of %s is ready", name)
		return nil
	}
	report, err := index.Check(ctx, c.Mend, c.Progress)
	if refusal, ok := errors.AsType[*shard.RefusalError](err); ok {
		t.note(LevelFailure, refusal.Remedy, "%s: %s", index.Table.Name, refusal.Cause)
		return nil
	}
	if err == nil {
		c.noteReport(t, name, report)
	}
	return err
}

func (c *checker) noteReport(t topic, name string, r lookupindex.Report) {
	if r.Duplicated > 0 {
		var samples []string
		for _, d := range r.Duplicates[:min(len(r.Duplicates), 5)] {
			samples = append(samples, fmt.Sprintf("%.64q on %s and %s", d.Value, d.Shards[0], d.Shards[1]))
		}
		t.note(LevelFailure, "change or delete one row of each pair, then run shardgene doctor --mend",
			"%d rows repeat a value of %s: %s", r.Duplicated, name, strings.Join(samples, ", "))
	}
	switch {
	case c.Mend:
		t.ok("the look-up index of %s was mended: %d entries added, and %d without a row deleted", name, r.Missing, r.Orphans)
	case r.Missing > 0:
		t.note(LevelFailure, "run shardgene doctor --mend, and find what writes past the plugin",
			"%d rows are not found by their %s", r.Missing, name)
	case r.Duplicated == 0:
		t.ok("the look-up index of %s leads to all %d rows", name, r.Rows)
	}
}
