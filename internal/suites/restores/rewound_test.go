package restores

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/shardgene/shardgene/internal/testserver"
	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard"
	"github.com/shardgene/shardgene/shard/backup"
	"github.com/shardgene/shardgene/shard/config"
	"github.com/shardgene/shardgene/shard/move"
)

// mishap is a shop in which one database will go back in time.
type mishap struct {
	name, victim string
	// after runs after the backup, and returns the check for after the restore.
	after func(s *shop) (check func(s *shop))
}

func mishaps() []mishap {
	return []mishap{
		{"the source of a move", "db0", sourceOfAMove},
		{"the target of a move", "db1", targetOfAMove},
		{"home", shard.Home, homeWithAPayment},
		{"a shard with later checkouts", "db1", laterCheckouts},
		{"the store", store, storeWithIssuedIDs},
	}
}

// way is how databases go back. All victims are on one server, and go back together.
type way func(t *testing.T) (server *testserver.MySQL, save func(map[*shop]string) (goBack func()))

func byDump(t *testing.T) (*testserver.MySQL, func(map[*shop]string) func()) {
	return sharedMySQL.Get(t), func(victims map[*shop]string) func() {
		var loads []func()
		for s, name := range victims {
			loads = append(loads, s.dump(name))
		}
		return func() {
			for _, load := range loads {
				load()
			}
		}
	}
}

// durable keeps a store from taking a restart for a failover, so that only its witnesses can tell.
const durable = "--innodb-flush-log-at-trx-commit=1"

func byDataFolder(t *testing.T) (*testserver.MySQL, func(map[*shop]string) func()) {
	server := testserver.StartMySQL(t, durable)
	return server, func(map[*shop]string) func() { return server.CopyData(t) }
}

// replicated returns a primary and its replica. promote kills the first, and lets the second take writes.
func replicated(t *testing.T) (primary, replica *testserver.MySQL, stop, promote func()) {
	primary = testserver.StartMySQL(t, testserver.WithGTIDs(1)...)
	replica = testserver.StartMySQL(t, append(testserver.WithGTIDs(2), "--read-only")...)
	_, port, _ := strings.Cut(primary.Addr, ":")
	replica.Exec(t, "CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1', SOURCE_PORT = "+port+
		", SOURCE_USER = 'root', SOURCE_AUTO_POSITION = 1", "START REPLICA")
	stop = func() {
		executed := primary.Value(t, "SELECT @@GLOBAL.gtid_executed")
		require.Equal(t, "0", replica.Value(t, "SELECT WAIT_FOR_EXECUTED_GTID_SET('"+executed+"', 60)"))
		replica.Exec(t, "STOP REPLICA")
	}
	return primary, replica, stop, func() { primary.Kill(); replica.Exec(t, "SET GLOBAL read_only = OFF") }
}

func byLaggingReplica(t *testing.T) (*testserver.MySQL, func(map[*shop]string) func()) {
	primary, replica, stop, promote := replicated(t)
	return primary, func(victims map[*shop]string) func() {
		stop()
		return func() {
			promote()
			for s, name := range victims {
				s.moveTo(name, replica)
			}
		}
	}
}

func TestADatabaseThatHasGoneBackIsNeverBelieved(t *testing.T) {
	t.Parallel()
	for name, by := range map[string]way{"dump": byDump, "data folder": byDataFolder, "lagging replica": byLaggingReplica} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server, save := by(t)
			all, victims := mishaps(), map[*shop]string{}
			shops, checks := make([]*shop, len(all)), make([]func(*shop), len(all))
			for i, m := range all {
				shops[i] = planShop(t, map[string]*testserver.MySQL{m.victim: server}).start()
				require.NoError(t, checkout(shops[i].DB, 2, "before"))
				victims[shops[i]] = m.victim
			}
			goBack := save(victims)
			var lives sync.WaitGroup
			for i, m := range all {
				lives.Go(func() {
					beat := shops[i].record(m.victim).Beat.At
					checks[i] = m.after(shops[i])
					shops[i].outlive(m.victim, beat)
					shops[i].nextBeat(m.victim)
					shops[i].requireNoAlarm()
				})
			}
			lives.Wait()
			require.False(t, t.Failed())
			goBack()
			for i, m := range all {
				t.Run(m.name, func(t *testing.T) {
					if m.victim != store { // whose machine ids are held back for only a minute
						t.Parallel()
					}
					s := *shops[i]
					s.T = t
					checks[i](&s)
					require.Empty(t, s.failures())
				})
			}
		})
	}
}

