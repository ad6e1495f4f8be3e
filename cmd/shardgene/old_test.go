package main

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardgene/shardgene/internal/numbers"
	"github.com/shardgene/shardgene/shard/config"
)

func inAdoptedShop(t *testing.T) {
	inEmptyFolder(t)
	require.NoError(t, os.WriteFile(defaultConfig, []byte(`
driver: sqlite
home: db0
shards: [{name: db0, dsn: db0}, {name: db1, dsn: db1}]
stores: {sql: store}
old_below: 1000000
tables:
  - {name: orders, key: user_id, numbers: [id, order_no]}
  - {name: items, key: user_id, numbers: id, parents: order_id}
`), 0o600))
	file, err := config.Load(defaultConfig)
	require.NoError(t, err)
	app, err := file.Open(t.Context(), config.Options{Migrate: true})
	require.NoError(t, err)
	require.NoError(t, app.Close())
	for i, rows := range [][2]string{
		{"(1, 'SO1', 2)", "(2, 1, 2)"},
		{"(2, '0042', 1), (3, 'SO3', 1)", "(3, 2, 1), (4, 3, 1)"},
	} {
		require.NoError(t, connect(t, i).
			Exec("CREATE TABLE orders (id INTEGER PRIMARY KEY, order_no TEXT, user_id INT); INSERT INTO orders VALUES "+rows[0]).Error)
		require.NoError(t,
			connect(t, i).Exec("CREATE TABLE items (id INTEGER PRIMARY KEY, order_id INT, user_id INT); INSERT INTO items VALUES "+rows[1]).Error)
	}
}

func TestGetFindsOldNumbers(t *testing.T) {
	inAdoptedShop(t)
	type result struct {
		Shard string
		Rows  []struct {
			Table  string
			Values struct{ ID string }
		}
	}
	// Item 3 is no parent of the items of order 3.
	for number, want := range map[string]string{"SO1": "db0 orders 1 items 2; ",
		"0042": "db1 orders 2 items 3; ", "2": "db0 items 2; db1 orders 2 items 3; "} {
		var got string
		for _, found := range results[result](t, 0, "", "get "+number) {
			got += found.Shard
			for _, row := range found.Rows {
				got += " " + row.Table + " " + row.Values.ID
			}
			got += "; "
		}
		require.Equal(t, want, got)
	}
	for args, want := range map[string]string{"get SO9": "no row on any shard",
		"get 2.13633E+18": "rounded", "decode 5": "old number", "locate 5": "no row on any shard"} {
		_, stderr := shardgene(t, 1, "", args)
		require.Contains(t, stderr, want)
	}
}

func TestLocateFindsOldNumbersAlsoAfterANumberSign(t *testing.T) {
	inAdoptedShop(t)
	require.NoError(t, connect(t, 1).Exec("INSERT INTO orders VALUES (7, '#1001', 5)").Error)
	const export = "Name,Email,Total\n#SO1,a@example.com,5.00\n#1001,b@example.com,7.50\n#0042,c@example.com,1.00\n#" +
		sampleNumber + ",d@example.com,2.00\n"
	require.NoError(t, os.WriteFile("export.csv", []byte(export), 0o600))
	var got []string
	for _, l := range results[numbers.Located](t, 0, "", "locate --file export.csv --column Name") {
		got = append(got, fmt.Sprint(l.Number, " ", l.Gene, " ", l.Shard))
	}
	require.Equal(t, []string{"SO1 2 db0", "1001 5 db1", "0042 1 db1", sampleNumber + " 5 db1"}, got)
	require.NoError(t, connect(t, 1).Exec("INSERT INTO orders VALUES (1001, 'SO77', 1)").Error)
	require.Len(t, results[numbers.Located](t, 0, "", "locate #1001"), 2, "it is one row's id, and another's number")
	stdout, _ := shardgene(t, 0, "#"+sampleNumber+"\n# a comment\n#"+sampleNumber+"\n", "decode")
	require.Equal(t, 2, strings.Count(stdout, sampleNumber))
}

func TestDoctorHoldsKeysAgainstParents(t *testing.T) {
	inAdoptedShop(t)
	require.NotContains(t, troubles(t, 0, ""), "failure")
	require.NoError(t, connect(t, 0).Exec("INSERT INTO items VALUES (7, 3, 2), (8, 1, NULL), (9, 99, 2)").Error)
	require.NoError(t, connect(t, 1).Exec("INSERT INTO items VALUES (10, 3, 17); INSERT INTO orders VALUES (0, '', 1)").Error)
	found := troubles(t, 1, "")
	require.Contains(t, found, "failure placement db0: items has 1 rows without a user_id: (user_id=NULL, id=8, order_id=1)")
	require.Contains(t, found, "failure parents db0: items has 1 rows whose user_id is not that of their parent in orders, "+
		"1 of them with another gene: (order_id=3, user_id=2) under 1")
	require.Contains(t, found, "warning parents db1: items has 1 rows whose user_id is not that of their parent in orders, 0 of them")
	require.Contains(t, found, "warning placement db1: orders has an empty id")

	rewriteConfig(t, "forgot.yaml", "old_below: 1000000", "")
	require.Contains(t, troubles(t, 1, "-c forgot.yaml"), "failure catalog db0: its numbers below 1000000 carry no gene")
}
