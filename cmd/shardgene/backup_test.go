package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardgene/shardgene/internal/testserver"
	"github.com/shardgene/shardgene/shard/backup"
	"github.com/shardgene/shardgene/shard/config"
)

func TestTheRunbookOfBackupsWorks(t *testing.T) {
	testserver.NeedClients(t)
	server := testserver.StartMySQL(t, "--log-bin=binlog")
	_, port, _ := strings.Cut(server.Addr, ":")
	account := "--no-defaults --host=127.0.0.1 --port=" + port + " --user=root"
	output := follow(t, "docs/operate/backups.md", "## Back up", strings.NewReplacer(
		// Here all three databases are on one server.
		"old-logs/home/", server.InData("")+"/", "old-logs/db0/", server.InData("")+"/", "old-logs/db1/", server.InData("")+"/",
		"shardgene move abort", `echo "after the replay: $(sql 'SELECT COUNT(*) FROM shop_1.orders')"; shardgene move abort`),
		`sql() { mysql `+account+` -Ne "$1"; }`,
		"shardgene init --mysql 'root@tcp("+server.Addr+")/'",
		"echo 'CREATE TABLE orders (order_no BIGINT PRIMARY KEY, user_id BIGINT)' > 1.sql; shardgene migrate 1.sql",
		`sql "INSERT INTO shop_1.orders VALUES ($(shardgene next 37), 37)"; later=$(shardgene next 39)`,
		// Transactions within one database go on during a pause.
		`echo "mysql `+account+` -e 'INSERT INTO shop_1.orders VALUES ($later, 39)'" > start-snapshots.sh; chmod +x start-snapshots.sh`)
	for _, want := range []string{
		"Backed up 3 databases", "Restored home, db0, db1", "after the replay: 2", "failures: 0", "db1 has lost what it stored", "db1 serves",
	} {
		require.Contains(t, output, want)
	}
	require.Equal(t, "1", server.Value(t, "SELECT COUNT(*) FROM shop_1.orders"))
}

func TestAReplayTakesOnlyWholeLogsThatFit(t *testing.T) {
	testserver.NeedClients(t)
	server := testserver.StartMySQL(t, "--log-bin=binlog")
	inEmptyFolder(t)
	shardgene(t, 0, "", "init --mysql root@tcp("+server.Addr+")/")
	require.NoError(t, os.WriteFile("1.sql", []byte("CREATE TABLE orders (order_no BIGINT PRIMARY KEY, user_id BIGINT)"), 0o600))
	shardgene(t, 0, "", "migrate 1.sql")
	savePoint := func(name string) {
		point, _ := shardgene(t, 0, "", "backup point --json")
		require.NoError(t, os.WriteFile(name, []byte(point), 0o600))
	}
	savePoint("early")
	shardgene(t, 0, "", "backup run dumps")
	var putBack func()
	file, err := config.Load(defaultConfig)
	require.NoError(t, err)
	var end os.FileInfo
	_, err = backup.Run(t.Context(), file, "snapshots", backup.Options{MaxPause: time.Minute, Snapshot: func(context.Context) (err error) {
		putBack = server.CopyData(t)
		end, err = os.Stat(server.InData("binlog.000001"))
		return err
	}})
	require.NoError(t, err)
	require.NoError(t, os.WriteFile("2.sql", []byte("CREATE TABLE notes (n INT)"), 0o600))
	shardgene(t, 0, "", "migrate 1.sql 2.sql")
	active, err := os.ReadFile(server.InData("binlog.000001"))
	require.NoError(t, errors.Join(err, os.Mkdir("active", 0o700), os.WriteFile("active/binlog.000001", active, 0o600)))
	server.Exec(t, "FLUSH BINARY LOGS", "INSERT INTO shop.notes VALUES (1)", "FLUSH BINARY LOGS")
	savePoint("late")
	server.Exec(t, "TRUNCATE shop.notes")
	for _, name := range []string{"binlog.000001", "binlog.000002", "binlog.000003"} {
		text, err := os.ReadFile(server.InData(name))
		require.NoError(t, errors.Join(err, os.WriteFile(name, text, 0o600), os.MkdirAll("cut", 0o700)))
		require.NoError(t, os.WriteFile("cut/"+name, text[:len(text)/2], 0o600))
	}
	const logs = " binlog.000001 binlog.000002 binlog.000003"
	shardgene(t, 0, "", "backup restore dumps --overwrite")
	requireFails(t, "backup replay dumps home binlog.000001 binlog.000003", `"binlog.000002" is needed`)
	requireFails(t, "backup replay dumps home binlog.000001 binlog.000002 --to late", `"binlog.000003" is needed`)
	requireFails(t, "backup replay dumps home binlog.000001 binlog.000002 cut/binlog.000003 --to late", "ends before")
	requireFails(t, "backup replay dumps home --to late cut/binlog.000002"+logs, "2 times")
	requireFails(t, "backup replay dumps home --to late active/binlog.000001 binlog.000002 binlog.000003", "still wrote it")
	requireFails(t, "backup replay dumps home --to early"+logs, "before the backup")
	requireFails(t, "backup replay dumps home --to 1.sql"+logs, "whole point")
	requireFails(t, "backup replay snapshots home"+logs, "--from")
	requireFails(t, "backup replay dumps home binlog.000001 cut/binlog.000002 binlog.000003 --to late", "breaks off")
	requireFails(t, "backup replay dumps home"+logs, `"TRUNCATE shop.notes", which ran with another current database`)
	t.Run("a replay that breaks off", func(t *testing.T) {
		replaceProgram(t, "mysql", "echo Lost connection >&2; exit 1")
		requireFails(t, "backup replay dumps home --to late"+logs, "Lost connection")
	})
	requireFails(t, "backup replay dumps home --to late"+logs, "restore it first")

	putBack()
	for _, name := range []string{"home", "db0", "db1"} {
		shardgene(t, 0, "", fmt.Sprint("backup replay snapshots ", name, " --to late --from binlog.000001:", end.Size(), logs))
	}
	require.Equal(t, "1", server.Value(t, "SELECT COUNT(*) FROM shop.notes"))

	// The server's own logs go on with the restore, which must not be replayed.
	shardgene(t, 0, "", "backup run again")
	server.Exec(t, "INSERT INTO shop.notes VALUES (2)")
	shardgene(t, 0, "", "backup restore again --only home --overwrite")
	own, err := filepath.Glob(server.InData("binlog.*"))
	require.NoError(t, err)
	shardgene(t, 0, "", "backup replay again home "+strings.Join(own, " "))
	require.Equal(t, "2", server.Value(t, "SELECT COUNT(*) FROM shop.notes"))
}

