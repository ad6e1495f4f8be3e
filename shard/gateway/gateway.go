// Package gateway serves a cluster over MySQL's protocol, read-only, as one database with the usual tables. It is what
// shardgene gateway runs. No other package of the library imports it, or its dependencies.
package gateway

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/server"

	"github.com/shardgene/shardgene/shard"
	"github.com/shardgene/shardgene/shard/config"
	"github.com/shardgene/shardgene/shard/internal/tool"
)

// limits are what one client may take, and for how long.
type limits struct {
	connections, statements int
	// statement lasts from its arrival to its last row, and stall is how long a client may leave its rows unread.
	statement, stall time.Duration
	// idleInSnapshot replaces idle while a transaction holds the servers' connections.
	login, idle, idleInSnapshot time.Duration
	// grace is how long a stop waits for the statements that are running.
	grace time.Duration
}

const (
	largestPacket = 4 << 20
	smallCommand  = 256
	// mostPrepared and mostPreparedBytes limit the prepared statements of one client.
	mostPrepared      = 1024
	mostPreparedBytes = 4 * largestPacket
)

func limitsOf(cfg config.Gateway) limits {
	return limits{
		connections: cmp.Or(cfg.MaxConnections, 256), statements: cmp.Or(cfg.MaxStatements, 16),
		statement: cmp.Or(max(cfg.StatementTimeout, 0), 10*time.Minute), stall: 30 * time.Second,
		login: 10 * time.Second, idle: time.Hour, idleInSnapshot: time.Minute, grace: 20 * time.Second,
	}
}

// Gateway is safe for concurrent use.
type Gateway struct {
	cluster *tool.Cluster
	limits  limits
	logger  *slog.Logger
	logins  *logins
	// tls is nil without a certificate.
	tls *tls.Config
	facts
	descriptions descriptions
	// turns holds a token for each statement that runs, and for each transaction that holds connections.
	turns chan struct{}

	mu      sync.Mutex
	clients map[*client]bool

	statements, failures, refusedConnections atomic.Int64
}

// Open starts the file's cluster for a gateway. Home must be up. logger may be nil.
func Open(ctx context.Context, file *config.File, logger *slog.Logger) (*Gateway, error) {
	if file.Driver != "mysql" {
		return nil, fmt.Errorf("%w: the gateway's clients send MySQL's SQL, and the driver is %s; use shardgene sql", config.ErrInvalidConfig,
			file.Driver)
	}
	g := &Gateway{limits: limitsOf(file.Gateway), logger: cmp.Or(logger, slog.Default()), clients: map[*client]bool{}}
	g.turns = make(chan struct{}, g.limits.statements)
	var err error
	if g.logins, err = newLogins(file.Gateway.Users); err != nil {
		return nil, err
	}
	if file.Gateway.TLSCert != "" {
		pair, err := tls.LoadX509KeyPair(file.Gateway.TLSCert, file.Gateway.TLSKey)
		if err != nil {
			return nil, fmt.Errorf("%w: gateway.tls_cert and tls_key: %w; name two PEM files", config.ErrInvalidConfig, err)
		}
		g.tls = &tls.Config{Certificates: []tls.Certificate{pair}, MinVersion: tls.VersionTLS12}
	}
	if g.cluster, err = tool.OpenForSQL(ctx, file, false, logger); err != nil {
		return nil, err
	}
	if g.facts, err = g.readFacts(ctx); err != nil {
		return nil, errors.Join(err, g.Close())
	}
	return g, nil
}

// Cluster returns the cluster that it serves, for its metrics.
func (g *Gateway) Cluster() *shard.Cluster { return g.cluster.Public }

// Close closes the cluster. Call it after Serve has returned.
func (g *Gateway) Close() error { return g.cluster.Close() }

// Listen listens on an address such as "127.0.0.1:3307". Any other than loopback needs a certificate.
func (g *Gateway) Listen(address string) (net.Listener, error) {
	resolved, err := net.ResolveTCPAddr("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("gateway: %w; write the address as 127.0.0.1:3307", err)
	}
	if err := g.checkAddress(resolved); err != nil {
		return nil, err
	}
	return net.Listen("tcp", resolved.String())
}

