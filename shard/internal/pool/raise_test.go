package pool

import (
	"database/sql"
	"sync"
	"testing"

	_ "github.com/glebarez/sqlite"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardgene/shardgene/shard/internal/dialect"
)

func poolOf(t *testing.T, size int) *sql.DB {
	db, err := sql.Open("sqlite", ":memory:")
	require.NoError(t, err)
	t.Cleanup(func() { _ = db.Close() })
	db.SetMaxOpenConns(size)
	return db
}

func TestHomeAndAShardOnOnePoolLeaveItsLimitAsItWas(t *testing.T) {
	given := poolOf(t, 1)
	shard := newDatabase("db0", Opened{SQL: given})
	set := &Set{databases: []*Database{shard}, Dialect: &dialect.Dialect{}}
	set.SetHome(Opened{SQL: given}, 0)
	only, err := given.Conn(t.Context())
	require.NoError(t, err)
	defer only.Close()
	var probes sync.WaitGroup
	for _, db := range []*Database{shard, set.Home} {
		probes.Go(func() {
			for range 200 {
				conn, err := db.connectPastQueue(t.Context())
				if !assert.NoError(t, err) || !assert.NoError(t, conn.Close()) || !assert.Equal(t, 1, db.Limit()) {
					return
				}
			}
		})
	}
	probes.Wait()
	require.Equal(t, 1, given.Stats().OpenConnections)
}

func TestAPoolThatHasShrunkGetsItsReserveBack(t *testing.T) {
	given := poolOf(t, largePool)
	db := newDatabase("db0", Opened{SQL: given})
	for _, c := range []struct{ size, reserved int }{{largePool, 1}, {1, 0}} {
		given.SetMaxOpenConns(c.size)
		require.NoError(t, db.onSpare(t.Context(), nil, func(*sql.Conn) error { return nil }))
		require.Equal(t, c.reserved, given.Stats().InUse)
	}
}
