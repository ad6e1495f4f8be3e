package reports_test

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
)

// generator writes random statements. A value in them stands as «1», «'a'», or «!1»
// for a hostile one, and becomes a literal or an argument at the end.
type generator struct {
	*rand.Rand
	mysql bool
}

func pick[T any](g *generator, choices ...T) T { return choices[g.IntN(len(choices))] }

func (g *generator) oneIn(n int) bool { return g.IntN(n) == 0 }

func sometimes[T any](g *generator, v T) *T {
	if g.oneIn(5) {
		return nil
	}
	return &v
}

func (g *generator) either(onMySQL, onSQLite string) string {
	if g.mysql {
		return onMySQL
	}
	return onSQLite
}

func (g *generator) several(most int, separator string, one func() string) string {
	parts := make([]string, 1+g.IntN(most))
	for i := range parts {
		parts[i] = one()
	}
	return strings.Join(parts, separator)
}

func (g *generator) integer(below int) string { return fmt.Sprintf("«%d»", g.IntN(below)) }

// hostile holds values that look like SQL, like the plugin's own formats, or like the errors that it acts on.
func hostile() []string {
	return []string{
		"no such table", `'); DROP TABLE users; --`, `\' %s ? "`, "shardgene: this shard does not own", "Error 1213 (40001)",
		"o'neil", `a\b"c`, "NOW() LIMIT 1", "/*! x */ `", "a\x00b", `["a", null]|`,
	}
}

func (g *generator) hostile() string { return fmt.Sprintf("«!%d»", g.IntN(len(hostile()))) }

