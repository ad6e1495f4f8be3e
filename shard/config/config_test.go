package config_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/driver/mysql"
	"gorm.io/gorm"
	"gorm.io/gorm/schema"

	"github.com/shardgene/shardgene/internal/testserver"
	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard"
	"github.com/shardgene/shardgene/shard/config"
)

const password = "hunter2: #x"

func ExampleLoad() {
	_ = os.Setenv("SHOP_PASSWORD", "secret")
	file, err := config.Load("testdata/shardgene.yaml")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(file.Shards[0].Name, file.Shards[0].DSN, file.Layout.MachineBits)
	// Output: db0 (hidden) 4
}

func load(t *testing.T, text string) (*config.File, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "shardgene.yaml")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return config.Load(path)
}

func sample(t *testing.T) string {
	t.Setenv("SHOP_PASSWORD", password)
	text, err := os.ReadFile("testdata/shardgene.yaml")
	require.NoError(t, err)
	return string(text)
}

func TestAFileIsReadHoweverItWasSaved(t *testing.T) {
	text := sample(t)
	want, err := load(t, text)
	require.NoError(t, err)
	require.Equal(t, config.Pool{MaxOpen: 20, MaxLifetime: 5 * time.Minute}, want.Shards[0].Pool)
	require.Equal(t, "01", want.Shards[1].Suffix)
	require.Equal(t, "v1 time=41 datacenter=0 machine=4 gene=6 sequence=12 tag=0 epoch=1704067200000 gene_last=false hash_keys=true",
		orderno.Layout(want.Layout).String())
	dialector, _ := want.Dialector(want.Home).(*mysql.Dialector)
	require.Equal(t, password, dialector.DSNConfig.Passwd)

	for _, saved := range []string{"\ufeff" + text, strings.ReplaceAll(text, "\n", "\r\n"),
		"---\n" + text + "---\n", strings.Replace(text, "mysql", "MySQL", 1)} {
		got, err := load(t, saved)
		require.NoError(t, err)
		require.Equal(t, want, got)
	}
	asJSON, err := json.Marshal(want)
	require.NoError(t, err)
	require.NotContains(t, fmt.Sprintf("%v %+v %#v %s", want, want, want, asJSON), "hunter2")
}

func TestMergeKeys(t *testing.T) {
	const start = "driver: sqlite\nhome: h\nshards:\n  - &first {name: a, dsn: one, suffix: _0, pool: &small {max_open: 3, max_idle: 1}}\n"
	file, err := load(t, start+`  - &second {name: b, <<: *first, suffix: _1, pool: {<<: [{max_idle: 2}, *small]}}
  - &third {<<: [*second, *first, *third], name: c, dsn: two}`)
	require.NoError(t, err)
	spelled, err := load(t, start+`  - {name: b, dsn: one, suffix: _1, pool: {max_open: 3, max_idle: 2}}
  - {name: c, dsn: two, suffix: _1, pool: {max_open: 3, max_idle: 2}}`)
	require.NoError(t, err)
	require.Equal(t, fmt.Sprint(spelled.Shards), fmt.Sprint(file.Shards))
	require.Equal(t, file.Shards[0].DSN, file.Shards[1].DSN)

	_, err = load(t, start+"  - {name: b, <<: first}")
	require.ErrorContains(t, err, `:5: shards[1]: "<<" must be followed by the alias`)
}

func TestAZooKeeperMemberWithoutAnAddressStopsNothing(t *testing.T) {
	// The empty label makes the name fail without a query to any name server.
	file, err := load(t, fmt.Sprintf("driver: sqlite\nhome: h\nshards: {name: a, dsn: a}\nstores: {zookeeper: {servers: [gone..invalid, %q]}}",
		testserver.StartZooKeeper(t).Addr))
	require.NoError(t, err)
	for range 4 { // the client tries the members in random order
		stores, err := file.OpenStores()
		require.NoError(t, err)
		gen, err := orderno.New(t.Context(), stores.GeneratorConfig())
		require.NoError(t, err)
		require.Equal(t, orderno.ModeClock, gen.Stats().Mode)
		require.NoError(t, errors.Join(gen.Close(), stores.Close()))
	}
}

