package config_test

import (
	"cmp"
	"context"
	"log/slog"
	"reflect"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard"
	"github.com/shardgene/shardgene/shard/config"
	"github.com/shardgene/shardgene/shard/migration"
)

const everyKey = `
driver: mysql
layout: {gene_bits: 1}
home: u@tcp(127.0.0.1:1)/home
home_replicas: u@tcp(127.0.0.1:2)/home
shards:
  - {name: a, dsn: u@tcp(127.0.0.1:1)/a, suffix: _a, genes: [0, 1], pool: {max_open: 1, max_idle: 1, max_lifetime: 1s, max_idle_time: 1s}}
tables:
  - {name: t, key: k, numbers: no, short_ids: id, parents: up, references: {up: t.no}, tag: g, per_shard: p, lookups: l,
	formats: {no: {prefix: T}}}
atomic_commit: true
deadlock_timeout: 1s
auto_scatter: true
max_replica_lag: 1s
max_fan_out: 3
max_merge_rows: 7
connect_timeout: 2s
old_below: 1000
old_pattern: '9.*'
`

// A setting that is added to shard.Config fails here until the file has a key for it, or Options a field.
func TestEverySettingHasAKeyOrAnOption(t *testing.T) {
	file, err := load(t, everyKey)
	require.NoError(t, err)
	cfg, err := file.ClusterConfig(nil)
	require.NoError(t, err)
	require.Equal(t, []any{3, 7, 2 * time.Second}, []any{cfg.MaxFanOut, cfg.MaxMergeRows, cfg.ConnectTimeout})

	optionFor := map[string]string{"Generator": "Machine", "Model": "Models"}
	for _, settings := range []any{cfg, cfg.Shards[0], cfg.Shards[0].Pool, cfg.Tables[0]} {
		for field, value := range reflect.ValueOf(settings).Fields() {
			_, isOption := reflect.TypeFor[config.Options]().FieldByName(cmp.Or(optionFor[field.Name], field.Name))
			require.True(t, isOption || !value.IsZero(), "%T.%s", settings, field.Name)
		}
	}
}

func TestTheOptionsReachTheCluster(t *testing.T) {
	file, err := load(t, `
driver: sqlite
home: home
shards: [{name: a, dsn: a}, {name: b, dsn: b}]
tables: [{name: tickets, key: user_id, numbers: no}]
old_pattern: '7'
max_merge_rows: 1
`)
	require.NoError(t, err)
	require.NoError(t, migration.SetUp(t.Context(), file))
	script := migration.Script{Name: "1.sql", SQL: "CREATE TABLE tickets (no BIGINT PRIMARY KEY, user_id BIGINT)"}
	require.NoError(t, migration.Apply(t.Context(), file, migration.Options{}, script))
	var traced, sought []string
	app, err := file.Open(t.Context(), config.Options{
		Logger: slog.New(slog.DiscardHandler),
		Trace:  func(_ context.Context, e shard.Event) { traced = e.Shards },
		IsOld:  func(id orderno.ID) bool { return id == 8 },
		FindOld: func(_ context.Context, _, _ string, numbers []string) (map[string]string, error) {
			sought = numbers
			return map[string]string{"7": "1", "8": "1"}, nil
		},
	})
	require.NoError(t, err)
	defer app.Close()
	require.NoError(t, app.DB.Exec("DELETE FROM tickets WHERE no IN (7, 8)").Error)
	require.Equal(t, [][]string{{"7", "8"}, {"b"}}, [][]string{sought, traced})

	for user := range 2 {
		require.NoError(t, app.DB.Table("tickets").Create(map[string]any{"user_id": user + 1}).Error)
	}
	require.ErrorIs(t, app.DB.Raw("SELECT no FROM tickets WHERE user_id IN (1, 2)").Scan(new([]int64)).Error, shard.ErrTooManyRows)
}
