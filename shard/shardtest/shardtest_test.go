package shardtest_test

import (
	"errors"
	"fmt"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/driver/mysql"
	"gorm.io/gorm"

	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard"
	"github.com/shardgene/shardgene/shard/shardtest"
)

type User struct {
	ID     int64
	Orders []Order
}

type Order struct {
	ID     orderno.ID
	UserID int64
	Ref    *string `gorm:"size:20;uniqueIndex"`
}

func tables() []shard.Table {
	return []shard.Table{{Model: &Order{}, Key: "user_id", Numbers: []string{"id"}, Lookups: []string{"ref"}}}
}

func checkout(db *gorm.DB) error {
	return db.Transaction(func(tx *gorm.DB) error {
		return errors.Join(tx.Create(&User{ID: 6}).Error, tx.Create(&Order{UserID: 6, Ref: new("pi_1")}).Error)
	})
}

func TestItRoutesAndRefusesAsProductionDoes(t *testing.T) {
	app := shardtest.Open(t, shard.Config{Tables: tables()}, &User{})
	order := Order{UserID: 37, Ref: new("pi_0")}
	require.NoError(t, app.DB.Create(&order).Error)
	require.NoError(t, app.DB.First(&Order{}, "ref = 'pi_0'").Error)
	place, err := app.Cluster.ByNumber(t.Context(), order.ID)
	require.NoError(t, err)
	require.Equal(t, "db1", place.Shard)
	require.ErrorIs(t, app.DB.Find(&[]Order{}).Error, shard.ErrNoShardKey)
	require.ErrorIs(t, checkout(app.DB), shard.ErrCrossShardWrite)
}

func TestItTakesTheApplicationsOwnConfig(t *testing.T) {
	production := mysql.Open("shop@unix(/nowhere)/shop")
	layout, err := orderno.LayoutFor(6)
	require.NoError(t, err)
	cfg := shard.Config{
		Layout: layout, Tables: tables(), AtomicCommit: true, AutoScatter: true,
		Shards:   []shard.Shard{{Name: "east", Dialector: production}, {Name: "west", Dialector: production}},
		Replicas: map[string][]gorm.Dialector{"east": {production}},
	}
	app := shardtest.Open(t, cfg, &User{})
	require.NoError(t, checkout(app.DB))
	require.EqualValues(t, 1, app.DB.Find(&[]Order{}).RowsAffected)
	require.Equal(t, "west", app.Cluster.Stats().Shards[1].Shard)
	require.Equal(t, 6, app.Generator.Layout().GeneBits)
	require.Same(t, production, cfg.Shards[0].Dialector)
	require.Zero(t, shardtest.Open(t, cfg, &User{}).DB.Find(&[]Order{}).RowsAffected, "each call has databases of its own")
}

// failing keeps the message that would have failed a test.
type failing struct {
	testing.TB
	message chan string
}

func (f failing) Fatalf(format string, args ...any) {
	f.message <- fmt.Sprintf(format, args...)
	runtime.Goexit()
}

func TestAWrongConfigFailsTheTest(t *testing.T) {
	f := failing{t, make(chan string)}
	go shardtest.Open(f, shard.Config{Tables: []shard.Table{{Model: &Order{}, Key: "buyer_id"}}})
	require.Contains(t, <-f.message, `the model has no column "buyer_id"`)
}
