package shard_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"math"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard"
)

type (
	// q is a chain of GORM calls.
	q = *gorm.DB
	m = map[string]any

	namedInt  uint16
	namedText string
)

type unsignedValuer struct{ n uint64 }

func (v unsignedValuer) Value() (driver.Value, error) { return v.n, nil }

func scatter(db q) q   { return db.WithContext(shard.Scatter(db.Statement.Context)) }
func nonAtomic(db q) q { return db.WithContext(shard.NonAtomicWrites(db.Statement.Context)) }

// list finds rows in the order that the chain gives.
func list[T any](chain func(q) q) call {
	return func(db q) (any, error) {
		var rows []T
		err := chain(db).Find(&rows).Error
		return rows, err
	}
}

// orders finds orders by number.
func orders(chain func(q) q) call {
	return list[Order](func(db q) q { return chain(db).Order("orders.order_no") })
}

func where(query any, args ...any) call {
	return orders(func(db q) q { return db.Where(query, args...) })
}

// into runs a finisher on a new T.
func into[T any](finish func(q, *T) q) call {
	return func(db q) (any, error) {
		var dest T
		err := finish(db, &dest).Error
		return dest, err
	}
}

// raw scans into maps, which shows the columns' names and Go types too.
func raw(query string, args ...any) call {
	return into(func(db q, rows *[]m) q { return db.Raw(query, args...).Scan(rows) })
}

func scattered(c call) call { return func(db q) (any, error) { return c(scatter(db)) } }

