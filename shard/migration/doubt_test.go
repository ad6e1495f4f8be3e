package migration_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardgene/shardgene/shard"
	"github.com/shardgene/shardgene/shard/migration"
)

// These tests are of runs that could succeed with the wrong rows or tables.

func (s *shop) exec(shard int, statements ...string) {
	s.t.Helper()
	for _, statement := range statements {
		require.NoError(s.t, s.direct(shard).Exec(statement).Error)
	}
}

// withCents gives each shard one order.
func (s *shop) withCents(cents ...int) *shop {
	for i, amount := range cents {
		s.exec(i, fmt.Sprintf("INSERT INTO orders_%d (id, user_id, cents) VALUES (%d, %[1]d, %[3]d)", i, 4096+i, amount))
	}
	return s
}

func (s *shop) requireCents(want ...int) {
	s.t.Helper()
	got := make([]int, len(want))
	for i := range got {
		require.NoError(s.t, s.direct(i).Raw(fmt.Sprint("SELECT cents FROM orders_", i)).Scan(&got[i]).Error)
	}
	require.Equal(s.t, want, got)
}

// requireAsks requires a refusal, and then gives the answer.
func (s *shop) requireAsks(name, sql, question string, answer migration.Options) {
	s.t.Helper()
	_, err := s.apply(migration.Options{}, name, sql)
	require.ErrorIs(s.t, err, migration.ErrRefused)
	require.ErrorContains(s.t, err, question)
	_, err = s.apply(answer, name, sql)
	require.NoError(s.t, err)
}

func skip(names ...string) migration.Options { return migration.Options{Skip: names} }
func redo(names ...string) migration.Options { return migration.Options{Redo: names} }

const (
	everywhere = "1 db0 applied, 1 db1 applied, 1 db2 applied"
	double     = "UPDATE orders o SET cents = o.cents * 2;\n"
)

func TestAStepCommitsWhateverItsScriptSets(t *testing.T) {
	t.Parallel()
	s := newShop(t, "mysql").build().withCents(1, 2, 3)
	_, err := s.apply(migration.Options{}, "2.sql", "SET autocommit = 0;\n"+double+"COMMIT;")
	require.NoError(t, err)
	s.requireCents(2, 4, 6)
}

func TestAnAbandonedChangeOfRowsAsksWhereTheNextIsToRun(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(s *shop) {
		const lower = "UPDATE orders SET cents = cents - 100"
		_, err := s.build().withCents(500, 500, 50).apply(migration.Options{}, "2.sql", lower)
		require.ErrorContains(s.t, err, "on db2")
		_, err = s.abandon(lower)
		require.NoError(s.t, err)
		s.requireAsks("2.sql", addNote+"UPDATE orders SET cents = cents + 100", "only db0, db1 had an abandoned change", skip("2.sql:2:db2"))
		s.requireCents(500, 500, 50)
		s.requireApplies("3.sql", "DELETE FROM orders AS o WHERE o.cents = 0", everywhere)
	})
}

func TestAnAbandonedChangeOfRowsIsNotRepeatedAfterARepair(t *testing.T) {
	t.Parallel()
	const lower = "UPDATE orders SET cents = cents - 100"
	s := newShop(t, "sqlite").build().withCents(500, 500, 50)
	_, err := s.apply(migration.Options{}, "2.sql", lower)
	require.ErrorContains(t, err, "on db2")
	_, err = s.abandon(lower)
	require.NoError(t, err)
	s.requireAsks("2.sql", "UPDATE orders SET cents = 500 WHERE cents < 100", "abandoned", redo("2.sql:1"))
	s.requireApplies("3.sql", "DELETE FROM orders WHERE cents = 0", everywhere)
	s.requireAsks("4.sql", lower, "only db0, db1 had", skip("4.sql:1:db0", "4.sql:1:db1"))
	s.requireCents(400, 400, 400)
}

func TestAnAbandonedChangeThatWasUndoneByHandIsForgotten(t *testing.T) {
	t.Parallel()
	s := newShop(t, "mysql").build().withCents(500, 500, 50)
	const sql = "ALTER TABLE orders ADD slot INT, ADD CONSTRAINT large CHECK (cents > 100)"
	_, err := s.apply(migration.Options{}, "2.sql", sql)
	require.ErrorContains(t, err, "on db2")
	_, err = s.abandon(sql)
	require.NoError(t, err)
	s.exec(0, "ALTER TABLE orders_0 DROP CHECK large_0, DROP slot", "ALTER TABLE orders_1 DROP CHECK large_1, DROP slot")
	s.exec(2, "UPDATE orders_2 SET cents = 500")
	s.requireApplies("2.sql", sql, everywhere)
}

