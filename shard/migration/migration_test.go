package migration_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	driver "github.com/go-sql-driver/mysql"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/shardgene/shardgene/internal/testserver"
	"github.com/shardgene/shardgene/shard"
	"github.com/shardgene/shardgene/shard/config"
	"github.com/shardgene/shardgene/shard/doctor"
	"github.com/shardgene/shardgene/shard/migration"
	"github.com/shardgene/shardgene/shard/move"
)

var sharedMySQL testserver.SharedMySQL

func TestMain(m *testing.M) {
	_ = driver.SetLogger(&driver.NopLogger{})
	code := m.Run()
	sharedMySQL.Stop()
	os.Exit(code)
}

type Order struct {
	ID, UserID int64
}

type Item struct {
	ID, UserID, OrderID int64
}

// shop has shards with suffixes. The first two share home's database, and any further one has its own.
type shop struct {
	t      *testing.T
	driver string
	dsns   []string
	// extra is further lines of the config, and perShard is that of orders.
	extra, perShard string
}

func eachEngine(t *testing.T, test func(*shop)) {
	for _, name := range []string{"sqlite", "mysql"} {
		t.Run(name, func(t *testing.T) { test(newShop(t, name)) })
	}
}

func newShop(t *testing.T, driver string) *shop {
	s := (&shop{t: t, driver: driver}).addShard()
	s.dsns = append(s.dsns, s.dsns[0])
	return s.addShard()
}

func (s *shop) addShard() *shop {
	if s.driver == "mysql" {
		s.dsns = append(s.dsns, sharedMySQL.Get(s.t).NewDatabase(s.t))
	} else {
		s.dsns = append(s.dsns, filepath.Join(s.t.TempDir(), "db")+"?_pragma=synchronous(off)")
	}
	return s
}

func (s *shop) file() *config.File {
	text := fmt.Sprintf(
		"driver: %s\nhome: %[2]q\nstores: {sql: %[2]q}\n%s\ntables:\n  - {name: orders, key: user_id, numbers: id, per_shard: [%s]}\n"+
			"  - {name: items, key: user_id, numbers: id, parents: order_id}\nshards:\n", s.driver, s.dsns[0], s.extra, s.perShard)
	for i, dsn := range s.dsns {
		text += fmt.Sprintf("  - {name: db%d, dsn: %q, suffix: _%[1]d}\n", i, dsn)
	}
	path := filepath.Join(s.t.TempDir(), "shardgene.yaml")
	require.NoError(s.t, os.WriteFile(path, []byte(text), 0o600))
	file, err := config.Load(path)
	require.NoError(s.t, err)
	return file
}

func (s *shop) direct(i int) *gorm.DB {
	file := s.file()
	db, err := gorm.Open(file.Dialector(file.Shards[i].DSN), &gorm.Config{Logger: logger.Discard})
	require.NoError(s.t, err)
	pool, err := db.DB()
	require.NoError(s.t, err)
	s.t.Cleanup(func() { _ = pool.Close() })
	return db
}

// apply returns each step's outcome, such as "2 db1 applied".
func (s *shop) apply(opts migration.Options, name, sql string) (outcomes string, err error) {
	var all []string
	opts.Progress = func(step migration.Step) {
		if step.State != migration.StateRunning {
			all = append(all, fmt.Sprint(step.Line, " ", step.Shard, " ", step.State))
		}
	}
	err = migration.Apply(s.t.Context(), s.file(), opts, migration.Script{Name: name, SQL: sql})
	return strings.Join(all, ", "), err
}

func (s *shop) requireApplies(name, sql, want string) {
	s.t.Helper()
	got, err := s.apply(migration.Options{}, name, sql)
	require.NoError(s.t, err)
	require.Equal(s.t, want, got)
}

const createTables = `CREATE TABLE users (id BIGINT PRIMARY KEY);
CREATE TABLE orders (id BIGINT PRIMARY KEY, user_id BIGINT NOT NULL, cents INT, ` +
	`CONSTRAINT sane CHECK (cents >= 0)); -- a comment; with a semicolon
CREATE TABLE IF NOT EXISTS items (
	id BIGINT, user_id BIGINT, order_id BIGINT, note VARCHAR(20) DEFAULT 'orders; it''s',
	PRIMARY KEY (id), CONSTRAINT of_order FOREIGN KEY (order_id) REFERENCES orders (id));;
CREATE INDEX by_user ON orders (user_id)`