func conditionCalls() map[string]call {
	ofUser := func(user int) func(q) q { return func(db q) q { return db.Where("user_id = ?", user) } }
	return map[string]call{
		"string":                   where("user_id = ?", 2),
		"literal":                  where("user_id=2"),
		"quoted literal":           where("`orders`.`USER_ID` = '2'"),
		"value first":              where("? = user_id", 2),
		"column and value":         where("user_id", 2),
		"struct":                   where(&Order{UserID: 2, Status: "new"}),
		"map":                      where(m{"user_id": 2, "merchant_id": 1}),
		"map with a list":          where(m{"user_id": []int{1, 17}}),
		"named argument":           where("user_id = @u AND amount > @a", sql.Named("u", 2), sql.Named("a", 20)),
		"named map":                where("order_no = @n", m{"n": no(2, 1)}),
		"clause.Eq":                where(clause.Eq{Column: "user_id", Value: 3}),
		"clause.IN":                where(clause.IN{Column: clause.PrimaryColumn, Values: []any{no(3, 0), no(3, 2)}}),
		"int8":                     where("user_id = ?", int8(3)),
		"uint64":                   where("order_no = ?", uint64(no(3, 1))),
		"named integer type":       where("user_id = ?", namedInt(3)),
		"named string type":        where("order_no = ?", namedText(no(3, 1).String())),
		"decimal string":           where("user_id = ?", "3"),
		"decimal strings in IN":    where("order_no IN ?", []string{no(3, 1).String(), no(4, 1).String()}),
		"snowflake.ID":             where("order_no = ?", no(3, 1).Snowflake()),
		"pointer":                  where("user_id = ?", new(int64(4))),
		"Valuer":                   where("user_id = ?", sql.NullInt64{Int64: 4, Valid: true}),
		"IN on one shard":          where("user_id IN ?", []int{1, 5, 17}),
		"IN across shards":         where("user_id IN (?)", []int{1, 2, 3}),
		"tuple IN":                 where("(user_id, ref) IN ?", [][]any{{1, "r0"}, {2, "r1"}}),
		"OR of key and number":     where("user_id = ? OR order_no = ?", 1, no(2, 0)),
		"OR across a newline":      where("(user_id = 1\nOR\tuser_id = 2)"),
		"BETWEEN":                  where("amount BETWEEN 1 AND 200 AND user_id = 2"),
		"CASE":                     where("user_id = 2 AND CASE WHEN amount > 20 AND score < 9 THEN 1 ELSE 0 END = 1"),
		"concatenation (SQLite)":   where("user_id = 2 AND status LIKE '%' || ? || '%'", "e"),
		"uint64 Valuer (MySQL)":    where("user_id = ?", unsignedValuer{4}),
		"comments":                 where("/* OR 1 */ user_id = 2 -- OR user_id = 3\n"),
		"SQL in a value":           where("user_id = 2 AND status <> ? AND status <> 'it''s OR 1'", "x' OR user_id = 3 -- "),
		"a table's name in a text": where("user_id = 2 AND status <> 'FROM items'"),
		"redundant parentheses":    where("(((user_id) = (2)))"),
		"empty: unknown user":      where("user_id = ?", 99),
		"empty: negative key":      where("user_id = ?", -1),
		"empty: negative literal":  where("user_id = -1"),
		"empty: zero number":       where("order_no = ?", 0),
		"empty: nil":               where("user_id = ?", nil),
		"empty: no values":         where("user_id IN ?", []int{}),
		"empty: another's order":   where("user_id = ? AND order_no = ?", 1, no(2, 0)),
		"empty: huge key (MySQL)":  where("user_id = ?", uint64(math.MaxUint64)),

		"scope": orders(func(db q) q { return db.Scopes(ofUser(4)) }),
		"Or":    orders(func(db q) q { return db.Where("user_id = 1").Or("user_id = 2").Or(&Order{UserID: 3}) }),
		"Not":   orders(func(db q) q { return db.Where("user_id = 1").Not("status = ?", "new") }),
		"groups": orders(func(db q) q {
			return db.Where(db.Where("user_id = 1").Where(db.Where("amount > 200").Or("score IS NULL"))).
				Or(db.Where("user_id = 2").Where("ref = 'r1'"))
		}),
		"Unscoped":     orders(func(db q) q { return db.Unscoped().Where("user_id = 1") }),
		"alias":        list[Order](func(db q) q { return db.Table("orders o").Where("o.user_id = ?", 2).Order("o.amount") }),
		"quoted alias": list[m](func(db q) q { return db.Table("`orders` AS `o`").Where("`o`.user_id = 2").Select("o.ref").Order("1") }),
		"inline":       into(func(db q, o *Order) q { return db.First(o, "order_no = ?", no(2, 1)) }),
		"primary key":  into(func(db q, o *Order) q { return db.Take(o, no(2, 1)) }),
		"key as text":  into(func(db q, o *Order) q { return db.First(o, no(2, 1).String()) }),
		"key list":     into(func(db q, o *[]Order) q { return db.Order("amount").Find(o, []orderno.ID{no(2, 1), no(3, 1)}) }),
		"key in dest":  into(func(db q, o *Order) q { o.OrderNo = no(6, 2); return db.First(o) }),

		"second number as text": into(func(db q, p *Payment) q { return db.First(p, "pay_no = ?", payNo(3)) }),
		"text numbers in a list": list[Payment](func(db q) q {
			return db.Where("pay_no IN ?", []string{payNo(2), payNo(3)}).Order("pay_no DESC")
		}),
		"optional parent":         list[Payment](func(db q) q { return db.Where("order_no = ?", no(3, 1)) }),
		"no parent, but a key":    list[Payment](func(db q) q { return db.Where("order_no = 0 AND user_id = 3") }),
		"fails: not found":        into(func(db q, o *Order) q { return db.First(o, no(2, 1)+5) }),
		"fails: soft deleted":     into(func(db q, o *Order) q { return db.First(o, no(2, 3)) }),
		"fails: unknown column":   where("user_id = 1 AND nonsense = 2"),
		"fails: the same, merged": where("user_id IN (1, 2) AND nonsense = 2"),
	}
}

