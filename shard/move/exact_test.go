package move_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"net/url"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard/doctor"
	"github.com/shardgene/shardgene/shard/move"
)

// with adds a setting to the DSNs of the given shards, or of all.
func (p *plannedShop) with(name, value string, shards ...int) *plannedShop {
	if shards == nil {
		shards = []int{0, 1, 2, 3}
	}
	for _, i := range shards {
		p.dsns[i] += "&" + name + "=" + url.QueryEscape(value)
	}
	return p
}

func (s *shop) exec(t *testing.T, i int, statements ...string) {
	t.Helper()
	db := s.direct(t, i)
	for _, statement := range statements {
		require.NoError(t, db.Exec(statement).Error)
	}
}

// dump returns an expression for each order of gene 1.
func (s *shop) dump(t *testing.T, i int, expression string) (rows []string) {
	t.Helper()
	require.NoError(t,
		s.direct(t, i).Raw("SELECT CONCAT_WS('|', "+expression+") FROM orders WHERE user_id % 16 = 1 ORDER BY order_no").Scan(&rows).Error)
	return rows
}

// requireStopped checks that the move names the cause, and that the source still owns the gene.
func (s *shop) requireStopped(t *testing.T, mover *move.Mover, sentinel error, cause string) {
	t.Helper()
	err := mover.Run(t.Context(), geneOne())
	require.ErrorIs(t, err, sentinel)
	require.ErrorContains(t, err, cause)
	require.Equal(t, 1, s.count(t, 1, "shardgene_genes WHERE gene = 1 AND owner = 'db1'"))
}

func TestIndexesOnLocalTimeStillFindTheirRows(t *testing.T) {
	t.Parallel()
	sharedMySQL.Get(t).AddNewYork(t)
	for _, zone := range []string{"'+08:00'", "'America/New_York'"} {
		s := planShop(t).with("time_zone", zone).build(t).seed(t)
		// In New York, the last two are both at 01:10.
		const fill = `UPDATE /*+ SET_VAR(time_zone = '+00:00') */ orders SET sold_at =
			ELT(user_id DIV 16 + 1, '2025-03-02 01:00:00.5', '2025-11-02 05:10:00', '2025-11-02 06:10:00') WHERE user_id % 16 = 1`
		s.exec(t, 1, "ALTER TABLE orders ADD sold_at TIMESTAMP(3) NULL", fill,
			"UPDATE orders SET sold_at = '2025-03-02 03:00:00' WHERE user_id = 49")
		s.exec(t, 1,
			"ALTER TABLE orders ADD KEY by_day (user_id, (DATE(sold_at))), ADD sold_hour INT AS (HOUR(sold_at)), ADD KEY by_hour (sold_hour)")
		found := func(i int) (counts []int) {
			for _, condition := range []string{"FORCE INDEX (by_day) WHERE user_id = 49 AND DATE(sold_at) = '2025-03-02'",
				"FORCE INDEX (by_hour) WHERE sold_hour = 3 AND user_id = 49"} {
				counts = append(counts, s.count(t, i, "orders "+condition))
			}
			return counts
		}
		require.Equal(t, []int{1, 1}, found(1))
		want := s.dump(t, 1, "UNIX_TIMESTAMP(sold_at), sold_at")

		mover := s.mover(t, once(move.StageFencing, func() { s.exec(t, 1, "UPDATE orders SET amount = 1 WHERE user_id IN (17, 33, 49)") }))
		require.NoError(t, mover.Run(t.Context(), geneOne()))
		require.Equal(t, []int{1, 1}, found(2), zone)
		require.Equal(t, want, s.dump(t, 2, "UNIX_TIMESTAMP(sold_at), sold_at"), zone)
		_, err := mover.Prune(t.Context())
		require.NoError(t, err)
		require.Zero(t, s.count(t, 1, "orders FORCE INDEX (by_hour) WHERE sold_hour = 3 AND user_id = 49"))
	}
}

func TestATargetInAnotherTimeZoneIsRefused(t *testing.T) {
	t.Parallel()
	s := planShop(t).with("time_zone", "'+08:00'", 0, 1).with("time_zone", "'+00:00'", 2, 3).build(t).seed(t)
	s.requireStopped(t, s.mover(t, nil), move.ErrRefused, `shard "db2": its time_zone is "+00:00", but db1 has "+08:00"`)
}

