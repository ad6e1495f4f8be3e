package shard_test

import (
	"context"
	"database/sql"
	"errors"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/shardgene/shardgene/orderno"
)

var errDeclined = errors.New("declined")

// write returns the number of rows affected.
func write(do func(q) q) call {
	return func(db q) (any, error) {
		result := do(db)
		return result.RowsAffected, result.Error
	}
}

func exec(query string, args ...any) call {
	return write(func(db q) q { return db.Exec(query, args...) })
}

// with returns the value as the call leaves it, and the rows affected.
func with[T any](build func() T, do func(q, *T) q) call {
	return func(db q) (any, error) {
		value := build()
		result := do(db, &value)
		return []any{value, result.RowsAffected}, result.Error
	}
}

func create[T any](build func() T, clauses ...clause.Expression) call {
	return with(build, func(db q, value *T) q { return db.Clauses(clauses...).Create(value) })
}

func newOrder(user int64) func() Order {
	return func() Order { return Order{UserID: user, Status: "new", Items: []Item{{SKU: "a"}, {SKU: "b"}}} }
}

func newOrders(users ...int64) func() []Order {
	return func() (batch []Order) {
		for _, user := range users {
			batch = append(batch, newOrder(user)())
		}
		return batch
	}
}

// loaded runs do on user 2's third order, which has two items.
func loaded(do func(q, *Order) error, preloads ...string) call {
	return func(db q) (any, error) {
		var order Order
		query := db
		for _, name := range preloads {
			query = query.Preload(name)
		}
		if err := query.First(&order, no(2, 2)).Error; err != nil {
			return nil, err
		}
		err := do(db, &order)
		return order, err
	}
}

func asked(hint func(q) q, c call) call { return func(db q) (any, error) { return c(hint(db)) } }