func readCalls() map[string]call {
	ctx := context.Background()
	mine := func(db q) q { return db.Model(&Order{}).Where("user_id = ?", 2) }
	return map[string]call{
		"Last":           into(func(db q, o *Order) q { return mine(db).Last(o) }),
		"Count":          into(func(db q, n *int64) q { return mine(db).Count(n) }),
		"Count distinct": into(func(db q, n *int64) q { return mine(db).Distinct("status").Count(n) }),
		"Count groups":   into(func(db q, n *int64) q { return mine(db).Group("merchant_id").Count(n) }),
		"Pluck":          into(func(db q, s *[]string) q { return mine(db).Order("status").Pluck("status", s) }),
		"Select, Offset": list[Order](func(db q) q { return mine(db).Select("amount", "ref").Order("amount").Offset(1).Limit(5) }),
		"Omit":           list[Order](func(db q) q { return mine(db).Omit("status").Order("amount") }),
		"Find into maps": list[m](func(db q) q { return db.Table("orders").Where("user_id = 2").Order("amount") }),
		"Group, Having": into(func(db q, r *[]m) q {
			return mine(db).Select("merchant_id, AVG(amount) a, SUM(orders.price)").Group("merchant_id").Having("COUNT(*) > ?", 1).Scan(r)
		}),
		"window":           raw("SELECT ROW_NUMBER() OVER (ORDER BY amount) n, ref FROM orders WHERE user_id = ? ORDER BY 1", 2),
		"Raw":              raw("select * from orders where order_no = ?;", no(2, 1)),
		"Raw, named":       raw("SELECT ref FROM orders WHERE user_id = @u ORDER BY ref", sql.Named("u", 2)),
		"count of nothing": raw("SELECT COUNT(*), MAX(amount) FROM orders WHERE user_id = 1 AND user_id = 2"),
		"no table":         raw("SELECT 1 + ? AS two", 1),
		"home":             list[User](func(db q) q { return db.Where("items = 1").Order("id") }),
		"home, table-like": raw("SELECT name, items FROM users WHERE items IN (SELECT items FROM users) ORDER BY id, items"),
		"FOR UPDATE":       orders(func(db q) q { return mine(db).Clauses(clause.Locking{Strength: "UPDATE"}) }),
		"SKIP LOCKED":      orders(func(db q) q { return mine(db).Clauses(clause.Locking{Strength: "SHARE", Options: "SKIP LOCKED"}) }),
		"index hint (MySQL)": raw(
			"SELECT ref FROM orders FORCE INDEX (idx_orders_user_id) IGNORE INDEX FOR ORDER BY (by_merchant) WHERE user_id = 2 ORDER BY ref"),
		"index hint (SQLite)": raw("SELECT ref FROM orders INDEXED BY idx_orders_user_id WHERE user_id = 2 ORDER BY ref"),
		"named index (SQLite)": raw(
			"SELECT ref FROM orders o INDEXED BY by_merchant WHERE user_id = 2 AND merchant_id = 1 ORDER BY ref"),
		"optimizer hint": raw("SELECT /*+ MAX_EXECUTION_TIME(9000) */ ref FROM orders WHERE user_id = 2 ORDER BY ref"),
		"FirstOrInit":    into(func(db q, o *Order) q { return db.Where(Order{UserID: 9}).Attrs(Order{Amount: 5}).FirstOrInit(o) }),
		"FindInBatches":  inBatches(mine),
		"Row":            oneRow(func(db q) q { return mine(db).Select("MAX(amount), COUNT(*)") }),
		"Rows":           allRows(func(db q) q { return mine(db).Order("amount") }),
		"a chain used twice": func(db q) (any, error) {
			var n int64
			var page []Order
			chain := mine(db)
			err := errors.Join(chain.Count(&n).Error, chain.Order("amount").Limit(2).Find(&page).Error)
			return []any{n, page}, err
		},
		"one SQL text, prepared, on each shard": func(db q) (any, error) {
			db, found := db.Session(&gorm.Session{PrepareStmt: true}), make([]Order, 4)
			for i := range found {
				if err := db.First(&found[i], no(int64(i+1), 0)).Error; err != nil {
					return nil, err
				}
			}
			return found, nil
		},
		"generics First": func(db q) (any, error) { return gorm.G[Order](db).Where("order_no = ?", no(3, 1)).First(ctx) },
		"generics Count": func(db q) (any, error) { return gorm.G[Order](db).Where("user_id IN ?", []int{3, 4}).Count(ctx, "*") },
		"generics Raw": func(db q) (any, error) {
			return gorm.G[Order](db).Raw("SELECT * FROM orders WHERE user_id = ? ORDER BY amount", 3).Find(ctx)
		},
		"generics Raw of another table": func(db q) (any, error) {
			return gorm.G[Order](db).Raw("SELECT id AS user_id FROM users ORDER BY id").Find(ctx)
		},
		"generics Scatter": func(db q) (any, error) {
			return gorm.G[Order](db).Where("merchant_id = 2").Order("amount DESC").Limit(3).Find(shard.Scatter(ctx))
		},
	}
}

