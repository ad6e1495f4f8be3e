package move_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard"
	"github.com/shardgene/shardgene/shard/config"
	"github.com/shardgene/shardgene/shard/doctor"
	"github.com/shardgene/shardgene/shard/move"
)

type Sale struct {
	No      string `gorm:"primaryKey;size:32"`
	UserID  int64
	Cartons []Carton `gorm:"foreignKey:SaleNo;constraint:-"`
}

// Carton has no key, so its gene is read from formatted text.
type Carton struct {
	No     string `gorm:"primaryKey;size:32"`
	SaleNo string `gorm:"size:32;index"`
}

const (
	plainSales     = "tables: [{name: sales, key: user_id, numbers: no}, {name: cartons, numbers: no, parents: sale_no}]"
	formattedSales = `tables: [{name: sales, key: user_id, numbers: no,
  formats: {no: {prefix: SO, dated: true, zone: "+08:00", check_digit: true}}},
  {name: cartons, numbers: no, parents: sale_no, formats: {no: {prefix: P, check_digit: true}}}]`
)

func salesShop(t *testing.T) *shop {
	p := planShop(t)
	p.rest, p.models = plainSales, []any{&Sale{}, &Carton{}}
	return p.build(t)
}

func (s *shop) declareFormats(t *testing.T) {
	s.file.Tables = loadConfig(t, s.dsns[0], s.dsns, make([]string, 4), formattedSales).Tables
}

func sell(db *gorm.DB, user int64) (Sale, error) {
	sale := Sale{UserID: user, Cartons: []Carton{{}}}
	return sale, db.Create(&sale).Error
}

func TestFormattedNumbersMoveUnderTraffic(t *testing.T) {
	t.Parallel()
	s := salesShop(t)
	var sold []Sale
	for _, prepare := range []func(*testing.T){func(*testing.T) {}, s.declareFormats} {
		prepare(t)
		db := s.instance(t, gorm.Config{}).DB
		for user := range int64(32) {
			sale, err := sell(db, user+1)
			require.NoError(t, err)
			sold = append(sold, sale)
		}
	}
	db := s.instance(t, gorm.Config{}).DB
	step := func(n int) error {
		if sale, err := sell(db, int64(n%16+1)); err == nil {
			sold = append(sold, sale)
		} else if !errors.Is(err, shard.ErrMoved) {
			return err
		}
		var cartons int64
		err := errors.Join(db.WithContext(shard.Scatter(context.Background())).Model(&Carton{}).Count(&cartons).Error,
			db.First(&Carton{}, "sale_no = ?", strings.ToLower(sold[n].No)).Error)
		if err == nil && int(cartons) != len(sold) {
			return fmt.Errorf("counted %d cartons of %d", cartons, len(sold))
		}
		return err
	}
	var stop atomic.Bool
	var wg sync.WaitGroup
	wg.Go(func() {
		for n := 0; !stop.Load() && assert.NoError(t, step(n%len(sold))); n++ {
			continue
		}
	})
	m := s.mover(t, nil)
	moves, err := m.Plan(t.Context(), move.Goal{})
	if err == nil {
		err = m.Run(t.Context(), moves...)
	}
	stop.Store(true)
	wg.Wait()
	require.NoError(t, err)
	require.Greater(t, len(sold), 80)
	_, err = m.Prune(t.Context())
	require.NoError(t, err)

	stored := 0
	for i := range s.dsns {
		stored += s.count(t, i, "cartons")
		require.GreaterOrEqual(t, s.count(t, i, "cartons p JOIN sales s ON s.no = p.sale_no"), 16)
		require.Equal(t, 2, s.count(t, i, "shardgene_tables t, shardgene_shards WHERE t.definition LIKE '%prefix=%' AND format = 5"))
	}
	require.Equal(t, len(sold), stored)
	for _, sale := range sold {
		var found Sale
		require.NoError(t, db.Preload("Cartons").First(&found, "no = ?", sale.No).Error)
		require.Equal(t, sale, found)
	}
	for _, f := range doctor.Run(t.Context(), s.file, doctor.Options{}) {
		require.True(t, f.Level == doctor.LevelOK || f.Check == "leases", f)
	}

	// The fence reads a formatted number too.
	var moved Carton
	require.NoError(t, s.direct(t, 2).Last(&moved).Error)
	require.Regexp(t, `^P\d{20}$`, moved.No)
	require.ErrorContains(t, s.direct(t, 0).Create(&moved).Error, "does not own")
}

