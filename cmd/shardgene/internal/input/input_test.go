package input

import (
	"fmt"
	"io"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/simplifiedchinese"
	"golang.org/x/text/encoding/unicode"
)

// readAll returns each value as "line:value", or its error.
func readAll(text string, opts Options) (results []string) {
	opts.Usual, opts.Note = []string{"order_no"}, func(string) {}
	for v, err := range Read(strings.NewReader(text), opts) {
		switch {
		case err != nil:
			results = append(results, err.Error())
		case v.Err != nil:
			results = append(results, v.Err.Error())
		case opts.Text:
			results = append(results, v.Text)
		default:
			results = append(results, fmt.Sprint(v.Line, ":", v.N))
		}
	}
	return results
}

func encode(t *testing.T, e encoding.Encoding, text string) string {
	encoded, err := e.NewEncoder().String(text)
	require.NoError(t, err)
	return encoded
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	const n = "2006924430236012544"
	utf16 := func(order unicode.Endianness, bom unicode.BOMPolicy) string {
		return encode(t, unicode.UTF16(order, bom), "name\torder_no\r\nZoë\t"+n+"\r\n")
	}
	for _, c := range []struct{ text, column, want string }{
		{n + "\n\n  7 \r\n8\r9", "", "1:" + n + " 3:7 4:8 5:9"},
		{"\ufeff" + n, "", "1:" + n},
		{"name,order_no\nAnn\x00," + n, "", "2:" + n},
		{"Refunds, March 2026\n\nnumber\n" + n + "\n5\n6\n", "", "4:" + n + " 5:5 6:6"},
		{"Export;;\nname;Order No;sum\n\"Lee; Ann\";\"" + n + "\";1,5\n;;\n", "", "3:" + n},
		{"sep=|\na|b\n1|2\n", "B", "3:2"},
		{"1,2\n3,4\n", "2", "1:2 2:4"},
		{"note,order_no\n\"two\nlines, \"\"quoted\"\"\",7\n5\" disk,8\nnote,order_no\nx,9\n", "", "2:7 4:8 6:9"},
		{"'" + n + "\n=\"" + n + "\"\n\u200b１２３\u00a0\n“4”\n", "", "1:" + n + " 2:" + n + " 3:123 4:4"},
		{"137,100\n138,250\n", "1", "1:137 2:138"},
		{"t,order_no\n# 1 fan,37\n# a comment, with a comma\nb,38\n", "", "2:37 4:38"},
		{"a,order_no\nx,1,\ny,2,\n", "", "2:1 3:2"},
		{encode(t, unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM), "订单号\r\n77\r\n"), "", "2:77"},
		{"\"1,234,567\"\n1 234\n12.0\n007\n", "", "1:1234567 2:1234 3:12 4:7"},
		{utf16(unicode.LittleEndian, unicode.UseBOM), "", "2:" + n},
		{utf16(unicode.BigEndian, unicode.UseBOM), "", "2:" + n},
		{utf16(unicode.LittleEndian, unicode.IgnoreBOM), "", "2:" + n},
		{encode(t, simplifiedchinese.GBK, "姓名,订单号\n张三,１２３\n"), "订单号", "2:123"},
	} {
		require.Equal(t, c.want, strings.Join(readAll(c.text, Options{Column: c.column}), " "), "%q", c.text)
	}
	require.Equal(t, []string{"ada", "007"}, readAll("id,x\n'ada',1\n007,2\n", Options{Column: "id", Text: true}))
}

func TestAShiftedRowIsNotReadByPosition(t *testing.T) {
	got := readAll("name,qty,order_no\nLee, Ann,2,37\nBob,1,38\n", Options{Column: "3"})
	require.Contains(t, got[0], "line 2 has more cells")
	require.Equal(t, []string{"3:38"}, got[1:])
	require.Equal(t, []string{"ada"}, readAll("order_no,x\nada,1\n", Options{Column: "1", Text: true}))
}

func TestAFooterIsNoOldNumber(t *testing.T) {
	for _, footer := range []string{"Transactions,Amount\n`1,`6.00\n", "合 计,4,24\n", "Total orders,4,24\n"} {
		require.Equal(t, []string{"2:7"},
			readAll("time,order_no,amount\n`x,`7,`6.00\n"+footer, Options{OrText: true, MayBeOld: true, Least: 1 << 40}), footer)
	}
	require.Equal(t, []string{"2:2000000000000", "3:8"},
		readAll("product,order_no\nCup,2000000000000\nTotal 5W-30 oil,8\n", Options{MayBeOld: true, Least: 1 << 40}))
}

func TestWhatCannotBeReadSaysWhy(t *testing.T) {
	for _, c := range []struct{ text, column, want string }{
		{"order_no\n2.13633E+18\n", "", `line 2: "2.13633E+18" was rounded by a spreadsheet`},
		{"2,13633E+18\n", "", `line 1: "2,13633E+18" was rounded by a spreadsheet`},
		{"a;order_no\n1;2,13633E+18\n", "", "line 2: \"2,13633E+18\" was rounded"},
		{"20069244302360x2544\n", "", "line 1: \"20069244302360x2544\" is not a whole number"},
		{"-5\n", "", "is not a whole number"},
		{"1.234\n", "", "could be a decimal"},
		{"99999999999999999999\n", "", "does not fit 63 bits"},
		{"a,b\n1,2\n", "", "choose one with --column"},
		{"a,b\n1,2\n", "c", `no column is named "c"`},
		{"a,a\n1,2\n", "a", "two columns named"},
		{"name,order_no\nLee,5,7\n", "", "line 2 has more cells"},
		{"name,qty,order_no,note\nLee, Ann,2,37,\n", "", "line 2 has more cells"},
		{"137,100\n138,250\n", "", "several columns"},
		{"name,order_no\n\"Lee,5\nAnn,6\n\"Bob\",7\n", "", "line 2 opens a quote"},
		{"PK\x03\x04", "", "save it as CSV"},
		{"\xd0\xcf\x11\xe0", "", "an .xls workbook"},
		{"\x1f\x8b", "", "damaged or cut short"},
		{encode(t, simplifiedchinese.GBK, "姓名,金额\n张三,5\n"), "x", `["姓名" "金额"]`},
		{strings.Repeat("1", 2<<20), "", "line 1 is longer"},
	} {
		results := readAll(c.text, Options{Column: c.column})
		require.Len(t, results, 1, "%.60q", c.text)
		require.Contains(t, results[0], c.want)
	}
}

func TestLooksRounded(t *testing.T) {
	for n, want := range map[int64]bool{2136328783781690000: true,
		2136328783781695000: false, 2136328783781695488: false, 100_000_000_000_000: false} {
		require.Equal(t, want, LooksRounded(n), n)
	}
}

func TestMemoryDoesNotGrowWithTheFile(t *testing.T) {
	const blocks, perBlock = 100, 10_000
	block, parts := strings.Repeat("a name,2006924430236012544\n", perBlock), []io.Reader{strings.NewReader("name,id\n")}
	for range blocks {
		parts = append(parts, strings.NewReader(block))
	}
	count := 0
	for _, err := range Read(io.MultiReader(parts...), Options{Column: "id"}) {
		if count++; err != nil || count == blocks*perBlock {
			require.NoError(t, err)
			var stats runtime.MemStats
			runtime.GC()
			runtime.ReadMemStats(&stats)
			require.Less(t, stats.HeapAlloc, uint64(8<<20))
		}
	}
	require.Equal(t, blocks*perBlock, count)
}
