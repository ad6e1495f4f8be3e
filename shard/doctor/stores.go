package doctor

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"math"
	"time"

	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/orderno/segment"
	"github.com/shardgene/shardgene/orderno/sqlstore"
	"github.com/shardgene/shardgene/shard/config"
	"github.com/shardgene/shardgene/shard/internal/models"
)

// These follow the generator's defaults, which the config file does not change.
const (
	clockTolerance = 5 * time.Second
	leaseHold      = time.Minute + clockTolerance
)

// checkStores checks the file's stores or, without a file, the generator's lease store.
func (c *checker) checkStores(ctx context.Context, file *config.File, home *database) {
	if file == nil {
		if leases := c.cluster.Numbering.Leases(); leases != nil {
			cfg := leases.Config
			c.stores = config.Stores{Space: cfg.Space, Datacenter: cfg.Datacenter,
				FirstMachine: cfg.Lease.FirstMachine, Machines: cfg.Lease.Machines}
			c.checkLeases(ctx, leases.Name, leases.Store)
		}
		return
	}
	spec := file.Stores
	if c.stores = spec; len(spec.SQL)+len(spec.ZooKeeper.Servers) == 0 && home != nil {
		c.checkLeases(ctx, "home", c.cluster.NewStore(home.pool))
	}
	for i := range spec.SQL {
		c.checkSQLStore(ctx, file, i)
	}
	if len(spec.ZooKeeper.Servers) == 0 {
		return
	}
	alone := *file
	alone.Stores.SQL = nil
	if stores, err := alone.OpenStores(); !c.on("reach", "zookeeper").failed(err) {
		defer stores.Close()
		c.checkLeases(ctx, "zookeeper", stores.Leases)
	}
}

func (c *checker) checkSQLStore(ctx context.Context, file *config.File, i int) {
	subject := fmt.Sprint("store ", i)
	db, err := models.Open(models.Existing(file.Dialector(c.stores.SQL[i])))
	if c.on("reach", subject).failed(err) {
		return
	}
	conn := models.Home(db).SQL
	defer conn.Close()
	if c.reach(ctx, subject, conn) == nil {
		return
	}
	store := sqlstore.New(db)
	if c.stores.Leaf {
		store = sqlstore.NewLeaf(db)
	}
	if i == 0 && len(c.stores.ZooKeeper.Servers) == 0 {
		c.checkLeases(ctx, subject, store)
	}
	c.checkCounters(ctx, subject, conn, store)
	c.checkReplication(ctx, subject, conn)
}

func (c *checker) space() string { return cmp.Or(c.stores.Space, "default") }

func (c *checker) checkLeases(ctx context.Context, subject string, store orderno.LeaseStore) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	t, spec := c.on("leases", subject), c.stores
	layout, err := store.Record(ctx, "layout/"+c.space(), "")
	if t.failed(err) {
		return
	}
	if layout != "" && layout != c.layout.String() {
		t.note(LevelFailure, "correct the config's layout or space", "the space %q has the layout %q, not %q", c.space(), layout, c.layout)
		return
	}
	first := spec.Datacenter<<c.layout.MachineBits | spec.FirstMachine
	ids := cmp.Or(spec.Machines, c.layout.Capacity().Machines-spec.FirstMachine)
	sent := time.Now()
	seen, err := store.ReadLeases(ctx, c.space(), first, first+ids-1)
	if t.failed(err) {
		return
	}
	if subject != "store 0" { // checkCounters checks that store's clock
		c.checkClock(subject, sent, seen.Now)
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
		t.note(LevelWarning, "check the store's clock; the ids come free when it passes their marks",
			"the machine ids %v are reserved far into the future", spoiled)
	}
	switch taken := len(held) + len(spoiled); {
	case seen.Now.Sub(seen.FailoverAt) < leaseHold:
		t.note(LevelWarning, "wait a minute; generators that start meanwhile use the fallback", "the store has just moved to another server")
	case taken*10 >= ids*9:
		t.note(LevelWarning, "widen the range or run fewer generators; those without an id use the fallback",
			"%d of %d machine ids are taken", taken, ids)
	default:
		t.ok("%d of %d machine ids are leased %v", len(held), ids, held)
	}
}

func (c *checker) checkClock(subject string, sent, theirs time.Time) {
	offset := (min(time.Since(theirs), 0) + max(sent.Sub(theirs), 0)).Round(time.Millisecond)
	t, remedy, message := c.on("clock", subject), "synchronize both clocks with NTP", "this machine's clock minus the store's is %v"
	switch {
	case offset.Abs() > clockTolerance:
		t.note(LevelFailure, remedy, message+", more than generators tolerate", offset)
	case offset.Abs() > time.Second:
		t.note(LevelWarning, remedy, message, offset)
	default:
		t.ok(message, offset)
	}
}

func (c *checker) checkCounters(ctx context.Context, subject string, db *sql.DB, store *sqlstore.Store) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	t, stripes := c.on("counters", subject), int64(len(c.stores.SQL))
	sent := time.Now()
	fallback, err := store.ReadCounter(ctx, segment.ReservedPrefix+c.space())
	if t.failed(err) {
		return
	}
	c.checkClock(subject, sent, fallback.Now)
	if first, err := c.layout.Decode(1); err == nil {
		dated := time.UnixMilli(first.Time.UnixMilli() + fallback.Max*stripes>>c.layout.SequenceBits)
		if ahead := dated.Sub(fallback.Now); ahead > time.Minute {
			t.note(LevelWarning, "check the store's clock, and never lower the counter",
				"fallback numbers are dated %v ahead", ahead.Round(time.Second))
		}
	}
	tags, err := store.Tags(ctx)
	if t.failed(err) {
		return
	}
	ceiling, err := c.counterCeiling(ctx, db)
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
		fullest = max(fullest, used)
		if used > 0.5 {
			t.note(LevelWarning, "make max_id a BIGINT if it is not, or move to a new tag",
				"the counter %q has used %.0f%% of its room", tag, 100*used)
		}
	}
	if fullest <= 0.5 {
		t.ok("%d counters; the fullest has used %.2g%% of its room", len(tags), 100*fullest)
	}
}

func (c *checker) counterCeiling(ctx context.Context, db *sql.DB) (int64, error) {
	table := "id_segment"
	if c.stores.Leaf {
		table = "leaf_alloc"
	}
	columns, err := c.dialect.Columns(ctx, db, table)
	for _, column := range columns {
		if column.Name == "max_id" {
			return column.Largest, err
		}
	}
	return math.MaxInt64, err
}

func (c *checker) checkReplication(ctx context.Context, subject string, db *sql.DB) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	t := c.on("replication", subject)
	server, err := c.dialect.Durability(ctx, db)
	if t.failed(err) || server == nil {
		return
	}
	if server.Flush != "1" {
		t.note(LevelWarning, "set it to 1", "innodb_flush_log_at_trx_commit is %s, "+
			"so each restart counts as a failover: counters skip ahead, and no machine id is granted for a minute", server.Flush)
	}
	switch {
	case server.SemiSync && server.Patience < time.Hour:
		t.note(LevelWarning, "raise rpl_semi_sync_source_timeout to many hours",
			"replication is semi-synchronous, but turns asynchronous after %v", server.Patience)
	case server.SemiSync:
		t.ok("replication is semi-synchronous")
	case len(c.stores.SQL) > 1:
		t.ok("replication is not semi-synchronous, which stripes do not need while no replica is promoted")
	default:
		t.note(LevelWarning, "turn on semi-synchronous replication, or use stripes",
			"replication is not semi-synchronous, so after a failover only a margin keeps counters from repeating")
	}
}