// Look-up indexes, the third feature, are refused during a move.
func TestFormatsAndAtomicCommitAreSwitchedOnDuringAMove(t *testing.T) {
	t.Parallel()
	for _, stage := range []move.Stage{move.StageMarking, move.StageWaiting, move.StageVerifying, move.StageFencing, move.StageHandedOver} {
		s := salesShop(t)
		first, err := sell(s.instance(t, gorm.Config{}).DB, 2)
		require.NoError(t, err)
		sold := []Sale{first}
		var db *gorm.DB
		sellOnTwoShards := func() {
			require.NoError(t, db.Transaction(func(tx *gorm.DB) error {
				moving, err := sell(tx, 2)
				staying, otherErr := sell(tx, 1)
				sold = append(sold, moving, staying)
				return errors.Join(err, otherErr)
			}), stage)
			require.Regexp(t, "^SO", sold[len(sold)-2].No)
		}
		m := s.mover(t, once(stage, func() {
			s.file = loadConfig(t, s.home, s.dsns, make([]string, 4), formattedSales+"\natomic_commit: true")
			app := s.instance(t, gorm.Config{})
			require.NoError(t, app.Cluster.MigrateCatalog(t.Context()), stage)
			db = app.DB
			sellOnTwoShards()
		}))
		require.NoError(t, m.Run(t.Context(), move.Move{Genes: []int{2}, From: "db0", To: "db2"}), stage)
		sellOnTwoShards()
		require.Equal(t, 1, s.count(t, 2, "shardgene_shards WHERE format = 6"), stage)
		require.Equal(t, 3, s.count(t, 2, "cartons"), stage)
		for _, sale := range sold {
			var found Sale
			require.NoError(t, db.Preload("Cartons").First(&found, "no = ?", sale.No).Error, stage)
			require.Equal(t, sale, found, stage)
		}
	}
}

func TestFormatsWaitForOutdatedTriggersToBeRenewed(t *testing.T) {
	t.Parallel()
	s := salesShop(t)
	s.declareFormats(t)
	m := s.mover(t, nil)
	require.NoError(t, m.Run(t.Context(), move.Move{Genes: []int{2}, From: "db0", To: "db2"}))

	// This one reads a carton's number as the triggers of a release without formats do.
	source := s.direct(t, 0)
	var name string
	require.NoError(t,
		source.Raw("SELECT trigger_name FROM information_schema.triggers WHERE trigger_schema = "+
			"DATABASE() AND event_object_table = 'cartons' AND event_manipulation = 'INSERT'").Scan(&name).Error)
	require.NoError(t, source.Exec("DROP TRIGGER "+name).Error)
	require.NoError(t, source.Exec("CREATE TRIGGER "+name+
		"x AFTER INSERT ON cartons FOR EACH ROW BEGIN DECLARE gene INT; SET gene = CAST(NEW.no AS UNSIGNED) >> 12 & 15; END").Error)
	_, err := s.file.Open(t.Context(), config.Options{Models: s.models, Machine: orderno.Fixed(9)})
	require.ErrorContains(t, err, "run shardgene move prune")
	require.Equal(t, 1, s.count(t, 1, "shardgene_shards WHERE format = 1"), "not even on a shard without triggers")
	require.Contains(t, fmt.Sprint(doctor.Run(t.Context(), s.file, doctor.Options{})), "cannot read a formatted number")
	_, err = m.Prune(t.Context())
	require.NoError(t, err)
	_, err = sell(s.instance(t, gorm.Config{}).DB, 4)
	require.NoError(t, err)
	require.Equal(t, 6, s.triggers(t, 0))
}
