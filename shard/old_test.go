package shard_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard"
)

func shown[T any](run func(db *gorm.DB, dest *T) *gorm.DB) func(*gorm.DB) (string, error) {
	return func(db *gorm.DB) (string, error) {
		var dest T
		result := run(db, &dest)
		return fmt.Sprintf("%+v, %d rows", dest, result.RowsAffected), result.Error
	}
}

func loadedSale(n int64, run func(db *gorm.DB, sale *Sale) *gorm.DB) func(*gorm.DB) (string, error) {
	return shown(func(db *gorm.DB, sale *Sale) *gorm.DB {
		if loaded := db.Preload("Lines").Preload("Refunds").First(sale, n); loaded.Error != nil {
			return loaded
		}
		return run(db, sale)
	})
}

func oldCalls() map[string]func(*gorm.DB) (string, error) {
	return map[string]func(*gorm.DB) (string, error){
		"by id":             shown(func(db *gorm.DB, s *Sale) *gorm.DB { return db.First(s, 7) }),
		"by id as text":     shown(func(db *gorm.DB, s *Sale) *gorm.DB { return db.First(s, "id = ?", "7") }),
		"by text":           shown(func(db *gorm.DB, s *Sale) *gorm.DB { return db.First(s, "sale_no = ?", saleNo(8)) }),
		"by a literal":      shown(func(db *gorm.DB, s *Sale) *gorm.DB { return db.First(s, "sale_no = 'SO2024000009'") }),
		"in the wrong case": shown(func(db *gorm.DB, s *Sale) *gorm.DB { return db.First(s, "sale_no = 'so2024000009'") }),
		"that no row has":   shown(func(db *gorm.DB, s *Sale) *gorm.DB { return db.First(s, "id = 999 OR sale_no = ?", "x' OR 1") }),
		"with another key":  shown(func(db *gorm.DB, s *Sale) *gorm.DB { return db.First(s, "id = 7 AND buyer_id = 9") }),
		"several with children": shown(func(db *gorm.DB, s *[]Sale) *gorm.DB {
			return db.Preload("Lines", func(db *gorm.DB) *gorm.DB { return db.Order("id") }).Preload("Refunds").
				Order("sale_no DESC").Find(s, "id IN ? OR sale_no = ? OR buyer_id = 3", []int{1, 3, 4, 999}, saleNo(6))
		}),
		"a child by its own id": shown(func(db *gorm.DB, l *Line) *gorm.DB { return db.First(l, 7) }),
		"what no merge could do": shown(func(db *gorm.DB, avg *[]float64) *gorm.DB {
			return db.Model(&Line{}).Where("sale_id = ?", 5).Group("buyer_id + 1").Pluck("AVG(qty)", avg)
		}),
		"a join": shown(func(db *gorm.DB, qty *[]int) *gorm.DB {
			return db.Model(&Sale{}).Joins("JOIN `lines` l ON l.sale_id = sales.id JOIN refunds r ON r.against = sales.sale_no").
				Where("sales.sale_no IN ?", []string{saleNo(2), saleNo(4)}).Order("l.id").Pluck("l.qty * r.cents", qty)
		}),
		"a buyer's latest": shown(func(db *gorm.DB, l *[]Line) *gorm.DB {
			return db.Order("id").Find(l, "sale_id = (SELECT MAX(id) FROM sales WHERE buyer_id = 3)")
		}),
		"a page of old numbers": shown(func(db *gorm.DB, l *[]Line) *gorm.DB {
			return db.Joins("JOIN (SELECT id AS n FROM sales WHERE (sale_no, 1) = (?, 1) LIMIT 1) page ON n = sale_id", saleNo(5)).
				Order("id").Find(l)
		}),
		"a subquery": shown(func(db *gorm.DB, s *[]Sale) *gorm.DB {
			return db.Find(s, "id IN (?)", db.Model(&Line{}).Select("sale_id").Where("id = ?", 21))
		}),
		"rows without a number": shown(func(db *gorm.DB, s *[]Sale) *gorm.DB {
			db.Model(&Sale{ID: 31}).Update("sale_no", "")
			db.Model(&Sale{ID: 32}).Update("sale_no", nil)
			db.Model(&Sale{ID: 33}).Update("sale_no", "0")
			db.Save(&Sale{ID: 31, BuyerID: buyerOf(31), Status: "saved"})
			db.Model(&Sale{ID: 33}).Where("sale_no = '0'").Update("sale_no", "SO33")
			return db.Order("id").Find(s, "sale_no IN ('', '0', 'SO33')")
		}),
		"update":         shown(func(db *gorm.DB, _ *int) *gorm.DB { return db.Model(&Sale{ID: 11}).Update("status", "sent") }),
		"update of none": shown(func(db *gorm.DB, _ *int) *gorm.DB { return db.Model(&Sale{ID: 999}).Update("status", "sent") }),
		"update of children": shown(func(db *gorm.DB, _ *int) *gorm.DB {
			return db.Exec("UPDATE refunds SET cents = cents + 1 WHERE against = ?", saleNo(12))
		}),
		"rename": shown(func(db *gorm.DB, _ *int) *gorm.DB { return db.Model(&Sale{ID: 13}).Update("sale_no", "SO-13") }),
		"save": loadedSale(14, func(db *gorm.DB, s *Sale) *gorm.DB {
			s.Status, s.Lines[0].Qty = "sent", 9
			return db.Session(&gorm.Session{FullSaveAssociations: true}).Save(s)
		}),
		"save without a change": loadedSale(16, func(db *gorm.DB, s *Sale) *gorm.DB { return db.Save(s) }),
		"save of a new row": shown(func(db *gorm.DB, s *Sale) *gorm.DB {
			*s = Sale{ID: 500, SaleNo: "2024000000000000000000500", BuyerID: 6, Lines: []Line{{ID: 500, BuyerID: 6}}}
			return db.Save(s)
		}),
		"delete":               shown(func(db *gorm.DB, _ *int) *gorm.DB { return db.Delete(&Line{}, 33) }),
		"delete with children": loadedSale(18, func(db *gorm.DB, s *Sale) *gorm.DB { return db.Select(clause.Associations).Delete(s) }),
		"children of a deleted parent": shown(func(db *gorm.DB, l *[]Line) *gorm.DB {
			db.Delete(&Sale{}, 19)
			return db.Order("id").Find(l, "sale_id = 19")
		}),
		"a transaction": shown(func(db *gorm.DB, s *Sale) *gorm.DB {
			result := db.Session(&gorm.Session{})
			result.Error = db.Transaction(func(tx *gorm.DB) error {
				return errors.Join(
					tx.Clauses(clause.Locking{Strength: "UPDATE"}).First(&Sale{}, "sale_no = ?", saleNo(21)).Error,
					tx.Create(&Refund{ID: 600, Against: saleNo(21), BuyerID: buyerOf(21)}).Error,
					tx.Model(&Refund{ID: 600}).Update("cents", 5).Error,
					tx.Model(&Sale{ID: 21}).Update("status", "refunded").Error,
					tx.Preload("Refunds").First(s, 21).Error)
			})
			return result
		}),
	}
}

