package move_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard/move"
)

type Parcel struct {
	Guest string `gorm:"primaryKey;size:20"`
	Label string `gorm:"primaryKey;size:20"`
	No    string `gorm:"primaryKey;size:19"`
	Size  int    `gorm:"check:size_is_sane,size >= 0"`
}

func TestValuesArriveByteForByte(t *testing.T) {
	t.Parallel()
	p := planShop(t)
	p.models, p.suffixes, p.dsns[2] = []any{&Parcel{}}, []string{"_0", "_1", "_2", "_3"}, p.dsns[1]
	p.rest = "layout: {hash_keys: true}\ntables: [{name: parcels, key: guest, numbers: \"no\"}]"
	s := p.build(t)
	client := s.direct(t, 1)
	require.NoError(t,
		client.Exec(`ALTER TABLE parcels_1 ADD j JSON, ADD d DECIMAL(40,20), ADD b MEDIUMBLOB, ADD fixed BINARY(4), ADD ts TIMESTAMP(6) NULL,
		ADD dt DATETIME(6), ADD f FLOAT, ADD dbl DOUBLE, ADD u BIGINT UNSIGNED, ADD bits BIT(9),
		ADD e ENUM('2','1'), ADD latin VARCHAR(9) CHARACTER SET latin1,
		ADD touched TIMESTAMP(6) NOT NULL DEFAULT CURRENT_TIMESTAMP(6) ON UPDATE CURRENT_TIMESTAMP(6), ADD hidden INT INVISIBLE, ADD spot POINT,
		ADD twice INT AS (size * 2), ADD thrice INT AS (size * 3) STORED`).Error)

	layout, db := orderno.Layout{HashKeys: true}, s.instance(t, gorm.Config{}).DB
	gene, err := layout.StringKeyGene("客🍵b")
	require.NoError(t, err)
	require.Equal(t, 1, gene%2)
	// In the key's collation these sort otherwise than their bytes do.
	for i := range 35 {
		require.NoError(t, db.Create(&Parcel{Guest: "客🍵b", Label: fmt.Sprint([]string{"a", "B", "é", "F", ""}[i%5], ",", i/10), Size: i}).Error)
	}
	fill := func(condition string) {
		require.NoError(t,
			client.Exec(
				`UPDATE parcels_1 SET j = '{"茶": ["🍵", 1.5, 18446744073709551615, null], "a\\u0000": "\\""}',
			d = -12345678901234567890.00000000000000000001,
			b = IF(size = 3, REPEAT(x'00ff27', 500000), IF(size = 4, '', x'ff00fe5c')), fixed = x'ff',
			ts = '2026-03-29 01:30:00.123456', dt = '1000-01-01 00:00:00.000001',
			f = 1.2345678e-10, dbl = 0.1e0 + 0.2e0, u = 18446744073709551615, bits = b'100000001', e = '1',
			latin = _latin1 x'e981', hidden = size, spot = POINT(1.5, 2)
			WHERE `+condition).Error)
	}
	dump := func(table string) (rows []string) {
		require.NoError(t, client.Raw(
			`SELECT CONCAT_WS('|', HEX(guest), HEX(label), no, size, j, d, MD5(b), HEX(fixed), UNIX_TIMESTAMP(ts), dt, f + 0e0, dbl, u, bits + 0,
			e + 0, HEX(latin), touched, hidden, HEX(spot), twice, thrice) FROM `+table+` ORDER BY no`).Scan(&rows).Error)
		return rows
	}
	fill("size < 10")
	require.NoError(t, client.Exec("UPDATE IGNORE parcels_1 SET e = 'neither' WHERE size = 5").Error) // which stores the empty value
	require.NoError(t, s.mover(t, once(move.StageCatchingUp, func() {
		fill("size > 25") // these go by the log
		require.NoError(t, client.Exec("UPDATE parcels_1 SET label = UPPER(label) WHERE size = 20").Error)
	})).Run(t.Context(), move.Move{Genes: []int{gene}, From: "db1", To: "db2"}))
	require.Len(t, dump("parcels_2"), 35)
	require.Equal(t, dump("parcels_1"), dump("parcels_2"))

	var found []Parcel
	require.NoError(t, db.Find(&found, "guest = ?", "客🍵b").Error)
	require.Len(t, found, 35)
}
