package testserver

import (
	"bufio"
	"encoding/binary"
	"io"
	"net"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

// Proxy stands before one database of a shared server, so that a test can have that one hang or die.
type Proxy struct {
	// DSN leads through the proxy.
	DSN string

	listener net.Listener
	mu       sync.Mutex
	thawed   *sync.Cond
	frozen   bool
	dead     bool
	conns    []net.Conn
	target   string
	onQuery  func(statement string)
}

// Proxy returns one for a DSN of this server.
func (m *MySQL) Proxy(t testing.TB, dsn string) *Proxy {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	p := &Proxy{DSN: strings.Replace(dsn, m.Addr, listener.Addr().String(), 1), listener: listener, target: m.Addr}
	p.thawed = sync.NewCond(&p.mu)
	t.Cleanup(p.Kill)
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			p.mu.Lock()
			target := p.target
			p.mu.Unlock()
			server, err := net.Dial("tcp", target)
			if err != nil || !p.keep(client, server) {
				_ = client.Close()
				continue
			}
			go p.forwardRequests(server, client)
			go p.forward(client, server)
		}
	}()
	return p
}

func (p *Proxy) keep(client, server net.Conn) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.dead {
		_ = server.Close()
	}
	p.conns = append(p.conns, client, server)
	return !p.dead
}

func (p *Proxy) forward(to, from net.Conn) {
	defer to.Close()
	_, _ = io.Copy(gate{p, to}, from)
}

func (p *Proxy) forwardRequests(to, from net.Conn) {
	defer to.Close()
	const header, query, askForTLS = 4, 3, 32
	for requests := bufio.NewReader(from); ; {
		start, err := requests.Peek(header)
		if err != nil {
			return
		}
		packet := make([]byte, header+int(binary.LittleEndian.Uint32(start)&0xffffff))
		if _, err := io.ReadFull(requests, packet); err != nil {
			return
		}
		p.mu.Lock()
		onQuery := p.onQuery
		p.mu.Unlock()
		if onQuery != nil && len(packet) > header && packet[header-1] == 0 && packet[header] == query {
			onQuery(string(packet[header+1:]))
		}
		if _, err := (gate{p, to}).Write(packet); err != nil {
			return
		}
		if len(packet) == header+askForTLS && packet[header-1] == 1 {
			_, _ = io.Copy(gate{p, to}, requests) // no more packets can be told apart
			return
		}
	}
}

// OnQuery sets a function that sees each statement sent as text, before the server does. It may delay it.
func (p *Proxy) OnQuery(do func(statement string)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.onQuery = do
}

// Redirect leads new connections to another server, as a change of DNS would.
func (p *Proxy) Redirect(to *MySQL) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.target = to.Addr
}

// gate holds writes back while the proxy is frozen.
type gate struct {
	proxy *Proxy
	to    io.Writer
}

func (g gate) Write(data []byte) (int, error) {
	g.proxy.mu.Lock()
	for g.proxy.frozen && !g.proxy.dead {
		g.proxy.thawed.Wait()
	}
	g.proxy.mu.Unlock()
	return g.to.Write(data)
}

// Freeze keeps all connections open and passes nothing on, or ends that.
func (p *Proxy) Freeze(frozen bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.frozen = frozen
	p.thawed.Broadcast()
}

// Kill closes all connections, and refuses new ones.
func (p *Proxy) Kill() {
	_ = p.listener.Close()
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, conn := range p.conns {
		_ = conn.Close()
	}
	p.dead = true
	p.thawed.Broadcast()
}