func TestAnEventThatTheTargetLacksStopsTheMove(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	for i := range 2 {
		s.exec(t, i, "CREATE EVENT purging ON SCHEDULE AT NOW() + INTERVAL 1 YEAR DO DELETE FROM orders WHERE amount < 0")
	}
	s.requireStopped(t, s.mover(t, nil), move.ErrRefused, `the event "purging" uses the table "orders" on only one of "db1" and "db2"`)
	s.exec(t, 2, "CREATE EVENT purging ON SCHEDULE AT NOW() + INTERVAL 1 YEAR DO DELETE FROM orders WHERE amount < 0")
	require.NoError(t, s.mover(t, nil).Run(t.Context(), geneOne()))
	require.NoError(t, s.instance(t, gorm.Config{}).DB.Create(&Order{UserID: 1}).Error)
}

func TestHashedKeysWithZerofill(t *testing.T) {
	t.Parallel()
	p := planShop(t)
	p.rest = "layout: {hash_keys: true}\n" + shopTables
	s := p.build(t)
	for i := range 2 {
		s.exec(t, i, "ALTER TABLE orders MODIFY user_id INT(8) ZEROFILL")
	}
	s.seed(t)
	mover := s.mover(t, nil)
	moves, err := mover.Plan(t.Context(), move.Goal{})
	require.NoError(t, err)
	require.NoError(t, mover.Run(t.Context(), moves...))
	_, err = mover.Prune(t.Context())
	require.NoError(t, err)
	db := s.instance(t, gorm.Config{}).DB
	for user := 1; user <= seeded; user++ {
		var order Order
		require.NoError(t, db.Preload("Items").First(&order, "user_id = ?", user).Error, user)
		require.Len(t, order.Items, 1)
	}
	for _, f := range doctor.Run(t.Context(), s.file, doctor.Options{}) {
		require.NotEqual(t, doctor.LevelFailure, f.Level, f)
	}
}

func TestHashedTextKeysNeedUTF8(t *testing.T) {
	t.Parallel()
	p := planShop(t).with("charset", "latin1")
	p.models, p.rest = []any{&Parcel{}}, "layout: {hash_keys: true}\ntables: [{name: parcels, key: guest, numbers: \"no\"}]"
	s := p.build(t)
	s.requireStopped(t, s.mover(t, nil), move.ErrRefused, "character_set_client")
}

func TestJSONMovesExactly(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	s.exec(t, 1, "ALTER TABLE orders ADD doc JSON, ADD dbl DOUBLE")
	random, client := rand.New(rand.NewPCG(1, 0)), s.direct(t, 1)
	app := s.instance(t, gorm.Config{}).DB
	write := func() {
		for range 100 {
			order := Order{UserID: 1}
			require.NoError(t, app.Create(&order).Error)
			small, wide := random.Float64()*1e-8, math.Float64frombits(random.Uint64()&^(1<<52))
			require.NoError(t, client.Exec(
				"UPDATE orders SET dbl = ?, doc = JSON_OBJECT('p', ?, 'deep', JSON_ARRAY(1, JSON_OBJECT('a\\\\\"茶', ?))) WHERE order_no = ?",
				wide, small, wide, order.OrderNo).Error)
		}
	}
	write()
	typed := func(user int) string {
		return `UPDATE orders SET doc = JSON_OBJECT('price', 1.10, 'whole', CAST(5 AS DECIMAL), 'day', DATE '2026-01-02',
			'', JSON_ARRAY(NULL, TRUE, '1.10', 1.1e0,
			JSON_OBJECT('at', TIMESTAMP '2026-01-02 03:04:05.678', 'for', TIME '-10:00:01', 'none', JSON_ARRAY()), 5000000000, CAST(3 AS UNSIGNED),
			18446744073709551615, 1.7976931348623157e308), 'raw', CAST(REPEAT(x'00ff', 50) AS BINARY)) WHERE user_id = ` + strconv.Itoa(user)
	}
	s.exec(t, 1, typed(17), "UPDATE orders SET doc = CAST(4.220625577054054e-9 AS JSON) WHERE user_id = 49")
	require.NoError(t, s.mover(t, once(move.StageFencing, func() { write(); s.exec(t, 1, typed(33)) })).Run(t.Context(), geneOne()))

	shown := "dbl, doc"
	for _, path := range []string{"$.price", "$.whole", "$.day", `$.""[3]`, `$.""[4].at`, `$.""[4].for`, `$.""[5]`, `$.""[6]`, "$.raw"} {
		shown += fmt.Sprintf(", JSON_TYPE(doc->'%s')", path)
	}
	want := s.dump(t, 1, shown)
	require.Len(t, want, 204)
	require.Contains(t, strings.Join(want, "\n"), "|DECIMAL|DECIMAL|DATE|DOUBLE|DATETIME|TIME|INTEGER|UNSIGNED INTEGER|BLOB")
	require.Equal(t, want, s.dump(t, 2, shown))
}

