package reports_test

import (
	"fmt"
	"slices"
	"strings"
)

// These are the random statements for which the shards do more than filter and group.

func (g *generator) deepPage() statement {
	s := g.scope()
	key := pick(g, "", s.orders+"created_at, ", s.orders+"paid_at DESC, ", s.orders+"shop_id, ", s.orders+"price DESC, ", g.column(s)+", ")
	return statement{kind: "deep page", ordered: true, spelled: true,
		sql: "SELECT " + pick(g, "*", s.orders+"*", g.several(5, ", ", func() string { return g.column(s) })) + " FROM " + s.from +
			pick(g, "", g.where(s)) + " ORDER BY " + key + strings.Join(s.identity, pick(g, ", ", " DESC, ")) +
			" LIMIT " + g.integer(6) + " OFFSET " + g.integer(pick(g, 20, 160))}
}

// blend is a number that depends on an order, its product and its buyer.
func (g *generator) blend(depth int) string {
	if depth == 0 {
		return pick(g, "o.amount", "o.price", "o.score", "o.shop_id", "o.weight", "p.price", "u.level", "u.level", "2", "0", "(1 - o.shop_id)")
	}
	part := func() string { return g.blend(g.IntN(depth)) }
	when := pick(g, "u.city = «'oslo'»", "p.category = 'toy'", "o.status = 'paid'", "o.amount > u.level * 100",
		"o.score IS NULL OR u.level > 1")
	return pick(g, part()+" * "+part(), "("+part()+" * "+part()+")", "("+part()+" + 1.0 * "+part()+")", "(1.0 * "+part()+" - "+part()+")",
		"CASE WHEN "+when+" THEN "+part()+pick(g, "", " ELSE NULL", " ELSE "+part())+" END", "-(1.0 * "+part()+")",
		"CASE u.level WHEN 0 THEN "+part()+" WHEN o.shop_id THEN "+part()+" END", g.either("IF", "IIF")+"("+when+", "+part()+", 0)")
}

func (g *generator) withHome() string {
	join := func() string { return pick(g, " JOIN ", " LEFT JOIN ") }
	return "orders o" + join() + "products p ON p.id = o.product_id" + join() + "users u ON u.id = o.user_id"
}

// rounded gives a sum one form, since a CASE takes the digits of one branch or of all as the plan decides.
func (g *generator) rounded(sum string) string {
	return g.either("CAST("+sum+" AS DECIMAL(40, 2))", "ROUND("+sum+", 2) + 0.0")
}

func (g *generator) mixed() statement {
	key := pick(g, "1", "o.status", "u.level", "o.score")
	figure := func() string { return g.rounded(pick(g, "SUM", "SUM", "SUM", "COUNT", "MAX") + "(" + g.blend(2) + ")") }
	where := pick(g, "", "", " WHERE (o.shop_id < 3 AND u.level = 0) OR (o.amount > «300» AND p.price > 200)",
		" WHERE o.status = 'new' AND u.level > 0 OR o.note = «'apple'» AND u.name LIKE 'e%' OR o.score IS NULL AND p.id = 2")
	return statement{kind: "mixed", sql: "SELECT " + key + " AS k, " + g.several(2, ", ", figure) + " FROM " + g.withHome() + where +
		" GROUP BY 1"}
}