func TestOnlyACertainMarkBeginsAnUndoPart(t *testing.T) {
	t.Parallel()
	const drop = "ALTER TABLE orders DROP note;\n"
	for _, c := range []struct{ name, sql, refusal string }{
		{"2.sql", "-- Rollback:\n--   " + drop + addNote, ""},
		{"V2__a.sql", "CREATE INDEX a ON orders (cents);\n-- Undo: drop the column\n" + addNote, ""},
		{"2.sql", "-- +goose Up\n-- Down\n" + addNote + "-- +goose Down\n" + drop, ""},
		{"2.sql", addNote + "-- ===== DOWN =====\n" + drop, ""},
		{"2.sql", addNote + "/* Down */\n" + drop, ""},
		{"2.sql", addNote + "-- @down\n-- 撤销 up 的修改\n" + drop, ""},
		{"V2__a.sql", "DELETE FROM items;\n-- 新增 down 字段\n" + addNote, ""},
		{"V2__a.sql", "DELETE FROM items;\n-- Down:\n-- " + drop + addNote, ""},
		{"2/migration.sql", "DELETE FROM items;\n/* Down:\n" + drop + "*/\n" + addNote, ""},
		{"2.sql", addNote + "-- Down\n-- DELETE FROM items;\n" + drop, "the comment in line 2 may begin"},
		{"2.sql", addNote + "-- Rollback script\n" + drop, "the comment in line 2 may begin"},
		{"2.sql", addNote + "-- Down: remove the note\n" + drop, "the comment in line 2 may begin"},
		{"2.sql", "-- Down\n" + addNote, "all of it follows a mark"},
		{"V2__a.sql", "INSERT INTO users VALUES ('${admin}')", "a placeholder of Flyway's"},
	} {
		s := newShop(t, "sqlite").build()
		if _, err := s.apply(migration.Options{}, c.name, c.sql); c.refusal != "" {
			require.ErrorContains(t, err, c.refusal)
			require.Empty(t, s.shardsWith("note"), c.sql)
		} else {
			require.NoError(t, err)
			require.Equal(t, []int{0, 1, 2}, s.shardsWith("note"), c.sql)
		}
	}
}

func TestATableIsNotDroppedIfItsCopyIsSkipped(t *testing.T) {
	t.Parallel()
	s := newShop(t, "sqlite").build().withCents(1, 2, 3)
	const rebuild = "CREATE TABLE next (id INT);\nINSERT INTO next SELECT id FROM orders;\nDROP TABLE orders;\nALTER TABLE next RENAME orders;"
	_, err := s.apply(skip("2.sql:2", "2.sql:4"), "2.sql", rebuild)
	require.ErrorContains(t, err, "it removes the rows of orders, and line 2")
	_, err = s.apply(skip("2.sql:2"), "2.sql", "DROP TABLE IF EXISTS orders;\nCREATE TABLE orders (id BIGINT PRIMARY KEY, user_id BIGINT);")
	require.ErrorContains(t, err, "it removes the rows of orders, and line 2")
	_, err = s.apply(skip("2.sql:1"), "2.sql", "INSERT INTO users SELECT id FROM orders;\nDELETE FROM orders;")
	require.ErrorContains(t, err, "add --redo 2.sql:2 if those rows are safe")
	s.requireCents(1, 2, 3)
	s.requireApplies("3.sql", "ALTER TABLE users RENAME TO old;\nCREATE TABLE users (id INT);",
		"1 "+shard.Home+" applied, 2 "+shard.Home+" applied")
	for _, sql := range []string{"CREATE TABLE next AS TABLE orders", "ALTER TABLE users RENAME orders",
		"ALTER TABLE users RENAME AS orders", "CREATE TRIGGER a AFTER INSERT ON users BEGIN SELECT 1;"} {
		_, err = s.apply(migration.Options{}, "2.sql", sql)
		require.ErrorIs(t, err, migration.ErrRefused, sql)
	}
}

func TestAHistoryThatMayBeWrongStopsAndAsks(t *testing.T) {
	t.Parallel()
	const raise = "UPDATE orders SET cents = cents * 2"
	s := newShop(t, "sqlite").build().withCents(1, 2, 3)
	s.exec(0, "CREATE TABLE schema_migrations (version TEXT)", "INSERT INTO schema_migrations VALUES ('57')") // as Rails has it
	s.requireApplies("2_a.up.sql", "CREATE INDEX a ON orders (cents)", everywhere)
	s.exec(0, "ALTER TABLE schema_migrations ADD dirty BOOLEAN DEFAULT 0")
	s.requireAsks("3_raise.up.sql", raise, "may be the history of other files", redo("3_raise.up.sql"))
	s.requireCents(2, 4, 6)
	s.exec(0, "DELETE FROM shardgene_migrations")
	s.requireAsks("4_raise.up.sql", raise+" + 0", "may be the history of other files", skip("4_raise.up.sql"))
	s.requireCents(2, 4, 6)

	s.exec(0, "ALTER TABLE orders_0 ADD note TEXT")
	s.requireAsks("57_note.up.sql", addNote, "different columns",
		migration.Options{Redo: []string{"57_note.up.sql"}, Skip: []string{"57_note.up.sql:1:db0"}})
	require.Equal(t, []int{0, 1, 2}, s.shardsWith("note"))
}