func TestOldNumbersGiveWhatOneDatabaseWould(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, e engine) {
		for name, change := range map[string]func(*world){
			"plain":    nil,
			"prepared": func(w *world) { w.gormCfg.PrepareStmt = true },
			"one connection": func(w *world) {
				for i := range w.cfg.Shards {
					w.cfg.Shards[i].Pool.MaxOpen = 1
				}
			},
		} {
			one, _ := oneLegacyDatabase(t, e, gorm.Config{})
			w, calls := legacyWorld(t, e, name == "prepared", change), oldCalls()
			calls["~ what is left"] = shown(func(db *gorm.DB, s *[]Sale) *gorm.DB {
				return db.WithContext(shard.Scatter(t.Context())).Preload("Lines", func(db *gorm.DB) *gorm.DB {
					return db.Order("id")
				}).Preload("Refunds").Order("id").Find(s)
			})
			for _, call := range slices.Sorted(maps.Keys(calls)) {
				want, wantErr := calls[call](one)
				require.True(t, wantErr == nil || errors.Is(wantErr, gorm.ErrRecordNotFound), "%s: %v", call, wantErr)
				got, err := calls[call](w.db)
				require.Equal(t, wantErr, err, "%s, %s", name, call)
				require.Equal(t, want, got, "%s, %s", name, call)
			}
		}
	})
}

