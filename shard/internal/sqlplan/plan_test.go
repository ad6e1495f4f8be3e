package sqlplan

import (
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/table"
)

func analyzer(d *dialect.Dialect) *Analyzer {
	a := &Analyzer{Dialect: d, Tables: map[string]*table.Table{}}
	for name, carriers := range map[string][]*table.Column{
		"orders": {{Name: "u", Role: table.Key, NotNull: true}, {Name: "no", Role: table.Number, NotNull: true}},
		"items":  {{Name: "id", Role: table.Number, NotNull: true}, {Name: "no", Role: table.Parent, Detachable: true}},
	} {
		table := &table.Table{Name: name, Carriers: carriers, Columns: map[string]*table.Column{"x": {Name: "x"}}}
		for _, column := range carriers {
			table.Columns[column.Name] = column
		}
		a.Tables[name] = table
	}
	return a
}

// literalGene lets each integer be its own gene.
func literalGene(_ *table.Column, v Value) int {
	if n, err := strconv.ParseUint(v.Text, 10, 10); err == nil {
		return int(n)
	}
	return AnyGene
}

func summary(p *Plan) string {
	switch {
	case p.Table == nil:
		return "home"
	case p.Problem != "":
		return "not understood"
	}
	var groups []string
	for _, g := range p.Groups {
		if genes := g.Cond.Genes(literalGene, nil); genes.Any {
			groups = append(groups, "any")
		} else {
			groups = append(groups, fmt.Sprint(slices.Collect(genes.All())))
		}
	}
	return strings.Join(groups, " ")
}

const sel = "SELECT * FROM orders WHERE "

// readings holds what each statement proves on MySQL and, if that differs, on SQLite.
func readings() map[string][]string {
	return map[string][]string{
		sel + "u IN (1, 70, 900) AND (no = 70 OR no = 900 OR no = 2)": {"[70 900]"},
		sel + "u = 1 # OR 1":                                            {"[1]", "not understood"},
		sel + "u = 1 AND x = 1 --1 OR 1":                                {"any", "[1]"},
		sel + "u = 1 AND x = 1.0OR 1":                                   {"not understood"},
		sel + "u = 1 AND x = 1e+3 AND x = 0x1E":                         {"[1]"},
		sel + `u = 1 AND x = 'a\\' OR 1`:                                {"any"},
		sel + `u = 1 AND x = 'a\' OR 1 -- '`:                            {"not understood", "any"},
		sel + `u = 1 AND x = 'it\'s'`:                                   {"[1]", "not understood"},
		sel + `x = 'a\'s' OR x = 'b\'s' AND u = 1`:                      {"any", "not understood"},
		sel + `x = 'dir\' AND u = 1`:                                    {"[1]"},
		sel + `u = 1 AND x = 'a\'; SELECT '`:                            {"not understood"},
		sel + `u = 1 AND x = "it\"s"`:                                   {"not understood"},
		sel + "u = 1 AND 7d = orders.1e3 AND 0x1G":                      {"[1]", "not understood"},
		sel + "u = 1 AND x = 1e3OR 1":                                   {"not understood"},
		sel + "u = 1 AND x = 1e+3OR 1":                                  {"not understood"},
		sel + "u = 1 AND CASE WHEN x THEN 1 END OR end":                 {"any"},
		sel + "CASE WHEN end OR x THEN 1 END AND u = 1":                 {"any"},
		sel + "u = 2 OR CASE x WHEN 1 THEN 0 ELSE x OR 1 END AND u = 1": {"[1 2]"},
		sel + "((SELECT 1, 2) UNION SELECT x, u) = (1, 2)":              {"any"},
		sel + `"u" = 1`:                                                 {"any", "[1]"},
		sel + "[u] = 1":                                                 {"not understood", "[1]"},
		sel + "u = 1 AND orders.or = 2":                                 {"[1]"},
		sel + "u = 1 AND x \ufeffOR 1":                                  {"[1]", "any"},
		sel + "u = 1 AND @a := 2":                                       {"not understood"},
		sel + "u = 1 AND x IS DISTINCT FROM 2":                          {"[1]"},
		sel + "ORDERS.u = 1":                                            {"any", "[1]"},
		sel + "u = 1 AND x IN (TABLE items)":                            {"not understood"},
		sel + "u = 1 AND x IN items":                                    {"not understood"},
		sel + "u = 1 /* open":                                           {"not understood"},
		"SELECT * FROM /*!50000orders*/":                                {"not understood"},
		`SELECT * FROM "orders" WHERE u = 1`:                            {"not understood", "[1]"},
		"SELECT * FROM 'orders'":                                        {"not understood"},
		"WITH orders AS (SELECT 1) SELECT 1":                            {"not understood"},
		"SELECT a, items FROM carts ORDER BY 2":                         {"home"},
		"UPDATE carts SET a = 1, items = 2":                             {"home"},
		"CREATE TABLE carts (a INT, items INT)":                         {"home"},
		"CREATE TABLE r (no INT REFERENCES items)":                      {"not understood"},
		"TRUNCATE orders":                                               {"not understood"},
		"EXPLAIN FORMAT=JSON " + sel + "u = 3":                          {"[3]"},

		"UPDATE orders SET x = 1 WHERE u = 1 AND returning = 1 OR x":                          {"not understood"},
		"INSERT INTO carts (items) VALUES (1) ON DUPLICATE KEY UPDATE items = 2":              {"home"},
		"SELECT 1 FROM orders o LEFT JOIN items i ON i.id = 2 WHERE o.u = 1":                  {"[1] [2]"},
		"SELECT 1 FROM items LEFT JOIN orders USING (x, u) WHERE u = 1":                       {"any any"},
		"SELECT 1 FROM items NATURAL JOIN orders WHERE u = 1":                                 {"any any"},
		sel + "u = 1 AND EXISTS (SELECT 1 FROM items WHERE no = no)":                          {"any [1]"},
		sel + "EXISTS (SELECT COUNT(*) FROM items i WHERE i.no = orders.no AND i.id = 2)":     {"any"},
		"SELECT 1 FROM (SELECT x AS u FROM orders) t WHERE u = 1":                             {"any"},
		"SELECT 1 FROM (SELECT u, ROW_NUMBER() OVER (ORDER BY x) FROM orders) t WHERE u = 1":  {"any"},
		"SELECT 1 FROM orders" + strings.Repeat(" JOIN items USING (no)", MaxTables):          {"not understood"},
		"SELECT 1 FROM orders a JOIN items b ON b.id = 1 RIGHT JOIN items c ON c.no = a.no":   {"any any any"},
		"SELECT 1 FROM orders a FULL JOIN items b ON a.no = b.no AND a.u = 2 WHERE b.id = 1 ": {"not understood", "[1]"},
	}
}