func (g *generator) nested() statement {
	s := g.scope()
	key, number := pick(g, s.few...), pick(g, s.numbers...)
	own := new(scope).add("orders", "o.")
	plain := "SELECT " + key + " AS k, " + pick(g, number, number+" * 2") + " AS n FROM " + s.from + g.where(s)
	byUser := "SELECT o.user_id AS k, " + pick(g, "COUNT(*)", "SUM(o.amount)", "MAX(o.score)") + " AS n FROM orders o" + g.where(own) +
		" GROUP BY o.user_id" + pick(g, "", " HAVING COUNT(*) > 2")
	around := pick(g, "SELECT k, SUM(n) AS n, COUNT(*) FROM %s GROUP BY k", "SELECT n, COUNT(*) FROM %s WHERE k > 1 GROUP BY n ORDER BY n",
		"SELECT t.k % 3 AS m, MAX(t.n) FROM %s GROUP BY m HAVING COUNT(n) > 1", "SELECT DISTINCT k FROM %s WHERE n > 3",
		"SELECT b.level, SUM(t.n) FROM %s JOIN users b ON b.id = t.k GROUP BY b.level")
	inner := pick(g, plain, byUser)
	return statement{kind: "nested", sql: pick(g,
		strings.Replace(around, "%s", "("+inner+") t", 1),
		"WITH t AS ("+inner+") "+strings.Replace(around, "%s", "t", 1),
		"WITH t (k, n) AS ("+strings.NewReplacer(" AS k", "", " AS n", "").Replace(inner)+") "+strings.Replace(around, "%s", "t", 1),
		"WITH t AS ("+inner+") SELECT k, COUNT(*) FROM t WHERE n >= (SELECT MIN(n) + 1 FROM t) GROUP BY k",
		"SELECT status, SUM(t.amount), MAX(note) FROM (SELECT * FROM orders o"+g.where(own)+") t GROUP BY status",
		"SELECT shop_id, COUNT(*) FROM orders WHERE "+pick(g, "", "NOT ")+"EXISTS (SELECT 1 FROM (SELECT order_no AS no, qty FROM items) i "+
			"WHERE no = order_no AND qty > "+g.integer(5)+") GROUP BY shop_id")}
}

func (g *generator) narrowed() statement {
	buyer := pick(g, "u.name = «'apple'»", "u.city LIKE 'o%'", "u.level BETWEEN 1 AND 2", "u.city IS NOT NULL", "u.city IS NULL",
		"(u.level = 1 OR u.name = 'zoo')", "(u.level = 1 OR o.shop_id = 2)", "u.level NOT IN (0, 1)", "NOT (u.level <=> 0)",
		"p.price > u.level * 300")
	if !g.mysql {
		buyer = strings.Replace(buyer, "<=>", "IS", 1)
	}
	page := " ORDER BY " + pick(g, "u.id", "u.level DESC, u.id")
	limit := " LIMIT " + g.integer(9) + " OFFSET " + g.integer(9)
	return statement{kind: "narrowed", ordered: true, spelled: true, sql: pick(g,
		"SELECT o.order_no, u.name FROM "+g.withHome()+" WHERE "+buyer+" ORDER BY o.order_no"+pick(g, "", limit),
		"SELECT o.order_no FROM orders o JOIN users u ON u.name = o.note JOIN products p ON p.id = u.level WHERE p.price > «300» ORDER BY 1",
		"SELECT u.id, o.order_no FROM users u LEFT JOIN orders o ON o.user_id = u.id"+pick(g, "", " WHERE u.level < 2")+page+", o.order_no"+limit,
		"SELECT u.id, COUNT(o.order_no) FROM users u LEFT JOIN orders o ON o.user_id = u.id GROUP BY u.id"+page+limit,
		"SELECT u.id, (SELECT SUM(amount) FROM orders o WHERE o.user_id = u.id) FROM users u"+page+limit)}
}

