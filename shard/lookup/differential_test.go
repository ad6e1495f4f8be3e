package lookup_test

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard"
)

// call is run on the cluster, and then on one database.
type call struct {
	name string
	run  func(*gorm.DB) *gorm.DB
}

// randomCall draws from few users, ids and values, so that calls often conflict.
func randomCall(r *rand.Rand, driver string) call {
	payment := func() Payment {
		user := []int64{1, 17, 5, 2, 3}[r.IntN(5)]
		p := Payment{ID: orderno.ID(int64(1+r.IntN(2))<<30 | user%16<<12), UserID: user, Cents: r.IntN(100)}
		if r.IntN(5) > 0 {
			p.Ref, p.Phone = new(string("abcdeA"[r.IntN(6)])), new(r.Int64N(3))
		}
		return p
	}
	p, q := payment(), payment()
	q.UserID, q.ID = p.UserID, p.ID^3<<30
	stranger, ref := payment(), string("abcdeA"[r.IntN(6)])
	fresh := func(p Payment) *Payment { return &p }
	appended, ignore := "ref || 'x'", "OR IGNORE"
	if driver == "mysql" {
		appended, ignore = "CONCAT(ref, 'x')", "IGNORE"
	}
	appended = "SUBSTR(" + appended + ", 1, 2)"
	onRef := []clause.Column{{Name: "ref"}}
	calls := []call{
		{"create", func(db *gorm.DB) *gorm.DB { return db.Create(fresh(p)) }},
		{"create alone", func(db *gorm.DB) *gorm.DB {
			return db.Session(&gorm.Session{SkipDefaultTransaction: true}).Create(fresh(p))
		}},
		{"batch", func(db *gorm.DB) *gorm.DB { return db.Create(&[]Payment{p, q}) }},
		{"batch of strangers", func(db *gorm.DB) *gorm.DB { return db.Create(&[]Payment{p, stranger}) }},
		{"save", func(db *gorm.DB) *gorm.DB { return db.Save(fresh(p)) }},
		{"save batch", func(db *gorm.DB) *gorm.DB { return db.Save(&[]Payment{p, q}) }},
		{"do nothing", func(db *gorm.DB) *gorm.DB { return db.Clauses(clause.OnConflict{DoNothing: true}).Create(fresh(p)) }},
		{"upsert by ref", func(db *gorm.DB) *gorm.DB {
			return db.Clauses(clause.OnConflict{Columns: onRef, DoUpdates: clause.AssignmentColumns([]string{"phone", "cents"})}).Create(fresh(p))
		}},
		{"ignore strangers", func(db *gorm.DB) *gorm.DB {
			return db.Clauses(clause.OnConflict{DoNothing: true}).Create(&[]Payment{p, stranger, q})
		}},
		{"upsert strangers by ref", func(db *gorm.DB) *gorm.DB {
			return db.Clauses(clause.OnConflict{Columns: onRef, DoUpdates: clause.AssignmentColumns([]string{"phone", "cents"})}).
				Create(&[]Payment{p, stranger})
		}},
		{"copy", func(db *gorm.DB) *gorm.DB {
			return db.Exec("INSERT INTO payments (id, user_id, ref, cents) SELECT ?, ?, "+appended+", cents FROM payments WHERE id = ?",
				p.ID, p.UserID, stranger.ID)
		}},
		{"update from a stranger", func(db *gorm.DB) *gorm.DB {
			return db.Exec("UPDATE payments SET ref = (SELECT "+appended+" FROM (SELECT MAX(ref) AS ref FROM payments WHERE id = ?) t) WHERE id = ?",
				stranger.ID, p.ID)
		}},
		{"upsert a constant", func(db *gorm.DB) *gorm.DB {
			return db.Clauses(clause.OnConflict{Columns: []clause.Column{{Name: "id"}}, DoUpdates: clause.Assignments(map[string]any{"ref": ref})}).
				Create(fresh(p))
		}},
		{"insert a formula", func(db *gorm.DB) *gorm.DB {
			return db.Exec("INSERT INTO payments (id, user_id, ref, cents) VALUES (?, ?, LOWER(?), 0)", p.ID, p.UserID, ref)
		}},
		{"insert ignore", func(db *gorm.DB) *gorm.DB {
			return db.Exec("INSERT "+ignore+" INTO payments (id, user_id, ref, phone, cents) VALUES (?, ?, ?, 1, 0)", p.ID, p.UserID, ref)
		}},
		{"replace", func(db *gorm.DB) *gorm.DB {
			return db.Exec("REPLACE INTO payments (id, user_id, ref, cents) VALUES (?, ?, ?, 0)", p.ID, p.UserID, ref)
		}},
		{"update", func(db *gorm.DB) *gorm.DB {
			return db.Model(&Payment{ID: p.ID}).Updates(map[string]any{"ref": p.Ref, "phone": p.Phone})
		}},
		{"update ignore", func(db *gorm.DB) *gorm.DB {
			return db.Exec("UPDATE "+ignore+" payments SET ref = ? WHERE id = ?", ref, p.ID)
		}},
		{"update by formula", func(db *gorm.DB) *gorm.DB {
			return db.Model(&Payment{ID: p.ID}).Updates(map[string]any{"ref": gorm.Expr(appended), "phone": gorm.Expr("(phone + 1) % 3")})
		}},
		{"update by value", func(db *gorm.DB) *gorm.DB { return db.Model(&Payment{}).Where("ref = ?", ref).Update("ref", p.Ref) }},
		{"update two genes", func(db *gorm.DB) *gorm.DB {
			return db.Model(&Payment{}).Where("user_id IN (1, 5)").Update("phone", p.Phone)
		}},
		{"update by phone", func(db *gorm.DB) *gorm.DB {
			return db.Model(&Payment{}).Where("phone = ?", p.Phone).Update("phone", q.Phone)
		}},
		{"soft delete", func(db *gorm.DB) *gorm.DB { return db.Delete(&Payment{}, "ref = ?", ref) }},
		{"delete by value", func(db *gorm.DB) *gorm.DB { return db.Unscoped().Delete(&Payment{}, "ref = ?", ref) }},
		{"delete", func(db *gorm.DB) *gorm.DB { return db.Unscoped().Delete(&Payment{}, "user_id = ?", p.UserID) }},
		{"delete", func(db *gorm.DB) *gorm.DB { return db.Unscoped().Delete(&Payment{}, "user_id = ?", stranger.UserID) }},
		{"find", func(db *gorm.DB) *gorm.DB {
			return db.Find(&[]Payment{}, "ref IN ? OR phone = ?", []*string{p.Ref, &ref}, q.Phone)
		}},
	}
	chosen := calls[r.IntN(len(calls))]
	chosen.name += fmt.Sprintf(" %s %s %s %s", describe(p), describe(q), describe(stranger), ref)
	return chosen
}

