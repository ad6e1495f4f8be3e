package shard_test

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard"
)

// A shop whose numbers are all text: a purchase's is SO…, a credit's has only digits, and a part's is plainly decimal.

type Purchase struct {
	No      string `gorm:"primaryKey;size:32"`
	UserID  int64
	Ref     *string `gorm:"size:20;uniqueIndex"`
	Cents   int64
	Parts   []Part   `gorm:"foreignKey:PurchaseNo"`
	Credits []Credit `gorm:"foreignKey:Against"`
}

type Part struct {
	No         string `gorm:"primaryKey;size:20"`
	PurchaseNo string `gorm:"size:32;index"`
	UserID     int64
}

type Credit struct {
	No      string `gorm:"primaryKey;size:32"`
	Against string `gorm:"size:32;index"`
	UserID  int64
}

func purchaseFormat() orderno.Format {
	return orderno.Format{Prefix: "SO", Dated: true, Zone: "+14:00", CheckDigit: true}
}

// purchaseTables gives the children a key only if they need one, for old numbers.
func purchaseTables(old bool) []shard.Table {
	tables := []shard.Table{
		{Model: &Purchase{}, Key: "user_id", Numbers: []string{"no"}, Lookups: []string{"ref"},
			Formats: map[string]orderno.Format{"No": purchaseFormat()}},
		{Model: &Part{}, Numbers: []string{"no"}, Parents: []string{"purchase_no"}},
		{Model: &Credit{}, Numbers: []string{"no"}, Parents: []string{"against"},
			Formats: map[string]orderno.Format{"no": {Dated: true, CheckDigit: true}}},
	}
	if old {
		tables[0].Lookups, tables[1].Key, tables[2].Key = []string{"ref", "no"}, "user_id", "user_id"
	}
	return tables
}

func withoutFormats(tables []shard.Table) []shard.Table {
	for i := range tables {
		tables[i].Formats = nil
	}
	return tables
}

func purchaseWorld(t *testing.T, e engine, suffixes, old bool) *world {
	w := planWorld(t, e, suffixes)
	if w.cfg.Tables = purchaseTables(old); old {
		w.cfg.OldBelow, w.cfg.AutoScatter = 1<<40, true
	}
	return w
}

func (w *world) purchase(t *testing.T, user int64, no string) Purchase {
	t.Helper()
	p := Purchase{No: no, UserID: user, Cents: user, Parts: []Part{{UserID: user}, {UserID: user}}, Credits: []Credit{{UserID: user}}}
	require.NoError(t, w.db.Create(&p).Error)
	return p
}

func (w *world) catalogFormat(t *testing.T) (format int) {
	require.NoError(t, w.direct(t, 1).Raw("SELECT MIN(format) FROM shardgene_shards").Scan(&format).Error)
	return format
}

// mistyped returns a number as a customer may give it, which is often rightly.
func mistyped(random *rand.Rand, no string) string {
	at := random.IntN(len(no) - 1)
	spellings := []string{
		no, no, no, no, strings.ToLower(no), no + " ", no[:at] + "7" + no[at+1:],
		no[:at] + no[at+1:], no[:at] + no[at+1:at+2] + no[at:at+1] + no[at+2:],
		no + "0", "RF" + no[2:], no[2:], no[:at] + "x" + no[at:],
	}
	return spellings[random.IntN(len(spellings))]
}

