package models_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/fixture"
)

func shapeOf(t *testing.T, conn dialect.Conn, table string) []dialect.Part {
	shape, err := dialect.SQLite().Shape(t.Context(), conn, table)
	require.NoError(t, err)
	return shape
}

func TestTheDDLMakesWhatAMigrationMakes(t *testing.T) {
	c, byHand := fixture.MigratedCluster(t, false), fixture.SQLite(t)
	require.NoError(t, c.Migrator.Run(t.Context(), true), "it can be repeated")
	s := c.Topology.Shards[1]
	statements, err := c.Migrator.DDL(s)
	require.NoError(t, err)
	for _, statement := range statements {
		require.NoError(t, byHand.Exec(statement).Error)
	}
	for _, table := range []string{"orders_1", "items_1", "shardgene_genes"} {
		require.NotEmpty(t, shapeOf(t, s.DB.Pool, table))
		require.Equal(t, shapeOf(t, s.DB.Pool, table), shapeOf(t, byHand.ConnPool, table))
	}
}

func TestTheCatalogAloneLeavesTheTablesOut(t *testing.T) {
	c := fixture.NewCluster(t, false)
	require.NoError(t, c.Migrator.Run(t.Context(), false))
	require.True(t, c.Topology.Shards[0].Ownership().Registered())
	require.Empty(t, shapeOf(t, c.Topology.Shards[0].DB.Pool, "orders_0"))
}

func TestTablesThatWouldHideARowAreRefusedBeforeAnythingChanges(t *testing.T) {
	for want, statement := range map[string]string{
		`gives to "db1"`:            fmt.Sprintf("INSERT INTO orders_0 VALUES (%d, 1, 0)", fixture.Number(1, 1)),
		"does not carry their gene": fmt.Sprintf("INSERT INTO orders_0 VALUES (%d, 2, 0)", fixture.Number(1, 4)),
		"rows without a user_id":    fmt.Sprintf("INSERT INTO orders_0 VALUES (%d, NULL, 0)", fixture.Number(1, 4)),
		`unique index "by_cents"`:   "CREATE UNIQUE INDEX by_cents ON orders_0 (cents)",
	} {
		c := fixture.NewCluster(t, false)
		c.OnShard(t, 0, "CREATE TABLE orders_0 (order_no INTEGER, user_id INTEGER, cents INTEGER); "+statement)
		err := c.Migrator.Run(t.Context(), true)
		require.ErrorIs(t, err, fault.ErrInvalidTable)
		require.ErrorContains(t, err, want)
		require.Empty(t, shapeOf(t, c.Topology.Shards[1].DB.Pool, "orders_1"))
	}
}

func TestNoTableChangesOnAShardInAMove(t *testing.T) {
	c := fixture.MigratedCluster(t, false)
	c.OnShard(t, 1, "UPDATE shardgene_genes SET state = 'copying', version = 1 WHERE gene = 1")
	require.NoError(t, c.Migrator.Run(t.Context(), true), "there is nothing to change")
	c.OnShard(t, 1, "DROP TABLE items_1")
	require.ErrorIs(t, c.Migrator.Run(t.Context(), true), fault.ErrMoving)
}
