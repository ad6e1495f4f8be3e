package replica_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/driver/mysql"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/shardgene/shardgene/shard"
)

func TestHintedReadsAreCountedOnTheReplicasAlone(t *testing.T) {
	for name, prepare := range map[string]func(*shop) option{
		"plain": func(*shop) option { return neverStale() },
		"prepared": func(*shop) option {
			return func(cfg *shard.Config, g *gorm.Config) { cfg.MaxReplicaLag, g.PrepareStmt = time.Hour, true }
		},
		"suffixes in home's database, outside UTC": func(s *shop) option {
			dsn := s.dsns[shard.Home] + "&loc=Asia%2FShanghai&time_zone=%27%2B08%3A00%27"
			s.suffixed, s.dsns = true, map[string]string{shard.Home: dsn, "db0": dsn, "db1": dsn}
			s.followAll(0, 1)
			return neverStale()
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := planShop(t)
			change := prepare(s)
			a := s.build().instance(change)
			var want map[string]string
			primary, first, second := s.reads(func() { want = a.answers() })
			require.Positive(t, primary)
			require.Zero(t, first+second, "there is no hint")

			for name, read := range plainReads() {
				primary, first, second := s.reads(func() {
					got, err := read(a.hinted())
					require.NoError(t, err, name)
					require.Equal(t, want[name], got, name)
				})
				require.Zero(t, primary, "%s: %v", name, a.asked())
				require.Positive(t, first+second, name)
			}
		})
	}
}

func TestCallsTakeTheReplicasInTurn(t *testing.T) {
	s := planShop(t).build()
	a := s.instance(neverStale())
	db := a.hinted()
	primary, first, second := s.reads(func() {
		for range 20 {
			centsOf(t, db, 5)
		}
	})
	require.Equal(t, []int{0, 10, 10}, []int{primary, first, second})
	u := a.usage("db1/replica1")
	require.Equal(t, []any{"db1", int64(20), int64(10), 0.5}, []any{u.Of, u.Hinted, u.Reads, u.Share()})
	require.Zero(t, a.usage("db0/replica1").Share())
	require.Len(t, a.asked(), 1)
	require.Equal(t, "db1/replica0", a.asked()[0].Name)
	require.Positive(t, a.asked()[0].Lag)

	require.Subset(t, a.metrics("db1/replica1"),
		map[string]float64{"replica_healthy": 1, "replica_hinted_total": 20, "replica_reads_total": 10, "replica_errors_total": 0})
	require.Positive(t, a.metrics("db1/replica1")["replica_lag_seconds"])

	place, err := a.cluster.ByKey(db.Statement.Context, 5)
	require.NoError(t, err)
	require.Equal(t, 5, centsOf(t, place.DB, 5))
	require.Len(t, a.asked(), 1)
}

func TestAPreloadStaysOnItsQuerysReplica(t *testing.T) {
	s := planShop(t).build()
	a := s.instance(neverStale())
	s.stopApplier(1)
	require.NoError(t, a.Create(&Order{UserID: 101, Items: []Item{{UserID: 101}}}).Error)
	scope := func(db *gorm.DB) *gorm.DB { return db.WithContext(shard.Replica(db.Statement.Context)) }
	chain, seen := a.hinted().Scopes(scope).Preload("Items").Where("user_id = 101").Session(&gorm.Session{}), map[int]int{}
	require.Eventually(t, func() bool {
		var orders []Order
		if chain.Find(&orders).Error != nil || (len(orders) > 0 && len(orders[0].Items) == 0) {
			t.Errorf("an order without its item: %+v", orders)
		}
		seen[len(orders)]++
		return seen[0] > 5 && seen[1] > 5
	}, patience, time.Millisecond)
}