func purchaseCalls(a, b string, cents int64) map[string]call {
	found := func(db *gorm.DB) (any, error) {
		var rows []Purchase
		byNo := func(db *gorm.DB) *gorm.DB { return db.Order("no") }
		return &rows, db.Preload("Parts", byNo).Preload("Credits", byNo).Order("purchases.no DESC").Find(&rows).Error
	}
	changed := func(db *gorm.DB) (any, error) { return db.RowsAffected, db.Error }
	return map[string]call{
		"by number": func(db *gorm.DB) (any, error) { return found(db.Where("no = ?", a)) },
		"literal":   func(db *gorm.DB) (any, error) { return found(db.Where("no = '" + a + "'")) },
		"in":        func(db *gorm.DB) (any, error) { return found(db.Where("no IN ?", []string{a, b})) },
		"wide": func(db *gorm.DB) (any, error) {
			return found(db.Where("no = ?", strings.NewReplacer("0", "０", "O", "Ö").Replace(a)))
		},
		"by ref": func(db *gorm.DB) (any, error) { return found(db.Where("ref = ?", fmt.Sprint(cents-1))) },
		"a page": func(db *gorm.DB) (any, error) { return found(scatter(db).Where("no < ?", a).Offset(2).Limit(5)) },
		"joined": func(db *gorm.DB) (any, error) {
			return found(db.Joins("JOIN credits c ON c.against = purchases.no").Where("c.no = ? OR c.against = ?", b, a))
		},
		"children": func(db *gorm.DB) (any, error) {
			var nos []string
			return &nos, db.Model(&Part{}).Where("purchase_no IN ?", []string{a, b}).Order("purchase_no, no").Pluck("no", &nos).Error
		},
		"update": func(db *gorm.DB) (any, error) {
			return changed(db.Model(&Purchase{No: a}).Updates(Purchase{Cents: cents, Ref: new(fmt.Sprint(cents))}))
		},
		"save in a transaction": func(db *gorm.DB) (any, error) {
			var p Purchase
			return &p, db.Transaction(func(tx *gorm.DB) error {
				if err := tx.Clauses(clause.Locking{Strength: "UPDATE"}).First(&p, "no = ?", a).Error; err != nil {
					return err
				}
				p.Cents++
				return tx.Save(&p).Error
			})
		},
		"delete": func(db *gorm.DB) (any, error) {
			return changed(db.Delete(&Credit{}, "against = ? AND user_id % 3 = 0", a))
		},
	}
}

func TestFormattedNumbersAnswerAsOneDatabase(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, e engine) {
		for _, old := range []bool{false, true} {
			t.Run(fmt.Sprint("old numbers and suffixes: ", old), func(t *testing.T) {
				w := purchaseWorld(t, e, old, old)
				w.gormCfg.PrepareStmt = old
				for i := range w.cfg.Shards {
					w.cfg.Shards[i].Pool.MaxOpen = 1 // so that every transaction fills its pool
				}
				w.start(t)
				one := e.plain(t, e.newDSN(t), w.gormCfg)
				require.NoError(t, one.AutoMigrate(&Purchase{}, &Part{}, &Credit{}))
				var numbers []string
				for user := int64(1); user <= 24; user++ {
					var own string
					switch {
					case user%4 == 0: // from before the column had its format
						own = no(user, 0).String()
					case user%4 == 1 && old: // as long as a formatted one
						own = fmt.Sprintf("SO20240101%020d", user<<12+1<<55)
					}
					p := w.purchase(t, user, own)
					require.NoError(t, one.Create(&p).Error)
					numbers = append(numbers, p.No, p.No, p.Credits[0].No)
				}
				random, hits := rand.New(rand.NewPCG(19, 0)), 0
				draw := func() string { return mistyped(random, numbers[random.IntN(len(numbers))]) }
				for round := range int64(60) {
					a, b := draw(), draw()
					calls := purchaseCalls(a, b, round+100)
					for _, name := range slices.Sorted(maps.Keys(calls)) {
						want, wantErr := calls[name](one)
						got, err := calls[name](w.db)
						require.Equal(t, errorClass(wantErr), errorClass(err), "%s %q %q", name, a, b)
						require.Equal(t, want, got, "%s %q %q", name, a, b)
						if rows, ok := want.(*[]Purchase); ok && name == "by number" {
							hits += len(*rows)
						}
					}
				}
				require.Greater(t, hits, 10)
				require.Less(t, hits, 50)
			})
		}
	})
}

func sum(counts []int64) int64 { return counts[0] + counts[1] + counts[2] + counts[3] }

