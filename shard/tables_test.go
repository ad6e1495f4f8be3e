package shard_test

import (
	"context"
	"database/sql"
	"fmt"
	"hash/crc32"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"
	"gorm.io/gorm/logger"

	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard"
)

type Ticket struct {
	ID     int64
	UserID int64
	No     orderno.ID `gorm:"uniqueIndex"`
	Code   *string    `gorm:"size:10;uniqueIndex:one_code"`
	Small  int32
	Ratio  float64
	Notes  []Note `gorm:"foreignKey:TicketNo;references:No;constraint:OnDelete:CASCADE"`
}

type Note struct {
	ID       int64
	TicketNo orderno.ID
	Slug     *string `gorm:"size:10;unique"`
}

func ticketTables() []shard.Table {
	return []shard.Table{
		{Model: &Note{}, Numbers: []string{"id"}, Parents: []string{"ticket_no"}, PerShard: []string{"slug"}},
		{Model: &Ticket{}, Key: "user_id", Numbers: []string{"no"}, PerShard: []string{"id", "one_code"}},
	}
}

func TestTablesThatCannotBeShardedAreRefused(t *testing.T) {
	t.Parallel()
	w := planWorld(t, onSQLite, false)
	numbers, perShard := []string{"id", "no"}, []string{"one_code"}
	for want, table := range map[string]shard.Table{
		`no column "owner"`:            {Key: "owner", Numbers: numbers},
		`no column "Notes"`:            {Key: "user_id", Numbers: numbers, Parents: []string{"Notes"}},
		`auto-increment column "id"`:   {Key: "user_id", Numbers: []string{"no"}, PerShard: perShard},
		`unique key "one_code"`:        {Key: "user_id", Numbers: numbers},
		`"small" is too narrow`:        {Key: "user_id", Numbers: []string{"small"}},
		`"code" is too narrow`:         {Key: "user_id", Numbers: []string{"code"}},
		`"ratio" has the type float`:   {Key: "ratio"},
		`set Layout.HashKeys`:          {Key: "code"},
		`declared twice`:               {Key: "id", Numbers: numbers},
		`no column carries`:            {},
		`PerShard names "nonexistent"`: {Key: "user_id", Numbers: numbers, PerShard: []string{"code", "nonexistent"}},
	} {
		table.Model = &Ticket{}
		w.cfg.Tables = []shard.Table{table}
		err := w.install(t)
		requireRefused(t, err, shard.ErrInvalidTable, "tickets")
		require.ErrorContains(t, err, want)
	}
	w.cfg.Tables = append(shopTables(), shopTables()[0])
	require.ErrorContains(t, w.install(t), "listed twice")
	w.cfg.Tables = []shard.Table{{Model: 5}}
	require.ErrorIs(t, w.install(t), shard.ErrInvalidTable)
}

func TestBadConfigsAreRefused(t *testing.T) {
	t.Parallel()
	good := shard.Shard{Name: "a", Dialector: onSQLite.open(onSQLite.newDSN(t))}
	for want, cfg := range map[string]shard.Config{
		"no shards":      {},
		"no Dialector":   {Shards: []shard.Shard{{Name: "a"}}},
		"shard name":     {Shards: []shard.Shard{{Name: "a b", Dialector: good.Dialector}}},
		"the suffix":     {Shards: []shard.Shard{{Name: "a", Suffix: "`;", Dialector: good.Dialector}}},
		"two shards":     {Shards: []shard.Shard{good, good}},
		"one kind":       {Shards: []shard.Shard{good, {Name: "b", Dialector: onMySQL.open("/shop")}}},
		"no Model":       {Shards: []shard.Shard{good}, Tables: []shard.Table{{}}},
		"negative":       {Shards: []shard.Shard{good}, MaxFanOut: -1},
		"the Generator":  {Shards: []shard.Shard{good}, Generator: newGenerator(t, orderno.Layout{}), Layout: orderno.Layout{GeneLast: true}},
		"the DSN's form": {Shards: []shard.Shard{{Name: "a", Dialector: onMySQL.open("root:hunter2/shop")}}},
	} {
		_, err := shard.New(cfg)
		require.ErrorIs(t, err, shard.ErrInvalidConfig)
		require.ErrorContains(t, err, want)
		require.NotContains(t, err.Error(), "hunter2")
	}
}

