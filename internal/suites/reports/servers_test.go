package reports_test

import (
	"database/sql"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/driver/mysql"

	"github.com/shardgene/shardgene/internal/testserver"
	"github.com/shardgene/shardgene/shard"
)

const (
	inNewYork     = "&time_zone=%27America%2FNew_York%27"
	oldTimestamps = "&explicit_defaults_for_timestamp=0"
	laxMode       = "&sql_mode=%27%27"
)

func TestAnOrderThatIsLoadedWithItsUserAndSavedStaysAsItWas(t *testing.T) {
	t.Parallel()
	for _, how := range []setup{
		{name: "the oldest version", mysql: true, server: testserver.StartSetup(t, testserver.Oldest)},
		{name: "TIMESTAMP as in 5.6", mysql: true, options: oldTimestamps},
	} {
		t.Run(how.name, func(t *testing.T) {
			s := newShop(t, how)
			var orders []Order
			require.NoError(t, s.db.Joins("User").Find(&orders, "user_id = 1").Error)
			var unpaid, withToken int
			for i := range orders {
				require.NoError(t, s.db.Omit("User").Save(&orders[i]).Error)
				if orders[i].PaidAt == nil {
					unpaid++
				}
				if len(orders[i].Token) > 0 {
					withToken++
				}
			}
			require.Positive(t, unpaid)
			require.Positive(t, withToken)
			s.requireSame(t, "SELECT * FROM orders WHERE user_id = ? ORDER BY order_no", 1)
		})
	}
}

func TestAMomentInTheRepeatedHourStaysThatMoment(t *testing.T) {
	t.Parallel()
	s := newShop(t, setup{mysql: true, options: inNewYork + oldTimestamps})
	// 01:45 in summer time comes before 01:10 in winter time.
	s.alter(t, "UPDATE orders SET paid_at = NULL",
		"UPDATE /*+ SET_VAR(time_zone = '+00:00') */ orders SET paid_at = ELT(user_id, "+
			"'2025-11-02 06:10:00', '2025-11-02 05:45:00', '2025-11-02 05:10:00') WHERE user_id <= 3")
	const joined = " FROM orders o JOIN users u ON u.id = o.user_id WHERE paid_at IS NOT NULL "
	for query, want := range map[string][]string{
		"SELECT DISTINCT UNIX_TIMESTAMP(paid_at) + u.id - u.id" + joined +
			"ORDER BY 1": {"1762060200", "1762062300", "1762063800"},
		"SELECT MIN(u.id)" + joined + "GROUP BY paid_at ORDER BY paid_at":                                                  {"3", "2", "1"},
		"SELECT DISTINCT u.id * 10 + DENSE_RANK() OVER (ORDER BY paid_at)" + joined + "ORDER BY 1":                         {"13", "22", "31"},
		"SELECT HOUR(CAST(paid_at AT TIME ZONE '+00:00' AS DATETIME)) + u.level - u.level" + joined + "AND id = 1 LIMIT 1": {"6"},
		"SELECT u.id" + joined + "ORDER BY paid_at DESC LIMIT 1":                                                           {"1"},
		"SELECT user_id FROM orders WHERE paid_at IS NOT NULL ORDER BY CONCAT(LEFT(status, 0), 'a'), paid_at DESC LIMIT 1": {"1"},
	} {
		var got []string
		require.NoError(t, s.db.WithContext(shard.Scatter(t.Context())).Raw(query).Scan(&got).Error, query)
		require.Equal(t, want, got, query)
	}
}

func TestJSONKeepsTheTypesWithinIt(t *testing.T) {
	t.Parallel()
	s := newShop(t, setup{mysql: true})
	s.alter(t, "ALTER TABLE orders ADD meta JSON",
		`UPDATE orders SET meta = JSON_OBJECT('fee', 19.90, 'no', order_no, 'it''s "%s"', `+
			`JSON_ARRAY(price, DATE(created_at), 4.220625577054054e-9, NULL)) WHERE amount % 4 = 0`,
		"UPDATE orders SET meta = JSON_OBJECT('fee', amount, 'raw', CAST(x'00ff' AS BINARY)) WHERE amount % 4 = 1",
		"UPDATE orders SET meta = CAST(price AS JSON) WHERE amount % 4 = 2")
	const joined = " FROM orders o JOIN users u ON u.id = o.user_id "
	s.requireSame(t,
		"SELECT meta, meta->>'$.fee', JSON_TYPE(meta), JSON_TYPE(meta->'$.no'), JSON_TYPE(meta->'$.raw'), name"+joined+"ORDER BY order_no")
	s.requireSame(t, "SELECT meta, name"+joined+"WHERE u.level + o.amount > 5 ORDER BY order_no LIMIT 7")
	s.requireSame(t, "SELECT CONCAT(meta->>'$.fee', level), COUNT(*)"+joined+"GROUP BY 1 ORDER BY 1")
	s.requireSame(t, "SELECT order_no FROM orders ORDER BY meta->>'$.fee', order_no")

	s.alter(t, "UPDATE orders SET meta = JSON_ARRAY(token) WHERE user_id = 1")
	s.requireRefusal(shard.Scatter(t.Context()), t, shard.ErrCannotMerge, "its JSON holds a BIT, a BLOB", "SELECT meta, name"+joined)
}