func TestAFormattedNumberCostsOneQuery(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, e engine) {
		for _, old := range []bool{false, true} {
			w := purchaseWorld(t, e, false, old).start(t)
			w.cluster.DrawFrom(newGenerator(t, orderno.Layout{}))
			p := w.purchase(t, 37, "")
			require.Regexp(t, `^SO20260302\d{20}$`, p.No, "it is already the next day in that zone")
			require.Regexp(t, `^20260301\d{20}$`, p.Credits[0].No)
			require.Len(t, p.Parts[0].No, 19)
			id, err := purchaseFormat().Parse(orderno.Layout{}, p.No)
			require.NoError(t, err)
			require.Equal(t, 5, orderno.Layout{}.Gene(id))
			for _, typed := range []string{p.No, strings.ToLower(p.No)} {
				require.Equal(t, []int64{0, 1, 0, 0}, w.asked(func() { require.NoError(t, w.db.Find(&[]Purchase{}, "no = ?", typed).Error) }))
				require.Equal(t, []int64{0, 1, 0, 0}, w.asked(func() { require.NoError(t, w.db.Find(&[]Part{}, "purchase_no = ?", typed).Error) }))
			}
			asked := w.asked(func() { require.ErrorIs(t, w.db.First(&Purchase{}, "no = ?", p.No[:29]).Error, gorm.ErrRecordNotFound) })
			require.True(t, old || sum(asked) == 1, asked)

			values := map[string]any{"user_id": 6}
			require.NoError(t, w.db.Model(&Purchase{}).Create(values).Error)
			require.Len(t, values["no"], 30)
			requireRefused(t, w.db.Create(&Purchase{No: p.No, UserID: 6}).Error, shard.ErrGeneMismatch, "purchases")

			first, last, err := orderno.Layout{}.Between(testTime, testTime.Add(time.Second))
			low, lowErr := purchaseFormat().Text(orderno.Layout{}, first)
			high, highErr := purchaseFormat().Text(orderno.Layout{}, last)
			require.NoError(t, errors.Join(err, lowErr, highErr))
			require.EqualValues(t, 2, scatter(w.db).Find(&[]Purchase{}, "no BETWEEN ? AND ?", low, high).RowsAffected)
		}
	})
}

func TestAChildMayHoldItsParentsNumberAsItWasTyped(t *testing.T) {
	t.Parallel()
	w := purchaseWorld(t, onMySQL, false, false).start(t)
	early, late := w.purchase(t, 1, ""), w.purchase(t, 2, "")
	require.NoError(t, w.db.Create(&Part{PurchaseNo: strings.ToLower(early.No)}).Error)
	var parents []string
	require.NoError(t, scatter(w.db).Model(&Part{}).Order("purchase_no, no").Pluck("purchase_no", &parents).Error)
	require.Equal(t, []string{early.No, early.No, strings.ToLower(early.No), late.No, late.No}, parents)
}

func TestFormatsBeginInARollingDeploy(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, e engine) {
		for _, old := range []bool{false, true} {
			before := purchaseWorld(t, e, false, old)
			withoutFormats(before.cfg.Tables)
			plain := before.start(t).purchase(t, 1, "")
			require.Equal(t, 3, before.catalogFormat(t), "only look-ups are on")
			if !old {
				text, err := purchaseFormat().Text(orderno.Layout{}, no(1, 0))
				require.NoError(t, err)
				requireRefused(t, before.db.Create(&Purchase{No: text, UserID: 1}).Error, shard.ErrNoShardKey, "purchases")
			}

			tool := before.again()
			tool.cfg.Tables = []shard.Table{{Name: "purchases", Key: "user_id",
				Numbers: []string{"no"}, Formats: map[string]orderno.Format{"no": {Prefix: "TRY"}}}}
			require.NoError(t, tool.install(t))
			require.Equal(t, 3, before.catalogFormat(t), "a tool switches nothing on")

			after := before.again()
			after.cfg.Tables = purchaseTables(old)
			require.NoError(t, after.install(t))
			formatted := after.purchase(t, 2, "")
			require.Equal(t, 7, after.catalogFormat(t))
			var definition string
			require.NoError(t, after.direct(t, 3).Raw("SELECT definition FROM shardgene_tables WHERE name = 'purchases'").Scan(&definition).Error)
			require.Equal(t, "key=user_id numbers=no parents=; no: v1 prefix=SO dated=true zone_minutes=840 check_digit=true", definition)

			// The first has not read the catalog since.
			for _, instance := range []*world{before, after} {
				for _, p := range []Purchase{plain, formatted, after.purchase(t, 3, ""), after.purchase(t, 4, "")} {
					var found Purchase
					require.NoError(t, instance.db.Preload("Parts").First(&found, "no = ?", p.No).Error)
					require.Len(t, found.Parts, 2)
				}
			}
			require.NoError(t, before.cluster.AutoMigrate(t.Context()), "it looks at the tables again, and may keep its config")
			require.NoError(t, before.db.Create(&Part{PurchaseNo: formatted.No, UserID: 2}).Error)

			other := purchaseTables(old)
			other[0].Formats = map[string]orderno.Format{"no": {Prefix: "PO"}}
			for _, tables := range [][]shard.Table{withoutFormats(purchaseTables(old)), other} {
				late := before.again()
				late.cfg.Tables = tables
				err := late.install(t)
				require.ErrorIs(t, err, shard.ErrCatalog)
				require.ErrorContains(t, err, "a format is permanent")
			}
		}
	})
}

