package reports_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardgene/shardgene/internal/testserver"
	"github.com/shardgene/shardgene/shard"
)

func TestEveryTypeArrivesAsItLeft(t *testing.T) {
	t.Parallel()
	const newYork = "&time_zone=%27America%2FNew_York%27&loc=America%2FNew_York"
	s := newShop(t, setup{mysql: true, options: newYork})
	columns := [][]string{
		{"bigint unsigned", "18446744073709551615", "0", "9223372036854775808"},
		{"tinyint(1)", "1", "0", "-128"},
		{"decimal(65, 30)", "0.000000000000000000000000000001", "-99999999999999999999999999999999999.5", "1"},
		{"float", "0.1", "16777217", "-3.4e38"},
		{"double", "0.1", "5e-324", "1.7976931348623157e308"},
		{"bit(9)", "b'100000001'", "0", "b'1'"},
		{"bit(1)", "1", "0", "0"},
		{"year", "2155", "1901", "0"},
		{"time(3)", "'-838:59:59'", "'00:00:00.001'", "'100:00:00'"},
		{"date", "'1000-01-01'", "'9999-12-31'", "'2024-02-29'"},
		{"datetime(6)", "'2025-03-09 03:30:00'", "'9999-12-31 23:59:59.999999'", "'2025-11-02 01:30:00'"},
		{"timestamp(3) NULL", "'2025-11-02 05:45:00+00:00'", "'2025-11-02 06:15:00.5+00:00'", "'2025-11-02 06:50:00+00:00'"},
		{"char(4) CHARACTER SET latin1 COLLATE latin1_swedish_ci", "'å'", "'z'", "'€'"},
		{"varchar(9) CHARACTER SET gbk", "'订单'", "'啊'", "''"},
		{"text COLLATE utf8mb4_general_ci", "CONCAT('a', CHAR(9), CHAR(0))", "'a'", `'\\u0041 "😀"'`},
		{"set('z', 'a')", "'a'", "'z,a'", "''"},
		{"binary(3)", "x'ff'", "x'00'", "x'5c22'"},
		{"varbinary(5)", "x''", "x'00'", "x'c328'"},
		{"blob", "x''", "x'80'", "'a'"},
		{"json", "'null'", `'{"b": [1, 2.5, "é"], "a": 18446744073709551615}'`, `'"text"'`},
	}
	if !testserver.Chosen(testserver.Oldest) {
		columns = append(columns, []string{"int INVISIBLE", "1", "2", "3"})
	}
	var added, set []string
	for i, c := range columns {
		added = append(added, fmt.Sprintf("ADD c%d %s", i, c[0]))
		for n, value := range c[1:] {
			set = append(set, fmt.Sprintf("UPDATE orders SET c%d = %s WHERE amount %% 4 = %d", i, value, n))
		}
	}
	s.alter(t, append([]string{"ALTER TABLE orders " + strings.Join(added, ", ")}, set...)...)
	// Without an argument, one database would send six digits of a FLOAT.
	s.requireSame(t, "SELECT * FROM orders o JOIN users u ON u.id = o.user_id ORDER BY order_no LIMIT ?", 150)
	for i, c := range columns {
		t.Run(c[0], func(t *testing.T) {
			for _, query := range []string{
				"SELECT $, order_no FROM orders ORDER BY $ DESC, order_no",
				"SELECT $, HEX($), CONCAT($), u.level FROM orders o JOIN users u ON u.id = o.user_id ORDER BY u.level, CONCAT($), order_no",
				"SELECT $, u.level FROM orders o STRAIGHT_JOIN users u ON u.id = o.user_id ORDER BY $, order_no",
				"SELECT COUNT(*), SUM(amount) FROM orders GROUP BY $ ORDER BY 1, 2",
				"SELECT COUNT(DISTINCT $), COUNT($) FROM orders",
			} {
				s.requireSame(t, strings.ReplaceAll(query, "$", fmt.Sprint("c", i))+" LIMIT ?", 140)
			}
		})
	}
}

func TestUsersTextStaysText(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, how setup) {
		s := newShop(t, how)
		const text = `'); DROP TABLE users; -- \' %s ? "`
		s.requireSame(t, "SELECT shop_id, COUNT(*), MIN(COALESCE(note, "+
			"?)) AS m FROM orders WHERE note IS NULL AND code <> ? GROUP BY shop_id HAVING m = ? ORDER BY 1", text, text, text)
		s.requireSame(t, "SELECT shop_id AS `a``b %s`, SUM(note = '订单%s`'), AVG(amount) 平均 FROM orders GROUP BY 1 ORDER BY 1")
		s.requireSame(t, "SELECT AVG(note = '😀'), AVG(note <> '"+strings.Repeat("订", 90)+"') FROM orders")
	})
}

func TestAllStepsShareOneMoment(t *testing.T) {
	t.Parallel()
	s := newShop(t, setup{mysql: true})
	got, err := read(s.db.WithContext(shard.Scatter(t.Context())),
		statement{sql: "SELECT COUNT(DISTINCT TIMESTAMPDIFF(MICROSECOND, deleted_at, NOW(6))), " +
			"MIN(TIMESTAMPDIFF(MICROSECOND, deleted_at, NOW(6))) = TIMESTAMPDIFF(MICROSECOND, MIN(deleted_at), NOW(6)) FROM orders"})
	require.NoError(t, err)
	require.Equal(t, []string{`integer "1" | integer "1" | `}, got.rows)
}

