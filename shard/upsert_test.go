package shard_test

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	driver "github.com/go-sql-driver/mysql"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/shardgene/shardgene/shard"
)

// Wishlist is unique by its owner and name, which only the table knows of in the case of Code.
type Wishlist struct {
	ID     int64
	No     string  `gorm:"size:32"`
	UserID int64   `gorm:"uniqueIndex:one_name"`
	Name   string  `gorm:"size:80;uniqueIndex:one_name"`
	Code   *string `gorm:"size:10"`
	Visits int
	Wishes []Wish
}

type Wish struct {
	ID         int64
	WishlistID int64 `gorm:"uniqueIndex:one_sku"`
	SKU        int   `gorm:"uniqueIndex:one_sku"`
}

func wishlistWorld(t *testing.T, e engine, options string, numbers ...string) *world {
	w := planWorld(t, e, false)
	for i := range w.dsns {
		w.dsns[i] += options
	}
	w.cfg.Tables = []shard.Table{{Model: &Wishlist{}, Key: "user_id", Numbers: numbers},
		{Model: &Wish{}, Numbers: []string{"id"}, Parents: []string{"wishlist_id"}}}
	require.NoError(t, w.install(t))
	require.NoError(t, w.cluster.AutoMigrate(t.Context()))
	for i := range w.dsns {
		require.NoError(t, w.direct(t, i).Exec("CREATE UNIQUE INDEX one_code ON wishlists (user_id, code)").Error)
	}
	require.NoError(t, w.install(t))
	return w
}

func countVisit() clause.OnConflict {
	return clause.OnConflict{Columns: []clause.Column{{Name: "user_id"}, {Name: "name"}},
		DoUpdates: clause.AssignmentColumns([]string{"visits"})}
}

func TestAnUpsertGivesTheModelTheStoredID(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, e engine) {
		w := wishlistWorld(t, e, "", "id")
		first := Wishlist{UserID: 1, Name: "gifts"}
		asked := w.asked(func() { require.NoError(t, w.db.Clauses(countVisit()).Create(&first).Error) })
		if e.name == "mysql" {
			require.EqualValues(t, 1, sum(asked), "a new row costs no further query")
		}

		again := Wishlist{UserID: 1, Name: "gifts", Visits: 2, Wishes: []Wish{{SKU: 1}}}
		require.NoError(t, w.db.Clauses(countVisit()).Create(&again).Error)
		require.Equal(t, first.ID, again.ID)
		require.NoError(t, w.db.First(&Wish{}, "wishlist_id = ?", first.ID).Error)

		byMap := map[string]any{"user_id": 1, "name": "gifts", "visits": 3}
		require.NoError(t, w.db.Model(&Wishlist{}).Clauses(countVisit()).Create(byMap).Error)
		require.EqualValues(t, first.ID, byMap["id"])

		ignored := Wishlist{UserID: 1, Name: "gifts"}
		require.NoError(t, w.db.Clauses(clause.OnConflict{DoNothing: true}).Create(&ignored).Error)
		require.Zero(t, ignored.ID)

		require.Error(t, w.db.Create(&ignored).Error)
		require.Zero(t, ignored.ID, "or the First below would ask for it")
		require.NoError(t, w.db.First(&ignored, "user_id = 1").Error)

		// The row is committed after the transaction's snapshot, and the upsert does not change it.
		if e.name == "mysql" {
			require.NoError(t, w.db.Transaction(func(tx *gorm.DB) error {
				require.NoError(t, tx.Find(&[]Wishlist{}, "user_id = 2").Error)
				theirs, mine := Wishlist{UserID: 2}, Wishlist{UserID: 2}
				require.NoError(t, w.db.Create(&theirs).Error)
				require.NoError(t, tx.Clauses(countVisit()).Create(&mine).Error)
				require.Equal(t, theirs.ID, mine.ID)
				return nil
			}))
		}
	})
}

// hostile holds values that look like SQL, or like the errors that the plugin acts on.
func hostile() []string {
	return []string{
		"no such table", "shardgene: this shard does not own", "database is locked", "Error 1213 (40001): x", "UNIQUE constraint failed",
		`'); DROP TABLE wishlists; --`, `\' %s ? "`, "订单😀",
	}
}

