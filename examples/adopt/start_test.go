package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/driver/mysql"
	"gorm.io/gorm"

	"github.com/shardgene/shardgene/internal/testserver"
	"github.com/shardgene/shardgene/shard/config"
	"github.com/shardgene/shardgene/shard/doctor"
	"github.com/shardgene/shardgene/shard/migration"
)

func TestTheStartUpCodeAndTheDoctorsRemediesLeaveLiveTablesAlone(t *testing.T) {
	server := testserver.StartMySQL(t)
	home, path := server.NewDatabase(t), filepath.Join(t.TempDir(), "shardgene.yaml")
	text := strings.NewReplacer("sqlite", "mysql", "shop", fmt.Sprintf("%q", home)).Replace(configText)
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	dba, err := gorm.Open(mysql.Open(home))
	require.NoError(t, err)
	for _, statement := range []string{
		// The models have neither these defaults nor NOT NULL.
		"CREATE TABLE orders (id BIGINT PRIMARY KEY, order_no VARCHAR(32) NOT NULL, " +
			"user_id BIGINT NOT NULL DEFAULT 0, status VARCHAR(9) NOT NULL DEFAULT 'new')",
		"CREATE TABLE refunds (id BIGINT PRIMARY KEY, order_id BIGINT NOT NULL DEFAULT 0)",
		"INSERT INTO orders VALUES (1, 'SO1', 5, 'paid')",
	} {
		require.NoError(t, dba.Exec(statement).Error)
	}
	definition := func() (ddl string) {
		require.NoError(t, dba.Raw("SHOW CREATE TABLE orders").Row().Scan(new(string), &ddl))
		return ddl
	}
	before := definition()

	for range 2 {
		app, err := start(t.Context(), path)
		require.NoError(t, err)
		order := Order{UserID: 7}
		require.NoError(t, app.DB.Create(&order).Error)
		require.Len(t, order.OrderNo, 19)
		require.NoError(t, app.DB.First(&Order{}, "order_no = 'SO1'").Error)
		require.NoError(t, app.DB.Create(&Order{UserID: 7, OrderNo: "SO2"}).Error)
		require.NoError(t, app.Close())
	}

	// Before the split, the config lists a second shard.
	text = strings.Replace(text, "}]", fmt.Sprintf("}, {name: db1, dsn: %q}]", server.NewDatabase(t)), 1)
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	file, err := config.Load(path)
	require.NoError(t, err)
	troubles := func() (all string) {
		for _, f := range doctor.Run(t.Context(), file, doctor.Options{}) {
			if f.Level != doctor.LevelOK && !strings.HasPrefix(f.Subject, "store") {
				all += fmt.Sprintf("%s %s: %s; %s\n", f.Level, f.Subject, f.Message, f.Remedy)
			}
		}
		return all
	}
	require.Regexp(t, `^warning db1: it is not set up yet.*; run shardgene migrate.*
warning db0: in orders no index begins with order_no.*
warning db0: orders has a row with both a new and an old number.*order_no=SO2.*gen.Next
$`, troubles())
	require.NoError(t, migration.SetUp(t.Context(), file))
	require.NotContains(t, troubles(), "db1")
	require.Equal(t, before, definition())

	down := strings.Replace(text, "{name: db1, dsn: ", fmt.Sprintf(`{name: db1, dsn: "nobody@unix(%s/none)/db"}]  # `, t.TempDir()), 1)
	require.NoError(t, os.WriteFile(path, []byte(down), 0o600))
	app, err := start(t.Context(), path)
	require.NoError(t, err, "with a shard down")
	require.NoError(t, app.Close())
}
