package lookup_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"regexp"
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

	"github.com/shardgene/shardgene/shard"
	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/move"
)

var racingWrites = flag.Int("writes", 1500, "the number of racing writes per engine")

var errUndo = errors.New("undo")

// racer writes a few values for a few users.
type racer struct {
	*rand.Rand
	db *gorm.DB
	// kills has the server end some transactions after their claims.
	kills func(tx *gorm.DB)
}

func (r racer) write() error {
	user := []int64{1, 5, 2, 3, 4}[r.IntN(5)]
	ref, phone := new(fmt.Sprint("v", r.IntN(4))), new(r.Int64N(3))
	create := func(db *gorm.DB) error { return db.Create(&Payment{UserID: user, Ref: ref, Phone: phone}).Error }
	switch r.IntN(12) {
	case 0, 1, 2:
		return create(r.db)
	case 3:
		return r.db.Clauses(clause.OnConflict{DoNothing: true}).Create(&Payment{UserID: user, Ref: ref}).Error
	case 4:
		return r.db.Model(&Payment{}).Where("user_id = ? AND ref = ?", user,
			fmt.Sprint("v", r.IntN(4))).Updates(Payment{Ref: ref, Phone: phone}).Error
	case 5:
		return r.db.Exec("UPDATE payments SET phone = (phone + 1) % 3 WHERE user_id = ?", user).Error
	case 6, 7:
		return r.db.Unscoped().Delete(&Payment{}, "ref = ?", ref).Error
	case 8:
		return r.db.Unscoped().Delete(&Payment{}, "user_id = ?", user).Error
	}
	return r.db.Transaction(func(tx *gorm.DB) error {
		if err := tx.Unscoped().Delete(&Payment{}, "user_id = ?", user).Error; err != nil {
			return err
		}
		if err := create(tx); err != nil {
			return err
		}
		if r.kills != nil && r.IntN(4) == 0 {
			r.kills(tx)
		}
		if r.IntN(2) == 0 {
			return errUndo
		}
		return nil
	})
}

// expected reports whether the error is one that an application would handle or retry.
func expected(err error) bool {
	for _, sentinel := range []error{errUndo, gorm.ErrDuplicatedKey, shard.ErrDeadlock,
		shard.ErrRolledBack, shard.ErrUnavailable, shard.ErrMoved, shard.ErrMoving} {
		if errors.Is(err, sentinel) {
			return true
		}
	}
	return err == nil || dialect.Contended(err) || dialect.Unreachable(err)
}

// race stops all writers every few writes, since a wrong entry would soon be overwritten.
func race(t *testing.T, apps []*app, writes int, kills func(*gorm.DB)) (succeeded int64) {
	const writers, perRound = 6, 5
	var done atomic.Int64
	for round := range writes / writers / perRound {
		var all sync.WaitGroup
		for w := range writers {
			r := racer{rand.New(rand.NewPCG(uint64(round), uint64(w))), apps[w%len(apps)].DB, kills}
			all.Go(func() {
				for range perRound {
					err := r.write()
					assert.True(t, expected(err), err)
					if err == nil {
						done.Add(1)
					}
				}
			})
		}
		writing, stop := context.WithCancel(t.Context())
		var cleaner sync.WaitGroup
		cleaner.Go(func() {
			for writing.Err() == nil {
				_, err := apps[0].clean(t.Context())
				assert.True(t, expected(err), err)
			}
		})
		all.Wait()
		stop()
		cleaner.Wait()
		apps[round%len(apps)].requireIndexed()
	}
	return done.Load()
}

func TestRacingWritersLeaveNoDuplicateAndNoLostRow(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, driver string) {
		s := planShop(t, driver)
		apps := []*app{s.start(bothLookups, quickDeadlocks), s.instance(bothLookups, quickDeadlocks), s.instance(bothLookups, quickDeadlocks)}
		var killed atomic.Int64
		var kills func(*gorm.DB)
		if driver == "mysql" {
			admin := s.open(s.home)
			kills = func(tx *gorm.DB) {
				var connection int64
				if tx.Raw("SELECT CONNECTION_ID()").Scan(&connection).Error == nil && admin.Exec(fmt.Sprint("KILL ", connection)).Error == nil {
					killed.Add(1)
				}
			}
		}
		succeeded := race(t, apps, *racingWrites, kills)
		t.Logf("%d of %d writes succeeded, and %d writers were killed", succeeded, *racingWrites, killed.Load())
		require.Greater(t, succeeded, int64(*racingWrites/3))
		require.Equal(t, driver == "mysql", killed.Load() > 0)
	})
}

