package zkconn_test

import (
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardgene/shardgene/internal/zkconn"
)

func TestAServerThatAcceptsAndStaysSilentIsDialledAgainWithinALease(t *testing.T) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	defer listener.Close()
	require.NoError(t, listener.SetDeadline(time.Now().Add(time.Minute)))
	conn, err := zkconn.Connect([]string{listener.Addr().String()})
	require.NoError(t, err)
	defer conn.Close()
	for range 2 {
		silent, err := listener.Accept()
		require.NoError(t, err)
		defer silent.Close()
	}
}
