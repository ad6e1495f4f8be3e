package config_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/driver/mysql"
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
