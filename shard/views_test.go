package shard_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/shardgene/shardgene/shard"
)

// homeAsShard has an order on db0, which is home, and one on db1.
func homeAsShard(t *testing.T, e engine) *world {
	w := planWorld(t, e, false)
	w.homeDSN = w.dsns[0]
	w.start(t).order(t, 4)
	w.order(t, 1)
	return w
}

func TestViewsAndTriggersAtHomeThatReachAShardedTableAreRefused(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, e engine) {
		w := homeAsShard(t, e)
		run(t, w.direct(t, 0), "CREATE VIEW sales AS SELECT user_id, amount FROM orders",
			"CREATE VIEW totals AS SELECT SUM(amount) AS total FROM users, sales",
			"CREATE VIEW buyers AS SELECT u.id, u.items FROM users u JOIN reviews r ON r.id = u.items ORDER BY items",
			"CREATE VIEW people AS SELECT id, name FROM users",
			"CREATE TRIGGER forget AFTER DELETE ON users FOR EACH ROW BEGIN DELETE FROM orders WHERE user_id = OLD.id; END")
		require.NoError(t, w.install(t))
		refused := []string{"INSERT INTO sales VALUES (1, 5)", "DELETE FROM users WHERE id = 1", "DELETE FROM people WHERE id = 1",
			"WITH s AS (SELECT * FROM sales) SELECT * FROM s"}
		run(t, w.direct(t, 0), "INSERT INTO users (id) VALUES (1)")
		for query, want := range map[string]int{
			"SELECT SUM(amount) FROM sales": 20, "SELECT total FROM `totals`": 20, "SELECT COUNT(s.amount) FROM sales s": 2,
			"SELECT COUNT(*) FROM users WHERE id IN (SELECT user_id FROM sales)":              1,
			"SELECT COUNT(*) FROM orders JOIN sales USING (user_id) WHERE orders.user_id = 1": 1,
		} {
			if e.name == "mysql" {
				require.Equal(t, want, value[int](t, w.db.WithContext(shard.Scatter(t.Context())), query), query)
			} else {
				refused = append(refused, query)
			}
		}
		for _, statement := range refused {
			requireRefused(t, w.db.Exec(statement).Error, shard.ErrUnsupported, "orders")
		}
		requireRefused(t, w.db.Transaction(func(tx *gorm.DB) error {
			_ = tx.Exec(refused[0]).Error
			return nil
		}), shard.ErrUnsupported, "orders")
		run(t, w.db, "SELECT * FROM buyers", "SELECT name AS sales, 'sales' FROM people /* sales */",
			"INSERT INTO users (id, items) VALUES (2, 1)", "DROP VIEW totals")
	})
}

func TestRoutinesAtHomeThatReachAShardedTableAreRefused(t *testing.T) {
	t.Parallel()
	w := homeAsShard(t, onMySQL)
	run(t, w.direct(t, 0),
		"CREATE PROCEDURE erase(who BIGINT) BEGIN work: LOOP DELETE FROM orders WHERE user_id = who; LEAVE work; END LOOP; END",
		"CREATE PROCEDURE outer_one() CALL erase(3)",
		"CREATE FUNCTION spent() RETURNS INT READS SQL DATA RETURN (SELECT SUM(amount) FROM orders)",
		"CREATE VIEW spending AS SELECT spent() AS cents", "CREATE PROCEDURE harmless() UPDATE users SET items = 0 WHERE name = 'FROM orders'",
		"CREATE PROCEDURE dynamic() BEGIN SET @q = CONCAT('DELETE FROM ord', 'ers'); PREPARE q FROM @q; EXECUTE q; END")
	require.NoError(t, w.install(t))
	for _, statement := range []string{"CALL erase(1)", "CALL outer_one",
		"SELECT spent()", "SELECT * FROM spending", "UPDATE users SET items = SPENT ()"} {
		requireRefused(t, w.db.Exec(statement).Error, shard.ErrUnsupported, "orders")
	}
	requireRefused(t, w.db.Exec("CALL dynamic()").Error, shard.ErrUnsupported, "")
	run(t, w.db, "CALL harmless()")

	app := w.again()
	app.homeDSN = asApplication(t, w.homeDSN)
	require.NoError(t, app.install(t))
	for _, statement := range []string{"CALL erase(1)", "SELECT * FROM spending"} {
		err := app.db.Exec(statement).Error
		requireRefused(t, err, shard.ErrUnsupported, "")
		require.ErrorContains(t, err, "SHOW VIEW", "this account cannot read their SQL")
	}
}

