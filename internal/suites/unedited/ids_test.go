package unedited

import (
	"bytes"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/shardgene/shardgene/internal/testserver"
	"github.com/shardgene/shardgene/internal/testshop"
	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard"
	"github.com/shardgene/shardgene/shard/backup"
	"github.com/shardgene/shardgene/shard/config"
	"github.com/shardgene/shardgene/shard/doctor"
	"github.com/shardgene/shardgene/shard/move"
	"gorm.io/driver/mysql"
)

type Cart struct {
	ID     int32
	UserID int64
	Note   string
	Lines  []Line
}

type Line struct {
	ID     uint32
	CartID int32
}

const (
	carts      = "tables: [{name: carts, key: user_id, short_ids: id}, {name: lines, short_ids: id, parents: cart_id}]\n"
	cartsTable = "CREATE TABLE carts (id int AUTO_INCREMENT PRIMARY KEY, user_id bigint NOT NULL, note varchar(20))"
	linesTable = "CREATE TABLE `lines` (id int AUTO_INCREMENT PRIMARY KEY, cart_id int, seen timestamp NULL)"
)

// withCarts gives the databases the tables. If the first is home, user n has the cart 100+n there, with the line 200+n.
func (w *world) withCarts(databases ...int) *world {
	for _, i := range databases {
		w.exec(w.plain(i), cartsTable, linesTable)
	}
	for user := 1; user <= 16 && databases[0] == 0; user++ {
		w.exec(w.plain(0), fmt.Sprintf("INSERT INTO carts VALUES (%d, %d, 'old')", 100+user, user),
			fmt.Sprintf("INSERT INTO `lines` VALUES (%d, %d, '2020-01-01')", 200+user, 100+user))
	}
	return w
}

func TestShortIDsCarryTheGeneAndRouteToOneShard(t *testing.T) {
	eachEngine(t, func(w *world) {
		file := w.withCarts(1, 2).file(carts+"atomic_commit: "+fmt.Sprint(w.driver == "mysql"), 1, 2)
		apps, ids := []*instance{w.start(file, &Cart{}, &Line{}), w.start(file, &Cart{}, &Line{})}, sync.Map{}
		var all sync.WaitGroup
		for n := range 4 {
			all.Go(func() {
				for user := range int64(25) {
					cart := Cart{UserID: user + 1, Lines: []Line{{}, {}}}
					assert.NoError(w, apps[n%2].DB.Create(&cart).Error)
					assert.EqualValues(w, []int64{cart.UserID % 16, cart.UserID % 16}, []int64{int64(cart.ID % 16), int64(cart.Lines[1].ID % 16)})
					_, twice := ids.LoadOrStore(cart.ID, true)
					assert.False(w, twice)
					assert.LessOrEqual(w, cart.ID, int32(2*16*100+16))
				}
			})
		}
		all.Wait()

		a := apps[0]
		id := w.insert(a.SQL, "INSERT INTO carts (user_id) VALUES (35)")
		require.EqualValues(w, 3, w.insert(a.SQL, "INSERT INTO `lines` (cart_id) VALUES (?)", id)%16)
		var cart Cart
		require.Equal(w, []string{"db2", "db2"}, apps[1].during(func() {
			require.NoError(w, apps[1].DB.Preload("Lines").First(&cart, id).Error)
		}))
		require.Len(w, cart.Lines, 1)
		require.ErrorIs(w, a.DB.First(&Cart{}, "id = ?", 0).Error, gorm.ErrRecordNotFound)
		require.ErrorIs(w, a.DB.Create(&Cart{ID: 16_001, UserID: 2}).Error, shard.ErrGeneMismatch)
		require.Equal(w, []string{"201"}, testshop.Rows(w, a.SQL, "SELECT COUNT(*) FROM carts JOIN `lines` l ON cart_id = carts.id"))
		require.Empty(w, findings(w.T, file, doctor.LevelFailure))
	})
}

func TestAParentMustSayWhoseIDItHolds(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "sqlite")
	_, err := w.load("tables: [{name: carts, key: user_id, short_ids: id}, {name: lines, parents: basket}]", 1)
	require.ErrorIs(t, err, config.ErrInvalidConfig)
	require.ErrorContains(t, err, "References")
}