func inBatches(chain func(q) q) call {
	return func(db q) (any, error) {
		var batch []Order
		var seen [][]Order
		err := chain(db).FindInBatches(&batch, 2, func(q, int) error {
			seen = append(seen, append([]Order(nil), batch...))
			return nil
		}).Error
		return seen, err
	}
}

func oneRow(chain func(q) q) call {
	return func(db q) (any, error) {
		var a, b int64
		err := chain(db).Row().Scan(&a, &b)
		return []int64{a, b}, err
	}
}

func allRows(chain func(q) q) call {
	return func(db q) (any, error) {
		rows, err := chain(db).Rows()
		if err != nil {
			return nil, err
		}
		defer rows.Close()
		var all []Order
		for rows.Next() {
			var order Order
			if err := db.ScanRows(rows, &order); err != nil {
				return nil, err
			}
			all = append(all, order)
		}
		return all, rows.Err()
	}
}

func joinCalls() map[string]call {
	const join = "SELECT o.ref, i.sku, i.qty FROM orders o "
	const order = " ORDER BY o.order_no, i.id"
	items := func(db q) q { return db.Model(&Item{}) }
	return map[string]call{
		"JOIN":                 raw(join+"JOIN items i ON i.order_no = o.order_no WHERE o.user_id = ?"+order, 2),
		"JOIN, key on child":   raw(join+"INNER JOIN items AS i ON o.order_no = i.order_no AND i.id = ?"+order, itemID(2, 2, 1)),
		"JOIN USING":           raw(join+"JOIN items i USING (order_no) WHERE order_no = ?"+order, no(2, 2)),
		"comma join":           raw(join + ", items i WHERE i.order_no = o.order_no AND user_id = 2" + order),
		"LEFT JOIN":            raw(join + "LEFT OUTER JOIN items i ON i.order_no = o.order_no AND i.qty > 2 WHERE o.user_id = 2" + order),
		"RIGHT JOIN":           raw("SELECT ref, sku FROM items i RIGHT JOIN orders o ON i.order_no = o.order_no WHERE user_id = 2" + order),
		"JOIN across shards":   raw(join + "JOIN items i ON i.order_no = o.order_no WHERE o.user_id IN (1, 2, 3)" + order + " LIMIT 6 OFFSET 2"),
		"LEFT JOIN, scattered": scattered(raw(join+"LEFT JOIN items i ON i.order_no = o.order_no AND i.id = ?"+order, itemID(2, 2, 1))),
		"three tables": raw(join + "JOIN payments p ON p.user_id = o.user_id LEFT JOIN items i ON i.order_no = o.order_no " +
			"WHERE p.user_id IN (2, 3) AND p.cents > 99" + order),
		"self join":            raw("SELECT COUNT(*) FROM orders a JOIN orders b ON a.user_id = b.user_id WHERE a.order_no = ?", no(2, 0)),
		"untied, on one shard": raw("SELECT COUNT(*) FROM orders a, orders b WHERE a.user_id = 1 AND b.user_id = 5"),
		"Joins with text": orders(func(db q) q {
			return db.Joins("JOIN items ON items.order_no = orders.order_no AND items.sku = ?", "sku1").Where("user_id = 2")
		}),
		"Joins a relation":      orders(func(db q) q { return db.Joins("Payment").Where("orders.user_id IN (2, 3)") }),
		"InnerJoins a relation": orders(func(db q) q { return db.InnerJoins("Payment").Where("Payment.pay_no = ?", payNo(3)) }),
		"IN subquery": orders(func(db q) q {
			return db.Where("user_id IN (2, 3) AND order_no IN (?)", items(db).Select("order_no").Where("sku = 'sku1'"))
		}),
		"IN subquery has the key": list[Item](func(db q) q {
			return db.Where("order_no IN (?)", db.Model(&Order{}).Select("order_no").Where("user_id IN ?", []int{2, 3})).Order("id")
		}),
		"IN grouped subquery": where("user_id = 2 AND order_no IN (SELECT order_no FROM items GROUP BY order_no HAVING COUNT(*) > 1)"),
		"NOT IN":              where("user_id IN (2, 3) AND user_id NOT IN (SELECT user_id FROM payments WHERE cents = 200)"),
		"EXISTS":              where("user_id IN (2, 3) AND EXISTS (SELECT 1 FROM items WHERE items.order_no = orders.order_no)"),
		"EXISTS has the key":  where("EXISTS (SELECT 1 FROM items i WHERE i.order_no = orders.order_no AND i.id = ?)", itemID(3, 1, 0)),
		"NOT EXISTS":          where("user_id IN (2, 3) AND NOT EXISTS (SELECT 1 FROM items i WHERE orders.order_no = i.order_no)"),
		"scalar subquery": raw(
			"SELECT (SELECT SUM(qty) FROM items i WHERE i.order_no = o.order_no AND qty "+
				"> ?) n FROM orders o WHERE user_id IN (2, 3) ORDER BY n DESC, order_no", 2),
		"subquery with its own key": where("user_id = 2 AND amount > (SELECT AVG(amount) FROM orders WHERE user_id = 2)"),
		"derived table": into(func(db q, n *int64) q {
			return db.Table("(?) AS recent", db.Model(&Order{}).Where("user_id = 2").Order("amount").Limit(2)).Count(n)
		}),
		"derived table across shards": raw(
			"SELECT t.amount FROM (SELECT * FROM orders WHERE amount > 20) t WHERE t.user_id IN (1, 2) ORDER BY t.amount"),
		"JOIN a grouped subquery": raw("SELECT ref, n FROM orders o JOIN (SELECT order_no, SUM(qty) AS n FROM items GROUP BY order_no) s " +
			"ON s.order_no = o.order_no WHERE user_id = 2 ORDER BY ref"),
		"UNION": raw("SELECT amount FROM orders WHERE user_id = 2 UNION ALL SELECT cents FROM payments WHERE user_id = 2 ORDER BY 1"),
		"WITH":  raw("WITH mine AS (SELECT amount FROM orders WHERE user_id = 2) SELECT MAX(amount) AS most FROM mine"),
		"generics Joins": func(db q) (any, error) {
			return gorm.G[Order](db).Joins(clause.LeftJoin.Association("Payment"), nil).
				Where("orders.user_id = 2").Order("ref").Find(context.Background())
		},
	}
}

