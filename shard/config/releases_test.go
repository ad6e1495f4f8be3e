package config_test

import (
	"os"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/driver/mysql"
	"gorm.io/gorm"

	"github.com/shardgene/shardgene/internal/testserver"
	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard"
	"github.com/shardgene/shardgene/shard/config"
	"github.com/shardgene/shardgene/shard/doctor"
)

func TestClustersOfEarlierReleasesOpen(t *testing.T) {
	type Item struct {
		ID      orderno.ID
		OrderID orderno.ID `gorm:"index"`
	}
	type Order struct {
		ID     orderno.ID
		UserID int64   `gorm:"index"`
		No     string  `gorm:"size:32;index"`
		Ref    *string `gorm:"size:20;index"`
		Items  []Item
	}
	server := testserver.StartMySQL(t, "--innodb-flush-log-at-trx-commit=1")
	for _, release := range []string{"a5037cb", "34c3d6d"} {
		dump, err := os.ReadFile("testdata/releases/" + release + ".sql")
		require.NoError(t, err)
		dsn := server.NewDatabase(t)
		dba, err := gorm.Open(mysql.Open(dsn + "&multiStatements=true"))
		require.NoError(t, err)
		require.NoError(t, dba.Exec(string(dump)).Error)
		t.Setenv("SHOP_ADDRESS", server.Addr)
		t.Setenv("SHOP_DATABASE", regexp.MustCompile(`/(\w+)\?`).FindStringSubmatch(dsn)[1])
		file, err := config.Load("testdata/releases/" + release + ".yaml")
		require.NoError(t, err)

		for _, migrate := range []bool{false, true} {
			app, err := file.Open(t.Context(), config.Options{Models: []any{&Order{}, &Item{}}, Migrate: migrate})
			require.NoError(t, err)
			var stored Order
			require.NoError(t, app.DB.WithContext(shard.Scatter(t.Context())).Preload("Items").First(&stored, "ref = 'ref1'").Error)
			require.Len(t, stored.Items, 1)
			require.NoError(t, app.DB.First(&Order{}, "no = ?", stored.No).Error)
			fresh := Order{UserID: 1, Items: []Item{{}}}
			require.NoError(t, app.DB.Create(&fresh).Error)
			require.NoError(t, app.DB.First(&Item{}, fresh.Items[0].ID).Error)
			next, err := app.Counters.Next(t.Context(), "urls")
			require.NoError(t, err)
			require.Greater(t, next, int64(100_000))
			require.NoError(t, app.Close())
		}
		for _, f := range doctor.Run(t.Context(), file, doctor.Options{}) {
			require.NotEqual(t, doctor.LevelFailure, f.Level, f)
		}
	}
}
