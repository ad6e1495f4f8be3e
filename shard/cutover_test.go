package shard_test

import (
	"log/slog"
	"testing"
	"time"

	"github.com/bwmarrin/snowflake"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/orderno/sqlstore"
	"github.com/shardgene/shardgene/shard"
)

// oldNodes are bwmarrin's nodes 0 to 19, which share their bits with the machines 0 and 1.
const oldNodes, firstFreeMachine = 20, 19>>4 + 1

func startNodes(t *testing.T) (nodes []*snowflake.Node) {
	for n := range int64(oldNodes) {
		node, err := snowflake.NewNode(n)
		require.NoError(t, err)
		nodes = append(nodes, node)
	}
	return nodes
}

func leasedFrom(t *testing.T, firstMachine int) *orderno.Generator {
	store := sqlstore.New(onSQLite.plain(t, onSQLite.newDSN(t), gorm.Config{}))
	require.NoError(t, store.Migrate(t.Context()))
	gen, err := orderno.New(t.Context(), orderno.Config{
		Machine: store, Fallback: store, Lease: orderno.LeaseConfig{FirstMachine: firstMachine, Machines: 1},
		Logger: slog.New(slog.DiscardHandler),
	})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, gen.Close()) })
	return gen
}

func TestALeaseRangeAboveTheOldNodesRepeatsNoneOfTheirNumbers(t *testing.T) {
	t.Parallel()
	for firstMachine, repeats := range map[int]bool{firstFreeMachine - 1: true, firstFreeMachine: false} {
		nodes, gen, seen := startNodes(t), leasedFrom(t, firstMachine), map[orderno.ID]bool{}
		const rounds = 100_000
		for i := range rounds {
			id, err := gen.Next(t.Context(), int64(i))
			require.NoError(t, err)
			seen[id], seen[orderno.ID(nodes[i%oldNodes].Generate())] = true, true
		}
		require.Equal(t, repeats, len(seen) < 2*rounds, "from machine %d", firstMachine)
	}
}

func TestABoundaryAfterTheDeployCoversTheNumbersOfBothReleases(t *testing.T) {
	t.Parallel()
	w := planWorld(t, onSQLite, false)
	boundary, err := orderno.DefaultLayout().Encode(orderno.Parts{Time: time.Now().Add(time.Hour)})
	require.NoError(t, err)
	w.cfg.Tables, w.cfg.Generator, w.cfg.OldBelow = legacyTables(), leasedFrom(t, firstFreeMachine), boundary
	w.cfg.AutoScatter = true
	w.start(t)
	var sales []Sale
	for i, node := range startNodes(t) {
		buyer := int64(3*i + 1)
		byOld, byNew := Sale{ID: node.Generate().Int64(), SaleNo: node.Generate().String(),
			BuyerID: buyer}, Sale{BuyerID: buyer, Lines: []Line{{BuyerID: buyer}}}
		require.NoError(t, w.direct(t, int(buyer%4)).Create(&byOld).Error)
		require.NoError(t, w.db.Create(&byNew).Error)
		sales = append(sales, byOld, byNew)
	}
	for _, sale := range sales {
		var found Sale
		require.NoError(t, w.db.Preload("Lines").First(&found, "sale_no = ?", sale.SaleNo).Error)
		require.Equal(t, sale.ID, found.ID)
		require.Len(t, found.Lines, len(sale.Lines))
		require.EqualValues(t, 1, w.db.Delete(&Sale{}, sale.ID).RowsAffected)
	}
	// A node's number from after the boundary is taken at its bits.
	requireRefused(t, w.db.Create(&Sale{ID: int64(boundary) | 3<<12, BuyerID: 4}).Error, shard.ErrGeneMismatch, "sales")
}
