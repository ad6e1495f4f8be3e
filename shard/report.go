package shard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"sync"

	lru "github.com/hashicorp/golang-lru/v2"
	"gorm.io/gorm"

	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/migrate"
	"github.com/shardgene/shardgene/shard/internal/schema"
	"github.com/shardgene/shardgene/shard/internal/topology"
)

// Reporter is the plugin's report-only mode, for a database that is not yet
// sharded. It changes nothing and refuses nothing, and notes what a [Cluster]
// would refuse if every gene had a shard of its own. It logs each finding
// once, as a warning of GORM's logger. Install it with db.Use.
type Reporter struct {
	cfg    Config
	owners *shardPerGene
	// transactions holds what the latest ones have done. Their ends are not seen.
	transactions *lru.Cache[gorm.ConnPool, *history]

	// Set by Initialize.
	root   *gorm.DB
	home   *topology.Database
	schema *schema.Schema

	mu       sync.Mutex
	findings map[findingKey]*Finding
}

// Finding is something that a [Cluster] would refuse.
type Finding struct {
	// File and Line are the application's call; for a table, that of db.Use.
	File string
	Line int
	// Count is how often it happened there.
	Count int64
	// Refusal and SQL are those of the first time.
	Refusal *RefusalError
	SQL     string
}

// String gives the place, the count, the cause and the remedy on one line.
func (f Finding) String() string {
	return fmt.Sprintf("%s:%d: %d× %v", f.File, f.Line, f.Count, f.Refusal)
}

type callSite struct {
	file string
	line int
}

type findingKey struct {
	callSite
	sentinel error
	subject  string
}

// NewReporter reads only the config's layout, tables and AtomicCommit. It takes every number to be old.
func NewReporter(cfg Config) (*Reporter, error) {
	cfg, err := Config{Generator: cfg.Generator, Layout: cfg.Layout, Tables: cfg.Tables, AtomicCommit: cfg.AtomicCommit}.withDefaults()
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

// Name is the same as a Cluster's, so GORM accepts only one of the two.
func (r *Reporter) Name() string { return pluginName }

// Initialize is called by db.Use. It fails only for a config that does not fit
// the models; what is wrong with a table is a finding.
func (r *Reporter) Initialize(db *gorm.DB) error {
	at := findCallSite("gorm.io/gorm.(*DB).Use")
	// dbresolver opens its replicas with home's plugins, which leads here a second time.
	besideResolver := refuse(ErrUnsupported, "", "a cluster serves one *gorm.DB, and cannot stand beside dbresolver", inPlaceOfResolver)
	if r.root != nil {
		r.note(context.Background(), besideResolver, "", at)
		return nil
	}
	d, err := dialect.Named(db.Name())
	if err != nil {
		return fmt.Errorf("%w: the database %w", ErrInvalidConfig, err)
	}
	if r.schema, err = r.cfg.schema(db, d); err != nil {
		return public(err)
	}
	r.root, r.home = db, topology.HomeOf(db)
	// What cannot be read now is left for the Cluster to find.
	ctx, cancel := context.WithTimeout(context.Background(), r.cfg.ConnectTimeout)
	defer cancel()
	objections := slices.Concat(migrate.Objections(ctx, r.schema, r.home.Pool), migrate.CheckUnsharded(ctx, r.schema, r.home.Pool))
	if db.Plugins["gorm:db_resolver"] != nil {
		objections = append(objections, besideResolver)
	}
	for _, objection := range objections {
		r.note(context.Background(), objection, "", at)
	}
	return wrapCallbacks(db, r.schema, r.watched)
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
		return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line), cmp.Compare(a.Refusal.Error(), b.Refusal.Error()))
	})
	return all
}

// note records err, if it is a refusal.
func (r *Reporter) note(ctx context.Context, err error, sql string, at callSite) {
	refusal, ok := errors.AsType[*RefusalError](public(err))
	if !ok {
		return
	}
	key := findingKey{at, refusal.Err, refusal.Table}
	if errors.Is(err, ErrInvalidTable) {
		key.subject += refusal.Cause
	}
	r.mu.Lock()
	f, known := r.findings[key]
	if !known {
		f = &Finding{File: at.file, Line: at.line, Refusal: refusal, SQL: sql}
		r.findings[key] = f
	}
	f.Count++
	r.mu.Unlock()
	if !known {
		r.root.Logger.Warn(ctx, "shardgene would refuse %s:%d: %v", at.file, at.line, refusal)
	}
}

// findCallSite returns the first of the application's frames above a function of GORM's. Other plugins' lie below that.
func findCallSite(above string) callSite {
	var pcs [64]uintptr
	frames := runtime.CallersFrames(pcs[:runtime.Callers(2, pcs[:])])
	own := reflect.TypeFor[Reporter]().PkgPath() + "."
	for passed, more := false, true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		if passed && !strings.HasPrefix(frame.Function, "gorm.io/") && !strings.HasPrefix(frame.Function, own) {
			return callSite{frame.File, frame.Line}
		}
		passed = passed || frame.Function == above
	}
	return callSite{file: "unknown"}
}