func TestPerShardKeysAndCascades(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, e engine) {
		w := planWorld(t, e, true)
		w.gormCfg = gorm.Config{TranslateError: true, IgnoreRelationshipsWhenMigrating: true}
		w.cfg.Tables = ticketTables()
		require.NoError(t, w.install(t))
		for range 2 {
			require.NoError(t, w.cluster.AutoMigrate(t.Context()))
		}
		ticket := func(user int64, code, slug string) *Ticket {
			return &Ticket{UserID: user, Code: &code, Notes: []Note{{Slug: &slug}}}
		}
		first, second := ticket(1, "c", "s"), ticket(2, "c", "s")
		require.NoError(t, w.db.Create(first).Error)
		require.NoError(t, w.db.Create(second).Error)
		require.Equal(t, first.ID, second.ID)

		// User 5 shares user 1's shard. Neither of these may take over user 1's row.
		require.ErrorIs(t, w.db.Create(ticket(5, "d", "s")).Error, gorm.ErrDuplicatedKey)
		requireRefused(t, w.db.Clauses(clause.OnConflict{UpdateAll: true}).Create(ticket(5, "c", "t")).Error, shard.ErrKeyChange, "tickets")
		require.NoError(t, w.db.First(&Note{}, "ticket_no = ?", first.No).Error)

		require.NoError(t, w.db.Model(first).Where("no = ?", first.No).Update("small", 1).Error, "with its notes loaded")
		requireRefused(t, w.db.Where("user_id IN (1, 2)").FindInBatches(&[]Ticket{}, 1, func(q, int) error { return nil }).Error,
			shard.ErrCannotMerge, "tickets")
		if batch := []Ticket{{UserID: 17}, {UserID: 3}}; e.name == "mysql" {
			requireRefused(t, w.db.Create(&batch).Error, shard.ErrCannotMerge, "tickets")
		}

		require.NoError(t, w.db.Where("user_id = 1").Delete(&Ticket{}).Error)
		require.ErrorIs(t, w.db.First(&Note{}, first.Notes[0].ID).Error, gorm.ErrRecordNotFound)

		statements, err := w.cluster.DDL("db0")
		require.NoError(t, err)
		empty := e.plain(t, e.newDSN(t), gorm.Config{})
		for _, statement := range statements {
			require.NoError(t, empty.Exec(statement).Error)
		}

		w.cfg.Tables, w.gormCfg.IgnoreRelationshipsWhenMigrating = w.cfg.Tables[1:], false
		require.NoError(t, w.install(t))
		requireRefused(t, w.cluster.AutoMigrate(t.Context()), shard.ErrInvalidTable, "tickets")
	})
}

type Cart struct {
	No    string `gorm:"primaryKey;size:19"`
	Guest string `gorm:"size:36;index"`
	Extra sql.NullInt64
}

func (Cart) TableName() string { return "guest_cart" }

func cartWorld(t *testing.T, e engine) *world {
	w := planWorld(t, e, true)
	w.cfg.Generator = newGenerator(t, orderno.Layout{HashKeys: true})
	w.cfg.Tables = append(shopTables(), shard.Table{Model: &Cart{}, Key: "guest", Numbers: []string{"no", "extra"}})
	return w
}

func TestStringKeysAndTextNumbers(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, e engine) {
		w := cartWorld(t, e).start(t)
		for _, guest := range []string{"3f2b8c1e-7a4d-4e9b-b6c2-5d8e1f0a9c37", "ada", "ADA", "adà", "42", "o'neil", "北京"} {
			carts := []Cart{{Guest: guest}, {Guest: guest}}
			require.NoError(t, w.db.Create(&carts).Error)
			home := int(crc32.ChecksumIEEE([]byte(guest)) % 4)
			require.NoError(t, w.direct(t, home).Table(fmt.Sprint("guest_cart_0", home)).Take(&Cart{}, "guest = ?", guest).Error)
			place, err := w.cluster.ByStringKey(t.Context(), guest)
			require.NoError(t, err)
			require.Equal(t, fmt.Sprint("db", home), place.Shard)

			var found []Cart
			require.NoError(t, w.db.Order("no").Find(&found, "guest = ?", guest).Error)
			require.Equal(t, carts, found)
			// MySQL by itself would compare floats, and find the neighbouring number too.
			id, err := orderno.Parse(carts[1].No)
			require.NoError(t, err)
			require.NoError(t, w.db.Find(&found, "no = ?", id).Error)
			require.Equal(t, carts[1:], found)
			require.NoError(t, w.db.First(&Cart{}, "extra = ?", carts[0].Extra).Error)
		}
		var guests []string
		require.NoError(t,
			w.db.Model(&Cart{}).Where("guest IN (?, 'o''neil', ?)", 42, "ADA").Distinct().Order("guest").Pluck("guest", &guests).Error)
		require.Equal(t, []string{"42", "ADA", "o'neil"}, guests)
		requireRefused(t, w.db.Create(&Cart{Guest: "ada "}).Error, shard.ErrNoShardKey, "guest_cart")

		order := w.order(t, 42)
		require.NoError(t, w.db.First(&Order{}, "user_id = '42' AND order_no = ?", order.OrderNo).Error)
	})
}

