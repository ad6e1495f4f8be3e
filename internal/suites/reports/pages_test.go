package reports_test

import (
	"context"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardgene/shardgene/internal/testserver"
	"github.com/shardgene/shardgene/shard"
)

// inPages reads a statement in about that many pages. Together they must have each of one database's rows once.
func (s *shop) inPages(ctx context.Context, stmt statement, rows, pages int) (all answer, err error) {
	size := rows/pages + 1
	for offset := 0; offset <= rows && err == nil; offset += size {
		var page answer
		paged := stmt
		paged.sql, paged.ordered = fmt.Sprintf("%s LIMIT %d OFFSET %d", stmt.sql, size, offset), true
		page, err = s.ask(ctx, s.db, paged)
		all.columns, all.rows = page.columns, append(all.rows, page.rows...)
	}
	slices.Sort(all.rows)
	return all, err
}

func TestPagesWithoutATotalOrderHaveEachRowOnce(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, how setup) {
		s := newShop(t, how)
		s.alter(t, "DELETE FROM orders WHERE user_id > 9")
		for _, query := range []string{
			"SELECT order_no FROM orders",
			"SELECT * FROM orders ORDER BY shop_id DESC",
			"SELECT order_no FROM orders ORDER BY status",
			"SELECT order_no FROM orders o JOIN users u ON u.id = o.user_id WHERE u.level + o.shop_id > 1",
			"SELECT order_no, u.id FROM orders o JOIN users u ON u.level = o.shop_id + 2 WHERE o.user_id < 3 ORDER BY o.shop_id",
			"SELECT o.order_no, i.id FROM orders o LEFT JOIN items i ON i.order_no = o.order_no ORDER BY o.score",
			"SELECT user_id, shop_id, COUNT(*) FROM orders GROUP BY user_id, shop_id ORDER BY COUNT(*)",
			"SELECT amount % 30, COUNT(*) FROM orders GROUP BY 1",
			"SELECT DISTINCT shop_id, score FROM orders ORDER BY shop_id",
			"SELECT order_no, shop_id FROM orders UNION ALL SELECT id, level FROM users ORDER BY 2",
			"WITH t AS (SELECT order_no AS no, shop_id FROM orders) SELECT * FROM t ORDER BY shop_id",
			"SELECT * FROM (SELECT order_no FROM orders ORDER BY shop_id LIMIT 900) t",
			"SELECT order_no FROM orders UNION ALL SELECT id FROM items",
			"SELECT * FROM (SELECT code, amount FROM orders) t",
			"WITH t (a, b) AS (SELECT order_no, shop_id FROM orders) SELECT * FROM t ORDER BY b",
			"SELECT DISTINCT note, order_no FROM orders",
			"SELECT *, 1 AS source FROM items UNION ALL SELECT *, 2 FROM items ORDER BY qty",
			"SELECT * FROM (SELECT shop_id, token, amount + 1 FROM orders) t ORDER BY shop_id",
			"SELECT DISTINCT * FROM orders JOIN items USING (order_no)",
			"SELECT DISTINCT o.*, i.qty AS amount FROM orders o JOIN items i ON i.order_no = o.order_no",
			"WITH t (a, b) AS (SELECT order_no, shop_id FROM orders ORDER BY shop_id) SELECT * FROM t",
			"SELECT t.order_no, i.id FROM (SELECT * FROM orders ORDER BY shop_id) t JOIN items i ON i.order_no = t.order_no",
			"SELECT o.order_no, i.id FROM orders o JOIN items i ON i.order_no = o.order_no WHERE qty > 1 OR score > 5 ORDER BY o.order_no DESC",
			"SELECT i.id, name FROM orders o LEFT JOIN items i ON i.order_no = o.order_no JOIN users u ON u.id = o.user_id",
		} {
			outcome, detail := s.compare(t.Context(), statement{sql: query, pages: 9})
			require.Equal(t, same, outcome, "%s\n%s", query, detail)
		}
	})
}

func TestTiesAreSettledByThePrimaryKey(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, how setup) {
		s := newShop(t, how)
		for _, order := range [][2]string{{"", "order_no"}, {"shop_id", "shop_id, order_no"}, {"note DESC", "note DESC, order_no DESC"}} {
			var want, got []Order
			require.NoError(t, s.one.Joins("User").Where("User.level < 3").Order(order[1]).Offset(7).Limit(30).Find(&want).Error)
			require.NoError(t, s.db.WithContext(shard.Scatter(t.Context())).Joins("User").
				Where("User.level < 3").Order(order[0]).Offset(7).Limit(30).Find(&got).Error)
			require.Equal(t, want, got, order[0])
		}
	})
}