func TestWhatALaxModeHasStoredArrives(t *testing.T) {
	t.Parallel()
	s := newShop(t, setup{mysql: true, options: laxMode})
	s.alter(t, "UPDATE orders SET status = 'none', created_at = '0000-00-00', paid_at = '0000-00-00' WHERE amount % 3 = 0")
	s.requireSame(t,
		"SELECT status, status + 0, created_at, paid_at, CONCAT(paid_at), name FROM orders o JOIN users u ON u.id = o.user_id ORDER BY order_no")
}

func TestTextThatUnicodeLacksIsRefused(t *testing.T) {
	t.Parallel()
	s := newShop(t, setup{mysql: true})
	// The character set has this sign twice.
	s.alter(t, "ALTER TABLE orders ADD label varchar(4) CHARACTER SET cp932", "UPDATE orders SET label = _cp932 x'8790'")
	s.requireRefusal(shard.Scatter(t.Context()), t, shard.ErrCannotMerge, "not valid in its character set",
		"SELECT HEX(label), name FROM orders o JOIN users u ON u.id = o.user_id")
}

func TestAServerThatChangesASampleFinishesNothing(t *testing.T) {
	t.Parallel()
	s := newShop(t, setup{mysql: true})
	for changed, fault := range map[string]*strings.Replacer{
		"binary(3)": strings.NewReplacer("FROM_BASE64(", "UPPER("),
		"timestamp": strings.NewReplacer("FROM_UNIXTIME(c11_0)", "COALESCE(FROM_UNIXTIME(c11_0), NOW())"), // only its NULL
	} {
		s.adjust = func(cfg *shard.Config) {
			pool := sql.OpenDB(miswired{poolOf(t, s.one).Driver(), s.dsns[0], fault})
			t.Cleanup(func() { _ = pool.Close() })
			cfg.Shards[0].Dialector = mysql.New(mysql.Config{Conn: pool})
		}
		s.start(t, "root")
		for range 2 {
			s.requireRefusal(shard.Scatter(t.Context()), t, shard.ErrCannotMerge, `"db0", which would finish it, has changed a sample of `+changed,
				"SELECT status, COUNT(*) FROM orders GROUP BY 1")
		}
		s.requireSame(t, "SELECT COUNT(*) FROM orders")
	}
}

func TestAFinishStaysWithinThePacket(t *testing.T) {
	t.Parallel()
	s := newShop(t, setup{mysql: true, server: testserver.StartSetup(t, testserver.Managed)})
	s.alter(t, "ALTER TABLE orders ADD body longtext", "UPDATE orders SET body = REPEAT('订', 5000)")
	const query = "SELECT body, name FROM orders o JOIN users u ON u.id = o.user_id ORDER BY order_no"
	s.requireRefusal(shard.Scatter(t.Context()), t, shard.ErrTooManyRows, "max_allowed_packet of 4194304", query)
	s.requireSame(t, query+" LIMIT 100")
	s.streams = true
	s.requireSame(t, query)

	// Stored under a larger limit, this would be read as NULL.
	s.alter(t, "ALTER TABLE orders ADD doc JSON", "UPDATE orders SET doc = JSON_QUOTE(REPEAT(CHAR(9 USING ascii), 8000))")
	s.server.Exec(t, "SET GLOBAL max_allowed_packet = 14336")
	s.start(t, "root")
	s.requireRefusal(shard.Scatter(t.Context()), t, shard.ErrCannotMerge,
		"longer than max_allowed_packet", strings.Replace(query, "body", "doc", 1)+" LIMIT 1")
}

func TestALongListMayAlsoGiveTheOrder(t *testing.T) {
	t.Parallel()
	s := newShop(t, setup{mysql: true})
	var numbers []any
	for _, o := range seed(150, false).orders {
		numbers = append([]any{o.OrderNo}, numbers...)
	}
	for len(numbers) < 22_000 {
		numbers = append(numbers, number(int64(len(numbers)), 1000+len(numbers)))
	}
	list := strings.Repeat(",?", len(numbers))[1:]
	s.requireSame(t, fmt.Sprintf("SELECT order_no, note FROM orders WHERE order_no IN (%s) ORDER BY FIELD(order_no, %[1]s) LIMIT 40", list),
		append(numbers, numbers...)...)
}

func TestARollupThatAnOldServerGarblesIsRefused(t *testing.T) {
	t.Parallel()
	s := newShop(t, setup{mysql: true, server: testserver.StartSetup(t, testserver.OldestAtomic)})
	for _, query := range []string{
		"SELECT o.score, GROUP_CONCAT(DISTINCT score ORDER BY score) FROM orders o GROUP BY 1 WITH ROLLUP",
		"SELECT DATE(paid_at) AS day, COUNT(DISTINCT date(paid_at)) FROM orders GROUP BY day WITH ROLLUP",
	} {
		s.requireRefusal(shard.Scatter(t.Context()), t, shard.ErrCannotMerge, "MySQL before 8.4", query)
	}
	s.requireSame(t, "SELECT shop_id, COUNT(DISTINCT user_id) FROM orders GROUP BY shop_id WITH ROLLUP")
}

func TestASubqueryIsTestedOnEveryRowOfAFetchedGroup(t *testing.T) {
	t.Parallel()
	s := newShop(t, setup{mysql: true, server: testserver.StartSetup(t, testserver.Newest)})
	s.alter(t, "ANALYZE TABLE orders, items") // for the plan that skips through an index
	s.requireSame(t, "SELECT id FROM users WHERE id IN (SELECT user_id FROM orders o WHERE "+
		"NOT EXISTS (SELECT 1 FROM items i WHERE i.order_no = o.order_no AND qty > 2)) ORDER BY id")
}