type Voucher struct {
	No     string `gorm:"size:32"`
	UserID int64
}

func TestARefusedStartRecordsNoFormat(t *testing.T) {
	t.Parallel()
	before := purchaseWorld(t, onSQLite, false, true)
	withoutFormats(before.cfg.Tables)
	old := before.start(t).purchase(t, 3, fmt.Sprintf("SO%019d", no(2, 0)))
	likeOld := map[string]orderno.Format{"no": {Prefix: "SO"}}
	for _, c := range []struct {
		cause  string
		change func(*world)
	}{
		{"choose formats that no old number has", func(w *world) { w.cfg.Tables[0].Formats = likeOld }},
		{"choose formats that no old number has", func(w *world) {
			w.cfg.Tables = append(withoutFormats(w.cfg.Tables),
				shard.Table{Model: &Voucher{}, Key: "user_id", Numbers: []string{"no"}, Formats: likeOld})
		}},
		{"swapped DSNs", func(w *world) { w.dsns[2], w.dsns[3] = w.dsns[3], w.dsns[2] }},
		{"only while every shard is up", func(w *world) {
			w.dsns[3] = filepath.Join(t.TempDir(), "db")
			require.NoError(t, os.WriteFile(w.dsns[3], []byte(strings.Repeat("no database", 100)), 0o600))
		}},
	} {
		refused := before.again()
		refused.cfg.Tables = purchaseTables(true)
		c.change(refused)
		require.ErrorContains(t, refused.install(t), c.cause)
		require.Equal(t, 3, before.catalogFormat(t))
		require.NoError(t, before.again().install(t))
	}
	after := before.again()
	after.cfg.Tables = purchaseTables(true)
	require.NoError(t, after.install(t))
	require.NoError(t, after.db.First(&Purchase{}, "no = ?", old.No).Error)
}

func TestOfTwoFormatsThatStartTogetherOneWins(t *testing.T) {
	t.Parallel()
	before := purchaseWorld(t, onMySQL, false, false)
	withoutFormats(before.cfg.Tables)
	before.start(t)
	var started atomic.Int64
	var wg sync.WaitGroup
	for _, prefix := range []string{"A", "B", "C", "D"} {
		w := before.again()
		w.cfg.Tables = withoutFormats(purchaseTables(false))
		w.cfg.Tables[0].Formats = map[string]orderno.Format{"no": {Prefix: prefix}}
		wg.Go(func() {
			if err := w.install(t); err == nil {
				started.Add(1)
			} else {
				assert.ErrorContains(t, err, "a format is permanent")
			}
		})
	}
	wg.Wait()
	definitions := map[string]bool{}
	for i := range before.dsns {
		var definition string
		require.NoError(t, before.direct(t, i).Raw("SELECT definition FROM shardgene_tables WHERE name = 'purchases'").Scan(&definition).Error)
		definitions[definition] = true
	}
	require.EqualValues(t, 1, started.Load())
	require.Len(t, definitions, 1)
}

func TestATypoSendsNoWriteToAnotherShard(t *testing.T) {
	t.Parallel()
	w := purchaseWorld(t, onSQLite, false, false).start(t)
	good := w.purchase(t, 1, "").No
	for i := len("SO"); i < len(good); i++ {
		typo := good[:i] + string('0'+(good[i]-'0'+1)%10) + good[i+1:]
		changed := w.db.Model(&Purchase{}).Where("no IN ?", []string{good, typo, "2026030122001412341234567890"}).Update("cents", i)
		require.NoError(t, changed.Error, typo)
		require.EqualValues(t, 1, changed.RowsAffected)
		requireRefused(t, w.db.Create(&Part{PurchaseNo: typo}).Error, shard.ErrNoShardKey, "parts")
	}
}

