package metrics_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard"
	"github.com/shardgene/shardgene/shard/config"
	"github.com/shardgene/shardgene/shard/metrics"
)

func Example() {
	gen, err := orderno.New(context.Background(), orderno.Config{Machine: orderno.Fixed(3)})
	if err != nil {
		log.Fatal(err)
	}
	defer gen.Close()
	fmt.Println(prometheus.NewRegistry().Register(metrics.New(metrics.Config{Generator: gen})))
	// Output: <nil>
}

type Order struct {
	OrderNo orderno.ID `gorm:"primaryKey"`
	UserID  int64
}

func TestValuesFollowUse(t *testing.T) {
	path := filepath.Join(t.TempDir(), "shardgene.yaml")
	require.NoError(t, os.WriteFile(path, []byte(`{driver: sqlite, home: h, shards: [{name: a, dsn: a}, {name: b, dsn: b}],
  stores: {sql: s, first_machine: 7, machines: 1}, tables: {name: orders, key: user_id, numbers: order_no}}`), 0o600))
	file, err := config.Load(path)
	require.NoError(t, err)
	app, err := file.Open(t.Context(), config.Options{Models: []any{&Order{}}, Migrate: true, GORM: &gorm.Config{Logger: logger.Discard}})
	require.NoError(t, err)
	defer app.Close()
	collector := metrics.New(metrics.Config{Generator: app.Generator, Counters: app.Counters, Cluster: app.Cluster})
	registry := prometheus.NewPedanticRegistry()
	require.NoError(t, registry.Register(collector))

	require.NoError(t, app.DB.Create(&Order{UserID: 1}).Error)
	require.ErrorIs(t, app.DB.Find(&[]Order{}).Error, shard.ErrNoShardKey)
	require.NoError(t, app.DB.WithContext(shard.Scatter(t.Context())).Find(&[]Order{}).Error)
	_, err = app.Counters.Next(t.Context(), "短链")
	require.NoError(t, err)

	families, err := registry.Gather()
	require.NoError(t, err)
	manual, err := os.ReadFile("../../docs/operate/production.md")
	require.NoError(t, err)
	got := map[string]float64{}
	for _, family := range families {
		require.Contains(t, string(manual), "`"+family.GetName()[len("shardgene_"):]+"`")
		for _, m := range family.GetMetric() {
			name := family.GetName()
			for _, label := range m.GetLabel() {
				name += " " + label.GetValue()
			}
			got[name] = m.GetGauge().GetValue() + m.GetCounter().GetValue()
		}
	}
	require.Subset(t, got, map[string]float64{
		"shardgene_generator_mode clock": 1, "shardgene_generator_mode segment": 0, "shardgene_generator_machine": 7,
		"shardgene_generator_degraded": 0, "shardgene_generator_segment_fetches_total": 1, "shardgene_generator_segment_buffered": 4096,
		"shardgene_segment_buffered 短链": 99_999, "shardgene_segment_fetches_total 短链": 1,
		"shardgene_shard_statements_total a": 1, "shardgene_shard_statements_total b": 2, "shardgene_shard_up b": 1,
		"shardgene_scatters_total": 1, "shardgene_table_scatters_total orders": 1, "shardgene_refusals_total": 1,
	})
	require.InDelta(t, 50, got["shardgene_generator_lease_remaining_seconds"], 11)
	problems, err := testutil.CollectAndLint(collector)
	require.NoError(t, err)
	require.Empty(t, problems)
}
