package shard_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"
	"gorm.io/gorm/logger"
	"gorm.io/plugin/dbresolver"

	"github.com/shardgene/shardgene/shard"
)

type warnings struct {
	logger.Interface
	lines []string
}

func (w *warnings) Warn(_ context.Context, format string, args ...any) {
	w.lines = append(w.lines, fmt.Sprintf(format, args...))
}

func reportOn(t *testing.T, db *gorm.DB, tables []shard.Table) *shard.Reporter {
	t.Helper()
	reporter, err := shard.NewReporter(shard.Config{Tables: tables})
	require.NoError(t, err)
	require.NoError(t, db.Use(reporter))
	return reporter
}

func refusalsIn(reporter *shard.Reporter) []shard.Finding {
	return slices.DeleteFunc(reporter.Findings(), func(f shard.Finding) bool { return f.Warning })
}

// Buyer stays at home.
type Buyer struct {
	ID    int64
	Sales []Sale
}

func TestTheReportNamesEachCallSiteOnce(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, e engine) {
		for _, cfg := range []gorm.Config{{}, {PrepareStmt: true, SkipDefaultTransaction: true}} {
			db, _ := oneLegacyDatabase(t, e, cfg)
			require.NoError(t, db.AutoMigrate(&Buyer{}))
			log := &warnings{Interface: logger.Discard}
			db.Logger = log
			reporter, want := reportOn(t, db, legacyTables()), map[int]error{}
			log.lines = nil
			// refused notes the line of a call that must succeed today.
			refused := func(sentinel, err error) error {
				_, _, line, _ := runtime.Caller(1)
				want[line] = sentinel
				return err
			}
			for range 3 {
				if e.name == "mysql" {
					require.NoError(t,
						refused(shard.ErrCannotMerge, db.Model(&Sale{}).Where("buyer_id IN (1, 2)").Pluck("SUM(cents / 3)", &[]float64{}).Error))
				}
				_, err := gorm.G[Sale](db).Where("status = ?", "paid").Find(t.Context())
				_, _, line, _ := runtime.Caller(0)
				want[line-1] = shard.ErrNoShardKey
				const untied = "UPDATE sales SET cents = 1 WHERE buyer_id = 1 AND cents IN (SELECT MAX(cents) FROM (SELECT cents FROM sales LIMIT 9) t)"
				require.NoError(t, errors.Join(err,
					refused(shard.ErrCrossShardJoin, db.Exec(untied).Error),
					refused(shard.ErrNoShardKey, db.Joins("JOIN buyers ON buyers.id = buyer_id").Find(&[]Sale{}).Error),
					refused(shard.ErrNoShardKey, db.Create(&Line{SaleID: 1}).Error),
					refused(shard.ErrNoShardKey, db.Exec("INSERT INTO refunds (buyer_id, against) VALUES (2, ?)", saleNo(1)).Error),
					// These work by luck on one shard, since their rows have different genes.
					refused(shard.ErrCrossShardWrite, db.Model(&Sale{}).Where("id IN ?", []int{1, 2}).Update("cents", 1).Error),
					refused(shard.ErrCrossShardWrite, db.Create(&[]Line{{SaleID: 1, BuyerID: 2}, {SaleID: 2, BuyerID: 3}}).Error),
					refused(shard.ErrGeneMismatch, db.Create(&Refund{Against: saleNo(1), BuyerID: 3}).Error),
					refused(shard.ErrKeyChange, db.Model(&Line{ID: 9}).Update("sale_id", 6).Error),
					db.Transaction(func(tx *gorm.DB) error {
						return errors.Join(tx.Model(&Sale{ID: 1}).Update("cents", 2).Error,
							refused(shard.ErrCrossShardWrite, tx.Model(&Sale{ID: 2}).Update("cents", 2).Error),
							tx.Model(&Sale{ID: 3}).Update("cents", 2).Error)
					}),
					db.Transaction(func(tx *gorm.DB) error {
						return errors.Join(tx.Create(&Buyer{}).Error,
							refused(shard.ErrCrossShardWrite, tx.Delete(&Line{}, 999).Error))
					}),
					db.Connection(func(tied *gorm.DB) error { return refused(shard.ErrUnsupported, tied.First(&Sale{}, 1).Error) }),

					// These are in order. Sales 3 and 23 have one buyer, and sale 19 has another of the same gene.
					db.Model(&Sale{}).Where("id IN ?", []int{3, 23, 19}).Update("cents", 1).Error,
					db.Joins("JOIN buyers ON buyers.id = buyer_id").Find(&[]Sale{}, "buyer_id = 1").Error,
					db.Order("status").Find(&[]Sale{}, []int{1, 2}).Error,
					db.Model(&Sale{}).Where("buyer_id IN (1, 2)").Pluck("AVG(cents)", &[]float64{}).Error,
					db.WithContext(shard.Scatter(t.Context())).Order("id").Find(&[]Sale{}).Error,
					db.WithContext(shard.NonAtomicWrites(t.Context())).Model(&Sale{}).Where("id IN (1, 2)").Update("cents", 1).Error,
					db.Transaction(func(tx *gorm.DB) error {
						return errors.Join(tx.Exec("UPDATE sales SET buyer_id = 3 WHERE id = 99999").Error,
							tx.Exec("UPDATE sales SET cents = 1 WHERE buyer_id = 4").Error)
					}),
					db.Save(&Buyer{ID: 4, Sales: []Sale{{ID: 3, SaleNo: saleNo(3), BuyerID: 4}}}).Error,
					db.Transaction(func(tx *gorm.DB) error {
						sale := Sale{SaleNo: fmt.Sprint("new", len(log.lines), refusalsIn(reporter)[0].Count), BuyerID: 4, Lines: []Line{{BuyerID: 4}}}
						return errors.Join(tx.First(&Buyer{}).Error, tx.Create(&sale).Error, tx.Save(&sale).Error,
							tx.Clauses(clause.Locking{Strength: "UPDATE"}).Preload("Lines").First(&Sale{}, 3).Error)
					})))
			}
			_, file, _, _ := runtime.Caller(0)
			got := map[int]error{}
			for _, f := range refusalsIn(reporter) {
				got[f.Line] = f.Refusal.Err
				require.Equal(t, file, f.File)
				require.EqualValues(t, 3, f.Count, f)
				require.NotEmpty(t, f.SQL)
				require.Contains(t, f.String(), fmt.Sprintf("report_test.go:%d: 3× ", f.Line))
				require.Contains(t, f.String(), f.Refusal.Remedy)
			}
			require.Equal(t, want, got, refusalsIn(reporter))
			require.Len(t, log.lines, len(want))
		}
	})
}

