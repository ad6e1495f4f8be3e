package shard_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard"
)

type Tray struct {
	No       orderno.ID `gorm:"primaryKey"`
	GrocerID int64      `gorm:"index"`
	Size     int        `gorm:"index:by_size;check:size >= 0"`
	Fruits   []Fruit
}

type Fruit struct {
	ID     orderno.ID
	TrayNo orderno.ID
	Tray   *Tray
}

func trayWorld(t *testing.T, e engine, suffixes bool) *world {
	w := planWorld(t, e, suffixes)
	w.gormCfg, w.cfg.Tables = gorm.Config{TranslateError: true}, []shard.Table{
		{Model: &Fruit{}, Numbers: []string{"id"}, Parents: []string{"tray_no"}}, {Model: &Tray{}, Key: "grocer_id", Numbers: []string{"no"}},
	}
	require.NoError(t, w.install(t))
	return w
}

func TestForeignKeysBetweenShardedTablesAreCreated(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, e engine) {
		for _, suffixes := range []bool{false, true} {
			w := trayWorld(t, e, suffixes)
			require.NoError(t, errors.Join(w.cluster.AutoMigrate(t.Context()), w.cluster.AutoMigrate(t.Context())))
			for user := range int64(4) {
				tray := Tray{GrocerID: 4 + user, Fruits: []Fruit{{}}}
				require.NoError(t, w.db.Create(&tray).Error)
				require.ErrorIs(t, w.db.Create(&Fruit{TrayNo: tray.No + 1<<22}).Error, gorm.ErrForeignKeyViolated)
				require.ErrorIs(t, w.db.Delete(&Tray{}, tray.No).Error, gorm.ErrForeignKeyViolated)
			}
		}
	})
}

func TestATableThatExistsGetsItsKeyUnlessThatWouldRebuildIt(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, e engine) {
		w := trayWorld(t, e, false)
		w.db.DisableForeignKeyConstraintWhenMigrating = true
		require.NoError(t, w.cluster.AutoMigrate(t.Context()))
		run(t, w.direct(t, 0), "CREATE INDEX by_hand ON fruits (tray_no, id)")
		require.NoError(t, w.install(t))
		require.NoError(t, w.cluster.AutoMigrate(t.Context()))
		require.True(t, w.direct(t, 0).Migrator().HasIndex("fruits", "by_hand"))
		require.Equal(t, e.name == "mysql", w.db.Migrator().HasConstraint(&Tray{}, "Fruits"))
	})
}

type (
	Parcel struct {
		No     orderno.ID `gorm:"primaryKey"`
		UserID int64
		Stamps []Stamp `gorm:"many2many:stampings;constraint:OnDelete:CASCADE"`
	}
	Stamp struct {
		No     orderno.ID `gorm:"primaryKey"`
		UserID int64
	}
	Stamping struct {
		ParcelNo orderno.ID `gorm:"primaryKey"`
		StampNo  orderno.ID `gorm:"primaryKey"`
	}
)

func TestAJoinTableGetsItsKeysOrIsRefused(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, e engine) {
		w := planWorld(t, e, true)
		w.gormCfg, w.cfg.Tables = gorm.Config{TranslateError: true}, []shard.Table{
			{Model: &Stamping{}, Parents: []string{"parcel_no"}}, {Model: &Parcel{}, Key: "user_id", Numbers: []string{"no"}},
		}
		require.NoError(t, w.install(t))
		require.ErrorContains(t, w.cluster.AutoMigrate(t.Context()), `from "stampings" to "stamps", for Parcel.Stamps`)

		w.cfg.Tables[0].Parents = []string{"parcel_no", "stamp_no"}
		w.cfg.Tables = append(w.cfg.Tables, shard.Table{Model: &Stamp{}, Key: "user_id", Numbers: []string{"no"}})
		for i := range w.dsns {
			w.dsns[i] = w.newDSN(t)
		}
		require.NoError(t, w.install(t))
		require.NoError(t, errors.Join(w.cluster.AutoMigrate(t.Context()), w.cluster.AutoMigrate(t.Context())))
		parcel := Parcel{UserID: 5, Stamps: []Stamp{{UserID: 5}}}
		require.NoError(t, w.db.Create(&parcel).Error)
		require.ErrorIs(t, w.db.Create(&Stamping{ParcelNo: parcel.No + 1<<22, StampNo: parcel.Stamps[0].No}).Error, gorm.ErrForeignKeyViolated)
		require.NoError(t, w.db.Delete(&Parcel{}, parcel.No).Error)
		require.Zero(t, value[int](t, w.db, "SELECT COUNT(*) FROM stampings WHERE parcel_no = ?", parcel.No))
	})
}

type (
	// Grocer stays at home. Tray does not refer to it.
	Grocer struct {
		ID    int64
		Trays []Tray
	}
	cascadingGrocer struct {
		ID    int64
		Trays []Tray `gorm:"foreignKey:GrocerID;constraint:OnDelete:CASCADE"`
	}
	waivedGrocer struct {
		ID    int64
		Trays []Tray `gorm:"foreignKey:GrocerID;constraint:-"`
	}
)