type integerInGo struct {
	No orderno.ID `gorm:"type:varchar(32)"`
}

type narrowPart struct {
	No         string `gorm:"primaryKey;size:20"`
	PurchaseNo string `gorm:"size:20"`
}

func TestFormatsThatTheTablesCannotHoldAreRefused(t *testing.T) {
	t.Parallel()
	w := planWorld(t, onMySQL, false)
	formats := func(column string, f orderno.Format) map[string]orderno.Format {
		return map[string]orderno.Format{column: f}
	}
	for cause, tables := range map[string][]shard.Table{
		"not among its numbers": {{Model: &Part{}, Parents: []string{"purchase_no"},
			PerShard: []string{"no"}, Formats: formats("purchase_no", purchaseFormat())}},
		"capitals A to Z":             {{Model: &Purchase{}, Numbers: []string{"no"}, Formats: formats("no", orderno.Format{Prefix: "so"})}},
		"is not text":                 {{Model: &Item{}, Numbers: []string{"id"}, Formats: formats("id", purchaseFormat())}},
		"but is not text":             {{Model: &integerInGo{}, Numbers: []string{"no"}, Formats: formats("no", purchaseFormat())}},
		"a string of size 30 or more": {{Model: &Part{}, Numbers: []string{"no"}, Formats: formats("no", purchaseFormat())}},
		`"purchase_no" cannot hold a fo`: {purchaseTables(false)[0], {Model: &narrowPart{}, Numbers: []string{"no"},
			Parents: []string{"purchase_no"}, References: map[string]string{"purchase_no": "purchases.no"}}},
	} {
		w.cfg.Tables = tables
		err := w.install(t)
		require.ErrorIs(t, err, shard.ErrInvalidTable)
		require.ErrorContains(t, err, cause)
	}

	w.cfg.Tables = withoutFormats(purchaseTables(false))
	w.start(t)
	require.NoError(t, w.direct(t, 1).Exec("ALTER TABLE parts MODIFY purchase_no VARCHAR(20)").Error)
	wider := w.again()
	wider.cfg.Tables = purchaseTables(false)
	require.ErrorContains(t, wider.install(t), "ALTER TABLE `parts` MODIFY `purchase_no` VARCHAR(30)")
	require.NoError(t, w.again().install(t), "no shard has recorded the format")
}

func TestAFormattedNumberIsNeverCutOrMadeAnInteger(t *testing.T) {
	t.Parallel()
	w := purchaseWorld(t, onMySQL, false, false)
	w.cfg.Tables = append(w.cfg.Tables, shard.Table{Model: &Outbox{}, Parents: []string{"order_no"}})
	p := w.start(t).purchase(t, 1, "")
	requireRefused(t, w.db.Create(&Part{No: p.Credits[0].No, PurchaseNo: p.No}).Error, shard.ErrNoShardKey, "parts")
	for table, sql := range map[string]string{
		"outboxes": "INSERT INTO outboxes (order_no, topic) SELECT no, 'paid' FROM purchases WHERE user_id = 1",
		"parts":    "INSERT IGNORE INTO parts (no, purchase_no) SELECT no, no FROM purchases WHERE user_id = 1",
	} {
		requireRefused(t, w.db.Exec(sql).Error, shard.ErrUnsupported, table)
	}
	require.NoError(t, w.db.Exec("INSERT INTO credits (no, against) SELECT no, no FROM purchases WHERE user_id = 1").Error)
	require.NoError(t, w.db.First(&Credit{}, "no = ?", p.No).Error)
}

func TestTheReporterKnowsFormats(t *testing.T) {
	t.Parallel()
	db := onSQLite.plain(t, onSQLite.newDSN(t), gorm.Config{})
	require.NoError(t, db.AutoMigrate(&Purchase{}, &Part{}, &Credit{}))
	reporter, err := shard.NewReporter(shard.Config{Tables: purchaseTables(true)})
	require.NoError(t, errors.Join(err, db.Use(reporter)))
	text, err := purchaseFormat().Text(orderno.Layout{}, no(1, 0))
	require.NoError(t, err)
	require.NoError(t, db.Create(&Purchase{No: text, UserID: 1}).Error)
	require.NoError(t, db.Preload("Parts").First(&Purchase{}, "no = ?", text).Error)
	require.Empty(t, reporter.Findings())
}
