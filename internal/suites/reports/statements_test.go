package reports_test

import (
	"fmt"
	"slices"
	"strings"
)

// statement is a random one. All that has a LIMIT of its own has a total order.
type statement struct {
	kind, sql string
	args      []any
	// ordered tells that its rows have one right order, and spelled that its text
	// has one right spelling: 'a' may stand for a group with 'A' too.
	ordered, spelled, writes bool
	// pages, unless zero, has the shards read it in that many.
	pages int
}

func (g *generator) statement() statement {
	kinds := []func() statement{
		g.grouped, g.grouped, g.grouped, g.grouped, g.totals, g.page, g.page, g.page,
		g.distinct, g.union, g.derived, g.window, g.fromHome, g.exists, g.write,
		g.loosePages, g.upsert, g.deepPage, g.deepPage, g.mixed, g.nested, g.narrowed, g.writeAcross, g.writeAcross,
	}
	s := pick(g, kinds...)()
	s.sql, s.args = g.bind(s.sql)
	return s
}

func (g *generator) limit() string {
	return pick(g, "", " LIMIT "+g.integer(12), " LIMIT "+g.integer(30)+" OFFSET "+g.integer(8), " LIMIT 2, 5")
}

// byAll sorts by all of a result's columns, in any order.
func (g *generator) byAll(width int) string {
	var keys []string
	for _, i := range g.Perm(width) {
		keys = append(keys, fmt.Sprint(i+1, pick(g, "", "", " DESC")))
	}
	return " ORDER BY " + strings.Join(keys, ", ")
}

func (g *generator) grouped() statement {
	s := g.scope()
	rollup := g.mysql && g.oneIn(8)
	var items, keys []string
	for i := range 1 + g.IntN(2) {
		key, alias := g.key(s), fmt.Sprint("k", i)
		switch g.IntN(3) {
		case 0:
			items, keys = append(items, key), append(keys, key)
		case 1:
			items, keys = append(items, key+pick(g, " AS ", " ")+alias), append(keys, alias)
		default:
			items, keys = append(items, key), append(keys, fmt.Sprint(i+1))
		}
	}
	items = append(items, g.formula(s)+" AS n")
	for range g.IntN(3) {
		items = append(items, g.formula(s))
	}
	sql := "SELECT " + strings.Join(items, ", ") + " FROM " + s.from + g.where(s) + " GROUP BY " + strings.Join(keys, ", ")
	if rollup {
		return statement{kind: "ROLLUP", sql: sql + " WITH ROLLUP"}
	}
	sql += pick(g, "", "", " HAVING COUNT(*) > "+g.integer(5), " HAVING n IS NOT NULL", " HAVING SUM("+g.number(s)+") > "+g.integer(50))
	// SQLite's MAX is any one of 'a' and 'A', and is then sorted by its bytes. So no order is the right one.
	extremeText := func(item string) bool {
		return slices.ContainsFunc(s.texts, func(text string) bool {
			return strings.HasPrefix(item, "MIN("+text+")") || strings.HasPrefix(item, "MAX("+text+")")
		})
	}
	if g.oneIn(3) || (!g.mysql && slices.ContainsFunc(items, extremeText)) {
		return statement{kind: "GROUP BY", sql: sql}
	}
	return statement{kind: "GROUP BY", sql: sql + g.byAll(len(items)) + g.limit(), ordered: true}
}

func (g *generator) totals() statement {
	s := g.scope()
	return statement{kind: "totals", sql: "SELECT " + g.several(3, ", ", func() string { return g.formula(s) }) +
		" FROM " + s.from + g.where(s) + pick(g, "", "", " HAVING COUNT(*) > 60")}
}

func (g *generator) page() statement {
	s := g.scope()
	items := g.several(4, ", ", func() string { return pick(g, g.column(s), g.column(s), g.key(s), g.number(s)) })
	order := g.several(2, ", ", func() string { return pick(g, g.column(s), g.column(s), g.key(s)) + pick(g, "", " DESC") })
	switch g.IntN(6) {
	case 0:
		items = pick(g, "*", s.orders+"*")
	case 1:
		items += ", (SELECT " + pick(g, "COUNT(*)", "SUM(x.qty)", "MAX(x.qty)") +
			" FROM items x WHERE x.order_no = " + outer(s, "order_no") + ") AS n"
		order = pick(g, order, "n DESC")
	case 2:
		items, order = g.key(s)+" AS k, "+items, pick(g, "k", "1 DESC")
	case 3:
		items += ", (SELECT x.name FROM users x WHERE x.id = " + outer(s, "user_id") + ")"
	}
	return statement{
		kind: "page", ordered: true, spelled: true,
		sql: "SELECT " + items + " FROM " + s.from + g.where(s) + " ORDER BY " + order + ", " + strings.Join(s.identity, ", ") + g.limit(),
	}
}

