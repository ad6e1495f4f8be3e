package bench

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardgene/shardgene/internal/server"
	"github.com/shardgene/shardgene/shard/config"
)

// BenchmarkServe asks for one number at a time over a kept connection on loopback.
// In the same server, the empty handler writes no body, and the constant one a single byte.
// The bare one is empty, in a server without time limits.
func BenchmarkServe(b *testing.B) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(b, err)
	file := &config.File{Tables: []config.Table{{
		Name: "orders", Numbers: []string{"no"},
		Formats: map[string]config.Format{"no": {Prefix: "SO", Dated: true, Zone: "+08:00", CheckDigit: true}},
	}}}
	ours := server.New(server.Config{File: file, Generator: newGenerator(b), Logger: slog.New(slog.DiscardHandler)})
	ours.HandleFunc("/empty", func(http.ResponseWriter, *http.Request) {})
	ours.HandleFunc("/constant", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "1") })
	go func() { _ = ours.Run(b.Context(), listener) }()

	bare := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer bare.Close()

	getting := func(name, url string) contender {
		return contender{name, func(n int) error {
			for range n {
				response, err := http.Get(url)
				if err != nil {
					return err
				}
				_, err = io.Copy(io.Discard, response.Body)
				if closeErr := response.Body.Close(); err != nil || closeErr != nil || response.StatusCode != http.StatusOK {
					return fmt.Errorf("%s: %w", response.Status, errors.Join(err, closeErr))
				}
			}
			return nil
		}}
	}
	for name, path := range map[string]string{"json": "/v1/numbers?user=37",
		"formatted": "/v1/numbers?user=37&format=orders.no", "leaf": "/api/snowflake/get/orders"} {
		b.Run(name, func(b *testing.B) {
			url := "http://" + listener.Addr().String()
			sideBySide(b, 100, getting("ours", url+path), getting("empty", url+"/empty"),
				getting("constant", url+"/constant"), getting("bare", bare.URL))
		})
	}
}