func TestAForeignKeyToHomeIsRefusedUnlessItIsWaived(t *testing.T) {
	t.Parallel()
	requireWaiverNamed := func(err error, table string) {
		t.Helper()
		requireRefused(t, err, shard.ErrInvalidTable, table)
		require.Regexp(t, "constraint:-.*DisableForeignKeyConstraintWhenMigrating", err.Error())
	}
	eachEngine(t, func(t *testing.T, e engine) {
		for _, grocer := range []any{&Grocer{}, &cascadingGrocer{}} {
			w := trayWorld(t, e, false)
			requireWaiverNamed(w.db.AutoMigrate(grocer), "trays")
			requireWaiverNamed(w.cluster.AutoMigrate(t.Context()), "trays")
			require.False(t, w.direct(t, 0).Migrator().HasTable("trays"))

			w = trayWorld(t, e, false)
			require.NoError(t, w.cluster.AutoMigrate(t.Context()), "it has not seen the model at home")
			requireWaiverNamed(w.db.AutoMigrate(grocer), "trays")
			require.False(t, w.db.Migrator().HasTable(grocer))
		}
		w := trayWorld(t, e, false)
		run(t, w.db, "CREATE TABLE cascading_grocers (id INTEGER PRIMARY KEY)")
		requireWaiverNamed(w.db.AutoMigrate(&cascadingGrocer{}), "trays")

		w = trayWorld(t, e, false)
		require.NoError(t, errors.Join(w.db.AutoMigrate(&waivedGrocer{}), w.cluster.AutoMigrate(t.Context())))

		shop := planWorld(t, e, false)
		shop.gormCfg = gorm.Config{}
		require.NoError(t, shop.install(t))
		requireWaiverNamed(shop.cluster.AutoMigrate(t.Context()), "orders")
	})
}

func TestTablesThatExistAreNotRefusedForAPlainAssociationWithHome(t *testing.T) {
	t.Parallel()
	w := trayWorld(t, onSQLite, false)
	w.db.DisableForeignKeyConstraintWhenMigrating = true
	require.NoError(t, errors.Join(w.db.AutoMigrate(&Grocer{}), w.cluster.AutoMigrate(t.Context())))
	require.NoError(t, w.install(t))
	require.NoError(t, errors.Join(w.db.AutoMigrate(&Grocer{}), w.cluster.AutoMigrate(t.Context())))
}

func TestTheMigratorAnswersAsOnOneDatabase(t *testing.T) {
	t.Parallel()
	type answers struct {
		Has              []bool
		Columns, Indexes []string
	}
	ask := func(t *testing.T, db *gorm.DB) (a answers) {
		m := db.Migrator()
		a.Has = []bool{
			m.HasTable(&Tray{}), m.HasTable("fruits"), m.HasTable("pears"), m.HasColumn(&Tray{}, "Size"), m.HasColumn(&Tray{}, "weight"),
			m.HasIndex(&Tray{}, "GrocerID"), m.HasIndex(&Tray{}, "by_size"), m.HasIndex(&Tray{}, "by_weight"),
			m.HasConstraint(&Tray{}, "Fruits"), m.HasConstraint(&Tray{}, "chk_trays_size"), m.HasConstraint(&Tray{}, "other"),
			m.HasColumn("plain", "trays"), m.HasColumn("plain", "size"),
		}
		tables, tablesErr := m.GetTables()
		a.Has = append(a.Has, slices.Contains(tables, "trays"), slices.Contains(tables, "plain"))
		columns, columnsErr := m.ColumnTypes(&Tray{})
		for _, column := range columns {
			a.Columns = append(a.Columns, column.Name()+" "+column.DatabaseTypeName())
		}
		indexes, err := m.GetIndexes(&Tray{})
		for _, index := range indexes {
			a.Indexes = append(a.Indexes, index.Columns()...)
		}
		slices.Sort(a.Indexes)
		require.NoError(t, errors.Join(tablesErr, columnsErr, err))
		return a
	}
	eachEngine(t, func(t *testing.T, e engine) {
		one := e.plain(t, e.newDSN(t), gorm.Config{})
		require.NoError(t, one.AutoMigrate(&Tray{}, &Fruit{}))
		run(t, one, "CREATE TABLE plain (trays INT)")
		want := ask(t, one)
		require.Equal(t, []bool{true, true, false, true, false, true, true, false, true, true, false}, want.Has[:11])
		for _, suffixes := range []bool{false, true} {
			w := trayWorld(t, e, suffixes)
			require.NoError(t, w.cluster.MigrateCatalog(t.Context()))
			require.False(t, w.db.Migrator().HasTable(&Tray{}))
			require.NoError(t, w.cluster.AutoMigrate(t.Context()))
			run(t, w.db, "CREATE TABLE plain (trays INT)")
			require.Equal(t, want, ask(t, w.db))
			require.NoError(t, w.db.Transaction(func(tx *gorm.DB) error {
				require.Equal(t, want, ask(t, tx))
				return nil
			}))
			requireRefused(t, w.db.Migrator().RenameColumn(&Tray{}, "size", "weight"), shard.ErrUnsupported, "trays")
			requireRefused(t, w.db.Migrator().DropTable(&Tray{}), shard.ErrUnsupported, "trays")
			requireRefused(t, w.db.AutoMigrate(&Tray{}), shard.ErrUnsupported, "trays")
		}
	})
}

func TestTheMigratorUsesTheConnectionsOfItsTransaction(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, e engine) {
		w := planWorld(t, e, false)
		w.cfg.Shards = w.cfg.Shards[:1]
		w.start(t).cfg.Shards[0].Pool.MaxOpen = 1
		require.NoError(t, w.install(t))
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		require.NoError(t, w.db.WithContext(ctx).Transaction(func(tx *gorm.DB) error {
			require.NoError(t, tx.Create(&Order{UserID: 4}).Error)
			require.True(t, tx.Migrator().HasColumn(&Order{}, "amount"))
			_, columnsErr := tx.Migrator().ColumnTypes(&Order{})
			_, err := tx.Migrator().GetTables()
			return errors.Join(columnsErr, err)
		}))
	})
}