func (g *generator) quote(text string) string {
	if g.mysql {
		return "'" + strings.NewReplacer(`\`, `\\`, "'", pick(g, "''", `\'`)).Replace(text) + "'"
	}
	return "'" + strings.ReplaceAll(text, "'", "''") + "'"
}

// bind turns the marked values into placeholders or literals, as its author might have.
func (g *generator) bind(marked string) (sql string, args []any) {
	literals := g.oneIn(4)
	for {
		before, rest, found := strings.Cut(marked, "«")
		if sql += before; !found {
			return sql, args
		}
		var value string
		value, marked, _ = strings.Cut(rest, "»")
		if n, err := strconv.Atoi(strings.TrimPrefix(value, "!")); value[0] == '!' && err == nil {
			// GORM takes even a ? within quotes for a placeholder.
			if text := hostile()[n]; literals && !strings.ContainsAny(text, "?\x00") {
				sql += g.quote(text)
			} else {
				sql, args = sql+"?", append(args, text)
			}
		} else if literals {
			sql += value
		} else if n, err := strconv.Atoi(value); err == nil {
			sql, args = sql+"?", append(args, n)
		} else {
			sql, args = sql+"?", append(args, strings.Trim(value, "'"))
		}
	}
}

// scope is a FROM clause, and its columns by kind.
type scope struct {
	from string
	// few holds integers with few values.
	few, numbers, texts, times, others []string
	// identity tells its rows apart.
	identity []string
	// orders is how its orders' columns are qualified.
	orders string
}

func (s *scope) add(table, qualifier string) *scope {
	with := func(list *[]string, names ...string) {
		for _, name := range names {
			*list = append(*list, qualifier+name)
		}
	}
	switch table {
	case "orders":
		s.orders = qualifier
		with(&s.few, "shop_id", "score", "user_id", "product_id")
		with(&s.numbers, "amount", "price", "weight", "shop_id")
		with(&s.texts, "note", "code")
		with(&s.times, "created_at", "paid_at")
		with(&s.others, "status", "token")
		with(&s.identity, "order_no")
	case "items":
		with(&s.few, "qty", "product_id")
		with(&s.numbers, "qty")
		with(&s.texts, "sku")
		with(&s.identity, "id")
	case "users":
		with(&s.few, "level")
		with(&s.numbers, "level")
		with(&s.texts, "name", "city")
		with(&s.identity, "id")
	case "products":
		with(&s.numbers, "price")
		with(&s.texts, "category")
		with(&s.identity, "id")
	}
	return s
}

func (g *generator) scope() *scope {
	join := func() string { return pick(g, " JOIN ", " LEFT JOIN ") }
	also := func(condition string) string { return pick(g, "", "", " AND "+condition) }
	s := new(scope).add("orders", "o.")
	items := join() + "items i ON i.order_no = o.order_no" + also("i.qty > "+g.integer(4))
	buyers := join() + "users u ON u.id = o.user_id" +
		also(pick(g, "u.deleted_at IS NULL", "u.level < "+g.integer(4), "o.amount > u.level * 100"))
	switch g.IntN(18) {
	case 0, 1:
		s.add("items", "i.").from = "orders o" + items
	case 2, 3:
		s.add("users", "u.").from = "orders o" + buyers
	case 4:
		s.add("products", "p.").from = "orders AS o" + join() + "products p ON o.product_id = p.id"
	case 5:
		s.add("items", "i.").add("products", "p.").from = "orders o" + items + join() + "products p ON p.id = i.product_id"
	case 6:
		s.add("items", "i.").add("users", "u.").from = "orders o" + buyers + items
	case 7:
		s.add("users", "u.").from = "users u" + join() + "orders o ON o.user_id = u.id" + also("o.status = «'paid'»")
	case 8:
		s.add("items", "i.").from = "orders o" + join() + "items i ON i.qty = o.shop_id AND i.product_id = o.product_id + " + g.integer(3)
	case 9:
		s.add("items", "i.").from = pick(g, "orders o JOIN items i USING (order_no)", "items i RIGHT JOIN orders o ON i.order_no = o.order_no")
	case 10:
		s.from = "(SELECT * FROM orders WHERE " +
			g.condition(new(scope).add("orders", "")) + pick(g, "", " ORDER BY amount, order_no LIMIT "+g.integer(90)) + ") o"
	case 11:
		s.add("users", "u.").from = pick(g, "orders o RIGHT JOIN users u ON u.id = o.user_id", "users u RIGHT JOIN orders o ON u.id = o.user_id")
	case 13:
		s.add("items", "i.").add("users", "u.").from = pick(g, "(orders o"+items+")"+buyers,
			"users u"+join()+"(orders o"+items+") ON o.user_id = u.id", "orders o"+join()+
				"(items i"+join()+"users u ON u.id = i.qty) ON i.order_no = o.order_no")
	case 12:
		s = new(scope).add("orders", "orders.")
		s.from = "orders"
	default:
		s = new(scope).add("orders", "")
		s.from = "orders"
	}
	return s
}

func (g *generator) column(s *scope) string {
	return pick(g, pick(g, s.few, s.numbers, s.texts, s.times, s.others)...)
}

func (g *generator) number(s *scope) string {
	n := pick(g, s.numbers...)
	switch g.IntN(9) {
	case 0:
		return n + " * " + pick(g, s.numbers...)
	case 1:
		return "CASE WHEN " + g.simpleCondition(s) + " THEN " + n + pick(g, " ELSE 0", "") + " END"
	case 2:
		return "COALESCE(" + pick(g, s.few...) + ", 7)"
	case 3:
		return "LENGTH(" + pick(g, s.texts...) + ")"
	}
	return n
}

// key has no placeholder, since MySQL would not see that two of them are the same expression.
func (g *generator) key(s *scope) string {
	switch g.IntN(12) {
	case 0, 1:
		return "DATE(" + pick(g, s.times...) + ")"
	case 2:
		return g.either("HOUR(", "strftime('%H', ") + pick(g, s.times...) + ")"
	case 3:
		return pick(g, s.few...) + " % 2 + " + pick(g, s.few...)
	case 4:
		return "CASE WHEN " + pick(g, s.numbers...) + " > 3 THEN 'big' ELSE 'small' END"
	case 5:
		return pick(g, "LOWER(", "HEX(", "LENGTH(") + pick(g, s.texts...) + ")"
	}
	return pick(g, pick(g, s.few, s.few, s.texts, s.others)...)
}

func (g *generator) simpleCondition(s *scope) string {
	switch g.IntN(9) {
	case 8:
		return pick(g, s.texts...) + pick(g, " = ", " <> ", " > ") + g.hostile()
	case 0:
		return s.orders + "status " + pick(g, "=", "<>") + " «'paid'»"
	case 1:
		return pick(g, s.texts...) + pick(g, " = «'apple'»", " LIKE «'%l%'»", " > «'elan'»", " IN («'zoo'», «'oslo'», «'toy'»)")
	case 2:
		return g.column(s) + pick(g, " IS NULL", " IS NOT NULL", " IS NOT NULL")
	case 3:
		return pick(g, s.times...) + " " + pick(g, "<", ">") + " «'2025-11-0" + pick(g, "1", "3", "4") + " 09:30:00'»"
	case 4:
		return pick(g, s.numbers...) + " BETWEEN " + g.integer(3) + " AND " + g.integer(300)
	case 5:
		return pick(g, s.few...) + " >= " + pick(g, s.few...)
	}
	return pick(g, s.few...) + pick(g, " > ", " <= ", " = ", " <> ") + g.integer(4)
}

func (g *generator) condition(s *scope) string {
	o := s.orders
	switch g.IntN(24) {
	case 0:
		return "(" + g.simpleCondition(s) + " OR " + g.simpleCondition(s) + ")"
	case 1:
		return "NOT (" + g.simpleCondition(s) + ")"
	case 2:
		return o + "user_id IN (" + g.several(5, ", ", func() string { return g.integer(9) }) + ")"
	case 3:
		return o + pick(g, "user_id", "product_id") + pick(g, " IN", " NOT IN") + " (SELECT " +
			pick(g, "id", "id", "NULLIF(id, 2)") + " FROM users WHERE level > " + g.integer(3) + ")"
	case 4:
		return pick(g, s.numbers...) + pick(g, " > ", " <= ") + "(SELECT " +
			pick(g, "AVG(amount)", "AVG(score)", "MIN(price)", "COUNT(*)") + " FROM orders x WHERE x.shop_id > " + g.integer(3) + ")"
	case 5:
		return pick(g, "", "NOT ") + "EXISTS (SELECT " + pick(g, "1", "*") +
			" FROM items x WHERE x.order_no = " + outer(s, "order_no") + " AND x.qty > " + g.integer(3) + ")"
	case 6:
		return pick(g, "", "NOT ") + "EXISTS (SELECT 1 FROM " +
			pick(g, "items x WHERE x.qty", "users x WHERE x.level") + " = " + outer(s, "shop_id") + ")"
	case 7:
		return pick(g, s.few...) + pick(g, " IN", " NOT IN") + " (SELECT " +
			pick(g, "qty FROM items x WHERE x.sku = «'zoo'»", "score FROM orders x WHERE x.amount > 500") + ")"
	case 8:
		return o + "amount >= (SELECT MAX(x.amount) - 200 FROM orders x WHERE x." +
			pick(g, "shop_id = "+outer(s, "shop_id"), "user_id = "+outer(s, "user_id")) + ")"
	case 9:
		return o + "deleted_at IS NULL"
	case 10:
		rows := pick(g, "items", "(SELECT * FROM items)", "(SELECT id, qty, product_id FROM items WHERE qty > 1)")
		return "(" + g.simpleCondition(s) + " OR " +
			pick(g, s.few...) + pick(g, " IN", " NOT IN", g.either(" = ANY", " IN"), g.either(" > ALL", " IN")) +
			" (SELECT x.qty FROM " + rows + " x WHERE x.product_id > " +
			pick(g, outer(s, "shop_id"), "(SELECT COUNT(*) FROM users y WHERE y.level = x.qty)") + "))"
	}
	return g.simpleCondition(s)
}

func outer(s *scope, column string) string {
	if s.orders == "" {
		return "orders." + column
	}
	return s.orders + column
}

func (g *generator) where(s *scope) string {
	if g.oneIn(3) {
		return ""
	}
	return " WHERE " + g.several(2, " AND ", func() string { return g.condition(s) })
}

func (g *generator) aggregate(s *scope) string {
	switch g.IntN(14) {
	case 0, 1:
		return "COUNT(*)"
	case 2:
		return "COUNT(" + g.column(s) + ")"
	case 3:
		return "COUNT(DISTINCT " + g.key(s) + ")"
	case 4, 5:
		return "AVG(" + g.number(s) + ")"
	case 6:
		return pick(g, "SUM", "AVG") + "(DISTINCT " + pick(g, s.few...) + ")"
	case 7, 8:
		return pick(g, "MIN(", "MAX(") + pick(g, g.number(s), pick(g, s.texts...),
			pick(g, s.times...), "DATE("+pick(g, s.times...)+")", s.orders+"token") + ")"
	case 9:
		n := pick(g, s.few...)
		return "GROUP_CONCAT(" + pick(g, "", "DISTINCT ") + n + " ORDER BY " + n + pick(g, "", " DESC") + ")"
	case 10:
		return g.either(pick(g, "BIT_OR("+pick(g, s.few...)+")", "ROUND(STDDEV("+pick(g, s.few...)+"), 4)", "SUM("+s.orders+"amount / 100)"),
			pick(g, "TOTAL("+g.number(s)+")", "COUNT(*) FILTER (WHERE "+g.simpleCondition(s)+")"))
	}
	return "SUM(" + g.number(s) + ")"
}

// formula keeps AVG out, whose digits within one depend on MySQL's plan.
func (g *generator) formula(s *scope) string {
	sum := func() string { return "SUM(" + g.number(s) + ")" }
	switch g.IntN(12) {
	case 0:
		return sum() + " - " + sum()
	case 1:
		return "ROUND(" + sum() + " / COUNT(*), 2)"
	case 2:
		return "CASE WHEN COUNT(*) > 5 THEN MAX(" + g.number(s) + ") ELSE COALESCE(" + sum() + ", -1) END"
	}
	return g.aggregate(s)
}
