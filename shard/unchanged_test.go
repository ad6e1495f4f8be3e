package shard_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard"
)

// These are about a shop whose code knows nothing of shards.

func logWarnings(db *gorm.DB) *warnings {
	log := &warnings{Interface: logger.Discard}
	db.Logger = log
	return log
}

// page is a helper that several callers share.
func page[T any](query *gorm.DB) (rows []T, err error) {
	err = query.Order("1").Limit(3).Find(&rows).Error
	return rows, err
}

func TestAutoScatterAnswersAndStaysVisible(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, e engine) {
		w := planWorld(t, e, true)
		w.cfg.AutoScatter = true
		w.start(t)
		for user := range int64(8) {
			require.NoError(t, w.db.Create(&User{ID: user + 1}).Error)
			w.order(t, user+1)
		}
		log := logWarnings(w.db)
		for range 3 {
			first, err := page[Order](w.db)
			require.NoError(t, err)
			second, err := page[Order](w.db)
			require.NoError(t, err)
			require.Len(t, append(first, second...), 6)
			var count int64
			require.NoError(t, w.db.Transaction(func(tx *gorm.DB) error { return tx.Model(&Item{}).Count(&count).Error }))
			require.EqualValues(t, 16, count)

			// These say that they mean it, or have a key.
			require.NoError(t, errors.Join(scatter(w.db).Find(&[]Payment{}).Error, w.db.Find(&[]Order{}, "user_id IN (1, 2)").Error,
				w.db.Joins("JOIN users ON users.id = user_id").Find(&[]Order{}, "users.id = 5").Error))
		}
		require.Equal(t, map[string]int64{"orders": 6, "items": 3, "payments": 3, "outboxes": 0}, w.cluster.Stats().ScattersByTable)
		require.Len(t, log.lines, 3, "the helper has two callers")
		require.Regexp(t, `unchanged_test.go:\d+ \(from unchanged_test.go:\d+.*\): table "orders": the statement has no key`, log.lines[0])
		require.NotEqual(t, log.lines[0], log.lines[1])

		hot := shard.NoScatter(t.Context())
		requireRefused(t, w.db.WithContext(hot).Find(&[]Order{}).Error, shard.ErrNoShardKey, "orders")
		requireRefused(t, w.db.WithContext(hot).Joins("User").Find(&[]Order{}).Error, shard.ErrNoShardKey, "orders")
		requireRefused(t, w.db.WithContext(shard.NoScatter(shard.Scatter(t.Context()))).Find(&[]Order{}).Error, shard.ErrNoShardKey, "orders")
		require.NoError(t, w.db.WithContext(shard.Scatter(hot)).Find(&[]Order{}).Error)

		// It loosens no other rule.
		requireRefused(t, w.db.Create(&Order{}).Error, shard.ErrNoShardKey, "orders")
		requireRefused(t, w.db.Model(&Order{}).Where("status = 'new'").Update("status", "closed").Error, shard.ErrCrossShardWrite, "orders")
		closed := w.db.WithContext(shard.NonAtomicWrites(t.Context())).Model(&Order{}).Where("status = 'new'").Update("status", "closed")
		require.NoError(t, closed.Error)
		require.EqualValues(t, 8, closed.RowsAffected)
	})
}

func TestAutoScatterTakesNoPerShardIDForOneRow(t *testing.T) {
	t.Parallel()
	w := planWorld(t, onSQLite, false)
	w.cfg.AutoScatter, w.cfg.Tables = true, ticketTables()
	require.NoError(t, errors.Join(w.install(t), w.cluster.AutoMigrate(t.Context())))
	db, mine, theirs := w.db.WithContext(shard.NonAtomicWrites(t.Context())), Ticket{UserID: 1}, Ticket{UserID: 2}
	require.NoError(t, errors.Join(db.Create(&mine).Error, db.Create(&theirs).Error))
	require.Equal(t, mine.ID, theirs.ID)
	for _, err := range []error{db.First(&Ticket{}, mine.ID).Error,
		db.Delete(&mine).Error, db.Model(&[]Ticket{mine}).Update("code", "x").Error} {
		requireRefused(t, err, shard.ErrNoShardKey, "tickets")
	}
	for _, where := range []string{"1 = id", "id BETWEEN 1 AND 1", "id <= 1", "(code IS NULL AND id + 0 = 1)"} {
		requireRefused(t, db.Where(where).Delete(&Ticket{}).Error, shard.ErrNoShardKey, "tickets")
	}
	require.NoError(t, db.Delete(&mine, "user_id = 1").Error)
	require.EqualValues(t, 1, db.Order("id, no").Find(&[]Ticket{}, "user_id > 0").RowsAffected)
}