func TestAllButPlainReadsUseThePrimary(t *testing.T) {
	s := planShop(t).build()
	s.Primary.Exec(t, "CREATE FUNCTION "+s.database("db1")+".twice(n INT) RETURNS INT DETERMINISTIC RETURN 2 * n")
	s.CatchUp(t)
	a := s.instance(neverStale())
	raw := func(query string) func(*gorm.DB) error {
		return func(db *gorm.DB) error { return db.Raw(query).Scan(&table{}).Error }
	}
	keyed := raw("SELECT * FROM orders WHERE user_id = 5")
	var fifth Order
	require.NoError(t, a.First(&fifth, "user_id = 5").Error)
	for name, call := range map[string]func(*gorm.DB) error{
		"a write":     func(db *gorm.DB) error { return setCents(db, 4, 6) },
		"transaction": func(db *gorm.DB) error { return db.Transaction(keyed) },
		"connection":  func(db *gorm.DB) error { return db.Connection(raw("SELECT * FROM users")) },
		"locking": func(db *gorm.DB) error {
			return db.Clauses(clause.Locking{Strength: "UPDATE"}).First(&Order{}, "user_id = 5").Error
		},
		"locking at home":   raw("SELECT * FROM users WHERE id IN (SELECT id FROM users LOCK IN SHARE MODE)"),
		"locking, in steps": raw("SELECT * FROM orders ORDER BY status FOR SHARE"),
		"stored function":   raw("SELECT twice(cents) FROM orders WHERE user_id = 5"),
		"named lock":        raw("SELECT IS_FREE_LOCK(name) FROM users"),
		"variable":          raw("SELECT @n := id FROM users"),
		"system variable":   raw("SELECT @@server_id FROM users"),
		"found rows":        raw("SELECT SQL_CALC_FOUND_ROWS * FROM users"),
		"schema":            raw("SELECT table_name AS users FROM information_schema.tables"),
		"show":              raw("SHOW COLUMNS FROM users"),
		"no table":          raw("SELECT NOW() AS users"),
		"Primary":           func(db *gorm.DB) error { return keyed(db.WithContext(shard.Primary(db.Statement.Context))) },
		"FirstOrCreate":     func(db *gorm.DB) error { return db.Preload("Items").FirstOrCreate(&Order{}, Order{UserID: 5}).Error },
		"FirstOrInit": func(db *gorm.DB) error {
			return db.Scopes(func(db *gorm.DB) *gorm.DB { return db.Order("name") }).FirstOrInit(&User{}, User{ID: 5}).Error
		},
		"locking, in parentheses": raw("(SELECT * FROM orders WHERE user_id = 5) FOR SHARE"),
		"saving an association": func(db *gorm.DB) error {
			return db.Session(&gorm.Session{SkipDefaultTransaction: true}).Model(&User{ID: 5}).Association("Orders").Append(&fifth)
		},
	} {
		primary, first, second := s.reads(func() { require.NoError(t, call(a.hinted()), name) })
		require.Positive(t, primary, name)
		require.Zero(t, first+second, name)
	}
}

func TestAContextReadsItsOwnWrites(t *testing.T) {
	s := planShop(t).build()
	a := s.instance(neverStale())
	s.stopApplier(0)
	s.stopApplier(1)
	cents := 100
	for name, write := range map[string]func(context.Context) error{
		"update": func(ctx context.Context) error { return setCents(a.WithContext(ctx), 5, cents) },
		"raw": func(ctx context.Context) error {
			return a.WithContext(ctx).Exec("UPDATE orders SET cents = ? WHERE user_id = 5", cents).Error
		},
		"derived context": func(ctx context.Context) error {
			return setCents(a.WithContext(shard.Replica(context.WithoutCancel(ctx))), 5, cents)
		},
		"under Primary": func(ctx context.Context) error { return setCents(a.WithContext(shard.Primary(ctx)), 5, cents) },
		"hint on the transaction": func(ctx context.Context) error {
			return a.WithContext(ctx).Transaction(func(tx *gorm.DB) error { return setCents(tx.WithContext(t.Context()), 5, cents) })
		},
		"hint on the statement": func(ctx context.Context) error {
			return a.Transaction(func(tx *gorm.DB) error { return setCents(tx.WithContext(ctx), 5, cents) })
		},
		"place": func(ctx context.Context) error {
			place, err := a.cluster.ByKey(ctx, 5)
			require.NoError(t, err)
			return setCents(place.DB, 5, cents)
		},
	} {
		cents++
		ctx := shard.Replica(shard.Scatter(t.Context()))
		request := a.WithContext(ctx)
		require.Equal(t, 5, centsOf(t, request, 5), name)
		require.NoError(t, write(ctx), name)
		require.Equal(t, cents, centsOf(t, request, 5), name)
		require.Equal(t, 5, centsOf(t, a.hinted(), 5), "another request is not concerned")

		var dearest Order
		require.NoError(t, request.Order("cents DESC").Take(&dearest).Error)
		require.Equal(t, cents, dearest.Cents, name)
		require.Len(t, a.asked(), 1, name)
		require.Contains(t, a.asked()[0].Name, "db0/", "it has not written that one")
	}

	request := a.hinted()
	require.NoError(t, request.Create(&User{ID: 100}).Error)
	require.NoError(t, request.First(&User{}, 100).Error)
	require.ErrorIs(t, a.hinted().First(&User{}, 100).Error, gorm.ErrRecordNotFound)
}

