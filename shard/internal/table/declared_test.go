package table_test

import (
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fixture"
	"github.com/shardgene/shardgene/shard/internal/table"
)

func shop() table.Lineage {
	return table.Lineage{
		{Name: "orders", Key: "user_id", Numbers: []string{"id", "order_no"}},
		{Name: "payments", Key: "user_id", Numbers: []string{"id"}},
	}
}

func TestAParentIsDeclaredOrTheOnlyOneOfItsName(t *testing.T) {
	child := table.Declared{Name: "items", References: map[string]string{"against": "payments.id", "payment_id": "orders.id"}}
	for column, want := range map[string]string{
		"order_no": "orders.order_no", "ORDER_ID": "orders.id", "against": "payments.id", "payment_id": "orders.id", "id": "", "other": "",
	} {
		got := ""
		if parent, ok := shop().Parent(child, column); ok {
			got = parent.Table.Name + "." + parent.Column
		}
		require.Equal(t, want, got, column)
	}
}

func TestAReferenceMustLeadSomewhere(t *testing.T) {
	for want, references := range map[string]map[string]string{
		"not among its parents": {"other": "orders.id"}, "not a number of a sharded table": {"order_id": "orders.cents"},
	} {
		problem, _ := shop().Check(table.Declared{Parents: []string{"order_id"}, References: references})
		require.Contains(t, problem, want)
	}
}

func TestTheRemedyForAMissingKeyFillsItIn(t *testing.T) {
	db := fixture.SQLite(t)
	require.NoError(t, db.Exec("CREATE TABLE orders (id, user_id); CREATE TABLE items (order_id); "+
		"INSERT INTO orders VALUES (5, 37); INSERT INTO items VALUES (5)").Error)
	remedy := shop().AddKey(table.Declared{Name: "items", Parents: []string{"order_id"}}, nil, dialect.SQLite(), false)
	for _, match := range regexp.MustCompile(`run ([^;]+)`).FindAllStringSubmatch(remedy, -1) {
		require.NoError(t, db.Exec(match[1]).Error)
	}
	var key int
	require.NoError(t, db.Raw("SELECT user_id FROM items").Scan(&key).Error)
	require.Equal(t, 37, key)
}
