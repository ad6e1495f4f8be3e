package gateway

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/server"
	"github.com/go-mysql-org/go-mysql/stmt"

	"github.com/shardgene/shardgene/shard"
	"github.com/shardgene/shardgene/shard/internal/session"
)

// client is one connection. Its goroutine owns all but the fields under mu.
type client struct {
	*Gateway
	// life ends when it is cut off.
	life     context.Context
	cutOff   context.CancelCauseFunc
	socket   *socket
	needsTLS bool
	admitted bool
	// firstDatabase is the one that it names as it logs in.
	firstDatabase string

	// These are set once it has logged in.
	conn    *server.Conn
	session *session.Session
	// sends and gets are its character sets.
	sends, gets charset
	// sizes has the length of each prepared statement, and preparedBytes their sum.
	sizes         map[*stmt.PreparedStmt]int
	preparedBytes int
	// longData counts the bytes of arguments that wait for their statement to run.
	longData int
	hasTurn  bool

	mu   sync.Mutex
	id   uint32
	user string
	// interrupt ends its statement. It is nil between statements.
	interrupt context.CancelCauseFunc
	stopping  bool
}

func (g *Gateway) newClient(ctx context.Context, conn net.Conn, needsTLS bool) *client {
	c := &client{Gateway: g, socket: &socket{Conn: conn, stall: g.limits.stall, room: 64 << 10}, needsTLS: needsTLS,
		sizes: map[*stmt.PreparedStmt]int{}}
	c.life, c.cutOff = context.WithCancelCause(ctx)
	g.mu.Lock()
	defer g.mu.Unlock()
	if c.admitted = len(g.clients) < g.limits.connections; c.admitted {
		g.clients[c] = true
	}
	return c
}

func (c *client) serve(protocol *server.Server) {
	defer c.close()
	defer context.AfterFunc(c.life, func() { _ = c.socket.Close() })()
	if !c.admitted {
		c.refusedConnections.Add(1)
		const refusal = "\xff\x10\x04Too many connections" // error 1040, in the place of the greeting
		_, _ = c.socket.Write(append([]byte{byte(len(refusal)), 0, 0, 0}, refusal...))
		return
	}
	_ = c.socket.SetReadDeadline(time.Now().Add(c.limits.login))
	conn, err := protocol.NewCustomizedConn(c.socket, c, c)
	for err == nil && !conn.Closed() && c.awaitCommand() {
		// Of the commands without an answer, only the one that sends an argument in pieces is large.
		if err = conn.HandleCommand(); c.socket.unanswered > smallCommand {
			c.longData += c.socket.unanswered
		}
		if c.socket.unanswered = 0; c.longData > mostPreparedBytes {
			return
		}
	}
}

// awaitCommand returns false if the gateway is stopping.
func (c *client) awaitCommand() bool {
	idle := c.limits.idle
	if c.hasTurn {
		idle = c.limits.idleInSnapshot
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.sizes) == 0 { // only a prepared statement keeps what was sent
		c.socket.room, c.longData = 2*largestPacket, 0
	}
	_ = c.socket.SetReadDeadline(time.Now().Add(idle))
	return !c.stopping
}

func (c *client) stopWhenIdle() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.stopping = true; c.interrupt == nil {
		_ = c.socket.SetReadDeadline(time.Unix(1, 0))
	}
}

func (c *client) close() {
	if problem := recover(); problem != nil { // one client's packet must not end the others
		c.logger.Error("gateway: a client has caused a panic", "from", c.socket.RemoteAddr().String(), "panic", fmt.Sprintf("%.200v", problem))
	}
	c.cutOff(nil)
	_ = c.socket.Close()
	if c.session != nil {
		_ = c.session.Close() // it has only read
	}
	c.giveTurnBack()
	c.Gateway.mu.Lock()
	defer c.Gateway.mu.Unlock()
	delete(c.clients, c)
}