func requireFails(t *testing.T, args, want string) {
	t.Helper()
	_, stderr := shardgene(t, 1, "", args)
	require.Contains(t, stderr, want)
	require.NotContains(t, stderr, "hunter")
}

// replaceProgram puts a script on PATH, in front of any program of that name.
func replaceProgram(t *testing.T, name, script string) {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte("#!/bin/sh\n"+script), 0o700))
	t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
}

func TestABackupOfMySQLIsPrivateWholeOrAbsent(t *testing.T) {
	testserver.NeedClients(t)
	server := testserver.StartMySQL(t)
	const password = `hunter2 "#\n'; x=\`
	server.Exec(t, `CREATE USER shop IDENTIFIED BY 'hunter2 "#\\n''; x=\\'`, "GRANT ALL ON `shop%`.* TO shop")
	inEmptyFolder(t)
	t.Setenv(passwordVariable, password)
	shardgene(t, 0, "", "init --mysql shop@tcp("+server.Addr+")/")
	require.NoError(t, os.WriteFile("1.sql", []byte("CREATE TABLE orders (order_no BIGINT PRIMARY KEY, user_id BIGINT)"), 0o600))
	requireFails(t, "backup run early", "no listed shard owns gene 0")
	shardgene(t, 0, "", "migrate 1.sql")
	server.Exec(t, "CREATE TABLE shop.`odd name` (id INT PRIMARY KEY, note TEXT, raw BLOB, at TIMESTAMP)",
		"INSERT INTO shop.`odd name` VALUES (0, '订单 😀\n\\\\! echo', x'00ff0d0a', '2025-11-02 01:30:00')",
		"INSERT INTO shop.`odd name` WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 200) "+
			"SELECT i, '', RANDOM_BYTES(1000), NULL FROM n")
	const content = "SELECT CONCAT(COUNT(*), SUM(CRC32(CONCAT_WS('/', id, note, raw, at)))) FROM shop.`odd name`"
	server.Exec(t, "SET GLOBAL sql_select_limit = 50")
	stored := server.Value(t, content)
	dump, err := exec.LookPath("mysqldump")
	require.NoError(t, err)
	load, err := exec.LookPath("mysql")
	require.NoError(t, err)

	t.Run("no password shows", func(t *testing.T) {
		replaceProgram(t, "mysqldump", fmt.Sprintf(`echo "$@" >> seen; exec %s "$@"`, dump))
		manifest := results[backup.Manifest](t, 0, "", "backup run good")[0]
		require.Contains(t, manifest.NoReplay, "REPLICATION CLIENT")
		require.NoError(t, filepath.WalkDir("good", func(path string, entry fs.DirEntry, _ error) error {
			info, err := entry.Info()
			require.Zero(t, info.Mode().Perm()&0o077, path)
			return err
		}))
		shown, err := exec.Command("sh", "-c", "cat seen good/*.json; gzip -dc good/*.gz").Output()
		require.NoError(t, err)
		require.Contains(t, string(shown), "Dump completed")
		require.NotContains(t, string(shown), "hunter")
	})
	t.Run("dumps that are slow to begin", func(t *testing.T) {
		replaceProgram(t, "mysqldump", `{ `+dump+` "$@" 2>&1 >&4 | { read -r first; sleep 1.5; echo "$first"; cat; } >&2; } 4>&1`)
		require.Greater(t, results[backup.Manifest](t, 0, "", "backup run patient --max-pause 1m")[0].PausedMilli, int64(900))
	})
	requireFails(t, "backup run good", "not empty")
	requireFails(t, "backup point", "REPLICATION CLIENT")
	for name, c := range map[string]struct {
		prepare    func(t *testing.T)
		args, want string
	}{
		"a missing program": {func(t *testing.T) { t.Setenv("PATH", t.TempDir()) }, "", "mysqldump is not on PATH"},
		"a dump that breaks off": {func(t *testing.T) {
			replaceProgram(t, "mysqldump", dump+` "$@" | head -c 500; echo Lost connection >&2; exit 3`)
		}, "", "Lost connection"},
		"a table without transactions": {func(t *testing.T) {
			server.Exec(t, "CREATE TABLE shop.old (id INT) ENGINE=MyISAM")
			t.Cleanup(func() { server.Exec(t, "DROP TABLE shop.old") })
		}, "", `"old" is not InnoDB`},
		"a snapshot that fails": {func(*testing.T) {}, "--snapshot false", "snapshot command has failed"},
		"a slow snapshot": {func(t *testing.T) { replaceProgram(t, "slow", "exec sleep 30") },
			"--snapshot slow --max-pause 1s", "took longer"},
	} {
		t.Run(name, func(t *testing.T) {
			c.prepare(t)
			requireFails(t, "backup run failed "+c.args, c.want)
			require.NoDirExists(t, "failed")
		})
	}
	t.Run("a full disk", func(t *testing.T) {
		self, err := os.Executable()
		require.NoError(t, err)
		output, err := exec.Command("sh", "-c", `ulimit -f 50; `+asCommand+`=1 exec "$0" backup run failed`, self).CombinedOutput()
		require.Error(t, err)
		require.Contains(t, string(output), "make room")
		require.NoDirExists(t, "failed")
	})
	t.Run("a table that is altered meanwhile", func(t *testing.T) {
		replaceProgram(t, "mysqldump", fmt.Sprintf(`%s "$@" || exit; ! mkdir once 2>/dev/null || `+
			`%s --no-defaults -h127.0.0.1 -P%s -uroot -e 'ALTER TABLE shop_0.orders ADD note INT'`, dump, load, strings.Split(server.Addr, ":")[1]))
		shardgene(t, 0, "", "backup run altered")
		text, err := exec.Command("gzip", "-dc", "altered/1-db0.sql.gz").Output()
		require.NoError(t, err)
		require.Contains(t, string(text), "`note` int")
	})

	server.Exec(t, "SET GLOBAL max_allowed_packet = 100000")
	requireFails(t, "backup restore good --overwrite", "max_allowed_packet")
	server.Exec(t, "SET GLOBAL max_allowed_packet = DEFAULT")
	requireFails(t, "backup restore good", "not empty")
	require.Equal(t, stored, server.Value(t, content))
	t.Run("a restore that breaks off", func(t *testing.T) {
		replaceProgram(t, "mysql", load+` "$@"; echo Lost connection >&2; exit 1`)
		requireFails(t, "backup restore good --overwrite", "Lost connection")
		requireFails(t, "get 2136329604186189824", "restore into it has not finished")
		requireFails(t, "backup accept db0", "restore into it has not finished")
	})
	shardgene(t, 0, "", "backup restore good")
	require.Equal(t, stored, server.Value(t, content))
	shardgene(t, 0, "", "doctor")
}

func TestABackupHasAllThatADatabaseDefinesAndARestoreTouchesNoOther(t *testing.T) {
	testserver.NeedClients(t)
	server := testserver.StartMySQL(t)
	inEmptyFolder(t)
	shardgene(t, 0, "", "init --mysql root@tcp("+server.Addr+")/")
	require.NoError(t, os.WriteFile("1.sql", []byte("CREATE TABLE orders (order_no BIGINT PRIMARY KEY, user_id BIGINT)"), 0o600))
	shardgene(t, 0, "", "migrate 1.sql")
	server.Exec(t, "CREATE USER author", "GRANT ALL ON shop.* TO author", "CREATE TABLE shop.places (id INT PRIMARY KEY, latitude FLOAT)",
		"CREATE DEFINER = author PROCEDURE shop.tidy() DELETE FROM places", "ALTER DATABASE shop COLLATE utf8mb4_bin",
		"CREATE TABLE shop.shop (id INT PRIMARY KEY)", "CREATE VIEW shop.shops AS SELECT id FROM shop.shop", "CREATE USER reader",
		"GRANT SELECT, SHOW VIEW, EVENT, LOCK TABLES, UPDATE ON `shop%`.* TO reader",
		"CREATE DATABASE stage", "CREATE DATABASE stage_0", "CREATE DATABASE stage_1")
	text, err := os.ReadFile(defaultConfig)
	require.NoError(t, err)
	for name, change := range map[string]*strings.Replacer{
		"reader": strings.NewReplacer("root", "reader"), "stage": strings.NewReplacer("/shop", "/stage"),
		"socket": strings.NewReplacer("tcp("+server.Addr+")", "unix("+server.Value(t, "SELECT @@socket")+")"),
	} {
		require.NoError(t, os.WriteFile(name+".yaml", []byte(change.Replace(string(text))), 0o600))
	}
	requireFails(t, "backup run plain -c reader.yaml", "grant it TRIGGER")
	server.Exec(t, "GRANT TRIGGER ON `shop%`.* TO reader")
	requireFails(t, "backup run plain -c reader.yaml", "grant it SHOW_ROUTINE")
	server.Exec(t, "GRANT SHOW_ROUTINE ON *.* TO reader")
	stdout, _ := shardgene(t, 0, "", "backup run plain -c reader.yaml")
	require.Contains(t, stdout, "FLOAT columns places.latitude")

	const collation = "SELECT default_collation_name FROM information_schema.schemata WHERE schema_name = "
	server.Exec(t, "ALTER DATABASE shop COLLATE utf8mb4_general_ci", "CREATE PROCEDURE stage.mine() DO 0")
	requireFails(t, "backup restore plain -c stage.yaml", "PROCEDURE `mine`")
	shardgene(t, 0, "", "backup restore plain -c stage.yaml --overwrite")
	require.Equal(t, "utf8mb4_general_ci", server.Value(t, collation+"'shop'"))
	require.Equal(t, "utf8mb4_bin", server.Value(t, collation+"'stage'"))

	server.Exec(t, "CREATE VIEW shop.all_orders AS SELECT * FROM shop_0.orders UNION ALL SELECT * FROM shop_1.orders",
		"CREATE VIEW shop_1.places AS SELECT * FROM shop.places")
	shardgene(t, 0, "", "backup run viewed")
	requireFails(t, "backup restore viewed -c stage.yaml --overwrite", `names the database "shop_0"`)
	dead := server.Proxy(t, server.DSN(""))
	dead.Kill()
	t.Setenv("MYSQL_HOST", "127.0.0.1")
	t.Setenv("MYSQL_TCP_PORT", regexp.MustCompile(`:(\d+)\)`).FindStringSubmatch(dead.DSN)[1])
	shardgene(t, 0, "", "backup restore viewed -c socket.yaml --overwrite")
	require.Equal(t, "0", server.Value(t, "SELECT COUNT(*) FROM shop.all_orders"))

	server.Exec(t, "DROP USER author")
	requireFails(t, "backup restore viewed --overwrite", `of the account "author@%"`)
	require.Equal(t, "0", server.Value(t, "SELECT COUNT(*) FROM shop.all_orders"), "nothing was deleted")

	rewriteConfig(t, "store.yaml", "tables:", "stores: {sql: \"root@tcp("+server.Addr+")/shop\"}\ntables:")
	server.Exec(t, "CREATE USER author", "GRANT ALL ON shop.* TO author")
	shardgene(t, 0, "", "backup run shared -c store.yaml")
	requireFails(t, "backup restore shared -c store.yaml --only home --overwrite", `"store 0" would be overwritten too`)
}

func nextID(t *testing.T) int64 {
	file, err := config.Load(defaultConfig)
	require.NoError(t, err)
	app, err := file.Open(t.Context(), config.Options{})
	require.NoError(t, err)
	defer app.Close()
	id, err := app.Counters.Next(t.Context(), "invoice")
	require.NoError(t, err)
	return id
}

func TestASQLiteClusterIsBackedUpAndRestored(t *testing.T) {
	inStarter(t)
	order, _ := shardgene(t, 0, "", "get "+sampleNumber)
	nextID(t)
	shardgene(t, 0, "", "backup run good")
	issued := nextID(t)
	requireFails(t, "backup restore good", "not empty")
	requireFails(t, "backup point", "only MySQL")
	requireFails(t, "backup run slow --max-pause 1s", "leave out --max-pause")
	requireFails(t, "backup run slow --snapshot true --max-pause 1ns", "took longer")
	requireFails(t, "backup restore good --only nobody", "has no database")
	requireFails(t, "backup accept nobody", "has no shard")

	manifest, err := os.ReadFile("good/manifest.json")
	require.NoError(t, err)
	copied, err := os.ReadFile("good/2-db1.db")
	require.NoError(t, err)
	copied[len(copied)/2]++
	for want, damage := range map[string]func() error{
		"2-db1.db is missing":          func() error { return os.Remove("bad/2-db1.db") },
		"2-db1.db has 100 bytes":       func() error { return os.Truncate("bad/2-db1.db", 100) },
		"does not have its checksum":   func() error { return os.WriteFile("bad/2-db1.db", copied, 0o600) },
		"one that did not finish":      func() error { return os.Remove("bad/manifest.json") },
		"manifest.json cannot be read": func() error { return os.Truncate("bad/manifest.json", 100) },
		"was changed":                  rewriting(string(manifest), `"db1"`, `"db9"`),
		"upgrade shardgene":            rewriting(string(manifest), `"format": 1`, `"format": 2`),
	} {
		require.NoError(t, errors.Join(os.RemoveAll("bad"), os.CopyFS("bad", os.DirFS("good")), damage()))
		requireFails(t, "backup restore bad --overwrite", want)
	}
	require.Greater(t, nextID(t), issued, "nothing was overwritten")

	// Into a new folder, from a manifest that an editor on Windows has saved.
	require.NoError(t, os.WriteFile("good/manifest.json", []byte("\ufeff"+strings.ReplaceAll(string(manifest), "\n", "\r\n")), 0o600))
	text, err := os.ReadFile(defaultConfig)
	require.NoError(t, err)
	text = []byte(strings.Replace(string(text), "shardgene-data/db0.db", "file:my%20data/db0.db", 1))
	require.NoError(t, errors.Join(os.Mkdir("new", 0o700), os.WriteFile("new/"+defaultConfig, text, 0o600)))
	t.Chdir("new")
	shardgene(t, 0, "", "backup restore ../good")
	restored, _ := shardgene(t, 0, "", "get "+sampleNumber)
	require.Equal(t, order, restored)
	require.Greater(t, nextID(t), issued+100_000)
	shardgene(t, 0, "", "doctor")

	shardgene(t, 0, "", "backup run later")
	require.NoError(t, os.WriteFile("shardgene-data/db1.db", []byte(strings.Repeat("damaged", 1000)), 0o600))
	shardgene(t, 0, "", "backup restore ../good --only db1 --overwrite")
	requireFails(t, "locate --user 1", "gone back in time")
	requireFails(t, "backup run refused", "gone back in time")
	stdout, _ := shardgene(t, 0, "", "backup accept db1")
	require.Contains(t, stdout, "db1 has lost what it stored")
	shardgene(t, 0, "", "doctor")
}

func rewriting(manifest, old, with string) func() error {
	return func() error {
		return os.WriteFile("bad/manifest.json", []byte(strings.Replace(manifest, old, with, 1)), 0o600)
	}
}
