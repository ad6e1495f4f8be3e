// Package server is the HTTP face of a generator, counters and a cluster, for services in other languages.
//
// It has routes of its own, and those of Meituan's Leaf and DiDi's TinyID in their forms. Each route checks the token,
// reads its parameters, and calls the library. A failure's status comes from its error, in statusOf.
package server

import (
	"context"
	"crypto/subtle"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/shardgene/shardgene/internal/numbers"
	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/orderno/segment"
	"github.com/shardgene/shardgene/shard"
	"github.com/shardgene/shardgene/shard/config"
	"github.com/shardgene/shardgene/shard/metrics"
)

const (
	largestBatch = 10_000
	// largestRequest bounds the header, with its URL, and also the body.
	largestRequest = 8 << 10
	// patience is how long a request may take to arrive, and then to be served.
	patience = 5 * time.Second
)

// Config is what a Server serves.
type Config struct {
	File      *config.File
	Generator *orderno.Generator
	Cluster   *shard.Cluster
	// Counters is nil without a SQL store. Tags lists those that the stores have, beside the errors of stores that are down.
	Counters *segment.Counters
	Tags     func(context.Context) ([]string, error)
	// CreateCounters lets a request make a counter by naming it.
	CreateCounters bool
	// Token, unless empty, is needed for all routes but health. Without one, only programs on this machine are served.
	Token  string
	Logger *slog.Logger
}

// Server is an http.Handler.
type Server struct {
	Config
	http.ServeMux
	formats numbers.Formats
	known   knownCounters
	// listing is held by the request that asks the stores for their tags.
	listing chan struct{}
}

// New starts nothing.
func New(cfg Config) *Server {
	s := &Server{Config: cfg, formats: numbers.FormatsOf(cfg.File), listing: make(chan struct{}, 1)}
	s.route("/v1/numbers", s.issue, writeError)
	s.route("/v1/counters/{tag...}", s.count, writeError)
	s.route("/v1/decode", s.decode, writeError)
	s.route("/v1/locate", s.locate, writeError)
	s.route("/api/snowflake/get/{key}", s.leafSnowflake, writeError)
	s.route("/api/segment/get/{tag}", s.leafSegment, writeError)
	s.route("/tinyid/id/nextId", s.tinyID, writeTinyIDError)
	s.route("/tinyid/id/nextIdSimple", s.tinyIDSimple, writeNothing)

	registry := prometheus.NewRegistry()
	registry.MustRegister(metrics.New(metrics.Config{Generator: cfg.Generator, Counters: cfg.Counters, Cluster: cfg.Cluster}))
	scrape := promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
	s.route("/metrics", func(_ context.Context, w http.ResponseWriter, r *http.Request) error {
		scrape.ServeHTTP(w, r)
		return nil
	}, writeError)
	s.HandleFunc("/health", func(w http.ResponseWriter, r *http.Request) {
		if err := s.checkLocal(r); err != nil {
			writeError(w, err)
			return
		}
		s.health(w, r)
	})
	s.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) {
		writeError(w, failure(http.StatusNotFound, "there is no such route; shardgene serve --help lists them"))
	})
	return s
}

// Run serves until ctx ends, and then lets the requests that have begun finish.
func (s *Server) Run(ctx context.Context, listener net.Listener) error {
	server := &http.Server{
		Handler: s, MaxHeaderBytes: largestRequest, ReadTimeout: patience, WriteTimeout: 3 * patience, IdleTimeout: 2 * time.Minute,
		ErrorLog: slog.NewLogLogger(s.Logger.Handler(), slog.LevelWarn),
	}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), 3*patience)
	defer cancel()
	return errors.Join(server.Shutdown(grace), server.Close())
}

// handler writes nothing if it returns an error.
type handler func(context.Context, http.ResponseWriter, *http.Request) error

func (s *Server) route(pattern string, handle handler, fail func(http.ResponseWriter, error)) {
	s.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		// An answer from a cache would be a number issued twice.
		w.Header().Set("Cache-Control", "no-store")
		err := s.admit(w, r)
		if err == nil {
			err = handle(r.Context(), w, r)
		}
		if err == nil {
			return
		}
		if statusOf(err) >= http.StatusInternalServerError && r.Context().Err() == nil {
			s.Logger.Warn("a request failed", "route", pattern, "error", err) // not its URL, which may hold the token
		}
		fail(w, err)
	})
}

// admit leaves the request's parameters in its Form.
func (s *Server) admit(w http.ResponseWriter, r *http.Request) error {
	if r.Method != http.MethodGet && r.Method != http.MethodPost {
		w.Header().Set("Allow", "GET, POST")
		return failure(http.StatusMethodNotAllowed, "use GET or POST")
	}
	if err := s.checkLocal(r); err != nil {
		return err
	}
	if err := readParameters(w, r); err != nil {
		return err
	}
	if s.Token != "" && subtle.ConstantTimeCompare([]byte(tokenOf(r)), []byte(s.Token)) != 1 {
		w.Header().Set("WWW-Authenticate", "Bearer")
		return failure(http.StatusUnauthorized, `the token is missing or wrong; send "Authorization: Bearer TOKEN", or the parameter token`)
	}
	return nil
}

func tokenOf(r *http.Request) string {
	if scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		return token
	}
	if _, password, ok := r.BasicAuth(); ok {
		return password
	}
	return r.Form.Get("token")
}

// statusError is a failure that the server itself has found.
type statusError struct {
	status  int
	message string
}

func (e *statusError) Error() string { return e.message }

func failure(status int, message string) error { return &statusError{status, message} }

func badRequest(message string) error { return failure(http.StatusBadRequest, message) }

// statusOf takes any other error for that of a store, a shard or the clock, after which a retry is safe.
func statusOf(err error) int {
	if own, ok := errors.AsType[*statusError](err); ok {
		return own.status
	}
	for _, bad := range []error{orderno.ErrInvalidNumber, orderno.ErrInvalidKey,
		orderno.ErrInvalidFormat, segment.ErrInvalidTag, shard.ErrNoShardKey} {
		if errors.Is(err, bad) {
			return http.StatusBadRequest
		}
	}
	for _, lasting := range []error{orderno.ErrSetup, orderno.ErrOutOfRange, shard.ErrCatalog, shard.ErrInvalidConfig} {
		if errors.Is(err, lasting) {
			return http.StatusInternalServerError
		}
	}
	return http.StatusServiceUnavailable
}

func writeError(w http.ResponseWriter, err error) {
	writeJSON(w, statusOf(err), struct {
		Error string `json:"error"`
		Typo  bool   `json:"typo,omitempty"`
	}{err.Error(), errors.Is(err, orderno.ErrTypo)})
}

func writeJSON[T any](w http.ResponseWriter, status int, answer T) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(answer) // fails only if the client has gone
}

// writeText adds no line break, since clients parse the whole body as a number.
func writeText(w http.ResponseWriter, text string) { writeAs(w, "text/plain; charset=utf-8", text) }

func writeAs(w http.ResponseWriter, contentType, text string) {
	w.Header().Set("Content-Type", contentType)
	_, _ = io.WriteString(w, text) // fails only if the client has gone
}