type Basket struct {
	ID, UserID int64
	Lines      []BasketLine `gorm:"foreignKey:Holder;constraint:-"`
}

type BasketLine struct{ ID, UserID, Holder, BasketID int64 }

func TestAutoScatterTakesNoCopyOfAPerShardIDEither(t *testing.T) {
	t.Parallel()
	w := planWorld(t, onSQLite, false)
	w.cfg.AutoScatter, w.cfg.Tables = true, []shard.Table{
		{Model: &Basket{}, Key: "user_id", PerShard: []string{"id"}}, {Model: &BasketLine{}, Key: "user_id", Numbers: []string{"id"}},
	}
	db := w.start(t).db.WithContext(shard.NonAtomicWrites(t.Context()))
	for _, user := range []int64{1, 2} {
		require.NoError(t, db.Create(&Basket{UserID: user, Lines: []BasketLine{{UserID: user, BasketID: 1}}}).Error)
		require.NoError(t, db.Create(&User{ID: user}).Error)
	}
	var n int64
	for table, errs := range map[string][]error{
		"basket_lines": {db.Preload("Lines").First(&Basket{}, "user_id = 1").Error, db.Delete(&BasketLine{}, "basket_id = 1").Error},
		"baskets":      {db.Model(&Review{}).Joins("JOIN baskets b ON reviews.order_id = b.id").Count(&n).Error},
	} {
		for _, err := range errs {
			requireRefused(t, err, shard.ErrNoShardKey, table)
		}
	}
	for _, join := range []string{"users ON users.id = baskets.user_id",
		"basket_lines l ON l.holder = baskets.id AND l.user_id = baskets.user_id"} {
		require.NoError(t, db.Model(&Basket{}).Joins("JOIN "+join).Count(&n).Error)
		require.EqualValues(t, 2, n)
	}
}

func TestAutoScatterStreamsAnExportThatIsTooLarge(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, e engine) {
		w := planWorld(t, e, false)
		w.cfg.AutoScatter, w.cfg.MaxMergeRows = true, 8
		w.start(t)
		var want []int64
		for user := range int64(20) {
			want = append(want, w.order(t, user+1).UserID)
		}
		for _, order := range []string{"user_id", "status, user_id"} {
			var got []int64
			require.NoError(t, w.db.Model(&Order{}).Select("user_id").Order(order).Scan(&got).Error)
			require.Equal(t, want, got)
		}
		requireRefused(t, w.db.Find(&[]Order{}).Error, shard.ErrTooManyRows, "orders")
	})
}

func TestAMistypedNumberFindsWhatOneDatabaseFinds(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, e engine) {
		collations := []string{""}
		if e.name == "mysql" {
			collations = []string{"utf8mb4_0900_ai_ci", "utf8mb4_unicode_ci", "utf8mb4_general_ci", "utf8mb4_bin"}
		}
		for _, old := range []orderno.ID{0, 1 << 40} {
			w := planWorld(t, e, false)
			w.cfg.Tables, w.cfg.OldBelow, w.cfg.AutoScatter = legacyTables(), old, old > 0
			w.start(t)
			one := e.plain(t, e.newDSN(t), gorm.Config{DisableForeignKeyConstraintWhenMigrating: true})
			require.NoError(t, one.AutoMigrate(&Sale{}, &Line{}, &Refund{}))
			sale := Sale{BuyerID: 7, Refunds: []Refund{{BuyerID: 7}}}
			loose := Refund{BuyerID: 2} // it has no parent
			require.NoError(t, errors.Join(w.db.Create(&sale).Error, w.db.Create(&loose).Error, one.Create(&sale).Error, one.Create(&loose).Error))
			no := sale.SaleNo
			wide := strings.Map(func(r rune) rune { return r - '0' + '０' }, no)
			found := 0
			for _, collation := range collations {
				for _, db := range []*gorm.DB{one, w.direct(t, 0), w.direct(t, 1), w.direct(t, 2), w.direct(t, 3)} {
					if collation != "" {
						require.NoError(t, errors.Join(db.Exec("ALTER TABLE sales CONVERT TO CHARACTER SET utf8mb4 COLLATE "+collation).Error,
							db.Exec("ALTER TABLE refunds CONVERT TO CHARACTER SET utf8mb4 COLLATE "+collation).Error))
					}
				}
				for _, typed := range []string{"12ab", "0123", "", " ", "0", "-5", "+" + no, "0" + no,
					no + "9999", no + " ", " " + no, no + "\n", no + "\u200b", no + "x", no + ".0", wide, "订单"} {
					for _, query := range []string{"SELECT id FROM sales WHERE sale_no = ?", "SELECT id FROM refunds WHERE against IN (?, 'none')"} {
						var want, got []int64
						require.NoError(t, one.Raw(query, typed).Scan(&want).Error)
						require.NoError(t, w.db.Raw(query, typed).Scan(&got).Error, "%s %q", query, typed)
						require.Equal(t, want, got, "%s %q under %s, old below %d", query, typed, collation, old)
						found += len(want)
					}
				}
			}
			require.GreaterOrEqual(t, found, 2*len(collations)-1)
			updated := w.db.Model(&Sale{}).Where("sale_no = '12ab'").Update("status", "paid")
			require.NoError(t, updated.Error)
			require.Zero(t, updated.RowsAffected)
			require.ErrorIs(t, w.db.First(&Sale{}, "sale_no = ?", "12ab").Error, gorm.ErrRecordNotFound)
			keyed := w.db.WithContext(shard.NoScatter(t.Context()))
			requireRefused(t, keyed.First(&Sale{}, "sale_no = ? OR status = 'paid'", wide).Error, shard.ErrNoShardKey, "sales")
		}
	})
}

