package isolation

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/shardgene/shardgene/internal/testserver"
)

// copyOf creates the database's tables and rows on another server, under the same name.
func (s *shop) copyOf(database int, to *testserver.MySQL) *gorm.DB {
	from := s.bare[database]
	name := from.Migrator().CurrentDatabase()
	to.Exec(s, "CREATE DATABASE "+name)
	copied := s.open(to.DSN(name))
	tables, err := from.Migrator().GetTables()
	require.NoError(s, err)
	for _, table := range tables {
		var ddl string
		var rows []map[string]any
		require.NoError(s, errors.Join(from.Raw("SHOW CREATE TABLE "+table).Row().Scan(new(string), &ddl), from.Table(table).Find(&rows).Error))
		if s.exec(copied, ddl); rows != nil {
			require.NoError(s, copied.Table(table).Create(rows).Error)
		}
	}
	return copied
}

func TestAReadersWordIsNoDecision(t *testing.T) {
	t.Parallel()
	s, reader := newShop(t), testserver.StartMySQL(t)
	name := s.copyOf(home, reader).Migrator().CurrentDatabase()
	for _, becomeReadOnly := range []func(){
		func() { reader.Exec(t, "ALTER DATABASE "+name+" READ ONLY = 1") }, // no variable shows this
		func() { reader.Restart(t, "--innodb-read-only=1", "--event-scheduler=OFF") },
	} {
		becomeReadOnly()
		require.Equal(t, "0", reader.Value(t, "SELECT @@read_only"))
		stray := *s
		stray.dsns, stray.cfg.Layout = append(slices.Clone(s.dsns[:home]), reader.DSN(name)), s.cluster.Generator().Layout()
		_, cluster := stray.instance()

		before := s.number(s.db, total+" WHERE user_id = 1")
		reached, release := s.holdAt(home, "COMMIT")
		done := later(func() error { return inOne(s.db, take(1), pay(1, 1)) })
		<-reached
		s.eventually(func() bool { return cluster.Stats().InDoubt == 1 }, "the stray instance has decided")
		release()
		require.NoError(t, errors.Join(<-done, cluster.Close()))
		require.Equal(t, before-1, s.number(s.db, total+" WHERE user_id = 1"))
	}
}

func TestEveryPoolLeavesADemotedPrimary(t *testing.T) {
	t.Parallel()
	old, promoted := testserver.StartMySQL(t), testserver.StartMySQL(t)
	s := planShop(t, old).start()
	require.NoError(t, s.cluster.Close())
	app := s.openFile()
	var refs atomic.Int64
	work := func() error {
		return errors.Join(atOnce(8, func(i int) error {
			return errors.Join(inOne(app.DB, take(1), pay(i+1, 1)),
				app.DB.Create(&Order{UserID: int64(i + 1), Ref: new(fmt.Sprint(refs.Add(1)))}).Error,
				app.DB.Transaction(func(tx *gorm.DB) error { return tx.Exec(total + " WHERE user_id = 1").Error }, readOnly))
		})...)
	}
	require.NoError(t, work())
	old.Exec(t, "SET GLOBAL super_read_only = ON")
	for i, proxy := range s.proxies {
		s.copyOf(i, promoted)
		proxy.Redirect(promoted)
	}
	for _, db := range s.bare {
		pool, _ := db.DB()
		require.NoError(t, pool.Close())
	}
	pool, _ := s.db.DB()
	require.NoError(t, pool.Close())
	s.eventually(func() bool { return old.Value(t, "SELECT COUNT(db) FROM information_schema.processlist") == "0" }, "a connection stays")
	require.NoError(t, work())
}

func TestACommitPointStaysWhatItWasWhenHomeMoves(t *testing.T) {
	t.Parallel()
	s, promoted := planShop(t), testserver.StartMySQL(t)
	s.dsns[home], s.proxies[home], s.bare[home] = s.dsns[0], s.proxies[0], s.bare[0]
	s.start().copyOf(0, promoted)
	tx := s.begin(s.db, pay(1, 7), pay(4, -7))
	var identified atomic.Int64
	s.proxies[home].Redirect(promoted)
	pool, _ := s.db.DB()
	pool.SetMaxIdleConns(0)
	s.proxies[home].OnQuery(func(statement string) {
		if strings.Contains(statement, "@@hostname, @@port, DATABASE()") {
			identified.Add(1)
		}
	})
	s.eventually(func() bool { return identified.Load() > 6 }, "home is not asked who it is") // beats ask too
	require.NoError(t, tx.Commit().Error)
	require.EqualValues(t, 2*opening, s.number(s.bare[0], total+" WHERE user_id = 4")+s.number(s.bare[1], total+" WHERE user_id = 1"))
}
