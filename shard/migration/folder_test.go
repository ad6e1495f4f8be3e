package migration_test

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"

	"github.com/shardgene/shardgene/shard"
	"github.com/shardgene/shardgene/shard/migration"
)

// applyFolder returns the scripts of which a step has run, in their order, and what it was told of whole scripts.
func (s *shop) applyFolder(opts migration.Options, files map[string]string) (ran []string, err error) {
	folder := fstest.MapFS{}
	for name, text := range files {
		folder[name] = &fstest.MapFile{Data: []byte(text)}
	}
	opts.Progress = func(step migration.Step) {
		if step.Line == 0 {
			ran = append(ran, step.Script+": "+string(step.State))
		} else if step.State == migration.StateApplied && (ran == nil || ran[len(ran)-1] != step.Script) {
			ran = append(ran, step.Script)
		}
	}
	return ran, migration.ApplyFolder(s.t.Context(), s.file(), opts, folder)
}

func (s *shop) requireRuns(opts migration.Options, files map[string]string, want ...string) {
	s.t.Helper()
	ran, err := s.applyFolder(opts, files)
	require.NoError(s.t, err)
	require.Equal(s.t, want, ran)
}

const (
	addNote     = "ALTER TABLE orders ADD note TEXT;\n"
	renameNote  = "ALTER TABLE orders RENAME COLUMN note TO remark;\n"
	dropAll     = "DROP TABLE items; DROP TABLE orders;\n"
	createTable = createTables + ";\n"
)

// toolFolder is a folder of three versions. history has a tool's table after it has applied the first two.
type toolFolder struct {
	files   map[string]string
	order   []string
	history []string
}

func toolFolders() map[string]toolFolder {
	return map[string]toolFolder{
		"goose": {map[string]string{
			"1_init.sql":       "-- +goose Up\n-- +goose StatementBegin\n" + createTable + "-- +goose StatementEnd\n\n-- +goose Down\n" + dropAll,
			"2_2fa.sql":        "-- +goose NO TRANSACTION\n-- +goose up\n" + addNote + "-- +goose down\n" + dropAll,
			"10_slow_down.sql": "-- +goose Down\n" + dropAll + "-- +goose Up\n" + renameNote, "embed.go": "package migrations",
		}, []string{"1_init.sql", "2_2fa.sql", "10_slow_down.sql"}, []string{
			"CREATE TABLE goose_db_version (id INT PRIMARY KEY, version_id BIGINT, is_applied BOOLEAN)",
			"INSERT INTO goose_db_version VALUES (1, 0, 1), (2, 1, 1), (3, 2, 1), (4, 10, 1), (5, 10, 0)",
		}},
		"golang-migrate": {map[string]string{
			"1_init.up.sql": "BEGIN;\n" + createTable + "COMMIT;", "1_init.down.sql": dropAll, "2_note.up.sql": addNote, "2_note.down.sql": dropAll,
			"10_remark.up.sql": renameNote, "10_remark.down.sql": dropAll, "._1_init.up.sql": "\x00\x05",
		}, []string{"1_init.up.sql", "2_note.up.sql", "10_remark.up.sql"}, []string{
			"CREATE TABLE schema_migrations (version BIGINT PRIMARY KEY, dirty BOOLEAN)", "INSERT INTO schema_migrations VALUES (2, 0)",
		}},
		"dbmate": {map[string]string{
			"20260101000000_init.sql":   "-- migrate:up transaction:false\n" + createTable + "\n-- migrate:down\n" + dropAll,
			"20260102000000_note.sql":   "-- migrate:up\r\n" + addNote + "-- migrate:down\r\n" + dropAll,
			"20260103000000_remark.sql": "-- migrate:up\n" + renameNote + "-- migrate:down",
		}, []string{"20260101000000_init.sql", "20260102000000_note.sql", "20260103000000_remark.sql"}, []string{
			"CREATE TABLE schema_migrations (version VARCHAR(128) PRIMARY KEY)",
			"INSERT INTO schema_migrations VALUES ('20260101000000'), ('20260102000000')",
		}},
		"Flyway": {map[string]string{
			"V1.0__init.sql": createTable, "2026/V2__note.sql": addNote, "U2__note.sql": dropAll,
			"V10__remark.sql": renameNote, "V2_1__empty.sql": "", "flyway.conf": "x",
		}, []string{"V1.0__init.sql", "V2__note.sql", "V10__remark.sql"}, []string{
			"CREATE TABLE flyway_schema_history (installed_rank INT PRIMARY KEY, version VARCHAR(50), type VARCHAR(20), success BOOLEAN)",
			"INSERT INTO flyway_schema_history VALUES (1, '1.5', 'BASELINE', 1), (2, NULL, " +
				"'SQL', 1), (3, '2', 'SQL', 1), (4, '10', 'SQL', 1), (5, '10', 'UNDO_SQL', 1)",
		}},
		"Prisma": {map[string]string{
			"0_init/migration.sql": "-- CreateTable\n" + createTable, "0_init/down.sql": dropAll, "migration_lock.toml": `provider = "mysql"`,
			"20260102000000_note/migration.sql":   "/*\n  Warnings:\n\n  - It's risky.\n*/\n" + addNote,
			"20260103000000_remark/migration.sql": renameNote,
		}, []string{"0_init/migration.sql", "20260102000000_note/migration.sql", "20260103000000_remark/migration.sql"}, []string{
			"CREATE TABLE _prisma_migrations (migration_name VARCHAR(255), started_at INT, finished_at INT, rolled_back_at INT)",
			"INSERT INTO _prisma_migrations VALUES ('0_init', 1, 1, NULL), " +
				"('20260102000000_note', 2, 2, NULL), ('20260103000000_remark', 3, NULL, 4)",
		}},
	}
}

