package restores

import (
	"bytes"
	"errors"
	"flag"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardgene/shardgene/internal/history"
	"github.com/shardgene/shardgene/internal/testserver"
	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/orderno/segment"
	"github.com/shardgene/shardgene/orderno/sqlstore"
	"github.com/shardgene/shardgene/shard"
	"github.com/shardgene/shardgene/shard/config"
)

func (s *shop) requireWhole(app *config.App) {
	s.Helper()
	for user := range int64(2) {
		s.soonServes(func() error { return transfer(app.DB, user+1, 3) })
	}
	s.soonServes(func() error { return app.DB.Take(&Product{}).Error })
	s.nextBeat("db0")
	s.requireNoAlarm()
}

func TestARestartAndAFailoverThatLosesNothingRaiseNoAlarm(t *testing.T) {
	t.Parallel()
	primary, replica, stop, promote := replicated(t)
	s := planShop(t, map[string]*testserver.MySQL{shard.Home: primary, "db0": primary}).start()
	beat := s.record("db1").Beat.At
	primary.Exec(t, "SET GLOBAL super_read_only = ON")
	stop()
	s.eventually(func() bool { return s.record("db1").Beat.At > beat+5000 }, "the others must go on meanwhile")
	promote()
	s.moveTo(shard.Home, replica)
	s.moveTo("db0", replica)
	s.requireWhole(s.App)

	replica.Restart(t, "--read-only=OFF", "--skip-replica-start")
	s.requireWhole(s.App)
	s.requireWhole(s.instance())
}

func TestAllDatabasesOfOneMomentRaiseNoAlarm(t *testing.T) {
	t.Parallel()
	server := testserver.StartMySQL(t, durable)
	s := planShop(t, map[string]*testserver.MySQL{shard.Home: server, "db0": server, "db1": server, "db2": server}).start()
	putBack := server.CopyData(t)
	s.outlive("db0", s.record("db0").Beat.At)
	putBack() // the store keeps what it has, and the instance keeps running
	// It refuses a database that it reaches before any of its witnesses, and must take that back by itself.
	s.soonServes(func() error { return errors.Join(s.DB.Take(&Product{}).Error, reads(s.DB, 1)(), reads(s.DB, 2)()) })
	s.eventually(s.log.forgetWithdrawnRefusals, "a refusal stands")
	s.requireWhole(s.App)
	s.requireWhole(s.instance())

	// A clone for staging, under other names.
	staging, dir := planShop(t, nil), t.TempDir()
	s.backUp(dir)
	staging.restore(dir)
	staging.App = staging.instance()
	staging.requireWhole(staging.App)
	s.requireWhole(s.App)
}

var instances = flag.Int("instances", 8, "with how many instances to count the cost of watching")

// The two newest instances write the beats, so the others cost nothing, and take over when those are gone.
func TestWatchingCostsTheSameForAnyNumberOfInstances(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	var apps []*config.App
	for range *instances - 1 {
		apps = append(apps, s.instance())
	}
	beats := func(n int64) {
		from := s.record("db0").Beat.At
		s.eventually(func() bool { return s.record("db0").Beat.At >= from+n*history.Period.Milliseconds() }, "the beats have stopped")
	}
	beats(2) // in which the older ones give way
	var statements atomic.Int64
	s.proxies["db0"].OnQuery(func(statement string) {
		switch {
		case strings.Contains(statement, history.TableName):
			statements.Add(1)
		case strings.Contains(statement, "AS first_name"):
			statements.Add(-1) // a reading of the catalog, whose query for the database's identity brings the history along
		}
	})
	from := s.record("db0").Beat.At
	beats(2)
	took, sent := s.record("db0").Beat.At-from, statements.Load()
	t.Logf("%d statements in %d ms, with %d instances; the record has %d bytes", sent, took, len(apps)+1, len(s.record("db0").Encode()))
	require.Positive(t, sent)
	require.LessOrEqual(t, sent, 2*3*(took/history.Period.Milliseconds()+2), "two keepers each read, beat, and write the sightings")
	require.Len(t, s.record("db0").Keepers, 2)

	for _, app := range apps {
		require.NoError(t, app.Close())
	}
	beats(1)
	s.requireNoAlarm()
}