func isLoopback(address net.Addr) bool {
	tcp, ok := address.(*net.TCPAddr)
	return ok && tcp.IP.IsLoopback()
}

func (g *Gateway) checkAddress(address net.Addr) error {
	if g.tls == nil && !isLoopback(address) {
		return fmt.Errorf("%w: other machines could reach %s; set gateway.tls_cert and tls_key, or listen on 127.0.0.1",
			config.ErrInvalidConfig, address)
	}
	return nil
}

// Serve serves clients until ctx ends, and closes the listener. It then lets the running statements finish, for up to 20 s.
func (g *Gateway) Serve(ctx context.Context, listener net.Listener) error {
	defer listener.Close()
	if err := g.checkAddress(listener.Addr()); err != nil {
		return err
	}
	protocol := server.NewServer(g.version, utf8mb4, mysql.AUTH_NATIVE_PASSWORD, nil, g.tls)
	protocol.MaxAllowedPacket = largestPacket
	protocol.SetCursorsEnabled(false) // a cursor would hold all its rows in memory
	if err := protocol.SetInitialStatus(g.status); err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = listener.Close() })()
	lasting, cutOff := context.WithCancelCause(context.WithoutCancel(ctx))
	defer cutOff(nil)
	var served sync.WaitGroup
	var failure error
	for ctx.Err() == nil && failure == nil {
		conn, err := listener.Accept()
		switch {
		case errors.Is(err, net.ErrClosed) && ctx.Err() == nil:
			failure = err
		case err != nil:
			time.Sleep(10 * time.Millisecond) // as when there are too many open files
		default:
			c := g.newClient(lasting, conn, !isLoopback(listener.Addr()))
			served.Go(func() { c.serve(protocol) })
		}
	}
	g.eachClient((*client).stopWhenIdle)
	defer time.AfterFunc(g.limits.grace, func() { cutOff(errStopping) }).Stop()
	served.Wait()
	return failure
}

func (g *Gateway) eachClient(do func(*client)) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for c := range g.clients {
		do(c)
	}
}

// Stats counts since the gateway was opened.
type Stats struct {
	// Connections and Running are the numbers of clients and of statements right now.
	Connections, Running int
	// Failures counts the statements that have got an error.
	Statements, Failures int64
	// RefusedConnections counts those beyond the limit.
	FailedLogins, RefusedConnections int64
}

// Stats returns a snapshot.
func (g *Gateway) Stats() Stats {
	g.mu.Lock()
	defer g.mu.Unlock()
	return Stats{Connections: len(g.clients), Running: len(g.turns), Statements: g.statements.Load(), Failures: g.failures.Load(),
		FailedLogins: g.logins.failed.Load(), RefusedConnections: g.refusedConnections.Load()}
}

// facts is what home has said of itself at the start.
type facts struct {
	version, database string
	// status is that of a new session.
	status uint16
	// charsets has the character set of each collation's id.
	charsets map[uint16]charset
}

func (g *Gateway) readFacts(ctx context.Context) (f facts, err error) {
	f.charsets = map[uint16]charset{}
	err = g.each(ctx, "SELECT VERSION(), DATABASE(), @@sql_mode", func(row []string) {
		f.version, f.database, f.status = strings.SplitN(row[0], "-", 2)[0]+"-shardgene", row[1], mysql.SERVER_STATUS_AUTOCOMMIT
		if strings.Contains(row[2], "NO_BACKSLASH_ESCAPES") {
			f.status |= mysql.SERVER_STATUS_NO_BACKSLASH_ESCAPED
		}
	})
	if err != nil {
		return f, err
	}
	return f, g.each(ctx, "SELECT ID, CHARACTER_SET_NAME, MAXLEN, IS_DEFAULT FROM information_schema.COLLATIONS "+
		"JOIN information_schema.CHARACTER_SETS USING (CHARACTER_SET_NAME)", func(row []string) {
		c := charset{id: uint16(number(row[0])), name: row[1], width: uint32(number(row[2])), isDefault: row[3] != ""}
		f.charsets[c.id] = c
	})
}