func TestEachToolsFolderIsReadAsItIs(t *testing.T) {
	t.Parallel()
	for tool, folder := range toolFolders() {
		t.Run(tool, func(t *testing.T) {
			eachEngine(t, func(s *shop) {
				s.requireRuns(migration.Options{}, folder.files, folder.order...)
				s.requireRuns(migration.Options{}, folder.files)
				require.Equal(s.t, []int{0, 1, 2}, s.shardsWith("remark"))
			})
		})
	}
}

func TestWhatAToolHasAppliedIsNotRunAgain(t *testing.T) {
	t.Parallel()
	for tool, folder := range toolFolders() {
		t.Run(tool, func(t *testing.T) {
			eachEngine(t, func(s *shop) {
				_, err := s.build().apply(migration.Options{}, "note.sql", addNote)
				require.NoError(s.t, err)
				for _, statement := range append(folder.history, "DROP TABLE shardgene_migrations") {
					require.NoError(s.t, s.direct(0).Exec(statement).Error)
				}
				const byTool = ": " + string(migration.StateAppliedByTool)
				s.requireRuns(migration.Options{}, folder.files, folder.order[0]+byTool, folder.order[1]+byTool, folder.order[2])
				require.NoError(s.t, s.direct(0).Exec("DROP TABLE "+strings.Fields(folder.history[0])[2]).Error)
				s.requireRuns(migration.Options{}, folder.files)
			})
		})
	}
}

func TestWhatAToolHasLeftOpenStopsAndAsks(t *testing.T) {
	t.Parallel()
	s := newShop(t, "sqlite").build()
	require.NoError(t,
		s.direct(0).Exec("CREATE TABLE schema_migrations (version BIGINT, dirty BOOLEAN); INSERT INTO schema_migrations VALUES (2, 1)").Error)
	files := map[string]string{"2_index.up.sql": "CREATE INDEX a ON orders (cents)",
		"3_fill.go": "package migrations", "4_note.up.sql": addNote, "schema.sql": dropAll}
	_, err := s.applyFolder(migration.Options{}, files)
	require.ErrorContains(t, err, "golang-migrate has begun it and not finished")
	_, err = s.applyFolder(migration.Options{Skip: []string{"2_index.up.sql"}}, files)
	require.ErrorContains(t, err, "3_fill.go: it is Go code")
	const leftOut = "schema.sql: " + string(migration.StateLeftOut)
	s.requireRuns(migration.Options{Skip: []string{"2_index.up.sql", "3_fill.go"}},
		files, leftOut, "2_index.up.sql: skipped", "3_fill.go: skipped", "4_note.up.sql")
	s.requireRuns(migration.Options{}, files, leftOut)
}

func TestScriptsRunByTheirVersionsWithoutTheirUndoParts(t *testing.T) {
	t.Parallel()
	s := newShop(t, "sqlite").build()
	var scripts []migration.Script
	// In the order of a shell's *.sql. Each renames the column of the one before.
	for _, version := range []int{10, 11, 2, 3, 4, 5, 6, 7, 8, 9} {
		mark := []string{"-- //@UNDO", "-- Down", "--DOWN", "-- +migrate Down", "# --- !Downs",
			"---- create above / drop below ----", "-- Down Migration"}[version%7]
		sql := fmt.Sprintf("-- Up\n-- Downloads are counted here\nALTER TABLE orders RENAME COLUMN c%d TO c%d;\n%s\n%s",
			version-1, version, mark, dropAll)
		scripts = append(scripts, migration.Script{Name: fmt.Sprintf("V%d__x.sql", version), SQL: strings.Replace(sql, "c1 ", "cents ", 1)})
	}
	scripts = append(scripts, migration.Script{Name: "2_undo.sql", SQL: dropAll})
	require.NoError(t, migration.Apply(t.Context(), s.file(), migration.Options{}, scripts...))
	require.Equal(t, []int{0, 1, 2}, s.shardsWith("c11"))
}

