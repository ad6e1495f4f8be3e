package reports_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/shardgene/shardgene/shard"
)

// alterShards runs a statement on some shards, past the plugin. It has a %s for the table's suffix.
func (s *shop) alterShards(t *testing.T, format string, shards ...int) {
	t.Helper()
	for _, i := range shards {
		require.NoError(t, s.open(t, s.dsns[i]).Exec(fmt.Sprintf(format, s.suffix(i))).Error)
	}
}

func (s *shop) alterAll(t *testing.T, format string) {
	t.Helper()
	s.alterShards(t, format, 0, 1, 2, 3)
	require.NoError(t, s.one.Exec(fmt.Sprintf(format, "")).Error)
}

func (s *shop) alterHome(t *testing.T, statement string) {
	t.Helper()
	require.NoError(t, errors.Join(s.open(t, s.home).Exec(statement).Error, s.one.Exec(statement).Error))
}

// Each read has filled the caches before the change, and is made again right after it.
func TestAChangeOfTheSchemaIsNoticedAtOnce(t *testing.T) {
	t.Parallel()
	for _, inTransaction := range []bool{false, true} {
		s := newShop(t, setup{mysql: true, suffixes: true, inTransaction: inTransaction})
		queries := []string{
			"SELECT * FROM orders ORDER BY order_no", "SELECT * FROM orders ORDER BY order_no LIMIT 3 OFFSET 100",
			"SELECT status, SUM(amount), MAX(score) FROM orders GROUP BY status ORDER BY status",
			"SELECT * FROM orders o JOIN users u ON u.id = o.user_id WHERE u.id = 2 ORDER BY order_no",
			"SELECT order_no FROM orders ORDER BY note, order_no",
			"SELECT COUNT(*) FROM orders WHERE EXISTS (SELECT 1 FROM products WHERE id = shop_id)",
		}
		for i, change := range []func(){
			func() {},
			func() { s.alterAll(t, "ALTER TABLE orders%s ADD extra int DEFAULT 7") },
			func() {
				s.alterAll(t, "ALTER TABLE orders%s MODIFY status enum('closed', 'back''s', 'paid', 'new') NOT NULL")
			},
			func() {
				s.alterAll(t, "ALTER TABLE orders%s MODIFY amount decimal(12, 2)")
				s.alterAll(t, "UPDATE orders%s SET amount = amount + 0.25")
			},
			func() { s.alterAll(t, "ALTER TABLE orders%s MODIFY note varchar(30) COLLATE utf8mb4_0900_bin") },
			func() { s.alterHome(t, "ALTER TABLE products ADD shop_id int DEFAULT 99") },
			func() { s.alterHome(t, "ALTER TABLE users ADD rating int DEFAULT 3") },
			func() { s.alterShards(t, "ALTER TABLE orders%s MODIFY score smallint unsigned AFTER shop_id", 2) },
			func() {
				s.alterAll(t, "ALTER TABLE orders%s MODIFY price decimal(10, 2) zerofill")
				queries = queries[:2] // a report cannot carry such a column
			},
		} {
			change()
			for n := range queries {
				t.Log("change", i)
				s.requireSame(t, queries[(n+i)%len(queries)]) // each gets its turn to be the first
			}
		}
	}
}

func TestColumnsInAnotherOrderAreNeverMixedUp(t *testing.T) {
	t.Parallel()
	s := newShop(t, setup{mysql: true, suffixes: true})
	first := seed(150, false).orders
	own := first[slices.IndexFunc(first, func(o Order) bool { return o.UserID%4 == 2 })].OrderNo
	// The first branch has no row, which the server finds out while it plans the statement.
	query := fmt.Sprintf("SELECT * FROM orders WHERE order_no IN (%s%d) ORDER BY order_no", strings.Repeat(fmt.Sprint(own, ","), 40),
		number(16, 900))
	s.requireSame(t, query)
	s.alterShards(t, "ALTER TABLE orders%s MODIFY amount bigint AFTER user_id", 2)
	s.requireSame(t, query)
	s.requireSame(t, query)
}

func TestAChangeOfASettingIsNoticedAtOnce(t *testing.T) {
	t.Parallel()
	s := newShop(t, setup{mysql: true, suffixes: true, pool: 1})
	poolOf(t, s.one).SetMaxOpenConns(1)
	const query = "SELECT DATE(paid_at), AVG(amount) FROM orders GROUP BY 1 ORDER BY 1"
	for _, setting := range []string{"DO 0", "SET div_precision_increment = 7", "SET time_zone = '+09:00'"} {
		require.NoError(t, errors.Join(s.db.Exec(setting).Error, s.one.Exec(setting).Error))
		s.requireSame(t, query)
	}
	require.NoError(t, func() error {
		_, err := poolOf(t, s.db).ExecContext(t.Context(), "SET time_zone = '-03:00'")
		return err
	}())
	const withHome = "SELECT MAX(paid_at) FROM orders JOIN users ON id = user_id"
	s.requireRefusal(shard.Scatter(t.Context()), t, shard.ErrCannotMerge, "time_zone", withHome)
}