func TestMistakesGiveTheirLineAndNoPassword(t *testing.T) {
	text := sample(t)
	const dsn = "shop:${SHOP_PASSWORD}@tcp(127.0.0.1:3306)/shop1"
	for _, c := range [][3]string{
		{"    suffix:", "    sufix:", ":10: shards[1].sufix: unknown key; use one of: name, dsn, suffix"},
		{"tables:", "driver: mysql\ntables:", ":11: driver: is given twice"},
		{dsn, "a:${NOT_SET_ANYWHERE}@tcp(h)/d", ":9: shards[1].dsn: the variable NOT_SET_ANYWHERE is not set"},
		{dsn, "a:hunter2${@tcp(h)/d", ":9: shards[1].dsn: has"},
		{dsn, "a:hunter2/d", ":9: shards[1].dsn: is not a MySQL DSN"},
		{dsn, "a:hunter2(h)/d", ":9: shards[1].dsn: is not a MySQL DSN"},
		{dsn, "mysql://a:hunter2@h:3306/d", ":9: shards[1].dsn: is not a MySQL DSN"},
		{dsn, "*hunter2", "unknown anchor"},
		{dsn, "a@tcp(h)/d?password=hunter2", "has its password as a parameter"},
		{dsn, "a@tcp(h)/d?strict=true", ":9: shards[1].dsn: has a parameter"},
		{"tables:", "stores: {machines: 500}\ntables:", ":11: stores.machines: goes past"},
		{"tables:", "stores: {datacenter: 1}\ntables:", ":11: stores.datacenter"},
		{"tables:", "stores: {sql: [/a, /a]}\ntables:", ":11: stores.sql[1]: is listed twice"},
		{"tables:", "home_replicas: [/a, 'a:hunter2/d']\ntables:", ":11: home_replicas[1]: is not a MySQL DSN"},
		{"    suffix:", "    replicas: " + dsn + "\n    suffix:", ":10: shards[1].replicas: lists the primary's own DSN"},
		{"tables:", "max_replica_lag: 2ms\ntables:", ":11: max_replica_lag: must be at least 100ms"},
		{text, "driver: sqlite\nhome: h\nhome_replicas: r\nshards: {name: a, dsn: a}", ":3: home_replicas: needs the driver mysql"},
		{dsn, "", ":9: shards[1].dsn: is missing"},
		{"  - name: db1\n    dsn: " + dsn + "\n    suffix: 01", "  - a:hunter2@tcp(h)/d", ":8: shards[1]: must be"},
		{"max_open: 20", "max_open: a:hunter2@tcp(h)/d", ":7: shards[0].pool.max_open: must be a whole number"},
		{"max_open: 20", "dsn:a:hunter2@tcp(h)/d", ":7: shards[0].pool.(not shown): unknown key"},
		{"max_open: 20", "max_open: 4.5", "must be a whole number"},
		{"5m", "5", "must be a duration"},
		{"gene_bits: 6", "gene_bits: 11", ":2: layout: "},
		{"hash_keys: true", "hash_keys: maybe", "must be true or false"},
		{"name: db1", "name: db0", ":4: shards: "},
		{"suffix: 01", "genes: [1]", "gene 0 has no shard"},
		{"driver: mysql", "driver: postgres", ":1: driver: must be"},
		{"driver: mysql", "driver: sqlite", ":3: home: looks like a server's DSN"},
		{"    key: user_id\n    numbers: order_no\n", "", ":12: tables[0]: has no key"},
		{text, "# nothing\n", "the file is empty"},
	} {
		_, err := load(t, strings.Replace(text, c[0], c[1], 1))
		require.ErrorIs(t, err, config.ErrInvalidConfig, c[1])
		require.ErrorContains(t, err, c[2])
		require.NotContains(t, err.Error(), "hunter")
	}
}

type Order struct {
	OrderNo orderno.ID `gorm:"primaryKey"`
	UserID  int64
}

type Item struct{ ID, OrderNo orderno.ID }