func TestWhatHasNoOneRightAnswerIsRefusedByItsCause(t *testing.T) {
	t.Parallel()
	s := newShop(t, setup{mysql: true})
	s.alter(t, "ALTER TABLE orders ADD place point, ADD padded int(6) zerofill DEFAULT 7, ADD FULLTEXT (note)")
	for query, cause := range map[string]string{
		"SELECT MAX(status) FROM orders":                                               `"MAX(status)" of an ENUM`,
		"SELECT shop_id, SUM(amount / 3) FROM orders GROUP BY 1":                       `"SUM(amount / 3)" adds quotients`,
		"SELECT SQRT(AVG(score)) FROM orders":                                          "computes with an exact AVG as a float",
		"SELECT status, COUNT(*) FROM orders GROUP BY 1 FOR UPDATE":                    "it locks rows",
		"SELECT CONCAT(padded), RANK() OVER () FROM orders":                            "ZEROFILL",
		"SELECT _rowid, RANK() OVER () FROM orders":                                    "_rowid is each shard's own",
		"SELECT place, RANK() OVER () FROM orders":                                     "has the type point",
		"SELECT MATCH (note) AGAINST ('apple'), COUNT(*) FROM orders GROUP BY 1, note": "the relevance of MATCH",
	} {
		s.requireRefusal(shard.Scatter(t.Context()), t, shard.ErrCannotMerge, cause, query)
	}
	s.requireSame(t, "SELECT status, COUNT(*) FROM orders WHERE MATCH (note) AGAINST ('apple' IN BOOLEAN MODE) GROUP BY 1 ORDER BY 1")
	s.requireSame(t, "SELECT padded, SUM(padded + 1) FROM orders JOIN users ON id = padded GROUP BY padded LIMIT ?", 9)
	outcome, detail := s.compare(t.Context(), statement{sql: "SELECT note, COUNT(*) FROM orders GROUP BY status"})
	require.Equal(t, invalid, outcome, detail)

	s.alter(t, "UPDATE IGNORE orders SET created_at = '0000-00-00' WHERE user_id = 2")
	s.requireRefusal(shard.Scatter(t.Context()), t, shard.ErrCannotMerge, "zero date", "SELECT created_at, COUNT(*) FROM orders GROUP BY 1")
}

func TestDatabasesThatDisagreeAreRefused(t *testing.T) {
	t.Parallel()
	const report = "SELECT price, DATE(paid_at), COUNT(*) FROM orders GROUP BY 1, 2"
	s := newShop(t, setup{mysql: true})
	require.NoError(t, s.open(t, s.dsns[2]).Exec("ALTER TABLE orders MODIFY price decimal(12, 4)").Error)
	s.requireRefusal(shard.Scatter(t.Context()), t, shard.ErrCannotMerge, `orders.price differs between "db0" and "db2"`, report)
	s.requireSame(t, "SELECT status, COUNT(*) FROM orders GROUP BY 1 ORDER BY 1")

	home := s.home
	s.home = home + "&loc=Asia%2FTokyo"
	s.start(t, "root")
	s.requireRefusal(shard.Scatter(t.Context()), t, shard.ErrCannotMerge, `"+09:00 in January and +09:00 in July" on "home"`,
		"SELECT AVG(amount) FROM orders JOIN users ON users.id = user_id")

	s.home = home + "&div_precision_increment=9"
	s.start(t, "root")
	s.requireRefusal(shard.Scatter(t.Context()), t, shard.ErrCannotMerge, `div_precision_increment is "4" on "db0" but "9" on "home"`,
		"SELECT AVG(amount) FROM orders JOIN users ON users.id = user_id")
}

func TestRowsAndBytesAreLimited(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, how setup) {
		s := newShop(t, how)
		s.alter(t, "ALTER TABLE orders ADD body longtext",
			"UPDATE orders SET body = "+declared(s.db, "REPEAT('a', 120000)", "HEX(ZEROBLOB(60000))"))
		s.requireRefusal(shard.Scatter(t.Context()), t, shard.ErrTooManyRows, "16 MiB", "SELECT body, RANK() OVER () FROM orders")
		s.requireSame(t, "SELECT body FROM orders ORDER BY note, order_no") // only the sort keys travel

		s.adjust = func(cfg *shard.Config) { cfg.MaxMergeRows = 40 }
		s.start(t, "root")
		s.requireRefusal(shard.Scatter(t.Context()), t, shard.ErrTooManyRows,
			"Config.MaxMergeRows", "SELECT RANK() OVER (ORDER BY amount) FROM orders")
		s.requireRefusal(shard.Scatter(t.Context()), t, shard.ErrTooManyRows,
			"group by fewer values", "SELECT created_at, COUNT(*) FROM orders GROUP BY 1")
		// These need few of the 150 orders.
		for _, query := range []string{
			"SELECT status, AVG(amount) FROM orders GROUP BY 1 ORDER BY 1",
			"SELECT order_no, name FROM orders LEFT JOIN users ON id = user_id ORDER BY order_no LIMIT 5",
			"SELECT order_no, name FROM orders JOIN users ON id = user_id WHERE level < 3 ORDER BY order_no LIMIT 2",
			"SELECT COUNT(*) FROM orders WHERE amount > (SELECT AVG(amount) FROM orders)",
			"SELECT SUM(p.price) FROM orders o JOIN products p ON p.id = o.product_id",
			"SELECT EXISTS (SELECT * FROM orders)",
		} {
			s.requireSame(t, query)
		}
	})
}