// loosePages leaves the order of many rows open. It selects no text that a group or DISTINCT could spell either way.
func (g *generator) loosePages() statement {
	s := g.scope()
	a, b, from := pick(g, s.few...), pick(g, s.few...), " FROM "+s.from+g.where(s)
	return statement{kind: "pages", pages: 2 + g.IntN(3), sql: pick(g,
		"SELECT "+strings.Join(s.identity, ", ")+", "+g.column(s)+from+pick(g, "", " ORDER BY "+g.key(s), " ORDER BY "+g.column(s)+" DESC"),
		"SELECT "+s.orders+"amount"+from+pick(g, "", " ORDER BY "+a+" DESC"),
		"SELECT "+a+", "+b+", COUNT(*)"+from+" GROUP BY "+a+", "+b+pick(g, "", " ORDER BY 3 DESC"),
		"SELECT DISTINCT "+a+", "+b+from+pick(g, "", " ORDER BY 1"))}
}

func (g *generator) upsert() statement {
	stored := seed(150, false).orders
	rows := g.several(4, ", ", func() string {
		o := pick(g, stored...)
		return fmt.Sprintf("(«%d», «%d», 1, 'new', %s, %s)", o.OrderNo+int64(g.IntN(2)), o.UserID, g.integer(9), pick(g, g.hostile(), "NULL"))
	})
	into := "INTO orders (order_no, user_id, shop_id, status, amount, token) VALUES " + rows
	return statement{kind: "upsert", writes: true, sql: g.either(
		pick(g, "INSERT IGNORE "+into, "REPLACE "+into, "INSERT "+into+" ON DUPLICATE KEY UPDATE token = VALUES(token), amount = amount + 1",
			"INSERT "+into+" AS new ON DUPLICATE KEY UPDATE amount = orders.amount + new.amount, user_id = new.user_id, token = "+g.hostile()),
		pick(g, "INSERT OR IGNORE "+into, "REPLACE "+into,
			"INSERT "+into+" ON CONFLICT (order_no) DO UPDATE SET token = excluded.token, amount = orders.amount + 1"))}
}

func (g *generator) distinct() statement {
	s := g.scope()
	items := []string{g.key(s), g.key(s)}[:1+g.IntN(2)]
	return statement{kind: "DISTINCT", sql: "SELECT DISTINCT " + strings.Join(items, ", ") +
		" FROM " + s.from + g.where(s) + g.byAll(len(items)) + g.limit(), ordered: true}
}

func (g *generator) union() statement {
	branch := func() string {
		s := g.scope()
		if key := pick(g, s.few...); g.oneIn(3) {
			return "SELECT " + key + ", MAX(" + s.orders + "note) FROM " + s.from + g.where(s) + " GROUP BY " + key
		}
		return "SELECT " + pick(g, s.few...) + ", " + s.orders + "note FROM " + s.from + g.where(s)
	}
	sql := branch() + pick(g, " UNION ", " UNION ALL ", " UNION ALL ", " EXCEPT ",
		" INTERSECT ") + pick(g, branch(), branch(), "SELECT level, name FROM users")
	return statement{kind: "UNION", sql: sql + g.byAll(2) + g.limit(), ordered: true}
}

func (g *generator) derived() statement {
	s := g.scope()
	key := pick(g, s.few...)
	inner := pick(g,
		"SELECT "+key+" AS k, COUNT(*) AS n FROM "+s.from+g.where(s)+" GROUP BY "+key,
		"SELECT DISTINCT "+key+" AS k, "+s.orders+"shop_id AS n FROM "+s.from+g.where(s),
		"SELECT "+key+" AS k, "+s.orders+"amount AS n FROM "+s.from+g.where(s)+
			" ORDER BY "+strings.Join(s.identity, ", ")+" LIMIT "+g.integer(50))
	around := pick(g,
		"SELECT COUNT(*), MAX(n) FROM %s", "SELECT n, COUNT(*) FROM %s GROUP BY n", "SELECT * FROM %s WHERE n > 2",
		"SELECT t.n, b.city FROM %s JOIN users b ON b.id = t.k",
		"SELECT t.k, SUM(b.amount) FROM %s JOIN orders b ON b.shop_id = t.k GROUP BY t.k")
	if g.oneIn(2) {
		return statement{kind: "WITH", sql: "WITH t AS (" + inner + ") " + strings.Replace(around, "%s", "t", 1)}
	}
	return statement{kind: "derived", sql: strings.Replace(around, "%s", "("+inner+") t", 1)}
}

