package shard_test

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/shardgene/shardgene/shard"
)

var conditions = flag.Int("conditions", 400, "the number of random statements per database and test")

// author writes random, deliberately awkward SQL.
type author struct {
	*rand.Rand
	// tables holds the aliases in sight, and what each stands for.
	tables [][2]string
}

func (a *author) pick(choices ...string) string { return choices[a.IntN(len(choices))] }
func (a *author) user() int64                   { return seededUsers[a.IntN(len(seededUsers))] }

func (a *author) column(kinds ...string) string {
	columns := map[string]map[string][]string{
		"orders":   {"key": {"user_id"}, "number": {"order_no"}, "plain": {"merchant_id", "score"}},
		"items":    {"key": {"qty"}, "number": {"order_no", "order_no", "id"}, "plain": {"qty"}},
		"payments": {"key": {"user_id"}, "number": {"order_no"}, "plain": {"cents"}},
	}
	table := a.tables[a.IntN(len(a.tables))]
	name := a.pick(columns[table[1]][a.pick(kinds...)]...)
	if len(a.tables) == 1 && a.IntN(2) == 0 {
		return name
	}
	return table[0] + "." + name
}

// qualified returns an author that always names a column's table.
func (a *author) qualified() *author { return &author{a.Rand, slices.Concat(a.tables, a.tables)} }

func (a *author) term(depth int) string {
	switch n := a.IntN(25); {
	case n == 24:
		return fmt.Sprintf("(%s, %s) %s (1, %d)", a.column("plain"), a.column("key"), a.pick("=", "=", "<>", ">="), a.user())
	case n < 5:
		return fmt.Sprint(a.column("key"), a.pick(" = ", "=", " = ", " <> ", " > "), a.user())
	case n < 7:
		return fmt.Sprint(a.column("number"), " = ", a.pick(no(a.user(), 1).String(), no(a.user(), 2).String(), "0"))
	case n < 10:
		return fmt.Sprintf("%s %sIN (%d, %s)", a.column("key"), a.pick("", "", "NOT "), a.user(), a.pick("'2'", "3", "NULL", "1+3"))
	case n < 12:
		return fmt.Sprint(a.column("plain"), a.pick(" > 1", " < 30", " IS NULL", " BETWEEN 1", " BETWEEN 0 AND 40", ""))
	case n < 14 && len(a.tables) > 1:
		return a.tie()
	case depth == 0 || n < 15:
		return a.pick("1", "0", "'x OR ' <> 'y'", "'it''s) AND user_id = 1 -- ' <> '/*'", `'\\' <> ' OR 1 #'`)
	case n < 18:
		return a.pick("", "", "NOT ") + "(" + a.condition(depth-1) + ")" + a.pick("", "", "", " = 0", " IS NULL")
	case n < 20:
		return "CASE WHEN " + a.condition(depth-1) + " THEN " + a.pick("0", a.condition(0)) + " ELSE " + a.pick("1", a.condition(0)) + " END"
	}
	return a.subquery(depth - 1)
}

func (a *author) tie() string {
	kind := a.pick("number", "number", "key")
	return a.column(kind) + " = " + a.column(kind)
}

func (a *author) condition(depth int) string {
	text := a.term(depth)
	for range a.IntN(3) {
		text += a.pick(" AND ", " AND ", " AND ", "\tand\n", " OR ", "\nOR ", "/**/OR/**/", " XOR ", " || ", " && ", " AND NOT ") + a.term(depth)
	}
	return text
}

// keyed is a condition that is likely to have a key.
func (a *author) keyed(depth int) string {
	key := a.pick(fmt.Sprint(a.column("key"), " = ", a.user()),
		fmt.Sprintf("%s IN (%d, %d)", a.column("key"), a.user(), a.user()), a.column("number")+" = "+no(a.user(), 1).String())
	return key + a.pick("", "", " AND "+a.condition(depth))
}

func (a *author) table() [2]string {
	return [2]string{fmt.Sprint("t", len(a.tables)), a.pick("orders", "orders", "items", "payments")}
}

func (a *author) subquery(depth int) string {
	outer, table, kind := a.qualified(), a.table(), a.pick("number", "key")
	inner := author{a.Rand, [][2]string{table}}
	both := author{a.Rand, append(slices.Clone(a.tables), table)}
	from := " FROM " + table[1] + " " + table[0] + " WHERE "
	tie := inner.column(kind) + " = " + outer.column(kind)
	switch a.IntN(5) {
	case 3:
		return outer.column(kind) + a.pick(" = ", " = ", " IN ", " NOT IN ", " < ") + "(SELECT " +
			a.pick("MIN", "MAX", "COUNT") + "(" + inner.column(kind) + ")" + from + inner.keyed(depth) + ")"
	case 4:
		return outer.column(kind) + " = (SELECT " + inner.column(kind) + from + inner.keyed(depth) + " ORDER BY 1 DESC LIMIT 1)"
	case 0:
		return outer.column(kind) + a.pick(" IN", " IN", " NOT IN") + " (SELECT " + inner.column(kind) + from + inner.condition(depth) + ")"
	case 1:
		return a.pick("", "NOT ") + "EXISTS (SELECT " + a.pick("1", "COUNT(*)") + from + tie + " AND " + both.condition(depth) + ")"
	}
	return "(SELECT COUNT(*)" + from + tie + " AND " + inner.condition(depth) + ") > 0"
}

