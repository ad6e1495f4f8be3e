// Package zkconn connects to ZooKeeper in a way that outlasts restarts and changes of its members.
package zkconn

import (
	"io"
	"log"
	"net"
	"time"

	"github.com/go-zookeeper/zk"
)

const (
	session = 10 * time.Second
	// handshakeTimeout replaces the client's own of 67 s, which is longer than a lease. A server
	// that is just starting can accept a connection, and then neither answer nor close it.
	handshakeTimeout = 2 * time.Second
)

// Connect waits for no member, and logs nothing.
func Connect(members []string) (*zk.Conn, error) {
	conn, _, err := zk.Connect(members, session, zk.WithLogger(log.New(io.Discard, "", 0)),
		zk.WithHostProvider(&ensemble{}), zk.WithDialer(dial))
	return conn, err
}

func dial(network, address string, timeout time.Duration) (net.Conn, error) {
	conn, err := net.DialTimeout(network, address, timeout)
	if err != nil {
		return nil, err
	}
	return &boundedHandshake{Conn: conn}, nil
}

// boundedHandshake shortens the deadline of its first read. The client sets its own for each later one.
type boundedHandshake struct {
	net.Conn
	begun bool
}

func (c *boundedHandshake) Read(p []byte) (int, error) {
	if !c.begun {
		c.begun = true
		if err := c.SetReadDeadline(time.Now().Add(handshakeTimeout)); err != nil {
			return 0, err
		}
	}
	return c.Conn.Read(p)
}
