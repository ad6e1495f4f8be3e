package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardgene/shardgene/internal/testserver"
)

func requireTour(t *testing.T, dsns []string, rows string) {
	t.Helper()
	var out strings.Builder
	require.NoError(t, run(t.Context(), &out, dsns))
	for _, want := range []string{
		"gene      13 = 1101 % 16", "shard     db1", "db0  " + rows, "db3  " + rows,
		"1 by its number, found user 1101", "4 by its receipt (no gene: a broadcast), found user 1101",
	} {
		require.Contains(t, out.String(), want)
	}
}

func TestOnSQLite(t *testing.T) { requireTour(t, nil, "75") }

func TestOnMySQLTwice(t *testing.T) {
	server := testserver.StartMySQL(t)
	dsns := []string{server.NewDatabase(t), server.NewDatabase(t), server.NewDatabase(t), server.NewDatabase(t)}
	requireTour(t, dsns, "75")
	requireTour(t, dsns, "150")
}

func TestABadDSNIsNotPrinted(t *testing.T) {
	err := run(t.Context(), &strings.Builder{}, []string{"root:hunter2/shop"})
	require.ErrorContains(t, err, "db0")
	require.NotContains(t, err.Error(), "hunter2")
}
