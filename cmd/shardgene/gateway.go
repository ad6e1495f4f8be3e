package main

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/spf13/cobra"

	"github.com/shardgene/shardgene/shard/config"
	"github.com/shardgene/shardgene/shard/gateway"
	"github.com/shardgene/shardgene/shard/metrics"
)

func (c *cli) gatewayCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "gateway",
		Short: "Serve all shards as one read-only MySQL database, for BI tools and other languages",
		Long: `Serve all shards as one read-only MySQL database, until it is interrupted.

Its users are in the config, as in gateway: {users: {bi: "${BI_PASSWORD}"}}. An address other than loopback needs
gateway.tls_cert and tls_key.`,
		Example: "  shardgene gateway\n  mysql -h 127.0.0.1 -P 3307 -u bi -p",
		Args:    cobra.NoArgs,
	}
	address := cmd.Flags().String("listen", "127.0.0.1:3307", "the `address`, as host:port")
	metricsAddress := cmd.Flags().String("metrics", "", "an `address` for Prometheus's /metrics, which has no authentication (default none)")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		keepHeapSmall()
		_, g, err := openOnConfig(c, func(file *config.File) (*gateway.Gateway, error) {
			return gateway.Open(cmd.Context(), file, slog.New(slog.NewTextHandler(c.stderr, nil)))
		})
		if err != nil {
			return err
		}
		listener, err := g.Listen(*address)
		if err != nil {
			return err
		}
		defer listener.Close()
		serving := struct {
			Address string `json:"address"`
			Metrics string `json:"metrics,omitempty"`
		}{Address: listener.Addr().String()}
		if *metricsAddress != "" {
			if serving.Metrics, err = c.serveMetrics(g, *metricsAddress); err != nil {
				return err
			}
		}
		if err := errors.Join(emit(c, serving, func() { c.printf("Serving MySQL's protocol on %s\n", serving.Address) }),
			c.stdout.Flush()); err != nil {
			return err
		}
		return g.Serve(cmd.Context(), listener)
	}
	return cmd
}

// serveMetrics serves them until the command ends.
func (c *cli) serveMetrics(g *gateway.Gateway, address string) (url string, _ error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return "", fmt.Errorf("--metrics: %w; write it as 127.0.0.1:9104", err)
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(metrics.New(metrics.Config{Cluster: g.Cluster()}), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	for _, m := range []struct {
		name, help string
		value      func(gateway.Stats) int64
	}{
		{"connections", "Clients that are connected.", func(s gateway.Stats) int64 { return int64(s.Connections) }},
		{"running_statements", "Statements that run, and transactions that hold connections.",
			func(s gateway.Stats) int64 { return int64(s.Running) }},
		{"statements_total", "Statements.", func(s gateway.Stats) int64 { return s.Statements }},
		{"failed_statements_total", "Statements that have got an error.", func(s gateway.Stats) int64 { return s.Failures }},
		{"failed_logins_total", "Logins that were refused.", func(s gateway.Stats) int64 { return s.FailedLogins }},
		{"refused_connections_total", "Connections beyond max_connections.", func(s gateway.Stats) int64 { return s.RefusedConnections }},
	} {
		opts, value := prometheus.Opts{Name: "shardgene_gateway_" + m.name, Help: m.help}, func() float64 { return float64(m.value(g.Stats())) }
		if strings.HasSuffix(m.name, "_total") {
			registry.MustRegister(prometheus.NewCounterFunc(prometheus.CounterOpts(opts), value))
		} else {
			registry.MustRegister(prometheus.NewGaugeFunc(prometheus.GaugeOpts(opts), value))
		}
	}
	routes := http.NewServeMux()
	routes.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	server := &http.Server{Handler: routes, ReadTimeout: 10 * time.Second, WriteTimeout: 10 * time.Second, IdleTimeout: time.Minute}
	go server.Serve(listener) //nolint:errcheck // it ends with Close
	c.atExit(server.Close)
	return "http://" + listener.Addr().String() + "/metrics", nil
}