func TestAQuoteInAStringHidesNoTable(t *testing.T) {
	t.Parallel()
	w := homeAsShard(t, onMySQL)
	const erase = "DELETE FROM orders WHERE status = 'new'"
	run(t, w.direct(t, 0), "CREATE PROCEDURE doubled() BEGIN SET @a = 'can''t'; "+erase+"; END",
		`CREATE PROCEDURE slashed() BEGIN SET @a = "5\" disk"; `+erase+` OR status = "old"; END`,
		"CREATE TRIGGER forget AFTER DELETE ON users FOR EACH ROW BEGIN SET @a = 'can''t'; "+erase+"; END",
		"CREATE VIEW labelled AS SELECT 'today''s' AS label FROM orders WHERE status = 'new'",
		"CREATE PROCEDURE harmless() SET @a = 'can''t DELETE FROM orders'")
	require.NoError(t, w.install(t))
	for _, statement := range []string{"CALL doubled()", "CALL slashed()", "DELETE FROM users WHERE id = 1"} {
		requireRefused(t, w.db.Exec(statement).Error, shard.ErrUnsupported, "orders")
	}
	run(t, w.db, "CALL harmless()")
	requireRefused(t, w.db.Exec("SELECT * FROM labelled").Error, shard.ErrNoShardKey, "orders")

	run(t, w.direct(t, 0), "CREATE EVENT purging ON SCHEDULE AT NOW() + INTERVAL 1 YEAR DO BEGIN SET @a = 'can''t'; "+erase+"; END")
	require.ErrorContains(t, w.again().install(t), `the event "purging"`)
}

func TestATableInAnotherDatabaseOnlySharesTheName(t *testing.T) {
	t.Parallel()
	w := newWorld(t, onMySQL)
	archive, db1 := value[string](t, w.plain(t, w.newDSN(t), gorm.Config{}),
		"SELECT DATABASE()"), value[string](t, w.direct(t, 1), "SELECT DATABASE()")
	run(t, w.plain(t, w.homeDSN, gorm.Config{}), "CREATE TABLE "+archive+".orders (id INT)",
		"CREATE VIEW archived AS SELECT id FROM "+archive+".orders", "CREATE VIEW partial AS SELECT amount FROM "+db1+".orders",
		"CREATE TABLE "+archive+".erasures (id INT)", "CREATE TRIGGER "+archive+
			".erase AFTER INSERT ON "+archive+".erasures FOR EACH ROW UPDATE "+db1+".orders SET amount = 0")
	require.NoError(t, w.install(t))
	run(t, w.db, "INSERT INTO archived VALUES (1)", "SELECT * FROM archived")
	requireRefused(t, w.db.Exec("INSERT INTO "+archive+".erasures VALUES (1)").Error, shard.ErrUnsupported, "orders")
	requireRefused(t, w.db.Exec("SELECT * FROM partial").Error, shard.ErrUnsupported, "orders")
}

func TestAViewThatIsCreatedLaterIsNoticed(t *testing.T) {
	t.Parallel()
	w := homeAsShard(t, onSQLite)
	run(t, w.direct(t, 0), "CREATE VIEW sales AS SELECT amount FROM orders")
	require.NoError(t, w.cluster.RefreshViews(t.Context()))
	requireRefused(t, w.db.Exec("SELECT * FROM sales").Error, shard.ErrUnsupported, "orders")
}

func TestAViewGivesTheWholeResultWhileHomeHasAllRows(t *testing.T) {
	t.Parallel()
	w := planWorld(t, onMySQL, false)
	w.homeDSN, w.cfg.Shards = w.dsns[0], w.cfg.Shards[:1]
	w.start(t).order(t, 1)
	w.order(t, 2)
	run(t, w.direct(t, 0), "CREATE VIEW sales AS SELECT user_id, amount FROM orders")
	require.NoError(t, w.install(t))
	require.Equal(t, 20, value[int](t, w.db, "SELECT SUM(amount) FROM sales"))
	requireRefused(t, w.db.Exec("UPDATE sales SET user_id = 3").Error, shard.ErrUnsupported, "orders")

	run(t, w.direct(t, 0), "UPDATE shardgene_genes SET state = 'copying', version = 1 WHERE gene = 1")
	require.NoError(t, w.cluster.Ping(t.Context()))
	requireRefused(t, w.db.Exec("SELECT SUM(amount) FROM sales").Error, shard.ErrNoShardKey, "orders")
}