func TestReadings(t *testing.T) {
	for sql, want := range readings() {
		require.Equal(t, want[0], summary(analyzer(dialect.MySQL()).Plan(sql)), "MySQL: %s", sql)
		require.Equal(t, want[len(want)-1], summary(analyzer(dialect.SQLite()).Plan(sql)), "SQLite: %s", sql)
	}
}

func TestValuesStayBound(t *testing.T) {
	plan := analyzer(dialect.MySQL()).Plan("SELECT x FROM orders WHERE u IN (?, ?) ORDER BY ABS(x - ?) DESC LIMIT ? OFFSET ?")
	require.Equal(t, Statement{
		"SELECT x, (ABS(x - ?)) AS shardgene_0, (UNIX_TIMESTAMP(ABS(x - ?))) AS shardgene_1, ((ABS(x - ?)) + 0) AS shardgene_2 " +
			" FROM `orders_7` AS `orders` WHERE u IN (?, ?) ORDER BY ABS(x - ?) DESC LIMIT  30 ",
		[]any{"'c", "'c", "'c", "a", "b", "'c"},
	}, plan.RenderRead(Share{Suffix: "_7", Args: []any{"a", "b", "'c", 10, 20}}, Variant{Paged: true, Limit: 30, Hidden: true}))

	plan = analyzer(dialect.MySQL()).Plan("INSERT INTO orders (u, no) VALUES (?, 1), (?, ?) ON DUPLICATE KEY UPDATE x = orders.x + ?")
	require.Equal(t, Statement{"INSERT INTO `orders_7` (u, no) VALUES (?, ?) ON DUPLICATE KEY UPDATE x = `orders_7`.x + ?", []any{2, 3, 4}},
		plan.RenderInsert(Share{Suffix: "_7", Args: []any{1, 2, 3, 4}}, []int{1}, true))
}

// longStatements have n repetitions of each thing that can be repeated.
func longStatements(n int) map[string]string {
	times := func(s string) string { return strings.Repeat(s, n) }
	return map[string]string{
		"IN":       sel + "u IN (?" + times(",?") + ")",
		"tuple IN": sel + "(u, no) IN ((?,?)" + times(",(?,?)") + ")",
		"OR":       sel + strings.Repeat("(", 60) + "u = 1" + times(" OR u = 2 AND x") + strings.Repeat(")", 60),
		"INSERT":   "INSERT INTO orders (u, no) VALUES (?,?)" + times(",(?,?)"),
		"ORDER BY": "SELECT x" + times(", x") + " FROM orders ORDER BY u" + times(", x"),
		"EXISTS":   sel + "u = 1" + times(" AND EXISTS (SELECT 1)"),
	}
}

