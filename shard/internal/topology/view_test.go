package topology_test

import (
	"database/sql"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/pool"
	"github.com/shardgene/shardgene/shard/internal/topology"
)

// A queue that begins to move again has room for a moment before anybody is served.
func TestTimeInAQueueDoesNotCountOnceThePoolHasRoom(t *testing.T) {
	for free, want := range map[time.Duration]error{4500 * time.Millisecond: nil, 5500 * time.Millisecond: fault.ErrUnavailable} {
		synctest.Test(t, func(t *testing.T) {
			db, err := sql.Open("sqlite", ":memory:")
			require.NoError(t, err)
			defer db.Close()
			db.SetMaxOpenConns(1)
			only, err := db.Conn(t.Context())
			require.NoError(t, err)

			shards, target := &topology.Topology{}, &pool.Database{Opened: pool.Opened{SQL: db}}
			shards.Timeout = 5 * time.Second
			stop := shards.WatchWait(target.Target(), nil, nil, func() {})
			time.Sleep(time.Minute + time.Millisecond)
			require.NoError(t, only.Close())
			time.Sleep(free)
			require.ErrorIs(t, stop(), want)
		})
	}
}
