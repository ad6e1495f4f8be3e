package main

import (
	"errors"
	"log/slog"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardgene/shardgene/internal/numbers"
	"github.com/shardgene/shardgene/internal/testserver"
	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard/config"
)

type sale struct {
	No     string `gorm:"primaryKey"`
	UserID int64
	Boxes  []box `gorm:"foreignKey:SaleNo"`
}

type box struct {
	No, SaleNo string
	UserID     int64
}

const (
	formattedConfig = `driver: sqlite
home: shop.db
stores: {sql: shop.db}
shards: [{name: db0, dsn: shop.db, suffix: _0}, {name: db1, dsn: shop.db, suffix: _1}]
tables:
  - name: sales
    key: user_id
    numbers: no
    formats:
      no: {prefix: SO, dated: true, zone: +08:00, check_digit: true}
  - {name: boxes, key: user_id, numbers: no, parents: sale_no, formats: {no: {dated: true}}}
`
	formattedSample = "SO2026010220069244302360125447"
	mistypedSample  = "SO2026010220069244302361025447"
)

func inFormattedShop(t *testing.T, extra string) (stored sale) {
	inEmptyFolder(t)
	require.NoError(t, os.WriteFile(defaultConfig, []byte(formattedConfig+extra), 0o600))
	file, err := config.Load(defaultConfig)
	require.NoError(t, err)
	app, err := file.Open(t.Context(), config.Options{Models: []any{&sale{}, &box{}}, Migrate: true, Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	stored = sale{No: formattedSample, UserID: 37, Boxes: []box{{UserID: 37}}}
	require.NoError(t, errors.Join(app.DB.Create(&stored).Error, app.Close()))
	return stored
}

func TestCommandsReadAndWriteTheConfigsFormats(t *testing.T) {
	for _, extra := range []string{"", "old_below: 1000"} {
		stored := inFormattedShop(t, extra)
		for flags, pattern := range map[string]string{"": `^SO\d{28}\n$`, "--format boxes.no": `^\d{27}\n$`, "--format decimal": `^\d{19}\n$`} {
			number, _ := shardgene(t, 0, "", "next 37 "+flags)
			require.Regexp(t, pattern, number)
			require.Equal(t, 5, results[numbers.Decoded](t, 0, number, "decode")[0].Gene)
		}
		next := results[issued](t, 0, "", "next 37")[0]
		require.Equal(t, next.Number.String(), next.Formatted[10:29])

		for _, number := range []string{formattedSample, strings.ToLower(formattedSample), sampleNumber, "ＳＯ" + formattedSample[2:]} {
			stdout, _ := shardgene(t, 0, "", "decode "+number)
			require.Contains(t, stdout, "as sales.no: "+formattedSample)
			require.Equal(t, "db1", results[numbers.Located](t, 0, "", "locate "+number)[0].Shard)
			stdout, _ = shardgene(t, 0, "", "get "+number)
			require.Regexp(t, `(?s)^sales_1 on db1.*boxes_1 on db1.*`+stored.Boxes[0].No, stdout)
		}
		stdout, _ := shardgene(t, 0, "", "get "+stored.Boxes[0].No)
		require.Regexp(t, `^boxes_1 on db1`, stdout)
		for _, command := range []string{"decode", "locate", "get"} {
			_, stderr := shardgene(t, 1, "", command+" "+mistypedSample)
			require.Contains(t, stderr, "typing error")
		}
		require.Equal(t, []string{sampleNumber, sampleNumber},
			decodedIn(t, "name,no,sum\nTotal,`"+formattedSample+",6\nAnn,20260102"+sampleNumber+",6\n合计,2,12\n", ""))
		stdout, _ = shardgene(t, 0, "", "doctor")
		require.Contains(t, stdout, "all 1 rows of boxes on 2 shards lie where their genes say")
	}
}

func TestACheckDigitIsNoPartOfANumberWithLeadingZeros(t *testing.T) {
	inEmptyFolder(t)
	require.NoError(t, os.WriteFile(defaultConfig, []byte(strings.Replace(formattedConfig, "{dated: true}", "{check_digit: true}", 1)), 0o600))
	text, err := orderno.Format{CheckDigit: true}.Text(orderno.Layout{}, 1<<50)
	require.NoError(t, err)
	require.EqualValues(t, 1<<50, results[numbers.Decoded](t, 0, "", "decode "+text)[0].Number)
}

func TestWrongFormatsAreNamed(t *testing.T) {
	inFormattedShop(t, "")
	_, stderr := shardgene(t, 1, "", "next 37 --format SO")
	require.Contains(t, stderr, `["decimal" "sales.no" "boxes.no"]`)
	for _, c := range [][4]string{
		{"prefix: SO", "prefix: so", "decode 1", "shardgene.yaml:9: tables[0].formats: for no: orderno: invalid format: the prefix"},
		{"+08:00", "Asia/Shanghai", "decode 1", "give an offset"},
		{"check_digit", "checksum", "decode 1", "shardgene.yaml:10: tables[0].formats.checksum: unknown key"},
		{"{no: {dated: true}}", "{no: }", "decode 1", "nothing after it"},
		{"      no:", "      id:", "decode 1", "not among its numbers"},
		{"+08:00", "+09:00", "locate --user 1", "a format is permanent"},
		{"+08:00", "+09:00", "doctor", "zone_minutes=480"},
	} {
		require.NoError(t, os.WriteFile(defaultConfig, []byte(strings.Replace(formattedConfig, c[0], c[1], 1)), 0o600))
		stdout, stderr := shardgene(t, 1, "", c[2])
		require.Contains(t, stdout+stderr, c[3])
	}
}

func TestTheDoctorFindsAColumnWithoutRoomForItsFormat(t *testing.T) {
	mysql := testserver.StartMySQL(t)
	inEmptyFolder(t)
	text := strings.NewReplacer("sqlite", "mysql", "shop.db", strconv.Quote(mysql.NewDatabase(t))).Replace(formattedConfig)
	require.NoError(t, os.WriteFile(defaultConfig, []byte(text), 0o600))
	require.NoError(t, os.WriteFile("1.sql",
		[]byte("CREATE TABLE sales (no BIGINT, user_id BIGINT); CREATE TABLE boxes (no CHAR(27), sale_no CHAR(29), user_id BIGINT)"), 0o600))
	shardgene(t, 0, "", "migrate 1.sql")
	stdout, _ := shardgene(t, 1, "", "doctor")
	var found []string
	for _, match := range regexp.MustCompile(`(\w+): on shard "(\w+)" the column "(\w+)" is not text of at least`).
		FindAllStringSubmatch(stdout, -1) {
		found = append(found, strings.Join(match[1:], " "))
	}
	require.ElementsMatch(t, []string{"sales db0 no", "sales db1 no", "boxes db0 sale_no", "boxes db1 sale_no"}, found)
}

func TestLayoutOffersOneForBrowsers(t *testing.T) {
	inEmptyFolder(t)
	choices := results[layoutChoice](t, 0, "", "layout")
	offered := choices[len(choices)-1]
	require.True(t, offered.FitsBrowsers)
	require.NoError(t, os.WriteFile(defaultConfig, []byte(formattedConfig+offered.Config), 0o600))
	file, err := config.Load(defaultConfig)
	require.NoError(t, err)
	require.Equal(t, orderno.BrowserLayout(), orderno.Layout(file.Layout))
	shardgene(t, 0, "", "migrate")
	issued := results[issued](t, 0, "", "next --count 5000 37")
	require.Less(t, issued[4999].Number, orderno.ID(1<<53))
	require.Len(t, slices.DeleteFunc(results[layoutChoice](t, 0, "", "layout"), func(c layoutChoice) bool { return !c.FitsBrowsers }), 1)
}