func TestOldNumbersObeyTheRulesOfNewOnes(t *testing.T) {
	t.Parallel()
	w := legacyWorld(t, onSQLite, false, nil)
	require.NoError(t, w.db.Create(&Refund{Against: "LATE", BuyerID: 1}).Error)
	require.NoError(t, w.db.Model(&Sale{ID: 3}).Update("sale_no", "").Error)
	refund := Refund{Against: saleNo(7), BuyerID: buyerOf(7)}
	require.NoError(t, w.db.Create(&refund).Error)
	require.EqualValues(t, buyerOf(7)%16, orderno.DefaultLayout().Gene(orderno.ID(refund.ID)))
	require.Equal(t, []int64{1, 0, 0, 0}, w.asked(func() { require.NoError(t, w.db.First(&Refund{}, refund.ID).Error) }))

	keyed := w.db.WithContext(shard.NoScatter(t.Context()))
	for _, c := range []struct {
		result   *gorm.DB
		sentinel error
		table    string
	}{
		{w.db.Create(&Refund{Against: saleNo(7), BuyerID: 9}), shard.ErrGeneMismatch, "refunds"},
		{w.db.Create(&Refund{Against: saleNo(7)}), shard.ErrNoShardKey, "refunds"},
		{w.db.Create(&Sale{SaleNo: saleNo(7), BuyerID: 9}), shard.ErrGeneMismatch, "sales"},
		{w.db.Create(&[]Sale{{SaleNo: "twice", BuyerID: 1}, {SaleNo: "twice", BuyerID: 5}}), shard.ErrGeneMismatch, "sales"},
		{w.db.Save(&Sale{ID: 7, SaleNo: saleNo(7), BuyerID: 12}), shard.ErrKeyChange, "sales"},
		{w.db.Model(&Sale{ID: 7}).Update("sale_no", saleNo(8)), shard.ErrKeyChange, "sales"},
		{w.db.Model(&Line{ID: 1}).Update("sale_id", 2), shard.ErrKeyChange, "lines"},
		{w.db.Create(&Sale{SaleNo: "LATE", BuyerID: 2}), shard.ErrGeneMismatch, "sales"},
		{w.db.Exec("INSERT INTO sales (id, sale_no, buyer_id) VALUES (900, '', 1)"), shard.ErrNoShardKey, "sales"},
		{w.db.Model(&Sale{ID: 4}).Update("sale_no", ""), shard.ErrKeyChange, "sales"},
		{w.db.Delete(&Sale{}, []int{1, 2}), shard.ErrCrossShardWrite, "sales"},
		{keyed.Find(&[]Sale{}, "id = 1 OR cents = 1"), shard.ErrNoShardKey, "sales"},
		// Sale 7 and refund 7 have nothing in common.
		{keyed.Joins("JOIN refunds ON refunds.id = sales.id").Find(&[]Sale{}, "sales.id = 7"), shard.ErrCrossShardJoin, "refunds"},
	} {
		requireRefused(t, c.result.Error, c.sentinel, c.table)
	}
	_, err := w.cluster.ByNumber(t.Context(), 7)
	require.ErrorIs(t, err, shard.ErrNoShardKey)

	require.NoError(t, w.db.Model(&Sale{ID: 1}).Update("sale_no", "so-1").Error)
	var byText []int
	require.NoError(t, w.db.Model(&Sale{}).Where("id IN (1, 2)").Order("sale_no").Pluck("id", &byText).Error)
	require.Equal(t, []int{2, 1}, byText)
	require.NoError(t, w.direct(t, int(buyerOf(25)%4)).Exec("UPDATE sales SET buyer_id = NULL WHERE id = 25").Error) // it was not read yet
	require.ErrorContains(t, w.db.First(&Sale{}, 25).Error, "shardgene doctor")
}

