package topology_test

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/fixture"
	"github.com/shardgene/shardgene/shard/internal/topology"
)

func owner(t *testing.T, c *fixture.Cluster, gene int) (string, error) {
	s, _, err := (&topology.View{Topology: c.Topology}).Owner(t.Context(), gene)
	if err != nil {
		return "", err
	}
	return s.Name, nil
}

// expire makes a shard's Ownership as old as if its refreshes had stopped.
func expire(s *topology.Shard) {
	s.Publish(topology.NewOwnership(s.Ownership().Record, time.Now().Add(-time.Hour)))
}

const giveToDB0 = "UPDATE shardgene_genes SET owner = 'db0', version = version + 1 WHERE gene = 1"

func TestAnOwnershipIsGoneByUntilItExpires(t *testing.T) {
	c := fixture.MigratedCluster(t, false)
	c.OnShard(t, 1, giveToDB0)
	c.OnShard(t, 0, giveToDB0)
	name, err := owner(t, c, 1)
	require.NoError(t, err)
	require.Equal(t, "db1", name)

	expire(c.Topology.Shards[1])
	name, err = owner(t, c, 1)
	require.NoError(t, err)
	require.Equal(t, "db0", name)
}

func TestOnlyAShardsOwnCatalogGivesItAGene(t *testing.T) {
	c := fixture.MigratedCluster(t, false)
	c.OnShard(t, 1, giveToDB0)
	c.OnShard(t, 0, "DELETE FROM shardgene_genes WHERE gene = 1")
	require.NoError(t, errors.Join(c.Topology.RefreshAll(t.Context())...))
	_, err := owner(t, c, 1)
	require.ErrorIs(t, err, fault.ErrCatalog)
}

func TestAShardThatDoesNotAnswerFailsOnlyItsOwnGenes(t *testing.T) {
	c := fixture.MigratedCluster(t, false)
	down := c.Topology.Shards[1]
	expire(down)
	require.NoError(t, down.DB.SQL.Close())
	_, err := owner(t, c, 1)
	require.ErrorIs(t, err, fault.ErrUnavailable)
	require.False(t, down.Up())
	owned, errs := c.Topology.SortByOwner(t.Context(), []int{0, 1, 2, 3})
	require.Equal(t, map[*topology.Shard][]int{c.Topology.Shards[0]: {0, 2}}, owned)
	require.Len(t, errs, 1)

	require.NoError(t, c.Topology.Close())
	_, err = owner(t, c, 0)
	require.ErrorIs(t, err, fault.ErrClosed)
}
