package reports_test

import (
	"context"
	"database/sql"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/shardgene/shardgene/shard"
)

// into runs a finisher on a new T.
func into[T any](finish func(*gorm.DB, *T) *gorm.DB) func(*gorm.DB) (any, error) {
	return func(db *gorm.DB) (any, error) {
		var dest T
		err := finish(db, &dest).Error
		return dest, err
	}
}

type maps = []map[string]any

func dashboardCalls() map[string]func(*gorm.DB) (any, error) {
	count := func(chain func(*gorm.DB) *gorm.DB) func(*gorm.DB) (any, error) {
		return into(func(db *gorm.DB, n *int64) *gorm.DB { return chain(db.Model(&Order{})).Count(n) })
	}
	orders := func(chain func(*gorm.DB) *gorm.DB) func(*gorm.DB) (any, error) {
		return into(func(db *gorm.DB, page *[]Order) *gorm.DB {
			return chain(db).Order("order_no DESC").Offset(3).Limit(9).Find(page)
		})
	}
	return map[string]func(*gorm.DB) (any, error){
		"Count with Group":    count(func(db *gorm.DB) *gorm.DB { return db.Group("status") }),
		"Count with Distinct": count(func(db *gorm.DB) *gorm.DB { return db.Distinct("note") }),
		"Count with Having": count(func(db *gorm.DB) *gorm.DB {
			return db.Select("shop_id").Group("shop_id").Having("SUM(amount) > ?", 2000)
		}),
		"Count with Joins": count(func(db *gorm.DB) *gorm.DB { return db.InnerJoins("User").Where("User.level > ?", 0) }),
		"Joins":            orders(func(db *gorm.DB) *gorm.DB { return db.Joins("User") }),
		"Joins, keyed":     orders(func(db *gorm.DB) *gorm.DB { return db.Joins("User").Where("user_id = ?", 1) }),
		"Joins and Preload": orders(func(db *gorm.DB) *gorm.DB {
			return db.Joins("User").Preload("Items", func(db *gorm.DB) *gorm.DB { return db.Order("id") })
		}),
		"InnerJoins with a condition": orders(func(db *gorm.DB) *gorm.DB {
			return db.InnerJoins("User", db.Session(&gorm.Session{NewDB: true}).Where(&User{Level: 1}))
		}),
		"sorted by the user": orders(func(db *gorm.DB) *gorm.DB { return db.Joins("User").Order("User.name") }),
		"sorted by an ENUM":  orders(func(db *gorm.DB) *gorm.DB { return db.Order("status DESC, note") }),
		"a subquery at home": orders(func(db *gorm.DB) *gorm.DB {
			return db.Where("user_id IN (?)", db.Model(&User{}).Select("id").Where("city > ?", "k"))
		}),
		"above the average": orders(func(db *gorm.DB) *gorm.DB { return db.Where("amount > (?)", db.Model(&Order{}).Select("AVG(amount)")) }),
		"First, with Joins": into(func(db *gorm.DB, o *Order) *gorm.DB { return db.Joins("User").Order("code DESC").First(o) }),
		"Pluck with Distinct": into(func(db *gorm.DB, all *[]string) *gorm.DB {
			return db.Model(&Order{}).Distinct().Order("status").Pluck("status", all)
		}),
		"stored columns in maps": into(func(db *gorm.DB, rows *maps) *gorm.DB {
			return db.Raw("SELECT order_no, shop_id, status, note, score, price, weight, paid_at, u.level, " +
				"u.name FROM orders o JOIN users u ON u.id = o.user_id ORDER BY u.name, o.order_no LIMIT 30").Find(rows)
		}),
		"totals in maps": into(func(db *gorm.DB, rows *maps) *gorm.DB {
			return db.Model(&Order{}).Select("status, shop_id, COUNT(*), SUM(price) AS total, AVG(amount), MAX(created_at), MIN(weight)").
				Group("status, shop_id").Order("1, 2").Scan(rows)
		}),
		"Row": func(db *gorm.DB) (any, error) {
			var average sql.NullFloat64
			err := db.Model(&Order{}).Select("AVG(score)").Row().Scan(&average)
			return average, err
		},
		"FindInBatches with Joins": func(db *gorm.DB) (any, error) {
			var all, batch []Order
			err := db.Joins("User").FindInBatches(&batch, 40, func(*gorm.DB, int) error { all = append(all, batch...); return nil }).Error
			return all, err
		},
		"LimitPerRecord": func(db *gorm.DB) (any, error) {
			return gorm.G[Order](db).Preload("Items", func(items gorm.PreloadBuilder) error {
				items.Order("qty DESC, id").LimitPerRecord(1)
				return nil
			}).Order("order_no").Limit(30).Find(db.Statement.Context)
		},
	}
}

func TestDashboardCallsAreAnsweredAsByOneDatabase(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, how setup) {
		for _, prepared := range []bool{false, true} {
			how.prepared, how.suffixes = prepared, prepared
			s := newShop(t, how)
			for name, call := range dashboardCalls() {
				t.Run(name, func(t *testing.T) {
					want, err := call(s.one.WithContext(t.Context()))
					require.NoError(t, err)
					require.NotEmpty(t, want)
					got, err := call(s.db.WithContext(shard.Scatter(t.Context())))
					require.NoError(t, err)
					require.Equal(t, want, got)
					require.NoError(t, s.db.WithContext(shard.Scatter(t.Context())).Transaction(func(tx *gorm.DB) (err error) {
						got, err = call(tx)
						return err
					}, &sql.TxOptions{ReadOnly: how.mysql}))
					require.Equal(t, want, got)
				})
			}
		}
	})
}