func TestNoCollationTakesAnotherASCIICharacterForADigit(t *testing.T) {
	t.Parallel()
	db := onMySQL.plain(t, onMySQL.newDSN(t), gorm.Config{})
	var collations []struct{ Name, Charset string }
	require.NoError(t, db.Raw("SELECT collation_name AS name, character_set_name AS charset FROM information_schema.collations "+
		"WHERE character_set_name IN ('utf8mb4', 'utf8mb3', 'latin1', 'ascii', 'gbk', 'gb18030')").Scan(&collations).Error)
	require.Greater(t, len(collations), 100)
	for _, c := range collations {
		var equal []int
		require.NoError(t, db.Raw(
			fmt.Sprintf("WITH RECURSIVE c (n) AS (SELECT 33 UNION SELECT n + 1 FROM c WHERE n < 126) SELECT n FROM c WHERE n NOT BETWEEN 48 AND 57 "+
				"AND CONVERT(CHAR(49, n USING ascii) USING %s) COLLATE %s IN ('1', '10', '11', '12', '13', '14', '15', '16', '17', '18', '19')",
				c.Charset, c.Name)).Scan(&equal).Error)
		require.Empty(t, equal, c.Name)
	}
}

func TestScatteredReadsGoOnWhileAColumnIsAdded(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, e engine) {
		w := newWorld(t, e)
		for user := range int64(8) {
			require.NoError(t, w.db.Create(&User{ID: user + 1, Name: fmt.Sprint("user ", 9-user)}).Error)
			w.order(t, user+1)
		}
		reads := func() (results []string) {
			for _, query := range []string{
				"SELECT * FROM orders ORDER BY user_id DESC LIMIT 6", "SELECT * FROM orders ORDER BY status, user_id",
				"SELECT o.* FROM orders o JOIN users u ON u.id = o.user_id ORDER BY u.name",
				"SELECT * FROM orders WHERE amount >= (SELECT AVG(amount) FROM orders) ORDER BY user_id",
			} {
				for _, ctx := range []context.Context{t.Context(), shard.Stream(t.Context())} {
					var orders []Order
					require.NoError(t, w.db.WithContext(shard.Scatter(ctx)).Raw(query).Scan(&orders).Error, query)
					text, err := json.Marshal(orders)
					require.NoError(t, err)
					results = append(results, string(text))
				}
			}
			return results
		}
		want := reads()
		for _, i := range []int{2, 0, 3} {
			add := "ALTER TABLE orders ADD note VARCHAR(9) NOT NULL DEFAULT 'new'"
			if e.name == "mysql" {
				add += " AFTER user_id"
			}
			require.NoError(t, w.direct(t, i).Exec(add).Error)
			require.Equal(t, want, reads(), "db%d has it", i)
		}
		var noted []struct{ Note string }
		require.NoError(t, scatter(w.db).Table("orders").Order("user_id").Limit(4).Find(&noted).Error)
		require.Equal(t, "[{} {new} {new} {new}]", fmt.Sprint(noted), "each row is as its shard has it")

		// Neither a column that the model has, nor one that cannot be told from another, is dropped in silence.
		require.NoError(t, w.direct(t, 1).Exec("ALTER TABLE items ADD status INT").Error)
		requireRefused(t, scatter(w.db).Raw("SELECT * FROM orders JOIN items USING (order_no)").Scan(&noted).Error,
			shard.ErrCannotMerge, "orders")
		for _, i := range []int{1, 0} {
			require.NoError(t, w.direct(t, i).Exec("ALTER TABLE orders DROP score").Error)
			err := scatter(w.db).Raw("SELECT o.* FROM orders o JOIN users u ON u.id = o.user_id").Scan(&noted).Error
			requireRefused(t, err, shard.ErrCannotMerge, "orders")
			require.ErrorContains(t, err, "orders.score")
		}
		require.NoError(t, w.direct(t, 2).Exec("ALTER TABLE items RENAME COLUMN qty TO quantity").Error)
		requireRefused(t, scatter(w.db).Find(&[]Item{}).Error, shard.ErrCannotMerge, "items")
	})
}

