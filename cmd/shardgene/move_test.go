package main

import (
	"io"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardgene/shardgene/internal/numbers"
	"github.com/shardgene/shardgene/internal/testserver"
	"github.com/shardgene/shardgene/shard/move"
)

func TestTheCommandMovesAndFollows(t *testing.T) {
	starterOnMySQL(t, testserver.StartMySQL(t))
	require.NoError(t, (&cli{stderr: io.Discard}).fillStarter(t.Context(), defaultConfig))
	for i := range 4 {
		require.NoError(t, connect(t, i).Exec("UPDATE shardgene_shards SET trust_ms = 100").Error)
	}
	require.Empty(t, results[move.Move](t, 0, "", "move plan"))
	want := []move.Move{{Genes: []int{5}, From: "db1", To: "db2", Rows: 9}}
	require.Equal(t, want, results[move.Move](t, 0, "", "move plan --gene 5 --to db2"))
	require.Equal(t, want, results[move.Move](t, 0, "", "move run --gene 5 --to db2"))

	require.Equal(t, "db2", results[numbers.Located](t, 0, "", "locate "+sampleNumber)[0].Shard)
	stdout, _ := shardgene(t, 0, "", "get "+sampleNumber)
	require.Contains(t, stdout, "items on db2")
	stdout, _ = shardgene(t, 0, "", "move status")
	require.Contains(t, stdout, "db2 owns genes [2 5 6 10 14]\n")
	require.Contains(t, stdout, "genes [5] from db1 to db2: unpruned")
	require.Contains(t, troubles(t, 0, ""), "old rows of the genes [5]")

	require.Empty(t, results[move.Move](t, 0, "", "move abort"))
	require.Len(t, results[move.Move](t, 0, "", "move prune"), 1)
	require.NotContains(t, troubles(t, 0, ""), "catalog")
	shardgene(t, 2, "", "move run --gene 5")
	shardgene(t, 1, "", "move plan --drain db9")
}

func TestMovesNeedMySQL(t *testing.T) {
	inStarter(t)
	_, stderr := shardgene(t, 1, "", "move plan")
	require.Contains(t, stderr, "only between MySQL shards")
}

func TestTheCommandShardsATableOfHome(t *testing.T) {
	inStarter(t)
	shardgene(t, 0, "CREATE TABLE points (id integer PRIMARY KEY, user_id integer NOT NULL); INSERT INTO points VALUES (1, 6), (2, 7)",
		"sql --write")
	text, err := os.ReadFile(defaultConfig)
	require.NoError(t, err)
	listed := strings.Replace(string(text), "\ntables:\n", "\ntables:\n  - {name: points, key: user_id, short_ids: id}\n", 1)
	require.NoError(t, os.WriteFile(defaultConfig, []byte(listed), 0o600))
	require.Contains(t, troubles(t, 1, ""), "points: it has rows at home")

	stdout, _ := shardgene(t, 0, "", "move table points")
	require.Contains(t, stdout, "points is on the shards")
	shardgene(t, 0, "INSERT INTO points (user_id) VALUES (5)", "sql --write")
	stdout, _ = shardgene(t, 0, "", "get --by points.id 2 21")
	require.Regexp(t, `(?s)^points on db3.*points on db1`, stdout)
	_, stderr := shardgene(t, 1, "", "get --by points.id 2x")
	require.Contains(t, stderr, "not a short id")
}