func mergeCalls() map[string]call {
	some := func(db q) q { return db.Model(&Order{}).Where("user_id IN ?", []int{1, 2, 3, 4}) }
	sorted := func(order string) call { return list[Order](func(db q) q { return some(db).Order(order) }) }
	const from = " FROM orders WHERE user_id IN (1, 2, 3, 99)"
	return map[string]call{
		"by integer":         sorted("amount DESC"),
		"by decimal":         sorted("price, order_no"),
		"by time":            sorted("created_at DESC"),
		"by nullable":        sorted("score, user_id DESC"),
		"by nullable, down":  sorted("score DESC, `orders`.`user_id` ASC"),
		"by expression":      sorted("amount % 7 DESC, -amount"),
		"by TIME (MySQL)":    sorted("SEC_TO_TIME(score * 9000), order_no"),
		"by DOUBLE":          sorted("amount * 1.5e0 DESC"),
		"by shadowing alias": raw("SELECT -amount AS amount" + from + " ORDER BY amount LIMIT 4"),
		"by bare alias":      raw("SELECT ref, score * 2 twice" + from + " AND score IS NOT NULL ORDER BY twice, order_no"),
		"by position":        raw("SELECT ref, amount" + from + " ORDER BY 2 DESC LIMIT 1, 3"),
		"by a bound value":   raw("SELECT amount"+from+" AND amount > ? ORDER BY ABS(amount - ?), order_no LIMIT ?", 10, 150, 4),
		"First":              into(func(db q, o *Order) q { return some(db).First(o) }),
		"Last":               into(func(db q, o *Order) q { return some(db).Last(o) }),
		"page":               list[Order](func(db q) q { return some(db).Order("amount").Offset(5).Limit(4) }),
		"page of one shard":  list[Order](func(db q) q { return some(db).Order("user_id, amount").Offset(1).Limit(2) }),
		"sort key not shown": into(func(db q, s *[]string) q { return some(db).Order("amount").Limit(7).Pluck("status", s) }),
		"into maps":          list[m](func(db q) q { return db.Table("orders").Where("user_id IN (1, 2)").Order("amount") }),
		"Scan into maps":     raw("SELECT *" + from + " ORDER BY amount"),
		"empty: past the end": list[Order](
			func(db q) q { return some(db).Order("amount").Offset(50).Limit(4) }),
		"empty: LIMIT 0":        list[Order](func(db q) q { return some(db).Limit(0) }),
		"only OFFSET (SQLite)":  list[Order](func(db q) q { return some(db).Order("amount").Offset(9) }),
		"largest LIMIT (MySQL)": raw("SELECT amount" + from + " ORDER BY amount LIMIT 2, 18446744073709551615"),
		"fails: First, none":    into(func(db q, o *Order) q { return some(db).Where("amount < 0").First(o) }),
		"Count across":          into(func(db q, n *int64) q { return some(db).Count(n) }),
		"Count with LIMIT":      into(func(db q, n *int64) q { return some(db).Limit(2).Count(n) }),
		"empty: Count, OFFSET":  into(func(db q, n *int64) q { return some(db).Offset(1).Limit(2).Count(n) }),
		"Count distinct owners": into(func(db q, n *int64) q { return some(db).Distinct("user_id").Count(n) }),
		"aggregates": raw(
			"SELECT COUNT(score), SUM(amount) s, SUM(price), MIN(score), MAX(price) AS most, MIN(created_at), MAX(order_no)" + from),
		"aggregates of nothing": raw("SELECT COUNT(*), SUM(amount), MIN(amount), COALESCE(SUM(price), 0), IFNULL(MAX(score), -1)" +
			from + " AND amount < 0"),
		"aggregates of one part": raw("SELECT SUM(amount), COALESCE(MAX(score), 0), COALESCE(MIN(amount), 0)" + from + " AND score < -15"),
		"sum of a CASE":          raw("SELECT SUM(CASE WHEN status = ? THEN 1 ELSE 0 END) AS n"+from, "new"),
		"GROUP BY the key":       raw("SELECT user_id, AVG(amount) a" + from + " GROUP BY user_id HAVING COUNT(*) > 1 ORDER BY a DESC LIMIT 2"),
		"GROUP BY the parent": raw("SELECT order_no, SUM(qty) FROM items WHERE order_no IN ? GROUP BY order_no ORDER BY SUM(qty) DESC",
			[]orderno.ID{no(1, 2), no(2, 2)}),
		"DISTINCT with the key": raw("SELECT DISTINCT user_id, merchant_id" + from + " ORDER BY user_id, merchant_id DESC"),
		"Row across":            oneRow(func(db q) q { return some(db).Select("SUM(amount), COUNT(*)") }),
		"fails: Row, none":      oneRow(func(db q) q { return some(db).Where("amount < 0").Select("amount, user_id") }),
		"Rows across":           allRows(func(db q) q { return some(db).Order("amount") }),
		"batches across":        inBatches(some),

		"Scatter": scattered(list[Order](func(db q) q { return db.Where("merchant_id = ?", 1).Order("created_at DESC").Limit(5) })),
		"Scatter, no condition": scattered(
			into(func(db q, n *int64) q { return db.Model(&Item{}).Count(n) })),
		"Scatter, OR escapes":  scattered(where("user_id = 1 AND amount < 0\nOR amount > 200")),
		"Scatter, parent zero": scattered(list[Payment](func(db q) q { return db.Where("order_no = 0").Order("id") })),
		"Scatter, loose text":  scattered(where("user_id = ?", "02")),
		"Scatter, batches":     scattered(inBatches(func(db q) q { return db.Where("merchant_id = 2") })),
		"Scatter, Preload":     scattered(orders(func(db q) q { return db.Preload("Items").Preload("User").Where("merchant_id = 2") })),
		"Scatter, keyset paging": func(db q) (any, error) {
			var pages []string
			for last := (Order{Amount: math.MaxInt64}); ; {
				var page []Order
				err := scatter(db).Where("merchant_id = 1 AND (amount, order_no) < (?, ?)", last.Amount, last.OrderNo).
					Order("amount DESC, order_no DESC").Limit(4).Find(&page).Error
				if err != nil || len(page) == 0 {
					return pages, err
				}
				last = page[len(page)-1]
				pages = append(pages, fmt.Sprint(len(page), page[0].OrderNo, last.OrderNo))
			}
		},
	}
}

