package shard_test

import (
	"fmt"
	"strings"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard"
)

// withDSN returns the engine with more parameters in each DSN.
func (e engine) withDSN(parameters string) engine {
	plain := e.newDSN
	e.newDSN = func(t *testing.T) string { return plain(t) + "&" + parameters }
	return e
}

// alter changes the table on every shard, and on the one database.
func (p *pair) alter(t *testing.T, table, change string) {
	for i, db := range p.shards {
		run(t, db, "ALTER TABLE "+table+p.cfg.Shards[i].Suffix+" "+change)
	}
	run(t, p.one, "ALTER TABLE "+table+" "+change)
}

func (p *pair) requireSame(t *testing.T, query string) {
	t.Helper()
	want, err := raw(query)(p.one)
	require.NoError(t, err, query)
	require.NotEmpty(t, want, query)
	got, err := raw(query)(scatter(p.db))
	require.NoError(t, err, query)
	require.Equal(t, want, got, query)
}

func TestTimesMergeThroughARepeatedAndASkippedHour(t *testing.T) {
	t.Parallel()
	sharedMySQL.Get(t).AddNewYork(t)
	p := newPair(t, onMySQL.withDSN("time_zone=%27America%2FNew_York%27&loc=America%2FNew_York"), true, gorm.Config{})
	p.alter(t, "orders", "ADD paid_at TIMESTAMP NULL, ADD indexed_at TIMESTAMP NULL, ADD KEY (indexed_at), ADD due DATETIME")
	for user, times := range map[int64][2]string{
		1: {"2025-11-02 01:50:00-04:00", "2025-03-09 02:30:00"}, // Go reads this one as 01:30
		2: {"2025-11-02 01:10:00-05:00", "2025-03-09 01:45:00"},
		3: {"2025-11-02 01:20:00-04:00", "2025-03-09 01:15:00"},
	} {
		for _, db := range []*gorm.DB{p.one, p.db} {
			run(t, db, fmt.Sprintf("UPDATE orders SET paid_at = '%s', indexed_at = '%[1]s', due = '%s' WHERE order_no = %d",
				times[0], times[1], no(user, 0)))
		}
	}
	require.Equal(t, 2, value[int](t, scatter(p.db), "SELECT user_id FROM orders ORDER BY paid_at DESC LIMIT 1"))
	for _, query := range []string{
		"SELECT user_id FROM orders WHERE due IS NOT NULL ORDER BY paid_at",
		"SELECT user_id FROM orders ORDER BY due DESC LIMIT 3",
		"SELECT user_id FROM orders ORDER BY due + INTERVAL 1 SECOND DESC LIMIT 3",
		"SELECT user_id, DATE(due) FROM orders WHERE due IS NOT NULL GROUP BY user_id, DATE(due) ORDER BY DATE(due), user_id",
		"SELECT user_id FROM orders GROUP BY user_id ORDER BY MAX(due) DESC LIMIT 3",
		"SELECT MIN(due), MAX(due) FROM orders",
		"SELECT MAX(indexed_at) FROM orders WHERE user_id IN (1, 4)",
	} {
		p.requireSame(t, query)
	}
	require.NotEqual(t, value[time.Time](t, p.one, "SELECT MAX(paid_at) FROM orders"),
		value[time.Time](t, p.one, "SELECT MAX(indexed_at) FROM orders"))
	_, err := raw("SELECT MAX(paid_at) FROM orders")(scatter(p.db))
	requireRefused(t, err, shard.ErrCannotMerge, "orders")
	for _, db := range []*gorm.DB{p.one, p.db} {
		run(t, db, "UPDATE orders SET paid_at = '2025-11-02 04:00:00' WHERE user_id = 4")
	}
	p.requireSame(t, "SELECT MAX(paid_at) FROM orders")
}

func TestFullTextSearchSelectsAcrossShardsButDoesNotRank(t *testing.T) {
	t.Parallel()
	p := newPair(t, onMySQL, false, gorm.Config{})
	p.alter(t, "orders", "ADD FULLTEXT (status)")
	const match = "MATCH (status) AGAINST ('paid')"
	p.requireSame(t, "SELECT amount FROM orders WHERE amount > 0 AND ("+match+" OR amount < 20) ORDER BY order_no")
	p.requireSame(t, "SELECT COUNT(*) FROM orders WHERE "+match)
	for _, query := range []string{
		"SELECT amount FROM orders ORDER BY " + match + " DESC LIMIT 1",
		"SELECT " + match + " FROM orders ORDER BY order_no",
		"SELECT COUNT(*) FROM orders WHERE (" + match + ") > 0.1",
		"SELECT amount FROM orders WHERE " + match + " LIMIT 1",
		"SELECT COUNT(*) FROM orders WHERE MATCH (status) AGAINST ('paid' WITH QUERY EXPANSION)",
	} {
		_, err := raw(query)(scatter(p.db))
		requireRefused(t, err, shard.ErrCannotMerge, "orders")
	}
}