func (g *Gateway) options() session.Options {
	// Many clients turn autocommit off and never commit. Under this level that holds nothing on the servers.
	return session.Options{ReadOnly: true, Confined: true, Stoppable: true, Isolation: sql.LevelReadCommitted, Database: g.database}
}

// reset gives the client a new session.
func (c *client) reset(conn *server.Conn) (err error) {
	if c.session != nil {
		_ = c.session.Close() // it has only read
		c.giveTurnBack()
	}
	opts := c.options()
	opts.Fixed, opts.Set = c.variable, c.set
	if c.session, err = session.New(c.cluster.Engine, opts); err != nil {
		return err
	}
	c.mu.Lock()
	c.conn, c.id, c.user = conn, conn.ConnectionID(), conn.GetUser()
	c.mu.Unlock()
	if c.sends = c.charsets[conn.CollationID()]; c.sends.name == "" {
		c.sends = c.charsets[utf8mb4]
	}
	c.gets = c.sends
	c.noteStatus(c.life)
	_, err = c.sends.encoding()
	return err
}

// work runs a statement, within its limits.
func (c *client) work(do func(context.Context) error) error {
	ctx, interrupt := context.WithCancelCause(shard.Replica(shard.Stream(shard.Scatter(c.life))))
	defer interrupt(nil)
	defer time.AfterFunc(c.limits.statement, func() { interrupt(errTooLong) }).Stop()
	c.mu.Lock()
	c.interrupt = interrupt
	stopWatching := c.socket.watch(func() { interrupt(errKilled) })
	c.mu.Unlock()
	defer func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		stopWatching()
		c.interrupt, c.socket.room = nil, 2*largestPacket
	}()

	c.statements.Add(1)
	err := c.takeTurn(ctx)
	if err == nil {
		err = do(ctx)
	}
	if err != nil && ctx.Err() != nil && !errors.Is(context.Cause(ctx), errAbandoned) {
		err = context.Cause(ctx)
	}
	if !c.session.HoldsConnections() {
		c.giveTurnBack()
	}
	if err != nil {
		c.failures.Add(1)
	}
	return c.inItsCharset(forClient(err))
}

func (c *client) takeTurn(ctx context.Context) error {
	if c.hasTurn {
		return nil
	}
	select {
	case c.turns <- struct{}{}:
		c.hasTurn = true
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (c *client) giveTurnBack() {
	if c.hasTurn {
		<-c.turns
		c.hasTurn = false
	}
}

// noteStatus keeps the flags current from which a driver learns of autocommit, of a transaction, and how to escape a string.
func (c *client) noteStatus(ctx context.Context) {
	noEscapes := c.status&mysql.SERVER_STATUS_NO_BACKSLASH_ESCAPED != 0
	if c.session.Changed("sql_mode") {
		if quoting, err := c.session.Quoting(ctx); err == nil {
			noEscapes = quoting.NoEscapes
		}
	}
	for flag, on := range map[uint16]bool{mysql.SERVER_STATUS_AUTOCOMMIT: c.session.Autocommit(),
		mysql.SERVER_STATUS_IN_TRANS: c.session.InTransaction(), mysql.SERVER_STATUS_NO_BACKSLASH_ESCAPED: noEscapes} {
		if c.conn.UnsetStatus(flag); on {
			c.conn.SetStatus(flag)
		}
	}
}

// kill ends a statement or a connection of the same user, as a client does for Ctrl-C.
func (c *client) kill(id uint64, onlyQuery bool) error {
	var target *client
	c.eachClient(func(other *client) {
		other.mu.Lock()
		defer other.mu.Unlock()
		if uint64(other.id) == id && other.user == c.user {
			if target = other; other.interrupt != nil {
				other.interrupt(errKilled)
			}
		}
	})
	if target == nil {
		return mysql.NewError(mysql.ER_NO_SUCH_THREAD, fmt.Sprint("Unknown thread id: ", id))
	}
	if !onlyQuery {
		target.cutOff(errKilled)
	}
	return nil
}