func TestLookUpsAskThePrimaries(t *testing.T) {
	s := planShop(t)
	s.lookups, s.extra = "ref", "old_below: 1000\nauto_scatter: true"
	s.build()
	require.NoError(t, s.instance().Create(&Order{OrderNo: 7, UserID: 5, Cents: 70}).Error)
	s.CatchUp(t)
	a := s.instance(neverStale())
	for _, i := range []int{0, 1} {
		// The entries reach no replica.
		entries := s.Primary.Value(t, "SELECT table_name FROM information_schema.tables WHERE "+
			"table_name LIKE 'shardgene_lookup_orders%' AND table_schema = '"+s.database(shard.Home)+"'")
		s.Replicas[i].Exec(t, "SET sql_log_bin = 0", "DELETE FROM "+s.database(shard.Home)+"."+entries)
	}
	for condition, cents := range map[string]int{"ref = 'ref5'": 5, "order_no = 7": 70} {
		var order Order
		require.NoError(t, a.WithContext(shard.Replica(t.Context())).First(&order, condition).Error)
		require.Equal(t, cents, order.Cents)
		require.Len(t, a.asked(), 1, "the row itself comes from a replica")
	}
	require.Zero(t, a.usage("home/replica0").Hinted)
}

func TestReplicasFollowASetting(t *testing.T) {
	a := planShop(t).build().instance(neverStale())
	require.NoError(t, a.Exec("SET time_zone = '+08:00'").Error)
	for query, want := range map[string]int{"SELECT HOUR(paid_at) FROM orders WHERE user_id = 5": 13,
		"SELECT HOUR(FROM_UNIXTIME(id)) FROM users WHERE id = 5": 8} {
		var hour int
		require.NoError(t, a.hinted().Raw(query).Scan(&hour).Error)
		require.Equal(t, want, hour)
		require.Len(t, a.asked(), 1)
	}
}

func TestAReplicaInTheApplicationsOwnPoolIsNotRefusedForASetting(t *testing.T) {
	s := planShop(t).followAll().build()
	pool, err := sql.Open("mysql", s.on(0, "db1"))
	require.NoError(t, err)
	defer pool.Close()
	a := s.instance(withLimit(400*time.Millisecond), func(cfg *shard.Config, _ *gorm.Config) {
		cfg.Replicas = map[string][]gorm.Dialector{"db1": {mysql.New(mysql.Config{Conn: pool})}}
	})
	require.NoError(t, a.Exec("SET time_zone = '+08:00'").Error)
	require.Equal(t, 5, centsOf(t, a.hinted(), 5))
	s.Primary.Exec(t, "SET GLOBAL read_only = 1")
	defer s.Primary.Exec(t, "SET GLOBAL read_only = 0")
	a.await("passed over", func(u shard.ReplicaUsage) bool { return strings.Contains(u.Problem, "read-only") })
	s.Primary.Exec(t, "SET GLOBAL read_only = 0")
	a.await("healthy", func(u shard.ReplicaUsage) bool { return u.Healthy })
}

