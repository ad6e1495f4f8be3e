package shard_test

import "strings"

// inHome is raw with the name of home's database in the place of each $.
func inHome(query string) call {
	return func(db q) (any, error) {
		return raw(strings.ReplaceAll(query, "$", db.Migrator().CurrentDatabase()))(db)
	}
}

// stepCalls are those that no shard can answer by itself. Package internal/suites/reports has many more.
func stepCalls() map[string]call {
	const several = " FROM orders WHERE user_id IN (1, 2)"
	return map[string]call{
		"Joins home":       orders(func(db q) q { return db.Joins("User").Where("user_id = 1") }),
		"from home":        raw("SELECT name FROM users, orders WHERE orders.user_id = 1 ORDER BY 1"),
		"subquery at home": where("user_id = 1 AND user_id IN (SELECT id FROM users)"),
		"subquery from home": list[User](func(db q) q {
			return db.Where("id IN (?)", db.Model(&Order{}).Select("user_id").Where("user_id = 1"))
		}),
		"home in its own WITH (MySQL)": raw(
			"WITH users AS (SELECT * FROM users) SELECT amount FROM orders JOIN users ON id = user_id WHERE user_id = 1 ORDER BY 1"),
		"home outside a WITH": raw(
			"SELECT (WITH users AS (SELECT 1) SELECT * FROM users) FROM orders WHERE user_id = 1 AND 1 IN (SELECT id FROM users)"),
		"IN TABLE (MySQL)":    where("user_id = 1 AND (1, order_no) IN (TABLE reviews)"),
		"IN a table (SQLite)": where("user_id = 1 AND (1, order_no) IN reviews"),
		"tables on two shards": raw(
			"SELECT a.amount x, b.amount y FROM orders a, orders b WHERE a.user_id = 1 AND b.user_id = 2 ORDER BY 1, 2"),
		"above the average":        scattered(where("amount > (SELECT AVG(amount) FROM orders)")),
		"the latest of two shards": where("order_no = (SELECT MAX(order_no)" + several + " AND deleted_at IS NULL)"),
		"a page of two shards": raw("SELECT qty FROM items JOIN (SELECT order_no"+
			several+" ORDER BY 1 LIMIT 3) t USING (order_no) WHERE id = ?", itemID(1, 1, 0)),
		"UNION of two shards": raw(
			"SELECT amount FROM orders WHERE user_id = 1 UNION SELECT amount FROM orders WHERE user_id = 2 ORDER BY 1"),
		"IN under OR keeps its WHERE": scattered(where("amount = 0 OR merchant_id IN (SELECT qty FROM items WHERE qty + 1 > orders.user_id)")),
		"an alias twice": scattered(raw(
			"SELECT COUNT(DISTINCT qty) FROM items t WHERE EXISTS (SELECT 1 FROM payments t WHERE t.user_id = t.qty)")),

		"AVG":                             raw("SELECT AVG(amount)" + several),
		"a sum in a formula":              raw("SELECT SUM(amount) + 1" + several),
		"derived quotients (MySQL)":       raw("SELECT SUM(x) FROM (SELECT user_id, amount/11 x" + several + ") t"),
		"twice derived quotients (MySQL)": raw("SELECT SUM(y) FROM (SELECT x + 1 AS y FROM (SELECT amount/11 x" + several + ") a) b"),
		"a sum's default":                 raw("SELECT COALESCE(SUM(amount), 5)" + several),
		"GROUP BY status":                 raw("SELECT status, COUNT(*)" + several + " GROUP BY status ORDER BY 1"),
		"fails: GROUP BY a column, not its alias (MySQL) (strict)": raw(
			"SELECT merchant_id AS user_id, COUNT(*)" + several + " GROUP BY user_id"),
		"ROLLUP (MySQL)":       raw("SELECT user_id, COUNT(*)" + several + " GROUP BY user_id WITH ROLLUP"),
		"HAVING alone":         raw("SELECT COUNT(*)" + several + " HAVING COUNT(*) > 5"),
		"DISTINCT text":        raw("SELECT DISTINCT status" + several + " ORDER BY 1"),
		"COUNT DISTINCT text":  raw("SELECT COUNT(DISTINCT status)" + several),
		"a window over shards": raw("SELECT ROW_NUMBER() OVER (ORDER BY amount)" + several),
		"by text":              raw("SELECT amount" + several + " ORDER BY status, amount"),
		"MAX of text":          raw("SELECT MAX(status)" + several),
		"by chance (MySQL)":    raw("SELECT user_id > 0" + several + " ORDER BY RAND() LIMIT 3"),
		"by an alias formula":  raw("SELECT -amount AS amount" + several + " ORDER BY amount + 1"),
		"an outer aggregate":   raw("SELECT (SELECT SUM(o.amount)) FROM orders o WHERE user_id IN (1, 2)"),
		"a limited derived":    raw("SELECT COUNT(*) FROM (SELECT 1" + several + " LIMIT 5) t"),

		"a key within WITH": raw(
			"WITH o AS (SELECT * FROM orders WHERE user_id = 1) SELECT amount, qty FROM o JOIN items i ON i.order_no = o.order_no ORDER BY 1, 2"),
		"a WITH read twice": raw("WITH o AS (SELECT order_no, amount" + several + ") " +
			"SELECT a.amount, qty, (SELECT MAX(amount) FROM o) FROM o a JOIN items USING (order_no) ORDER BY 1, 2"),
		"&& as AND (MySQL)":               where("user_id = 1 && amount > 0"),
		"by a signed position":            raw("SELECT amount" + several + " ORDER BY +1"),
		"by a collated position (SQLite)": raw("SELECT status, amount" + several + " ORDER BY 1 COLLATE NOCASE, - -2"),
		"groups by a signed position":     raw("SELECT merchant_id, COUNT(*)" + several + " GROUP BY +1 ORDER BY (+1) DESC"),
		"by an expression's name (MySQL)": raw("SELECT user_id, SUM(amount)" + several + " GROUP BY user_id ORDER BY `SUM(amount)` DESC"),
		"by that name in steps (MySQL)": raw("SELECT merchant_id, SUM(amount)" +
			several + " GROUP BY merchant_id ORDER BY `SUM(amount)` LIMIT 1"),
		"an escaped quote (MySQL)": raw(`SELECT status, COUNT(*), MIN(status) <> 'O\'Neil'` +
			several + ` AND status <> 'D\'Arcy' GROUP BY 1 ORDER BY 1`),
		"leading parentheses": raw("SELECT name, qty FROM ((orders o JOIN items i ON " +
			"i.order_no = o.order_no) JOIN users u ON u.id = o.user_id) WHERE user_id = 1 ORDER BY 2"),
		"tables in parentheses": raw(
			"SELECT name, qty FROM users u JOIN (orders o, items i) ON user_id = 1 AND i.order_no = o.order_no AND u.id = user_id ORDER BY 2"),
		"joins within a LEFT JOIN": raw(
			"SELECT amount, qty, cents FROM orders o LEFT JOIN (items i JOIN payments p ON p.order_no = i.order_no) " +
				"ON i.order_no = o.order_no AND qty > 1 WHERE o.user_id IN (1, 2) ORDER BY 1, 2"),
		"shards within a LEFT JOIN": scattered(raw(
			"SELECT u.id, COUNT(qty) FROM users u LEFT JOIN (orders o JOIN items i ON i.order_no = o.order_no AND qty > 3) " +
				"ON o.user_id = u.id GROUP BY u.id ORDER BY 1")),
		"home's name":         inHome("SELECT $.orders.amount, amount + 1 FROM $.orders WHERE $.orders.user_id IN (1, 2) ORDER BY 1"),
		"an integer for text": list[Payment](func(db q) q { return db.Where("pay_no = " + payNo(1)) }),
		"found rows of one shard (MySQL)": inTransaction(raw(
			"SELECT SQL_CALC_FOUND_ROWS amount FROM orders WHERE user_id = 1 ORDER BY 1 LIMIT 1"), raw("SELECT FOUND_ROWS()")),
		"found rows of two (MySQL)": inTransaction(
			raw("SELECT SQL_CALC_FOUND_ROWS * FROM orders JOIN items USING (order_no) WHERE user_id IN (1, 2) ORDER BY id LIMIT ?", 1),
			raw("SELECT FOUND_ROWS()")),
		"found groups (MySQL)": inTransaction(raw("SELECT SQL_CALC_FOUND_ROWS status, COUNT(*)"+several+" GROUP BY 1 ORDER BY 1 LIMIT 1"),
			raw("SELECT FOUND_ROWS()")),
		"the new row's alias (MySQL)": asked(nonAtomic, exec("INSERT INTO orders (order_no, user_id, amount) VALUES (?, 1, 7), (?, 2, 8) AS new "+
			"ON DUPLICATE KEY UPDATE amount = orders.amount + new.amount, user_id = new.user_id", no(1, 1), no(2, 9))),
		"its columns' aliases (MySQL)": exec("INSERT INTO orders (order_no, user_id, amount) VALUES (?, 2, 7) AS new (a, b, c) "+
			"ON DUPLICATE KEY UPDATE amount = c, user_id = new.b", no(2, 1)),

		"LIMIT on a write (MySQL)": asked(nonAtomic, exec("DELETE"+several+" ORDER BY amount LIMIT 3")),
		"INSERT SELECT":            exec("INSERT INTO outboxes (order_no, topic) SELECT order_no, 'x' FROM orders WHERE user_id = 1"),
		"INSERT, no columns":       exec("INSERT INTO outboxes VALUES (?, 'x')", no(1, 0)),
	}
}