func TestTheApplicationTellsWhatIsOldAndWhereItLies(t *testing.T) {
	t.Parallel()
	const dated = 2024010112000000007 // of gene 8, by its bits
	var asked []string
	var failure error
	var w *world
	w = legacyWorld(t, onSQLite, false, func(planned *world) {
		planned.cfg.IsOld = func(id orderno.ID) bool { return strings.HasPrefix(id.String(), "20240101") }
		planned.cfg.FindOld = func(ctx context.Context, table, column string, numbers []string) (map[string]string, error) {
			asked = append(asked, fmt.Sprint(table, ".", column, numbers))
			if slices.Contains(numbers, "9") {
				return nil, w.db.WithContext(ctx).First(&Sale{}, 9).Error
			}
			return map[string]string{"7": "8"}, failure
		}
	})
	require.Equal(t, []int64{2, 0, 0, 0}, w.asked(func() { require.NoError(t, w.db.Preload("Lines").First(&Sale{}, 7).Error) }))
	require.Equal(t, []int64{1, 2, 1, 1}, w.asked(func() { require.NoError(t, w.db.First(&Sale{}, 8).Error) }))
	require.NoError(t, w.db.First(&Sale{}, 9).Error, "its own statements do not call it again")
	require.Equal(t, []string{"sales.id[7]", "sales.id[8]", "sales.id[9]"}, asked)

	require.NotEqual(t, 1, orderno.DefaultLayout().Gene(dated)%4)
	require.NoError(t, w.db.Create(&Sale{ID: dated, BuyerID: 1}).Error)
	require.NoError(t, w.db.First(&Sale{}, dated).Error)
	failure = errors.New("the cache is down")
	require.ErrorIs(t, w.db.First(&Sale{}, 10).Error, failure)
}

func TestALookUpLeavesTheTransactionAsItWas(t *testing.T) {
	t.Parallel()
	for _, maxOpen := range []int{0, 1} {
		w := legacyWorld(t, onMySQL, false, func(w *world) { w.cfg.Shards[0].Pool.MaxOpen = maxOpen })
		tx := w.db.Begin()
		require.NoError(t, tx.Model(&Line{ID: 13}).Update("qty", 0).Error)
		require.NoError(t, tx.Clauses(clause.Locking{Strength: "UPDATE"}).First(&Sale{}, 7).Error)
		for _, usage := range w.cluster.Stats().Shards[1:] {
			require.Zero(t, usage.Pool.InUse, usage.Shard)
		}
		// On one database, the snapshot begins with the first plain read.
		require.NoError(t, w.direct(t, 0).Create(&Refund{ID: 99, Against: saleNo(7), BuyerID: buyerOf(7)}).Error)
		require.NoError(t, tx.First(&Refund{}, "against = ?", saleNo(7)).Error)
		// And a write sees past it.
		require.NoError(t, w.direct(t, 0).Create(&Refund{ID: 98, Against: saleNo(7), BuyerID: buyerOf(7)}).Error)
		require.EqualValues(t, 1, tx.Model(&Refund{ID: 98}).Update("cents", 1).RowsAffected)
		require.NoError(t, tx.Commit().Error)
	}
}

func TestAShardThatFailsHidesOnlyTheOldRowsThatItMayHold(t *testing.T) {
	t.Parallel()
	w := legacyWorld(t, onSQLite, false, nil)
	require.NoError(t, w.direct(t, 1).Exec("DROP TABLE sales").Error)
	require.NoError(t, w.db.First(&Sale{}, 7).Error)
	var failed *shard.DatabaseError
	require.ErrorAs(t, w.db.First(&Sale{}, 8).Error, &failed)
	require.Equal(t, "db1", failed.Shard)
}

func TestAConfigThatForgetsTheOldNumbersIsRefused(t *testing.T) {
	t.Parallel()
	w := legacyWorld(t, onSQLite, false, nil)
	w.cfg.OldBelow = 1 << 41
	require.NoError(t, w.install(t))
	for _, w.cfg.OldBelow = range []orderno.ID{0, 1 << 40} {
		err := w.install(t)
		require.ErrorIs(t, err, shard.ErrCatalog)
		require.ErrorContains(t, err, "below 2199023255552 carry no gene")
	}
}

func TestALookUpDoesNotWaitForDDLThatWaitsForItsTransaction(t *testing.T) {
	w := legacyWorld(t, onMySQL, false, nil)
	tx, dba, altered := w.db.Begin(), w.direct(t, 0), make(chan error, 1)
	defer tx.Rollback()
	require.NoError(t, tx.Model(&Sale{ID: 7}).Update("cents", 1).Error)
	go func() { altered <- dba.Exec("ALTER TABLE sales ADD note TEXT").Error }()
	for waiting := 0; waiting == 0; {
		require.NoError(t, dba.Raw("SELECT COUNT(*) FROM information_schema.processlist WHERE state LIKE '%metadata lock'").Scan(&waiting).Error)
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	require.NoError(t, tx.WithContext(ctx).Create(&Line{SaleID: 7, BuyerID: buyerOf(7)}).Error)
	require.NoError(t, tx.Commit().Error)
	require.NoError(t, <-altered)
}