type Visit struct {
	No    orderno.ID `gorm:"primaryKey"`
	Guest string
}

func TestABackslashMeansWhatTheServerTakesItFor(t *testing.T) {
	t.Parallel()
	const escaped, literal = `'it\'s'`, `'dir\'`
	for mode, c := range map[string]struct {
		valid, invalid,
		want string
	}{"": {escaped, literal, "it's"}, "NO_BACKSLASH_ESCAPES": {literal, escaped, `dir\`}} {
		w := planWorld(t, onMySQL, true)
		for i := range w.dsns {
			w.dsns[i] += "&sql_mode=%27" + mode + "%27"
		}
		w.start(t).order(t, 1)
		run(t, w.db, "UPDATE orders SET status = "+c.valid+" WHERE user_id = 1")
		require.ErrorIs(t, w.db.Exec("UPDATE orders SET status = "+c.invalid+" WHERE user_id = 1").Error, mysqlError(1064))
		require.Equal(t, c.want, value[string](t, w.db, "SELECT status FROM orders WHERE user_id = 1"))
	}
}

func TestAKeyThatItsColumnWouldChangeIsRefused(t *testing.T) {
	t.Parallel()
	restarted := func(w *world, table, change string) *world {
		for i, s := range w.start(t).cfg.Shards {
			run(t, w.direct(t, i), "ALTER TABLE "+table+s.Suffix+" "+change)
		}
		require.NoError(t, w.install(t))
		return w
	}
	const big = 1 << 32
	insert := func(db *gorm.DB, verb string, user int64) error {
		return db.Exec(verb+" INTO orders (order_no, user_id) VALUES (?, ?)", no(user%16, 7), user).Error
	}
	w := restarted(planWorld(t, onMySQL, true), "orders", "MODIFY user_id INT")
	require.NoError(t, insert(w.db, "INSERT IGNORE", 16))
	require.ErrorIs(t, insert(w.db, "INSERT", big), mysqlError(1264), "a strict server refuses by itself")
	requireRefused(t, insert(w.db, "INSERT IGNORE", big), shard.ErrNoShardKey, "orders")
	requireRefused(t, w.db.Exec("UPDATE IGNORE orders SET user_id = ? WHERE user_id = 16", big).Error, shard.ErrNoShardKey, "orders")
	require.NoError(t, insert(w.db, "INSERT IGNORE", 1<<31-1))
	run(t, w.direct(t, 0), "ALTER TABLE orders_00 MODIFY user_id BIGINT")
	require.NoError(t, w.cluster.Ping(t.Context()))
	run(t, w.db, fmt.Sprintf("UPDATE IGNORE orders SET user_id = %d WHERE user_id = 16", big))
	require.Equal(t, 2, w.requirePlaced(t)["orders"])

	w = restarted(planWorld(t, onMySQL.withDSN("sql_mode=%27%27"), false), "orders", "MODIFY user_id SMALLINT UNSIGNED AUTO_INCREMENT")
	requireRefused(t, w.db.Create(&Order{UserID: 1 << 16}).Error, shard.ErrNoShardKey, "orders")
	requireRefused(t, insert(w.db, "INSERT", 0), shard.ErrNoShardKey, "orders")
	require.NoError(t, w.db.Create(&Order{UserID: 1<<16 - 1}).Error)

	w = cartWorld(t, onMySQL.withDSN("sql_mode=%27%27&charset=utf8mb3"))
	w.cfg.Tables = []shard.Table{{Model: &Visit{}, Key: "guest", Numbers: []string{"no"}}}
	restarted(w, "visits", "MODIFY guest VARCHAR(4) COLLATE utf8mb4_0900_bin")
	for _, guest := range []string{"abcde", "🍵", "a\xff"} {
		requireRefused(t, w.db.Create(&Visit{Guest: guest}).Error, shard.ErrNoShardKey, "visits")
	}
	require.NoError(t, w.db.Create(&Visit{Guest: "北京烤鸭"}).Error)
}

type LooseVisit struct {
	No    orderno.ID `gorm:"primaryKey"`
	Guest string     `gorm:"type:text COLLATE NOCASE"`
}

func TestSQLiteColumnsThatWouldMisrouteAreRefused(t *testing.T) {
	t.Parallel()
	stored := func(columns string) (*world, error) {
		w := cartWorld(t, onSQLite)
		w.cfg.Tables = []shard.Table{{Model: &Visit{}, Key: "guest", Numbers: []string{"no"}}}
		for i, s := range w.cfg.Shards {
			run(t, w.direct(t, i), fmt.Sprintf("CREATE TABLE visits%s (%s)", s.Suffix, columns))
		}
		return w, w.install(t)
	}
	for _, columns := range []string{"no INTEGER PRIMARY KEY, guest TEXT COLLATE NOCASE",
		"no INTEGER PRIMARY KEY, guest TEXT COLLATE RTRIM", "no REAL PRIMARY KEY, guest TEXT"} {
		_, err := stored(columns)
		requireRefused(t, err, shard.ErrInvalidTable, "visits")
	}
	w := cartWorld(t, onSQLite)
	w.cfg.Tables = []shard.Table{{Model: &LooseVisit{}, Key: "guest", Numbers: []string{"no"}}}
	requireRefused(t, w.install(t), shard.ErrInvalidTable, "loose_visits")

	w, err := stored("no INTEGER PRIMARY KEY, guest UUID")
	require.NoError(t, err)
	require.NoError(t, w.cluster.MigrateCatalog(t.Context()))
	requireRefused(t, w.db.Create(&Visit{Guest: "007"}).Error, shard.ErrNoShardKey, "visits")
	require.NoError(t, w.db.Create(&[]Visit{{Guest: "7"}}).Error)
	require.NoError(t, w.db.Create(&Visit{Guest: "0a-7"}).Error)
}

func TestSettingsMadeAtHomeReachTheShards(t *testing.T) {
	t.Parallel()
	t.Run("PRAGMA", func(t *testing.T) {
		e := onSQLite
		e.newDSN = func(t *testing.T) string {
			return strings.Replace(onSQLite.newDSN(t), "foreign_keys(1)", "foreign_keys(0)", 1)
		}
		w := planWorld(t, e, true)
		w.cfg.Tables = ticketTables()
		require.NoError(t, w.install(t))
		require.NoError(t, w.cluster.AutoMigrate(t.Context()))
		for setting, left := range map[string]int{"ON": 0, "OFF": 1} {
			for user := range int64(4) {
				run(t, w.db, "PRAGMA foreign_keys = "+setting)
				ticket := Ticket{UserID: user + 1, Notes: []Note{{}}}
				require.NoError(t, w.db.Create(&ticket).Error)
				require.NoError(t, w.db.Delete(&Ticket{}, "no = ?", ticket.No).Error)
				require.Equal(t, left, value[int](t, w.db, "SELECT COUNT(*) FROM notes WHERE ticket_no = ?", ticket.No))
			}
		}
	})
	t.Run("SET", func(t *testing.T) {
		w := planWorld(t, onMySQL, true)
		w.gormCfg.PrepareStmt = true
		for i := range w.cfg.Shards {
			w.cfg.Shards[i].Pool = shard.Pool{MaxOpen: 1, MaxLifetime: time.Millisecond} // so that new connections must hear it too
		}
		w.start(t).order(t, 1)
		w.order(t, 2)
		const hour = "SELECT HOUR(FROM_UNIXTIME(0)) FROM orders WHERE user_id IN (1, 2)"
		for _, offset := range []int{8, 3} {
			require.NoError(t, w.db.Exec("SET time_zone = ?", fmt.Sprintf("+0%d:00", offset)).Error)
			require.Equal(t, []int{offset, offset}, value[[]int](t, w.db, hour))
			require.NoError(t, w.db.Transaction(func(tx *gorm.DB) error {
				require.Equal(t, []int{offset, offset}, value[[]int](t, tx, hour))
				return nil
			}))
		}
		run(t, w.db, "SET NAMES utf8mb4", "SET autocommit = 1", "SET @n = 1, sort_buffer_size = 65536")
		for i := range 62 {
			run(t, w.db, fmt.Sprint("SET group_concat_max_len = ", 1000+i))
		}
		require.ErrorIs(t, w.db.Exec("SET group_concat_max_len = 5").Error, shard.ErrUnsupported)
	})
}

func TestWhatAConnectionRemembersDuringAMove(t *testing.T) {
	t.Parallel()
	w := newWorld(t, onMySQL)
	w.order(t, 1)
	run(t, w.direct(t, 1), "UPDATE shardgene_genes SET state = 'copying', version = 1 WHERE gene = 1")
	require.NoError(t, w.cluster.Ping(t.Context()))
	changed, err := inTransaction(exec("UPDATE items SET qty = 5 WHERE order_no IN (SELECT order_no FROM orders WHERE user_id = 1)"),
		raw("SELECT ROW_COUNT() n"))(w.db)
	require.NoError(t, err)
	require.Equal(t, []any{int64(2), []m{{"n": int64(2)}}}, changed)

	// The plugin's own question to the shard follows the read.
	_, err = inTransaction(where("user_id = 17"), raw("SELECT FOUND_ROWS()"))(w.db)
	require.ErrorIs(t, err, shard.ErrUnsupported)
}
