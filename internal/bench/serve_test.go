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

// BenchmarkServe asks for one number at a time over a kept connection on loopback. The empty handler writes no body.
func BenchmarkServe(b *testing.B) {
	empty := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer empty.Close()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(b, err)
	file := &config.File{Tables: []config.Table{{
		Name: "orders", Numbers: []string{"no"}, Formats: map[string]config.Format{"no": {Prefix: "SO", Dated: true, Zone: "+08:00", CheckDigit: true}},
	}}}
	ours := server.New(server.Config{File: file, Generator: newGenerator(b), Logger: slog.New(slog.DiscardHandler)})
	go func() { _ = ours.Run(b.Context(), listener) }()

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
	for name, path := range map[string]string{"json": "/v1/numbers?user=37", "formatted": "/v1/numbers?user=37&format=orders.no", "leaf": "/api/snowflake/get/orders"} {
		b.Run(name, func(b *testing.B) {
			sideBySide(b, 100, getting("ours", "http://"+listener.Addr().String()+path), getting("empty", empty.URL+path))
		})
	}
}