func (s *shop) requireSame(t *testing.T, query string, args ...any) {
	t.Helper()
	outcome, detail := s.compare(t.Context(), statement{sql: query, args: args, ordered: true, spelled: true})
	require.Equal(t, same, outcome, "%s\n%s", query, detail)
}

func (s *shop) requireRefusal(ctx context.Context, t *testing.T, sentinel error, cause, query string) {
	t.Helper()
	_, err := read(s.db.WithContext(ctx), statement{sql: query})
	require.ErrorIs(t, err, sentinel, query)
	require.ErrorContains(t, err, cause)
}

// alter runs statements on the one database and on each shard, past the plugin.
func (s *shop) alter(t *testing.T, statements ...string) {
	t.Helper()
	databases := []*gorm.DB{s.one}
	for _, dsn := range s.dsns {
		databases = append(databases, s.open(t, dsn))
	}
	for _, db := range databases {
		for _, statement := range statements {
			require.NoError(t, db.Exec(statement).Error)
		}
	}
}

func TestAJoinWithHomeNeedsAKeyOrTheHint(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, how setup) {
		s := newShop(t, how)
		const join = "SELECT o.order_no, u.name FROM orders o JOIN users u ON u.id = o.user_id WHERE "
		for _, keyed := range []string{"o.user_id = 2", "u.id = 2", "u.id IN (2, 6)"} {
			want, err := read(s.one, statement{sql: join + keyed})
			require.NoError(t, err)
			before := s.cluster.Stats()
			got, err := read(s.db, statement{sql: join + keyed})
			require.NoError(t, err)
			require.Equal(t, want, got)
			require.Equal(t, before.FanOuts, s.cluster.Stats().FanOuts)
		}
		s.requireRefusal(t.Context(), t, shard.ErrNoShardKey, "shard.Scatter", join+"u.level = 1")
		s.requireRefusal(t.Context(), t, shard.ErrNoShardKey, "shard.Scatter", "SELECT status, COUNT(*) FROM orders GROUP BY status")
	})
}

func TestALimitedWriteOverSeveralShardsNeedsLeaveToWriteThem(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, how setup) {
		s := newShop(t, how)
		purge := "DELETE FROM orders WHERE order_no IN (SELECT order_no FROM orders ORDER BY created_at LIMIT 40)"
		if how.mysql {
			purge = "DELETE FROM orders ORDER BY created_at LIMIT 40"
		}
		everywhere := shard.Scatter(t.Context())
		require.ErrorIs(t, s.db.WithContext(everywhere).Exec(purge).Error, shard.ErrCrossShardWrite)
		for _, deleted := range []int64{40, 40, 40, 30, 0} {
			s.requireSame(t, "SELECT * FROM orders ORDER BY order_no")
			require.NoError(t, s.one.Exec(purge).Error)
			result := s.db.WithContext(shard.NonAtomicWrites(everywhere)).Exec(purge)
			require.NoError(t, result.Error)
			require.Equal(t, deleted, result.RowsAffected)
		}
	})
}

func TestACopyMustKeepEachRowsGene(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, how setup) {
		s := newShop(t, how)
		db := s.db.WithContext(shard.NonAtomicWrites(shard.Scatter(t.Context())))
		const into = "INSERT INTO old_orders (order_no, user_id, shop_id, status) SELECT "
		for _, rest := range []string{
			"order_no, shop_id, 1, 'new' FROM orders",
			"order_no + 4096, user_id, 1, 'new' FROM orders",
			"o.order_no, i.user_id, 1, 'new' FROM orders o JOIN items i ON i.qty = o.shop_id",
			"order_no, 3, 1, 'new' FROM orders WHERE user_id = 2",
			"MAX(order_no), MAX(order_no) + 1, 1, 'new' FROM orders",
			"order_no, user_id, 1, 'new' FROM orders WHERE user_id = 2 UNION SELECT 4096, 2, 1, 'new'",
			"id, id, 1, 'new' FROM users",
		} {
			require.ErrorIs(t, db.Exec(into+rest).Error, shard.ErrGeneMismatch, rest)
		}
		s.requireSame(t, "SELECT COUNT(*) FROM old_orders")
		const archive = "INSERT INTO old_orders SELECT * FROM orders WHERE user_id = ?"
		require.NoError(t, s.one.Exec(archive, 2).Error)
		require.NoError(t, s.db.Exec(archive, 2).Error)
		s.requireSame(t, "SELECT * FROM old_orders WHERE user_id = 2 ORDER BY order_no")
	})
}

func TestExplainShowsTheSteps(t *testing.T) {
	t.Parallel()
	s := newShop(t, setup{})
	explain := func(query string) []shard.Step {
		route, err := s.cluster.Explain(shard.Scatter(t.Context()), func(db *gorm.DB) *gorm.DB { return db.Raw(query).Find(&maps{}) })
		require.NoError(t, err)
		return route.Steps
	}
	require.Empty(t, explain("SELECT COUNT(*) FROM orders"))
	steps := explain("SELECT status, AVG(amount) FROM orders WHERE user_id IN (1, 2) GROUP BY status")
	require.Len(t, steps, 2)
	require.Equal(t, []string{"db1", "db2"}, steps[0].Shards)
	require.Regexp(t, `COUNT\(amount\).* FROM orders WHERE \(user_id IN \(1, 2\)\) GROUP BY status`, steps[0].SQL)
	require.Equal(t, []string{"db1"}, steps[1].Shards)
	require.Contains(t, steps[1].SQL, "fetched_1")
	steps = explain("SELECT u.name FROM orders o JOIN users u ON u.id = o.user_id")
	require.Equal(t, [][]string{{"db0", "db1", "db2", "db3"}, {shard.Home}}, [][]string{steps[0].Shards, steps[1].Shards})
}
