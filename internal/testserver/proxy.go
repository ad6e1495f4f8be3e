package testserver

import (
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
}

// Proxy returns one for a DSN of this server.
func (m *MySQL) Proxy(t testing.TB, dsn string) *Proxy {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	p := &Proxy{DSN: strings.Replace(dsn, m.Addr, listener.Addr().String(), 1), listener: listener}
	p.thawed = sync.NewCond(&p.mu)
	t.Cleanup(p.Kill)
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			server, err := net.Dial("tcp", m.Addr)
			if err != nil || !p.keep(client, server) {
				_ = client.Close()
				continue
			}
			go p.forward(server, client)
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
