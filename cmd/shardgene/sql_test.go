package main

import (
	"encoding/csv"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/xuri/excelize/v2"
	"golang.org/x/text/encoding/simplifiedchinese"
	"golang.org/x/text/encoding/unicode"

	"github.com/shardgene/shardgene/internal/testserver"
	"github.com/shardgene/shardgene/internal/testshop"
)

// sqlOn runs a script, and requires the exit status.
func sqlOn(t *testing.T, s *testshop.Shop, status int, script, flags string) (stdout, stderr string) {
	t.Helper()
	return shardgene(t, status, script, "sql --config "+s.Path+" "+flags)
}

func TestTheConsole(t *testing.T) {
	t.Parallel()
	// SQLite's time is text, and MySQL's becomes a date that is shown to the second.
	timeCell := map[string]string{"sqlite": "2026-06-02 10:00:00.125", "mysql": "2026-06-02 10:00:00"}
	for name, server := range map[string]func() *testserver.MySQL{
		"sqlite": func() *testserver.MySQL { return nil }, "mysql": func() *testserver.MySQL { return testserver.StartMySQL(t) },
	} {
		s := testshop.Open(t, server(), "").Stock(t)
		t.Run(name+" reads", func(t *testing.T) { consoleReads(t, s) })
		t.Run(name+" exports", func(t *testing.T) { consoleExports(t, s, timeCell[name]) })
		t.Run(name+" writes", func(t *testing.T) { consoleWrites(t, s) })
		if name == "mysql" {
			sqlOn(t, s, 0, "DELIMITER $$\nCREATE FUNCTION knob() RETURNS int DETERMINISTIC BEGIN SET GLOBAL max_error_count = 7; RETURN 1; END$$\n"+
				"delimiter ;\nSELECT 1; SELECT 2", "--write")
			_, stderr := sqlOn(t, s, 1, "SELECT knob()", "")
			require.Contains(t, stderr, "--write")
		}
	}
}

func consoleReads(t *testing.T, s *testshop.Shop) {
	stdout, stderr := sqlOn(t, s, 0, "SELECT name, SUM(cents) AS cents, NULL AS n "+
		"FROM orders JOIN users ON id = user_id GROUP BY name ORDER BY 2;\n"+
		"-- one shard; really\nSELECT 'a;\x1b[2J' AS said FROM orders WHERE ref = 'r1'", "")
	require.Equal(t, "name    cents  n\n------  -----  ----\nO'Neil  13200  NULL\n张三    14400  NULL\nsaid\n---------\na;\\x1b[2J\n", stdout)
	require.Regexp(t, `^2 rows, on db0, db1, db2, db3 \(.* s\)\n1 row, on db2 \(`, stderr)

	stdout, _ = sqlOn(t, s, 0, "SHOW TABLES; DESCRIBE items; EXPLAIN DELETE FROM orders WHERE user_id = 3; "+
		"EXPLAIN SELECT AVG(cents) FROM orders;EXPLAIN INSERT INTO orders (user_id) VALUES (5)", "")
	require.Regexp(t,
		`(?s)\nitems\norders\nusers\n.*sku.*all +db3 +route: single\n.*route: scatter\n1 +db0, db1, db2, db3 +SELECT.*all +db1 `, stdout)

	const script = "-- 茶; 'tea\nSELECT COUNT(*) AS n\nFROM users WHERE name = '张三';\n"
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(script)
	gbk, _ := simplifiedchinese.GBK.NewEncoder().String(script)
	for saved, flags := range map[string]string{"\ufeff" + script: "", strings.ReplaceAll(script, "\n", "\r\n"): "",
		strings.ReplaceAll(script, "\n", "\r"): "", utf16: "", gbk: "--encoding gbk", script + ";; /* the end */": ""} {
		stdout, _ = sqlOn(t, s, 0, saved, "--json "+flags)
		require.Equal(t, `{"n":"4"}`+"\n", stdout, "%q", saved)
	}
	_, stderr = sqlOn(t, s, 1, gbk, "")
	require.Contains(t, stderr, "line 2: the statement is not UTF-8")
}