func TestAnIDThatAnOldInstanceHasTakenIsPassedOver(t *testing.T) {
	eachEngine(t, func(w *world) {
		a, old := w.withCarts(0).start(w.file(carts, 0), &Cart{}, &Line{}), w.plain(0)
		first := Cart{UserID: 1, Lines: []Line{{}}}
		require.NoError(w, a.DB.Create(&first).Error)
		require.Equal(w, []int{8*16 + 1, 14*16 + 1}, []int{int(first.ID), int(first.Lines[0].ID)}, "they go on above the old ids")
		for name, create := range map[string]func() error{
			"plain":  func() error { return a.DB.Create(&Cart{UserID: 5, Note: "ours"}).Error },
			"driver": func() error { _, err := a.SQL.Exec("INSERT INTO carts (user_id, note) VALUES (5, 'ours')"); return err },
			"upsert": func() error {
				return a.DB.Clauses(clause.OnConflict{UpdateAll: true}).Create(&Cart{UserID: 5, Note: "ours"}).Error
			},
		} {
			w.exec(old, "DELETE FROM carts WHERE note <> 'old'")
			require.NoError(w, a.DB.Create(new(slices.Repeat([]Cart{{UserID: 1}}, 8))).Error)
			require.NoError(w, a.DB.Create(&Cart{UserID: 1}).Error) // the instance now has a range in hand
			for range 40 {
				w.exec(old, "INSERT INTO carts (user_id, note) VALUES (9, 'theirs')")
			}
			require.NoError(w, create(), name)
			require.Equal(w, []string{"ours|1", "theirs|40"},
				testshop.Rows(w, old, "SELECT note, COUNT(*) FROM carts WHERE note IN ('ours', 'theirs') GROUP BY note ORDER BY note"), name)
		}
		if w.driver == "mysql" {
			_, err := a.SQL.Exec("REPLACE INTO carts (user_id) VALUES (5)")
			require.ErrorIs(w, err, shard.ErrUnsupported)
		}
	})
}

func TestAColumnThatRunsOutIsReportedAndNeverWraps(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "mysql")
	for i := range 2 {
		w.exec(w.plain(1+i), cartsTable, "CREATE TABLE `lines` (id bigint PRIMARY KEY, cart_id tinyint unsigned)")
	}
	file := w.file(carts, 1, 2)
	a := w.start(file)
	for n := range int64(15) {
		require.Equal(t, 16*(n+1)+15, w.insert(a.SQL, "INSERT INTO carts (user_id) VALUES (15)"))
		if n == 9 {
			require.Contains(t, a.logged(), "running out")
			require.Contains(t, findings(t, file, doctor.LevelWarning), "lines.cart_id has used 69% of its ids, which end at 255")
		}
	}
	_, err := a.SQL.Exec("INSERT INTO carts (user_id) VALUES (15)")
	require.ErrorIs(t, err, shard.ErrInvalidTable)
	for i := range 2 {
		w.exec(w.plain(1+i), "ALTER TABLE `lines` MODIFY cart_id int")
	}
	require.NoError(t, a.Cluster.Ping(t.Context()))
	require.EqualValues(t, 16*16+15, w.insert(a.SQL, "INSERT INTO carts (user_id) VALUES (15)"))
}

// The rows are deleted each time, so only the counter can keep their ids from coming back.
func TestShortIDsDoNotRepeatAfterAFailoverOrARestore(t *testing.T) {
	t.Parallel()
	w, home, standby := newWorld(t, "mysql").withCarts(1, 2), testserver.StartMySQL(t), testserver.StartMySQL(t)
	direct := home.NewDatabase(t)
	proxy := home.Proxy(t, direct)
	w.dsns[0] = proxy.DSN
	file, highest := w.file(carts, 1, 2), int64(0)
	issue := func() {
		a := w.start(file)
		for range 20 {
			id := w.insert(a.SQL, "INSERT INTO carts (user_id) VALUES (1)")
			require.Greater(t, id, highest)
			highest = id
		}
		w.exec(a.SQL, "DELETE FROM carts WHERE user_id = 1")
		require.NoError(t, a.Close())
	}
	accept := func() {
		if findings(t, file, doctor.LevelFailure) != "" {
			_, err := backup.Accept(t.Context(), file, shard.Home, backup.AcceptOptions{})
			require.NoError(t, err)
		}
	}
	issue()
	home.Kill()
	require.NoError(t, home.Start())
	issue()

	putBack := home.CopyData(t)
	issue()
	putBack()
	accept()
	issue()

	// The standby lacks the last updates.
	name := testshop.NameOf(direct)
	standby.Exec(t, "CREATE DATABASE "+name)
	testserver.NeedClients(t)
	client := func(program string, server *testserver.MySQL) *exec.Cmd {
		host, port, _ := strings.Cut(server.Addr, ":")
		return testserver.Command(program, "--no-defaults", "-h", host, "-P", port, "-u", "root", name)
	}
	dump, err := client("mysqldump", home).Output()
	require.NoError(t, err)
	issue()
	load := client("mysql", standby)
	load.Stdin = bytes.NewReader(dump)
	require.NoError(t, load.Run())
	proxy.Redirect(standby)
	accept()
	issue()
	require.Less(t, highest, int64(1<<31/100), "the skips leave an int its room")

	a := w.start(file)
	standby.Kill()
	_, err = a.SQL.Exec("INSERT INTO carts (user_id) VALUES (1)")
	require.ErrorIs(t, err, shard.ErrUnavailable)
}

