package main

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/shardgene/shardgene/internal/testserver"
	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard"
	"github.com/shardgene/shardgene/shard/config"
	"github.com/shardgene/shardgene/shard/recovery"
)

func TestATransactionInDoubtIsShownAndFinished(t *testing.T) {
	type Order struct {
		OrderNo orderno.ID `gorm:"primaryKey"`
		UserID  int64
	}
	inEmptyFolder(t)
	server, wire := testserver.StartMySQL(t, "--log-bin=binlog"), testserver.NewWire()
	home, first, second := server.NewDatabase(t), server.NewDatabase(t), server.NewDatabase(t)
	proxy := server.Proxy(t, first)
	configure := func(first string, atomic bool) {
		require.NoError(t, os.WriteFile(defaultConfig, fmt.Appendf(nil, "driver: mysql\natomic_commit: %v\ndeadlock_timeout: 3s\nhome: %q\n"+
			"shards: [{name: db0, dsn: %q}, {name: db1, dsn: %q}]\ntables: [{name: orders, key: user_id, numbers: order_no}]",
			atomic, home, first, second), 0o600))
	}
	configure(wire.DSN(proxy.DSN), true)
	file, err := config.Load(defaultConfig)
	require.NoError(t, err)
	app, err := file.Open(t.Context(),
		config.Options{Models: []any{&Order{}}, Migrate: true, Machine: orderno.Fixed(1), GORM: &gorm.Config{Logger: logger.Discard}})
	require.NoError(t, err)
	stdout, _ := shardgene(t, 0, "", "doctor")
	for _, warning := range []string{"innodb_flush_log_at_trx_commit is 2", "sync_binlog is 0", "a failover can tear"} {
		require.Contains(t, stdout, warning)
	}

	wire.Set(testserver.Trap{Statement: "COMMIT", After: true, Cut: true, Do: proxy.Kill})
	unknown, ok := errors.AsType[*shard.OutcomeUnknownError](app.DB.Create(&[]Order{{UserID: 2}, {UserID: 1}}).Error)
	require.True(t, ok)
	require.NoError(t, app.Close())
	require.Equal(t, recovery.Unknown, results[recovery.Transaction](t, 1, "", "transactions outcome "+unknown.ID)[0].Outcome)

	configure(first, true)
	require.Eventually(t, func() bool {
		return len(results[recovery.Transaction](t, 0, "", "transactions list")) == 1
	}, time.Minute, 100*time.Millisecond)
	stdout, _ = shardgene(t, 0, "", "transactions list")
	require.Regexp(t, unknown.ID+".* committed  prepared on db1\n$", stdout)
	stdout, _ = shardgene(t, 1, "", "doctor --quick")
	require.Contains(t, stdout, unknown.ID)
	require.Equal(t, recovery.Committed, results[recovery.Transaction](t, 0, "", "transactions finish")[0].Outcome)
	stdout, _ = shardgene(t, 0, "", "transactions list")
	require.Equal(t, "No transaction is in doubt.\n", stdout)
	require.Equal(t, recovery.Committed, results[recovery.Transaction](t, 0, "", "transactions outcome "+unknown.ID)[0].Outcome)
	_, stderr := shardgene(t, 1, "", "transactions outcome 12345")
	require.Contains(t, stderr, "no transaction's id")

	configure(first, false)
	stdout, _ = shardgene(t, 0, "", "doctor")
	require.Contains(t, stdout, "orders: db0 1, db1 1")
	require.Contains(t, stdout, "set atomic_commit: true")

	shard := strings.SplitN(second[strings.LastIndex(second, "/")+1:], "?", 2)[0]
	server.Exec(t, "UPDATE "+shard+".shardgene_shards SET format = 4") // as with look-ups
	shardgene(t, 0, "", "transactions off")
	require.Equal(t, "3", server.Value(t, "SELECT format FROM "+shard+".shardgene_shards"))
	stdout, _ = shardgene(t, 0, "", "doctor")
	require.NotContains(t, stdout, "atomic_commit")
	configure(first, true)
	_, stderr = shardgene(t, 1, "", "transactions off")
	require.Contains(t, stderr, "deploy without it first")
}