func TestRandomUpsertsLeaveTheStoredNumbersInTheModels(t *testing.T) {
	t.Parallel()
	for name, how := range map[string]struct {
		engine
		options string
	}{"sqlite": {onSQLite, ""}, "mysql": {onMySQL, ""}, "clientFoundRows": {onMySQL, "&clientFoundRows=true"}} {
		t.Run(name, func(t *testing.T) {
			w, random := wishlistWorld(t, how.engine, how.options, "id", "no"), rand.New(rand.NewPCG(1, 2))
			met := 0
			for round := range 150 {
				conflict, skips := clause.Expression(clause.OnConflict{DoUpdates: countVisit().DoUpdates}), random.IntN(3) == 0
				if skips {
					conflict = clause.OnConflict{DoNothing: true}
				}
				if skips && how.name == "mysql" && random.IntN(2) == 0 {
					conflict = clause.Insert{Modifier: "IGNORE"}
				}
				batch := make([]Wishlist, 1+random.IntN(2)*random.IntN(5))
				for i := range batch {
					batch[i] = Wishlist{UserID: int64(1 + round/30*3 + random.IntN(3)),
						Name: hostile()[random.IntN(len(hostile()))], Visits: random.IntN(2)}
					if random.IntN(6) == 0 {
						batch[i].Name, batch[i].Code = fmt.Sprint(round, "-", i), new(fmt.Sprint(random.IntN(2)))
					}
				}
				db := nonAtomic(w.db).Session(&gorm.Session{SkipDefaultTransaction: random.IntN(2) == 0})
				stored := func(b Wishlist) (found Wishlist) {
					require.NoError(t, w.db.Where("user_id = ? AND (name = ? OR code = ?)", b.UserID, b.Name, b.Code).Find(&found).Error)
					return found
				}
				taken := map[int64]bool{}
				for _, b := range batch {
					taken[stored(b).ID] = true
				}
				result := db.Clauses(conflict).Create(&batch)
				require.NoError(t, result.Error)
				var added int64
				for _, b := range batch {
					want := stored(b)
					require.NotZero(t, want.ID)
					if !taken[want.ID] {
						taken[want.ID], added = true, added+1
					} else if met++; skips {
						want = Wishlist{}
					}
					require.Equal(t, []any{want.ID, want.No}, []any{b.ID, b.No}, "round %d: %+v", round, batch)
				}
				if skips && how.options == "" {
					require.Equal(t, added, result.RowsAffected)
				}
			}
			require.Greater(t, met, 50)
		})
	}
}

func TestADuplicateIsOneWhateverItsValueSays(t *testing.T) {
	t.Parallel()
	w := wishlistWorld(t, onMySQL, "", "id")
	require.NoError(t, w.db.Transaction(func(tx *gorm.DB) error {
		for _, name := range hostile() {
			require.NoError(t, tx.Create(&Wishlist{UserID: 1, Name: name}).Error)
			var failure *driver.MySQLError
			require.ErrorAs(t, tx.Create(&Wishlist{UserID: 1, Name: name}).Error, &failure, name)
			require.EqualValues(t, 1062, failure.Number)
		}
		return nil
	}))
	var stored int64
	require.NoError(t, w.db.Model(&Wishlist{}).Where("user_id = 1").Count(&stored).Error)
	require.Len(t, hostile(), int(stored))
}

// DailyVisit is unique by a column that rounds its value.
type DailyVisit struct {
	ID     int64
	UserID int64     `gorm:"uniqueIndex:one_day"`
	Day    time.Time `gorm:"type:date;uniqueIndex:one_day"`
	Visits int
}

func TestAnUpsertFindsItsRowByARoundedValue(t *testing.T) {
	t.Parallel()
	w := planWorld(t, onMySQL, false)
	w.cfg.Tables = []shard.Table{{Model: &DailyVisit{}, Key: "user_id", Numbers: []string{"id"}}}
	require.NoError(t, w.install(t))
	require.NoError(t, w.cluster.AutoMigrate(t.Context()))
	noon := time.Date(2026, 5, 1, 12, 0, 0, 0, time.UTC)
	first := DailyVisit{UserID: 1, Day: noon}
	require.NoError(t, w.db.Create(&first).Error)
	batch := []DailyVisit{{UserID: 1, Day: noon, Visits: 2}, {UserID: 1, Day: noon.AddDate(0, 0, 1)}}
	require.NoError(t, w.db.Clauses(countVisit()).Create(&batch).Error)
	require.Equal(t, first.ID, batch[0].ID)
	require.Greater(t, batch[1].ID, first.ID)
}

func TestWorkersThatSkipLockedRowsEachGetSome(t *testing.T) {
	t.Parallel()
	w := newAtomicWorld(t, func(*world) {})
	for i := range w.dsns {
		require.NoError(t, w.direct(t, i).Exec("CREATE INDEX queue ON orders (merchant_id)").Error)
	}
	for i := range 40 {
		require.NoError(t, w.db.Create(&Order{UserID: int64(1 + i%2), MerchantID: int64(i % 3)}).Error)
	}
	for range 2 {
		tx := scatter(w.db).Begin()
		defer tx.Rollback()
		var got []int64
		require.NoError(t,
			tx.Raw("SELECT order_no FROM orders FORCE INDEX (queue) WHERE merchant_id IN (1, 2) LIMIT 2 FOR UPDATE SKIP LOCKED").Scan(&got).Error)
		require.Len(t, got, 2)
	}
}

func TestAnUpsertNeverGivesAnotherRowsID(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, e engine) {
		w := wishlistWorld(t, e, "", "id")
		stored := []Wishlist{{UserID: 1, Name: "gifts", Code: new("G")}, {UserID: 1, Name: "books", Code: new("B")}}
		require.NoError(t, w.db.Create(&stored).Error)
		both := Wishlist{UserID: 1, Name: "gifts", Code: new("B"), Visits: 1}
		require.NoError(t, w.db.Clauses(countVisit()).Create(&both).Error)
		require.Equal(t, map[string]int64{"sqlite": stored[0].ID, "mysql": 0}[e.name],
			both.ID, "MySQL does not say which of the two it has changed")
		if e.name == "mysql" { // a changed and an unchanged row count as much as two new ones
			again := []Wishlist{{UserID: 1, Name: "Gifts"}, {UserID: 1, Name: "books"}}
			require.NoError(t, w.db.Clauses(clause.OnConflict{DoUpdates: clause.AssignmentColumns([]string{"name"})}).Create(&again).Error)
			require.Equal(t, []int64{stored[0].ID, stored[1].ID}, []int64{again[0].ID, again[1].ID})
		}
	})
}