func describe(p Payment) string {
	text := fmt.Sprint("{", p.ID, " user ", p.UserID, " cents ", p.Cents, " ", p.DeletedAt.Valid)
	if p.Ref != nil {
		text += " ref " + *p.Ref
	}
	if p.Phone != nil {
		text += fmt.Sprint(" phone ", *p.Phone)
	}
	return text + "}"
}

// play runs the calls as a transaction, in which the second lies within a savepoint that may be rolled back. One call is run by itself.
func play(db *gorm.DB, calls []call, undoSecond, commit bool) (outcomes []string, refused bool) {
	run := func(db *gorm.DB, c call) {
		done := c.run(db)
		_, isRefusal := errors.AsType[*shard.RefusalError](done.Error)
		switch refused = refused || isRefusal; {
		case errors.Is(done.Error, gorm.ErrDuplicatedKey):
			outcomes = append(outcomes, "duplicate")
		case done.Error != nil:
			outcomes = append(outcomes, done.Error.Error())
		default:
			outcomes = append(outcomes, fmt.Sprint(done.RowsAffected))
		}
	}
	if len(calls) == 1 {
		run(db, calls[0])
		return outcomes, refused
	}
	tx := db.Begin()
	for i, c := range calls {
		if i == 1 {
			tx.SavePoint("second")
		}
		if run(tx, c); i == 1 && undoSecond {
			tx.RollbackTo("second")
		}
	}
	if !commit {
		tx.Rollback()
	} else if tx.Commit().Error != nil {
		refused = true // a failure over several shards dooms it too
	}
	return outcomes, refused
}

var comparedRounds = flag.Int("rounds", 200, "the number of random writes that are compared with one database")

