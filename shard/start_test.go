package shard_test

import (
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/shardgene/shardgene/internal/testserver"
	"github.com/shardgene/shardgene/shard"
)

type Balance struct {
	UserID int64 `gorm:"primaryKey;autoIncrement:false"`
	Cents  int64
}

func balancesAtHome(t *testing.T, w *world) *gorm.DB {
	home := w.plain(t, w.homeDSN, gorm.Config{})
	require.NoError(t, home.AutoMigrate(&Balance{}))
	for user := range int64(16) {
		require.NoError(t, home.Create(&Balance{UserID: 32 + user, Cents: 5000}).Error)
	}
	return home
}

func TestATableWithRowsAtHomeCannotJustBeListed(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, e engine) {
		for _, homeIsAShard := range []bool{false, true} {
			w := planWorld(t, e, false)
			if homeIsAShard {
				w.homeDSN = w.dsns[0]
			}
			home := balancesAtHome(t, w.start(t))
			listed := w.again()
			listed.cfg.Tables = append(listed.cfg.Tables, shard.Table{Model: &Balance{}, Key: "user_id"})
			for range 2 { // the first try must not have recorded anything that lets the second pass
				requireRefused(t, listed.install(t), shard.ErrInvalidTable, "balances")
			}
			require.NoError(t, w.again().install(t), "the old config still starts")

			// The remedy of the manual.
			run(t, home, "ALTER TABLE balances RENAME TO balances_at_home")
			db, ctx := listed.start(t).db, t.Context()
			var batch []Balance
			require.NoError(t, db.Table("balances_at_home").FindInBatches(&batch, 1000, func(*gorm.DB, int) error {
				return db.WithContext(shard.NonAtomicWrites(ctx)).Create(&batch).Error
			}).Error)
			var balance Balance
			require.NoError(t, db.FirstOrCreate(&balance, Balance{UserID: 37}).Error)
			require.EqualValues(t, 5000, balance.Cents)

			require.NoError(t, home.AutoMigrate(&Balance{}), "as the old release would")
			require.ErrorIs(t, w.again().install(t), shard.ErrCatalog, "the old config would now find no balance")
		}
	})
}

func TestRowsThatAnEarlierReleaseHasStrandedStopTheStart(t *testing.T) {
	t.Parallel()
	for _, homeIsAShard := range []bool{false, true} {
		w := planWorld(t, onSQLite, false)
		if homeIsAShard {
			w.homeDSN = w.dsns[0]
		}
		w.cfg.Tables = append(w.cfg.Tables, shard.Table{Model: &Balance{}, Key: "user_id"})
		balancesAtHome(t, w.start(t))
		requireRefused(t, w.install(t), shard.ErrInvalidTable, "balances")
	}
}

func TestAFirstStartOverAHomeWithOrdersIsRefused(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, e engine) {
		w := planWorld(t, e, false)
		run(t, w.plain(t, w.homeDSN, gorm.Config{}), "CREATE TABLE orders (order_no BIGINT, user_id BIGINT)", "INSERT INTO orders VALUES (1, 1)")
		err := w.install(t)
		requireRefused(t, err, shard.ErrInvalidTable, "orders")
		require.ErrorContains(t, err, "start with home as the only shard")
		require.False(t, w.direct(t, 0).Migrator().HasTable("shardgene_shards"))
	})
}

func TestShardsWhoseSettingsDifferAreRefused(t *testing.T) {
	t.Parallel()
	w := newWorld(t, onMySQL)
	for setting, parameter := range map[string]string{
		"time_zone": "time_zone=" + url.QueryEscape("'+08:00'"), "sql_mode": "sql_mode=''", "collation_connection": "collation=utf8mb4_bin",
		"parseTime or loc": "loc=Asia%2FShanghai", "parseTime=false": "parseTime=false",
		"transaction_isolation": "transaction_isolation='READ-COMMITTED'",
	} {
		for _, other := range []*world{w.again(), planWorld(t, onMySQL, true)} {
			other.dsns[1] += "&" + parameter
			requireUnfit(t, other.install(t), setting)
		}
	}
	sqlite := newWorld(t, onSQLite)
	sqlite.dsns[2] += "&_time_format=sqlite&_pragma=recursive_triggers(1)"
	requireUnfit(t, sqlite.install(t), "recursive_triggers")
}