func (s *shop) build() *shop {
	s.t.Helper()
	_, err := s.apply(migration.Options{}, "1.sql", createTables)
	require.NoError(s.t, errors.Join(err, migration.SetUp(s.t.Context(), s.file())))
	return s
}

func (s *shop) requireHealthy() {
	s.t.Helper()
	for _, f := range doctor.Run(s.t.Context(), s.file(), doctor.Options{}) {
		require.NotEqual(s.t, doctor.LevelFailure, f.Level, f)
	}
}

func (s *shop) start() *config.App {
	app, err := s.file().Open(s.t.Context(),
		config.Options{Models: []any{&Order{}, &Item{}}, GORM: &gorm.Config{Logger: logger.Discard}, Logger: slog.New(slog.DiscardHandler)})
	require.NoError(s.t, err)
	s.t.Cleanup(func() { _ = app.Close() })
	return app
}

func (s *shop) shardsWith(column string) (shards []int) {
	for i := range s.dsns {
		if s.direct(i).Exec(fmt.Sprintf("SELECT %s FROM orders_%d", column, i)).Error == nil {
			shards = append(shards, i)
		}
	}
	return shards
}

func TestAScriptReachesEveryShardOnce(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(s *shop) {
		t := s.t
		s.direct(0).Exec("SELECT 1")
		s.direct(2).Exec("SELECT 1") // the files of SQLite now exist
		outcomes, err := s.apply(migration.Options{DryRun: true}, "1.sql", createTables)
		require.NoError(t, err)
		require.Regexp(t, `^1 home pending(, [236] db[012] pending){9}$`, outcomes)
		tables, err := s.direct(0).Migrator().GetTables()
		require.NoError(t, err)
		require.Empty(t, tables)

		s.build().requireHealthy()
		app := s.start()
		for user := range int64(3) {
			order := Order{UserID: user + 1}
			require.NoError(t, app.DB.Create(&order).Error)
			require.NoError(t, app.DB.Create(&Item{UserID: order.UserID, OrderID: order.ID}).Error)
		}
		var note string
		require.NoError(t, app.DB.Raw("SELECT note FROM items WHERE user_id = 1").Scan(&note).Error)
		require.Equal(t, "orders; it's", note)

		s.requireApplies("1.sql", createTables, "")
		s.requireApplies("1.sql", "\ufeff/* saved again */ "+strings.ReplaceAll(createTables, "\n", "\r\n  "), "")
		s.requireApplies("1.sql", createTables+";\nDROP INDEX by_user ON orders;", "7 db0 applied, 7 db1 applied, 7 db2 applied")
		require.False(t, s.direct(1).Migrator().HasIndex("orders_1", map[string]string{"mysql": "by_user", "sqlite": "by_user_1"}[s.driver]))
		s.requireHealthy()
	})
}

