package shard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	lru "github.com/hashicorp/golang-lru/v2"
	"gorm.io/gorm"

	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard/internal/callsite"
	"github.com/shardgene/shardgene/shard/internal/check"
	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/models"
	"github.com/shardgene/shardgene/shard/internal/placement"
	"github.com/shardgene/shardgene/shard/internal/pool"
)

// Reporter is the plugin's report-only mode, for a database that is not yet sharded, or
// beside a [Cluster] that still has one shard. It changes nothing and refuses nothing, and notes what a [Cluster]
// would refuse if every gene had a shard of its own. It logs each finding
// once, as a warning of GORM's logger. Install it with db.Use, after the Cluster if there is one.
type Reporter struct {
	cfg    Config
	owners *shardPerGene
	// transactions holds what the latest ones have done. Their ends are not seen.
	transactions *lru.Cache[gorm.ConnPool, *history]

	// Set by Initialize.
	root   *gorm.DB
	home   *pool.Database
	schema *placement.Schema
	// cluster is nil unless it runs beside one.
	cluster *Cluster

	mu       sync.Mutex
	findings map[findingKey]*Finding
}

// Finding is something that a [Cluster] would refuse, or that needs a look.
type Finding struct {
	// File and Line are the application's call; for a table, that of db.Use.
	File string
	Line int
	// Callers are the nearest ones of that line, such as "orders.go:41 < routes.go:17". Each way to the line has a finding of its own.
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

type findingKey struct {
	callsite.Site
	sentinel error
	subject  string
}

// NewReporter reads only the config's layout, tables, AtomicCommit and AutoScatter. Without a Cluster beside it, it takes every number to be old.
func NewReporter(cfg Config) (*Reporter, error) {
	cfg, err := Config{Generator: cfg.Generator, Layout: cfg.Layout, Tables: cfg.Tables, AtomicCommit: cfg.AtomicCommit, AutoScatter: cfg.AutoScatter}.withDefaults()
	if err == nil {
		err = cfg.Layout.Validate()
	}
	if err != nil {
		return nil, err
	}
	cfg.IsOld = func(orderno.ID) bool { return true }
	r := &Reporter{cfg: cfg, owners: newShardPerGene(cfg.Layout.Capacity().Genes), findings: map[findingKey]*Finding{}}
	r.transactions, err = lru.New[gorm.ConnPool, *history](watchedTransactions)
	return r, err
}

// Name returns the plugin's name, "shardgene:reporter".
func (r *Reporter) Name() string { return reporterName }

// Initialize is called by db.Use. It fails only for a config that does not fit
// the models; what is wrong with a table is a finding.
func (r *Reporter) Initialize(db *gorm.DB) error {
	at := callsite.OfUse()
	// dbresolver opens its replicas with home's plugins, which leads here a second time.
	besideResolver := fault.Refuse(ErrUnsupported, "", "a cluster serves one *gorm.DB, and cannot stand beside dbresolver", inPlaceOfResolver)
	if r.root != nil {
		r.note(context.Background(), besideResolver, "", at)
		return nil
	}
	d, err := dialect.Named(db.Name())
	if err != nil {
		return fmt.Errorf("%w: the database %w", ErrInvalidConfig, err)
	}
	if r.cluster, _ = db.Plugins[pluginName].(*Cluster); r.cluster != nil {
		r.cfg.OldBelow, r.cfg.IsOld = r.cluster.cfg.OldBelow, r.cluster.cfg.IsOld
	}
	if r.schema, err = r.cfg.schema(db, d); err != nil {
		return err
	}
	r.root, r.home = db, &pool.Database{Opened: models.Home(db)}
	if db.Plugins["gorm:db_resolver"] != nil {
		r.note(context.Background(), besideResolver, "", at)
	}
	if r.cluster != nil {
		r.home, r.cluster.reporter = r.cluster.topology.Home, r
	} else if err := wrapCallbacks(db, r.schema, r.watched); err != nil {
		return err
	}
	r.checkTables(at)
	return nil
}

// checkTables leaves what cannot be read now for the Cluster to find.
func (r *Reporter) checkTables(at callsite.Site) {
	ctx, cancel := context.WithTimeout(context.Background(), r.cfg.ConnectTimeout)
	defer cancel()
	rows, suffix := r.rows(ctx)
	for _, objection := range slices.Concat(check.Objections(ctx, r.schema, rows.Pool), check.Unsharded(ctx, r.schema, rows.Pool, suffix)) {
		r.note(ctx, objection, "", at)
	}
	parsed, _ := models.Parse(r.root, r.schema.Lineage) // it has succeeded before
	for i, t := range r.schema.Tables() {
		for _, warning := range slices.Concat(models.RoundedInBrowsers(r.schema.Layout, t, parsed[i]), check.Unindexed(ctx, r.schema, rows.Pool, t, suffix)) {
			r.record(ctx, warning, true, "", at)
		}
	}
}

// Findings returns what was noted so far, in the order of files and lines.
func (r *Reporter) Findings() []Finding {
	r.mu.Lock()
	defer r.mu.Unlock()
	var all []Finding
	for _, f := range r.findings {
		all = append(all, *f)
	}
	slices.SortFunc(all, func(a, b Finding) int {
		return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line), cmp.Compare(a.String(), b.String()))
	})
	return all
}

// note records err, if it is a refusal.
func (r *Reporter) note(ctx context.Context, err error, sql string, at callsite.Site) {
	r.record(ctx, err, false, sql, at)
}

func (r *Reporter) record(ctx context.Context, err error, warning bool, sql string, at callsite.Site) {
	refusal, ok := errors.AsType[*RefusalError](err)
	if !ok {
		return
	}
	key := findingKey{at, refusal.Err, refusal.Table}
	if warning || errors.Is(err, ErrInvalidTable) {
		key.subject += refusal.Cause
	}
	r.mu.Lock()
	f, known := r.findings[key]
	if !known {
		f = &Finding{File: at.File, Line: at.Line, Callers: at.Callers, Warning: warning, Refusal: refusal, SQL: sql}
		r.findings[key] = f
	}
	f.Count++
	r.mu.Unlock()
	switch {
	case known:
	case !warning:
		r.root.Logger.Warn(ctx, "shardgene would refuse %v: %v", at, refusal)
	case r.cluster == nil || sql == "": // a Cluster logs those of statements itself
		r.root.Logger.Warn(ctx, "shardgene: %v: table %q: %s; %s", at, refusal.Table, refusal.Cause, refusal.Remedy)
	}
}
