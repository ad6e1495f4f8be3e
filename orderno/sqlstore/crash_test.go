package sqlstore_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/driver/mysql"

	"github.com/shardgene/shardgene/internal/testserver"
	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/orderno/internal/storetest"
	"github.com/shardgene/shardgene/orderno/segment"
	"github.com/shardgene/shardgene/orderno/sqlstore"
)

func TestAServerThatDoesNotFlushEachCommitIsKilled(t *testing.T) {
	t.Parallel()
	// With this timeout nothing is flushed by the clock, so the kill is sure to lose the last commits.
	server := testserver.StartMySQL(t, "--innodb-flush-log-at-trx-commit=0", "--innodb-flush-log-at-timeout=2700")
	dsn := server.NewDatabase(t)
	store := migrated(t, open(t, mysql.Open(dsn)))
	ids := draw(t, newCounters(t, segment.Config{Store: store}), "url", 1)
	var ledger storetest.Ledger
	for round := range 2 {
		server.Exec(t, "FLUSH ENGINE LOGS")
		store := sqlstore.New(open(t, mysql.Open(dsn)))
		gen, err := orderno.New(t.Context(),
			orderno.Config{Machine: store, Fallback: store, Lease: orderno.LeaseConfig{Machines: 1}, Logger: storetest.Quiet()})
		require.NoError(t, err)
		defer gen.Close()
		ids = append(ids, draw(t, newCounters(t, segment.Config{Store: store}), "url", 1)...)
		require.Zero(t, storetest.Repeats(ids), ids)
		ledger.Must(t, gen, 10_000)
		if round == 0 {
			server.Kill()
			require.NoError(t, server.Start())
		} else {
			require.Equal(t, orderno.ReasonFailover, gen.Stats().Reason, "the first generator's lease may have been lost")
		}
	}
	ledger.Check(t)
}

func TestOnlyAServerThatCanLoseCommitsCountsItsRestart(t *testing.T) {
	t.Parallel()
	server := testserver.StartMySQL(t, "--innodb-flush-log-at-trx-commit=1")
	dsn := server.NewDatabase(t)
	migrated(t, open(t, mysql.Open(dsn)))
	failovers := func() int64 {
		row, err := sqlstore.New(open(t, mysql.Open(dsn))).ReadCounter(t.Context(), "url")
		require.NoError(t, err)
		return row.MissedFailovers
	}
	restart := func() {
		server.Exec(t, "DO SLEEP(1 - MICROSECOND(NOW(6)) / 1e6)") // a boot is known by its second
		server.Kill()
		require.NoError(t, server.Start())
	}
	server.Exec(t, "SET GLOBAL innodb_flush_log_at_trx_commit = 2")
	require.Zero(t, failovers(), "nothing can have been lost yet")
	restart()
	require.EqualValues(t, 1, failovers(), "it flushes now, but did not before")
	restart()
	require.EqualValues(t, 1, failovers())
}