func TestModelsAreBoundByName(t *testing.T) {
	const text = "driver: sqlite\nhome: h\nshards: [{name: a, dsn: s, suffix: _a}, {name: b, dsn: s, suffix: _b}]\n" +
		"tables: [{name: t_orders, key: user_id, numbers: order_no}, {name: t_items, numbers: id, parents: order_no}]\n"
	open := func(text string, models ...any) (*config.App, error) {
		file, err := load(t, text)
		require.NoError(t, err)
		return file.Open(t.Context(), config.Options{
			Models: models, Migrate: true, Machine: orderno.Fixed(1), GORM: &gorm.Config{NamingStrategy: schema.NamingStrategy{TablePrefix: "t_"}},
		})
	}
	app, err := open(text, &Item{}, &Order{})
	require.NoError(t, err)
	require.NoError(t, app.DB.Create(&[]Order{{UserID: 1}, {UserID: 2}}).Error)
	require.NoError(t, app.Close())

	_, err = open(text, &Order{})
	require.ErrorContains(t, err, `"t_items" has no model`)
	_, err = open(strings.Replace(text, "t_items", "items", 1), &Order{}, &Item{})
	require.ErrorContains(t, err, `"t_items", which the file does not list`)
	_, err = open(strings.Replace(text, "user_id", "UserID", 1), &Order{}, &Item{})
	require.ErrorContains(t, err, `no column "UserID"`)
	_, err = open(text+"stores: {sql: store}", &Order{}, &Item{})
	require.ErrorContains(t, err, "leave Options.Machine unset")
}

func TestTheFileSwitchesAutoScatterOn(t *testing.T) {
	const text = "driver: sqlite\nhome: h\nshards: [{name: a, dsn: a}, " +
		"{name: b, dsn: b}]\ntables: {name: orders, key: user_id, numbers: order_no}\n"
	for setting, want := range map[string]error{"": shard.ErrNoShardKey, "auto_scatter: true": nil} {
		file, err := load(t, text+setting)
		require.NoError(t, err)
		app, err := file.Open(t.Context(), config.Options{Models: []any{&Order{}}, Migrate: true, Machine: orderno.Fixed(1)})
		require.NoError(t, err)
		require.ErrorIs(t, app.DB.Find(&[]Order{}).Error, want, setting)
		require.NoError(t, app.Close())
	}
}

func TestOldNumbersAreGivenByTimeAndPattern(t *testing.T) {
	const shop = "driver: sqlite\nhome: a\nshards: {name: a, dsn: a}\ntables:\n- {name: orders, key: user_id, numbers: id}\n"
	file, err := load(t, shop+"- {name: items, key: user_id, parents: [order_id, gift_for, other], references: {gift_for: orders.id}}\n"+
		"old_below: 2010-11-04T09:42:55.657+08:00\nold_pattern: '2024\\d{15}|7{12}'\n")
	require.NoError(t, err)
	require.EqualValues(t, 1000<<22, file.OldBelow)
	for number, old := range map[string]bool{
		"4194303999": true, "4194304000": false, "SO1": true, "04194304000": true,
		"2024010112000000007": true, "777777777777": true, "7777777777770": false,
	} {
		require.Equal(t, old, file.IsOld(number), number)
	}
	for column, known := range map[string]bool{"order_id": true, "gift_for": true, "other": false} {
		parent, number, ok := file.Parent(file.Tables[1], column)
		require.Equal(t, known, ok && parent.Name == "orders" && number == "id", column)
	}
	for _, bad := range []string{
		"old_below: 2001-01-01", "old_below: -5", "old_pattern: 'a)(b'", "- {name: items, parents: a, references: [a]}",
		"- {name: items, parents: a, references: {a: orders.user_id}}", "- {name: items, parents: a, references: {b: orders.id}}",
	} {
		_, err := load(t, shop+bad)
		require.ErrorIs(t, err, config.ErrInvalidConfig, bad)
		require.ErrorContains(t, err, "6", bad)
	}
}

func TestAProgramWithItsOwnSQLiteDriverCanLeaveOursOut(t *testing.T) {
	if testing.Short() {
		t.Skip("it builds a program")
	}
	onSQLite := filepath.Join(t.TempDir(), "shardgene.yaml")
	require.NoError(t, os.WriteFile(onSQLite, []byte("driver: sqlite\nhome: h\nshards: {name: a, dsn: a}"), 0o600))
	t.Setenv("SHOP_PASSWORD", password)
	output, err := exec.Command("go", "run", "-tags", "shardgene_nosqlite",
		"./testdata/modernc", "testdata/shardgene.yaml", onSQLite).CombinedOutput()
	require.NoError(t, err, string(output))
	require.Regexp(t, `^\[mysql shardgene-mysql sqlite\]\n<nil>\n.*:1: driver: must be mysql, since this program was built with the tag`,
		string(output))
}