func TestARenamedFileDoesNotRunAgain(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(s *shop) {
		t, app := s.t, s.build().start()
		require.NoError(t, app.DB.Create(&Order{UserID: 1}).Error)
		const raise = "UPDATE orders SET cents = COALESCE(orders.cents, 0) + 1"
		s.requireApplies("7_raise.sql", raise, "1 db0 applied, 1 db1 applied, 1 db2 applied")
		s.requireApplies("007_raise_prices.sql", "-- why\n"+raise, "")
		_, err := s.apply(migration.Options{}, "8_raise.sql", raise)
		require.ErrorContains(t, err, "--redo 8_raise.sql")
		s.requireRuns(migration.Options{}, map[string]string{"1.sql": createTables, "9_raise.sql": raise})
		s.requireRuns(migration.Options{}, map[string]string{"1.sql": createTables, "9_raise.sql": raise, "10_again.sql": raise}, "10_again.sql")
		_, err = s.apply(migration.Options{Redo: []string{"11.sql"}}, "11.sql", raise)
		require.NoError(t, err)
		var cents int
		require.NoError(t, app.DB.Raw("SELECT cents FROM orders WHERE user_id = 1").Scan(&cents).Error)
		require.Equal(t, 3, cents)
	})
}

func TestARepeatableScriptRunsLastAndWheneverItHasChanged(t *testing.T) {
	t.Parallel()
	s := newShop(t, "mysql")
	files := map[string]string{"V1__init.sql": createTables}
	for i, limit := range []int{1, 2, 1} {
		files["R__view.sql"] = fmt.Sprint("CREATE OR REPLACE VIEW few AS SELECT id FROM users LIMIT ", limit)
		s.requireRuns(migration.Options{}, files, []string{"V1__init.sql", "R__view.sql"}[min(i, 1):]...)
		s.requireRuns(migration.Options{}, files)
	}
}

func TestRowsAndRoutinesAtHomeAndTruncateWork(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(s *shop) {
		t, app := s.t, s.build().start()
		db := app.DB.WithContext(shard.NonAtomicWrites(shard.Scatter(t.Context())))
		orders := []Order{{UserID: 1}, {UserID: 2}, {UserID: 3}}
		require.NoError(t, db.Create(&orders).Error)
		require.NoError(t, db.Create(&Item{UserID: 1, OrderID: orders[0].ID}).Error)
		require.ErrorContains(t, db.Exec("TRUNCATE items").Error, "shardgene migrate")
		dropIndex := map[string]string{"mysql": "DROP INDEX few ON orders", "sqlite": "DROP INDEX few"}[s.driver]
		_, err := s.apply(migration.Options{}, "2.sql", "CREATE TABLE log (items INT);\nDELIMITER $$\n"+
			"CREATE TRIGGER logged AFTER INSERT ON users FOR EACH ROW BEGIN\nINSERT INTO log VALUES "+
			"(CASE WHEN NEW.id > 1 THEN 1 END);\nINSERT INTO log VALUES (2);\nEND$$\nDELIMITER ;\n"+
			"INSERT INTO users VALUES (5);\nINSERT INTO log (items) VALUES (4);\nTRUNCATE TABLE "+
			"items;\nDELETE FROM orders WHERE user_id = 2;\nCREATE INDEX few ON orders (cents);\n"+dropIndex)
		require.NoError(t, err)
		var counts []int
		require.NoError(t,
			db.Raw("SELECT SUM(items) FROM log UNION ALL SELECT COUNT(*) FROM items UNION ALL SELECT COUNT(*) FROM orders").Scan(&counts).Error)
		require.Equal(t, []int{7, 0, 2}, counts)
		s.requireHealthy()
	})
}

func TestADumpWithoutDataCreatesItsTables(t *testing.T) {
	t.Parallel()
	dump, err := os.ReadFile("testdata/no-data.sql")
	require.NoError(t, err)
	s := newShop(t, "mysql")
	var sent []string
	require.NoError(t,
		migration.Apply(t.Context(), s.file(), migration.Options{Progress: func(step migration.Step) { sent = append(sent, step.SQL) }},
			migration.Script{Name: "shop.sql", SQL: string(dump)}))
	require.NoError(t, migration.SetUp(t.Context(), s.file()))
	require.Contains(t, strings.Join(sent, "\n"), "INVISIBLE")
	require.Equal(t, []int{0, 1, 2}, s.shardsWith("cents"))
	app := s.start()
	require.NoError(t, app.DB.Create(&Order{UserID: 1}).Error)
	require.NoError(t, app.DB.Exec("INSERT INTO users (id) VALUES (1)").Error)
	var name string
	require.NoError(t, app.DB.Raw("SELECT name FROM named").Scan(&name).Error)
	require.Equal(t, "顾客", name)

	_, err = s.apply(migration.Options{Redo: []string{"again.sql"}}, "again.sql", string(dump))
	require.ErrorContains(t, err, "which db0 has already", "or its DROP TABLE would run")
	require.NoError(t, app.DB.First(&Order{}, "user_id = 1").Error)
}