// oddTables are changes to one shard, each with the one that undoes it and a part of the refusal.
func oddTables() [][3]string {
	return [][3]string{
		{"CREATE TRIGGER audit AFTER INSERT ON payments FOR EACH ROW BEGIN DELETE FROM outboxes WHERE FALSE; END",
			"DROP TRIGGER audit", `"audit"`},
		{"CREATE UNIQUE INDEX by_hand ON payments (cents)", "DROP INDEX by_hand /* ON payments */", `unique index "by_hand"`},
		{"ALTER TABLE payments MODIFY pay_no VARCHAR(32) COLLATE utf8mb4_bin",
			"ALTER TABLE payments MODIFY pay_no VARCHAR(32)", `utf8mb4_bin on`},
		{"ALTER TABLE payments ENGINE=MyISAM", "ALTER TABLE payments ENGINE=InnoDB", "engine MyISAM"},
		{"CREATE EVENT purge_old ON SCHEDULE EVERY 1 YEAR STARTS NOW() + INTERVAL 1 YEAR DO DELETE FROM payments",
			"DROP EVENT purge_old", `event "purge_old"`},
		{"CREATE TABLE bills (id BIGINT UNSIGNED, FOREIGN KEY (id) REFERENCES payments (id))", "DROP TABLE bills", "bills_ibfk_1"},
	}
}

func TestATableThatWouldGiveWrongResultsStopsTheStart(t *testing.T) {
	t.Parallel()
	for e, changes := range map[*engine][][3]string{&onSQLite: oddTables()[:2], &onMySQL: oddTables()} {
		w := newWorld(t, *e)
		for n, change := range changes {
			t.Run(fmt.Sprint(e.name, n), func(t *testing.T) {
				if e.name == "mysql" {
					change[1] = strings.NewReplacer("/*", "", "*/", "").Replace(change[1])
				}
				run(t, w.direct(t, 2), change[0])
				defer run(t, w.direct(t, 2), change[1])
				err := w.again().install(t)
				requireRefused(t, err, shard.ErrInvalidTable, "payments")
				require.ErrorContains(t, err, change[2])
			})
		}
		require.NoError(t, w.install(t))
	}
}

func TestARollingChangeOfSchemaStillStarts(t *testing.T) {
	t.Parallel()
	w := newWorld(t, onMySQL)
	run(t, w.direct(t, 1), "ALTER TABLE orders ADD note TEXT COLLATE utf8mb4_bin, "+
		"MODIFY status VARCHAR(200), ADD INDEX (amount), ADD UNIQUE (user_id, amount), DROP score",
		"ALTER TABLE payments ADD FOREIGN KEY (order_no) REFERENCES orders (order_no)", "DROP TABLE outboxes",
		"CREATE TRIGGER pt_osc_shop_items_ins AFTER INSERT ON items FOR EACH ROW DO 1")
	for i := range w.dsns {
		run(t, w.direct(t, i), "CREATE TRIGGER everywhere BEFORE INSERT ON payments FOR EACH ROW SET NEW.cents = 1")
	}
	require.NoError(t, w.install(t))
	require.NoError(t, w.db.First(&Order{}, w.order(t, 2).OrderNo).Error)
}

func TestAShardThatWasDownAtTheStartIsCheckedWhenItComesBack(t *testing.T) {
	t.Parallel()
	server, w := testserver.StartMySQL(t), planWorld(t, onMySQL, false)
	w.dsns[1] = server.NewDatabase(t)
	w.start(t)
	const recollate = "ALTER TABLE orders MODIFY status VARCHAR(20) COLLATE utf8mb4_bin"
	run(t, w.direct(t, 1), recollate)
	server.Kill()
	require.NoError(t, w.install(t))
	require.NoError(t, server.Start())

	requireRefused(t, w.db.Find(&[]Order{}, "user_id = 1").Error, shard.ErrInvalidTable, "orders")
	w.order(t, 2)
	for _, i := range []int{0, 2, 3} {
		run(t, w.direct(t, i), recollate)
	}
	require.Error(t, w.db.First(&Order{}, "user_id = 1").Error)
	w.order(t, 1) // it is compared with the others as they are now
}

func TestAGeneThatTwoShardsClaimStopsTheStart(t *testing.T) {
	t.Parallel()
	w := newWorld(t, onSQLite)
	run(t, w.direct(t, 0), "UPDATE shardgene_genes SET owner = 'db0' WHERE gene = 1")
	err := w.install(t)
	require.ErrorIs(t, err, shard.ErrCatalog)
	require.ErrorContains(t, err, "both claim gene 1")
}