func TestOldRowsAfterASplit(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "mysql").withCarts(0)
	home := w.plain(0)
	w.exec(home, "ALTER TABLE `lines` MODIFY seen timestamp NULL ON UPDATE CURRENT_TIMESTAMP",
		"INSERT INTO `lines` VALUES (300, 999, '2020-01-01'), (301, NULL, '2020-01-01')")
	w.start(w.file(carts, 0))
	file := w.file(carts, 0, 1, 2)
	var once sync.Once
	w.leaveHome(file, func(p move.Progress) {
		if p.Stage == move.StageVerifying {
			once.Do(func() {
				w.exec(home, "DELETE FROM carts WHERE id = 102") // its line is an orphan from now on
				for _, insert := range []string{"INSERT INTO carts (id, user_id) VALUES (1600, 3)", "INSERT INTO `lines` (cart_id) VALUES (777)"} {
					_, err := home.Exec(insert)
					require.ErrorContains(t, err, "insert it through the plugin", insert)
				}
			})
		}
	})
	a, all := w.start(file, &Cart{}, &Line{}), shard.Scatter(t.Context())
	require.Equal(t, []string{"18|1"}, testshop.Rows(t, a.SQL, "SELECT COUNT(*), COUNT(DISTINCT seen) FROM `lines`"))
	require.Equal(t, []string{"202", "300"}, testshop.Rows(t, a.SQL, "SELECT id FROM `lines` WHERE cart_id IN (102, 999) ORDER BY id"))
	require.Equal(t, []string{"NULL"}, testshop.Rows(t, a.SQL, "SELECT cart_id FROM `lines` WHERE id = 301"))
	require.Empty(t, findings(t, file, doctor.LevelFailure))

	t.Run("a search is a broadcast", func(t *testing.T) {
		require.ErrorIs(t, a.DB.First(&Cart{}, 103).Error, shard.ErrNoShardKey)
		require.ErrorIs(t, a.DB.Create(&Line{CartID: 103}).Error, shard.ErrNoShardKey)
		require.NoError(t, a.DB.WithContext(all).Create(&Line{CartID: 103}).Error)
		require.ErrorContains(t, a.DB.WithContext(all).Create(&Line{CartID: 50}).Error, "create the parent first")
		auto := w.start(w.file(carts+"auto_scatter: true", 1, 2), &Cart{}, &Line{})
		require.ErrorIs(t, auto.DB.WithContext(shard.NoScatter(t.Context())).First(&Cart{}, 104).Error, shard.ErrNoShardKey)
		require.NoError(t, auto.DB.First(&Cart{}, 104).Error)
		require.Regexp(t, `ids_test.go:\d+.*only a search of all shards`, auto.logged())
	})
	t.Run("an old customer costs what a new one does", func(t *testing.T) {
		require.NoError(t, a.DB.Create(&Cart{UserID: 21, Lines: []Line{{}}}).Error)
		visit := func(user int) []string {
			return a.during(func() {
				var cart Cart
				require.NoError(t, a.DB.Preload("Lines").First(&cart, "user_id = ?", user).Error)
				require.NotEmpty(t, cart.Lines)
				cart.Lines = append(cart.Lines, Line{})
				require.NoError(t, errors.Join(a.DB.Save(&cart).Error, a.DB.Create(&Line{CartID: cart.ID}).Error, a.DB.Delete(&cart.Lines[0]).Error))
			})
		}
		require.Eventually(t, func() bool { return slices.Equal(visit(21), visit(5)) }, time.Minute, time.Millisecond)
	})
	t.Run("a model that was not read is checked", func(t *testing.T) {
		require.NoError(t, a.DB.Model(&Cart{ID: 106, UserID: 6}).Update("note", "guessed").Error)
		require.EqualValues(t, 1, a.DB.WithContext(all).Model(&Cart{ID: 107, UserID: 8}).Update("note", "misled").RowsAffected)
		partly := Cart{UserID: 10}
		require.NoError(t, a.DB.Select("id").First(&partly, "user_id = 9").Error)
		require.ErrorIs(t, a.DB.WithContext(all).Save(&partly).Error, shard.ErrKeyChange)
	})
	t.Run("an id can pass to another owner", func(t *testing.T) {
		var cart Cart
		db := a.DB.WithContext(all)
		require.NoError(t, db.First(&cart, 111).Error)
		require.NoError(t, errors.Join(db.Delete(&Line{}, "cart_id = 111").Error, db.Delete(&cart).Error,
			db.Create(&Cart{ID: 111, UserID: 12}).Error))
		require.Equal(t, []string{"12"}, testshop.Rows(t, a.SQL, "SELECT user_id FROM carts WHERE id = 111"))
	})
}

