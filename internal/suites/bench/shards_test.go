package bench

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"gorm.io/driver/mysql"
	"gorm.io/gorm"

	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard"
)

// stocked is a cluster in which order i has the number i<<22 | gene<<12, user i and merchant i % 99.
type stocked struct {
	db      *gorm.DB
	cluster *shard.Cluster
	plain   []*gorm.DB
}

func stock(b *testing.B, shards, orders int) stocked {
	var s stocked
	var dialectors []gorm.Dialector
	for range shards {
		dsn := sharedMySQL.Get(b).NewDatabase(b)
		dialectors, s.plain = append(dialectors, mysql.Open(dsn)), append(s.plain, open(b, mysql.Open(dsn)))
	}
	s.db, s.cluster = install(b, gorm.Config{}, dialectors...)
	for i, db := range s.plain {
		require.NoError(b, db.Exec(`INSERT /*+ SET_VAR(cte_max_recursion_depth = 1M) */ INTO orders
			WITH RECURSIVE n (i) AS (SELECT ? UNION ALL SELECT i + ? FROM n WHERE i <= ?)
			SELECT i << 22 | i % 16 << 12, i, i % 99, 1999, 'new', NOW(), NOW() FROM n`,
			shards+i, shards, orders).Error)
		require.NoError(b, db.Exec("ANALYZE TABLE orders").Error)
	}
	return s
}

func (s stocked) statements() (n int64) {
	for _, usage := range s.cluster.Stats().Shards {
		n += usage.Statements
	}
	return n
}

// byClients shares n calls among them.
func byClients(clients int, call func() error) func(n int) error {
	return func(n int) error {
		var group errgroup.Group
		for range clients {
			group.Go(func() (err error) {
				for i := 0; i < n/clients && err == nil; i++ {
					err = call()
				}
				return err
			})
		}
		return group.Wait()
	}
}

func BenchmarkLookUp(b *testing.B) {
	const orders = 1_000_000
	for _, shards := range []int{4, 16} {
		s := stock(b, shards, orders)
		anyNumber := func() orderno.ID {
			i := genes + rand.Int64N(orders-genes)
			return orderno.ID(i<<22 | i%genes<<12)
		}
		b.Run(fmt.Sprint("shards=", shards), func(b *testing.B) {
			var lookUps atomic.Int64
			before := s.statements()
			sideBySide(b, 256, contender{"broadcast", byClients(8, func() error { return broadcast(s.plain, anyNumber()) })},
				contender{"ours", byClients(8, func() error {
					lookUps.Add(1)
					return s.db.Take(&Order{}, "order_no = ?", anyNumber()).Error
				})})
			b.ReportMetric(float64(s.statements()-before)/float64(lookUps.Load()), "queries")
		})
	}
}

func broadcast(shards []*gorm.DB, id orderno.ID) error {
	var group errgroup.Group
	var found atomic.Int64
	for _, db := range shards {
		group.Go(func() error {
			result := db.Limit(1).Find(&Order{}, "order_no = ?", id)
			found.Add(result.RowsAffected)
			return result.Error
		})
	}
	if err := group.Wait(); err != nil || found.Load() == 1 {
		return err
	}
	return errors.New("the order is not on exactly one shard")
}

func BenchmarkScatter(b *testing.B) {
	firstPage := func(s stocked) func(n int) error {
		db := s.db.WithContext(shard.Scatter(b.Context()))
		return func(n int) error {
			for merchant := range n {
				var page []Order
				if err := db.Where("merchant_id = ?", merchant).Order("order_no DESC").Limit(20).Find(&page).Error; err != nil || len(page) != 20 {
					return errors.Join(err, errors.New("the page is not full"))
				}
			}
			return nil
		}
	}
	large, small := contender{"1M", firstPage(stock(b, 4, 1_000_000))}, contender{"100k", firstPage(stock(b, 4, 100_000))}
	b.Run("page=20", func(b *testing.B) {
		sideBySide(b, 20, large, small)
		for _, c := range []contender{large, small} {
			b.ReportMetric(bytesPerCall(b, 99, c.run), c.name+"-bytes")
		}
	})
}

func bytesPerCall(b *testing.B, calls int, run func(int) error) float64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	require.NoError(b, run(calls))
	runtime.ReadMemStats(&after)
	return float64(after.TotalAlloc-before.TotalAlloc) / float64(calls)
}