func TestARunGoesOnAfterAFailure(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(s *shop) {
		t := s.t
		app := s.build().start()
		require.NoError(t, app.DB.WithContext(shard.NonAtomicWrites(t.Context())).Create(&[]Order{{UserID: 1}, {UserID: 2}, {UserID: 3}}).Error)
		require.NoError(t, s.direct(1).Exec("ALTER TABLE orders_1 ADD note TEXT").Error)
		const script = "ALTER TABLE orders ADD note TEXT;\nALTER TABLE orders ADD a nonsense nonsense ("
		_, err := s.apply(migration.Options{}, "2.sql", script)
		require.ErrorContains(t, err, "2.sql:2: it has an unclosed parenthesis")
		require.Equal(t, []int{1}, s.shardsWith("note"), "nothing has run")

		outcomes, err := s.apply(migration.Options{}, "2.sql", script+")")
		require.ErrorContains(t, err, "2.sql:1 on db1")
		require.Equal(t, "1 db0 applied", outcomes)
		require.EqualValues(t, 3, app.DB.WithContext(shard.Scatter(t.Context())).Order("id").Find(&[]Order{}).RowsAffected)

		_, err = s.apply(migration.Options{}, "2.sql", "ALTER TABLE orders ADD note INT")
		require.ErrorContains(t, err, "2.sql:1: the statement has changed")
		_, err = s.apply(migration.Options{}, "3.sql", "CREATE INDEX by_cents ON orders (cents)")
		require.ErrorContains(t, err, "2.sql: one of its statements was begun")
		_, err = s.apply(migration.Options{Skip: []string{"db1"}}, "2.sql", script+")")
		require.ErrorContains(t, err, "FILE:LINE:SHARD")
		for _, want := range []string{"1 db0 applied before, 1 db1 skipped, 1 db2 applied", ""} {
			outcomes, err = s.apply(migration.Options{Skip: []string{"2.sql:1:db0", "2.sql:1:db1"}}, "2.sql", script+")")
			require.ErrorContains(t, err, "--skip 2.sql:2:db0")
			require.Equal(t, want, outcomes, "the same command again skips nothing more")
		}

		const corrected = "ALTER TABLE orders ADD note TEXT;\nALTER TABLE orders ADD a INT"
		s.requireApplies("2.sql", corrected, "2 db0 applied, 2 db1 applied, 2 db2 applied")
		s.requireHealthy()
		_, err = s.apply(migration.Options{}, "2.sql", "ALTER TABLE orders ADD note TEXT")
		require.ErrorContains(t, err, "it has lost a statement")
	})
}

func TestAStepWhoseOutcomeWasLostIsNotAppliedTwice(t *testing.T) {
	s, wire := newShop(t, "mysql").build(), testserver.NewWire()
	for i, dsn := range s.dsns {
		s.dsns[i] = wire.DSN(dsn)
	}
	// MySQL would take this statement any number of times.
	for i, c := range []struct {
		trap testserver.Trap
		want string
	}{
		{testserver.Trap{Statement: "ALTER TABLE `orders_1`", Cut: true}, "1 db0 applied before, 1 db1 applied, 1 db2 applied"},
		{testserver.Trap{Statement: "ALTER TABLE `orders_1`", Cut: true, After: true},
			"1 db0 applied before, 1 db1 applied before, 1 db2 applied"},
	} {
		name, script := fmt.Sprint(i, "-index.sql"), fmt.Sprintf("ALTER TABLE orders ADD INDEX (cents) COMMENT '%d'", i)
		wire.Set(c.trap)
		_, err := s.apply(migration.Options{}, name, script)
		require.ErrorContains(t, err, "may still finish")
		require.NoError(t, s.direct(1).Exec("INSERT INTO orders_1 (id, user_id) VALUES (?, 1)", 1<<12+i).Error)
		s.requireApplies(name, script, c.want)
		var indexes int
		require.NoError(t,
			s.direct(1).Raw("SELECT COUNT(*) FROM information_schema.statistics "+
				"WHERE table_schema = DATABASE() AND table_name = 'orders_1' AND column_name = 'cents'").Scan(&indexes).Error)
		require.Equal(t, i+1, indexes)
	}
}

func TestOnlyOneRunIsAtWork(t *testing.T) {
	t.Parallel()
	s := newShop(t, "mysql").build()
	script := migration.Script{Name: "2.sql", SQL: "ALTER TABLE orders ADD INDEX (cents)"}
	var second error
	require.NoError(t, migration.Apply(t.Context(), s.file(), migration.Options{Progress: func(step migration.Step) {
		if step.Number == 1 && step.State == migration.StateRunning {
			second = migration.Apply(t.Context(), s.file(), migration.Options{}, script)
		}
	}}, script))
	require.ErrorIs(t, second, migration.ErrRefused)
}

func TestALongTransactionMakesAStepGiveWay(t *testing.T) {
	t.Parallel()
	s := newShop(t, "mysql").build()
	tx := s.direct(2).Begin()
	require.NoError(t, tx.Exec("SELECT * FROM orders_2").Error)
	const script = "SET lock_wait_timeout = 1;\nALTER TABLE orders ADD note TEXT"
	_, err := s.apply(migration.Options{}, "2.sql", script)
	require.ErrorContains(t, err, "a long transaction uses the table")
	require.NoError(t, tx.Rollback().Error)
	s.requireApplies("2.sql", script, "2 db0 applied before, 2 db1 applied before, 2 db2 applied")
}

