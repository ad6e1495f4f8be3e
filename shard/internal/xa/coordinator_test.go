package xa_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/driver/mysql"
	"gorm.io/gorm"

	"github.com/shardgene/shardgene/internal/testserver"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/fixture"
	"github.com/shardgene/shardgene/shard/internal/models"
	"github.com/shardgene/shardgene/shard/internal/topology"
	"github.com/shardgene/shardgene/shard/internal/xa"
)

func TestWithoutXAAllTablesMustBeInOneDatabase(t *testing.T) {
	c, err := xa.NewCoordinator(t.Context(), fixture.MigratedCluster(t, false).Topology)
	require.ErrorIs(t, err, fault.ErrInvalidConfig)
	require.False(t, c.On())
}

func TestADatabaseIsFitOnceItAnswersAndHasItsTables(t *testing.T) {
	server := testserver.StartMySQL(t)
	proxy := server.Proxy(t, server.NewDatabase(t))
	shards, err := topology.New(topology.Config{Shards: []topology.ShardConfig{{Name: "db0", Source: models.Source(mysql.Open(proxy.DSN))}},
		Timeout: time.Second})
	require.NoError(t, err)
	defer shards.Close()
	home, err := gorm.Open(mysql.Open(server.NewDatabase(t)))
	require.NoError(t, err)
	shards.SetHome(models.Home(home), 0)
	db := shards.Shards[0].DB

	proxy.Freeze(true)
	c, err := xa.NewCoordinator(t.Context(), shards)
	require.NoError(t, err, "a shard that is down does not stop the start")
	defer c.Close()
	require.False(t, c.On())
	proxy.Freeze(false)
	_, err = c.Fit(t.Context(), db)
	require.ErrorIs(t, err, fault.ErrCatalog)

	require.NoError(t, shards.Catalog(db.Pool).Create(t.Context()))
	require.NoError(t, c.Migrate(t.Context()))
	require.True(t, c.On())
	site, err := c.Fit(t.Context(), db)
	require.NoError(t, err)
	require.NotEqual(t, c.Site(shards.Home).ID(), site.ID())
}
