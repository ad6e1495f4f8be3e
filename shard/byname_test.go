package shard_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard"
)

// TestShardsAnswerAsOneDatabase also runs all its calls on tables that are declared by name.

func (w *world) withoutModels() *world {
	w.cfg.Tables = []shard.Table{
		{Name: "orders", Key: "user_id", Numbers: []string{"order_no"}},
		{Name: "items", Numbers: []string{"id"}, Parents: []string{"order_no"}},
		{Name: "payments", Key: "user_id", Numbers: []string{"id", "pay_no"}, Parents: []string{"order_no"}},
		{Name: "outboxes", Parents: []string{"order_no"}},
	}
	return w
}

// namedWorld has its catalog, and none of the tables yet.
func namedWorld(t *testing.T, e engine, tables ...shard.Table) *world {
	t.Helper()
	w := planWorld(t, e, true)
	w.cfg.Tables = tables
	require.NoError(t, w.install(t))
	require.NoError(t, w.cluster.MigrateCatalog(t.Context()))
	return w
}

// onEachShard runs DDL without the plugin. It has %[1]s for the shard's suffix.
func (w *world) onEachShard(t *testing.T, ddl string) {
	t.Helper()
	for i, s := range w.cfg.Shards {
		run(t, w.direct(t, i), fmt.Sprintf(ddl, s.Suffix))
	}
}

var tickets = shard.Table{Name: "tickets", Key: "user_id", Numbers: []string{"no"}}

func TestATableWithoutAModelWorksOnceItIsCreated(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, e engine) {
		w := namedWorld(t, e, tickets)
		err := w.db.Exec("DELETE FROM tickets WHERE user_id = 1").Error
		requireRefused(t, err, shard.ErrInvalidTable, "tickets")
		require.ErrorContains(t, err, "does not have it")

		w.onEachShard(t, "CREATE TABLE tickets%s (no BIGINT PRIMARY KEY, user_id BIGINT NOT NULL, seat INT)")
		// The first statements race with each other to describe it.
		var callers sync.WaitGroup
		for user := range 8 {
			callers.Go(func() {
				assert.NoError(t, w.db.Transaction(func(tx *gorm.DB) error {
					return tx.Table("tickets").Where("user_id = ?", user+1).Count(new(int64)).Error
				}))
			})
		}
		callers.Wait()
		for user := range 8 {
			row := map[string]any{"user_id": user + 1, "seat": 10 - user}
			require.NoError(t, w.db.Table("tickets").Create(row).Error)
			require.Equal(t, user+1, value[int](t, w.db, "SELECT user_id FROM tickets WHERE no = ?", row["no"]))
		}
		require.Equal(t, []int64{0, 1, 0, 0}, w.asked(func() { run(t, w.db, "UPDATE tickets SET seat = 0 WHERE user_id = 5") }))
		require.Equal(t, []int{5, 8, 7}, value[[]int](t, scatter(w.db), "SELECT user_id FROM tickets ORDER BY seat LIMIT 3"))
		require.Equal(t, 8, value[int](t, scatter(w.db), "SELECT COUNT(DISTINCT seat) FROM tickets"))
		requireRefused(t, w.db.Exec("UPDATE tickets SET user_id = 2 WHERE user_id = 1").Error, shard.ErrKeyChange, "tickets")
	})
}