func (s *shop) mover() *move.Mover {
	m, err := move.New(move.Config{File: s.file(bothLookups)})
	require.NoError(s.t, err)
	s.t.Cleanup(func() { _ = m.Close() })
	return m
}

func prune(t *testing.T, m *move.Mover) error {
	_, err := m.Prune(t.Context())
	return err
}

func TestRacingWritersWhileAGeneMoves(t *testing.T) {
	t.Parallel()
	s := planShop(t, "mysql")
	apps, mover := []*app{s.start(bothLookups, quickDeadlocks), s.instance(bothLookups, quickDeadlocks)}, s.mover()
	moved := make(chan error, 1)
	go func() {
		var err error
		for _, m := range []move.Move{{From: "db1", To: "db2", Genes: []int{1}}, {From: "db2", To: "db3", Genes: []int{1, 2}}} {
			err = errors.Join(err, mover.Run(t.Context(), m), prune(t, mover))
		}
		moved <- err
	}()
	for writes := 0; len(moved) == 0 || writes < *racingWrites/2; writes += 300 {
		race(t, apps, 300, nil)
	}
	require.NoError(t, <-moved)
}

// The instance learns of the move only in the middle of the claim, when its own row is already on the gene's new shard.
func TestAClaimDoesNotWaitForItsOwnRowAfterAMove(t *testing.T) {
	t.Parallel()
	s := planShop(t, "mysql")
	a, mover := s.start(bothLookups), s.mover()
	from, to := 1, 2
	for round := range 3 {
		ref := fmt.Sprint(round)
		require.NoError(t, a.Unscoped().Delete(a.pay(1, ref)).Error) // its entry stays
		require.NoError(t, mover.Run(t.Context(), move.Move{From: fmt.Sprint("db", from), To: fmt.Sprint("db", to), Genes: []int{1}}))
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
		err := a.WithContext(ctx).Create(&Payment{UserID: int64(to + 4), Ref: &ref}).Error
		cancel()
		require.NoError(t, err)
		require.NoError(t, prune(t, mover))
		from, to = to, from
	}
}

// Without its index a value is sought on one shard after the other, and here it is on each when that is asked.
func TestAWriteFollowsAUniqueValueThatChangesItsOwnerDuringTheSearch(t *testing.T) {
	t.Parallel()
	s := planShop(t, "mysql")
	last := sharedMySQL.Get(t).Proxy(t, s.dsns[3]+"&interpolateParams=true")
	s.dsns[3] = last.DSN
	a := s.start(bothLookups, func(cfg *shard.Config, _ *gorm.DB) { cfg.MaxFanOut = 1 })
	a.pay(1, "passed")
	a.pay(3, "other")
	home := s.open(s.home).Migrator()
	tables, err := home.GetTables()
	require.NoError(t, err)
	require.NoError(t, home.DropTable(tables[slices.IndexFunc(tables, regexp.MustCompile("_ref_[0-9a-f]{8}$").MatchString)]))
	var passed atomic.Bool
	last.OnQuery(func(statement string) {
		if strings.Contains(statement, "passed") && !passed.Swap(true) {
			s.onShard(1, "DELETE FROM payments")
			s.onShard(3, "UPDATE payments SET ref = 'passed'")
		}
	})
	deleted := a.Unscoped().Delete(&Payment{}, "ref = 'passed'")
	require.NoError(t, deleted.Error)
	require.True(t, passed.Load())
	require.EqualValues(t, 1, deleted.RowsAffected)
}

