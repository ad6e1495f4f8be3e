package doctor

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"time"

	"gorm.io/gorm"

	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/orderno/segment"
	"github.com/shardgene/shardgene/orderno/sqlstore"
)

// These follow the generator's defaults, which the config file does not change.
const (
	clockTolerance = 5 * time.Second
	leaseHold      = time.Minute + clockTolerance
)

func (e *exam) space() string { return cmp.Or(e.file.Stores.Space, "default") }

func (e *exam) checkStores(ctx context.Context) {
	spec := e.file.Stores
	if len(spec.SQL)+len(spec.ZooKeeper.Servers) == 0 {
		e.on("leases", "cluster").note(LevelWarning, "add stores.sql to the config", "there is no store, so fixed machine ids and the clocks must be right")
		return
	}
	for i, dsn := range spec.SQL {
		subject := fmt.Sprint("store ", i)
		db := e.reach(ctx, subject, dsn)
		if db == nil {
			continue
		}
		store := sqlstore.New(db)
		if spec.Leaf {
			store = sqlstore.NewLeaf(db)
		}
		if i == 0 && len(spec.ZooKeeper.Servers) == 0 {
			e.checkLeases(ctx, subject, store)
		}
		e.checkCounters(ctx, subject, db, store)
		e.checkReplication(ctx, subject, db)
	}
	if len(spec.ZooKeeper.Servers) == 0 {
		return
	}
	alone := *e.file
	alone.Stores.SQL = nil
	if stores, err := alone.OpenStores(); !e.on("reach", "zookeeper").failed(err) {
		defer stores.Close()
		e.checkLeases(ctx, "zookeeper", stores.Leases)
	}
}

func (e *exam) checkLeases(ctx context.Context, subject string, store orderno.LeaseStore) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	t, spec := e.on("leases", subject), e.file.Stores
	layout, err := store.Record(ctx, "layout/"+e.space(), "")
	if t.failed(err) {
		return
	}
	if layout != "" && layout != e.layout.String() {
		t.note(LevelFailure, "correct the config's layout or space", "the space %q has the layout %q, not %q", e.space(), layout, e.layout)
		return
	}
	first, ids := spec.Datacenter<<e.layout.MachineBits|spec.FirstMachine, cmp.Or(spec.Machines, e.layout.Capacity().Machines-spec.FirstMachine)
	sent := time.Now()
	seen, err := store.ReadLeases(ctx, e.space(), first, first+ids-1)
	if t.failed(err) {
		return
	}
	if subject == "zookeeper" {
		e.checkClock(subject, sent, seen.Now)
	}
	var held, spoiled []int
	for _, lease := range seen.Leases {
		if ahead := lease.ReservedUntil.Sub(seen.Now); ahead > max(seen.LongestWindow, leaseHold)+clockTolerance {
			spoiled = append(spoiled, lease.Machine)
		} else if ahead > 0 && lease.Owner != "" {
			held = append(held, lease.Machine)
		}
	}
	if len(spoiled) > 0 {
		t.note(LevelWarning, "check the store's clock; the ids come free when it passes their marks", "the machine ids %v are reserved far into the future", spoiled)
	}
	switch taken := len(held) + len(spoiled); {
	case seen.Now.Sub(seen.FailoverAt) < leaseHold:
		t.note(LevelWarning, "wait a minute; generators that start meanwhile use the fallback", "the store has just moved to another server")
	case taken*10 >= ids*9:
		t.note(LevelWarning, "widen the range or run fewer generators; those without an id use the fallback", "%d of %d machine ids are taken", taken, ids)
	default:
		t.ok("%d of %d machine ids are leased %v", len(held), ids, held)
	}
}

func (e *exam) checkClock(subject string, sent, theirs time.Time) {
	offset := (min(time.Since(theirs), 0) + max(sent.Sub(theirs), 0)).Round(time.Millisecond)
	t, remedy, message := e.on("clock", subject), "synchronize both clocks with NTP", "this machine's clock minus the store's is %v"
	switch {
	case offset.Abs() > clockTolerance:
		t.note(LevelFailure, remedy, message+", more than generators tolerate", offset)
	case offset.Abs() > time.Second:
		t.note(LevelWarning, remedy, message, offset)
	default:
		t.ok(message, offset)
	}
}

func (e *exam) checkCounters(ctx context.Context, subject string, db *gorm.DB, store *sqlstore.Store) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	t, stripes := e.on("counters", subject), int64(len(e.file.Stores.SQL))
	sent := time.Now()
	fallback, err := store.ReadCounter(ctx, segment.ReservedPrefix+e.space())
	if t.failed(err) {
		return
	}
	e.checkClock(subject, sent, fallback.Now)
	if first, err := e.layout.Decode(1); err == nil {
		dated := time.UnixMilli(first.Time.UnixMilli() + fallback.Max*stripes>>e.layout.SequenceBits)
		if ahead := dated.Sub(fallback.Now); ahead > time.Minute {
			t.note(LevelWarning, "check the store's clock, and never lower the counter", "fallback numbers are dated %v ahead", ahead.Round(time.Second))
		}
	}
	tags, err := store.Tags(ctx)
	if t.failed(err) {
		return
	}
	ceiling, err := e.counterCeiling(ctx, db)
	if t.failed(err) {
		return
	}
	fullest := 0.0
	for _, tag := range tags {
		row, err := store.ReadCounter(ctx, tag)
		if t.failed(err) {
			return
		}
		used := float64(row.Max) / float64(min(ceiling, math.MaxInt64/stripes))
		if fullest = max(fullest, used); used > 0.5 {
			t.note(LevelWarning, "make max_id a BIGINT if it is not, or move to a new tag", "the counter %q has used %.0f%% of its room", tag, 100*used)
		}
	}
	if fullest <= 0.5 {
		t.ok("%d counters; the fullest has used %.2g%% of its room", len(tags), 100*fullest)
	}
}

func (e *exam) counterCeiling(ctx context.Context, db *gorm.DB) (int64, error) {
	table := "id_segment"
	if e.file.Stores.Leaf {
		table = "leaf_alloc"
	}
	columns, err := e.dialect.Columns(ctx, db.ConnPool, table)
	for _, column := range columns {
		if column.Name == "max_id" {
			return column.Largest, err
		}
	}
	return math.MaxInt64, err
}

func (e *exam) checkReplication(ctx context.Context, subject string, db *gorm.DB) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	t := e.on("replication", subject)
	server, err := e.dialect.Durability(ctx, db.ConnPool)
	if t.failed(err) || server == nil {
		return
	}
	if server.Flush != "1" {
		t.note(LevelWarning, "set it to 1", "innodb_flush_log_at_trx_commit is %s, so a power cut can lose grants unnoticed", server.Flush)
	}
	switch {
	case server.SemiSync && server.Patience < time.Hour:
		t.note(LevelWarning, "raise rpl_semi_sync_source_timeout to many hours", "replication is semi-synchronous, but turns asynchronous after %v", server.Patience)
	case server.SemiSync:
		t.ok("replication is semi-synchronous")
	case len(e.file.Stores.SQL) > 1:
		t.ok("replication is not semi-synchronous, which stripes do not need while no replica is promoted")
	default:
		t.note(LevelWarning, "turn on semi-synchronous replication, or use stripes",
			"replication is not semi-synchronous, so after a failover only a margin keeps counters from repeating")
	}
}