// join returns a query over up to three tables, whose rows show which row of each was matched.
func (a *author) join() string {
	var with, shown []string
	source := func() (string, *author) {
		table := a.table()
		text, inner := table[1], &author{a.Rand, [][2]string{table}}
		id := map[string]string{"orders": "order_no", "items": "id", "payments": "id"}[table[1]]
		switch a.IntN(8) {
		case 0:
			text = fmt.Sprintf("(SELECT * FROM %s %s WHERE %s)", table[1], table[0], inner.condition(0))
		case 1:
			text = fmt.Sprintf("(SELECT * FROM %s %s WHERE %s ORDER BY %s LIMIT 2)", table[1], table[0], inner.keyed(0), id)
		case 2:
			text = "w" + table[0]
			with = append(with, fmt.Sprintf("%s AS (SELECT * FROM %s %s WHERE %s)", text, table[1], table[0], inner.keyed(0)))
		}
		a.tables, shown = append(a.tables, table), append(shown, table[0]+"."+id)
		return text + " " + table[0], inner
	}
	joined := func(left, right string, earlier, added *author) string {
		kind, both := a.pick("number", "number", "key"), &author{a.Rand, slices.Concat(earlier.tables, added.tables)}
		tie := added.qualified().column(kind) + " = " + earlier.qualified().column(kind)
		return left + a.pick(" JOIN ", " LEFT JOIN ", " LEFT JOIN ", " RIGHT JOIN ") + right + " ON " +
			a.pick(tie, tie, tie+" AND "+both.term(0), tie+" AND "+both.tie(), both.condition(0))
	}
	from, _ := source()
	for count := 1 + a.IntN(3); len(a.tables) < count; {
		earlier := &author{a.Rand, a.tables}
		right, added := source()
		if len(a.tables) < count && a.IntN(3) == 0 {
			last, third := source()
			right, added = "("+joined(right, last, added, third)+")", &author{a.Rand, a.tables[1:]}
		}
		if from = joined(from, right, earlier, added); a.IntN(8) == 0 {
			from = "(" + from + ")"
		}
	}
	text := "SELECT " + strings.Join(shown, ", ") + " FROM " + from +
		" WHERE " + a.pick(a.term(1), a.term(1)+" AND "+a.term(1), a.condition(2))
	if with != nil {
		return "WITH " + strings.Join(with, ", ") + " " + text
	}
	return text
}

func (a *author) chain() func(q) q {
	a.tables = [][2]string{{"orders", "orders"}}
	var steps []func(q) q
	for range 1 + a.IntN(3) {
		text, user := a.condition(2), a.user()
		steps = append(steps, []func(q) q{
			func(db q) q { return db.Where(text) },
			func(db q) q { return db.Where(text) },
			func(db q) q { return db.Where("user_id = ?", user) },
			func(db q) q { return db.Where(&Order{UserID: user}) },
			func(db q) q { return db.Or(text) },
			func(db q) q { return db.Or(m{"user_id": []int64{user, 2}}) },
			func(db q) q { return db.Not(text) },
			func(db q) q { return db.Unscoped() },
		}[a.IntN(8)])
	}
	return func(db q) q {
		db = db.Model(&Order{}).Select("order_no")
		for _, step := range steps {
			db = step(db)
		}
		return db
	}
}

func sortedRows(db *gorm.DB) (lines []string, err error) {
	rows, err := db.Rows()
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	columns, err := rows.Columns()
	for rows.Next() && err == nil {
		var cells [3]any
		err = rows.Scan([]any{&cells[0], &cells[1], &cells[2]}[:len(columns)]...)
		lines = append(lines, fmt.Sprint(cells))
	}
	slices.Sort(lines)
	return lines, errors.Join(err, rows.Err())
}

func TestRandomStatementsMissNoRow(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, e engine) { newPair(t, e, true, gorm.Config{}).compareRandomStatements(t) })
}

