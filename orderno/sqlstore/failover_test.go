package sqlstore_test

import (
	"context"
	"database/sql"
	"fmt"
	"net"
	"sync/atomic"
	"testing"
	"time"

	driver "github.com/go-sql-driver/mysql"
	"github.com/stretchr/testify/require"
	"gorm.io/driver/mysql"
	"gorm.io/gorm"

	"github.com/shardgene/shardgene/internal/testserver"
	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/orderno/internal/storetest"
	"github.com/shardgene/shardgene/orderno/segment"
)

func TestOneOfTwoStripedServersIsKilled(t *testing.T) {
	t.Parallel()
	doomed := testserver.StartMySQL(t)
	stripes := []segment.Store{
		migrated(t, open(t, mysql.Open(doomed.NewDatabase(t)))),
		migrated(t, open(t, mysql.Open(sharedMySQL.Get(t).NewDatabase(t)))),
	}
	cfg := segment.Config{Stripes: stripes, Step: 20, MaxStep: 20}
	counters := newCounters(t, cfg)
	gen, err := orderno.New(t.Context(), orderno.Config{FallbackStripes: stripes, Logger: storetest.Quiet()})
	require.NoError(t, err)
	defer gen.Close()

	var ledger storetest.Ledger
	ledger.Must(t, gen, 20_000)
	ids := inParallel(8, func(i int) []int64 {
		before := draw(t, counters, "url", 100)
		if i == 0 {
			doomed.Kill()
		}
		return append(before, draw(t, counters, "url", 400)...)
	})
	ledger.Must(t, gen, 200_000)
	started := draw(t, newCounters(t, cfg), "url", 100)

	require.Zero(t, storetest.Repeats(append(ids, started...)))
	require.EqualValues(t, 0, ids[0]%2)
	require.EqualValues(t, 1, ids[499]%2)
	ledger.Check(t)
}

// floating opens a database whose address can move to another server, as a virtual IP does.
func floating(t *testing.T, dsn string, addr *atomic.Pointer[string]) *gorm.DB {
	cfg, err := driver.ParseDSN(dsn)
	require.NoError(t, err)
	cfg.DialFunc = func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, *addr.Load())
	}
	connector, err := driver.NewConnector(cfg)
	require.NoError(t, err)
	return open(t, mysql.New(mysql.Config{Conn: sql.OpenDB(connector)}))
}

func TestAReplicaIsPromotedAfterMissingUpdates(t *testing.T) {
	t.Parallel()
	replicating := func(id int) *testserver.MySQL {
		return testserver.StartMySQL(t, "--log-bin=binlog", fmt.Sprint("--server-id=", id), "--gtid-mode=ON", "--enforce-gtid-consistency=ON")
	}
	primary, replica := replicating(1), replicating(2)
	_, port, err := net.SplitHostPort(primary.Addr)
	require.NoError(t, err)
	replica.Exec(t, "CHANGE REPLICATION SOURCE TO SOURCE_HOST='127.0.0.1', SOURCE_PORT="+
		port+", SOURCE_USER='root', SOURCE_AUTO_POSITION=1", "START REPLICA")

	var addr atomic.Pointer[string]
	addr.Store(&primary.Addr)
	db := floating(t, primary.NewDatabase(t), &addr)
	store := migrated(t, db)
	start := func(shift time.Duration, fallback bool) (*orderno.Generator, error) {
		link := &storetest.Link{Leases: store, Counters: store}
		link.Skew.Set(shift)
		cfg := orderno.Config{
			Machine: link, Logger: storetest.Quiet(), Now: func() time.Time { return time.Now().Add(shift) },
			Lease: orderno.LeaseConfig{Machines: 2, Renew: 100 * time.Millisecond},
		}
		if fallback {
			cfg.Fallback = link
		}
		ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
		defer cancel()
		gen, err := orderno.New(ctx, cfg)
		if err == nil {
			t.Cleanup(func() { _ = gen.Close() })
		}
		return gen, err
	}
	var ledger storetest.Ledger
	running := func(shift time.Duration) *orderno.Generator {
		gen, err := start(shift, true)
		require.NoError(t, err)
		ledger.Must(t, gen, 100_000)
		return gen
	}
	counterCfg := segment.Config{Store: store, Step: 100, MaxStep: 100}

	// What the replica has.
	known, oldCounters := running(0), newCounters(t, counterCfg)
	ids := draw(t, oldCounters, "url", 150)
	var executed string
	require.NoError(t, db.Raw("SELECT @@gtid_executed").Scan(&executed).Error)
	replica.Exec(t, fmt.Sprintf("DO WAIT_FOR_EXECUTED_GTID_SET('%s', 60)", executed), "STOP REPLICA", "RESET REPLICA ALL")

	// What it misses: a lease, fallback ranges, counter ranges and a whole tag.
	forgotten, onSegments := running(0), running(0)
	ids = append(ids, draw(t, oldCounters, "url", 1000)...)
	lostTag := draw(t, oldCounters, "coupon", 150)
	primary.Kill()
	addr.Store(&replica.Addr)
	var leases int64
	require.Eventually(t, func() bool { return db.Table("shardgene_leases").Count(&leases).Error == nil }, time.Minute, 10*time.Millisecond)
	require.EqualValues(t, 1, leases, "the replica must have lost a grant")

	newCounters := newCounters(t, counterCfg)
	for _, counters := range []*segment.Counters{newCounters, oldCounters} {
		ids = append(ids, draw(t, counters, "url", 2000)...)
		lostTag = append(lostTag, draw(t, counters, "coupon", 500)...)
	}
	require.Zero(t, storetest.Repeats(ids))
	require.Zero(t, storetest.Repeats(lostTag))
	require.EqualValues(t, 1, newCounters.Stats()[0].Skips)

	starter := running(0)
	require.Equal(t, orderno.ReasonFailover, starter.Stats().Reason)
	_, err = start(0, false)
	require.ErrorIs(t, err, orderno.ErrNoMachine)
	require.Eventually(t, func() bool {
		return !known.Stats().Degraded && forgotten.Stats().Reason == orderno.ReasonFailover
	}, time.Minute, 10*time.Millisecond)
	for _, gen := range []*orderno.Generator{known, forgotten, onSegments, starter} {
		require.WithinDuration(t, time.Now(), ledger.Must(t, gen, 100_000).Time, time.Minute)
	}
	require.Equal(t, orderno.ModeClock, running(66*time.Second).Stats().Mode, "ids are granted again after a window and the tolerance")
	ledger.Check(t)
}