func (g *generator) window() statement {
	s := g.scope()
	identity := strings.Join(s.identity, ", ")
	if key := pick(g, s.few...); g.oneIn(3) {
		return statement{kind: "window", sql: "SELECT " + key + ", SUM(COUNT(*)) OVER (ORDER BY " +
			key + "), RANK() OVER (ORDER BY SUM(" + g.number(s) + ")) FROM " +
			s.from + g.where(s) + " GROUP BY " + key}
	}
	ranked := "SELECT " + s.orders + "order_no, " + pick(g, "ROW_NUMBER()", "SUM("+s.orders+"amount)") +
		" OVER (PARTITION BY " + pick(g, g.key(s), s.orders+"shop_id") +
		" ORDER BY " + g.column(s) + " DESC, " + identity + ") AS place FROM " + s.from + g.where(s)
	return statement{kind: "window", spelled: true, sql: pick(g, ranked, "SELECT * FROM ("+ranked+") t WHERE place <= 3")}
}

func (g *generator) fromHome() statement {
	s := new(scope).add("orders", "o.")
	mine := " FROM orders o WHERE o.user_id = users.id AND " + g.condition(s)
	return statement{kind: "from home", sql: pick(g,
		"SELECT id, name FROM users WHERE id "+pick(g, "IN", "NOT IN")+" (SELECT "+pick(g, s.few...)+" FROM orders o"+g.where(s)+")",
		"SELECT id FROM users WHERE name IN (SELECT o.note FROM orders o"+g.where(s)+")",
		"SELECT id FROM users WHERE "+pick(g, "", "NOT ")+"EXISTS (SELECT 1"+mine+")",
		"SELECT id, (SELECT "+g.formula(s)+mine+") FROM users WHERE "+pick(g, "level > ", "id = ", "id < ")+g.integer(4),
		"SELECT u.id, COUNT(*) FROM users u, orders o, items i WHERE u.id = o.user_id AND i.order_no = o.order_no AND u.level = "+
			g.integer(3)+" GROUP BY u.id")}
}

func (g *generator) exists() statement {
	s := g.scope()
	return statement{kind: "EXISTS", sql: "SELECT " + pick(g,
		"EXISTS (SELECT 1 FROM "+s.from+g.where(s)+")",
		"(SELECT COUNT(*) FROM "+s.from+g.where(s)+") AS a, (SELECT SUM(qty) FROM items) AS b",
		"COUNT(*) FROM (SELECT 1 FROM "+s.from+g.where(s)+" LIMIT "+g.integer(80)+") t")}
}

func (g *generator) write() statement {
	s := new(scope).add("orders", "")
	where := " WHERE " + pick(g, g.simpleCondition(s), "user_id IN (1, 2, 3, 5)", "user_id = 2")
	first := where + " ORDER BY " + pick(g, "", g.column(s)+", ", g.column(s)+" DESC, ") + "order_no LIMIT " + g.integer(20)
	limited := g.either(first, " WHERE order_no IN (SELECT order_no FROM orders"+first+")")
	return statement{kind: "write", writes: true, sql: pick(g,
		"DELETE FROM orders"+limited,
		"UPDATE orders SET "+pick(g, "amount = amount + 1", "status = «'paid'»")+limited,
		"INSERT INTO old_orders SELECT * FROM orders"+pick(g, where, first),
		"INSERT INTO old_orders (user_id, order_no, shop_id, status, amount) SELECT o.user_id, o.order_no, 1, «'new'», SUM(i.qty) "+
			"FROM orders o JOIN items i ON i.order_no = o.order_no WHERE i.qty > "+g.integer(4)+" GROUP BY o.order_no",
		fmt.Sprintf("INSERT INTO items VALUES («%d», «%d», 7, 1, «'x'», 2), (%d, %d, 8, 1, 'y', 3)",
			number(7, 999)+1, number(7, 999), number(8, 999)+1, number(8, 999)))}
}