func writeCalls() map[string]call {
	ctx := context.Background()
	mine := func(db q) q { return db.Model(&Order{}).Where("user_id = ?", 2) }
	existing := func() Order { return Order{OrderNo: no(2, 1), UserID: 2, Status: "again", Amount: 7} }
	byNumber := []clause.Column{{Name: "order_no"}}
	return map[string]call{
		"Create":                create(func() Order { return Order{UserID: 9} }),
		"Create with children":  create(func() Order { o := newOrder(2)(); o.Payment = &Payment{UserID: 2}; return o }),
		"Create with a number":  create(func() Order { return Order{UserID: 2, OrderNo: no(2, 9)} }),
		"Create, key from hook": create(func() Order { return Order{Buyer: "user3", Items: []Item{{}}} }),
		"Create a child":        create(func() Item { return Item{OrderNo: no(3, 0)} }),
		"Create without parent": create(func() Payment { return Payment{UserID: 3} }),
		"Create, Omit":          with(newOrder(2), func(db q, o *Order) q { return db.Omit("Status", "Items").Create(o) }),
		"Create, Select":        with(newOrder(2), func(db q, o *Order) q { return db.Select("OrderNo", "UserID").Create(o) }),
		"Create a batch":        create(newOrders(1, 5, 17)),
		"Create pointers":       create(func() []*Order { return []*Order{{UserID: 2}, {UserID: 6}} }),
		"CreateInBatches":       with(newOrders(2, 6, 2), func(db q, o *[]Order) q { return db.CreateInBatches(o, 2) }),
		"Create a map": with(func() m { return m{"user_id": 2, "amount": 1} },
			func(db q, v *m) q { return db.Model(&Order{}).Create(*v) }),
		"Create maps, no model": write(func(db q) q { return db.Table("orders").Create([]m{{"user_id": 2}, {"user_id": 6}}) }),
		"fails: duplicate":      create(existing),
		"fails: duplicate ref":  create(func() Order { return Order{UserID: 2, Ref: new("r1")} }),
		"fails: check":          create(func() Order { return Order{UserID: 2, Amount: -1} }),
		"upsert, nothing":       create(existing, clause.OnConflict{DoNothing: true}),
		"upsert, all":           create(existing, clause.OnConflict{UpdateAll: true}),
		"upsert, no conflict":   create(newOrder(2), clause.OnConflict{UpdateAll: true}),
		"upsert, columns": create(existing,
			clause.OnConflict{Columns: byNumber, DoUpdates: clause.AssignmentColumns([]string{"status", "user_id"})}),
		"upsert, qualified": create(existing,
			clause.OnConflict{Columns: byNumber, DoUpdates: clause.Assignments(m{"amount": gorm.Expr("orders.amount + ?", 1)})}),
		"upsert, key, same gene": create(existing, clause.OnConflict{Columns: byNumber, DoUpdates: clause.Assignments(m{"user_id": 18})}),
		"INSERT IGNORE (MySQL)":  create(existing, clause.Insert{Modifier: "IGNORE"}),
		"OR IGNORE (SQLite)":     create(existing, clause.Insert{Modifier: "OR IGNORE"}),
		"raw INSERT":             exec("INSERT INTO orders (order_no, user_id, amount) VALUES (?, 2, 1 + 1), (?, ?, 3)", no(2, 8), no(6, 8), "6"),
		"DEFAULT parent (MySQL)": exec("INSERT INTO payments (id, pay_no, user_id, order_no) VALUES (?, ?, 2, DEFAULT)",
			no(2, 8), no(2, 9).String()),
		"raw REPLACE": exec("REPLACE INTO items (id, order_no, qty) VALUES (?, ?, 9)", itemID(2, 1, 0), no(2, 1)),
		"row alias (MySQL)": exec(
			"INSERT INTO orders (order_no, user_id) VALUES (?, 18) AS new ON DUPLICATE KEY UPDATE user_id = new.user_id", no(2, 1)),

		"Save new":        with(newOrder(3), func(db q, o *Order) q { return db.Save(o) }),
		"Save loaded":     loaded(func(db q, o *Order) error { o.Status = "sent"; return db.Save(o).Error }),
		"Save unchanged":  loaded(func(db q, o *Order) error { return db.Save(o).Error }, "Items"),
		"Save absent":     with(func() Order { return Order{OrderNo: no(2, 9), UserID: 2} }, func(db q, o *Order) q { return db.Save(o) }),
		"Save a slice":    with(func() []Order { return []Order{existing(), {UserID: 6}} }, func(db q, o *[]Order) q { return db.Save(o) }),
		"Save, same gene": loaded(func(db q, o *Order) error { o.UserID = 18; return db.Save(o).Error }),
		"Save, zero parent": with(func() Payment {
			return Payment{ID: uint64(no(2, 0) + 8), PayNo: payNo(2), UserID: 2}
		}, func(db q, p *Payment) q { return db.Save(p) }),
		"Save composite":   with(func() Outbox { return Outbox{OrderNo: no(2, 0), Topic: "t"} }, func(db q, o *Outbox) q { return db.Save(o) }),
		"Update":           write(func(db q) q { return mine(db).Update("status", "x") }),
		"Update the model": loaded(func(db q, o *Order) error { return db.Model(o).Update("amount", gorm.Expr("amount + ?", 1)).Error }),
		"Updates struct":   loaded(func(db q, o *Order) error { return db.Model(o).Updates(Order{Status: "x", UserID: 2}).Error }),
		"Updates map":      write(func(db q) q { return mine(db).Updates(m{"score": nil, "user_id": gorm.Expr("user_id")}) }),
		"UpdateColumn":     write(func(db q) q { return mine(db).UpdateColumn("amount", 3) }),
		"Update a slice": write(func(db q) q {
			return db.Model(&[]Order{{OrderNo: no(1, 0)}, {OrderNo: no(5, 0)}}).Update("status", "x")
		}),
		"Update, subquery": write(func(db q) q {
			return mine(db).Update("score", db.Model(&Item{}).Select("SUM(qty)").Where("items.order_no = orders.order_no"))
		}),
		"Update, LIMIT (MySQL)": write(func(db q) q { return mine(db).Order("amount").Limit(1).Update("status", "x") }),
		"Update, JOIN (MySQL)":  exec("UPDATE items JOIN orders o ON o.order_no = items.order_no SET items.qty = o.amount WHERE o.user_id = 2"),
		"Update, FROM (SQLite)": exec("UPDATE items SET qty = o.amount FROM orders o WHERE o.order_no = items.order_no AND o.user_id = 2"),
		"RETURNING (SQLite)":    raw("UPDATE orders SET amount = 5 WHERE order_no = ? RETURNING orders.ref", no(2, 1)),
		"move to own order":     write(func(db q) q { return db.Model(&Item{ID: itemID(1, 1, 0)}).Update("order_no", no(17, 0)) }),
		"empty: Update nothing": write(func(db q) q { return mine(db).Where("order_no = ?", no(3, 0)).Update("status", "x") }),
		"fails: global Update":  write(func(db q) q { return db.Model(&Order{}).Update("status", "x") }),
		"Exec":                  exec("UPDATE orders SET amount = amount * 2 WHERE user_id = ? AND status = ?", 2, "new"),

		"soft Delete":          loaded(func(db q, o *Order) error { return db.Delete(o).Error }),
		"hard Delete":          write(func(db q) q { return db.Unscoped().Delete(&Order{}, no(2, 3)) }),
		"Delete by key":        write(func(db q) q { return db.Where("user_id = 2").Delete(&Payment{}) }),
		"Delete a slice":       write(func(db q) q { return db.Delete(&[]Item{{ID: itemID(1, 1, 0)}, {ID: itemID(5, 1, 0)}}) }),
		"Delete with children": loaded(func(db q, o *Order) error { return db.Select("Items").Delete(o).Error }),
		"Delete, subquery":     exec("DELETE FROM items WHERE order_no IN (SELECT order_no FROM orders WHERE user_id = ?)", 2),
		"Delete, JOIN (MySQL)": exec("DELETE items FROM items JOIN orders USING (order_no) WHERE user_id = 2"),
		"fails: global Delete": write(func(db q) q { return db.Delete(&Item{}) }),

		"FirstOrCreate finds": into(func(db q, o *Order) q {
			return db.Where(Order{UserID: 2, Status: "Paid"}).Assign(Order{Amount: 9}).FirstOrCreate(o)
		}),
		"FirstOrCreate creates": into(func(db q, o *Order) q { return db.Attrs(Order{Amount: 9}).FirstOrCreate(o, Order{UserID: 9}) }),
		"generics Create": func(db q) (any, error) {
			order := newOrder(3)()
			err := gorm.G[Order](db).Create(ctx, &order)
			return order, err
		},
		"generics Update": func(db q) (any, error) { return gorm.G[Order](db).Where("user_id = 3").Update(ctx, "status", "x") },
		"generics Delete": func(db q) (any, error) { return gorm.G[Order](db).Where("order_no = ?", no(3, 0)).Delete(ctx) },

		"non-atomic batch":       asked(nonAtomic, create(newOrders(1, 2, 5, 3, 2))),
		"a write by way of home": exec("UPDATE orders SET amount = 1 WHERE user_id = 1 AND user_id IN (SELECT id FROM users)"),
		"a write by way of another shard": exec(
			"DELETE FROM items WHERE order_no = ? AND qty NOT IN (SELECT amount FROM orders WHERE user_id = 2)", no(1, 1)),
		"INSERT into home": exec("INSERT INTO reviews (order_id) SELECT MAX(order_no) FROM orders WHERE user_id IN (1, 2)"),
		"non-atomic upsert": asked(nonAtomic,
			create(func() []Order { return []Order{existing(), {UserID: 3}} }, clause.OnConflict{UpdateAll: true})),
		"non-atomic Update": asked(nonAtomic, write(func(db q) q { return db.Model(&Order{}).Where("user_id IN (1, 2)").Update("status", "x") })),
		"non-atomic Delete": asked(nonAtomic, scattered(write(func(db q) q { return db.Where("sku = 'sku1'").Delete(&Item{}) }))),
		"fails: non-atomic batch with a duplicate": asked(nonAtomic,
			create(func() []Order { return []Order{{UserID: 1}, existing(), {UserID: 3}} })),
	}
}