// withLittleMemory has far more orders than a read may hold, and most of them on one shard.
func withLittleMemory(t *testing.T, how setup) *shop {
	how.suffixes, how.orders, how.adjust = true, 900, func(cfg *shard.Config) { cfg.MaxMergeRows = 200 }
	s := newShop(t, how)
	s.alterAll(t, "DELETE FROM orders%s WHERE user_id %% 4 <> 1 AND amount %% 3 <> 0")
	return s
}

func TestAnyOffsetFitsInMemory(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, how setup) {
		s := withLittleMemory(t, how)
		for _, query := range []string{
			"SELECT * FROM orders ORDER BY order_no DESC", "SELECT * FROM orders ORDER BY paid_at, order_no",
			"SELECT * FROM orders ORDER BY user_id % 4, order_no", "SELECT order_no FROM orders ORDER BY note, order_no",
			"SELECT o.*, i.qty FROM orders o JOIN items i ON i.order_no = o.order_no ORDER BY o.order_no, i.id",
			"SELECT order_no, SUM(amount) FROM orders GROUP BY order_no ORDER BY 2, 1",
			"SELECT o.*, name FROM orders o LEFT JOIN users u ON u.id = user_id ORDER BY amount, order_no",
			"SELECT order_no, name FROM orders JOIN users u ON u.id = user_id WHERE level + shop_id > 1 ORDER BY order_no",
		} {
			for _, offset := range []int{0, 120, 300, 440, 5000} {
				s.requireSame(t, query+" LIMIT 20 OFFSET ?", offset)
			}
		}
		s.requireSame(t, "SELECT order_no FROM orders ORDER BY order_no LIMIT 9223372036854775807 OFFSET 400")
		s.requireRefusal(shard.Scatter(t.Context()), t, shard.ErrTooManyRows, "200 rows",
			"SELECT * FROM orders ORDER BY order_no LIMIT 999 OFFSET 5")
	})
}

func TestReportsFetchGroupsAndNotRows(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, how setup) {
		s := withLittleMemory(t, how)
		s.alterAll(t, "UPDATE orders%s SET amount = order_no / 4194304 %% 1000")
		const joined = " FROM orders o JOIN products p ON p.id = product_id"
		for _, query := range []string{
			"SELECT SUM(amount * p.price)" + joined,
			"SELECT SUM(o.price * (1 - shop_id) - p.price * amount)" + joined,
			"SELECT SUM(CASE WHEN category = 'food' THEN amount ELSE 0 END), AVG(CASE WHEN category = 'food' THEN amount END)" + joined,
			"SELECT k, SUM(v) FROM (SELECT shop_id AS k, amount * 2 AS v FROM orders) t GROUP BY k ORDER BY k",
			"SELECT k, SUM(v) FROM (SELECT p.id AS k, amount * p.price AS v" + joined + ") t GROUP BY k ORDER BY k",
			"WITH t (k, v) AS (SELECT shop_id, amount FROM orders) SELECT k, SUM(v) FROM t GROUP BY k ORDER BY k",
			"WITH t AS (SELECT shop_id, amount FROM orders) SELECT shop_id, SUM(amount) FROM t GROUP BY shop_id " +
				"HAVING SUM(amount) * 9 > (SELECT SUM(amount) FROM t) ORDER BY 1",
			"SELECT COUNT(*) FROM orders o, products p WHERE (p.id = product_id AND amount < 500 AND category = 'food') " +
				"OR (p.id = product_id AND amount > 300 AND p.price > 400)",
			"SELECT n, COUNT(*) FROM (SELECT user_id, COUNT(*) AS n FROM orders GROUP BY user_id, amount) t GROUP BY n ORDER BY n",
			"SELECT u.id, (SELECT GROUP_CONCAT(1) FROM orders WHERE user_id = u.id AND shop_id = 1) FROM users u ORDER BY u.id DESC LIMIT 5",
			"SELECT order_no FROM orders LEFT JOIN users u ON u.id = user_id WHERE u.id + 0 = 7 AND u.name LIKE '%' ORDER BY name, order_no",
		} {
			s.requireSame(t, query)
		}
	})
}