func TestThePrimaryHasTheLastWordOnAnError(t *testing.T) {
	s := planShop(t).followAll(0).build()
	a := s.instance(neverStale(), func(cfg *shard.Config, _ *gorm.Config) { cfg.MaxMergeRows = seeded - 1 })
	require.ErrorIs(t, a.hinted().Find(&[]Order{}).Error, shard.ErrTooManyRows)
	require.Zero(t, a.usage("db0/replica0").Errors+a.usage("db1/replica0").Errors, "a refusal is no failure")

	s.stopApplier(0)
	s.Primary.Exec(t, "ALTER TABLE "+s.database(shard.Home)+".users ADD level INT DEFAULT 3")
	var level int
	require.NoError(t, a.hinted().Raw("SELECT level FROM users WHERE id = 5").Scan(&level).Error)
	require.Equal(t, 3, level)
	require.ErrorContains(t, a.asked()[0].Err, "Unknown column")
	u := a.usage("home/replica0")
	require.True(t, u.Healthy)
	require.EqualValues(t, 1, u.Errors)

	require.EqualError(t, a.hinted().Raw("SELECT nothing FROM users").Scan(&level).Error,
		a.Raw("SELECT nothing FROM users").Scan(&level).Error.Error())
}

func TestALargeResultIsReadToItsEndFirst(t *testing.T) {
	s := planShop(t).followAll(0).build()
	a := s.instance(neverStale())
	const large = "SELECT CONCAT(a.id, '-', b.id, REPEAT('x', 10000)) FROM users a JOIN users b ORDER BY a.id, b.id"
	check := func() {
		rows, err := a.hinted().Raw(large).Rows()
		require.NoError(t, err)
		defer rows.Close()
		require.Zero(t, a.usage("home/replica0").Pool.InUse)
		n := 0
		for ; rows.Next(); n++ {
			var text string
			require.NoError(t, rows.Scan(&text))
			require.Equal(t, fmt.Sprint(n/seeded+1, "-", n%seeded+1), strings.TrimRight(text, "x"))
		}
		require.NoError(t, rows.Err())
		require.Equal(t, seeded*seeded, n)
	}
	check()
	require.NoError(t, a.asked()[0].Err)

	t.Setenv("TMPDIR", t.TempDir()+"/missing")
	check()
	require.ErrorContains(t, a.asked()[0].Err, "TMPDIR")
}

func TestAFullPoolOnThePrimaryHoldsNoReplicaBack(t *testing.T) {
	s := planShop(t).followAll(0).build()
	a := s.instance(withLimit(400*time.Millisecond), func(cfg *shard.Config, _ *gorm.Config) {
		cfg.ConnectTimeout = time.Second
		for i := range cfg.Shards {
			cfg.Shards[i].Pool.MaxOpen = 1
		}
	})
	require.Equal(t, 1, a.usage("db0/replica0").Pool.MaxOpenConnections)

	// Each transaction holds one pool and wants the other. Reads from replicas must not count as the pool's progress.
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	// On a busy machine the replica may lag for a whole round, which then proves nothing.
	for reads := int64(0); reads <= 20; {
		require.NoError(t, ctx.Err(), "the replica serves no reads")
		before := a.usage("db0/replica0").Reads
		transactions, outcomes := []*gorm.DB{a.WithContext(ctx).Begin(), a.WithContext(ctx).Begin()}, make(chan error, 2)
		for i, tx := range transactions {
			centsOf(t, tx, int64(4+i))
		}
		for i, tx := range transactions {
			go func() { outcomes <- errors.Join(tx.First(&Order{}, "user_id = ?", 5-i).Error, tx.Rollback().Error) }()
		}
		for len(outcomes) < 2 {
			require.Equal(t, 4+5, centsOf(t, a.hinted(), 4)+centsOf(t, a.hinted(), 5))
		}
		require.ErrorIs(t, errors.Join(<-outcomes, <-outcomes), shard.ErrUnavailable)
		reads = a.usage("db0/replica0").Reads - before
	}
}