func TestRandomStatementsSeeNoLeftoversOfAMove(t *testing.T) {
	t.Parallel()
	p := newPair(t, onMySQL, true, gorm.Config{})
	// db3 shares db1's database, and now holds a copy of its rows.
	for _, table := range []string{"orders", "items", "payments"} {
		require.NoError(t, p.shards[3].Exec(fmt.Sprintf("INSERT INTO %s_03 SELECT * FROM %[1]s_01", table)).Error)
	}
	require.NoError(t, p.shards[3].Exec("UPDATE shardgene_genes SET state = 'gone', version = 1 WHERE shard = 'db3' AND owner = 'db1'").Error)
	require.NoError(t, p.cluster.Ping(t.Context()))
	p.compareRandomStatements(t)
}

// longLists is a query with two long lists, which each shard gets only a part of.
func (a *author) longLists(db q) q {
	var users, numbers []any
	var pairs [][]any
	for range 32 + a.IntN(20) {
		user := a.user() + int64(a.IntN(4)/3*(a.IntN(30)+1))
		if a.IntN(3) > 0 {
			user += 32 * int64(a.IntN(9)) // the same gene, and no row
		}
		users, numbers, pairs = append(users, user), append(numbers, no(user, a.IntN(4))), append(pairs, []any{user, a.pick("new", "Paid")})
	}
	users[a.IntN(len(users))] = []any{nil, "5", -1, uint(2)}[a.IntN(4)]
	return scatter(db).Raw(a.pick(
		"SELECT order_no FROM orders WHERE user_id IN @users AND order_no IN @numbers",
		"SELECT order_no FROM orders WHERE user_id IN @users OR order_no IN @numbers OR amount > 400",
		"SELECT order_no, user_id IN @users FROM orders WHERE NOT order_no IN @numbers",
		"SELECT order_no FROM orders WHERE (user_id, status) IN @pairs ORDER BY amount, order_no LIMIT 5",
		"SELECT o.order_no, i.id FROM orders o LEFT JOIN items i ON i.order_no = o.order_no AND i.order_no IN @numbers WHERE o.user_id IN @users",
		"SELECT order_no FROM orders o WHERE user_id IN @users AND NOT EXISTS "+
			"(SELECT 1 FROM items WHERE order_no = o.order_no AND order_no IN @numbers)",
		"SELECT COUNT(*), SUM(qty) FROM items WHERE order_no IN (SELECT order_no FROM orders WHERE user_id IN @users)",
	), m{"users": users, "numbers": numbers, "pairs": pairs})
}

func (p *pair) compareRandomStatements(t *testing.T) {
	for name, write := range map[string]func(*author) func(q) q{
		"conditions": (*author).chain,
		"long lists": func(a *author) func(q) q {
			seed := a.Uint64()
			return func(db q) q { return (&author{Rand: rand.New(rand.NewPCG(seed, 0))}).longLists(db) }
		},
		"joins": func(a *author) func(q) q {
			text, hint := a.join(), []func(q) q{scatter, func(db q) q { return db }}[a.IntN(2)]
			return func(db q) q { return hint(db).Raw(text) }
		},
	} {
		var answered, withRows, refused int
		for seed := range uint64(*conditions) {
			query := write(&author{Rand: rand.New(rand.NewPCG(seed, 0))})
			want, err := sortedRows(query(p.one))
			if err != nil {
				continue // not valid SQL
			}
			got, err := sortedRows(query(p.db))
			if _, ok := errors.AsType[*shard.RefusalError](err); ok {
				refused++
				continue
			}
			if err != nil && strings.Contains(err.Error(), "row value misused") {
				continue // not valid either, but SQLite has dropped that part unread, after a condition such as 0 AND
			}
			text := p.one.ToSQL(func(db q) q { return query(db).Find(&[]m{}) })
			require.NoError(t, err, text)
			require.Equal(t, want, got, text)
			answered, withRows = answered+1, withRows+min(len(want), 1)
		}
		t.Logf("%s: %d answered, %d of them with rows; %d refused", name, answered, withRows, refused)
		require.Greater(t, withRows, *conditions/20)
	}
}

func TestBoundsOfTheAnalysis(t *testing.T) {
	t.Parallel()
	w := newWorld(t, onMySQL)
	w.order(t, 49_999)
	users := make([]int, 50_000)
	for i := range users {
		users[i] = i
	}
	before := w.cluster.CachedPlans()
	require.NoError(t, w.db.First(&Order{}, "user_id IN ?", users).Error)
	require.Equal(t, before, w.cluster.CachedPlans(), "a long statement is not cached")

	nested := func(depth int) error {
		return w.db.Raw("SELECT * FROM orders WHERE " + strings.Repeat("(", depth) +
			"user_id = 49999" + strings.Repeat(")", depth)).First(&Order{}).Error
	}
	require.NoError(t, nested(64))
	requireRefused(t, nested(65), shard.ErrUnsupported, "orders")
	for i := range 8000 {
		require.ErrorIs(t, w.db.Exec(fmt.Sprint("DELETE FROM orders WHERE amount = ", i)).Error, shard.ErrNoShardKey)
	}
	require.Equal(t, 1024, w.cluster.CachedPlans())
}