type widerSale struct {
	ID, BuyerID int64
	SaleNo      string `gorm:"size:32"`
	Note        string
}

func (widerSale) TableName() string { return "sales" }

func TestTheShopsOwnAutoMigrateIsToldWhatToCall(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, e engine) {
		for _, auto := range []bool{false, true} {
			withTables, _ := adopted(t, e)
			for _, w := range []*world{withTables, planWorld(t, e, false)} {
				w.cfg.Tables, w.cfg.AutoScatter = legacyTables(), auto
				require.NoError(t, w.install(t))
				require.NoError(t, w.cluster.MigrateCatalog(t.Context()))
				err := w.db.AutoMigrate(&widerSale{})
				require.ErrorContains(t, err, "leave the sharded models to cluster.AutoMigrate")
				require.NotContains(t, err.Error(), "Scatter")
				err = w.db.Migrator().CreateTable(&widerSale{})
				require.ErrorContains(t, err, "shardgene migrate")
				require.NotContains(t, err.Error(), "AutoMigrate", "it would alter tables that it has never kept")
			}
		}
	})
}

func TestAShopThatMakesItsOwnNumbersIsTold(t *testing.T) {
	t.Parallel()
	w, _ := adopted(t, onSQLite)
	w.cfg.OldBelow = 1 << 62 // the generator's numbers are still below it
	require.NoError(t, w.install(t))
	require.NoError(t, w.cluster.MigrateCatalog(t.Context()))
	log := logWarnings(w.db)
	early, err := w.cluster.Generator().Next(t.Context(), 3)
	require.NoError(t, err)
	var old Sale
	require.NoError(t, errors.Join(w.db.Create(&Sale{BuyerID: 3}).Error, w.db.Create(&Sale{BuyerID: 3, SaleNo: early.String()}).Error,
		w.db.Preload("Lines").First(&old, 2).Error, w.db.Save(&old).Error))
	require.Empty(t, log.lines)
	for i := range 2 {
		require.NoError(t, w.db.Create(&Sale{BuyerID: 3, SaleNo: fmt.Sprint("SO2027-", i)}).Error)
	}
	require.Len(t, log.lines, 1)
	require.Regexp(t, `unchanged_test.go:\d+: table "sales": a new row's sale_no is not from the generator.*gen.Next`, log.lines[0])
}

func TestTheReportTellsAHelpersCallersApart(t *testing.T) {
	t.Parallel()
	for _, auto := range []bool{false, true} {
		db, _ := oneLegacyDatabase(t, onSQLite, gorm.Config{})
		reporter, err := shard.NewReporter(shard.Config{Tables: legacyTables(), AutoScatter: auto})
		require.NoError(t, errors.Join(err, db.Use(reporter)))
		before := len(reporter.Findings())
		for range 2 {
			_, admins := page[Sale](db)
			_, forgetful := page[Sale](db)
			_, keyed := page[Sale](db.Where("buyer_id = 1"))
			require.NoError(t, errors.Join(admins, forgetful, keyed))
		}
		require.Len(t, reporter.Findings(), before+2)
		first, second := reporter.Findings()[0], reporter.Findings()[1]
		require.Equal(t, []any{first.Line, int64(2), auto, shard.ErrNoShardKey},
			[]any{second.Line, second.Count, second.Warning, second.Refusal.Err})
		require.Regexp(t, `^unchanged_test.go:\d+$`, first.Callers)
		require.NotEqual(t, first.Callers, second.Callers)
		require.Contains(t, first.String(), first.Callers)
	}
}