func sourceOfAMove(s *shop) func(*shop) {
	s.move(2, "db1", true)
	for i := range 3 {
		require.NoError(s, checkout(s.DB, 2, fmt.Sprint("after", i)))
	}
	return func(s *shop) {
		requireOwner := func(db *gorm.DB) {
			s.soonServes(reads(db, 2))
			cents, err := balance(db, 2)
			require.NoError(s, err)
			require.EqualValues(s, opening-4*price, cents)
			require.EqualValues(s, 4, s.number(db, "SELECT COUNT(*) FROM orders WHERE user_id = 2"))
		}
		s.soonRefuses(reads(s.DB, 4))
		fresh, withoutOwner := s.instance(), s.instance("db1")
		require.ErrorIs(s, reads(fresh.DB, 4)(), shard.ErrRewound)
		require.ErrorIs(s, pay(fresh.DB, 4, 1), shard.ErrUnavailable)
		require.ErrorIs(s, pay(withoutOwner.DB, 2, 1), shard.ErrUnavailable, "the stale owner has taken the gene back")
		requireOwner(s.DB)
		requireOwner(fresh.DB)
		require.Contains(s, strings.Join(s.failures(), "\n"), "history db0: it has lost what it stored from")
		_, err := s.mover().Prune(s.Context())
		require.ErrorIs(s, err, shard.ErrRewound)

		report := s.accept("db0")
		require.Equal(s, []move.Repaired{{Genes: []int{2}, Owner: "db1", Outcome: move.OutcomeMovedAway}}, report.Genes)
		s.soonServes(reads(s.DB, 4))
		s.soonServes(reads(withoutOwner.DB, 4))
		require.ErrorIs(s, pay(withoutOwner.DB, 2, 1), shard.ErrUnavailable)
		requireOwner(s.instance().DB)
		require.ErrorContains(s, s.bare["db0"].Exec("UPDATE balances SET cents = 0 WHERE user_id = 2").Error, "does not own")
		require.EqualValues(s, 4, s.number(s.DB.WithContext(shard.Scatter(s.Context())), "SELECT COUNT(*) FROM orders"))
		_, err = s.mover().Prune(s.Context())
		require.NoError(s, err)
		require.Zero(s, s.number(s.bare["db0"], "SELECT COUNT(*) FROM balances WHERE user_id = 2"))
	}
}

func targetOfAMove(s *shop) func(*shop) {
	s.move(2, "db1", true)
	s.move(4, "db1", false)
	return func(s *shop) {
		s.soonRefuses(reads(s.DB, 2))
		for _, db := range []*gorm.DB{s.DB, s.instance().DB} {
			for _, user := range []int64{1, 2, 4} {
				require.ErrorIs(s, reads(db, user)(), shard.ErrRewound)
				require.ErrorIs(s, db.Create(&Order{UserID: user, Ref: "refused"}).Error, shard.ErrRewound)
			}
			require.NoError(s, pay(db, 6, 0))
		}
		require.Equal(s, []move.Repaired{
			{Genes: []int{2}, Owner: "db1", Outcome: move.OutcomeNoRows}, {Genes: []int{4}, Owner: "db0", Outcome: move.OutcomeTakenBack},
		}, s.accept("db1").Genes)
		s.soonServes(func() error { return checkout(s.DB, 2, "again") })
		s.soonServes(reads(s.DB, 4))
		require.EqualValues(s, 1, s.number(s.bare["db1"], "SELECT COUNT(*) FROM orders WHERE user_id = 2"))
		s.move(4, "db2", true)
		require.NoError(s, reads(s.instance().DB, 4)())
	}
}