func TestConstraintsGetTheSuffixThatTheyHave(t *testing.T) {
	t.Parallel()
	s := newShop(t, "mysql").build()
	s.perShard = "slot"
	require.NoError(t, s.direct(2).Exec("ALTER TABLE items_2 DROP FOREIGN KEY of_order_2").Error)
	require.NoError(t, s.direct(2).Exec("ALTER TABLE items_2 ADD CONSTRAINT of_order FOREIGN KEY (order_id) REFERENCES orders_2 (id)").Error)
	_, err := s.apply(migration.Options{}, "2.sql", "ALTER TABLE `items` DROP FOREIGN KEY of_order, DROP INDEX of_order;"+
		"ALTER TABLE items ADD FOREIGN KEY (order_id) REFERENCES orders (id); ALTER TABLE items DROP FOREIGN KEY items_ibfk_1;"+
		"ALTER TABLE orders DROP CHECK sane, ADD CONSTRAINT saner CHECK (cents > 0), "+
		"ADD CONSTRAINT one_each UNIQUE (cents, user_id), ADD slot INT UNIQUE AFTER id;"+
		"ALTER TABLE orders DROP CONSTRAINT one_each, RENAME COLUMN slot TO items, COMMENT 'it\\'s'")
	require.NoError(t, err)
	var names []string
	require.NoError(t, s.direct(0).Raw("SELECT constraint_name FROM information_schema.table_constraints WHERE table_schema = DATABASE() "+
		"AND table_name REGEXP '^(orders|items)' AND constraint_name <> 'PRIMARY' ORDER BY 1").Scan(&names).Error)
	require.Equal(t, []string{"saner_0", "saner_1", "slot", "slot"}, names)
}

func TestScriptsAndMovesKeepOutOfEachOthersWay(t *testing.T) {
	t.Parallel()
	s := newShop(t, "mysql").build()
	for _, i := range []int{0, 2} {
		require.NoError(t, s.direct(i).Exec("UPDATE shardgene_shards SET trust_ms = 100").Error)
	}
	const addIndex, addNote = "ALTER TABLE orders ADD INDEX (cents)", "ALTER TABLE orders ADD note TEXT"
	s.requireApplies("2.sql", addIndex, "1 db0 applied, 1 db1 applied, 1 db2 applied")
	require.NoError(t, migration.SetUp(t.Context(), s.addShard().file()))
	s.requireHealthy()
	s.requireApplies("3.sql", addNote, "1 db0 applied, 1 db1 applied, 1 db2 applied, 1 db3 skipped")

	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	mover, err := move.New(move.Config{File: s.file(), Progress: func(p move.Progress) {
		if p.Stage == move.StageWaiting {
			interrupt()
		}
	}})
	require.NoError(t, err)
	defer mover.Close()
	toNew := move.Move{Genes: []int{2}, From: "db2", To: "db3"}
	require.Error(t, mover.Run(ctx, toNew))
	outcomes, err := s.apply(migration.Options{}, "4.sql", "ALTER TABLE orders ADD a INT")
	require.ErrorIs(t, err, shard.ErrMoving)
	require.Empty(t, outcomes)

	require.NoError(t, mover.Run(t.Context(), toNew))
	s.requireApplies("2.sql", addIndex, "")
	s.requireApplies("3.sql", addNote, "")
	s.requireApplies("4.sql", "ALTER TABLE orders ADD a INT", "1 db0 applied, 1 db1 applied, 1 db2 applied, 1 db3 applied")
	require.Equal(t, []int{0, 1, 2, 3}, s.shardsWith("note, a"))

	s.dsns = s.dsns[:3]
	_, err = s.apply(migration.Options{}, "5.sql", "ALTER TABLE orders ADD b INT")
	require.ErrorContains(t, err, "own 15 of 16 genes")
	slices.Reverse(s.dsns[1:])
	_, err = s.apply(migration.Options{}, "5.sql", "ALTER TABLE orders ADD b INT")
	require.Error(t, err)
	require.Empty(t, s.shardsWith("b"))
}

