package migration_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardgene/shardgene/internal/testserver"
	"github.com/shardgene/shardgene/shard/migration"
)

func (s *shop) abandon(sql string) (outcomes string, err error) {
	var all []string
	err = migration.Abandon(s.t.Context(), s.file(), migration.Options{Progress: func(step migration.Step) {
		all = append(all, fmt.Sprint(step.Shard, " ", step.State))
	}}, migration.Script{Name: "2.sql", SQL: sql})
	return strings.Join(all, ", "), err
}

func TestAnIndexThatFailsOnOneShardIsAbandoned(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(s *shop) {
		t, app := s.t, s.build().start()
		require.NoError(t, app.DB.Create(&[]Order{{UserID: 2}, {UserID: 2}}).Error)
		forms := []string{"CREATE UNIQUE INDEX one_each ON orders (user_id)"}
		if s.driver == "mysql" {
			forms = append(forms, "ALTER TABLE orders ADD UNIQUE KEY one_each (user_id)",
				"ALTER TABLE orders ADD CONSTRAINT one_each UNIQUE (user_id)")
		}
		for _, sql := range forms {
			_, err := s.apply(migration.Options{}, "2.sql", sql)
			require.ErrorContains(t, err, "--abandon")
			outcomes, err := s.abandon(sql)
			require.NoError(t, err)
			require.Equal(t, "db0 undone, db1 undone", outcomes)
			s.requireHealthy()
			_, err = s.abandon(sql)
			require.ErrorContains(t, err, "none of its statements")
		}
		require.NoError(t, app.DB.Create(&[]Order{{UserID: 1}, {UserID: 1}}).Error)
		s.requireApplies("2.sql", "CREATE INDEX one_each ON orders (user_id, cents)", "1 db0 applied, 1 db1 applied, 1 db2 applied")
	})
}

func TestAnyOtherAbandonedChangeIsUndoneByTheNextStatement(t *testing.T) {
	t.Parallel()
	s := newShop(t, "mysql").build()
	app := s.start()
	require.NoError(t, app.DB.Create(&[]Order{{UserID: 2}, {UserID: 2}}).Error)
	const sql = "ALTER TABLE orders ADD slot INT NOT NULL, ADD UNIQUE one_slot (user_id, slot)"
	giveUp := func() {
		_, err := s.apply(migration.Options{}, "2.sql", sql)
		require.ErrorContains(t, err, "on db2")
		outcomes, err := s.abandon(sql)
		require.NoError(t, err)
		require.Equal(t, "db0 kept, db1 kept", outcomes)
		require.Equal(t, []int{0, 1}, s.shardsWith("slot"))
	}
	giveUp()
	s.requireApplies("3.sql", "ALTER TABLE items ADD qty INT", "1 db0 applied, 1 db1 applied, 1 db2 applied")
	s.requireApplies("4.sql", "ALTER TABLE orders DROP INDEX one_slot, DROP slot", "1 db0 applied, 1 db1 applied, 1 db2 skipped")
	s.requireHealthy()

	giveUp()
	require.NoError(t, app.DB.Exec("DELETE FROM orders WHERE user_id = 2").Error)
	s.requireApplies("2.sql", sql, "1 db0 applied before, 1 db1 applied before, 1 db2 applied")
	s.requireHealthy()
}

func TestAStepWhoseOutcomeCannotBeToldStopsAndAsks(t *testing.T) {
	s, wire := newShop(t, "mysql").build(), testserver.NewWire()
	_, err := s.apply(migration.Options{}, "2.sql", "ALTER TABLE orders ADD a INT, ADD b INT")
	require.NoError(t, err)
	require.NoError(t, s.direct(1).Exec("INSERT INTO orders_1 (id, user_id, a, b) VALUES (4096, 1, 1, 2)").Error)
	for i, dsn := range s.dsns {
		s.dsns[i] = wire.DSN(dsn)
	}
	const swap = "ALTER TABLE orders CHANGE a b INT AFTER cents, CHANGE b a INT AFTER cents"
	for i, c := range []struct {
		sql, sent string
		happened  bool
		a         int
	}{
		{swap, "ALTER TABLE `orders_1`", true, 2},
		{swap + ", ALGORITHM = COPY", "ALTER TABLE `orders_1`", false, 1},
		{"UPDATE orders SET a = a + 10", "UPDATE `orders_1`", true, 11},
	} {
		name := fmt.Sprint(3+i, ".sql")
		wire.Set(testserver.Trap{Statement: c.sent, Cut: true, After: c.happened})
		_, err := s.apply(migration.Options{}, name, c.sql)
		require.ErrorContains(t, err, "may still finish")
		// The server holds the shard's lock until it has seen that the connection is gone.
		for err == nil || !strings.Contains(err.Error(), "--redo") {
			_, err = s.apply(migration.Options{}, name, c.sql)
			require.ErrorIs(t, err, migration.ErrRefused)
		}
		answer := migration.Options{Redo: []string{name + ":1:db1"}}
		if c.happened {
			answer = migration.Options{Skip: answer.Redo}
		}
		_, err = s.apply(answer, name, c.sql)
		require.NoError(t, err)
		var a int
		require.NoError(t, s.direct(1).Raw("SELECT a FROM orders_1").Scan(&a).Error)
		require.Equal(t, c.a, a, c.sql)
	}
}