func associationCalls() map[string]call {
	items := func(db q, o *Order) *gorm.Association { return db.Model(o).Association("Items") }
	byID := func(db q) q { return db.Order("id") }
	byNumber := func(db q) q { return db.Order("order_no") }
	return map[string]call{
		"Preload children":   orders(func(db q) q { return db.Preload("Items", byID).Preload("Payment").Where("user_id IN (2, 3)") }),
		"Preload, condition": orders(func(db q) q { return db.Preload("Items", "sku = ?", "sku1").Where("user_id = 2") }),
		"Preload into home":  orders(func(db q) q { return db.Preload(clause.Associations).Where("user_id = 2") }),
		"Preload from home":  list[User](func(db q) q { return db.Preload("Orders", byNumber).Preload("Orders.Items", byID).Order("id") }),
		"Preload a parent":   list[Review](func(db q) q { return db.Preload("Order.User").Order("id") }),
		"generics Preload": func(db q) (any, error) {
			return gorm.G[Order](db).Preload("Items", func(db gorm.PreloadBuilder) error { db.LimitPerRecord(1); return nil }).
				Where("user_id = 2").Order("ref").Find(context.Background())
		},
		"Association Find": loaded(func(db q, o *Order) error { return db.Model(o).Order("id").Association("Items").Find(&o.Items) }),
		"Association of a user": func(db q) (any, error) {
			association := db.Model(&User{ID: 2}).Association("Orders")
			return association.Count(), association.Error
		},
		"Association to home": loaded(func(db q, o *Order) error { o.User = &User{}; return db.Model(o).Association("User").Find(o.User) }),
		"Append":              loaded(func(db q, o *Order) error { return items(db, o).Append(&Item{SKU: "c"}) }),
		"Append to a user": write(func(db q) q {
			return &gorm.DB{RowsAffected: 1, Error: db.Model(&User{ID: 2}).Association("Orders").Append(&Order{})}
		}),
		"Replace":            loaded(func(db q, o *Order) error { return items(db, o).Replace(&Item{SKU: "c"}) }),
		"Replace, Unscoped":  loaded(func(db q, o *Order) error { return items(db, o).Unscoped().Replace(&Item{SKU: "c"}) }),
		"Clear":              loaded(func(db q, o *Order) error { return items(db, o).Clear() }),
		"Association Delete": loaded(func(db q, o *Order) error { return items(db, o).Delete(&Item{ID: itemID(2, 2, 0)}) }),
		"FullSaveAssociations": loaded(func(db q, o *Order) error {
			o.Items[0].Qty, o.Items = 50, append(o.Items, Item{SKU: "c"})
			return db.Session(&gorm.Session{FullSaveAssociations: true}).Save(o).Error
		}, "Items"),
		"Save, Omit the user":       loaded(func(db q, o *Order) error { o.Amount++; return db.Omit("User").Save(o).Error }, "User"),
		"Update with a loaded user": loaded(func(db q, o *Order) error { return db.Model(o).Update("status", "x").Error }, "User"),
		"Save with a loaded user":   loaded(func(db q, o *Order) error { o.Amount++; return db.Save(o).Error }, "User", "Items"),
		"Save with a loaded order": func(db q) (any, error) {
			var review Review
			if err := db.Preload("Order").First(&review, 2).Error; err != nil {
				return nil, err
			}
			return review, db.Save(&review).Error
		},
		"Update a user with loaded orders": func(db q) (any, error) {
			var user User
			if err := db.Preload("Orders", byNumber).Preload("Orders.Items", byID).First(&user, 2).Error; err != nil {
				return nil, err
			}
			return user, db.Model(&user).Update("name", "other").Error
		},
		"non-atomic user with orders": asked(nonAtomic, create(func() User { return User{ID: 30, Orders: []Order{{}, {}}} })),
	}
}

