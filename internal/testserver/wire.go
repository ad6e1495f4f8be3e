package testserver

import (
	"bytes"
	"context"
	"errors"
	"net"
	"slices"
	"strings"
	"sync"

	"github.com/go-sql-driver/mysql"
)

// Wire is the client's end of connections to MySQL. It lets a test step in at one statement.
type Wire struct {
	mu    sync.Mutex
	traps []Trap
	sent  []string
}

// Trap fires once, at the next statement that starts with its text.
type Trap struct {
	Statement string
	// After makes it fire when the answer has come, and not before the statement is sent.
	After bool
	// Do may be nil. The connection waits for it.
	Do func()
	// Cut then breaks the connection, which loses the statement or its answer. With Unnoticed, the server's end stays open.
	Cut, Unnoticed bool
}

// NewWire takes over the driver's network "tcp4", which a config file may name too. New connections go to the latest wire,
// so two tests that use one must not run in parallel.
func NewWire() *Wire {
	w := &Wire{}
	mysql.RegisterDialContext("tcp4", func(ctx context.Context, addr string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
		if err != nil {
			return nil, err
		}
		tcp, _ := conn.(*net.TCPConn)
		return &wired{TCPConn: tcp, wire: w}, nil
	})
	return w
}

// DSN returns one that leads over the wire.
func (*Wire) DSN(dsn string) string { return strings.Replace(dsn, "@tcp(", "@tcp4(", 1) }

// Set adds a trap.
func (w *Wire) Set(trap Trap) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.traps = append(w.traps, trap)
}

// Armed tells that a trap has yet to fire.
func (w *Wire) Armed() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.traps) > 0
}

// During returns the start of each statement that is sent while work runs.
func (w *Wire) During(work func()) []string {
	w.mu.Lock()
	w.sent = []string{}
	w.mu.Unlock()
	work()
	w.mu.Lock()
	defer w.mu.Unlock()
	sent := w.sent
	w.sent = nil
	return sent
}

func (w *Wire) trapFor(packet []byte) *Trap {
	const header, query = 5, 3
	if len(packet) < header || packet[header-1] != query {
		return nil
	}
	statement := packet[header:]
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.sent != nil {
		w.sent = append(w.sent, string(statement[:min(len(statement), 80)]))
	}
	i := slices.IndexFunc(w.traps, func(trap Trap) bool { return bytes.HasPrefix(statement, []byte(trap.Statement)) })
	if i < 0 {
		return nil
	}
	trap := w.traps[i]
	w.traps = slices.Delete(w.traps, i, i+1)
	return &trap
}

type wired struct {
	*net.TCPConn
	wire *Wire
	// answering is the trap that waits for the next answer.
	answering *Trap
	unnoticed bool
}

func (c *wired) fire(trap *Trap) error {
	if trap.Do != nil {
		trap.Do()
	}
	if !trap.Cut {
		return nil
	}
	c.unnoticed = trap.Unnoticed
	return &net.OpError{Op: "cut", Err: errors.New("by the test")}
}

func (c *wired) Write(packet []byte) (int, error) {
	if trap := c.wire.trapFor(packet); trap != nil && trap.After {
		c.answering = trap
	} else if trap != nil {
		if err := c.fire(trap); err != nil {
			return 1, err // as if a part had gone, so that the driver cannot know
		}
	}
	return c.TCPConn.Write(packet)
}

func (c *wired) Read(into []byte) (int, error) {
	n, err := c.TCPConn.Read(into)
	if trap := c.answering; trap != nil {
		c.answering = nil
		if err := c.fire(trap); err != nil {
			return 0, err
		}
	}
	return n, err
}

func (c *wired) Close() error {
	if c.unnoticed {
		go c.TCPConn.Read(make([]byte, 1)) //nolint:errcheck // it only keeps the socket from the collector
		return nil
	}
	return c.TCPConn.Close()
}

// CommitSteps returns a trap before and after each statement of an atomic commit.
func CommitSteps() (steps []Trap) {
	for _, statement := range []string{"INSERT INTO shardgene_decisions SELECT", "XA END", "XA PREPARE", "COMMIT", "XA COMMIT"} {
		steps = append(steps, Trap{Statement: statement}, Trap{Statement: statement, After: true})
	}
	return steps
}