func TestNoMoveCopiesATableThatAStatementHasHalfReached(t *testing.T) {
	t.Parallel()
	s := newShop(t, "mysql").build()
	require.NoError(t, s.direct(2).Exec("ALTER TABLE orders_2 ADD note TEXT").Error)
	_, err := s.apply(migration.Options{}, "2.sql", "ALTER TABLE orders ADD note TEXT")
	require.ErrorContains(t, err, "on db2")
	mover, err := move.New(move.Config{File: s.addShard().file()})
	require.NoError(t, err)
	defer mover.Close()
	require.ErrorContains(t, mover.Run(t.Context(), move.Move{Genes: []int{0}, From: "db0", To: "db3"}),
		`"2.sql" has reached only some shards`)
}

func TestWhatShardsCannotDoIsRefusedBeforeAnythingRuns(t *testing.T) {
	t.Parallel()
	s := &shop{t: t, driver: "mysql", dsns: []string{"nobody@unix(" + t.TempDir() + "/none)/shop"}}
	for sql, cause := range map[string]string{
		"UPDATE orders SET cents = 0, user_id = 1":        "a column by which rows are found",
		"UPDATE orders SET cents = (SELECT 1 FROM users)": "a subquery, a join or a LIMIT",
		"DELETE FROM orders WHERE cents = 0 LIMIT 1":      "a subquery, a join or a LIMIT",
		"INSERT INTO orders (id) VALUES (1)":              "uses the sharded table orders",
		"INSERT INTO users SELECT user_id FROM orders_0":  "uses the sharded table orders_0",
		"INSERT INTO users VALUES (LAST_INSERT_ID())":     "from one statement to another",
		"SET GLOBAL read_only = 1":                        "is not a statement that changes",
		"USE shop":                                        "is not a statement that changes",
		"DROP DATABASE shop":                              "is not a statement that changes",
		"DROP INDEX by_user":                              "write DROP INDEX name ON table",
		"DROP TABLE users, orders":                        "a statement of its own",
		"CREATE VIEW v AS SELECT * FROM orders":           "uses the sharded table orders",
		"CREATE TRIGGER t AFTER INSERT ON users FOR EACH ROW BEGIN DO 1; DELETE FROM items; END": "uses the sharded table items",
		"ALTER TABLE": "is not a statement that changes",
		"CREATE TABLE copy AS SELECT * FROM orders":                      "uses the sharded table orders",
		"CREATE TABLE orders (SELECT * FROM users)":                      "copies rows",
		"ALTER TABLE users RENAME TO orders":                             "the name of a sharded one",
		"CREATE TABLE copy LIKE orders":                                  "only one of them is sharded",
		"ALTER TABLE orders ADD FOREIGN KEY (a) REFERENCES users (id)":   "only one of them is sharded",
		"ALTER TABLE orders RENAME TO sales":                             "renames a sharded table",
		"ALTER TABLE shop.orders ADD a INT":                              "names a database",
		"ALTER TABLE orders_0 ADD a INT":                                 "with a shard's suffix",
		"CREATE UNIQUE INDEX one ON orders (ref)":                        "has no gene column",
		"ALTER TABLE orders ADD ref INT UNIQUE AFTER user_id":            `"ADD ref INT UNIQUE AFTER" has no gene column`,
		"ALTER TABLE orders ADD INDEX (user_id), ADD UNIQUE (ref, shop)": `"ADD UNIQUE (ref, shop)" has no gene column`,
		"CREATE TABLE orders (user_id BIGINT, n INT PRIMARY KEY)":        `"n INT PRIMARY KEY" has no gene column`,
		"ALTER TABLE orders ADD UNIQUE KEY user_id (cents)":              "has no gene column",
		"ALTER TABLE orders ADD UNIQUE ((user_id % 2))":                  "has no gene column",
		"ALTER TABLE orders CHANGE user_id buyer_id BIGINT":              "renames or drops user_id",
		"ALTER TABLE items DROP COLUMN order_id":                         "renames or drops order_id",
		"ALTER TABLE orders COMMENT 'caf\xe9'":                           "not UTF-8",
		"ALTER TABLE orders COMMENT 'open":                               "an unclosed quote",
		"/*!40101 ALTER TABLE orders DROP user_id */":                    "renames or drops user_id",
		"ALTER TABLE orders ADD a INT DEFAULT ?":                         "a placeholder",
	} {
		_, err := s.apply(migration.Options{}, "x.sql", "CREATE TABLE users (id INT);\n"+sql)
		require.ErrorIs(t, err, migration.ErrRefused, sql)
		require.ErrorContains(t, err, "x.sql:2: ", sql)
		require.ErrorContains(t, err, cause, sql)
	}
	for name, sql := range map[string]string{"x.down.sql": "DROP TABLE a", "1_DOWN.SQL": "DROP TABLE a",
		"U1.2__a.sql": "DROP TABLE a", "empty.sql": "-- nothing", "": "DROP TABLE a", "large.sql": strings.Repeat(" ", 5<<20)} {
		_, err := s.apply(migration.Options{}, name, sql)
		require.ErrorIs(t, err, migration.ErrRefused, name)
	}
}