func TestWhatCannotBeCarriedStopsTheMoveAndIsNamed(t *testing.T) {
	t.Parallel()
	// One is written before the verification, and one after it.
	for stage, value := range map[move.Stage]string{move.StageChecking: "TIME '100:00:01'", move.StageFencing: "flags"} {
		s := newShop(t)
		s.exec(t, 1, "ALTER TABLE orders ADD doc JSON, ADD flags BIT(3) DEFAULT b'101'")
		mover := s.mover(t, once(stage, func() { s.exec(t, 1, "UPDATE orders SET doc = JSON_ARRAY("+value+") WHERE user_id = 17") }))
		s.requireStopped(t, mover, move.ErrRefused, `the column "doc"`)
		s.requireStopped(t, s.mover(t, nil), move.ErrRefused, `the column "doc"`)

		s.exec(t, 1, "UPDATE orders SET doc = JSON_ARRAY(flags + 0) WHERE user_id = 17")
		require.NoError(t, s.mover(t, nil).Run(t.Context(), geneOne()))
		require.Equal(t, s.dump(t, 1, "doc"), s.dump(t, 2, "doc"))
	}
}

type Shelf struct {
	Code   string     `gorm:"primaryKey;type:char(8)"`
	No     orderno.ID `gorm:"primaryKey;autoIncrement:false"`
	UserID int64
	Amount int
}

func TestSourcesAsShopsSetThemUp(t *testing.T) {
	t.Parallel()
	for _, setting := range [][2]string{
		{"sql_mode", "'ANSI'"}, {"sql_mode", "'ANSI_QUOTES,TRADITIONAL'"},
		{"sql_quote_show_create", "0"}, {"sql_safe_updates", "1"}, {"sql_select_limit", "3"},
	} {
		t.Run(setting[0]+"="+setting[1], func(t *testing.T) {
			p := planShop(t)
			p.suffixes, p.dsns[2] = []string{"_0", "_1", "_2", "_3"}, p.dsns[1]
			s := p.build(t).seed(t)
			s.exec(t, 1,
				"ALTER TABLE items_1 ADD CONSTRAINT of_order FOREIGN KEY (order_no) REFERENCES orders_1 (order_no), COMMENT 'REFERENCES `orders_1`'")
			require.NoError(t, s.direct(t, 1).Connection(func(db *gorm.DB) error {
				return db.Exec("SET sql_mode = ''").
					Exec("ALTER TABLE orders_1 ADD due DATE NOT NULL DEFAULT '0000-00-00', ADD seen TIMESTAMP NOT NULL DEFAULT 0").Error
			}))
			s.file = loadConfig(t, p.dsns[0], p.with(setting[0], setting[1]).dsns, p.suffixes, p.rest)
			client := s.direct(t, 1)
			mover := s.mover(t,
				once(move.StageCatchingUp, func() { require.NoError(t, client.Exec("UPDATE orders_1 SET amount = 1 WHERE user_id = 17").Error) }))
			require.NoError(t, mover.Run(t.Context(), geneOne()))
			_, err := mover.Prune(t.Context())
			require.NoError(t, err)
			require.Equal(t, []int{4, 4, 1, 2}, []int{
				s.count(t, 2, "orders_2 WHERE CONCAT(due, seen) LIKE '0000-00-000000%'"),
				s.count(t, 2, "items_2"), s.count(t, 2, "orders_2 WHERE amount = 1"),
				s.count(t, 2, "information_schema.referential_constraints WHERE constraint_schema = DATABASE() AND referenced_table_name = 'orders_2'"),
			})
		})
	}
}

func TestAPaddedKeyIsLoggedAsItIsRead(t *testing.T) {
	t.Parallel()
	p := planShop(t).with("sql_mode", "'PAD_CHAR_TO_FULL_LENGTH'")
	p.models, p.rest = []any{&Shelf{}}, `tables: [{name: shelves, key: user_id, numbers: "no"}]`
	s := p.build(t)
	db := s.instance(t, gorm.Config{}).DB
	require.NoError(t, db.Create(&Shelf{Code: "a", UserID: 1}).Error)
	require.NoError(t, s.mover(t, once(move.StageFencing, func() {
		require.NoError(t, db.Exec("UPDATE shelves SET amount = 5 WHERE user_id = 1").Error)
	})).Run(t.Context(), geneOne()))
	require.Equal(t, 1, s.count(t, 2, "shelves WHERE amount = 5"))
}
