package main

import (
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/shardgene/shardgene/cmd/shardgene/internal/skew"
	"github.com/shardgene/shardgene/internal/numbers"
	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard/config"
)

// shardgene runs the command, requires its exit status, and returns what it wrote.
func shardgene(t *testing.T, status int, stdin, args string) (stdout, stderr string) {
	t.Helper()
	var out, errs strings.Builder
	got := run(t.Context(), strings.Fields(args), strings.NewReader(stdin), &out, &errs)
	require.Equal(t, status, got, "shardgene %s\n%s%s", args, &out, &errs)
	return out.String(), errs.String()
}

func results[T any](t *testing.T, status int, stdin, args string) (all []T) {
	t.Helper()
	stdout, _ := shardgene(t, status, stdin, args+" --json")
	for line := range strings.Lines(stdout) {
		var result T
		require.NoError(t, json.Unmarshal([]byte(line), &result))
		all = append(all, result)
	}
	return all
}

func inEmptyFolder(t *testing.T) {
	t.Chdir(t.TempDir())
	t.Setenv("SHARDGENE_CONFIG", "")
}

func inStarter(t *testing.T) {
	inEmptyFolder(t)
	shardgene(t, 0, "", "init")
}

// connect opens a shard of the config in the current folder, or its store for -1.
func connect(t *testing.T, i int) *gorm.DB {
	t.Helper()
	file, err := config.Load(defaultConfig)
	require.NoError(t, err)
	dsn := file.Stores.SQL[0]
	if i >= 0 {
		dsn = file.Shards[i].DSN
	}
	db, err := file.Connect(dsn)
	require.NoError(t, err)
	pool, err := db.DB()
	require.NoError(t, err)
	t.Cleanup(func() { _ = pool.Close() })
	return db
}

func TestTheREADMEsCommandsWork(t *testing.T) {
	readme, err := os.ReadFile("../../README.md")
	require.NoError(t, err)
	inEmptyFolder(t)
	var output string
	for _, command := range regexp.MustCompile(`(?m)^shardgene ([^#\n]+)`).FindAllStringSubmatch(string(readme), -1) {
		stdout, stderr := shardgene(t, 0, "", command[1])
		require.Empty(t, stderr)
		output += stdout
	}
	for _, want := range []string{"Wrote shardgene.yaml", "000101   0101  000000000000",
		"orders on db1", "teapot", "failures: 0, warnings: 0"} {
		require.Contains(t, output, want)
	}
}

func TestEveryCommandHasHelpAndExamples(t *testing.T) {
	var check func(*cobra.Command)
	check = func(cmd *cobra.Command) {
		stdout, _ := shardgene(t, 0, "", strings.TrimPrefix(cmd.CommandPath(), "shardgene")+" --help")
		require.Contains(t, stdout, "Examples:\n  ", cmd.Name())
		for _, sub := range cmd.Commands() {
			check(sub)
		}
	}
	check((&cli{}).root())
	stdout, _ := shardgene(t, 0, "", "__complete dec")
	require.Contains(t, stdout, "decode")
	for _, args := range []string{"nonsense", "decode --nonsense", "segment skip a", "segment nonsense"} {
		stdout, stderr := shardgene(t, 2, "", args)
		require.Empty(t, stdout)
		require.Contains(t, stderr, "--help")
	}
}

func TestDecodeNeedsNoConfig(t *testing.T) {
	inEmptyFolder(t)
	got := results[numbers.Decoded](t, 0, "", "decode "+sampleNumber+" 2006924430239813632")
	require.Equal(t, "2026-01-02 03:04:05.678 +0000 UTC clock 5 5",
		fmt.Sprint(got[0].Time, " ", got[0].Source, " ", got[0].Machine, got[0].Gene))
	require.Equal(t, "segment", got[1].Source)
	require.Equal(t, 21, results[numbers.Decoded](t, 0, sampleNumber, "decode --gene-bits 6")[0].Gene)
	stdout, _ := shardgene(t, 0, "", "decode --gene-last "+sampleNumber)
	require.Regexp(t, `000101 +010100000000 +0000\n +time +machine +sequence +gene\n`, stdout)

	stdout, stderr := shardgene(t, 1, "x;order_no\n1;2.13633E+18\n2;2006924430236010000\n3;9006924430236012544\n", "decode")
	require.Contains(t, stderr, `line 2: "2.13633E+18" was rounded by a spreadsheet`)
	require.Contains(t, stderr, "warning: line 3: 2006924430236010000 has only zeros after 15 digits")
	require.Contains(t, stderr, "warning: line 4: 9006924430236012544 is dated 2078")
	require.Equal(t, 2, strings.Count(stdout, "clock number"))

	_, stderr = shardgene(t, 1, "", "get "+sampleNumber)
	require.Contains(t, stderr, "shardgene init")
	shardgene(t, 1, "", "decode --config missing.yaml "+sampleNumber)
}

func TestInitOverwritesNothing(t *testing.T) {
	inStarter(t)
	shardgene(t, 1, "", "init")
	shardgene(t, 1, "", "init --config other.yaml")
	require.NoFileExists(t, "other.yaml")
	shardgene(t, 0, "", "get "+sampleNumber)
	shardgene(t, 0, "", "init nested/folder")
	shardgene(t, 0, "", "doctor --strict --config nested/folder/shardgene.yaml")
}

