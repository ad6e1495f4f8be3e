package doctor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"gorm.io/gorm"

	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard"
	"github.com/shardgene/shardgene/shard/config"
	"github.com/shardgene/shardgene/shard/internal/catalog"
	"github.com/shardgene/shardgene/shard/lookup"
)

// checkLookups holds the look-up indexes against the config, and against the rows.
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
	if !slices.ContainsFunc(c.file.Tables, func(table config.Table) bool { return len(table.Lookups) > 0 }) {
		return
	}
	// Opening the cluster would complete a catalog that is not in order.
	if home == nil || len(shards) < len(c.file.Shards) || slices.ContainsFunc(shards, func(p *shardState) bool { return !p.record.Ready && len(p.Genes) > 0 }) ||
		!slices.ContainsFunc(shards, func(p *shardState) bool { return p.record.Ready }) {
		t.note(LevelWarning, "remove the other findings, and run this again", "the look-up indexes were not checked")
		return
	}
	db, closeCluster, err := c.openCluster()
	if t.failed(err) {
		return
	}
	defer closeCluster()
	for _, table := range c.file.Tables {
		for _, column := range table.Lookups {
			t.failed(c.checkLookup(ctx, t, db, table.Name, column))
		}
	}
}

func (c *checker) lists(l catalog.Lookup) bool {
	return slices.ContainsFunc(c.file.Tables, func(table config.Table) bool {
		return slices.ContainsFunc(table.Lookups, func(column string) bool { return l.Is(table.Name, column) })
	})
}

func (c *checker) openCluster() (db *gorm.DB, closeAll func(), err error) {
	if db, err = c.file.Connect(c.file.Home); err != nil {
		return nil, nil, err
	}
	var cluster *shard.Cluster
	closeAll = func() {
		if cluster != nil {
			_ = cluster.Close()
		}
		if pool, err := db.DB(); err == nil {
			_ = pool.Close()
		}
	}
	cfg, err := c.file.ClusterConfig(db)
	cfg.AtomicCommit, cfg.Replicas = false, nil // they have checks of their own
	if c.IsOld != nil {
		cfg.IsOld = func(id orderno.ID) bool { return c.isOld(id.String()) }
	}
	if err == nil {
		cluster, err = shard.New(cfg)
	}
	if err == nil {
		err = db.Use(cluster)
	}
	if err != nil {
		closeAll()
	}
	return db, closeAll, err
}

func (c *checker) checkLookup(ctx context.Context, t topic, db *gorm.DB, table, column string) error {
	name := table + "." + column
	index, err := lookup.Open(db, table, column)
	if err != nil {
		return err
	}
	status, err := index.Status(ctx)
	switch {
	case err != nil:
		return err
	case status.State == lookup.StateDropping:
		t.note(LevelWarning, "run shardgene lookup drop "+name, "the look-up index of %s is half dropped", name)
		return nil
	case status.State != lookup.StateReady:
		t.note(LevelWarning, "run shardgene lookup build "+name, "the look-up index of %s is %s, so statements by it, and writes of a unique value, ask all shards", name, status.State)
		return nil
	case c.SkipRows:
		t.ok("the look-up index of %s is ready", name)
		return nil
	}
	pass := index.Check
	if c.Mend {
		pass = index.Mend
	}
	report, err := pass(ctx, lookup.Options{Progress: c.Progress})
	if refusal, ok := errors.AsType[*shard.RefusalError](err); ok {
		t.note(LevelFailure, refusal.Remedy, "%s: %s", table, refusal.Cause)
		return nil
	}
	if err == nil {
		c.noteReport(t, name, report)
	}
	return err
}

func (c *checker) noteReport(t topic, name string, r lookup.Report) {
	if r.Duplicated > 0 {
		var samples []string
		for _, d := range r.Duplicates[:min(len(r.Duplicates), 5)] {
			samples = append(samples, fmt.Sprintf("%.64q on %s and %s", d.Value, d.Shards[0], d.Shards[1]))
		}
		t.note(LevelFailure, "change or delete one row of each pair, then run shardgene doctor --mend", "%d rows repeat a value of %s: %s", r.Duplicated, name, strings.Join(samples, ", "))
	}
	switch {
	case c.Mend:
		t.ok("the look-up index of %s was mended: %d entries added, and %d without a row deleted", name, r.Missing, r.Orphans)
	case r.Missing > 0:
		t.note(LevelFailure, "run shardgene doctor --mend, and find what writes past the plugin", "%d rows are not found by their %s", r.Missing, name)
	case r.Duplicated == 0:
		t.ok("the look-up index of %s leads to all %d rows", name, r.Rows)
	}
}