func TestTheReporterChoosesShortIDsForAnAutoIncrementID(t *testing.T) {
	t.Parallel()
	type Basket struct {
		gorm.Model
		UserID int64
	}
	w := newWorld(t, "mysql")
	advice := func(table shard.Table) string {
		db, err := gorm.Open(mysql.Open(w.dsns[0]), quiet())
		require.NoError(t, err)
		require.NoError(t, db.AutoMigrate(table.Model))
		reporter, err := shard.NewReporter(shard.Config{Tables: []shard.Table{table}})
		require.NoError(t, err)
		return fmt.Sprint(db.Use(reporter), reporter.Findings())
	}
	require.Contains(t, advice(shard.Table{Model: &Basket{}, Key: "user_id"}), "ShortIDs")
	require.Contains(t, advice(shard.Table{Model: &Basket{}, Key: "user_id", Numbers: []string{"id"}}), "ShortIDs")
	require.Contains(t, advice(shard.Table{Model: &Cart{}, Key: "user_id", Numbers: []string{"id"}}), "ShortIDs")
	require.Equal(t, "<nil> []", advice(shard.Table{Model: &Basket{}, Key: "user_id", ShortIDs: []string{"id"}}))
}

func TestAShortIDIsNotTakenForANumber(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "sqlite").withCarts(1, 2)
	a := w.start(w.file(carts, 1, 2))
	_, err := a.Cluster.ByNumber(t.Context(), orderno.ID(w.insert(a.SQL, "INSERT INTO carts (user_id) VALUES (5)")))
	require.ErrorIs(t, err, shard.ErrNoShardKey)
	number, err := a.Generator.Next(t.Context(), 5)
	require.NoError(t, err)
	place, err := a.Cluster.ByNumber(t.Context(), number)
	require.NoError(t, err)
	require.Equal(t, "db2", place.Shard)
}

func TestANewIDNeverHidesARowThatWasGivenIt(t *testing.T) {
	eachEngine(t, func(w *world) {
		a := w.withCarts(1, 2).start(w.file(carts+"auto_scatter: true", 1, 2), &Cart{}, &Line{})
		raw := func(statement string) func() error {
			return func() error { _, err := a.SQL.Exec(statement); return err }
		}
		ways := map[string]func() error{
			"an upsert":   func() error { return a.DB.Save(&[]Cart{{UserID: 17}}).Error },
			"a mixed one": func() error { return a.DB.Save(&[]Cart{{ID: 17, UserID: 1, Note: "given"}, {UserID: 17}}).Error },
			"two shards": func() error {
				return a.DB.WithContext(shard.NonAtomicWrites(w.Context())).Save(&[]Cart{{UserID: 17}, {UserID: 2}}).Error
			},
			"a conflict's skip": func() error { return a.DB.Clauses(clause.OnConflict{DoNothing: true}).Create(&Cart{UserID: 17}).Error },
			"REPLACE":           raw("REPLACE INTO carts (user_id) VALUES (17)"),
		}
		if w.driver == "mysql" {
			ways["IGNORE"] = raw("INSERT IGNORE INTO carts (user_id) VALUES (17)")
			ways["an alias"] = raw("INSERT INTO carts (user_id) VALUES (17) AS new ON DUPLICATE KEY UPDATE user_id = new.user_id")
		}
		rounds := 0
		for name, create := range ways {
			last := w.insert(a.SQL, "INSERT INTO carts (user_id, note) VALUES (1, 'given')")
			for n := range int64(10) {
				w.insert(a.SQL, "INSERT INTO carts VALUES (?, 1, 'given')", last+16*(n+1))
			}
			require.NoError(w, create(), name)
			rounds++
			require.Equal(w, []string{fmt.Sprint("1|", 11*rounds), fmt.Sprint("17|", rounds)},
				testshop.Rows(w, a.SQL, "SELECT user_id, COUNT(*) FROM carts WHERE user_id IN (1, 17) GROUP BY user_id ORDER BY user_id"), name)
		}
	})
}

func TestTheIDsOfDeletedRowsDoNotComeBack(t *testing.T) {
	t.Parallel()
	for name, splits := range map[string]bool{"at home": false, "after the split": true} {
		w := newWorld(t, "mysql").withCarts(0)
		w.exec(w.plain(0), "INSERT INTO carts VALUES (1000, 1, '')", "DELETE FROM carts WHERE id = 1000")
		a := w.start(w.file(carts, 0))
		if file := w.file(carts, 0, 1); splits {
			w.leaveHome(file, nil)
			a = w.start(file)
		}
		require.Greater(t, w.insert(a.SQL, "INSERT INTO carts (user_id) VALUES (1)"), int64(1000), name)
	}
}