func TestAFaultInATableWithoutAModelBarsOnlyThatTable(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, e engine) {
		w := namedWorld(t, e, tickets, shard.Table{Name: "seats", Key: "user_id"})
		w.onEachShard(t, "CREATE TABLE seats%s (user_id BIGINT PRIMARY KEY)")
		w.onEachShard(t, "CREATE TABLE tickets%s (no BIGINT PRIMARY KEY, user_id BIGINT, code INT)")
		w.onEachShard(t, "CREATE UNIQUE INDEX by_code%[1]s ON tickets%[1]s (code)")
		require.NoError(t, w.install(t), "it may be the tool that repairs the table")
		run(t, w.db, "INSERT INTO seats (user_id) VALUES (1)")
		err := w.db.Table("tickets").Create(map[string]any{"user_id": 1, "code": 7}).Error
		requireRefused(t, err, shard.ErrInvalidTable, "tickets")
		require.ErrorContains(t, err, `"by_code" has no gene column`)

		require.NoError(t, w.cluster.Each(t.Context(), func(_ context.Context, p shard.Place) error {
			index := "by_code" + strings.TrimPrefix(p.Tables["tickets"], "tickets")
			return p.DB.Exec("DROP INDEX " + index + map[string]string{"mysql": " ON " + p.Tables["tickets"]}[e.name]).Error
		}))
		require.NoError(t, w.cluster.Ping(t.Context()), "the next reading of the catalogs notices the repair")
		require.NoError(t, w.db.Table("tickets").Create(map[string]any{"user_id": 1, "code": 7}).Error)
	})
}

func TestAShardWhoseTableWouldMatchOtherKeysIsBarredAlone(t *testing.T) {
	t.Parallel()
	w := planWorld(t, onMySQL, true)
	w.cfg.Layout, w.cfg.Tables = orderno.DefaultLayout(), []shard.Table{{Name: "carts", Key: "buyer"}}
	w.cfg.Layout.HashKeys = true
	require.NoError(t, w.install(t))
	require.NoError(t, w.cluster.MigrateCatalog(t.Context()))
	w.onEachShard(t, "CREATE TABLE carts%s (buyer VARBINARY(40) PRIMARY KEY)")
	run(t, w.direct(t, 3), "ALTER TABLE carts_03 MODIFY buyer VARCHAR(40) CHARACTER SET utf8mb4 COLLATE utf8mb4_general_ci")
	require.NoError(t, w.install(t))
	for _, buyer := range strings.Fields("a b c d e f g h") {
		place, err := w.cluster.ByStringKey(t.Context(), buyer)
		require.NoError(t, err)
		if err = w.db.Exec("INSERT INTO carts (buyer) VALUES (?)", buyer).Error; place.Shard == "db3" {
			require.ErrorContains(t, err, "would match keys whose genes differ")
		} else {
			require.NoError(t, err)
		}
	}
	requireRefused(t, scatter(w.db).Exec("SELECT * FROM carts").Error, shard.ErrInvalidTable, "carts")
}

func TestWithoutModelsOnlyAnInsertMakesAFormatPermanent(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, e engine) {
		formatted := tickets
		formatted.Formats = map[string]orderno.Format{"no": {Prefix: "T", CheckDigit: true}}
		w := namedWorld(t, e, formatted)
		w.onEachShard(t, "CREATE TABLE tickets%s (no VARCHAR(32) PRIMARY KEY, user_id BIGINT NOT NULL)")
		format := func() int { return value[int](t, w.direct(t, 0), "SELECT MAX(format) FROM shardgene_shards") }
		require.Zero(t, value[int](t, scatter(w.db), "SELECT COUNT(*) FROM tickets"))
		require.Equal(t, 1, format())

		row := map[string]any{"user_id": 3}
		require.NoError(t, w.db.Table("tickets").Create(row).Error)
		require.Regexp(t, `^T\d{20}$`, row["no"])
		require.Equal(t, 5, format())
		require.Equal(t, []int64{0, 0, 0, 1}, w.asked(func() {
			require.Equal(t, 3, value[int](t, w.db, "SELECT user_id FROM tickets WHERE no = ?", row["no"]))
		}))
	})
}

