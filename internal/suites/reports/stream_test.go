package reports_test

import (
	"context"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"gorm.io/gorm"

	"github.com/shardgene/shardgene/shard"
)

func exports() []string {
	return []string{
		"SELECT * FROM orders ORDER BY created_at DESC, order_no",
		"SELECT order_no FROM orders ORDER BY amount, order_no LIMIT 300 OFFSET 200",
		"SELECT * FROM orders ORDER BY note, status DESC, order_no",
		"SELECT o.*, u.name FROM orders o LEFT JOIN users u ON u.id = o.user_id ORDER BY order_no",
		"SELECT o.order_no, i.sku FROM orders o JOIN items i ON i.order_no = o.order_no ORDER BY o.order_no, i.id",
		"SELECT * FROM orders WHERE user_id IN (1, 2, 5, 6) ORDER BY order_no",
	}
}

func fewRows(cfg *shard.Config) { cfg.MaxMergeRows = 40 }

func TestAStreamHasAnyNumberOfRows(t *testing.T) {
	t.Parallel()
	for _, how := range []setup{
		{name: "sqlite"},
		{name: "sqlite, in a transaction", inTransaction: true, suffixes: true},
		{name: "mysql", mysql: true},
		{name: "mysql, in a transaction on one connection", mysql: true, inTransaction: true, suffixes: true, pool: 1},
		{name: "mysql, genes moving", mysql: true, moving: true},
	} {
		t.Run(how.name, func(t *testing.T) {
			how.orders, how.streams, how.adjust = 600, true, fewRows
			s := newShop(t, how)
			for _, query := range exports() {
				s.requireSame(t, query)
				s.requireRefusal(shard.Scatter(t.Context()), t, shard.ErrTooManyRows, "more than 40 rows", query)
			}
			outcome, detail := s.compare(t.Context(), statement{sql: "SELECT * FROM orders", spelled: true})
			require.Equal(t, same, outcome, detail)
		})
	}
}

func streamed(ctx context.Context, db *gorm.DB) *gorm.DB {
	return db.WithContext(shard.Stream(shard.Scatter(ctx))).Model(&Order{}).Unscoped().Order("order_no")
}

func TestStreamsLeaveRoomInSmallPools(t *testing.T) {
	t.Parallel()
	eachEngine(t, func(t *testing.T, how setup) {
		for _, how.pool = range []int{1, 2} {
			how.suffixes, how.adjust = true, fewRows
			s := newShop(t, how)
			var readers errgroup.Group
			counts := make([]int, 8)
			for i := range counts {
				readers.Go(func() error {
					rows, err := streamed(t.Context(), s.db).Rows()
					if err != nil {
						return err
					}
					defer rows.Close()
					for ; rows.Next() && err == nil; counts[i]++ {
						var o Order
						if err = s.db.ScanRows(rows, &o); err == nil && counts[i]%10 == 0 {
							err = s.db.Unscoped().Take(&Order{}, o.OrderNo).Error
						}
					}
					if err != nil {
						return err
					}
					return rows.Err()
				})
			}
			require.NoError(t, readers.Wait())
			require.Equal(t, []int{150, 150, 150, 150, 150, 150, 150, 150}, counts)
		}
	})
}

func TestAStreamThatEndsEarlyLeavesNothingBehind(t *testing.T) {
	eachEngine(t, func(t *testing.T, how setup) {
		how.suffixes, how.pool = true, 2 // so that only one cursor of a database is live
		s, folder := newShop(t, how), t.TempDir()
		t.Setenv("TMPDIR", folder)
		inUse := func() (n int) {
			for _, usage := range s.cluster.Stats().Shards {
				n += usage.Pool.InUse
			}
			return n
		}
		idle := inUse()
		for i, query := range []*gorm.DB{s.db.WithContext(shard.Stream(shard.Scatter(t.Context()))).Table("orders"),
			streamed(t.Context(), s.db)} {
			rows, err := query.Rows()
			require.NoError(t, err)
			require.True(t, rows.Next())
			require.True(t, inUse() > idle || i > 0, "rows in no order need no file")
			require.NoError(t, rows.Close())
			require.NoError(t, rows.Err())
			require.Equal(t, idle, inUse())
		}
		left, err := os.ReadDir(folder)
		require.NoError(t, err)
		require.Empty(t, left)

		t.Setenv("TMPDIR", folder+"/missing")
		_, err = streamed(t.Context(), s.db).Rows() //nolint:rowserrcheck // there are none
		require.ErrorContains(t, err, "point TMPDIR")
		require.Equal(t, idle, inUse())
	})
}

func TestAShardThatFailsMidStreamIsNamed(t *testing.T) {
	s := newShop(t, setup{mysql: true})
	// These are more bytes than the socket holds.
	rows, err := streamed(t.Context(), s.db).Select("order_no, REPEAT('a', 1000000)").Rows()
	require.NoError(t, err)
	defer rows.Close()
	require.True(t, rows.Next())
	var reader string
	db2 := s.open(t, s.dsns[2])
	require.NoError(t,
		db2.Raw("SELECT id FROM information_schema.processlist WHERE db = DATABASE() AND info LIKE 'SELECT order_no%'").Scan(&reader).Error)
	require.NoError(t, db2.Exec("KILL "+reader).Error)
	n := 1
	for rows.Next() {
		n++
	}
	var failure *shard.DatabaseError
	require.ErrorAs(t, rows.Err(), &failure)
	require.Equal(t, "db2", failure.Shard)
	require.Less(t, n, 150)
}
