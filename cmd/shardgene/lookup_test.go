package main

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"
)

// inShopWithReferences gives the starter's orders a column for a look-up index. User 37's is "ch_37".
func inShopWithReferences(t *testing.T) {
	inStarter(t)
	for i := range 4 {
		require.NoError(t, connect(t, i).Exec(`ALTER TABLE orders ADD ref VARCHAR(40); CREATE UNIQUE INDEX one_ref ON orders (ref);
			UPDATE orders SET ref = 'ch_' || user_id; UPDATE shardgene_shards SET trust_ms = 300`).Error)
	}
	rewriteConfig(t, "unaware.yaml")
	rewriteConfig(t, defaultConfig, "key: user_id", "key: user_id\n    lookups: ref")
}

func TestAnIndexIsBuiltCheckedMendedAndDropped(t *testing.T) {
	inShopWithReferences(t)
	require.Contains(t, troubles(t, 0, ""), "warning lookups cluster: the look-up index of orders.ref is absent")
	require.NoError(t, connect(t, 2).Exec("UPDATE orders SET ref = 'ch_37' WHERE user_id = 2").Error)
	stdout, stderr := shardgene(t, 1, "", "lookup build")
	require.Equal(t, "orders.ref  building, unique, 40 rows scanned\n  duplicate on db1 and db2: ch_37\n", stdout)
	require.Contains(t, stderr, "build again")

	require.NoError(t, connect(t, 2).Exec("UPDATE orders SET ref = 'ch_2' WHERE user_id = 2").Error)
	shardgene(t, 0, "", "lookup build ref")
	stdout, _ = shardgene(t, 0, "", "lookup status --json")
	require.JSONEq(t, `{"table": "orders", "column": "ref", "state": "ready", "unique": true}`, stdout)
	require.Empty(t, troubles(t, 0, ""))
	require.Contains(t, troubles(t, 1, "-c unaware.yaml"), "failure lookups cluster: orders.ref has a look-up index")

	require.NoError(t, connect(t, 1).Exec("UPDATE orders SET ref = 'by hand' WHERE user_id = 1").Error)
	require.Empty(t, troubles(t, 0, "--quick"))
	require.Equal(t, "failure lookups cluster: 1 rows are not found by their orders.ref\n", troubles(t, 1, ""))
	stdout, _ = shardgene(t, 0, "", "doctor --mend")
	require.Contains(t, stdout, "1 entries added, and 1 without a row deleted")
	shardgene(t, 0, "by hand\n", "get --by ref")

	stdout, _ = shardgene(t, 0, "", "lookup drop -c unaware.yaml orders.ref")
	require.Equal(t, "orders.ref  absent\n", stdout)
	require.NotContains(t, troubles(t, 1, "-c unaware.yaml"), "lookups", "only its unique index is left, which now cannot hold")
}

func TestGetFindsARowByALookUpColumn(t *testing.T) {
	inShopWithReferences(t)
	require.NoError(t, os.WriteFile("calls.csv", []byte("\ufeffday;Ref\r\n1;ch_37\r\n2;ch_none\r\n3;ch_2\r\n"), 0o600))
	for range 2 { // without the index, and with it
		stdout, stderr := shardgene(t, 1, "", "get --by orders.ref --file calls.csv")
		require.Regexp(t, `(?s)^orders on db1.*items on db1.*teapot.*orders on db2`, stdout)
		require.Contains(t, stderr, `line 3: no row has the ref "ch_none"`)
		shardgene(t, 0, "", "lookup build")
	}
	for args, want := range map[string]string{
		"get --by status paid":         "names no single look-up column",
		"get --by orders.status paid":  "not among its look-up columns",
		"lookup build users.ref":       "no sharded table",
		"lookup build -c unaware.yaml": "has no look-up columns",
	} {
		_, stderr := shardgene(t, 1, "", args)
		require.Contains(t, stderr, want)
	}
}