func TestWhatIsAddedToASkippedScriptRuns(t *testing.T) {
	t.Parallel()
	s := newShop(t, "sqlite").build().withCents(1, 2, 3)
	const raise = "UPDATE orders SET cents = cents * 2;\n"
	_, err := s.apply(skip("2.sql"), "2.sql", raise)
	require.NoError(t, err)
	s.requireApplies("2.sql", raise+addNote, "2 db0 applied, 2 db1 applied, 2 db2 applied")
	s.requireCents(1, 2, 3)
}

func TestAFolderAsksOfALateScriptAndOfOneThatBeginsLikeAnother(t *testing.T) {
	t.Parallel()
	const raise = "UPDATE orders SET cents = cents * 2;\n"
	s := newShop(t, "sqlite").build().withCents(1, 2, 3)
	s.requireApplies("hotfix.sql", raise, everywhere)
	files := map[string]string{"1.sql": createTables, "V3__b.sql": raise + addNote}
	_, err := s.applyFolder(migration.Options{}, files)
	require.ErrorContains(t, err, "it begins with the statements of hotfix.sql")
	s.requireRuns(skip("V3__b.sql:1"), files, "V3__b.sql")
	s.requireCents(2, 4, 6)

	files["V2__a.sql"] = "DELETE FROM items"
	_, err = s.applyFolder(migration.Options{}, files)
	require.ErrorContains(t, err, "V3__b.sql has a later version")
	files["by_cents/migration.sql"] = "CREATE INDEX a ON orders (cents)"
	s.requireRuns(redo("V2__a.sql"), files, "V2__a.sql", "by_cents/migration.sql")

	_, err = s.applyFolder(migration.Options{}, map[string]string{"schema.sql": dropAll, "migrations/1.sql": createTables})
	require.ErrorContains(t, err, "name the folder that holds the migrations")
}

func TestARepeatableScriptThatFlywayHasAppliedWaitsForAChange(t *testing.T) {
	t.Parallel()
	s := newShop(t, "sqlite").build()
	s.exec(0, "CREATE TABLE flyway_schema_history (installed_rank INT, version TEXT, description TEXT, checksum INT, success BOOLEAN)",
		"INSERT INTO flyway_schema_history VALUES (1, NULL, 'seed', 7, 1), (2, NULL, 'seed', -356633380, 1)")
	files := map[string]string{"R__seed.sql": "DELETE FROM users;\r\nINSERT INTO users VALUES (1);\r\n"}
	s.requireRuns(migration.Options{}, files, "R__seed.sql: "+string(migration.StateAppliedByTool))
	files["R__seed.sql"] = "DELETE FROM users;\nINSERT INTO users VALUES (2);"
	s.requireRuns(migration.Options{}, files, "R__seed.sql")
}

func TestEachToolsOwnOrderHolds(t *testing.T) {
	t.Parallel()
	s := newShop(t, "mysql").build()
	files := map[string]string{"20260101120000_a/migration.sql": addNote,
		"20260215_b/migration.sql": renameNote, "20260216_price_revert.sql": "DELETE FROM items",
		"views/R__1.sql": "CREATE TABLE IF NOT EXISTS fees (n INT)", "reports/R__2.sql": "SET @fee = 19; INSERT INTO fees VALUES (@fee)"}
	_, err := s.applyFolder(migration.Options{}, files)
	require.NoError(t, err)
	files["reports/R__2.sql"], files["views/R__1.sql"] = "SET @fee = 20; INSERT INTO fees VALUES (@fee)", files["views/R__1.sql"]+
		"; DELETE FROM fees"
	s.requireRuns(migration.Options{}, files, "R__1.sql", "R__2.sql")
}

func TestARoutineEndsWhereItsAuthorMeant(t *testing.T) {
	t.Parallel()
	s := newShop(t, "mysql").build()
	_, err := s.apply(migration.Options{}, "2.sql", `CREATE TABLE sales (begin INT, end INT, items INT);
CREATE TRIGGER a AFTER INSERT ON users FOR EACH ROW INSERT INTO sales (begin) VALUES (NEW.id);
CREATE TRIGGER b AFTER INSERT ON users FOR EACH ROW BEGIN UPDATE sales SET end = 2; l: LOOP LEAVE l; END LOOP;
  UPDATE sales SET begin = begin + 1; END;
DELIMITER // -- for the body
CREATE TRIGGER c BEFORE INSERT ON users FOR EACH ROW IF NEW.id < 0 THEN SET NEW.id = 6; END IF // -- its end
DELIMITER ;
-- +goose StatementBegin
CREATE TRIGGER d BEFORE INSERT ON users FOR EACH ROW IF NEW.id = 6 THEN SET NEW.id = 7; END IF;
-- +goose StatementEnd
CREATE VIEW sold AS SELECT begin + end AS items FROM sales;
INSERT INTO users VALUES (-1);`)
	require.NoError(t, err)
	var items int
	require.NoError(t, s.direct(0).Raw("SELECT items FROM sold").Scan(&items).Error)
	require.Equal(t, 10, items)
}
