package views

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardgene/shardgene/shard/internal/dialect"
)

func TestARetiredViewKeepsItsFormat(t *testing.T) {
	// This is how MySQL gives the definition back.
	query, is := unretired(dialect.Program{Kind: "view", SQL: "select '73656c6563742031' AS `shardgene_query_1` from DUAL where false"})
	require.True(t, is)
	require.Equal(t, "select 1", query)
	require.Contains(t, Reach{Query: query}.Retirement(), "SELECT '73656c6563742031' AS shardgene_query_1 FROM DUAL")
}
