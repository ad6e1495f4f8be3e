package lookupindex

import (
	"database/sql"
	"database/sql/driver"
	"path/filepath"
	"testing"

	_ "github.com/glebarez/sqlite"
	"github.com/stretchr/testify/require"

	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard/internal/catalog"
	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/observe"
	"github.com/shardgene/shardgene/shard/internal/placement"
	"github.com/shardgene/shardgene/shard/internal/pool"
	"github.com/shardgene/shardgene/shard/internal/send"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
	"github.com/shardgene/shardgene/shard/internal/table"
	"github.com/shardgene/shardgene/shard/internal/topology"
)

// The races are in package shard/lookup, on real servers.

// emptyIndex returns an index in a new home. Package fixture cannot be used, since it imports this package.
func emptyIndex(t *testing.T, unique bool) *index {
	home, err := sql.Open("sqlite", filepath.Join(t.TempDir(), "home"))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, home.Close()) })
	shards := &topology.Topology{Set: &pool.Set{Dialect: dialect.SQLite()}}
	shards.SetHome(pool.Opened{Pool: home, SQL: home}, 0)
	schema, err := placement.New(dialect.SQLite(), placement.NewRules(orderno.DefaultLayout(), nil), nil, nil, nil)
	require.NoError(t, err)
	x := &Indexes{Sender: &send.Sender{Topology: shards, Schema: schema, Observer: &observe.Observer{}}}
	i := x.open(catalog.Lookup{Table: "orders", Column: "cents", Type: "INTEGER", Unique: unique})
	require.NoError(t, i.createTables(t.Context()))
	return i
}

func TestAnEntryThatWasClaimedAgainIsNeitherTakenNorDeleted(t *testing.T) {
	i, ctx := emptyIndex(t, true), t.Context()
	e := Entry{Value: int64(7), Gene: 1}
	require.NoError(t, i.insert(ctx, []Entry{e}, 1, ""))
	probed, err := i.get(ctx, e)
	require.NoError(t, err)
	renewed, err := i.renew(ctx, []Entry{e}, 2)
	require.NoError(t, err)
	require.True(t, renewed)

	taken, err := i.replace(ctx, *probed, Entry{Value: e.Value, Gene: 2}, 3)
	require.NoError(t, err)
	deleted, err := i.remove(ctx, *probed)
	require.NoError(t, err)
	require.False(t, taken || deleted)
	now, err := i.get(ctx, e)
	require.NoError(t, err)
	require.Equal(t, &Entry{Value: e.Value, Gene: 1, token: 2}, now)
}

func TestAPageNeverEndsAmongEqualValues(t *testing.T) {
	i := emptyIndex(t, false)
	var all []Entry
	for n := range 9 {
		all = append(all, Entry{Value: int64(n / 3), Gene: n})
	}
	require.NoError(t, i.insert(t.Context(), all, 0, ""))
	seen := map[string]bool{}
	for at := (position{}); !at.done; {
		var err error
		at, err = i.nextPage(at, "value", 2, func(where sqlplan.Statement) (last driver.Value, n int, err error) {
			found, err := i.read(t.Context(), where)
			for _, e := range found {
				seen[e.identity()], last = true, e.Value
			}
			return last, len(found), err
		})
		require.NoError(t, err)
	}
	require.Len(t, seen, len(all))
}

func TestOnlyOldNumbersAreSureToHaveEntries(t *testing.T) {
	record, number := &catalog.Lookup{OldBelow: 1000}, &table.Column{Role: table.Number, Formats: &table.Formats{}}
	for value, want := range map[string]bool{"999": true, "SO17": true, "1000": false, "１０００": false, "SO2006924430236033033": false} {
		require.Equal(t, want, HasAll(record, number, value), value)
		require.True(t, HasAll(record, &table.Column{}, value))
	}
}