func TestACopyThatAMoveHasLeftIsNoRow(t *testing.T) {
	t.Parallel()
	s := planShop(t, "mysql")
	s.dsns = s.dsns[:2]
	a := s.start(bothLookups)
	moved := a.pay(1, "a")
	a.pay(1, "b")
	require.NoError(t, a.Model(moved).Update("phone", 7).Error)
	require.NoError(t, a.Create(&Payment{UserID: 3, Phone: new(int64(7))}).Error)

	s.dsns = append(s.dsns, newDSN(t, "mysql")) // the mover must tell a new shard of the indexes
	a, mover := s.instance(bothLookups), s.mover()
	require.NoError(t, mover.Run(t.Context(), move.Move{From: "db1", To: "db2", Genes: []int{1}}))
	require.Equal(t, []int64{1, 3}, a.users("phone = 7"))
	require.ErrorIs(t, a.Create(&Payment{UserID: 3, Ref: new("a")}).Error, gorm.ErrDuplicatedKey)
	a.pay(2, "c")
	require.ErrorIs(t, a.Create(&Payment{UserID: 1, Ref: new("c")}).Error, gorm.ErrDuplicatedKey)

	require.NoError(t, a.Unscoped().Delete(moved).Error)
	_, err := a.clean(t.Context())
	require.NoError(t, err)
	require.NoError(t, a.Transaction(func(tx *gorm.DB) error {
		require.NoError(t, tx.First(&Payment{}, "user_id = 3").Error) // which makes db1 the shard for a statement that matches nothing
		require.ErrorIs(t, tx.First(&Payment{}, "ref = 'a'").Error, gorm.ErrRecordNotFound)
		return nil
	}))
	require.Equal(t, []int64{3}, a.users("phone = 7"))
	requireRefused(t, a.Create(&Payment{UserID: 3, Ref: new("a")}).Error, shard.ErrMoving, "copy")
	requireRefused(t, a.Clauses(clause.OnConflict{DoNothing: true}).Create(&Payment{UserID: 3, Ref: new("a")}).Error, shard.ErrMoving, "copy")
	require.NoError(t, prune(t, mover))
	a.pay(3, "a")
}

func TestAClaimWaitsForTheWriterOfTheSameValue(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, driver string) {
		s := planShop(t, driver)
		a := s.start(bothLookups, quickDeadlocks)
		for _, commits := range []bool{true, false} {
			ref := new(fmt.Sprint(commits))
			first := a.Begin()
			require.NoError(t, first.Create(&Payment{UserID: 1, Ref: ref}).Error)
			removed, err := a.clean(t.Context())
			require.NoError(t, err)
			require.Zero(t, removed, "the entry of an open transaction is no orphan")
			brief, cancel := context.WithTimeout(t.Context(), 2*time.Second)
			want := map[string]error{"mysql": context.DeadlineExceeded, "sqlite": shard.ErrDeadlock}[driver] // only MySQL shows who waits
			require.ErrorIs(t, a.WithContext(brief).Create(&Payment{UserID: 2, Ref: ref}).Error, want)
			cancel()

			second := make(chan error)
			go func() {
				second <- a.WithContext(shard.Patient(t.Context())).Create(&Payment{UserID: 2, Ref: ref}).Error
			}()
			if commits {
				require.NoError(t, first.Commit().Error)
				require.ErrorIs(t, <-second, gorm.ErrDuplicatedKey)
			} else {
				require.NoError(t, first.Rollback().Error)
				require.NoError(t, <-second)
			}
		}
		require.Equal(t, 2, a.requireIndexed())
	})
}

// Someone may have found the old entry without a row a moment ago. Only a new token stops them from deleting it,
// and that moment is too short for the races above to hit.
func TestAnOwnerWhoTakesAValueAgainGivesItsEntryANewToken(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, driver string) {
		s := planShop(t, driver)
		a, home := s.start(bothLookups), s.open(s.home)
		tables, err := home.Migrator().GetTables()
		require.NoError(t, err)
		token := func(column, value string) (token int64) {
			n := slices.IndexFunc(tables, regexp.MustCompile("^shardgene_lookup_payments_"+column+"_[0-9a-f]{8}$").MatchString)
			require.NotEqual(t, -1, n)
			require.NoError(t, home.Table(tables[n]).Select("token").Where("`value` = ?", value).Row().Scan(&token))
			return token
		}
		tokens := func() (ref, phone int64) { return token("ref", "a"), token("phone", "7") }
		payment := func() *Payment { return &Payment{UserID: 1, Ref: new("a"), Phone: new(int64(7))} }
		require.NoError(t, a.Create(payment()).Error)
		for name, write := range map[string]func() *gorm.DB{
			"Create": func() *gorm.DB { return a.Create(payment()) },
			"batch":  func() *gorm.DB { return a.Create([]*Payment{payment(), {UserID: 1, Ref: new("b")}}) },
			"upsert": func() *gorm.DB { return a.Clauses(clause.OnConflict{DoNothing: true}).Create(payment()) },
			"update": func() *gorm.DB { return a.Model(a.pay(1, "c")).Updates(Payment{Ref: new("a"), Phone: new(int64(7))}) },
		} {
			require.NoError(t, a.Unscoped().Delete(&Payment{}, "user_id = 1").Error)
			oldRef, oldPhone := tokens()
			require.NoError(t, write().Error, name)
			ref, phone := tokens()
			require.NotEqual(t, oldRef, ref, name)
			require.NotEqual(t, oldPhone, phone, name)
		}
	})
}