func TestEveryWayOfWritingGivesWhatOneDatabaseDoes(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, driver string) {
		for name, databases := range map[string]int{"apart": 0, "in one database": 1, "atomic": 2} {
			t.Run(name, func(t *testing.T) {
				s := planShop(t, driver)
				if databases > 0 {
					s.inDatabases(databases)
				}
				if name == "atomic" && driver == "mysql" {
					s.extra = "atomic_commit: true"
				}
				compareWithOneDatabase(t, s, *comparedRounds)
			})
		}
	})
}

func compareWithOneDatabase(t *testing.T, s *shop, rounds int) {
	a, one := s.start(bothLookups), s.open(newDSN(t, s.driver))
	require.NoError(t, one.AutoMigrate(&Payment{}))
	rowsOf := func(db *gorm.DB) (rows []string) {
		var all []Payment
		require.NoError(t, db.WithContext(shard.Scatter(t.Context())).Unscoped().Order("id").Find(&all).Error)
		for _, p := range all {
			rows = append(rows, describe(p))
		}
		return rows
	}
	r, answered, duplicates := rand.New(rand.NewPCG(16, 1)), 0, 0
	for round := range rounds {
		calls, names := make([]call, []int{1, 1, 1, 3}[r.IntN(4)]), fmt.Sprint("round ", round, " from ", rowsOf(one))
		for i := range calls {
			calls[i] = randomCall(r, s.driver)
			names += "\n" + calls[i].name
		}
		undoSecond, commit := r.IntN(2) == 0, r.IntN(4) > 0
		if got, refused := play(a.DB, calls, undoSecond, commit); !refused {
			want, _ := play(one, calls, undoSecond, commit)
			require.Equal(t, want, got, names)
			if answered++; got[0] == "duplicate" {
				duplicates++
			}
		}
		require.Equal(t, rowsOf(one), rowsOf(a.DB), names)
		if round%7 == 0 {
			_, err := a.clean(t.Context())
			require.NoError(t, err)
		}
		a.requireIndexed()
	}
	t.Logf("%d of %d answered, %d of them with a duplicate", answered, rounds, duplicates)
	require.Greater(t, answered, rounds*2/3)
	require.Greater(t, duplicates, rounds/20)
}

func TestAnUpsertMeetsAnotherOwnersRow(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, driver string) {
		a := planShop(t, driver).start(bothLookups)
		first := a.pay(1, "a")
		byRef := clause.OnConflict{Columns: []clause.Column{{Name: "ref"}}, DoUpdates: clause.AssignmentColumns([]string{"cents"})}
		centsOf := func(ref string) (found Payment) {
			require.NoError(t, a.Take(&found, "ref = ?", ref).Error)
			return found
		}
		again := &Payment{UserID: 2, Ref: new("a"), Cents: 77}
		require.NoError(t, a.Clauses(byRef).Create(again).Error)
		require.Equal(t, first.ID, again.ID)
		require.Equal(t, []any{first.ID, int64(1), 77}, []any{centsOf("a").ID, centsOf("a").UserID, centsOf("a").Cents})

		readsKey := map[string]string{"sqlite": "5) ON CONFLICT DO UPDATE SET cents = excluded.rowid",
			"mysql": "user_id * 100) ON DUPLICATE KEY UPDATE cents = VALUES(cents)"}[driver]
		require.ErrorIs(t, a.Exec("INSERT INTO payments (id, user_id, ref, cents) VALUES (?, 2, 'a', "+readsKey, a.pay(2, "gone").ID+1).Error,
			shard.ErrKeyChange)
		require.NoError(t, a.Delete(&Payment{}, "user_id = 2").Error)

		batch := func(cents int) *[]Payment {
			return &[]Payment{{UserID: 3, Ref: new("b"), Cents: cents}, {UserID: 2, Ref: new("a"), Cents: cents},
				{UserID: 2, Ref: new("b"), Cents: cents + 1}}
		}
		db := a.WithContext(shard.NonAtomicWrites(t.Context()))
		ignored := db.Clauses(clause.OnConflict{DoNothing: true}).Create(batch(5))
		require.NoError(t, ignored.Error)
		require.Equal(t, []int{1, 77, 5}, []int{int(ignored.RowsAffected), centsOf("a").Cents, centsOf("b").Cents})
		require.NoError(t, db.Clauses(byRef).Create(batch(8)).Error)
		require.Equal(t, []int{8, 9}, []int{centsOf("a").Cents, centsOf("b").Cents})
		require.Equal(t, []int64{3}, a.users("ref = 'b'"))
		require.Empty(t, a.users("user_id = 2"))
		a.requireIndexed()
	})
}