func TestAHistoryThatAnotherToolHasAppliedIsNotRunAgain(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(s *shop) {
		app := s.build().start()
		require.NoError(s.t, app.DB.Create(&Order{UserID: 1}).Error)
		outcomes, err := s.apply(migration.Options{}, "0_init.sql",
			"DROP TABLE IF EXISTS items; DROP TABLE IF EXISTS orders;\nCREATE TABLE orders (id BIGINT PRIMARY KEY, user_id BIGINT)")
		require.ErrorContains(s.t, err, "0_init.sql:2: it creates orders_0, which db0 has already")
		require.Empty(s.t, outcomes)
		require.NoError(s.t, app.DB.First(&Order{}, "user_id = 1").Error)
	})
}

func TestAShardedTableThatTheConfigLacksIsNotChangedAtHomeAlone(t *testing.T) {
	t.Parallel()
	file := newShop(t, "sqlite").file()
	file.Shards[0].Suffix = ""
	require.NoError(t, errors.Join(migration.Apply(t.Context(), file, migration.Options{}, migration.Script{Name: "1.sql", SQL: createTables}),
		migration.SetUp(t.Context(), file)))
	file.Tables = file.Tables[:1]
	for _, sql := range []string{"ALTER TABLE items ADD qty INT", "DELETE FROM items"} {
		require.ErrorContains(t, migration.Apply(t.Context(), file, migration.Options{}, migration.Script{Name: "2.sql", SQL: sql}),
			"the config does not list it")
	}
}

func TestTheJournalsFormat(t *testing.T) {
	t.Parallel()
	s := newShop(t, "sqlite")
	const written = "INSERT INTO shardgene_migrations VALUES ('1.sql', 1, '*', " +
		"%d, '4bed082f7fac38b8769af545478e8f4a6200372a6c347de5944bea2bc18baf2b', '', 1)"
	home := s.direct(0)
	require.NoError(t,
		home.Exec("CREATE TABLE shardgene_migrations (script VARCHAR(191) NOT NULL, number INT NOT NULL, shard VARCHAR(64) NOT NULL, "+
			"format INT NOT NULL, checksum VARCHAR(64) NOT NULL, table_before VARCHAR(64) NOT NULL, "+
			"done INT NOT NULL, PRIMARY KEY (script, number, shard))").Error)
	require.NoError(t, home.Exec(fmt.Sprintf(written, 1)).Error)
	s.requireApplies("1.sql", "DROP TABLE `users`", "")
	require.NoError(t, home.Exec("UPDATE shardgene_migrations SET format = 3").Error)
	_, err := s.apply(migration.Options{}, "1.sql", "DROP TABLE `users`")
	require.ErrorContains(t, err, "it has format 3")
}

func TestSetUpRefusesRowsThatWouldBeLost(t *testing.T) {
	t.Parallel()
	s := newShop(t, "sqlite")
	_, err := s.apply(migration.Options{}, "1.sql", createTables)
	require.NoError(t, err)
	require.NoError(t, s.direct(0).Exec("INSERT INTO orders_0 (id, user_id) VALUES (1, 5)").Error)
	require.ErrorContains(t, migration.SetUp(t.Context(), s.file()), "set OldBelow")
	s.extra = "old_below: 1000"
	require.ErrorContains(t, migration.SetUp(t.Context(), s.file()), "start with that shard alone")
	s.dsns = s.dsns[:1]
	require.NoError(t, migration.SetUp(t.Context(), s.file()))
	require.NoError(t, s.start().DB.First(&Order{}, 1).Error)
}
