package lookup_test

import (
	"errors"
	"sync"
	"testing"

	driver "github.com/go-sql-driver/mysql"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/shardgene/shardgene/shard"
)

func untranslated(_ *shard.Config, db *gorm.DB) { db.TranslateError = false }

func TestADuplicateOnAnotherShardNamesTheUsersIndex(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, engine string) {
		s := planShop(t, engine)
		a := s.start(bothLookups, untranslated)
		for _, ref := range []string{"pi_1", "no such tabl", `'\%s`} {
			a.pay(1, ref)
			sameShard, otherShard := a.Create(&Payment{UserID: 1, Ref: &ref}).Error, a.Create(&Payment{UserID: 2, Ref: &ref}).Error
			require.Error(t, otherShard)
			require.Contains(t, sameShard.Error(), otherShard.Error())
			if engine == "mysql" {
				require.Equal(t, sameShard, otherShard)
			}
		}
	})
}

func TestAValueThatReadsLikeAnErrorIsOnlyADuplicate(t *testing.T) {
	t.Parallel()
	s := planShop(t, "mysql")
	s.start(bothLookups)
	for i := range s.dsns {
		s.onShard(i, "ALTER TABLE payments MODIFY ref varchar(60)")
	}
	a := s.instance(bothLookups, untranslated)
	for _, ref := range []string{"no such table", "shardgene: this shard does not own", "database is locked"} {
		a.pay(1, ref)
		require.NoError(t, a.Transaction(func(tx *gorm.DB) error {
			var failure *driver.MySQLError
			require.ErrorAs(t, tx.Create(&Payment{UserID: 2, Ref: &ref}).Error, &failure)
			require.EqualValues(t, 1062, failure.Number)
			return tx.Create(&Payment{UserID: 2}).Error
		}))
	}
	require.Len(t, a.users("user_id = 2"), 3)
}

func TestOfTwoWhoLockAnAbsentValueOnlyOneInsertsIt(t *testing.T) {
	t.Parallel()
	s := planShop(t, "mysql")
	instances := []*app{s.start(bothLookups), s.instance(bothLookups)}
	find := func(tx *gorm.DB, phone int64) (int64, error) {
		result := tx.Clauses(clause.Locking{Strength: "UPDATE"}).Find(&[]Payment{}, "phone = ?", phone)
		return result.RowsAffected, result.Error
	}
	update := func(tx *gorm.DB, phone int64) (int64, error) {
		result := tx.Model(&Payment{}).Where("phone = ?", phone).Update("cents", 1)
		return result.RowsAffected, result.Error
	}
	phone := int64(0)
	// The users are of two shards, of two genes on one shard, and the same.
	for _, users := range [][2]int64{{1, 2}, {3, 2}, {1, 5}, {3, 3}} {
		for _, lock := range []func(*gorm.DB, int64) (int64, error){find, update} {
			for _, together := range []bool{true, false} {
				phone++
				var locked, done sync.WaitGroup
				var errs [2]error
				first := make(chan struct{})
				locked.Add(2)
				for i, a := range instances {
					done.Go(func() {
						errs[i] = a.Transaction(func(tx *gorm.DB) error {
							found, err := lock(tx, phone)
							locked.Done()
							if locked.Wait(); i == 1 && !together {
								<-first
							}
							if found > 0 || err != nil {
								return errors.Join(err, errors.New("the value is not absent"))
							}
							return tx.Create(&Payment{UserID: users[i], Phone: &phone}).Error
						})
						if i == 0 {
							close(first)
						}
					})
				}
				done.Wait()
				require.Len(t, instances[0].users("phone = ?", phone), 1, "%v %v", users, errs)
				lost := errors.Join(errs[:]...)
				failure, _ := errors.AsType[*driver.MySQLError](lost)
				require.True(t, errors.Is(lost, shard.ErrDeadlock) || (failure != nil && failure.Number == 1213), "%v", lost)
			}
		}
	}

	// A transaction that conflicts with no other may store the value as often as it likes.
	require.NoError(t, instances[0].Transaction(func(tx *gorm.DB) error {
		_, err := find(tx, 99)
		return errors.Join(err, tx.Create(&Payment{UserID: 1, Phone: new(int64(99))}).Error,
			tx.Create(&Payment{UserID: 5, Phone: new(int64(99))}).Error)
	}))
}

func TestATransactionStillFindsWhatItsSnapshotShows(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, engine string) {
		a := planShop(t, engine).start(bothLookups)
		old := a.pay(1, "a")
		require.NoError(t, a.Transaction(func(tx *gorm.DB) error {
			require.NoError(t, tx.First(&Payment{}, "user_id = 1").Error)
			require.NoError(t, a.Unscoped().Delete(old).Error)
			removed, err := a.clean(t.Context())
			require.NoError(t, err)
			require.Equal(t, 1, removed)
			return tx.First(&Payment{}, "ref = 'a'").Error
		}))
	})
}
