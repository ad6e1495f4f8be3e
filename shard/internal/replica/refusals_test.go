package replica_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/glebarez/sqlite"
	"github.com/stretchr/testify/require"
	"gorm.io/driver/mysql"
	"gorm.io/gorm"

	"github.com/shardgene/shardgene/internal/testserver"
	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard"
	"github.com/shardgene/shardgene/shard/doctor"
)

// findings returns the doctor's findings on replicas, one per line.
func (s *shop) findings() string {
	var lines []string
	for _, f := range doctor.Run(s.t.Context(), s.file("app"), doctor.Options{SkipRows: true}) {
		if f.Check == "replicas" {
			lines = append(lines, fmt.Sprint(f.Level, " ", f.Subject, " ", f.Message))
		}
	}
	return strings.Join(lines, "\n")
}

// requireRefused lists the DSN as a database's only replica.
func (s *shop) requireRefused(of, dsn, cause string) {
	s.t.Helper()
	s.followAll()
	s.replicas[of] = []string{dsn}
	_, err := s.open("app")
	require.ErrorIs(s.t, err, shard.ErrInvalidConfig, cause)
	require.ErrorContains(s.t, err, of+"/replica0: "+cause)
	require.Contains(s.t, s.findings(), "failure "+of+"/replica0 "+cause)
}

func TestAReplicaOfAnotherDatabaseIsRefused(t *testing.T) {
	s, other := planShop(t).build(), planShop(t).build()
	s.requireRefused("db0", s.on(0, "db1"), `it holds the shard "db1", which its primary does not`)
	s.requireRefused(shard.Home, s.on(0, "db1"), `it holds the shard "db1"`)
	s.requireRefused("db0", other.on(0, "db0"), `its shard "db0" belongs to another cluster`)
	s.requireRefused("db0", s.on(0, shard.Home), "its database is")
	s.requireRefused(shard.Home, other.on(0, shard.Home), "its database is")
}

func TestAReplicaOnWhichAReadMeansSomethingElseIsRefused(t *testing.T) {
	s := planShop(t).build()
	for parameter, cause := range map[string]string{
		"time_zone=%27%2B08%3A00%27":                   `its time_zone is "+08:00"`,
		"loc=Asia%2FShanghai":                          `its parseTime or loc is "parseTime=true, with midnight UTC as 2025-01-20 08:00`,
		"sql_mode=ANSI_QUOTES":                         "its sql_mode is",
		"autocommit=0":                                 "autocommit is off",
		"transaction_isolation=%27READ-UNCOMMITTED%27": "its transaction_isolation is",
	} {
		s.requireRefused("db0", s.on(0, "db0")+"&"+parameter, cause)
	}
	s.replicas["db0"] = []string{s.on(0, "db0") + "&transaction_isolation=%27READ-COMMITTED%27"}
	s.instance()
}

func TestAServerThatIsNoReplicaIsRefused(t *testing.T) {
	s, stranger := planShop(t).build(), testserver.StartMySQL(t, testserver.WithGTIDs(9)...)
	stranger.Exec(t, "CREATE DATABASE "+s.database(shard.Home), "CREATE USER app", "GRANT SELECT ON *.* TO app")
	dsn := stranger.DSN(s.database(shard.Home))
	s.requireRefused(shard.Home, dsn, "it has none of its primary's transactions")

	// A wrong replica that is down at the start is detected once it answers.
	stranger.Kill()
	a, err := s.open("app", withLimit(400*time.Millisecond))
	require.NoError(t, err)
	require.NoError(t, stranger.Start())
	a.await("refused", func(u shard.ReplicaUsage) bool { return !u.Healthy && strings.Contains(u.Problem, "no replica") })
	require.NoError(t, a.hinted().First(&User{}, 5).Error)
	require.Empty(t, a.asked())

	// A restored backup has all of the primary's transactions.
	stranger.Exec(t, "SET GLOBAL gtid_purged = '+"+s.Primary.Value(t, "SELECT @@GLOBAL.gtid_executed")+"'")
	s.requireRefused(shard.Home, dsn, "it takes writes of its own")

	stranger.Exec(t, "SET GLOBAL gtid_mode = ON_PERMISSIVE")
	s.dsns[shard.Home], dsn = dsn, s.on(0, shard.Home)
	s.requireRefused(shard.Home, dsn, "its primary gives its transactions no GTIDs")
}