type (
	saleWithStringID struct {
		ID      int64 `json:"id,string"`
		BuyerID int64
		SaleNo  string
	}
	lineWithOwnJSON struct {
		gorm.Model
		SaleID, BuyerID *int64
	}
	refundThatPanics struct {
		ID, BuyerID int64
		Against     string
	}
)

func (saleWithStringID) TableName() string { return "sales" }
func (lineWithOwnJSON) TableName() string  { return "lines" }
func (refundThatPanics) TableName() string { return "refunds" }

func (l lineWithOwnJSON) MarshalJSON() ([]byte, error) {
	return json.Marshal(map[string]any{"id": fmt.Sprint(l.ID), "sales": []*int64{l.SaleID}})
}

func (refundThatPanics) MarshalJSON() ([]byte, error) { panic("not loaded") }

func TestTheReportFindsNumbersThatABrowserRoundsOrNoIndexHas(t *testing.T) {
	t.Parallel()
	db, _ := oneLegacyDatabase(t, onSQLite, gorm.Config{})
	require.Regexp(t, `JSON writes Line.ID as .* Line.SaleID as .* Refund.ID as .* Sale.ID as a number`,
		reportOn(t, db, legacyTables()).Findings())

	db, _ = oneLegacyDatabase(t, onSQLite, gorm.Config{})
	require.NoError(t, db.Migrator().DropIndex(&Sale{}, "SaleNo"))
	tables := legacyTables()
	tables[0].Model, tables[1].Model, tables[2].Model = &saleWithStringID{}, &lineWithOwnJSON{}, &refundThatPanics{}
	tables[1].References, tables[2].References = map[string]string{"sale_id": "sales.id"}, map[string]string{"against": "sales.sale_no"}
	findings := reportOn(t, db, tables).Findings()
	require.Len(t, findings, 2)
	require.Contains(t, findings[0].String(), `warning: table "lines": JSON writes lineWithOwnJSON.SaleID as a number`)
	require.Contains(t, findings[1].String(), "no index begins with sale_no")
}

func TestTheReportRunsBesideAClusterOfOneShard(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, e engine) {
		for _, suffix := range []string{"", "_0"} {
			w, today := adopted(t, e)
			if w.cfg.Shards[0].Suffix, w.gormCfg.PrepareStmt = suffix, suffix != ""; suffix != "" {
				for _, table := range []string{"sales", "lines", "refunds"} {
					require.NoError(t, today.Migrator().RenameTable(table, table+suffix))
				}
			}
			require.NoError(t, w.install(t))
			require.NoError(t, w.cluster.MigrateCatalog(t.Context()))
			db, reporter := w.db, reportOn(t, w.db, legacyTables())
			sales := []Sale{{BuyerID: 5, Lines: []Line{{BuyerID: 5}}}, {BuyerID: 6}}
			require.NoError(t, errors.Join(db.Create(&sales[0]).Error, db.Create(&sales[1]).Error, db.Save(&sales[0]).Error,
				db.Preload("Lines").First(&Sale{}, sales[0].ID).Error, db.Model(&Sale{}).Where("id IN ?", []int{3, 23}).Update("cents", 1).Error))
			require.Len(t, sales[0].SaleNo, 19, "the cluster is at work")
			require.Empty(t, refusalsIn(reporter))

			// These work only while there is one shard.
			require.NoError(t, db.Model(&Sale{}).Where("id IN ?", []int{1, 2}).Update("cents", 1).Error)
			require.NoError(t, db.Transaction(func(tx *gorm.DB) error {
				return errors.Join(tx.Model(&sales[1]).Update("cents", 2).Error, tx.Model(&Sale{ID: sales[0].ID}).Update("cents", 2).Error)
			}))
			require.Len(t, refusalsIn(reporter), 2)
			for _, f := range refusalsIn(reporter) {
				require.ErrorIs(t, f.Refusal, shard.ErrCrossShardWrite)
				require.Contains(t, f.File, "unchanged_test.go")
			}
			require.NoError(t, db.Create(&Sale{BuyerID: 5, SaleNo: "SO2027-1"}).Error)
			require.Contains(t, fmt.Sprint(reporter.Findings()), "sale_no is not from the generator")

			reportOn(t, today, legacyTables())
			late, err := shard.New(w.cfg)
			require.NoError(t, err)
			require.ErrorContains(t, errors.Join(today.Use(late), late.Close()), "install the cluster first")
		}
	})
}