func TestASubqueryIsTiedByUnqualifiedColumns(t *testing.T) {
	t.Parallel()
	type Part struct{ PartNo, OfOrder, Size int64 }
	eachEngine(t, func(t *testing.T, how setup) {
		s := newShop(t, how)
		s.adjust = func(cfg *shard.Config) {
			cfg.MaxMergeRows = 40
			cfg.Tables = append(cfg.Tables, shard.Table{Model: &Part{}, Numbers: []string{"part_no"}, Parents: []string{"of_order"}})
		}
		s.start(t, "root")
		require.NoError(t, errors.Join(s.cluster.AutoMigrate(t.Context()), s.one.AutoMigrate(&Part{})))
		s.alter(t, "INSERT INTO parts SELECT id, order_no, qty FROM items")
		s.requireSame(t, "SELECT shop_id, COUNT(*) FROM orders WHERE EXISTS (SELECT * FROM parts WHERE of_order = order_no AND size > 1) "+
			"GROUP BY shop_id ORDER BY 1")
	})
}

// Each value is read in one database and stored in another, by each of the three ways.
func TestAWriteAcrossDatabasesStoresValuesExactly(t *testing.T) {
	t.Parallel()
	for _, options := range []string{"&interpolateParams=true&time_zone=%27America%2FNew_York%27&loc=America%2FNew_York", "&charset=latin1"} {
		s := newShop(t, setup{mysql: true, options: options})
		const columns = "f, d, wide, doc, bits, at, day, said, raw"
		const declared = "ADD f float, ADD d double, ADD wide decimal(30, 10), ADD doc json, ADD bits bit(9), ADD at timestamp(3) NULL, " +
			"ADD day datetime(3), ADD said text, ADD raw blob"
		s.alter(t, "ALTER TABLE orders "+declared, "ALTER TABLE old_orders "+declared,
			"UPDATE orders SET f = 0.1234567 + amount, d = amount / 7e0, wide = amount / 7, bits = 257, at = '2025-11-02 05:30:00.25+00:00', "+
				"doc = JSON_OBJECT('price', 1.50, 'on', DATE '2025-01-01'), day = '2025-03-09 02:30:00.5', said = _utf8mb4 x'f09f9880', raw = x'ff00'")
		s.alterHome(t, "ALTER TABLE home_orders "+declared)
		const shown = "SELECT order_no, f + 0e0, d, wide, JSON_TYPE(doc->'$.price'), JSON_TYPE(doc->'$.on'), bits + 0, UNIX_TIMESTAMP(at), " +
			"CONCAT(day), HEX(said), HEX(raw) FROM %s ORDER BY order_no"
		both := func(table, statement string) {
			t.Helper()
			require.NoError(t, errors.Join(s.one.Exec(statement).Error,
				s.db.WithContext(shard.NonAtomicWrites(shard.Scatter(t.Context()))).Exec(statement).Error))
			s.requireSame(t, fmt.Sprintf(shown, table))
		}
		const keys = " (order_no, user_id, shop_id, status, " + columns + ") SELECT order_no, user_id, 1, status, "
		const archive = "INSERT INTO home_orders" + keys + columns + " FROM orders"
		both("home_orders", archive)
		s.alterHome(t, "UPDATE home_orders SET at = '2025-11-02 06:30:00.25+00:00'") // the second 01:30 of that night
		both("old_orders", "INSERT INTO old_orders"+keys+"f, f, user_id / 7, doc, bits, at, day, said, raw FROM home_orders")
		both("orders", "UPDATE orders o JOIN home_orders h ON h.order_no = o.order_no "+
			"SET o.f = h.d, o.d = h.bits, o.wide = h.user_id / 3, "+
			"o.doc = JSON_SET(h.doc, '$.price', h.wide), o.at = h.at + INTERVAL 1 DAY, o.day = h.at, "+
			"o.said = CONCAT(h.said, h.user_id), o.raw = h.said")
		if strings.Contains(options, "New_York") {
			s.alterHome(t, "DELETE FROM home_orders")
			s.alter(t, "UPDATE orders SET at = '2025-11-02 06:30:00.25+00:00'")
			err := s.db.WithContext(shard.Scatter(t.Context())).Exec(archive).Error
			require.ErrorIs(t, err, shard.ErrCannotMerge)
			require.ErrorContains(t, err, "the hour that the clocks repeat")
		}
	}
}

func TestAWriteAcrossDatabasesIsLimited(t *testing.T) {
	t.Parallel()
	s := withLittleMemory(t, setup{})
	db := s.db.WithContext(shard.NonAtomicWrites(shard.Scatter(t.Context())))
	const sweep = "DELETE FROM orders WHERE shop_id IN (SELECT level + 1 FROM users)"
	require.ErrorIs(t, db.Exec(sweep).Error, shard.ErrTooManyRows)
	require.ErrorIs(t, s.db.Exec(sweep).Error, shard.ErrNoShardKey)
	require.ErrorIs(t, s.db.WithContext(shard.Scatter(t.Context())).Exec(sweep+" AND score = 3").Error, shard.ErrCrossShardWrite)
	s.requireSame(t, "SELECT COUNT(*) FROM orders")
}