func TestOldNumbersLookUpsAndShardIDsWorkWithoutModels(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, e engine) {
		w := planWorld(t, e, true)
		w.cfg.OldBelow, w.cfg.AutoScatter, w.cfg.Tables = 1000, true, []shard.Table{
			{Name: "tickets", Key: "user_id", Numbers: []string{"no"}, Lookups: []string{"code"}},
			{Name: "stubs", Key: "user_id", Parents: []string{"ticket_no"}, PerShard: []string{"id"}},
		}
		w.onEachShard(t, "CREATE TABLE tickets%s (no BIGINT PRIMARY KEY, user_id BIGINT NOT NULL, code INT UNIQUE)")
		w.onEachShard(t, "CREATE TABLE stubs%s (id INTEGER PRIMARY KEY, user_id BIGINT NOT NULL, ticket_no BIGINT)")
		require.NoError(t, w.install(t))
		require.NoError(t, w.cluster.MigrateCatalog(t.Context()))

		run(t, w.db, "INSERT INTO tickets (no, user_id, code) VALUES (7, 1, 70)", "INSERT INTO stubs VALUES (1, 1, 7)")
		require.Equal(t, 1, value[int](t, w.db, "SELECT user_id FROM stubs WHERE ticket_no = 7"))
		require.Equal(t, []int64{0, 1, 0, 0},
			w.asked(func() { require.Equal(t, 7, value[int](t, w.db, "SELECT no FROM tickets WHERE code = 70")) }))
		require.Regexp(t, "(?i)duplicate|unique", w.db.Exec("INSERT INTO tickets (no, user_id, code) VALUES (8, 2, 70)").Error)
		requireRefused(t, w.db.Exec("INSERT INTO stubs VALUES (1, 2, 7)").Error, shard.ErrGeneMismatch, "stubs")
		requireRefused(t, scatter(w.db).Exec("SELECT * FROM stubs WHERE id = 1").Error, shard.ErrNoShardKey, "stubs")
	})
}

func TestAnUpsertWithoutAModelTakesNoOtherColumnForItsNumber(t *testing.T) {
	t.Parallel()
	declared := tickets
	declared.PerShard = []string{"seq"}
	w := namedWorld(t, onMySQL, declared)
	w.onEachShard(t, "CREATE TABLE tickets%s (no BIGINT PRIMARY KEY, seq BIGINT NOT NULL AUTO_INCREMENT UNIQUE, "+
		"user_id BIGINT NOT NULL, seat INT, n INT, UNIQUE KEY (user_id, seat))")
	first, second := map[string]any{"user_id": 1, "seat": 1, "n": 1}, map[string]any{"user_id": 1, "seat": 1, "n": 2}
	require.NoError(t, w.db.Table("tickets").Create(first).Error)
	upsert := clause.OnConflict{DoUpdates: clause.AssignmentColumns([]string{"n"})}
	require.NoError(t, w.db.Table("tickets").Clauses(upsert).Create(second).Error)
	require.EqualValues(t, first["no"], second["no"])
}

func TestFormatsAreRecordedInsideTheFirstTransactionThatWrites(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, e engine) {
		formatted := tickets
		formatted.Formats = map[string]orderno.Format{"no": {Prefix: "T", CheckDigit: true}}
		w := namedWorld(t, e, formatted)
		w.onEachShard(t, "CREATE TABLE tickets%s (no VARCHAR(32) PRIMARY KEY, user_id BIGINT NOT NULL, seat INT)")
		for i := range w.cfg.Shards {
			w.cfg.Shards[i].Pool.MaxOpen = 1
		}
		require.NoError(t, w.install(t))
		require.NoError(t, w.db.Transaction(func(tx *gorm.DB) error {
			run(t, tx, "UPDATE tickets SET seat = 2 WHERE user_id = 1")
			return tx.Table("tickets").Create(map[string]any{"user_id": 1}).Error
		}))
	})
}

func TestAModelMayHoldThePerShardIDOfATableWithoutOne(t *testing.T) {
	t.Parallel()
	type Memo struct{ ID, UserID, StubSeq int64 }
	w := planWorld(t, onSQLite, true)
	w.onEachShard(t, "CREATE TABLE stubs%s (seq INTEGER PRIMARY KEY, user_id BIGINT NOT NULL)")
	w.cfg.Tables = []shard.Table{
		{Model: &Memo{}, Key: "user_id", Numbers: []string{"id"}}, {Name: "stubs", Key: "user_id", PerShard: []string{"seq"}},
	}
	w.start(t)
	requireRefused(t, scatter(w.db).Find(&[]Memo{}, "stub_seq = 1").Error, shard.ErrNoShardKey, "memos")
}