func consoleExports(t *testing.T, s *testshop.Shop, timeCell string) {
	const query = "SELECT order_no, note, -cents AS `=debt`, created_at, NULL AS note, x'00ff' AS raw, '_x0041_\x01' AS odd " +
		"FROM orders WHERE ref = 'r1'"
	number := fmt.Sprint(testshop.Number(2, 1))
	stdout, _ := sqlOn(t, s, 0, query, "--format csv")
	text, hasMark := strings.CutPrefix(stdout, "\ufeff")
	cells, err := csv.NewReader(strings.NewReader(text)).ReadAll()
	require.NoError(t, err)
	require.True(t, hasMark)
	require.Equal(t, [][]string{{"order_no", "note", "'=debt", "created_at", "note", "raw", "odd"},
		{number, "'=1+1 茶", "-100", "2026-06-02 10:00:00.125", "", "0x00ff", "_x0041_\x01"}}, cells)

	stdout, _ = sqlOn(t, s, 0, query, "--format json")
	require.JSONEq(t, `{"order_no": "`+number+`", "note": "=1+1 茶", "=debt": "-100", "created_at": "2026-06-02 10:00:00.125",
		"note_2": null, "raw": "0x00ff", "odd": "_x0041_\u0001"}`, stdout)

	stdout, _ = sqlOn(t, s, 0, "SELECT NULL AS a UNION ALL SELECT 'x;+1' UNION ALL SELECT HEX('a\rb')", "--format csv")
	require.Equal(t, "\ufeffa\n\"\"\nx;'+1\n610D62\n", stdout)

	target, link := filepath.Join(t.TempDir(), "real"), filepath.Join(t.TempDir(), "link.json")
	require.NoError(t, errors.Join(os.WriteFile(target, nil, 0o400), os.Symlink(target, link)))
	sqlOn(t, s, 0, "SELECT 1 AS a", "-o "+link)
	info, err := os.Stat(target)
	require.NoError(t, err)
	require.Equal(t, "-r-------- 10", fmt.Sprint(info.Mode(), info.Size()))

	dir := t.TempDir()
	path := filepath.Join(dir, "june.xlsx")
	sqlOn(t, s, 0, query+"; SELECT 1", "-o "+path)
	sqlOn(t, s, 1, "SELECT 2; SELECT nothing", "-o "+path)
	left, _ := os.ReadDir(dir)
	require.Len(t, left, 1, "a failed export changes no file")
	book, err := excelize.OpenFile(path)
	require.NoError(t, err)
	defer book.Close()
	rows, err := book.GetRows("Sheet1")
	require.NoError(t, err)
	require.Equal(t, []string{number, "=1+1 茶", "-100", timeCell, "", "0x00ff", "_x0041_\x01"}, rows[1])
	for cell, want := range map[string]excelize.CellType{"A2": excelize.CellTypeInlineString, "B2": excelize.CellTypeInlineString,
		"C2": excelize.CellTypeUnset} {
		got, _ := book.GetCellType("Sheet1", cell)
		require.Equal(t, want, got, cell)
	}
	require.Len(t, book.GetSheetList(), 2)
}

func consoleWrites(t *testing.T, s *testshop.Shop) {
	const backfill = "UPDATE orders SET ref = REPLACE(ref, 'r', 'R-')"
	for _, write := range []string{backfill, "DROP TABLE users", "INSERT INTO users (name) VALUES ('a')", "PRAGMA user_version = 1"} {
		_, stderr := sqlOn(t, s, 1, "\n"+write, "")
		require.Regexp(t, "line 2: .*read-only.*--write", stderr)
	}
	_, stderr := sqlOn(t, s, 1, "BEGIN; DELETE FROM orders; SELECT nothing; COMMIT", "--write")
	require.Contains(t, stderr, "rolled back")
	_, stderr = sqlOn(t, s, 0, backfill+"; INSERT INTO orders (user_id, ref) VALUES (37, 'by hand')", "--write")
	require.Regexp(t, `^24 rows changed, on .*\n1 row changed, number \d+, on db1`, stderr)
	require.Equal(t, []string{"37", "700"}, testshop.Rows(t, s.SQL, "SELECT user_id FROM orders WHERE ref = 'by hand' "+
		"UNION ALL SELECT cents FROM orders WHERE ref = 'R-7' ORDER BY 1"))
	shardgene(t, 0, "", "doctor --config "+s.Path)
}
