package pool

import (
	"database/sql/driver"
	"testing"

	"github.com/go-sql-driver/mysql"
	"github.com/stretchr/testify/require"

	"github.com/shardgene/shardgene/internal/testserver"
)

// Without its socket a hang would still be noticed, but every statement would cost more.
func TestTheDriverShowsItsSocket(t *testing.T) {
	server := testserver.StartMySQL(t)
	conn, err := mysql.MySQLDriver{}.Open(server.DSN(""))
	require.NoError(t, err)
	defer conn.Close()
	require.Equal(t, server.Addr, socketOf(conn).RemoteAddr().String())
	require.Nil(t, socketOf(struct{ driver.Conn }{conn}))
}
