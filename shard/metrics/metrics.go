// Package metrics exports a generator, counters and a cluster to Prometheus.
// A scrape reads their snapshots, and asks no database.
package metrics

import (
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/orderno/segment"
	"github.com/shardgene/shardgene/shard"
)

// Config says what to export. Any part may be nil.
type Config struct {
	Generator *orderno.Generator
	Counters  *segment.Counters
	Cluster   *shard.Cluster
}

// New returns a collector. To register several, give each its own labels with prometheus.WrapRegistererWith.
func New(cfg Config) prometheus.Collector { return collector{cfg} }

type collector struct{ Config }

// sink receives one value. label is empty, or one label's name and value.
type sink func(kind prometheus.ValueType, name, help string, value float64, label ...string)

func describe(name, help string, label []string) *prometheus.Desc {
	return prometheus.NewDesc("shardgene_"+name, help, label[:len(label)/2], nil)
}

// Describe uses empty snapshots, since a counter's tag may not have been used yet.
func (c collector) Describe(out chan<- *prometheus.Desc) {
	emit := func(_ prometheus.ValueType, name, help string, _ float64, label ...string) {
		out <- describe(name, help, label)
	}
	if c.Generator != nil {
		emitGenerator(emit, orderno.Stats{})
	}
	if c.Counters != nil {
		emitCounter(emit, segment.Stats{})
	}
	if c.Cluster != nil {
		emitCluster(emit,
			shard.Stats{Shards: make([]shard.Usage, 1), Replicas: make([]shard.ReplicaUsage, 1), ScattersByTable: map[string]int64{"": 0}})
	}
}

func (c collector) Collect(out chan<- prometheus.Metric) {
	emit := func(kind prometheus.ValueType, name, help string, value float64, label ...string) {
		// Tags and shard names are valid UTF-8, so this cannot panic.
		out <- prometheus.MustNewConstMetric(describe(name, help, label), kind, value, label[len(label)/2:]...)
	}
	if c.Generator != nil {
		emitGenerator(emit, c.Generator.Stats())
	}
	if c.Counters != nil {
		for _, stats := range c.Counters.Stats() {
			emitCounter(emit, stats)
		}
	}
	if c.Cluster != nil {
		emitCluster(emit, c.Cluster.Stats())
	}
}

const (
	gauge   = prometheus.GaugeValue
	counter = prometheus.CounterValue
)

func truth(b bool) float64 {
	if b {
		return 1
	}
	return 0
}

func emitGenerator(emit sink, s orderno.Stats) {
	for mode := orderno.ModeClock; mode <= orderno.ModeStopped; mode++ {
		emit(gauge, "generator_mode", "1 for the mode that numbers come from.", truth(mode == s.Mode), "mode", mode.String())
	}
	var leaseLeft time.Duration
	if !s.LeaseUntil.IsZero() {
		leaseLeft = time.Until(s.LeaseUntil) + s.ClockOffset
	}
	emit(gauge, "generator_degraded", "1 if the generator needs attention.", truth(s.Degraded))
	emit(gauge, "generator_machine", "The machine id, or -1 without one.", float64(s.Machine))
	emit(gauge, "generator_lease_remaining_seconds", "Time until the machine lease ends.", max(leaseLeft, 0).Seconds())
	emit(counter, "generator_lease_renewals_total", "Leases taken or renewed.", float64(s.Renewals))
	emit(gauge, "generator_clock_offset_seconds", "The local clock minus the store's.", s.ClockOffset.Seconds())
	emit(counter, "generator_segment_fetches_total", "Ranges fetched for the fallback.", float64(s.Fetches))
	emit(counter, "generator_segment_fetch_failures_total", "Failed tries to fetch a range for the fallback.", float64(s.FetchFailures))
	emit(gauge, "generator_segment_buffered", "Fallback numbers in hand for the busiest gene.", float64(s.SegmentLeft))
}

func emitCounter(emit sink, s segment.Stats) {
	emit(gauge, "segment_buffered", "Ids in hand.", float64(s.Left), "tag", s.Tag)
	emit(gauge, "segment_step", "The size of the last range.", float64(s.Step), "tag", s.Tag)
	emit(counter, "segment_fetches_total", "Ranges fetched.", float64(s.Fetches), "tag", s.Tag)
	emit(counter, "segment_fetch_failures_total", "Failed tries to fetch a range.", float64(s.FetchFailures), "tag", s.Tag)
	emit(counter, "segment_waits_total", "Calls that waited for the store.", float64(s.Waits), "tag", s.Tag)
	emit(counter, "segment_skips_total", "Jumps ahead, after a failover or by hand.", float64(s.Skips), "tag", s.Tag)
}

func emitCluster(emit sink, s shard.Stats) {
	emit(counter, "fanouts_total", "Statements that went to several shards.", float64(s.FanOuts))
	emit(counter, "scatters_total", "Statements that went to every shard for want of a key.", float64(s.Scatters))
	for table, count := range s.ScattersByTable {
		emit(counter, "table_scatters_total", "Statements on the table that had no key.",
			float64(count), "table", strings.ToValidUTF8(table, "?"))
	}
	emit(counter, "refusals_total", "Statements that were refused.", float64(s.Refusals))
	emit(gauge, "transactions_in_doubt", "Atomic transactions that recovery cannot finish yet.", float64(s.InDoubt))
	emit(gauge, "oldest_in_doubt_seconds", "The age of the oldest of them.", s.OldestInDoubt.Seconds())
	for _, u := range s.Shards {
		emit(gauge, "shard_up", "1 if the last look at the shard's catalog succeeded.", truth(u.Up), "shard", u.Shard)
		emit(gauge, "shard_genes", "Genes that the shard owns.", float64(len(u.Genes)), "shard", u.Shard)
		emit(counter, "shard_statements_total", "Statements routed to the shard.", float64(u.Statements), "shard", u.Shard)
		emit(counter, "shard_errors_total", "Statements that failed on the shard.", float64(u.Errors), "shard", u.Shard)
		emit(gauge, "shard_connections_in_use", "Connections in use.", float64(u.Pool.InUse), "shard", u.Shard)
		emit(counter, "shard_connection_waits_total", "Waits for a free connection.", float64(u.Pool.WaitCount), "shard", u.Shard)
	}
	for _, u := range s.Replicas {
		emitReplica(emit, u)
	}
}

func emitReplica(emit sink, u shard.ReplicaUsage) {
	emit(gauge, "replica_healthy", "1 if reads may go to the replica.", truth(u.Healthy), "replica", u.Name)
	emit(gauge, "replica_lag_seconds", "Time since the last moment of which the replica is known to have all commits.",
		u.Lag.Seconds(), "replica", u.Name)
	emit(counter, "replica_hinted_total", "Queries to the replica's database that were allowed a replica.",
		float64(u.Hinted), "replica", u.Name)
	emit(counter, "replica_reads_total", "Those of them that the replica has answered.", float64(u.Reads), "replica", u.Name)
	emit(counter, "replica_errors_total", "Those that failed on the replica, and went on to the primary.",
		float64(u.Errors), "replica", u.Name)
	emit(gauge, "replica_connections_in_use", "Connections in use.", float64(u.Pool.InUse), "replica", u.Name)
}
