package config_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/driver/mysql"

	"github.com/shardgene/shardgene/internal/testserver"
	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard/config"
)

func TestADSNInterpolatesWhereThatIsSafe(t *testing.T) {
	for options, want := range map[string]bool{
		"": true, "?charset=utf8mb4": true, "?charset=latin1": true, "?interpolateParams=true": true,
		"?interpolateParams=false": false, "?charset=gbk": false, "?charset=utf8mb4,sjis": false,
		"?collation=big5_chinese_ci": false, "?character_set_client=gbk": false,
	} {
		file, err := load(t, fmt.Sprintf("driver: mysql\nhome: %q\nshards: [{name: a, dsn: 'u@tcp(h)/a'}]\n"+
			"tables: [{name: orders, key: user_id}]", "u:p@tcp(h)/home"+options))
		require.NoError(t, err, options)
		dialector, _ := file.Dialector(file.Home).(*mysql.Dialector)
		require.Equal(t, want, dialector.DSNConfig.InterpolateParams, options)
	}
}

type Gauge struct {
	ID     orderno.ID `gorm:"primaryKey"`
	UserID int64
	Level  float32
	Notes  []byte `gorm:"type:json"`
}

func TestInterpolationChangesNoValue(t *testing.T) {
	server := testserver.StartMySQL(t)
	file, err := load(t, fmt.Sprintf("driver: mysql\nhome: %q\nshards: [{name: a, dsn: %q}]\n"+
		"tables: [{name: gauges, key: user_id, numbers: id}]", server.NewDatabase(t), server.NewDatabase(t)))
	require.NoError(t, err)
	app, err := file.Open(t.Context(), config.Options{Models: []any{&Gauge{}}, Migrate: true})
	require.NoError(t, err)
	defer app.Close()
	db, name := app.DB, map[string]any{}
	require.NoError(t, db.Raw("SELECT ?", 7).Scan(&name).Error)
	require.Contains(t, name, "7", "a column is named after the text that the server got")

	stored, read := Gauge{UserID: 1, Level: 1234567, Notes: []byte(`[1]`)}, Gauge{}
	require.NoError(t, db.Create(&stored).Error)
	require.NoError(t, db.Take(&read, "user_id = ?", 1).Error)
	require.Equal(t, stored, read)

	var sum, level float64
	require.NoError(t, db.Raw("SELECT ? + ?", 0.1, 0.2).Scan(&sum).Error)
	require.Greater(t, sum, 0.3)

	var equal bool
	var day time.Time
	require.NoError(t, db.Raw("SELECT CAST(0.30 AS DECIMAL(3, 2)) - ? = 0.20 ORDER BY ? LIMIT ?", "0.10", 7, "7").Scan(&equal).Error)
	require.True(t, equal)
	require.NoError(t, db.Raw("SELECT COALESCE(CAST(NULL AS DATETIME), ?)", time.Now()).Row().Scan(&day))

	for _, ddl := range []string{"CREATE TABLE calls (n int)", "CREATE FUNCTION noted(n int) RETURNS float DETERMINISTIC " +
		"BEGIN INSERT INTO calls VALUES (n); RETURN 1234567; END"} {
		require.NoError(t, db.Exec(ddl).Error)
	}
	var calls int64
	require.NoError(t, db.Raw("SELECT noted(?)", 1).Scan(&level).Error)
	require.NoError(t, db.Table("calls").Count(&calls).Error)
	require.Equal(t, []float64{1234567, 1}, []float64{level, float64(calls)})
}