// inTransaction runs calls in one transaction, and returns all their results.
func inTransaction(calls ...call) call {
	return func(db q) (any, error) {
		var results []any
		err := db.Transaction(func(tx q) error {
			for _, c := range calls {
				result, err := c(tx)
				if results = append(results, result); err != nil {
					return err
				}
			}
			return nil
		})
		return results, err
	}
}

func decline(q) (any, error) { return nil, errDeclined }

func ignoringError(c call) call {
	return func(db q) (any, error) {
		_, _ = c(db)
		return nil, nil
	}
}

func transactionCalls() map[string]call {
	place, placeOther := create(newOrder(2)), create(newOrder(6))
	prepared := func(db q) q { return db.Session(&gorm.Session{PrepareStmt: true}) }
	savepoint := write(func(db q) q { return db.SavePoint("a") })
	rollBack := write(func(db q) q { return db.RollbackTo("a") })
	release := func(db q) (any, error) { return nil, db.Exec("RELEASE SAVEPOINT a").Error }
	checkout := func(db q) (any, error) {
		order := newOrder(2)()
		if err := db.Create(&order).Error; err != nil {
			return nil, err
		}
		return order, db.Create(&Outbox{OrderNo: order.OrderNo, Topic: "created"}).Error
	}
	lock := func(id orderno.ID) call {
		return into(func(db q, o *Order) q { return db.Clauses(clause.Locking{Strength: "UPDATE"}).First(o, id) })
	}
	return map[string]call{
		"order, items and outbox":      inTransaction(checkout),
		"fails: all three rolled back": inTransaction(checkout, decline),
		"two users of a shard":         inTransaction(place, placeOther),
		"reads its own write":          inTransaction(place, where("user_id = 2"), scattered(orders(func(db q) q { return db }))),
		"reads home and other shards":  inTransaction(list[User](func(db q) q { return db.Order("id") }), where("user_id = 3"), place),
		"writes home, reads shards":    inTransaction(exec("UPDATE users SET items = 2"), where("user_id IN (1, 2, 3)")),
		"lock, then write":             inTransaction(lock(no(2, 0)), exec("UPDATE orders SET amount = 1 WHERE order_no = ?", no(2, 0))),
		"a write that matches nothing": inTransaction(exec("DELETE FROM orders WHERE user_id IN (NULL)"), create(newOrder(3))),
		"nested, kept":                 inTransaction(place, inTransaction(placeOther)),
		"nested, undone":               inTransaction(place, ignoringError(inTransaction(placeOther, decline)), place),
		"savepoint with a digit first (MySQL)": inTransaction(place,
			write(func(db q) q { return db.SavePoint("1st") }), placeOther, write(func(db q) q { return db.RollbackTo("1st") })),
		"non-atomic, last insert id (MySQL)": asked(nonAtomic, inTransaction(
			exec("UPDATE users SET items = 2"), place, exec("UPDATE users SET items = LAST_INSERT_ID(8)"), raw("SELECT LAST_INSERT_ID()"))),
		"savepoint before any shard":            inTransaction(savepoint, place, rollBack, placeOther),
		"savepoint used twice (unprepared)":     inTransaction(place, savepoint, place, rollBack, place, rollBack, release),
		"fails: unknown savepoint (unprepared)": inTransaction(place, exec("ROLLBACK TO SAVEPOINT b")),
		"ignored duplicate": inTransaction(ignoringError(create(func() Order { return Order{OrderNo: no(2, 0), UserID: 2} })),
			place),
		"fails: prepared, rolled back":         inTransaction(asked(prepared, place), decline),
		"prepared from the start (unprepared)": asked(prepared, inTransaction(place, inTransaction(placeOther))),
		"no table (MySQL)": inTransaction(exec("UPDATE orders SET amount = LAST_INSERT_ID(7) WHERE user_id = 2"),
			raw("SELECT LAST_INSERT_ID()")),
		"no table (SQLite)":           inTransaction(exec("UPDATE orders SET amount = 7 WHERE user_id = 2"), raw("SELECT changes()")),
		"SET at home (MySQL)":         inTransaction(exec("SET @n = 4"), exec("UPDATE users SET items = @n")),
		"non-atomic, home and shards": asked(nonAtomic, inTransaction(exec("UPDATE users SET items = 2"), place, create(newOrder(3)))),
		"fails: non-atomic, declined": asked(nonAtomic, inTransaction(exec("UPDATE users SET items = 2"), place, decline)),
		"Begin and Commit": func(db q) (any, error) {
			tx := db.Begin(&sql.TxOptions{Isolation: sql.LevelSerializable})
			result, err := place(tx)
			err = errors.Join(err, tx.Commit().Error)
			_, late := place(tx.Session(&gorm.Session{NewDB: true}))
			return []any{result, errors.Is(late, sql.ErrTxDone), errors.Is(tx.Rollback().Error, sql.ErrTxDone)}, err
		},
		"fails: read only (MySQL)": func(db q) (any, error) {
			return nil, db.Transaction(func(tx q) error { _, err := place(tx); return err }, &sql.TxOptions{ReadOnly: true})
		},
		"fails: cancelled before Commit (MySQL)": func(db q) (any, error) {
			ctx, cancel := context.WithCancel(context.Background())
			defer cancel()
			result, err := inTransaction(place, func(q) (any, error) { cancel(); return nil, nil })(db.WithContext(ctx))
			// database/sql gives either error, depending on whether its own rollback has come first.
			if errors.Is(err, sql.ErrTxDone) {
				err = context.Canceled
			}
			return result, err
		},
		"Connection at home": func(db q) (any, error) {
			var user User
			err := db.Connection(func(tx q) error { return tx.First(&user, 2).Error })
			return user, err
		},
	}
}