func (g *generator) writeAcross() statement {
	s := new(scope).add("orders", "orders.")
	own := g.simpleCondition(s)
	buyers := "(SELECT id FROM users WHERE " + pick(g, "level > "+g.integer(3), "city = «'oslo'»", "name = «'nobody'»") + ")"
	chosen := " WHERE " + pick(g, "user_id IN "+buyers, "user_id NOT IN "+buyers+" AND "+own, "user_id = 2 AND shop_id IN "+buyers,
		"EXISTS (SELECT 1 FROM products p WHERE p.id = product_id AND p.price > amount)", "shop_id IN (SELECT qty FROM items WHERE user_id = 3)")
	set := pick(g, "amount = amount + 1", "note = (SELECT name FROM users u WHERE u.id = user_id)",
		"price = (SELECT MAX(p.price) FROM products p WHERE p.id <= product_id), status = 'paid'")
	sold := "(SELECT product_id, SUM(qty) AS n FROM items WHERE qty > " + g.integer(4) + " GROUP BY product_id) s"
	rollUp := "INSERT INTO dailies SELECT * FROM (SELECT shop_id, status, COUNT(*) AS n, SUM(price) AS total FROM orders WHERE " + own +
		" GROUP BY shop_id, status) s WHERE TRUE"
	const columns = "order_no, user_id, shop_id, status, note, code, amount, score, price, weight, token, created_at, paid_at"
	all := []string{
		"DELETE FROM orders" + chosen, "UPDATE orders SET " + set + chosen, "UPDATE orders SET " + set + " WHERE " + own,
		"DELETE FROM users WHERE id " + pick(g, "IN", "NOT IN") + " (SELECT user_id FROM orders WHERE " + own + ")",
		"UPDATE users SET level = (SELECT COUNT(*) FROM orders WHERE user_id = users.id AND " + own + ")",
		rollUp + g.either(" ON DUPLICATE KEY UPDATE orders = s.n", " ON CONFLICT DO NOTHING"),
		"INSERT INTO home_orders SELECT * FROM orders WHERE " + own + pick(g, "", " ORDER BY amount, order_no LIMIT "+g.integer(30)),
		"INSERT INTO old_orders SELECT * FROM orders" + chosen,
		"INSERT INTO old_orders (" + columns + ") SELECT " + strings.Replace(columns, "order_no", "order_no + 0", 1) + " FROM orders WHERE " +
			own,
		"INSERT INTO old_orders (order_no, user_id, shop_id, status, note, price) SELECT (id + 5000) * 4194304 + id % 16 * 4096, id, level, " +
			"'new', name, level * 1.25 FROM users WHERE id IN " + buyers,
		"INSERT INTO old_orders (order_no, user_id, shop_id, status) SELECT order_no, user_id, 1, status FROM orders WHERE " + own +
			fmt.Sprintf(" UNION ALL SELECT %d, 7, 2, 'paid'", number(7, 999)),
		fmt.Sprintf("INSERT INTO old_orders (order_no, user_id, shop_id, status, note) VALUES (%d, (SELECT id FROM users WHERE id = 7), "+
			"1 + (SELECT MAX(shop_id) FROM orders), 'new', (SELECT name FROM users WHERE id = "+g.integer(9)+"))", number(7, 999)),
	}
	onMySQL := []string{
		"UPDATE products p JOIN " + sold + " ON s.product_id = p.id SET p.price = p.price + s.n",
		"UPDATE orders JOIN users u ON u.id = user_id SET note = u.city, amount = amount + u.level WHERE " + own,
		"UPDATE orders LEFT JOIN products p ON p.id = product_id SET weight = p.price, p.category = 'sold' WHERE " + own,
		"UPDATE orders JOIN " + sold + " ON s.product_id = orders.product_id SET amount = s.n",
		"DELETE orders, i FROM orders JOIN users u ON u.id = orders.user_id LEFT JOIN items i ON i.order_no = orders.order_no WHERE u.level = 1",
		"DELETE p FROM products p LEFT JOIN orders ON product_id = p.id AND " + own + " WHERE order_no IS NULL",
		"DELETE FROM orders" + chosen + " ORDER BY amount DESC, order_no LIMIT " + g.integer(9),
		"INSERT INTO orders (order_no, user_id, shop_id, status, amount) " +
			"SELECT * FROM (SELECT MIN(order_no) AS no, user_id AS buyer, 1, 'new', " +
			"COUNT(*) AS n FROM orders o JOIN users u ON u.id = user_id GROUP BY user_id) s ON DUPLICATE KEY UPDATE amount = amount + s.n",
	}
	onSQLite := []string{
		"UPDATE products SET price = price + s.n FROM " + sold + " WHERE s.product_id = id",
		"UPDATE orders SET note = u.city, amount = amount + u.level FROM users u WHERE u.id = user_id AND " + own,
	}
	if !g.mysql {
		onMySQL = onSQLite
	}
	return statement{kind: "write across", writes: true, sql: pick(g, slices.Concat(all, onMySQL)...)}
}
