package shard_test

import (
	"errors"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/shardgene/shardgene/shard"
)

// adopted plans a world whose home, with the shop's rows, is its only shard.
func adopted(t *testing.T, e engine) (w *world, today *gorm.DB) {
	t.Helper()
	today, dsn := oneLegacyDatabase(t, e, gorm.Config{})
	w = planWorld(t, e, false)
	w.homeDSN, w.dsns[0], w.cfg.Shards, w.cfg.Tables, w.cfg.OldBelow = dsn, dsn, w.cfg.Shards[:1], legacyTables(), 1<<40
	return w, today
}

// follow runs the SQL that a refusal prints.
func follow(t *testing.T, db *gorm.DB, refusal error) (statements int) {
	t.Helper()
	require.ErrorIs(t, refusal, shard.ErrInvalidTable)
	for _, match := range regexp.MustCompile(`run ((?:ALTER|UPDATE) [^;]+);`).FindAllStringSubmatch(refusal.Error(), -1) {
		require.NoError(t, db.Exec(match[1]).Error)
		statements++
	}
	return statements
}

func TestAKeyThatIsDeclaredAndMissingIsRefusedWithTheSQLThatAddsIt(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, e engine) {
		w, today := adopted(t, e)
		require.NoError(t, today.Exec("ALTER TABLE `lines` DROP COLUMN buyer_id").Error)
		require.Equal(t, 2, follow(t, today, w.install(t)))
		require.NoError(t, today.Exec("UPDATE refunds SET buyer_id = CASE id WHEN 3 THEN 0 END").Error)
		if e.name == "mysql" {
			require.NoError(t, today.Exec("ALTER TABLE refunds ADD touched TIMESTAMP DEFAULT '2024-01-01' ON UPDATE CURRENT_TIMESTAMP").Error)
			defer func() { require.Empty(t, today.Find(&[]Refund{}, "touched > '2025-01-01'").RowsAffected) }()
		}
		require.Equal(t, 1, follow(t, today, w.install(t)))

		var sale Sale
		require.NoError(t, w.start(t).db.Preload("Lines").Preload("Refunds").First(&sale, 6).Error)
		require.Equal(t, []int64{7, 7, 7}, []int64{sale.Lines[0].BuyerID, sale.Lines[1].BuyerID, sale.Refunds[0].BuyerID})
	})
}

func TestANarrowColumnIsRefusedWithAnALTERThatKeepsItsAttributes(t *testing.T) {
	t.Parallel()
	w, today := adopted(t, onMySQL)
	require.NoError(t, today.Exec("ALTER TABLE sales MODIFY id INT UNSIGNED NOT NULL AUTO_INCREMENT COMMENT 'the shop''s', "+
		"MODIFY sale_no VARCHAR(16) CHARACTER SET ascii NOT NULL DEFAULT 'none'").Error)
	require.NoError(t, today.Exec("ALTER TABLE `lines` MODIFY sale_id INT").Error)
	require.Equal(t, 2, follow(t, today, w.install(t)))
	require.NoError(t, w.install(t))
	var name, ddl string
	require.NoError(t, today.Raw("SHOW CREATE TABLE sales").Row().Scan(&name, &ddl))
	require.Contains(t, ddl, "`id` bigint unsigned NOT NULL AUTO_INCREMENT COMMENT 'the shop''s'")
	require.Contains(t, ddl, "`sale_no` varchar(20) CHARACTER SET ascii COLLATE ascii_general_ci NOT NULL DEFAULT 'none'")
}

type narrowSale struct {
	ID, BuyerID int64
	SaleNo      string `gorm:"type:varchar(16)"`
}

func TestAModelThatWouldNarrowTheColumnAgainIsRefused(t *testing.T) {
	t.Parallel()
	w, _ := adopted(t, onSQLite)
	w.cfg.Tables[0].Model = &narrowSale{}
	require.ErrorContains(t, w.install(t), "too narrow for a number")
}

func TestAConfigThatWouldLoseExistingRowsIsRefusedBeforeAnythingIsWritten(t *testing.T) {
	t.Parallel()
	w, today := adopted(t, onSQLite)
	w.cfg.OldBelow = 0
	require.ErrorContains(t, w.install(t), "set OldBelow")
	w.cfg.OldBelow, w.cfg.Shards = 1<<40, w.cfg.Shards[:2]
	require.ErrorContains(t, w.install(t), "start with that shard alone")
	w.cfg.Shards, w.cfg.Tables[1].References = w.cfg.Shards[:1], map[string]string{"SaleID": "sales.cents"}
	requireRefused(t, w.install(t), shard.ErrInvalidTable, "lines")
	w.cfg.Tables[1].References = nil
	require.NoError(t, today.Exec("CREATE UNIQUE INDEX not_in_the_model ON refunds (cents)").Error)
	require.ErrorContains(t, w.install(t), `"not_in_the_model" has no gene column`)
	require.False(t, today.Migrator().HasTable("shardgene_shards"))
}

func TestHomeAsTheOnlyShardNeedsNoLookUp(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, e engine) {
		w, today := adopted(t, e)
		require.NoError(t, today.Migrator().DropIndex(&Sale{}, "BuyerID"))
		require.NoError(t, w.install(t))
		require.NoError(t, w.cluster.MigrateCatalog(t.Context()))
		require.False(t, today.Migrator().HasIndex(&Sale{}, "BuyerID"), "the tables stay as they are")
		sale := Sale{BuyerID: 5, Lines: []Line{{BuyerID: 5}}}
		require.Equal(t, []int64{4}, w.asked(func() {
			require.NoError(t,
				errors.Join(w.db.Create(&sale).Error, w.db.First(&Sale{}, "sale_no = ?", saleNo(3)).Error, w.db.Delete(&Sale{}, 4).Error))
		}))
		require.Len(t, sale.SaleNo, 19)
		require.EqualValues(t, []int64{5, 5}, []int64{sale.ID >> 12 & 15, sale.Lines[0].ID >> 12 & 15})
	})
}