func TestTheReportChangesNothing(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, e engine) {
		plain, _ := oneLegacyDatabase(t, e, gorm.Config{})
		db, _ := oneLegacyDatabase(t, e, gorm.Config{})
		reporter, calls := reportOn(t, db, legacyTables()), oldCalls()
		calls["create"] = shown(func(db *gorm.DB, s *Sale) *gorm.DB { s.BuyerID, s.SaleNo = 1, "new"; return db.Create(s) })
		for _, call := range slices.Sorted(maps.Keys(calls)) {
			want, wantErr := calls[call](plain)
			got, err := calls[call](db)
			require.Equal(t, wantErr, err, call)
			require.Equal(t, want, got, call)
		}
		require.Empty(t, refusalsIn(reporter), "shards refuse none of these")
		require.False(t, db.Migrator().HasTable("shardgene_shards"))

		pool, err := db.DB()
		require.NoError(t, err)
		pool.SetMaxOpenConns(1)
		require.NoError(t, db.Delete(&Sale{}, 1).Error)
	})
}

type providerRefund struct {
	ID, BuyerID int64
	Against     string `gorm:"size:32"`
	Cents       int64  `gorm:"uniqueIndex"`
}

func (providerRefund) TableName() string { return "refunds" }

func TestTheReportTellsWhatIsWrongWithTheTables(t *testing.T) {
	t.Parallel()
	db, _ := oneLegacyDatabase(t, onMySQL, gorm.Config{})
	require.NoError(t, db.Exec("ALTER TABLE `lines` MODIFY id INT AUTO_INCREMENT, DROP buyer_id").Error)
	require.NoError(t, db.Exec("ALTER TABLE reviews ADD CONSTRAINT of_sale FOREIGN KEY (order_id) REFERENCES sales (id)").Error)
	require.NoError(t, db.Exec("CREATE UNIQUE INDEX not_in_the_model ON sales (cents)").Error)
	tables := legacyTables()
	tables[2].Model = &providerRefund{}
	reporter := reportOn(t, db, tables)
	report := fmt.Sprint(refusalsIn(reporter))
	require.Len(t, refusalsIn(reporter), 5, report)
	for _, want := range []string{"ADD COLUMN `buyer_id` BIGINT", "MODIFY `id` BIGINT NOT NULL AUTO_INCREMENT",
		"idx_refunds_cents", "not_in_the_model", "DROP FOREIGN KEY `of_sale`", "report_test.go"} {
		require.Contains(t, report, want)
	}
	require.ErrorIs(t, db.Use(reporter), gorm.ErrRegistered)
}

func TestTheReportJudgesAssociationsThatAreNotStoredYet(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, e engine) {
		db, _ := oneLegacyDatabase(t, e, gorm.Config{})
		require.NoError(t, db.AutoMigrate(&Buyer{}))
		reporter := reportOn(t, db, legacyTables())
		require.NoError(t, db.Create(&Buyer{ID: 4, Sales: []Sale{{ID: 3}}}).Error)
		require.Empty(t, refusalsIn(reporter))
		require.NoError(t, db.Create(&Buyer{ID: 5, Sales: []Sale{{ID: 700}}}).Error)
		require.Len(t, refusalsIn(reporter), 1)
		require.ErrorIs(t, refusalsIn(reporter)[0].Refusal, shard.ErrCrossShardWrite)
	})
}

func TestTheReportNotesDBResolverInEitherOrder(t *testing.T) {
	t.Parallel()
	for _, resolverFirst := range []bool{false, true} {
		db, dsn := oneLegacyDatabase(t, onSQLite, gorm.Config{})
		reporter, err := shard.NewReporter(shard.Config{Tables: legacyTables()})
		require.NoError(t, err)
		plugins := []gorm.Plugin{reporter, dbresolver.Register(dbresolver.Config{Replicas: []gorm.Dialector{onSQLite.open(dsn)}})}
		if resolverFirst {
			slices.Reverse(plugins)
		}
		require.NoError(t, errors.Join(db.Use(plugins[0]), db.Use(plugins[1]), db.Delete(&Sale{}, 1).Error))
		require.Contains(t, fmt.Sprint(refusalsIn(reporter)), "dbresolver")
	}
}