func TestNextAndLocateAgree(t *testing.T) {
	inStarter(t)
	seen := map[orderno.ID]bool{}
	for range 2 {
		for _, n := range results[issued](t, 0, "name,user_id\na,6\nb,37\n", "next -n 3") {
			seen[n.Number] = true
			byNumber, byUser := results[numbers.Located](t, 0, "",
				"locate "+n.Number.String())[0], results[numbers.Located](t, 0, "", "locate --user "+n.User)[0]
			require.Equal(t, map[string]string{"6": "db2", "37": "db1"}[n.User], byNumber.Shard)
			require.Equal(t, byNumber.Shard, byUser.Shard)
			require.Equal(t, []string{"orders", "items"}, byUser.Tables)
		}
	}
	require.Len(t, seen, 12)
	shardgene(t, 1, "", "next --machine 3 37")
	shardgene(t, 1, "", "locate --user --text ada")
}

func TestGetEscapesRowText(t *testing.T) {
	inStarter(t)
	const hostile = "茶\x1b[2J\nfake\u202e\u009b"
	require.NoError(t, connect(t, 1).Exec("UPDATE orders SET status = ?", hostile).Error)
	require.NoError(t, connect(t, 1).Exec("UPDATE items SET name = x'ff00', quantity = NULL").Error)
	stdout, _ := shardgene(t, 0, "", "get "+sampleNumber)
	require.Contains(t, stdout, `茶\x1b[2J\nfake\u202e\u009b`)
	require.Regexp(t, `name +0xFF00\n +quantity +NULL`, stdout)

	stdout, _ = shardgene(t, 0, "", "get --json "+sampleNumber)
	require.Equal(t, strings.TrimSpace(stdout), escape(strings.TrimSpace(stdout)))
	var found struct {
		Rows []struct{ Values map[string]string }
	}
	require.NoError(t, json.Unmarshal([]byte(stdout), &found))
	require.Len(t, found.Rows, 3)
	require.Equal(t, hostile, found.Rows[0].Values["status"])

	stdout, _ = shardgene(t, 0, "", "get "+found.Rows[1].Values["id"])
	require.Equal(t, 1, strings.Count(stdout, " on db1"), "an item has no children")
	_, stderr := shardgene(t, 1, "", "get 2006924430236012545")
	require.Contains(t, stderr, "no row on db1")
}

func TestSkewAdvises(t *testing.T) {
	inEmptyFolder(t)
	ids := func(n int, id func(int) int) (text string) {
		for i := range n {
			text += fmt.Sprintln(id(i))
		}
		return text
	}
	for text, want := range map[string]string{
		ids(2000, func(i int) int { return i }):                     "modulo",
		ids(2000, func(i int) int { return 1<<40 + i<<22 }):         "hash",
		ids(2000, func(i int) int { return max(i%2*i, 8) }):         "",
		ids(20, func(i int) int { return i }):                       "",
		"id,name\n" + ids(1, func(int) int { return 1 })[:1] + ",a": "",
	} {
		require.Equal(t, want, results[skew.Report](t, 0, text, "skew")[0].Choice)
	}
	report := results[skew.Report](t, 0, ids(1600, func(i int) int { return i }), "skew --shards 3")[0]
	require.Equal(t, []int64{600, 500, 500}, report.Modulo.Shards)
	require.Nil(t, results[skew.Report](t, 0, "ada\nbob\n", "skew --text")[0].Modulo)
	stdout, _ := shardgene(t, 1, "1\n2.1E+18\n", "skew")
	require.Empty(t, stdout)
	shardgene(t, 1, "1\n", "skew --shards 17")
}

func TestLayoutSuggests(t *testing.T) {
	inEmptyFolder(t)
	for args, want := range map[string]int{"--shards 2": 4, "--shards 8 --machines 20": 5,
		"--shards 8 --machines 40": 7, "--shards 2 --machines 100": 3} {
		var suggested []int
		for _, choice := range results[layoutChoice](t, 0, "", "layout "+args) {
			if choice.Suggested {
				suggested = append(suggested, choice.GeneBits)
			}
		}
		require.Equal(t, []int{want}, suggested, args)
	}
	shardgene(t, 1, "", "layout --shards 5000")
	_, stderr := shardgene(t, 1, "", "layout --time-bits 41 --machine-bits 6 --gene-bits 6 --sequence-bits 12")
	require.Contains(t, stderr, "= 65 bits")
}

func TestSegment(t *testing.T) {
	inStarter(t)
	require.Equal(t, []counterRow{{"short_url", 0, 100_000, 100_000}}, results[counterRow](t, 0, "", "segment list"))
	require.EqualValues(t, 100_500, results[counterRow](t, 0, "", "segment skip short_url 500")[0].MaxID)
	shardgene(t, 1, "", "segment skip short-url 500")
	shardgene(t, 1, "", "segment skip short_url 0")
	require.EqualValues(t, 7, results[counterRow](t, 0, "", "segment skip --create coupon 7")[0].MaxID)
}
