package main

import (
	"archive/zip"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/xuri/excelize/v2"

	"github.com/shardgene/shardgene/cmd/shardgene/internal/skew"
	"github.com/shardgene/shardgene/internal/numbers"
)

const numberA, numberB = "2006924430236012544", "2006924430236016640"

func withNumbers(text string) string {
	return strings.NewReplacer("$A", numberA, "$B", numberB).Replace(text)
}

func decodedIn(t *testing.T, file, flags string) (all []string) {
	t.Helper()
	for _, d := range results[numbers.Decoded](t, 0, file, "decode "+flags) {
		all = append(all, d.Number.String())
	}
	return all
}

func TestAFooterIsNoOrderNumber(t *testing.T) {
	inEmptyFolder(t)
	const bill = "时间,商户订单号,商品,金额\r\n`2026-01-02,`$A,`杯子, 蓝色,`6.00\r\n`2026-01-02,`$B,`,`6.00\r\n"
	for name, file := range map[string]string{
		"a bill":                 bill + "总交易单数,总金额\r\n`2,`12.00\r\n",
		"a bill saved again":     bill + "总交易单数,总金额,,\r\n`2,`12.00,,\r\n",
		"a bill in English":      bill + "Transactions,Amount\r\n`2,`12.00\r\n",
		"two bills":              "时间,商户订单号,金额\n`1,`$A,`6\n总交易单数,总金额\n`1,`6.00\n时间,商户订单号,金额\n`1,`$B,`6\n总交易单数,总金额\n`1,`6.00\n",
		"lines of comment below": "#账单\n商户订单号,金额\n$A\t,6\n$B\t,6\n#-----列表结束-----\n#交易合计：2笔，共12.00元\n#导出时间：[2026年01月02日]\n",
		"a count":                "name,order_no,amount\nAnn,$A,6\nBob,$B,6\nGrand Total,2,12.00\n",
		"no label, above":        "name,order_no\n,2\nAnn,$A\nBob,$B\n",
		"a count above":          "name,order_no\nTotal:,2\nAnn,$A\nBob,$B\n",
		"subtotals":              "name;order_no\nAnn;$A\n小计;1\nBob;$B\n小计;1\n",
		"a sum of the numbers":   "name,order_no\nAnn,$A\nBob,$B\n合计,4013848860472029184\n",
		"a sum without a label":  "name,order_no\nAnn,$A\nBob,$B\n,4013848860472029184\n",
		"a rounded sum":          "name,order_no\nAnn,$A\nBob,$B\nSumme,4.01385E+18\n",
		"an unknown label":       "name,order_no\nAnn,$A\nBob,$B\nYhteensä,2\n",
		"no label":               "name,order_no,amount\nAnn,$A,6\nBob,$B,6\n,2,12\n",
		"a label in the column":  "order_no,amount\n$A,6\n$B,6\nTotal,12\n",
		"one column":             "$A\n$B\n\n共2笔\n2\n",
		"NULLs":                  "name\torder_no\nAnn\t$A\nBob\tNULL\nCy\t\\N\nDi\t$B\n",
	} {
		t.Run(name, func(t *testing.T) {
			require.Equal(t, []string{numberA, numberB}, decodedIn(t, withNumbers(file), ""))
			_, stderr := shardgene(t, 0, withNumbers(file), "decode")
			require.Contains(t, stderr, "was passed over")
		})
	}
	require.Equal(t, []string{numberA, numberB},
		decodedIn(t, withNumbers("name,order_no\nTotal,$A\nTotal,$B\n"), ""), "these are a customer's")
	require.Len(t, decodedIn(t, withNumbers("$A\n20069244302\n$B\n"), ""), 3, "a number that was cut short is no count")
	for file, flags := range map[string]string{
		"name,user_id\nTotal Wine,37\nBob,38\nTotal,2\n": "", "user_id\n37\nNULL\n38\n\\N\n": "",
		"user_id,sum\n`ada,1\n`bob,2\n合计,3\n": "--text", "user_id\ntotal\nbob\n": "--text",
		"COUNT(*)\tuser_id\n5\t37\n3\t38\n": "--column 2", "Total\tuser_id\n5\t37\n3\t38\n": "--column 2",
		"name,user_id\nSum,37\n共2件商品,39\n": "", "user_id,n\nsum,1\ncount,2\n": "--text",
	} {
		require.EqualValues(t, 2, results[skew.Report](t, 0, file, "skew "+flags)[0].IDs, file)
	}
}

func TestAKeyThatIsNotUTF8NeedsItsEncoding(t *testing.T) {
	inEmptyFolder(t)
	want := results[skew.Report](t, 0, "user_id\nMüller\n", "skew --text")
	for file, flags := range map[string]string{
		"user_id\nM\xfcller\n": "--encoding windows-1252", "user_id\n`M\xa8\xb9ller\n": "--encoding GBK",
		"\ufeffuser_id\nMüller\n": "--encoding gbk", "user_id\n`Müller\n": "",
	} {
		require.Equal(t, want, results[skew.Report](t, 0, file, "skew --text "+flags), file)
	}
	for _, flags := range []string{"", "--encoding utf-8", "--encoding ebcdic"} {
		stdout, stderr := shardgene(t, 1, "user_id\nM\xfcller\n", "skew --text "+flags)
		require.Empty(t, stdout)
		require.Contains(t, stderr, "--encoding")
	}
	require.EqualValues(t, 1, results[skew.Report](t, 0, "name,user_id\nM\xfcller,ada\xa0\n", "skew --text")[0].IDs, "the key itself is plain")
}

