package placement_test

import (
	"database/sql"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/engine"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/fixture"
	"github.com/shardgene/shardgene/shard/internal/models"
	"github.com/shardgene/shardgene/shard/internal/placement"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
	"github.com/shardgene/shardgene/shard/internal/table"
	"github.com/shardgene/shardgene/shard/internal/topology"
)

func TestAValueHasAGeneOnlyIfTheDatabaseReadsItAlike(t *testing.T) {
	s := fixture.Schema(t, dialect.MySQL(), false)
	key := s.Named("ORDERS").Carriers[0]
	for _, c := range []struct {
		value any
		gene  int
	}{
		{37, 5}, {uint8(37), 5}, {"37", 5}, {[]byte("37"), 5}, {sql.NullInt64{Int64: 37, Valid: true}, 5},
		{"37abc", sqlplan.AnyGene}, {"037", sqlplan.AnyGene}, {37.0, sqlplan.AnyGene}, {true, sqlplan.AnyGene},
		{nil, sqlplan.NoGene}, {-1, sqlplan.NoGene}, {uint64(1 << 63), sqlplan.NoGene},
	} {
		require.Equal(t, c.gene, s.MatchedGene(key, placement.ScalarOf(c.value).TypedFor(key)), "%#v", c.value)
	}
}

func TestNewAndStoredRowsArePlacedAlike(t *testing.T) {
	s := fixture.Schema(t, dialect.MySQL(), true)
	items, five, six := s.Named("items"), fixture.Number(1, 5), fixture.Number(1, 6)
	for _, c := range []struct {
		row   []int64 // the key, the number and the parent
		clash string
	}{
		{[]int64{37, five, five}, ""}, {[]int64{37, five, 0}, ""}, {[]int64{37, 7, 8}, ""},
		{[]int64{37, six, five}, "id"}, {[]int64{37, 7, six}, "order_no"},
	} {
		var scalars []placement.Scalar
		var texts []sql.NullString
		for _, n := range c.row {
			scalars, texts = append(scalars, placement.ScalarOf(n)), append(texts, sql.NullString{String: fmt.Sprint(n), Valid: true})
		}
		gene, err := s.PlaceNew(items, scalars)
		stored := s.PlaceStored(items.Carriers, texts)
		if c.clash != "" {
			require.ErrorIs(t, err, fault.ErrGeneMismatch)
			require.Equal(t, c.clash, stored.Clash.Name)
			continue
		}
		require.NoError(t, err)
		require.Nil(t, stored.Clash)
		require.Equal(t, []int{5, 5}, []int{gene, stored.Gene})
	}
}

func TestANewRowNeedsItsKey(t *testing.T) {
	s := fixture.Schema(t, dialect.MySQL(), false)
	_, err := s.GeneForNumbers(s.Named("orders"), []placement.Scalar{placement.ScalarOf(nil), placement.ScalarOf(0)})
	require.ErrorIs(t, err, fault.ErrNoShardKey)
}

func TestAUniqueKeyWithoutAGeneIsAnObjection(t *testing.T) {
	type coupon struct {
		ID, UserID int64
		Code       string `gorm:"uniqueIndex"`
	}
	for objections, perShard := range [][]string{{"code"}, nil} {
		s, err := models.NewSchema(fixture.SQLite(t), dialect.SQLite(), engine.Config{
			Config: topology.Config{Shards: []topology.ShardConfig{{Suffix: "_0"}}},
			Tables: table.Lineage{{Model: &coupon{}, Key: "UserID", Numbers: []string{"id"}, PerShard: perShard}},
		})
		require.NoError(t, err)
		require.Len(t, s.Named("coupons_0").Objections, objections)
	}
}