func TestWhatAFailoverLeavesDoesNotStopAnInstance(t *testing.T) {
	s := planShop(t).followAll().build()
	s.replicas["db1"] = []string{s.dsns["db1"] + "&timeout=3s"}
	a, err := s.open("app")
	require.NoError(t, err)
	require.Contains(t, a.usage("db1/replica0").Problem, "it is its primary itself")
	require.Equal(t, 5, centsOf(t, a.hinted(), 5))
	require.Empty(t, a.asked())
	require.Contains(t, s.findings(), "warning db1/replica0 it is its primary itself")

	_, err = s.open("app", func(cfg *shard.Config, _ *gorm.Config) { cfg.Replicas["db1"][0] = cfg.Shards[1].Dialector })
	require.ErrorContains(t, err, "db1/replica0: it has its primary's own DSN")
}

func TestTheDoctorShowsHealthLagAndShare(t *testing.T) {
	s := planShop(t).follow(shard.Home)
	s.extra = "max_replica_lag: 300ms"
	s.build()
	require.Regexp(t, `^(ok db[01]/replica[01] is at most \d+ms behind, and takes 50% of its database's hinted reads\n?){4}$`, s.findings())

	s.stopApplier(1)
	s.Replicas[0].Exec(t, "STOP REPLICA", "SET GLOBAL replica_preserve_commit_order = OFF", "START REPLICA")
	defer s.Replicas[0].Exec(t, "STOP REPLICA", "SET GLOBAL replica_preserve_commit_order = ON", "START REPLICA")
	s.Primary.NewDatabase(t)
	s.follow("db1")
	s.replicas["db0"] = append(s.replicas["db0"], s.Replicas[0].DSN("missing"))
	require.Regexp(t, `^warning db0/replica0 applies transactions out of order.*
warning db0/replica1 is more than 300ms behind.*
warning db0/replica2 does not answer.*
ok db0/replica0 .* takes 100% .*$`, s.findings())
}

func TestAConfigThatCannotWorkIsRefusedAtOnce(t *testing.T) {
	const dsn = "app:secret@tcp(127.0.0.1:1)/shop"
	onMySQL, onSQLite := mysql.Open(dsn), sqlite.Open(":memory:")
	for cause, c := range map[string]struct {
		shard, of        string
		primary, replica gorm.Dialector
		limit            time.Duration
	}{
		`there is no shard "db9"`:       {"db0", "db9", onMySQL, onMySQL, 0},
		"the same name as home":         {shard.Home, shard.Home, onMySQL, onMySQL, 0},
		"needs a Dialector":             {"db0", "db0", onMySQL, nil, 0},
		"of the shards' kind":           {"db0", shard.Home, onMySQL, onSQLite, 0},
		"sqlite has no replication":     {"db0", "db0", onSQLite, onSQLite, 0},
		"does not accept the DSN":       {"db0", "db0", onMySQL, mysql.Open("app:secret@nowhere"), 0},
		"MaxReplicaLag is 2ns; set at ": {"db0", "db0", onMySQL, onMySQL, 2},
		"MaxReplicaLag is -1s":          {"db0", "db0", onMySQL, onMySQL, -time.Second},
	} {
		_, err := shard.New(shard.Config{
			Layout: orderno.DefaultLayout(), Shards: []shard.Shard{{Name: c.shard, Dialector: c.primary}},
			Replicas: map[string][]gorm.Dialector{c.of: {c.replica}}, MaxReplicaLag: c.limit,
		})
		require.ErrorIs(t, err, shard.ErrInvalidConfig, cause)
		require.ErrorContains(t, err, cause)
		require.NotContains(t, err.Error(), "secret")
	}
}
