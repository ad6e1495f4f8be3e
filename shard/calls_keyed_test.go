package shard_test

// keyedCalls have a key that is stated in a less common way.
func keyedCalls() map[string]call {
	const (
		latest = "(SELECT MAX(order_no) FROM orders WHERE user_id = ? AND deleted_at IS NULL)"
		page   = "(SELECT order_no, amount FROM orders WHERE user_id = ? ORDER BY order_no DESC LIMIT 2) t"
		items  = "SELECT i.id, i.qty FROM items i "
		byID   = " ORDER BY i.id"
	)
	return map[string]call{
		"an escaped quote (MySQL)":      where(`user_id = 2 AND status <> 'it\'s'`),
		"two escaped quotes (MySQL)":    where(`status <> 'it\'s' AND user_id IN (2, 6) AND status <> 'he\'s'`),
		"a name after a digit (MySQL)":  raw("SELECT SUM(amount) AS 7d_total FROM orders WHERE user_id = 2"),
		"merged by such a name (MySQL)": raw("SELECT 1o.amount 7d FROM orders 1o WHERE 1o.user_id IN (2, 3) ORDER BY 7d DESC"),
		"OR inside CASE":                where("user_id = 2 AND CASE WHEN amount > 20 OR score < 9 THEN 1 ELSE 0 END = 1"),
		"BETWEEN inside CASE":           where("CASE WHEN amount BETWEEN 1 AND 500 THEN 1 END AND user_id = 2"),
		"OR around CASE":                where("user_id = 1 OR CASE WHEN amount > 0 OR 0 THEN 1 END AND user_id = 2 OR user_id = 3"),
		"equal tuples":                  where("(ref, user_id) = (?, ?)", "r1", 2),
		"equal rows, reversed (MySQL)":  where("ROW(?, ?) = ROW(user_id, ref)", 2, "r1"),
		"tied by tuples":                raw(items + "JOIN orders o ON (o.order_no, 1) = (i.order_no, 1) WHERE user_id IN (2, 3)" + byID),
		"the latest order":              where("order_no = "+latest, 2),
		"the latest order's items":      raw(items+"WHERE "+latest+" = order_no"+byID, 2),
		"the first by LIMIT":            where("order_no = (SELECT order_no FROM orders WHERE user_id = 2 ORDER BY order_no LIMIT 1)"),
		"the latest of each status":     where("order_no IN (SELECT MAX(order_no) FROM orders WHERE user_id = 2 GROUP BY status)"),
		"the first of two users":        where("order_no = (SELECT MIN(order_no) FROM orders WHERE user_id IN (1, 5))"),
		"the first of each, correlated": where(
			"order_no = (SELECT MIN(order_no) FROM orders o WHERE o.user_id = orders.user_id AND o.user_id IN (1, 2, 3))"),
		"empty: the latest of nobody":  where("order_no = "+latest, 99),
		"empty: the latest of another": where("user_id = 1 AND order_no = "+latest, 2),
		"joined to a page":             raw(items+"JOIN "+page+" USING (order_no)"+byID, 2),
		"a page, joined": raw("SELECT t.amount, i.id FROM "+page+
			" LEFT JOIN items i ON i.order_no = t.order_no ORDER BY t.order_no, i.id", 2),
		"IN a page": raw(items+"WHERE order_no IN (SELECT order_no FROM "+page+")"+byID, 2),
		"a page under RIGHT JOIN": raw("SELECT COUNT(*) FROM orders a RIGHT JOIN (SELECT o.amount FROM "+page+
			" JOIN orders o USING (order_no) WHERE o.user_id = 2) d ON a.amount > 0 WHERE a.user_id = 2", 2),
		"joined to the latest": raw(items +
			"JOIN (SELECT MAX(order_no) n FROM orders WHERE user_id = 2 GROUP BY status) t ON t.n = i.order_no" + byID),
		"joined to a ranking": raw(items +
			"JOIN (SELECT order_no, RANK() OVER (ORDER BY order_no DESC) r FROM orders WHERE user_id = 2) t USING (order_no) WHERE r < 3" + byID),

		"UPDATE of the latest": exec("UPDATE items SET qty = 77 WHERE order_no = "+latest, 2),
		"DELETE of a page":     exec("DELETE FROM items WHERE order_no IN (SELECT order_no FROM "+page+")", 2),
		"INSERT SET (MySQL)":   exec("INSERT INTO orders SET amount = ? + 1, orders.user_id = ?, order_no = ?", 4, 2, no(2, 8)),
		"REPLACE SET (MySQL)":  exec("REPLACE items SET id = ?, order_no = ?, qty = 9", itemID(2, 1, 0), no(2, 1)),
		"upsert by SET (MySQL)": exec(
			"INSERT orders SET order_no = ?, user_id = 2, amount = 5 AS new ON DUPLICATE KEY UPDATE amount = orders.amount + new.amount", no(2, 1)),
		"qualified INSERT (MySQL)": exec("INSERT INTO orders (orders.order_no, orders.user_id) VALUES (?, 2)", no(2, 8)),
		"keyed in a transaction": inTransaction(
			create(newOrder(2)), exec("INSERT INTO items (id, order_no) VALUES (?, ?)", no(2, 8), no(2, 0)), where("order_no = "+latest, 2)),
	}
}
