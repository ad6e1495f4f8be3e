package shard_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/shardgene/shardgene/shard"
)

func TestChildrenWithAPerShardKeyCanBeCreatedAgain(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, e engine) {
		w := planWorld(t, e, true)
		w.cfg.Tables, w.gormCfg.TranslateError = ticketTables(), true
		require.NoError(t, w.install(t))
		require.NoError(t, w.cluster.AutoMigrate(t.Context()))
		slugs := func(ticket Ticket) []string {
			return value[[]string](t, w.db, "SELECT slug FROM notes WHERE ticket_no = ? ORDER BY slug", ticket.No)
		}
		ticket := Ticket{UserID: 1, Notes: []Note{{Slug: new("a")}, {Slug: new("b")}}}
		require.ErrorIs(t, w.db.Transaction(func(tx *gorm.DB) error { return errors.Join(tx.Create(&ticket).Error, errDeclined) }), errDeclined)
		require.NoError(t, w.db.Create(&ticket).Error)
		require.Equal(t, []string{"a", "b"}, slugs(ticket))

		ticket.Notes = append(ticket.Notes, Note{Slug: new("c")})
		require.NoError(t, w.db.Model(&ticket).Where("no = ?", ticket.No).Update("small", 1).Error, "a new child beside stored ones")
		require.Equal(t, []string{"a", "b", "c"}, slugs(ticket))

		// User 17 has the same gene, and user 5 the same shard. Neither takes a row over.
		taken := Ticket{UserID: 17, Notes: []Note{ticket.Notes[0]}}
		requireRefused(t, w.db.Create(&taken).Error, shard.ErrKeyChange, "notes")
		clashing := Ticket{UserID: 5, Notes: []Note{{ID: itemID(5, 1, 0), Slug: new("a")}}}
		require.ErrorIs(t, w.db.Create(&clashing).Error, gorm.ErrDuplicatedKey)
		require.Equal(t, []string{"a", "b", "c"}, slugs(ticket))
	})
}

func TestAnOldNumberThatWasUndoneIsFreeAgain(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, e engine) {
		w := legacyWorld(t, e, false, nil)
		id := int64(500)
		store := func(tx *gorm.DB, buyer int64) error {
			return tx.Create(&Sale{ID: id, SaleNo: saleNo(id), BuyerID: buyer}).Error
		}
		for name, c := range map[string]struct {
			undone func(*gorm.DB)
			next   int64
		}{
			"a savepoint": {func(tx *gorm.DB) {
				require.ErrorIs(t, tx.Transaction(func(tx *gorm.DB) error { return errors.Join(store(tx, 1), errDeclined) }), errDeclined)
			}, 2},
			"a failure": {func(tx *gorm.DB) {
				require.ErrorContains(t,
					tx.Exec("INSERT INTO sales (id, sale_no, buyer_id, nothing) VALUES (?, ?, 1, 1)", id, saleNo(id)).Error, "nothing")
			}, 5},
			"a delete":                    {func(tx *gorm.DB) { require.NoError(t, errors.Join(store(tx, 1), tx.Delete(&Sale{}, id).Error)) }, 5},
			"a delete of a committed row": {func(tx *gorm.DB) { require.NoError(t, errors.Join(store(w.db, 1), tx.Delete(&Sale{}, id).Error)) }, 5},
		} {
			id++
			require.NoError(t, w.db.Transaction(func(tx *gorm.DB) error { c.undone(tx); return store(tx, c.next) }), name)
			require.Equal(t, c.next, value[int64](t, w.db, "SELECT buyer_id FROM sales WHERE id = ?", id), name)
		}
		id++
		require.ErrorIs(t, nonAtomic(w.db).Transaction(func(tx *gorm.DB) error {
			return errors.Join(store(tx, 1), store(tx, 2))
		}), shard.ErrGeneMismatch)
	})
}

func TestAMapWithoutAModelGetsItsID(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, e engine) {
		w := newWorld(t, e)
		one, given := m{"user_id": 1}, m{"user_id": 1, "order_no": no(1, 0)}
		batch := []m{{"user_id": 1}, {"user_id": 5}}
		require.NoError(t, errors.Join(w.db.Table("orders").Create(one).Error,
			w.db.Table("orders").Create(&given).Error, w.db.Table("orders").Create(batch).Error))
		for _, row := range append(batch, one, given) {
			require.EqualValues(t, row["order_no"], row["@id"])
			require.IsType(t, int64(0), row["@id"])
		}
	})
}
