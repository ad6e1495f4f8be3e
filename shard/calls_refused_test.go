package shard_test

import (
	"fmt"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/shardgene/shardgene/shard"
)

func refusedCalls() map[error]map[string]call {
	const several = " FROM orders WHERE user_id IN (1, 2)"
	change := func(column string, value any) call {
		return write(func(db q) q { return db.Model(&Order{OrderNo: no(2, 0)}).Update(column, value) })
	}
	upsert := func(set m) call {
		return create(func() Order { return Order{OrderNo: no(2, 0), UserID: 2} },
			clause.OnConflict{Columns: []clause.Column{{Name: "order_no"}}, DoUpdates: clause.Assignments(set)})
	}
	replaceOrders := func(db q) (any, error) {
		return nil, db.Model(&User{ID: 2}).Association("Orders").Replace(&Order{Status: "extra"})
	}
	return map[error]map[string]call{
		shard.ErrNoShardKey: {
			"no condition":     orders(func(db q) q { return db }),
			"another column":   where("merchant_id = 1"),
			"a range":          where("user_id BETWEEN 1 AND 2"),
			"NOT":              where("NOT user_id = 1"),
			"NOT IN":           where("user_id NOT IN (1)"),
			"Or without a key": orders(func(db q) q { return db.Where("user_id = 1").Or("status = 'new'") }),
			"a leading Or": write(func(db q) q {
				return db.Unscoped().Model(&Order{OrderNo: no(1, 0)}).Where("amount > 0").Or("amount < 0").Update("amount", 1)
			}),
			"OR that GORM misses":   list[Item](func(db q) q { return db.Where("order_no = ?", no(1, 1)).Where("qty=1\nOR qty=2") }),
			"XOR (MySQL)":           where("user_id = 1 AND amount > 0 XOR amount > 100"),
			"|| as OR (MySQL)":      where("user_id = 1 AND amount > 0 || amount > 100"),
			"the AND of BETWEEN":    where("amount BETWEEN 0 AND user_id = 1"),
			"AND inside CASE":       where("CASE WHEN amount > 0 AND user_id = 1 AND amount > 1 THEN 0 ELSE 1 END"),
			"OR between two CASEs":  where("user_id = 1 AND CASE WHEN 1 THEN 1 END OR CASE WHEN 1 THEN 1 END"),
			"OR after a CASE":       where("user_id = 1 AND CASE WHEN 1 OR 0 THEN 1 END OR amount > 0"),
			"unequal tuples":        where("(user_id, amount) <> (1, 10)"),
			"an expression":         where("user_id = 1 + 1"),
			"a comparison of it":    where("user_id = 1 = 0"),
			"loose text":            where("user_id = ?", "1abc"),
			"a float":               where("order_no = ?", float64(no(1, 0))),
			"key only in the model": into(func(db q, n *int64) q { return db.Model(&Order{UserID: 1, OrderNo: no(1, 0)}).Count(n) }),
			"key only in HAVING":    raw("SELECT user_id FROM orders GROUP BY user_id HAVING user_id = 1"),
			"key only in a LEFT ON": raw("SELECT 1 FROM orders o LEFT JOIN items i ON i.order_no = o.order_no AND o.user_id = 1"),
			"a zero parent":         list[Payment](func(db q) q { return db.Where("order_no = 0") }),
			"Row":                   oneRow(func(db q) q { return db.Table("orders").Select("1, 2") }),
			"Rows":                  allRows(func(db q) q { return db.Table("orders") }),
			"last of a slice is new": write(func(db q) q {
				return db.Model(&[]Order{{OrderNo: no(1, 0)}, {}}).Where("amount > 0").Update("amount", 1)
			}),
			"global Update, allowed": write(func(db q) q {
				return db.Session(&gorm.Session{AllowGlobalUpdate: true}).Model(&Order{}).Update("amount", 1)
			}),
			"only non-atomic":        asked(nonAtomic, exec("DELETE FROM items")),
			"Create":                 create(func() Order { return Order{} }),
			"Create, key omitted":    with(newOrder(1), func(db q, o *Order) q { return db.Omit("UserID").Create(o) }),
			"raw INSERT, no number":  exec("INSERT INTO orders (user_id) VALUES (1)"),
			"INSERT SET, no number":  exec("INSERT INTO orders SET user_id = 1"),
			"INSERT SET, a column":   exec("INSERT INTO orders SET order_no = ?, amount = 2, user_id = amount", no(2, 9)),
			"raw INSERT, expression": exec("INSERT INTO orders (order_no, user_id) VALUES (?, 1 + 1)", no(2, 9)),
			"ignored in a transaction": inTransaction(
				create(newOrder(1)), ignoringError(exec("UPDATE orders SET amount = 1 WHERE status = 'new'"))),
		},
		shard.ErrGeneMismatch: {
			"another's number": create(func() Order { return Order{UserID: 1, OrderNo: no(5, 9)} }),
			"raw INSERT":       exec("INSERT INTO items (id, order_no) VALUES (?, ?)", no(1, 9), no(2, 0)),
			"INSERT SET":       exec("INSERT INTO items SET id = ?, order_no = ?", no(1, 9), no(2, 0)),
			"a child's key": create(
				func() Order { return Order{UserID: 1, Payment: &Payment{UserID: 2}} }),
			"Save with another's item": loaded(func(db q, o *Order) error {
				o.Amount, o.Items = 99, []Item{{ID: itemID(3, 1, 0)}}
				return db.Save(o).Error
			}),
			"Append another's item": loaded(func(db q, o *Order) error {
				return db.Model(o).Association("Items").Append(&Item{ID: itemID(3, 1, 0)})
			}),
		},
		shard.ErrKeyChange: {
			"Update":               change("user_id", 3),
			"Update, same shard":   change("user_id", 6),
			"Update the number":    change("order_no", no(3, 9)),
			"Update by expression": change("user_id", gorm.Expr("user_id + 1")),
			"Update to NULL":       change("user_id", nil),
			"Save":                 loaded(func(db q, o *Order) error { o.UserID = 3; return db.Save(o).Error }),
			"rows of two genes":    exec("UPDATE orders SET user_id = 1 WHERE user_id IN (1, 5)"),
			"INSERT SET, upsert":   exec("INSERT INTO orders SET order_no = ?, user_id = 2 ON DUPLICATE KEY UPDATE user_id = 3", no(2, 0)),
			"a subquery's two genes": exec(
				"UPDATE items SET order_no = ? WHERE order_no = (SELECT MAX(order_no) FROM orders WHERE user_id IN (1, 5))", no(1, 0)),
			"Exec, qualified": exec("UPDATE orders o SET o.USER_ID = 3 WHERE order_no = ?", no(2, 0)),
			"a parent":        write(func(db q) q { return db.Model(&Item{ID: itemID(2, 1, 0)}).Update("order_no", no(3, 0)) }),
			"upsert":          upsert(m{"user_id": 3}),
			"renamed columns": exec("INSERT INTO orders SET order_no = ?, user_id = 2, amount = 7 AS excluded(order_no, amount, user_id) "+
				"ON DUPLICATE KEY UPDATE user_id = excluded.user_id", no(2, 1)),
			"swapped columns": exec(
				"INSERT INTO orders (order_no, user_id, amount) VALUES (?, 2, 7) AS new (a, b, c) ON DUPLICATE KEY UPDATE user_id = c", no(2, 1)),
			"Replace a user's orders":                  replaceOrders,
			"Replace a user's orders in a transaction": inTransaction(replaceOrders),
			"Replace with FullSaveAssociations": func(db q) (any, error) {
				return replaceOrders(db.Session(&gorm.Session{FullSaveAssociations: true}))
			},
			"Replace two users' orders": func(db q) (any, error) {
				return nil, db.Model(&[]User{{ID: 1}, {ID: 17}}).Association("Orders").Replace(&Order{Status: "extra"}, &Order{Status: "extra"})
			},
			"children of an ignored row": create(
				func() Order { return Order{UserID: 2, Ref: new("r1"), Items: []Item{{}}} }, clause.OnConflict{DoNothing: true}),
			"upsert by expression": upsert(m{"user_id": gorm.Expr("amount")}),
		},
		shard.ErrCrossShardWrite: {
			"a batch":                   create(newOrders(1, 2)),
			"Update":                    exec("UPDATE orders SET amount = 1 WHERE user_id IN (1, 2)"),
			"Scatter alone":             scattered(exec("DELETE FROM items WHERE qty > 0")),
			"two shards":                inTransaction(create(newOrder(1)), create(newOrder(2))),
			"a shard, then home":        inTransaction(create(newOrder(1)), exec("UPDATE users SET items = 2")),
			"home, then a shard":        inTransaction(exec("UPDATE users SET items = 2"), ignoringError(create(newOrder(1)))),
			"a lock elsewhere (MySQL)":  inTransaction(create(newOrder(1)), raw("SELECT 1 FROM orders WHERE user_id = 2 FOR UPDATE")),
			"two locks at once (MySQL)": inTransaction(raw("SELECT 1" + several + " LOCK IN SHARE MODE")),
			"CreateInBatches (default transaction)": with(
				newOrders(1, 2), func(db q, o *[]Order) q { return db.CreateInBatches(o, 1) }),
			"a new user too (default transaction)":    create(func() Order { return Order{User: &User{ID: 30}} }),
			"a user and orders (default transaction)": create(func() User { return User{ID: 30, Orders: []Order{{}}} }),
			"a changed user (default transaction)": loaded(func(db q, o *Order) error {
				o.User.Name = "other"
				return db.Session(&gorm.Session{FullSaveAssociations: true}).Save(o).Error
			}, "User"),
		},
		shard.ErrCrossShardJoin: {
			"a lock at home too (MySQL)": raw("SELECT name FROM users, orders WHERE orders.user_id = 1 FOR UPDATE"),
			"on another column":          raw("SELECT 1 FROM orders o JOIN items i ON i.qty = o.amount WHERE o.user_id = 1"),
			"key to number":              raw("SELECT 1 FROM orders o JOIN items i ON i.order_no = o.user_id WHERE o.user_id = 1"),
			"text to integer":            raw("SELECT 1 FROM orders o JOIN payments p ON p.pay_no = o.order_no WHERE o.user_id = 1"),
			"on optional parents":        raw("SELECT 1 FROM payments a JOIN payments b ON a.order_no = b.order_no WHERE a.user_id = 1"),
			"tied only by OR":            raw("SELECT 1 FROM orders o JOIN items i ON i.order_no = o.order_no OR i.qty = 1 WHERE o.user_id = 1"),
			"a LEFT JOIN between": raw("SELECT 1 FROM orders a CROSS JOIN orders b LEFT " +
				"JOIN items i ON i.order_no = a.order_no AND i.order_no = b.order_no WHERE a.user_id = 1"),
			"a keyless subquery":      where("user_id = 1 AND amount > (SELECT AVG(amount) FROM orders)"),
			"a limited subquery":      where("user_id = 1 AND order_no IN (SELECT * FROM (SELECT order_no FROM items LIMIT 3) t)"),
			"a formula of a subquery": where("order_no = (SELECT MAX(order_no) + 4096 FROM orders WHERE user_id = 1)"),
			"an aggregate's second gene": raw(
				"SELECT 1 FROM (SELECT MIN(order_no) a, MAX(order_no) b FROM orders WHERE user_id IN (1, 5)) t JOIN items ON order_no = b"),
			"NOT IN with NULLs": where("user_id = 1 AND order_no NOT IN (SELECT order_no FROM items)"),
		},
		shard.ErrCannotMerge: {
			"a sum of quotients (MySQL)": raw("SELECT SUM(price / 1.13)" + several),
			"a sum of averages (MySQL)":  raw("SELECT SUM((SELECT AVG(qty) FROM items WHERE items.order_no = orders.order_no))" + several),
			"a backslash (MySQL)": asked(nonAtomic, exec(fmt.Sprintf(
				`INSERT IGNORE INTO orders (order_no, user_id, status) VALUES (%d,1,'a\'),(%d,3,'\\'),(%d,5,'),(%d,2,0x41) -- ')`,
				no(1, 8), no(3, 8), no(5, 8), no(2, 8)))),
		},
		shard.ErrUnsupported: {
			"two statements":     exec("UPDATE orders SET amount = 1 WHERE user_id = 1; DELETE FROM orders"),
			"executable comment": where("user_id = 1 /*!50000 OR 1 */"),
			"backslash (MySQL)":  where(`user_id = 1 AND status <> 'a\' OR 1 -- '`),
			"? in a literal":     where("status <> '?' AND user_id = ?", 1, 2),
			"a database's name":  raw("SELECT 1 FROM archive.orders WHERE user_id = 1"),
			"nested joins":       raw("SELECT 1 FROM users RIGHT JOIN (orders, items) ON user_id = 1"),
			"a number and text":  list[Payment](func(db q) q { return db.Where("user_id = 1 AND pay_no BETWEEN ? AND ?", 1, "9") }),
			"a tuple assignment": exec("UPDATE orders SET (user_id, amount) = (3, 1) WHERE user_id = 2"),
			"the rowid":          exec("UPDATE orders SET _rowid = 5 WHERE user_id = 2"),
			"DDL":                exec("DROP TABLE IF EXISTS nothing, orders"),
			"root AutoMigrate":   func(db q) (any, error) { return nil, db.AutoMigrate(&Order{}) },
			"SET (MySQL)":        inTransaction(exec("SET @n = 1"), where("user_id = 1")),
			"db.Connection": func(db q) (any, error) {
				return nil, db.Connection(func(tx q) error { return tx.First(&Order{}, no(1, 0)).Error })
			},
		},
	}
}
