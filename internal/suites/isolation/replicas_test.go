package isolation

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/shardgene/shardgene/internal/testserver"
	"github.com/shardgene/shardgene/shard"
	"github.com/shardgene/shardgene/shard/doctor"
)

func TestReplicasOfAnAtomicCluster(t *testing.T) {
	t.Parallel()
	primary := testserver.StartMySQL(t, testserver.WithGTIDs(1)...)
	replica := testserver.StartMySQL(t, append(testserver.WithGTIDs(2), "--read-only")...)
	host, port, _ := strings.Cut(primary.Addr, ":")
	replica.Exec(t, fmt.Sprintf("CHANGE REPLICATION SOURCE TO SOURCE_HOST = '%s', SOURCE_PORT = %s, "+
		"SOURCE_USER = 'root', SOURCE_AUTO_POSITION = 1", host, port), "START REPLICA")
	s := planShop(t, primary).start()
	name := s.bare[1].Migrator().CurrentDatabase()
	primary.Exec(t, "CREATE USER watcher", "GRANT SELECT ON "+name+".* TO watcher")
	catchUp := func() {
		require.Equal(t, "0", replica.Value(t, "SELECT WAIT_FOR_EXECUTED_GTID_SET('"+primary.Value(t, "SELECT @@GLOBAL.gtid_executed")+"', 60)"))
	}
	startAs := func(account string) {
		catchUp()
		s.cfg.MaxReplicaLag = time.Minute
		s.cfg.Replicas = map[string][]gorm.Dialector{"db1": {s.dialector(strings.Replace(replica.DSN(name), "root", account,
			1) + "&interpolateParams=true")}}
		s.db, s.cluster = s.instance()
	}
	findings := func() (all string) {
		for _, f := range doctor.Examine(t.Context(), s.cluster, doctor.Options{}) {
			if f.Check == "replicas" {
				all += fmt.Sprintln(f.Level, f.Message)
			}
		}
		return all
	}

	replica.Exec(t, "STOP REPLICA", "CHANGE REPLICATION FILTER REPLICATE_IGNORE_TABLE = (mysql.heartbeat)", "START REPLICA")
	startAs("root")
	require.NotContains(t, findings(), "filters")
	s.eventually(func() bool { s.number(s.under(shard.Replica), total); return s.cluster.Stats().Replicas[0].Reads > 0 },
		"a sum uses the replica")
	replica.Exec(t, "STOP REPLICA SQL_THREAD")
	require.NoError(t, inOne(s.db, pay(1, 7), pay(2, -7)))
	require.EqualValues(t, opening, s.number(s.under(shard.Replica), total+" WHERE user_id = 1"), "it lags")
	require.EqualValues(t, users*opening, s.number(s.under(shard.Replica), total))

	replica.Exec(t, "CHANGE REPLICATION FILTER REPLICATE_IGNORE_TABLE = ("+name+".orders)", "START REPLICA")
	filtered := fmt.Sprintf(`%v has the replication filters ["REPLICATE_IGNORE_TABLE %s.orders"]`, doctor.LevelFailure, name)
	require.Contains(t, strings.ToLower(findings()), strings.ToLower(filtered))
	startAs("watcher")
	require.Contains(t, findings(), "may have replication filters")
	primary.Exec(t, "GRANT REPLICATION CLIENT ON *.* TO watcher")
	startAs("watcher")
	require.Contains(t, strings.ToLower(findings()), strings.ToLower(filtered))

	// That is the limit of XA which the doctor warns of.
	require.NoError(t, s.db.Transaction(func(tx *gorm.DB) error {
		return errors.Join(tx.Exec(take(1)).Error, tx.Create(&Order{UserID: 1}).Error)
	}))
	s.eventually(func() bool {
		return replica.Value(t, "SELECT MAX(last_error_number) FROM performance_schema.replication_applier_status_by_worker") == "3898"
	}, "the replica goes on")
}

func TestAServerWhoseReplicasACrashCouldStopIsRefused(t *testing.T) {
	t.Parallel()
	s := planShop(t, testserver.StartSetup(t, testserver.Oldest))
	s.cfg.Shards[0].Dialector, s.cfg.Shards = s.dialector(s.dsns[0]), s.cfg.Shards[:1]
	cluster, err := shard.New(s.cfg)
	require.NoError(t, err)
	defer cluster.Close()
	err = s.open(s.dsns[home]).Use(cluster)
	require.ErrorIs(t, err, shard.ErrInvalidConfig)
	require.ErrorContains(t, err, "needs MySQL 8.0.30 or later")
}