// valueCalls hold expressions that are easy to misread.
func valueCalls() map[string]call {
	const several = " FROM orders WHERE user_id IN (1, 2)"
	return map[string]call{
		"an interval by position (MySQL)":    raw("SELECT amount, created_at + INTERVAL 1 DAY" + several + " ORDER BY 2"),
		"an interval with a name (MySQL)":    raw("SELECT amount, created_at - INTERVAL amount HOUR hour" + several + " ORDER BY hour, 1"),
		"a date literal by position (MySQL)": raw("SELECT amount, created_at > TIMESTAMP '2026-03-01 06:00:00'" + several + " ORDER BY 2, 1"),
		"RLIKE by position (MySQL)":          raw("SELECT amount, status RLIKE 'n'" + several + " ORDER BY 2, 1"),
		"GLOB by position (SQLite)":          raw("SELECT amount, status GLOB 'n*'" + several + " ORDER BY 2, 1"),
		"a sum of rounded quotients (MySQL)": raw(
			"SELECT SUM(x), SUM(amount) FROM (SELECT amount, amount / 11 y, ROUND(amount / 11, 2) x" + several + ") t"),
		"a WITH that hides a home table": raw(
			"WITH users AS (SELECT 2 id) SELECT amount FROM orders JOIN users ON id = user_id WHERE user_id = 2 ORDER BY 1"),
		"Delete, qualified": exec(
			"DELETE FROM items WHERE items.order_no = ? AND EXISTS (SELECT 1 FROM orders WHERE orders.order_no = items.order_no)", no(2, 2)),
	}
}