func TestAWriteThatReadsFirstFailsWhereOneDatabaseDoes(t *testing.T) {
	t.Parallel()
	s := newShop(t, setup{mysql: true})
	const joined = "UPDATE orders o JOIN users u ON u.id = o.user_id SET "
	for query, number := range map[string]string{
		"DELETE FROM orders WHERE user_id IN (SELECT id FROM users WHERE name = 0)":          "1292",
		"INSERT INTO dailies SELECT shop_id, status, SUM(note), 0 FROM orders GROUP BY 1, 2": "1292",
		joined + "o.price = o.amount / u.level":                                              "1365",
		joined + "o.created_at = STR_TO_DATE(u.name, '%Y-%m-%d')":                            "1411",
	} {
		for _, db := range []*gorm.DB{s.one, s.db} {
			_, err := s.ask(t.Context(), db, statement{sql: query, writes: true})
			require.ErrorContains(t, err, "Error "+number, query)
		}
	}
	outcome, detail := s.compare(t.Context(), statement{writes: true,
		sql: "UPDATE IGNORE orders o JOIN users u ON u.id = o.user_id SET o.price = o.amount / u.level"})
	require.Equal(t, same, outcome, detail)
}

func TestAWriteThatReadingFirstWouldChangeIsRefused(t *testing.T) {
	t.Parallel()
	const joined, copied = "UPDATE orders o JOIN users u ON u.id = o.user_id SET ",
		"INSERT INTO old_orders (order_no, user_id, shop_id, status, amount) "
	const counted = "(SELECT COUNT(*) FROM old_orders WHERE user_id IN (1, 2, 3))"
	for mysql, causes := range map[bool]map[string]string{
		true: {
			"UPDATE users SET level = 3, name = (SELECT COUNT(*) FROM orders WHERE shop_id = users.level) WHERE id = 2": "which it also sets",
			joined + "o.amount = o.shop_id, o.shop_id = o.amount":                                                       "which it also sets",
			joined + "u.level = o.amount, o.amount = 5":                                                                 "which it also sets",
			joined + "o.status = u.level + 1":                                                                           "type enum",
			joined + "o.created_at = MAKETIME(10, 11, u.level)":                                                         "a time in",
			joined + "o.amount = o.created_at + INTERVAL u.level DAY":                                                   "a datetime in",
			joined + "o.note = u.id / 7":                                                                                "quotient",
			"INSERT INTO dailies SELECT shop_id, 'new', status, 0 FROM orders":                                          "as a number",
			copied + "SELECT order_no, user_id, 1, 'new', p.price FROM orders JOIN products p ON p.id = product_id " +
				"ON DUPLICATE KEY UPDATE price = p.price": "its upsert computes",
		},
		false: {
			"DELETE FROM orders WHERE user_id = 1 RETURNING (SELECT name FROM users WHERE id = user_id)": "RETURNING",
			copied + fmt.Sprintf("VALUES (%d, 1, 1, 'new', %s), (%d, 2, 1, 'new', %[2]s)", number(1, 900), counted,
				number(2, 900)): "that they go into",
		},
	} {
		s := newShop(t, setup{mysql: mysql})
		for query, cause := range causes {
			_, err := s.ask(t.Context(), s.db, statement{sql: query, writes: true})
			require.ErrorIs(t, err, shard.ErrCannotMerge, query)
			require.ErrorContains(t, err, cause, query)
		}
	}
}

func TestSQLitesOwnFormsSurviveTheRewrites(t *testing.T) {
	t.Parallel()
	s := newShop(t, setup{})
	s.requireSame(t, "SELECT shop_id + 0 AS v, COUNT(*) "+
		"FROM (SELECT shop_id, amount * 2 AS v FROM orders WHERE v > 3) t GROUP BY 1 ORDER BY 1")
	s.requireSame(t, "SELECT order_no FROM orders LEFT JOIN users u ON u.id = user_id AND u.level = 1 "+
		"WHERE u.name LIKE 'a' NOT NULL = 0 ORDER BY 1")
}

func TestSortedGroupsKeepTheirOwnAggregates(t *testing.T) {
	t.Parallel()
	s := newShop(t, setup{mysql: true, suffixes: true, crowded: true})
	s.requireSame(t, "SELECT user_id, shop_id, SUM(price) + 1, COALESCE(MAX(weight), 0) FROM orders GROUP BY 1, 2 ORDER BY 1, 2 LIMIT 50")
	s.requireSame(t, "SELECT user_id FROM orders GROUP BY 1 ORDER BY SUM(amount) DIV COUNT(*), 1")
}
