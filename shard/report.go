package shard

import (
	"cmp"
	"fmt"
	"slices"

	"gorm.io/gorm"

	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard/internal/dryrun"
)

// Reporter is the plugin's report-only mode, for a database that is not yet sharded, or beside a [Cluster] that
// still has one shard. It changes nothing and refuses nothing. It notes what a Cluster would refuse if every gene
// had its own shard, and logs each finding once, as a warning of GORM's logger. Install it with db.Use, after the
// Cluster if there is one.
type Reporter struct{ run *dryrun.Reporter }

// Finding is something that a [Cluster] would refuse, or that needs a look.
type Finding struct {
	// File and Line are the application's call; for a table, that of db.Use.
	File string
	Line int
	// Callers lists that line's nearest callers, such as "orders.go:41 < routes.go:17". Each path to the line is a
	// separate finding.
	Callers string
	// Warning marks what a Cluster would not refuse. Refusal then only carries the cause and the remedy.
	Warning bool
	// Count is how often it happened there.
	Count int64
	// Refusal and SQL are those of the first time.
	Refusal *RefusalError
	SQL     string
}

// String gives the place, the count, the cause and the remedy on one line.
func (f Finding) String() string {
	text := fmt.Sprintf("%s:%d: %d× %v", f.File, f.Line, f.Count, f.Refusal)
	if f.Warning {
		text = fmt.Sprintf("%s:%d: %d× warning: table %q: %s; %s", f.File, f.Line, f.Count, f.Refusal.Table, f.Refusal.Cause, f.Refusal.Remedy)
	}
	if f.Callers != "" {
		text += "; called from " + f.Callers
	}
	return text
}

// NewReporter reads only the config's layout, tables, AtomicCommit and AutoScatter. Without a Cluster beside it,
// it treats every number as old.
func NewReporter(cfg Config) (*Reporter, error) {
	cfg, err := Config{Generator: cfg.Generator, Layout: cfg.Layout, Tables: cfg.Tables,
		AtomicCommit: cfg.AtomicCommit, AutoScatter: cfg.AutoScatter}.withDefaults()
	if err == nil {
		err = cfg.Layout.Validate()
	}
	if err != nil {
		return nil, err
	}
	cfg.IsOld = func(orderno.ID) bool { return true }
	run, err := dryrun.New(cfg.engine())
	return &Reporter{run}, err
}

// Name returns the plugin's name, "shardgene:reporter".
func (r *Reporter) Name() string { return reporterName }

// Initialize is called by db.Use. It fails only for a config that does not fit
// the models; what is wrong with a table is a finding.
func (r *Reporter) Initialize(db *gorm.DB) error {
	cluster, _ := db.Plugins[pluginName].(*Cluster)
	if cluster == nil {
		return r.run.Install(db, nil)
	}
	err := r.run.Install(db, cluster.engine)
	if err == nil {
		cluster.reporter = r.run
	}
	return err
}

// Findings returns what was noted so far, in the order of files and lines.
func (r *Reporter) Findings() []Finding {
	var all []Finding
	for _, f := range r.run.Findings() {
		all = append(all, Finding(f))
	}
	slices.SortFunc(all, func(a, b Finding) int {
		return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line), cmp.Compare(a.String(), b.String()))
	})
	return all
}
