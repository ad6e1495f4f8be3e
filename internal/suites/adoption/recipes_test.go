package adoption

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/shardgene/shardgene/internal/testserver"
	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard"
	"github.com/shardgene/shardgene/shard/config"
	"github.com/shardgene/shardgene/shard/migration"
	"github.com/shardgene/shardgene/shard/shardtest"
)

// These follow the recipes of docs/operate/adopting.md.

type splitOrder struct {
	ID, UserID int64
}

func (splitOrder) TableName() string { return "orders" }

const splitOrders = 200

// splitConfig has a shard for each of n tables, whose suffixes are the prefix and a number.
func splitConfig(t *testing.T, dsn, prefix string, n int) *config.File {
	text := fmt.Sprintf("driver: mysql\nhome: %q\nold_below: 1000\nauto_scatter: true\n"+
		"tables: {name: orders, key: user_id, numbers: id}\nshards:\n", dsn)
	for i := range n {
		text += fmt.Sprintf("  - {name: db%d, dsn: %q, suffix: %s%[1]d}\n", i, dsn, prefix)
	}
	path := filepath.Join(t.TempDir(), "shardgene.yaml")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	file, err := config.Load(path)
	require.NoError(t, err)
	return file
}

// splitBy makes a shop whose order n belongs to user n, and lies in orders_(n % tables).
func splitBy(t *testing.T, server *testserver.MySQL, tables int) (dsn string, dba *gorm.DB) {
	dsn = server.NewDatabase(t)
	file := splitConfig(t, dsn, "_", 1)
	dba = connect(t, file, file.Home)
	for i := range tables {
		require.NoError(t, dba.Exec(fmt.Sprintf("CREATE TABLE orders_%d (id BIGINT PRIMARY KEY, user_id BIGINT NOT NULL)", i)).Error)
	}
	for n := 1; n <= splitOrders; n++ {
		require.NoError(t, dba.Exec(fmt.Sprintf("INSERT INTO orders_%d VALUES (?, ?)", n%tables), n, n).Error)
	}
	return dsn, dba
}

func requireAdopts(t *testing.T, file *config.File) {
	require.NoError(t, migration.SetUp(t.Context(), file))
	app, err := file.Open(t.Context(),
		config.Options{Models: []any{&splitOrder{}}, Machine: orderno.Fixed(0), GORM: &gorm.Config{Logger: logger.Discard}})
	require.NoError(t, err)
	defer app.Close()
	for n := int64(1); n <= splitOrders; n += 7 {
		var byID splitOrder
		require.NoError(t, errors.Join(app.DB.Create(&splitOrder{UserID: n}).Error, app.DB.First(&byID, n).Error))
		require.Equal(t, n, byID.UserID)
		require.EqualValues(t, 2, app.DB.Find(&[]splitOrder{}, "user_id = ?", n).RowsAffected)
	}
	require.Empty(t, failures(t, file))
}

func TestTablesThatAreSplitAlready(t *testing.T) {
	t.Parallel()
	server := testserver.StartMySQL(t)
	dsn, _ := splitBy(t, server, 4)
	file := splitConfig(t, dsn, "_", 4)
	file.Shards[0], file.Shards[1] = file.Shards[1], file.Shards[0]
	require.ErrorContains(t, migration.SetUp(t.Context(), file),
		"give each shard the genes of its rows, in the config's Genes; the samples have map[db0:[0 4 8 12] db1:[1 5 9 13]")
	requireAdopts(t, splitConfig(t, dsn, "_", 4))

	dsn, dba := splitBy(t, server, 10)
	require.ErrorContains(t, migration.SetUp(t.Context(), splitConfig(t, dsn, "_", 10)),
		"one for each of n shards, where (`user_id` % 16) % n is the shard's place")
	for to := range 4 {
		require.NoError(t, dba.Exec(fmt.Sprintf("CREATE TABLE orders_g%d LIKE orders_0", to)).Error)
		for from := range 10 {
			require.NoError(t, dba.Exec(fmt.Sprintf("INSERT INTO orders_g%d SELECT * FROM orders_%d WHERE user_id %% 4 = %[1]d", to, from)).Error)
		}
	}
	requireAdopts(t, splitConfig(t, dsn, "_g", 4))
}

type account struct {
	ID         int64
	MergedInto *int64 `gorm:"index"`
}

func (account) TableName() string { return "users" }

type guestOrder struct {
	ID     orderno.ID
	UserID int64
	Email  string `gorm:"size:100;index"`
}

func TestGuestsAndMergedAccounts(t *testing.T) {
	t.Parallel()
	tables := []shard.Table{{Model: &guestOrder{}, Key: "user_id", Numbers: []string{"id"}, Lookups: []string{"email"}}}
	db := shardtest.Open(t, shard.Config{Tables: tables}, &account{}).DB
	require.ErrorIs(t, db.Create(&guestOrder{}).Error, shard.ErrNoShardKey)

	const firstGuestID = 1 << 52 // above every real user's id
	order := guestOrder{UserID: firstGuestID + rand.Int64N(firstGuestID), Email: "ada@example.com"}
	require.NoError(t, db.Create(&order).Error)
	require.NoError(t, errors.Join(db.First(&guestOrder{}, order.ID).Error, db.First(&guestOrder{}, "email = ?", order.Email).Error))

	const kept, closed = 5, 6
	require.NoError(t, db.Create(&[]account{{ID: kept}, {ID: closed}}).Error)
	for _, user := range []int64{kept, closed, 7} {
		require.NoError(t, db.Create(&guestOrder{UserID: user}).Error)
	}
	require.ErrorIs(t, db.Model(&guestOrder{}).Where("user_id = ?", closed).Update("user_id", kept).Error, shard.ErrKeyChange)
	var page []guestOrder

	err := db.Table("users").Where("id = ? OR merged_into = ?", closed, closed).Update("merged_into", kept).Error

	// The orders of an account, and of all that were merged into it:
	var ids []int64
	err = errors.Join(err, db.Table("users").Where("id = ? OR merged_into = ?", kept, kept).Pluck("id", &ids).Error)
	err = errors.Join(err, db.Where("user_id IN ?", ids).Order("id DESC").Limit(20).Find(&page).Error)

	require.NoError(t, err)
	require.Len(t, page, 2)
}
