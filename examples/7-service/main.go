// A small HTTP order service, set up from a config file.
//
//	go run ./examples/7-service                        # on SQLite, in a temporary folder
//	go run ./examples/7-service -config mysql.yaml     # on the file's databases
//	curl -d '{"user_id":37,"merchant_id":1,"items":[{"name":"tea","quantity":2}]}' localhost:8080/orders
package main

import (
	"context"
	_ "embed"
	"errors"
	"flag"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/shardgene/shardgene/shard/config"
)

//go:embed shardgene.yaml
var sqliteConfig []byte

func main() {
	addr := flag.String("addr", "127.0.0.1:8080", "where to listen; the service has no authentication")
	path := flag.String("config", "", "a config `file` with the tables orders and items (default: SQLite in a temporary folder)")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	listener, err := net.Listen("tcp", *addr)
	if err == nil {
		err = run(ctx, listener, *path)
	}
	if err != nil {
		log.Fatal(err)
	}
}

// run serves until ctx ends, lets requests finish, and then frees the machine id.
func run(ctx context.Context, listener net.Listener, path string) (err error) {
	defer listener.Close()
	if path == "" {
		dir, err := os.MkdirTemp("", "orders")
		if err != nil {
			return err
		}
		defer os.RemoveAll(dir)
		path = filepath.Join(dir, "shardgene.yaml")
		if err := os.WriteFile(path, sqliteConfig, 0o600); err != nil {
			return err
		}
	}
	file, err := config.Load(path)
	if err != nil {
		return err
	}
	app, err := file.Open(ctx, config.Options{Models: []any{&Order{}, &Item{}}, Migrate: true, GORM: &gorm.Config{Logger: logger.Discard}})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, app.Close()) }()

	server := &http.Server{Handler: routes(app), ReadTimeout: 10 * time.Second}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	log.Printf("listening on http://%s", listener.Addr())
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	grace, cancel := context.WithTimeout(context.Background(), 15*time.Second)
	defer cancel()
	return server.Shutdown(grace)
}