func zipped(t *testing.T, text string) string {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, err := w.Write([]byte(text))
	require.NoError(t, err)
	require.NoError(t, w.Close())
	return packed.String()
}

func workbook(t *testing.T, sheets map[string][][]any) string {
	book := excelize.NewFile() // it has an empty sheet
	defer book.Close()
	for name, rows := range sheets {
		_, err := book.NewSheet(name)
		require.NoError(t, err)
		for i, row := range rows {
			require.NoError(t, book.SetSheetRow(name, fmt.Sprint("B", 2*i+1), &row))
		}
	}
	packed, err := book.WriteToBuffer()
	require.NoError(t, err)
	return packed.String()
}

// damaged puts a bare ampersand before the last row of each sheet.
func damaged(t *testing.T, book string) string {
	archive, err := zip.NewReader(strings.NewReader(book), int64(len(book)))
	require.NoError(t, err)
	var packed strings.Builder
	w := zip.NewWriter(&packed)
	for _, part := range archive.File {
		text, err := fs.ReadFile(archive, part.Name)
		require.NoError(t, err)
		if at := bytes.LastIndex(text, []byte("<row")); at >= 0 {
			text = slices.Insert(text, at, '&')
		}
		out, err := w.Create(part.Name)
		require.NoError(t, err)
		_, err = out.Write(text)
		require.NoError(t, err)
	}
	require.NoError(t, w.Close())
	return packed.String()
}

func TestWorkbooksAndPackedFiles(t *testing.T) {
	inEmptyFolder(t)
	both := []string{numberA, numberB}
	orders := [][]any{{"Refunds; March"}, {"name", "Order No"},
		{"Lee,\n\"Ann\"", numberA, "a remark"}, {nil, int64(2006924430236016640)}, {"Total", 2}}
	book := workbook(t, map[string][][]any{"orders": orders})
	require.Equal(t, both, decodedIn(t, book, ""))
	require.Equal(t, both, decodedIn(t, zipped(t, book), ""))
	require.Equal(t, both, decodedIn(t, zipped(t, withNumbers("\ufefforder_no\r\n$A\r\n$B")), ""))

	several := workbook(t, map[string][][]any{"orders": orders, "rounded": {{"order_no"}, {2.00692443023601e18}, {"2.00692E+18"}}})
	require.Equal(t, both, decodedIn(t, several, "--sheet Orders"))
	fromJava := workbook(t, map[string][][]any{"users": {{"user_id"}, {"1.2345678E7"}, {"37.0"}}})
	for _, flags := range []string{"skew", "skew --text"} {
		require.Equal(t, results[skew.Report](t, 0, "user_id\n12345678\n37\n", flags), results[skew.Report](t, 0, fromJava, flags))
	}
	long := zipped(t, strings.Repeat(numberA+"\n", 3))
	for _, c := range [][3]string{
		{several, "", "choose one with --sheet"},
		{several, "--sheet refunds", `no sheet is named "refunds"`},
		{several, "--sheet rounded", "line 3: 2006924430236010000 has only zeros after 15 digits"},
		{several, "--sheet rounded", `line 5: "2.00692E+18" was rounded`},
		{numberA, "--sheet orders", "this is none"},
		{long[:len(long)-9], "", "damaged or cut short"},
		{damaged(t, book), "", "the workbook is damaged"},
		{book[:len(book)/2], "", "no .xlsx workbook"},
	} {
		_, stderr := shardgene(t, 1, c[0], "decode "+c[1])
		require.Contains(t, stderr, c[2])
	}
}

func TestFilesThatWouldNotFitInMemoryAreRefused(t *testing.T) {
	inStarter(t)
	const sheet, row = "xl/worksheets/sheet1.xml", "<worksheet><sheetData><row>"
	for cause, parts := range map[string]map[string]string{
		"a row or a cell of more than 8 MiB": {sheet: row + "<c><v>" + strings.Repeat("7", 20<<20)},
		"unpacks into too much":              {"xl/styles.xml": strings.Repeat("7", 130<<20)},
		"too much": {
			"xl/sharedStrings.xml": "<sst><si><t>" + strings.Repeat("7", 1<<20) + "</t></si></sst>",
			sheet:                  row + strings.Repeat(`<c t="s"><v>0</v></c>`, 1000) + "</row></sheetData></worksheet>",
		},
	} {
		var packed bytes.Buffer
		archive := zip.NewWriter(&packed)
		for part, text := range parts {
			w, err := archive.Create(part)
			require.NoError(t, err)
			_, _ = w.Write([]byte(text))
		}
		require.NoError(t, errors.Join(archive.Close(), os.WriteFile("large.xlsx", packed.Bytes(), 0o600)))
		_, stderr := shardgene(t, 1, "", "decode --file large.xlsx")
		require.Contains(t, stderr, cause)
	}

	require.NoError(t, errors.Join(os.WriteFile("large.yaml", nil, 0o600), os.Truncate("large.yaml", 3<<30)))
	_, stderr := shardgene(t, 1, "", "doctor --config large.yaml")
	require.Contains(t, stderr, "larger than 4 MiB")
	aliases := "tables: [{numbers: &a [" + strings.Repeat("a,", 100_000) + "]}," + strings.Repeat("{numbers: *a},", 5000) + "]"
	require.NoError(t, os.WriteFile("large.yaml", []byte(aliases), 0o600))
	_, stderr = shardgene(t, 1, "", "doctor --config large.yaml")
	require.Contains(t, stderr, "with its aliases written out")
}