func homeWithAPayment(s *shop) func(*shop) {
	require.NoError(s, checkout(s.DB, 1, "pay-1"))
	return func(s *shop) {
		requireUnique := func(db *gorm.DB, ref string) {
			buyer, err := buyerOf(db, ref)
			require.NoError(s, err)
			require.EqualValues(s, 1, buyer)
			require.ErrorIs(s, db.Create(&Order{UserID: 2, Ref: ref}).Error, gorm.ErrDuplicatedKey)
		}
		stock := func(db *gorm.DB) func() error { return func() error { return db.Take(&Product{}).Error } }
		fresh := s.instance()
		require.ErrorIs(s, stock(fresh.DB)(), shard.ErrRewound)
		require.ErrorIs(s, fresh.Cluster.Ping(s.Context()), shard.ErrRewound)
		require.ErrorIs(s, checkout(fresh.DB, 3, "refused"), shard.ErrRewound)
		s.soonRefuses(stock(s.DB))
		require.NoError(s, transfer(fresh.DB, 1, 2))
		require.NoError(s, fresh.DB.Create(&Order{UserID: 1, Ref: "pay-2"}).Error)
		for _, app := range []*config.App{s.App, fresh} {
			requireUnique(app.DB, "pay-1")
			requireUnique(app.DB, "pay-2")
		}

		report := s.accept(shard.Home)
		require.True(s, report.Unlisted, "home has decided the checkout, so nobody else knows it")
		require.Len(s, report.Indexes, 1)
		s.soonServes(stock(s.DB))
		require.EqualValues(s, 3, s.number(s.bare[shard.Home], "SELECT COUNT(*) FROM "+s.entries()+" WHERE value <> 'refused'"))
		requireUnique(s.instance().DB, "pay-1")
	}
}

func (s *shop) entries() (table string) {
	require.NoError(s, s.bare[shard.Home].Raw("SELECT MIN(table_name) FROM information_schema.tables "+
		"WHERE table_schema = DATABASE() AND table_name LIKE 'shardgene_lookup_orders%'").Scan(&table).Error)
	return table
}

func laterCheckouts(s *shop) func(*shop) {
	for i := range 5 {
		require.NoError(s, checkout(s.DB, 1, fmt.Sprint("lost", i)))
		require.NoError(s, checkout(s.DB, 2, fmt.Sprint("kept", i)))
	}
	return func(s *shop) {
		s.soonRefuses(reads(s.DB, 1))
		require.NoError(s, pay(s.DB, 2, 0))
		require.NotEmpty(s, s.failures())
		told, err := backup.Accept(s.Context(), s.file(), "db1", backup.AcceptOptions{DryRun: true})
		require.NoError(s, err)
		require.ErrorIs(s, reads(s.instance().DB, 1)(), shard.ErrRewound, "a dry run accepts nothing")
		report := s.accept("db1")
		require.Equal(s, told.Loss, report.Loss)
		require.True(s, report.From.Before(report.To))
		require.False(s, report.Unlisted)
		require.Len(s, report.Torn, 5)
		for _, torn := range report.Torn {
			require.Equal(s, []string{shard.Home}, torn.Kept)
		}
		s.soonServes(func() error { return checkout(s.DB, 1, "lost0") })
		again := s.accept("db1")
		require.NotZero(s, again.Accepted)
		require.Len(s, again.Torn, 5, "the checkout since is whole")
	}
}

func storeWithIssuedIDs(s *shop) func(*shop) {
	next := func(s *shop, app *config.App, tag string) int64 {
		id, err := app.Counters.Next(s.Context(), tag)
		require.NoError(s, err)
		return id
	}
	// More is lost than a failover skips.
	counter, err := s.Counters.Counter("invoice")
	require.NoError(s, err)
	require.NoError(s, counter.Skip(s.Context(), 5_000_000_000))
	issued, holder := next(s, s.App, "invoice"), s.instance()
	require.Equal(s, orderno.ModeClock, holder.Generator.Stats().Mode)
	return func(s *shop) {
		fresh := s.instance()
		require.Equal(s, orderno.ModeSegment, fresh.Generator.Stats().Mode, "any machine id may have a holder that the store has forgotten")
		require.Greater(s, next(s, fresh, "invoice"), issued+100_000)
		var numbers []orderno.ID
		for _, app := range []*config.App{s.App, holder, fresh} {
			batch := make([]orderno.ID, 2000)
			require.NoError(s, app.Generator.Fill(s.Context(), 5, 0, batch))
			numbers = append(numbers, batch...)
		}
		require.Len(s, slices.Compact(slices.Sorted(slices.Values(numbers))), len(numbers))
		require.NoError(s, checkout(fresh.DB, 1, "no operator was needed"))
		s.eventually(func() bool { return s.record(store).Accepted.At != 0 }, "the store's beats have not resumed")
	}
}