// Only memory is asserted here. BenchmarkPlan measures the time.
func TestMemoryIsLinear(t *testing.T) {
	bytesFor := func(sql string) float64 {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		require.Empty(t, analyzer(dialect.MySQL()).Plan(sql).Problem)
		runtime.ReadMemStats(&after)
		return float64(after.TotalAlloc - before.TotalAlloc)
	}
	for name, short := range longStatements(5_000) {
		require.Less(t, bytesFor(longStatements(50_000)[name])/bytesFor(short), 20.0, name)
	}
}

func BenchmarkPlan(b *testing.B) {
	a := analyzer(dialect.MySQL())
	for _, n := range []int{5_000, 50_000} {
		for name, sql := range longStatements(n) {
			b.Run(fmt.Sprint(name, "/", n), func(b *testing.B) {
				b.SetBytes(int64(len(sql)))
				for b.Loop() {
					a.Plan(sql)
				}
			})
		}
	}
}

// FuzzPlan checks that no text panics, that a rewritten statement keeps one
// argument per placeholder, and that "OR 1" always widens a condition.
func FuzzPlan(f *testing.F) {
	for sql := range readings() {
		f.Add(sql)
	}
	for _, sql := range longStatements(2) {
		f.Add(sql)
	}
	f.Add("SELECT COALESCE(MAX(x + ?), 0) m, COUNT(DISTINCT u) FROM orders " +
		"WHERE no IN (SELECT no FROM items GROUP BY no) LIMIT ?, 2 FOR UPDATE")
	f.Add("INSERT OR IGNORE INTO items (id, no) VALUES (?, 2) ON CONFLICT (id) DO UPDATE SET no = excluded.no WHERE ? RETURNING items.id")
	f.Add("DELETE o FROM orders o USE INDEX FOR JOIN (a) JOIN (SELECT * FROM items) i USING (no) WHERE CASE WHEN x THEN ? END")
	f.Add("SELECT ? FROM orders WHERE no IN (?" + strings.Repeat(",?", LongList) +
		") AND (u, no) IN ((1, ?)" + strings.Repeat(", (?, 2)", LongList) + ") LIMIT ?")
	f.Add("INSERT INTO items SET items.id = ?, x = 'it\\'s', no := 2 AS n ON DUPLICATE KEY UPDATE x = ?")
	f.Add("SELECT 1 7d FROM items JOIN (SELECT MAX(no) no FROM orders WHERE (u, x) = (?, 1) LIMIT ?) t USING (no) " +
		"WHERE id = (SELECT id FROM items)")
	f.Add("INSERT INTO items (id, no) VALUES (?,?),(?,?),(?,1), (?,1), (?,1),(?,?) ON DUPLICATE KEY UPDATE x = ?")
	f.Fuzz(func(t *testing.T, sql string) {
		for _, d := range []*dialect.Dialect{dialect.MySQL(), dialect.SQLite()} {
			a := analyzer(d)
			if widened := a.Plan(sel + sql + "\nOR 1"); widened.Problem == "" && widened.Merge != nil && !containsClause(sql) {
				require.Equal(t, "any", summary(widened))
			}
			plan := a.Plan(sql)
			if plan.Table == nil || plan.Problem != "" {
				continue
			}
			summary(plan)
			if restricted, _ := plan.Restrict(func(*table.Table, string) string { return "x" }); a.Plan(restricted).Problem == "" {
				require.Equal(t, plan.Params(), a.Plan(restricted).Params())
			}
			share := Share{Suffix: "_1", Args: make([]any, plan.Params())}
			for _, list := range plan.Lists {
				share.Kept = append(share.Kept, []int32{1, int32(list.Len() - 1)})
			}
			statements := []Statement{plan.Render(share)}
			if plan.Merge != nil {
				statements = append(statements, plan.RenderRead(share, Variant{Paged: true, Limit: 1, Hidden: true}),
					plan.RenderRead(share, Variant{Hidden: true, Check: "1", Branch: 2, Marked: true}))
			}
			if plan.Insert != nil {
				statements = append(statements, plan.RenderInsert(share, []int{plan.Insert.Len - 1}, false))
			}
			for _, s := range statements {
				if l, err := lex(d.Syntax, s.SQL); err == nil {
					require.Len(t, s.Args, l.args, s.SQL)
				}
			}
		}
	})
}

func containsClause(sql string) bool {
	return slices.ContainsFunc([]string{"group", "having", "window", "order", "limit", "for", "lock"},
		func(keyword string) bool { return strings.Contains(dialect.Fold(sql), keyword) })
}