func TestMySQLColumnsThatWouldMisrouteAreRefused(t *testing.T) {
	t.Parallel()
	w := cartWorld(t, onMySQL).start(t)
	for _, change := range []string{
		"guest_cart_01 MODIFY guest VARCHAR(36)", "guest_cart_01 MODIFY guest VARCHAR(36) COLLATE utf8mb4_bin",
		"guest_cart_01 MODIFY no VARCHAR(18)", "items_01 MODIFY order_no INT",
	} {
		require.NoError(t, w.direct(t, 1).Exec("ALTER TABLE "+change).Error)
		var refusal *shard.RefusalError
		require.ErrorAs(t, w.install(t), &refusal, change)
		fix, _, _ := strings.Cut(strings.TrimPrefix(refusal.Remedy, "run "), ";")
		require.NoError(t, w.direct(t, 1).Exec(fix).Error)
		require.NoError(t, w.install(t))
	}
}

// ddlLog notes the statements that change a schema.
type ddlLog struct {
	logger.Interface
	statements []string
}

func (l *ddlLog) Trace(_ context.Context, _ time.Time, statement func() (string, int64), _ error) {
	if sql, _ := statement(); strings.HasPrefix(sql, "ALTER") || strings.HasPrefix(sql, "CREATE") || strings.HasPrefix(sql, "DROP") {
		l.statements = append(l.statements, sql)
	}
}

func TestAutoMigrateAddsWhatIsMissingAndNothingElse(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, e engine) {
		w := cartWorld(t, e)
		w.cfg.Tables = w.cfg.Tables[1:] // GORM rebuilds any SQLite table that has a decimal(10,2)
		if e.name == "mysql" {
			w.cfg.Tables = append(w.cfg.Tables, shopTables()[0])
		}
		w.start(t)
		require.NoError(t, w.direct(t, 3).Exec("ALTER TABLE items_03 DROP COLUMN qty").Error)
		log := &ddlLog{Interface: logger.Discard}
		w.db.Logger = log
		require.NoError(t, w.cluster.AutoMigrate(t.Context()))
		require.Len(t, log.statements, 1)
		require.Contains(t, log.statements[0], "ALTER TABLE `items_03` ADD `qty`")
	})
}

func TestNumbersAreInsertedWhateverIsSelected(t *testing.T) {
	t.Parallel()
	w := newWorld(t, onSQLite)
	for _, db := range []*gorm.DB{w.db.Select("UserID"), w.db.Omit("OrderNo", "status")} {
		db = db.Session(&gorm.Session{})
		order := Order{UserID: 1}
		require.NoError(t, db.Create(&order).Error)
		require.NoError(t, w.db.First(&Order{}, order.OrderNo).Error)

		original := order.OrderNo
		require.NoError(t, db.Create(&order).Error, "leaving the id out makes a copy")
		require.NotEqual(t, original, order.OrderNo)
	}
}

type Device struct {
	No    orderno.ID `gorm:"primaryKey"`
	Owner []byte     `gorm:"type:binary(4)"`
	Tags  []Tag      `gorm:"many2many:device_tags"`
}

type Tag struct{ ID int64 }

type DeviceTag struct {
	DeviceNo orderno.ID `gorm:"primaryKey"`
	TagID    int64      `gorm:"primaryKey"`
}

func TestBinaryKeysAndManyToMany(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, e engine) {
		w := cartWorld(t, e)
		w.cfg.Tables = []shard.Table{{Model: &Device{}, Key: "owner", Numbers: []string{"no"}},
			{Model: &DeviceTag{}, Parents: []string{"device_no"}}}
		w.start(t)
		require.NoError(t, w.db.AutoMigrate(&Tag{}))
		require.NoError(t, w.db.Create(&[]Tag{{1}, {2}}).Error)
		for _, owner := range []string{"abc", "abcde"} {
			requireRefused(t, w.db.Create(&Device{Owner: []byte(owner)}).Error, shard.ErrNoShardKey, "devices")
		}
		device := Device{Owner: []byte("\xff\x00a "), Tags: []Tag{{1}}}
		require.NoError(t, w.db.Create(&device).Error)
		require.NoError(t, w.db.Model(&device).Association("Tags").Append(&Tag{2}))
		var found Device
		require.NoError(t, w.db.Preload("Tags").First(&found, "owner = ?", device.Owner).Error)
		require.Equal(t, device, found)
	})
}