func TestARestoredZooKeeperGrantsNoMachineIDTwice(t *testing.T) {
	t.Parallel()
	zooKeeper := testserver.StartZooKeeper(t)
	s := planShop(t, nil)
	s.settings = `, zookeeper: {servers: ["` + zooKeeper.Addr + `"]}`
	s.start()
	require.NoError(t, s.Close())
	putBack, beat := zooKeeper.CopyData(t), s.record("db0").Beat.At
	holder := s.instance()
	require.Equal(t, orderno.ModeClock, holder.Generator.Stats().Mode)
	s.outlive("db0", beat+1000)
	putBack()
	require.Equal(t, orderno.ModeSegment, s.instance().Generator.Stats().Mode)
	s.eventually(func() bool { return strings.Contains(s.log.String(), "a store has lost history") }, "nobody has noticed")
}

// No cluster watches this store, so only the age of its tables can tell.
func TestAStoreAloneNoticesADumpOfItself(t *testing.T) {
	t.Parallel()
	s := planShop(t, nil)
	stores := sqlstore.New(s.bare[store])
	require.NoError(t, stores.Migrate(t.Context()))
	next := func() int64 {
		counters, err := segment.New(segment.Config{Store: stores, Logger: slog.New(slog.DiscardHandler)})
		require.NoError(t, err)
		defer counters.Close()
		id, err := counters.Next(t.Context(), "invoice")
		require.NoError(t, err)
		return id
	}
	require.EqualValues(t, 1, next())
	load, second := s.dump(store), s.number(s.bare[store], "SELECT UNIX_TIMESTAMP()")
	issued := next()
	require.EqualValues(t, 100_001, issued)
	s.eventually(func() bool { return s.number(s.bare[store], "SELECT UNIX_TIMESTAMP()") > second }, "the server's clock stands still")
	load()
	require.Greater(t, next(), issued+100_000)
	leases, err := stores.ReadLeases(t.Context(), "default", 0, 0)
	require.NoError(t, err)
	require.NotZero(t, leases.FailoverAt, "which holds back all machine ids")
}

// What a store notes in the middle of the load is overwritten by the rest of the dump.
func TestAStoreThatIsUsedWhileItsDumpLoadsStillSkips(t *testing.T) {
	t.Parallel()
	for _, table := range []string{"shardgene_leases", "shardgene_records", "shardgene_skips", "shardgene_store"} {
		t.Run(table, func(t *testing.T) {
			t.Parallel()
			s := planShop(t, nil)
			stores := sqlstore.New(s.bare[store])
			require.NoError(t, stores.Migrate(t.Context()))
			heldBack := func() bool {
				leases, err := stores.ReadLeases(t.Context(), "default", 0, 0)
				require.NoError(t, err)
				return !leases.FailoverAt.IsZero()
			}
			require.False(t, heldBack())
			server, schema := s.servers[store], s.schemas[store]
			text := program(t, server, nil, "mysqldump", "--single-transaction", "--set-gtid-purged=OFF", schema)
			header, _, _ := bytes.Cut(text, []byte("DROP TABLE"))
			middle := bytes.Index(text, []byte("DROP TABLE IF EXISTS `"+table))
			second := s.number(s.bare[store], "SELECT UNIX_TIMESTAMP()")
			s.eventually(func() bool { return s.number(s.bare[store], "SELECT UNIX_TIMESTAMP()") > second }, "the server's clock stands still")
			program(t, server, text[:middle], "mysql", schema)
			require.True(t, heldBack())
			program(t, server, slices.Concat(header, text[middle:]), "mysql", schema)
			require.True(t, heldBack())
		})
	}
}