func TestPagesRepeatNoRowWhileOrdersArrive(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, how setup) {
		s := newShop(t, how)
		var seen []int64
		for page := range 15 {
			var numbers []int64
			require.NoError(t, s.db.WithContext(shard.Scatter(t.Context())).
				Table("orders").Offset(page*10).Limit(10).Pluck("order_no", &numbers).Error)
			seen = append(seen, numbers...)
			require.NoError(t, s.db.Create(&Order{OrderNo: number(4, 500+page), UserID: 4, Status: "new"}).Error)
		}
		var want []int64
		require.NoError(t, s.one.Table("orders").Pluck("order_no", &want).Error)
		require.ElementsMatch(t, want, seen)
	})
}

func TestAPageKeepsTheOrderOfItsSubquery(t *testing.T) {
	t.Parallel()
	s := newShop(t, setup{mysql: true})
	const sorted = "SELECT amount, user_id FROM orders ORDER BY amount DESC, user_id"
	for _, query := range []string{
		"SELECT * FROM (" + sorted + ") t LIMIT 5",
		"SELECT * FROM (SELECT * FROM (" + sorted + " LIMIT 9) t) u LIMIT 5",
		"WITH a AS (" + sorted + "), b AS (SELECT * FROM a) SELECT * FROM b LIMIT 5",
		"WITH a (x, y) AS (" + sorted + ") SELECT x FROM a LIMIT 5",
		"SELECT * FROM (SELECT qty AS amount, user_id FROM items UNION ALL " + sorted + ") t LIMIT 5",
		"(" + sorted + " LIMIT 2) UNION ALL (SELECT id, id FROM users ORDER BY id LIMIT 2) LIMIT 3",
		"WITH RECURSIVE n AS (SELECT 1 AS i UNION ALL SELECT i + 1 FROM n LIMIT 3) SELECT i, " +
			"COUNT(amount) FROM n LEFT JOIN orders ON shop_id = i GROUP BY i ORDER BY i",
		"SELECT *, user_id FROM items UNION ALL SELECT *, user_id FROM items ORDER BY id LIMIT 3",
		"SELECT DISTINCT * FROM orders RIGHT JOIN items USING (order_no) ORDER BY id LIMIT 3",
	} {
		s.requireSame(t, query)
	}
	outcome, detail := s.compare(t.Context(), statement{sql: "(SELECT order_no FROM orders ORDER BY shop_id)", pages: 9})
	require.Equal(t, same, outcome, detail)
}

func TestAPageMayHaveARowThatIsTooLargeToSort(t *testing.T) {
	t.Parallel()
	s := newShop(t, setup{mysql: true})
	s.alter(t, "ALTER TABLE orders ADD doc JSON",
		fmt.Sprint("UPDATE orders SET shop_id = 99, doc = JSON_QUOTE(REPEAT('x', 400000)) WHERE order_no = ", number(1, 0)))
	for _, query := range []string{
		"SELECT doc FROM orders FORCE INDEX (idx_orders_shop_id) WHERE shop_id > 90 LIMIT 5",
		"SELECT /*+ MAX_EXECUTION_TIME(90000) */ doc FROM orders FORCE INDEX (idx_orders_shop_id) WHERE shop_id > 90 LIMIT 5",
		"SELECT doc, name FROM orders o FORCE INDEX (idx_orders_shop_id) JOIN " +
			"users u ON u.id = o.user_id WHERE user_id = 1 AND shop_id > 90 LIMIT 5",
	} {
		s.requireSame(t, query)
	}
}

func TestAPageOfAJoinReadsOnlyItsOwnRows(t *testing.T) {
	t.Parallel()
	s := newShop(t, setup{mysql: true, server: testserver.StartSetup(t, testserver.Default)})
	rowsRead := func() int {
		var status struct{ Value int }
		require.NoError(t, s.one.Raw("SHOW GLOBAL STATUS LIKE 'Handler_read_next'").Scan(&status).Error)
		return status.Value
	}
	const query = "SELECT o.order_no, sku FROM orders o LEFT JOIN items i ON i.order_no = o.order_no ORDER BY o.order_no LIMIT 2"
	var items int
	require.NoError(t, s.one.Raw("SELECT COUNT(*) FROM items").Scan(&items).Error)
	before := rowsRead()
	require.NoError(t, s.db.WithContext(shard.Scatter(t.Context())).Raw(query).Scan(&[]Item{}).Error)
	require.Less(t, rowsRead()-before, items/2)
}
